"""Webhooks, received on loopback and checked with the Standard Webhooks library."""

import itertools
import json
import queue
import socket
import threading

import pytest
from caps import cap, large, taking
from peers import Receiver, tls_context
from standardwebhooks import Webhook


def hold(world, branch="private-branch"):
    return world.json("act", f"exec:git push origin {branch}", status=4)["entry"]


def test_each_form_announces_a_hold_and_nothing_that_the_agent_wrote(world):
    assert world.run("webhook", "list", "--json") == ""
    receivers = {form: Receiver() for form in ["json", "slack", "ntfy"]}
    secrets = {
        form: world.json("webhook", "add", receiver.url, "--form", form)["secret"]
        for form, receiver in receivers.items()
    }
    assert "token-in-path" not in world.run("webhook", "list")
    assert (world.home / "console.json").stat().st_mode & 0o077 == 0
    world.run("stop")
    world.run("act", "exec:ls")
    entry = hold(world)
    got = {form: receiver.next() for form, receiver in receivers.items()}

    message = Webhook(secrets["json"]).verify(*got["json"])
    link = message["data"]["url"]
    assert (message["type"], message["data"]["requester"]) == ("hold", "agent")
    assert link.startswith("http://localhost:") and link.endswith(f"/entry/{entry}")
    assert f"<{link}|" in json.loads(got["slack"][0])["text"]
    assert got["ntfy"][1]["click"] == link and message["data"]["why"] in got["ntfy"][0]
    assert "private-branch" not in repr(got)

    world.run("webhook", "remove", 1)
    second = hold(world, "another")
    assert f"Hold {second}" in receivers["ntfy"].next()[0]
    assert receivers["json"].received.empty()


def test_one_that_fails_is_tried_again_and_holds_nothing_up(world):
    flaky = Receiver([500])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        world.run("webhook", "add", f"http://127.0.0.1:{silent.getsockname()[1]}/")
        world.run("webhook", "add", flaky.url)
        entry = hold(world)
        silent.settimeout(30)
        with silent.accept()[0]:
            world.run("approve", entry, "--yes")
            assert flaky.next()[1]["webhook-id"] == flaky.next()[1]["webhook-id"]
            world.run("stop")


def test_tls_is_checked_and_no_redirect_is_followed(world, tmp_path):
    world.run("webhook", "add", "http://hooks.invalid/", status=2)
    receiver = Receiver([307], tls_context(tmp_path, "localhost"))
    world.run("webhook", "add", receiver.url)
    error = world.json("webhook", "test", 1, status=1)["error"]
    assert "certificate" in error and "token-in-path" not in error
    world.env["SSL_CERT_FILE"] = str(tmp_path / "certificate.pem")
    assert "307" in world.json("webhook", "test", 1, status=1)["error"]
    world.run("webhook", "test", 1)
    assert receiver.received.qsize() == 2


@large
def test_the_limits_on_what_waits_for_one_that_is_stuck(world):
    answering = threading.Event()
    stuck, quick = Receiver(answering.wait() and 200 for _ in itertools.count()), Receiver()
    for receiver in stuck, quick:
        world.run("webhook", "add", receiver.url)
    cap(world.json("status")["pid"])
    for numbers in [0], range(1, 60), range(60, 110):
        entries = [hold(world, number) for number in numbers]
        assert [json.loads(quick.next()[0])["data"]["entry"] for _ in entries] == entries
    answering.set()
    # One was being sent.
    assert len({stuck.next()[0] for _ in range(101)}) == 101
    with pytest.raises(queue.Empty):
        stuck.received.get(timeout=0.5)


@large
def test_the_limits_on_tries(world):
    failing = Receiver([408, 429, 500, 503])
    world.run("webhook", "add", failing.url)
    cap(world.json("status")["pid"])
    hold(world)
    first, _ = failing.next()
    for pause in 1, 5, 30:
        with taking(pause):
            assert failing.received.get(timeout=60)[0] == first
    # It has given up, or this would wait behind another try.
    entry = hold(world, "another")
    assert json.loads(failing.next()[0])["data"]["entry"] == entry
