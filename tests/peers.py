"""Servers on loopback that stand beside the console: a proxy with TLS, and a webhook's receiver."""

import asyncio
import datetime
import queue
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def tls_context(folder, host):
    """Also writes the self-signed certificate to certificate.pem."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    name, day = x509.Name.from_rfc4514_string(f"CN={host}"), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False)
    pem, certificate, secret = (
        serialization.Encoding.PEM,
        folder / "certificate.pem",
        folder / "key",
    )
    certificate.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    form = serialization.PrivateFormat.PKCS8
    secret.write_bytes(key.private_bytes(pem, form, serialization.NoEncryption()))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, secret)
    return context


def tls_proxy(folder, target):
    """Passes TLS connections on to a port. Gives its own."""
    listener, context = socket.create_server(("127.0.0.1", 0)), tls_context(folder, "console.test")

    async def copy(reader, writer):
        try:
            while data := await reader.read(65536):
                writer.write(data)
        finally:
            writer.close()

    async def join(reader, writer):
        back, forth = await asyncio.open_connection("127.0.0.1", target)
        await asyncio.gather(copy(reader, forth), copy(back, writer), return_exceptions=True)

    async def serve():
        await (await asyncio.start_server(join, sock=listener, ssl=context)).serve_forever()

    threading.Thread(target=asyncio.run, args=[serve()], daemon=True).start()
    return listener.getsockname()[1]


class Receiver:
    """Answers with each of `statuses` in turn, and then with 200."""

    def __init__(self, statuses=(), context=None):
        received, statuses = queue.Queue(), iter(statuses)

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["content-length"])).decode()
                received.put((body, {name.lower(): it for name, it in self.headers.items()}))
                self.send_response(next(statuses, 200))
                self.send_header("location", "/elsewhere")
                self.end_headers()

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        self.url = f"http{'s' if context else ''}://localhost:{server.server_port}/token-in-path"
        self.received = received
        threading.Thread(target=server.serve_forever, daemon=True).start()

    def next(self):
        return self.received.get(timeout=30)
