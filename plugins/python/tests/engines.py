"""The three adapters behind one interface, with rows going in as Arrow and coming out as sorted tuples."""

import json
from collections.abc import Mapping
from typing import Any

import duckdb
import polars as pl
import pyarrow as pa
from pyspark.sql.pandas.types import from_arrow_schema

import lakewarden.duckdb
import lakewarden.polars
import lakewarden.spark
from lakewarden import Attachment, Policy

STAFF = "main.hr.staff"


class Engine:
    def __init__(self, name: str, spark: Any) -> None:
        self.name = name
        self.module: Any = getattr(lakewarden, name)
        self.host: Any = duckdb.connect() if name == "duckdb" else spark
        """The connection or session."""
        self._attachments: list[Attachment[Any]] = []

    def close(self) -> None:
        for attachment in self._attachments:
            attachment.detach()

    def spell(self, reply: object) -> Any:
        """Turns the backticks of a reply's SQL into the engine's quotes."""
        return reply if self.name == "spark" else json.loads(json.dumps(reply).replace("`", '\\"'))

    def frame(self, columns: Any) -> Any:
        rows = pa.table(columns)
        if self.name == "spark":
            return self.host.createDataFrame(rows, from_arrow_schema(rows.schema, prefer_timestamp_ntz=True))
        return self.host.from_arrow(rows) if self.name == "duckdb" else pl.DataFrame(rows).lazy()

    def frames(self, tables: Mapping[str, Any]) -> dict[str, Any]:
        return {name: self.frame(columns) for name, columns in tables.items()}

    def govern(self, columns: Any, policy: Policy, table: str = STAFF, principal: str = "ann", **options: Any) -> Any:
        return self.module.govern(self.frame(columns), policy, principal=principal, table=table, **options)

    def read(self, policy: Policy, table: str = STAFF, principal: str = "ann", **options: Any) -> Any:
        host = [] if self.name == "polars" else [self.host]
        return self.module.read(*host, policy, principal=principal, table=table, **options)

    def attach(self, policy: Policy, principal: str = "ann", **options: Any) -> Attachment[Any]:
        self._attachments.append(self.module.attach(self.host, policy, principal=principal, **options))
        return self._attachments[-1]

    def arrow(self, result: Any) -> Any:
        if self.name == "polars":
            return result.collect().to_arrow()
        return result.toArrow() if self.name == "spark" else result.to_arrow_table()

    def rows(self, result: Any) -> list[tuple[Any, ...]]:
        return sorted(zip(*(column.to_pylist() for column in self.arrow(result).columns), strict=True), key=repr)
