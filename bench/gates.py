"""Times whole hook processes against punkgo-jack and /bin/true, and calls through the MCP proxy."""

import shutil
from collections.abc import Iterator

import peers
import punkgo
from figures import Figure, Run, Words, medians
from user import DIRECT, IDS, User, connected, tool_call

ROUNDS = 500


def installed(words: Words, user: User) -> Words:
    """A fresh copy. How a program's file came into the page cache changes its start by a tenth."""
    return [shutil.copy(words[0], user.folder), *words[1:]]


def compare(user: User, ending: str = "") -> Iterator[Figure]:
    def after() -> float:
        call = {"tool_use_id": f"toolu_{next(IDS)}", "tool_input": {"command": "cargo test"}}
        user.hook(ours, call)
        outcome = {"hook_event_name": "PostToolUse", "tool_response": {"stdout": "ok"}}
        return user.hook(ours, call | outcome)

    with punkgo.hook(user.folder) as theirs:
        jack, ours = installed(theirs, user), installed(user.hook_words, user)
        whole: Words = installed([user.program, "hook", *user.hook_words[1:]], user)
        timers = {
            "punkgo_hook": lambda: user.hook(jack),
            "hook": lambda: user.hook(ours),
            "hook_as_subcommand": lambda: user.hook(whole),
            "bin_true": lambda: user.hook(["/bin/true"]),
            "hook_outcome": after,
        }
        times = medians(timers, ROUNDS)
    yield from (Figure(name + ending, 1000 * seconds, "ms") for name, seconds in times.items())
    yield Figure("hook_vs_punkgo" + ending, times["punkgo_hook"] / times["hook"], "x", 2)


def hook(run: Run) -> Iterator[Figure]:
    with connected(run) as user:
        yield from compare(user)


def others(run: Run) -> Iterator[Figure]:
    def cold() -> float:
        user.paraph("stop")
        return user.hook(user.hook_words)

    with connected(run) as user:
        yield Figure("hook_starting_kernel", 1000 * medians({"": cold}, 30)[""], "ms", 100)
        with user.mcp_client(DIRECT) as direct, user.mcp_client(user.proxy_words) as proxied:
            without, through = medians({"direct": direct, "proxied": proxied}, 4 * ROUNDS).values()
        yield Figure("mcp_direct", 1000 * without, "ms")
        yield Figure("mcp_proxy_adds", 1000 * (through - without), "ms", 1)
        # A call and its outcome are two entries.
        user.run(user.proxy_words, "".join(tool_call() for _ in range(peers.ENTRIES // 2)))
        yield from compare(user, ending=f"_at_{peers.ENTRIES}")
