"""What the log says, as plain values. The fields are those of the command line's `--json`."""

import json
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any, Literal, Self, TypeAlias

Decision: TypeAlias = Literal["allow", "hold", "deny"]
Stage: TypeAlias = Literal[
    "denied", "held", "rejected", "expired", "granted", "unknown", "succeeded", "failed"
]


def parse(text: str) -> Any:
    return json.loads(text, parse_float=Decimal)


@dataclass(frozen=True, kw_only=True)
class Entry:
    """One record of the log. Its `args` and `effects` are an agent's text, with secrets masked."""

    entry: int
    time: datetime
    op: str
    summary: str
    identity: str | None = None
    decision: Decision | None = None
    reason: str | None = None
    tool: str | None = None
    effects: list[str] = field(default_factory=list)
    args: Any = None
    cost: dict[str, int | Decimal] = field(default_factory=dict)
    scope: str | None = None
    delegation: int | None = None
    mission: int | None = None
    about: int | None = None
    """The action that this approves, rejects, redeems or reports on."""
    outcome: dict[str, Any] | None = None

    @classmethod
    def _read(cls, view: dict[str, Any]) -> Self:
        known = {it.name: view[it.name] for it in fields(cls) if it.name in view}
        for name in known.keys() & {"time", "expires"}:
            known[name] = datetime.fromisoformat(known[name])
        if "then" in known:
            known["then"] = [Entry._read(later) for later in known["then"]]
            known["outcome"] = next((it.outcome for it in known["then"] if it.outcome), None)
        return cls(**known)


@dataclass(frozen=True, kw_only=True)
class Story(Entry):
    """An entry with what became of it."""

    stage: Stage | None
    then: list[Entry]


@dataclass(frozen=True, kw_only=True)
class Hold(Entry):
    """An action that waits for approval."""

    expires: datetime
    approvers: list[str]
    approved_by: list[str]
    idempotency_key: str | None = None


@dataclass(frozen=True)
class Approval:
    entry: int
    """Also the id of the waiver that it gave, if any."""
    released: bool
    """False while the hold waits for other approvers."""


@dataclass(frozen=True)
class Check:
    """What would be decided."""

    decision: Decision
    reason: str


@dataclass(frozen=True)
class Balance:
    """Where a delegation stands in one unit. `None` means that nothing limits it."""

    available: Decimal | None
    reserved: Decimal
    spent: Decimal
    spendable: Decimal | None
    """What the whole chain would let through now."""
    limits: list[str]

    @classmethod
    def _read(cls, view: dict[str, Any]) -> Self:
        view |= {name: Decimal(it) for name, it in view.items() if isinstance(it, str)}
        return cls(**view)


@dataclass(frozen=True)
class Audit:
    """A log whose every request was decided again, with the same result."""

    entries: int
    first: datetime
    last: datetime
    allowed: int
    held: int
    denied: int
    denials_only_counted: int
    approvals: int
    waivers: int
    outcomes_by_hub: int
    outcomes_self_reported: int
    outcomes_unknown: int

    @classmethod
    def _read(cls, view: dict[str, Any]) -> Self:
        view |= {name: datetime.fromtimestamp(view[name] / 1000, UTC) for name in ("first", "last")}
        return cls(**{it.name: view[it.name] for it in fields(cls)})
