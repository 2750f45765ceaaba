"""When the token service is asked again, and when it is not."""

from collections.abc import Iterator

import pytest

from lake import Lake, credential
from s3 import Minio, Reply
from sts import PASSING_FAULTS, REFUSAL, ROLE, TRIES, Sts, failure

# It fails with its first request to the store, so only a retry of the call to STS can save it.
READ = "SELECT id FROM read_files('$LAKE/a.csv')"


@pytest.fixture
def sts(s3_lake: Lake, minio: Minio) -> Iterator[Sts]:
    """The lake's credential assumes a role there, and the lake has the file that `READ` reads."""
    server = Sts(minio)
    try:
        s3_lake.register(credential(minio.endpoint, role_arn=ROLE, sts_endpoint=server.endpoint), managed=False)
        s3_lake.put("a.csv", "id\n1\n")
        yield server
    finally:
        server.stop()


@pytest.mark.parametrize("fault", PASSING_FAULTS)
def test_a_passing_fault_is_retried(s3_lake: Lake, sts: Sts, fault: str) -> None:
    sts.faults = [PASSING_FAULTS[fault]] * (TRIES - 1)
    assert s3_lake.rows(READ) == [(1,)]
    assert len(sts.seen) == TRIES
    assert len({request.body for request, _ in sts.seen}) == 1


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("503", "ServiceUnavailable"), ("throttling", "Throttling"), ("cut", "the token service cannot be reached")],
)
def test_a_lasting_fault_fails_the_statement(s3_lake: Lake, sts: Sts, fault: str, cause: str) -> None:
    sts.answer = lambda _: PASSING_FAULTS[fault]
    error = s3_lake.error(READ)
    assert error.startswith("[IO_ERROR]") and f"the role {ROLE} cannot be assumed: {cause}" in error, error
    assert len(sts.seen) == TRIES


@pytest.mark.parametrize(
    ("refusal", "code"),
    [(REFUSAL, "AccessDenied"), (failure(400, "ValidationError"), "ValidationError")],
    ids=["403", "400"],
)
def test_a_refusal_is_not_retried(s3_lake: Lake, sts: Sts, refusal: Reply, code: str) -> None:
    sts.faults = [refusal]
    assert f"the role {ROLE} cannot be assumed: {code}" in s3_lake.error(READ)
    assert len(sts.seen) == 1


def test_too_many_requests_is_retried(s3_lake: Lake, sts: Sts) -> None:
    sts.faults = [failure(429, "TooManyRequests")]
    assert s3_lake.rows(READ) == [(1,)]
    assert len(sts.seen) == 2


def test_a_query_of_a_table_takes_the_first_refusal(s3_lake: Lake, sts: Sts) -> None:
    s3_lake.sql("CREATE TABLE t LOCATION '$LAKE/t' AS SELECT 1 AS id")
    sts.seen.clear()
    sts.answer = lambda _: REFUSAL
    assert f"the role {ROLE} cannot be assumed: AccessDenied" in s3_lake.error("SELECT * FROM t")
    assert len(sts.seen) == 1
