"""Guards the tools of a LangChain agent or a LangGraph `ToolNode`. Needs `paraph[langchain]`."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, contextmanager
from typing import Any, TypeAlias

from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import ParentCommand
from langgraph.types import Command, interrupt
from pydantic import BaseModel, ValidationError, create_model

from ._errors import Held, Invalid, Repeat, Stopped, Unrecordable
from ._guard import Action
from ._tools import Actor, Effects, effects_of, for_model, identity_of, key_of, validated
from ._values import Duration

Result: TypeAlias = ToolMessage | Command[Any]

_REMEMBERED = 128

# The model can do something about these. Any other fault stops the run.
_TOLD = (Stopped, Invalid, Unrecordable, ValidationError)


class ParaphMiddleware(AgentMiddleware[Any, Any, Any]):
    """Puts every tool call to the kernel. List it last, so that nothing edits a call after it.

    A tool is `call:SERVER/NAME`, unless `effects` has its name. A denial becomes an error message
    to the model. A hold, after `wait`, becomes an interrupt. Resuming only asks again: what it is
    resumed with approves nothing.

    For a `ToolNode`, pass its `wrap_tool_call` and `awrap_tool_call` under those names.
    """

    def __init__(
        self,
        identity: Actor,
        effects: Mapping[str, Effects] | None = None,
        *,
        server: str = "tools",
        wait: Duration = 0,
    ) -> None:
        super().__init__()
        self._actor, self._effects, self._server, self._wait = identity, effects or {}, server, wait
        # A resumed `ToolNode` makes all its calls again, and wants the results of those that ran.
        self._recent: deque[tuple[str | None, int, Result]] = deque(maxlen=_REMEMBERED)
        self._under_way: dict[asyncio.Event, object] = {}

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        with ExitStack() as stack:
            while True:
                try:
                    action = stack.enter_context(self._action(request))
                except Held as held:
                    _interrupt(request, held)
                except _TOLD as error:
                    return self._refusal(request, error)
                else:
                    stack.enter_context(_handing_over(action))
                    return self._noted(request, action, handler(request))

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        task = asyncio.get_running_loop(), _task(request)
        while True:
            async with AsyncExitStack() as stack:
                done = asyncio.Event()
                self._under_way[done] = task
                stack.callback(done.set)
                stack.callback(self._under_way.pop, done)
                try:
                    action = await stack.enter_async_context(self._action(request))
                except Held as error:
                    held = error
                except _TOLD as error:
                    return self._refusal(request, error)
                else:
                    stack.enter_context(_handing_over(action))
                    return self._noted(request, action, await handler(request))
            # An interrupt abandons the other calls of a `ToolNode`, and their results with them.
            for other, its_task in self._under_way.copy().items():
                if its_task == task:
                    await other.wait()
            _interrupt(request, held)

    def _action(self, request: ToolCallRequest) -> Action:
        call = request.tool_call
        return identity_of(self._actor, request.runtime).act(
            *effects_of(self._effects.get(call["name"]), self._server, call["name"]),
            args=_arguments(request.tool, call["args"]),
            tool=call["name"],
            wait=self._wait,
            key=_key(request),
            retry=True,
        )

    def _noted(self, request: ToolCallRequest, action: Action, result: Result) -> Result:
        for message in _answers(result, request.tool_call["id"]):
            action.result = message.content
            if message.status == "error":
                action.fail(message.text)
        self._recent.append((_key(request), action.entry, result))
        return result

    def _refusal(self, request: ToolCallRequest, error: Exception) -> Result:
        if isinstance(error, Repeat):
            for key, entry, result in self._recent.copy():
                if (key, entry) == (_key(request), error.entry):
                    return result
        call, text = request.tool_call, for_model(error)
        return ToolMessage(text, tool_call_id=call["id"], name=call["name"], status="error")


@contextmanager
def _handing_over(action: Action) -> Iterator[None]:
    """A graph inside the tool ends with an exception when it hands over to its parent."""
    try:
        yield
    except ParentCommand:
        action.__exit__(None, None, None)
        raise


def _answers(result: object, call_id: str | None) -> Iterator[ToolMessage]:
    """A tool may put its message into a `Command`, and give a list of both."""
    match result:
        case ToolMessage() if result.tool_call_id == call_id:
            yield result
        case Command():
            yield from _answers(result.update, call_id)
        case dict():
            yield from _answers([*result.values()], call_id)
        case list():
            for part in result:
                yield from _answers(part, call_id)


def _task(request: ToolCallRequest) -> tuple[object, object] | None:
    """Names the graph's task: the same on each resume, and new for each step."""
    run = request.runtime.config.get("configurable", {})
    return (run.get("thread_id"), run["checkpoint_ns"]) if run.get("checkpoint_ns") else None


def _key(request: ToolCallRequest) -> str | None:
    call, task = request.tool_call, _task(request)
    return key_of(*task, call["id"], call["name"], call["args"]) if task else None


def _arguments(tool: BaseTool | None, given: dict[str, Any]) -> dict[str, Any]:
    """What the model chose, as the tool will get it. What the graph injects is left out."""
    schema = tool.args_schema if tool else None
    if tool is None or not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return given
    shown = getattr(tool.tool_call_schema, "model_fields", schema.model_fields)
    injected: dict[str, Any] = dict.fromkeys(schema.model_fields.keys() - shown.keys(), (Any, None))
    if injected:
        schema = create_model(schema.__name__, __base__=schema, **injected)
    args = validated(schema, {name: it for name, it in given.items() if name not in injected})
    return {name: it for name, it in args.items() if name not in injected}


def _interrupt(request: ToolCallRequest, held: Held) -> None:
    """Stops the graph. It returns once for each time that the graph has been resumed."""
    call = request.tool_call
    interrupt(
        {"hold": held.entry, "reason": held.reason, "tool": call["name"], "args": call["args"]}
    )
