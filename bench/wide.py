"""Times what people do, through each interface, on small homes and on large ones."""

import itertools
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import paraph
from figures import Figure, Run, Timer, medians, timer
from user import User, connected

# Rules as a large organisation would write them: many that start alike, and charges too.
RULES = [
    '[[rule]]\ndeny = ["read:**/customer-{n}/**"]\nwhy = "Customer data"',
    '[[rule]]\nhold = ["write:./**/*.lock{n}"]',
    '[[rule]]\nhold = ["exec:cargo publish crate{n}"]',
    '[[rule]]\ndeny = ["exec:tool{n} --force"]',
    '[[rule]]\nallow = ["net:api{n}.example.org"]',
    '[[rule]]\nallow = ["call:server{n}/*"]\nwhen = {{ amount = {{ max = 100 }} }}',
    '[[rule]]\nallow = ["read:/srv/team{n}/**"]',
    '[[charge]]\non = ["call:shop{n}/buy"]\nunit = "usd"\namount = 1',
]
BASE = """default = "hold"
[[rule]]
allow = ["read:./**", "write:./**", "exec:*", "call:bench/*"]
[[rule]]
hold = ["call:slow/*"]
timeout = "1d"
"""
SCRIPT = [
    'name{k}="part{n}"',
    "mkdir -p out/$name{k} && cd out && cd ..",
    "cat src/file{k}.rs | grep -n TODO > out/todo{n}.txt",
    'if [ -f "src/file{k}.rs" ]; then cp src/file{k}.rs out/copy{n}.rs; fi',
    'for each in a b c; do echo "$each $(wc -l < src/file{k}.rs)"; done',
]
HISTORY = 10_000


def policy(rules: int) -> str:
    more = (rule.format(n=n) for n, rule in zip(range(rules - 2), itertools.cycle(RULES)))
    return BASE + "\n".join(more)


def script(lines: int) -> str:
    numbered = zip(range(lines), itertools.cycle(SCRIPT))
    return "\n".join(line.format(n=n, k=n // len(SCRIPT) % 100) for n, line in numbered)


def hold(agent: paraph.Identity, number: int) -> None:
    with suppress(paraph.Held), agent.act("call:slow/job", args={"number": number}):
        raise AssertionError("it was not held")


def with_delegations(kernel: paraph.Kernel) -> None:
    """Half to sub-agents, and half to the identities that are then timed."""
    lead = kernel.owner.delegate("lead", depth=1)
    holders = [kernel.identity("agent"), kernel.identity("claude-code")]
    for number in range(50_000):
        lead.delegate("clerk", budget={"usd": 100})
        lead.delegate(holders[number % 2])


def with_holds(kernel: paraph.Kernel) -> None:
    waiter = kernel.owner.delegate("waiter")
    for number in range(10_000):
        hold(waiter, number)


# Each one's rules, and what else it is given.
HOMES: dict[str, tuple[int, Callable[[paraph.Kernel], None]]] = {
    "small": (10, lambda _: None),
    "postgres": (10, lambda _: None),
    "5000_rules": (5000, lambda _: None),
    "100000_delegations": (10, with_delegations),
    "10000_holds": (10, with_holds),
}


def everyday(user: User, kernel: paraph.Kernel, mcp: Timer) -> dict[str, Timer]:
    """What an agent waits for. None of it should grow with the home."""
    agent, numbers = kernel.identity("agent"), itertools.count()
    read = {"tool_name": "Read", "tool_input": {"file_path": f"{user.project}/src/file1.rs"}}
    remove = {"tool_input": {"command": "rm -r src"}}

    def mission() -> None:
        with agent.mission("Bench"):
            agent.record("Done")

    return {
        "hook_shell": lambda: user.hook(user.hook_words),
        "hook_read": lambda: user.hook(user.hook_words, read),
        "hook_folder": lambda: user.hook(user.hook_words, remove),
        "cli_act": timer(lambda: user.paraph("act read:./src/file1.rs")),
        "cli_status": timer(lambda: user.paraph("status")),
        "mcp_call": mcp,
        "python_call": timer(agent.guard("call:bench/job")(lambda: None)),
        "python_hold": timer(lambda: hold(agent, next(numbers))),
        "python_mission": timer(mission),
        "python_revoke": timer(lambda: kernel.owner.revoke(kernel.owner.delegate("brief"))),
    }


def occasional(user: User, rules: int) -> dict[str, Timer]:
    """What a person waits for. It may grow with what it lists or reads."""
    commands = {
        "cli_holds": ("holds", ""),
        "cli_delegations": ("delegations", ""),
        "cli_policy_apply": ("policy apply -", policy(rules)),
        "cli_policy_test": ("policy test -", policy(rules)),
    }

    def command(line: str, stdin: str) -> Timer:
        return timer(lambda: user.paraph(line, stdin))

    return {name: command(*how) for name, how in commands.items()}


@contextmanager
def database() -> Iterator[str]:
    """Gives the URL of a throwaway server."""
    script = Path(__file__).parent.parent / "scripts/postgres"
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        url = subprocess.check_output([script, "start", folder], text=True)
        try:
            yield url
        finally:
            subprocess.run([script, "stop", folder], check=True)


def home(run: Run, name: str) -> Iterator[Figure]:
    rules, furnish = HOMES[name]
    with database() if name == "postgres" else nullcontext() as url, connected(run) as user:
        if url:
            user.paraph(f"store move {url} --yes")
        (user.project / "src").mkdir()
        for number in range(100):
            (user.project / f"src/file{number}.rs").touch()
        user.paraph("policy apply -", policy(rules))
        user.paraph("stop")
        with paraph.open(user.home) as kernel:
            furnish(kernel)
            job = kernel.identity("agent").guard("call:bench/job")(lambda number: None)
            for number in range(HISTORY):
                job(number)
        times = {"restart": timer(lambda: user.paraph("status"))()}
        with paraph.open(user.home) as kernel, user.mcp_client(user.proxy_words) as mcp:
            times |= medians(everyday(user, kernel, mcp), 100)
        times |= medians(occasional(user, rules), 3)
        for lines in (200, 2000) if name.endswith(("small", "rules")) else ():
            call = {"tool_input": {"command": script(lines)}}
            hook = {f"hook_{lines}_lines": lambda call=call: user.hook(user.hook_words, call)}
            times |= medians(hook, 5)
    yield from (Figure(f"{what}_{name}", 1000 * seconds, "ms") for what, seconds in times.items())
