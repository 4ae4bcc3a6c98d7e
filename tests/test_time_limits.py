"""How long commands wait for a kernel, a person, a witness or a database that is silent."""

import itertools
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from caps import cap, eventually, large, taking, together
from peers import Receiver
from protocol_client import Kernel

pytestmark = large

POSTGRES = Path(__file__).parent.parent / "scripts/postgres"
ALLOW = "[[rule]]\nallow = ['exec:*', 'read:/**', 'write:./**', 'net:127.0.0.1']\n"


@pytest.fixture
def stack(world):
    world.before_start = cap
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def silent(stack):
    """A socket that takes connections, and says nothing."""
    return stack.enter_context(socket.create_server(("127.0.0.1", 0)))


def url_of(server):
    return f"http://127.0.0.1:{server.getsockname()[1]}"


def serve(world, stack):
    kernel = world.start(stack, "serve", "--listen", "127.0.0.1:0", "--json")
    return json.loads(kernel.stdout.readline())["url"]


@contextmanager
def frozen(*pids):
    def send(number):
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    send(signal.SIGSTOP)
    try:
        yield
    finally:
        send(signal.SIGCONT)


def test_the_limits_on_a_client_whose_nodes_all_fail(world, silent):
    def fail(seconds, *urls):
        with taking(seconds):
            world.run("status", "--url", ",".join(urls), status=1)

    world.run("init")
    one = url_of(silent)
    away = Receiver(itertools.repeat(503)).url.removesuffix("/token-in-path")
    together(fail, (60, one), (60, one, one), (3, away))


def test_the_limits_on_a_detour(world, stack, silent):
    words = "act", "read:./a", "--url", f"{url_of(silent)},{serve(world, stack)}"

    def is_first_asked():
        world.run(*words)
        with suppress(TimeoutError), silent.accept()[0]:
            return True
        return False

    silent.settimeout(0.1)
    with taking(1.2):
        assert is_first_asked()
    (detour,) = world.home.glob("detour-*")
    for age in 57, 60:
        os.utime(detour, (time.time() - age,) * 2)
        assert is_first_asked() == (age == 60)


def test_the_limits_on_a_hook_whose_kernel_is_silent(world):
    call = {"cwd": str(world.app), "tool_name": "Bash", "tool_input": {"command": "ls"}}
    after = {"hook_event_name": "PostToolUse", "tool_response": {"stdout": ""}}

    def is_denied(seconds, wait, event, status):
        with taking(seconds):
            given = {"stdin": json.dumps(call | event), "status": status}
            return "deny" in world.run("hook", "claude-code", "--wait", wait, **given)

    assert not is_denied(0.5, "0s", {}, 0)
    with frozen(world.json("status")["pid"]):
        denied = together(is_denied, (28, "0s", {}, 2), (33, "25s", {}, 2), (28, "0s", after, 1))
    assert denied == [True, True, False]


def test_the_limits_on_a_held_call_through_the_proxy(world, stack):
    world.run("init")
    server = sys.executable, "-c", "import sys; sys.stdin.read()"
    proxy = world.start(stack, "mcp", "--name", "a", "--", *server, stdin=subprocess.PIPE)
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "b"}}
    with taking(50):
        print(json.dumps(call), file=proxy.stdin, flush=True)
        assert "pending" in proxy.stdout.readline()


def test_the_limits_on_a_witness_that_is_silent(world, stack):
    options = "--dir", world.app / "witness", "--listen", "127.0.0.1:0", "--json"
    witness = world.start(stack, "witness", "serve", *options, "--log", world.json("status")["key"])
    said = json.loads(witness.stdout.readline())
    world.run("witness", "add", said["url"], "--key", said["key"])
    with frozen(witness.pid):
        entry = world.json("act", "read:./a")["entry"]
        with taking(5):
            world.run("receipt", entry)
        world.run("stop")
        with taking(3):
            world.run("act", "read:./a")


def test_the_limits_on_a_run_whose_kernel_is_silent(world, stack):
    world.run("policy", "apply", "-", stdin=ALLOW)
    (world.app / "job.sh").write_text("echo up; exec sleep 100")
    run = world.start(stack, "run", "--", "sh", "job.sh")
    assert run.stdout.readline() == "up\n"
    with frozen(world.json("status")["pid"]), taking(10):
        (command,) = eventually(lambda: processes_below(run.pid, "sleep"))
        eventually(lambda: not os.path.exists(f"/proc/{command}"))
    assert run.wait(90) != 0


