"""An HTTP proxy on loopback, in front of an S3 server, that is slow or faulty to order."""

import http.client
import random
import re
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Gateway(ThreadingHTTPServer):
    def __init__(self, target_port, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target_port, self.tls = target_port, tls
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.delay_s = self.throttled_share = 0
        self.is_down = False
        self.has_expired = lambda key: False
        self.loses_answer = lambda method, path: False
        self.keys, self.statuses, self.bytes_sent = set(), [], 0
        self.random = random.Random(0)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request, address):
        if not self.is_down:
            with self.tls.wrap_socket(request, server_side=True) if self.tls else request as connection:
                super().finish_request(connection, address)

    def handle_error(self, request, address):
        """Clients hang up."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        gateway, body = self.server, self.body()
        key = re.search(r"Credential=(\w+)", self.headers["Authorization"])[1]
        time.sleep(gateway.delay_s)
        if gateway.is_down:
            raise ConnectionResetError
        if gateway.random.random() < gateway.throttled_share:
            return self.refuse(503, "SlowDown")
        if gateway.has_expired(key):
            return self.refuse(400, "ExpiredToken")
        gateway.keys.add(key)
        server = http.client.HTTPConnection("127.0.0.1", gateway.target_port)
        server.request(self.command, self.path, body, dict(self.headers), encode_chunked=self.is_chunked)
        with server.getresponse() as response:
            content = response.read()
        server.close()
        if gateway.loses_answer(self.command, self.path):
            raise ConnectionResetError
        return self.answer(response.status, dict(response.headers), content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    @property
    def is_chunked(self):
        return self.headers["Transfer-Encoding"] == "chunked"

    def body(self):
        if not self.is_chunked:
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return chunks

    def refuse(self, status, code):
        self.answer(status, {}, f"<Error><Code>{code}</Code><Message>{code}</Message></Error>".encode())

    def answer(self, status, headers, content):
        content = content * (self.command != "HEAD")
        self.server.statuses.append(status)
        self.server.bytes_sent += len(content)
        headers.pop("Transfer-Encoding", None)
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(content)} | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
