//! Who may use which folder. Every path has at most one owner.

use std::sync::Arc;

use lakewarden_policies::sql::quote_string;
use lakewarden_policies::*;

use super::Run;
use crate::statement::Target;
use crate::storage::{Folder, MANAGED_FOLDER};

/// A folder that nothing else may reach into.
pub(super) struct Claim {
    pub(super) folder: Folder,
    pub(super) object: Arc<Object>,
    pub(super) is_dropped: bool,
}

impl Claim {
    fn is_external_table(&self) -> bool {
        self.object.table().is_some_and(|table| !table.managed)
    }
}

impl Run {
    pub(super) fn new_location(&self, url: &str, credential: Option<&Target>, read_only: bool) -> Result<Details> {
        let (folder, mut location) = (Folder::parse(url)?, ExternalLocation::default());
        location.credential = match (credential, folder.local()) {
            (Some(credential), None) => Some(self.usable_credential(credential, &folder)?.id),
            (None, Some(_)) => None,
            (Some(_), Some(_)) => bail!(InvalidArgument, "A local folder takes no storage credential."),
            (None, None) => bail!(InvalidArgument, "{folder} needs a credential. Add: WITH (STORAGE CREDENTIAL name)"),
        };
        self.refuse_reserved(&folder)?;
        if let Some(other) =
            self.store().overlapping(&folder.url)?.iter().find(|other| other.kind() == Kind::ExternalLocation)
        {
            bail!(LocationOverlap, "{folder} overlaps {}.", self.visible_list(vec![self.load(other.id)?])?);
        }
        (location.url, location.read_only) = (folder.url, read_only);
        Ok(Details::ExternalLocation(location))
    }

    /// The home, and the key if it is kept elsewhere.
    pub(super) fn private_folders(&self) -> Result<[Folder; 2]> {
        Ok([Folder::on_disk(&self.engine.home)?, Folder::on_disk(&self.engine.key_file)?.resolved()?])
    }

    pub(super) fn refuse_reserved(&self, folder: &Folder) -> Result<()> {
        if self.private_folders()?.iter().any(|private| private.overlaps(folder)) {
            bail!(
                LocationOverlap,
                "{folder} overlaps the home, which holds the metastore and managed tables, or its key."
            );
        } else if folder.segments().iter().any(|segment| segment.eq_ignore_ascii_case(MANAGED_FOLDER)) {
            bail!(LocationOverlap, "{folder} is in managed storage, as is every folder named {MANAGED_FOLDER}.");
        }
        Ok(())
    }

    /// Tables, dropped ones too, and managed locations, at, above or below a folder.
    pub(super) fn claims(&self, folder: &Folder) -> Result<Vec<Claim>> {
        let live = self.store().overlapping(&folder.url)?.into_iter().map(|object| (object, false));
        let all = live.chain(self.store().overlapping_dropped(&folder.url)?.into_iter().map(|object| (object, true)));
        let claim = |(object, is_dropped): (Arc<Object>, _)| {
            Ok(Claim { folder: Folder::stored(object.url().unwrap_or_default())?, object, is_dropped })
        };
        all.filter(|(object, _)| object.kind() != Kind::ExternalLocation).map(claim).collect()
    }

    pub(super) fn refuse_claims(&self, place: impl std::fmt::Display, claims: &[Claim]) -> Result<()> {
        let live: Vec<_> = claims.iter().filter(|claim| !claim.is_dropped).collect();
        let storage = if live.iter().all(|claim| claim.is_external_table()) { "folder" } else { "managed storage" };
        if !live.is_empty() {
            let owners = live.iter().map(|claim| self.load(claim.object.id)).collect::<Result<_>>()?;
            bail!(LocationOverlap, "{place} overlaps the {storage} of {}.", self.visible_list(owners)?);
        } else if !claims.is_empty() {
            bail!(LocationOverlap, "{place} overlaps a table that was dropped in the last 7 days.");
        }
        Ok(())
    }

