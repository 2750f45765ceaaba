"""Expressions with subqueries, over the columns of `samples` and the mapping tables that tables.sql fills."""

from cases import Case, each, everywhere

# Each runs as a row filter, and as a mask, which tells false from NULL.
PREDICATES = each(
    "BOOLEAN",
    r"""
    EXISTS (SELECT 1 FROM entries WHERE word = s)
    NOT EXISTS (SELECT * FROM entries WHERE word = s)
    EXISTS (SELECT 1 FROM entries e WHERE e.word = s AND e.number = n LIMIT 1)
    EXISTS (SELECT 1 FROM entries WHERE word <=> s)
    EXISTS (SELECT 1 FROM entries WHERE word > s AND active)
    EXISTS (SELECT 1 FROM entries WHERE word = s OR number = i)
    EXISTS (SELECT 1 FROM entries WHERE word = s OR s IS NULL)
    EXISTS (SELECT 1 FROM entries WHERE i BETWEEN number AND number + 2)
    EXISTS (SELECT 1 FROM entries WHERE lower(word) = lower(s) AND word <> s)
    EXISTS (SELECT 1 FROM entries WHERE number = big)
    EXISTS (SELECT 1 FROM entries WHERE price = money)
    EXISTS (SELECT 1 FROM entries WHERE since <= born AND seen < until)
    EXISTS (SELECT 1 FROM entries WHERE active = flag AND number > 5)
    EXISTS (SELECT 1 FROM entries WHERE n > 2)
    EXISTS (SELECT kind FROM entries WHERE number >= n GROUP BY kind HAVING count(*) > 2)
    EXISTS (SELECT max(number) FROM entries WHERE word = s) AND flag
    EXISTS (SELECT 1 FROM entries) AND flag
    EXISTS (SELECT 1 FROM vacant WHERE word = s) OR flag
    NOT EXISTS (SELECT 1 FROM vacant) AND flag
    s IN (SELECT word FROM entries)
    s IN (SELECT word FROM entries WHERE word IS NOT NULL)
    s NOT IN (SELECT word FROM entries WHERE word IS NOT NULL)
    s NOT IN (SELECT word FROM entries) OR flag
    s IN (SELECT word FROM vacant) OR flag
    s NOT IN (SELECT word FROM vacant) AND flag
    s IN (SELECT word FROM entries WHERE number = n)
    s NOT IN (SELECT word FROM entries WHERE number >= n)
    (s IN (SELECT word FROM entries WHERE active = flag)) IS NULL
    big IN (SELECT DISTINCT number FROM entries)
    born IN (SELECT since FROM entries)
    seen IN (SELECT until FROM entries)
    s IN (SELECT word FROM entries UNION ALL SELECT label FROM kinds)
    s IN (WITH chosen AS (SELECT word FROM entries WHERE active) SELECT word FROM chosen)
    s IN (SELECT word FROM active_entries)
    s IN (SELECT word FROM entries WHERE active) OR n IN (SELECT number FROM entries WHERE kind = 'a')
    NOT EXISTS (SELECT 1 FROM entries WHERE word = s AND since < DATE '2001-01-01' AND upper(kind) <> 'A')
    s IN (SELECT word FROM entries WHERE until > TIMESTAMP '1582-10-10 12:34:56.6' AND word RLIKE '^a')
    flag OR s IN (SELECT word FROM entries) OR EXISTS (SELECT 1 FROM kinds WHERE rank = i)
    CASE WHEN flag THEN s IN (SELECT word FROM entries) ELSE NOT EXISTS (SELECT 1 FROM kinds WHERE rank = n) END
    i > (SELECT max(number) FROM entries)
    n <= (SELECT rank FROM kinds WHERE kind = 'b')
    i >= (SELECT min(number) FROM entries WHERE word = s)
    (SELECT count(*) FROM entries WHERE word = s) = 0
    coalesce((SELECT max(number) FROM vacant), 2) = n
    (SELECT bool_or(active) FROM entries WHERE word = s)
    EXISTS (SELECT 1 FROM entries e JOIN kinds k ON e.kind = k.kind WHERE word = s AND rank >= n)
    EXISTS (SELECT 1 FROM entries e, kinds k WHERE e.kind = k.kind AND word = s)
    s IN (SELECT word FROM entries LEFT JOIN kinds USING (kind) WHERE rank IS NULL)
    s IN (SELECT word FROM entries WHERE kind IN (SELECT kind FROM kinds WHERE rank > 1))
    s IN (SELECT word FROM entries e WHERE NOT EXISTS (SELECT 1 FROM kinds k WHERE k.kind = e.kind))
    EXISTS (SELECT 1 FROM entries e WHERE word = s AND number >= (SELECT max(rank) FROM kinds k WHERE k.kind = e.kind))
    EXISTS (SELECT 1 FROM entries e WHERE word = s AND EXISTS (SELECT 1 FROM kinds k WHERE k.kind = e.kind AND rank = n))
    is_entry(s)
    is_entry(s) AND NOT is_entry(t)
    is_entry(left(s, 1) || 'b')
    is_entry('ab') AND flag
    EXISTS (SELECT 1 FROM kinds WHERE rank = n AND is_entry(label))
    in_namesakes(s)
    namesake_wins(s, n)
    parameter_by_its_full_name(s)
    """,
)

