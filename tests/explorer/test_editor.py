import codecs
import os
import subprocess

from playwright.sync_api import expect

from demo import API, literal


def test_a_query_runs_and_downloads(emil):
    emil.run("-- Who works here?\nSELECT name, email, salary\nFROM acme.people.staff\nWHERE region = 'EU' ORDER BY 1")
    assert emil.cells("Result") == [["Ada", "***@acme.example", "NULL"], ["Bruno", "***@acme.example", "NULL"]]
    emil.photograph("editor")
    assert emil.download() == [
        ["name", "email", "salary"],
        ["Ada", "***@acme.example", ""],
        ["Bruno", "***@acme.example", ""],
    ]


def test_the_query_button_adds_to_the_draft_and_runs_alone(emil):
    emil.go("sql")
    emil.editor.fill("not SQL yet")
    emil.open("acme.sales.invoices")
    emil.button("Query").click()
    expect(emil.editor).to_be_focused()
    expect(emil.editor).to_have_value("not SQL yet;\n\nSELECT * FROM acme.sales.invoices LIMIT 100")
    emil.press("Control+Enter")
    assert {row[2] for row in emil.cells("Result")} == {"***"}


def test_failures_have_a_clear_screen(emil):
    for sql, title, error_class in [
        ("SELEC 1", "The query failed", "PARSE_SYNTAX_ERROR"),
        ("SELECT * FROM finance.planning.rates", "You do not have permission", "PERMISSION_DENIED"),
        ("SELECT 1 / (id - 2) FROM range(5)", "The query failed", "EXECUTION_ERROR"),
    ]:
        emil.run(sql)
        expect(emil.page.get_by_role("alert")).to_contain_text(error_class)
        expect(emil.heading(title)).to_be_visible()
        expect(emil.editor).to_have_value(sql)
    emil.photograph("failed-query")


def test_long_and_empty_results(emil):
    emil.run("SELECT id FROM range(20000)")
    expect(emil.main).to_contain_text("There are more, past the limit")
    expect(emil.rows("Result")).to_have_count(200)
    emil.button("Show more").click()
    expect(emil.rows("Result")).to_have_count(400)
    assert len(emil.download()) == 1 + 1000
    emil.page.get_by_label("Most rows").select_option("10000")
    emil.button("Run").click()
    expect(emil.main).to_contain_text("10,000 rows in")
    emil.run("SELECT id FROM range(0)")
    expect(emil.main).to_contain_text("There are no rows")
    expect(emil.button("Show more")).to_be_hidden()


def test_a_write_is_counted_and_reaches_the_tree(admin):
    admin.run("CREATE CATALOG fresh; CREATE TABLE fresh.default.t (n INT); INSERT INTO fresh.default.t VALUES (1), (2)")
    expect(admin.heading("2 rows written")).to_be_visible()
    expect(admin.branch("fresh")).to_be_visible()


def test_waiting_for_a_query_can_be_given_up(emil):
    held = []
    emil.page.route(f"**{API}/query", lambda route: held.append(route), times=1)
    with emil.page.expect_request(f"**{API}/query"):
        emil.run("SELECT 1")
    emil.button("Cancel").click()
    expect(emil.heading("Cancelled")).to_be_visible()
    emil.run("SELECT 2")
    assert emil.cells("Result") == [["2"]]


def test_the_csv_is_the_command_lines(emil, tmp_path):
    texts = ["=1", "-", "-5", "+1e3", "-inf", "-x", r"'\=1", r"'\a", "", " ", " a", "a|b", 'a"b', "a\nb", "@a,b"]
    rows = ", ".join(f"({index}, {literal(text)}, -1, INTERVAL -1 DAY)" for index, text in enumerate(texts))
    sql = f"SELECT t AS `=t`, n, d FROM (VALUES {rows}, (99, NULL, NULL, NULL)) AS v(i, t, n, d) ORDER BY i"
    emil.run(sql)
    with emil.page.expect_download() as download:
        emil.button("Download CSV").click()
    environment = {key: value for key, value in os.environ.items() if not key.startswith("LAKEWARDEN_")}
    arguments = ["--home", tmp_path / "home", "sql", "--output", tmp_path / "expected.csv", sql]
    subprocess.run([os.environ["LAKEWARDEN"], *arguments], env=environment, check=True)
    assert download.value.path().read_bytes() == codecs.BOM_UTF8 + (tmp_path / "expected.csv").read_bytes()


def test_a_cell_and_the_rows_can_be_copied(emil):
    emil.page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    emil.run("SELECT repeat('long words ', 40) || 'end' AS a, 2 AS b")
    long = "long words " * 40 + "end"
    emil.rows("Result").locator("td").first.click()
    emil.press("Control+c")
    assert emil.page.evaluate("navigator.clipboard.readText()") == long
    emil.button("Copy rows").click()
    expect(emil.button("Copied")).to_be_visible()
    assert emil.page.evaluate("navigator.clipboard.readText()") == f"a\tb\n{long}\t2\n"
