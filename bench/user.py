"""A person's machine, in a scratch folder: a project, a connected host and an MCP server."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import punkgo
from figures import Run, Timer, Words

SERVER = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}), flush=True)
"""
DIRECT = [sys.executable, "-c", SERVER]
IDS = count()


class User:
    """It has nothing of the real environment."""

    def __init__(self, program: Path, folder: Path) -> None:
        self.program, self.folder = program, folder / "user"
        self.project, self.home = self.folder / "app", self.folder / "home"
        (self.project / ".git").mkdir(parents=True)
        self.env = {
            "HOME": str(self.folder),
            "PARAPH_HOME": str(self.home),
            "PATH": "/usr/bin:/bin",
            **punkgo.OFFLINE,
        }
        self.hook_words: Words = [f"{program}-hook", "claude-code", "--home", self.home]
        self.proxy_words: Words = [program, "mcp", "--name", "bench", "--", *DIRECT]

    def run(self, words: Words, stdin: str = "") -> str:
        ran = subprocess.run(
            words, input=stdin, env=self.env, cwd=self.project, capture_output=True, text=True
        )
        assert ran.returncode == 0, ran.stdout + ran.stderr
        return ran.stdout

    def paraph(self, line: str, stdin: str = "") -> str:
        return self.run([self.program, *line.split()], stdin)

    def hook(self, words: Words, more: Mapping[str, object] | None = None) -> float:
        """Times a whole process, for a Claude Code shell call that `more` may change."""
        call = next(IDS)
        event = {
            "session_id": "3f1c2a9e",
            "cwd": str(self.project),
            "hook_event_name": "PreToolUse",
            "tool_name": "Bash",
            "tool_use_id": f"toolu_{call}",
            "tool_input": {"command": f"cargo test case{call}", "description": "Run a test"},
        }
        text, started = json.dumps(event | dict(more or {})), time.perf_counter()
        objection = self.run(words, text)
        elapsed = time.perf_counter() - started
        assert objection.strip() in ("", "{}"), objection
        return elapsed

    @contextmanager
    def mcp_client(self, words: Words) -> Iterator[Timer]:
        pipe = subprocess.PIPE
        with subprocess.Popen(words, env=self.env, stdin=pipe, stdout=pipe, text=True) as server:

            def call() -> float:
                assert server.stdin and server.stdout
                line, started = tool_call(), time.perf_counter()
                server.stdin.write(line)
                server.stdin.flush()
                answer = server.stdout.readline()
                elapsed = time.perf_counter() - started
                assert json.loads(answer)["result"] == {}, answer
                return elapsed

            yield call


@contextmanager
def connected(run: Run) -> Iterator[User]:
    """Under the starter policy, with the MCP server allowed and energy that does not run out."""
    with run.scratch() as folder:
        user = User(run.paraph, folder)
        try:
            user.paraph("connect claude-code")
            policy = user.paraph("policy show") + '[[rule]]\nallow = ["call:bench/*"]\n'
            user.paraph("policy apply -", policy)
            user.paraph("scope set default --budget energy=1000000000000")
            yield user
        finally:
            user.paraph("stop")


def tool_call() -> str:
    params = {"name": "list", "arguments": {"page": next(IDS)}}
    message = {"jsonrpc": "2.0", "id": next(IDS), "method": "tools/call", "params": params}
    return json.dumps(message) + "\n"
