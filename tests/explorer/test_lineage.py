import itertools
import re

import pytest
from playwright.sync_api import expect


def node_names(explorer):
    nodes = explorer.page.locator(".node")
    expect(nodes.first).to_be_visible()
    return [node.locator("title").first.text_content() for node in nodes.all()]


def test_a_column_is_followed_both_ways(admin):
    admin.open("acme.sales.revenue", "lineage")
    admin.button("Show columns").click()
    admin.button("revenue of acme.sales.revenue").click()
    assert {column.get_attribute("aria-label") for column in admin.page.locator(".column.traced").all()} == {
        "amount of acme.sales.orders",
        "euros of finance.planning.rates",
        "total of acme.sales.invoices",
        "revenue of acme.sales.revenue",
        "revenue of acme.sales.markets",
        "expected of finance.planning.forecast",
    }
    admin.photograph("lineage")
    admin.page.locator(".graph").get_by_role("link", name="acme.sales.markets").click()
    expect(admin.heading("markets")).to_be_visible()
    assert "acme.sales.orders" in node_names(admin)


def test_what_the_viewer_may_not_see_stays_unnamed(emil):
    emil.page.emulate_media(color_scheme="dark")
    with emil.page.expect_response("**/lineage?*") as response:
        emil.open("acme.sales.revenue", "lineage")
    emil.button("Show columns").click()
    assert node_names(emil).count("Hidden: You may not see it") == 2
    for secret in ["finance", "rates", "forecast", "expected"]:
        assert secret not in response.value.text()
    emil.photograph("lineage-hidden")


def test_cycles_and_shortcuts_are_drawn_without_overlap(admin, demo):
    demo.admin("""
        CREATE SCHEMA main.loops; USE main.loops;
        CREATE TABLE a (n INT);
        CREATE TABLE b AS SELECT n FROM a;
        CREATE TABLE c AS SELECT n FROM a UNION ALL SELECT n FROM b;
        INSERT INTO c VALUES (1); INSERT INTO a SELECT n FROM c; INSERT INTO c SELECT n + 1 FROM c
    """)
    admin.open("main.loops.b", "lineage")
    assert sorted(node_names(admin)) == ["main.loops.a", "main.loops.b", "main.loops.c"]
    boxes = [frame.bounding_box() for frame in admin.page.locator(".frame").all()]
    assert all(left["x"] + left["width"] < right["x"] for left, right in itertools.pairwise(boxes))
    admin.photograph("lineage-cycle")


def test_a_table_without_lineage_says_so(admin, demo):
    demo.admin("CREATE TABLE main.default.alone (n INT)")
    admin.open("main.default.alone", "lineage")
    expect(admin.heading("No lineage yet")).to_be_visible()


def test_a_long_chain_is_marked_where_it_is_cut_and_listed_to_its_end(admin, demo):
    copies = "".join(f"CREATE TABLE t{step + 1} AS SELECT c{step} AS c{step + 1} FROM t{step};" for step in range(7))
    demo.admin(f"CREATE SCHEMA main.chain; USE main.chain; CREATE TABLE t0 (c0 INT); {copies}")
    admin.open("main.chain.t0", "lineage")
    expect(admin.page.locator(".node:has(.onward)")).to_contain_text(["main.chain.t3"])
    expect(admin.main).to_contain_text("The graph stops after three steps")
    admin.button("Show columns").click()
    admin.button("c0 of main.chain.t0").click()
    assert admin.cells("Affected") == [[f"main.chain.t{step}", f"c{step}"] for step in range(1, 8)]
    admin.photograph("lineage-chain")


def test_what_a_column_may_affect_is_not_drawn_as_unaffected(admin, demo):
    demo.admin("""
        CREATE SCHEMA main.doubts; USE main.doubts;
        CREATE TABLE pay (name STRING, salary INT);
        CREATE TABLE rich AS SELECT name FROM pay WHERE salary > 100;
        CREATE TABLE staging AS SELECT name FROM pay; CREATE TABLE report AS SELECT name FROM staging;
        DROP TABLE staging
    """)
    admin.open("main.doubts.pay", "lineage")
    expect(admin.page.locator(".unnamed")).to_contain_text("Dropped")
    admin.button("Show columns").click()
    admin.button("salary of main.doubts.pay").click()
    expect(admin.page.locator(".exposed")).to_have_count(3)
    doubt = "None is recorded, but it may be affected"
    assert admin.cells("Affected") == [["main.doubts.rich", doubt], ["main.doubts.report", doubt]]
    admin.photograph("lineage-doubts")


