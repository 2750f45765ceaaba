from playwright.sync_api import expect


def test_the_tree_and_the_tabs(emil):
    expect(emil.branch("acme")).to_be_visible()
    emil.button("Reload the catalogs").focus()
    emil.press("Tab", "ArrowRight")
    expect(emil.branch("people")).to_be_visible()
    emil.press("ArrowRight", "ArrowDown")
    expect(emil.branch("people")).to_be_focused()
    emil.press("ArrowRight")
    expect(emil.branch("staff")).to_be_visible()
    emil.press("End", "ArrowUp")
    expect(emil.branch("staff")).to_be_focused()
    emil.press("Enter")
    expect(emil.heading("staff")).to_be_visible()
    emil.press("ArrowLeft", "ArrowLeft")
    expect(emil.branch("staff")).to_be_hidden()
    # Three breadcrumbs and three buttons come before the tabs.
    emil.press(*["Tab"] * 7, "ArrowRight", "Enter")
    expect(emil.rows("Sample rows")).to_have_count(2)


def test_search(emil):
    emil.page.keyboard.type("/monthly")
    results = emil.page.get_by_role("list", name="Results")
    # A pause in the typing shows the results for the first letters, and those are replaced.
    expect(results.locator("mark").first).to_have_text("monthly", ignore_case=True)
    expect(results).to_contain_text("acme.sales.revenue")
    emil.press("ArrowDown", "ArrowUp")
    expect(emil.page.get_by_role("searchbox")).to_be_focused()
    emil.press("ArrowDown", "Enter")
    expect(emil.heading("revenue")).to_be_visible()
    expect(emil.main).to_be_focused()


def test_the_editor_keeps_its_slashes_and_lets_the_focus_go(emil):
    emil.go("sql")
    expect(emil.editor).to_be_focused()
    emil.page.keyboard.type("SELECT 7 / 2")
    emil.press("Tab", "Enter")
    assert emil.cells("Result") == [["3.5"]]
    emil.press("Control+k")
    expect(emil.page.get_by_role("searchbox")).to_be_focused()


def test_the_lineage_graph(emil):
    emil.open("acme.sales.revenue", "lineage")
    emil.button("Columns of acme.sales.revenue").focus()
    emil.press("Enter", "Tab", "Space")
    expect(emil.page.locator(".column:focus")).to_have_attribute("aria-pressed", "true")
