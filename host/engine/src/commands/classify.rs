//! `CLASSIFY`: samples columns as the caller, and tags those that hold personal data.

use datafusion::arrow::array::RecordBatch;
use futures::TryStreamExt;
use lakewarden_catalog::{Caller, authorize_change, class_of, right};
use lakewarden_functions::errors::explain_error;
use lakewarden_metastore::outdated;
use lakewarden_policies::*;
use lakewarden_query::{Binder, BoundPlan, current_record, from_template, note_columns, verified_query};
use lakewarden_sql::{Change, Target};
use lakewarden_storage::cells;

use crate::commands::alter::alter;
use crate::context::StatementContext;
use crate::reply::{Listing, Reply};

pub(crate) const CLASSIFY_COLUMNS: [&str; 5] = ["table_name", "column_name", "tag_name", "percent", "status"];

const SAMPLE_ROWS: usize = 2_000;
/// No class has longer values, so the sample stays small.
const SAMPLE_CHARS: usize = 256;

fn target_of(table: &Securable) -> Target {
    Target { kind: Kind::Table, name: table.full_name().clone() }
}

fn tagging(column: Option<Name>, tag: Option<Name>) -> Change {
    Change::Tags { column, tags: tag.map(|tag| (tag, Some(String::new()))).into_iter().collect() }
}

/// Whether the caller may read the table, and unless it is a dry run, tag it.
fn may_classify(caller: &Caller, table: &Securable, dry_run: bool) -> Result<bool> {
    let may = |privilege| caller.decider().check(privilege, table).map(|verdict| verdict.is_allowed());
    Ok(may(Privilege::Select)? && (dry_run || may(Privilege::ApplyTag)? || may(Privilege::Manage)?))
}

/// The columns that could hold a class and are not masked for the caller, with the query for their sample.
async fn sample_of(binder: &Binder, table: &Securable) -> Result<Option<(Vec<Column>, BoundPlan)>> {
    let (caller, table) = (binder.caller(), current_record(binder, table).await?);
    let decision = caller.decider().decide(Privilege::Select, &table)?;
    let hides = |mask: &&Mask| !caller.decider().is_spared(&table, &mask.with, Some(&mask.column));
    let masked: Vec<_> = decision.restrictions().masks.iter().filter(hides).map(|mask| &mask.column).collect();
    let mut columns = table.columns.clone();
    columns.retain(|column| {
        ["string", "bigint"].contains(&column.data_type.as_str()) && !masked.iter().any(|name| name.is(&column.name))
    });
    if columns.is_empty() {
        return Ok(None);
    }
    let value = |(position, column): (usize, &Column)| {
        format!("left(CAST({} AS STRING), {SAMPLE_CHARS}) AS c{position}", sql::backticked(&column.name))
    };
    let values: Vec<_> = columns.iter().enumerate().map(value).collect();
    let name: Vec<_> = table.full_name().0.iter().map(|part| sql::backticked(part.as_str())).collect();
    let query = format!("SELECT {} FROM {} LIMIT {SAMPLE_ROWS}", values.join(", "), name.join("."));
    let (_, plan) = verified_query(binder, from_template(&query, &[])?).await?;
    note_columns(binder, plan.plan());
    Ok(Some((columns, plan)))
}

pub(crate) async fn classify(context: &StatementContext, scope: &Target, dry_run: bool) -> Result<Reply> {
    let (caller, mut listing, mut samples) = (context.caller(), Listing::new(&CLASSIFY_COLUMNS), Vec::new());
    let scope = caller.visible(scope)?;
    if !scope.kind().stores_rows() && !matches!(scope.kind(), Kind::Catalog | Kind::Schema) {
        bail!(InvalidArgument, "CLASSIFY takes a table, a schema or a catalog, and not the {scope}.");
    }
    for table in context.store().subtree(&scope)?.into_iter().filter(|object| object.kind().stores_rows()) {
        if table.id == scope.id || may_classify(caller, &table, dry_run)? {
            caller.authorize_on::<right::Read>(&table)?;
            (!dry_run).then(|| authorize_change(caller, &target_of(&table), &tagging(None, None))).transpose()?;
            samples.extend(sample_of(context.binder(), &table).await?.map(|sample| (table, sample)));
        } else if caller.is_visible(&table)? {
            listing.add([table.full_name(), &"", &"", &"", &"NOT_PERMITTED"]);
        }
    }
    let (audited, mut found) = (context.audit()?, Vec::new());
    for (table, (columns, plan)) in samples {
        let batches: Vec<RecordBatch> = plan.execute(audited).await?.try_collect().await.map_err(explain_error)?;
        for (position, column) in columns.iter().enumerate() {
            let values = batches.iter().map(|batch| cells(batch.column(position))).collect::<Result<Vec<_>>>()?;
            let values: Vec<_> = values.into_iter().flatten().flatten().collect();
            let Some((tag, percent)) = class_of(&column.name, &values) else { continue };
            let is_new = !column.tags.contains_key(&Name::new(tag)?);
            let status = if !is_new {
                "ALREADY_TAGGED"
            } else if dry_run {
                "DRY_RUN"
            } else {
                "TAGGED"
            };
            listing.add([table.full_name(), &column.name, &tag, &percent, &status]);
            if is_new && !dry_run {
                found.push((table.clone(), tagging(Some(Name::new(&column.name)?), Some(Name::new(tag)?))));
            }
        }
    }
    if !found.is_empty() {
        let writing = context.for_writing()?;
        context.require_same_decisions_in(&writing)?;
        for (table, change) in found {
            let table = authorize_change(writing.caller(), &target_of(&table), &change)?;
            alter(writing.binder(), &table, change)
                .await?
                .notice
                .into_iter()
                .for_each(|notice| caller.notice_first(notice));
        }
        writing.try_lock()?.then_some(()).ok_or_else(outdated)?;
        writing.commit(audited)?;
    }
    listing.reply()
}
