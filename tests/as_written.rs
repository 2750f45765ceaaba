//! A policy runs as it was written, whatever the optimizer does, and still lets scans skip files.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, LogicalPlan, col, lit, when};
use datafusion::optimizer::{ApplyOrder, OptimizerConfig, OptimizerRule};
use datafusion::prelude::SessionContext;
use lakewarden_interceptor::Guard;

use crate::lake::{Lake, lines};

/// Takes every `>` for true.
#[derive(Debug)]
struct Widens;

impl OptimizerRule for Widens {
    fn name(&self) -> &str {
        "widens"
    }

    fn apply_order(&self) -> Option<ApplyOrder> {
        Some(ApplyOrder::BottomUp)
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        let widen = |expr: Expr| match &expr {
            Expr::BinaryExpr(test) if test.op.to_string() == ">" => Ok(Transformed::yes(lit(true))),
            _ => Ok(Transformed::no(expr)),
        };
        plan.map_expressions(|expr| expr.transform_up(widen))
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rule_that_makes_conditions_true_widens_no_filter_and_lifts_no_mask() {
    let state = SessionStateBuilder::new().with_default_features().with_optimizer_rule(Arc::new(Widens)).build();
    let context = SessionContext::new_with_state(state.clone());
    context.sql("CREATE TABLE t (n BIGINT) AS VALUES (1), (2), (3)").await.unwrap();
    let (filter, mask) = (col("n").gt(lit(1_i64)), when(col("n").gt(lit(2_i64)), col("n")).end().unwrap().alias("n"));
    let rows = async |frame: datafusion::prelude::DataFrame| {
        frame.collect().await.unwrap().iter().flat_map(lines).collect::<Vec<_>>()
    };

    let by_hand = context.table("t").await.unwrap().filter(filter.clone()).unwrap().select([mask.clone()]).unwrap();
    assert_eq!(rows(by_hand).await, ["1", "2", "3"]);
    let governed = Guard::new(state).govern(context.table_provider("t").await.unwrap(), Some(filter), vec![mask]);
    assert_eq!(rows(context.read_table(governed.unwrap()).unwrap()).await, ["NULL", "3"]);
}

/// Two files. That of 2023 is gone, so a statement that reads it fails.
fn lake() -> Lake {
    let lake = Lake::new();
    lake.admin(
        "CREATE EXTERNAL LOCATION l URL '$DATA'; CREATE USER ann; GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann;
         CREATE TABLE t (part INT, n INT, p DECIMAL(9, 2), s CHAR(2), d DATE, ts TIMESTAMP) PARTITIONED BY (part) LOCATION '$DATA/t';
         INSERT INTO t VALUES (2023, 1, 1.5, 'a', '2023-05-01', '2023-05-01 10:00'), (2024, 7, 7.5, 'm', '2024-05-01', '2024-05-01 10:00')",
    );
    std::fs::remove_dir_all(lake.path("data/t/part=2023")).unwrap();
    assert!(lake.run("admin", "SELECT sum(n) FROM t").is_err());
    lake
}

#[test]
fn conditions_skip_files_in_queries_filters_views_and_writes() {
    let (lake, columns) = (lake(), "(part INT, n INT, p DECIMAL(9, 2), s STRING, d DATE, ts TIMESTAMP)");
    for condition in [
        "part = 2024",
        "part IN (2024, 2025, 2026, 2027)",
        "n = 7L",
        "5 < n",
        "NOT (n < 5 OR n > 9)",
        "n BETWEEN 5 AND 9",
        "n IN (7, 8)",
        "p > 2",
        "s = 'm' AND upper(s) LIKE 'M%'",
        "d > '2024-01-01'",
        "d >= TIMESTAMP '2024-01-01 12:00:00'",
        "year(d) = 2024",
        "CAST(ts AS DATE) = DATE '2024-05-01'",
        "ts > DATE '2024-01-01' - INTERVAL 1 DAY",
    ] {
        for (who, script) in [
            ("admin", format!("SELECT n FROM t WHERE {condition}")),
            ("admin", format!("UPDATE t SET n = 7 WHERE {condition}; SELECT n FROM t WHERE part = 2024")),
            ("admin", format!("CREATE OR REPLACE VIEW v AS SELECT n FROM t WHERE {condition}; GRANT SELECT ON v TO ann; SELECT 7")),
            ("ann", "SELECT n FROM v".to_owned()),
            (
                "admin",
                format!(
                    "CREATE OR REPLACE FUNCTION f{columns} RETURN {condition}; ALTER TABLE t SET ROW FILTER f ON (part, n, p, s, d, ts);
                     SELECT n FROM t"
                ),
            ),
            ("admin", "ALTER TABLE t DROP ROW FILTER; SELECT 7".to_owned()),
        ] {
            assert_eq!(lake.run(who, &script), Ok(vec!["7".to_owned()]), "{script}");
        }
    }
}

#[test]
fn a_long_chain_keeps_its_nulls_and_the_guard_at_its_start() {
    let lake = Lake::new();
    lake.admin("CREATE TABLE t AS SELECT * FROM VALUES (0, 0), (2, 7), (20, 21), (30, NULL), (50, 0) v(n, m)");
    for count in [33, 70] {
        let pairs: String = (0..count).map(|n| format!("(n = {n} AND m = {n} + 1) OR ")).collect();
        let values =
            lake.admin(&format!("SELECT coalesce(string(n = 0 OR {pairs} 10 / n > 1), '?') FROM t ORDER BY n"));
        assert_eq!(values, ["true", "true", "true", "?", "false"]);
    }
}
