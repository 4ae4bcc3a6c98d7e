"""`paraph mcp` between the official SDK's client and server, in both eras of the protocol."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import anyio
import pytest
from mcp import Client, MCPError, StdioServerParameters

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_desk.py"))]
POLICY = """
[[rule]]
allow = ["call:desk/{export,find,linger}"]
[[rule]]
hold = ["call:desk/{close_ticket,confirm}"]
"""
PING = '{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n'

pytestmark = pytest.mark.anyio
both_eras = pytest.mark.parametrize("mode", ["legacy", "2026-07-28"])
both_transports = pytest.mark.parametrize("transport", ["stdio", "sse"])


class Desk:
    def __init__(self, world):
        world.env["DESK_AUTH"] = "Authorization: Bearer open"
        self.paraph, self.env, self.folder = world.run, world.env, world.app
        self.program = world.program
        self.servers = []

    def lines(self, *words):
        return [json.loads(line) for line in self.paraph(*words, "--json").splitlines()]

    def serve(self, form, *tls):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        self.servers.append(subprocess.Popen([*SERVER, str(port), form, *tls], cwd=self.folder))
        while self.servers[-1].poll() is None:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return f"{'https' if tls else 'http'}://127.0.0.1:{port}/mcp"
            time.sleep(0.05)
        raise AssertionError("the server did not start")

    def client(self, transport, mode, *tls):
        if transport == "stdio":
            target = ["--", *SERVER]
        else:
            target = ["--upstream", self.serve(transport, *tls), "--header-from", "DESK_AUTH"]
        args = ["mcp", "--name", "desk", *target]
        proxy = StdioServerParameters(
            command=self.program, args=args, env=self.env, cwd=self.folder
        )
        return Client(proxy, mode=mode, read_timeout_seconds=60)

    def ran(self):
        path = self.folder / "ran"
        return path.read_text("utf-8").splitlines() if path.exists() else []

    async def approve(self):
        holds = await until(lambda: self.lines("holds"))
        self.paraph("approve", holds[-1]["entry"], "--yes")

    def stages(self):
        calls = [it for it in self.lines("log") if it["op"] == "act" and "about" not in it]
        return [self.lines("show", it["entry"])[0]["stage"] for it in calls]


async def until(look):
    with anyio.fail_after(60):
        while not (found := look()):
            await anyio.sleep(0.02)
    return found


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def desk(world):
    desk = Desk(world)
    desk.paraph("policy", "apply", "-", stdin=POLICY)
    yield desk
    for server in desk.servers:
        server.kill()
        server.wait()
    desk.paraph("audit")


@both_eras
@pytest.mark.parametrize("transport", ["stdio", "sse", "json"])
async def test_calls_are_allowed_denied_and_held(desk, transport, mode):
    progress = []

    async def on_progress(done, total, message):
        progress.append((done, total))

    async with desk.client(transport, mode) as client, anyio.create_task_group() as tasks:
        assert len((await client.list_tools()).tools) == 6
        large = await client.call_tool("export", {"size": 800_000}, progress_callback=on_progress)
        assert large.content[0].text == "é" * 800_000
        assert progress == ([] if transport == "json" else [(1, 2)])
        assert not (await client.call_tool("find", {"region": "Zürich"})).is_error

        denied = await client.call_tool("wipe")
        assert denied.is_error and "call:desk/wipe" in denied.content[0].text

        tasks.start_soon(desk.approve)
        assert (await client.call_tool("close_ticket", {"id": 7})).content[0].text == "close 7"
    assert desk.ran() == ["find Zürich", "close 7"]
    assert desk.stages() == ["succeeded", "succeeded", "denied", "succeeded"]


@both_eras
@both_transports
async def test_a_client_that_gave_up_retries_and_the_call_runs_once(desk, transport, mode):
    async with desk.client(transport, mode) as client:
        await client.list_tools()
        with pytest.raises(MCPError):
            await client.call_tool("close_ticket", {"id": 7}, read_timeout_seconds=1)
        await client.call_tool("find", {"region": "a"})
        await desk.approve()
        await client.call_tool("find", {"region": "b"})
        assert desk.ran() == ["find a", "find b"]
        await client.call_tool("close_ticket", {"id": 7})
    assert desk.ran() == ["find a", "find b", "close 7"]


@both_eras
@both_transports
async def test_cancelling_a_running_call_reaches_the_server(desk, transport, mode):
    async with desk.client(transport, mode) as client:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(client.call_tool, "linger")
            await until(desk.ran)
            tasks.cancel_scope.cancel()
        await until(lambda: desk.ran() == ["linger", "cancelled"])
    assert desk.stages() == ["unknown"]


@both_transports
async def test_a_call_that_needs_input_takes_one_approval(desk, transport):
    async with desk.client(transport, "2026-07-28") as client, anyio.create_task_group() as tasks:
        tasks.start_soon(desk.approve)
        assert (await client.call_tool("confirm")).content[0].text == "confirm"
    assert desk.stages() == ["succeeded"]


async def test_https_is_used_only_with_a_trusted_certificate(desk):
    tls = [str(desk.folder / "cert.pem"), str(desk.folder / "key.pem")]
    for certificate, key in [(desk.folder / "other.pem", desk.folder / "other.key"), tls]:
        await anyio.run_process(
            ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=desk"]
            + ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
            + ["-out", certificate, "-keyout", key]
        )
    desk.env["SSL_CERT_FILE"] = str(desk.folder / "other.pem")
    answer = desk.paraph("mcp", "--name", "desk", "--upstream", desk.serve("sse", *tls), stdin=PING)
    assert "certificate" in json.loads(answer)["error"]["message"]

    desk.env["SSL_CERT_FILE"] = tls[0]
    async with desk.client("sse", "auto", *tls) as client:
        assert not (await client.call_tool("export", {"size": 1})).is_error


async def test_an_upstream_that_fails_is_named_in_the_answer(desk):
    words = ["mcp", "--name", "desk", "--upstream", desk.serve("sse")]
    assert "401 Unauthorized; give its credentials" in desk.paraph(*words, stdin=PING)
    desk.servers[0].kill()
    desk.servers[0].wait()
    answer = json.loads(desk.paraph(*words, stdin=PING))
    assert answer["id"] == 1 and "refused" in answer["error"]["message"]
