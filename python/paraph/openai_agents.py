"""Guards the function tools of the OpenAI Agents SDK. Needs `paraph[openai-agents]`."""

import asyncio
import copy
import inspect
import json
from collections.abc import Iterable
from contextlib import AsyncExitStack
from contextvars import ContextVar
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, ToolApprovalItem
from agents.agent_tool_state import get_agent_tool_state_scope, peek_agent_tool_run_result
from agents.function_schema import function_schema
from agents.tool import (
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from ._errors import Held, Invalid, Stopped, Unrecordable
from ._guard import Action, describe
from ._identity import Identity
from ._tools import Actor, Effects, effects_of, for_model, identity_of, key_of, validated
from ._values import Duration
from ._views import Hold

# The model can do something about these. Any other fault stops the run.
_TOLD = (Stopped, Unrecordable, ValueError)

_running: ContextVar[Action] = ContextVar("paraph.running")


def guard(
    identity: Actor,
    tool: FunctionTool,
    effects: Effects | None = None,
    *,
    server: str = "tools",
    wait: Duration = 0,
) -> FunctionTool:
    """A copy of the tool that runs only when the kernel allows it, by default `call:SERVER/NAME`.

    A denial becomes the tool's output. A hold, after `wait`, becomes an interruption, and
    `settle` lets the run go on. `RunState.approve` approves nothing: the kernel still decides.
    """
    if not isinstance(tool, FunctionTool):
        raise Invalid(
            f"only a FunctionTool runs where it can be guarded, not {type(tool).__name__}"
        )
    gate = _Gate(identity, tool, effects_of(effects, server, tool.name), wait)
    guarded = copy.copy(tool)
    guarded.on_invoke_tool, guarded.needs_approval = gate, gate.needs_approval
    return guarded


def settle(state: RunState[Any, Any], context: Any = None) -> list[Hold]:
    """Lets each interruption whose hold has been answered go on, and gives the holds still open.

    An approved call then runs, and the model is told of a rejected one. The interruptions of other
    tools, and of those with a `needs_approval` of their own, are left for the caller.
    `context` goes to the function that picks the identity, where `guard` was given one.
    """
    waiting = []
    for item in state.get_interruptions():
        gate = _gate_of(item, item.agent.tools)
        if gate is None:
            continue
        key = gate.key(item.call_id, gate.parse(item.arguments))
        holds = identity_of(gate.actor, context).holds()
        if hold := next((hold for hold in holds if hold.idempotency_key == key), None):
            waiting.append(hold)
        elif gate.tool.needs_approval is False:
            state.approve(item)
    return waiting


class _Gate:
    """Stands in for one tool's `on_invoke_tool`."""

    def __init__(
        self, actor: Actor, tool: FunctionTool, effects: list[str], wait: Duration
    ) -> None:
        self.actor, self.tool, self._effects, self._wait = actor, tool, effects, wait
        function = getattr(tool, "__wrapped__", None)
        self._schema = function and function_schema(function, strict_json_schema=False)
        # The SDK turns an exception into the tool's output, which would read as success.
        self._inner = set_function_tool_failure_error_function(copy.copy(tool), self._note_failure)
        # Approved while `needs_approval` waited, and about to run.
        self._granted: dict[tuple[str, str], tuple[Action, AsyncExitStack]] = {}

    async def needs_approval(
        self, run: RunContextWrapper[Any], given: dict[str, Any], call_id: str
    ) -> bool:
        """Opens the hold, if there is to be one. Other calls are decided when they are to run."""
        own = self.tool.needs_approval
        if callable(own):
            own = bool(await _awaited(own(run, given, call_id)))
        identity = identity_of(self.actor, run.context)
        try:
            args = self._arguments(given)
            check = await asyncio.to_thread(identity.check, *self._effects, args=args)
            if check.decision == "hold":
                granted = await self._ask(identity, given, call_id, 0 if own else self._wait)
                self._granted[identity.name, self.key(call_id, given)] = granted
        except Held:
            return True
        except _TOLD:
            pass
        return own

    async def __call__(self, run: ToolContext[Any], text: str) -> Any:
        identity, call_id = identity_of(self.actor, run.context), run.tool_call_id
        try:
            given = self.parse(text)
            granted = self._granted.pop((identity.name, self.key(call_id, given)), None)
            action, stack = granted or await self._ask(identity, given, call_id, self._wait)
        except _TOLD as error:
            return for_model(error)
        async with stack:
            stack.callback(_running.reset, _running.set(action))
            action.result = await self._inner.on_invoke_tool(run, text)
            if _is_interrupted(run):
                # This attempt is over. The SDK calls the tool again when the run goes on.
                await asyncio.to_thread(action.fail, "interrupted to wait for an approval")
        return action.result

    def key(self, call_id: str | None, given: object) -> str:
        return key_of(call_id, self.tool.name, given)

    @staticmethod
    def parse(text: str | None) -> Any:
        try:
            return json.loads(text or "{}")
        except ValueError:
            return text

    async def _ask(
        self, identity: Identity, given: object, call_id: str, wait: Duration
    ) -> tuple[Action, AsyncExitStack]:
        action = identity.act(
            *self._effects,
            args=self._arguments(given),
            tool=self.tool.name,
            wait=wait,
            key=self.key(call_id, given),
            retry=True,
        )
        stack = AsyncExitStack()
        return await stack.enter_async_context(action), stack

    def _arguments(self, given: object) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise Invalid("they are not a JSON object")
        return validated(self._schema.params_pydantic_model, given) if self._schema else given

    async def _note_failure(self, run: RunContextWrapper[Any], error: Exception) -> Any:
        await asyncio.to_thread(_running.get().fail, describe(error))
        tell = resolve_function_tool_failure_error_function(self.tool, run)
        return tell and await _awaited(tell(run, error))


def _is_interrupted(run: ToolContext[Any]) -> bool:
    """An agent that is used as a tool returns as usual when its own run is interrupted."""
    scope = get_agent_tool_state_scope(run)
    inner = run.tool_call and peek_agent_tool_run_result(run.tool_call, scope_id=scope)
    return bool(getattr(inner, "interruptions", None))


def _gate_of(item: ToolApprovalItem, tools: Iterable[object]) -> _Gate | None:
    for tool in tools:
        is_its = isinstance(tool, FunctionTool) and tool.qualified_name == item.qualified_name
        if is_its and isinstance(gate := getattr(tool, "on_invoke_tool", None), _Gate):
            return gate
    return None


async def _awaited(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
