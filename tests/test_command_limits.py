"""The limits of what commands record, relay, fetch and learn, at their stated sizes."""

import http.server
import json
import os
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress
from functools import partial

import pytest
from caps import cap, eventually, large

pytestmark = large

POLICY = "[[rule]]\nallow = ['exec:*', 'call:*', 'read:/**', 'write:./**']\n"

# Asks the proxy for each port that it is given, and prints the replies.
CONNECT = """
import os, socket, sys
from urllib.parse import urlsplit
proxy = urlsplit(os.environ["http_proxy"])
for port in open("ports").read().split():
    with socket.create_connection((proxy.hostname, proxy.port)) as connection:
        connection.sendall(f"CONNECT 127.0.0.1:{port} HTTP/1.1\\r\\n\\r\\n".encode())
        print(connection.makefile("rb").read())
"""


@pytest.fixture(autouse=True)
def capped(world):
    world.before_start = cap
    world.run("policy", "apply", "-", stdin=POLICY)


def newest(world, member):
    """That member of the newest request that has it."""
    size = world.json("status")["size"]
    receipt = json.loads(world.run("receipt", size - 1))
    bodies = [json.loads(entry["body"]) for entry in receipt["entries"]]
    return [body[member] for body in bodies if member in body][-1]


def test_the_limits_on_what_is_recorded_of_an_action(world):
    def recorded(tool, **given):
        call = {"cwd": str(world.app), "tool_name": tool, "tool_input": given}
        assert "deny" not in world.run("hook", "claude-code", stdin=json.dumps(call))
        return newest(world, "action")

    def is_whole(**given):
        return recorded("mcp__a__b", **given)["args"] == given

    assert is_whole(a="a " * (32 << 10)) and not is_whole(a="a " * (32 << 10) + "a")
    three = {name: "a " * (32 << 10) for name in "abc"}
    rest = (64 << 10) - len('{"a":"","b":"","c":"","d":""}')
    assert is_whole(**three, d="." * rest) and not is_whole(**three, d="." * (rest + 1))

    for words, last in (200, "a"), (201, "[1 more words]"):
        (effect,) = recorded("Bash", command="echo" + " a" * (words - 1))["effects"]
        assert (len(effect["exec"]), effect["exec"][-1]) == (words, last)
    for effects in 500, 501:
        command = "; ".join(f"echo {number}" for number in range(effects))
        assert len(recorded("Bash", command=command)["effects"]) == 500


def test_the_limits_of_the_mcp_proxy(world):
    def relay(value):
        message = '{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":' + value + "}}"
        # The server says how long each message was.
        server = """import sys
for line in sys.stdin: print('{"jsonrpc":"2.0","id":1,"result":%d}' % len(line), flush=True)"""
        words = ["mcp", "--name", "a", "--", sys.executable, "-c", server]
        return json.loads(world.run(*words, stdin=message + "\n"))

    frame = len('{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":""}}')
    assert relay('"' + "a" * ((64 << 20) - frame) + '"')["result"] == (64 << 20) + 1
    assert "64 MiB" in relay('"' + "a" * ((64 << 20) - frame + 1) + '"')["error"]["message"]


def test_the_limits_on_the_hosts_of_a_run(world):
    world.run("policy", "apply", "-", stdin=POLICY + "[[rule]]\ndeny = ['net:127.0.0.1']")
    with ExitStack() as stack:
        own = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(1001)]
        (world.app / "ports").write_text(" ".join(str(it.getsockname()[1]) for it in own))
        (world.app / "connect.py").write_text(CONNECT)
        *asked, last = world.run("run", "--", "/usr/bin/python3", "connect.py").splitlines()
    assert len(asked) == 1000 and all("denied" in reply for reply in asked)
    assert "1000 hosts at most" in last
    lists = [it for it in newest(world, "outcome")["enforced"].values() if isinstance(it, list)]
    assert (101, "and 900 more") in [(len(it), it[-1]) for it in lists if it]


def test_the_limits_on_runs_inside_runs(world):
    (world.app / "job.sh").write_text("echo in; paraph run -- sh job.sh")
    assert world.run("run", "--", "sh", "job.sh", status=126) == "in\n" * 5


@pytest.mark.parametrize("source", ["<in", "cat in |"])
def test_the_limits_on_input_that_is_left_for_the_next_command(world, source):
    (world.app / "in").write_bytes(bytes(3 << 20))

    def left(taken):
        take = f"dd bs={taken} count=1 iflag=fullblock status=none"
        both = f"{source} sh -c '{world.program} run -- {take} | wc -c; cat | wc -c'"
        given = {"cwd": world.app, "env": world.env, "preexec_fn": cap, "shell": True}
        first, rest = map(int, subprocess.check_output(both, **given).split())
        assert first == taken
        return rest

    assert left((1 << 20) - 1) == (2 << 20) + 1
    assert left((1 << 20) + 1) < 2 << 20


