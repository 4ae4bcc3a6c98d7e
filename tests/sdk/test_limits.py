"""The package's own limits, in a process whose memory and time are capped."""

import subprocess
import sys

from caps import cap, large

pytestmark = large

START = """
import paraph, pytest, sys
kernel = paraph.open(sys.argv[1])
kernel.apply_policy("[[rule]]\\nallow = ['call:*']")
agent = kernel.identity("agent")

@agent.guard("call:tools/echo")
def echo(value):
    return value
"""

ARGUMENTS = """
def nested(levels):
    return [nested(levels - 1)] if levels > 1 else []

# The arguments are an object, which is one level. Its key and the list are two values.
echo(nested(63)), echo([0] * (1_000_000 - 2))
for value, cause in (nested(64), "64 deep"), ([0] * (1_000_000 - 1), "1000000 values"):
    with pytest.raises(paraph.Unrecordable, match=cause):
        echo(value)
"""

SECRETS = """
@agent.guard("call:tools/fail")
def fail():
    raise ValueError(quoted)

def is_masked(secret, later=0):
    global quoted
    quoted = secret
    echo({"password": secret})
    echo([{"password": f"other-{number}"} for number in range(later)])
    with pytest.raises(ValueError):
        fail()
    stored = b"".join(path.read_bytes() for path in kernel.home.glob("log.db*"))
    return secret[:100].encode() not in stored

assert is_masked("q" * 4096) and not is_masked("r" * 4097)
assert is_masked("sesame", 1023) and not is_masked("barley", 1024)
"""


def run(world, script):
    subprocess.run([sys.executable, "-c", START + script, world.home], preexec_fn=cap, check=True)


def test_the_limits_on_arguments(world):
    run(world, ARGUMENTS)


def test_the_limits_on_secrets_that_an_error_quotes(world):
    run(world, SECRETS)
