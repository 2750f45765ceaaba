"""Expressions in Databricks SQL over the columns of `samples`, which tables.sql fills."""

from dataclasses import dataclass, field

DIALECTS = ("datafusion", "duckdb", "polars", "postgres", "spark")


@dataclass(frozen=True)
class Case:
    type: str
    sql: str
    # The dialects that must deny it, and a word that the reason must hold. Any other denial fails the suite.
    denied: dict[str, str] = field(default_factory=dict)


def each(type: str, lines: str, denied: dict[str, str] | None = None) -> list[Case]:
    return [Case(type, line.strip(), denied or {}) for line in lines.strip().split("\n")]


def everywhere(word: str) -> dict[str, str]:
    return dict.fromkeys(DIALECTS, word)


def outside(word: str, *dialects: str) -> dict[str, str]:
    return {dialect: word for dialect in DIALECTS if dialect not in dialects}


# Each runs as a row filter, and as a mask, which tells false from NULL.
PREDICATES = each(
    "BOOLEAN",
    r"""
    s = 'O\'Br"ien'
    s <> 'a\\b'
    s = '${x} $1'
    s = 'a\nb\n'
    s < t
    s >= 'a'
    s <= '😀' AND s > 'Z'
    s <=> t
    s IS DISTINCT FROM 'ab'
    s IN ('a\\b', 'ΟΔΟΣ', '')
    s NOT IN ('ab', 'aaa')
    s IN ('ab', NULL)
    s IN (t, 'ß')
    array_contains(array('ab', 'İ'), s)
    s || 'b' = 'aaab'
    lower(s) = 'οδος'
    upper(s) IN ('SS', 'FI')
    startswith(s, 'a\\')
    endswith(s, '_c')
    contains(s, '%')
    contains(s, '\\')
    s LIKE 'a%'
    s LIKE 'a_b%'
    s LIKE '_'
    s NOT LIKE '%b'
    s LIKE 'a\\%b\\_c'
    s LIKE '%\\\\%'
    s LIKE '%.%'
    s RLIKE '\\\\'
    s RLIKE '^a\\\\b'
    s RLIKE '^a.b'
    s RLIKE '^[a-z]+\\z'
    s RLIKE 'b$'
    s RLIKE '^(ab|aaa)$'
    s RLIKE '\\d{3}-\\d{2}'
    s RLIKE '^\\w+$'
    s RLIKE '\\s'
    s NOT RLIKE '[é😀\'$]'
    regexp_like(s, '[^ -~]{2,}')
    i BETWEEN -7 AND 49
    i NOT BETWEEN n AND 1000
    i IN (-7, 49, 3000000000)
    i < big
    tiny < 1000 AND tiny <> -128
    big = 9007199254740993
    big > -9223372036854775808
    big % 2 = -1
    money < 1.501
    money IN (1.5, -7)
    money >= i
    real > 1.5
    real <= -1.5D
    real = 49
    real <> 1.5D
    i / 2 > 3.5
    ratio > 100
    ratio <= 100
    ratio <> 0.5
    i / 49 >= 1
    born < DATE '1970-01-01'
    born BETWEEN '2000-12-31' AND '2024-02-29'
    year(born) = 2024
    flag
    flag < (i > 0)
    flag IS NOT TRUE
    NOT flag AND i > 0
    NOT (flag AND i > 0)
    flag OR s IS NULL
    flag OR NULL
    CASE WHEN flag THEN i > 0 WHEN s = '' THEN true END
    s ILIKE 'A%B'
    s NOT ILIKE '%ZOË_ü%'
    seen < TIMESTAMP '1970-01-01 00:00:00'
    seen = TIMESTAMP '2024-11-03 06:30:00'
    seen > '1969-12-31 23:59:59.999998'
    seen BETWEEN '1582-10-10' AND '2024-01-01T01:00:00Z'
    seen IN (TIMESTAMP '1582-10-10 12:34:56.7', TIMESTAMP '2024-11-03 05:30:00')
    seen >= DATE '2024-01-01'
    seen <=> born
    to_date(seen) = '2024-02-29'
    year(seen) = 2024
    hour(seen) BETWEEN 6 AND 18
    seen + INTERVAL 1 HOUR > TIMESTAMP '2024-11-03 06:30:00'
    born - INTERVAL 30 DAYS < DATE '2024-01-31'
    datediff(far, born) > 365
    dayofweek(born) IN (1, 7)
    money * rate > 0.5
    money + 1 = 2.5
    floor(money) = 1
    round(wide) = -3
    greatest(i, n) > 5
    """,
)

