"""The limits of signals, at their default sizes."""

import json
import socket
import sqlite3
import time
from contextlib import closing
from datetime import datetime
from urllib.parse import urlsplit

import pytest
from caps import cap, large, taking, together
from signal_rig import (
    DELIVERY,
    MEDIA_TYPE,
    RECIPIENT,
    SENDER,
    push,
    request,
    signed,
    standalone,
    start_relay,
)

pytestmark = large


@pytest.fixture
def rig(tmp_path):
    with standalone(tmp_path) as rig:
        rig.before_start = cap
        rig.run("paraph", "keygen", out="k")
        rig.trust("paraph")
        yield rig


def serve(rig, **flags):
    return rig.serve("paraph", "serve", inbox="in", **rig.receiving(**flags))


def deliver(origin, envelope):
    return request(origin, DELIVERY, envelope, content_type=MEDIA_TYPE)


def open_inbox(rig):
    return closing(sqlite3.connect(rig.folder / "in/.accepted.sqlite3", isolation_level=None))


def test_the_limits_on_an_inbox(rig):
    origin = serve(rig)
    *taken, (_, refusal) = [deliver(origin, signed(rig)) for _ in range(10_001)]
    assert {reply["status"] for _, reply in taken} == {"accepted"}
    assert refusal["error"] == "inbox-record-limit-exceeded"


def test_the_limits_on_an_inboxs_bytes(rig):
    origin = serve(rig)

    def send(size):
        rig.plan.write_bytes(bytes(size))
        return deliver(origin, signed(rig))[1]

    def held():
        with open_inbox(rig) as inbox:
            query = "SELECT sum(length(envelope) + length(object)) FROM payloads"
            return inbox.execute(query).fetchone()[0]

    assert {send(8 << 20)["status"] for _ in range(62)} == {"accepted"}
    envelope, largest = held() // 62 - (8 << 20), (8 << 20) + (64 << 10)
    assert send((512 << 20) - largest - held() - envelope)["status"] == "accepted"
    assert held() == (512 << 20) - largest
    assert send(8 << 20)["status"] == "accepted"
    assert send(1)["error"] == "inbox-capacity-exceeded"

    signals = rig.run("paraph", "inbox", inbox="in", limit=99)
    assert len(signals) == 64
    for signal in signals:
        rig.run("paraph", "inbox-consume", inbox="in", envelope_id=signal["envelope_id"])
    rig.run("paraph", "inbox-gc", inbox="in", retain_seconds=0)
    assert send(8 << 20)["status"] == "accepted"


def test_the_limits_on_tombstones(rig):
    origin = serve(rig)

    def purge_one():
        envelope = signed(rig)
        sent = deliver(origin, envelope)[1]["envelope_id"]
        rig.run("paraph", "inbox-consume", inbox="in", envelope_id=sent)
        rig.run("paraph", "inbox-gc", inbox="in", retain_seconds=0)
        assert deliver(origin, envelope)[1]["status"] == "purged"
        return inbox.execute("SELECT count(*), min(seq) FROM signals").fetchone()

    with open_inbox(rig) as inbox:
        # All but the first are of envelopes that have expired.
        assert purge_one() == (1, 1)
        inbox.execute("""
            WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 99998)
            INSERT INTO signals (nonce, envelope_id, fingerprint, status, accepted_at, expires_at)
            SELECT i, i, i, 'purged', 0, 0 FROM n""")
        second = "SELECT min(seq) FROM signals WHERE seq > 1"
        assert (purge_one(), inbox.execute(second).fetchone()) == ((100_000, 1), (2,))
        assert (purge_one(), inbox.execute(second).fetchone()) == ((100_000, 1), (3,))


def test_the_limits_on_a_servers_connections(rig):
    origin = serve(rig)

    def connect():
        connection = socket.create_connection(("127.0.0.1", urlsplit(origin).port), timeout=60)
        rig.stack.enter_context(connection)
        # All that a request may have, but for its last byte.
        connection.sendall(b"POST / HTTP/1.1\r\ncontent-length: 65536\r\n\r\n" + bytes(65535))
        return connection

    with taking(15):
        crowd = [connect() for _ in range(16 * 32 - 1)]
        assert deliver(origin, signed(rig))[0] == 202
        time.sleep(0.2)  # Its place is given up just after its answer.
        crowd.append(connect())
        assert deliver(origin, signed(rig))[0] == 503
        assert {connection.recv(12) for connection in crowd} == {b"HTTP/1.1 408"}
    assert deliver(origin, signed(rig))[0] == 202


def test_the_limits_on_a_fetch_and_on_the_wait_behind_it(rig):
    origin = serve(rig, max_workers=1, resolver="slow=sh -c 'sleep 100'")

    def refusal(pause, seconds, envelope):
        time.sleep(pause)
        with taking(seconds):
            return deliver(origin, envelope)[1]["error"]

    errors = together(refusal, (0, 15, signed(rig, "slow:a")), (2, 5, signed(rig)))
    assert errors == ["canonical-resolution-failed", "overloaded"]


def test_the_limits_on_a_ticket_and_a_mailbox(rig):
    origin = start_relay(rig, "paraph", uses=1_000_000)
    store = {"store": "paraph.db", "recipient": RECIPIENT, "sender": SENDER}
    rig.run("paraph", "relay-ticket-create", out="usual.ticket", **store)
    *taken, (_, refusal) = [push(rig, origin, "usual.ticket") for _ in range(11)]
    assert refusal["error"] == "invalid-delivery-ticket"
    *more, (_, refusal) = [push(rig, origin) for _ in range(991)]
    assert refusal["error"] == "mailbox-full"
    assert {reply["status"] for _, reply in taken + more} == {"queued"}

    flags = {"endpoint": origin, "token_file": "token", "inbox": "in"}
    assert len(rig.run("paraph", "relay-pull", **rig.receiving(**flags))["accepted"]) == 1000
    assert push(rig, origin)[1]["status"] == "queued"


def test_the_limits_on_how_long_things_last(rig):
    def written(command, store):
        rig.run("paraph", command, store=store, recipient=RECIPIENT, sender=SENDER, out=command)
        return json.loads((rig.folder / command).read_text())["expires_at"]

    deliver(serve(rig), signed(rig))
    for seconds, end in [
        (600, lambda: rig.create("paraph")["expires_at"]),
        (300, lambda: rig.run("paraph", "inbox-lease", inbox="in")["leased_until"]),
        (900, lambda: written("enroll-invite", "trust.db")),
        (86_400, lambda: written("relay-ticket-create", "relay.db")),
    ]:
        before = int(time.time())
        assert before <= datetime.fromisoformat(end()).timestamp() - seconds <= time.time()
