"""The recipient's side, against a provider that is slow to give, or broken."""

import json

import pytest

from deletion_vectors import lines, parquet, schema_string
from mock_provider import (
    FILES,
    HEAD,
    METADATA,
    ROWS,
    SHARES,
    TABLES,
    TOKEN,
    MockProvider,
    Reply,
    error,
    ranged,
    stream,
)
from partner import CAPABILITIES, refusal, run, select

EVERYTHING = "SELECT * FROM mocked.s.t"
WITH_END = {CAPABILITIES: "responseformat=parquet;includeendstreamaction=true"}


def take(taker, mock, name):
    provider = f"CREATE PROVIDER {name} USING PROFILE '{json.dumps(mock.profile)}'"
    run(taker, f"{provider}; CREATE CATALOG {name} USING SHARE {name}.stock")


@pytest.fixture(scope="module")
def running_mock(taker):
    with MockProvider() as mock:
        take(taker, mock, "mocked")
        yield mock


@pytest.fixture
def mock(running_mock):
    running_mock.faults.clear()
    running_mock.seen.clear()
    return running_mock


def assert_fails(taker, script=EVERYTHING, fault=None):
    message = refusal(taker, script)
    expected = {"wrong_partition_type": "DELTA_ERROR", "not_parquet": "EXECUTION_ERROR"}.get(fault, "SHARING_ERROR")
    assert message.startswith(f"[{expected}]"), message
    # A file's URL is a secret too.
    assert TOKEN not in message and "listing=" not in message, message
    return message


def at_first(mock, *replies):
    """These replies, and then the right ones."""
    waiting = list(replies)
    return lambda request: waiting.pop(0) if waiting else mock.answer(request)


def test_pages_and_odd_names(taker, mock):
    assert select(taker, "SHOW SHARES IN PROVIDER mocked") == [(share,) for share in SHARES]
    run(taker, f"CREATE CATALOG mocked_odd USING SHARE mocked.`{SHARES[-1]}`")
    for schema, table in TABLES:
        assert select(taker, f"SELECT * FROM mocked_odd.`{schema}`.`{table}`") == ROWS


def test_the_token_goes_to_the_provider_and_not_to_its_files(taker, mock):
    assert select(taker, EVERYTHING) == ROWS
    assert {request.headers["authorization"] for request in mock.requests("query")} == {f"Bearer {TOKEN}"}
    assert {request.headers.get("authorization") for request in mock.requests("file")} == {None}


def test_a_list_of_files_in_pages(taker, mock):
    def paged(request):
        number = int(request.parameters.get("pageToken", 0))
        end = {"nextPageToken": str(number + 1)} if number + 1 < len(ROWS) else {}
        return stream([*HEAD, mock.files()[number], {"endStreamAction": end}])

    mock.faults["query"] = paged
    assert select(taker, EVERYTHING) == ROWS


@pytest.mark.parametrize(("condition", "number"), [("region = 'US'", 2), ("year IS NULL", 4), ("id = 3", 3)])
def test_files_are_skipped_by_partitions_and_statistics(taker, mock, condition, number):
    assert select(taker, f"{EVERYTHING} WHERE {condition}") == [ROWS[number - 1]]
    assert {request.path[1] for request in mock.requests("file")} == {f"f{number}"}


def test_fields_that_are_unknown_or_optional(taker, mock):
    mock.faults["query"] = lambda _: stream(HEAD + mock.files(stats=None, novelty={"a": 1}))
    assert select(taker, f"{EVERYTHING} WHERE id > 1") == ROWS[1:]


@pytest.mark.parametrize("status", [400, 403])
def test_urls_that_expire_in_the_middle_of_a_query_are_renewed(taker, mock, status):
    def expiring(request):
        is_stale = request.path[1] != "f1" and request.parameters["listing"] == "1"
        # S3 says 400 when the keys that signed a URL have expired.
        expired = Reply(b"<Error><Code>ExpiredToken</Code></Error>", status)
        return expired if is_stale else mock.answer(request)

    mock.faults["file"] = expiring
    assert select(taker, EVERYTHING) == ROWS
    assert len(mock.requests("query")) == 2


