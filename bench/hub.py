#!/usr/bin/env python3
"""Times what `paraph run` adds to a command, beside bubblewrap, and how its output streams.

Usage: hub.py PARAPH    It needs `bwrap`, from the package `bubblewrap`.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

STREAMED = 2 << 30

Words = Sequence[str | Path]


def project(folder: Path, files: int, env: dict[str, str]) -> Path:
    """A repository with 20 files to a folder, and a `.env` to hide."""
    app = folder / f"app-{files}"
    for number in range(files):
        path = app / f"d{number // 1000}/d{number // 20}/file-{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (app / ".env").write_text("KEY=1\n")
    subprocess.run(["git", "init", "-q", app], env=env, check=True)
    return app


def bubblewrap(app: Path) -> Words:
    """The same namespaces and project masks. It is told what to hide, and records nothing."""
    words: list[str | Path] = ["bwrap", "--unshare-all", "--new-session", "--die-with-parent"]
    for system in ["/usr", "/etc", "/opt", "/sys", "/bin", "/sbin", "/lib", "/lib64"]:
        link = Path(system).is_symlink()
        words += ["--symlink", os.readlink(system)] if link else ["--ro-bind-try", system]
        words.append(system)
    words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", "--bind", app, app]
    for kept in [app / ".git/config", app / ".git/hooks"]:
        words += ["--ro-bind", kept, kept]
    return [*words, "--ro-bind", "/dev/null", app / ".env"]


def seconds(words: Words, app: Path, env: dict[str, str]) -> float:
    start = time.perf_counter()
    subprocess.run(words, cwd=app, env=env, stdin=subprocess.DEVNULL, check=True)
    return time.perf_counter() - start


def start_up(paraph: Path, app: Path, env: dict[str, str], rounds: int) -> None:
    """In turns, so that a busy moment falls on all alike."""
    commands: dict[str, Words] = {
        "bare": ["/bin/true"],
        "bubblewrap": [*bubblewrap(app), "/bin/true"],
        "paraph run": [paraph, "run", "--", "/bin/true"],
        "paraph run, writing": [paraph, "run", "--", "/bin/sh", "-c", ": > new; rm new"],
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    # A folder that has just changed is looked through again after each run.
    groups = [list(commands)[:-1], list(commands)[-1:]]
    time.sleep(3)
    for names in groups:
        for _ in range(rounds):
            for name in names:
                times[name].append(seconds(commands[name], app, env) * 1000)
    bare = statistics.median(times["bare"])
    for name, taken in times.items():
        median, worst = statistics.median(taken), statistics.quantiles(taken, n=20)[-1]
        print(f"  {name:20} {median:7.2f} ms   p95 {worst:7.2f} ms   adds {median - bare:7.2f} ms")


def stream(paraph: Path, app: Path, env: dict[str, str], size: int) -> None:
    words: Words = [paraph, "run", "--", "head", "-c", str(size), "/dev/zero"]
    start = time.perf_counter()
    with subprocess.Popen(words, cwd=app, env=env, stdout=subprocess.PIPE) as run:
        assert run.stdout
        left, peak = size, ""
        while left:
            left -= len(os.read(run.stdout.fileno(), 1 << 20))
            if left < 1 << 20 and not peak:
                status = Path(f"/proc/{run.pid}/status").read_text()
                peak = status.split("VmHWM:")[1].split()[0]
    rate = size / (time.perf_counter() - start) / (1 << 20)
    print(f"  {size >> 20:5} MiB at {rate:5.0f} MiB/s, in {int(peak) / 1024:.1f} MiB of memory")


def revocation(paraph: Path, app: Path, env: dict[str, str]) -> None:
    """From the start of `id freeze` to the end of the run that it kills."""
    times = []
    for turn in range(10):
        words: Words = [paraph, "run", "--", "sh", "-c", "echo; exec sleep 60"]
        pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
        with subprocess.Popen(words, cwd=app, env=env, stdout=pipe, stderr=quiet) as run:
            assert run.stdout and run.stdout.readline()
            time.sleep(turn / 40)
            start = time.perf_counter()
            subprocess.run([paraph, "id", "freeze", "agent"], env=env, stdout=quiet, check=True)
            run.wait()
        times.append((time.perf_counter() - start) * 1000)
        subprocess.run([paraph, "id", "unfreeze", "agent"], env=env, stdout=quiet, check=True)
    print(f"A freeze ends a run in {statistics.median(times):.0f} ms, at most {max(times):.0f} ms")


def main(paraph: Path) -> None:
    if not shutil.which("bwrap"):
        sys.exit("this needs bwrap: install the package bubblewrap")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch).resolve()
        env = {"HOME": str(folder), "PARAPH_HOME": str(folder / "home"), "PATH": "/usr/bin:/bin"}
        subprocess.run([paraph, "init"], env=env, stdin=subprocess.DEVNULL, capture_output=True)
        try:
            for files, rounds in [(100, 300), (100_000, 20)]:
                app = project(folder, files, env)
                print(f"A project of {files} files, median of {rounds}")
                start_up(paraph, app, env, rounds)
            print("Output")
            for size in [STREAMED >> 5, STREAMED]:
                stream(paraph, folder / "app-100", env, size)
            revocation(paraph, folder / "app-100", env)
        finally:
            subprocess.run([paraph, "stop"], env=env, capture_output=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
