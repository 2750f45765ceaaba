//! From a path or a pattern in a statement to the files that may be read or written.

use crate::locations::refuse_other_homes;
use futures::TryStreamExt;
use glob::Pattern;
use lakewarden_catalog::Caller;
use lakewarden_policies::*;
use lakewarden_storage::marks_a_home;
use lakewarden_storage::{Folder, Journal, ScopedStore, SourceFile};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore};
use std::collections::HashSet;

use crate::locations::{
    authorize_in_location, claims_around, private_folders, refuse_claims, refuse_reserved, require_writable,
};
use crate::scoped_stores::{store_around, store_at};
use crate::stores::Stores;

const MAX_FILES: usize = 100_000;

/// Local files outside every location are the user's own, and need no privilege.
pub async fn own_files(stores: &Stores, path: &str) -> Result<Vec<SourceFile>> {
    let selection = Selection::parse(path)?;
    let is_reached = |folder: &Folder| selection.can_reach(folder);
    let around = stores.store().overlapping(&selection.root.url)?;
    let locations =
        around.iter().filter(|object| object.kind() == Kind::ExternalLocation).filter_map(|location| location.url());
    let mut roots = locations.map(Folder::stored).collect::<Result<Vec<_>>>()?;
    roots.retain(is_reached);
    roots.extend(selection.root.local().is_none().then(|| selection.root.clone()));
    for root in &roots {
        authorize_in_location(stores, stores.caller().decider(), root, Privilege::ReadFiles)?.require()?;
    }
    private_folders(stores)?
        .iter()
        .filter(|private| is_reached(private))
        .try_for_each(|private| refuse_reserved(stores, private))?;
    let files = unclaimed_files(stores, &selection).await?;
    if files.is_empty() { Err(no_file(&selection)) } else { Ok(files) }
}

/// A folder or file, and the patterns for the names on each level below it.
pub struct Selection {
    text: String,
    pub root: Folder,
    patterns: Vec<Pattern>,
}

impl Selection {
    pub fn parse(text: &str) -> Result<Self> {
        let wildcard = text.find(['*', '?', '[']).filter(|_| !std::path::Path::new(text).exists());
        let (root, below) = match wildcard {
            Some(wildcard) => {
                text.split_at(text.bytes().take(wildcard).rposition(|byte| byte == b'/').map_or(0, |slash| slash + 1))
            }
            None => (text, ""),
        };
        let pattern = |level| {
            Pattern::new(level)
                .map_err(|error| ErrorClass::InvalidArgument.error(format_args!("The pattern {level}: {}.", error.msg)))
        };
        let patterns = below.split('/').filter(|level| !level.is_empty()).map(pattern).collect::<Result<Vec<_>>>()?;
        let root = Folder::parse(if root.is_empty() && !patterns.is_empty() { "." } else { root })?;
        Ok(Self {
            text: if patterns.is_empty() { root.to_string() } else { format!("{root}/{below}") },
            root,
            patterns,
        })
    }

    /// It goes by names alone, so the answer tells nothing of what a folder holds.
    pub(crate) fn can_reach(&self, folder: &Folder) -> bool {
        let below = folder.segments().into_iter().skip(self.root.segments().len());
        self.root.overlaps(folder) && self.patterns.iter().zip(below).all(|(pattern, name)| pattern.matches(&name))
    }

    async fn list(&self, store: &ScopedStore) -> Result<Vec<ObjectMeta>> {
        let (mut clear, failed) = (HashSet::new(), |error| store.failed(error));
        let (mut folders, mut files) = (vec![Path::default()], Vec::new());
        for pattern in &self.patterns {
            let matches = |path: &Path| path.filename().is_some_and(|name| pattern.matches(name));
            files.clear();
            for folder in std::mem::take(&mut folders) {
                // Before a look inside, which would tell what is there.
                refuse_other_homes(&self.root.join(&folder)?, &mut clear)?;
                let level = store.list_with_delimiter(Some(&folder)).await.map_err(failed)?;
                folders.extend(level.common_prefixes.into_iter().filter(matches));
                files.extend(level.objects.into_iter().filter(|file| matches(&file.location)));
            }
        }
        for folder in folders {
            files.extend(store.list(Some(&folder)).try_collect::<Vec<_>>().await.map_err(failed)?);
        }
        Ok(files)
    }
}

/// The files at a path, which `asker` may read.
pub async fn files_at(stores: &Stores, asker: &Decider, path: &str) -> Result<Vec<SourceFile>> {
    let selection = Selection::parse(path)?;
    authorize_in_location(stores, asker, &selection.root, Privilege::ReadFiles)?.require()?;
    match unclaimed_files(stores, &selection).await? {
        files if files.is_empty() => Err(no_file(&selection)),
        files => Ok(files),
    }
}

