//! Storage credentials: keeping them, trying them, and opening a folder with its location's own.

use std::collections::BTreeMap;

use lakewarden_policies::*;

use super::show::Listing;
use super::{Reply, Run};
use crate::statement::Target;
use crate::storage::{Confined, Credential, Folder, SECRET_OPTIONS, probe, seal, unseal};

pub(super) const REPORT: [&str; 3] = ["operation", "result", "message"];

fn options_of(credential: &Object) -> BTreeMap<String, String> {
    match &credential.details {
        Details::StorageCredential(details) => details.options.clone(),
        _ => BTreeMap::new(),
    }
}

/// Binds secrets to their credential and its endpoint, so that an edit of the metastore cannot send them elsewhere.
fn purpose(credential: &Object) -> String {
    serde_json::json!([credential.id.0, options_of(credential)]).to_string()
}

impl Run {
    /// Stores the object with these options. The secret ones go apart from it, encrypted.
    pub(super) fn put_credential(&self, object: &mut Object, credential: &Credential) -> Result<()> {
        if credential.uses_machine_identity() {
            self.require_admin()?;
        }
        let mut details = StorageCredential::default();
        let secrets: BTreeMap<_, _>;
        (secrets, details.options) =
            credential.options.clone().into_iter().partition(|(key, _)| SECRET_OPTIONS.contains(&key.as_str()));
        object.details = Details::StorageCredential(details);
        self.store().put_object(object)?;
        self.store().put_secret(
            object.id,
            &seal(&self.engine.key_file, &purpose(object), serde_json::json!(secrets).to_string().into_bytes())?,
        )
    }

    pub(super) fn alter_credential(&self, object: &mut Object, new: &Credential) -> Result<()> {
        if !self.store().users_of(&lakewarden_metastore::Target::Object(object.id))?.is_empty() {
            self.require_admin_to_redirect(object, new)?;
        }
        self.put_credential(object, new)
    }

    /// With another endpoint, others' rows would be written to a store of the caller's choice.
    fn require_admin_to_redirect(&self, old: &Object, new: &Credential) -> Result<()> {
        // If the key for secrets was lost, the credential must be given again. Only Google's hides its endpoint in a secret.
        let known = match self.credential(old) {
            Ok(old) => Some(old.options),
            Err(_) => Some(options_of(old)).filter(|options| options.get("type").is_some_and(|cloud| cloud != "gcp")),
        };
        if known.is_some_and(|old| new.has_destination_of(&old)) { Ok(()) } else { self.require_admin() }
    }

    fn credential(&self, object: &Object) -> Result<Credential> {
        let secrets =
            unseal(&self.engine.key_file, &purpose(object), &self.store().secret(object.id)?.unwrap_or_default())?;
        let secrets: BTreeMap<_, _> = serde_json::from_slice(&secrets).unwrap_or_default();
        Credential::new(options_of(object).into_iter().chain(secrets).collect())
    }

    /// A credential with which the caller may register this folder.
    pub(super) fn usable_credential(&self, credential: &Target, folder: &Folder) -> Result<Securable> {
        let object = self.authorized(credential, Privilege::CreateExternalLocation)?;
        self.credential(&object)?.require_reach(folder).map(|()| object)
    }

    pub(super) fn use_credential(&self, location: &mut Object, credential: &Target) -> Result<()> {
        let Details::ExternalLocation(ExternalLocation { url, credential: Some(id), .. }) = &mut location.details
        else {
            bail!(InvalidArgument, "A local folder takes no storage credential.");
        };
        let new = self.usable_credential(credential, &Folder::stored(url)?)?;
        self.require_admin_to_redirect(&*self.store().object(*id)?, &self.credential(&new)?)?;
        *id = new.id;
        Ok(())
    }

    /// It decides nothing: the caller must be known to have a right to what it reads or writes there.
    pub(super) fn store_at(&self, folder: Folder) -> Result<Confined> {
        self.store_in(&folder.url.clone(), folder)
    }

    /// The store of the folder that holds a file, and the file's name in it.
    pub(super) fn store_around(&self, file: &Folder) -> Result<(Confined, object_store::path::Path)> {
        let (parent, name) = file.split()?;
        Ok((self.store_in(&file.url, parent)?, name))
    }

    fn store_in(&self, url: &str, folder: Folder) -> Result<Confined> {
        let credential = if folder.local().is_some() { None } else { Some(self.credential_at(url)?) };
        self.store_with(credential, folder)
    }

    /// Every store that can lie outside the home is made here, so that a restored home can change none of them.
    fn store_with(&self, credential: Option<(ObjectId, Credential)>, folder: Folder) -> Result<Confined> {
        let refusal = self.refusal_before_take_over(&folder)?;
        let store = match credential {
            Some((id, credential)) => self.engine.clients.open(id, credential, folder)?,
            None => Confined::on_disk(folder),
        };
        self.unit.follow(&store);
        Ok(store.refusing_changes(refusal))
    }

    /// The credential of the location that holds this URL.
    pub(super) fn credential_at(&self, url: &str) -> Result<(ObjectId, Credential)> {
        match self.location_of(url)?.as_ref().map(|location| &location.details) {
            Some(Details::ExternalLocation(ExternalLocation { credential: Some(id), .. })) => {
                Ok((*id, self.credential(&*self.store().object(*id)?)?))
            }
            _ => bail!(
                PermissionDenied,
                "{} is in no external location, so no credential opens it.",
                url.trim_end_matches('/')
            ),
        }
    }

    pub(super) async fn validate_location(&self, location: &Securable) -> Result<Reply> {
        let Details::ExternalLocation(details) = &location.details else {
            bail!(InternalError, "The {location} has no URL.")
        };
        self.report_on(self.store_at(Folder::stored(&details.url)?)?, details.read_only).await
    }

    pub(super) async fn validate_credential(&self, credential: &Target, url: &str, read_only: bool) -> Result<Reply> {
        let folder = Folder::parse(url)?;
        let object = self.usable_credential(credential, &folder)?;
        if let Some(location) = self.location_of(&folder.url)? {
            // Whether a folder holds a file would tell which partitions a table has.
            self.require(Privilege::Manage, &location)?;
            let mut around = self.claims(&folder)?;
            around.retain(|claim| folder.url.starts_with(&claim.folder.url));
            self.refuse_claims(&folder, &around)?;
        }
        let read_only = read_only || self.require_writable(&folder).is_err();
        self.report_on(self.store_with(Some((object.id, self.credential(&object)?)), folder)?, read_only).await
    }

    async fn report_on(&self, store: Confined, read_only: bool) -> Result<Reply> {
        self.decided()?;
        let mut listing = Listing::new(&REPORT);
        for (operation, outcome) in probe(&store, !read_only).await {
            match outcome {
                Some(Ok(())) => listing.add([&operation, &"PASS", &""]),
                Some(Err(error)) => listing.add([&operation, &"FAIL", &error.message]),
                None => listing.add([&operation, &"SKIP", &""]),
            }
        }
        listing.reply()
    }
}
