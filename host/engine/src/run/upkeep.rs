//! `TRUNCATE`, `RESTORE`, `OPTIMIZE`, `VACUUM`, and what a table's log says of it.

use std::sync::Arc;
use std::time::Duration;

use datafusion::arrow::datatypes::{Field, Schema};
use datafusion::arrow::json::ReaderBuilder;
use futures::StreamExt;
use lakewarden_interceptor::{arrow_type, explain_error};
use lakewarden_policies::*;
use serde_json::{Value, json};

use super::copy::LOADED_FILES;
use super::show::Listing;
use super::tables::restricted;
use super::{Reply, Run};
use crate::Done;
use crate::statement::{Moment, Upkeep};
use crate::storage::{Blueprint, OpenTable, Reads, Retention, VACUUM_END, VACUUM_START, Write};

impl Run {
    pub(super) async fn upkeep(&self, verdict: Verdict, task: Upkeep) -> Result<Reply> {
        let table = verdict.object();
        let open = match task {
            Upkeep::Vacuum { dry_run: true, .. } => self.open_table(table).await?,
            _ => self.open_to_write(table).await?,
        };
        open.require_writable().await?;
        // REFRESH, unlike MODIFY, comes without SELECT.
        let sees_all = self.caller.check(Privilege::Select, table)?.is_allowed()
            && !self.is_restricted(&verdict, &open, &[], &self.own_rights()).await?;
        let needs_all = match &task {
            Upkeep::Truncate => Some("TRUNCATE"),
            Upkeep::Restore(_) => Some("RESTORE"),
            Upkeep::Optimize { only, zorder } => {
                (only.len() + zorder.len() > 0).then_some("OPTIMIZE with WHERE or ZORDER BY")
            }
            Upkeep::Vacuum { hours: Some(hours), .. } if open.is_shortened_by(*hours) => {
                Some("VACUUM with a short RETAIN")
            }
            Upkeep::Vacuum { dry_run, .. } => dry_run.then_some("VACUUM DRY RUN"),
        };
        if let Some(operation) = needs_all.filter(|_| !sees_all) {
            return Err(restricted(operation, table));
        }
        // A failure can name a file, and so the values of a partition.
        let withheld = |error: Error| match error.class {
            ErrorClass::DeltaError if !sees_all => error
                .class
                .error(format_args!("The files of {table} cannot be used. Someone who sees all of it is told why.")),
            _ => error,
        };
        let notice = match task {
            Upkeep::Truncate => {
                let mut write = Write::onto(&open, Blueprint::of(&open).await?)?;
                self.decided()?;
                let removed = write.remove(None).await.map(|()| self.operation("TRUNCATE", Reads::Rows));
                write.commit(removed).await.map(|()| None)?
            }
            Upkeep::Restore(moment) => Some(self.restore(&verdict, &open, *moment).await?),
            Upkeep::Optimize { only, zorder } => {
                let mut record = self.as_found(table, &open)?.object().clone();
                let mut spelled = |name: &Name| record.column_mut(name).map(|column| column.name.clone());
                let only = only
                    .into_iter()
                    .map(|(name, test, value)| Ok((spelled(&name)?, test, value)))
                    .collect::<Result<Vec<_>>>()?;
                let zorder = zorder.iter().map(spelled).collect::<Result<_>>()?;
                self.decided()?;
                let operation = self.operation("OPTIMIZE", Reads::Nothing);
                let (removed, added) =
                    open.optimize(&only, zorder, self.engine.runtime(), operation).await.map_err(withheld)?;
                Some(format!("Rewrote {removed} file(s) as {added}."))
            }
            Upkeep::Vacuum { hours, dry_run } => {
                let period = hours.map(|hours| Duration::try_from_secs_f64(hours * 3_600.0)).transpose();
                let period = period
                    .map_err(|_| ErrorClass::InvalidArgument.error("RETAIN takes a number of hours, 0 or more."))?;
                self.decided()?;
                let retention = Retention { period, checked: self.settings.checks_retention };
                let plan = open.plan_vacuum(retention).await.map_err(withheld)?;
                if dry_run {
                    let mut listing = Listing::new(&["path"]);
                    plan.files.iter().for_each(|file| listing.add([file]));
                    return listing.reply();
                }
                let [start, end] = [VACUUM_START, VACUUM_END].map(|name| self.operation(name, Reads::Nothing));
                open.vacuum(&plan, start, end).await.map_err(withheld)?;
                Some(format!("Removed {} file(s).", plan.files.len()))
            }
        };
        Ok(Reply::Done(Done { notice: notice.filter(|_| sees_all), ..Done::default() }))
    }