/// Whether the caller holds `READ FILES` on the location around a folder.
pub fn may_read_files_in(caller: &Caller, folder: &Folder) -> Result<bool> {
    let Some(location) = caller.store().location_of(&folder.url)? else { return Ok(false) };
    Ok(caller.decider().check(Privilege::ReadFiles, &location)?.is_allowed())
}

/// It checks no privilege, only that nothing else owns the files. Hidden ones, such as `_SUCCESS`, are left out.
pub async fn unclaimed_files(stores: &Stores, selection: &Selection) -> Result<Vec<SourceFile>> {
    let mut claims = claims_around(stores.store(), &selection.root)?;
    claims.retain(|claim| selection.can_reach(&claim.folder));
    refuse_claims(stores.caller(), &selection.text, &claims)?;
    let files = listed_files(stores, selection).await?;
    // A table's first files are there before its record, and before its filter and masks.
    let unfinished = Journal::locations(&stores.resources().home)?;
    if files.iter().any(|file| unfinished.iter().any(|folder| file.place.url.starts_with(folder))) {
        bail!(
            LocationOverlap,
            "{} overlaps a table that is being created. If its statement has ended, an admin can run: VACUUM DROPPED TABLES",
            selection.text
        );
    }
    Ok(files)
}

async fn listed_files(stores: &Stores, selection: &Selection) -> Result<Vec<SourceFile>> {
    let (root, named_by) = (&selection.root, std::sync::Arc::<str>::from(selection.text.as_str()));
    let (around, name) = store_around(stores, root)?;
    let may_be_file =
        selection.patterns.is_empty() && !name.is_root() && root.local().is_none_or(|path| path.is_file());
    let mut clear = HashSet::new();
    refuse_other_homes(root, &mut clear)?;
    if may_be_file && let Some(meta) = around.file(&name).await? {
        return Ok(vec![SourceFile { store: around, meta, place: root.clone(), named_by }]);
    }
    let store = store_at(stores, root.clone())?;
    let mut found = selection.list(&store).await?;
    if found.iter().any(|file| file.location.parts().any(|part| part.as_ref() == "_delta_log")) {
        bail!(
            InvalidArgument,
            "{} holds a Delta table, whose files are not all current. Register it: CREATE TABLE name LOCATION '…'",
            selection.text
        );
    }
    let is_hidden = |name: &str| name.starts_with('.') || (name.starts_with('_') && !name.contains('='));
    found.retain(|file| file.size > 0 && !file.location.as_ref().split('/').any(is_hidden));
    found.sort_by(|left, right| left.location.cmp(&right.location));
    if found.len() > MAX_FILES {
        bail!(LimitExceeded, "A path may name at most {MAX_FILES} files. Narrow it with a pattern.");
    }
    let source = |meta: ObjectMeta| {
        let place = root.join(&meta.location)?;
        let folder = place.split()?.0;
        refuse_other_homes(&folder, &mut clear)?;
        let real = place.resolved()?;
        if real != place {
            refuse_reserved(stores, &real)?;
            refuse_claims(stores.caller(), &place, &claims_around(stores.store(), &real)?)?;
            if !real.url.starts_with(&root.url) {
                bail!(PermissionDenied, "{place} is a link that leads out of {root}. Name it by itself.");
            }
        }
        Ok(SourceFile { store: store.clone(), meta, place, named_by: named_by.clone() })
    };
    found.into_iter().map(source).collect()
}

/// The store and the name for a file that the caller may write.
pub fn writable_file(stores: &Stores, path: &str) -> Result<(ScopedStore, Path)> {
    let file = Folder::parse(path)?;
    let verdict = authorize_in_location(stores, stores.caller().decider(), &file, Privilege::WriteFiles)?;
    refuse_claims(stores.caller(), &file, &claims_around(stores.store(), &file)?)?;
    require_writable(stores, &file)?;
    let names = file.segments();
    if names.iter().any(|name| name.eq_ignore_ascii_case("_delta_log"))
        || names.last().is_some_and(|name| marks_a_home(name))
    {
        bail!(InvalidArgument, "{file} would pass for a part of a Delta log or of a home. Choose another name.");
    }
    if path.ends_with('/')
        || verdict.object().url() == Some(&file.url)
        || file.local().is_some_and(|path| path.is_dir())
    {
        bail!(InvalidArgument, "{file} is a folder. Name a file in it.");
    }
    store_around(stores, &file)
}

fn no_file(selection: &Selection) -> Error {
    ErrorClass::IoError.error(format_args!("There is no file at {}.", selection.text))
}