MASKS = [
    *each(
        "STRING",
        """
        (SELECT label FROM kinds WHERE rank = n)
        coalesce((SELECT label FROM kinds WHERE rank = n), s)
        (SELECT label || s FROM kinds WHERE rank = n)
        (SELECT label FROM kinds WHERE kind = 'a')
        (SELECT word FROM vacant)
        (SELECT word FROM vacant WHERE word = s)
        (SELECT DISTINCT kind FROM entries WHERE word = s AND number = 2)
        (SELECT min(word) FROM entries WHERE number >= n)
        (SELECT max(word) FROM entries WHERE word < s)
        IF(s IN (SELECT word FROM entries), s, '***')
        (SELECT label FROM kinds WHERE rank = (SELECT min(number) FROM entries WHERE word = s))
        label_of(n) || label_of(n + 1)
        """,
    ),
    *each(
        "BIGINT",
        """
        (SELECT count(*) FROM entries WHERE word = s)
        (SELECT count(*) + 1 FROM entries WHERE number < i)
        (SELECT count(number) FROM entries WHERE word <=> s)
        (SELECT count(DISTINCT kind) FROM entries WHERE number >= n)
        (SELECT count(*) FROM vacant WHERE word = s)
        (SELECT count(*) FROM entries WHERE word = s HAVING count(*) < 2)
        (SELECT sum(number) FROM entries WHERE word = s)
        (SELECT sum(number) FROM vacant)
        (SELECT coalesce(sum(rank), -1) FROM entries JOIN kinds USING (kind) WHERE word = s)
        """,
    ),
    Case("INT", "(SELECT number FROM entries WHERE word = s AND word <> 'ab')"),
    Case("BOOLEAN", "(SELECT bool_and(active) FROM entries WHERE number >= n)"),
    Case("DECIMAL(20,2)", "(SELECT sum(price) FROM entries WHERE number <= n)"),
    Case("DATE", "(SELECT min(since) FROM entries WHERE since > born)"),
    Case("TIMESTAMP", "(SELECT max(until) FROM entries WHERE until < seen)"),
    Case("STRING", "(SELECT label FROM kinds ORDER BY rank DESC LIMIT 1)", everywhere("LIMIT")),
]

# Each finds two rows, which must fail the query in every engine even if they are equal.
TWO_ROWS = [
    Case("STRING", "(SELECT label FROM kinds)"),
    Case("STRING", "(SELECT word FROM entries WHERE word = s)"),
    Case("INT", "(SELECT number FROM entries WHERE number > n)"),
]
