"""Installs peers by package name, and keeps the large logs that they are timed on."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "paraph-peers"
# As the user has it. The benchmarks then move `HOME` away from cargo's settings.
ENVIRONMENT = dict(os.environ)
# The size at which proofs and restarts are compared.
ENTRIES = 100_000


def from_crates(program: str, package: str) -> Path:
    root = CACHE / package.split("-")[0]
    if not (root / "bin" / program).exists():
        print(f"Installing {package}", file=sys.stderr)
        words = ["cargo", "install", "--quiet", "--root", str(root), package]
        subprocess.run(words, env=ENVIRONMENT, check=True)
    return root / "bin" / program


def copy_large_log(name: str, fill: Callable[[Path], object], to: Path) -> None:
    """A peer takes minutes to write it, so that is done once."""
    kept = CACHE / f"{name}-{ENTRIES}"
    if not kept.exists():
        print(f"Writing {ENTRIES:,} entries with {name}, once", file=sys.stderr)
        fill(to)
        shutil.copytree(to, kept.with_suffix(".new"), dirs_exist_ok=True)
        kept.with_suffix(".new").rename(kept)
    shutil.copytree(kept, to, dirs_exist_ok=True)
