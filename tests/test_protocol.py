"""The protocol page, through a client that knows nothing else."""

import base64
import json
import os
import re
import socket
import time
from pathlib import Path

import pytest
from caps import cap, eventually, large
from protocol_client import (
    Identity,
    Kernel,
    authorization,
    b64,
    origin_of,
    sha256,
    signed_lines,
    verifier_key,
    verify,
)

PAGE = Path(__file__).parent.parent / "docs/protocol.md"


@pytest.fixture
def kernel(world):
    cap(world.json("status")["pid"])
    kernel = Kernel(str(world.home / "kernel.sock"))
    yield kernel
    kernel.close()


def act(*words):
    action = {"tool": "python", "effects": [{"exec": list(words)}], "args": {"note": "café"}}
    return {"salt": os.urandom(16).hex(), "action": action}


def test_the_vectors_on_the_page():
    vectors = json.loads(re.findall(r"```json\n(.*?)```", PAGE.read_text(), re.S)[-1])
    owner_key, log_key = (Identity("", bytes([seed]) * 32, "").key for seed in (1, 2))
    log = verifier_key(origin_of(owner_key, log_key), log_key)
    agent = Identity("agent", b"\x03" * 32, log)
    header = agent.sign("act", vectors["body"].encode(), time=1800000000000, nonce="04" * 16)
    assert vectors["verifier_key"] == log
    assert vectors["signed"].encode() == signed_lines(agent.origin, header)
    assert vectors["authorization"] == authorization(header)
    assert vectors["proof"] == agent.proof()


def test_enrol_delegate_hold_approve_report_and_verify(world, kernel):
    owner = world.identity("owner")
    lead = Identity("lead", os.urandom(32), owner.log)
    enrol = {"name": "lead", "kind": "agent", "key": b64(lead.key), "proof": lead.proof()}
    assert kernel.ask_as_human(owner, "enrol", enrol)["result"] == "done"
    assert kernel.ask(lead, "act", act("ls"))["result"] == "deny"

    terms = json.dumps({"to": "lead", "depth": 1, "budget": ["energy=100"]}).encode()
    offer = owner.sign("delegate", terms, time=1)
    assert kernel.post(offer, terms)[1]["result"] == "done"
    parent = sha256(signed_lines(owner.origin, offer)).hex()
    sub = Identity("", os.urandom(32), owner.log)
    sub.name = "sub+" + sha256(sub.key)[:8].hex()
    kernel.ask(lead, "delegate", {"to": sub.name, "key": b64(sub.key), "parent": parent})

    held = kernel.ask(sub, "act", act("git", "push"))
    assert held["result"] == "hold"
    hold = held["entry"]
    [entry] = kernel.ask(owner, "query", {"log": {"entries": [hold]}})["entries"]
    approval = {"hold": hold, "action": json.loads(entry["leaf"])["request"]["body"]}
    kernel.ask_as_human(owner, "approve", approval)
    news = kernel.ask(sub, "query", {"log": {"about": hold, "from": hold + 1, "wait": 25000}})
    assert json.loads(news["entries"][0]["leaf"])["event"] == {"approve": {"released": True}}
    allowed = kernel.ask(sub, "act", act("git", "push"))
    assert (allowed["result"], allowed["entry"]) == ("allow", hold)
    output = {"sha256": sha256(b"ok").hex(), "size": 2}
    kernel.ask(sub, "report", {"entry": hold, "outcome": {"exit": 0, "output": output}})
    assert kernel.ask(lead, "query", {"budget": {}})["units"]["energy"]["spent"] == "25"

    receipt = kernel.ask(sub, "query", {"receipt": {"entry": hold}})
    ops = [leaf["request"]["op"] for leaf in verify(receipt, owner.log)]
    assert ops == ["genesis", "enrol", "delegate", "delegate", "act", "approve", "act", "report"]
    world.run("verify", "-", "--key", owner.log, stdin=json.dumps(receipt))
    world.run("audit")
    receipt["entries"][-1]["body"] += " "
    with pytest.raises(ValueError, match="another body"):
        verify(receipt, owner.log)


def test_replays_and_faults_get_the_replies_on_the_page(world, kernel):
    agent, body = world.identity("agent"), json.dumps(act("ls")).encode()
    header = agent.sign("act", body)
    first = kernel.post(header, body)[1]
    again = kernel.post(header, body)[1]
    assert (first["result"], again["result"]) == ("allow", "duplicate")
    assert again["entry"] == first["entry"]

    stranger = Identity("agent", os.urandom(32), agent.log)
    for header, sent in [
        (stranger.sign("act", body), body),
        (agent.sign("act", body, time=kernel.time - 70_000), body),
        (agent.sign("act", body), body + b" "),
        (agent.sign("act", body) | {"nonce": "junk"}, body),
    ]:
        assert kernel.post(header, sent) == (401, {"error": "unauthenticated"})
    for op, sent, status in [
        ("act", b"{", 400),
        ("query", b'{"receipt": {"entry": "7"}}', 400),
        ("query", b'{"receipt": {"entry": 999}}', 404),
        ("become_owner", b"{}", 404),
    ]:
        assert kernel.post(agent.sign(op, sent), sent)[0] == status


