"""Each example, and the code in the manual, as a user runs it."""

import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

SAYS = {
    "delegate_and_revoke": ["found: ", "may it delete? deny", "verified: denied, since the deleg"],
    "mission": ["is closed", "ci:42", "call:ci/rerun"],
    "restart": ["its outcome is unknown", "from before: True", "finds 1 unknown"],
    "cedar_approver": ["exported 500 rows", "not 50000 rows", "not 5 rows", "rejected by cedar"],
    "refund_agent": [
        "waiting for a person: {'order': 'E-2', 'amount': 350}",
        "refunded 350 for E-2",
        "refunded 100 for A-1",
        "over the budget",
        "spent today: 490",
    ],
}


def assert_says(output, phrases):
    assert re.search(".*".join(map(re.escape, phrases)), output, re.DOTALL), output


@pytest.mark.parametrize("name", SAYS)
def test_an_example_does_what_it_tells(python, name):
    assert_says(python(ROOT / f"examples/{name}.py"), SAYS[name])


def test_the_rust_example_does_what_it_tells(world):
    program = Path(world.program).parent / "examples/guard"
    output = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    assert_says(output, ["refunded 40", "refunded 400", "is closed", "revoked", "pass the audit"])


def test_the_manuals_first_program_runs_and_its_log_passes_the_audit(python, world):
    manual = (ROOT / "docs/python.md").read_text()
    assert python("-c", re.findall(r"```python\n(.*?)```", manual, re.DOTALL)[0]) == "denied\n"
    assert world.json("audit")["denied"] == 1


@pytest.mark.parametrize(
    ("page", "says"),
    [("README.md", "Waiting for: paraph approve 6"), ("python/README.md", "denied")],
)
def test_a_readmes_program_runs(python, page, says):
    program = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[0]
    assert python("-c", program) == says + "\n"
