"""A proxy on loopback that keeps every reply which a server sends through it."""

import http.client
import threading
from collections import namedtuple
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Exchange = namedtuple("Exchange", "method path status headers body")


class Relay(BaseHTTPRequestHandler):
    def relay(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with closing(http.client.HTTPConnection("127.0.0.1", self.server.target, timeout=120)) as connection:
            # The header Host stays, since a signature covers it.
            connection.request(self.command, self.path, body or None, dict(self.headers))
            reply = connection.getresponse()
            exchange = Exchange(self.command, self.path, reply.status, reply.getheaders(), reply.read())
        self.server.exchanges.append(exchange)
        self.send_response_only(exchange.status)
        for name, value in exchange.headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.send_header("Connection", "close")
        self.end_headers()
        self.wfile.write(exchange.body)

    do_GET = do_HEAD = do_POST = relay


class RecordingProxy(ThreadingHTTPServer):
    def __init__(self, server):
        super().__init__(("127.0.0.1", 0), Relay)
        self.target, self.exchanges = server.ports["http"], []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
