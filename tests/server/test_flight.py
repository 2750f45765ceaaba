"""Flight SQL, through ADBC."""

import math
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import adbc_driver_flightsql.dbapi
import pyarrow as pa
import pytest
from adbc_driver_manager import AdbcStatusCode, Error

from served import Served
from sql_clients import ENDLESS_WORK, wait_for_running


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("flight")) as served:
        served.admin("""
            CREATE USER ann; CREATE CATALOG shop; CREATE SCHEMA shop.sales; CREATE SCHEMA shop.hidden_schema;
            CREATE CATALOG hidden_catalog; CREATE TABLE shop.sales.hidden_table (hidden_column INT);
            CREATE TABLE shop.sales.orders (Id INT NOT NULL, item STRING, price DECIMAL(8, 2));
            INSERT INTO shop.sales.orders VALUES (1, 'pen', 1.50), (2, 'ink', 12.25), (3, NULL, NULL);
            CREATE VIEW shop.sales.items AS SELECT item FROM shop.sales.orders;
            GRANT USE CATALOG ON CATALOG shop TO ann; GRANT USE SCHEMA ON SCHEMA shop.sales TO ann;
            GRANT SELECT ON shop.sales.orders TO ann; GRANT SELECT ON shop.sales.items TO ann""")
        yield served


@pytest.fixture
def ann(server):
    with server.flight("ann") as connection:
        yield connection


@pytest.fixture
def admin(server):
    with server.flight("admin") as connection:
        yield connection


def table(connection, sql, parameters=None):
    with connection.cursor() as cursor:
        cursor.execute(sql, parameters)
        return cursor.fetch_arrow_table()


def rows(connection, sql, parameters=None):
    return [tuple(row.values()) for row in table(connection, sql, parameters).to_pylist()]


def update(connection, sql):
    with connection.cursor() as cursor:
        cursor.adbc_statement.set_sql_query(sql)
        return cursor.adbc_statement.execute_update()


def many(connection, sql, parameters):
    with connection.cursor() as cursor:
        cursor.executemany(sql, parameters)
        return cursor.rowcount


def test_a_query_gives_its_rows_with_their_names_and_types(ann):
    result = table(ann, "SELECT * FROM shop.sales.orders ORDER BY id")
    assert result.schema.types == [pa.int32(), pa.string(), pa.decimal128(8, 2)]
    assert result.to_pydict() == {
        "Id": [1, 2, 3],
        "item": ["pen", "ink", None],
        "price": [Decimal("1.50"), Decimal("12.25"), None],
    }


def test_a_temporary_table_keeps_its_writes_until_it_is_dropped(ann):
    for statement in ["CREATE TEMP TABLE own AS SELECT 1 AS a", "INSERT INTO own VALUES (2)", "DELETE FROM own WHERE a = 1"]:
        table(ann, statement)
    assert table(ann, "SELECT * FROM own").to_pydict() == {"a": [2]}
    table(ann, "DROP TABLE own")
    with pytest.raises(Exception, match="USE CATALOG on catalog main"):
        table(ann, "SELECT * FROM own")


def test_an_empty_result_has_its_columns(ann):
    result = table(ann, "SELECT item FROM shop.sales.orders WHERE id > 9")
    assert (result.num_rows, result.column_names) == (0, ["item"])


def test_a_result_of_many_batches_is_whole_and_in_order(ann):
    result = table(ann, "SELECT id, repeat('x', 500) AS filler FROM range(50000) ORDER BY id DESC")
    assert result["id"].to_pylist() == list(reversed(range(50000)))


def test_an_error_after_the_first_rows_is_no_end_of_rows(ann):
    with pytest.raises(Exception, match="EXECUTION_ERROR"):
        table(ann, "SELECT 1 DIV (id - 90000) FROM range(100000)")


