//! A recipient's governed rows, in temporary files that are reused while nothing that they rest on has changed.

use std::fs::File;
use std::path::Path;
use std::time::{Duration, SystemTime};

use datafusion::logical_expr::LogicalPlan;
use lakewarden_metastore::digest;
use lakewarden_policies::*;
use lakewarden_query::{Binder, note_columns};
use lakewarden_sql::{InsertColumns, sql_type};
use lakewarden_storage::{DeltaFolder, Folder, Layout, Reads, ScopedStore, TableMetadata, Write, io_error};

use super::listings::stable_id;
use crate::context::StatementContext;
use crate::layout::{delta_schema, require_storable};
use crate::provider::lines::{Files, Lines, Picker};
use crate::provider::links::Links;
use crate::provider::listings::recipient_credential;
use crate::provider::offer::Offer;
use crate::provider::requests::{Answer, Part};
use lakewarden_query::{RowRules, fitted, operation_of};

const FOLDER: &str = "shared";

/// Longer than any URL lasts.
const KEPT_UNUSED: Duration = Duration::from_secs(86_400);

/// Starts the names of folders that serve one request.
const SINGLE_USE: &str = "once-";

const MAX_SINGLE_USES: usize = 100;

const LISTING_TIME: Duration = Duration::from_secs(60);

/// Gives the names that are left. What cannot be removed now is tried again the next time.
fn remove_unused(root: &Path, url_lifetime: Duration) -> Vec<String> {
    let mut left = Vec::new();
    for entry in root.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let kept = if name.starts_with(SINGLE_USE) { url_lifetime + LISTING_TIME } else { KEPT_UNUSED };
        let used = entry.metadata().and_then(|folder| folder.modified());
        match used.is_ok_and(|used| used.elapsed().is_ok_and(|unused| unused > kept)) {
            true => drop(std::fs::remove_dir_all(entry.path())),
            false => left.push(name),
        }
    }
    left
}

fn delta_folder(path: &Path) -> Result<DeltaFolder> {
    DeltaFolder::new(ScopedStore::on_disk(Folder::on_disk(path)?))
}

/// `plan` has come from the gate, with a column for each of `named`.
pub(crate) async fn offer_rows(
    context: &StatementContext,
    offer: Offer,
    plan: LogicalPlan,
    named: &[Column],
    version: u64,
) -> Result<Answer> {
    let binder = context.binder();
    let caller = context.caller();
    let typed = named.iter().zip(plan.schema().fields());
    let columns: Vec<_> = typed.map(|(column, field)| Column::new(&column.name, sql_type(field.data_type()))).collect();
    require_storable(&columns)?;
    let layout = Layout {
        schema: delta_schema(&columns, &Default::default())?,
        edits: Vec::new(),
        partition_columns: Vec::new(),
        clustering: Vec::new(),
        properties: Default::default(),
    };
    let table_metadata = TableMetadata::new(layout, None).await?;
    let mut definition = table_metadata.definition();
    definition.metadata.get_mut("id").into_iter().for_each(|id| *id = stable_id((offer.share, &offer.name)).into());
    let lines = Lines::new(&offer.client, definition, version);
    if offer.part != Part::Query {
        return Ok(lines.without_files());
    }
    let rules = RowRules::of(binder, table_metadata.clone()).await?;
    let rows = fitted(binder, plan, &InsertColumns::InOrder, &rules, false)?;
    note_columns(binder, rows.plan());
    let audited = context.audit()?;

    let home = &context.stores().resources().home;
    home.require_shared_by_all("Views, and tables with filters or masks, are shared from there.")?;
    let root = home.shared.join(FOLDER);
    let (key, once) =
        (key_of_rows(binder, &offer, version)?, format!("{SINGLE_USE}{}-", recipient_credential(caller)?.recipient.0));
    let kept = root.join(key.clone().unwrap_or_else(|| format!("{once}{}", uuid::Uuid::new_v4())));
    if File::open(&kept).and_then(|folder| folder.set_modified(SystemTime::now())).is_err() {
        let left = remove_unused(&root, context.engine().sharing.url_lifetime);
        if key.is_none() && left.iter().filter(|name| name.starts_with(&once)).count() >= MAX_SINGLE_USES {
            bail!(
                LimitExceeded,
                "The recipient has {MAX_SINGLE_USES} results that read the clock and have not expired."
            );
        }
        let new = std::fs::create_dir_all(&root)
            .and_then(|()| tempfile::tempdir_in(&root))
            .map_err(|error| io_error(root.display(), error))?;
        let mut write = Write::new(delta_folder(new.path())?, None, table_metadata)?;
        let filled = async { write.add_all(rules.admitted(rows, audited).await?).await }.await;
        write.commit(filled.map(|_| operation_of(caller, audited, "SHARE", Reads::AllRows))).await?;
        File::open(new.path())
            .and_then(|folder| folder.set_modified(SystemTime::now()))
            .map_err(|error| io_error(root.display(), error))?;
        // Another request may have been quicker, with the same rows.
        if let Some(error) = std::fs::rename(new.path(), &kept).err().filter(|_| !kept.exists()) {
            return Err(io_error(kept.display(), error));
        }
    }
    let open = delta_folder(&kept)?.open().await?;
    let links = Links::new(context.engine(), open.folder.store.clone(), recipient_credential(caller)?, offer.route())?;
    Ok(lines.with_files(Files::Held(open.into()), Picker::default(), links))
}

/// A digest of all that the rows were computed from. `None` if that includes the time.
fn key_of_rows(binder: &Binder, offer: &Offer, version: u64) -> Result<Option<String>> {
    let request = (recipient_credential(binder.caller())?.recipient, offer.share, &offer.name, version);
    Ok(binder.basis()?.rows.map(|rows| digest(format!("{request:?} {rows}").as_bytes())))
}
