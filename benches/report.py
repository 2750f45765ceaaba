"""Measures decisions beside stock Cedar and OPA, and writes the table in docs/performance.md and docs/decisions.svg.

Needs cargo, the packages in benches/requirements.txt, and OPA: on PATH, or named by the variable OPA.
"""

import argparse
import json
import multiprocessing
import os
import platform
import re
import resource
import statistics
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import matplotlib
from decisions import (
    ALL,
    FLOOR,
    RATIOS,
    ROOT,
    SIZES,
    STOCK_SIZES,
    WORLD,
    bench,
    figure,
    medians,
    peak_bytes,
    program,
    run,
)
from matplotlib.figure import Figure

PAGE, PLOT = ROOT / "docs" / "performance.md", ROOT / "docs" / "decisions.svg"
START, END = "<!-- measured -->", "<!-- end of measured -->"
MIN_OPA_TO_OURS = 20
MAX_MEMORY_TO_OPA = 1
WALKED = 200_000

POLICY = ROOT / "benches" / "opa" / "decide.rego"
# One evaluation decides every request, so OPA pays for starting an evaluation only once.
# A function is faster than a rule under `with input as`. OPA keeps its result for a request that comes again.
QUERY = "[allow | some request in input; allow := data.lakewarden.allowed(request.principal, request.table)]"
ROUNDS = 3


def index(folder: Path) -> None:
    """Turns world.json into the data that decide.rego describes. Every grant stays, as it does on our side."""
    world = json.loads((folder / "world.json").read_bytes())
    member_of = world.pop("member_of")

    def closure(user: str) -> dict[str, bool]:
        found, pending = {}, [user]
        while pending:
            if (principal := pending.pop()) not in found:
                found[principal] = True
                pending += member_of.get(principal, [])
        return found

    groups = {group for direct in member_of.values() for group in direct}
    world["identities"] = {user: closure(user) for user in member_of if user not in groups}
    for name, grants in world["grants"].items():
        holders: dict[str, list[str]] = {}
        for principal, privilege in grants.items():
            holders.setdefault(privilege, []).append(principal)
        world["grants"][name] = holders
    (folder / "data.json").write_text(json.dumps(world, separators=(",", ":")), encoding="utf-8")