# Each runs as a row filter, and as a mask. No sample is near the present. Polars has only the local time of day.
CLOCK = each(
    "BOOLEAN",
    """
    far > current_date()
    far >= current_date - INTERVAL 30 DAYS
    datediff(current_date(), far) > 90
    seen < now()
    seen > current_timestamp() - INTERVAL 12 HOURS
    """,
    {"polars": "now"},
)

MASKS = [
    *each(
        "STRING",
        r"""
        'it\'s "q" \\ \\n ${x} $1 {0} é😀\n\t--;'
        NULL
        s || t
        concat('<', s, '>', i)
        concat(s, NULL)
        concat_ws('é-', s, NULL, t)
        lower(s)
        lower(s || t)
        upper(s)
        upper(lower(s))
        lower(upper(s))
        trim(s)
        ltrim(s)
        rtrim(s)
        left(s, 2)
        left(s, n)
        '***-' || right(s, 4)
        right(s, n)
        right(s, 0)
        repeat('*', length(s))
        repeat(s, n)
        left(s, 1) || repeat('*', length(s) - 1)
        substr(s, 2)
        substr(s, 0, 2)
        substr(s, -3)
        substring(s, 2, 3)
        substring(s FROM 3 FOR 0)
        substr(s, 2, 2147483647)
        replace(s, 'a', '$1\\')
        replace(s, '.')
        replace(s, '\\', '\'')
        split_part(s, ',', 1)
        split_part(s, ',', 3)
        split_part(s, '😀', 2)
        lpad(s, 8, 'é😀x')
        lpad(s, 2)
        rpad(s, 8, 'é😀x')
        rpad(s, 0, '*')
        regexp_replace(s, '[0-9]', '#')
        regexp_replace(s, '.', '*')
        regexp_replace(s, '^a', '')
        regexp_replace(s, '[^@]+@', '***@')
        regexp_replace(s, '(\\d{3})-(\\d{2})', '$2/$1')
        regexp_replace(s, '(a)', '$1x')
        regexp_replace(s, 'a', '\\$1&')
        regexp_replace(s, '[ab]+', '<$0>')
        regexp_replace(s, '^(.)[^@]*(@.+)', '$1***$2')
        regexp_replace(s, '\\\\', '/')
        CAST(big AS STRING)
        CAST(tiny AS STRING)
        IF(flag, s, 'no')
        nvl(s, 'none')
        nvl2(s, t, 'none')
        nullif(s, '')
        coalesce(NULL, s, t, '?')
        CASE s WHEN 'ab' THEN 'x' WHEN t THEN 'y' END
        CASE WHEN s < t THEN lower(s) ELSE upper(t) END
        main.default.initial(s)
        initials(s, t)
        reverse(s)
        greatest(s, t)
        least(s, t, 'b')
        CAST(far AS STRING)
        CAST(money AS STRING)
        CAST(rate AS STRING)
        'on ' || to_date(seen)
        """,
    ),
    *each(
        "INT",
        r"""
        NULL
        -2147483648
        length(s)
        length(s) - 3
        instr(s, 'b')
        instr(s, '\\')
        instr(s, 'x')
        n + tiny
        n - 1000
        n * -3
        -n
        i % 1000
        mod(i, 3)
        abs(n)
        year(born)
        month(born)
        day(born)
        coalesce(tiny, 1000)
        locate('b', s)
        greatest(i, n, tiny)
        least(i, NULL, 5)
        round(i % 100000, -1)
        round(n)
        CAST(money AS INT)
        CAST(rate AS INT)
        year(seen)
        month(seen)
        day(seen)
        hour(seen)
        minute(seen)
        second(seen)
        hour(born)
        extract(YEAR FROM seen)
        quarter(far)
        dayofweek(far)
        dayofweek(seen)
        dayofyear(far)
        datediff(born, far)
        datediff(seen, '2024-01-01')
        """,
    ),
    *each(
        "BIGINT",
        r"""
        NULL
        -9223372036854775808
        i + 3000000000
        i - 3000000000
        CAST(i AS BIGINT) * i
        big * 1
        big DIV 1000
        big DIV 1
        i DIV 3
        big % 1000
        i % 3000000000
        abs(CAST(i AS BIGINT))
        floor(i / 1000) * 1000
        floor(i / 49)
        ceil(i / -3)
        floor(i)
        CAST(wide AS BIGINT)
        round(big DIV 2, -3)
        """,
    ),
    *each("TINYINT", "NULL\nIF(flag, tiny, NULL)"),
    *each("SMALLINT", "NULL\nCAST(tiny AS SMALLINT)"),
    *each("DOUBLE", "NULL\n0.1D\n-1e300\ni / 49\nbig / 3\nreal / 49\nIF(flag, real, 0)"),
    *each("DECIMAL(10,2)", "NULL\n-1.50\nIF(flag, money, 0.5)\nnullif(money, 1.5)"),
    *each(
        "DECIMAL(38,18)",
        """
        12345678901234567890.123456789012345678
        coalesce(money, i)
        money + rate
        money - i
        wide + rate
        wide - 1
        money * money
        money * rate
        money * -3
        -money
        abs(money)
        abs(wide)
        floor(money)
        floor(wide)
        ceil(rate)
        ceil(wide)
        money / 1000
        floor(money / 1000) * 1000
        round(money)
        round(money, -3)
        round(rate, 1)
        round(rate, 5)
        round(wide)
        round(wide, 2)
        round(wide, -2)
        CAST(rate AS DECIMAL(3,1))
        greatest(money, rate, 0)
        """,
    ),
    *each(
        "DATE",
        """
        NULL
        DATE '0001-02-03'
        trunc(born, 'YEAR')
        trunc(far, 'MM')
        make_date(year(born), 1, 1)
        make_date(year(far), 1, 1)
        make_date(year(far), month(far), 1)
        trunc(far, 'QUARTER')
        trunc(far, 'WEEK')
        last_day(far)
        to_date(seen)
        CAST(seen AS DATE)
        date_add(born, n)
        date_sub(born, n)
        born + 1
        born - INTERVAL 30 DAYS
        born + INTERVAL '2' WEEK
        born - INTERVAL 1 YEAR
        add_months(born, 2)
        add_months(born, -13)
        least(born, far)
        """,
    ),
    *each(
        "TIMESTAMP",
        """
        NULL
        TIMESTAMP '1500-03-05 01:02:03.000004'
        IF(flag, seen, NULL)
        coalesce(seen, born)
        CAST(born AS TIMESTAMP)
        date_trunc('YEAR', seen)
        date_trunc('QUARTER', seen)
        date_trunc('MONTH', seen)
        date_trunc('WEEK', seen)
        date_trunc('DAY', seen)
        date_trunc('HOUR', seen)
        date_trunc('MINUTE', seen)
        date_trunc('MONTH', born)
        seen + INTERVAL 1 DAY
        seen - INTERVAL 90 MINUTES
        born + INTERVAL 36 HOURS
        greatest(seen, TIMESTAMP '2024-11-03 06:00:00')
        """,
    ),
    *each("BOOLEAN", "NULL\nfalse\ns NOT IN ('ab', NULL)\narray_contains(array('ab', NULL), s)"),
]

