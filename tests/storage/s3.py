"""An S3 server on loopback, and a proxy that puts faults in front of a store."""

import http.client
import os
import socket
import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import boto3

HOST = "127.0.0.1"
BUCKET = "lake"
REGION = "us-east-1"


@dataclass(frozen=True)
class Keys:
    id: str
    secret: str


KEYS = Keys("AKIAFIRSTTESTKEY0001", "firstSecretOfTheStorageSuite000000000001")
OTHER_KEYS = Keys("AKIAOTHERTESTKEY0002", "otherSecretOfTheStorageSuite000000000002")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


class Minio:
    url = f"s3://{BUCKET}"

    def __init__(self, program: str, folder: Path) -> None:
        self._program, self._folder = program, folder
        self.port = free_port()
        self.endpoint = f"http://{HOST}:{self.port}"
        self.start(KEYS)
        try:
            self.client().create_bucket(Bucket=BUCKET)
        except BaseException:
            self.stop()
            raise

    def start(self, keys: Keys) -> None:
        """After `stop`, it comes back with the same port and objects, and knows only these keys."""
        self.keys = keys
        settings = {
            "HOME": str(self._folder),
            "PATH": os.environ["PATH"],
            "MINIO_ROOT_USER": keys.id,
            "MINIO_ROOT_PASSWORD": keys.secret,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            # Otherwise it refuses a folder on the root disk, and sets much memory aside.
            "MINIO_CI_CD": "on",
        }
        command = [self._program, "server", "--quiet", "--address", f"{HOST}:{self.port}", str(self._folder / "data")]
        log = self._folder / "minio.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(command, env=settings, stdout=output, stderr=output)
        deadline = time.monotonic() + 60
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"MinIO did not start: {log.read_text()}")
            time.sleep(0.05)

    def _is_ready(self) -> bool:
        connection = http.client.HTTPConnection(HOST, self.port, timeout=5)
        try:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    def client(self, service: str = "s3") -> Any:
        return boto3.client(
            service,
            endpoint_url=self.endpoint,
            region_name=REGION,
            aws_access_key_id=self.keys.id,
            aws_secret_access_key=self.keys.secret,
        )

    def put(self, key: str, content: bytes) -> None:
        self.client().put_object(Bucket=BUCKET, Key=key, Body=content)

    def keys_under(self, prefix: str) -> list[str]:
        pages = self.client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", [])]

    def delta_options(self) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": self.keys.id,
            "AWS_SECRET_ACCESS_KEY": self.keys.secret,
            "AWS_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
        }


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    # With lower-case names.
    headers: dict[str, str]
    body: bytes

    @property
    def is_commit(self) -> bool:
        is_log_entry = "/_delta_log/" in self.path and self.path.endswith(".json")
        return self.method == "PUT" and is_log_entry and self.headers.get("if-none-match") == "*"


@dataclass(frozen=True)
class Reply:
    status: int
    headers: list[tuple[str, str]]
    body: bytes

    @staticmethod
    def error(status: int, code: str, message: str = "") -> "Reply":
        body = f"<Error><Code>{code}</Code><Message>{message}</Message></Error>".encode()
        return Reply(status, [("Content-Length", str(len(body)))], body)


class Proxy:
    """Passes each request to `answer`, which a test may replace. With no reply, the connection is cut."""

    def __init__(self, endpoint: str) -> None:
        target = urlsplit(endpoint)
        self._port = target.port
        self.answer: Callable[[Request], Reply | None] = self.forward
        self.seen: list[tuple[Request, Reply | None]] = []
        proxy = self

        class Handler(BaseHTTPRequestHandler):
            def serve(self) -> None:
                headers = {name.lower(): value for name, value in self.headers.items()}
                body = self.rfile.read(int(headers.get("content-length", 0)))
                request = Request(self.command, self.path, headers, body)
                reply = proxy.answer(request)
                proxy.seen.append((request, reply))
                if reply is not None:
                    self.send_response_only(reply.status)
                    for name, value in [*reply.headers, ("Connection", "close")]:
                        self.send_header(name, value)
                    # The client may hang up once it has what it wants.
                    with suppress(ConnectionError):
                        self.end_headers()
                        self.wfile.write(reply.body)

            do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

        self._server = ThreadingHTTPServer((HOST, 0), Handler)
        self.endpoint = f"http://{HOST}:{self._server.server_port}{target.path}"
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def forward(self, request: Request) -> Reply | None:
        """The Host header stays, since it is signed."""
        connection = http.client.HTTPConnection(HOST, self._port, timeout=60)
        try:
            connection.request(request.method, request.path, request.body, request.headers)
            reply = connection.getresponse()
            headers = [
                pair for pair in reply.getheaders() if pair[0].lower() not in ("connection", "transfer-encoding")
            ]
            return Reply(reply.status, headers, reply.read())
        except (OSError, http.client.HTTPException):
            return None
        finally:
            connection.close()

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
