"""What "Who can read" and "View as" say."""

from playwright.sync_api import expect


def readers_of(admin, name, kind="table"):
    with admin.redrawing():
        admin.open(name, "access", kind)
    return admin.cells("Readers")


def test_a_view_lists_the_limits_of_its_sources(admin):
    seen = {row[0]: row[2] for row in readers_of(admin, "acme.people.headcount", "view")}
    assert seen["hana"] == "Everything"
    assert "own_region of acme.people.staff" in seen["emil"]
    admin.photograph("readers-of-view")
    admin.choose_tab("View as")
    admin.page.get_by_label("Principal").fill("emil")
    admin.press("Enter")
    expect(admin.page.get_by_label("Decision")).to_contain_text("emil can read part of it")


def test_a_view_that_asks_who_reads_promises_nobody_everything(admin, demo):
    demo.admin(
        "CREATE VIEW acme.default.mine AS SELECT 1 AS n WHERE is_member('hr'); GRANT SELECT ON acme.default.mine TO eu"
    )
    assert {row[2] for row in readers_of(admin, "acme.default.mine", "view")} == {"Depends on who reads"}


def test_a_mask_on_a_source_is_not_shown_on_the_views_column_of_that_name(visitor, demo):
    demo.admin("""
        CREATE SCHEMA acme.backstage; USE acme.backstage; CREATE FUNCTION nil(n INT) RETURN 0;
        CREATE TABLE secret_pay (pay INT MASK nil, grade INT);
        CREATE VIEW acme.default.swapped AS SELECT grade AS pay, pay AS grade FROM secret_pay;
        GRANT SELECT ON acme.default.swapped TO ivan
    """)
    visitor.follow_link_of("ivan")
    visitor.open("acme.default.swapped", kind="view")
    expect(visitor.main).to_contain_text("1 mask on its sources")
    assert [row[3] for row in visitor.cells("Columns")] == ["", ""]
    visitor.choose_tab("Who can read")
    expect(visitor.page.get_by_label("Decision")).to_contain_text("Mask on a column of a hidden source")
    expect(visitor.main).not_to_contain_text("secret_pay")


def test_other_workspaces_views_and_recipients_are_listed(admin, demo):
    demo.admin("""
        CREATE CATALOG far; USE CATALOG far; CREATE TABLE t AS SELECT 1 AS n; CREATE VIEW v AS SELECT n FROM t;
        GRANT USE CATALOG, USE SCHEMA ON CATALOG far TO hana, emil, ivan;
        GRANT SELECT ON t TO hana, ivan; GRANT SELECT ON v TO emil;
        CREATE SHARE far; ALTER SHARE far ADD TABLE t; CREATE RECIPIENT abroad; GRANT SELECT ON SHARE far TO RECIPIENT abroad;
        CREATE WORKSPACE remote; ALTER WORKSPACE remote ADD USER hana
    """)
    rows = {row[0]: row[1:] for row in readers_of(admin, "far.default.t")}
    assert rows["hana"][1:] == ["Everything", "default, remote"] and rows["ivan"][1:] == ["Everything", "default"]
    assert rows["emil"][0].startswith("Through the view far.default.v") and rows["emil"][1] == "What the view gives"
    assert rows["abroadrecipient"][0].startswith("Through the share far")
    admin.photograph("readers-far")
    admin.choose_tab("View as")
    for principal, verdict in [("hana", "can read all of it"), ("ivan", "cannot read it")]:
        admin.page.get_by_label("Principal").fill(principal)
        admin.page.get_by_label("Workspace").fill("remote")
        admin.button("View").click()
        expect(admin.page.get_by_label("Decision")).to_contain_text(f"{principal} {verdict}")


def test_a_view_whose_owner_lost_its_source_has_no_working_reader(admin, demo):
    demo.admin("""
        USE acme.default; CREATE TABLE base (n INT); CREATE VIEW orphan AS SELECT n FROM base;
        ALTER VIEW orphan OWNER TO ivan; GRANT SELECT ON orphan TO emil
    """)
    seen = {row[0]: row[2] for row in readers_of(admin, "acme.default.orphan", "view")}
    assert seen.keys() == {"emil", "ivan"} and all(
        "ivan" in problem and "DENIED" in problem for problem in seen.values()
    )
