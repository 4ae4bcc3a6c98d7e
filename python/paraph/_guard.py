"""Asking before a block or a function runs, and reporting after."""

import asyncio
import functools
import inspect
import logging
import threading
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Collection, Generator
from concurrent.futures import Future
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    ExitStack,
    aclosing,
)
from datetime import timedelta
from types import AsyncGeneratorType, CoroutineType, GeneratorType, TracebackType
from typing import Any, Self

from . import _native
from ._errors import Error, Held, Invalid, Unrecordable
from ._values import copied

_log = logging.getLogger("paraph")

# A wait comes back to Python this often, so that Ctrl-C ends it.
SLICE = 0.25
# A task that waits keeps no thread, so any number can. It looks this often, at first and at last.
_FIRST_PAUSE, _LAST_PAUSE = 0.01, 0.25
# The requests that an event loop makes itself in one turn, at most.
_TURN = 16

# A result that stands for work which has not ended.
_UNFINISHED = (Awaitable, Future, GeneratorType, AsyncGeneratorType)

Named = dict[str, Any]


class _Turn(threading.local):
    """Keeps the requests of this thread's event loop from crowding out its other work."""

    requests = 0

    def admits(self) -> bool:
        self.requests += 1
        if self.requests % (_TURN // 2) == 0:
            asyncio.get_running_loop().call_soon(setattr, self, "requests", 0)
        return self.requests <= _TURN


_turn = _Turn()


class Action:
    """One action, as a context manager for `with` or `async with`.

    Entering asks the kernel, and raises unless the block may run. Leaving reports the outcome.
    """

    result: object = None
    """Set it to have its digest recorded."""

    def __init__(
        self,
        identity: _native.Identity,
        call: _native.Call,
        args: _native.Arguments,
        wait: float,
    ) -> None:
        self._identity, self._call, self._args, self._wait = identity, call, args, wait

    @property
    def entry(self) -> int:
        """The action's entry, once it is allowed."""
        return self._grant.entry

    def __enter__(self) -> Self:
        end = time.monotonic() + self._wait
        while True:
            try:
                self._grant = self._identity.ask(self._call, self._args)
                return self
            except Held as held:
                while (left := end - time.monotonic()) > 0:
                    if self._identity.is_released(held.entry, timedelta(seconds=min(left, SLICE))):
                        break
                else:
                    raise

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if self._stays_unknown(error):
            return
        if error is None:
            self._report(self._grant.succeed, self.result)
        else:
            self.fail(describe(error))

    async def __aenter__(self) -> Self:
        end, pause = time.monotonic() + self._wait, _FIRST_PAUSE
        while True:
            try:
                if self._needs_thread():
                    self._grant = await self._ask_in_thread()
                else:
                    self._grant = self._identity.ask(self._call, self._args)
                return self
            except Held as held:
                while (left := end - time.monotonic()) > 0:
                    await asyncio.sleep(min(left, pause))
                    pause = min(2 * pause, _LAST_PAUSE)
                    if await asyncio.to_thread(self._identity.is_released, held.entry, timedelta()):
                        break
                else:
                    raise

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        # A coroutine that is being closed cannot wait, and may have no loop.
        if self._stays_unknown(error):
            return None
        if not self._needs_thread():
            return self.__exit__(kind, error, traceback)
        loop = asyncio.get_running_loop()
        await asyncio.shield(loop.run_in_executor(None, self.__exit__, kind, error, traceback))

    def fail(self, error: str) -> None:
        """Reports a failure that is not an exception."""
        self._report(self._grant.fail, error)

    def _stays_unknown(self, error: BaseException | None) -> bool:
        """What was cancelled, closed or interrupted midway may have done its work, or go on."""
        if error is None:
            return isinstance(self.result, _UNFINISHED)
        return not isinstance(error, Exception)

    def _report(self, report: Callable[[Any], None], what: object) -> None:
        try:
            report(what)
        except Error as error:
            # The tool has run. Raising would lose its result, and invite a second run.
            _log.warning("the outcome of entry %d stays unknown: %s", self.entry, error)

    def _needs_thread(self) -> bool:
        """A prompt kernel answers in less time than the way to a thread and back takes."""
        return not (self._identity.is_prompt(self._call) and _turn.admits())

    async def _ask_in_thread(self) -> _native.Grant:
        def abandon(asked: "asyncio.Future[_native.Grant]") -> None:
            if not asked.cancelled() and asked.exception() is None:
                self._grant = asked.result()
                self.fail("cancelled before it ran")

        loop = asyncio.get_running_loop()
        asking = loop.run_in_executor(None, self._identity.ask, self._call, self._args)
        try:
            return await asyncio.shield(asking)
        except asyncio.CancelledError:
            asking.add_done_callback(abandon)
            raise


def describe(error: BaseException) -> str:
    try:
        text = str(error).encode(errors="backslashreplace").decode()
    except Exception:
        text = ""
    return f"{type(error).__qualname__}: {text}" if text else type(error).__qualname__


def snapshot(named: Named) -> tuple[Named, _native.Arguments]:
    """Values that no one else can change, and their record. So what runs is what was decided."""
    recorded = _native.Arguments(named)
    if recorded.are_fixed:
        return named, recorded
    try:
        own = copied(named)
    except Exception as error:
        raise Unrecordable(f"the arguments cannot be copied: {describe(error)}") from error
    return own, _native.Arguments(own)


class Parameters:
    """Gives a function's arguments their names."""

    def __init__(self, function: Callable[..., Any], ignore: Collection[str]) -> None:
        self._signature = inspect.signature(function)
        kinds = {name: it.kind for name, it in self._signature.parameters.items()}
        self._rest = next((n for n in kinds if kinds[n] is inspect.Parameter.VAR_KEYWORD), None)
        self._names, self._tool = set(kinds), getattr(function, "__qualname__", "the tool")
        self._ignored = {ignore} if isinstance(ignore, str) else set(ignore)
        self._require(self._ignored)
        self._plain = tuple(kinds)
        self._is_plain = set(kinds.values()) <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self._ignored |= {"self", "cls"}.intersection(list(kinds)[:1])

    def expect(self, targets: Collection[str]) -> None:
        self._require(targets)
        if hidden := self._ignored.intersection(targets):
            raise Invalid(f"an effect names `{min(hidden)}`, so it cannot be ignored")

    def bind(
        self, args: tuple[Any, ...], kwargs: Named
    ) -> tuple[tuple[Any, ...], Named, Named, _native.Arguments]:
        """The arguments to call it with, defaults and all; those by name; and their record."""
        plain = self._plain
        # The usual call gives every argument. `Signature.bind` would be most of what Python adds.
        if self._is_plain and len(args) <= len(plain) and (*kwargs,) == plain[len(args) :]:
            named = dict(zip(plain, args, strict=False), **kwargs)
            for name in self._ignored:
                del named[name]
            own, recorded = snapshot(named)
            if own is not named:
                args = tuple(map(own.get, plain, args))
                kwargs = {name: own.get(name, value) for name, value in kwargs.items()}
            return args, kwargs, own, recorded
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        given = bound.arguments
        rest = given[self._rest] if self._rest else {}
        if clash := (rest.keys() & given.keys()) - {self._rest}:
            raise Unrecordable(f"two arguments of {self._tool} are named `{min(clash)}`")
        named = {name: value for name, value in given.items() if name != self._rest} | rest
        for name in self._ignored | ({*rest} if self._rest in self._ignored else set()):
            named.pop(name, None)
        own, recorded = snapshot(named)
        if own is not named:
            for name, value in own.items():
                (rest if name in rest else given)[name] = value
        return bound.args, bound.kwargs, own, recorded

    def _require(self, names: Collection[str]) -> None:
        if not self._rest and (unknown := set(names) - self._names):
            raise Invalid(f"{self._tool} has no argument named `{min(unknown)}`")


def wrap(
    function: Callable[..., Any],
    parameters: Parameters,
    action_for: Callable[[Named, _native.Arguments], Action],
) -> Callable[..., Any]:
    """The same kind of function, guarded."""

    def ready(args: tuple[Any, ...], kwargs: Named) -> tuple[Action, Callable[[], Any]]:
        args, kwargs, named, recorded = parameters.bind(args, kwargs)
        return action_for(named, recorded), lambda: function(*args, **kwargs)

    def plain(*args: Any, **kwargs: Any) -> Any:
        action, run = ready(args, kwargs)
        action.__enter__()
        try:
            result = run()
        except BaseException as error:
            action.__exit__(None, error, None)
            raise
        if isinstance(result, CoroutineType | GeneratorType | AsyncGeneratorType):
            return _put_off(action, result)
        action.result = result
        action.__exit__(None, None, None)
        return result

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        action, run = ready(args, kwargs)
        async with action:
            action.result = await run()
        return action.result

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _relay(*ready(args, kwargs)))

    kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.iscoroutinefunction, coroutine),
        (inspect.isgeneratorfunction, generator),
        (inspect.isasyncgenfunction, _async_relay(ready)),
    ]
    return functools.wraps(function)(next((it for fits, it in kinds if fits(function)), plain))


