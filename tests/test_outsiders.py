"""Evidence against tools that are not ours: Go's sumdb, and OpenSSL as a timestamp authority."""

import http.server
import json
import os
import subprocess
import threading
import time
from pathlib import Path

import pytest
from caps import eventually
from protocol_client import Kernel

HERE = Path(__file__).parent

AUTHORITY = """
[tsa]
default_tsa = one
[one]
serial = serial
signer_cert = tsa.pem
signer_key = tsa.key
signer_digest = {digest}
default_policy = 1.2.3.4
digests = sha256
ess_cert_id_alg = sha256
clock_precision_digits = {digits}
accuracy = secs:1, millisecs:500, microsecs:100
ordering = yes
tsa_name = yes
"""


def test_gos_verifier_accepts_an_export_and_rejects_one_changed_byte(world, tmp_path):
    key = world.json("status")["key"]
    agent = world.identity("agent")
    kernel = Kernel(str(world.home / "kernel.sock"))
    for number in range(600):
        kernel.ask(agent, "record", {"kind": "note", "text": str(number)})
    kernel.close()
    world.run("export", "out")

    # Debian's package puts the library on this path.
    go = os.environ | {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOFLAGS": ""}
    verifier, out = tmp_path / "sumdb", world.app / "out"
    subprocess.run(["go", "build", "-o", verifier, HERE / "sumdb/main.go"], env=go, check=True)
    assert subprocess.check_output([verifier, key, out], text=True) == "606\n"
    for name in ["checkpoint", "tile/0/001", "tile/1/000.p/2", "tile/entries/002.p/94"]:
        sound = (out / name).read_bytes()
        (out / name).write_bytes(sound[:50] + bytes([sound[50] ^ 1]) + sound[51:])
        assert subprocess.run([verifier, key, out], capture_output=True).returncode == 1, name
        (out / name).write_bytes(sound)


def test_a_forged_allow_has_valid_hashes_and_fails_the_audit(world):
    example = Path(world.program).parent / "examples/forge_allow"
    forged = json.loads(subprocess.check_output([example, world.app / "out"], env=world.env))
    failed = world.json("audit", "out", "--key", forged["key"], status=1)
    assert failed["entry"] == forged["entry"]
    assert 'the log says "allow' in failed["error"]
    assert not world.home.exists()


def openssl(folder, words):
    return subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)


def make_root(folder, key="rsa:2048"):
    folder.mkdir()
    openssl(folder, f"req -x509 -newkey {key} -nodes -subj /CN=root -keyout root.key -out root.pem")
    return folder / "root.pem"


@pytest.fixture(
    params=[("rsa:2048", "sha512", 0), ("ec -pkeyopt ec_paramgen_curve:P-256", "sha256", 6)],
    ids=["rsa", "ecdsa-microseconds"],
)
def authority(request, tmp_path):
    (key, digest, digits), folder = request.param, tmp_path / "authority"
    root = make_root(folder, key)
    openssl(
        folder,
        f"req -x509 -newkey {key} -nodes -subj /CN=tsa -keyout tsa.key -out tsa.pem -CA root.pem "
        "-CAkey root.key -addext basicConstraints=critical,CA:FALSE "
        "-addext extendedKeyUsage=critical,timeStamping",
    )
    (folder / "tsa.cnf").write_text(AUTHORITY.format(digest=digest, digits=digits))
    (folder / "serial").write_text("01\n")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            (folder / "query").write_bytes(self.rfile.read(int(self.headers["Content-Length"])))
            reply = openssl(folder, "ts -reply -config tsa.cnf -queryfile query").stdout
            self.send_response(200)
            self.send_header("Content-Length", str(len(reply)))
            self.end_headers()
            self.wfile.write(reply)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", root
        server.shutdown()


def test_timestamps_are_gathered_carried_and_really_checked(world, authority, tmp_path):
    (url, root), stranger = authority, make_root(tmp_path / "stranger")
    unstamped = world.run("receipt", 0)
    assert (
        "certificate" in world.json("timestamp", "set", url, "--root", stranger, status=1)["error"]
    )
    world.run("timestamp", "set", url, "--root", root, "--every", "1s")
    entry = world.json("act", "read:./a")["entry"]
    reply = world.home / f"outsiders/timestamps/{entry + 1}.tsr"
    eventually(reply.exists)
    world.run("act", "read:./b")

    receipt = world.run("receipt", entry)
    said = world.run("verify", "-", "--timestamp-root", root, stdin=receipt)
    assert f"The first {entry + 1} entries existed by" in said
    world.run("verify", "-", "--timestamp-root", stranger, stdin=receipt, status=1)
    world.run("verify", "-", "--timestamp-root", root, stdin=unstamped, status=1)
    world.run("timestamp", "off")
    world.run("export", "out")
    world.run("audit", "out", "--timestamp-root", root)

    folder = world.app / "out/timestamps"
    openssl(folder, f"ts -verify -data {reply.stem}.checkpoint -in {reply.name} -CAfile {root}")
    sound, day = (
        reply.read_bytes(),
        time.strftime("%Y%m%d", time.gmtime(reply.stat().st_mtime)).encode(),
    )
    for forged, cause in [
        (sound.replace(day, b"20010101", 1), "signature"),
        (sound[:-20] + bytes(20), "signature"),
        ((folder / "6.tsr").read_bytes(), "something else"),
        (sound[:-1], "not an RFC 3161 reply"),
    ]:
        assert forged != sound
        (folder / reply.name).write_bytes(forged)
        assert cause in world.json("audit", "out", "--timestamp-root", root, status=1)["error"]


def test_a_restart_asks_for_no_timestamp_before_its_time(world, authority):
    url, root = authority
    serial, folder = root.parent / "serial", world.home / "outsiders/timestamps"
    world.run("timestamp", "set", url, "--root", root, "--every", "1h")
    asked, (first,) = serial.read_text(), folder.glob("*.tsr")
    world.run("stop")
    entry = world.json("act", "read:./a")["entry"]
    time.sleep(1.5)  # The kernel looks once a second.
    world.run("stop")
    assert serial.read_text() == asked

    os.utime(first, (0, time.time() - 3601))
    world.run("status")
    eventually((folder / f"{entry + 1}.tsr").exists)
