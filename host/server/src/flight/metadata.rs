//! Flight SQL's questions about the server and its catalog.

use arrow_flight::sql::metadata::SqlInfoDataBuilder;
use arrow_flight::sql::{Command, SqlInfo, SqlSupportedTransaction};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Field, Schema};
use lakewarden_engine::{Entry, Kind, Session};
use lakewarden_policies::Result;
use lakewarden_sql::arrow_type;

use super::service::unsupported;
use crate::errors::internal;

const TABLE_TYPES: [(Kind, &str); 3] =
    [(Kind::MaterializedView, "MATERIALIZED VIEW"), (Kind::Table, "TABLE"), (Kind::View, "VIEW")];

async fn outline(session: &Session, deepest: Kind, catalog: Option<String>) -> Result<Vec<Entry>> {
    session.outline(deepest, move |name| catalog.as_ref().is_none_or(|only| only == name)).await
}

fn schema_of(table: &Entry) -> Schema {
    let fields = table
        .columns
        .iter()
        .filter_map(|column| Some(Field::new(&column.name, arrow_type(&column.data_type).ok()?, column.nullable)));
    Schema::new(fields.collect::<Vec<_>>())
}

pub(super) async fn answer(session: &Session, command: Command) -> Result<RecordBatch> {
    let fold = |names: &mut [&mut Option<String>]| {
        names.iter_mut().for_each(|name| **name = name.as_deref().map(str::to_lowercase))
    };
    let batch = match command {
        Command::CommandGetCatalogs(command) => {
            let mut rows = command.into_builder();
            outline(session, Kind::Catalog, None).await?.iter().for_each(|catalog| rows.append(catalog.name.concat()));
            rows.build()
        }
        Command::CommandGetDbSchemas(mut command) => {
            fold(&mut [&mut command.catalog, &mut command.db_schema_filter_pattern]);
            let (entries, mut rows) =
                (outline(session, Kind::Schema, command.catalog.clone()).await?, command.into_builder());
            for entry in entries {
                if let [catalog, schema] = entry.name.as_slice() {
                    rows.append(catalog, schema);
                }
            }
            rows.build()
        }
        Command::CommandGetTables(mut command) => {
            fold(&mut [
                &mut command.catalog,
                &mut command.db_schema_filter_pattern,
                &mut command.table_name_filter_pattern,
            ]);
            let (entries, mut rows) =
                (outline(session, Kind::Table, command.catalog.clone()).await?, command.into_builder());
            for entry in entries {
                if let ([catalog, schema, table], Some((_, kind))) =
                    (entry.name.as_slice(), TABLE_TYPES.iter().find(|(kind, _)| *kind == entry.kind))
                {
                    let columns = if rows.include_schema() { schema_of(&entry) } else { Schema::empty() };
                    rows.append(catalog, schema, table, kind, &columns).map_err(internal)?;
                }
            }
            rows.build()
        }
        Command::CommandGetTableTypes(command) => {
            let mut rows = command.into_builder();
            TABLE_TYPES.iter().for_each(|(_, name)| rows.append(name));
            rows.build()
        }
        Command::CommandGetSqlInfo(command) => {
            let mut facts = SqlInfoDataBuilder::new();
            facts.append(SqlInfo::FlightSqlServerName, "Lakewarden");
            facts.append(SqlInfo::FlightSqlServerVersion, env!("CARGO_PKG_VERSION"));
            facts.append(SqlInfo::FlightSqlServerArrowVersion, datafusion::arrow::ARROW_VERSION);
            facts.append(SqlInfo::FlightSqlServerReadOnly, false);
            facts.append(SqlInfo::FlightSqlServerSql, true);
            facts.append(SqlInfo::FlightSqlServerSubstrait, false);
            facts.append(SqlInfo::FlightSqlServerTransaction, SqlSupportedTransaction::Transaction as i32);
            facts.append(SqlInfo::FlightSqlServerCancel, true);
            facts.append(SqlInfo::SqlIdentifierQuoteChar, "`");
            facts.build().and_then(|facts| command.into_builder(&facts).build())
        }
        other => return Err(unsupported(other.type_url())),
    };
    batch.map_err(internal)
}
