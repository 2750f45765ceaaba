//! Who may use which folder. Every path has at most one owner.

use lakewarden_storage::holds_a_home;
use lakewarden_storage::is_home;
use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use lakewarden_catalog::Caller;
use lakewarden_metastore::Transaction;
use lakewarden_policies::sql::quote_string;
use lakewarden_policies::*;
use lakewarden_sql::Target;
use lakewarden_storage::{Folder, Journal, MANAGED_FOLDER};

use crate::credentials::usable_credential;
use crate::stores::Stores;

/// A folder that nothing else may reach into.
pub struct Claim {
    pub folder: Folder,
    pub object: Arc<Object>,
    pub is_dropped: bool,
}

impl Claim {
    fn is_external_table(&self) -> bool {
        self.object.table().is_some_and(|table| !table.managed)
    }
}

pub fn new_location(stores: &Stores, url: &str, credential: Option<&Target>, read_only: bool) -> Result<Details> {
    let (folder, mut location) = (Folder::parse(url)?, ExternalLocation::default());
    location.credential = match (credential, folder.local()) {
        (Some(credential), None) => Some(usable_credential(stores, credential, &folder)?.id),
        (None, Some(_)) => None,
        (Some(_), Some(_)) => bail!(InvalidArgument, "A local folder takes no storage credential."),
        (None, None) => bail!(InvalidArgument, "{folder} needs a credential. Add: WITH (STORAGE CREDENTIAL name)"),
    };
    refuse_reserved(stores, &folder)?;
    if let Some(other) =
        stores.store().overlapping(&folder.url)?.iter().find(|other| other.kind() == Kind::ExternalLocation)
    {
        bail!(
            LocationOverlap,
            "{folder} overlaps {}.",
            stores.caller().visible_list(vec![stores.caller().load(other.id)?])?
        );
    }
    (location.url, location.read_only) = (folder.url, read_only);
    Ok(Details::ExternalLocation(location))
}

/// The home, and the key if it is kept elsewhere.
pub(crate) fn private_folders(stores: &Stores) -> Result<[Folder; 3]> {
    let (home, key) = (&stores.resources().home, Folder::on_disk(&stores.resources().key_file)?.resolved()?);
    Ok([Folder::on_disk(&home.own)?, Folder::on_disk(&home.shared)?, key])
}

pub(crate) fn refuse_reserved(stores: &Stores, folder: &Folder) -> Result<()> {
    if private_folders(stores)?.iter().any(|private| private.overlaps(folder)) {
        bail!(LocationOverlap, "{folder} overlaps the home, which holds the metastore and managed tables, or its key.");
    } else if folder.segments().iter().any(|segment| segment.eq_ignore_ascii_case(MANAGED_FOLDER)) {
        bail!(LocationOverlap, "{folder} is in managed storage, as is every folder named {MANAGED_FOLDER}.");
    }
    refuse_other_homes(folder, &mut HashSet::new())
}

/// A location can lie above another server's home. `clear` holds the folders that are known to be no homes.
pub(crate) fn refuse_other_homes(place: &Folder, clear: &mut HashSet<PathBuf>) -> Result<()> {
    let Some(path) = place.local() else { return Ok(()) };
    if path.ancestors().take_while(|above| clear.insert(above.to_path_buf())).any(is_home) {
        bail!(LocationOverlap, "{place} is in the home of another Lakewarden, or in a backup of one.");
    }
    Ok(())
}

/// Tables, dropped ones too, and managed locations, at, above or below a folder.
pub fn claims_around(store: &Transaction, folder: &Folder) -> Result<Vec<Claim>> {
    let live = store.overlapping(&folder.url)?.into_iter().map(|object| (object, false));
    let all = live.chain(store.overlapping_dropped(&folder.url)?.into_iter().map(|object| (object, true)));
    let claim = |(object, is_dropped): (Arc<Object>, _)| {
        Ok(Claim { folder: Folder::stored(object.url().unwrap_or_default())?, object, is_dropped })
    };
    all.filter(|(object, _)| object.kind() != Kind::ExternalLocation).map(claim).collect()
}

pub fn refuse_claims(caller: &Caller, place: impl std::fmt::Display, claims: &[Claim]) -> Result<()> {
    let live: Vec<_> = claims.iter().filter(|claim| !claim.is_dropped).collect();
    let storage = if live.iter().all(|claim| claim.is_external_table()) { "folder" } else { "managed storage" };
    if !live.is_empty() {
        let owners = live.iter().map(|claim| caller.load(claim.object.id)).collect::<Result<_>>()?;
        bail!(LocationOverlap, "{place} overlaps the {storage} of {}.", caller.visible_list(owners)?);
    } else if !claims.is_empty() {
        bail!(LocationOverlap, "{place} overlaps a table that was dropped in the last 7 days.");
    }
    Ok(())
}

/// Allows `privilege` on the location that holds a path. What else owns the path is not yet looked at.
pub fn authorize_in_location(
    stores: &Stores,
    asker: &Decider,
    folder: &Folder,
    privilege: Privilege,
) -> Result<Verdict> {
    let Some(location) = stores.store().location_of(&folder.url)? else {
        let credential = if folder.local().is_some() { "" } else { " WITH (STORAGE CREDENTIAL my_key)" };
        let parent = quote_string(&folder.split()?.0.to_string());
        bail!(
            PermissionDenied,
            "{folder} is in no external location. An admin can run: CREATE EXTERNAL LOCATION my_files URL {parent}{credential}"
        );
    };
    let verdict = asker.check(privilege, &location)?;
    stores.caller().enforce(verdict.clone())?;
    refuse_reserved(stores, folder).map(|()| verdict)
}

