//! A test's query, on the rows that the test gives.

use std::sync::Arc;

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::json::ReaderBuilder;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::catalog::TableProvider;
use datafusion::datasource::MemTable;
use futures::TryStreamExt;
use lakewarden_interceptor::explain_error;
use lakewarden_policies::*;
use lakewarden_policy_files::{Answer, Given};

use crate::run::attach::arrow_schema;
use crate::run::{Reply, Run};
use crate::statement::{Statement, parse};

const MAX_ROWS: usize = 10_000;

/// A table that holds only the rows given for it. Columns that a row leaves out are NULL.
pub(in crate::run) fn stand_in(table: &Securable, given: &Given) -> Result<Arc<dyn TableProvider>> {
    let fields = arrow_schema(&table.columns)?.fields;
    let schema =
        Arc::new(Schema::new(fields.iter().map(|field| (**field).clone().with_nullable(true)).collect::<Vec<_>>()));
    let decode = |rows: &Vec<serde_json::Value>| {
        let reader = ReaderBuilder::new(schema.clone()).with_coerce_primitive(true).with_strict_mode(true);
        let mut decoder = reader.with_batch_size(rows.len()).build_decoder()?;
        decoder.serialize(rows).and_then(|()| decoder.flush())
    };
    let batch = given.get(&table.id).map(decode).transpose().map_err(|error| {
        ErrorClass::InvalidArgument.error(format_args!("The rows given for {table} do not fit its columns: {error}"))
    })?;
    Ok(Arc::new(MemTable::try_new(schema.clone(), vec![batch.flatten().into_iter().collect()]).map_err(explain_error)?))
}

impl Run {
    pub(super) async fn answer(&self, query: &str) -> Result<Answer> {
        let Statement::Query(query) = parse(query)?.0 else {
            bail!(UnsupportedStatement, "A test runs a query, and no other statement.")
        };
        let mut answer = Answer { rows: Vec::new(), ordered: query.order_by.is_some() };
        if let Reply::Rows(_, mut batches, _) = self.query(query).await? {
            while let Some(batch) = batches.try_next().await? {
                if answer.rows.len() + batch.num_rows() > MAX_ROWS {
                    bail!(LimitExceeded, "A test's query may give at most {MAX_ROWS} rows.");
                }
                for row in 0..batch.num_rows() {
                    answer.rows.push(cells(&batch, row).map_err(|error| explain_error(error.into()))?);
                }
            }
        }
        Ok(answer)
    }
}

fn cells(batch: &RecordBatch, row: usize) -> Result<Vec<Option<String>>, ArrowError> {
    let is_valid = |column: &dyn Array| column.logical_nulls().is_none_or(|nulls| nulls.is_valid(row));
    batch
        .columns()
        .iter()
        .map(|column| is_valid(column).then(|| array_value_to_string(column, row)).transpose())
        .collect()
}
