"""maturin, with the programs `paraph` and `paraph-hook` added to the wheel.

A host starts one before every tool call, so they are the real binaries and not Python scripts.
"""

import argparse
import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

Settings = Mapping[str, Any] | None

# maturin installs what is in here beside the environment's other commands.
DATA = Path("paraph._native.data")

build_sdist = maturin.build_sdist


def build_wheel(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with program(config_settings):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_editable(
    wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None
) -> str:
    with program(config_settings):
        return str(maturin.build_editable(wheel_directory, config_settings, metadata_directory))


@contextmanager
def program(settings: Settings) -> Iterator[None]:
    """`--config-settings program=PATH` names a `paraph` that is built already, with its hook."""
    built = (settings or {}).get("program") or build_program(profile(settings))
    (DATA / "scripts").mkdir(parents=True, exist_ok=True)
    try:
        for name in ["paraph", "paraph-hook"]:
            shutil.copy(Path(built).with_name(name), DATA / "scripts")
        yield
    finally:
        shutil.rmtree(DATA)


def profile(settings: Settings) -> str:
    """The one that maturin will use, as in `--config-settings 'build-args=--profile dev'`."""
    parser = argparse.ArgumentParser()
    parser.add_argument("--profile", default="release")
    return str(parser.parse_known_args(maturin.get_maturin_pep517_args(settings))[0].profile)


def build_program(profile: str) -> str:
    if shutil.which("cargo") is None:
        raise SystemExit("Building paraph needs Rust; https://rustup.rs installs it.")
    # Naming both packages gives their dependencies the features that maturin's build will ask for.
    command = "cargo build --locked --package paraph --package paraph-python --bins"
    built = subprocess.run(
        [*command.split(), "--profile", profile, "--message-format=json-render-diagnostics"],
        stdout=subprocess.PIPE,
        check=True,
    )
    made = (json.loads(line).get("executable") for line in built.stdout.splitlines())
    return str(next(filter(None, made)))
