//! Runs a statement: in the engine, in `pg_catalog`, or here if it is about settings or transactions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::array::{ArrayRef, AsArray, NullArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::SchemaRef;
use futures::StreamExt;
use futures::stream::BoxStream;
use lakewarden_engine::{Impact, Outcome as Ran, Parameter, Session};
use lakewarden_policies::Result;
use pgwire::api::Type;

use super::catalog::Catalog;
use super::dialect::Sql;
use super::settings::{ISOLATION, READ_ONLY, REPEATABLE_READ, Saved};
use super::spelling::starts_with_date;
use super::transaction::Transaction;
use super::values;
use super::wire::{Fault, Outcome};
use crate::errors::internal;

pub(super) enum Answer {
    Rows { schema: SchemaRef, notice: Option<String>, batches: BoxStream<'static, Result<RecordBatch>> },
    Done { tag: String, notice: Option<String> },
}

pub(super) enum Foreseen {
    OnlyReads,
    /// It may write, and then gives these columns.
    Reports(SchemaRef),
    NoRows,
}

impl Answer {
    pub(super) fn done(tag: &str) -> Self {
        Self::Done { tag: tag.to_owned(), notice: None }
    }

    fn batch(batch: RecordBatch) -> Self {
        Self::Rows { schema: batch.schema(), notice: None, batches: futures::stream::iter([Ok(batch)]).boxed() }
    }
}

pub(super) struct Client {
    pub(super) session: Session,
    pub(super) settings: HashMap<&'static str, String>,
    /// What `RESET ALL` goes back to.
    pub(super) at_start: Saved,
    pub(super) time_limit: Duration,
    catalog: Catalog,
    pub(super) transaction: Option<Transaction>,
}

enum Route<'a> {
    Engine,
    Catalog,
    Show(&'a str),
    /// `None` is its default.
    Set(&'a str, Option<String>),
    Reset,
    Transaction,
}

fn route<'a>(sql: &Sql, words: &[&'a str]) -> Route<'a> {
    let setting = |words: &[&'a str]| match *words {
        ["time", "zone", value] => Route::Set("timezone", Some(value.to_owned())),
        [name, "=" | "to", "default"] if Client::has_setting(name) => Route::Set(name, None),
        [name, "=" | "to", ref value @ ..] if Client::has_setting(name) => Route::Set(name, Some(value.concat())),
        ["characteristics", .., "level", "repeatable", "read"] => {
            Route::Set(ISOLATION, Some(REPEATABLE_READ.to_owned()))
        }
        ["characteristics", .., "level", "read", "committed" | "uncommitted"] => Route::Set(ISOLATION, None),
        ["characteristics", .., "read", mode] if ["only", "write"].contains(&mode) => {
            Route::Set(READ_ONLY, Some((mode == "only").to_string()))
        }
        ["transaction" | "characteristics", ..] => Route::Transaction,
        _ => Route::Engine,
    };
    match *words {
        _ if sql.for_catalog.is_some() => Route::Catalog,
        ["show", "transaction", "isolation", "level"] => Route::Show("transaction_isolation"),
        ["show", "time", "zone"] => Route::Show("timezone"),
        ["show", name] if Client::has_setting(name) => Route::Show(name),
        ["set", "session" | "local", ref rest @ ..] | ["set", ref rest @ ..] => setting(rest),
        ["reset" | "discard", "all"] | ["discard", "temp" | "temporary"] => Route::Reset,
        ["reset", name] if Client::has_setting(name) => Route::Set(name, None),
        ["begin" | "commit" | "end" | "rollback" | "abort" | "savepoint" | "release", ..]
        | ["start", "transaction", ..] => Route::Transaction,
        _ => Route::Engine,
    }
}

fn bound(sql: &Sql, parameters: &[ArrayRef]) -> Result<String> {
    let used = parameters.iter().take(sql.template.parameter_count());
    let is_query = ["select", "with", "values", "(", "insert", "update", "delete", "merge", "explain"];
    let is_query = sql.words().first().is_some_and(|word| is_query.contains(word));
    // Drivers send dates and timestamps as text without a type.
    let spelled = |value: &ArrayRef| match value.as_string_opt::<i32>().and_then(|texts| texts.iter().next()?) {
        Some(text) if is_query && starts_with_date(text) => Ok(Parameter::untyped(text)),
        _ => Parameter::new(value, 0),
    };
    sql.template.bind(&used.map(spelled).collect::<Result<Vec<_>>>()?)
}

fn tag(words: &[&str], rows: u64) -> String {
    match *words {
        ["insert", ..] => format!("INSERT 0 {rows}"),
        [verb @ ("update" | "delete" | "merge" | "copy"), ..] => format!("{verb} {rows}"),
        [verb @ "create", "or", "replace", kind, ..] | [verb @ ("create" | "drop" | "alter"), kind, ..] => {
            format!("{verb} {kind}")
        }
        ["deallocate", .., "all"] => "DEALLOCATE ALL".to_owned(),
        _ => words.first().copied().unwrap_or_default().to_owned(),
    }
    .to_uppercase()
}