    /// What has its files in a location.
    pub(super) fn stored_in(&self, url: &str) -> Result<Vec<Securable>> {
        let claims = self.claims(&Folder::stored(url)?)?;
        claims.iter().filter(|claim| !claim.is_dropped).map(|claim| self.load(claim.object.id)).collect()
    }

    pub(super) fn location_of(&self, url: &str) -> Result<Option<Securable>> {
        self.store().location_of(url)?.map(|id| self.load(id)).transpose()
    }

    /// Allows `privilege` on the location that holds a path. What else owns the path is not yet looked at.
    pub(super) fn authorize_in_location(
        &self,
        asker: &Decider,
        folder: &Folder,
        privilege: Privilege,
    ) -> Result<Verdict> {
        let Some(location) = self.location_of(&folder.url)? else {
            let credential = if folder.local().is_some() { "" } else { " WITH (STORAGE CREDENTIAL my_key)" };
            let parent = quote_string(&folder.split()?.0.to_string());
            bail!(
                PermissionDenied,
                "{folder} is in no external location. An admin can run: CREATE EXTERNAL LOCATION my_files URL {parent}{credential}"
            );
        };
        let verdict = asker.check(privilege, &location)?;
        self.enforce(verdict.clone())?;
        self.refuse_reserved(folder).map(|()| verdict)
    }

    /// Checks that the caller may put an external table here. Gives the dropped tables whose folder it takes over.
    pub(super) fn claim_folder(&self, folder: &Folder) -> Result<Vec<ObjectId>> {
        let verdict = self.authorize_in_location(&self.caller, folder, Privilege::CreateExternalTable)?;
        let (dropped, others): (Vec<_>, _) =
            self.claims(folder)?.into_iter().partition(|claim| claim.is_dropped && claim.is_external_table());
        self.refuse_claims(folder, &others)?;
        // Otherwise dropping a table and adopting its files would shed its filters and masks.
        if !dropped.is_empty() && !self.caller.check(Privilege::Manage, verdict.object())?.is_allowed() {
            bail!(
                LocationOverlap,
                "{folder} overlaps a table that was dropped in the last 7 days. Only a manager of {} may use it.",
                verdict.object()
            );
        }
        Ok(dropped.iter().filter(|claim| claim.folder == *folder).map(|claim| claim.object.id).collect())
    }

    /// The rows of a table whose statement ended before it was registered have no filter or mask yet.
    pub(super) fn require_finished_or_managed(&self, folder: &Folder) -> Result<()> {
        if !crate::storage::Journal::locations(&self.engine.home).contains(&folder.url) {
            return Ok(());
        }
        match self.location_of(&folder.url)? {
            Some(location) if self.caller.check(Privilege::Manage, &location)?.is_allowed() => Ok(()),
            _ => bail!(
                LocationOverlap,
                "{folder} holds a table that was never finished. Only a manager of its location may adopt it."
            ),
        }
    }

    /// Managed locations may overlap each other, since every table in them has a folder of its own.
    pub(super) fn new_managed_location(&self, url: &str) -> Result<String> {
        let folder = Folder::parse(url)?;
        self.authorize_in_location(&self.caller, &folder, Privilege::CreateManagedStorage)?.require()?;
        self.require_writable(&folder)?;
        let mut claims = self.claims(&folder)?;
        claims.retain(Claim::is_external_table);
        self.refuse_claims(&folder, &claims).map(|()| folder.url)
    }

    pub(super) fn folder_of(&self, table: &Table) -> Result<Folder> {
        table.url().map_or_else(|| Folder::on_disk(&self.engine.home.join(&table.location)), Folder::stored)
    }

    pub(super) fn require_writable(&self, folder: &Folder) -> Result<()> {
        if let Some(location) = self.location_of(&folder.url)?
            && matches!(&location.details, Details::ExternalLocation(details) if details.read_only)
        {
            bail!(
                PermissionDenied,
                "The {location} is read-only. Its manager can run: ALTER {} SET READ WRITE",
                location.as_sql()
            );
        }
        self.refusal_before_take_over(folder)?.map_or(Ok(()), Err)
    }
}