def test_an_oversized_body_is_refused_before_it_is_sent(world, kernel):
    header = world.identity("agent").sign("record", b"")
    with socket.socket(socket.AF_UNIX) as raw:
        raw.settimeout(20)
        raw.connect(kernel.path)
        head = f"Authorization: {authorization(header)}\r\nContent-Length: {20 << 20}"
        raw.sendall(f"POST /v1/record HTTP/1.1\r\n{head}\r\n\r\n".encode())
        assert raw.recv(4096).startswith(b"HTTP/1.1 400")


@pytest.mark.parametrize(
    ("effects", "size", "refusal"),
    [(1, 1 << 20, None), (1, (1 << 20) + 1, "1 MiB"), (10_000, 0, None), (10_001, 0, "10000")],
)
def test_the_limits_of_a_request(world, kernel, effects, size, refusal):
    request = act("ls")
    request["action"]["effects"] = [{"exec": ["ls", str(number)]} for number in range(effects)]
    body = json.dumps(request).encode().ljust(size)
    try:
        status, reply = kernel.post(world.identity("agent").sign("act", body), body)
    except ConnectionError:  # It has answered the head, without waiting for such a body.
        early = kernel.getresponse()
        status, reply = early.status, json.load(early)
    if refusal:
        assert status == 400 and refusal in reply["message"]
    else:
        assert (status, reply["result"]) == (200, "allow")


@large
def test_the_limits_on_idempotency_keys_and_unreported_grants(world, kernel):
    agent = world.identity("agent")

    def keyed(number):
        return kernel.ask(agent, "act", act("ls") | {"key": str(number)})

    def report(answer):
        return kernel.ask(agent, "report", {"entry": answer["entry"], "outcome": {"exit": 0}})

    first, second, *_ = [keyed(number) for number in range(10_001)]
    assert (report(first)["result"], report(second)["result"]) == ("deny", "done")
    assert (keyed(1)["result"], keyed(0)["result"]) == ("repeat", "allow")
    world.run("audit")


@large
def test_the_limits_on_open_holds(world, kernel):
    agent = world.identity("agent")
    *held, last = [kernel.ask(agent, "act", act("git", "push", str(n))) for n in range(10_001)]
    assert {answer["result"] for answer in held} == {"hold"}
    assert last["result"] == "deny" and "10000 holds open" in last["reason"]
    world.run("audit")


def await_most_of_a_minute():
    """The kernel counts by the clock's minute."""
    eventually(lambda: time.time() % 60 < 20)


@large
@pytest.mark.parametrize(("kept", "size"), [(1000, 0), (8, 1 << 20)])
def test_the_limits_on_denials(world, kernel, kept, size):
    agent, request = world.identity("agent"), act()
    request["action"]["effects"] = [{"protected": "x"}]
    body = json.dumps(request).encode()
    await_most_of_a_minute()
    bodies = [body.ljust(size)] * kept + [body] * 3
    answers = [kernel.post(agent.sign("act", body), body)[1] for body in bodies]
    assert {answer["result"] for answer in answers} == {"deny"}
    assert ["entry" in answer for answer in answers] == [True] * kept + [False] * 3
    allowed = kernel.ask(agent, "act", act("ls"))
    assert allowed["result"] == "allow"
    later = {"log": {"from": allowed["entry"] + 1, "wait": 25000}}
    (count,) = eventually(lambda: kernel.ask(agent, "query", later)["entries"], seconds=120)
    assert json.loads(count["leaf"])["event"] == {"denials": {"identity": "agent", "count": 3}}
    world.run("audit")


@large
def test_the_limits_on_recorded_signals(world, kernel):
    agent = world.identity("agent")

    def record(size):
        body = b'{"kind": "signal", "text": "plan", "source": "a"}'.ljust(size)
        return kernel.post(agent.sign("record", body), body)[1]

    await_most_of_a_minute()
    assert "over 64 KiB" in str(record((64 << 10) + 1))
    *recorded, last = [record(64 << 10) for _ in range(1001)]
    assert {answer["result"] for answer in recorded} == {"done"}
    assert last["result"] == "deny" and "minute" in last["reason"]
    world.run("audit")


@large
def test_the_limits_on_passkeys(world, kernel):
    owner, ed25519 = world.identity("owner"), bytes.fromhex("302a300506032b6570032100")

    def add():
        public = ed25519 + Identity("", os.urandom(32), "").key
        public = base64.urlsafe_b64encode(public).decode().rstrip("=")
        passkey = {"label": "key", "site": "https://a.test", "grade": "passkey"}
        passkey |= {"credential": public, "public": public}
        return kernel.ask_as_human(owner, "add_passkey", passkey)

    *added, last = [add() for _ in range(257)]
    assert {answer["result"] for answer in added} == {"done"}
    assert last["result"] == "deny" and "256 passkeys" in last["reason"]
