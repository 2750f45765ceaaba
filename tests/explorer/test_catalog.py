"""The tree, search and the pages of objects."""

from playwright.sync_api import expect


def test_the_tree_leads_to_a_table(admin):
    expect(admin.rows("Contents").filter(has_text="finance")).to_contain_text("Confidential")
    admin.photograph("catalogs")
    for label in ["acme", "people", "staff"]:
        admin.branch(label).click()
        expect(admin.heading(label)).to_be_visible()
    expect(admin.branch("staff")).to_have_attribute("aria-selected", "true")
    assert ["salary", "int", "Yearly gross pay, in euros", "Masked for you"] in admin.cells("Columns")
    expect(admin.rows("Columns").filter(has_text="Work address")).to_contain_text("pii: email")
    expect(admin.main).to_contain_text("sensitivity: high")
    admin.photograph("columns")
    admin.page.get_by_label("Breadcrumbs").get_by_role("link", name="people").click()
    expect(admin.rows("Contents").filter(has_text="headcount")).to_contain_text("View")


def test_a_long_listing_comes_in_pages(admin, demo):
    names = [f"s{number:03}" for number in range(230)]
    demo.admin(";".join(["CREATE CATALOG wide", *(f"CREATE SCHEMA wide.{name}" for name in names)]))
    admin.button("Reload the catalogs").click()
    admin.branch("wide").click()
    for more, entries in [
        (admin.branch("Show more"), admin.tree.locator("a[aria-level='2']")),
        (admin.button("Show more"), admin.rows("Contents").get_by_role("link")),
    ]:
        expect(more).to_be_visible()
        while (shown := entries.count()) <= len(names):
            more.click()
            expect(entries).not_to_have_count(shown)
        expect(entries).to_have_text(["default", *names])
        expect(more).to_be_hidden()


def test_search_finds_names_columns_comments_and_tags(admin):
    results = admin.page.get_by_role("list", name="Results")
    for words, found in [
        ("salar", "acme.people.staff"),
        ("hedged exch", "finance.planning.rates"),
        ("pii", "acme.sales.invoices"),
        ("reven", "acme.sales.revenue"),
    ]:
        with admin.redrawing():
            admin.page.get_by_role("searchbox").fill(words)
        expect(results).to_contain_text(found)
    admin.photograph("search")
    results.get_by_role("link", name="acme.sales.revenue").click()
    expect(admin.branch("revenue")).to_have_attribute("aria-selected", "true")


def test_search_leaves_out_what_the_viewer_may_not_see(emil):
    emil.page.get_by_role("searchbox").fill("hedged")
    expect(emil.heading("Nothing matches")).to_be_visible()


def test_two_principals_get_different_sample_rows(emil):
    emil.open("acme.people.staff", "sample")
    assert sorted(emil.cells("Sample rows")) == [
        ["Ada", "EU", "***@acme.example", "NULL"],
        ["Bruno", "EU", "***@acme.example", "NULL"],
    ]
    emil.photograph("sample")
    emil.follow_link_of("hana")
    emil.open("acme.people.staff", "sample")
    assert ["Chen", "US", "chen@acme.example", "120000"] in emil.cells("Sample rows")


def test_a_manager_sees_history_grants_and_policies(admin):
    admin.open("acme.sales.orders", "history")
    assert [row[0] for row in admin.cells("History")][-2:] == ["1", "0"]
    admin.photograph("history")
    admin.choose_tab("Grants")
    assert ["eu", "SELECT", "Schema acme.sales", "", "Revoke"] in admin.cells("Grants")
    admin.photograph("grants")
    admin.page.reload()
    expect(admin.rows("Grants").first).to_be_visible()
    admin.open("acme.sales.invoices", "policies")
    expect(admin.main).to_contain_text("hide_pii")
    admin.photograph("policies")
    admin.open("acme.people.staff", "policies")
    expect(admin.rows("Filters and masks")).to_contain_text(["own_region", "hide_address", "hide_amount"])


