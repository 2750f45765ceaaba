"""The real server, and one that does as a test says."""

import json
import os
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

import pyarrow as pa
import pytest

from lakewarden import Policy

ROUTE = "/api/lakewarden/v1/policy.wasm"


class Lakewarden:
    def __init__(self, folder: Path) -> None:
        self.command = [os.environ["LAKEWARDEN"], "--home", str(folder / "home")]
        self.environment = {key: value for key, value in os.environ.items() if not key.startswith("LAKEWARDEN_")}
        self.log = folder / "server.log"
        with self.log.open("w") as log:
            serve = ["serve", "--http", "127.0.0.1:0", "--flight", "off", "--postgres", "off"]
            self.process = subprocess.Popen([*self.command, *serve], env=self.environment, stderr=log)

    def url(self) -> str:
        while self.process.poll() is None:
            for line in self.log.read_text().split("\n")[:-1]:
                if '"listening"' in line:
                    return f"http://{json.loads(line)['address']}{ROUTE}"
            time.sleep(0.05)
        pytest.fail(self.log.read_text())

    def run(self, *arguments: str) -> str:
        return subprocess.check_output([*self.command, *arguments], env=self.environment).decode()

    def sql(self, script: str) -> str:
        return self.run("sql", "--format", "json", script)

    def stop(self) -> None:
        self.process.kill()
        self.process.wait()


class Mock:
    def __init__(self) -> None:
        self.module = b""
        self.statuses: dict[str, int] = {}
        """By endpoint, where it is not 200."""
        self.streams: dict[str, bytes] = {}
        """By query."""
        self.reports: list[list[dict[str, Any]]] = []
        """Those of each request that was accepted."""
        self.fetches: list[tuple[str, str | None]] = []
        """Each query, with its workspace."""
        self.requests: list[str] = []
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                endpoint = self.path.removeprefix("/api/lakewarden/v1/").split("?")[0]
                request = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
                assert self.headers["Authorization"] == "Bearer secret"
                status, body = mock.answer(endpoint, request, self.headers["x-lakewarden-workspace"])
                self.wfile.write(b"HTTP/1.0 %d \r\n\r\n%b" % (status, body))

            do_POST = do_GET

        self._server = HTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def answer(self, endpoint: str, request: Any, workspace: str | None) -> tuple[int, bytes]:
        self.requests.append(endpoint)
        if endpoint in self.statuses:
            return self.statuses[endpoint], b'{"error_code": "X", "message": "not for secret"}'
        if endpoint == "decisions":
            self.reports.append(request["decisions"])
            return 200, b"{}"
        if endpoint == "rows":
            self.fetches.append((request["query"], workspace))
            return (200, self.streams[request["query"]]) if request["query"] in self.streams else (403, b"")
        return 200, self.module

    def offer(self, query: str, rows: Any) -> None:
        for text, table in (query, rows), (f"SELECT * FROM ({query}) AS fetched LIMIT 0", rows[:0]):
            sink = pa.BufferOutputStream()
            with pa.ipc.new_stream(sink, table.schema) as writer:
                writer.write_table(table)
            self.streams[text] = sink.getvalue().to_pybytes()

    def policy(self, **options: Any) -> Policy:
        url = f"http://127.0.0.1:{self._server.server_port}{ROUTE}?catalog=main"
        return Policy.from_server(url, token="secret", **options)

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