def test_a_renewal_never_mixes_two_versions(taker, mock):
    def moving(_):
        files = mock.files()
        return stream(HEAD + (files if len(mock.requests("query")) == 1 else files[1:]))

    mock.faults["query"] = moving
    mock.faults["file"] = lambda request: error(403) if request.parameters["listing"] == "1" else mock.answer(request)
    assert_fails(taker)


@pytest.mark.parametrize("route", ["query", "file"])
def test_429_and_5xx_are_tried_again(taker, mock, route):
    mock.faults[route] = at_first(mock, error(429, **{"Retry-After": "0"}), error(500), error(503))
    assert select(taker, EVERYTHING) == ROWS


def test_a_provider_that_stays_busy_is_tried_six_times(taker, mock):
    mock.faults["query"] = lambda _: error(503, **{"Retry-After": "0"})
    assert "503" in assert_fails(taker)
    assert len(mock.requests("query")) == 6


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refusal_is_not_tried_again(taker, mock, status):
    mock.faults["query"] = lambda _: error(status)
    assert str(status) in assert_fails(taker)
    assert len(mock.requests("query")) == 1


def chunk(actions):
    return b"%x\r\n%s\r\n" % (len(lines(actions)), lines(actions))


def with_last(files, **changes):
    """A field that is changed to None is left out."""
    last = {key: value for key, value in (files[-1]["file"] | changes).items() if value is not None}
    return stream([*HEAD, *files[:-1], {"file": last}])


def raw(body, **headers):
    return Reply(body, headers=stream([], **headers).headers)


BROKEN_LISTS = {
    "empty": lambda files: stream([]),
    "html": lambda files: raw(b"<html>Sign in</html>"),
    "no_metadata": lambda files: stream(HEAD[:1] + files),
    "newer_protocol": lambda files: stream([{"protocol": {"minReaderVersion": 99}}, HEAD[1], *files]),
    "broken_schema": lambda files: stream([HEAD[0], {"metaData": METADATA | {"schemaString": "{"}}, *files]),
    "not_utf8": lambda files: raw(lines(HEAD + files[:2]) + b"\xff\xfe\n" + lines(files[2:])),
    "half_a_line": lambda files: raw(lines(HEAD + files)[:-30]),
    "short_of_its_length": lambda files: stream(HEAD + files[:2], **{"Content-Length": len(lines(HEAD + files))}),
    "no_last_chunk": lambda files: raw(chunk(HEAD + files[:2]), **{"Transfer-Encoding": "chunked"}),
    "no_promised_end": lambda files: stream(HEAD + files[:2], **WITH_END),
    "error_at_the_end": lambda files: stream(
        [*HEAD, *files[:2], {"endStreamAction": {"errorMessage": "Disk on fire"}}]
    ),
    "pages_in_a_circle": lambda files: stream([*HEAD, *files, {"endStreamAction": {"nextPageToken": "again"}}]),
    "no_url": lambda files: with_last(files, url=None),
    "not_a_url": lambda files: with_last(files, url="nonsense"),
    "negative_size": lambda files: with_last(files, size=-1),
    "wrong_size": lambda files: with_last(files, size=100),
    "wrong_partition_type": lambda files: with_last(files, partitionValues={"region": "EU", "year": "soon"}),
}


@pytest.mark.parametrize("fault", BROKEN_LISTS)
def test_a_broken_list_of_files_fails_the_query(taker, mock, fault):
    mock.faults["query"] = lambda _: BROKEN_LISTS[fault](mock.files())
    assert_fails(taker, fault=fault)
    mock.faults.clear()
    assert select(taker, "SELECT count(*) FROM mocked.s.t") == [(len(ROWS),)]


def cut_short(request):
    reply = ranged(request, FILES["f3"])
    return Reply(reply.body[:-5], reply.status, reply.headers | {"Content-Length": len(reply.body)})