/// Checks that the caller may put an external table here. Gives the dropped tables whose folder it takes over.
pub fn claim_folder(stores: &Stores, folder: &Folder) -> Result<Vec<ObjectId>> {
    let caller = stores.caller();
    let verdict = authorize_in_location(stores, caller.decider(), folder, Privilege::CreateExternalTable)?;
    let (dropped, others): (Vec<_>, _) = claims_around(stores.store(), folder)?
        .into_iter()
        .partition(|claim| claim.is_dropped && claim.is_external_table());
    refuse_claims(caller, folder, &others)?;
    if folder.local().is_some_and(|path| holds_a_home(&path)) {
        bail!(LocationOverlap, "{folder} holds the home of another Lakewarden, or a backup of one.");
    }
    // The new table would not see those writes, and its own would land beside them unchecked.
    if stores.tables().staged.as_ref().is_some_and(|staged| staged.has_writes_in(folder)) {
        bail!(
            LocationOverlap,
            "This transaction has written to a table in {folder}. Commit it before you register that folder again."
        );
    }
    // Otherwise dropping a table and adopting its files would shed its filters and masks.
    if !dropped.is_empty() && !caller.decider().check(Privilege::Manage, verdict.object())?.is_allowed() {
        bail!(
            LocationOverlap,
            "{folder} overlaps a table that was dropped in the last 7 days. Only a manager of {} may use it.",
            verdict.object()
        );
    }
    Ok(dropped.iter().filter(|claim| claim.folder == *folder).map(|claim| claim.object.id).collect())
}

/// The rows of a table whose statement ended before it was registered have no filter or mask yet.
pub fn require_finished_or_managed(stores: &Stores, folder: &Folder) -> Result<()> {
    if !Journal::locations(&stores.resources().home)?.contains(&folder.url) {
        return Ok(());
    }
    match stores.store().location_of(&folder.url)? {
        Some(location) if stores.caller().decider().check(Privilege::Manage, &location)?.is_allowed() => Ok(()),
        _ => bail!(
            LocationOverlap,
            "{folder} holds a table that was never finished. Only a manager of its location may adopt it."
        ),
    }
}

/// Managed locations may overlap each other, since every table in them has a folder of its own.
pub fn new_managed_location(stores: &Stores, url: &str) -> Result<String> {
    let folder = Folder::parse(url)?;
    authorize_in_location(stores, stores.caller().decider(), &folder, Privilege::CreateManagedStorage)?.require()?;
    require_writable(stores, &folder)?;
    let mut claims = claims_around(stores.store(), &folder)?;
    claims.retain(Claim::is_external_table);
    refuse_claims(stores.caller(), &folder, &claims).map(|()| folder.url)
}

pub fn folder_of(stores: &Stores, table: &Table) -> Result<Folder> {
    table
        .url()
        .map_or_else(|| Folder::on_disk(&stores.resources().home.seen_shared()?.join(&table.location)), Folder::stored)
}

pub fn require_writable(stores: &Stores, folder: &Folder) -> Result<()> {
    if let Some(location) = stores.store().location_of(&folder.url)?
        && matches!(&location.details, Details::ExternalLocation(details) if details.read_only)
    {
        bail!(
            PermissionDenied,
            "The {location} is read-only. Its manager can run: ALTER {} SET READ WRITE",
            location.as_sql()
        );
    }
    refusal_before_take_over(stores, folder)?.map_or(Ok(()), Err)
}

/// Why this home may not write to a folder, if it may not.
pub(crate) fn refusal_before_take_over(stores: &Stores, folder: &Folder) -> Result<Option<Error>> {
    if !stores.store().is_restored()? || folder.url.starts_with(&Folder::on_disk(&stores.resources().home.shared)?.url)
    {
        return Ok(None);
    }
    Ok(Some(ErrorClass::PermissionDenied.error(
        "This home was restored from a backup, and changes nothing outside its own folder. \
         Once the original home is out of use, an admin can run: ALTER METASTORE TAKE OVER",
    )))
}

/// The name of the table in a folder. One that the caller may not see is as good as missing.
pub fn table_at(stores: &Stores, path: &str) -> Result<FullName> {
    let folder = Folder::parse(path)?;
    // The folders of tables in the home are not indexed.
    let is_managed = folder.segments().iter().any(|segment| *segment == MANAGED_FOLDER);
    for object in if is_managed { stores.store().objects()? } else { stores.store().overlapping(&folder.url)? } {
        if object
            .table()
            .is_some_and(|table| !table.is_foreign() && folder_of(stores, table).is_ok_and(|own| own == folder))
            && let table = stores.caller().load(object.id)?
            && stores.caller().is_visible(&table)?
        {
            return Ok(table.full_name().clone());
        }
    }
    bail!(
        NotFound(Kind::Table.namespace()),
        "No table that you can see is at {folder}. Register it with: CREATE TABLE name LOCATION {}",
        quote_string(path)
    )
}
