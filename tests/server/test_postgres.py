"""The PostgreSQL protocol, through psycopg: signing in, statements, transactions and cancelling."""

from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg import errors
from psycopg.pq import TransactionStatus

from served import Served
from sql_clients import ENDLESS_ROWS, ENDLESS_WORK, wait_for_running


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("postgres")) as served:
        served.admin("""
            CREATE USER ann; GRANT USE CATALOG, USE SCHEMA, CREATE TABLE, CREATE FUNCTION ON CATALOG main TO ann;
            CREATE TABLE items (id INT NOT NULL, `Item Name` STRING); INSERT INTO items VALUES (1, 'pen'), (2, 'ink');
            GRANT SELECT, MODIFY ON items TO ann; CREATE TABLE closed (n INT);
            CREATE CATALOG shop; CREATE SCHEMA shop.sales; CREATE TABLE shop.sales.items AS SELECT 'sold' AS state;
            CREATE WORKSPACE prod; CREATE CATALOG bound; CREATE SCHEMA bound.s; CREATE TABLE bound.s.t AS SELECT 1 AS n;
            ALTER CATALOG bound BIND WORKSPACE prod""")
        yield served


@pytest.fixture
def ann(server):
    with server.postgres("ann") as connection:
        yield connection


def rows(connection, sql, values=None, **options):
    return connection.execute(sql, values, **options).fetchall()


def test_the_user_is_the_tokens_principal_or_token(server):
    for user in ["ann", "ANN", "token"]:
        with server.postgres("ann", user=user) as connection:
            assert rows(connection, "SELECT current_user()") == [("ann",)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"password": "lwt_" + "0" * 64}, "UNAUTHENTICATED"),
        ({"password": "secret"}, "UNAUTHENTICATED"),
        ({"user": "admin"}, "UNAUTHENTICATED"),
        ({"dbname": "nothing"}, "CATALOG_NOT_FOUND"),
        ({"options": "-c workspace=prod"}, "PERMISSION_DENIED"),
        ({"options": "-c session_authorization=admin"}, "SETTING_NOT_FOUND"),
    ],
    ids=str,
)
def test_a_wrong_sign_in_is_refused(server, options, message):
    with pytest.raises(psycopg.OperationalError, match=message):
        server.postgres("ann", **options)


def test_the_database_picks_the_catalog_and_the_search_path_the_schema(server):
    with server.postgres("admin", dbname="shop") as connection:
        assert rows(connection, "SELECT current_database()") == [("shop",)]
        assert rows(connection, "SELECT state FROM sales.items") == [("sold",)]
        connection.execute("SET search_path TO sales")
        assert rows(connection, "SELECT * FROM items") == [("sold",)]
    with server.postgres("admin", dbname="shop", options="-c search_path=sales") as connection:
        assert rows(connection, "SELECT * FROM items") == [("sold",)]


def test_an_option_picks_the_workspace(server):
    with server.postgres("admin", "prod") as connection:
        assert rows(connection, "SELECT n FROM bound.s.t") == [(1,)]
    with server.postgres("admin") as connection, pytest.raises(errors.InsufficientPrivilege):
        connection.execute("SELECT n FROM bound.s.t")


@pytest.mark.parametrize("sql", ["SET SESSION AUTHORIZATION ann", "SET WORKSPACE prod"])
def test_not_even_an_admin_switches_identity(server, sql):
    with server.postgres("admin") as connection:
        with pytest.raises(errors.InsufficientPrivilege):
            connection.execute(sql)
        assert rows(connection, "SELECT current_user()") == [("admin",)]


def test_discard_all_gives_a_pool_the_connection_as_it_began(server):
    with server.postgres("admin", dbname="shop", options="-c search_path=sales -c statement_timeout=90s") as connection:
        connection.execute("USE main.default; SET statement_timeout = 0")
        connection.execute("DISCARD ALL")
        assert rows(connection, "SELECT * FROM items") == [("sold",)]
        assert rows(connection, "SHOW statement_timeout") == [("90s",)]


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
@pytest.mark.parametrize(
    ("sql", "state"),
    [
        ("SELECT * FROM closed", "42501"),
        ("SELECT * FROM nothing", "42P01"),
        ("SELECT nothing FROM items", "42703"),
        ("SELECT nothing(1)", "42883"),
        ("USE SCHEMA nothing", "3F000"),
        ("SELECT FROM WHERE", "42601"),
        ("SELECT 'open", "42601"),
        ("CREATE TABLE items (n INT)", "42P07"),
        ("INSERT INTO items VALUES (NULL, 'x')", "23"),
        ("SELECT 1 DIV (id - 90000) FROM range(100000)", "22"),
        ("SET TimeZone = 'Asia/Tokyo'", "0A000"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "0A000"),
    ],
)
def test_an_error_has_its_sqlstate_and_leaves_the_connection_usable(ann, sql, state, prepare):
    with pytest.raises(psycopg.Error) as error:
        ann.execute(sql, prepare=prepare)
    assert error.value.sqlstate.startswith(state), error.value
    assert rows(ann, "SELECT 1") == [(1,)]


