"""Bearer tokens of an identity provider."""

import base64
import hmac
import json
import time
from contextlib import contextmanager

import psycopg
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from http_sql import holder_of, sql, wait_until
from issuer import AUDIENCE, Issuer, new_key
from served import Served

ANN = "ann@example.org"
SHARED_SECRET = b"a secret that the whole world can read"


def encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


@contextmanager
def trusting(issuer, folder, **settings):
    with Served(folder, oidc_issuer=issuer.url, oidc_audience=AUDIENCE, **settings) as served:
        served.admin(f"CREATE USER `{ANN}`; CREATE USER `bob@example.org`; CREATE GROUP `staff@example.org`")
        yield served


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        issuer.add_key("curve", "ES256")
        issuer.add_key("for encryption", use="enc")
        issuer.published["shared"] = {"kty": "oct", "kid": "shared", "k": encoded(SHARED_SECRET)}
        issuer.published["unknown"] = {"kty": "of the future", "kid": "unknown"}
        yield issuer


@pytest.fixture(scope="module")
def server(issuer, tmp_path_factory):
    with trusting(issuer, tmp_path_factory.mktemp("oidc")) as served:
        yield served


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"key_id": "curve", "algorithm": "ES256"},
        {"aud": ["another", AUDIENCE]},
        {"email": "Ann@Example.org"},
        {"email_verified": "true"},
    ],
    ids=str,
)
def test_a_good_token_signs_in(server, issuer, given):
    assert holder_of(server, issuer.token(**given)) == ANN


def test_it_serves_on_the_other_ports_and_beside_tokens_of_the_home(server, issuer, monkeypatch):
    assert holder_of(server, server.token("admin")) == "admin"
    monkeypatch.setitem(server.tokens, ANN, issuer.token())
    with server.postgres(ANN) as postgres, server.flight(ANN) as flight, flight.cursor() as cursor:
        assert postgres.execute("SELECT current_user()").fetchone() == (ANN,)
        assert cursor.execute("SELECT current_user()").fetchone() == (ANN,)
    assert server.tokens[ANN].split(".")[2] not in server.log_file.read_text()


@pytest.mark.parametrize(
    "given",
    [
        {"aud": "another"},
        {"aud": None},
        {"iss": "another"},
        {"iss": None},
        {"exp": 1},
        {"exp": None},
        {"exp": "never"},
        {"nbf": 2**32},
        {"email": None},
        {"email": [ANN]},
        {"email": "stranger@example.org"},
        {"email": "staff@example.org"},
        {"email": "admin"},
        {"email_verified": None},
        {"email_verified": False},
        {"email_verified": "false"},
        {"algorithm": "none"},
        {"key_id": "for encryption"},
        {"key_id": "shared", "algorithm": "HS256", "key": SHARED_SECRET},
    ],
    ids=str,
)
def test_a_wrong_token_is_refused(server, issuer, given):
    assert holder_of(server, issuer.token(**given)) is None


def test_a_kelvin_sign_is_no_k_in_a_claim_or_a_postgres_user(server, issuer):
    kim, kelvin = "kim@example.org", "\N{KELVIN SIGN}im@example.org"
    server.admin(f"CREATE USER `{kim}`")
    assert [holder_of(server, issuer.token(email=name)) for name in [kim.upper(), kelvin]] == [kim, None]
    server.postgres(kim, user=kim.upper()).close()
    with pytest.raises(psycopg.OperationalError, match="not one of"):
        server.postgres(kim, user=kelvin)


def test_a_token_that_has_only_just_expired_is_refused(server, issuer):
    assert holder_of(server, issuer.token(exp=int(time.time()) - 1)) is None


def test_the_signature_must_be_the_issuers_and_cover_the_claims(server, issuer):
    assert holder_of(server, issuer.token(key=new_key())) is None
    header, claims, signature = issuer.token().split(".")
    other_claims = issuer.token(email="bob@example.org").split(".")[1]
    for token in [f"{header}.{other_claims}.{signature}", f"{header}.{claims}.", f"{header}.{claims}", "..", "x"]:
        assert holder_of(server, token) is None


def test_the_public_key_is_no_shared_secret(server, issuer):
    header = encoded(json.dumps({"alg": "HS256", "typ": "JWT", "kid": "first"}).encode())
    signed = f"{header}.{issuer.token().split('.')[1]}"
    for encoding in [Encoding.PEM, Encoding.DER]:
        for layout in [PublicFormat.SubjectPublicKeyInfo, PublicFormat.PKCS1]:
            secret = issuer.keys["first"].public_key().public_bytes(encoding, layout)
            assert holder_of(server, f"{signed}.{encoded(hmac.digest(secret, signed.encode(), 'sha256'))}") is None


def test_expiry_reaches_an_open_connection(server, issuer):
    server.token(ANN)
    token = issuer.token(exp=int(time.time()) + 5)
    with server.postgres(ANN, password=token) as connection:
        wait_until(lambda: holder_of(server, token) is None)
        with pytest.raises(psycopg.Error, match="expired"):
            connection.execute("SELECT 1")


def test_a_deactivated_user_is_refused(server, issuer):
    token = issuer.token(email="bob@example.org")
    assert holder_of(server, token) == "bob@example.org"
    sql(server, "admin", "ALTER USER `bob@example.org` DEACTIVATE")
    assert holder_of(server, token) is None


def test_unknown_keys_do_not_flood_the_issuer(server, issuer):
    tokens = [issuer.token(f"key {number}", key=issuer.keys["first"]) for number in range(30)]
    before, started = issuer.fetches, time.monotonic()
    assert {holder_of(server, token) for token in tokens} == {None}
    assert issuer.fetches - before <= 1 + time.monotonic() - started


def test_keys_rotate_and_outlast_an_outage(tmp_path):
    with Issuer() as issuer, trusting(issuer, tmp_path) as server:
        issuer.is_down = True
        assert holder_of(server, issuer.token()) is None
        issuer.is_down = False
        wait_until(lambda: holder_of(server, issuer.token()) == ANN)

        issuer.add_key("second")
        del issuer.published["first"]
        wait_until(lambda: holder_of(server, issuer.token("second")) == ANN)
        assert holder_of(server, issuer.token("first")) is None
        issuer.is_down = True
        assert holder_of(server, issuer.token("second")) == ANN


def test_the_claim_can_be_chosen_and_the_issuer_must_know_its_name(tmp_path):
    with Issuer() as issuer, trusting(issuer, tmp_path, oidc_claim="upn") as server:
        token = issuer.token(upn="bob@example.org", email_verified=None)
        issuer.configuration["issuer"] += "/other"
        assert holder_of(server, token) is None
        issuer.configuration["issuer"] = issuer.url
        wait_until(lambda: holder_of(server, token) == "bob@example.org")
        assert holder_of(server, issuer.token()) is None
        assert holder_of(server, issuer.token(upn="admin")) is None
