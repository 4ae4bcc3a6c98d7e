#!/usr/bin/env python3
"""Times what `paraph run` adds to a command, beside bubblewrap, and what it costs real work.

Usage: hub.py PARAPH [run_vs_bubblewrap] [--json]    It needs `bwrap`, from the package bubblewrap.
"""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from figures import Figure, Run, Timer, Words, medians, timer

STREAMED = 2 << 30
# Each starts from nothing, and runs by its name so that the decision sees only that.
WORK = {
    "c_build": "rm -f c/*.o; ls c/*.c | xargs -P 2 -I {} cc -O1 -c {} -o {}.o",
    "venv": "rm -rf .venv; python3 -m venv .venv",
    "git_commit": "git init -q r; cp -r d0 r; git -C r add -A; git -C r commit -qm a; rm -rf r",
    "grep": "! grep -rq paraph-absent /usr/include",
}


class Project:
    """A repository with 20 files to a folder, and a `.env` to hide."""

    def __init__(self, paraph: Path, user: Path, files: int) -> None:
        self.paraph, self.app = paraph, user / f"app-{files}"
        self.env = {"HOME": str(user), "PARAPH_HOME": str(user / "home"), "PATH": "/usr/bin:/bin"}
        for number in range(files):
            path = self.app / f"d{number // 1000}/d{number // 20}/file-{number}.txt"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{number}\n")
        (self.app / ".env").write_text("KEY=1\n")
        (user / ".gitconfig").write_text("[user]\nname = Owner\nemail = owner@example.org\n")
        self.run(["git", "init", "-q"])

    def run(self, words: Words, output: int | None = None) -> bytes:
        quiet = subprocess.DEVNULL
        return subprocess.run(
            words, cwd=self.app, env=self.env, stdin=quiet, stdout=output, check=True
        ).stdout

    def ask(self, line: str) -> bytes:
        return self.run([self.paraph, *line.split()], subprocess.PIPE)

    def timer(self, *words: str | Path) -> Timer:
        return timer(partial(self.run, words))

    def start(self, *words: str) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            [self.paraph, "run", "--", *words],
            cwd=self.app,
            env=self.env,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )


def bubblewrap(read: Words, write: Words, hidden: Words) -> Words:
    """It is told what to show and hide, has no seccomp filter, and records nothing."""
    words: list[str | Path] = ["bwrap", "--unshare-all", "--new-session", "--die-with-parent"]
    words += ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for link in filter(os.path.islink, ["/bin", "/sbin", "/lib", "/lib64"]):
        words += ["--symlink", os.readlink(link), link]
    mounts: dict[Path, Words] = {Path(it): ["--ro-bind", it, it] for it in read}
    mounts |= {Path(it): ["--bind", it, it] for it in write}
    for path in map(Path, hidden):
        mounts[path] = ["--tmpfs", path] if path.is_dir() else ["--ro-bind", "/dev/null", path]
    real = [it for it in sorted(mounts) if it.exists() and not it.is_symlink()]
    return words + [word for it in real if not it.is_relative_to("/dev") for word in mounts[it]]


def least_bubblewrap(app: Path) -> Words:
    """The same namespaces, the system's folders, and the project with its masks."""
    system = ["/usr", "/etc", "/opt", "/sys", "/bin", "/sbin", "/lib", "/lib64"]
    return bubblewrap([*system, app / ".git/config", app / ".git/hooks"], [app], [app / ".env"])


def equal_bubblewrap(project: Project) -> Words:
    """Every mount that `run` has recorded for itself: caches and masks in /etc too."""
    project.ask("run -- /bin/true")
    newest = json.loads(project.ask("log --json").splitlines()[-1])["entry"]
    body = json.loads(project.ask(f"receipt {newest}"))["entries"][-1]["body"]
    enforced = json.loads(body)["outcome"]["enforced"]
    return bubblewrap(enforced["read"], enforced["write"], enforced["hidden"])


