"""Times a guarded call from Python against Rust, and a decision at depth 4 against Tenuo."""

import asyncio
import json
import statistics
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import paraph
import tenuo
from figures import Figure, Run, timer

ROUNDS, CALLS = 40, 100
EFFECT, ARGS = "call:files/read", {"path": "/data/a", "limit": 40}
POLICY = f'[[rule]]\nallow = ["{EFFECT}"]\nwhen = {{ path = {{ glob = "/data/*" }} }}'

# Makes `CALLS` calls, and gives each one's time in microseconds.
Workload = Callable[[], list[float]]


@dataclass
class Window:
    start: int
    lines: list[int]


def timed(call: Callable[[], object]) -> Workload:
    once = timer(call)
    return lambda: [1e6 * once() for _ in range(CALLS)]


def take_turns(workloads: Mapping[str, Workload]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in workloads}
    for _ in range(ROUNDS):
        for name, workload in workloads.items():
            times[name] += workload()
    # The first quarter lets the write-ahead logs reach their size.
    return {name: statistics.median(each[len(each) // 4 :]) for name, each in times.items()}


def tenuo_at_depth_four() -> dict[str, Workload]:
    """Four warrants, each with the same limit on the path and an end of its own."""
    keys = [tenuo.SigningKey.generate() for _ in range(5)]
    limit = {"path": tenuo.Pattern("/data/*"), "limit": tenuo.Wildcard()}
    root = tenuo.Warrant.mint_builder().capability("read", **limit).holder(keys[1].public_key)
    chain = [root.ttl(3600).mint(keys[0])]
    for issuer, holder in zip(keys[1:4], keys[2:], strict=True):
        ttl = 3600 - 60 * len(chain)
        chain.append(chain[-1].attenuate({"read": limit}, issuer, ttl, holder.public_key))
    authorizer = tenuo.Authorizer(trusted_roots=[keys[0].public_key])

    def sign() -> bytes:
        return bytes(chain[-1].sign(keys[4], "read", ARGS, int(time.time())))

    def signed_beforehand() -> list[float]:
        signature = sign()
        return timed(lambda: authorizer.check_chain(chain, "read", ARGS, signature))()

    return {
        "tenuo_depth4": timed(lambda: authorizer.check_chain(chain, "read", ARGS, sign())),
        "tenuo_depth4_signed_beforehand": signed_beforehand,
    }


def depth_four(run: Run) -> Iterator[Figure]:
    """On each side the holder signs a call, which is verified and decided, and nothing is kept."""

    def check() -> None:
        assert holder.check(EFFECT, args=ARGS).decision == "allow"

    with paraph.in_memory() as kernel:
        kernel.apply_policy(POLICY)
        holder = kernel.owner
        for depth in reversed(range(4)):
            budget = {"energy": 10**9}
            holder = holder.delegate("link", policy=POLICY, budget=budget, ttl="1h", depth=depth)
        ours = {
            "authorize_depth4": timed(check),
            "authorize_depth4_logged": timed(lambda: holder.act(EFFECT, args=ARGS).__enter__()),
        }
        times = take_turns(ours | tenuo_at_depth_four())
    yield from (Figure(name, micros, "µs") for name, micros in times.items())
    ratio = times["tenuo_depth4"] / times["authorize_depth4"]
    yield Figure("authorize_depth4_vs_tenuo", ratio, "x", 2)


def guarded(kernel: paraph.Kernel, loop: asyncio.Runner) -> dict[str, Workload]:
    kernel.apply_policy(POLICY)
    guard = kernel.identity("agent").guard(EFFECT)

    @guard
    def read(path: str, limit: object) -> str:
        return "text"

    @guard
    async def read_later(path: str, limit: object) -> str:
        return "text"

    async def in_a_task() -> list[float]:
        times = []
        for _ in range(CALLS):
            # The rest of an agent's work lets the loop turn.
            await asyncio.sleep(0)
            started = time.perf_counter()
            await read_later("/data/a", 40)
            times.append(1e6 * (time.perf_counter() - started))
        return times

    return {
        "python": timed(lambda: read("/data/a", 40)),
        "dataclass": timed(lambda: read("/data/a", Window(1, [2, 3]))),
        "coroutine": lambda: loop.run(in_a_task()),
    }


def over_rust(run: Run) -> Iterator[Figure]:
    def in_rust() -> list[float]:
        assert rust.stdin and rust.stdout
        print(store, CALLS, file=rust.stdin, flush=True)
        return list(json.loads(rust.stdout.readline()))

    with run.scratch() as folder, asyncio.Runner() as loop:
        words, pipe = [str(run.built / "paraph-bench-sdk"), str(folder / "rust")], subprocess.PIPE
        with subprocess.Popen([*words, POLICY], stdin=pipe, stdout=pipe, text=True) as rust:
            for store in "durable", "memory":
                with (
                    paraph.open(folder / "home") if store == "durable" else paraph.in_memory() as it
                ):
                    times = take_turns({"rust": in_rust} | guarded(it, loop))
                yield Figure(f"guard_{store}", base := times.pop("rust"), "µs")
                for name, micros in times.items():
                    yield Figure(f"guard_{store}_{name}_adds", micros - base, "µs", 50)
