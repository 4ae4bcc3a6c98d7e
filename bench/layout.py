"""Writes crates/paraph/hook.ld, which has the linker put a hook's code side by side, then `run`'s.

Usage: python3 bench/layout.py    On x86-64 Linux. Run it again when hooks have become slower: a
function that is new or renamed is only left where it was.
"""

import ctypes
import json
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Collection, Iterator
from functools import partial
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from figures import Run, Words
from user import User, connected

ROOT = Path(__file__).resolve().parent.parent
TRACE_ME, PEEK_USER, POKE_USER, CONTINUE, SET_OPTIONS = 0, 3, 6, 7, 0x4200
TRACE_CHILDREN, ALL_THREADS, INSTRUCTION_POINTER, BREAKPOINT = 30, 0x40000000, 128, b"\xcc"
ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long

HEAD = """/* Written by bench/layout.py: what a hook and `run` call, for fewer page faults. */
SECTIONS {
  .text.hook : {
"""
FOOT = "  }\n} INSERT BEFORE .text;\n"


def events(project: Path, batch: str) -> Iterator[dict[str, object]]:
    file = {"file_path": f"{project}/src/lib.rs"}
    calls = [
        ("Bash", {"command": "git status --short", "description": "Show the status"}),
        ("Bash", {"command": 'cd src && cargo test -q "$NAME" 2>&1 | tail -n 20'}),
        ("Read", file),
        ("Edit", {**file, "old_string": "a", "new_string": "b"}),
    ]
    for number, (tool, given) in enumerate(calls):
        call = {"session_id": "3f1c2a9e", "cwd": str(project), "tool_use_id": f"{batch}{number}"}
        before: dict[str, object] = {**call, "tool_name": tool, "tool_input": given}
        yield {**before, "hook_event_name": "PreToolUse"}
        yield {**before, "hook_event_name": "PostToolUse", "tool_response": {"stdout": "ok"}}


def write(thread: int, address: int, byte: bytes) -> None:
    with open(f"/proc/{thread}/mem", "r+b") as memory:
        os.pwrite(memory.fileno(), byte, address)


def called(user: User, words: Words, event: object, functions: Collection[int]) -> set[int]:
    """Those of the functions that one command calls, found by a breakpoint in each."""
    with tempfile.TemporaryFile("w+") as stdin:
        json.dump(event, stdin)
        stdin.seek(0)
        env = {f"VARIABLE_{number}": "" for number in range(50)} | user.env
        trace_me = partial(ptrace, TRACE_ME, 0, 0, 0)
        first = subprocess.Popen(words, env=env, cwd=user.project, stdin=stdin, preexec_fn=trace_me)
    os.waitpid(first.pid, 0)
    ptrace(SET_OPTIONS, first.pid, 0, TRACE_CHILDREN)
    maps = Path(f"/proc/{first.pid}/maps").read_text().splitlines()
    base = int(next(line for line in maps if line.endswith(str(words[0]))).split("-")[0], 16)
    with open(f"/proc/{first.pid}/mem", "rb") as memory:
        first_bytes = {start: os.pread(memory.fileno(), 1, base + start) for start in functions}
    for start in functions:
        write(first.pid, base + start, BREAKPOINT)
    seen, thread = set[int](), first.pid
    while True:
        ptrace(CONTINUE, thread, 0, 0)
        thread, status = os.waitpid(-1, ALL_THREADS)
        if thread == first.pid and not os.WIFSTOPPED(status):
            assert status == 0, words
            return seen
        start = ptrace(PEEK_USER, thread, INSTRUCTION_POINTER, 0) - 1 - base
        if status >> 8 == signal.SIGTRAP and start in first_bytes:
            seen.add(start)
            write(thread, base + start, first_bytes[start])
            ptrace(POKE_USER, thread, INSTRUCTION_POINTER, base + start)


def pattern(file: str, section: str) -> tuple[str, str]:
    """With wildcards for the hashes, which differ between builds, and for what they shift."""
    if member := re.search(r"([^/]+\.a)\((.+)\)$", file):
        return f"*{member[1]}:{member[2]}", section
    section = re.sub(r"Cs[^\W_]{8,11}_", "Cs*_", section)
    return "*", re.sub(r"B[^\W_]{0,2}_", "B*_", section)


def functions_in(link_map: str) -> dict[int, tuple[str, str]]:
    """The file and section of each, by where it starts. A section's symbols are listed below it."""
    functions, place = {}, None
    lines = re.findall(r"^ *(\w+) +\w+ +(\w+) +\d+ ( *)(.+)$", link_map, re.MULTILINE)
    for start, size, indent, name in lines:
        if len(indent) < 16:
            place = re.fullmatch(r"(.+):\((\.text.*)\)", name)
        elif place and size != "0":
            functions[int(start, 16)] = place[1], place[2]
    return functions


def build(built: Path, program: str) -> dict[int, tuple[str, str]]:
    link_map = built / f"{program}.map"
    command = f"cargo rustc --locked --release --package paraph --bin {program} --"
    words, env = [*command.split(), f"-Clink-arg=-Wl,-Map={link_map}"], {"PARAPH_LINK": "static"}
    subprocess.run(words, cwd=ROOT, env=os.environ | env, check=True)
    return functions_in(link_map.read_text())


def script(built: Path) -> str:
    """What the first event calls comes first, so that the others' code is not in its way."""
    in_hook, in_main = build(built, "paraph-hook"), build(built, "paraph")
    # Start-up files have no name of their own to tell their code from all the rest.
    placed, lines = {("*", ".text")}, []
    with connected(Run(built)) as user:
        user.hook(user.hook_words)
        (user.project / ".env").touch()
        whole: Words = [user.program, "hook", *user.hook_words[1:], "--wait", "90s"]
        run: Words = [user.program, "run", "--", "/bin/true"]
        for functions, words, inputs in [
            (in_hook, [*user.hook_words, "--wait", "90s"], events(user.project, "a")),
            (in_main, whole, events(user.project, "b")),
            (in_main, run, iter([{}])),
        ]:
            for event in inputs:
                hot = {pattern(*functions[it]) for it in called(user, words, event, functions)}
                for file, places in groupby(sorted(hot - placed), key=itemgetter(0)):
                    sections = "\n      ".join(section for _, section in places)
                    lines.append(f"    {file}({sections})\n")
                placed |= hot
    return HEAD + "".join(lines) + FOOT


def main() -> None:
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    (ROOT / "crates/paraph/hook.ld").write_text(script(built))


if __name__ == "__main__":
    main()
