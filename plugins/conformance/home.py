"""A Lakewarden home with the suite's tables and policies. Its answers are the reference."""

import json
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from hashlib import sha256
from pathlib import Path

import wasmtime

import cases
import lookups
import views
from cases import Case
from rows import Rows, from_json

HERE = Path(__file__).parent
OBRIEN = "o'brien\"\\x@example.org"

# By principal and table.
Reference = Mapping[tuple[str, str], Rows]


def _numbered(prefix: str, *lists: list[Case]) -> dict[str, Case]:
    return {f"{prefix}_{number}": case for number, case in enumerate(case for each in lists for case in each)}


def _output(type: str) -> str:
    return "out_" + re.sub(r"\W", "_", type.lower())


# Has an attached mask for each of these cases.
MASKED = "main.default.masked"
MASK_COLUMNS = _numbered("mask", cases.MASKS, cases.PREDICATES)

# Has a policy for each of these cases, which applies to one principal.
SINGLE = "main.default.single"
_APART = cases.CLOCK + cases.WASM_PREDICATES + lookups.PREDICATES
FILTER_USERS = _numbered("filter", cases.PREDICATES, _APART)
MASK_USERS = _numbered("single", cases.DENIED, cases.WASM_MASKS, lookups.MASKS, _APART)
FAILING_USERS = _numbered("failing", cases.OVERFLOWS, lookups.TWO_ROWS, [cases.WASM_TRAP])
OUTPUTS = {_output(case.type): case.type for case in (MASK_USERS | FAILING_USERS).values()}

# Has a policy for each stock mask, which applies to the user of the same name.
STOCK = "main.default.stock"
STOCK_MASKS = ["nullify", "redact", "last_four", "email_domain", "year_only"]

INPUTS = {
    "s": "STRING",
    "t": "STRING",
    "n": "INT",
    "tiny": "TINYINT",
    "i": "INT",
    "big": "BIGINT",
    "real": "DOUBLE",
    "ratio": "DOUBLE",
    "money": "DECIMAL(10,2)",
    "born": "DATE",
    "far": "DATE",
    "flag": "BOOLEAN",
    "seen": "TIMESTAMP",
    "rate": "DECIMAL(2,2)",
    "wide": "DECIMAL(36,18)",
}

_SCHEMA = "system.information_schema"
_NAME = "concat_ws('.', table_catalog, table_schema, table_name) AS name"


def _raw_value(type: str) -> str:
    """What a masked column holds, so that a mask which is left out shows."""
    value = {"DATE": "'2077-07-07'", "TIMESTAMP": "'2077-07-07'", "BOOLEAN": "true"}.get(type, "77")
    return f"CAST({value} AS {type})"


def _inputs(case: Case) -> list[str]:
    """The columns that a case names, and one more so that the list is never empty."""
    return [column for column in INPUTS if column == "flag" or re.search(rf"\b{column}\b", case.sql)]


def _function(name: str, case: Case, *, is_mask: bool) -> str:
    parameters = [f"raw {case.type}"] if is_mask else []
    parameters += [f"{column} {INPUTS[column]}" for column in _inputs(case)]
    return f"CREATE FUNCTION {name}({', '.join(parameters)}) RETURNS {case.type} RETURN {case.sql}"


def _case_tables() -> Iterator[str]:
    for table, columns in (MASKED, {name: case.type for name, case in MASK_COLUMNS.items()}), (SINGLE, OUTPUTS):
        values = ", ".join(f"{_raw_value(type)} AS {name}" for name, type in columns.items())
        yield f"CREATE TABLE {table} AS SELECT *, {values} FROM samples"


def _wasm_functions() -> Iterator[str]:
    code = wasmtime.wat2wasm((HERE / "functions.wat").read_text()).hex()
    for name, (parameters, result, handler) in cases.WASM_FUNCTIONS.items():
        yield f"CREATE FUNCTION {name}({parameters}) RETURNS {result} LANGUAGE WASM AS X'{code}' HANDLER {handler}"


def _views() -> Iterator[str]:
    yield from (f"CREATE VIEW {name} AS {view.sql}" for name, view in views.VIEWS.items())
    yield from views.AFTERWARDS


