"""PostgreSQL's spellings on its port get the values that a real PostgreSQL gives, or a refusal."""

import itertools
import math
import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import psycopg
import pytest

from real_postgres import real_postgres
from served import Served

EDGE = r"""
CREATE TABLE edge (id integer, i int4, n numeric(12, 4), f float, r real, b boolean, s text, d date, ts timestamp,
  tz timestamp with time zone, a integer[]);
INSERT INTO edge VALUES
  (1, 7, 2.5, 2.5, 2.5, true, 'hello world', '2024-01-07', '2024-01-07 13:04:05.678901', '2024-01-07 23:30:00-02',
    '{1,NULL,3}'::int[]),
  (2, -3, -3.5, -3.5, 0.1, false, ' Héllo_WORLD 42 ', '2021-01-03', '2020-12-31 23:59:59.5', '2024-02-29 00:00:00+00',
    '{}'::int[]),
  (3, 0, 0.4999, 1, 1234.567, true, '', '1969-12-31', '1969-12-31 00:00:00.25', '2000-01-01 12:00:00+00',
    '{3}'::int[]),
  (4, 100, 1234.5678, 0.1, -0.5, false, E'o\nworld\n', '2024-12-30', '2100-03-31 00:00:00', '1900-06-15 01:02:03+00',
    '{9,3}'::int[]),
  (5, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
"""


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Served(tmp_path_factory.mktemp("spellings")) as served:
        yield served


@pytest.fixture(scope="module")
def ours(server):
    with server.postgres("admin") as connection:
        connection.execute(EDGE)
        yield connection


@pytest.fixture(scope="module")
def theirs():
    with real_postgres() as connection:
        connection.execute(EDGE)
        yield connection


def rows(connection, sql, values=None):
    is_query = sql.startswith(("SELECT", "WITH"))
    return connection.execute(sql if is_query else f"SELECT {sql} FROM edge ORDER BY id", values).fetchall()


def is_same(ours, theirs):
    """Numbers may differ in their type, and where one has a fraction, after the 14th digit or the 16th place."""
    if isinstance(ours, list | tuple) and isinstance(theirs, list | tuple):
        return len(ours) == len(theirs) and all(map(is_same, ours, theirs))
    if {type(ours), type(theirs)} <= {int, float, Decimal}:
        if math.isnan(ours) or math.isnan(theirs):
            return math.isnan(ours) and math.isnan(theirs)
        is_rounded = ours and theirs and not (float(ours).is_integer() and float(theirs).is_integer())
        return ours == theirs or bool(is_rounded and math.isclose(ours, theirs, rel_tol=1e-14, abs_tol=1e-16))
    return type(ours) is type(theirs) and ours == theirs


def assert_same(ours, theirs, sql, values=None):
    given, right = rows(ours, sql, values), rows(theirs, sql, values)
    assert is_same(given, right), f"{sql}\n   gives {given}\n   and not {right}"


def cases(line):
    parts = [part.split("¦") for part in re.split("[«»]", line)]
    return ["".join(choices) for choices in itertools.product(*parts)]


LINES = Path(__file__).with_name("postgres_spellings.txt").read_text(encoding="utf-8").splitlines()
ANSWERED = [case for line in LINES if line and not line.startswith(("#", "? ")) for case in cases(line)]
MAY_BE_REFUSED = [case for line in LINES if line.startswith("? ") for case in cases(line[2:])]


def test_the_comparison_notices_another_value_and_the_cases_are_read():
    moment = datetime(2024, 1, 2)
    for pair in [(1, 2), (0, 1e-20), (1.5, 1.5000001), (True, 1), ("1", 1), (None, 0), ([1], [1, None])]:
        assert not is_same(*pair)
    assert not is_same(moment, moment.date()) and not is_same(moment, moment.astimezone())
    assert len(ANSWERED) > 1000 and len(MAY_BE_REFUSED) > 100


@pytest.mark.parametrize("sql", ANSWERED)
def test_a_spelling_has_postgresqls_value(ours, theirs, sql):
    assert_same(ours, theirs, sql)


@pytest.mark.parametrize("sql", MAY_BE_REFUSED)
def test_a_rare_spelling_has_postgresqls_value_or_is_refused(ours, theirs, sql):
    try:
        assert_same(ours, theirs, sql)
    except psycopg.Error as refusal:
        assert re.match(r"\[(?!INTERNAL)[A-Z_]+\] ", str(refusal))


