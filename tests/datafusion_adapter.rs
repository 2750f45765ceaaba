//! The adapter's guard, with a module that gives one fixed reply. `plugins/conformance` uses the real module.

use datafusion::physical_plan::common::collect;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use lakewarden_datafusion::{Governed, Policy};

use crate::lake::lines;

const REPLY: &str = r#"{"allow": true, "reasons": [], "row_filter": "\"x\" < 5", "masks": {"code": "left(\"code\", 1)"}, "columns": ["x", "code"]}"#;

#[tokio::test(flavor = "multi_thread")]
async fn plain_sql_finds_no_way_to_the_raw_rows() {
    let (folder, context) = (tempfile::tempdir().unwrap(), SessionContext::new());
    let [module, file] = ["policy.wasm", "t.parquet"].map(|name| folder.path().join(name).display().to_string());
    let wasm = wat::parse_str(format!(
        r#"(module (memory (export "memory") 1) (data (i32.const 16) {REPLY:?})
           (func (export "lw_abi_version") (result i32) i32.const 1) (func (export "lw_free") (param i32 i32))
           (func (export "lw_alloc") (param i32) (result i32) i32.const 1024)
           (func (export "lw_decide") (param i32 i32) (result i64) i64.const {}))"#,
        (16 << 32) + REPLY.len()
    ));
    std::fs::write(&module, wasm.unwrap()).unwrap();
    // The file's statistics say that x is always 1.
    let rows = "VALUES (1.0, '77', 'extra'), (CAST('NaN' AS DOUBLE), 'SECRET', 'extra')";
    context
        .sql(&format!("COPY (SELECT * FROM ({rows}) AS v (x, code, unknown)) TO '{file}'"))
        .await
        .unwrap()
        .collect()
        .await
        .unwrap();
    context.register_parquet("t", &file, ParquetReadOptions::default()).await.unwrap();

    let governed = Governed::new(context, Policy::new(module));
    let run = async |query: &str| {
        Ok::<Vec<_>, datafusion::error::DataFusionError>(
            collect(governed.sql("ann", query).await?).await?.iter().flat_map(lines).collect(),
        )
    };
    assert_eq!(run("SELECT * FROM t WHERE CAST(code AS INT) = 7").await.unwrap(), ["1.0 7"]);
    assert_eq!(run("SELECT count(*), (SELECT max(code) FROM datafusion.public.t) FROM t").await.unwrap(), ["1 7"]);
    let refused = [
        "SELECT unknown FROM t".to_owned(),
        "EXPLAIN ANALYZE SELECT * FROM t".to_owned(),
        "INSERT INTO t VALUES (1, 'a')".to_owned(),
        format!("CREATE EXTERNAL TABLE u STORED AS PARQUET LOCATION '{file}'"),
        format!("COPY t TO '{file}.csv'"),
        "SET datafusion.optimizer.enable_leaf_expression_pushdown = true".to_owned(),
    ];
    for query in refused {
        assert!(run(&query).await.is_err(), "{query}");
    }
}
