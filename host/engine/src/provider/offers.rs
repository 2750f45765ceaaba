//! Decides what a recipient gets of one table: its own files, or governed rows.

use std::collections::VecDeque;
use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use futures::{StreamExt, TryStreamExt};
use lakewarden_catalog::{Caller, Reached};
use lakewarden_interceptor::Unrestricted;
use lakewarden_policies::*;
use lakewarden_query::{
    Stores, access_to, as_found, bind_relation, govern, open_history, require_all_of, restricted_operation, store_at,
    unrestricted_on,
};
use lakewarden_storage::{AsOf, Folder, History, TableSnapshot};
use object_store::{GetOptions, ObjectStore};

use super::listings::name_of;
use crate::context::StatementContext;
use crate::provider::governed::offer_rows;
use crate::provider::hints::hinted_condition;
use crate::provider::lines::{Capabilities, Files, Lines, Picker};
use crate::provider::links::{Links, Route};
use crate::provider::listings::{granted_share, recipient_credential, require_granted, shared_tables};
use crate::provider::offer::Offer;
use crate::provider::requests::{Answer, Part, Question, SharedBytes, no_such_object};

fn no_such_version(_: Error) -> Error {
    ErrorClass::SharingError.error("The table's history holds no such version or time.")
}

/// A recipient is told the text of a `SharingError`, and must not get one about this home's own providers.
fn our_own(error: Error) -> Error {
    if error.class == ErrorClass::SharingError { ErrorClass::IoError.error(error.message) } else { error }
}

async fn first_version(open: &History, start: AsOf) -> Result<u64> {
    let first = match start {
        AsOf::Version(version) => version,
        AsOf::Time(time) => open.first_version_since(time).await?,
    };
    if first > open.version() {
        bail!(SharingError, "The start is after the newest version, which is {}.", open.version());
    }
    Ok(first)
}

/// Fails unless the share holds the table, and its owner may read it.
fn reach_shared<'a>(caller: &Caller, share: &'a Securable, name: &[Name; 2]) -> Result<(Reached, &'a SharedItem)> {
    let (table, item) = shared_tables(caller.store(), share, name)?.remove(name).ok_or_else(no_such_object)?;
    let owner = Arc::new(caller.decider().as_principal(share.owner)?);
    caller.enforce(owner.enter()?)?;
    Ok((caller.reach(Kind::Table, table.full_name(), &caller.security_context().shared_by(owner))?, item))
}

pub(crate) async fn offer_table(
    context: &StatementContext,
    name: [String; 3],
    part: Part,
    question: Question,
    client: Capabilities,
) -> Result<Answer> {
    let binder = context.binder();
    let caller = context.caller();
    binder.keep_terms();
    let [share, schema, table] = &name;
    let (share, key) = (granted_share(caller, share)?, [name_of(schema)?, name_of(table)?]);
    let (Reached { object: table, security, .. }, item) = reach_shared(caller, &share, &key)?;
    let [at, start, end] = question.moments()?;
    if part == Part::Changes && start.is_none() {
        bail!(SharingError, "Changes need a startingVersion or a startingTimestamp.");
    }
    let looks_back = at.is_some() || start.is_some();
    if looks_back && !(item.history && table.kind().stores_rows()) {
        caller.recorder().record(table.verdict(), &[]);
        bail!(PermissionDenied, "The {table} is shared without its history.");
    }
    let [schema, name] = key;
    let offer = Offer { share: share.id, name: [share.name.clone(), schema, name], part, question, client };
    if table.kind() == Kind::View {
        binder.share_snapshots();
        let plan = bind_relation(binder, &table, &security).await.map_err(our_own)?;
        let version = binder.inputs()?.tables.iter().map(|(_, open)| open.version()).sum();
        return offer_rows(context, offer, plan, &table.columns, version).await.map_err(our_own);
    }

    let newest = open_history(binder, &table, "Sharing").await?;
    let unrestricted = unrestricted_on(binder, &table, &*newest, &[], &security).await?;
    if unrestricted.is_none() && looks_back {
        return Err(restricted_operation("Reading history", &table));
    }
    let first = match start {
        Some(start) => Some(first_version(&newest, start).await?),
        None => None,
    };
    let open = match at.or(end) {
        Some(AsOf::Version(last)) if end.is_some() && last >= newest.version() => newest.clone(),
        Some(moment) => newest.as_of(moment).await.map_err(no_such_version)?,
        None => newest.clone(),
    };
    require_all_of(binder, &table, &newest, &open, &security).await?;
    let mut read = table.object().clone();
    read.columns = open.columns();
    let recipient = context.store().object(recipient_credential(caller)?.recipient)?;
    let partitions = item.partition_filter(&read, recipient.recipient().ok_or_else(no_such_object)?)?;

    let (definition, partition_columns) = (open.definition(), open.partition_columns());
    let picks_files =
        |filter: &Restriction| filter.columns().all(|column| partition_columns.iter().any(|name| column.is(name)));
    // Files that are not plain hold deleted rows, and one file of deletion vectors can speak of many partitions.
    let may_leave = match &partitions {
        Some(filter) => definition.is_plain && picks_files(filter),
        None => definition.is_plain || item.history,
    };
    if let Some(unrestricted) = &unrestricted
        && (may_leave && offer.client.reads(&definition) || first.is_some() && part == Part::Version)
    {
        return offer_files(context, unrestricted, offer, open, first, partitions).await;
    } else if first.is_some() {
        bail!(
            SharingError,
            "The changes of this table need the Delta format with its reader features, and a share of the whole table."
        );
    }
    let is_restricted = unrestricted.is_none();
    let access = match unrestricted {
        // Its policies come to nothing, and may name columns that an older version lacks.
        Some(unrestricted) => unrestricted.into_access(),
        None => access_to(binder, &table, &as_found(context.store(), &table, &*newest)?, &security).await?,
    };
    let of_owners = access.grant().restrictions().iter().skip(1).filter(|_| is_restricted);
    let is_tested = |column: &Name| item.partitions.iter().flatten().any(|test| test.column == *column);
    if let Some(mask) = of_owners.flat_map(|found| &found.masks).find(|mask| is_tested(&mask.column)) {
        bail!(
            PolicyRestrictsOperation,
            "The share picks partitions by {}, which is masked for its owner.",
            mask.column
        );
    }
    let plan = govern(binder, &access.narrowed(partitions), &*open)?;
    offer_rows(context, offer, plan, &read.columns, open.version()).await.map_err(our_own)
}

