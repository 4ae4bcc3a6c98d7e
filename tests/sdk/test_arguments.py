"""Arguments as programs really have them."""

import hashlib
import threading
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from enum import Enum, IntEnum
from pathlib import Path
from types import MappingProxyType
from uuid import UUID

import paraph
import pytest
from pydantic import BaseModel, Field, SecretStr


@dataclass
class Order:
    total: Decimal
    items: list


class Payment(BaseModel, extra="allow"):
    amount: Decimal
    to: str = Field(exclude=True, alias="payee")


class Tagged(str):
    def __str__(self):
        return "something else"


def recorded(kernel):
    return next(kernel.log(op="act", newest_first=True)).args


def cyclic():
    items = []
    items.append(items)
    return items


def doubled():
    items = [0]
    for _ in range(40):
        items = [items, items]
    return items


@pytest.mark.parametrize(
    ("value", "record"),
    [
        (Decimal("19.990"), Decimal("19.990")),
        (Decimal("1E+2"), 100),
        (0.1, Decimal("0.1")),
        (1e-7, Decimal("0.0000001")),
        (10**30, 10**30),
        (True, True),
        ("é \x00 \n", "é \x00 \n"),
        (Tagged("text"), "text"),
        (date(2027, 1, 2), "2027-01-02"),
        (datetime(2027, 1, 2, 3, tzinfo=UTC), "2027-01-02T03:00:00+00:00"),
        (timedelta(minutes=1, milliseconds=500), Decimal("60.5")),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (Path("a/b"), "a/b"),
        (Enum("Currency", {"USD": "usd"}).USD, "usd"),
        (IntEnum("Level", "LOW").LOW, 1),
        (b"\xff", {"sha256": hashlib.sha256(b"\xff").hexdigest(), "size": 1}),
        (bytearray(b"\xff"), {"sha256": hashlib.sha256(b"\xff").hexdigest(), "size": 1}),
        (memoryview(b"\xff"), {"sha256": hashlib.sha256(b"\xff").hexdigest(), "size": 1}),
        (MappingProxyType({"a": [MappingProxyType({})]}), {"a": [{}]}),
        (Order(Decimal(1), [{"b": 1, "a": 2}.keys()]), {"total": 1, "items": [["a", "b"]]}),
        ({"b", "c", "a"}, ["a", "b", "c"]),
        (OrderedDict({7: (1, None)}), {"7": [1, None]}),
        (namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        (Order(Decimal("1.5"), ["a"]), {"total": Decimal("1.5"), "items": ["a"]}),
        (Payment(amount="2", payee="ann", note="x"), {"amount": 2, "to": "ann", "note": "x"}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_is_recorded_and_reaches_the_tool_as_it_is(kernel, agent, value, record):
    got = agent.guard("call:tools/echo")(lambda value: value)(value)
    assert (got, type(got)) == (value, type(value))
    assert recorded(kernel) == {"value": record}


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (object, "`value`.* of type object"),
        (lambda: {"a": [1, threading.Lock()]}, r"`value\.a\.1`"),
        (lambda: iter([1]), "list_iterator"),
        (lambda: float("nan"), "not a finite number"),
        (lambda: float("-inf"), "not a finite number"),
        (lambda: Decimal("Infinity"), "not a finite number"),
        (lambda: "\udc80", "surrogates"),
        (lambda: {1: "a", "1": "b"}, "both written 1"),
        (lambda: {(1, 2): "a"}, "neither text nor a number"),
        (cyclic, "holds itself"),
        (doubled, "more than 1000000 values"),
    ],
)
def test_what_cannot_be_recorded_is_an_error_before_anything_happens(
    kernel, agent, ran, make, says
):
    with pytest.raises(paraph.Unrecordable, match=says):
        agent.guard("call:tools/echo")(lambda value: ran.append(1))(make())
    assert (ran, list(kernel.log(op="act"))) == ([], [])


def test_amounts_are_charged_exactly(agent, refund):
    refund(0.1)
    refund(Decimal("0.2"))
    assert agent.budget()["usd"].spent == Decimal("0.3")
    for amount in (-1, "5", None, True):
        with pytest.raises(paraph.Denied):
            refund(amount)


def test_arguments_go_by_name_with_their_defaults(kernel, agent):
    class Desk:
        @agent.guard("call:tools/any", ignore=["db"])
        def handle(self, db, first, /, second=2, *more, flag=False, **rest):
            return db, first, second, more, flag, rest

    db = threading.Lock()
    assert Desk().handle(db, [1], tag=["x"]) == (db, [1], 2, (), False, {"tag": ["x"]})
    assert recorded(kernel) == {"first": [1], "second": 2, "more": [], "flag": False, "tag": ["x"]}
    with pytest.raises(paraph.Unrecordable, match="named `first`"):
        Desk().handle(db, 1, first=2)
    with pytest.raises(TypeError, match="first"):
        Desk().handle(db)


def test_what_runs_is_what_was_decided(kernel, agent):
    order, notes = Order(Decimal(5), ["book"]), ["gift"]

    def change_and_approve():
        (hold,) = kernel.owner.awaiting(wait=60)
        order.total = Decimal(5000)
        order.items.append("car")
        notes.clear()
        kernel.approve(hold)

    thread = threading.Thread(target=change_and_approve)
    thread.start()
    ship = agent.guard("call:slow/ship", wait=60)(lambda order, **rest: (order, rest))
    assert ship(order, notes=notes) == (Order(Decimal(5), ["book"]), {"notes": ["gift"]})
    thread.join()


def test_a_secret_is_stored_nowhere_and_still_binds_the_approval(kernel, agent):
    log_in = agent.guard("call:slow/login")(lambda password, code: "in")
    with pytest.raises(paraph.Held) as held:
        log_in("correct-horse", SecretStr("battery-staple"))
    kernel.approve(held.value)
    with pytest.raises(paraph.Held):
        log_in("correct-horse", SecretStr("another"))
    assert log_in("correct-horse", SecretStr("battery-staple")) == "in"
    kernel.close()
    stored = b"".join(path.read_bytes() for path in kernel.home.glob("log.db*"))
    assert b"call" in stored and b"correct-horse" not in stored and b"battery" not in stored


def test_a_secret_that_an_error_quotes_is_stored_nowhere(kernel, agent):
    @agent.guard("call:tools/login")
    def log_in(password, code):
        raise ValueError(f"neither {password} nor {code.get_secret_value()} will do")

    with pytest.raises(ValueError, match="battery"), kernel.identity("agent").mission("Log in"):
        log_in("correct-horse", SecretStr("battery-staple"))
    kernel.close()
    stored = b"".join(path.read_bytes() for path in kernel.home.glob("log.db*"))
    assert stored.count(b"will do") >= 2 and b"horse" not in stored and b"battery" not in stored


def test_a_large_argument_is_recorded_by_its_digest(kernel, agent):
    size = agent.guard("call:tools/save")(lambda name, text: len(text))("a", "word " * 600_000)
    args = recorded(kernel)
    assert (size, args["name"]) == (3_000_000, "a")
    assert args["text"].endswith("(3000000 bytes in all)")
