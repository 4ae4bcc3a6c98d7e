"""Runs the benchmarks that scripts/bench is asked for, and prints their figures."""

import dataclasses
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import gates
import punkgo
import sdk
import shakun
import signals
import wide
from figures import Figure, Run, printed_by

Benchmark = Callable[[Run], Iterator[Figure]]


def hub(run: Run, *names: str) -> Iterator[Figure]:
    return printed_by(
        [sys.executable, Path(__file__).with_name("hub.py"), run.paraph, *names, "--json"]
    )


# What a bare run gives: each figure's benchmark, and what that needs of paraph-bench.
HEADLINES: dict[str, tuple[Benchmark | None, str | None]] = {
    "throughput": (None, "throughput"),
    "throughput_vs_shakun": (shakun.throughput, "throughput_16_clients"),
    "throughput_vs_punkgo": (punkgo.throughput, "throughput_16_clients"),
    "latency_over_floor": (None, "latency_over_floor"),
    "latency_vs_shakun": (shakun.latency, "latency"),
    "hook_vs_punkgo": (gates.hook, None),
    "authorize_depth4_vs_tenuo": (sdk.depth_four, None),
    "proof_vs_punkgo": (punkgo.proof, "proof_at_100000"),
    "start_vs_shakun": (shakun.start, "start_at_100000"),
    "audit_rate": (None, "audit_rate"),
    "signal_receive_vs_ithuriel": (signals.receive, None),
    "run_vs_bubblewrap": (lambda run: hub(run, "run_vs_bubblewrap"), None),
    "idle_rss_mib": (None, "idle_rss_mib"),
    "bytes_per_action": (None, "bytes_per_action"),
}
# Each of these gives all that it measures.
GROUPS: dict[str, list[Benchmark]] = {
    "gates": [gates.hook, gates.others],
    "hub": [hub],
    "sdk": [sdk.over_rust, sdk.depth_four],
    "signals": [signals.verify, signals.receive],
    "wide": [partial(wide.home, name=name) for name in wide.HOMES],
    **{f"wide_{name}": [partial(wide.home, name=name)] for name in wide.HOMES},
}


def measure(run: Run, names: list[str]) -> Iterator[tuple[Figure, bool]]:
    """Each figure, and whether it was asked for. Any other name is one of paraph-bench's."""
    plans = [HEADLINES.get(name, (None, name)) for name in names if name not in GROUPS]
    if own := [name for _, name in plans if name]:
        # Such a name may stand for many figures.
        wants_all = not {*names} <= {*HEADLINES, *GROUPS}
        for figure in printed_by([run.built / "paraph-bench", *own, "--json"]):
            run.own[figure.name] = figure
            yield figure, wants_all or figure.name in names
    for benchmark in (benchmark for benchmark, _ in plans if benchmark):
        yield from ((figure, figure.name in names) for figure in benchmark(run))
    for benchmark in (benchmark for name in names for benchmark in GROUPS.get(name, [])):
        yield from ((figure, True) for figure in benchmark(run))


def main(built: str, *words: str) -> None:
    run, names = Run(Path(built).resolve()), [word for word in words if word != "--json"]
    with run.scratch() as user_home:
        for name in "PARAPH_URL", "PARAPH_PASSPHRASE_FILE":
            os.environ.pop(name, None)
        os.environ.update(HOME=str(user_home), PARAPH_HOME=str(user_home / "home"))
        for figure, is_asked_for in measure(run, list(dict.fromkeys(names or HEADLINES))):
            if "--json" not in words:
                print(figure, flush=True)
            elif is_asked_for:
                print(json.dumps(dataclasses.asdict(figure)), flush=True)
            else:
                print(figure, file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
