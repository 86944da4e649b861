"""A proxy on loopback that ends TLS and serves a dashboard under a path prefix, as a hub's would."""

import re
import select
import socket
import socketserver
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress

PREFIX = b"/team/monitor"


def _forward(client, port):
    head = b""
    while b"\r\n\r\n" not in head:
        if not (received := client.recv(65536)):
            return
        head += received
    line, _, rest = head.partition(b"\r\n")
    if PREFIX not in line:
        client.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")
        return
    # One request for each connection, so that only its first line needs rewriting.
    rest = re.sub(rb"(?i)connection: keep-alive", b"Connection: close", rest, count=1)
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.sendall(line.replace(PREFIX, b"", 1) + b"\r\nX-Forwarded-Proto: https\r\n" + rest)
        while True:
            for source in [client] if client.pending() else select.select([client, server], [], [])[0]:
                if not (data := source.recv(65536)):
                    return
                (server if source is client else client).sendall(data)


@contextmanager
def tls_proxy(port, folder):
    """Gives the dashboard's address through the proxy."""
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=localhost"]
    subprocess.run(
        ["openssl", *request, "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), context.wrap_socket(self.request, server_side=True) as client:
                _forward(client, port)

    class Proxy(socketserver.ThreadingTCPServer):
        daemon_threads = True
        request_queue_size = 64

    with Proxy(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"https://localhost:{proxy.server_address[1]}{PREFIX.decode()}/"
        finally:
            proxy.shutdown()
