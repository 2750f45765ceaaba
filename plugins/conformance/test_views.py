"""Each view in views.py gives Lakewarden's rows in every engine, from the raw rows of the tables below it."""

import pytest
from lakewarden import Denied

from engines import Reader
from home import OBRIEN, Home, Reference
from rows import by_id
from views import VIEWS

PRINCIPALS = ["ann", OBRIEN, "auditor", "nobody"]


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    return home.read((principal, f"main.default.{view}") for view in VIEWS for principal in PRINCIPALS)


@pytest.mark.parametrize("view", VIEWS)
def test_lakewarden_shows_someone_rows(view: str, reference: Reference) -> None:
    assert any(reference[principal, f"main.default.{view}"] for principal in PRINCIPALS)


def test_a_restricted_owner_passes_on_no_more_than_she_sees(reference: Reference) -> None:
    of_admin, of_ann = (
        by_id(reference["nobody", f"main.default.{view}"]) for view in ("of_private", "of_restricted_owner")
    )
    assert (sorted(of_admin), of_admin[2]["ssn"]) == ([2, 3, 6], (str, "a\\b'c\"d"))
    assert (sorted(of_ann), of_ann[2]["ssn"]) == ([2], (str, "***"))


@pytest.mark.parametrize("principal", PRINCIPALS)
@pytest.mark.parametrize("view", VIEWS)
def test_same_rows(view: str, principal: str, dialect: str, read: Reader, reference: Reference) -> None:
    name = f"main.default.{view}"
    if word := VIEWS[view].denied.get(dialect):
        with pytest.raises(Denied, match=word):
            read(principal, name)
    else:
        assert read(principal, name) == reference[principal, name]