    async fn restore(&self, verdict: &Verdict, open: &OpenTable, moment: Moment) -> Result<String> {
        let earlier = self.earlier_version(verdict, open, moment, &self.own_rights()).await?;
        if earlier.version() == open.version() {
            return Ok(format!("The table is at version {} already.", open.version()));
        }
        open.require_restorable(&earlier).await?;
        // The columns come back too, and every policy must still fit them.
        let table = self.as_found(verdict.object(), open)?;
        let mut restored = table.object().clone();
        restored.columns = self.carry_over(&table, earlier.columns())?;
        self.refuse_undoing_files(&table, &restored)?;
        self.check_attachments(&table.with(restored)).await?;
        self.inherit_before_commit(&table, &table, &self.superseded_of(&table)?)?;
        self.decided()?;
        open.restore(&earlier, &[LOADED_FILES], self.operation("RESTORE", Reads::AllRows)).await?;

        let (writing, table) = self.record_to_update(table.id).await?;
        let (mut record, columns) = (table.object().clone(), earlier.columns());
        record.columns.retain(|kept| kept.mask.is_some() || columns.iter().any(|column| column.name == kept.name));
        record.properties = earlier.properties();
        if let Details::Table(details) = &mut record.details {
            let fits = |key: &Key, name: &Name| {
                columns.iter().any(|column| name.is(&column.name) && (key.references.is_some() || !column.nullable))
            };
            details.keys.retain(|key| key.columns.iter().all(|name| fits(key, name)));
        }
        writing.keep_record(&record)?;
        Ok(format!("Restored version {} as version {}.", earlier.version(), open.version() + 1))
    }

    pub(super) async fn history(&self, verdict: &Verdict, limit: Option<usize>) -> Result<Reply> {
        let open = self.open_unrestricted(verdict, "DESCRIBE HISTORY", &self.own_rights()).await?;
        self.decided()?;
        let texts = |map: Value| {
            let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            map.as_object().map(|map| {
                map.iter().map(|(key, value)| (key.clone(), text(value))).collect::<std::collections::BTreeMap<_, _>>()
            })
        };
        let rows = open.history(limit.unwrap_or(usize::MAX)).await?.into_iter().map(|(version, time, info)| {
            json!({
                "version": version,
                "timestamp": time.to_rfc3339(),
                "userName": info.user_name,
                "operation": info.operation,
                "operationParameters": texts(json!(info.operation_parameters)),
                "readVersion": info.read_version,
                "isBlindAppend": info.is_blind_append,
                "operationMetrics": texts(json!(info.info.get("operationMetrics"))),
                "userMetadata": info.user_metadata,
                "engineInfo": info.engine_info,
            })
        });
        let columns = "version bigint; timestamp timestamp; userName string; operation string; operationParameters map<string,string>; \
                       readVersion bigint; isBlindAppend boolean; operationMetrics map<string,string>; userMetadata string; engineInfo string";
        typed_reply(columns, &rows.collect::<Vec<_>>())
    }

    pub(super) async fn detail(&self, verdict: &Verdict) -> Result<Reply> {
        let open = self.open_unrestricted(verdict, "DESCRIBE DETAIL", &self.own_rights()).await?;
        self.decided()?;
        let (mut row, table) = (open.detail().await?, verdict.object());
        if let Value::Object(row) = &mut row {
            row.extend([
                ("name".to_owned(), json!(table.full_name().to_string())),
                ("description".to_owned(), json!(table.comment)),
            ]);
        }
        let columns = "format string; id string; name string; description string; location string; createdAt timestamp; lastModified timestamp; \
                       partitionColumns array<string>; numFiles bigint; sizeInBytes bigint; properties map<string,string>; \
                       minReaderVersion int; minWriterVersion int; tableFeatures array<string>";
        typed_reply(columns, &[row])
    }
}

/// A small result. `columns` holds each name and type, separated by `;`.
pub(super) fn typed_reply(columns: &str, rows: &[Value]) -> Result<Reply> {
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
