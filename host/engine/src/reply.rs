//! What a command gives: rows, or word that it is done.

use lakewarden_query::typed_rows;
use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use futures::StreamExt;
use futures::stream::BoxStream;
use lakewarden_catalog::Done;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::*;
use serde_json::Value;

pub(crate) enum Reply {
    /// With a notice.
    Rows(SchemaRef, BoxStream<'static, Result<RecordBatch>>, Option<String>),
    Done(Done),
}

impl Reply {
    pub(crate) fn schema(&self) -> SchemaRef {
        match self {
            Self::Rows(schema, ..) => schema.clone(),
            Self::Done(_) => Schema::empty().into(),
        }
    }
}

/// A small result made of text. An empty cell is NULL.
pub(crate) struct Listing<const N: usize> {
    pub(crate) columns: [&'static str; N],
    pub(crate) rows: Vec<[String; N]>,
}

impl<const N: usize> Listing<N> {
    pub(crate) fn new(columns: &[&'static str; N]) -> Self {
        Self { columns: *columns, rows: Vec::new() }
    }

    pub(crate) fn add(&mut self, row: [&dyn Display; N]) {
        self.rows.push(row.map(ToString::to_string));
    }

    pub(crate) fn reply(self) -> Result<Reply> {
        let columns = self.columns.iter().enumerate().map(|(position, name)| {
            let cells = self.rows.iter().map(|row| row.get(position).filter(|cell| !cell.is_empty()));
            let array: ArrayRef = match *name {
                "isTemporary" => Arc::new(cells.map(|cell| cell.map(|cell| cell == "true")).collect::<BooleanArray>()),
                _ => Arc::new(cells.collect::<StringArray>()),
            };
            (name, array, true)
        });
        RecordBatch::try_from_iter_with_nullable(columns).map(Reply::from).map_err(|error| explain_error(error.into()))
    }
}

impl From<RecordBatch> for Reply {
    fn from(rows: RecordBatch) -> Self {
        Self::Rows(rows.schema(), futures::stream::iter([Ok(rows)]).boxed(), None)
    }
}

pub(crate) fn typed_reply(columns: &str, rows: &[Value]) -> Result<Reply> {
    typed_rows(columns, rows).map(Reply::from)
}
