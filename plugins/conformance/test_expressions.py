"""Each expression in cases.py and lookups.py gives Lakewarden's rows in every engine, or the denial listed with it."""

from collections.abc import Mapping

import pytest
from lakewarden import Denied

import lookups
from cases import Case
from engines import QueryFailed, Reader, read_with_fetched_lookups
from home import FAILING_USERS, FILTER_USERS, MASK_COLUMNS, MASK_USERS, MASKED, SINGLE, Home, LakewardenError, Reference
from rows import Rows, by_id


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    return home.read([("ann", MASKED), *((user, SINGLE) for user in ["ann", *FILTER_USERS, *MASK_USERS])])


@pytest.fixture(scope="session")
def masked(read: Reader) -> Rows:
    return read("ann", MASKED)


def for_each(name: str, cases: Mapping[str, Case]) -> pytest.MarkDecorator:
    return pytest.mark.parametrize(name, list(cases), ids=[f"{key}: {case.sql}" for key, case in cases.items()])


def assert_denied(user: str, word: str, read: Reader) -> None:
    with pytest.raises(Denied, match=word) as denial:
        read(user, SINGLE)
    assert user in str(denial.value)


@for_each("column", MASK_COLUMNS)
def test_mask(column: str, masked: Rows, reference: Reference) -> None:
    shown, expected = (
        {id: row[column] for id, row in by_id(rows).items()} for rows in (masked, reference["ann", MASKED])
    )
    assert shown == expected


@for_each("user", FILTER_USERS)
def test_filter(user: str, dialect: str, read: Reader, reference: Reference) -> None:
    expected = reference[user, SINGLE]
    assert 0 < len(expected) < len(reference["ann", SINGLE]), "the samples must fall on both sides of the filter"
    if word := FILTER_USERS[user].denied.get(dialect):
        assert_denied(user, word, read)
    else:
        assert by_id(read(user, SINGLE)) == by_id(expected)


@for_each("user", MASK_USERS)
def test_single_mask(user: str, dialect: str, read: Reader, reference: Reference) -> None:
    expected = reference[user, SINGLE]
    assert expected != reference["ann", SINGLE], "the mask must change a value"
    if word := MASK_USERS[user].denied.get(dialect):
        assert_denied(user, word, read)
    else:
        assert by_id(read(user, SINGLE)) == by_id(expected)


@for_each("user", {user: case for user, case in FILTER_USERS.items() if case in lookups.PREDICATES})
def test_a_fetch_gives_the_rows_that_matter(user: str, home: Home, reference: Reference) -> None:
    assert read_with_fetched_lookups(home, user, SINGLE) == reference[user, SINGLE]


@for_each("user", FAILING_USERS)
def test_fails_in_lakewarden(user: str, home: Home) -> None:
    with pytest.raises(LakewardenError, match="POLICY_FAILED"):
        home.read([(user, SINGLE)])


@for_each("user", FAILING_USERS)
def test_fails(user: str, dialect: str, read: Reader) -> None:
    if word := FAILING_USERS[user].denied.get(dialect):
        assert_denied(user, word, read)
    else:
        with pytest.raises(QueryFailed):
            read(user, SINGLE)
