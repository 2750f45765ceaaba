"""Turns the parts' figures into the table of ratios, and the notes below it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import geometric_mean

from decisions import FLOOR, RATIOS, SIZES, figure
from figures import Figures
from units import duration, mebibytes, whole

HEADER = "| Measure | Figures | Ratio | Target | Outcome |\n| --- | ---: | ---: | ---: | --- |"

Pair = Sequence[float]


def row(
    measure: str, pair: Pair, target: float | None = None, sign: str = "≤", show: Callable[[float], str] = duration
) -> str:
    over, under = pair
    ratio, start = over / under, f"| {measure} | {show(over)} / {show(under)}"
    if target is None:
        return f"{start} | {figure(ratio)} | | |"
    met = ratio <= target if sign == "≤" else ratio >= target
    # A narrow miss must not be rounded to the target.
    shown = f"{ratio:#.5g}" if not met and figure(ratio) == figure(target) else figure(ratio)
    return f"{start} | {shown} | {sign} {target} | {'met' if met else 'missed'} |"


def means(pairs: Iterable[Pair]) -> Pair:
    """The ratio of these two is the geometric mean of the pairs' ratios."""
    return [geometric_mean(side) for side in zip(*pairs, strict=True)]


def worst_row(pairs: dict[str, Pair], target: float | None = None) -> str:
    name = max(pairs, key=lambda name: pairs[name][0] / pairs[name][1])
    return row(f"The worst of those queries, {name}", pairs[name], target)


def decision_rows(ours: Figures, opa: Figures | None) -> Iterator[str]:
    times = ours["times"]
    for ratio in RATIOS:
        yield row(ratio.measure, (times[ratio.over], times[ratio.under]), ratio.target)
    yield row("A new process's first 2,000 decisions in the large world / the floor", (times["first"], times[FLOOR]))
    if opa:
        for size in SIZES:
            yield row(f"OPA / ours, at {size:,} grants", (opa["times"][f"opa/{size}"], times[f"ours/{size}"]), 20, "≥")
        measure = "Peak memory while deciding across the large world: ours / OPA"
        yield row(measure, (ours["peak"], opa["peak"]), 1, show=mebibytes)


def tpch_rows(tpch: Figures) -> Iterator[str]:
    planning, grants, rules = (
        {f"Q{number}": query[kind] for number, query in enumerate(tpch["queries"], 1)}
        for kind in ("planning", "grants", "rules")
    )
    name = f"TPC-H SF{tpch['scale']}"
    yield row("Planning the TPC-H queries: governed / plain DataFusion", means(planning.values()), 1.15)
    yield row(f"{name} on Delta, grants only / plain DataFusion", means(grants.values()), 1.02)
    yield row(f"{name} with filters and masks / the same rules by hand", means(rules.values()), 1.05)
    yield worst_row(rules, 1.25)


def rows(parts: dict[str, Figures]) -> Iterator[str]:
    if decisions := parts.get("decisions"):
        yield from decision_rows(decisions, parts.get("opa"))
    if wasm := parts.get("wasm"):
        yield row("The large world in Wasm / native", wasm["times"], 2)
    if homes := parts.get("homes"):
        yield row("One `GRANT` and the next query: large / small", homes["grant"], 1.5)
        yield row("A query right after someone else's `GRANT` / its usual time", homes["beside"], 1.1)
        yield row("A new process's first row: large / small", homes["first_row"], 1.5)
    if tpch := parts.get("tpch"):
        yield from tpch_rows(tpch)
    if postgres := parts.get("postgres"):
        measure = f"PostgreSQL's row-level security at SF{postgres['scale']} / its own queries by hand"
        yield row(measure, means(postgres["queries"].values()))
        yield worst_row(postgres["queries"])
    if reads := parts.get("reads"):
        for key, query in ("point", "a point lookup"), ("join", "a join with a small table"):
            files = f"Files opened for {query}, of {reads['stored_files']}: governed / by hand"
            yield row(files, reads[key]["files"], 1, show=whole)
            yield row("Bytes read from them: governed / by hand", reads[key]["bytes"], 1, show=whole)


def notes(parts: dict[str, Figures]) -> Iterator[str]:
    yield f"Measured on {', and on '.join(sorted({part['machine'] for part in parts.values()}))}."
    if (opa := parts.get("opa")) and (decisions := parts.get("decisions")):
        apart = "" if opa["run"] == decisions["run"] else ", and its figures are from another run than ours"
        yield f"OPA is version {opa['version']}{apart}."
    if tpch := parts.get("tpch"):
        yield (
            f"A TPC-H figure is the geometric mean of the {len(tpch['queries'])} queries, "
            f"with the best of {tpch['rounds']} runs for each."
        )
    if postgres := parts.get("postgres"):
        yield (
            f"PostgreSQL {postgres['version']} has the same row filters as policies, and the masks as "
            f"`security_barrier` views. Each of its times is the best of {postgres['rounds']}."
        )
        if dropped := ", ".join(f"{name} ({side})" for name, side in postgres["dropped"].items()):
            yield f"Its rows leave out what took over {postgres['timeout']} s: {dropped}."


def markdown(parts: dict[str, Figures]) -> str:
    return "\n".join([HEADER, *rows(parts), "", *notes(parts)])
