"""Missions, as context managers."""

import asyncio
import logging
from collections.abc import Iterable, Mapping
from contextvars import ContextVar
from types import MappingProxyType, TracebackType
from typing import Literal, Self

from . import _native
from ._errors import Error, Held
from ._guard import describe

_log = logging.getLogger("paraph")

Who = tuple[str, str]
"""A log's key and an identity's name."""

current: ContextVar[Mapping[Who, int]] = ContextVar("paraph.missions", default=MappingProxyType({}))
"""The mission that each identity is in, in this thread or task."""


class Mission:
    """Within its block, all that its identity does is part of it. Use `with` or `async with`.

    Leaving the block closes it with its records and successful outcomes as evidence, or cancels it
    if it has none. An exception fails it. While one of its actions is held, it stays open instead:
    enter it again, or find it by its name.
    """

    id: int
    stage: Literal["started", "closed", "failed", "cancelled"]

    def __init__(self, identity: _native.Identity, goal: str, name: str | None) -> None:
        self._identity, self._goal, self._name = identity, goal, name

    def evidence(self) -> list[int]:
        """The entries that closing it now would cite."""
        return self._identity.evidence(self.id)

    def close(self, evidence: Iterable[int] | None = None, note: str | None = None) -> int:
        """Ends it as achieved. It needs at least one entry of its own as evidence."""
        return self._end("closed", self.evidence() if evidence is None else list(evidence), note)

    def fail(self, note: str | None = None) -> int:
        return self._end("failed", [], note)

    def cancel(self, note: str | None = None) -> int:
        return self._end("cancelled", [], note)

    def __enter__(self) -> Self:
        self._start()
        return self._join()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        current.reset(self._outside)
        self._finish(error)

    async def __aenter__(self) -> Self:
        await asyncio.to_thread(self._start)
        return self._join()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        current.reset(self._outside)
        await asyncio.to_thread(self._finish, error)

    def _start(self) -> None:
        if getattr(self, "stage", None) != "started":
            self.id, self.stage = self._identity.start_mission(self._goal, self._name), "started"

    def _join(self) -> Self:
        who = self._identity.log_key(), self._identity.name()
        self._outside = current.set({**current.get(), who: self.id})
        return self

    def _finish(self, error: BaseException | None) -> None:
        if self.stage != "started" or _is_held(error):
            return
        try:
            if error is not None:
                self.fail(describe(error))
            else:
                self.stage = self._identity.finish_mission(self.id)
        except Error as fault:
            if error is None:
                raise
            # The block's own exception matters more.
            _log.warning("mission %d stays open: %s", self.id, fault)

    def _end(
        self, to: Literal["closed", "failed", "cancelled"], evidence: list[int], note: str | None
    ) -> int:
        entry = self._identity.end_mission(self.id, to, evidence, note)
        self.stage = to
        return entry


def _is_held(error: BaseException | None) -> bool:
    """A task group raises its tasks' exceptions as a group."""
    if isinstance(error, BaseExceptionGroup):
        return all(map(_is_held, error.exceptions))
    return isinstance(error, Held)
