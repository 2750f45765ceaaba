//! Queries and `EXPLAIN`.

use lakewarden_audit::Audited;
use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use futures::{StreamExt, TryStreamExt};
use lakewarden_dialect::SessionZone;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::*;
use lakewarden_query::{Binder, BoundPlan, bind_query, note_columns, verified_query};

use crate::context::StatementContext;
use crate::reply::{Listing, Reply};

pub(crate) const PLAN_COLUMNS: [&str; 2] = ["plan_type", "plan"];

/// A timestamp names the session's zone, so that clients show it there.
pub(crate) fn typed_as(names: Vec<Field>, types: &Schema, zone: &SessionZone) -> SchemaRef {
    let typed = |(field, actual): (Field, &FieldRef)| match (actual.data_type(), zone) {
        (DataType::Timestamp(unit, Some(_)), SessionZone::Named(zone)) if zone.parse::<Tz>().is_ok() => {
            field.with_data_type(DataType::Timestamp(*unit, Some(zone.clone())))
        }
        (other, _) => field.with_data_type(other.clone()),
    };
    Arc::new(Schema::new(names.into_iter().zip(types.fields()).map(typed).collect::<Vec<_>>()))
}

pub(crate) async fn run_query(context: &StatementContext, query: Box<Query>) -> Result<Reply> {
    let (names, verified) = verified_query(context.binder(), query).await?;
    note_columns(context.binder(), verified.plan());
    rows_of(context.binder(), names, verified, context.audit()?).await
}

pub(crate) async fn run_explain(context: &StatementContext, query: Box<Query>, analyze: bool) -> Result<Reply> {
    let binder = context.binder();
    let verified = binder.verify(bind_query(binder, query, &context.caller().security_context()).await?.0)?;
    let hides = binder.inputs()?.hides_anything;
    if analyze && hides {
        bail!(
            PolicyRestrictsOperation,
            "EXPLAIN ANALYZE reports on rows that a filter, mask or view keeps from you. Plain EXPLAIN is allowed."
        );
    }
    if analyze {
        note_columns(binder, verified.plan());
    }
    let (audited, mut listing) = (context.audit()?, Listing::new(&PLAN_COLUMNS));
    if hides {
        listing.add([&"logical_plan", &verified.logical_text(audited)?]);
    } else {
        let task = binder.planner()?.state().task_ctx();
        let [logical, physical] = verified.explain(audited, analyze.then_some(task)).await?;
        listing.add([&"logical_plan", &logical]);
        listing.add([&"physical_plan", &physical]);
    }
    listing.reply()
}

pub(crate) async fn rows_of(
    binder: &Binder,
    names: Vec<Field>,
    verified: BoundPlan,
    audited: Audited,
) -> Result<Reply> {
    let batches = verified.execute(audited).await?;
    let schema = typed_as(names, &batches.schema(), &binder.time_zone());
    let renamed = schema.clone();
    let batches = batches.map(move |batch| {
        let batch = batch?;
        let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
        let zoned = |(values, field): (&ArrayRef, &FieldRef)| {
            if field.data_type().is_temporal() { cast(values, field.data_type()) } else { Ok(values.clone()) }
        };
        let columns = batch.columns().iter().zip(renamed.fields()).map(zoned).collect::<Result<_, _>>()?;
        Ok(RecordBatch::try_new_with_options(renamed.clone(), columns, &options)?)
    });
    Ok(Reply::Rows(schema, batches.map_err(explain_error).boxed(), None))
}
