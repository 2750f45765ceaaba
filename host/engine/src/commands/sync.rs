//! `SYNC SCHEMA`: registers the Delta tables under a folder.

use lakewarden_catalog::{Authorized, place_of, right};
use lakewarden_policies::*;
use lakewarden_query::{Stores, authorize_in_location, claims_around, refuse_claims, store_at};
use lakewarden_sql::{Create, Definition, IfExists, TableDefinition, Target};
use lakewarden_storage::{DeltaFolder, Folder};
use object_store::ObjectStore;
use object_store::path::Path;

use super::report::Report;
use crate::commands::create_table::make_table;
use crate::context::StatementContext;
use crate::reply::Reply;

pub(crate) const SYNC_COLUMNS: [&str; 4] = ["source", "target", "status_code", "description"];

const MAX_FOLDERS: usize = 100_000;

/// One table that fails fails the statement, and in an atomic script also stops the others.
pub(crate) async fn sync(
    context: &StatementContext,
    schema: &Authorized<right::CreateTable>,
    url: &str,
    dry_run: bool,
) -> Result<Reply> {
    let root = Folder::parse(url)?;
    authorize_in_location(context.stores(), context.caller().decider(), &root, Privilege::CreateExternalTable)?
        .require()?;
    let mut around = claims_around(context.store(), &root)?;
    around.retain(|claim| {
        root.url.starts_with(&claim.folder.url) && (claim.folder != root || claim.object.table().is_none())
    });
    refuse_claims(context.caller(), &root, &around)?;
    context.audit()?;

    let (mut report, mut names) = (Report::new(&SYNC_COLUMNS), Vec::new());
    for (inside, folder) in delta_folders(context.stores(), &root).await? {
        let name = if inside.is_root() { folder.name().to_owned() } else { inside.as_ref().replace('/', "_") };
        let register = async {
            let name = schema.full_name().child(&Name::new(&name)?);
            if names.contains(&name) {
                bail!(AlreadyExists(Kind::Table.namespace()), "Another folder gives the name {name}.");
            }
            names.push(name.clone());
            register_folder(context, Target { kind: Kind::Table, name }, &folder, dry_run).await
        };
        let target = format!("{}.{}", schema.full_name(), sql::quote_name(&name.to_lowercase()));
        match register.await {
            Err(error) if context.is_in_transaction() && !dry_run => return Err(error),
            outcome => report.add([&folder, &target], outcome),
        }
    }
    report.reply()
}

/// Each with the way to it from `root`. It looks into no table's folder, and into no managed storage, and leaves out hidden tables.
async fn delta_folders(stores: &Stores, root: &Folder) -> Result<Vec<(Path, Folder)>> {
    let (store, claims) = (store_at(stores, root.clone())?, claims_around(stores.store(), root)?);
    let (mut pending, mut found, mut visited) = (vec![Path::default()], Vec::new(), 0);
    while let Some(inside) = pending.pop() {
        visited += 1;
        if visited > MAX_FOLDERS {
            bail!(LimitExceeded, "SYNC looks into at most {MAX_FOLDERS} folders. Name one further down.");
        }
        let folder = root.join(&inside)?;
        match claims.iter().find(|claim| claim.folder == folder) {
            Some(claim)
                if !claim.is_dropped && !stores.caller().is_visible(&stores.caller().load(claim.object.id)?)? => {}
            Some(claim) => found.extend(claim.object.table().map(|_| (inside, folder))),
            None if folder.resolved()? != folder => {}
            None => {
                let below = store
                    .list_with_delimiter(Some(&inside))
                    .await
                    .map_err(|error| store.failed(error))?
                    .common_prefixes;
                if below.iter().any(|folder| folder.filename() == Some("_delta_log")) {
                    found.push((inside, folder));
                } else {
                    pending.extend(
                        below
                            .into_iter()
                            .filter(|folder| folder.filename().is_some_and(|name| !name.starts_with(['_', '.']))),
                    );
                }
            }
        }
    }
    found.sort_by(|left, right| left.0.cmp(&right.0));
    Ok(found)
}

async fn register_folder(
    context: &StatementContext,
    target: Target,
    folder: &Folder,
    dry_run: bool,
) -> Result<&'static str> {
    let existing = Securable::find(context.store(), Kind::Table, &target.name)?;
    if existing.is_some_and(|table| table.url() == Some(&folder.url)) {
        return Ok("ALREADY_SYNCED");
    }
    // Taking over a dropped table's folder sheds its policies, so it must be asked for by name.
    refuse_claims(context.caller(), folder, &claims_around(context.store(), folder)?)?;
    let create = Create::new(target, IfExists::Fail, Definition::Table(Box::default()));
    let Some(place) = place_of(context.caller(), &create)? else {
        bail!(InternalError, "A table is never skipped here.")
    };
    if dry_run {
        return DeltaFolder::new(store_at(context.stores(), folder.clone())?)?.open().await.map(|_| "DRY_RUN_SUCCESS");
    }
    let definition = TableDefinition { location: Some(folder.url.clone()), ..TableDefinition::default() };
    make_table(context, place, &create, &definition, None).await.map(|_| "SUCCESS")
}