def test_a_copy_shows_what_it_inherits(admin, demo):
    demo.admin(
        "CREATE FUNCTION blank(v STRING) RETURN IF(is_member('admins'), v, '');"
        "CREATE TABLE original (v STRING MASK blank); CREATE TABLE duplicate AS SELECT v FROM original"
    )
    admin.open("main.default.duplicate", "policies")
    expect(admin.rows("Filters and masks")).to_contain_text(["blank, inherited from main.default.original.v"])


def test_every_tab_of_every_other_kind_loads(admin, demo):
    demo.admin("CREATE MATERIALIZED VIEW main.default.countries AS SELECT country FROM acme.sales.customers")
    for kind, name in [
        ("catalog", "acme"),
        ("schema", "acme.sales"),
        ("view", "acme.sales.markets"),
        ("materialized view", "main.default.countries"),
        ("function", "acme.people.own_region"),
    ]:
        with admin.redrawing():
            admin.open(name, kind=kind)
        expect(admin.heading(name.split(".")[-1])).to_be_visible()
        admin.photograph(kind)
        for tab in admin.page.get_by_role("tab").all():
            tab.click()
            admin.settle()
            assert admin.page.get_by_role("alert").all_text_contents() == [], (kind, tab.text_content())


def test_a_manager_sees_who_can_read_and_why(admin):
    admin.open("acme.people.staff", "access")
    readers = {principal: rest for principal, *rest in admin.cells("Readers")}
    assert "ivan" not in readers
    assert "hr" in readers["hana"][0] and readers["hana"][1] == "Everything"
    assert "eu" in readers["emil"][0] and "Mask on salary" in readers["emil"][1]
    admin.photograph("readers")


def test_view_as_shows_a_decision_and_no_rows_and_is_audited(admin):
    admin.open("acme.people.staff", "view-as")
    for principal, shown in [
        ("ivan", "ivan cannot read it"),
        ("nemo", "nemo"),
        ("hana", "hana can read all of it"),
        ("emil", "emil can read part of it"),
    ]:
        admin.page.get_by_label("Principal").fill(principal)
        admin.button("View").click()
        expect(admin.main).to_contain_text(shown)
    expect(admin.page.get_by_label("Decision").locator(".badge")).to_have_text(
        ["Row filter", "Mask on email", "Mask on salary"]
    )
    expect(admin.main).not_to_contain_text("Bruno")
    admin.photograph("view-as")
    admin.go("audit", action="viewAs", outcome="allowed")
    assert ["admin", "viewAs", "Allowed", "acme.people.staff"] in [row[1:] for row in admin.cells("Events")]


def test_a_reader_is_told_what_is_closed(emil):
    emil.open("acme.people.staff", "history")
    expect(emil.heading("The history is closed to you")).to_be_visible()
    emil.choose_tab("Grants")
    assert [row[0] for row in emil.cells("Grants")] == ["eu"]
    emil.choose_tab("Policies")
    expect(emil.rows("Filters and masks")).to_have_count(3)
    expect(emil.main).to_contain_text("Only those who manage this table can list them")
    emil.choose_tab("Who can read")
    expect(emil.page.get_by_label("Decision")).to_contain_text("emil can read part of it")
    emil.photograph("own-access")
    emil.choose_tab("View as")
    expect(emil.heading("You do not have permission")).to_be_visible()
    emil.open("finance.planning.rates")
    expect(emil.page.get_by_role("alert")).to_contain_text("You do not have permission")
    emil.photograph("no-permission")


def test_one_who_only_browses_gets_no_rows(visitor, demo):
    demo.add_user("browser")
    demo.admin("GRANT BROWSE ON CATALOG acme TO browser")
    visitor.follow_link_of("browser")
    visitor.open("acme.sales.orders", "sample")
    expect(visitor.page.get_by_role("alert")).to_contain_text("SELECT")
    expect(visitor.main).to_contain_text("You cannot read it")