def _put_off(action: Action, work: Any) -> Any:
    """For a plain function that gives a coroutine or a generator: its outcome is that one's."""
    if isinstance(work, GeneratorType):
        entered = ExitStack()
        entered.push(action)
        return _relay(entered, lambda: work)
    if isinstance(work, AsyncGeneratorType):
        stack = AsyncExitStack()
        stack.push_async_exit(action)
        return _async_relay(lambda *_: (stack, lambda: work))()
    return _finish(action, work)


def _relay(guard: AbstractContextManager[Any], run: Callable[[], Any]) -> Generator[Any, Any, Any]:
    with guard:
        return (yield from run())


def _async_relay(
    ready: Callable[..., tuple[AbstractAsyncContextManager[Any], Callable[[], Any]]],
) -> Callable[..., AsyncGenerator[Any, Any]]:
    """As `_relay`. `async for` would pass on neither what is sent in nor what is thrown in."""

    async def relay(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        guard, run = ready(args, kwargs)
        async with guard, aclosing(run()) as items:
            step = items.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = items.asend((yield item))
                except GeneratorExit:
                    raise
                except BaseException as error:
                    step = items.athrow(error)

    return relay


async def _finish(action: Action, running: Awaitable[Any]) -> Any:
    try:
        action.result = await running
    except BaseException as error:
        await action.__aexit__(None, error, None)
        raise
    await action.__aexit__(None, None, None)
    return action.result
