"""The installed package on a scratch home, which the real program shares."""

import os
import subprocess
import sys

import paraph
import pytest

os.environ |= {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}

POLICY = """
[[rule]]
allow = ["call:billing/refund"]
when = { amount = { max = 1000 } }

[[rule]]
hold = ["call:billing/refund"]
when = { amount = { min = 101, max = 1000 } }
why = "A large refund"

[[rule]]
allow = ["call:tools/*", "read:./**", "write:./out/**", "exec:echo", "net:example.org"]

[[rule]]
hold = ["call:slow/*"]

[[charge]]
on = ["call:billing/refund"]
unit = "usd"
amount = "amount"
"""


@pytest.fixture(autouse=True)
def scratch(world, monkeypatch):
    for name in ("PARAPH_URL", "PARAPH_PASSPHRASE_FILE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in world.env.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(world.app)


@pytest.fixture
def kernel(world):
    """Whatever a test has done, the program's audit must accept it."""
    with paraph.open(world.home) as kernel:
        kernel.apply_policy(POLICY)
        yield kernel
    world.run("audit")


@pytest.fixture
def agent(kernel):
    return kernel.identity("agent")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def refund(agent, ran):
    @agent.guard("call:billing/refund")
    def refund(amount):
        ran.append(amount)
        return f"refunded {amount}"

    return refund


@pytest.fixture
def python():
    def run(*words, stdin=""):
        ran = subprocess.run(
            [sys.executable, *map(str, words)],
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert ran.returncode == 0, ran.stderr
        return ran.stdout

    return run
