use lakewarden_engine::Engine;
use lakewarden_engine::arrow::util::pretty::print_batches;

const SETUP: &str = "
    CREATE USER ann;
    CREATE TABLE staff AS SELECT * FROM VALUES ('Ada', 'EU', 90), ('Bo', 'US', 80) AS v(name, region, pay);
    CREATE FUNCTION in_eu(region STRING) RETURN is_member('admins') OR region = 'EU';
    ALTER TABLE staff SET ROW FILTER in_eu ON (region);
    GRANT USE CATALOG, USE SCHEMA, SELECT ON CATALOG main TO ann";

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let home = tempfile::tempdir()?;
    let engine = Engine::open(home.path())?;
    engine.session("admin", "default")?.script(SETUP).await?;

    let mut ann = engine.session("ann", "default")?;
    let batches = ann.script("SELECT name, pay FROM staff").await?;
    assert_eq!(batches.iter().map(|batch| batch.num_rows()).sum::<usize>(), 1);
    Ok(print_batches(&batches)?)
}
