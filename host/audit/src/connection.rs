//! One way to run the audit's SQL on SQLite and on PostgreSQL. Parameters are written `?1`, `?2` and so on.

use lakewarden_policies::{Error, Result};
use lakewarden_postgres::{self as postgres, FromSqlOwned};
use rusqlite::types::{Assign, FromSql};
use sha2::{Digest, Sha256};

use crate::failure;

/// Five such texts fit in one entry of PostgreSQL's index.
const MAX_INDEXED_BYTES: usize = 400;

pub(crate) enum Value {
    Integer(Option<i64>),
    Boolean(bool),
    Text(String),
}

macro_rules! value_from {
    ($($type:ty => $variant:ident,)+) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )+};
}
value_from! { i64 => Integer, Option<i64> => Integer, bool => Boolean, &str => Text, String => Text, }

macro_rules! values {
    ($($value:expr),* $(,)?) => { vec![$($crate::connection::Value::from($value)),*] };
}
pub(crate) use values;

impl rusqlite::ToSql for Value {
    fn to_sql(&self, place: Assign) -> rusqlite::Result<()> {
        match self {
            Self::Integer(number) => number.to_sql(place),
            Self::Boolean(truth) => truth.to_sql(place),
            Self::Text(text) => text.to_sql(place),
        }
    }
}

fn for_postgres(values: Vec<Value>) -> Vec<postgres::Value> {
    let boxed = |value| match value {
        Value::Integer(number) => Box::new(number) as postgres::Value,
        Value::Boolean(truth) => Box::new(truth),
        Value::Text(text) => Box::new(text),
    };
    values.into_iter().map(boxed).collect()
}

pub(crate) fn postgres_failure(error: Error) -> Error {
    lakewarden_policies::ErrorClass::AuditError.error(format_args!("The audit log cannot be used. {}", error.message))
}

pub(crate) enum Row<'a> {
    Sqlite(&'a rusqlite::Row<'a>),
    Postgres(&'a postgres::Row),
}

impl Row<'_> {
    pub(crate) fn get<T: FromSql + FromSqlOwned>(&self, column: usize) -> Result<T> {
        match self {
            Self::Sqlite(row) => row.get(column).map_err(failure),
            Self::Postgres(row) => postgres::cell(row, column).map_err(postgres_failure),
        }
    }
}

/// Dropping it undoes what it has not committed.
pub(crate) enum Connection {
    Sqlite(rusqlite::Connection),
    Postgres(postgres::Connection),
}

impl Connection {
    /// Picks the spelling for this database.
    pub(crate) fn either(&self, sqlite: &'static str, postgres: &'static str) -> &'static str {
        if matches!(self, Self::Sqlite(_)) { sqlite } else { postgres }
    }

    /// What stands for a text in an indexed column.
    pub(crate) fn indexed(&self, text: &str) -> String {
        match self {
            Self::Postgres(_) if text.len() > MAX_INDEXED_BYTES || text.contains('\0') => {
                hex::encode(Sha256::digest(text))
            }
            _ => text.to_owned(),
        }
    }

    /// From now on it sees one moment of the log.
    pub(crate) fn begin_reading(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.execute_batch("BEGIN").map_err(failure),
            Self::Postgres(connection) => {
                connection.begin("BEGIN ISOLATION LEVEL REPEATABLE READ").map_err(postgres_failure)
            }
        }
    }

    /// It waits for the lock on the log.
    pub(crate) fn begin_writing(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.execute_batch("BEGIN IMMEDIATE").map_err(failure),
            Self::Postgres(connection) => {
                connection.begin("BEGIN").map_err(postgres_failure)?;
                // A process that stalls with this lock would stop every statement on every replica.
                self.execute("SET LOCAL idle_in_transaction_session_timeout = '5s'", values![])?;
                self.execute("SELECT FROM head FOR UPDATE", values![])
            }
        }
    }

    pub(crate) fn commit(&mut self) -> Result<()> {
        match self {
            Self::Sqlite(connection) => connection.execute_batch("COMMIT").map_err(failure),
            Self::Postgres(connection) => connection.commit().map_err(postgres_failure),
        }
    }

    /// Only for a transaction. Its failure may show as late as the commit.
    pub(crate) fn execute(&mut self, sql: &str, values: Vec<Value>) -> Result<()> {
        match self {
            Self::Sqlite(_) => self.rows(sql, values, |_| Ok(())).map(drop),
            Self::Postgres(connection) => {
                connection.queue(&sql.replace('?', "$"), for_postgres(values)).map_err(postgres_failure)
            }
        }
    }

    pub(crate) fn rows<T>(&mut self, sql: &str, values: Vec<Value>, read: impl Fn(Row) -> Result<T>) -> Result<Vec<T>> {
        match self {
            Self::Sqlite(connection) => {
                let mut statement = connection.prepare_cached(sql).map_err(failure)?;
                let rows = statement.query_map(rusqlite::params_from_iter(values), |row| Ok(read(Row::Sqlite(row))));
                rows.map_err(failure)?.map(|row| row.map_err(failure)?).collect()
            }
            Self::Postgres(connection) => {
                let rows = connection.rows(&sql.replace('?', "$"), for_postgres(values)).map_err(postgres_failure)?;
                rows.iter().map(|row| read(Row::Postgres(row))).collect()
            }
        }
    }
}