def follow(explorer, table, column):
    """Gives the marked columns."""
    explorer.open(table, "lineage")
    explorer.button("Show columns").click()
    explorer.button(f"{column} of {table}").click()
    return {column.get_attribute("aria-label") for column in explorer.page.locator(".column.traced").all()}


def test_a_chain_that_ends_at_three_steps_is_not_marked(admin, demo):
    copies = "".join(f"CREATE TABLE t{step + 1} AS SELECT n FROM t{step};" for step in range(3))
    demo.admin(f"CREATE SCHEMA main.short; USE main.short; CREATE TABLE t0 (n INT); {copies}")
    admin.open("main.short.t0", "lineage")
    assert len(node_names(admin)) == 4
    expect(admin.page.locator(".onward")).to_have_count(0)


def test_a_column_is_followed_through_an_update(admin, demo):
    demo.admin("""
        CREATE SCHEMA main.updated; USE main.updated; CREATE TABLE pay AS SELECT 10 AS Salary, 0 AS bonus;
        UPDATE pay SET bonus = salary * 2; CREATE TABLE gifts AS SELECT bonus AS gift FROM pay
    """)
    assert "gift of main.updated.gifts" in follow(admin, "main.updated.pay", "Salary")
    expect(admin.page.locator(".edge.update.traced")).to_have_count(1)
    assert admin.cells("Affected") == [["main.updated.pay", "bonus"], ["main.updated.gifts", "gift"]]
    admin.photograph("lineage-update")


@pytest.mark.parametrize(("fate", "title"), [("hidden", "Hidden"), ("dropped", "Dropped")])
def test_a_column_is_followed_through_a_table_without_a_name(visitor, demo, fate, title):
    """The table is the third step, so the list must ask for the lineage of the second."""
    copies = "".join(f"CREATE TABLE t{n + 1} AS SELECT a{n} AS a{n + 1}, b{n} AS b{n + 1} FROM t{n};" for n in range(4))
    demo.admin(f"""
        CREATE SCHEMA acme.{fate}; USE acme.{fate}; CREATE TABLE t0 (a0 INT, b0 INT); {copies}
        {"".join(f"GRANT SELECT ON t{step} TO ivan;" for step in (0, 1, 2, 4))}
        {"DROP TABLE t3" if fate == "dropped" else ""}
    """)
    visitor.follow_link_of("ivan")
    follow(visitor, f"acme.{fate}.t0", "a0")
    assert visitor.cells("Affected") == [[f"acme.{fate}.t{step}", f"a{step}"] for step in (1, 2, 4)]
    with visitor.redrawing():
        visitor.go("")
    assert follow(visitor, f"acme.{fate}.t2", "a2") == {f"a{step} of acme.{fate}.t{step}" for step in (0, 1, 2, 4)}
    expect(visitor.page.locator(".unnamed text").first).to_have_text(title)
    visitor.settle()
    expect(visitor.main).not_to_contain_text(re.compile(r"\?|t3|a3"))


def test_an_edge_between_outer_nodes_is_followed(admin, demo):
    demo.admin("""
        CREATE SCHEMA main.outer_edge; USE main.outer_edge; CREATE TABLE source (n INT, m INT);
        CREATE TABLE centre AS SELECT n FROM source; CREATE TABLE sink AS SELECT n, 0 AS m FROM centre;
        INSERT INTO sink SELECT 0, m FROM source
    """)
    admin.open("main.outer_edge.centre", "lineage")
    admin.button("Show columns").click()
    admin.button("m of main.outer_edge.source").click()
    expect(admin.button("m of main.outer_edge.sink")).to_contain_class("traced")
    assert ["main.outer_edge.sink", "m"] in admin.cells("Affected")


def test_consumers_survive_a_swap_by_rename(admin, demo):
    demo.admin("""
        CREATE SCHEMA main.swap; USE main.swap; CREATE TABLE live (n INT); CREATE TABLE report AS SELECT n FROM live;
        CREATE TABLE next (n INT); ALTER TABLE live RENAME TO old; ALTER TABLE next RENAME TO live; DROP TABLE old
    """)
    assert "n of main.swap.report" in follow(admin, "main.swap.live", "n")
    expect(admin.page.locator(".edge.by-name")).to_have_count(1)
    expect(admin.main).to_contain_text("an earlier table of the same name")
    assert admin.cells("Affected") == [["main.swap.report", "n"]]