def test_double_quotes_make_a_name_and_backslashes_are_plain(ann):
    cursor = ann.execute(r"""SELECT "Item Name" AS "a""b", 'c:\new\' AS path, E'\t\'' AS e, $$';$$ AS d FROM items""")
    assert [column.name for column in cursor.description] == ['a"b', "path", "e", "d"]
    assert ("pen", "c:\\new\\", "\t'", "';") in cursor.fetchall()


def test_a_stored_body_keeps_the_meaning_that_it_was_written_with(server, ann):
    ann.execute(r"""CREATE VIEW from_postgres AS SELECT "Item Name" AS a, 'x\ty' AS b FROM items WHERE id = 1""")
    ann.execute(r"""CREATE FUNCTION no_digits("the text" STRING) RETURN regexp_replace("the text", '\d', '#')""")
    ann.execute("GRANT SELECT ON from_postgres TO admin; GRANT EXECUTE ON FUNCTION no_digits TO admin")
    assert server.admin(r"""
        CREATE VIEW from_shell AS SELECT "Item Name" AS a, 'x\ty' AS b; GRANT SELECT ON from_shell TO ann;
        SELECT *, no_digits('d1') AS c FROM from_postgres""") == [{"a": "pen", "b": "x\\ty", "c": "d#"}]
    assert rows(ann, "SELECT * FROM from_shell") == [("Item Name", "x\ty")]


@pytest.mark.parametrize("mark", ["%t", "%b"])
@pytest.mark.parametrize("text", ["' OR '1' = '1", "\\' OR true --", "'; DROP TABLE items; --", "$2 ?", "\\", '"`/*'])
def test_a_text_parameter_stays_text(ann, mark, text):
    sql = f"""SELECT {mark}, '$1', count(*) FROM items WHERE "Item Name" = {mark} /* $3 */"""
    assert rows(ann, sql, [text, text]) == [(text, "$1", 0)]


def test_a_script_gives_each_result_and_stops_at_its_first_failure(ann):
    cursor = ann.execute("SELECT 1; ; SELECT ';' -- ; SELECT 3")
    assert [result.fetchall() for result in cursor.results()] == [[(1,)], [(";",)]]
    with pytest.raises(errors.UndefinedTable):
        ann.execute("CREATE TABLE halfway (n INT); SELECT * FROM nothing; INSERT INTO halfway VALUES (1)")
    assert rows(ann, "SHOW TABLES LIKE 'halfway'") == []


def test_writes_tell_how_many_rows_they_changed(ann):
    script = {
        "CREATE TABLE tagged (n INT)": "CREATE TABLE",
        "INSERT INTO tagged VALUES (1), (2), (3)": "INSERT 0 3",
        "UPDATE tagged SET n = 0 WHERE n > 1": "UPDATE 2",
        "DELETE FROM tagged WHERE n = 1": "DELETE 1",
        "SELECT * FROM tagged": "SELECT 2",
        "DROP TABLE tagged": "DROP TABLE",
    }
    assert {sql: ann.execute(sql).statusmessage for sql in script} == script


def test_a_prepared_statement_takes_new_values_and_is_closed_when_pushed_out(ann):
    ann.prepared_max = 1
    for sql in ['SELECT "Item Name" FROM items WHERE id = %s', 'SELECT "Item Name" FROM items WHERE %s = id'] * 2:
        assert [rows(ann, sql, [n], prepare=True) for n in [1, 2, None]] == [[("pen",)], [("ink",)], []]


def test_parameters_serve_in_limits_lists_and_dates(ann):
    assert rows(ann, "SELECT id FROM items ORDER BY id LIMIT %s OFFSET %s", [1, 1]) == [(2,)]
    assert rows(ann, "SELECT id FROM items WHERE id = %s", ["2"]) == [(2,)]
    assert rows(ann, "SELECT %s + %s, -%s", [30000, 30000, -1]) == [(60000, 1)]


@pytest.mark.parametrize(("column", "values"), [("id", [2, 9]), ('"Item Name"', ["ink", "no such"])])
def test_any_takes_a_list(ann, column, values):
    assert rows(ann, f"SELECT id FROM items WHERE {column} = ANY(%s)", [values]) == [(2,)]


def test_executemany_writes_each_row(ann):
    ann.execute("CREATE TABLE loaded (n INT, word STRING)")
    given, cursor = [(n, f"it's {n}" if n % 3 else None) for n in range(8)], ann.cursor()
    cursor.executemany("INSERT INTO loaded VALUES (%s, %s)", given)
    assert cursor.rowcount == 8
    assert rows(ann, "SELECT * FROM loaded ORDER BY n") == given


def test_executemany_keeps_nothing_after_a_bad_row(ann):
    ann.execute("CREATE TABLE strict (n INT NOT NULL)")
    with pytest.raises(psycopg.IntegrityError):
        ann.cursor().executemany("INSERT INTO strict VALUES (%s)", [(1,), (None,), (3,)])
    assert rows(ann, "SELECT * FROM strict") == []