@pytest.mark.parametrize(
    ("sql", "status", "error_class"),
    [
        ("SELECT * FROM shop.sales.hidden_table", AdbcStatusCode.UNAUTHORIZED, "PERMISSION_DENIED"),
        ("SET SESSION AUTHORIZATION admin", AdbcStatusCode.UNAUTHORIZED, "PERMISSION_DENIED"),
        ("SELECT * FROM shop.sales.nothing", AdbcStatusCode.NOT_FOUND, "TABLE_OR_VIEW_NOT_FOUND"),
        ("SELECT FROM WHERE", AdbcStatusCode.INVALID_ARGUMENT, "PARSE_SYNTAX_ERROR"),
        ("SELECT 'open", AdbcStatusCode.INVALID_ARGUMENT, "PARSE_SYNTAX_ERROR"),
        ("SELECT ?", AdbcStatusCode.INVALID_ARGUMENT, "INVALID_ARGUMENT"),
        (f"SELECT * FROM shop.sales.orders WHERE `{'名' * 200}` = 1", AdbcStatusCode.NOT_FOUND, "COLUMN_NOT_FOUND"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_an_error_has_its_status_and_leaves_the_connection_usable(ann, sql, status, error_class):
    with pytest.raises(Error, match=error_class) as error:
        table(ann, sql)
    assert error.value.status_code == status
    assert rows(ann, "SELECT current_user()") == [("ann",)]


def test_updates_count_their_rows(admin):
    update(admin, "CREATE TABLE counted (n INT)")
    assert update(admin, "INSERT INTO counted VALUES (1), (2), (3)") == 3
    assert update(admin, "UPDATE counted SET n = n + 10 WHERE n > 1") == 2
    assert update(admin, "DELETE FROM counted WHERE n = 12") == 1
    assert rows(admin, "SELECT n FROM counted ORDER BY n") == [(1,), (13,)]


def test_a_write_sent_as_a_query_lands_once_though_nothing_is_fetched(admin):
    with admin.cursor() as cursor:
        cursor.execute("CREATE TABLE unfetched (n INT)")
        cursor.execute("INSERT INTO unfetched VALUES (?)", [1])
    assert rows(admin, "SELECT n FROM unfetched") == [(1,)]


def test_asking_for_a_schema_writes_nothing(admin):
    update(admin, "CREATE TABLE described (n INT)")
    with admin.cursor() as cursor:
        assert cursor.adbc_execute_schema("SELECT n FROM described") == pa.schema({"n": pa.int32()})
        assert cursor.adbc_execute_schema("INSERT INTO described VALUES (1)").names == []
    assert rows(admin, "SELECT n FROM described") == []


def test_a_prepared_query_takes_new_values(ann):
    with ann.cursor() as cursor:
        assert len(cursor.adbc_prepare("SELECT id FROM shop.sales.orders WHERE id >= ? AND item <> ? LIMIT ?")) == 3
        for values, expected in [((1, "pen", 5), [(2,)]), ((1, "ink", 5), [(1,)]), ((1, "ink", 0), [])]:
            cursor.execute("SELECT id FROM shop.sales.orders WHERE id >= ? AND item <> ? LIMIT ?", values)
            assert cursor.fetchall() == expected
    assert rows(ann, "SELECT $2 AS a, $1 AS b, $2 AS c", ["one", "two"]) == [("two", "one", "two")]


PARAMETERS = [
    (pa.bool_(), [True, False]),
    (pa.int8(), [-128]),
    (pa.int16(), [-32768]),
    (pa.int32(), [-(2**31), 2**31 - 1]),
    (pa.int64(), [-(2**63), 2**63 - 1]),
    (pa.uint32(), [2**32 - 1]),
    (pa.float32(), [1.5]),
    (pa.float64(), [0.1, 1e300, 5e-324, -math.inf]),
    (pa.decimal128(38, 10), [Decimal("-1234567890123456789012345678.0123456789")]),
    (pa.string(), ["", "é😀", "a\0b\n"]),
    (pa.large_string(), ["text"]),
    (pa.dictionary(pa.int32(), pa.string()), ["text"]),
    (pa.binary(), [b"", b"\0'\\\xff"]),
    (pa.date32(), [date(1, 1, 1), date(9999, 12, 31)]),
    (pa.date64(), [date(2024, 2, 29)]),
    (pa.timestamp("us"), [datetime(1969, 12, 31, 23, 59, 59, 999999)]),
    (pa.timestamp("ns", "UTC"), [datetime(2024, 1, 2, 3, 4, 5, 6, UTC)]),
    (pa.timestamp("ms", "Asia/Kolkata"), [datetime(2024, 1, 2, 3, 4, 5, 6000, UTC)]),
    (pa.list_(pa.int64()), [[1, None], []]),
    (pa.list_(pa.string()), [["a'", "\\", None]]),
]


@pytest.mark.parametrize(("data_type", "values"), PARAMETERS, ids=[str(data_type) for data_type, _ in PARAMETERS])
def test_a_parameter_comes_back_as_it_was(ann, data_type, values):
    for value in [*values, None]:
        assert rows(ann, "SELECT ? AS v", pa.record_batch({"v": pa.array([value], data_type)})) == [(value,)]


def test_a_duration_is_a_parameter(ann):
    later = rows(ann, "SELECT TIMESTAMP_NTZ '2024-01-01 00:00:00' + ? AS v", [timedelta(days=1, seconds=2)])
    assert later == [(datetime(2024, 1, 2, 0, 0, 2),)]


@pytest.mark.parametrize("text", ["' OR '1' = '1", "\\' OR true --", "'; DROP TABLE t; --", "?", "$1", "\\", '"`/*'])
def test_a_text_parameter_stays_text(ann, text):
    sql = "SELECT ? AS v, '?' AS mark, count(*) AS n FROM shop.sales.orders WHERE item = ? -- ?"
    assert rows(ann, sql, [text, text]) == [(text, "?", 0)]


def test_executemany_inserts_all_rows_in_one_commit(admin):
    update(admin, "CREATE TABLE loaded (n INT, word STRING, day DATE)")
    given = [(n, f"it's {n}" if n % 3 else None, date(2024, 1, 1) + timedelta(n)) for n in range(2000)]
    assert many(admin, "INSERT INTO loaded VALUES (?, ?, ?)", given) == 2000
    assert rows(admin, "SELECT * FROM loaded ORDER BY n") == given
    assert table(admin, "DESCRIBE HISTORY loaded").num_rows == 2
    assert many(admin, "DELETE FROM loaded WHERE n = ?", [(0,), (1,), (-1,)]) == 2


def test_executemany_with_a_bad_row_inserts_none(admin):
    update(admin, "CREATE TABLE strict (n INT NOT NULL)")
    with pytest.raises(Error, match="CONSTRAINT_VIOLATION"):
        many(admin, "INSERT INTO strict VALUES (?)", [(1,), (None,)])
    assert rows(admin, "SELECT * FROM strict") == []


def test_executemany_runs_a_subquery_anew_for_each_row(admin):
    update(admin, "CREATE TABLE numbered AS SELECT 0L AS n")
    many(admin, "INSERT INTO numbered VALUES ((SELECT max(n) FROM numbered) + ?)", [(1,), (1,)])
    assert rows(admin, "SELECT n FROM numbered ORDER BY n") == [(0,), (1,), (2,)]


def test_use_holds_for_its_connection_only(server, ann):
    update(ann, "USE CATALOG shop")
    table(ann, "USE SCHEMA sales")
    assert rows(ann, "SELECT count(*) FROM orders WHERE id > ?", [1]) == [(2,)]
    with server.flight("ann") as other:
        assert rows(other, "SELECT current_catalog() AS c, current_schema() AS s") == [("main", "default")]


def objects(connection, **filters):
    found = []
    for catalog in connection.adbc_get_objects(**filters).read_all().to_pylist():
        found.append(catalog["catalog_name"])
        for schema in catalog["catalog_db_schemas"] or []:
            found.append(schema["db_schema_name"])
            for entry in schema["db_schema_tables"] or []:
                columns = [column["column_name"] for column in entry["table_columns"] or []]
                found.append((entry["table_name"], entry["table_type"], columns))
    return found


def test_objects_are_those_that_the_principal_may_see(ann, admin):
    items, orders = ("items", "VIEW", ["item"]), ("orders", "TABLE", ["Id", "item", "price"])
    assert objects(ann) == ["shop", "sales", items, orders]
    assert objects(ann, table_name_filter="ord%") == ["shop", "sales", orders]
    assert objects(ann, table_types_filter=["VIEW"]) == ["shop", "sales", items]
    assert objects(ann, catalog_filter="hidden_catalog") == []
    assert str(objects(admin)).count("hidden_") == 4


def test_a_hidden_table_has_no_schema_just_as_a_missing_one(ann):
    def schema(name):
        return ann.adbc_get_table_schema(name, catalog_filter="shop", db_schema_filter="sales")

    assert schema("orders") == pa.schema(
        [("Id", pa.int32(), False), ("item", pa.string()), ("price", pa.decimal128(8, 2))]
    )
    for name in ["hidden_table", "nothing"]:
        with pytest.raises(Error) as error:
            schema(name)
        assert error.value.status_code == AdbcStatusCode.NOT_FOUND


def test_the_server_describes_itself(ann):
    assert ann.adbc_get_info()["vendor_name"] == "Lakewarden"
    assert ann.adbc_get_table_types() == ["MATERIALIZED VIEW", "TABLE", "VIEW"]


def test_a_token_serves_as_a_password(server):
    address, options = (
        f"grpc://127.0.0.1:{server.ports['flight']}",
        {"username": "ann", "password": server.token("ann")},
    )
    with adbc_driver_flightsql.dbapi.connect(address, db_kwargs=options, autocommit=True) as connection:
        assert rows(connection, "SELECT current_user()") == [("ann",)]


def test_cancelling_ends_the_query_and_leaves_the_connection_usable(server, ann):
    with ThreadPoolExecutor() as threads, ann.cursor() as cursor:
        running = threads.submit(lambda: (cursor.execute(ENDLESS_WORK), cursor.fetchall()))
        try:
            wait_for_running(server, 1)
        finally:
            cursor.adbc_cancel()
        assert "cancel" in str(running.exception(60)).lower()
    wait_for_running(server, 0)
    assert rows(ann, "SELECT 1") == [(1,)]
