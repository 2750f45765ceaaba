"""Wasm functions as DuckDB's scalar functions."""

import inspect
import secrets
import weakref
from collections.abc import Mapping
from typing import Any

import duckdb
import duckdb.func

from lakewarden._decision import Denied, Function

# Cursors share their functions' names, but a function dies with the cursor that made it.
_registered: weakref.WeakKeyDictionary[duckdb.DuckDBPyConnection, dict[Function, str]] = weakref.WeakKeyDictionary()


def register(connection: duckdb.DuckDBPyConnection, functions: Mapping[str, Function]) -> dict[str, str]:
    """Gives the name under which `connection` has each function. It is random, so no macro has it."""
    known = _registered.setdefault(connection, {})
    for function in functions.values():
        if function not in known:
            known[function] = _create(connection, function)
    return {name: known[function] for name, function in functions.items()}


def _create(connection: duckdb.DuckDBPyConnection, function: Function) -> str:
    try:
        from lakewarden import _sandbox
    except ImportError as error:
        raise Denied(f"a Wasm function needs the package {error.name}") from None
    _sandbox.check(function)

    def run(*arguments: Any) -> Any:
        return _sandbox.call(function, arguments)

    name, kinds = f"lakewarden_{secrets.token_hex(16)}", function.parameters or ("int",)
    # DuckDB counts the parameters.
    parameters = [inspect.Parameter(f"a{n}", inspect.Parameter.POSITIONAL_ONLY) for n in range(len(kinds))]
    vars(run)["__signature__"] = inspect.Signature(parameters)
    connection.create_function(
        name,
        run,
        [connection.sqltype(kind) for kind in kinds],
        connection.sqltype(function.returns),
        type=duckdb.func.PythonUDFType.ARROW,
        null_handling=duckdb.func.FunctionNullHandling.SPECIAL,
    )
    return name
