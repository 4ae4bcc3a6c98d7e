"""The adapter, with the real OpenAI Agents SDK and its scripted model."""

import asyncio
import sys
from pathlib import Path

import paraph
import pytest
from agents import Agent, FunctionTool, RunConfig, Runner, RunState, WebSearchTool, function_tool
from agents.testing import ScriptedModel, assistant_message, function_call
from paraph.openai_agents import guard, settle


def refund(amount: int = 7) -> str:
    if amount == 13:
        raise OSError("the bank is down")
    with open("refunds", "a") as file:
        print(amount, file=file)
    return f"refunded {amount}"


def refunds():
    return Path("refunds").read_text().split() if Path("refunds").exists() else []


def build(identity, *calls, tool=None, **settings):
    script = [[function_call("refund", args, call_id=f"call_{n}")] for n, args in enumerate(calls)]
    guarded = guard(identity, tool or function_tool(refund), server="billing", **settings)
    model = ScriptedModel([*script, [assistant_message("Done")]])
    return Agent(name="clerk", model=model, tools=[guarded])


def run(clerk, given="Go"):
    return asyncio.run(Runner.run(clerk, given, run_config=RunConfig(tracing_disabled=True)))


def told(result):
    return [item.output for item in result.new_items if item.type == "tool_call_output_item"]


def test_calls_are_decided_on_the_arguments_that_the_tool_gets(kernel, agent):
    result = run(build(agent, {"amount": "40"}, {}, {"amount": 5000}, {"amount": "x"}))
    first, second, denied, invalid = told(result)
    assert (first, second, refunds()) == ("refunded 40", "refunded 7", ["40", "7"])
    assert denied.startswith("paraph denied this call") and "valid integer" in invalid
    assert [it.args["amount"] for it in kernel.log(op="act")] == [40, 7, 5000]


def test_an_error_is_the_outcome_whether_or_not_the_sdk_hides_it(kernel, agent):
    hiding = function_tool(refund, failure_error_function=lambda run, error: "Try later")
    assert told(run(build(agent, {"amount": 13}, tool=hiding))) == ["Try later"]
    with pytest.raises(Exception, match="refund"):
        run(build(agent, {"amount": 13}, tool=function_tool(refund, failure_error_function=None)))
    outcomes = [it.outcome["error"] for it in kernel.log(op="report")]
    assert outcomes == ["OSError: the bank is down"] * 2


def test_a_tool_that_the_sdk_stopped_waiting_for_is_unknown(kernel, agent):
    async def slow(amount: int) -> str:
        return await asyncio.sleep(60, "refunded")

    tool = function_tool(slow, name_override="refund", timeout=0.5)
    assert "timed out" in told(run(build(agent, {"amount": 4}, tool=tool)))[0]
    assert [kernel.show(it.entry).stage for it in kernel.log(op="act")] == ["unknown"]


def test_an_agent_as_a_tool_has_not_succeeded_while_it_waits_for_a_hold(kernel, agent):
    clerk = build(kernel.owner.delegate("clerk"), {"amount": 400}).as_tool("ask", "Asks a clerk.")
    script = [[function_call("ask", {"input": "Go"}, call_id="a")], [assistant_message("Over")]]
    desk = Agent(name="desk", model=ScriptedModel(script), tools=[guard(agent, clerk)])

    def stages():
        return [kernel.show(it.entry).stage for it in kernel.log(op="act", identity="agent")]

    state = run(desk).to_state()
    assert stages() == ["failed"]
    kernel.approve(*settle(state))
    assert settle(state) == []
    assert (told(run(desk, state)), refunds()) == (["Done"], ["400"])
    assert stages() == ["failed", "succeeded"]


def test_a_hold_is_an_interruption_until_it_is_answered(kernel, agent):
    clerk = build(agent, {"amount": 400}, {"amount": 500})
    state = run(clerk).to_state()
    (hold,) = settle(state)
    state = run(clerk, state).to_state()
    assert (settle(state), refunds()) == ([hold], [])
    kernel.approve(hold)
    assert settle(state) == []
    state = run(clerk, state).to_state()
    kernel.reject(settle(state)[0], "Offer a voucher")
    settle(state)
    result = run(clerk, state)
    assert "Offer a voucher" in told(result)[-1]
    assert (result.final_output, refunds()) == ("Done", ["400"])


def test_the_sdks_own_approval_approves_nothing(kernel, agent):
    clerk = build(agent, {"amount": 400})
    state = run(clerk).to_state()
    state.approve(state.get_interruptions()[0], always_approve=True)
    assert "pending" in told(run(clerk, state))[0]
    assert (len(kernel.holds()), refunds()) == (1, [])


def test_a_tools_own_approval_is_still_the_callers(kernel, agent):
    clerk = build(agent, {"amount": 400}, tool=function_tool(refund, needs_approval=True))
    state = run(clerk).to_state()
    kernel.approve(*settle(state))
    assert settle(state) == []
    state = run(clerk, state).to_state()
    assert refunds() == []
    state.approve(*state.get_interruptions())
    assert told(run(clerk, state)) == ["refunded 400"]


def test_it_can_wait_for_the_approver_instead(kernel, agent):
    async def main():
        approver = asyncio.to_thread(lambda: kernel.approve(*kernel.owner.awaiting(wait=60)))
        clerk = asyncio.to_thread(run, build(agent, {"amount": 400}, wait=60))
        return (await asyncio.gather(clerk, approver))[0]

    assert told(asyncio.run(main())) == ["refunded 400"]


def test_two_other_processes_resume_and_the_tool_runs_once(kernel, agent, python):
    state = run(build(agent, {"amount": 400})).to_state()
    kernel.approve(*settle(state))
    assert python(__file__, stdin=state.to_string()) == "refunded 400\n"
    assert "already run" in python(__file__, stdin=state.to_string())
    assert refunds() == ["400"]


def test_a_tool_made_by_hand_is_guarded_and_a_hosted_one_refused(agent):
    async def invoke(run, text):
        return text

    schema = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    clerk = build(agent, {"amount": 4}, {}, tool=FunctionTool("refund", "", schema, invoke))
    allowed, denied = told(run(clerk))
    assert (allowed, denied.startswith("paraph denied")) == ('{"amount":4}', True)
    with pytest.raises(paraph.Invalid, match="WebSearchTool"):
        guard(agent, WebSearchTool())


if __name__ == "__main__":
    with paraph.open() as opened:
        resumed = build(opened.identity("agent"))
        saved = asyncio.run(RunState.from_string(resumed, sys.stdin.read()))
        settle(saved)
        print(told(run(resumed, saved))[0])