# A denial closes the whole table, so each of these masks has a principal of its own.
DENIED = [
    Case("STRING", "md5(s)", {"polars": "md5"}),
    Case("STRING", "sha2(s, 256)", {"polars": "sha2"}),
    Case("STRING", "left(sha2('salt\\\\' || s, 256), 8)", {"polars": "sha2"}),
    Case("STRING", "regexp_replace(s, 'a|ab', '#')", {"postgres": "regular expression"}),
    Case("STRING", "regexp_replace(s, 'a+?', '#')", {"postgres": "regular expression"}),
    Case("STRING", "regexp_replace(s, '[^#]*', '#')", everywhere("regexp_replace")),
    Case("STRING", r"regexp_replace(s, 'a', '\\\\1')", everywhere("regexp_replace")),
    Case("STRING", "initial(s) || main.default.initial(t)", everywhere("initial")),
    Case("STRING", "initcap(s)", everywhere("initcap")),
    Case("STRING", "soundex(s)", everywhere("soundex")),
    Case("STRING", "sha1(s)", outside("sha1", "duckdb", "spark")),
    *each("STRING", "sha2(s, 224)\nsha2(s, 384)\nsha2(s, 512)", {"duckdb": "sha", "polars": "sha"}),
    Case("BIGINT", "crc32(s)", outside("crc32", "spark")),
    Case("STRING", "hex(s)", {"polars": "hex"}),
    # The last fills whole lines.
    *each("STRING", "base64(s)\nbase64(repeat(s, 20))\nbase64(repeat(s, 57))", {"polars": "base64"}),
    Case("STRING", r"translate(s, 'a\u0301😀-', 'é_\\]')", {"polars": "translate"}),
    Case("STRING", "translate(s, 'ab', 'x')", everywhere("translate")),
    Case("STRING", "CAST(seen AS STRING)", everywhere("cast")),
    Case("DECIMAL(38,18)", "money / 3", everywhere("inexact")),
    Case("TIMESTAMP", "seen - INTERVAL 1 MONTH", everywhere("interval")),
    Case("STRING", "substr(s, n)", everywhere("substr")),
    Case("STRING", "CAST(real AS STRING)", everywhere("cast")),
    Case("BOOLEAN", "real = 0", everywhere("double")),
]

