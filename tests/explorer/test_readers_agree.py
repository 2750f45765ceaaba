"""For every table and view of a random world, the list of readers agrees with SQL run as each of them."""

import itertools
import os
import re
from collections import Counter

from demo import Demo, Refusal
from worlds import ASKED_ROW, IDS, PEOPLE, WORKSPACES, World

SEEDS = range(int(os.environ.get("WORLDS", "6")))
READERS = ["admin", *PEOPLE]
CLOSED = {"PERMISSION_DENIED", "UNAUTHENTICATED", "POLICY_CONFLICT", "POLICY_FAILED"}


def read(demo, relation, principal, workspace):
    """The ids of the missing rows and the names of the masked columns, or None if it cannot be read."""
    try:
        rows = demo.sql(f"SELECT id, a, b FROM {relation.name}", principal, workspace)
    except Refusal as refusal:
        assert refusal.code in CLOSED, refusal
        return None
    missing = set(IDS) - {int(row["id"]) for row in rows}
    return missing, {column for row in rows for column in "ab" if row[column] != "raw"}


def readers(demo, world, relation):
    workspace, entries, after = world.home[relation.name.split(".")[0]], [], ""
    while after is not None:
        page = demo.call("/readers", "admin", workspace, name=relation.name, after=after)
        entries, after = entries + page["items"], page["next"]
    return [entry for entry in entries if entry["allowed"] and entry["problem"] is None]


def check_direct(relation, entries, seen):
    assert len(entries) == (seen is not None), "listed only if SQL succeeds, and once"
    for entry in entries:
        missing, masked = seen
        assert entry["depends_on_reader"] == any(link.asks_who_reads for link in relation.chain())
        missing = missing - {ASKED_ROW} if entry["depends_on_reader"] else missing
        filters = {re.search(r"hide_(\d)|$", limit["name"])[1] for limit in entry["filters"]}
        filters = {number and int(number) for number in filters}
        for listed, found, unnamed in [(filters, missing, None), ({m["column"] for m in entry["masks"]}, masked, "?")]:
            # A limit on a source that is bound to another workspace has no name for the viewer.
            assert listed - {unnamed} <= found and found if unnamed in listed else listed == found


def check_indirect(entries, readable_views, reads_directly):
    named = {entry["through"]["name"] for entry in entries}
    assert named - {None} <= readable_views, "a view that is named can be read"
    assert readable_views or not named
    if not reads_directly:
        assert None in named or named == readable_views, "each view that gives its rows is listed"


def cases_of(entry):
    limits = entry["filters"] + entry["masks"]
    cases = {key: entry[key] for key in ["filters", "masks", "through", "depends_on_reader"]}
    cases |= {key: any(limit[key] for limit in limits) for key in ["is_on_source", "binds"]}
    cases |= {"everything": not any(cases.values()), "elsewhere": "default" not in entry["workspaces"]}
    return [case for case, holds in cases.items() if holds]


def build(demo, world):
    demo.admin(";".join(world.statements))
    for principal in PEOPLE:
        demo.tokens[principal] = demo.admin(f"CREATE TOKEN FOR {principal}")[0]["token"]


def compare(demo, world, listed, principal, workspace):
    seen = {relation.name: read(demo, relation, principal, workspace) for relation in world.relations}
    readable = [relation for relation in world.relations if seen[relation.name] is not None]
    for relation in world.relations:
        own = [entry for entry in listed[relation.name] if entry["principal"] == principal]
        entries = [entry for entry in own if workspace in entry["workspaces"]]
        views = {view.name for view in readable if relation in view.chain()[1:]}
        try:
            check_direct(relation, [entry for entry in entries if not entry["through"]], seen[relation.name])
            check_indirect([entry for entry in entries if entry["through"]], views, relation in readable)
        except AssertionError as error:
            error.add_note(f"Seed {world.seed}: {principal} in {workspace} on {relation.name}")
            error.add_note(f"SQL gave: {seen}\nListed: {entries}\n" + ";\n".join(world.statements))
            raise


def test_who_can_read_agrees_with_sql(tmp_path_factory):
    met = Counter()
    for world in map(World, SEEDS):
        with Demo(tmp_path_factory.mktemp("world")) as demo:
            build(demo, world)
            listed = {relation.name: readers(demo, world, relation) for relation in world.relations}
            for entry in itertools.chain(*listed.values()):
                assert entry["principal"] in READERS
                met.update(cases_of(entry))
            for principal, workspace in itertools.product(READERS, WORKSPACES):
                compare(demo, world, listed, principal, workspace)
    assert len(met) == 8, f"the worlds must meet every case, and met {met}"
