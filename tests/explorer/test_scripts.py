"""What the editor runs, how often, and what it says of each statement."""

import pytest
from playwright.sync_api import expect

from demo import API


def table_of(demo, name):
    demo.admin(f"CREATE TABLE {name} (n INT); INSERT INTO {name} VALUES (1), (2)")
    return lambda: [int(row["n"]) for row in demo.admin(f"SELECT n FROM {name} ORDER BY n")]


def select_start(explorer, script, length):
    explorer.go("sql")
    explorer.editor.fill(script)
    explorer.press("Control+Home", *["Shift+ArrowRight"] * length)


def test_a_selection_stays_visible_without_the_focus(emil):
    select_start(emil, "SELECT 1 WHERE false", len("SELECT 1"))
    emil.heading("SQL").click()
    expect(emil.page.locator(".editor mark")).to_have_text("SELECT 1")
    emil.photograph("selection")
    emil.button("Run selection").click()
    assert emil.cells("Result") == [["1"]]
    emil.editor.press("End")
    expect(emil.page.locator(".editor mark")).to_have_count(0)
    emil.button("Run").click()
    expect(emil.main).to_contain_text("There are no rows")


def test_a_selection_out_of_view_is_shown_before_it_runs(admin, demo):
    numbers = table_of(demo, "scrolled")
    select_start(admin, "DELETE FROM scrolled WHERE n = 1" + "\n" * 80, len("DELETE FROM scrolled"))
    admin.page.locator(".editor").evaluate("editor => editor.scrollTo(0, 10000)")
    admin.press("Control+Enter")
    expect(admin.page.get_by_role("alert")).to_contain_text("selection was out of view")
    expect(admin.page.locator(".editor mark")).to_be_in_viewport()
    assert numbers() == [1, 2]


def test_a_double_click_or_a_held_key_writes_once(admin, demo):
    numbers = table_of(demo, "clicked")
    admin.go("sql")
    admin.editor.fill("INSERT INTO clicked VALUES (3)")
    admin.button("Run").click()
    expect(admin.heading("1 row written")).to_be_visible()
    admin.page.mouse.down(click_count=2)
    admin.page.mouse.up(click_count=2)
    expect(admin.heading("1 row written")).to_be_visible()
    assert numbers() == [1, 2, 3]
    admin.editor.fill("INSERT INTO clicked VALUES (4), (5)")
    admin.page.keyboard.down("Control")
    for _ in range(2):
        admin.page.keyboard.down("Enter")
        expect(admin.heading("2 rows written")).to_be_visible()
    assert numbers() == [1, 2, 3, 4, 5]


def test_a_script_waits_at_a_query_that_could_fail_late(admin, demo):
    numbers = table_of(demo, "guarded")
    admin.run("SELECT 1 / (id - 19000) FROM range(20000); DELETE FROM guarded")
    expect(admin.main).to_contain_text("a later row could still fail. Statement 2 did not run.")
    assert numbers() == [1, 2]
    admin.button("Run the rest").click()
    expect(admin.heading("2 rows written")).to_be_visible()
    assert numbers() == []


def test_a_script_says_what_failed_and_what_landed(admin, demo):
    numbers = table_of(demo, "halfway")
    admin.run("INSERT INTO halfway VALUES (3);\n\nSELECT nope;\nDELETE FROM halfway;\nSELECT 1")
    expect(admin.page.locator(".summary")).to_have_text(
        "Statement 1 ran, and what was committed stays. Statement 2 failed. Statements 3 to 4 did not run."
    )
    expect(admin.page.get_by_role("article")).to_contain_text(["1 row written", "Statement 2, line 3"])
    admin.photograph("script")
    assert numbers() == [1, 2, 3]


def test_a_transaction_stays_whole(admin, demo):
    numbers = table_of(demo, "whole")
    admin.run("""
        BEGIN; SAVEPOINT s; DELETE FROM whole; ROLLBACK TO s; INSERT INTO whole VALUES (3); COMMIT;
        BEGIN; DELETE FROM whole; SELECT nope; COMMIT
    """)
    expect(admin.main).to_contain_text("Statements 7 to 10 failed as one transaction, and nothing of it was kept.")
    assert numbers() == [1, 2, 3]


def test_a_lost_answer_is_not_called_a_failure(emil):
    emil.page.route(f"**{API}/query", lambda route: route.abort(), times=1)
    emil.run("SELECT 1; SELECT 2")
    expect(emil.main).to_contain_text("Statement 1 may or may not have landed. Statement 2 did not run.")


def test_every_result_is_kept(admin):
    admin.run("CREATE RECIPIENT kept; USE CATALOG acme; USE sales; SELECT count(*) FROM orders; SELECT 'last'")
    expect(admin.rows("Result")).to_contain_text(["/activate/", "7", "last"])


def test_a_link_that_would_be_lost_is_not_made(admin, demo):
    admin.run("BEGIN; CREATE RECIPIENT unmade; COMMIT")
    expect(admin.heading("Nothing ran")).to_be_visible()
    assert "unmade" not in str(demo.admin("SHOW RECIPIENTS"))


@pytest.mark.parametrize(
    "script",
    [
        "DECLARE n INT DEFAULT 1; SET VAR n = n + 1; SELECT n",
        "CREATE OR REPLACE TEMP VIEW two AS SELECT 2; SELECT * FROM two",
        "CREATE CATALOG brief; USE CATALOG brief; DROP CATALOG brief CASCADE; SELECT 2",
        "BEGIN; USE acme.sales; COMMIT; SELECT id FROM customers WHERE id = 2",
    ],
)
def test_statements_that_need_one_session_get_it(admin, script):
    admin.run(f"SELECT 1; {script}")
    expect(admin.rows("Result")).to_have_text(["1", "2"])


def test_only_a_real_semicolon_ends_a_statement(emil):
    emil.run(r"""
        SELECT 'a;\';' AS `b;``;` /* ; /* ; */ ; */ -- ;
        WHERE true;; SELECT r'\'; SELECT "c;'"; -- the end
    """)
    expect(emil.rows("Result")).to_have_text(["a;';", "\\", "c;'"])
    emil.run("SELECT 1; SELECT 'open")
    expect(emil.page.get_by_role("alert")).to_contain_text("not closed")
    expect(emil.rows("Result")).to_have_count(0)
