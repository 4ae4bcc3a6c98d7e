"""paraph, a trust kernel for AI agents.

    with paraph.open() as kernel:
        agent = kernel.identity("agent")

        @agent.guard("call:billing/refund")
        def refund(amount): ...

Every decision is made in Rust. This package only carries values there, and obeys the answer.
"""

from . import _native
from ._errors import (
    BadSignal,
    Denied,
    Error,
    Held,
    Invalid,
    Repeat,
    Stopped,
    Unavailable,
    Unrecordable,
    Unsound,
)
from ._guard import Action
from ._identity import Identity
from ._kernel import Kernel, connect, in_memory, open, verify
from ._mission import Mission
from ._views import Approval, Audit, Balance, Check, Entry, Hold, Story

__version__ = _native.VERSION

__all__ = [
    "Action",
    "Approval",
    "Audit",
    "BadSignal",
    "Balance",
    "Check",
    "Denied",
    "Entry",
    "Error",
    "Held",
    "Hold",
    "Identity",
    "Invalid",
    "Kernel",
    "Mission",
    "Repeat",
    "Stopped",
    "Story",
    "Unavailable",
    "Unrecordable",
    "Unsound",
    "connect",
    "in_memory",
    "open",
    "verify",
]
