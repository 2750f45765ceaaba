//! Random queries over a table `t(id INT, region STRING, code STRING, pay BIGINT, s STRUCT<x INT, y STRING>)`.

use proptest::prelude::*;
use proptest::sample::select;

/// With `risky`, some expressions fail on some values, and their errors quote the value.
fn predicate(risky: bool) -> impl Strategy<Value = String> {
    let mut simple = vec![
        "id > 2",
        "id IN (1, 3, 8)",
        "region = 'EU'",
        "region = 'US'",
        "region IS NULL",
        "code = '7'",
        "code LIKE '#%'",
        "code IS NOT NULL",
        "pay > 150",
        "pay IS NULL",
        "s.x = 3",
        "s.y >= 'b'",
        "s IS NULL",
        "length(code) + id > 4",
        "id IN (SELECT id FROM t WHERE pay > 100)",
        "pay NOT IN (SELECT max(pay) FROM t)",
        "pay >= (SELECT avg(pay) FROM t)",
        "EXISTS (SELECT 1 FROM t WHERE region = 'US')",
    ];
    if risky {
        simple.extend([
            "CAST(region AS INT) = 1",
            "CAST(code AS INT) > 7",
            "CAST(s.y AS INT) = 1",
            "10 / (pay - 900) < 9",
            "1 / (id - 7) > 0",
        ]);
    }
    select(simple).prop_map(str::to_owned).prop_recursive(2, 4, 2, |inner| {
        prop_oneof![
            (inner.clone(), select(vec!["AND", "OR"]), inner.clone())
                .prop_map(|(left, word, right)| format!("({left} {word} {right})")),
            inner.prop_map(|test| format!("NOT ({test})")),
        ]
    })
}

/// Every relation has the columns of `t`, so they nest freely.
fn relation(risky: bool) -> impl Strategy<Value = String> {
    Just("SELECT * FROM t".to_owned()).prop_recursive(3, 6, 2, move |inner| {
        let key = || select(vec!["id", "code", "pay", "region", "s.x"]);
        let joins = select(vec!["JOIN", "LEFT JOIN", "FULL JOIN"]);
        let sets = select(vec!["UNION ALL", "UNION", "EXCEPT", "INTERSECT"]);
        prop_oneof![
            3 => (inner.clone(), predicate(risky)).prop_map(|(from, test)| format!("SELECT * FROM ({from}) WHERE {test}")),
            1 => (inner.clone(), joins, inner.clone(), key()).prop_map(|(left, join, right, key)| {
                format!("SELECT a.id, b.region, a.code, b.pay, b.s FROM ({left}) a {join} ({right}) b ON a.{key} = b.{key}")
            }),
            1 => (inner.clone(), sets, inner.clone()).prop_map(|(left, set, right)| {
                let flat = "SELECT id, region, code, pay, s.x, s.y FROM";
                format!("SELECT id, region, code, pay, struct(x, y) AS s FROM ({flat} ({left}) {set} {flat} ({right}))")
            }),
            1 => (inner.clone(), key(), any::<u16>()).prop_map(|(from, key, n)| {
                format!("WITH c{n} AS ({from}) SELECT * FROM c{n} o WHERE EXISTS (SELECT 1 FROM c{n} i WHERE i.{0} = o.{0})", key.replace("s.x", "id"))
            }),
            1 => (inner, key()).prop_map(|(from, key)| {
                format!("SELECT id, region, code, sum(pay) OVER (PARTITION BY {key} ORDER BY id) AS pay, s FROM ({from})")
            }),
        ]
    })
}

pub(crate) fn query(risky: bool) -> impl Strategy<Value = String> {
    let shapes = vec![
        "SELECT * FROM (?)",
        "SELECT code, s['x'], s.y FROM (?)",
        "SELECT count(*) FROM (?)",
        "SELECT min(code), max(pay), min(id), count(s) FROM (?)",
        "SELECT region, count(DISTINCT code), sum(pay) FROM (?) GROUP BY region",
        "SELECT id, pay FROM (?) ORDER BY pay DESC, id LIMIT 2",
        "SELECT id, rank() OVER (ORDER BY code) FROM (?)",
    ];
    (select(shapes), relation(risky)).prop_map(|(shape, from)| shape.replace('?', &from))
}
