//! What a user or a recipient has shown. It is checked again in each statement's own transaction.

use std::sync::Arc;

use lakewarden_audit::Origin;
use lakewarden_metastore::{Transaction, now};
use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct RecipientCredential {
    pub recipient: ObjectId,
    /// The id of its token or link. Another Lakewarden has neither.
    pub token: Option<i64>,
}

pub fn not_a_recipient() -> Error {
    ErrorClass::Unauthenticated.error("The token is not that of a recipient.")
}

pub fn sharing_is_on(store: &Transaction) -> Result<bool> {
    Ok(store.object(METASTORE)?.properties.get(Share::SWITCH_PROPERTY).is_none_or(|switch| switch == "on"))
}

impl RecipientCredential {
    /// Gives the recipient.
    pub fn require(&self, store: &Transaction, origin: &Origin) -> Result<Arc<Object>> {
        let recipient = store.holds_object(self.recipient)?.then(|| store.object(self.recipient)).transpose()?;
        let recipient = recipient.ok_or_else(not_a_recipient)?;
        let (details, tokens) =
            (recipient.recipient().ok_or_else(not_a_recipient)?, store.recipient_tokens(self.recipient)?);
        let is_live = match self.token {
            Some(id) => {
                details.sharing_id.is_none() && tokens.iter().any(|token| token.id == id && token.expires_at > now())
            }
            None => details.sharing_id.is_some(),
        };
        let cause = if !sharing_is_on(store)? {
            "sharing is off"
        } else if store.awaits_take_over(self.token.unwrap_or(self.recipient.0))? {
            "the home was restored, and has not run ALTER METASTORE TAKE OVER"
        } else if !is_live {
            "its token has expired or was replaced"
        } else if !details.admits(origin.address.as_ref().and_then(|address| address.parse().ok())) {
            "the address is not on its access list"
        } else {
            return Ok(recipient);
        };
        bail!(Unauthenticated, "The recipient {} is refused: {cause}.", recipient.name)
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct UserCredential {
    /// A principal that is dropped and created again has another.
    pub principal: PrincipalId,
    /// An identity provider's token has no id here.
    pub token: Option<i64>,
    pub expires_at: i64,
}

/// The same for every cause, so that it tells a guesser nothing.
pub fn not_signed_in() -> Error {
    ErrorClass::Unauthenticated
        .error("The token is wrong, expired or revoked, or its principal is not active. An admin can run CREATE TOKEN FOR you.")
}

impl UserCredential {
    pub fn require(&self, store: &Transaction, name: &Name) -> Result<()> {
        let is_active = |principal: &Principal| principal.id == self.principal && !principal.deactivated;
        let is_valid = |id: i64| Ok::<_, Error>(store.token(id)?.is_some() && !store.awaits_take_over(id)?);
        let is_live = now() < self.expires_at
            && store.principal_named(name)?.is_some_and(|principal| is_active(&principal) && !principal.is_group())
            && self.token.map_or(Ok(true), is_valid)?;
        if is_live { Ok(()) } else { Err(not_signed_in()) }
    }
}