def measure_opa(opa: str, grants: int) -> tuple[float, int]:
    """Nanoseconds per decision and peak bytes, once it has given our answer to every request."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        run(WORLD, "export", str(grants), folder)
        # In another process, or this one's peak memory would show as that of each later child.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(index, folder).result()
        requests = json.loads((folder / "requests.json").read_bytes())
        ours = [request.pop("allow") for request in requests]
        if set(ours) != {True, False}:
            sys.exit(f"At {grants:,} grants, the requests do not include both allowed and denied ones.")
        (folder / "input.json").write_text(json.dumps(requests), encoding="utf-8")
        common: list[str | Path] = ["--data", POLICY, "--data", folder / "data.json", "--input", folder / "input.json"]

        # OPA has a smaller store and a faster one. Memory is measured on the first, and time on the second.
        output, peak = run(opa, "eval", *common, "--fail", "--format=raw", QUERY)
        theirs = json.loads(output)
        if len(theirs) != len(ours):
            sys.exit(f"At {grants:,} grants, OPA gave {len(theirs):,} answers to {len(ours):,} requests.")
        if differing := [request for request, one, other in zip(requests, ours, theirs, strict=True) if one != other]:
            sys.exit(f"At {grants:,} grants, OPA disagrees on {len(differing):,} requests, such as {differing[0]}.")
        options = ["--optimize-store-for-read-speed", "--metrics=false", "--format=gobench", f"--count={ROUNDS}"]
        output, _ = run(opa, "bench", *common, *options, QUERY)
    rounds = [float(time) for time in re.findall(r"([\d.]+) ns/op", output)]
    if len(rounds) != ROUNDS:
        sys.exit(f"Expected {ROUNDS} times from opa bench, and got: {output}")
    return statistics.median(rounds) / len(requests), peak


def duration(nanoseconds: float) -> str:
    scale, unit = (1e6, "ms") if nanoseconds >= 1e6 else (1e3, "µs") if nanoseconds >= 1e3 else (1, "ns")
    return f"{figure(nanoseconds / scale)} {unit}"


def mebibytes(count: float) -> str:
    return f"{count / (1 << 20):,.0f} MiB"


def row(measure: str, over: float, under: float, show: Callable[[float], str], sign: str, target: float) -> str:
    ratio = over / under
    outcome = "met" if (ratio <= target if sign == "≤" else ratio >= target) else "missed"
    return f"| {measure} | {show(over)} / {show(under)} | {figure(ratio)} | {sign} {target} | {outcome} |"


def table(times: dict[str, float], our_peak: int, opa_peak: int) -> str:
    lines = ["| Measure | Figures | Ratio | Target | Outcome |", "| --- | ---: | ---: | ---: | --- |"]
    lines += [row(each.measure, times[each.over], times[each.under], duration, "≤", each.target) for each in RATIOS]
    for size in SIZES:
        opa, ours = times[f"opa/{size}"], times[f"ours/{size}"]
        lines.append(row(f"OPA / ours, at {size:,} grants", opa, ours, duration, "≥", MIN_OPA_TO_OURS))
    measure = "Peak memory while deciding across the large world: ours / OPA"
    lines.append(row(measure, our_peak, opa_peak, mebibytes, "≤", MAX_MEMORY_TO_OPA))
    return "\n".join(lines)


def machine(opa: str) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", cpuinfo.read_text(encoding="utf-8")) if cpuinfo.exists() else None
    version = run(opa, "version")[0].splitlines()[0].removeprefix("Version: ")
    processor = model[1] if model else platform.machine()
    return f"Measured on {processor} with {os.cpu_count()} cores, {platform.system()}, and OPA {version}."


def plot(times: dict[str, float]) -> None:
    # Without the salt and the empty date, the same figures would give a different file each time.
    matplotlib.rcParams.update(
        {"svg.fonttype": "none", "svg.hashsalt": "decisions", "font.sans-serif": ["DejaVu Sans"]}
    )
    picture = Figure(figsize=(7, 4), layout="constrained")
    axes = picture.subplots()
    for label, engine, sizes, marker in [
        ("Stock Cedar, a policy per grant", "stock", STOCK_SIZES, "^"),
        ("OPA", "opa", SIZES, "s"),
        ("Lakewarden", "ours", SIZES, "o"),
    ]:
        axes.loglog(sizes, [times[f"{engine}/{size}"] for size in sizes], marker=marker, label=label)
    axes.axhline(times[FLOOR], color="gray", linestyle="--", linewidth=1, label="The floor: stock Cedar, one policy")
    axes.set(xlabel="Grants", ylabel="Time of a decision")
    axes.set_xticks(SIZES, [f"{size:,}" for size in SIZES])
    axes.yaxis.set_major_formatter(lambda time, _: re.sub(r"\.0+ ", " ", duration(time)))
    axes.minorticks_off()
    axes.grid(color="0.9")
    picture.legend(loc="outside upper center", ncols=2, frameon=False)
    picture.savefig(PLOT, metadata={"Date": None, "Creator": None, "Format": None, "Type": None})


def around_table() -> tuple[str, str]:
    """The page up to the first marker's line, and from the second's."""
    lines = PAGE.read_text(encoding="utf-8").split("\n") if PAGE.exists() else []
    if [line for line in lines if line in (START, END)] != [START, END]:
        sys.exit(f"{PAGE} must have one line {START} and, after it, one line {END}.")
    return "\n".join(lines[: lines.index(START) + 1]), "\n".join(lines[lines.index(END) :])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--reuse", action="store_true", help="skip cargo, and take Criterion's last results")
    options = parser.parse_args()
    opa = program(os.environ.get("OPA") or "opa")
    around_table()  # A page that cannot take the table should fail before the long run.

    if not options.reuse:
        bench()
    times, opa_peaks = medians(ALL), {}
    _, our_peak = run(program(str(WORLD)), "walk", str(SIZES[-1]), str(WALKED))
    for size in SIZES:
        times[f"opa/{size}"], opa_peaks[size] = measure_opa(opa, size)
        print(f"OPA agrees at {size:,} grants, and takes {duration(times[f'opa/{size}'])}.", file=sys.stderr)
    opa_peak = opa_peaks[SIZES[-1]]
    if min(our_peak, opa_peak) <= peak_bytes(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss):
        sys.exit("A peak of memory is no more than this script's own, so it may not be the program's.")

    measured = f"{table(times, our_peak, opa_peak)}\n\n{machine(opa)}"
    before, after = around_table()
    plot(times)
    PAGE.write_text(f"{before}\n\n{measured}\n\n{after}", encoding="utf-8")
    print(measured)


if __name__ == "__main__":
    main()
