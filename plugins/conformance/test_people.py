"""Policies that depend on who asks: attached filters and masks, tag policies, Cedar rules and grants."""

import pytest
from lakewarden import Denied

from cases import DIALECTS
from engines import Reader, load_policy, read_with_fetched_lookups
from home import OBRIEN, Home, LakewardenError, Reference
from rows import by_id

PRINCIPALS = ["ann", OBRIEN, "ZOË", "auditor", "etl", "nobody"]
ALL = "12345678"

# The ids that each of PRINCIPALS sees.
VISIBLE = {
    "main.default.by_owner": ["1", "2", "3", ALL, "6", ""],
    "main.default.by_team": ["1468", "268", "368", "8", "8", "8"],
    "main.tagged.records": ["127", "127", "123678", "123678", "123678", "123678"],
    "main.default.by_region": ["1", "267", "13", ALL, "68", ""],
    "main.default.by_clearance": ["17", "127", "12367", "125678", "125678", "125678"],
    "main.default.by_lookup": ["1", "26", "", ALL, "7", ""],
    "main.default.by_grants": ["14578", "578", ALL, "124578", "58", "58"],
    "main.default.generated": ["12"] * 6,
    "main.default.by_wasm": ["123467"] * 6,
    "main.default.nested": [ALL] * 6,
    "main.default.odd_names": ["1247"] * 6,
    "main.default.variable_name": [ALL] * 6,
}
IDS = {
    (principal, table): [int(id) for id in ids]
    for table, visible in VISIBLE.items()
    for principal, ids in zip(PRINCIPALS, visible, strict=True)
}


def denial(table: str, dialect: str) -> str | None:
    """What the reason must hold, where a dialect cannot express the policy."""
    if table == "main.default.by_wasm" and dialect in ("polars", "postgres"):
        return "Wasm"
    # Spark substitutes variables even inside a quoted name.
    if table == "main.default.variable_name" and dialect == "spark":
        return "initial"
    return None


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    return home.read(IDS)


def test_lakewarden_shows_the_listed_rows(reference: Reference) -> None:
    assert {request: sorted(by_id(rows)) for request, rows in reference.items()} == IDS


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
        ("ann", "main.default.by_grants", 1, "ssn", "123-45-6789"),
        ("ann", "main.default.by_grants", 4, "ssn", "***"),
        ("ann", "main.default.by_wasm", 1, "owner", "dqq"),
        ("ann", "main.default.generated", 1, "salary", 4000),
        ("ann", "main.default.generated", 1, "yearly", None),
        ("auditor", "main.default.generated", 1, "yearly", 51852),
    ],
)
def test_lakewarden_masks(
    principal: str, table: str, id: int, column: str, value: object, reference: Reference
) -> None:
    assert by_id(reference[principal, table])[id][column] == (None if value is None else (type(value), value))


@pytest.mark.parametrize(("principal", "table"), list(IDS))
def test_same_rows(principal: str, table: str, dialect: str, read: Reader, reference: Reference) -> None:
    if word := denial(table, dialect):
        with pytest.raises(Denied, match=word):
            read(principal, table)
    else:
        assert read(principal, table) == reference[principal, table]


@pytest.mark.parametrize("principal", PRINCIPALS)
@pytest.mark.parametrize("table", ["main.default.by_lookup", "main.default.by_grants"])
def test_a_fetch_gives_the_rows_that_matter(principal: str, table: str, home: Home, reference: Reference) -> None:
    assert read_with_fetched_lookups(home, principal, table) == reference[principal, table]


@pytest.mark.parametrize("language", DIALECTS)
@pytest.mark.parametrize(
    ("table", "feature"), [("by_lookup", "lookups"), ("everything", "views"), ("by_wasm", "functions")]
)
def test_a_request_without_the_feature_is_denied(table: str, feature: str, language: str, home: Home) -> None:
    others = {"lookups", "views", "functions"} - {feature}
    policy = load_policy(home.module)
    assert not policy.decide("ann", "select", f"main.default.{table}", dialect=language, features=others)


def test_a_view_does_not_open_its_table(read: Reader) -> None:
    assert read("nobody", "main.default.of_private")
    with pytest.raises(Denied):
        read("nobody", "private.hr.payroll")


def test_a_masked_mapping_table_closes_the_table_in_lakewarden(home: Home) -> None:
    with pytest.raises(LakewardenError, match="INVALID_POLICY"):
        home.read([("ann", "main.default.by_masked_lookup")])


def test_a_masked_mapping_table_closes_the_table(read: Reader) -> None:
    with pytest.raises(Denied, match="lookup table may not have a filter or mask"):
        read("ann", "main.default.by_masked_lookup")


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
