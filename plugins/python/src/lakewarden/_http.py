"""Requests to the one server that may see the token."""

import contextlib
import http.client
import json
import math
import posixpath
import re
from typing import NamedTuple
from urllib.parse import urlsplit


class Outage(Exception):
    """A failure that says nothing of the token or the request."""


class Answer(NamedTuple):
    status: int
    tag: str | None
    body: bytes


class Client:
    """Threads may share one. `url` is the module's, and the other endpoints lie beside it."""

    def __init__(self, url: str, token: str, timeout: float) -> None:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", url) or not parts.hostname:
            raise ValueError("url must be an http:// or https:// URL, in ASCII and without spaces")
        # http.client would quote a bad header in its error.
        if not re.fullmatch(r"[\w.~+/=-]+", token.strip(), re.ASCII):
            raise ValueError("token is empty, or has characters that no bearer token has")
        if not 0 < timeout < math.inf:
            raise ValueError("timeout must be finite and above 0")
        # Unlike urllib, it follows no redirect and uses no proxy, so the token goes to this host alone.
        self._kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        self._address = parts.hostname, self._kind.default_port if parts.port is None else parts.port
        self._module = parts._replace(scheme="", netloc="", fragment="").geturl()
        self._folder = posixpath.dirname(parts.path) or "/"
        self._token, self._timeout = token.strip(), timeout

    def get_module(self, tag: str | None) -> Answer:
        return self._exchange("GET", self._module, {"If-None-Match": tag} if tag else {}, None)

    def post(self, endpoint: str, body: object, workspace: str | None = None) -> Answer:
        headers: dict[str, str | bytes] = {"Content-Type": "application/json"}
        if workspace is not None:
            headers["x-lakewarden-workspace"] = workspace.encode()
        return self._exchange("POST", posixpath.join(self._folder, endpoint), headers, json.dumps(body).encode())

    def complaint(self, answer: Answer) -> str:
        """The status, with the message of a JSON error."""
        with contextlib.suppress(ValueError, RecursionError):
            match json.loads(answer.body):
                case {"message": str(message)}:
                    return f"status {answer.status}: {message.replace(self._token, '[token]')[:1000]}"
        return f"status {answer.status}"

    def _exchange(self, method: str, target: str, headers: dict[str, str | bytes], body: bytes | None) -> Answer:
        try:
            with contextlib.closing(self._kind(*self._address, timeout=self._timeout)) as connection:
                connection.request(method, target, body, {"Authorization": f"Bearer {self._token}", **headers})
                with connection.getresponse() as response:
                    answer = Answer(response.status, response.getheader("ETag"), _read(response))
        except OSError as error:
            raise Outage(f"is unreachable: {error}") from None
        except (http.client.HTTPException, ValueError) as error:
            # Its text can quote the reply, which can quote the token.
            raise Outage(f"gave a broken reply: {type(error).__name__}") from None
        if answer.status in (408, 429) or answer.status >= 500:
            raise Outage(f"answered with {self.complaint(answer)}")
        return answer


def _read(response: http.client.HTTPResponse) -> bytes:
    if response.status == 200:
        return response.read()
    # A refusal whose text breaks off must not pass for an outage.
    with contextlib.suppress(OSError, http.client.HTTPException, ValueError):
        return response.read(1 << 16)
    return b""
