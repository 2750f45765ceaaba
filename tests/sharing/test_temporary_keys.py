"""No URL promises to outlive the keys that signed it."""

import time
from datetime import datetime
from urllib.parse import parse_qsl, urlsplit

import pytest

from lake import credential
from partner import FORMS, actions_in, files_in, invite, path_of, run
from s3 import BUCKET, KEYS, Keys
from served import Served
from sts import ROLE, Sts

SHARE = """
CREATE STORAGE CREDENTIAL k {key}; CREATE EXTERNAL LOCATION l URL '{root}' WITH (STORAGE CREDENTIAL k);
CREATE TABLE t LOCATION '{root}/t' TBLPROPERTIES (delta.enableChangeDataFeed = true) AS SELECT id FROM range(2);
DELETE FROM t WHERE id = 0;
CREATE SHARE s; ALTER SHARE s ADD TABLE t AS s.t WITH HISTORY
"""


@pytest.fixture
def sts(minio):
    server = Sts(minio)
    yield server
    server.stop()


@pytest.fixture
def signers(tmp_path, name, sts):
    """Shares a table with a credential, checks each URL, and gives the ids of the keys that signed any."""

    def share(key, seconds):
        with Served(tmp_path, sharing_url_seconds=seconds) as server:
            run(server, SHARE.format(key=key, root=f"s3://{BUCKET}/{name}"))
            partner, found, before = invite(server, "r", "s"), set(), time.time()
            for form in FORMS:
                changes = partner.get(f"{path_of('s.s.t')}/changes", form, startingVersion=0)
                for reply in partner.query("s.s.t", form), changes:
                    files, promises = files_in(reply), promises_in(reply)
                    assert files
                    for file, promised in zip(files, promises, strict=True):
                        assert file.fetch().content.startswith(b"PAR1")
                        assert promised > before + seconds - 2
                        if not file.url.startswith(f"{server.url}/"):
                            signer, end = signature_of(file.url)
                            assert promised <= end
                            assert signer == KEYS.id or end <= sts.ends[signer], "the URL outlives its keys"
                            found.add(signer)
            return found

    return share


def promises_in(reply):
    """Each file's `expirationTimestamp`, in Unix seconds."""
    actions = (action for line in actions_in(reply) for action in line.values())
    return [action["expirationTimestamp"] / 1000 for action in actions if "expirationTimestamp" in action]


def signature_of(url):
    """The id of the keys that signed it, and when it says that it ends."""
    query = dict(parse_qsl(urlsplit(url).query))
    end = datetime.fromisoformat(query["X-Amz-Date"]).timestamp() + int(query["X-Amz-Expires"])
    return query["X-Amz-Credential"].partition("/")[0], end


@pytest.mark.parametrize(("seconds", "is_presigned"), [(900, True), (1_800, True), (1_801, False), (43_200, False)])
def test_a_role_signs_only_what_its_keys_outlast(minio, sts, signers, seconds, is_presigned):
    found = signers(credential(minio.endpoint, role_arn=ROLE, sts_endpoint=sts.endpoint), seconds)
    assert sts.ends and found == (set(sts.ends) if is_presigned else set())


def test_long_lived_keys_sign_the_longest_url(minio, signers):
    assert signers(credential(minio.endpoint), 43_200) == {KEYS.id}


def session(minio, sts):
    """Keys and their token, which end in two minutes."""
    granted = minio.client("sts").assume_role(RoleArn=ROLE, RoleSessionName="test")["Credentials"]
    sts.ends[granted["AccessKeyId"]] = time.time() + 120
    return Keys(granted["AccessKeyId"], granted["SecretAccessKey"]), granted["SessionToken"]


def test_a_session_token_signs_nothing(minio, sts, signers):
    keys, token = session(minio, sts)
    assert signers(credential(minio.endpoint, keys, session_token=token), 60) == set()


def test_a_role_whose_keys_are_granted_for_less_than_was_asked(minio, sts, signers):
    sts.longest = 900
    signers(credential(minio.endpoint, role_arn=ROLE, sts_endpoint=sts.endpoint), 1_800)


def test_a_session_token_in_the_machines_environment(minio, sts, signers, monkeypatch):
    keys, token = session(minio, sts)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys.id)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys.secret)
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    # A client that looks further for an identity asks the mock, and not the machine's metadata service.
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", sts.endpoint)
    signers(credential(minio.endpoint, None, use_machine_identity="true"), 300)
