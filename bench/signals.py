"""Times `paraph signal` beside the ITHURIEL reference, in one run, on loopback.

Both get the same envelopes, 1 KiB object, trust store, flags and load generator.
"""

import contextlib
import json
import os
import selectors
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import ithuriel
from figures import Figure, Run, medians

SENDER, RECIPIENT = "agent:a@one.test", "agent:b@two.test"
HEAD = (
    b"POST /.well-known/ithuriel/v1 HTTP/1.0\r\n"
    b"Content-Type: application/ithuriel+json\r\nContent-Length: %d\r\n\r\n"
)
ROUNDS = 5
VERIFY_SECONDS = 1.0
DELIVERIES = 400
REFERENCE = [sys.executable, "-m", "ithuriel.cli"]


class Work:
    """The files that both programs are run on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder / "objects"
        self.root.mkdir()
        target = self.root / "plan"
        target.write_bytes(os.urandom(1024))
        private, self.public = ithuriel.generate_keypair(folder / "key")
        trust = str(folder / "trust.db")
        add = ["trust-add", "--store", trust, "--recipient", RECIPIENT, "--sender", SENDER]
        output([*REFERENCE, *add, "--public-key", str(self.public)])
        self.flags = ["--trust", trust, "--recipient", RECIPIENT, "--file-root", str(self.root)]
        self.envelopes = [
            ithuriel.create_signal(
                sender=SENDER,
                recipient=RECIPIENT,
                kind="handoff",
                object_id="plan",
                canonical_uri=target.as_uri(),
                canonical_digest=ithuriel.digest_file(target),
                private_key=ithuriel.load_private(private),
                ttl_seconds=3600,
            )
            for _ in range(DELIVERIES)
        ]
        self.paths = [str(folder / f"{number}.json") for number in range(200)]
        for path, envelope in zip(self.paths, self.envelopes, strict=False):
            envelope.dump(Path(path))


def output(line: list[str]) -> bytes:
    return subprocess.run(line, check=True, stdout=subprocess.PIPE).stdout


def reference_verifications(work: Work) -> float:
    resolvers = ithuriel.ResolverRegistry()
    resolvers.register("file", ithuriel.restricted_file_resolver([work.root]))
    trust = ithuriel.MappingTrustStore({SENDER: json.loads(work.public.read_text())})
    policy = ithuriel.VerificationPolicy(expected_recipient=RECIPIENT)
    count, start = 0, time.perf_counter()
    while time.perf_counter() - start < VERIFY_SECONDS:
        envelope = work.envelopes[count % len(work.paths)]
        ithuriel.verify_signal(envelope, trust=trust, policy=policy, resolvers=resolvers)
        count += 1
    return count / (time.perf_counter() - start)


def command_runs(program: list[str], work: Work) -> float:
    start = time.perf_counter()
    for path in work.paths[:10]:
        output([*program, "verify", path, *work.flags])
    return 10 / (time.perf_counter() - start)


@contextlib.contextmanager
def server(line: list[str]) -> Iterator[tuple[str, int]]:
    """Runs a receiver, and at the end kills it with no chance to tidy up."""
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        address = reserved.getsockname()
        line = [*line, "--port", str(address[1]), "--rate-limit", "0"]
        with subprocess.Popen(line, stdout=subprocess.DEVNULL) as process:
            try:
                while process.poll() is None:
                    with contextlib.suppress(ConnectionRefusedError):
                        socket.create_connection(address).close()
                        break
                    time.sleep(0.02)
                yield address
            finally:
                process.kill()


def load(address: tuple[str, int], requests: list[bytes], clients: int) -> int:
    """Plays `clients` independent clients from one thread, and counts the signals accepted."""
    accepted, waiting = 0, list(requests)
    with selectors.DefaultSelector() as selector:

        def send(connection: socket.socket, request: bytes) -> None:
            try:
                connection.send(request)
                selector.register(connection, selectors.EVENT_READ, (connection, None))
            except BlockingIOError:
                # The server's backlog is full. That must not hold up the other clients.
                selector.register(connection, selectors.EVENT_WRITE, (connection, request))

        while waiting or selector.get_map():
            while waiting and len(selector.get_map()) < clients:
                connection = socket.socket()
                connection.setblocking(False)
                connection.connect_ex(address)
                send(connection, waiting.pop())
            for key, _ in selector.select():
                connection, unsent = key.data
                selector.unregister(connection)
                if unsent:
                    send(connection, unsent)
                    continue
                with connection, contextlib.suppress(ConnectionResetError):
                    connection.setblocking(True)
                    accepted += b'"status":"accepted"' in connection.recv(4096, socket.MSG_WAITALL)
    return accepted


def receptions(program: list[str], work: Work, clients: int) -> float:
    inbox = ["--inbox", tempfile.mkdtemp(dir=work.folder)]
    bodies = (envelope.dumps().encode() for envelope in work.envelopes)
    requests = [HEAD % len(body) + body for body in bodies]
    with server([*program, "serve", *inbox, *work.flags]) as address:
        start = time.perf_counter()
        accepted = load(address, requests, clients)
        elapsed = time.perf_counter() - start
    kept = len(json.loads(output([*program, "inbox", *inbox, "--limit", str(DELIVERIES)])))
    if kept < accepted:
        sys.exit(f"{program} accepted {accepted} signals and kept {kept}")
    if accepted < DELIVERIES:
        print(f"{program} accepted only {accepted} of {DELIVERIES}", file=sys.stderr)
    return accepted / elapsed


def compare(name: str, target: int, rates: Mapping[str, Callable[[], float]]) -> Iterator[Figure]:
    ours, theirs = medians(rates, ROUNDS).values()
    yield Figure(f"signal_{name}", ours, "/s")
    yield Figure(f"ithuriel_{name}", theirs, "/s")
    yield Figure(f"signal_{name}_vs_ithuriel", ours / theirs, "x", target)


def receive(run: Run) -> Iterator[Figure]:
    with run.scratch() as folder:
        work = Work(folder)
        rates = {
            "ours": lambda: receptions([str(run.paraph), "signal"], work, 16),
            "theirs": lambda: receptions(REFERENCE, work, 16),
        }
        yield from compare("receive", 20, rates)


def verify(run: Run) -> Iterator[Figure]:
    with run.scratch() as folder:
        work = Work(folder)
        speed = [run.built / "paraph-bench-signal", VERIFY_SECONDS, work.public, work.root]
        in_process = {
            "ours": lambda: float(output([*map(str, speed), *work.paths])),
            "theirs": lambda: reference_verifications(work),
        }
        yield from compare("verify", 10, in_process)
        as_commands = {
            "ours": lambda: command_runs([str(run.paraph), "signal"], work),
            "theirs": lambda: command_runs(REFERENCE, work),
        }
        yield from compare("command", 20, as_commands)
