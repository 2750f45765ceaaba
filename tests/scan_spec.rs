//! A governed scan as data gives another process the same rows, or none.

use std::sync::Arc;

use futures::TryStreamExt;
use lakewarden_audit::Recorder;
use lakewarden_catalog::{Caller, Settings};
use lakewarden_engine::{ErrorClass, Result};
use lakewarden_metastore::Metastore;
use lakewarden_policies::{FullName, Name};
use lakewarden_query::{Binder, Resources, ScanSpec, Stores, bind_scan, describe_scan};

use crate::lake::{Lake, lines};

/// It shares nothing with the engine but the home.
fn worker(lake: &Lake, who: &str) -> Binder {
    let store = Metastore::open(&lake.path("home/metastore.db")).unwrap().read().unwrap();
    let settings = Settings::new(Name::new(who).unwrap(), Name::new("default").unwrap()).unwrap();
    let caller = Caller::begin(store.into(), settings.into(), Recorder::unobserved()).unwrap();
    Binder::new(Stores::new(
        caller,
        Arc::new(Resources::new(
            lakewarden_storage::Home::at(lake.path("home")),
            lakewarden_audit::Audit::at(lake.path("home/audit.db")),
        )),
        Arc::default(),
        None,
    ))
}

async fn rows(binder: Binder, spec: &ScanSpec) -> Result<Vec<String>> {
    let plan = binder.verify(bind_scan(&binder, spec).await?)?;
    let batches: Vec<_> = plan.execute(binder.caller().recorder().allowed()?).await?.try_collect().await.unwrap();
    let mut rows: Vec<_> = batches.iter().flat_map(lines).collect();
    rows.sort();
    Ok(rows)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_scan_comes_through_json_with_its_version_its_files_and_its_policies() {
    let lake = Lake::new();
    lake.admin(
        "CREATE USER ann; CREATE USER bob; GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann;
         CREATE EXTERNAL LOCATION l URL '$DATA';
         CREATE FUNCTION odd(n INT) RETURN n % 2 = 1; CREATE FUNCTION mine(s STRING) RETURN current_user();
         CREATE TABLE t LOCATION '$DATA/t' AS SELECT * FROM VALUES (1, 'raw'), (2, 'raw') AS v (n, s);
         INSERT INTO t VALUES (3, 'raw'), (4, 'raw');
         ALTER TABLE t SET ROW FILTER odd ON (n); ALTER TABLE t ALTER COLUMN s SET MASK mine",
    );
    let described = describe_scan(&worker(&lake, "ann"), &FullName::parse("main.default.t").unwrap()).await.unwrap();
    let spec: ScanSpec = serde_json::from_str(&serde_json::to_string(&described).unwrap()).unwrap();
    assert_eq!((&spec, spec.policies.len()), (&described, 2));

    lake.admin("INSERT INTO t VALUES (5, 'raw')");
    assert_eq!(rows(worker(&lake, "ann"), &spec).await.unwrap(), ["1 ann", "3 ann"]);
    let file = crate::delta_logs::first_commit(&lake, "t", "add")["add"]["path"].as_str().unwrap().to_owned();
    assert_eq!(
        rows(worker(&lake, "ann"), &ScanSpec { files: Some(vec![file]), ..spec.clone() }).await.unwrap(),
        ["1 ann"]
    );

    let refusal = async |who, spec| rows(worker(&lake, who), &spec).await.unwrap_err().class;
    assert_eq!(refusal("bob", spec.clone()).await, ErrorClass::PermissionDenied);
    assert_eq!(refusal("ann", ScanSpec { policies: Vec::new(), ..spec.clone() }).await, ErrorClass::ConcurrentWrite);
    lake.admin("CREATE OR REPLACE FUNCTION odd(n INT) RETURN false");
    assert_eq!(refusal("ann", spec).await, ErrorClass::ConcurrentWrite);
}
