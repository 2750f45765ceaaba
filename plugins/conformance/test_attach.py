"""After one call of `attach`, queries with three-level names give Lakewarden's rows."""

import pytest

from engines import Engine
from home import OBRIEN, Home, Reference
from views import VIEWS

# One of each kind: tags, rules, lookups, Wasm, a generated column, odd names, and views.
NAMES = "by_region by_lookup by_grants by_wasm generated odd_names of_views of_private"
TABLES = ["main.tagged.records", *(f"main.default.{name}" for name in NAMES.split())]
PRINCIPALS = ["ann", OBRIEN]
# The query of the view of_lookups.
JOIN = "SELECT l.id, g.ssn, g.team FROM main.default.by_lookup l FULL JOIN main.default.by_grants g ON l.id = g.id"


@pytest.fixture(scope="session")
def reference(home: Home) -> Reference:
    names = [*TABLES, "main.default.of_lookups"]
    return home.read((principal, table) for principal in PRINCIPALS for table in names)


@pytest.mark.parametrize("principal", PRINCIPALS)
def test_attach(principal: str, dialect: str, engine: Engine, home: Home, reference: Reference) -> None:
    if engine.attach is None:
        pytest.skip("only the DuckDB and Spark adapters have attach in Python")
    refused = {f"main.default.{name}" for name, view in VIEWS.items() if dialect in view.denied}
    refused |= {"main.default.by_masked_lookup", *(["main.default.variable_name"] if dialect == "spark" else [])}
    # Both are denied `records`, and only ann has a grant in the other catalog.
    closed = {"main.default.records", *([] if principal == "ann" else ["private.hr.payroll"])}
    everything = {name for name in home.types if not name.startswith("system.")}

    with engine.attach(principal) as attached:
        assert set(attached.left_out) == refused
        assert set(attached.tables) == everything - refused - closed
        for table in TABLES:
            assert engine.collect(attached.sql(f"SELECT * FROM {table}")) == reference[principal, table], table
        assert engine.collect(attached.sql(JOIN)) == reference[principal, "main.default.of_lookups"]
