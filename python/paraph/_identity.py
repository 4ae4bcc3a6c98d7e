"""An identity: all that one key can ask of a kernel."""

import json
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar

from . import _mission, _native
from ._errors import Held, Invalid
from ._guard import SLICE, Action, Named, Parameters, wrap
from ._mission import Mission
from ._values import Budget, Duration, duration, limits
from ._views import Approval, Balance, Check, Decision, Entry, Hold, Story, parse

if TYPE_CHECKING:
    from .signals import Resolver, Signals

P = ParamSpec("P")
T = TypeVar("T")

_PAGE = 500


class Identity:
    """Acts with one key. It may be shared between threads and tasks, and with forked workers.

    Pickling it, as `multiprocessing` does, carries its secret key along: see `export`.
    """

    def __init__(self, native: _native.Identity) -> None:
        self._native = native
        self._who = native.log_key(), native.name()

    @property
    def name(self) -> str:
        return self._who[1]

    def guard(
        self,
        *effects: str,
        tool: str | None = None,
        wait: Duration = 0,
        key: Callable[[Mapping[str, Any]], str] | None = None,
        ignore: Collection[str] = (),
    ) -> Callable[[Callable[P, T]], Callable[P, T]]:
        """A decorator: the function runs only when the kernel allows that very call.

        An effect is written as in a policy, and may take its target from an argument:
        `call:billing/refund`, `write:{path}`. The function gets its own copy of whatever is
        mutable, but for `self` and the arguments in `ignore`, which are not recorded either.
        A held call waits for up to `wait`. `key` gives an idempotency key from the arguments.
        """
        if not all(isinstance(effect, str) for effect in effects):
            raise Invalid('guard takes effects, as in @agent.guard("call:billing/refund")')
        patience = seconds(wait)

        def decorate(function: Callable[P, T]) -> Callable[P, T]:
            name = tool or getattr(function, "__name__", None)
            call = _native.Call(name, effects, None, None, False)
            parameters = Parameters(function, ignore)
            parameters.expect(call.targets())

            def action_for(named: Named, recorded: _native.Arguments) -> Action:
                keyed = call if key is None else call.keyed(str(key(named)))
                return Action(self._acting(), keyed, recorded, patience)

            return wrap(function, parameters, action_for)

        return decorate

    def act(
        self,
        *effects: str,
        args: Mapping[str, Any] | None = None,
        tool: str | None = None,
        wait: Duration = 0,
        key: str | None = None,
        retry: bool = False,
        cause: int | None = None,
    ) -> Action:
        """Guards a block: `with agent.act("call:mail/send", args={"to": to}): ...`.

        With a `key`, it runs at most once; with `retry` too, again after each failure.
        `cause` is the entry of a record, such as a signal, that led to it.
        """
        call = _native.Call(tool, effects, key, cause, retry)
        recorded = _native.Arguments(dict(args or {}))
        return Action(self._acting(), call, recorded, seconds(wait))

    def check(self, *effects: str, args: Mapping[str, Any] | None = None) -> Check:
        """What would be decided. Nothing is recorded."""
        call = _native.Call(None, effects, None, None, False)
        return Check(*self._acting().check(call, _native.Arguments(dict(args or {}))))

    def delegate(
        self,
        to: "str | Identity",
        *,
        policy: str | None = None,
        budget: Budget | None = None,
        ttl: Duration | None = None,
        depth: int = 0,
        save: bool = False,
    ) -> "Identity":
        """Gives part of its authority to a new sub-agent with this label, or to an identity.

        It only narrows. `depth` is how many more times it may be passed on. A sub-agent's fresh key
        lives in this process, unless `save` keeps it in the home for `kernel.identity(label)`.
        """
        if depth < 0:
            raise Invalid("a depth is 0 or more")
        terms = policy, limits(budget), None if ttl is None else duration(ttl), depth
        if isinstance(to, Identity):
            return Identity(self._acting().delegate_to(to._native, terms))
        return Identity(self._acting().sub_agent(to, terms, save))

    def revoke(self, what: "Identity | int") -> int:
        """Ends the delegation that an identity acts under, or the one or the waiver in an entry."""
        if isinstance(what, Identity):
            return self._native.revoke(what._native)
        return self._carry_out("revoke", entry=what)

    def export(self) -> str:
        """All that another process needs to act as this identity. It holds the secret key."""
        return self._acting().export()

    @staticmethod
    def load(token: str) -> "Identity":
        """The identity that was exported, on the kernel that it came from."""
        return Identity(_native.Identity.load(token))

    def in_scope(self, scope: str) -> "Identity":
        """The same identity, resting on its newest delegation in that scope."""
        return Identity(self._native.in_scope(scope))

    def mission(self, goal: str, *, name: str | None = None) -> Mission:
        """A mission to enter with `with`. A `name` finds it again, for as long as it is open."""
        return Mission(self._native, goal, name)

    def record(
        self,
        text: str,
        *,
        kind: Literal["observation", "retrieval", "note"] = "observation",
        source: str | None = None,
        rests_on: int | None = None,
        content: bytes | None = None,
        data: Mapping[str, Any] | None = None,
    ) -> int:
        """Records evidence. A retrieval needs its `source`; `content` is kept by its digest."""
        more = _native.Arguments(dict(data or {}))
        return self._acting().record(kind, text, (source, rests_on), content, more)

    def holds(self) -> list[Hold]:
        """The open holds that it may see, oldest first."""
        return [Hold._read(view) for view in parse(self._native.holds(None))]

    def awaiting(self, wait: Duration = 0) -> list[Hold]:
        """The holds that wait for its own answer. If there are none, it waits for some."""
        end = time.monotonic() + seconds(wait)
        while True:
            left = max(end - time.monotonic(), 0)
            views = parse(self._native.holds(timedelta(seconds=min(left, SLICE))))
            if views or left <= SLICE:
                return [Hold._read(view) for view in views]

    def approve(
        self,
        hold: Hold | Held | int,
        note: str | None = None,
        *,
        waive: tuple[str, Duration] | None = None,
    ) -> Approval:
        """Signs for one hold. `waive` is a pattern that its rule then lets pass, and how long."""
        waiver = None if waive is None else (waive[0], duration(waive[1]))
        return Approval(*self._native.approve(_entry(hold), note, waiver))

    def reject(self, hold: Hold | Held | int, note: str | None = None) -> int:
        """Refuses a hold. The agent is told the note."""
        return self._native.reject(_entry(hold), note)

    def apply_policy(self, source: str, *, scope: str = "default") -> int:
        """Puts a policy, given as TOML text, in force. Only the scope's owner may."""
        return self._native.apply_policy(scope, source)

    def budget(self) -> dict[str, Balance]:
        """Where its delegation, or the scope that it owns, stands in each unit."""
        return {unit: Balance._read(view) for unit, view in parse(self._acting().budget()).items()}

    def log(
        self,
        *,
        identity: str | None = None,
        decision: Decision | None = None,
        mission: int | None = None,
        scope: str | None = None,
        op: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        text: str | None = None,
        newest_first: bool = False,
    ) -> Iterator[Entry]:
        """The entries that it may see and that meet every condition, read as they are needed."""
        wanted: dict[str, object] = {
            "identity": identity,
            "decision": decision,
            "mission": mission,
            "scope": scope,
            "op": op,
            "since": since and round(since.timestamp() * 1000),
            "until": until and round(until.timestamp() * 1000),
            "text": text,
            "newest_first": newest_first,
            "limit": _PAGE,
        }
        while True:
            views = parse(self._native.page(json.dumps(wanted)))
            yield from map(Entry._read, views)
            if len(views) < _PAGE:
                return
            last = views[-1]["entry"]
            wanted |= {"before": last} if newest_first else {"from": last + 1}

    def show(self, entry: int) -> Story:
        """The action that an entry is part of, with what became of it."""
        return Story._read(parse(self._native.story(entry)))

    def receipt(self, entry: int) -> str:
        """Everything behind an entry, with proofs, as JSON for `verify`."""
        return self._native.receipt(entry)

    def signals(self, resolvers: "Mapping[str, Resolver] | None" = None) -> "Signals":
        """Its signals. Nothing is fetched but through `resolvers`, which go by URI scheme."""
        from .signals import Signals

        return Signals(self, resolvers or {})

    def _acting(self) -> _native.Identity:
        mission = _mission.current.get().get(self._who)
        return self._native if mission is None else self._native.in_mission(mission)

    def _carry_out(self, op: str, **body: object) -> int:
        return self._native.carry_out(op, json.dumps(body))

    def _query(self, query: str) -> list[dict[str, Any]]:
        return list(parse(self._native.query(json.dumps({query: {}}))))

    def __reduce__(self) -> tuple[object, ...]:
        return Identity.load, (self.export(),)

    def __deepcopy__(self, memo: object) -> "Identity":
        return self

    def __copy__(self) -> "Identity":
        return self

    def __repr__(self) -> str:
        return f"<paraph.Identity {self.name}>"


def seconds(wait: Duration) -> float:
    if isinstance(wait, int | float) and wait >= 0:
        return wait
    return _native.seconds(duration(wait))


def _entry(hold: Hold | Held | int) -> int:
    return hold if isinstance(hold, int) else hold.entry
