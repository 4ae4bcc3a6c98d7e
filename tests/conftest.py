"""A scratch user and home for the real program, which PARAPH_BIN names."""

import base64
import json
import os
import subprocess
from pathlib import Path

import pytest
from protocol_client import Identity


class World:
    def __init__(self, root):
        default = Path(__file__).parent.parent / "target/debug/paraph"
        self.program = os.environ.get("PARAPH_BIN", str(default))
        self.home, self.app = root / "paraph", root / "user/app"
        self.app.mkdir(parents=True)
        self.before_start = None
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
            preexec_fn=self.before_start,
        )
        assert ran.returncode == status, ran
        return ran.stdout

    def start(self, stack, *words, **given):
        """A process that ends with `stack`."""
        usual = {"cwd": self.app, "env": self.env, "preexec_fn": self.before_start, "text": True}
        usual |= {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        process = subprocess.Popen([self.program, *map(str, words)], **usual | given)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    def json(self, *words, status=0):
        return json.loads(self.run(*words, "--json", status=status))

    def identity(self, name):
        file = json.loads((self.home / f"keys/{name}.key").read_text())
        return Identity(file["identity"], base64.b64decode(file["secret"]), file["log"])


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path.resolve())
    yield world
    world.run("stop")