BROKEN_FILES = {
    "gone": lambda request: error(404),
    "always_expired": lambda request: error(403),
    "not_parquet": lambda request: ranged(request, b"x" * len(FILES["f3"])),
    "cut_short": cut_short,
    "empty": lambda request: Reply(),
}


@pytest.mark.parametrize("fault", BROKEN_FILES)
def test_one_broken_file_fails_the_query_and_a_copy_of_it(taker, mock, fault, name):
    mock.faults["file"] = lambda request: (BROKEN_FILES[fault] if request.path[1] == "f3" else mock.answer)(request)
    assert_fails(taker, f"CREATE TABLE {name} AS {EVERYTHING}", fault)
    assert run(taker, f"SHOW TABLES LIKE '{name}'") == []


def test_a_provider_cannot_name_the_recipients_own_files(taker, mock):
    private = taker.data / "private.parquet"
    private.write_bytes(parquet(id=[42]))
    for url in private.as_uri(), str(private):
        mock.faults["query"] = lambda _, url=url: with_last(mock.files(), url=url, size=private.stat().st_size)
        assert_fails(taker)


def test_a_column_that_the_provider_takes_away_closes_a_filtered_table(taker, mock):
    in_eu = "CREATE FUNCTION mocked_eu(region STRING) RETURNS BOOLEAN RETURN region = 'EU'"
    run(taker, f"{in_eu}; ALTER TABLE mocked.s.u SET ROW FILTER main.default.mocked_eu ON (region)")
    assert select(taker, "SELECT * FROM mocked.s.u") == ROWS[:1]
    head = [HEAD[0], {"metaData": METADATA | {"schemaString": schema_string({"id": "long"}), "partitionColumns": []}}]
    mock.faults["metadata"] = lambda _: stream(head)
    mock.faults["query"] = lambda _: stream(head + mock.files(partitionValues={}))
    assert refusal(taker, "SELECT * FROM mocked.s.u").startswith("[INVALID_POLICY]")
    run(taker, "ALTER TABLE mocked.s.u DROP ROW FILTER")


def test_a_broken_listing_makes_no_catalog(taker, mock):
    def first_page_only(request):
        return Reply(b'{"items": [') if "pageToken" in request.parameters else mock.answer(request)

    for fault in first_page_only, lambda _: Reply(b'{"nextPageToken": "again"}'), lambda _: Reply(b'{"items": [7]}'):
        mock.faults.update(dict.fromkeys(["shares", "schemas", "all-tables"], fault))
        assert_fails(taker, "SHOW SHARES IN PROVIDER mocked")
        assert_fails(taker, "CREATE CATALOG mocked_half USING SHARE mocked.stock")
    assert run(taker, "SHOW CATALOGS LIKE 'mocked_half'") == []


def test_a_provider_that_hangs_up(taker, mock):
    mock.faults["query"] = lambda _: None
    assert "mocked" in assert_fails(taker)


def test_a_provider_that_has_gone(taker, name):
    with MockProvider() as mock:
        take(taker, mock, name)
        assert select(taker, f"SELECT * FROM {name}.s.t") == ROWS
    assert_fails(taker, f"SELECT count(*) FROM {name}.s.t")


def test_profiles_that_cannot_be_used(taker, mock):
    oauth = {"shareCredentialsVersion": 2, "type": "oauth_client_credentials", "clientSecret": TOKEN}
    for text in [
        json.dumps(mock.profile)[:-1],
        json.dumps(mock.profile | {"shareCredentialsVersion": 99}),
        json.dumps(mock.profile | {"endpoint": taker.data.as_uri()}),
        json.dumps(mock.profile | {"bearerToken": None}),
        json.dumps(oauth | {"endpoint": mock.url, "tokenEndpoint": mock.url, "clientId": "me"}),
    ]:
        assert TOKEN not in refusal(taker, f"CREATE PROVIDER unusable USING PROFILE '{text}'")
    assert "unusable" not in str(run(taker, "SHOW PROVIDERS"))
