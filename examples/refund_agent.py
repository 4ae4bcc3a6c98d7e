"""A LangGraph refund desk: two sub-agents share a cap of 500 a day, and above 100 a person signs.

Needs `paraph[langchain]`. The models follow a script, so it runs with no key and no network.
"""

import tempfile
from collections.abc import Sequence
from typing import Any, Self

import paraph
from langchain.agents import create_agent
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from paraph.langchain import ParaphMiddleware

POLICY = """
[[rule]]
allow = ["call:billing/refund"]

[[rule]]
hold = ["call:billing/refund"]
when = { amount = { min = 100.001 } }
why = "Above 100"

[[charge]]
on = ["call:billing/refund"]
unit = "usd"
amount = "amount"
"""


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> Self:
        return self


@tool
def refund(order: str, amount: int) -> str:
    """Refunds an order, in whole dollars."""
    return f"refunded {amount} for {order}"


def clerk(desk: paraph.Identity, region: str, refunds: dict[str, int]) -> Any:
    script = [
        AIMessage(
            "",
            tool_calls=[
                {"name": "refund", "id": order, "args": {"order": order, "amount": amount}}
            ],
        )
        for order, amount in refunds.items()
    ]
    sub_agent = desk.delegate(region, budget={"usd": "400/day"}, ttl="8h")
    return create_agent(
        Scripted(messages=iter([*script, AIMessage("Done.")])),
        [refund],
        middleware=[ParaphMiddleware(sub_agent, server="billing")],
    )


with tempfile.TemporaryDirectory() as home, paraph.open(home) as kernel:
    kernel.apply_policy(POLICY)
    desk = kernel.owner.delegate("desk", budget={"usd": "500/day"}, depth=1)

    graph = StateGraph(MessagesState)
    graph.add_node("europe", clerk(desk, "europe", {"E-1": 40, "E-2": 350}))
    graph.add_node("asia", clerk(desk, "asia", {"A-1": 100, "A-2": 60}))
    graph.add_edge(START, "europe").add_edge("europe", "asia")
    app = graph.compile(checkpointer=InMemorySaver())

    thread: RunnableConfig = {"configurable": {"thread_id": "today"}}
    state = app.invoke({"messages": [HumanMessage("Work through today's refunds.")]}, thread)
    while interrupts := state.get("__interrupt__"):
        held = interrupts[0].value
        print("waiting for a person:", held["args"])
        kernel.approve(held["hold"])  # Or `paraph approve` in a terminal.
        state = app.invoke(Command(resume=True), thread)

    for message in state["messages"]:
        if isinstance(message, ToolMessage):
            print(message.text)
    print("spent today:", desk.budget()["usd"].spent)
