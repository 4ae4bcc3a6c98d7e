"""The limits of the kernel's server, at their default sizes."""

import http.client
import json
import re
import resource
import select
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import pytest
from caps import cap, eventually, large, taking, together
from protocol_client import authorization
from tracing import kernel_traced

pytestmark = large

ACT = {"salt": "00" * 16, "action": {"tool": "sh", "effects": [{"exec": ["ls"]}]}}
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


class Served:
    """A kernel, and the crowd at one of its listeners."""

    def __init__(self, world, stack, listener):
        line = [world.program, "serve", "--json"]
        line += ["--listen", "127.0.0.1:0"] if listener == "tcp" else []
        process = subprocess.Popen(line, env=world.env, stdout=subprocess.PIPE, preexec_fn=cap)
        stack.enter_context(process)
        stack.callback(process.terminate)
        said = json.loads(process.stdout.readline())
        self.address = ("127.0.0.1", urlsplit(said["url"]).port) if said["url"] else said["socket"]
        self.stack, self.listener, self.agent = stack, listener, world.identity("agent")
        self.own = self.send(HEALTH)
        reply(self.own)

    def send(self, data):
        family = socket.AF_INET if self.listener == "tcp" else socket.AF_UNIX
        connection = self.stack.enter_context(socket.socket(family))
        connection.connect(self.address)
        connection.settimeout(60)
        connection.sendall(data)
        return connection

    def signed(self, op, body):
        body = json.dumps(body).encode()
        return (
            head(op, len(body), f"authorization: {authorization(self.agent.sign(op, body))}") + body
        )

    def count(self, metric):
        self.own.sendall(b"GET /metrics HTTP/1.1\r\n\r\n")
        pattern = f'paraph_{metric}{{listener="{self.listener}"}} (\\d+)'
        return int(re.search(pattern, reply(self.own))[1])


def head(op, length, more="a: b"):
    return f"POST /v1/{op} HTTP/1.1\r\n{more}\r\ncontent-length: {length}\r\n\r\n".encode()


def reply(connection):
    with closing(http.client.HTTPResponse(connection)) as response:
        response.begin()
        return f"{response.status} {response.read().decode()}"


def answered(connections):
    """Those that have a reply, or are closed."""
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    ready = dict(poll.poll(0))
    return [connection for connection in connections if connection.fileno() in ready]


@pytest.fixture
def served(world, request):
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < 20_000:
        pytest.skip("it needs 20,000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with ExitStack() as stack:
        yield Served(world, stack, request.param)
    world.run("audit")


def on(*listeners):
    return pytest.mark.parametrize("served", listeners, indirect=True)


@on("unix")
def test_the_limits_on_connections(served):
    crowd = []
    for number in range(9999):
        crowd.append(served.send(HEALTH))
        assert reply(crowd[-1]).startswith("200")
        if number == 0:
            time.sleep(0.2)  # So that it is the one that has been idle longest.
    # Each takes all the memory that is never refused, and some take all the rest.
    for number, connection in enumerate(crowd[1:]):
        sent = (1 << 20) - 1 if number < 128 else 16 << 10
        connection.sendall(head("act", 1 << 20, "a: " + "b" * 16_300) + bytes(sent))
    assert (served.count("connections"), answered(crowd)) == (10_000, [])
    assert '"allow"' in reply(served.send(served.signed("act", ACT)))
    assert crowd[0].recv(1) == b""
    assert (served.count("connections"), answered(crowd)) == (10_000, crowd[:1])


@on("unix")
def test_the_limits_on_a_requests_head(served):
    def status(size):
        return reply(served.send(head("act", 0, "a: ".ljust(size - len(head("act", 0, "")), "b"))))

    assert (status(16 << 10)[:3], status(32 << 10)[:3]) == ("401", "431")


@on("unix")
def test_the_limits_on_queries_that_wait(served):
    wait = {"log": {"from": 6, "wait": 25000}}
    requests, crowd = [served.signed("query", wait) for _ in range(7501)], []
    for request in requests[1:]:
        crowd.append(served.send(request))
    eventually(lambda: served.count("waiters") == 7500)
    assert re.match("429.*too many are waiting", reply(served.send(requests[0])))
    assert '"allow"' in reply(served.send(served.signed("act", ACT)))
    assert all(re.match("200.*leaf", reply(waiter)) for waiter in crowd)


@on("tcp")
def test_the_limits_on_a_clients_time(served):
    def stall(seconds, is_second, sent, is_timely):
        request, connection = served.signed("act", ACT), served.send(HEALTH if is_second else b"")
        assert not is_second or reply(connection).startswith("200")
        connection.settimeout(90)
        connection.sendall(request[:sent])
        if is_timely:
            time.sleep(seconds - 3)
            connection.sendall(request[sent:])
            assert '"allow"' in reply(connection)
        else:
            with taking(seconds):
                assert connection.recv(1) == b""

    stages = (10, False, 9), (30, False, -1), (60, True, 9)
    together(stall, *[(*stage, is_timely) for stage in stages for is_timely in (True, False)])


@on("unix")
def test_the_limits_on_a_querys_wait(served):
    with taking(25):
        waiter = served.send(served.signed("query", {"log": {"from": 6, "wait": 600_000}}))
        assert re.match(r'200.*"entries":\[\]', reply(waiter))


@on("tcp")
def test_the_limits_on_a_kernel_that_makes_no_progress(world, served):
    with kernel_traced(world, "-e", "inject=fsync,fdatasync:delay_enter=600s"), taking(3):
        served.send(served.signed("act", ACT))
        eventually(lambda: "stuck" in reply(served.send(b"GET /readyz HTTP/1.1\r\n\r\n")))


@on("tcp")
def test_the_limits_on_queues(world, served):
    with kernel_traced(world, "-e", "inject=fsync,fdatasync:delay_enter=600s"):
        first = served.send(served.signed("act", ACT))
        eventually(lambda: "sync(" in (world.app / "trace").read_text(errors="replace"))
        writes = [served.send(served.signed("act", ACT)) for _ in range(4095)]
        queries = [served.send(served.signed("query", {"status": {}})) for _ in range(4096)]
        eventually(lambda: served.count("queue_depth") == 8192)
        for request in served.signed("act", ACT), served.signed("query", {"status": {}}):
            assert re.match("429.*queue is full", reply(served.send(request)))
        time.sleep(2)  # A write's time in the queue.
    assert '"allow"' in reply(first)
    assert all(reply(query).startswith("200") for query in queries)
    replies = [reply(write) for write in writes]
    allowed = sum('"allow"' in it for it in replies)
    # A committer that was free has taken one batch.
    assert allowed + sum("waited too long" in it for it in replies) == 4095 and allowed <= 3 * 256
    assert world.json("status")["size"] == 7 + allowed


@on("unix", "tcp")
def test_the_limits_on_large_bodies(served):
    unfinished = head("act", 1 << 20) + bytes((1 << 20) - 1)
    crowd = [served.send(unfinished) for _ in range(128)]
    assert '"allow"' in reply(served.send(served.signed("act", ACT)))
    assert answered(crowd) == []
    # A body's first 16 KiB may go uncounted, which leaves room for two more at most.
    for _ in range(3):
        crowd.append(served.send(b""))
        try:
            crowd[-1].sendall(unfinished)
        except ConnectionError:
            break
    refused = eventually(lambda: answered(crowd))
    assert re.match("429.*too many large requests", reply(refused[0]))
    assert '"allow"' in reply(served.send(served.signed("act", ACT)))
