"""The exceptions. The native module raises them by name."""


class Error(Exception):
    """Anything that paraph raises. If a guarded call raises one itself, its tool has not run."""


class Invalid(Error, ValueError):
    """A policy, effect, name, limit or other input is not well formed."""


class Unrecordable(Error, TypeError):
    """An argument has no form in the log, so no one could tell what was decided."""


class Unavailable(Error):
    """The kernel is closed, cannot be reached or cannot write."""


class Unsound(Error):
    """A receipt or a log does not verify."""


class BadSignal(Error):
    """A signal was refused, or could not be handled. `code` is the one that ITHURIEL/1 has."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code

    def __str__(self) -> str:
        return ": ".join(self.args)


class Stopped(Error):
    """The kernel has answered, and the tool may not run now."""

    reason: str
    entry: int | None
    receipt: str | None
    """JSON for `verify`. `None` if there is no entry, or the caller is frozen and may not read."""
    for_model: str
    """What to tell a model in place of its tool's result."""

    def __init__(
        self, message: str, reason: str, entry: int | None, receipt: str | None, for_model: str
    ) -> None:
        super().__init__(message)
        self.reason, self.entry, self.receipt, self.for_model = reason, entry, receipt, for_model

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.reason, self.entry, self.receipt, self.for_model)


class Denied(Stopped):
    """A rule, a budget or a revocation says no, or the hold was rejected or has expired."""


class Held(Stopped):
    """It waits for approval. Once that is given, the same call runs, once."""

    entry: int


class Repeat(Stopped):
    """Its idempotency key has had its run. `reason` is `succeeded`, `failed` or `unknown`."""

    entry: int
