//! TPC-H on Delta, four ways: on plain DataFusion, with grants only, with filters and masks, and with those written by hand.

use std::path::Path;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::prelude::{SessionConfig, SessionContext};
use lakewarden_engine::{Engine, Session};
use serde_json::{Value, json};
use url::Url;

use crate::{median, queries, tables, timed};

const PLANNING_ROUNDS: usize = 21;
/// Spark's rules give a quotient more digits than DataFusion's.
const TOLERANCE: f64 = 1e-4;

enum Until {
    Planned,
    Done,
}

enum Side {
    Plain(SessionContext),
    Ours(Box<Session>),
}

impl Side {
    async fn ours(engine: &Engine, principal: &str) -> Self {
        let mut session = engine.session(principal, "default").unwrap();
        session.script("USE SCHEMA tpch").await.unwrap();
        Self::Ours(session.into())
    }

    /// In its best form: each table's log is read once, beforehand.
    async fn plain(data: &Path) -> Self {
        let context = SessionContext::new_with_config(
            SessionConfig::new().set_bool("datafusion.sql_parser.parse_float_as_decimal", true),
        );
        for name in tables::names() {
            let table = deltalake::open_table(Url::from_directory_path(data.join(name)).unwrap()).await.unwrap();
            // Without the session, `deltalake` filters inside the Parquet reader, which is slower on these queries.
            let provider = table.table_provider().with_session(Arc::new(context.state()));
            context.register_table(name, provider.await.unwrap()).unwrap();
        }
        Self::Plain(context)
    }

    /// From the text to the physical plan, which is not printed.
    async fn plan(&mut self, sql: &str) {
        match self {
            Self::Plain(context) => {
                let (context, sql) = (context.clone(), sql.to_owned());
                tokio::spawn(async move { context.sql(&sql).await?.create_physical_plan().await.map(drop) })
                    .await
                    .unwrap()
                    .unwrap();
            }
            Self::Ours(session) => drop(session.describe(sql).await.unwrap()),
        }
    }

    async fn run(&mut self, sql: &str) -> Vec<RecordBatch> {
        match self {
            // On a worker, as Lakewarden's statements are.
            Self::Plain(context) => {
                let (context, sql) = (context.clone(), sql.to_owned());
                tokio::spawn(async move { context.sql(&sql).await?.collect().await }).await.unwrap().unwrap()
            }
            Self::Ours(session) => session.script(sql).await.unwrap_or_else(|error| panic!("{error}\n{sql}")),
        }
    }
}

async fn load(folder: &Path, scale: f64) {
    let (data, csv) = (folder.join("data"), folder.join("data/csv"));
    let mut script =
        format!("CREATE EXTERNAL LOCATION data URL '{}'; CREATE SCHEMA tpch; USE SCHEMA tpch;", data.display());
    for (table, columns) in tables::write_csv(&csv, scale) {
        script += &format!("CREATE TABLE {table} ({columns}) LOCATION '{}/{table}';", data.display());
        script += &format!(
            "COPY INTO {table} FROM '{}/{table}.csv' FILEFORMAT = CSV FORMAT_OPTIONS ('header' = 'true');",
            csv.display()
        );
    }
    let mut admin = Engine::open(folder.join("home")).unwrap().session("admin", "default").unwrap();
    admin.script(&(script + include_str!("policies.sql"))).await.unwrap();
    std::fs::remove_dir_all(csv).unwrap();
}

fn rows(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let row = |batch: &RecordBatch, row| {
        batch.columns().iter().map(|column| array_value_to_string(column, row).unwrap()).collect()
    };
    let mut rows: Vec<_> =
        batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |number| row(batch, number))).collect();
    rows.sort();
    rows
}

fn require_same(number: usize, left: &[Vec<String>], right: &[Vec<String>]) {
    assert!(
        !left.is_empty() && left.len() == right.len(),
        "Query {number} gives {} and {} rows.",
        left.len(),
        right.len()
    );
    for (left, right) in left.iter().flatten().zip(right.iter().flatten()) {
        let is_close = |(left, right): (f64, f64)| (left - right).abs() <= TOLERANCE;
        assert!(
            left == right || left.parse().ok().zip(right.parse().ok()).is_some_and(is_close),
            "Query {number} gives {left} and {right}."
        );
    }
}

/// The two take turns at going first, so that a slow spell of the machine meets both.
async fn race(mut pair: [(&mut Side, &str); 2], rounds: usize, until: Until) -> [Vec<f64>; 2] {
    let mut times = [vec![], vec![]];
    for turn in (0..rounds).flat_map(|round| [round % 2, 1 - round % 2]) {
        let (side, sql) = &mut pair[turn];
        times[turn].push(match until {
            Until::Planned => timed(side.plan(sql)).await,
            Until::Done => timed(side.run(sql)).await,
        });
    }
    times
}

pub(crate) async fn measure(folder: &Path, scale: f64, rounds: usize) -> Value {
    if !folder.exists() {
        load(folder, scale).await;
    }
    // Plain DataFusion keeps no log. `benches/audit.py` measures what ours costs.
    let engine = Engine::open(folder.join("home")).unwrap().without_audit().unwrap();
    let mut plain = Side::plain(&folder.join("data")).await;
    let (mut granted, mut restricted) = (Side::ours(&engine, "granted").await, Side::ours(&engine, "restricted").await);
    let (mut figures, mut changed) = (Vec::new(), 0);
    for number in queries::numbers() {
        let (query, by_hand) = (queries::as_specified(number), queries::by_hand(number, "AS"));
        let (all, governed) = (rows(&granted.run(&query).await), rows(&restricted.run(&query).await));
        require_same(number, &all, &rows(&plain.run(&query).await));
        require_same(number, &governed, &rows(&granted.run(&by_hand).await));
        changed += usize::from(all != governed);

        let best = |times: Vec<f64>| times.into_iter().fold(f64::MAX, f64::min);
        let planning =
            race([(&mut granted, &query), (&mut plain, &query)], PLANNING_ROUNDS, Until::Planned).await.map(median);
        let grants = race([(&mut granted, &query), (&mut plain, &query)], rounds, Until::Done).await.map(best);
        let rules = race([(&mut restricted, &query), (&mut granted, &by_hand)], rounds, Until::Done).await.map(best);
        eprintln!("Q{number}: planning {planning:.4?}, grants {grants:.3?}, rules {rules:.3?}");
        figures.push(json!({"planning": planning, "grants": grants, "rules": rules}));
    }
    assert!(changed > figures.len() / 2, "The rules change only {changed} results.");
    figures.into()
}

/// Writes the tables as CSV, and gives their columns and both forms of each query.
pub(crate) fn for_other_engines(folder: &Path, scale: f64) -> Value {
    let both = |number| [queries::as_specified(number), queries::by_hand(number, "AS NOT MATERIALIZED")];
    json!({"tables": tables::write_csv(folder, scale), "queries": queries::numbers().map(both).collect::<Vec<_>>()})
}