@pytest.mark.parametrize(
    ("sql", "values"),
    [
        ("%s::INTEGER, %s::INTEGER, %s::INTEGER, %s::INTEGER", [2.5, Decimal("2.5"), "3", None]),
        ("%s::NUMERIC, %s::NUMERIC, %s::VARCHAR, %s::FLOAT", [0.1, "1.25", 1.0, 16777217]),
        ("s ~ %s, substring(s FROM %s), regexp_replace(s, %s, %s, %s)", [r"\d", "l+", "l", r"[\&]", "g"]),
        ("left(s, %s), substr(s, %s, %s), a[%s], concat(s, %s::text)", [-2, 0, 3, 1, None]),
        ("date_trunc(%s, ts), date_part(%s, d), to_char(d, %s), tz AT TIME ZONE %s", ["week", "dow", "Dy", "UTC"]),
        ("d::date - %s, d::date - %s, d::date - %s", [1, date(2024, 1, 1), timedelta(hours=1)]),
        ("ts + %s::interval, %s::TIMESTAMP WITHOUT TIME ZONE", ["5m", datetime(2024, 1, 2, 3)]),
        (
            "%s::timestamptz, tz = %s, tz > %s",
            ["2024-07-02 03:04 CET", "2024-01-08 01:29:59.9999999Z", "2024-01-08 +02"],
        ),
        ("n * %s, n / %s, i * %s, sqrt(%s)", ["1.1", Decimal(3), 2, Decimal("6.25")]),
        ("i = ANY (%s::INTEGER[]), NOT i = ANY (%s), s = ANY (%s)", [[7, 0], [7, None], ["", "x"]]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_parameter_has_postgresqls_value(ours, theirs, sql, values):
    assert_same(ours, theirs, sql, values)


@pytest.mark.parametrize(
    ("ambiguous", "advice", "plain"),
    [
        ("log(100)", "log10(x)", "log10(100)"),
        ('"log"(100)', "ln(x)", "ln(100) / ln(10)"),
        ("2 ^ id", "power(a, b)", "power(2, id)"),
        ("ltrim(s, 'h ')", "trim(LEADING characters FROM text)", "trim(LEADING 'h ' FROM s)"),
        ("rtrim(s, 'd ')", "trim(TRAILING characters FROM text)", "trim(TRAILING 'd ' FROM s)"),
        ("trim(s, 'hd')", "trim(BOTH characters FROM text)", "trim(BOTH 'hd' FROM s)"),
        ("regexp_replace(s, 'l', 'L')", "'' the first", "regexp_replace(s, 'l', 'L', '')"),
        ("substr(s, -2, 5)", "substring(text FROM start FOR length)", "substring(s FROM -2 FOR 5)"),
        ("i | 8 & 9", "parentheses", "(i | 8) & 9"),
        ("a[0]", "try_element_at(a, 1)", "NULL"),
        ("to_char(ts, 'HH:mm')", "HH24:MI:SS", "to_char(ts, 'HH:MM')"),
        ("s::char(3)", "rpad(x, 3)", "rpad(s, 3)"),
    ],
)
def test_a_spelling_with_two_meanings_is_refused_and_the_advice_works(ours, theirs, ambiguous, advice, plain):
    for sql in [f"SELECT {ambiguous} FROM edge", f"CREATE VIEW never AS SELECT {ambiguous} AS x FROM edge"]:
        with pytest.raises(psycopg.NotSupportedError, match=re.escape(advice)):
            ours.execute(sql)
    assert is_same(rows(ours, plain), rows(theirs, ambiguous))


def test_the_types_of_a_definition_are_postgresqls(ours, theirs):
    types = "numeric, decimal, dec, float, float(24), float(25), float4, double precision, int2, int8, varchar(30), "
    types += "character varying, timestamp, timestamptz, timestamp(6) without time zone, bool, bytea, float[]"
    values = ["1.25"] * 3 + ["16777217"] * 5 + ["1", "2", "'a'", "'b'"] + ["'2024-01-02 03:04:05+02'"] * 3
    values += ["true", r"'\x00'::bytea", "ARRAY[16777217]"]
    columns = ", ".join(f"c{n} {name}" for n, name in enumerate(types.split(", ")))
    for connection in [ours, theirs]:
        connection.execute(f"CREATE TABLE defined ({columns}); ALTER TABLE defined ADD COLUMN numeric decimal")
        connection.execute(f"INSERT INTO defined VALUES ({', '.join(values)}, 0.5)")
        connection.execute("CREATE FUNCTION twice(x decimal, y float) RETURNS float RETURN x * 2 + y")
        connection.execute("PREPARE typed (numeric, float) AS SELECT $1, $2, $1::int")
    assert_same(ours, theirs, "SELECT *, twice(0.25, 16777217) FROM defined")
    assert is_same(*(connection.execute("EXECUTE typed (1.5, 16777217)").fetchall() for connection in [ours, theirs]))


def test_a_write_takes_the_rows_that_postgresql_takes(ours, theirs):
    for connection in [ours, theirs]:
        connection.execute("""
            CREATE TABLE written AS SELECT id, n, d, s FROM edge; DELETE FROM written WHERE n::int = 1235;
            UPDATE written SET s = concat(s, n::int), d = d + interval '1 month' WHERE extract(dow FROM d) = 0""")
    assert_same(ours, theirs, "SELECT * FROM written ORDER BY id")
    assert len(rows(ours, "SELECT * FROM written")) == 4


ASSIGNED = {
    "int": ["2.5", "-2.5", "2.5::float", "3.5::real", "2.5e0", "sqrt(6.25)", "log10(100.0) + 0.5", "'7'"],
    "numeric(30, 17)": ["0.1::float + 0.2::float", "1234.567::real", "1.0 / 3"],
    "text": ["1e15::float", "1::float", "true", "timestamptz '2024-01-02 03:04:05'", "ARRAY[1, 2]"],
    "bytea": [r"'\x00ff'", "'ab'"],
    "timestamptz": [
        "'2024-07-02 03:04:05 CET'",
        "'2024-11-03 01:30 America/New_York'",
        "'2024-01-02 03:04:05.9999999'",
    ],
    "int[]": ["ARRAY[2.5, NULL]", "ARRAY[-0.5]"],
}


@pytest.mark.parametrize(("column", "values"), ASSIGNED.items())
def test_a_write_converts_as_postgresql_does(ours, theirs, column, values):
    script = [f"DROP TABLE IF EXISTS assigned; CREATE TABLE assigned (id int, v {column})"]
    script.append("INSERT INTO assigned VALUES " + ", ".join(f"({n}, {value})" for n, value in enumerate(values)))
    for n, value in enumerate(values, start=1):
        script += [
            f"INSERT INTO assigned VALUES ({n}1, {value}); INSERT INTO assigned (v, id) SELECT {value}, {n}2",
            f"INSERT INTO assigned (id) VALUES ({n}3), ({n}4); UPDATE assigned SET v = {value} WHERE id = {n}3",
            f"""MERGE INTO assigned a USING (VALUES ({n}4), ({n}5)) s(id) ON a.id = s.id
                WHEN MATCHED THEN UPDATE SET v = {value} WHEN NOT MATCHED THEN INSERT VALUES (s.id, {value})""",
        ]
    for connection in [ours, theirs]:
        connection.execute("; ".join(script))
    assert_same(ours, theirs, "SELECT id, v::text FROM assigned ORDER BY id")


def test_a_deep_nest_of_variances_is_refused(ours):
    with pytest.raises(psycopg.Error, match="at most 4 others"):
        rows(ours, "variance(" * 8 + "i" + ")" * 8)


def test_a_variance_is_written_as_its_type_is_rounded(ours, theirs):
    for connection in [ours, theirs]:
        connection.execute("""
            CREATE TABLE spreads (exact int, inexact int); CREATE VIEW spread AS SELECT variance(id) AS v FROM edge;
            INSERT INTO spreads SELECT variance(id), variance(id::float) FROM edge WHERE id < 3;
            INSERT INTO spreads SELECT v, 1 FROM spread""")
    assert_same(ours, theirs, "SELECT * FROM spreads ORDER BY exact")


@pytest.mark.parametrize(
    "sql",
    cases("SELECT «d = @¦@ < tz¦d IN (@)¦ts BETWEEN @ AND ts¦coalesce(d, @)¦CASE d WHEN @ THEN 1 END» FROM edge")
    + cases(
        "SELECT «nullif(d, @)¦age(d, @)¦d::date - @¦date(@)¦(d, id) = (@, 1)¦(SELECT max(d) > @ FROM edge)» FROM edge"
    )
    + cases("«SELECT d FROM edge UNION SELECT @¦UPDATE edge SET d = d WHERE d IN (@)¦DELETE FROM edge WHERE @ < d»")
    + cases("«SELECT @ AS d INTERSECT SELECT d FROM edge¦SELECT d FROM edge UNION (SELECT @ FROM edge LIMIT 1)»")
    + cases("MERGE INTO edge e USING (SELECT 1 AS id) s ON e.id = s.id WHEN MATCHED AND d > @ THEN DELETE"),
)
def test_a_short_date_is_not_read_as_a_year(ours, sql):
    for text, values in [("'240107'", None), ("' 2024007'", None), ("%s", ["240107"])]:
        with pytest.raises(psycopg.Error, match="Write it as '2024-01-0"):
            ours.execute(sql.replace("@", text), values)


def test_a_short_date_is_a_year_only_in_a_view_of_another_port(server, ours):
    body = "SELECT DATE '2024-01-08' < '240107' AS is_earlier"
    server.admin(f"CREATE VIEW far AS {body}")
    assert rows(ours, "SELECT * FROM far") == [(True,)]
    with pytest.raises(psycopg.Error, match="Write it as '2024-01-07'"):
        ours.execute(f"CREATE VIEW never AS {body}")


def test_a_parameter_is_written_as_postgresql_writes_it_and_other_ports_still_cut(server, ours, theirs):
    for connection in [ours, theirs]:
        connection.execute("CREATE TABLE bound (n int, ts timestamp)")
        connection.execute("INSERT INTO bound VALUES (%s, %s)", [Decimal("2.5"), "2024-01-02 03:04:05.9999999+02"])
        # 1114 is timestamp, which ignores an offset.
        connection.pgconn.exec_params(b"INSERT INTO bound VALUES (1, $1)", [b"2024-01-02 03:04:05+02"], [1114])
    assert_same(ours, theirs, "SELECT * FROM bound ORDER BY n")
    assert server.admin("UPDATE bound SET n = 2.5; SELECT max(n) AS n FROM bound") == [{"n": 2}]


@pytest.mark.parametrize(
    "sql",
    cases("«ln¦log10»(«0¦-1»)")
    + cases("«sqrt(-1)¦sqrt(-1.0)¦log(1, 2)¦log(2, 0)¦power(0, -1)¦power(-8, 0.5)¦power(10, 400)¦exp(1000)¦exp(-1000)»")
    + cases("«acos(2)¦asin(2)¦acosh(0)¦atanh(2)¦sin('Infinity'::float)¦factorial(-1)¦width_bucket(1, 0, 0, 3)»")
    + cases("«1e300::float * 1e300::float¦1e-300::float / 1e300::float¦n / 0¦f / 0¦('12:00' || '')::timestamptz»"),
)
def test_what_fails_in_postgresql_fails(ours, theirs, sql):
    for connection in [ours, theirs]:
        with pytest.raises(psycopg.Error) as failure:
            rows(connection, sql)
        assert "INTERNAL" not in str(failure.value) and "NOT_FOUND" not in str(failure.value)


def test_a_quotient_has_postgresqls_digits(ours, theirs):
    sql = "1.0 / 3, 2 / 3.0, 10.0 / 3, 100000.0 / 7, 1.0 / 3 * 3, n / 7, 1.00000000000000000000001 / 3, -1::numeric / 7"
    assert rows(ours, sql) == rows(theirs, sql)


def test_a_check_stays_one_that_other_engines_can_run(ours):
    ours.execute("CREATE TABLE checked (a numeric(5, 2), d text)")
    ours.execute("ALTER TABLE checked ADD CONSTRAINT c CHECK (a * a < sqrt(1e2) AND d::date > '2024-01-01')")
    shown = str(ours.execute("SHOW TBLPROPERTIES checked").fetchall())
    assert "a * a" in shown and "pg_" not in shown


def test_arrays_are_ordered_as_the_port_of_their_view_does_or_refused(server, ours):
    body = "SELECT array(1, NULL) < array(1, 2) AS is_less"
    server.admin(f"CREATE VIEW ordered AS {body}")
    assert rows(ours, "SELECT * FROM ordered") == [(True,)]
    for sql in [body, f"CREATE VIEW never AS {body}"]:
        with pytest.raises(psycopg.NotSupportedError, match="try_element_at"):
            ours.execute(sql)


def test_a_numeric_column_from_a_query_holds_later_fractions(ours, theirs):
    for connection in [ours, theirs]:
        connection.execute("CREATE TABLE amounts AS SELECT 0::numeric AS n; INSERT INTO amounts VALUES (100.25)")
    assert_same(ours, theirs, "SELECT n FROM amounts ORDER BY n")


@pytest.mark.parametrize("sql", ["ts - timestamp '2024-01-01'", "interval '1 year -1 day'", "f * 1e20", "r", "a", "tz"])
def test_a_result_is_printed_as_postgresql_prints_it(ours, theirs, sql):
    results = [connection.pgconn.exec_(f"SELECT {sql} FROM edge ORDER BY id".encode()) for connection in [ours, theirs]]
    given, right = ([result.get_value(row, 0) for row in range(5)] for result in results)
    assert given == right


def test_a_respelled_column_is_named_by_what_was_written(ours):
    items = "CAST(n AS int), edge.f::text, (i)::numeric::text, extract(dow FROM d), s ~ 'l', n::int x, a[1] AS y"
    for sql in [f"SELECT {items} FROM edge", f"SELECT * FROM (SELECT DISTINCT {items} FROM edge) v"]:
        names = [column.name for column in ours.execute(sql).description]
        assert names == ["n", "f", "i", "extract(dow FROM d)", "s ~ 'l'", "x", "y"]


def test_a_cast_that_changes_nothing_leaves_a_plain_comparison(ours):
    plan = dict(ours.execute("EXPLAIN SELECT id FROM edge WHERE s::text = 'a' AND i::int = 1").fetchall())
    assert "Filter" in plan["logical_plan"] and "pg_" not in plan["logical_plan"]


def test_a_long_concatenation_does_not_nest(ours, theirs):
    assert_same(ours, theirs, " || ".join(["s"] * 150) + " AS joined")


def test_a_view_keeps_postgresqls_arithmetic_and_times_on_every_port(server, ours):
    body = "SELECT (1.0 / 3)::text AS a, ('2024-07-01 12:00 CET' = timestamptz '2024-07-01 11:00')::text AS b"
    ours.execute(f"CREATE VIEW computed AS {body}")
    assert server.admin("SELECT * FROM computed") == [{"a": "0." + "3" * 20, "b": "true"}]


def test_a_stored_body_keeps_its_meaning_on_every_port(server, ours):
    body = "SELECT CAST(2.5 AS int) AS a, int(extract(dow FROM DATE '2024-01-07')) AS b, concat('x', NULL) AS c"
    ours.execute(f"CREATE VIEW of_postgres AS {body}; CREATE FUNCTION rounded(x numeric) RETURN CAST(x AS int4)")
    server.admin(f"CREATE VIEW of_shell AS {body}; CREATE FUNCTION mixed(x INT) RETURN int(log(x)) ^ 1")
    sql = (
        "SELECT *, rounded(1.5) AS d, mixed(100) AS e FROM (SELECT * FROM of_postgres UNION ALL SELECT * FROM of_shell)"
    )
    sql += " ORDER BY a"
    expected = [(2, 1, None, 2, 5), (3, 0, "x", 2, 5)]
    assert rows(ours, sql) == expected
    assert [tuple(row.values()) for row in server.admin(sql)] == expected


@pytest.mark.parametrize(
    ("body", "masked"),
    [
        (r"regexp_replace(x, '\d', '#')", "###-##-####"),
        ("concat('***', substring(x, -4))", "***6789"),
        ("left(x, length(x) - 12)", ""),
        ("CASE WHEN CAST(9.9 AS INT) <> 9 THEN x END", None),
    ],
)
def test_a_mask_from_databricks_shows_no_more_when_it_is_created_here(ours, body, masked):
    ours.execute(f"CREATE OR REPLACE FUNCTION hide(x STRING) RETURN {body}")
    assert rows(ours, "SELECT hide('123-45-6789')") == [(masked,)]


@pytest.mark.parametrize("body", ["split(x, '@')[1]", "ltrim('0', x)", "substr(x, 0, 3)", "log(length(x))"])
def test_a_function_with_two_meanings_is_refused(ours, body):
    with pytest.raises(psycopg.NotSupportedError, match="PostgreSQL.* Databricks"):
        ours.execute(f"CREATE FUNCTION never(x STRING) RETURN {body}")


def test_databricks_own_spellings_and_division_keep_their_meaning(ours):
    sql = """SELECT 7 / 2, int(2.5), CAST(1D AS STRING), 1.5BD::int, extract(dayofweek FROM DATE '2024-01-07'),
        DATE '2024-01-07' + INTERVAL 1 DAY, trunc(DATE '2024-01-07', 'MM'), map('k', 1)['k'], get(array(1, 2), 0)"""
    assert rows(ours, sql) == [(3.5, 2, "1.0", 2, 1, date(2024, 1, 8), date(2024, 1, 1), 1, 1)]
