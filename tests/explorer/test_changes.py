"""Grants, tags, comments, owners and new objects, each through the dialog that shows its SQL and effects."""

import pytest
from playwright.sync_api import expect

from demo import API, Refusal, literal, quoted


def table_of(demo, name):
    demo.admin(f"CREATE TABLE acme.default.{name} AS SELECT 1 AS n, 'x' AS Email")
    return f"acme.default.{name}"


def can_read(demo, principal, table):
    try:
        return demo.sql(f"SELECT * FROM {table}", principal) != []
    except Refusal:
        return False


def test_a_grant_shows_who_gains_before_it_is_made_and_a_revoke_who_loses(admin, demo):
    table = table_of(demo, "lent_out")
    admin.open(table, "grants")
    admin.button("Grant or deny").click()
    admin.fill({"Principal": "eu", "Until (UTC, optional)": "2999-01-07T18:00"})
    admin.dialog.get_by_label("SELECT", exact=True).check()
    assert admin.review() == f"GRANT SELECT ON TABLE {table} TO `eu` UNTIL '2999-01-07 18:00'"
    assert admin.cells("Effects") == [["emil", "GainsSELECT", f"table {table}"]]
    admin.photograph("grant")
    assert not can_read(demo, "emil", table)
    admin.apply()
    assert can_read(demo, "emil", table)
    assert ["eu", "SELECT", f"Table {table}", "2999-01-07 18:00:00", "Revoke"] in admin.cells("Grants")

    admin.button("Revoke SELECT of eu").click()
    assert admin.cells("Effects") == [["emil", "LosesSELECT", f"table {table}"]]
    admin.button("Cancel").click()
    assert can_read(demo, "emil", table)
    admin.button("Revoke SELECT of eu").click()
    admin.apply()
    expect(admin.button("Revoke SELECT of eu")).to_have_count(0)
    assert not can_read(demo, "emil", table)


def test_a_denial_is_made_and_lifted(admin, demo):
    table = table_of(demo, "withheld")
    demo.admin(f"GRANT SELECT ON {table} TO eu")
    admin.open(table, "grants")
    admin.button("Grant or deny").click()
    admin.fill({"Principal": "emil", "Effect": "Deny"})
    for privilege in ["SELECT", "MODIFY"]:
        admin.dialog.get_by_label(privilege, exact=True).check()
    assert admin.review() == f"DENY SELECT, MODIFY ON TABLE {table} TO `emil`"
    admin.apply()
    assert not can_read(demo, "emil", table)
    admin.button("Lift SELECT of emil").click()
    expect(admin.rows("Effects")).to_contain_text(["Gains"])
    admin.apply()
    assert can_read(demo, "emil", table)


def test_only_what_was_reviewed_can_be_applied(admin, demo):
    admin.open(table_of(demo, "reviewed"), "grants")
    admin.button("Grant or deny").click()
    admin.fill({"Principal": "nemo"})
    admin.button("Review").click()
    expect(admin.dialog.locator(".review")).to_be_empty()
    admin.dialog.get_by_label("SELECT", exact=True).check()
    admin.button("Review").click()
    expect(admin.dialog.get_by_role("alert")).to_contain_text("nemo")
    expect(admin.button("Apply")).to_be_hidden()
    admin.fill({"Principal": "ivan"})
    admin.review()
    admin.fill({"Principal": "emil"})
    expect(admin.button("Apply")).to_be_hidden()

    held = []
    admin.page.route(f"**{API}/preview", lambda route: held.append(route), times=1)
    with admin.page.expect_request(f"**{API}/preview"):
        admin.button("Review").click()
    admin.fill({"Principal": "hana"})
    with admin.page.expect_request_finished():
        held[0].continue_()
    expect(admin.button("Apply")).to_be_hidden()
    assert admin.review().endswith("TO `hana`")


def test_a_double_click_on_review_applies_nothing(admin, demo):
    admin.button("New catalog").click()
    admin.fill({"Name": "hasty"})
    admin.review()
    admin.button("Apply").hover()
    admin.page.mouse.down(click_count=2)
    admin.page.mouse.up(click_count=2)
    admin.button("Cancel").click()
    expect(admin.dialog).to_have_count(0)
    assert demo.admin("SHOW CATALOGS LIKE 'hasty'") == []


