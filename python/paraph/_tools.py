"""What the adapters for frameworks share: a model's call of a tool, as an action."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from pydantic import BaseModel

from ._errors import Stopped
from ._identity import Identity

Effects: TypeAlias = str | Sequence[str]
Actor: TypeAlias = Identity | Callable[[Any], Identity]
"""An identity, or a function that picks one from the framework's context for the run."""


def effects_of(effects: Effects | None, server: str, tool: str) -> list[str]:
    if effects is None:
        return [f"call:{server}/{tool}"]
    return [effects] if isinstance(effects, str) else list(effects)


def identity_of(actor: Actor, context: object) -> Identity:
    return actor if isinstance(actor, Identity) else actor(context)


def key_of(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()


def validated(schema: type[BaseModel], given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as the tool will get them: converted, and with their defaults.

    A default that is made anew for each call is left out, since the tool's would be another.
    """
    model = schema.model_validate(given)
    return {
        name: getattr(model, name)
        for name, field in schema.model_fields.items()
        if name in model.model_fields_set or field.default_factory is None
    } | (model.model_extra or {})


def for_model(error: Exception) -> str:
    if isinstance(error, Stopped):
        return error.for_model
    return f"paraph: this call has not run, since its arguments cannot be used: {error}"