/// With `first`, the changes from there to the open version.
async fn offer_files(
    context: &StatementContext,
    _: &Unrestricted,
    offer: Offer,
    open: History,
    first: Option<u64>,
    partitions: Option<Restriction>,
) -> Result<Answer> {
    let (definition, version) =
        (open.definition(), first.filter(|_| offer.part == Part::Version).unwrap_or(open.version()));
    if matches!(offer.part, Part::Version | Part::Metadata) {
        return Ok(Lines::new(&offer.client, definition, version).without_files());
    }
    if first.is_some_and(|first| first > open.version()) {
        bail!(SharingError, "The range ends before it starts.");
    }
    let (names, all) = (open.partition_columns(), open.schema());
    let columns = Schema::new(
        names
            .iter()
            .filter_map(|name| Some(all.field_with_name(name).ok()?.clone().with_nullable(true)))
            .collect::<Vec<_>>(),
    );
    let Question { json_predicate_hints: json, predicate_hints: sql, limit_hint, .. } = &offer.question;
    let (json, sql) = (json.as_deref(), sql.as_deref().unwrap_or_default());
    // With column mapping the log has other names for them.
    let hint = hinted_condition(json, sql, &names).filter(|_| definition.is_plain && !names.is_empty());
    let mut picker = Picker {
        shared: partitions
            .map(|filter| context.binder().constraint((*filter.expression).clone(), &columns))
            .transpose()?,
        hinted: hint.and_then(|hint| context.binder().constraint(hint, &columns).ok()),
        limit: limit_hint.filter(|_| json.is_none() && sql.is_empty() && first.is_none()),
        ..Picker::default()
    };
    picker.columns = (picker.shared.is_some() || picker.hinted.is_some()).then(|| columns.into());
    let links = Links::new(
        context.engine(),
        open.folder.store.clone(),
        recipient_credential(context.caller())?,
        offer.route(),
    )?;
    let (lines, files) = match first {
        Some(first) => {
            let is_feed = offer.part == Part::Changes;
            let (files, definitions) = open.changed_files(first, is_feed).await?;
            let mut definitions = VecDeque::from(definitions);
            // A client that does not follow them reads all the files by the last.
            if is_feed && !offer.question.wants_historical_metadata()? {
                definitions = definitions.pop_back().into_iter().collect();
            }
            let head = definitions.pop_front().unwrap_or((version, definition));
            (Lines::of_changes(&offer.client, first, head, definitions), Files::Changed(files))
        }
        None => (Lines::new(&offer.client, definition, version), Files::Held(open)),
    };
    context.audit()?;
    Ok(lines.with_files(files, picker, links))
}

/// The URL that names it was sealed here, after a decision.
pub(crate) async fn shared_file(
    stores: &Stores,
    Route(share, name): Route,
    folder: &str,
    path: &str,
    range: Option<&str>,
) -> Result<SharedBytes> {
    reach_shared(stores.caller(), &require_granted(stores.caller(), stores.store().load_if_there(share)?)?, &name)
        .map(drop)?;
    let store = store_at(stores, Folder::stored(folder)?)?;
    let path = object_store::path::Path::parse(path).map_err(|error| store.failed(error))?;
    let size = store.file(&path).await?.ok_or_else(no_such_object)?.size;
    let range = SharedBytes::part(range, size);
    if range.as_ref().is_some_and(std::ops::Range::is_empty) {
        return Ok(SharedBytes { size, range, body: futures::stream::empty().boxed() });
    }
    let found =
        store.get_opts(&path, GetOptions { range: range.clone().map(Into::into), ..GetOptions::default() }).await;
    let bytes = found.map_err(|error| store.failed(error))?.into_stream();
    Ok(SharedBytes { size, range, body: bytes.map_err(|_| ErrorClass::IoError.error("The file broke off.")).boxed() })
}
