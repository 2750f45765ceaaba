"""Wasm functions as Spark's temporary functions."""

import secrets
import weakref
from collections.abc import Mapping
from typing import Any

from pyspark.sql import SparkSession, functions

from lakewarden._decision import Denied, Function

_registered: weakref.WeakKeyDictionary[SparkSession, dict[Function, str]] = weakref.WeakKeyDictionary()


def register(session: SparkSession, wanted: Mapping[str, Function]) -> dict[str, str]:
    """Gives the name under which `session` has each function. It is random, so no other function has it."""
    known = _registered.setdefault(session, {})
    for function in wanted.values():
        if function not in known:
            known[function] = _create(session, function)
    return {name: known[function] for name, function in wanted.items()}


def _create(session: SparkSession, function: Function) -> str:
    try:
        from lakewarden._sandbox import call, check
    except ImportError as error:
        raise Denied(f"a Wasm function needs the package {error.name}") from None
    if not hasattr(functions, "arrow_udf"):
        raise Denied("a Wasm function needs Spark 4.1 or later")
    check(function)

    def run(*arguments):  # type: ignore[no-untyped-def]  # Spark would infer the kind of function from hints.
        return call(function, arguments)

    name = f"lakewarden_{secrets.token_hex(16)}"
    udf: Any = functions.arrow_udf
    session.udf.register(name, udf(run, function.returns))
    return name
