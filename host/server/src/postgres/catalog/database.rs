//! Fills the database, and runs a query on it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_engine::{Entry, Kind, cells};
use lakewarden_policies::{Error, ErrorClass, Result, bail};
use lakewarden_sql::arrow_type;
use regex::RegexBuilder;
use rusqlite::functions::FunctionFlags;
use rusqlite::limits::Limit;
use rusqlite::types::Value;
use rusqlite::{Connection, params};

use super::rewrite::{Rewritten, rewrite};
use super::types::{Sort, Sorts};
use crate::errors::internal;
use crate::postgres::settings::SERVER_VERSION;
use crate::postgres::types::{modifier, pg_type};

/// Those below are PostgreSQL's own.
const FIRST_OID: i64 = 16_384;
const MAX_TIME: Duration = Duration::from_secs(5);
const MAX_VALUE_BYTES: i32 = 1 << 20;
const MAX_RESULT_BYTES: usize = 256 << 20;

pub(super) struct Database {
    connection: Connection,
    sorts: Sorts,
}

fn failed(error: rusqlite::Error) -> Error {
    match error {
        _ if error.sqlite_error_code() == Some(rusqlite::ErrorCode::OperationInterrupted) => {
            ErrorClass::LimitExceeded.error(format_args!("A query of pg_catalog may take at most {MAX_TIME:?}."))
        }
        rusqlite::Error::SqlInputError { msg, .. } => unanswerable(msg),
        other => unanswerable(other),
    }
}

fn unanswerable(cause: impl std::fmt::Display) -> Error {
    ErrorClass::UnsupportedStatement
        .error(format_args!("pg_catalog cannot answer this, and does not join with other tables: {cause}"))
}

/// A list is JSON.
fn parameter(value: &ArrayRef) -> Result<Value> {
    let one = |text: Option<String>, of: &DataType| match text {
        Some(text) if *of == DataType::Boolean => serde_json::Value::from(i64::from(text == "true")),
        Some(text) if let Some(number) = text.parse::<i64>().ok().filter(|_| of.is_integer()) => number.into(),
        other => other.into(),
    };
    Ok(match value.as_list_opt::<i32>() {
        Some(list) => Value::Text(
            cells(list.values())?
                .into_iter()
                .map(|item| one(item, list.values().data_type()))
                .collect::<serde_json::Value>()
                .to_string(),
        ),
        None => match one(cells(value)?.pop().flatten(), value.data_type()) {
            serde_json::Value::String(text) => Value::Text(text),
            other => other.as_i64().into(),
        },
    })
}

fn column(sort: Sort, values: Vec<Value>) -> ArrayRef {
    let texts = values.into_iter().map(|value| match value {
        Value::Null | Value::Blob(_) => None,
        Value::Integer(number) => Some(number.to_string()),
        Value::Real(number) => Some(number.to_string()),
        Value::Text(text) => Some(text),
    });
    match sort {
        Sort::Flag => Arc::new(texts.map(|text| Some(text? != "0")).collect::<BooleanArray>()),
        Sort::Number => Arc::new(texts.map(|text| text?.parse().ok()).collect::<Int64Array>()),
        Sort::Text => Arc::new(texts.collect::<StringArray>()),
    }
}

fn fill(connection: &Connection, user: &str, entries: &[Entry]) -> rusqlite::Result<()> {
    let run = |sql: &str, values: &[&dyn rusqlite::ToSql]| connection.prepare_cached(sql)?.execute(values).map(drop);
    let role = |name: &str| {
        let sql = "INSERT INTO pg_roles (rolname) VALUES (?1) ON CONFLICT DO UPDATE SET rolname = ?1 RETURNING oid";
        connection.prepare_cached(sql)?.query_row([name], |row| row.get::<_, i64>(0))
    };
    let comment = |oid: i64, column: i64, class: i64, text: &Option<String>| {
        text.iter().try_for_each(|text| {
            run("INSERT INTO pg_description VALUES (?, ?, ?, ?)", params![oid, column, class, text])
        })
    };
    let mut schemas = std::collections::HashMap::new();
    role(user)?;
    for entry in entries {
        let (oid, name, owner) = (FIRST_OID + entry.id, entry.name.last(), role(&entry.owner)?);
        let class = match entry.kind {
            Kind::Catalog => {
                run("INSERT INTO pg_database (oid, datname, datdba) VALUES (?, ?, ?)", params![oid, name, owner])
                    .map(|()| 1262)
            }
            Kind::Schema => {
                schemas.insert(name, oid);
                run("INSERT INTO pg_namespace VALUES (?, ?, ?, NULL)", params![oid, name, owner]).map(|()| 2615)
            }
            kind => {
                let letter = match kind {
                    Kind::View => "v",
                    Kind::MaterializedView => "m",
                    _ => "r",
                };
                let sql = "INSERT INTO pg_class (oid, relname, relnamespace, relkind, relowner, relnatts, _definition) VALUES (?, ?, ?, ?, ?, ?, ?)";
                run(
                    sql,
                    params![
                        oid,
                        name,
                        schemas.get(&entry.name.get(1)),
                        letter,
                        owner,
                        entry.columns.len() as i64,
                        entry.definition
                    ],
                )
                .map(|()| 1259)
            }
        }?;
        comment(oid, 0, class, &entry.comment)?;
        for (number, column) in (1..).zip(&entry.columns) {
            let data_type = arrow_type(&column.data_type).unwrap_or(DataType::Utf8);
            let sql = "INSERT INTO pg_attribute (attrelid, attnum, attname, atttypid, atttypmod, attnotnull) VALUES (?, ?, ?, ?, ?, ?)";
            run(
                sql,
                params![oid, number, column.name, pg_type(&data_type).oid(), modifier(&data_type), !column.nullable],
            )?;
            comment(oid, number, class, &column.comment)?;
        }
    }
    Ok(())
}

