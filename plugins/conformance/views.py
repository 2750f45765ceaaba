"""Views over the protected tables of policies.sql. A view can read those above it."""

from dataclasses import dataclass, field

from cases import everywhere


@dataclass(frozen=True)
class View:
    sql: str
    # The dialects that must deny it, and a word that the reason must hold. Any other denial fails the suite.
    denied: dict[str, str] = field(default_factory=dict)


VIEWS = {
    "everything": View("SELECT * FROM by_owner"),
    "projected": View("SELECT id AS number, upper(ssn) AS code, level + 1 AS next, amount * 2 AS twice FROM by_team"),
    "constants": View("SELECT 1 AS one, 'x' AS text, CAST(NULL AS DATE) AS never, 1.50 AS price FROM by_team"),
    "all_but": View("SELECT * EXCEPT (owner, team) FROM by_region"),
    "odd": View('SELECT `a"b`, `a.b` AS `a``b`, `*`, `select` AS `^a.*$` FROM odd_names'),
    "ordered": View("SELECT id, ssn FROM by_team ORDER BY level DESC"),
    # A view's conditions, joins and groups must see the masked values.
    "where_masked": View("SELECT id, ssn FROM by_owner WHERE ssn LIKE '*%' OR level > 2"),
    "joined_on_masked": View("SELECT o.id, t.id AS other FROM by_owner o JOIN by_team t ON o.ssn = t.ssn OR o.id = 2"),
    "grouped_by_masked": View("SELECT ssn, count(*) AS people, max(id) AS last FROM by_team GROUP BY ssn"),
    "inner_join": View("SELECT o.id, o.ssn, t.ssn AS other FROM by_owner o JOIN by_team t ON o.level = t.level"),
    "left_join": View("SELECT t.id, o.ssn, o.id IS NULL AS alone FROM by_team t LEFT JOIN by_owner o ON o.id = t.id"),
    "right_join": View("SELECT id, o.ssn, t.team FROM by_owner o RIGHT JOIN by_team t USING (id)"),
    "full_join": View("SELECT id, r.ssn, t.ssn AS other FROM by_region r FULL JOIN by_team t USING (id)"),
    "left_join_by_order": View("SELECT t.id, r.id AS other FROM by_team t LEFT JOIN by_region r ON r.level > t.level"),
    "left_join_and_test": View(
        "SELECT t.id, r.ssn FROM by_team t LEFT JOIN by_region r ON r.id = t.id AND t.level > 1 AND r.open"
    ),
    # The mask is a constant, which must still be NULL where no row matches.
    "left_join_of_constant": View("SELECT t.id, g.ssn FROM by_team t LEFT JOIN tagged.records g ON g.id = t.id"),
    "left_join_of_nothing": View("SELECT t.id, k.label FROM by_team t LEFT JOIN kinds k ON is_member('auditors')"),
    "full_join_and_test": View(
        "SELECT t.id, k.label FROM by_team t FULL JOIN kinds k ON k.rank = t.level AND t.id > 1"
    ),
    "right_join_of_joins": View(
        "SELECT t.id, k.label, r.id AS other FROM by_team t JOIN kinds k ON k.rank = t.level "
        "RIGHT JOIN by_region r ON r.level = k.rank WHERE t.id IS NULL OR t.id < 8"
    ),
    "cross_join": View("SELECT o.id, k.label FROM by_owner o, kinds k WHERE k.rank <= o.level"),
    "self_join": View("SELECT a.id, b.ssn FROM by_team a JOIN by_team b ON a.level = b.level"),
    "totals": View(
        "SELECT count(*) AS people, count(level) AS ranked, count(DISTINCT level) AS levels, sum(amount) AS total, "
        "sum(level) AS steps, min(owner) AS first, max(ssn) AS last, bool_and(open) AS all_open FROM by_owner"
    ),
    "groups": View("SELECT level, count(*) AS people, sum(amount) AS total FROM by_clearance GROUP BY level"),
    "computed_groups": View("SELECT level > 1 AS senior, avg(id) AS mean FROM by_clearance GROUP BY 1"),
    "large_groups": View("SELECT open, count_if(level > 1) AS n FROM by_clearance GROUP BY ALL HAVING count(*) > 2"),
    # Polars gives a constant one row, wherever nothing tells it the height.
    "sums_of_constants": View("SELECT sum(1) AS n, count(1) AS m, max('x') AS x, count(NULL) AS none FROM by_team"),
    "grouped_by_constant": View("SELECT ssn, count(*) AS people, sum(2) AS twice FROM tagged.records GROUP BY ssn"),
    "union_of_constants": View("SELECT 1 AS n FROM by_owner UNION ALL SELECT 2 FROM by_team UNION ALL SELECT 3"),
    "no_table": View("SELECT current_user() AS caller WHERE is_member('staff')"),
    "distinct_rows": View("SELECT DISTINCT ssn, open FROM by_team"),
    "union_all": View("SELECT level, ssn FROM by_owner UNION ALL SELECT id, ssn FROM by_team"),
    "union_distinct": View("SELECT level FROM by_region UNION SELECT level FROM by_team UNION SELECT 3000000000"),
    "with_ctes": View(
        "WITH mine AS (SELECT id, level, ssn FROM by_team), top AS (SELECT max(level) AS level FROM mine) "
        "SELECT id, ssn FROM mine JOIN top USING (level)"
    ),
    "cte_named_like_a_table": View("WITH by_team AS (SELECT id, ssn FROM by_owner) SELECT * FROM by_team"),
    "derived": View("SELECT n, code FROM (SELECT id, ssn FROM by_team WHERE open) AS t(n, code) WHERE n < 8"),
    "with_in": View("SELECT id, ssn FROM by_team WHERE id NOT IN (SELECT id FROM by_owner WHERE level < 3)"),
    "with_scalar": View("SELECT id, (SELECT count(*) FROM by_region r WHERE r.level = t.level) AS n FROM by_team t"),
    "with_function": View("SELECT id, initial(ssn) AS letter, label_of(level) AS label FROM by_team"),
    "of_a_view": View("SELECT number, left(code, 3) AS code FROM projected WHERE next > 1"),
    "of_views": View("SELECT v.number, e.ssn, people FROM of_a_view v LEFT JOIN everything e ON id = number, totals"),
    "for_the_caller": View(
        "SELECT id, current_user() AS caller, IF(is_member('eu'), ssn, NULL) AS ssn FROM records "
        "WHERE owner = current_user() OR is_member(team)"
    ),
    "of_a_lookup": View("SELECT id, region, ssn FROM by_lookup WHERE open"),
    "of_lookups": View("SELECT l.id, g.ssn, g.team FROM by_lookup l FULL JOIN by_grants g ON l.id = g.id"),
    "of_generated": View("SELECT year(day) AS year, sum(yearly) AS total FROM generated GROUP BY year(day)"),
    "of_nested": View("SELECT id, list, pair, seen FROM nested"),
    # AFTERWARDS tags a column of the first, and gives the last to ann.
    "with_own_mask": View("SELECT id, owner, ssn FROM by_team"),
    "of_private": View("SELECT id, level, ssn FROM private.hr.payroll"),
    "of_restricted_owner": View("SELECT id, level, ssn FROM private.hr.payroll"),
    "with_window": View("SELECT id, rank() OVER (ORDER BY level) AS place FROM by_team", everywhere("rank")),
    "with_limit": View("SELECT id FROM by_team ORDER BY id LIMIT 2", everywhere("LIMIT")),
}

AFTERWARDS = [
    r"ALTER TABLE with_own_mask ALTER COLUMN owner SET TAGS ('pii' = 'it\'s é')",
    "ALTER VIEW of_restricted_owner OWNER TO ann",
]
