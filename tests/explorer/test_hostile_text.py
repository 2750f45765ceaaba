"""Names, comments, tags, cells and addresses stay text: in the page, in the SQL that it writes, and in a CSV."""

import pytest
from playwright.sync_api import expect

from demo import literal, quoted

MARKUP = "<img src=x onerror=alert(1)><script>alert(2)</script>"
NAME = "<img src=x onerror=alert(3)>'\"`;--&#%\\"
COLUMN = "<img>'\"&"
SCHEMA = f"main.{quoted(NAME)}"
TABLE = f"{SCHEMA}.{quoted(NAME)}"
FORMULAS = ["=1+1", "+1+1", "-1+1", "@SUM(A1)", "\t=1", "\r=1", '=HYPERLINK("x","y")']
PLAIN = ["-5", MARKUP, 'a,"b"\nc', "a;=1", "größe 密码"]


@pytest.fixture(scope="module", autouse=True)
def hostile_objects(demo):
    demo.add_user(NAME)
    demo.admin(f"""
        CREATE SCHEMA {SCHEMA} COMMENT {literal(MARKUP)};
        CREATE TABLE {TABLE} ({quoted(COLUMN)} STRING COMMENT {literal(MARKUP)}) COMMENT {literal(MARKUP)};
        INSERT INTO {TABLE} VALUES ({literal(MARKUP)});
        ALTER TABLE {TABLE} SET TAGS ({literal(COLUMN)} = {literal(MARKUP)});
        CREATE VIEW {SCHEMA}.copy AS SELECT *, {literal(MARKUP)} AS more FROM {TABLE};
        GRANT USE CATALOG ON CATALOG main TO {quoted(NAME)};
        GRANT USE SCHEMA, SELECT ON SCHEMA {SCHEMA} TO {quoted(NAME)}
    """)


def shows_as_text(explorer, text):
    expect(explorer.main).to_contain_text(text)
    explorer.settle()
    assert explorer.page.locator("main img, aside img, body script").count() == 0


def test_in_every_tab(admin):
    admin.branch("main").click()
    admin.branch(NAME).click()
    expect(admin.rows("Contents").filter(has_text=NAME)).to_contain_text(MARKUP)
    admin.branch(NAME).nth(1).click()
    assert admin.cells("Columns") == [[COLUMN, "string", MARKUP, ""]]
    expect(admin.heading(NAME)).to_be_visible()
    shows_as_text(admin, f"{COLUMN}: {MARKUP}")
    admin.photograph("hostile")
    for tab, table, text in [
        ("Sample rows", "Sample rows", MARKUP),
        ("History", "History", "admin"),
        ("Grants", "Grants", NAME),
        ("Who can read", "Readers", NAME),
    ]:
        admin.choose_tab(tab)
        assert any(text in row for row in admin.cells(table)), tab
        shows_as_text(admin, text)
    admin.choose_tab("Policies")
    shows_as_text(admin, "None reaches this table")
    admin.choose_tab("View as")
    admin.page.get_by_label("Principal").fill(NAME)
    admin.press("Enter")
    shows_as_text(admin, f"{NAME} can read all of it")
    admin.choose_tab("Lineage")
    admin.button("Show columns").click()
    expect(admin.page.locator(".column > text")).to_have_text([COLUMN, COLUMN])
    admin.page.locator(".node a").click()
    expect(admin.heading("copy")).to_be_visible()
    admin.choose_tab("Columns")
    shows_as_text(admin, MARKUP)
    admin.page.get_by_label("Breadcrumbs").get_by_role("link").last.click()
    expect(admin.rows("Contents")).to_have_count(2)


def test_as_the_viewers_name(visitor):
    visitor.follow_link_of(NAME)
    visitor.open(TABLE, "grants")
    assert [row[0] for row in visitor.cells("Grants")] == [NAME]
    visitor.run(f"SELECT * FROM {TABLE}")
    assert visitor.cells("Result") == [[MARKUP]]
    visitor.follow_link_of("admin")
    visitor.go("audit", principal=NAME, object="onerror")
    assert {row[1] for row in visitor.cells("Events")} == {NAME}
    shows_as_text(visitor, "SELECT * FROM")


def test_in_search_and_in_errors(admin):
    admin.page.get_by_role("searchbox").fill("onerror")
    shows_as_text(admin, MARKUP)
    admin.page.get_by_role("searchbox").fill('<b>zz( "* \\')
    shows_as_text(admin, '<b>zz( "* \\')
    admin.run(f"SELECT * FROM {quoted(NAME)}")
    expect(admin.page.get_by_role("alert")).to_contain_text("<img src=x")
    shows_as_text(admin, "The query failed")


def test_an_address_cannot_run_sql(admin, demo):
    attack = "; CREATE USER intruder; --"
    for text in [f"'){attack}", f"\\'){attack}", "\\"]:
        admin.go("audit", principal=text, object=text, action=text, outcome=text, to=text, **{"from": text})
        expect(admin.page.get_by_label("Principal")).to_have_value(text)
        expect(admin.heading("No events match")).to_be_visible()
    for kind, name in [("table", f"acme.sales.orders{attack}"), (f"table acme.sales.orders{attack}", "acme")]:
        admin.go("")
        expect(admin.heading("Catalogs")).to_be_visible()
        admin.open(name, "grants", kind)
        expect(admin.page.get_by_role("alert")).to_be_visible()
    assert demo.admin("SHOW USERS LIKE 'intruder'") == []


def test_in_a_csv(emil):
    values = ", ".join(f"({index}, {literal(text)})" for index, text in enumerate(FORMULAS + PLAIN))
    emil.run(f"SELECT t AS `=name`, -5 AS n FROM (VALUES {values}) AS v(i, t) ORDER BY i".replace("\r", "\\r"))
    assert [row[0] for row in emil.cells("Result")] == FORMULAS + PLAIN
    assert emil.download() == [
        ["'\\=name", "n"],
        *([f"'\\{text}", "-5"] for text in FORMULAS),
        *([text, "-5"] for text in PLAIN),
    ]