def test_the_limits_on_the_entries_of_a_folder(world):
    def is_opaque():
        checked = subprocess.run(
            [world.program, "check", "--shell", "rm -r many"],
            cwd=world.app,
            env=world.env,
            preexec_fn=cap,
            capture_output=True,
            text=True,
        )
        assert "delete:" in checked.stdout, checked
        return "opaque" in checked.stdout

    # Links are quicker to make than files.
    for folder in range(1000):
        first = world.app / f"many/{folder}/0"
        first.parent.mkdir(parents=True)
        first.touch()
        for name in range(1, 999):
            os.link(first, f"{first}{name}")
    try:
        assert not is_opaque()
        (world.app / "many/more").touch()
        assert is_opaque()
    finally:
        subprocess.run(["rm", "-r", world.app / "many"], check=True)


def test_the_limits_of_a_fetch(world):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            redirects, size = map(int, self.path[1:].split("/"))
            self.send_response(302 if redirects else 200)
            self.send_header("Location", f"/{redirects - 1}/{size}")
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(b"" if redirects else b"a" * size)

    def fetch(path, status=0):
        url = f"http://127.0.0.1:{server.server_port}/{path}"
        return world.run("run", "--toolchain", "web", "--", url, status=status)

    world.run("policy", "apply", "-", stdin=POLICY + "[[rule]]\nallow = ['net:127.0.0.1']")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server, ExitStack() as stack:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(server.shutdown)
        assert len(fetch(f"10/{64 << 20}")) == 64 << 20
        for path, cause in (
            ("11/1", "more than 10 times"),
            (f"0/{(64 << 20) + 1}", "over the limit"),
        ):
            assert len(fetch(path, status=1)) <= 64 << 20
            assert cause in newest(world, "outcome")["error"]


def test_the_limits_on_what_a_remote_hub_runs_at_once(world):
    def started():
        return len(list(world.app.glob("started.*")))

    world.run("stop")
    with ExitStack() as stack:
        start = partial(world.start, stack)
        url = json.loads(start("serve", "--listen", "127.0.0.1:0", "--json").stdout.readline())[
            "url"
        ]
        invite = world.run("id", "invite", "builder", "--kind", "hub").strip()
        env = world.env | {"PARAPH_HOME": str(world.home.with_name("there"))}
        start("hub", "serve", "--url", url, "--invite", invite, env=env).stdout.readline()
        script = "touch started.$1; until test -e done; do sleep 0.1; done"
        (world.app / "job.sh").write_text(script)
        runs = [start("run", "--hub", "builder", "--", "sh", "job.sh", str(n)) for n in range(9)]
        eventually(lambda: started() >= 8 and world.run("log").count("job.sh") >= 9)
        with pytest.raises(AssertionError):
            eventually(lambda: started() > 8, seconds=2)
        (world.app / "done").touch()
        assert ([run.wait(60) for run in runs], started()) == ([0] * 9, 9)


@pytest.mark.parametrize(
    ("claims", "size", "refusal"),
    [
        ([32, 33], 1, "32"),
        ([0] * 101, 1, "100 attempts"),
        ([25] * 40 + [1], 1, "1000 observations"),
        # A note is counted as JSON, with who asserts it, its locator and its evidence.
        ([16, 1], 4096 - len('["source agent asserts ",null,[]]'), "65536 bytes"),
    ],
)
def test_the_limits_on_learning(world, claims, size, refusal):
    (world.app / "plan").write_text("Ship it")
    sent = json.loads(world.run("signal", "send", "plan", "--to", "owner"))["envelope_id"]
    for number, count in enumerate(claims, 1):
        found = [{"claim": f"{number}.{it}".ljust(size, "a")} for it in range(count)]
        (world.app / "found").write_text(json.dumps(found))
        words = ["signal", "learn", "observe", "--as", "owner", "--envelope-id", sent]
        words += ["--extractor", f"cat {world.app}/found", "--extractor-version", str(number)]
        given = {"cwd": world.app, "env": world.env, "preexec_fn": cap, "text": True}
        ran = subprocess.run([world.program, *words], capture_output=True, **given)
        assert (ran.returncode == 0) == (number < len(claims)), ran
    assert refusal in ran.stderr