def test_the_limits_on_a_fetchs_time(world, silent):
    world.run("policy", "apply", "-", stdin=ALLOW)
    with taking(30):
        world.run("run", "--toolchain", "web", "--", url_of(silent), status=1)


def test_the_limits_on_input_whose_requester_has_left(world, stack):
    url, invite = serve(world, stack), world.run("id", "invite", "builder", "--kind", "hub").strip()
    world.run("policy", "apply", "-", stdin=ALLOW + "[[rule]]\nhold = ['exec:cat']")
    env = world.env | {"PARAPH_HOME": str(world.home.with_name("there"))}
    world.start(stack, "hub", "serve", "--url", url, "--invite", invite, env=env).stdout.readline()
    world.run("run", "--hub", "builder", "--wait", "0s", "--", "cat", status=126)
    entry = world.json("holds")["entry"]
    with taking(10):
        world.run("approve", entry, "--yes")
        eventually(lambda: world.json("show", entry)["stage"] == "succeeded")


@pytest.fixture
def database(world, stack):
    """The folder and the URL of a server of the test's own, which has the home's log."""
    folder = stack.enter_context(TemporaryDirectory())
    url = subprocess.check_output([POSTGRES, "start", folder], text=True).strip()
    stack.callback(subprocess.run, [POSTGRES, "stop", folder], check=True)
    stack.callback(world.run, "stop")
    world.run("init", "--store", url)
    world.run("act", "read:./a")
    return folder, url


def write_to(node):
    """Gives the status of the answer. Unlike a command, it does not try again."""
    body = b'{"kind": "note", "text": "a"}'
    with closing(Kernel(str(node.home / "kernel.sock"))) as kernel:
        return kernel.post(node.identity("agent").sign("record", body), body)[0]


def test_the_limits_on_a_node_that_hangs_in_its_turn(world, stack, database):
    psql, other = ["psql", "-XAtq", database[1]], type(world)(world.app / "other")
    shutil.copytree(world.home, other.home, ignore=shutil.ignore_patterns("kernel.*"))
    stack.callback(other.run, "stop")
    other.run("act", "read:./a")
    node, waiting = world.json("status")["pid"], "SELECT 1 FROM pg_locks WHERE NOT granted"
    with subprocess.Popen(psql, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as holder:
        # The node waits for its turn, and gets it while it is frozen.
        print("BEGIN; SELECT id FROM paraph_logs FOR UPDATE;", file=holder.stdin, flush=True)
        holder.stdout.readline()
        world.start(stack, "act", "read:./a")
        eventually(lambda: subprocess.check_output([*psql, "-c", waiting]))
        with frozen(node):
            holder.communicate()
            with taking(1):
                assert write_to(other) == 200


def test_the_limits_on_a_database_that_is_silent(world, database):
    folder, _ = database

    def restart():
        subprocess.run([POSTGRES, "stop", folder, "immediate"], check=True)
        subprocess.run([POSTGRES, "start", folder], check=True, stdout=subprocess.DEVNULL)

    node = world.json("status")["pid"]
    server = int(Path(folder, "data/postmaster.pid").read_text().split()[0])
    with ExitStack() as unaware:
        with frozen(server, *processes_below(server, "postgres")):
            with taking(3):
                assert write_to(world) == 503
            # So that it does not hear from the same server again.
            unaware.enter_context(frozen(node))
        restart()
    with taking(7):
        eventually(lambda: write_to(world) == 200)
    with frozen(node):
        restart()
        start = time.monotonic()
    eventually(lambda: write_to(world) == 200)
    assert 0.5 <= time.monotonic() - start < 4


def processes_below(pid, name):
    children = []
    for listed in Path(f"/proc/{pid}/task").glob("*/children"):
        children += map(int, listed.read_text().split())
    named = [it for it in children if Path(f"/proc/{it}/comm").read_text() == f"{name}\n"]
    return named + [it for child in children for it in processes_below(child, name)]