def test_a_transaction_that_only_reads_commits_and_rolls_back(ann):
    ann.autocommit = False
    for end in [ann.commit, ann.rollback]:
        assert rows(ann, "SELECT count(*) FROM items") == [(2,)]
        assert ann.info.transaction_status == TransactionStatus.INTRANS
        end()
        assert ann.info.transaction_status == TransactionStatus.IDLE


def test_after_an_error_a_transaction_runs_nothing_more(ann):
    ann.execute("CREATE TABLE live AS SELECT 1 AS n; COMMIT; BEGIN; SAVEPOINT s")
    for end in ["ROLLBACK TO s", "COMMIT"]:
        with pytest.raises(errors.UndefinedTable):
            ann.execute("INSERT INTO archiv SELECT * FROM live")
        assert ann.info.transaction_status == TransactionStatus.INERROR
        with pytest.raises(errors.InFailedSqlTransaction):
            ann.execute("DELETE FROM live")
        assert ann.execute(end).statusmessage == "ROLLBACK"
        assert rows(ann, "SELECT * FROM live") == [(1,)]


def test_float_and_numeric_do_not_round(ann):
    ann.execute("CREATE TABLE exact (a FLOAT, b FLOAT(53), c NUMERIC); INSERT INTO exact VALUES (16777217, 16777217, 0.5)")
    assert rows(ann, "SELECT *, 0.25::numeric FROM exact") == [(16777217, 16777217, 0.5, 0.25)]


@pytest.mark.parametrize(
    "start",
    ["BEGIN READ ONLY", "BEGIN; SET TRANSACTION READ ONLY", "SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY"],
)
def test_nothing_is_written_after_a_wish_to_only_read(ann, start):
    ann.execute("CREATE OR REPLACE TABLE untouched (n INT)")
    for write in ["INSERT INTO untouched VALUES (1)", "WITH one AS (SELECT 1) INSERT INTO untouched SELECT * FROM one"]:
        with pytest.raises((errors.ReadOnlySqlTransaction, errors.FeatureNotSupported, errors.SyntaxError)):
            ann.execute(f"{start}; {write}")
        ann.execute("ROLLBACK")
    assert rows(ann, "SELECT * FROM untouched") == []


def test_set_local_ends_with_its_transaction(ann):
    ann.execute("BEGIN; SET LOCAL search_path TO elsewhere; COMMIT")
    assert rows(ann, "SHOW search_path") == [("default",)]


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
def test_cancelling_ends_the_query_and_leaves_the_connection_usable(server, ann, prepare):
    with ThreadPoolExecutor() as threads:
        running = threads.submit(ann.execute, ENDLESS_WORK, prepare=prepare)
        try:
            wait_for_running(server, 1)
        finally:
            ann.cancel_safe()
        assert isinstance(running.exception(60), errors.QueryCanceled)
    wait_for_running(server, 0)
    assert rows(ann, "SELECT 1") == [(1,)]


def test_cancelling_works_in_the_middle_of_rows(server, ann):
    with pytest.raises(errors.QueryCanceled):
        for count, _ in enumerate(ann.cursor().stream(ENDLESS_ROWS)):
            assert count < 1_000_000
            if count == 10:
                ann.cancel_safe()
    wait_for_running(server, 0)


@pytest.mark.parametrize("prepare", [False, True])
def test_a_query_sends_its_notice_once(server, prepare):
    folder, notices = server.data / "inbox", []
    folder.mkdir(exist_ok=True)
    (folder / "a.csv").write_text("id,name\n1,Ann\n,\n")
    server.admin(f"CREATE EXTERNAL LOCATION IF NOT EXISTS inbox URL '{folder}'")
    with server.postgres("admin") as connection:
        connection.add_notice_handler(lambda notice: notices.append(notice.message_primary))
        assert rows(connection, f"SELECT * FROM read_files('{folder}')", prepare=prepare) == [(1, "Ann")]
        assert rows(connection, "SELECT 1") == [(1,)]
    assert len(notices) == 1 and "skipped 1 empty row(s)" in notices[0]


def test_a_cancel_between_statements_spares_the_next(ann):
    ann.cancel_safe()
    assert rows(ann, "SELECT 1") == [(1,)]


def test_statement_timeout_ends_a_query(server, ann):
    ann.execute("SET statement_timeout = '200ms'")
    with pytest.raises(errors.QueryCanceled, match="time limit"):
        ann.execute(ENDLESS_WORK)
    ann.execute("RESET statement_timeout")
    assert rows(ann, "SHOW statement_timeout") == [("0",)]
    wait_for_running(server, 0)


def test_statement_timeout_cannot_lift_the_servers_limit(tmp_path):
    with Served(tmp_path, statement_seconds=2) as server, server.postgres("admin") as connection:
        for wish in ["0", "'1h'"]:
            with pytest.raises(errors.QueryCanceled, match="time limit of 2s"):
                connection.execute(f"SET statement_timeout = {wish}; {ENDLESS_WORK}")
