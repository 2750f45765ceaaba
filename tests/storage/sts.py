"""A token service on loopback. Its keys come from MinIO, so they open the bucket."""

import re
import time
from datetime import UTC, datetime

from s3 import Minio, Proxy, Reply, Request

ROLE = "arn:aws:iam::123456789012:role/lake"
TRIES = 3


def failure(status: int, code: str) -> Reply:
    """In the form of STS, which is not that of S3."""
    body = f"<ErrorResponse><Error><Code>{code}</Code><Message>No keys.</Message></Error></ErrorResponse>".encode()
    return Reply(status, [("Content-Length", str(len(body)))], body)


REFUSAL = failure(403, "AccessDenied")
# What a second try may mend. With no reply, the connection is cut.
PASSING_FAULTS = {
    "500": failure(500, "InternalFailure"),
    "503": failure(503, "ServiceUnavailable"),
    "throttling": failure(400, "Throttling"),
    "cut": None,
}


class Sts(Proxy):
    """Answers with each of `faults` in turn, and then with keys, which it says last at most `longest` seconds."""

    def __init__(self, minio: Minio) -> None:
        super().__init__(minio.endpoint)
        self.faults: list[Reply | None] = []
        self.longest: int | None = None
        # When the keys with each id end, in Unix seconds.
        self.ends: dict[str, float] = {}
        self.answer = self._answer

    def _answer(self, request: Request) -> Reply | None:
        if self.faults:
            return self.faults.pop(0)
        reply = self.forward(request)
        assert reply and reply.status == 200, reply
        text = reply.body.decode()
        fields = dict(re.findall(r"<(AccessKeyId|Expiration)>([^<]+)", text))
        end = datetime.fromisoformat(fields["Expiration"]).timestamp()
        if self.longest is not None:
            end = min(end, int(time.time()) + self.longest)
        self.ends[fields["AccessKeyId"]] = end
        body = text.replace(fields["Expiration"], f"{datetime.fromtimestamp(end, UTC):%Y-%m-%dT%H:%M:%SZ}").encode()
        return Reply(200, [("Content-Length", str(len(body)))], body)
