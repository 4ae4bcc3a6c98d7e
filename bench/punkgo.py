"""PunkGo's daemon through its socket, and its hook. It checks no signatures."""

import json
import random
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import peers
from figures import Figure, Run, Words, crowd, medians, timer

KERNEL, JACK = "punkgo-kernel@0.5.1", "punkgo-jack@0.7.0"
# punkgo-jack contacts a timestamp service unless it is told not to.
OFFLINE = {"PUNKGO_TSA_ENABLED": "false"}
CALLS = count()


class Client:
    def __init__(self, connection: socket.socket) -> None:
        self.connection, self.replies = connection, connection.makefile("rb")

    def ask(self, kind: str, payload: dict[str, object]) -> Any:
        """Writers that collide are refused, so it backs off and asks again."""
        line = json.dumps({"request_id": "bench", "type": kind, "payload": payload}) + "\n"
        for attempt in range(500):
            self.connection.sendall(line.encode())
            reply = json.loads(self.replies.readline())
            if reply["status"] == "ok":
                return reply["payload"]
            time.sleep(random.uniform(1, 2 ** min(attempt + 1, 5)) / 1000)
        raise SystemExit(f"PunkGo answered {reply}")

    def submit(self, actor: str, action: str, target: str, **payload: object) -> None:
        request = {"actor_id": actor, "action_type": action, "target": target}
        self.ask("submit", {**request, "payload": payload})

    def enrol(self) -> None:
        """An agent, with a delegated budget for the workspace."""
        rights = {"target": "workspace/**", "actions": ["mutate"]}
        create = partial(self.submit, "root", "create", actor_id="agent")
        plenty = 10**9
        actor = {"actor_type": "agent", "purpose": "bench", "writable_targets": [rights]}
        create("ledger/actor", energy_balance=plenty, **actor)
        create("ledger/envelope", budget=plenty, targets=["workspace/**"], actions=["mutate"])

    def act(self, action: str = "mutate") -> None:
        self.submit("agent", action, f"workspace/src/file_{next(CALLS)}.rs", tool="Edit")


@contextmanager
def daemon(user_home: Path, clients: int = 1) -> Iterator[list[Client]]:
    """With a socket of its own, in a scratch `~`."""
    state = user_home / ".punkgo/state"
    state.mkdir(parents=True, exist_ok=True)
    (state.parent / "config.toml").write_text("[tsa]\nenabled = false\n")
    env, quiet = {"HOME": str(user_home), **OFFLINE}, subprocess.DEVNULL
    program = peers.from_crates("punkgo-kerneld", KERNEL)
    with ExitStack() as stack:
        process = stack.enter_context(
            subprocess.Popen([program], env=env, cwd=user_home, stdout=quiet, stderr=quiet)
        )
        address = state / f"daemon-{process.pid}.sock"
        stack.callback(address.unlink, missing_ok=True)
        stack.callback(process.kill)
        connections = [stack.enter_context(socket.socket(socket.AF_UNIX)) for _ in range(clients)]
        for connection in connections:
            while connection.connect_ex(str(address)):
                if process.poll() is not None:
                    raise SystemExit(f"{program} did not start")
                time.sleep(0.02)
        yield [Client(connection) for connection in connections]


@contextmanager
def hook(user_home: Path) -> Iterator[Words]:
    """Gives the command that a host runs."""
    jack = peers.from_crates("punkgo-jack", JACK)
    env = {"HOME": str(user_home), "PATH": "/usr/bin:/bin", **OFFLINE}
    with daemon(user_home):
        subprocess.run(
            [jack, "setup", "claude-code"], env=env, cwd=user_home, check=True, capture_output=True
        )
        yield [jack, "ingest", "--source", "claude-code", "--quiet"]
    if (user_home / ".punkgo/spillover.jsonl").exists():
        raise SystemExit("punkgo-jack missed its daemon")


def throughput(run: Run) -> Iterator[Figure]:
    with run.scratch() as folder, daemon(folder, clients=16) as clients:
        clients[0].enrol()
        rate, _ = crowd([client.act for client in clients], seconds=5)
    yield Figure("punkgo_throughput", rate, "/s")
    yield Figure("throughput_vs_punkgo", run.own["throughput_16_clients"].value / rate, "x", 30)


def proof(run: Run) -> Iterator[Figure]:
    def fill(folder: Path) -> None:
        with daemon(folder) as [client]:
            client.enrol()
            for _ in range(peers.ENTRIES):
                client.act("observe")

    def prove() -> None:
        entry = {"log_index": random.randrange(peers.ENTRIES), "tree_size": peers.ENTRIES}
        assert client.ask("read", {"kind": "audit_inclusion_proof", **entry})["proof"]

    with run.scratch() as folder:
        peers.copy_large_log("punkgo", fill, folder)
        with daemon(folder) as [client]:
            [micros] = (1e6 * each for each in medians({"proof": timer(prove)}, 15).values())
    yield Figure("punkgo_proof", micros, "µs")
    yield Figure("proof_vs_punkgo", micros / run.own["proof_at_100000"].value, "x", 1000)
