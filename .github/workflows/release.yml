# A tag such as v0.1.0 makes a draft release. Nothing goes to a package registry.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  package:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          # The packages are built from a clone of this one, which cargo cannot fetch if it is shallow.
          fetch-depth: 0
          persist-credentials: false
      - name: The tag, the version and the changelog agree
        run: |
          grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          grep -Fx "## ${GITHUB_REF_NAME#v}" CHANGELOG.md
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - name: Allow user namespaces, which Ubuntu denies by default
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: scripts/package
      - name: Checksums and notes
        run: |
          (cd target/dist && sha256sum -- * >../SHA256SUMS && mv ../SHA256SUMS .)
          awk -v head="## ${GITHUB_REF_NAME#v}" '/^## / { on = $0 == head; next } on' CHANGELOG.md >target/notes.md
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: |
            target/dist
            target/notes.md

  draft:
    needs: [ci, package]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: release
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --notes-file notes.md
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