def test_a_change_that_fails_or_gets_no_answer_says_so(admin, demo):
    admin.button("New catalog").click()
    admin.fill({"Name": "contested"})
    admin.review()
    admin.page.route(f"**{API}/query", lambda route: route.abort(), times=1)
    admin.button("Apply").click()
    expect(admin.dialog.get_by_role("alert")).to_contain_text("may or may not have been made")
    admin.review()
    demo.admin("CREATE CATALOG contested")
    admin.button("Apply").click()
    expect(admin.dialog.get_by_role("alert")).to_contain_text("exists")


def test_a_catalog_and_a_schema_are_created(admin):
    admin.button("New catalog").click()
    admin.fill({"Name": "if", "Comment (optional)": "It's new"})
    assert admin.review() == r"CREATE CATALOG `if` COMMENT 'It\'s new'"
    admin.apply()
    admin.branch("if").click()
    admin.button("New schema").click()
    admin.fill({"Name": "order-lines"})
    admin.review()
    admin.apply()
    expect(admin.rows("Contents")).to_contain_text(["default", "order-lines"])
    expect(admin.branch("order-lines")).to_be_visible()


def test_a_tag_shows_the_mask_that_it_brings(admin, demo):
    demo.admin("CREATE TABLE acme.sales.leads AS SELECT 'a@example.org' AS Contact")
    admin.open("acme.sales.leads")
    admin.edit("Set a tag")
    admin.fill({"On": "Column Contact", "Key": "pii", "Value": "name"})
    assert admin.review() == "ALTER TABLE acme.sales.leads ALTER COLUMN `Contact` SET TAGS ('pii' = 'name')"
    expect(admin.rows("Effects").filter(has_text="emil")).to_contain_text("Mask on contact")
    admin.photograph("tag")
    admin.apply()
    expect(admin.rows("Columns")).to_contain_text(["pii: name"])
    admin.edit("Remove a tag")
    admin.review()
    expect(admin.rows("Effects").filter(has_text="emil")).to_contain_text("→ none")
    admin.apply()
    assert demo.sql("SELECT * FROM acme.sales.leads", "emil") == [{"Contact": "a@example.org"}]


def test_a_change_shows_what_a_recipient_would_get(admin, demo):
    demo.admin("""
        CREATE TABLE acme.sales.sent AS SELECT 'Ada' AS who; CREATE SHARE sent; ALTER SHARE sent ADD TABLE acme.sales.sent;
        CREATE RECIPIENT addressee; GRANT SELECT ON SHARE sent TO RECIPIENT addressee
    """)
    admin.open("acme.sales.sent")
    admin.edit("Set a tag")
    admin.fill({"On": "Column who", "Key": "pii", "Value": "name"})
    admin.review()
    expect(admin.rows("Effects").filter(has_text="recipient addressee")).to_contain_text("Changes")


def test_a_governed_tag_offers_its_values(admin, demo):
    values = ["public", "it's, 'odd' \\", " two  spaces"]
    demo.admin(f"CREATE GOVERNED TAG level VALUES ({', '.join(map(literal, values))}); CREATE GOVERNED TAG checked")
    table = table_of(demo, "levelled")
    admin.open(table)
    for value in values[1:]:
        admin.edit("Set a tag")
        expect(admin.dialog.locator("datalist option")).to_have_count(2)
        admin.fill({"Key": "checked"})
        expect(admin.control("Value").locator("option")).to_have_text(["It takes no value"])
        admin.fill({"Key": "Level"})
        expect(admin.control("Value").locator("option")).to_have_text(["Choose one", *values])
        admin.control("Value").select_option(value=value)
        admin.review()
        admin.apply()
        assert ("level", value) in [(tag["tag_name"], tag["tag_value"]) for tag in demo.admin(f"SHOW TAGS ON {table}")]


