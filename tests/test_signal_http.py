"""Direct delivery, enrolment and relays between paraph and the reference, both ways."""

import http.server
import json
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest
from signal_rig import (
    DELIVERY,
    MEDIA_TYPE,
    PLAN,
    RECIPIENT,
    RELAY,
    SENDER,
    both_ways,
    request,
    signed,
    standalone,
    start_relay,
)

CLAIMS = "/.well-known/ithuriel/enroll/v1/claims"
STORE = {"store": "trust.db", "recipient": RECIPIENT}


@pytest.fixture
def rig(tmp_path):
    with standalone(tmp_path) as rig:
        rig.run("paraph", "keygen", out="k")
        yield rig


@both_ways
def test_direct_delivery(rig, near, far):
    rig.trust(near)
    endpoint = rig.serve(far, "serve", inbox="in", **rig.receiving()) + DELIVERY
    one = {"inbox": "in", "envelope_id": rig.create(near)["id"]}
    assert rig.run(near, "send", "e.json", endpoint=endpoint)["status"] == "accepted"
    rig.plan.write_bytes(b"changed since")
    assert rig.run(near, "send", "e.json", endpoint=endpoint)["status"] == "already_accepted"
    assert rig.run(far, "inbox", snapshot_out="got", **one)["status"] == "pending"
    assert (rig.folder / "got").read_bytes() == PLAN
    assert [rig.run(far, "inbox-consume", **one)["consumed"] for _ in range(2)] == [True, False]
    assert rig.call(far, "inbox-gc", inbox="in", retain_seconds=0).stdout == (
        b'{"count": 1, "identities_purged": 1, "payloads_deleted": 1, "purged": 1, '
        b'"stopped_reason": null}\n'
    )
    assert rig.run(near, "send", "e.json", endpoint=endpoint)["status"] == "purged"
    rig.create(near, sender="stranger")
    assert rig.refusal(near, "send", "e.json", endpoint=endpoint) == "http-status-nonsuccess"


def test_receivers_answer_alike(rig):
    rig.trust("paraph")
    body, answers, listings = signed(rig), [], []
    for program in ("paraph", "reference"):
        origin = rig.serve(program, "serve", inbox=program, **rig.receiving())
        answers.append([
            request(origin, "/.well-known/ithuriel"),
            request(origin, "/other"),
            request(origin, DELIVERY, b"", Content_Type="text/plain"),
            request(origin, DELIVERY, b"", Content_Type=MEDIA_TYPE, Content_Length="many"),
            *(
                request(origin, DELIVERY, sent, Content_Type=MEDIA_TYPE)
                for sent in (b"", b"\xff", b"[]", body.replace(b"handoff", b"other"), body, body)
            ),
        ])  # fmt: skip
        [listed] = rig.run(program, "inbox", inbox=program)
        listings.append({**listed, "accepted_at": None})
    assert answers[0] == answers[1]
    assert listings[0].items() >= listings[1].items()


@both_ways
def test_an_object_fetched_over_http(rig, near, far):
    class Files(http.server.SimpleHTTPRequestHandler):
        def __init__(self, *args):
            super().__init__(*args, directory=rig.plan.parent)

    site = rig.stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Files))
    threading.Thread(target=site.serve_forever, args=[0.02]).start()
    rig.stack.callback(site.shutdown)
    rig.trust(near)
    uri = f"http://127.0.0.1:{site.server_port}/{quote(rig.plan.name)}"
    rig.create(near, canonical=uri, allow_http=True, allow_private_http=True)
    flags = rig.receiving(allow_http=True, http_host="127.0.0.1")
    assert rig.refusal(far, "verify", "e.json", **flags) == "https-required"
    verified = rig.run(far, "verify", "e.json", allow_private_http=True, **flags)
    assert verified["snapshot"]["bytes"] == len(PLAN)


