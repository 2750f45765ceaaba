//! Who may use which folder. Every path has at most one owner.

use std::path::PathBuf;

use lakewarden_policies::sql::quote_string;
use lakewarden_policies::*;

use super::Run;
use crate::storage::Folder;

impl Run {
    pub(super) fn new_location(&self, url: &str, read_only: bool) -> Result<Details> {
        let folder = Folder::parse(url)?;
        self.refuse_home(&folder)?;
        if let Some(other) =
            self.store().overlapping(&folder.url)?.iter().find(|other| other.kind() == Kind::ExternalLocation)
        {
            bail!(LocationOverlap, "{} overlaps the external location {}.", folder.path.display(), other.name);
        }
        let mut location = ExternalLocation::default();
        (location.url, location.read_only) = (folder.url, read_only);
        Ok(Details::ExternalLocation(location))
    }

    fn refuse_home(&self, folder: &Folder) -> Result<()> {
        if folder.overlaps(&self.engine.home) {
            bail!(
                LocationOverlap,
                "{} overlaps the home, which holds the metastore and managed tables.",
                folder.path.display()
            );
        }
        Ok(())
    }

    pub(super) fn tables_in(&self, url: &str) -> Result<Vec<Securable>> {
        let found = self.store().overlapping(url)?;
        found.iter().filter(|object| object.kind() == Kind::Table).map(|table| self.load(table.id)).collect()
    }

    fn location_of(&self, url: &str) -> Result<Option<Securable>> {
        let holds = |object: &Object| matches!(&object.details, Details::ExternalLocation(location) if url.starts_with(&location.url));
        self.store()
            .overlapping(url)?
            .iter()
            .find(|object| holds(object))
            .map(|location| self.load(location.id))
            .transpose()
    }

    /// The location that holds a path, once the caller holds `privilege` there and no table is in the way.
    fn authorize_path(&self, folder: &Folder, privilege: Privilege) -> Result<Securable> {
        let Some(location) = self.location_of(&folder.url)? else {
            let parent = folder.path.parent().unwrap_or(&folder.path).display().to_string();
            bail!(
                PermissionDenied,
                "{} is in no external location. An admin can run: CREATE EXTERNAL LOCATION my_files URL {}",
                folder.path.display(),
                quote_string(&parent)
            );
        };
        self.require(privilege, &location)?;
        self.refuse_home(folder)?;
        let others = self.tables_in(&folder.url)?;
        if !others.is_empty() {
            bail!(LocationOverlap, "{} overlaps the folder of {}.", folder.path.display(), self.visible_list(others)?);
        }
        Ok(location)
    }

    /// The real path of a file that a statement names.
    pub(super) fn readable_file(&self, path: &str) -> Result<PathBuf> {
        let file = Folder::parse(path)?;
        self.authorize_path(&file, Privilege::ReadFiles)?;
        if !self.store().overlapping_dropped(&file.url)?.is_empty() {
            bail!(LocationOverlap, "{} overlaps a table that was dropped in the last 7 days.", file.path.display());
        } else if !file.path.is_file() {
            bail!(IoError, "There is no file at {}.", file.path.display());
        }
        Ok(file.path)
    }

    /// Checks that the caller may put an external table here. Gives the dropped tables whose folder it takes over.
    pub(super) fn claim_folder(&self, folder: &Folder) -> Result<Vec<ObjectId>> {
        let location = self.authorize_path(folder, Privilege::CreateExternalTable)?;
        // Otherwise dropping a table and adopting its files would shed its filters and masks.
        let dropped = self.store().overlapping_dropped(&folder.url)?;
        if !dropped.is_empty() && !self.caller.check(Privilege::Manage, &location)?.is_allowed() {
            bail!(
                LocationOverlap,
                "{} overlaps a table that was dropped in the last 7 days. Only a manager of {location} may use it.",
                folder.path.display()
            );
        }
        let taken_over = |table: &&std::sync::Arc<Object>| matches!(&table.details, Details::Table(table) if table.location == folder.url);
        Ok(dropped.iter().filter(taken_over).map(|table| table.id).collect())
    }

    pub(super) fn folder_of(&self, table: &Table) -> Result<PathBuf> {
        if table.managed { Ok(self.engine.home.join(&table.location)) } else { Folder::stored(&table.location) }
    }

    pub(super) fn require_writable(&self, table: &Table) -> Result<()> {
        if let Some(location) = self.location_of(&table.location)?
            && matches!(&location.details, Details::ExternalLocation(details) if details.read_only)
        {
            bail!(
                PermissionDenied,
                "The {location} is read-only. Its manager can run: ALTER {} SET READ WRITE",
                location.as_sql()
            );
        }
        Ok(())
    }
}