@pytest.mark.parametrize(
    ("kind", "name", "definition"),
    [
        ("catalog", "edited", ""),
        ("schema", "main.edited", ""),
        ("table", "main.default.edited_t", "(n INT)"),
        ("view", "main.default.edited_v", "AS SELECT 1 AS n"),
        ("materialized view", "main.default.edited_m", "AS SELECT 1 AS n"),
        ("function", "main.default.edited_f", "(n INT) RETURN n"),
    ],
)
def test_every_kind_takes_each_change(admin, demo, kind, name, definition):
    demo.admin(f"CREATE {kind} {name} {definition}")
    admin.open(name, "grants", kind)
    admin.button("Grant or deny").click()
    admin.fill({"Principal": "dashboards"})
    for box in admin.dialog.get_by_role("checkbox").all():
        box.check()
    admin.review()
    admin.button("Cancel").click()
    changes = [("Edit a comment", {"Comment": "Two\nlines"}, "Two lines")]
    if kind != "function":
        changes.append(("Set a tag", {"Key": "team", "Value": "ops"}, "team: ops"))
    for title, values, shown in [*changes, ("Change the owner", {"New owner": "admins"}, "owned by admins")]:
        admin.edit(title)
        admin.fill(values)
        admin.review()
        admin.apply()
        expect(admin.main.locator("header")).to_contain_text(shown)
    if "table" in kind or "view" in kind:
        admin.edit("Edit a comment")
        admin.fill({"On": "Column n", "Comment": "A number"})
        admin.review()
        admin.apply()
        admin.choose_tab("Columns")
        expect(admin.rows("Columns")).to_contain_text(["A number"])


def test_a_new_owner_gains_what_the_old_one_loses(admin, demo):
    admin.open(table_of(demo, "handed"))
    admin.edit("Change the owner")
    admin.fill({"New owner": "hana"})
    admin.review()
    expect(admin.rows("Effects").filter(has_text="hana")).to_contain_text("Gains")
    expect(admin.rows("Effects").filter(has_text="admin")).to_contain_text("Loses")


def test_one_who_may_not_is_told_before_anything_is_tried(emil):
    emil.open("acme.people.staff", "grants")
    expect(emil.rows("Grants")).to_have_count(1)
    expect(emil.page.get_by_role("tabpanel").get_by_role("button")).to_have_count(0)
    emil.edit("Set a tag")
    emil.fill({"Key": "mine"})
    emil.button("Review").click()
    expect(emil.dialog.get_by_role("alert")).to_contain_text("APPLY TAG")
    expect(emil.button("Apply")).to_be_hidden()
    emil.press("Escape")
    expect(emil.page.locator(".menu > summary")).to_be_focused()


def test_typed_text_stays_text(admin, demo):
    text, name = "<img src=x onerror=alert(1)>'); CREATE USER smuggled; -- \\", "<i>`;'\"--\\"
    demo.admin(f"CREATE USER {quoted(name)}")
    admin.button("New catalog").click()
    admin.fill({"Name": name, "Comment (optional)": text})
    admin.review()
    admin.apply()
    admin.branch(name).click()
    expect(admin.main.locator(".comment")).to_have_text(text)
    for title, values in [("Set a tag", {"Key": name, "Value": text}), ("Edit a comment", {"Comment": text + "'"})]:
        admin.edit(title)
        admin.fill(values)
        admin.review()
        admin.apply()
    expect(admin.main.locator(".comment")).to_have_text(text + "'")
    expect(admin.main.locator(".tag")).to_have_text(f"{name}: {text}")
    admin.choose_tab("Grants")
    admin.button("Grant or deny").click()
    admin.fill({"Principal": name})
    admin.dialog.get_by_label("USE CATALOG").check()
    admin.review()
    assert admin.cells("Effects")[0][0] == name
    assert admin.page.locator("dialog img, dialog i, main img, main i").count() == 0
    admin.apply()
    admin.button(f"Revoke USE CATALOG of {name}").click()
    admin.apply()
    expect(admin.heading("No grants")).to_be_visible()
    assert demo.admin("SHOW USERS LIKE 'smuggled'") == []


def test_the_dialog_fits_a_phone(admin):
    admin.page.set_viewport_size({"width": 360, "height": 740})
    admin.open("acme.sales", "grants", "schema")
    admin.photograph("phone-grants")
    admin.button("Grant or deny").click()
    admin.fill({"Principal": "account users"})
    admin.dialog.get_by_label("SELECT", exact=True).check()
    admin.review()
    admin.photograph("phone-dialog")
    expect(admin.button("Apply")).to_be_in_viewport(ratio=1)
    expect(admin.rows("Effects").first).to_be_in_viewport(ratio=0.99)