def test_empty_places_say_so(admin, demo):
    demo.admin("CREATE CATALOG vacant")
    admin.open("vacant.default", kind="schema")
    expect(admin.heading("This schema is empty")).to_be_visible()
    admin.photograph("empty-schema")
    demo.add_user("newcomer")
    demo.admin("DENY ALL PRIVILEGES ON CATALOG acme TO newcomer")
    admin.follow_link_of("newcomer")
    expect(admin.heading("No catalogs to show")).to_be_visible()
    expect(admin.tree).to_have_text("No catalogs")
    admin.photograph("no-catalogs")


def test_wrong_addresses_say_so(admin):
    admin.open("acme.people.nobody")
    expect(admin.heading("Not found")).to_be_visible()
    admin.go("nowhere")
    expect(admin.heading("There is no such page")).to_be_visible()


def test_the_theme_follows_the_system_until_it_is_switched(admin):
    body, light, dark = admin.page.locator("body"), "rgb(255, 255, 255)", "rgb(18, 23, 29)"
    expect(body).to_have_css("background-color", light)
    admin.page.emulate_media(color_scheme="dark")
    expect(body).to_have_css("background-color", dark)
    admin.button("Switch between light and dark").click()
    admin.page.reload()
    expect(body).to_have_css("background-color", light)


def test_a_narrow_screen_shows_the_tree_or_the_page(emil):
    emil.page.set_viewport_size({"width": 400, "height": 800})
    expect(emil.tree).to_be_hidden()
    emil.button("Show or hide the catalogs").click()
    emil.branch("acme").click()
    expect(emil.heading("acme")).to_be_visible()
    assert emil.page.evaluate("document.documentElement.scrollWidth") == 400


def test_a_mask_on_a_name_with_capitals_is_shown(admin, demo):
    demo.admin("CREATE FUNCTION nought(n INT) RETURN 0; CREATE TABLE capitals (NetPay INT MASK nought)")
    admin.open("main.default.capitals")
    assert admin.cells("Columns") == [["NetPay", "int", "", "Masked for you"]]


def test_a_catalog_may_be_named_table(admin, demo):
    demo.admin("CREATE CATALOG `table`; CREATE TABLE `table`.default.t AS SELECT 7 AS n")
    admin.open("`table`.default.t", "sample")
    assert admin.cells("Sample rows") == [["7"]]
    for tab in admin.page.get_by_role("tab").all():
        tab.click()
        admin.settle()
        assert admin.page.get_by_role("alert").all_text_contents() == [], tab.text_content()
    admin.button("Query").click()
    admin.editor.press("Control+Enter")
    assert admin.cells("Result") == [["7"]]


def test_search_takes_the_end_of_a_full_name(admin):
    admin.page.get_by_role("searchbox").fill("Sales.revenue")
    expect(admin.page.get_by_role("list", name="Results").locator("b").first).to_have_text("acme.sales.revenue")


def test_the_end_of_a_full_name_is_found_among_many_of_that_name(admin, demo):
    views = (f"CREATE SCHEMA crowd.s{n}; CREATE VIEW crowd.s{n}.takings AS SELECT 1 AS n" for n in range(10, 62))
    demo.admin(";".join(["CREATE CATALOG crowd", *views]))
    admin.page.get_by_role("searchbox").fill("s61.takings")
    expect(admin.page.get_by_role("list", name="Results").locator("b")).to_have_text(["crowd.s61.takings"])


def test_every_tab_fits_a_phone(emil):
    emil.page.set_viewport_size({"width": 360, "height": 800})
    emil.open("acme.people.staff")
    expect(emil.page.get_by_role("tab")).to_have_count(9)
    for tab in emil.page.get_by_role("tab").all() + emil.page.get_by_role("banner").get_by_role("link").all():
        expect(tab).to_be_in_viewport(ratio=0.99)
    assert emil.heading("staff").bounding_box()["height"] < 40
    emil.page.locator(".menu > summary").click()
    expect(emil.button("Set a tag")).to_be_in_viewport(ratio=0.99)
    emil.photograph("phone")