impl Client {
    pub(super) fn new(session: Session, time_limit: Duration) -> Self {
        Self {
            session: session.for_postgres(),
            settings: HashMap::new(),
            at_start: Saved::default(),
            time_limit,
            catalog: Catalog::default(),
            transaction: None,
        }
    }

    pub(super) async fn foresee(&self, sql: &Sql, parameters: &[ArrayRef]) -> Result<Foreseen> {
        Ok(match route(sql, &sql.words()) {
            Route::Engine if !matches!(sql.words().first(), Some(&("select" | "with"))) => {
                let text = bound(sql, parameters)?;
                match self.session.impact(&text).await {
                    Ok(Impact::Reads) => Foreseen::OnlyReads,
                    Ok(Impact::WritesAndReports) => Foreseen::Reports(self.session.describe(&text).await?),
                    // If it cannot be read, running it says why.
                    _ => Foreseen::NoRows,
                }
            }
            Route::Engine | Route::Catalog | Route::Show(_) => Foreseen::OnlyReads,
            _ => Foreseen::NoRows,
        })
    }

    /// It changes nothing.
    pub(super) async fn columns(&mut self, sql: &Sql, types: &[Type]) -> Outcome<Option<SchemaRef>> {
        match route(sql, &sql.words()) {
            Route::Engine => {
                let nulls: Vec<_> = types.iter().take(sql.template.parameter_count()).map(values::null_of).collect();
                let text = sql.template.bind(&nulls)?;
                if !matches!(self.session.impact(&text).await?, Impact::Reads | Impact::WritesAndReports) {
                    return Ok(None);
                }
                // A parameter without a type may be no text, as in `LIMIT $1`.
                match self.session.describe(&text).await {
                    Err(_) if !nulls.is_empty() => Ok(Some(self.session.describe(&sql.template.bind_nulls()?).await?)),
                    columns => Ok(Some(columns?)),
                }
            }
            Route::Catalog | Route::Show(_) => {
                match self.run(sql, &vec![Arc::new(NullArray::new(1)) as _; types.len()]).await? {
                    Answer::Rows { schema, .. } => Ok(Some(schema)),
                    Answer::Done { .. } => Ok(None),
                }
            }
            _ => Ok(None),
        }
    }

    pub(super) async fn run(&mut self, sql: &Sql, parameters: &[ArrayRef]) -> Outcome<Answer> {
        let words = sql.words();
        let route = route(sql, &words);
        if self.has_failed() && !matches!(words.first(), Some(&("rollback" | "abort" | "commit" | "end"))) {
            return Err(Fault::Statement(
                "25P02",
                "A statement of this transaction has failed. Nothing runs until ROLLBACK.".to_owned(),
            ));
        }
        if !matches!(route, Route::Engine) {
            // So that a pool's test of the connection notices a revoked token.
            self.session.check()?;
        }
        Ok(match route {
            Route::Engine => return self.in_engine(&bound(sql, parameters)?, &words).await,
            Route::Transaction => return self.control_transaction(&words).await,
            Route::Catalog => {
                let (query, settings) = (sql.for_catalog.clone().unwrap_or_default(), self.all_settings());
                Answer::batch(self.catalog.answer(&self.session, settings, query, parameters).await?)
            }
            Route::Show(name) => {
                let value: ArrayRef = Arc::new(StringArray::from(vec![self.setting(name)]));
                Answer::batch(RecordBatch::try_from_iter([(name, value)]).map_err(internal)?)
            }
            Route::Set(name, value) => {
                let (before, is_local) = (self.saved(), words.get(1) == Some(&"local"));
                self.set(name, value.as_deref())?;
                match &mut self.transaction {
                    Some(transaction) if is_local => {
                        transaction.before_local = transaction.before_local.take().or(Some(before))
                    }
                    None if is_local => self.restore(before)?,
                    _ => {}
                }
                Answer::done(&tag(&words, 0))
            }
            Route::Reset => {
                if words.get(1) == Some(&"all") {
                    self.restore(self.at_start.clone())?;
                }
                if words == ["discard", "all"] {
                    drop(self.session.sql("DEALLOCATE ALL").await?);
                }
                if words.first() == Some(&"discard") {
                    self.session.discard_temporary();
                }
                Answer::done(&words.join(" ").to_uppercase())
            }
        })
    }

    async fn in_engine(&mut self, text: &str, words: &[&str]) -> Outcome<Answer> {
        if self.mode().read_only
            && !matches!(words.first(), Some(&("select" | "with")))
            && matches!(self.session.impact(text).await, Ok(Impact::Writes | Impact::WritesAndReports))
        {
            return Err(Fault::Statement("25006", "This transaction is read-only.".to_owned()));
        }
        Ok(match self.session.sql(text).await? {
            Ran::Rows(rows) => {
                Answer::Rows { schema: rows.schema(), notice: rows.notice().map(str::to_owned), batches: rows.boxed() }
            }
            Ran::Done(done) => {
                Answer::Done { tag: tag(words, done.rows_written.unwrap_or_default()), notice: done.notice }
            }
        })
    }
}
