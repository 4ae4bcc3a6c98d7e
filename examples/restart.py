"""A process dies with one action held and another half done. The next one picks up from the log."""

import contextlib
import os
import subprocess
import sys
import tempfile

import paraph

POLICY = """
[[rule]]
allow = ["call:release/build"]

[[rule]]
hold = ["call:release/publish"]
"""


def release(agent: paraph.Identity, step: str) -> paraph.Action:
    return agent.act(f"call:release/{step}", args={"version": "1.2"}, key=f"1.2 {step}")


def first_run(home: str) -> None:
    kernel = paraph.open(home)
    kernel.apply_policy(POLICY)
    agent = kernel.identity("agent")
    with contextlib.suppress(paraph.Held), release(agent, "publish"):
        pass
    with release(agent, "build"):
        os._exit(1)


def second_run(home: str) -> None:
    with paraph.open(home) as kernel:
        agent = kernel.identity("agent")
        try:
            with release(agent, "build"):
                print("built twice")
        except paraph.Repeat as repeat:
            print(f"the build is not run again; its outcome is {repeat.reason}")

        (hold,) = kernel.holds()
        kernel.approve(hold)
        with release(agent, "publish") as action:
            print(f"published under the hold from before: {action.entry == hold.entry}")
        print(f"the audit finds {kernel.audit().outcomes_unknown} unknown outcome")


if len(sys.argv) > 1:
    first_run(sys.argv[1])
else:
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run([sys.executable, __file__, scratch], check=False)
        second_run(scratch)
