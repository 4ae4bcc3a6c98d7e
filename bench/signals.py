"""Times `paraph signal` beside the ITHURIEL reference, in one run, on loopback.

Both get the same envelopes, 1 KiB object, trust store, flags and load generator.
usage: signals.py PARAPH VERIFY_SPEED    (the release binary, and paraph-signal's example)
"""

import argparse
import contextlib
import json
import os
import selectors
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import ithuriel

SENDER, RECIPIENT = "agent:a@one.test", "agent:b@two.test"
HEAD = (
    b"POST /.well-known/ithuriel/v1 HTTP/1.0\r\n"
    b"Content-Type: application/ithuriel+json\r\nContent-Length: %d\r\n\r\n"
)
ROUNDS = 5
VERIFY_SECONDS = 1.0
DELIVERIES = 400


class Work:
    """The files that both programs are run on."""

    def __init__(self, folder: Path, reference: list[str]) -> None:
        self.folder = folder
        self.root = folder / "objects"
        self.root.mkdir()
        target = self.root / "plan"
        target.write_bytes(os.urandom(1024))
        private, self.public = ithuriel.generate_keypair(folder / "key")
        trust = str(folder / "trust.db")
        add = ["trust-add", "--store", trust, "--recipient", RECIPIENT, "--sender", SENDER]
        output([*reference, *add, "--public-key", str(self.public)])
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


def compare(
    name: str, target: int, ours: Callable[[], float], theirs: Callable[[], float], as_json: bool
) -> None:
    rounds = [(ours(), theirs()) for _ in range(ROUNDS)]
    mine, other = (statistics.median(rates) for rates in zip(*rounds, strict=True))
    if as_json:
        print(json.dumps({"name": name, "value": mine / other, "unit": "x", "target": target}))
    else:
        rates = f"{mine:,.0f}/s against {other:,.1f}/s"
        print(f"{name:<28} {mine / other:>10.2f} x      target {target}, {rates}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paraph", type=Path)
    parser.add_argument("verify_speed", type=Path)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    ours = [str(arguments.paraph.resolve()), "signal"]
    theirs = [sys.executable, "-m", "ithuriel.cli"]
    # Beside the binary, because the system's temporary folder may be in memory.
    with tempfile.TemporaryDirectory(dir=arguments.paraph.resolve().parent) as folder:
        os.environ.update(HOME=folder, PARAPH_HOME=f"{folder}/home")
        work = Work(Path(folder), theirs)
        speed = [arguments.verify_speed, VERIFY_SECONDS, work.public, work.root, *work.paths]
        compare(
            "signal_verify_over_peer",
            10,
            lambda: float(output([str(word) for word in speed])),
            lambda: reference_verifications(work),
            arguments.json,
        )
        compare(
            "signal_receive_over_peer",
            20,
            lambda: receptions(ours, work, 16),
            lambda: receptions(theirs, work, 16),
            arguments.json,
        )
        compare(
            "signal_command_over_peer",
            20,
            lambda: command_runs(ours, work),
            lambda: command_runs(theirs, work),
            arguments.json,
        )


if __name__ == "__main__":
    main()