def _case_policies() -> Iterator[str]:
    masks = MASK_USERS | FAILING_USERS
    for column, case in MASK_COLUMNS.items():
        yield _function(column, case, is_mask=True)
        yield f"ALTER TABLE {MASKED} ALTER COLUMN {column} SET MASK {column} USING COLUMNS ({', '.join(_inputs(case))})"
    for column in INPUTS | OUTPUTS:
        yield f"ALTER TABLE {SINGLE} ALTER COLUMN {column} SET TAGS ('is_{column}')"
    for user, case in (FILTER_USERS | masks).items():
        yield f"CREATE USER {user}"
        yield _function(user, case, is_mask=user in masks)
        aliases = ", ".join(f"has_tag('is_{column}') AS {column}" for column in _inputs(case))
        kind = "COLUMN MASK" if user in masks else "ROW FILTER"
        target = f", has_tag('is_{_output(case.type)}') AS raw ON COLUMN raw" if user in masks else ""
        yield (
            f"CREATE POLICY {user} ON TABLE {SINGLE} {kind} {user} TO {user} "
            f"FOR TABLES MATCH COLUMNS {aliases}{target} USING COLUMNS ({', '.join(_inputs(case))})"
        )


def _stock_policies(columns: Iterable[str]) -> Iterator[str]:
    yield from (f"ALTER TABLE {STOCK} ALTER COLUMN {name} SET TAGS ('stock')" for name in columns if name != "id")
    for mask in STOCK_MASKS:
        yield f"CREATE USER {mask}"
        yield (
            f"CREATE POLICY {mask} ON TABLE {STOCK} COLUMN MASK system.masks.{mask} TO {mask} "
            "FOR TABLES MATCH COLUMNS has_tag('stock') AS col ON COLUMN col"
        )


class LakewardenError(Exception):
    pass


class Home:
    def __init__(self, program: str, folder: Path) -> None:
        self._program, self._folder = program, folder
        self.module = folder / "policy.wasm"
        # The raw rows of each table.
        self.files: dict[str, Path] = {}
        # For each table and view, the catalog's type of each column.
        self.types: dict[str, dict[str, str]] = {}

    def fill(self) -> None:
        """Writes each table's raw rows to a file before any policy is set."""
        self._run("sql", "--atomic", "-f", HERE / "tables.sql")
        self._run("sql", "--atomic", script=";".join(_case_tables()))
        for table in self._ask(f"SELECT {_NAME} FROM {_SCHEMA}.tables WHERE table_type = 'MANAGED'"):
            self.files[table["name"]] = self.export(f"SELECT * FROM {table['name']}")
        self._run("sql", "--atomic", script=";".join(_wasm_functions()))
        self._run("sql", "--atomic", "-f", HERE / "policies.sql")
        self._run("sql", "--atomic", script=";".join(_views()))
        self._run("policy", "apply", HERE / "rules")
        self._run("sql", "--atomic", script=";".join(_case_policies()))
        for column in self._ask(f"SELECT {_NAME}, * FROM {_SCHEMA}.columns ORDER BY ordinal_position"):
            self.types.setdefault(column["name"], {})[column["column_name"]] = column["full_data_type"]
        self._run("sql", "--atomic", script=";".join(_stock_policies(self.types[STOCK])))

    def compile(self) -> None:
        self._run("policy", "compile", "--wasm-functions", "--output", self.module)

    def export(self, query: str) -> Path:
        """A Parquet file with what the query gave an admin, when it was first asked for."""
        file = self._folder / f"{sha256(query.encode()).hexdigest()[:16]}.parquet"
        if not file.exists():
            self._run("sql", "--output", file, script=query)
        return file

    def _ask(self, query: str) -> list[dict[str, str]]:
        return list(json.loads(self._run("sql", "--format", "json", script=query)))

    def _run(self, *arguments: str | Path, script: str = "") -> str:
        command = [self._program, "--home", self._folder / "home", *arguments]
        done = subprocess.run(command, input=script, capture_output=True, encoding="utf-8", check=False)
        if done.returncode != 0:
            raise LakewardenError(done.stderr)
        return done.stdout

    def read(self, requests: Iterable[tuple[str, str]]) -> Reference:
        """The rows for each principal and table, from one process."""
        requests = list(requests)
        script = "".join(f"SET SESSION AUTHORIZATION `{who}`; SELECT * FROM {table};" for who, table in requests)
        output, decoder = self._run("sql", "--format", "json", script=script), json.JSONDecoder(parse_float=Decimal)
        answers = {}
        for principal, table in requests:
            rows, end = decoder.raw_decode(output)
            output = output[end:].lstrip()
            answers[principal, table] = from_json(rows, self.types[table])
        return answers
