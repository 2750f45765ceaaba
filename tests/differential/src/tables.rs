//! The tables that cases read. All have the same columns, and each round fills them anew from the grammar's constants.

use fastrand::Rng;

use crate::grammar::Family::{self, *};

pub(crate) struct Column {
    pub(crate) name: &'static str,
    pub(crate) family: Family,
    pub(crate) sql_type: &'static str,
}

const fn column(name: &'static str, family: Family, sql_type: &'static str) -> Column {
    Column { name, family, sql_type }
}

/// Beside them, `id` numbers the rows. `k` and `r` have few values, so joins match and groups form.
pub(crate) const COLUMNS: [Column; 17] = [
    column("k", Int, "INT"),
    column("r", Text, "STRING"),
    column("b", Bool, "BOOLEAN"),
    column("y", Int, "TINYINT"),
    column("i", Int, "INT"),
    column("l", Int, "BIGINT"),
    column("p", Dec, "DECIMAL(12, 4)"),
    column("w", Dec, "DECIMAL(38, 18)"),
    column("d", Float, "DOUBLE"),
    column("f", Float, "FLOAT"),
    column("s", Text, "STRING"),
    column("dt", Date, "DATE"),
    column("ts", Time, "TIMESTAMP"),
    column("a", Array, "ARRAY<INT>"),
    column("ad", Floats, "ARRAY<DOUBLE>"),
    column("st", Struct, "STRUCT<x: INT, y: STRING>"),
    column("m", Map, "MAP<STRING, INT>"),
];

pub(crate) fn names() -> String {
    COLUMNS.iter().fold("id".to_owned(), |all, column| format!("{all}, {}", column.name))
}

pub(crate) fn declarations() -> String {
    COLUMNS.iter().fold("id INT".to_owned(), |all, column| format!("{all}, {} {}", column.name, column.sql_type))
}

/// A query that gives rows with these ids.
pub(crate) fn rows(ids: std::ops::Range<usize>, rng: &mut Rng) -> String {
    // A column draws on few values, so that they repeat, and so that not every round has one on which arithmetic fails.
    let pools = COLUMNS.each_ref().map(|column| match column.name {
        "k" => vec!["0", "1", "2", "3"],
        "r" => vec!["'a'", "'A'", "'1'"],
        _ => (0..4).map(|_| *rng.choice(column.family.constants()).unwrap()).collect(),
    });
    let row = |id| {
        let cells = COLUMNS.iter().zip(&pools).map(|(column, pool)| {
            let value = if rng.u8(..5) == 0 { "NULL" } else { rng.choice(pool).unwrap() };
            format!(", try_cast({value} AS {})", column.sql_type)
        });
        format!("({id}{})", cells.collect::<String>())
    };
    format!("SELECT * FROM VALUES {} AS v({})", ids.map(row).collect::<Vec<_>>().join(", "), names())
}