def added(project: Project, rounds: int, **wrappers: Words) -> dict[str, float]:
    """The milliseconds that each adds to `/bin/true`."""
    wrappers |= {"bare": [], "run": [project.paraph, "run", "--"]}
    timers = {name: project.timer(*words, "/bin/true") for name, words in wrappers.items()}
    seconds = medians(timers, rounds)
    return {name: (taken - seconds["bare"]) * 1000 for name, taken in seconds.items()}


def start_up(project: Project) -> Iterator[Figure]:
    least, equal = least_bubblewrap(project.app), equal_bubblewrap(project)
    adds = added(project, 300, least=least, equal=equal)
    yield Figure("bubblewrap_adds", adds["least"], "ms")
    yield Figure("bubblewrap_adds_with_equal_mounts", adds["equal"], "ms")
    yield Figure("run_adds", adds["run"], "ms", 5)
    yield Figure("run_vs_bubblewrap", adds["least"] / adds["run"], "x", 2)


def real_work(project: Project) -> Iterator[Figure]:
    headers = "".join(f"#include <{it}.h>\n" for it in ["math", "pthread", "stdio", "stdlib"])
    (project.app / "c").mkdir()
    for number in range(40):
        (project.app / f"c/{number}.c").write_text(headers + 'void f(void) { puts("a"); }\n')
    for name, script in WORK.items():
        (project.app / "work.sh").write_text(script)
        words = ["sh", "-e", "work.sh"]
        both = {"bare": words, "run": [str(project.paraph), "run", "--", *words]}
        seconds = medians({how: project.timer(*it) for how, it in both.items()}, 5)
        yield Figure(f"{name}_bare", seconds["bare"] * 1000, "ms")
        yield Figure(f"{name}_under_run", seconds["run"] * 1000, "ms")


def stream(project: Project, size: int) -> Iterator[Figure]:
    start = time.perf_counter()
    with project.start("head", "-c", str(size), "/dev/zero") as run:
        assert run.stdout
        left, peak = size, ""
        while left:
            left -= len(os.read(run.stdout.fileno(), 1 << 20))
            if left < 1 << 20 and not peak:
                status = Path(f"/proc/{run.pid}/status").read_text()
                peak = status.split("VmHWM:")[1].split()[0]
    rate = size / (time.perf_counter() - start) / (1 << 20)
    yield Figure(f"output_of_{size >> 20}_mib", rate, "MiB/s")
    yield Figure(f"memory_for_{size >> 20}_mib", int(peak) / 1024, "MiB")


def revocation(project: Project) -> Iterator[Figure]:
    """From the start of `id freeze` to the end of the run that it kills."""
    times = []
    for turn in range(10):
        with project.start("sh", "-c", "echo; exec sleep 60") as run:
            assert run.stdout and run.stdout.readline()
            time.sleep(turn / 40)
            start = time.perf_counter()
            project.ask("id freeze agent")
            run.wait()
        times.append((time.perf_counter() - start) * 1000)
        project.ask("id unfreeze agent")
    yield Figure("slowest_freeze", max(times), "ms", 1000)


def measure(paraph: Path, names: list[str]) -> Iterator[Figure]:
    with Run(paraph.parent).scratch() as user:
        small = Project(paraph, user, 100)
        small.ask("init")
        try:
            yield from start_up(small)
            if names:
                return
            yield from stream(small, STREAMED >> 5)
            yield from stream(small, STREAMED)
            yield from revocation(small)
            yield from real_work(Project(paraph, user, 1000))
            large = Project(paraph, user, 100_000)
            yield Figure("run_adds_at_100000_files", added(large, 20)["run"], "ms", 200)
        finally:
            small.ask("stop")


def main(paraph: str, *words: str) -> None:
    if not shutil.which("bwrap"):
        sys.exit("this needs bwrap: install the package bubblewrap")
    names = [word for word in words if word != "--json"]
    for figure in measure(Path(paraph).resolve(), names):
        print(json.dumps(dataclasses.asdict(figure)) if "--json" in words else figure, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
