"""A Lakewarden home with the suite's tables and policies. Its answers are the reference."""

import json
import re
import subprocess
from collections.abc import Iterable, Iterator
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from cases import DENIED, MASKS, OVERFLOWS, PREDICATES, Case
from rows import Rows, from_json

HERE = Path(__file__).parent

# Has an attached mask for each of these cases.
MASKED = "main.default.masked"
MASK_COLUMNS = {f"mask_{number}": case for number, case in enumerate(MASKS + PREDICATES)}

# Has a policy for each of these cases, which applies to one principal.
SINGLE = "main.default.single"
FILTER_USERS = {f"filter_{number}": case for number, case in enumerate(PREDICATES)}
DENIED_USERS = {f"denied_{number}": case for number, case in enumerate(DENIED)}
OVERFLOW_USERS = {f"overflow_{number}": case for number, case in enumerate(OVERFLOWS)}
OUTPUTS = {f"out_{case.type.lower()}": case.type for case in DENIED + OVERFLOWS}

TABLES = [MASKED, SINGLE, "main.tagged.records"] + [
    f"main.default.{name}"
    for name in [
        "records",
        "by_owner",
        "by_team",
        "by_region",
        "by_clearance",
        "by_lookup",
        "nested",
        "odd_names",
        "variable_name",
    ]
]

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
}


def _raw_value(type: str) -> str:
    """What a masked column holds, so that a mask which is left out shows."""
    return {"DATE": "DATE '2077-07-07'", "BOOLEAN": "true"}.get(type, f"CAST(77 AS {type})")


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


def _case_policies() -> Iterator[str]:
    masks = DENIED_USERS | OVERFLOW_USERS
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
        target = f", has_tag('is_out_{case.type.lower()}') AS raw ON COLUMN raw" if user in masks else ""
        yield (
            f"CREATE POLICY {user} ON TABLE {SINGLE} {kind} {user} TO {user} "
            f"FOR TABLES MATCH COLUMNS {aliases}{target} USING COLUMNS ({', '.join(_inputs(case))})"
        )


class LakewardenError(Exception):
    pass


class Home:
    def __init__(self, program: str, folder: Path) -> None:
        self._program, self._folder = program, folder
        self.module = folder / "policy.wasm"
        self.files = {table: folder / f"{table}.parquet" for table in TABLES}

    def fill(self) -> None:
        """Writes each table's raw rows to a file before any policy is set."""
        self._run("sql", "--atomic", "-f", HERE / "tables.sql")
        self._run("sql", "--atomic", script=";".join(_case_tables()))
        for table, file in self.files.items():
            self._run("sql", "--output", file, script=f"SELECT * FROM {table}")
        self._run("sql", "--atomic", "-f", HERE / "policies.sql")
        self._run("policy", "apply", HERE / "rules")
        self._run("sql", "--atomic", script=";".join(_case_policies()))

    def compile(self) -> None:
        self._run("policy", "compile", "--output", self.module)

    def _run(self, *arguments: str | Path, script: str = "") -> str:
        command = [self._program, "--home", self._folder / "home", *arguments]
        done = subprocess.run(command, input=script, capture_output=True, encoding="utf-8", check=False)
        if done.returncode != 0:
            raise LakewardenError(done.stderr)
        return done.stdout

    def schema(self, table: str) -> pa.Schema:
        return pq.read_schema(self.files[table])

    def read(self, requests: Iterable[tuple[str, str]]) -> dict[tuple[str, str], Rows]:
        """The rows for each principal and table, from one process."""
        requests = list(requests)
        script = "".join(f"SET SESSION AUTHORIZATION `{who}`; SELECT * FROM {table};" for who, table in requests)
        output, decoder = self._run("sql", "--format", "json", script=script), json.JSONDecoder(parse_float=Decimal)
        answers = {}
        for principal, table in requests:
            rows, end = decoder.raw_decode(output)
            output = output[end:].lstrip()
            answers[principal, table] = from_json(rows, self.schema(table))
        return answers
