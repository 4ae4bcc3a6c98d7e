"""A scratch user and home for the real program, which PARAPH_BIN names."""

import json
import os
import subprocess
from pathlib import Path

import pytest


class World:
    def __init__(self, root):
        default = Path(__file__).parent.parent / "target/debug/paraph"
        self.program = os.environ.get("PARAPH_BIN", str(default))
        self.home, self.app = root / "paraph", root / "user/app"
        self.app.mkdir(parents=True)
        self.env = {
            "PATH": os.environ["PATH"],
            "HOME": str(root / "user"),
            "PARAPH_HOME": str(self.home),
        }

    def run(self, *words, status=0, stdin=""):
        ran = subprocess.run(
            [self.program, *map(str, words)],
            cwd=self.app,
            env=self.env,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ran.returncode == status, ran
        return ran.stdout

    def json(self, *words, status=0):
        return json.loads(self.run(*words, "--json", status=status))


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path.resolve())
    yield world
    world.run("stop")
