#!/usr/bin/env python3
"""Times whole hook processes against punkgo-jack and /bin/true, and calls through the MCP proxy.

Usage: gates.py PARAPH [ENTRIES]    ENTRIES is the size of the large log; 100000 by default.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path

ROUNDS = 500
PEERS = {"punkgo-kerneld": "punkgo-kernel@0.5.1", "punkgo-jack": "punkgo-jack@0.7.0"}
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "paraph-peers/punkgo"
SERVER = """
import json, sys
for line in sys.stdin:
    print(json.dumps({"jsonrpc": "2.0", "id": json.loads(line)["id"], "result": {}}), flush=True)
"""
IDS = count()

Words = Sequence[str | Path]
Timer = Callable[[], float]


class User:
    """A scratch `~` with a project in it, and nothing of the real environment."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.project = folder / "app"
        (self.project / ".git").mkdir(parents=True)
        self.env = {"HOME": str(folder), "PATH": "/usr/bin:/bin", "PUNKGO_TSA_ENABLED": "false"}

    def run(self, words: Words, stdin: str = "") -> str:
        return subprocess.run(
            words,
            input=stdin,
            env=self.env,
            cwd=self.project,
            check=True,
            capture_output=True,
            text=True,
        ).stdout

    def event(self, name: str, call: int) -> str:
        after = {"tool_response": {"stdout": "ok"}} if name == "PostToolUse" else {}
        return json.dumps(
            {
                "session_id": "3f1c2a9e",
                "cwd": str(self.project),
                "hook_event_name": name,
                "tool_name": "Bash",
                "tool_use_id": f"toolu_{call}",
                "tool_input": {"command": f"cargo test case{call}", "description": "Run a test"},
                **after,
            }
        )

    def hook(self, words: Words, name: str = "PreToolUse", call: int | None = None) -> float:
        event = self.event(name, next(IDS) if call is None else call)
        start = time.perf_counter()
        objection = self.run(words, event)
        elapsed = time.perf_counter() - start
        assert objection.strip() in ("", "{}"), objection
        return elapsed


@contextmanager
def punkgo(user: User) -> Iterator[Words]:
    """Its daemon, with timestamping off and a socket of its own. Gives its hook's command."""
    for program, package in PEERS.items():
        if not (CACHE / "bin" / program).exists():
            subprocess.run(["cargo", "install", "--quiet", "--root", CACHE, package], check=True)
    state = user.folder / ".punkgo/state"
    state.mkdir(parents=True)
    (state.parent / "config.toml").write_text("[tsa]\nenabled = false\n")
    address = state / "daemon.addr"
    address.write_text(f"pid=0\naddr={state}/none.sock")
    quiet = subprocess.DEVNULL
    daemon = subprocess.Popen(
        [CACHE / "bin/punkgo-kerneld"], env=user.env, cwd=user.folder, stdout=quiet, stderr=quiet
    )
    try:
        while "pid=0\n" in address.read_text() and daemon.poll() is None:
            time.sleep(0.05)
        time.sleep(1)
        jack = CACHE / "bin/punkgo-jack"
        user.run([jack, "setup", "claude-code"])
        yield [jack, "ingest", "--source", "claude-code", "--quiet"]
        assert not (state.parent / "spillover.jsonl").exists(), "punkgo-jack missed its daemon"
    finally:
        daemon.kill()
        daemon.wait()


def tool_call() -> str:
    params = {"name": "list", "arguments": {"page": next(IDS)}}
    message = {"jsonrpc": "2.0", "id": next(IDS), "method": "tools/call", "params": params}
    return json.dumps(message) + "\n"


@contextmanager
def mcp_client(user: User, words: Words, pause: float) -> Iterator[Timer]:
    pipe = subprocess.PIPE
    with subprocess.Popen(words, env=user.env, stdin=pipe, stdout=pipe, text=True) as server:

        def call() -> float:
            assert server.stdin and server.stdout
            time.sleep(pause)
            line, start = tool_call(), time.perf_counter()
            server.stdin.write(line)
            server.stdin.flush()
            answer = server.stdout.readline()
            elapsed = time.perf_counter() - start
            assert json.loads(answer)["result"] == {}, answer
            return elapsed

        yield call


def compare(title: str, timers: Mapping[str, Timer], rounds: int = ROUNDS) -> None:
    """Takes turns, so that any drift falls on all alike. The first is the yardstick."""
    samples = zip(
        *[[timer() * 1000 for timer in timers.values()] for _ in range(rounds)], strict=True
    )
    print(f"\n{title}")
    yardstick = 0.0
    for name, times in zip(timers, samples, strict=True):
        median, p99 = statistics.median(times), sorted(times)[len(times) * 99 // 100]
        yardstick = yardstick or median
        print(f"  {name:<24} {median:6.2f} ms  p99 {p99:6.2f} ms  {median / yardstick:5.2f}x")


def main(paraph: Path, entries: int = 100_000) -> None:
    with ExitStack() as stack:
        user = User(Path(stack.enter_context(tempfile.TemporaryDirectory())))
        stack.callback(user.run, [paraph, "stop"])
        user.run([paraph, "connect", "claude-code"])
        policy = user.run([paraph, "policy", "show"]) + '[[rule]]\nallow = ["call:bench/*"]\n'
        user.run([paraph, "policy", "apply", "-"], policy)
        user.run([paraph, "scope", "set", "default", "--budget", "energy=1000000000"])
        hook: Words = [paraph, "hook", "claude-code"]
        server = [sys.executable, "-c", SERVER]
        proxy: Words = [paraph, "mcp", "--name", "bench", "--", *server]
        jack = stack.enter_context(punkgo(user))

        def cold() -> float:
            user.run([paraph, "stop"])
            return user.hook(hook)

        def after() -> float:
            call = next(IDS)
            user.hook(hook, call=call)
            return user.hook(hook, "PostToolUse", call)

        def hooks() -> None:
            size = json.loads(user.run([paraph, "status", "--json"]))["size"]
            timers = {
                "punkgo-jack": lambda: user.hook(jack),
                "paraph, before a call": lambda: user.hook(hook),
                "/bin/true": lambda: user.hook(["/bin/true"]),
                "paraph, after a call": after,
            }
            compare(f"A whole hook process, from {size} entries", timers)

        compare("A hook that must start the kernel", {"paraph": cold}, rounds=30)
        hooks()
        for title, pause in [("back to back", 0.0), ("2 ms apart", 0.002)]:
            for name, words in [("direct", server), ("through paraph mcp", proxy)]:
                with mcp_client(user, words, pause) as call:
                    compare(f"An MCP tool call, {title}", {name: call}, rounds=4 * ROUNDS)
        # A call and its outcome are two entries.
        user.run(proxy, "".join(tool_call() for _ in range(entries // 2)))
        hooks()


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *map(int, sys.argv[2:]))
