"""Decisions from a compiled Lakewarden policy module. The submodules duckdb, polars and spark apply them."""

from lakewarden._attachment import Attachment
from lakewarden._decision import Decision, Denied, Function, Source
from lakewarden._policy import Policy

__all__ = ["Attachment", "Decision", "Denied", "Function", "Policy", "Source"]
