"""Each expression in cases.py gives Lakewarden's rows in every engine, or the denial that is listed with it."""

from collections.abc import Mapping

import pytest
from lakewarden import Denied

from cases import Case
from engines import QueryFailed, Reader
from home import DENIED_USERS, FILTER_USERS, MASK_COLUMNS, MASKED, OVERFLOW_USERS, SINGLE, Home, LakewardenError
from rows import Rows

Reference = Mapping[tuple[str, str], Rows]


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    return home.read([("ann", MASKED), *((user, SINGLE) for user in ["ann", *FILTER_USERS, *DENIED_USERS])])


@pytest.fixture(scope="session")
def masked(read: Reader) -> Rows:
    return read("ann", MASKED)


def for_each(name: str, cases: Mapping[str, Case]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(name, list(cases), ids=[f"{key}: {case.sql}" for key, case in cases.items()])


@for_each("column", MASK_COLUMNS)
def test_mask(column: str, masked: Rows, reference: Reference) -> None:
    expected = reference["ann", MASKED]
    assert {id: row[column] for id, row in masked.items()} == {id: row[column] for id, row in expected.items()}


@for_each("user", FILTER_USERS)
def test_filter(user: str, read: Reader, reference: Reference) -> None:
    expected = reference[user, SINGLE]
    assert 0 < len(expected) < len(reference["ann", SINGLE]), "the samples must fall on both sides of the filter"
    assert read(user, SINGLE) == expected


@for_each("user", DENIED_USERS)
def test_mask_that_some_dialects_deny(user: str, dialect: str, read: Reader, reference: Reference) -> None:
    word = DENIED_USERS[user].denied.get(dialect)
    if word is None:
        assert read(user, SINGLE) == reference[user, SINGLE] != reference["ann", SINGLE]
    else:
        with pytest.raises(Denied, match=word) as denial:
            read(user, SINGLE)
        assert user in str(denial.value)


@for_each("user", OVERFLOW_USERS)
def test_overflow_fails_in_lakewarden(user: str, home: Home) -> None:
    with pytest.raises(LakewardenError, match="POLICY_FAILED"):
        home.read([(user, SINGLE)])


@for_each("user", OVERFLOW_USERS)
def test_overflow_fails(user: str, read: Reader) -> None:
    with pytest.raises(QueryFailed):
        read(user, SINGLE)
