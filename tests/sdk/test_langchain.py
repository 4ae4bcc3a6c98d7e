"""The middleware, with the real LangChain and LangGraph and a scripted model."""

import asyncio
import sqlite3
import sys
import threading
import time
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import paraph
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command
from paraph.langchain import ParaphMiddleware
from pydantic import Field

THREAD = {"configurable": {"thread_id": "1"}}
ASK = {"messages": [("user", "Go")]}


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **settings):
        return self


@tool
def refund(runtime: ToolRuntime[Any], amount: int = 7) -> str:
    """Refunds."""
    with open("refunds", "a") as file:
        print(amount, file=file)
    return f"refunded {amount}"


def refunds():
    return Path("refunds").read_text().split() if Path("refunds").exists() else []


def calls(*each, name="refund"):
    made = [{"name": name, "args": args, "id": f"call_{n}"} for n, args in enumerate(each)]
    return AIMessage("", tool_calls=made)


def build(identity, *script, tools=(refund,), saver=None, outer=(), **settings):
    return create_agent(
        Scripted(messages=iter([*script, AIMessage("Done")])),
        tools,
        middleware=[*outer, ParaphMiddleware(identity, {"refund": "call:billing/refund"})],
        checkpointer=InMemorySaver() if saver is None else saver,
        **settings,
    )


def told(state):
    return [(it.status, it.text) for it in state["messages"] if isinstance(it, ToolMessage)]


@pytest.fixture(params=["sync", "async"])
def run(request):
    if request.param == "sync":
        return lambda graph, given: graph.invoke(given, THREAD)
    return lambda graph, given: asyncio.run(graph.ainvoke(given, THREAD))


def test_calls_are_decided_on_the_arguments_that_the_tool_gets(kernel, agent, run):
    script = [calls(args) for args in ({"amount": "40"}, {}, {}, {"amount": 5000}, {"amount": "x"})]
    *fine, (_, denied), (_, invalid) = told(run(build(agent, *script), ASK))
    assert fine == [("success", f"refunded {amount}") for amount in (40, 7, 7)]
    assert denied.startswith("paraph denied this call") and "valid integer" in invalid
    assert refunds() == ["40", "7", "7"]
    assert [it.args["amount"] for it in kernel.log(op="act")] == [40, 7, 7, 5000]


def test_a_hold_is_an_interrupt_that_only_an_approval_ends(kernel, agent, run):
    graph = build(agent, calls({"amount": 400}, {"amount": 1}))
    (first,) = run(graph, ASK)["__interrupt__"]
    for _ in range(2):
        (again,) = run(graph, Command(resume={"type": "approve"}))["__interrupt__"]
        assert again.value == first.value
    assert ([it.entry for it in kernel.holds()], refunds()) == ([first.value["hold"]], ["1"])
    kernel.approve(first.value["hold"])
    assert ("success", "refunded 400") in told(run(graph, Command(resume=True)))
    assert refunds() == ["1", "400"]
    assert kernel.show(first.value["hold"]).stage == "succeeded"


def test_the_model_is_told_of_a_rejection(kernel, agent, run):
    graph = build(agent, calls({"amount": 400}))
    kernel.reject(run(graph, ASK)["__interrupt__"][0].value["hold"], "Offer a voucher")
    ((status, text),) = told(run(graph, Command(resume=True)))
    assert (status, "Offer a voucher" in text, refunds(), kernel.holds()) == ("error", True, [], [])


def test_two_other_processes_resume_and_the_tool_runs_once(kernel, agent, python, tmp_path):
    with SqliteSaver.from_conn_string("a.db") as saver:
        state = build(agent, calls({"amount": 400}), saver=saver).invoke(ASK, THREAD)
        saver.conn.backup(sqlite3.connect("b.db"))
    kernel.approve(state["__interrupt__"][0].value["hold"])
    assert python(__file__, "a.db") == "refunded 400\n"
    assert "already run" in python(__file__, "b.db")
    assert (refunds(), kernel.holds()) == (["400"], [])


def tool_node(agent, meanwhile):
    """A graph of one `ToolNode`, whose refund takes as long as `meanwhile` does."""

    @tool("refund", description="Refunds.")
    def slow(amount: int) -> str:
        meanwhile()
        return refund.func(None, amount)

    gate = ParaphMiddleware(agent, server="billing")
    node = ToolNode(
        [slow], wrap_tool_call=gate.wrap_tool_call, awrap_tool_call=gate.awrap_tool_call
    )
    graph = StateGraph(MessagesState).add_node("tools", node).add_edge(START, "tools")
    return graph.compile(checkpointer=InMemorySaver())


