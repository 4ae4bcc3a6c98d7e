"""Runs `paraph signal` and the ITHURIEL reference side by side, in scratch folders."""

import contextlib
import hashlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time

import ithuriel
import pytest

BUILT = os.path.join(os.path.dirname(__file__), "../target/debug/paraph")
SENDER = "agent:zoë@one.test"
RECIPIENT = "agent:b+c@two.test"
DELIVERY = "/.well-known/ithuriel/v1"
RELAY = "/.well-known/ithuriel/relay/v1"
MEDIA_TYPE = "application/ithuriel+json"
PLAN = b"\xef\xbb\xbfShip it\r\n\x00\xff"

both_ways = pytest.mark.parametrize(
    ("near", "far"), [("paraph", "reference"), ("reference", "paraph")]
)


class Rig:
    """A folder with an object in it, from which either program can be run."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.processes = []
        self.before_start = None
        self.plan = folder / "work" / "the plan é.md"
        self.plan.parent.mkdir()
        self.plan.write_bytes(PLAN)
        self.env = {**os.environ, "HOME": str(folder), "PARAPH_HOME": str(folder / "home")}

    def command(self, program, *words, **flags):
        if program == "paraph":
            line = [os.path.abspath(os.environ.get("PARAPH_BIN", BUILT)), "signal"]
        else:
            line = [sys.executable, "-m", "ithuriel.cli"]
        line += map(str, words)
        for name, value in flags.items():
            flag = "--" + name.replace("_", "-")
            line += [flag] if value is True else [flag, str(value)]
        return line

    def call(self, program, *words, stdin=b"", **flags):
        line = self.command(program, *words, **flags)
        return subprocess.run(
            line,
            input=stdin,
            capture_output=True,
            cwd=self.folder,
            env=self.env,
            preexec_fn=self.before_start,
        )

    def run(self, program, *words, **flags):
        done = self.call(program, *words, **flags)
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout) if done.stdout else None

    def refusal(self, program, *words, **flags):
        done = self.call(program, *words, **flags)
        assert (done.returncode, done.stdout) == (2, b""), done.stderr.decode()
        error = json.loads(done.stderr)
        assert error["accepted"] is False
        assert program == "reference" or error["message"]
        return error["error"]

    def serve(self, program, *words, **flags):
        """Starts a server on loopback, and returns its origin once it listens."""
        with socket.socket() as reserved:
            # Held until the server listens, so that no other program is given this port.
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("127.0.0.1", 0))
            port = reserved.getsockname()[1]
            line = self.command(program, *words, port=port, rate_limit=0, **flags)
            process = subprocess.Popen(
                line,
                stdout=subprocess.DEVNULL,
                cwd=self.folder,
                env=self.env,
                preexec_fn=self.before_start,
            )
            self.processes.append(process)
            self.stack.callback(process.wait)
            self.stack.callback(process.kill)
            while process.poll() is None:
                with contextlib.suppress(ConnectionRefusedError):
                    socket.create_connection(("127.0.0.1", port)).close()
                    return f"http://127.0.0.1:{port}"
                time.sleep(0.02)
        raise AssertionError(f"{line} ended")

    def trust(self, program, key="k", store="trust.db", **flags):
        flags = {"recipient": RECIPIENT, "sender": SENDER, **flags}
        return self.run(program, "trust-add", store=store, public_key=f"{key}.public.json", **flags)

    def create(self, program, out="e.json", key="k", **flags):
        flags = {
            "sender": SENDER,
            "recipient": RECIPIENT,
            "object_id": 'plan "☃" \\ \u2028 🎉',
            "canonical": self.plan.as_uri(),
            **flags,
        }
        self.run(
            program, "create", private_key=f"{key}.private.pem", allow_file=True, out=out, **flags
        )
        return json.loads((self.folder / out).read_bytes())

    def receiving(self, **flags):
        return {"trust": "trust.db", "recipient": RECIPIENT, "file_root": "work", **flags}


@contextlib.contextmanager
def standalone(folder):
    with contextlib.ExitStack() as stack:
        yield Rig(folder, stack)
    assert not (folder / "home").exists(), "with its flags, a command needs no home"


def request(origin, path, body=None, **headers):
    """Returns the status and the JSON of one exchange."""
    connection = http.client.HTTPConnection(origin.removeprefix("http://"), timeout=60)
    with contextlib.closing(connection):
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, named)
        reply = connection.getresponse()
        return reply.status, json.loads(reply.read())


def start_relay(rig, program, uses=2):
    """Returns the origin of a relay with one mailbox. Its ticket is in PROGRAM.ticket."""
    mailbox = {"pull_token_sha256": hashlib.sha256(b"secret").hexdigest()}
    config = {"version": "ithuriel-relay-config/2", "mailboxes": {RECIPIENT: mailbox}}
    (rig.folder / "relay.json").write_text(json.dumps(config))
    (rig.folder / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    store = {"store": f"{program}.db", "recipient": RECIPIENT}
    rig.run(
        program, "relay-ticket-create", sender=SENDER, uses=uses, out=f"{program}.ticket", **store
    )
    return rig.serve(program, "relay-serve", config="relay.json", store=f"{program}.db")


def signed(rig, uri=None):
    """The bytes of a new envelope, signed by the reference's library."""
    envelope = ithuriel.create_signal(
        sender=SENDER,
        recipient=RECIPIENT,
        kind="handoff",
        object_id="plan",
        canonical_uri=uri or rig.plan.as_uri(),
        canonical_digest=ithuriel.digest_file(rig.plan),
        private_key=ithuriel.load_private(rig.folder / "k.private.pem"),
    )
    return envelope.dumps().encode()


def push(rig, origin, ticket="paraph.ticket"):
    """Leaves a new envelope at a relay."""
    token = json.loads((rig.folder / ticket).read_text())["token"]
    paid = {"Content_Type": MEDIA_TYPE, "Authorization": f"Ithuriel-Ticket {token}"}
    return request(origin, f"{RELAY}/envelopes", signed(rig), **paid)
