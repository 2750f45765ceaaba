"""Times OPA on the same grants and requests as ours, once it has given the same answers."""

import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from decisions import ROOT, SIZES, exported, own_peak, program, run
from figures import Figures
from units import duration

POLICY = ROOT / "benches" / "opa" / "decide.rego"
# One evaluation decides every request, so OPA pays for starting an evaluation only once.
# A function is faster than a rule under `with input as`. OPA keeps its result for a request that comes again.
QUERY = "[allow | some request in input; allow := data.lakewarden.allowed(request.principal, request.table)]"
ROUNDS = 3


def find() -> str:
    return program(os.environ.get("OPA") or "opa")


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


def measure_size(opa: str, grants: int) -> tuple[float, int]:
    """Seconds per decision, and peak bytes."""
    with exported(grants) as folder:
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
    return min(rounds) / len(requests) / 1e9, peak


def measure() -> Figures:
    opa, times, peaks = find(), {}, {}
    for size in SIZES:
        times[f"opa/{size}"], peaks[size] = measure_size(opa, size)
        print(f"OPA agrees at {size:,} grants, and takes {duration(times[f'opa/{size}'])}.", file=sys.stderr)
    version = run(opa, "version")[0].splitlines()[0].removeprefix("Version: ")
    return {"times": times, "peak": own_peak(peaks[SIZES[-1]]), "version": version}
