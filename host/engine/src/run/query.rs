//! Queries and `EXPLAIN`.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::arrow::array::{RecordBatch, RecordBatchOptions};
use datafusion::arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::execute_stream;
use futures::{StreamExt, TryStreamExt};
use lakewarden_interceptor::{Verified, explain_error, output_name};
use lakewarden_policies::sql::ast::{Query, VisitMut, visit_expressions_mut};
use lakewarden_policies::*;

use super::read::{Rights, Sources};
use super::show::Listing;
use super::{Reply, Run};
use crate::statement::{Impact, Spellings, Statement, parse};

const PLAN_COLUMNS: [&str; 2] = ["plan_type", "plan"];

fn columns<const N: usize>(names: &[&'static str; N]) -> Result<SchemaRef> {
    Ok(Listing::new(names).reply()?.schema())
}

fn typed_as(names: Vec<Field>, types: &Schema) -> SchemaRef {
    let typed = |(field, actual): (Field, &FieldRef)| field.with_data_type(actual.data_type().clone());
    Arc::new(Schema::new(names.into_iter().zip(types.fields()).map(typed).collect::<Vec<_>>()))
}

impl Run {
    pub(super) async fn plan(&self, mut query: Box<Query>, rights: &Rights) -> Result<(LogicalPlan, Sources)> {
        let sources = self.sources_of(&mut query, rights).await?;
        Ok((self.gate().planner().query(query, &sources.names)?, sources))
    }

    /// A plan's columns, named in the case that they were declared or aliased with.
    pub(super) fn output_fields(&self, plan: &Schema) -> Vec<Field> {
        self.output_fields_with(plan, &self.spellings)
    }

    pub(super) fn output_fields_with(&self, plan: &Schema, written: &Spellings) -> Vec<Field> {
        let opened = self.opened();
        let fields = plan.fields().iter().map(|field| {
            let name = output_name(field.name());
            let spellings = [&written.aliases, &opened.column_spellings, &written.words];
            let spelled = spellings.into_iter().find_map(|spellings| spellings.get(name));
            Field::new(spelled.map_or(name, String::as_str), field.data_type().clone(), true)
        });
        fields.collect()
    }

    pub(super) async fn verified(&self, query: Box<Query>) -> Result<(Vec<Field>, Verified)> {
        let (plan, _) = self.plan(query, &self.own_rights()).await?;
        Ok((self.output_fields(plan.schema().as_arrow()), self.gate().verify(plan)?))
    }

    pub(crate) async fn columns_of(mut self, text: String) -> Result<SchemaRef> {
        let (mut statement, spellings) = parse(&text)?;
        self.spellings = spellings;
        let impact = statement.impact(&self.settings.prepared)?;
        if let Statement::Execute { name, arguments } = statement {
            statement = self.bind_prepared(&name, arguments)?;
        }
        match statement {
            Statement::Query(query) => {
                let (names, verified) = self.use_kept_tables()?.verified(query).await?;
                Ok(typed_as(names, &verified.physical().await?.schema()))
            }
            Statement::Explain { .. } => columns(&PLAN_COLUMNS),
            Statement::CreateToken(_) => columns(&super::tokens::REPORT),
            Statement::Sharing(statement) if statement.gives_a_link() => columns(&super::sharing::LINK_REPORT),
            Statement::Purge { .. } => columns(&super::undrop::REPORT),
            Statement::Sync { .. } => columns(&super::sync::REPORT),
            Statement::ValidateLocation(_) | Statement::ValidateCredential { .. } => {
                columns(&super::credentials::REPORT)
            }
            other if impact == Impact::Reads => Ok(self.dispatch(other).await?.schema()),
            _ => Ok(Schema::empty().into()),
        }
    }

    pub(super) async fn query(&self, query: Box<Query>) -> Result<Reply> {
        let (names, verified) = self.verified(query).await?;
        self.note_columns(verified.plan());
        self.rows_of(names, verified).await
    }

    pub(super) async fn rows_of(&self, names: Vec<Field>, verified: Verified) -> Result<Reply> {
        self.decided()?;
        let batches = verified.execute().await?;
        let schema = typed_as(names, &batches.schema());
        let renamed = schema.clone();
        let batches = batches.map(move |batch| {
            let batch = batch?;
            let options =
                RecordBatchOptions::new().with_row_count(Some(batch.num_rows())).with_match_field_names(false);
            Ok(RecordBatch::try_new_with_options(renamed.clone(), batch.columns().to_vec(), &options)?)
        });
        Ok(Reply::Rows(schema, batches.map_err(explain_error).boxed(), None))
    }

    pub(super) async fn explain(&self, query: Box<Query>, analyze: bool) -> Result<Reply> {
        let verified = self.gate().verify(self.plan(query, &self.own_rights()).await?.0)?;
        let hides = self.gate().hides_anything();
        if analyze && hides {
            bail!(
                PolicyRestrictsOperation,
                "EXPLAIN ANALYZE reports on rows that a filter, mask or view keeps from you. Plain EXPLAIN is allowed."
            );
        }
        if analyze {
            self.note_columns(verified.plan());
        }
        self.decided()?;
        let mut listing = Listing::new(&PLAN_COLUMNS);
        if hides {
            listing.add([&"logical_plan", &verified.optimized()?.display_indent()]);
        } else {
            let (logical, physical) = verified.explained().await?;
            listing.add([&"logical_plan", &logical.display_indent()]);
            let mut shown = DisplayableExecutionPlan::new(physical.as_ref());
            let task = self.gate().planner().state().task_ctx();
            if analyze {
                let batches = execute_stream(physical.clone(), task).map_err(explain_error)?;
                batches.try_for_each(|_| futures::future::ok(())).await.map_err(explain_error)?;
                shown = DisplayableExecutionPlan::with_metrics(physical.as_ref());
            }
            listing.add([&"physical_plan", &shown.indent(true)]);
        }
        listing.reply()
    }
}

pub(super) fn fold_current_schema(tree: &mut impl VisitMut, schema: &FullName) {
    let _ = visit_expressions_mut(tree, |expr| {
        let part = match sql::as_plain_call(expr) {
            Some(("current_catalog", arguments)) if arguments.is_empty() => schema.0.first(),
            Some(("current_schema" | "current_database", arguments)) if arguments.is_empty() => schema.0.last(),
            _ => None,
        };
        if let Some(part) = part {
            *expr = sql::string(part.as_str());
        }
        ControlFlow::<Infallible>::Continue(())
    });
}
