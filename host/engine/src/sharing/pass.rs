//! What a recipient has shown. It is checked again in each request's own transaction.

use std::sync::Arc;

use lakewarden_audit::Origin;
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use serde::{Deserialize, Serialize};

use crate::sign_in::now;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub(crate) recipient: ObjectId,
    /// The id of its token or link. Another Lakewarden has neither.
    pub(crate) token: Option<i64>,
}

pub(super) fn refusal() -> Error {
    ErrorClass::Unauthenticated.error("The token is not that of a recipient.")
}

pub(crate) fn is_on(store: &Transaction) -> Result<bool> {
    Ok(store.object(METASTORE)?.properties.get(super::SWITCH).is_none_or(|switch| switch == "on"))
}

impl Pass {
    /// Gives the recipient.
    pub(crate) fn require(&self, store: &Transaction, origin: &Origin) -> Result<Arc<Object>> {
        let recipient = store.holds_object(self.recipient)?.then(|| store.object(self.recipient)).transpose()?;
        let recipient = recipient.ok_or_else(refusal)?;
        let (details, tokens) = (recipient.recipient().ok_or_else(refusal)?, store.recipient_tokens(self.recipient)?);
        let is_live = match self.token {
            Some(id) => {
                details.sharing_id.is_none() && tokens.iter().any(|token| token.id == id && token.expires_at > now())
            }
            None => details.sharing_id.is_some(),
        };
        let cause = if !is_on(store)? {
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
