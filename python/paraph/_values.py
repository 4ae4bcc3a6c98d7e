"""Everyday Python values, in the few forms that the native module reads."""

import copy
import dataclasses
import ipaddress
import sys
from collections import deque
from collections.abc import Mapping, MappingView, Set
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from types import MappingProxyType
from typing import Any, TypeAlias
from uuid import UUID

Duration: TypeAlias = float | timedelta | str
"""Seconds, a `timedelta`, or text such as `"10m"`."""

Budget: TypeAlias = Mapping[str, int | Decimal | str]
"""Limits by unit: `{"usd": "500/day", "energy": 10_000}`."""

_TEXTS = (
    PurePath,
    UUID,
    ipaddress.IPv4Address,
    ipaddress.IPv6Address,
    ipaddress.IPv4Network,
    ipaddress.IPv6Network,
)


def simplify(value: Any) -> object:
    """The same value in built-in types, one level deep. A `repr` could hide anything."""
    if isinstance(value, Enum):
        return value.value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return Decimal(value // timedelta(microseconds=1)) / 1_000_000
    if isinstance(value, _TEXTS):
        return str(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return dict(zip(value._fields, value, strict=True))
    for kinds, plain in _PLAIN:
        if isinstance(value, kinds):
            return plain(value)
    # A program that has not imported one of these has none of its values.
    if pydantic := sys.modules.get("pydantic"):
        # Its fields as the tool will read them: a dump may leave some out, or rewrite them.
        if isinstance(value, pydantic.RootModel):
            return value.root
        if isinstance(value, pydantic.BaseModel):
            return {name: getattr(value, name) for name in type(value).model_fields} | (
                value.model_extra or {}
            )
        if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes | pydantic.Secret):
            # Whatever stands under this name is masked.
            return {"secret": value.get_secret_value()}
        if isinstance(value, pydantic.AnyUrl):
            return str(value)
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.integer | numpy.bool_):
        return value.item()
    raise TypeError(
        f"it is of type {type(value).__qualname__}. Pass plain data, or name the argument in "
        "`ignore` if it makes no difference to what the tool does"
    )


_PLAIN: list[tuple[Any, Any]] = [
    (int, int),
    (float, float),
    (Decimal, Decimal),
    (bytes | bytearray | memoryview, lambda value: memoryview(value).tobytes()),
    (Mapping, dict),
    (Set, frozenset),
    (list | tuple | deque, list),
]


def copied(named: dict[str, Any]) -> dict[str, Any]:
    """A deep copy of values that can be recorded."""
    try:
        return copy.deepcopy(named)
    except TypeError:
        memo: dict[int, Any] = {}
        _copy_views(named, memo, [])
        return copy.deepcopy(named, memo)


def _copy_views(value: Any, memo: dict[int, Any], kept: list[object]) -> None:
    """`deepcopy` refuses a view of other data, unless its memo has a copy already."""
    if value is None or type(value) in (str, bool, int, float, Decimal, bytes):
        return
    # The memo goes by address, so no value may be freed meanwhile.
    kept.append(value)
    if type(value) not in (dict, list, tuple, frozenset):
        _copy_views(simplify(value), memo, kept)
    else:
        for part in value.values() if isinstance(value, dict) else value:
            _copy_views(part, memo, kept)
    if isinstance(value, memoryview):
        own = memoryview(bytes(value) if value.readonly else bytearray(value))
        form: Any = value.format
        memo[id(value)] = own.cast(form, value.shape or ()) if own else own
    elif isinstance(value, MappingProxyType):
        memo[id(value)] = MappingProxyType(copy.deepcopy(dict(value), memo))
    elif isinstance(value, MappingView) and isinstance(value, Set):
        memo[id(value)] = dict.fromkeys(copy.deepcopy(list(value), memo)).keys()


def duration(value: Duration) -> str:
    if isinstance(value, str):
        return value
    return f"{value.total_seconds() if isinstance(value, timedelta) else value:.3f}s"


def limits(budget: Budget | None) -> list[str]:
    return [f"{unit}={limit}" for unit, limit in (budget or {}).items()]
