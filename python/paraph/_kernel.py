"""Opening a kernel, what its owner does most, and checking its evidence."""

import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

from . import _native
from ._errors import Held, Unsound
from ._identity import Identity
from ._values import Budget, limits
from ._views import Approval, Audit, Entry, Hold, Story, parse

Folder = str | os.PathLike[str]


def open(home: Folder | None = None) -> "Kernel":
    """Opens a home, by default the command line's, and sets it up on first use.

    If the home has a kernel running, that is the one. Otherwise the kernel runs in this process,
    and serves other processes and the `paraph` command until it is closed.
    """
    return Kernel(_native.Kernel.open(_expanded(home)))


def connect(url: str | list[str] | tuple[str, ...], home: Folder | None = None) -> "Kernel":
    """The kernel at `https://HOST:PORT`, or any of several nodes, with the keys in `home`."""
    urls = url if isinstance(url, str) else ",".join(url)
    return Kernel(_native.Kernel.connect(urls, _expanded(home)))


def in_memory() -> "Kernel":
    """A new log that is set up like a home's, and lasts as long as this process. For tests."""
    return Kernel(_native.Kernel.in_memory())


def verify(receipt: str | bytes | None, key: str, intent: Mapping[str, Any] | None = None) -> Story:
    """Checks a receipt offline, and gives what it shows. Raises `Unsound` if it does not hold.

    With an intent, `{"effects": [...], "args": {...}}`, it must also be for exactly that action.
    """
    if receipt is None:
        raise Unsound("there is no receipt to verify")
    text = receipt.decode(errors="replace") if isinstance(receipt, bytes) else receipt
    wanted = None
    if intent is not None:
        wanted = str(_native.Arguments({**intent, "args": intent.get("args") or None}))
    return Story._read(parse(_native.verify(text, key, wanted)))


class Kernel:
    """A log's kernel. What changes it here, and what is read here, is signed by its owner."""

    def __init__(self, native: _native.Kernel) -> None:
        self._native = native

    @property
    def key(self) -> str:
        """All that anyone needs to verify this log's receipts."""
        return self._native.key()

    @property
    def home(self) -> Path | None:
        return self._native.home()

    @property
    def is_embedded(self) -> bool:
        """Whether the kernel runs in this process, at the moment."""
        return self._native.is_embedded()

    @cached_property
    def owner(self) -> Identity:
        return self.identity("owner")

    def identity(self, name: str, *, passphrase: str | None = None) -> Identity:
        """An identity whose key is in the home.

        A sealed key takes `passphrase`, else `PARAPH_PASSPHRASE_FILE`, else asks on the terminal.
        """
        identity = Identity(self._native.identity(name))
        if passphrase is not None:
            identity._native.unlock(passphrase)
        return identity

    def add_identity(
        self, name: str, kind: Literal["agent", "human", "service", "hub"] = "agent"
    ) -> Identity:
        """Enrols an identity and keeps its key in the home. It has no authority yet."""
        return Identity(self._native.add_identity(name, kind))

    def load(self, token: str) -> Identity:
        """An identity that was exported from this log."""
        return Identity(self._native.load(token))

    def apply_policy(self, source: str, *, scope: str = "default") -> int:
        """Puts a policy, given as TOML text, in force."""
        return self.owner.apply_policy(source, scope=scope)

    def add_scope(
        self,
        name: str,
        *,
        parent: str = "default",
        owner: str = "owner",
        budget: Budget | None = None,
    ) -> int:
        return self.owner._carry_out(
            "add_scope", name=name, parent=parent, owner=owner, budget=limits(budget)
        )

    def set_budget(self, budget: Budget, *, scope: str = "default") -> int:
        """Replaces a scope's limits in the units that `budget` names."""
        return self.owner._carry_out("set_scope", name=scope, budget=limits(budget))

    def freeze(self, name: str) -> int:
        """Stops an identity, and all that rests on it, until it is unfrozen."""
        return self.owner._carry_out("freeze", name=name)

    def unfreeze(self, name: str) -> int:
        return self.owner._carry_out("unfreeze", name=name)

    def retire(self, name: str) -> int:
        """Stops an identity for good."""
        return self.owner._carry_out("retire", name=name)

    def holds(self) -> list[Hold]:
        return self.owner.holds()

    def approve(self, hold: Hold | Held | int, note: str | None = None) -> Approval:
        return self.owner.approve(hold, note)

    def reject(self, hold: Hold | Held | int, note: str | None = None) -> int:
        return self.owner.reject(hold, note)

    def log(self, **conditions: Any) -> Iterator[Entry]:
        """Every entry that meets the conditions, which are those of `Identity.log`."""
        return self.owner.log(**conditions)

    def show(self, entry: int) -> Story:
        return self.owner.show(entry)

    def receipt(self, entry: int) -> str:
        return self.owner.receipt(entry)

    def identities(self) -> list[dict[str, Any]]:
        return self.owner._query("identities")

    def scopes(self) -> list[dict[str, Any]]:
        return self.owner._query("scopes")

    def delegations(self) -> list[dict[str, Any]]:
        return self.owner._query("delegations")

    def missions(self) -> list[dict[str, Any]]:
        return self.owner._query("missions")

    def checkpoint(self) -> str:
        """The newest signed checkpoint. Kept elsewhere, it lets `audit` notice a rollback."""
        return self.owner._native.checkpoint()

    def audit(self, *checkpoints: str) -> Audit:
        """Decides every request in the log again. Raises `Unsound` if any comes out otherwise."""
        return Audit._read(json.loads(self._native.audit(checkpoints)))

    def close(self) -> None:
        """Lets go of the home. Its identities raise `Unavailable` from then on."""
        self._native.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _expanded(home: Folder | None) -> Path | None:
    return None if home is None else Path(home).expanduser()


def _close_inherited() -> None:
    for descriptor in _native.inherited_descriptors():
        os.close(descriptor)


os.register_at_fork(after_in_child=_close_inherited)
