"""Each type as a parameter and as a result, in PostgreSQL's text and binary forms."""

import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import psycopg
import pytest
from psycopg.adapt import PyFormat, Transformer

from served import Served

WIDE = Decimal("-1234567890123456789012345678.0123456789")
MOMENT = datetime(2024, 1, 2, 3, 4, 5, 678901)
FORMS = pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("types")) as served:
        yield served


@pytest.fixture
def connection(server):
    with server.postgres("admin") as connection:
        yield connection


RESULTS = [
    ("true", "bool", True),
    ("CAST(-128 AS TINYINT)", "int2", -128),
    ("CAST(-32768 AS SMALLINT)", "int2", -32768),
    ("2147483647", "int4", 2**31 - 1),
    ("9223372036854775807", "int8", 2**63 - 1),
    ("CAST(1.5 AS REAL)", "float4", 1.5),
    ("0.1d + 0.2d", "float8", 0.1 + 0.2),
    ("1e300", "float8", 1e300),
    ("double('-Infinity')", "float8", -math.inf),
    ("CAST(-0.05 AS DECIMAL(5, 2))", "numeric", Decimal("-0.05")),
    (f"CAST('{WIDE}' AS DECIMAL(38, 10))", "numeric", WIDE),
    ("CAST(0.5 AS DECIMAL(38, 30))", "numeric", Decimal("0.5")),
    ("'é😀'", "text", "é😀"),
    ("''", "text", ""),
    ("X'00ff5c'", "bytea", b"\0\xff\\"),
    ("DATE '0001-01-01'", "date", date(1, 1, 1)),
    ("DATE '9999-12-31'", "date", date(9999, 12, 31)),
    (f"TIMESTAMPTZ '{MOMENT}'", "timestamptz", MOMENT.replace(tzinfo=UTC)),
    (f"TIMESTAMP_NTZ '{MOMENT}'", "timestamp", MOMENT),
    ("INTERVAL '2' DAY", "interval", timedelta(2)),
    ("array(1, NULL)", "int4", [1, None]),
    ("""array('a,b', '"\\', '', 'NULL', NULL)""", "text", ["a,b", '"\\', "", "NULL", None]),
    ("array(X'00', X'')", "bytea", [b"\0", b""]),
    ("array(DATE '2024-01-02')", "date", [date(2024, 1, 2)]),
    (f"array(TIMESTAMPTZ '{MOMENT}')", "timestamptz", [MOMENT.replace(tzinfo=UTC)]),
    (f"array(CAST('{WIDE}' AS DECIMAL(38, 10)))", "numeric", [WIDE]),
    ("array(array(1), array(2, 3))", "json", [[1], [2, 3]]),
    ("named_struct('a', 1, 'b:c', array('x},', NULL))", "json", {"a": 1, "b:c": ["x},", None]}),
    ("map('k', 1)", "json", {"k": 1}),
]


@FORMS
@pytest.mark.parametrize(("expression", "type_name", "value"), RESULTS, ids=[result[0] for result in RESULTS])
def test_a_result_has_its_type_and_value_and_a_null_stays_null(connection, expression, type_name, value, binary):
    sql = f"SELECT CASE WHEN id <> 1 THEN {expression} END FROM range(3) ORDER BY id"
    cursor = connection.execute(sql, binary=binary)
    assert cursor.fetchall() == [(value,), (None,), (value,)]
    assert psycopg.postgres.types[cursor.description[0].type_code].name == type_name


def test_a_date_past_the_calendar_is_no_null(connection):
    result = connection.pgconn.exec_(b"SELECT d, d IS NULL FROM (SELECT date_add(DATE '2024-01-01', 200000000) AS d)")
    assert result.error_message or (result.get_value(0, 0) is None) == (result.get_value(0, 1) == b"t")


PARAMETERS = {
    "null": [None],
    "boolean": [True, False],
    "integer": [0, -32768, -(2**31), 2**31, -(2**63), 10**30],
    "float": [0.1, -1e300, 5e-324, math.inf],
    "decimal": [Decimal(0), Decimal("-0.001"), Decimal("10000.50"), WIDE],
    "decimal with exponent": [Decimal("1E+5"), Decimal("1.5E-9")],
    "text": ["", "é😀\n"],
    "bytes": [b"", b"\0'\\\xff"],
    "date": [date(1, 1, 1), date(9999, 12, 31)],
    "time": [time(3, 4, 5, 678901)],
    "timestamp": [MOMENT, datetime(1, 1, 1), MOMENT.replace(tzinfo=timezone(timedelta(hours=5, minutes=30)))],
    "interval": [timedelta(days=1, seconds=2)],
    "list of integers": [[1, None], [2**40]],
    "list of floats": [[0.5, None]],
    "list of booleans": [[True, False]],
    "list of decimals": [[Decimal("1.5"), Decimal("-20.25")]],
    "list of dates": [[date(2024, 1, 2)]],
    "list of timestamps": [[MOMENT]],
}


@FORMS
@pytest.mark.parametrize("kind", PARAMETERS)
def test_a_parameter_comes_back_as_it_was(connection, kind, binary):
    for value in PARAMETERS[kind]:
        assert connection.execute("SELECT %b" if binary else "SELECT %t", [value]).fetchall() == [(value,)]


@FORMS
def test_a_list_of_texts_keeps_empty_ones_and_the_word_null(connection, binary):
    given, text_array = ["a,b", '"\\', "", "NULL", None], psycopg.postgres.types["text"].array_oid
    # In text form, psycopg would send it without a type.
    value = Transformer().dump_sequence([given], [PyFormat.BINARY if binary else PyFormat.TEXT])
    result = connection.pgconn.exec_params(b"SELECT $1", value, [text_array], [int(binary)])
    assert result.get_value(0, 0) == rb'{"a,b","\"\\","","NULL",NULL}'


@FORMS
def test_nan_and_uuid_are_parameters(connection, binary):
    sql, given = "SELECT %b, %b" if binary else "SELECT %t, %t", UUID(int=7)
    [(number, text)] = connection.execute(sql, [math.nan, given]).fetchall()
    assert math.isnan(number) and text == str(given)


@FORMS
def test_a_row_of_every_type_survives_a_table(connection, binary):
    row = (True, 1, 2, 3, 2**40, 1.5, 0.1, Decimal("12.50"), "é", b"\xff", date(2024, 1, 2))
    row += (MOMENT.replace(tzinfo=UTC), MOMENT, [1, None])
    connection.execute("""
        CREATE OR REPLACE TABLE typed (a BOOLEAN, b TINYINT, c SMALLINT, d INT, e BIGINT, f FLOAT, g DOUBLE,
          h DECIMAL(8, 2), i STRING, j BINARY, k DATE, l TIMESTAMP, m TIMESTAMP_NTZ, n ARRAY<INT>)""")
    marks = ", ".join(["%b" if binary else "%t"] * len(row))
    connection.cursor().executemany(f"INSERT INTO typed VALUES ({marks})", [row, [None] * len(row)])
    cursor = connection.execute("SELECT * FROM typed ORDER BY a", binary=binary)
    assert cursor.fetchall() == [row, (None,) * len(row)]
    assert (cursor.description[7].precision, cursor.description[7].scale) == (8, 2)


@pytest.mark.parametrize("value", [Decimal("NaN"), Decimal(10**40), Decimal("1E-60")], ids=str)
@FORMS
def test_a_number_that_no_decimal_holds_is_refused(connection, value, binary):
    with pytest.raises(psycopg.DataError):
        connection.execute("SELECT %b" if binary else "SELECT %t", [value])
