"""Decisions from a compiled Lakewarden policy module. The submodules duckdb, polars and spark apply them."""

from lakewarden._decision import Decision, Denied
from lakewarden._policy import Policy

__all__ = ["Decision", "Denied", "Policy"]
