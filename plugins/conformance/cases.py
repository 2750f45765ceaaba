"""Expressions in Databricks SQL over the columns of `samples`, which tables.sql fills."""

from dataclasses import dataclass, field

DIALECTS = ("datafusion", "duckdb", "polars", "postgres", "spark")


@dataclass(frozen=True)
class Case:
    type: str
    sql: str
    # The dialects that must deny it, and a word that the reason must hold. Any other denial fails the suite.
    denied: dict[str, str] = field(default_factory=dict)


def each(type: str, lines: str) -> list[Case]:
    return [Case(type, line.strip()) for line in lines.strip().split("\n")]


def everywhere(word: str) -> dict[str, str]:
    return dict.fromkeys(DIALECTS, word)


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
    """,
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
        """,
    ),
    *each("TINYINT", "NULL\nIF(flag, tiny, NULL)"),
    *each("SMALLINT", "NULL\nCAST(tiny AS SMALLINT)"),
    *each("DOUBLE", "NULL\n0.1D\n-1e300\ni / 49\nbig / 3\nreal / 49\nIF(flag, real, 0)"),
    *each("DECIMAL(10,2)", "NULL\n-1.50\nIF(flag, money, 0.5)\nnullif(money, 1.5)"),
    *each("DECIMAL(38,18)", "12345678901234567890.123456789012345678\ncoalesce(money, i)"),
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
    Case("STRING", "sha2(s, 512)", everywhere("sha2")),
    Case("STRING", "substr(s, n)", everywhere("substr")),
    Case("STRING", "CAST(real AS STRING)", everywhere("cast")),
    Case("BOOLEAN", "real = 0", everywhere("double")),
]

# Each overflows on some row, which must fail the query in every engine.
OVERFLOWS = [
    *each("INT", "i + 1\ni - 1\ni * 2\nabs(i)"),
    *each("BIGINT", "big + 1\nbig - 1\nbig * big\nabs(big)"),
]