@both_ways
@pytest.mark.parametrize("over_http", [False, True])
def test_enrolment(rig, near, far, over_http):
    rig.run(far, "enroll-invite", sender=SENDER, out="invite", **STORE)
    rig.run(near, "enroll-request", invite="invite", private_key="k.private.pem", out="claim")
    origin = over_http and rig.serve(far, "enroll-serve", **STORE)
    for status, number in (("enrolled", 201), ("already_enrolled", 200)):
        if not origin:
            result = rig.run(far, "enroll-accept", "claim", **STORE)
        elif near == "paraph":
            result = rig.run(near, "enroll-send", "claim", endpoint=origin)
        else:
            # The reference has no command that posts a claim.
            claim = (rig.folder / "claim").read_bytes()
            media_type = "application/ithuriel-enrollment+json"
            got, result = request(origin, CLAIMS, claim, Content_Type=media_type)
            assert got == number
        assert (result["status"], result["sender"]) == (status, SENDER)
    assert rig.run(near, "enroll-accept", "claim", **STORE)["status"] == "already_enrolled"
    rig.create(near)
    assert rig.run(far, "verify", "e.json", **rig.receiving())["accepted"]


@both_ways
def test_relay(rig, near, far):
    rig.trust("paraph")
    origin = start_relay(rig, far)
    push = {"endpoint": f"{origin}{RELAY}/envelopes"}
    ticket = (rig.folder / f"{far}.ticket").read_bytes()
    good = rig.create(near)
    wrong = rig.create(near, "wrong.json", digest="sha256:" + "0" * 64)
    for name, status in (("e", "queued"), ("e", "already_queued"), ("wrong", "queued")):
        assert rig.run(near, "relay-send", f"{name}.json", stdin=ticket, **push)["status"] == status
    rig.create(near, "third.json")
    refused = rig.refusal(near, "relay-send", "third.json", ticket_file=f"{far}.ticket", **push)
    assert refused == "relay-http-status"
    assert rig.refusal(near, "relay-send", "e.json", ticket="x", **push) == "ticket-argv-forbidden"

    mailbox = {"endpoint": origin, "token_file": "token", "recipient": RECIPIENT}
    pulled = {e["id"]: e for e in rig.run("paraph", "relay-pull", **mailbox)["envelopes"]}
    assert pulled == {good["id"]: good, wrong["id"]: wrong}
    (rig.folder / "pulled.json").write_text(json.dumps(pulled[good["id"]]))
    assert rig.run("reference", "verify", "pulled.json", **rig.receiving())["accepted"]
    drained = rig.run("paraph", "relay-pull", **rig.receiving(inbox="in", **mailbox))
    assert [signal["envelope_id"] for signal in drained["accepted"]] == [good["id"]]
    assert [signal["error"] for signal in drained["refused"]] == ["canonical-digest-mismatch"]
    for envelope, acked in ((good, 0), (wrong, 1)):
        assert rig.run("paraph", "relay-ack", envelope_id=envelope["id"], **mailbox) == {
            "acked": acked
        }


def test_relays_answer_alike(rig):
    body, answers = signed(rig), []
    inbox = f"{RELAY}/inbox?recipient={quote(RECIPIENT)}"
    ack = json.dumps({"recipient": RECIPIENT, "envelope_ids": [json.loads(body)["id"]]})
    for program in ("paraph", "reference"):
        origin = start_relay(rig, program)
        ticket = json.loads((rig.folder / f"{program}.ticket").read_text())
        paid = {"Content_Type": MEDIA_TYPE, "Authorization": f"Ithuriel-Ticket {ticket['token']}"}
        owner = {"Authorization": "Bearer secret"}
        answered = [
            request(origin, "/.well-known/ithuriel"),
            request(origin, "/.well-known/ithuriel-relay?recipient=x"),
            request(origin, f"{RELAY}/envelopes", body),
            request(origin, f"{RELAY}/envelopes", body, Content_Type=MEDIA_TYPE),
            *(
                request(origin, f"{RELAY}/envelopes", sent, **paid)
                for sent in (b"", b"{}", body, body, body.replace(b"handoff", b"other"))
            ),
            request(origin, inbox),
            *(
                request(origin, inbox + more, **owner)
                for more in ("", "&limit_bytes=x", "&cursor=x")
            ),
            request(origin, f"{RELAY}/ack", "{}", **owner),
            request(origin, f"{RELAY}/ack", ack),
            request(origin, f"{RELAY}/ack", ack, **owner),
            request(origin, inbox, **owner),
        ]
        for _, reply in answered:
            reply["next_cursor"] = bool(reply.get("next_cursor"))
        answers.append([sorted(ticket), *answered])
    assert answers[0] == answers[1]


