#!/usr/bin/env python3
"""Times a guarded call from Python against Rust, and a decision at depth 4 against Tenuo.

Usage: scripts/bench sdk [--json]    It builds the release wheel, and puts it and Tenuo in target/.
"""

import asyncio
import importlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
VENV = TARGET / "bench-venv"
PEER = "tenuo==0.3.3"
ROUNDS, CALLS = 40, 100
POLICY = '[[rule]]\nallow = ["call:files/read"]\nwhen = { path = { glob = "/data/*" } }'

Workload = Callable[[], list[float]]


@dataclass
class Window:
    start: int
    lines: list[int]


def install() -> None:
    run = partial(subprocess.run, check=True, cwd=ROOT, stdout=sys.stderr)
    run([sys.executable, "-m", "venv", VENV])
    run([VENV / "bin/pip", "install", "--quiet", "--force-reinstall", PEER, "./python"])
    packages = ["--package=paraph", "--package=paraph-bench"]
    run(["cargo", "build", "--quiet", "--locked", "--release", *packages, "--bin=paraph-bench-sdk"])


def timed(call: Callable[[], object]) -> Workload:
    def once() -> float:
        started = time.perf_counter()
        call()
        return (time.perf_counter() - started) * 1e6

    return lambda: [once() for _ in range(CALLS)]


def tenuo_at_depth_four() -> Workload:
    """Four warrants, each with the same limit on the path, and the holder's signature."""
    tenuo = importlib.import_module("tenuo")
    keys = [tenuo.SigningKey.generate() for _ in range(5)]
    limit = {"path": tenuo.Pattern("/data/*"), "limit": tenuo.Wildcard()}
    root = tenuo.Warrant.mint_builder().capability("read", **limit).holder(keys[1].public_key)
    chain = [root.ttl(3600).mint(keys[0])]
    for issuer, holder in zip(keys[1:4], keys[2:], strict=True):
        ttl = 3600 - 60 * len(chain)
        chain.append(chain[-1].attenuate({"read": limit}, issuer, ttl, holder.public_key))
    authorizer = tenuo.Authorizer(trusted_roots=[keys[0].public_key])
    args = {"path": "/data/a", "limit": 40}

    def workload() -> list[float]:
        signature = bytes(chain[-1].sign(keys[4], "read", args, int(time.time())))
        return timed(lambda: authorizer.check_chain(chain, "read", args, signature))()

    return workload


def measure(scratch: Path) -> dict[str, float]:
    import paraph

    def read(path: str, limit: object) -> str:
        return "text"

    async def read_later(path: str, limit: object) -> str:
        return "text"

    def guard(kernel: paraph.Kernel) -> paraph.Identity:
        kernel.apply_policy(POLICY)
        return kernel.identity("agent")

    def in_rust(name: str) -> list[float]:
        assert rust.stdin and rust.stdout
        print(name, CALLS, file=rust.stdin, flush=True)
        return list(json.loads(rust.stdout.readline()))

    async def in_a_task() -> list[float]:
        times = []
        for _ in range(CALLS):
            started = time.perf_counter()
            await later("/data/a", 40)
            times.append((time.perf_counter() - started) * 1e6)
        return times

    home, memory = guard(paraph.open(scratch / "python")), guard(paraph.in_memory())
    durable, in_memory = (it.guard("call:files/read")(read) for it in (home, memory))
    later, loop = memory.guard("call:files/read")(read_later), asyncio.Runner()
    workloads: dict[str, Workload] = {
        "guard_rust": lambda: in_rust("durable"),
        "guard_python": timed(lambda: durable("/data/a", 40)),
        "guard_rust_memory": lambda: in_rust("memory"),
        "guard_python_memory": timed(lambda: in_memory("/data/a", 40)),
        "guard_python_memory_dataclass": timed(lambda: in_memory("/data/a", Window(1, [2, 3]))),
        "guard_python_memory_async": lambda: loop.run(in_a_task()),
        "decide_depth_4": lambda: in_rust("decide"),
        "tenuo_depth_4": tenuo_at_depth_four(),
    }
    program = [str(TARGET / "release/paraph-bench-sdk"), str(scratch / "rust"), POLICY]
    times: dict[str, list[float]] = {name: [] for name in workloads}
    pipe = subprocess.PIPE
    with loop, subprocess.Popen(program, stdin=pipe, stdout=pipe, text=True) as rust:
        for _ in range(ROUNDS):
            for name, workload in workloads.items():
                times[name] += workload()
    # The first quarter lets the write-ahead logs reach their size.
    return {name: statistics.median(each[len(each) // 4 :]) for name, each in times.items()}


def main() -> None:
    if Path(sys.prefix).resolve() != VENV.resolve():
        install()
        os.execv(VENV / "bin/python", [str(VENV / "bin/python"), *sys.argv])
    with tempfile.TemporaryDirectory(dir=TARGET) as scratch:
        os.environ["HOME"] = scratch
        os.environ.pop("PARAPH_PASSPHRASE_FILE", None)
        it = measure(Path(scratch))
    figures: list[tuple[str, float, str, float | None]] = [
        *((name, value, "µs", None) for name, value in it.items()),
        ("python_over_rust", it["guard_python"] - it["guard_rust"], "µs", 50),
        ("python_over_rust_memory", it["guard_python_memory"] - it["guard_rust_memory"], "µs", 50),
        ("faster_than_tenuo", it["tenuo_depth_4"] / it["decide_depth_4"], "x", 2),
    ]
    for name, value, unit, target in figures:
        if "--json" in sys.argv:
            print(json.dumps({"name": name, "value": value, "unit": unit, "target": target}))
        else:
            print(f"{name:<32} {value:>10.2f} {unit:<6}{f' target {target}' if target else ''}")


if __name__ == "__main__":
    main()
