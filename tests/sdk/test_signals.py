"""Signals between identities, with Python resolvers and extractors."""

import json
import subprocess
from datetime import date

import paraph
import pytest

PLAN = b"Ship on Friday.\nKeep the old API."


@pytest.fixture
def builder(kernel):
    return kernel.add_identity("builder")


def test_a_signal_is_a_cause_and_never_authority(kernel, agent, builder):
    agent.signals().send("builder", "the plan", PLAN, kind="handoff")
    inbox = builder.signals()
    with (
        pytest.raises(paraph.Denied),
        inbox.lease() as signal,
        builder.act("call:tools/build", cause=signal.entry),
    ):
        pass
    kernel.owner.delegate(builder)
    with inbox.lease() as again, builder.act("call:tools/build", cause=again.entry) as action:
        assert (again, again.sender, again.content) == (signal, "agent", PLAN)
    with inbox.lease() as nothing:
        assert nothing is None
    receipt = json.loads(builder.receipt(action.entry))
    assert signal.entry in [json.loads(it["leaf"])["entry"] for it in receipt["entries"]]


def test_a_sub_agent_and_the_command_line_exchange_signals(kernel, agent, world):
    clerk = kernel.owner.delegate("clerk")
    agent.signals().send(clerk, "plan", PLAN)
    (world.app / "more.md").write_text("More")
    world.run("signal", "send", "more.md", "--to", clerk.name)
    for content in (PLAN, b"More"):
        with clerk.signals().lease() as signal:
            assert signal.content == content
    clerk.signals().send("agent", "reply", b"Done")
    assert json.loads(world.run("signal", "inbox-lease"))["sender"] == clerk.name


def test_an_object_comes_only_through_a_resolver_and_must_be_what_was_signed(agent, builder):
    envelope = agent.signals().sign(builder, "plan", PLAN, uri="notes:plan")
    for resolvers, sent, code in [
        ({}, envelope, "scheme-not-allowed"),
        ({"notes": lambda uri: b"Another"}, envelope, "canonical-digest-mismatch"),
        ({"notes": {}.__getitem__}, envelope, "resolver-plugin-failed"),
        ({"notes": lambda uri: "text"}, envelope, "resolver-plugin-failed"),
        ({"notes": lambda uri: PLAN}, envelope.replace("attention", "urgent"), "invalid-signature"),
        ({}, "{", "invalid-json"),
    ]:
        with pytest.raises(paraph.BadSignal) as caught:
            builder.signals(resolvers).receive(sent)
        assert caught.value.code == code
    inbox = builder.signals({"notes": {"notes:plan": PLAN}.__getitem__})
    signal = inbox.receive(envelope)
    assert (signal.content, inbox.receive(envelope.encode())) == (PLAN, signal)
    assert [inbox.consume(signal), inbox.consume(signal)] == [True, False]


def test_a_signal_reaches_a_server(agent, builder, world):
    (plan := world.app / "plan.md").write_bytes(PLAN)
    serve = [world.program, "signal", "serve", "--as", "builder", "--port", "0", "--file-root", "."]
    with subprocess.Popen(serve, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = f"http://{server.stdout.readline().split()[-1]}/.well-known/ithuriel/v1"
            sent = agent.signals().send("builder", "plan", PLAN, uri=plan.as_uri(), endpoint=url)
        finally:
            server.kill()
    with builder.signals().lease() as signal:
        assert (signal.id, signal.content) == (sent, PLAN)


def test_an_extractor_gives_assertions_that_can_be_reviewed(agent, builder):
    agent.signals().send(builder, "plan", PLAN)
    inbox = builder.signals()

    def lines(content):
        first, second = content.decode().splitlines()
        return [first, {"claim": second, "source_date": date(2026, 1, 1)}]

    with inbox.lease() as signal:
        with pytest.raises(paraph.BadSignal, match="ZeroDivisionError"):
            inbox.observe(signal, lambda content: 1 / 0, version="0")
        first, second = inbox.observe(signal, lines, version="1")
    assert first["claim"].startswith("source agent asserts") and "Friday" in first["claim"]
    corrected = inbox.correct(first, "Ship on Monday")
    assert inbox.dispute(second)["assessment"] == "disputed"
    assert [it["claim"] for it in inbox.observations()] == [corrected["claim"]]
    inbox.withdraw(corrected)
    assert (inbox.observations(), len(inbox.observations(history=True))) == ([], 3)