impl Database {
    pub(super) fn new(user: &str, entries: &[Entry]) -> Result<Self> {
        let open = || {
            let connection = Connection::open_in_memory()?;
            connection.execute_batch(concat!("PRAGMA case_sensitive_like = ON; BEGIN;", include_str!("tables.sql")))?;
            fill(&connection, user, entries)?;
            connection.execute_batch("COMMIT")?;
            connection.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
            connection.create_scalar_function("regexp", 2, FunctionFlags::SQLITE_DETERMINISTIC, |call| {
                let pattern = call.get_or_create_aux(0, |text| {
                    Ok::<_, Box<dyn std::error::Error + Send + Sync>>(
                        RegexBuilder::new(text.as_str_or_null()?.unwrap_or("$.")).size_limit(1 << 20).build()?,
                    )
                })?;
                Ok(call.get::<Option<String>>(1)?.map(|text| pattern.is_match(&text)))
            })?;
            let sql = "SELECT c.name, c.type FROM sqlite_schema t, pragma_table_info(t.name) c WHERE t.name LIKE 'pg%'";
            let sorts = connection
                .prepare(sql)?
                .query_map([], |row| Ok((row.get(0)?, Sort::declared(&row.get::<_, String>(1)?))))?
                .collect::<rusqlite::Result<_>>()?;
            Ok::<_, rusqlite::Error>(Self { connection, sorts: Sorts(sorts) })
        };
        open().map_err(internal)
    }

    pub(super) fn set_session(
        &mut self,
        [user, catalog, schema]: [&str; 3],
        settings: &[(&str, String)],
    ) -> Result<()> {
        let version = format!("PostgreSQL {SERVER_VERSION} (Lakewarden {})", env!("CARGO_PKG_VERSION"));
        let mut set = || {
            self.connection.progress_handler(0, None::<fn() -> bool>)?;
            self.connection.execute(
                "REPLACE INTO _session (rowid, _user, _catalog, _schema, _version) VALUES (1, ?, ?, ?, ?)",
                [user, catalog, schema, &version],
            )?;
            settings.iter().try_for_each(|(name, value)| {
                self.connection
                    .prepare_cached("REPLACE INTO pg_settings VALUES (?, ?)")?
                    .execute([*name, value])
                    .map(drop)
            })
        };
        set().map_err(internal)
    }

    pub(super) fn query(&mut self, tokens: Vec<Token>, parameters: &[ArrayRef]) -> Result<RecordBatch> {
        let Rewritten { sql, texts, sorts } = rewrite(tokens, parameters, self.sorts.clone())?;
        let started = Instant::now();
        self.connection.progress_handler(1_000, Some(move || started.elapsed() > MAX_TIME)).map_err(failed)?;
        let mut statement = self.connection.prepare(&sql).map_err(failed)?;
        if !statement.readonly() {
            bail!(UnsupportedStatement, "pg_catalog can only be read.");
        }
        self.connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE_BYTES).map_err(failed)?;
        let values = parameters.iter().map(parameter).chain(texts.into_iter().map(|text| Ok(text.into())));
        for (number, value) in (1..=statement.parameter_count()).zip(values) {
            statement.raw_bind_parameter(number, value?).map_err(failed)?;
        }
        let names: Vec<_> = statement.column_names().map(str::to_owned).collect();
        let (mut columns, mut rows, mut bytes) = (vec![Vec::new(); names.len()], statement.raw_query(), 0);
        while let Some(row) = rows.next().map_err(failed)? {
            for (position, column) in columns.iter_mut().enumerate() {
                let value: Value = row.get(position).map_err(failed)?;
                bytes += size_of::<Value>()
                    + row.get_ref(position).ok().and_then(|value| value.as_bytes().ok()).map_or(0, <[u8]>::len);
                column.push(value);
            }
            if bytes > MAX_RESULT_BYTES {
                bail!(LimitExceeded, "A result from pg_catalog may have at most {} MiB.", MAX_RESULT_BYTES >> 20);
            }
        }
        let columns = names
            .iter()
            .zip(sorts.of_columns(&names))
            .zip(columns)
            .map(|((name, sort), values)| (name, column(sort, values), true));
        RecordBatch::try_from_iter_with_nullable(columns).map_err(internal)
    }
}
