//! A test's query, on the rows that the test gives.

use datafusion::arrow::array::{Array, RecordBatch};
use datafusion::arrow::error::ArrowError;
use datafusion::arrow::util::display::array_value_to_string;
use futures::TryStreamExt;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::*;
use lakewarden_policy_files::Answer;
use lakewarden_query::{Binder, verified_query};
use lakewarden_sql::{Statement, parse};

use crate::commands::query::rows_of;
use crate::reply::Reply;

const MAX_ROWS: usize = 10_000;

pub(crate) async fn answer_test(binder: &Binder, query: &str) -> Result<Answer> {
    let Statement::Query(query) = parse(query)?.0 else {
        bail!(UnsupportedStatement, "A test runs a query, and no other statement.")
    };
    let mut answer = Answer { rows: Vec::new(), ordered: query.order_by.is_some() };
    let (columns, plan) = verified_query(binder, query).await?;
    if let Reply::Rows(_, mut batches, _) =
        rows_of(binder, columns, plan, binder.caller().recorder().allowed()?).await?
    {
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

fn cells(batch: &RecordBatch, row: usize) -> Result<Vec<Option<String>>, ArrowError> {
    let is_valid = |column: &dyn Array| column.logical_nulls().is_none_or(|nulls| nulls.is_valid(row));
    batch
        .columns()
        .iter()
        .map(|column| is_valid(column).then(|| array_value_to_string(column, row)).transpose())
        .collect()
}