def test_a_cancelled_call_that_went_on_in_its_thread_is_not_run_again(agent):
    started, may_end = threading.Event(), threading.Event()
    graph = tool_node(agent, lambda: (started.set(), may_end.wait()))

    async def cancel():
        task = asyncio.create_task(graph.ainvoke({"messages": [calls({"amount": 1})]}, THREAD))
        await asyncio.to_thread(started.wait)
        task.cancel()
        await asyncio.wait([task])
        may_end.set()

    asyncio.run(cancel())
    [(status, text)] = told(asyncio.run(graph.ainvoke(None, THREAD)))
    assert (status, refunds()) == ("error", ["1"]), text


def test_a_tool_node_that_starts_over_runs_nothing_twice(kernel, agent, run):
    graph = tool_node(agent, lambda: time.sleep(0.2))

    state = run(graph, {"messages": [calls({"amount": 1}, {"amount": 400})]})
    kernel.approve(state["__interrupt__"][0].value["hold"])
    results = [text for _, text in told(run(graph, Command(resume=True)))]
    assert (results, sorted(refunds())) == (["refunded 1", "refunded 400"], ["1", "400"])
    assert agent.budget()["usd"].spent == 401


def test_a_hold_in_a_sub_agent_reaches_the_top_and_comes_back(kernel, agent):
    clerk = build(kernel.owner.delegate("clerk"), calls({"amount": 400}), saver=True)

    @tool
    def hand_over() -> str:
        """Asks the clerk."""
        return told(clerk.invoke(ASK))[0][1]

    graph = build(agent, calls({}, name="hand_over"), tools=[hand_over])
    kernel.approve(graph.invoke(ASK, THREAD)["__interrupt__"][0].value["hold"])
    assert told(graph.invoke(Command(resume=True), THREAD)) == [("success", "refunded 400")]


def test_failures_are_outcomes_and_each_retry_is_decided(kernel, agent, run):
    errors = [OSError("down"), ToolException("no such order")]

    @tool
    def look(tag: Annotated[str, Field(default_factory=lambda: uuid4().hex)]) -> str:
        """Fails."""
        raise errors.pop(0)

    look.handle_tool_error = True
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    run(build(agent, calls({}, name="look"), tools=[look], outer=[retry]), ASK)
    outcomes = [it.outcome["error"] for it in kernel.log(op="report")]
    assert outcomes == ["OSError: down", "no such order"]


@pytest.mark.parametrize(("status", "stage"), [("success", "succeeded"), ("error", "failed")])
@pytest.mark.parametrize("is_list", [False, True])
def test_a_message_inside_a_command_is_the_outcome(kernel, agent, run, status, stage, is_list):
    @tool
    def look(runtime: ToolRuntime[Any]) -> Any:
        """Answers through the graph's state."""
        message = ToolMessage("said", tool_call_id=runtime.tool_call_id, status=status)
        return [Command(), message] if is_list else Command(update={"messages": [message]})

    assert told(run(build(agent, calls({}, name="look"), tools=[look]), ASK)) == [(status, "said")]
    assert [kernel.show(it.entry).stage for it in kernel.log(op="act")] == [stage]


def test_a_graph_that_hands_over_to_its_parent_has_not_failed(kernel, agent, run):
    @tool
    def look(runtime: ToolRuntime[Any]) -> Any:
        """Runs a graph."""
        update = {"messages": [ToolMessage("said", tool_call_id=runtime.tool_call_id)]}
        inner = StateGraph(MessagesState).add_edge(START, "only")
        inner.add_node("only", lambda state: Command(graph=Command.PARENT, update=update))
        return inner.compile().invoke(ASK)

    state = run(build(agent, calls({}, name="look"), tools=[look]), ASK)
    assert told(state) == [("success", "said")]
    assert [kernel.show(it.entry).stage for it in kernel.log(op="act")] == ["succeeded"]


def test_the_identity_can_come_from_the_runs_context(kernel):
    clerk = kernel.owner.delegate("clerk")
    graph = build(lambda runtime: runtime.context["as"], calls({}), context_schema=dict)
    graph.invoke(ASK, THREAD, context={"as": clerk})
    assert [it.identity for it in kernel.log(op="act")] == [clerk.name]


def test_a_kernel_that_is_gone_stops_the_run(kernel, agent, run):
    kernel.close()
    with pytest.raises(paraph.Unavailable):
        run(build(agent, calls({})), ASK)
    assert refunds() == []


if __name__ == "__main__":
    with paraph.open() as opened, SqliteSaver.from_conn_string(sys.argv[1]) as checkpoints:
        resumed = build(opened.identity("agent"), saver=checkpoints)
        print(told(resumed.invoke(Command(resume=True), THREAD))[0][1])