@pytest.mark.parametrize("store", ["trust.json", "trust.db"])
def test_trust_changed_by_parallel_processes_during_traffic_loses_nothing(rig, store):
    rig.trust("paraph", store=store)
    origin = rig.serve("paraph", "serve", inbox="in", **rig.receiving(trust=store))
    flags, done = {**STORE, "store": store}, threading.Event()

    def traffic():
        statuses = []
        while not statuses or not done.is_set() and len(statuses) < 1000:
            statuses.append(request(origin, DELIVERY, signed(rig), Content_Type=MEDIA_TYPE)[0])
        return statuses

    def join(number):
        name = f"new{number}"
        rig.run("paraph", "keygen", out=name)
        if store.endswith(".db") and number % 2:
            rig.run("paraph", "enroll-invite", sender=name, out=f"{name}.invite", **flags)
            key = {"private_key": f"{name}.private.pem", "out": f"{name}.claim"}
            rig.run("paraph", "enroll-request", invite=f"{name}.invite", **key)
            rig.run("paraph", "enroll-accept", f"{name}.claim", **flags)
        else:
            rig.trust("paraph", name, store, sender=name)
        rig.create("paraph", f"{name}.json", name, sender=name)
        rig.run("paraph", "send", f"{name}.json", endpoint=origin)

    with ThreadPoolExecutor(20) as pool:
        senders = [pool.submit(traffic) for _ in range(4)]
        try:
            list(pool.map(join, range(32)))
        finally:
            done.set()
    statuses = [status for sender in senders for status in sender.result()]
    assert set(statuses) == {202}
    assert len(rig.run("paraph", "trust-list", **flags)) == 33
    rig.processes[0].kill()
    rig.processes[0].wait()
    assert len(rig.run("paraph", "inbox", inbox="in", limit=9999)) == len(statuses) + 32


def test_a_server_whose_log_is_not_read_goes_on(rig):
    rig.trust("paraph")
    line = rig.command("paraph", "serve", inbox="in", port=0, rate_limit=0, **rig.receiving())
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    server = rig.stack.enter_context(subprocess.Popen(line, cwd=rig.folder, env=rig.env, **pipes))
    rig.stack.callback(server.kill)
    origin, unknown = server.stdout.readline().split()[-1].decode(), json.dumps({"x" * 500: 1})
    for _ in range(1500):
        assert request(origin, DELIVERY, unknown, Content_Type=MEDIA_TYPE)[0] == 400
    assert json.loads(server.stderr.readline())["error"] == "invalid-envelope"


def test_a_burst_is_answered_and_what_was_accepted_is_kept(rig):
    rig.trust("paraph")
    origin = rig.serve("paraph", "serve", inbox="in", max_workers=1, **rig.receiving())
    bodies, together = [signed(rig) for _ in range(200)], threading.Barrier(200)

    def send(body):
        together.wait()
        return request(origin, DELIVERY, body, Content_Type=MEDIA_TYPE)[0]

    with ThreadPoolExecutor(200) as pool:
        statuses = list(pool.map(send, bodies))
    assert {202} <= set(statuses) <= {202, 503}
    assert len(rig.run("paraph", "inbox", inbox="in", limit=999)) == statuses.count(202)
