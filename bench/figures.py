"""What every benchmark is given, what it gives back, and the ways of timing that they share."""

import json
import random
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

Words = Sequence[str | Path]
# Does its work once, and says how many seconds the part that counts took.
Timer = Callable[[], float]


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    unit: str
    target: float | None = None

    def __str__(self) -> str:
        target = "" if self.target is None else f" target {self.target:,g}"
        return f"{self.name:<36} {self.value:>12,.2f} {self.unit:<6}{target}".rstrip()


@dataclass
class Run:
    """One run of scripts/bench."""

    # Where the release build is.
    built: Path
    # What paraph-bench has measured so far.
    own: dict[str, Figure] = field(default_factory=dict)

    @property
    def paraph(self) -> Path:
        return self.built / "paraph"

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Beside the build: the temporary folder is often in memory, where a sync costs nothing."""
        with tempfile.TemporaryDirectory(dir=self.built.parent) as folder:
            yield Path(folder)


def printed_by(words: Words) -> Iterator[Figure]:
    """The figures of a program that prints them as `scripts/bench --json` does."""
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as program:
        for line in program.stdout or ():
            yield Figure(**json.loads(line))
    if program.returncode:
        raise SystemExit(f"{words[0]} failed")


def timer(work: Callable[[], object]) -> Timer:
    def timed() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return timed


def medians(timers: Mapping[str, Timer], rounds: int) -> dict[str, float]:
    """They take turns in a changing order, so that any drift falls on all alike."""
    times: dict[str, list[float]] = {name: [] for name in timers}
    order = random.Random(1)
    for _ in range(rounds):
        for name in order.sample(list(timers), len(timers)):
            times[name].append(timers[name]())
    return {name: statistics.median(each) for name, each in times.items()}


def crowd(clients: Sequence[Callable[[], object]], seconds: float) -> tuple[float, float]:
    """Has each client ask again as soon as it is answered. Gives the rate and the median time."""
    started = time.perf_counter()

    def play(client: Callable[[], object]) -> list[float]:
        times, timed = [], timer(client)
        while time.perf_counter() - started < seconds:
            times.append(timed())
        return times

    with ThreadPoolExecutor(len(clients)) as threads:
        times = [each for times in threads.map(play, clients) for each in times]
    return len(times) / (time.perf_counter() - started), statistics.median(times)
