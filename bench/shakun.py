"""Shakun's daemon over HTTP, on SQLite: signed observations under one delegation."""

import hashlib
import http.client
import json
import secrets
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import peers
import shakun_kernel as shakun
from figures import Figure, Run, crowd
from shakun_kernel.daemon.delegation_wire import delegation_to_dict

PASSPHRASE, SCOPE = "bench", "shop"
SECONDS = 4
# Several times what it answers in that time.
SIGNED = 20_000


class Log:
    """A new log, with an owner's mission in progress and an agent that may work on it."""

    def __init__(self, folder: Path, observations: int = 0) -> None:
        files = {"sqlite_path": str(folder / "log.db"), "key_path": str(folder / "log.key")}
        kernel = shakun.create_shakun(storage="sqlite", passphrase=PASSPHRASE, **files)
        owner, self.agent = (shakun.generate_identity_keypair() for _ in range(2))
        root = shakun.CallerContext(kernel.genesis_identity())
        for new in owner, self.agent:
            name, key = new["identity_id"], new["public_key"]
            kernel.syscall_register_identity(name, key, "ed25519", caller=root)
        caller = shakun.CallerContext(owner["identity_id"])
        kernel.syscall_create_scope(SCOPE, caller=caller)
        mission = kernel.syscall_create_mission("bench", scope_id=SCOPE, caller=caller)
        self.place = {"scope_id": SCOPE, "mission_id": mission["mission_id"]}
        kernel.syscall_start_mission(mission["mission_id"], caller=caller)
        for number in range(observations):
            done = kernel.syscall_record_observation({"n": number}, caller=caller, **self.place)
            assert done["status"] == "ok", done
        # It has no public way to close.
        kernel._event_store.close()
        kernel._memory_store.close()
        now = datetime.now(UTC)
        parties = owner["identity_id"], self.agent["identity_id"]
        interval = now.isoformat(), (now + timedelta(hours=1)).isoformat()
        self.delegation = delegation_to_dict(
            shakun.create_delegation(*parties, SCOPE, owner["private_key_object"], *interval)
        )

    def request(self, number: int) -> bytes:
        members = {"observation": {"n": number}, "delegation": self.delegation, **self.place}
        body = json.dumps(members).encode()
        fields: dict[str, Any] = {
            "version": 1,
            "identity_id": self.agent["identity_id"],
            "operation": "record_observation",
            "timestamp": datetime.now(UTC).isoformat(),
            "nonce": secrets.token_hex(16),
            "body_sha256": hashlib.sha256(body).hexdigest(),
        }
        signed = json.dumps(fields, sort_keys=True, separators=(",", ":")).encode()
        fields["signature"] = self.agent["private_key_object"].sign(signed).hex()
        lines = [
            "POST /syscall HTTP/1.1\r\nhost: 127.0.0.1\r\ncontent-type: application/json",
            f"content-length: {len(body)}",
            *(f"shakun-{name.replace('_', '-')}: {value}" for name, value in fields.items()),
        ]
        return "\r\n".join([*lines, "", ""]).encode() + body


@contextmanager
def daemon(folder: Path) -> Iterator[tuple[str, int]]:
    """Gives its address once it answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        host, port = free.getsockname()
    flags = f"--key-path log.key --db log.db --passphrase {PASSPHRASE} --host {host} --port {port}"
    words, quiet = (
        [sys.executable, "-m", "shakun_kernel.daemon", *flags.split()],
        subprocess.DEVNULL,
    )
    env = {"HOME": str(folder)}
    with subprocess.Popen(words, cwd=folder, env=env, stdout=quiet, stderr=quiet) as process:
        try:
            while not is_healthy(host, port):
                if process.poll() is not None:
                    raise SystemExit("Shakun's daemon did not start")
                time.sleep(0.01)
            yield host, port
        finally:
            process.kill()


def is_healthy(host: str, port: int) -> bool:
    with closing(http.client.HTTPConnection(host, port)) as connection:
        try:
            connection.request("GET", "/health")
        except ConnectionRefusedError:
            return False
        return connection.getresponse().status == 200


def ask(connection: socket.socket, requests: list[bytes]) -> None:
    """By hand, since http.client would add its own 0.1 ms to the peer's time."""
    connection.sendall(requests.pop())
    reply = b""
    while not reply.endswith(b"}"):
        reply += (more := connection.recv(65536))
        assert more, reply
    assert b'"status":"ok"' in reply, reply


def load(run: Run, clients: int) -> tuple[float, float]:
    with run.scratch() as folder, ExitStack() as stack:
        log = Log(folder)
        address = stack.enter_context(daemon(folder))
        requests = [log.request(number) for number in range(SIGNED)]
        lines = [stack.enter_context(socket.create_connection(address)) for _ in range(clients)]
        askers = [partial(ask, line, requests) for line in lines]
        crowd(askers, seconds=0.5)
        return crowd(askers, SECONDS)


def throughput(run: Run) -> Iterator[Figure]:
    rate, _ = load(run, clients=16)
    yield Figure("shakun_throughput", rate, "/s")
    yield Figure("throughput_vs_shakun", run.own["throughput_16_clients"].value / rate, "x", 30)


def latency(run: Run) -> Iterator[Figure]:
    micros = 1e6 * load(run, clients=1)[1]
    yield Figure("shakun_latency", micros, "µs")
    yield Figure("latency_vs_shakun", micros / run.own["latency"].value, "x", 3)


def start(run: Run) -> Iterator[Figure]:
    def restart() -> float:
        started = time.perf_counter()
        with daemon(folder):
            return time.perf_counter() - started

    with run.scratch() as folder:
        peers.copy_large_log("shakun", partial(Log, observations=peers.ENTRIES), folder)
        seconds = statistics.median(restart() for _ in range(3))
    yield Figure("shakun_start", seconds, "s")
    yield Figure("start_vs_shakun", seconds / run.own["start_at_100000"].value, "x", 25)
