"""An OpenID Connect issuer on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, rsa

AUDIENCE = "lakewarden"


def new_key(algorithm="RS256"):
    return ec.generate_private_key(ec.SECP256R1()) if algorithm == "ES256" else rsa.generate_private_key(65537, 2048)


class Issuer:
    """It publishes `configuration` and `published`, which a test may change."""

    def __init__(self):
        self.keys, self.published, self.fetches, self.is_down = {}, {}, 0, False
        issuer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                issuer.fetches += self.path == "/keys"
                documents = {
                    "/tenant/.well-known/openid-configuration": issuer.configuration,
                    "/keys": {"keys": list(issuer.published.values())},
                }
                self.send_response_only(503 if issuer.is_down else 200 if self.path in documents else 404)
                self.end_headers()
                self.wfile.write(json.dumps(documents.get(self.path)).encode())

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        origin = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{origin}/tenant"
        self.configuration = {"issuer": self.url, "jwks_uri": f"{origin}/keys"}
        self.add_key("first")
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add_key(self, key_id, algorithm="RS256", use="sig"):
        self.keys[key_id] = key = new_key(algorithm)
        public = jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True)
        self.published[key_id] = public | {"kid": key_id, "use": use}

    def token(self, key_id="first", algorithm="RS256", key=None, **claims):
        """A good one for ann, but for what is given. A claim that is None is left out."""
        good = {"iss": self.url, "aud": AUDIENCE, "exp": int(time.time()) + 600, "email": "ann@example.org"}
        good["email_verified"] = True
        claims = {name: value for name, value in (good | claims).items() if value is not None}
        key = None if algorithm == "none" else key or self.keys[key_id]
        return jwt.encode(claims, key, algorithm, headers={"kid": key_id})
