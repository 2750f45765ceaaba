"""The checks that a module's reply must pass."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from lakewarden._decision import Decision, Denied, Function, Source

_FUNCTION_TYPES = ("boolean", "int", "bigint", "double", "string", "binary", "date")


def parse(reply: bytes, features: Collection[str], code: Mapping[str, bytes]) -> Decision:
    """No field of the first release has a default, since a missing filter must not mean every row."""
    try:
        fields = json.loads(reply.decode())
    except (ValueError, RecursionError):
        raise Denied("the policy module's reply is malformed: it is not JSON") from None
    _require(isinstance(fields, dict) and isinstance(fields.get("allow"), bool))
    reasons = _strings(fields.get("reasons"))
    if not fields["allow"]:
        return Decision(False, reasons or ("the policy module gave no reason",))
    columns, masks = _columns(fields.get("columns")), _object(fields.get("masks"))
    decision = Decision(
        True,
        reasons,
        _optional_sql(fields.get("row_filter", "")),
        masks,
        columns,
        types=_strings(fields.get("types", [])),
        lookups=_strings(fields.get("lookups", [])),
        sources={name: _source(entry) for name, entry in _object(fields.get("sources", {})).items()},
        query=_optional_sql(fields.get("query")),
        functions={name: _function(entry, code) for name, entry in _object(fields.get("functions", {})).items()},
        tables=_tables(fields.get("tables", [])),
    )
    _require(all(map(_optional_sql, masks.values())) and masks.keys() <= set(columns))
    _require("types" not in fields or len(decision.types) == len(columns))
    _require(set(decision.lookups) <= decision.sources.keys())
    _require(all(re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) for name in decision.functions))
    # A caller would overlook what it did not ask for.
    _require("lookups" in features or "views" in features or not (decision.sources or decision.query))
    _require("functions" in features or not decision.functions)
    return decision


def _source(entry: object) -> Source:
    fields = _object(entry)
    parts, columns = _strings(fields.get("parts")), _columns(fields.get("columns"))
    types, fetch = _strings(fields.get("types")), _string(fields.get("fetch"))
    _require(len(parts) == 3 and len(columns) == len(types) > 0)
    return Source(parts, columns, types, fetch)


def _function(entry: object, code: Mapping[str, bytes]) -> Function:
    fields = _object(entry)
    module, handler, returns = (_string(fields.get(key)) for key in ("module", "handler", "returns"))
    parameters = _strings(fields.get("parameters"))
    _require(all(kind in _FUNCTION_TYPES for kind in (*parameters, returns)))
    if module not in code:
        raise Denied(f"the policy module lacks the code of the Wasm function {handler}")
    return Function(module, handler, parameters, returns, code[module])


def _tables(entries: Any) -> dict[str, tuple[str, ...]]:
    _require(isinstance(entries, list))
    tables = {_string(entry.get("name")): _strings(entry.get("parts")) for entry in map(_object, entries)}
    _require(all(len(parts) == 3 for parts in tables.values()))
    return tables


def _columns(value: object) -> tuple[str, ...]:
    names = _strings(value)
    _require(len({name.lower() for name in names}) == len(names))
    return names


def _optional_sql(value: object) -> str | None:
    _require(value != "")
    return None if value is None else _string(value)


def _object(value: Any) -> dict[str, Any]:
    _require(isinstance(value, dict))
    return dict(value)


def _strings(value: Any) -> tuple[str, ...]:
    _require(isinstance(value, list))
    return tuple(map(_string, value))


def _string(value: object) -> str:
    _require(isinstance(value, str))
    return str(value)


def _require(condition: bool) -> None:
    if not condition:
        raise Denied("the policy module's reply is malformed: a field is missing or wrong")
