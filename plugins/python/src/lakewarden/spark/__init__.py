"""Governs PySpark data frames and sessions."""

from collections.abc import Mapping

from pyspark.sql import DataFrame, SparkSession

from lakewarden._attachment import Attachment
from lakewarden._decision import Denied
from lakewarden._policy import Policy
from lakewarden._sources import Given, Sources
from lakewarden._table import authorize, make_plan
from lakewarden.spark import _names
from lakewarden.spark._rows import Builder

__all__ = ["attach", "govern", "read"]


def govern(
    source: DataFrame,
    policy: Policy,
    *,
    principal: str,
    table: str,
    workspace: str | None = None,
    lookups: Mapping[str, DataFrame] | None = None,
) -> DataFrame:
    """Returns what `principal` may see of `source`, which holds the raw rows of `table`, or raises `Denied`.

    `lookups` has the raw rows of the mapping tables that filters and masks read, by name.
    """
    find = Sources[DataFrame](policy, workspace, lookups, "lookups").beside(source, table)
    plan = authorize(policy, principal, table, "spark", workspace, ["lookups", "functions"])
    return Builder(source.sparkSession, find).build(plan)


def read(
    session: SparkSession,
    policy: Policy,
    *,
    principal: str,
    table: str,
    sources: Given[DataFrame] = None,
    workspace: str | None = None,
) -> DataFrame:
    """Returns what `principal` may see of a table or view, or raises `Denied`.

    `sources` gives the raw rows of tables by name. It is a mapping, or a function that returns None for no rows.
    """
    find = Sources[DataFrame](policy, workspace, sources, "sources").find
    plan = authorize(policy, principal, table, "spark", workspace, ["lookups", "views", "functions"])
    return Builder(session, find).build(plan)


def attach(
    session: SparkSession,
    policy: Policy,
    *,
    principal: str,
    sources: Given[DataFrame] = None,
    workspace: str | None = None,
) -> Attachment[DataFrame]:
    """Gives each table and view that `principal` may read its three-level name in the result's `sql`.

    It first removes what an earlier call attached to `session`. With no `sources` and no server, the raw rows of
    `main.hr.staff` are those of the session's table of that name, or else of `spark_catalog.hr.staff`.
    """
    views = _names.replace(session)
    try:
        hint = ""
        if sources is None and policy._client is None:
            sources, hint = _names.own_tables(session), "the session has no table for them, so "
        builder = Builder(session, Sources[DataFrame](policy, workspace, sources, "sources", hint).find)
        decisions = policy._decide_all(principal, "spark", workspace)
        # All before the first view, which a later source could otherwise read.
        prepared, left_out = {}, {}
        for name, (parts, decision) in decisions.items():
            try:
                prepared[parts] = name, builder.prepare(make_plan(name, decision, "spark"))
            except Denied as denial:
                left_out[name] = str(denial)
        views.publish(session, prepared, left_out)
    except BaseException:
        _names.remove(session)
        raise
    return Attachment(
        (name for name, _ in prepared.values()),
        left_out,
        lambda query, parameters: session.sql(views.resolve(session, query), parameters),
        lambda: _names.is_current(session, views),
        lambda: _names.remove(session),
    )
