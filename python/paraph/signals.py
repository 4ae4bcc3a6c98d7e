"""Signals: signed pointers that ask for attention, and never carry authority (ITHURIEL/1)."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from math import ceil
from typing import Any, TypeAlias
from urllib.parse import quote

from . import _native
from ._identity import Identity, seconds
from ._values import Duration

Resolver: TypeAlias = Callable[[str], bytes]
"""Fetches the object at a URI. A sender chose that URI, so it must fetch only what it means to."""

Extractor: TypeAlias = Callable[[bytes], Iterable[str | Mapping[str, Any]]]
"""Gives the claims that an object makes: each as text, or as a mapping with a `claim`."""

Observation: TypeAlias = dict[str, Any]
"""That someone asserts something, as `paraph signal learn list` prints it."""


@dataclass(frozen=True)
class Signal:
    """A signal that was verified, with the exact bytes that its sender signed for."""

    id: str
    sender: str
    kind: str
    object_id: str
    uri: str
    content: bytes
    entry: int
    """Its record in the log, for an action's `cause`."""


class Signals:
    """One identity's signals. It trusts the log's active identities, and its own trust store."""

    def __init__(self, identity: Identity, resolvers: Mapping[str, Resolver]) -> None:
        self._native, self._resolvers = _native.Signals(identity._native), dict(resolvers)

    def sign(
        self,
        to: Identity | str,
        object_id: str,
        content: bytes,
        *,
        uri: str,
        kind: str = "attention",
        ttl: Duration = "10m",
    ) -> str:
        """An envelope, as JSON, that points to `content` at `uri`. Any channel can carry it."""
        name = to if isinstance(to, str) else to.name
        return self._native.sign(name, kind, (object_id, uri, content), ceil(seconds(ttl)))

    def send(
        self,
        to: Identity | str,
        object_id: str,
        content: bytes,
        *,
        kind: str = "attention",
        uri: str | None = None,
        endpoint: str | None = None,
    ) -> str:
        """Puts a signal in the inbox of an identity of this home, and gives its id.

        With an `endpoint`, it goes to that server instead, which fetches the object from `uri`.
        """
        if isinstance(to, Identity) and endpoint is None:
            _native.Signals(to._native)
        envelope = self.sign(
            to, object_id, content, uri=uri or f"urn:{quote(object_id)}", kind=kind
        )
        return self._native.deliver(envelope, content, endpoint)

    def receive(self, envelope: str | bytes) -> Signal:
        """Verifies an envelope, fetches its object, and keeps and records both."""
        data = envelope.encode() if isinstance(envelope, str) else envelope
        return _signal(*self._native.receive(data, self._resolvers))

    @contextmanager
    def lease(self, time: Duration = "5m") -> Iterator[Signal | None]:
        """The oldest pending signal, if any. It is consumed when the block ends without an error.

        After an error it is pending again at once, and after a crash, once `time` has passed.
        """
        leased = self._native.lease(ceil(seconds(time)))
        if leased is None:
            yield None
            return
        signal, token = _signal(*leased[0]), leased[1]
        try:
            yield signal
        except BaseException:
            self._native.release(signal.id, token)
            raise
        self._native.consume(signal.id, token)

    def consume(self, signal: Signal) -> bool:
        """Marks a received signal as dealt with. Of all callers, one gets `True`."""
        return self._native.consume(signal.id, None)

    def observe(
        self, signal: Signal, extractor: Extractor, *, version: str, project: str = "default"
    ) -> list[Observation]:
        """Notes what a signal asserts. Each `version` of the extractor reads an object once."""

        def extract(content: bytes) -> str:
            claims = ({"claim": it} if isinstance(it, str) else {**it} for it in extractor(content))
            return json.dumps(list(claims), default=lambda date: date.isoformat())

        return list(json.loads(self._native.observe(project, signal.id, extract, version)))

    def observations(self, *, history: bool = False, project: str = "default") -> list[Observation]:
        """Those that stand; with `history`, also the disputed, withdrawn and superseded."""
        return list(json.loads(self._native.observations(project, history)))

    def correct(self, observation: Observation, claim: str) -> Observation:
        """Puts this identity's own words in its place."""
        return dict(json.loads(self._native.correct(*_place(observation), claim))[0])

    def dispute(self, observation: Observation) -> Observation:
        return dict(json.loads(self._native.assess(*_place(observation), False))[0])

    def withdraw(self, observation: Observation) -> Observation:
        return dict(json.loads(self._native.assess(*_place(observation), True))[0])


def _signal(listing: str, content: bytes) -> Signal:
    it = json.loads(listing)
    names = "envelope_id", "sender", "kind", "object_id", "canonical_uri"
    id, sender, kind, object_id, uri = (it[name] for name in names)
    return Signal(id, sender, kind, object_id, uri, content, it["entry"])


def _place(observation: Observation) -> tuple[str, str]:
    return observation["scope"]["project_id"], observation["observation_id"]
