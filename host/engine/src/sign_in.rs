//! Sessions for those who have proved who they are. The proof is checked again for each statement.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use crate::{Engine, Session};

/// Every token starts with it, so that scanners for secrets can find one.
pub const TOKEN_PREFIX: &str = "lwt_";

#[derive(Clone, Copy)]
pub(crate) struct Proof {
    /// A principal that is dropped and created again has another.
    principal: PrincipalId,
    /// An identity provider's token has no id here.
    pub(crate) token: Option<i64>,
    pub(crate) expires_at: i64,
}

pub(crate) fn now() -> i64 {
    chrono::Utc::now().timestamp()
}

/// The same for every cause, so that it tells a guesser nothing.
fn refusal() -> Error {
    ErrorClass::Unauthenticated
        .error("The token is wrong, expired or revoked, or its principal is not active. An admin can run CREATE TOKEN FOR you.")
}

impl Proof {
    pub(crate) fn require(&self, store: &Transaction, name: &Name) -> Result<()> {
        let is_active = |principal: &Principal| principal.id == self.principal && !principal.deactivated;
        let is_valid = |id: i64| Ok::<_, Error>(store.token(id)?.is_some() && !store.awaits_take_over(id)?);
        let is_live = now() < self.expires_at
            && store.principal_named(name)?.is_some_and(|principal| is_active(&principal) && !principal.is_group())
            && self.token.map_or(Ok(true), is_valid)?;
        if is_live { Ok(()) } else { Err(refusal()) }
    }
}

impl Engine {
    /// A session for the holder of a token from `CREATE TOKEN`. It ends when the token does.
    pub fn sign_in(&self, token: &str, workspace: &str) -> Result<Session> {
        let store = self.metastore.read()?;
        let token = store.token_with_secret(token)?.ok_or_else(refusal)?;
        let proof = Proof { principal: token.principal, token: Some(token.id), expires_at: token.expires_at };
        self.proven(&store.principal(token.principal)?.name, workspace, proof)
    }

    /// A session for a principal for whom an identity provider vouches until `expires_at`, in Unix seconds.
    ///
    /// The built-in `admin` is refused: it is no account of the provider's, whoever has that name there.
    pub fn sign_in_until(&self, principal: &str, workspace: &str, expires_at: i64) -> Result<Session> {
        let name = Name::of_principal(principal).ok().filter(|name| name.as_str() != "admin").ok_or_else(refusal)?;
        let principal = self.metastore.read()?.principal_named(&name)?.ok_or_else(refusal)?;
        self.proven(&name, workspace, Proof { principal: principal.id, token: None, expires_at })
    }

    fn proven(&self, principal: &Name, workspace: &str, proof: Proof) -> Result<Session> {
        let mut session = self.session(principal.as_str(), workspace)?;
        session.settings.proof = Some(proof);
        session.check().map(|()| session)
    }
}

impl Session {
    /// Whether both were signed in as one principal, in one workspace.
    pub fn has_identity_of(&self, other: &Self) -> bool {
        let identity = |session: &Self| Some((session.settings.proof?.principal, session.settings.workspace.clone()));
        identity(self).is_some() && identity(self) == identity(other)
    }

    /// Goes on under the proof of a newer sign-in with the same identity, as when a client has renewed its token.
    pub fn renew(&mut self, newer: &Self) -> Result<()> {
        if !self.has_identity_of(newer) {
            return Err(refusal());
        }
        (self.settings.proof, self.settings.origin) = (newer.settings.proof, newer.settings.origin.clone());
        Ok(())
    }
}
