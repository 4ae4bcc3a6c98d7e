"""A mission, closed with the evidence of what was read and done."""

import tempfile

import paraph

with tempfile.TemporaryDirectory() as home, paraph.open(home) as kernel:
    kernel.apply_policy('[[rule]]\nallow = ["call:ci/*"]')
    agent = kernel.identity("agent")

    @agent.guard("call:ci/rerun")
    def rerun(job: int) -> str:
        return "passed"

    with agent.mission("Find out whether job 42 is flaky") as mission:
        log = agent.record(
            "The job's log", kind="retrieval", source="ci:42", content=b"login timed out"
        )
        agent.record("It failed on a timeout", rests_on=log)
        rerun(42)

    print(f"mission {mission.id} is {mission.stage}")
    for entry in kernel.log(mission=mission.id):
        print(f"  {entry.entry:>3}  {entry.summary}")
