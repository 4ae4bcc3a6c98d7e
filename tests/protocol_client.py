"""A paraph client written from docs/protocol.md alone, to show that the page is enough."""

import base64
import hashlib
import http.client
import json
import os
import socket
import time
from typing import Any

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey


def b64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def sha256(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def lines(*parts: object) -> bytes:
    return "".join(f"{part}\n" for part in parts if part is not None).encode()


def origin_of(owner_key: bytes, log_key: bytes) -> str:
    return "paraph/" + sha256(owner_key + log_key)[:16].hex()


def verifier_key(origin: str, log_key: bytes) -> str:
    key_id = sha256(origin.encode() + b"\n\x01" + log_key)[:4].hex()
    return "+".join([origin, key_id, b64(b"\x01" + log_key)])


def signed_lines(origin: str, header: dict[str, Any]) -> bytes:
    fields = ["identity", "key", "op", "time", "nonce", "body", "seen"]
    return lines("paraph/1 request", origin, *(header.get(field) for field in fields))


def authorization(header: dict[str, Any]) -> str:
    fields = ["identity", "key", "time", "nonce", "signature", "seen"]
    return " ".join(["Paraph", *(str(header[field]) for field in fields if header.get(field))])


class Identity:
    def __init__(self, name: str, seed: bytes, log: str) -> None:
        self.name, self.log, self.origin = name, log, log.split("+")[0]
        self.secret = Ed25519PrivateKey.from_private_bytes(seed)
        self.key = self.secret.public_key().public_bytes_raw()

    def sign(self, op: str, body: bytes, **given: Any) -> dict[str, Any]:
        header = {
            "identity": self.name,
            "key": b64(self.key),
            "op": op,
            "time": int(time.time() * 1000),
            "nonce": os.urandom(16).hex(),
            "body": sha256(body).hex(),
        } | given
        return header | {"signature": b64(self.secret.sign(signed_lines(self.origin, header)))}

    def proof(self) -> str:
        return b64(self.secret.sign(lines("paraph/1 key", self.origin, self.name, b64(self.key))))


class Kernel(http.client.HTTPConnection):
    def __init__(self, path: str) -> None:
        super().__init__("localhost")
        self.path = path

    def connect(self) -> None:
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self.path)

    def post(self, header: dict[str, Any], body: bytes) -> tuple[int, Any]:
        self.request("POST", f"/v1/{header['op']}", body, {"Authorization": authorization(header)})
        reply = self.getresponse()
        self.time = int(reply.headers["paraph-time"])
        return reply.status, json.load(reply)

    def ask(self, who: Identity, op: str, body: object, **given: Any) -> Any:
        data = json.dumps(body).encode()
        status, reply = self.post(who.sign(op, data, **given), data)
        if status != 200:
            raise RuntimeError(f"{status}: {reply}")
        return reply

    def ask_as_human(self, who: Identity, op: str, body: object) -> Any:
        size, root = open_checkpoint(self.ask(who, "query", {"status": {}})["checkpoint"], who.log)
        return self.ask(who, op, body, seen=f"{size}:{root.hex()}")


def log_key_of(log: str) -> Ed25519PublicKey:
    return Ed25519PublicKey.from_public_bytes(base64.b64decode(log.split("+", 2)[2])[1:])


def open_checkpoint(note: str, log: str) -> tuple[int, bytes]:
    text, signatures = note.split("\n\n")
    signature = base64.b64decode(signatures.splitlines()[0].split(" ")[2])
    log_key_of(log).verify(signature[4:], f"{text}\n".encode())
    _, size, root = text.split("\n")
    return int(size), base64.b64decode(root)


def root_from_proof(leaf: str, index: int, size: int, proof: list[str]) -> bytes:
    node, last = sha256(b"\x00" + leaf.encode()), size - 1
    for sibling in map(bytes.fromhex, proof):
        if index % 2 == 1 or index == last:
            node = sha256(b"\x01" + sibling + node)
            while index % 2 == 0 and index != 0:
                index, last = index // 2, last // 2
        else:
            node = sha256(b"\x01" + node + sibling)
        index, last = index // 2, last // 2
    return node if last == 0 else b""


def verify(receipt: dict[str, Any], log: str) -> list[dict[str, Any]]:
    """Steps 1 to 4 of the page. Gives the leaves, or raises."""
    origin, leaves = log.split("+")[0], []
    size, root = open_checkpoint(receipt["checkpoint"], log)
    for item in receipt["entries"]:
        leaf = json.loads(item["leaf"])
        if root_from_proof(item["leaf"], leaf["entry"], size, item["proof"]) != root:
            raise ValueError("not included")
        if header := leaf.get("request"):
            if sha256(item["body"].encode()).hex() != header["body"]:
                raise ValueError("another body")
            key = Ed25519PublicKey.from_public_bytes(base64.b64decode(header["key"]))
            key.verify(base64.b64decode(header["signature"]), signed_lines(origin, header))
        leaves.append(leaf)
    numbers = ", ".join(str(leaf["entry"]) for leaf in leaves)
    checkpoint = sha256(receipt["checkpoint"].encode()).hex()
    listed = lines("paraph/1 receipt", checkpoint, receipt["entry"], numbers)
    log_key_of(log).verify(base64.b64decode(receipt["signature"]), listed)
    owner_key = base64.b64decode(leaves[0]["request"]["key"])
    if leaves[0]["entry"] or origin_of(owner_key, log_key_of(log).public_bytes_raw()) != origin:
        raise ValueError("another log")
    return leaves
