"""Policies that depend on who asks: attached filters and masks, tag policies, Cedar rules and grants."""

from collections.abc import Mapping

import pytest
from lakewarden import Denied

from engines import Reader
from home import Home, LakewardenError
from rows import Rows

OBRIEN = "o'brien\"\\x@example.org"
PRINCIPALS = ["ann", OBRIEN, "ZOË", "auditor", "etl", "nobody"]
ALL = "12345678"

# The ids that each of PRINCIPALS sees.
VISIBLE = {
    "main.default.by_owner": ["1", "2", "3", ALL, "6", ""],
    "main.default.by_team": ["1468", "268", "368", "8", "8", "8"],
    "main.tagged.records": ["127", "127", "123678", "123678", "123678", "123678"],
    "main.default.by_region": ["1", "267", "13", ALL, "68", ""],
    "main.default.by_clearance": ["17", "127", "12367", "125678", "125678", "125678"],
    "main.default.by_lookup": ["1", "", "", ALL, "", ""],
    "main.default.nested": [ALL] * 6,
    "main.default.odd_names": ["1247"] * 6,
    "main.default.variable_name": [ALL] * 6,
}
IDS = {
    (principal, table): [int(id) for id in ids]
    for table, visible in VISIBLE.items()
    for principal, ids in zip(PRINCIPALS, visible, strict=True)
}

Reference = Mapping[tuple[str, str], Rows]


def denial(principal: str, table: str, dialect: str) -> str | None:
    """What the reason must hold, where a dialect cannot express the policy."""
    # An auditor passes the filter before it reaches the lookup table.
    if table == "main.default.by_lookup" and principal != "auditor":
        return "is_listed"
    # Spark substitutes variables even inside a quoted name.
    if table == "main.default.variable_name" and dialect == "spark":
        return "initial"
    return None


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    return home.read(IDS)


def test_lakewarden_shows_the_listed_rows(reference: Reference) -> None:
    assert {request: sorted(rows) for request, rows in reference.items()} == IDS


@pytest.mark.parametrize(
    ("principal", "table", "id", "column", "value"),
    [
        ("ann", "main.default.by_owner", 1, "ssn", "*'\\-6789"),
        ("auditor", "main.default.by_owner", 1, "ssn", "123-45-6789"),
        (OBRIEN, "main.default.by_team", 6, "ssn", f"not for {OBRIEN}"),
        ("etl", "main.tagged.records", 1, "owner", "***"),
        ("ann", "main.default.by_region", 1, "ssn", "1."),
        ("ZOË", "main.default.by_region", 1, "ssn", "123-45-6789"),
        ("etl", "main.default.by_clearance", 1, "amount", None),
        ("ann", "main.default.nested", 1, "pair", None),
        ("ann", "main.default.odd_names", 1, "Größe 😀", "an/eu"),
    ],
)
def test_lakewarden_masks(
    principal: str, table: str, id: int, column: str, value: str | None, reference: Reference
) -> None:
    assert reference[principal, table][id][column] == (None if value is None else (str, value))


@pytest.mark.parametrize(("principal", "table"), list(IDS))
def test_same_rows(principal: str, table: str, dialect: str, read: Reader, reference: Reference) -> None:
    if word := denial(principal, table, dialect):
        with pytest.raises(Denied, match=word):
            read(principal, table)
    else:
        assert read(principal, table) == reference[principal, table]


def test_a_denied_privilege_closes_the_table_in_lakewarden(home: Home) -> None:
    with pytest.raises(LakewardenError, match="PERMISSION_DENIED"):
        home.read([(OBRIEN, "main.default.records")])


def test_a_denied_privilege_closes_the_table(read: Reader) -> None:
    assert len(read("etl", "main.default.records")) == len(ALL)
    with pytest.raises(Denied, match="SELECT"):
        read(OBRIEN, "main.default.records")


def test_an_unknown_principal_is_denied(read: Reader) -> None:
    with pytest.raises(Denied, match="stranger"):
        read("stranger", "main.default.records")
