"""A change that is made elsewhere does not leave the old state on the screen."""

import itertools

import pytest
from playwright.sync_api import expect

NUMBERS = itertools.count()


@pytest.fixture
def name(visitor, demo):
    """Of a catalog with the table `default.pay`, and of the user who is signed in and reads it."""
    name = f"stale{next(NUMBERS)}"
    demo.add_user(name)
    demo.admin(f"""
        CREATE CATALOG {name}; USE CATALOG {name};
        CREATE TABLE pay COMMENT 'of{name}' AS SELECT 4711 AS amount; CREATE TABLE other (n INT);
        CREATE FUNCTION zero(n INT) RETURN 0;
        GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG {name} TO {name}
    """)
    visitor.follow_link_of(name)
    visitor.open(f"{name}.default.pay", "sample")
    assert visitor.cells("Sample rows") == [["4711"]]
    expect(visitor.branch("pay")).to_be_visible()
    return name


def come_back(explorer):
    """A headless browser's window never loses the focus."""
    explorer.page.evaluate("dispatchEvent(new Event('focus'))")


def test_a_tab_is_read_again_after_a_new_mask(visitor, demo, name):
    visitor.choose_tab("Columns")
    expect(visitor.rows("Columns")).to_have_count(1)
    demo.admin(f"ALTER TABLE {name}.default.pay ALTER COLUMN amount SET MASK {name}.default.zero")
    visitor.choose_tab("Sample rows")
    expect(visitor.rows("Sample rows")).to_have_text(["0"])
    expect(visitor.main).to_contain_text("1 masked column")
    visitor.choose_tab("Columns")
    expect(visitor.rows("Columns")).to_contain_text(["Masked for you"])


def test_choosing_a_tab_of_a_dropped_table_says_so(visitor, demo, name):
    demo.admin(f"DROP TABLE {name}.default.pay")
    visitor.choose_tab("Columns")
    expect(visitor.heading("Not found")).to_be_visible()
    expect(visitor.page.get_by_role("tab")).to_have_count(0)


def test_a_revoke_reaches_the_open_page_and_the_tree(visitor, demo, name):
    demo.admin(f"REVOKE USE CATALOG, USE SCHEMA, SELECT ON CATALOG {name} FROM {name}")
    come_back(visitor)
    expect(visitor.heading("You do not have permission")).to_be_visible()
    expect(visitor.main).not_to_contain_text("4711")
    expect(visitor.branch(name)).to_have_count(0)


def test_a_revoke_reaches_a_managers_lists(admin, demo):
    demo.admin("CREATE TABLE lent (n INT); GRANT SELECT ON lent TO ivan")
    admin.open("main.default.lent", "grants")
    expect(admin.rows("Grants").filter(has_text="ivan")).to_have_count(1)
    demo.admin("REVOKE SELECT ON lent FROM ivan")
    come_back(admin)
    expect(admin.rows("Grants").filter(has_text="ivan")).to_have_count(0)


def test_the_tree_follows_a_drop_at_the_next_step(visitor, demo, name):
    demo.admin(f"DROP TABLE {name}.default.pay")
    visitor.branch("other").click()
    expect(visitor.branch("pay")).to_have_count(0)
    expect(visitor.branch("other")).to_have_attribute("aria-selected", "true")
    expect(visitor.branch("other")).to_be_focused()


@pytest.mark.parametrize("again", [come_back, lambda explorer: explorer.press("Enter")], ids=["return", "enter"])
def test_a_search_follows_a_drop(visitor, demo, name, again):
    visitor.page.get_by_role("searchbox").fill(f"of{name}")
    expect(visitor.page.get_by_role("list", name="Results")).to_contain_text("pay")
    demo.admin(f"DROP TABLE {name}.default.pay")
    again(visitor)
    expect(visitor.heading("Nothing matches")).to_be_visible()


def test_an_ended_token_clears_the_screen(visitor, demo):
    token_id = demo.add_user("lapsed")
    visitor.follow_link_of("lapsed")
    demo.admin(f"DROP TOKEN {token_id}")
    come_back(visitor)
    expect(visitor.heading("Your sign-in has expired")).to_be_visible()


def test_a_page_that_is_still_true_is_left_alone(admin):
    admin.open("acme.sales.revenue", "lineage")
    admin.button("Show columns").click()
    with admin.page.expect_response("**/lineage?*"):
        come_back(admin)
    admin.button("revenue of acme.sales.revenue").click()
    expect(admin.button("Hide columns")).to_be_visible()


def test_a_views_rows_follow_a_new_mask_on_its_source(visitor, demo, name):
    demo.admin(f"CREATE VIEW {name}.default.paid AS SELECT amount FROM {name}.default.pay")
    with visitor.redrawing():
        visitor.open(f"{name}.default.paid", "sample", "view")
    expect(visitor.rows("Sample rows")).to_have_text(["4711"])
    demo.admin(f"ALTER TABLE {name}.default.pay ALTER COLUMN amount SET MASK {name}.default.zero")
    come_back(visitor)
    expect(visitor.rows("Sample rows")).to_have_text(["0"])
