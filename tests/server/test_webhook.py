"""The webhook for access requests."""

import hashlib
import hmac
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from http_sql import sql, wait_until
from served import Served

SECRET = "the-webhooks-secret"
WORLD = "CREATE USER carl; GRANT BROWSE ON CATALOG main TO carl; CREATE TABLE pay (n INT)"


@pytest.fixture
def receiver():
    """It fails its first request."""
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append((self.rfile.read(int(self.headers["Content-Length"])), self.headers["x-lakewarden-signature"]))
            self.send_response_only(200 if len(posts) > 1 else 500)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/hook", posts
        server.shutdown()


def test_a_request_and_its_answer_arrive_signed_and_after_a_failure(tmp_path, receiver):
    url, posts = receiver
    with Served(tmp_path, request_webhook_url=url, webhook_secret=SECRET) as server:
        server.admin(WORLD)
        sql(server, "carl", "REQUEST SELECT ON pay FOR 7 DAYS COMMENT '<!channel> quarter end'")
        wait_until(lambda: len(posts) == 2)
        sql(server, "admin", "APPROVE ACCESS REQUEST 1")
        wait_until(lambda: len(posts) == 3)
    events = [json.loads(body) for body, _ in posts]
    assert [(event["status"], event["answered_by"]) for event in events] == [("OPEN", "")] * 2 + [("APPROVED", "admin")]
    assert events[0]["text"] == "Access request 1 is open: `carl` asks for SELECT on `main.default.pay`."
    assert (events[0]["comment"], events[0]["owner"]) == ("<!channel> quarter end", "admin")
    for body, signature in posts:
        assert signature == "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
