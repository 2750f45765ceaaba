"""`sql`, `import` and `policy` with `--url`, which should work as they do on a home."""

import json
import socket

import pyarrow.parquet
import pytest

from http_sql import sql
from served import Served

WORLD = """
CREATE USER ann; CREATE USER bob; CREATE WORKSPACE prod;
CREATE SCHEMA main.work; GRANT USE CATALOG ON CATALOG main TO ann; GRANT ALL PRIVILEGES ON SCHEMA main.work TO ann;
CREATE FUNCTION main.work.hide(text STRING) RETURNS STRING RETURN '***';
CREATE TABLE main.work.staff (name STRING, ssn STRING MASK main.work.hide);
INSERT INTO main.work.staff VALUES ('Ida', '123-45');
"""
MANY_TYPES = """
SELECT 1 AS n, 2.50 AS price, 0.1D AS ratio, 'a,"b" ü' AS text, NULL AS nothing, DATE '2026-01-02' AS day,
    TIMESTAMP '2026-01-02 03:04:05' AS moment, X'00FF' AS bytes, array('x', NULL) AS items,
    named_struct('k', 'v') AS parts, map('k', 1) AS pairs;
SELECT * FROM main.work.staff; SELECT 1 AS empty WHERE false; SELECT id FROM range(20000) ORDER BY id
"""
POLICY = """
[users.carl]

[groups.readers_${env}]
members = ["bob", "carl"]

[[grants]]
to = "readers_${env}"
on = "catalog main"
privileges = ["use catalog", "use schema", "select"]
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("remote"), upload_limit="1MB") as served:
        served.admin(WORLD)
        yield served


def remote(server, principal, *arguments, status=0):
    """The client has no home, and must make none."""
    home = server.folder / "no home"
    variables = {"LAKEWARDEN_HOME": str(home), "LAKEWARDEN_TOKEN": server.token(principal)}
    done = server.call(*arguments, "--url", server.url, **variables)
    assert done.returncode == status, done.stderr
    assert not home.exists()
    return done


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def tables(server, pattern):
    return [row[1] for row in sql(server, "admin", f"SHOW TABLES IN main.work LIKE '{pattern}'")]


@pytest.mark.parametrize("style", ["table", "csv", "json"])
def test_results_print_as_they_do_on_a_home(server, style):
    printed = remote(server, "ann", "sql", "--format", style, MANY_TYPES).stdout
    assert printed == server.call("sql", "--as", "ann", "--format", style, MANY_TYPES).stdout
    assert "***" in printed and "19999" in printed


def test_output_holds_the_last_result_or_is_not_written(server, tmp_path):
    remote(server, "ann", "sql", "--output", tmp_path / "out.parquet", "SELECT 1; SELECT * FROM main.work.staff")
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist() == [{"name": "Ida", "ssn": "***"}]
    fails_late = "SELECT 1 DIV (id - 50000) FROM range(60000)"
    remote(server, "ann", "sql", "--output", tmp_path / "out.csv", fails_late, status=1)
    assert [file.name for file in tmp_path.iterdir()] == ["out.parquet"]


def test_a_script_stops_at_its_first_failure_with_the_same_words(server, tmp_path):
    script = write(tmp_path, {"s.sql": "SELECT 1;\nDROP TABLE IF EXISTS main.work.x;\nCREATE USER new;\nSELECT 2"})
    there = remote(server, "ann", "sql", "-f", script / "s.sql", status=1)
    here = server.call("sql", "--as", "ann", "-f", script / "s.sql")
    assert (there.stdout, there.stderr) == (here.stdout, here.stderr)
    assert "Skipped" in there.stderr and "[PERMISSION_DENIED]" in there.stderr and "line 3" in there.stderr


@pytest.mark.parametrize("flags", [[], ["--atomic"]], ids=str)
def test_use_and_prepare_last_for_the_script(server, flags):
    script = "USE main.work; PREPARE named AS SELECT name FROM staff; EXECUTE named"
    assert remote(server, "ann", "sql", "--format", "csv", *flags, script).stdout == "name\nIda\n"
    remote(server, "ann", "sql", "SELECT * FROM staff", status=1)


def test_an_atomic_script_lands_whole_or_not_at_all(server):
    script = "USE main.work; CREATE TABLE atom AS SELECT 1 AS id; SELECT * FROM atom; GRANT SELECT ON atom TO "
    assert "NOT_FOUND" in remote(server, "ann", "sql", "--atomic", script + "missing", status=1).stderr
    assert tables(server, "atom") == []
    assert remote(server, "ann", "sql", "--atomic", "--format", "csv", script + "bob").stdout == "id\n1\n"
    assert tables(server, "atom") == ["atom"]


def test_the_token_alone_says_who_acts(server, tmp_path):
    write(tmp_path, {"a.toml": "[users.new]\n"})
    for command in [["sql", "SELECT 1"], ["import", "a.csv", "t"], ["policy", "apply", tmp_path]]:
        assert "--as" in remote(server, "admin", *command, "--as", "ann", status=2).stderr
    for statement in ["SET SESSION AUTHORIZATION admin", "SET WORKSPACE prod"]:
        assert "[PERMISSION_DENIED]" in remote(server, "ann", "sql", statement, status=1).stderr
    assert "[PERMISSION_DENIED]" in remote(server, "ann", "sql", "--workspace", "prod", "SELECT 1", status=1).stderr
    remote(server, "admin", "sql", "--workspace", "prod", "SELECT 1")


def test_a_wrong_token_or_url_is_named(server):
    def fails(status, **variables):
        done = server.call("sql", "SELECT 1", **{f"LAKEWARDEN_{key.upper()}": text for key, text in variables.items()})
        assert (done.returncode, done.stdout) == (status, "")
        assert "lwt_wrong" not in done.stderr
        return done.stderr

    assert "needs a token" in fails(2, url=server.url)
    assert "[UNAUTHENTICATED]" in fails(1, url=server.url, token="lwt_wrong")
    assert "HTTP address" in fails(2, url=server.url.removeprefix("http://"), token="lwt_wrong")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "[IO_ERROR]" in fails(1, url=f"http://127.0.0.1:{deaf.getsockname()[1]}", token="lwt_wrong")


def test_an_explicit_home_is_never_taken_for_the_server(server, tmp_path):
    variables = {"LAKEWARDEN_URL": server.url, "LAKEWARDEN_TOKEN": server.token("admin")}
    server.call("--home", tmp_path / "scratch", "sql", "CREATE CATALOG meant_for_scratch", **variables)
    assert ("meant_for_scratch",) not in sql(server, "admin", "SHOW CATALOGS")


def test_import_creates_appends_and_replaces(server, tmp_path):
    write(tmp_path, {"first 100%41.csv": "id;name\n1;a\n", "second.json": '{"id": 2, "name": "b"}\n'})
    first, second = tmp_path / "first 100%41.csv", tmp_path / "second.json"
    query = "SELECT * FROM main.work.loaded ORDER BY id"
    assert "Imported 1 row" in remote(server, "ann", "import", first, "main.work.loaded", "-o", "sep=;").stderr
    assert "--append" in remote(server, "ann", "import", second, "main.work.loaded", status=1).stderr
    remote(server, "ann", "import", second, "main.work.loaded", "--append")
    assert sql(server, "ann", query) == [(1, "a"), (2, "b")]
    remote(server, "ann", "import", second, "main.work.loaded", "--replace")
    assert sql(server, "ann", query) == [(2, "b")]


@pytest.mark.parametrize(
    ("path", "rows"),
    [
        ("", [(1, 2025), (2, 2026), (3, 2026)]),
        ("*/a.csv", [(1, 2025), (2, 2026)]),
        ("year=2026/*.csv", [(2,), (3,)]),
        ("year=2025", [(1,)]),
    ],
)
def test_import_takes_a_folder_or_a_pattern(server, tmp_path, path, rows):
    data = {"year=2025/a.csv": "id\n1\n", "year=2026/a.csv": "id\n2\n", "year=2026/b.csv": "id\n3\n"}
    write(tmp_path, data | {"_SUCCESS": "done", "year=2026/.draft.csv": "id\n9\n"})
    remote(server, "ann", "import", tmp_path / path, "main.work.parts", "--replace")
    assert sql(server, "ann", "SELECT * FROM main.work.parts ORDER BY id") == rows


def test_a_failed_import_names_the_file_as_the_client_knows_it(server, tmp_path):
    write(tmp_path, {"a.csv": "name\nx\n", "b.csv": "name,unknown\ny,1\n"})
    error = remote(server, "ann", "import", tmp_path, "main.work.staff", "--append", status=1).stderr
    assert str(tmp_path / "b.csv") in error and "lakewarden-upload" not in error
    assert sql(server, "ann", "SELECT name FROM main.work.staff") == [("Ida",)]
    assert "no file" in remote(server, "ann", "import", tmp_path / "*.json", "main.work.none", status=1).stderr
    assert "[PERMISSION_DENIED]" in remote(server, "bob", "import", tmp_path, "main.work.none", status=1).stderr


def test_import_follows_no_link_out_of_its_folder(server, tmp_path):
    write(tmp_path, {"public/a.csv": "id\n1\n", "private.csv": "id\n2\n"})
    (tmp_path / "public" / "b.csv").symlink_to(tmp_path / "private.csv")
    arguments = ["import", tmp_path / "public", "main.work.linked"]
    assert "is a link" in server.call(*arguments).stderr
    assert " link" in remote(server, "ann", *arguments, status=1).stderr


def test_an_upload_past_the_limit_is_named_as_such(server, tmp_path):
    write(tmp_path, {"large.csv": "id\n" + "1\n" * 20_000_000})
    error = remote(server, "ann", "import", tmp_path / "large.csv", "main.work.large", status=1).stderr
    assert "[LIMIT_EXCEEDED]" in error


def test_policy_plans_applies_and_exports(server, tmp_path):
    files = [write(tmp_path / "policies", {"people/readers.toml": POLICY}), "--var", "env=test"]
    plan = remote(server, "admin", "policy", "plan", *files, "--exit-code", status=1).stdout
    assert "carl" in plan
    assert plan == server.call("policy", "plan", *files).stdout
    assert "main" not in str(sql(server, "bob", "SHOW CATALOGS"))

    change = "\n\n".join(part for part in plan.split("\n\n") if not part.startswith("Given in SQL"))
    assert remote(server, "admin", "policy", "apply", *files).stdout == change != plan
    assert sql(server, "bob", "SELECT * FROM main.work.staff") == [("Ida", "***")]
    remote(server, "admin", "policy", "plan", *files, "--exit-code")
    assert json.loads(remote(server, "admin", "policy", "apply", *files, "--format", "json").stdout)
    reasons = remote(server, "admin", "policy", "explain", "bob", "select", "main.work.staff").stdout
    assert reasons.startswith("allow") and "(people/readers.toml:" in reasons

    remote(server, "admin", "policy", "export", tmp_path / "there")
    server.call("policy", "export", tmp_path / "here")
    there, here = (
        {file.relative_to(folder): file.read_text() for file in folder.rglob("*") if file.is_file()}
        for folder in (tmp_path / "there", tmp_path / "here")
    )
    assert there == here and "readers_test" in str(there)


def test_a_faulty_directory_is_not_applied(server, tmp_path):
    faulty = '[users.never]\n\n[[grants]]\nto = "never"\non = "catalog missing"\nprivileges = ["select"]\n'
    error = remote(
        server, "admin", "policy", "apply", write(tmp_path, {"a.toml": faulty}), "--replace", status=1
    ).stderr
    assert "a.toml:5" in error and "lakewarden-upload" not in error
    assert "never" not in str(sql(server, "admin", "SHOW USERS"))


def test_policy_is_for_admins(server, tmp_path):
    folder = write(tmp_path / "policies", {"a.toml": '[groups.admins]\nmembers = ["ann"]\n'})
    commands = [["plan", folder], ["apply", folder], ["export", tmp_path / "out"], ["who-can", "use_catalog", "main"]]
    for command in commands:
        done = remote(server, "ann", "policy", *command, status=1)
        assert (done.stdout, done.stderr.split()[0]) == ("", "[PERMISSION_DENIED]")
    assert not (tmp_path / "out").exists()
