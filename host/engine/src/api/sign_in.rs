//! Sessions for those who have proved who they are. The proof is checked again for each statement.

use lakewarden_catalog::{UserCredential, not_signed_in};
use lakewarden_policies::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::engine::Engine;
use crate::provider::links::Seals;
use crate::session::Session;

const DELEGATION: &str = "delegation";

impl Engine {
    /// A session for the holder of a token from `CREATE TOKEN`. It ends when the token does.
    pub fn sign_in(&self, token: &str, workspace: &str) -> Result<Session> {
        let store = self.metastore.read()?;
        let token = store.token_with_secret(token)?.ok_or_else(not_signed_in)?;
        let credential =
            UserCredential { principal: token.principal, token: Some(token.id), expires_at: token.expires_at };
        self.proven(&store.principal(token.principal)?.name, workspace, credential)
    }

    /// A session for a principal for whom an identity provider vouches until `expires_at`, in Unix seconds.
    ///
    /// The built-in `admin` is refused: it is no account of the provider's, whoever has that name there.
    pub fn sign_in_until(&self, principal: &str, workspace: &str, expires_at: i64) -> Result<Session> {
        let name =
            Name::of_principal(principal).ok().filter(|name| name.as_str() != "admin").ok_or_else(not_signed_in)?;
        let principal = self.metastore.read()?.principal_named(&name)?.ok_or_else(not_signed_in)?;
        self.proven(&name, workspace, UserCredential { principal: principal.id, token: None, expires_at })
    }

    /// The session and the note that were delegated, while that sign-in lasts. The note must say what the holder may do.
    pub fn redeem<T: DeserializeOwned>(&self, sealed: &str) -> Result<(Session, T)> {
        let opened: Option<(Name, Name, UserCredential, T)> =
            Seals::of(&self.resources.key_file)?.open(DELEGATION, sealed);
        let (principal, workspace, credential, note) = opened.ok_or_else(not_signed_in)?;
        Ok((self.proven(&principal, workspace.as_str(), credential)?, note))
    }

    fn proven(&self, principal: &Name, workspace: &str, credential: UserCredential) -> Result<Session> {
        let mut session = self.session(principal.as_str(), workspace)?;
        session.settings_mut().credential = Some(credential);
        session.check().map(|()| session)
    }
}

impl Session {
    /// Seals this session's sign-in with a note, for [`Engine::redeem`] on any replica. The text holds no token.
    pub fn delegate(&self, note: &impl Serialize) -> Result<String> {
        let credential = self.settings.credential.ok_or_else(not_signed_in)?;
        let sealed = (&self.settings.principal, &self.settings.workspace, credential, note);
        Seals::of(&self.engine.resources.key_file)?.seal(DELEGATION, &sealed)
    }

    /// Whether both were signed in as one principal, in one workspace.
    pub fn has_identity_of(&self, other: &Self) -> bool {
        self.identity().is_some() && self.identity() == other.identity()
    }

    pub(crate) fn identity(&self) -> Option<(PrincipalId, Name)> {
        Some((self.settings.credential?.principal, self.settings.workspace.clone()))
    }

    /// Goes on under the proof of a newer sign-in with the same identity, as when a client has renewed its token.
    pub fn renew(&mut self, newer: &Self) -> Result<()> {
        if !self.has_identity_of(newer) {
            return Err(not_signed_in());
        }
        let settings = self.settings_mut();
        (settings.credential, settings.origin) = (newer.settings.credential, newer.settings.origin.clone());
        Ok(())
    }
}
