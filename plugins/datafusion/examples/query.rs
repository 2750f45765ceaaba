//! `query policy.wasm CATALOG.SCHEMA.TABLE=FILE.parquet …`
//!
//! Reads lines of `principal<TAB>SQL`, and prints a line of JSON for each: its rows, or `{"error": …}`.

use std::error::Error;

use datafusion::arrow::json::writer::{JsonArray, WriterBuilder};
use datafusion::common::TableReference;
use datafusion::physical_plan::common::collect;
use datafusion::prelude::{ParquetReadOptions, SessionContext};
use lakewarden_datafusion::{Governed, Policy};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (mut arguments, context) = (std::env::args().skip(1), SessionContext::new());
    let policy = Policy::new(arguments.next().ok_or("name a module")?);
    for argument in arguments {
        let (name, file) = argument.split_once('=').ok_or("write TABLE=FILE")?;
        let TableReference::Full { catalog, schema, .. } = name.into() else {
            return Err("write catalog.schema.table".into());
        };
        context.sql(&format!("CREATE DATABASE IF NOT EXISTS {catalog}")).await?;
        context.sql(&format!("CREATE SCHEMA IF NOT EXISTS {catalog}.{schema}")).await?;
        context.register_parquet(name, file, ParquetReadOptions::default()).await?;
    }
    let governed = Governed::new(context, policy);
    for line in std::io::stdin().lines() {
        let answer = answer(&governed, &line?).await;
        println!("{}", answer.unwrap_or_else(|error| serde_json::json!({"error": error.to_string()}).to_string()));
    }
    Ok(())
}

async fn answer(governed: &Governed, line: &str) -> Result<String, Box<dyn Error>> {
    let (principal, query) = line.split_once('\t').ok_or("write principal<TAB>SQL")?;
    let mut json = WriterBuilder::new().with_explicit_nulls(true).build::<_, JsonArray>(Vec::new());
    json.write_batches(&collect(governed.sql(principal, query).await?).await?.iter().collect::<Vec<_>>())?;
    json.finish()?;
    Ok(String::from_utf8(json.into_inner())?)
}