# Each overflows on some row, which must fail the query in every engine.
OVERFLOWS = [
    *each("INT", "i + 1\ni - 1\ni * 2\nabs(i)\nround(i, -1)\nCAST(wide AS INT)"),
    *each("BIGINT", "big + 1\nbig - 1\nbig * big\nabs(big)"),
    Case("DECIMAL(10,2)", "CAST(money + 1 AS DECIMAL(10,2))"),
]

# By name: the parameters, the result and the handler in functions.wat.
WASM_FUNCTIONS = {
    "rotate": ("value STRING, steps INT", "STRING", "rotate"),
    "is_given": ("value STRING", "BOOLEAN", "is_given"),
    "trap": ("value STRING", "STRING", "trap"),
    **{
        f"latter_{type.lower()}": (f"first {type}, second {type}", type, "latter")
        for type in ("BOOLEAN", "INT", "BIGINT", "DOUBLE", "DATE")
    },
}
_NO_WASM = outside("Wasm", "datafusion", "duckdb", "spark")
WASM_PREDICATES = each("BOOLEAN", "is_given(s)\nrotate(s, 1) = 'bc'\nlatter_boolean(NULL, flag)", _NO_WASM)
WASM_MASKS = [
    *each("STRING", "rotate(s, 13)\nupper(rotate(rotate(s, 1), coalesce(abs(n), 0)))", _NO_WASM),
    Case("STRING", "IF(s IN (SELECT word FROM entries), s, rotate(s, 1))", _NO_WASM),
    Case("INT", "latter_int(n, i)", _NO_WASM),
    Case("BIGINT", "latter_bigint(i, big)", _NO_WASM),
    Case("DOUBLE", "latter_double(ratio, real)", _NO_WASM),
    Case("DATE", "latter_date(born, far)", _NO_WASM),
]
WASM_TRAP = Case("STRING", "trap(s)", _NO_WASM)
