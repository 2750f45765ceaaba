//! What a command gives: rows, or word that it is done.

use std::fmt::Display;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::arrow::json::ReaderBuilder;
use futures::StreamExt;
use futures::stream::BoxStream;
use lakewarden_catalog::Done;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::*;
use lakewarden_sql::arrow_type;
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
        let batch = RecordBatch::try_from_iter_with_nullable(columns).map_err(|error| explain_error(error.into()))?;
        Ok(Reply::Rows(batch.schema(), futures::stream::iter([Ok(batch)]).boxed(), None))
    }
}

/// A small result. `columns` holds each name and type, separated by `;`.
pub(crate) fn typed_reply(columns: &str, rows: &[Value]) -> Result<Reply> {
    let field = |(name, data_type)| Ok(Field::new(name, arrow_type(data_type)?, true));
    let fields =
        columns.split("; ").filter_map(|column| column.split_once(' ')).map(field).collect::<Result<Vec<_>>>()?;
    let schema = Arc::new(Schema::new(fields));
    let decoder = ReaderBuilder::new(schema.clone()).with_batch_size(rows.len().max(1)).build_decoder();
    let batch = decoder.and_then(|mut decoder| decoder.serialize(rows).and_then(|()| decoder.flush()));
    Ok(Reply::Rows(
        schema,
        futures::stream::iter(batch.map_err(|error| explain_error(error.into()))?.map(Ok)).boxed(),
        None,
    ))
}
