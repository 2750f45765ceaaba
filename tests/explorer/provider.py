"""An OpenID Connect provider on loopback, with a sign-in page and the authorization code flow."""

import base64
import hashlib
import html
import json
import secrets
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from issuer import AUDIENCE, Issuer

CLIENT_SECRET = "known-only-to-the-server"
PEOPLE = ["ann@example.org", "stranger@example.org"]


class Provider(Issuer):
    """`asked` has the parameters of each visit to its page, and `exchanges` counts the calls for a token."""

    def __init__(self):
        super().__init__()
        self.asked, self.exchanges, self._codes = [], 0, {}
        provider = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.answer(200, "text/html", provider._page(dict(parse_qsl(urlsplit(self.path).query))))

            def do_POST(self):
                form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
                status, body = provider._exchange(form, self.headers["Authorization"])
                self.answer(status, "application/json", json.dumps(body))

            def answer(self, status, content_type, text):
                self.send_response_only(status)
                self.send_header("Content-Type", content_type)
                self.end_headers()
                self.wfile.write(text.encode())

        self._front = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.origin = f"http://127.0.0.1:{self._front.server_port}"
        self.configuration["authorization_endpoint"] = f"{self.origin}/authorize?tenant=acme"
        self.configuration["token_endpoint"] = f"{self.origin}/token"
        threading.Thread(target=self._front.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *_):
        self._front.shutdown()
        self._front.server_close()
        super().__exit__()

    def settings(self):
        names = {"ISSUER": self.url, "AUDIENCE": AUDIENCE, "CLIENT_ID": AUDIENCE, "CLIENT_SECRET": CLIENT_SECRET}
        return {f"LAKEWARDEN_OIDC_{name}": value for name, value in names.items()}

    def _page(self, asked):
        self.asked.append(asked)
        answers = {"Decline": {"error": "access_denied", "error_description": "<b>You said no</b>"}}
        for email in PEOPLE:
            answers[email] = {"code": secrets.token_urlsafe()}
            self._codes[answers[email]["code"]] = asked, email
        links = ['<link rel="icon" href="data:,">']
        for label, answer in answers.items():
            back = f"{asked['redirect_uri']}?{urlencode(answer | {'state': asked['state']})}"
            links.append(f'<p><a href="{html.escape(back)}">{label}</a>')
        return "".join(links)

    def _exchange(self, form, authorization):
        self.exchanges += 1
        asked, email = self._codes.pop(form.get("code"), (None, None))
        digest = hashlib.sha256(form.get("code_verifier", "").encode()).digest()
        if authorization != "Basic " + base64.b64encode(f"{AUDIENCE}:{CLIENT_SECRET}".encode()).decode():
            return 401, {"error": "invalid_client"}
        if (
            asked is None
            or form.get("grant_type") != "authorization_code"
            or form.get("redirect_uri") != asked["redirect_uri"]
            or base64.urlsafe_b64encode(digest).decode().rstrip("=") != asked["code_challenge"]
        ):
            return 400, {"error": "invalid_grant"}
        return 200, {"id_token": self.token(email=email), "access_token": "opaque", "token_type": "Bearer"}
