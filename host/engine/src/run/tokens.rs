//! Tokens. Anyone may make, list and revoke their own, and `admins` everyone's.

use chrono::{DateTime, SecondsFormat};
use lakewarden_policies::*;

use super::show::Listing;
use super::{Reply, Run};
use crate::sign_in::now;
use crate::statement::NewToken;
use crate::storage::random;
use crate::{Done, TOKEN_PREFIX};

pub(super) const REPORT: [&str; 4] = ["token", "token_id", "principal", "expires_at"];
const MAX_TOKENS_EACH: usize = 600;
const MAX_COMMENT_BYTES: usize = 1_000;

pub(super) fn new_secret() -> Result<String> {
    Ok(format!("{TOKEN_PREFIX}{}", hex::encode(random::<32>()?)))
}

pub(super) fn time(seconds: i64) -> String {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true)
}

impl Run {
    /// The privilege is checked first, so that the answer does not tell who exists.
    fn token_holder(&self, name: Option<Name>) -> Result<std::sync::Arc<Principal>> {
        let name = name.unwrap_or_else(|| self.settings.principal.clone());
        if name != self.settings.principal {
            self.require_admin()?;
        }
        self.store().require_principal(&name)
    }

    pub(super) fn create_token(&self, NewToken { holder, seconds, comment }: NewToken) -> Result<Reply> {
        let (holder, now) = (self.token_holder(holder)?, now());
        if holder.is_group() {
            bail!(InvalidArgument, "{} is a group. A token is for a user or a service principal.", holder.name);
        }
        if comment.as_ref().is_some_and(|comment| comment.len() > MAX_COMMENT_BYTES) {
            bail!(LimitExceeded, "A token's comment may have at most {MAX_COMMENT_BYTES} bytes.");
        }
        if self.store().tokens(Some(holder.id))?.iter().filter(|token| token.expires_at > now).count()
            >= MAX_TOKENS_EACH
        {
            bail!(LimitExceeded, "A principal may have at most {MAX_TOKENS_EACH} tokens. DROP TOKEN removes one.");
        }
        // Otherwise a stolen token could be traded for one that outlasts its expiry and its revocation.
        let proof = if self.is_admin()? { None } else { self.settings.proof };
        let expires_at = proof.map_or(now + seconds, |proof| proof.expires_at.min(now + seconds));
        let (secret, parent) = (new_secret()?, proof.and_then(|proof| proof.token));
        let id = self.store().add_token(&secret, holder.id, now..expires_at, parent, comment.as_deref())?;
        let mut listing = Listing::new(&REPORT);
        listing.add([&secret, &id, &holder.name.as_str(), &time(expires_at)]);
        let mut reply = listing.reply()?;
        if let Reply::Rows(_, _, notice) = &mut reply
            && expires_at < now + seconds
        {
            *notice = Some(format!(
                "It ends at {}, with the token that you signed in with. An admin can make a longer one.",
                time(expires_at)
            ));
        }
        Ok(reply)
    }

    fn is_admin(&self) -> Result<bool> {
        Ok(self.caller.check(Privilege::Manage, &self.load(METASTORE)?)?.is_allowed())
    }

    pub(super) fn show_tokens(&self, of: Option<Name>) -> Result<Reply> {
        let holder = if of.is_none() && self.is_admin()? { None } else { Some(self.token_holder(of)?.id) };
        let mut listing = Listing::new(&["token_id", "principal", "created_at", "expires_at", "comment"]);
        for token in self.store().tokens(holder)?.into_iter().filter(|token| token.expires_at > now()) {
            let (holder, comment) = (self.store().principal(token.principal)?, token.comment.unwrap_or_default());
            listing.add([&token.id, &holder.name.as_str(), &time(token.created_at), &time(token.expires_at), &comment]);
        }
        listing.reply()
    }

    pub(super) fn drop_token(&self, id: i64) -> Result<Done> {
        match self.store().token(id)? {
            Some(token) if token.principal == self.caller.principal().id || self.is_admin()? => {
                self.store().delete_token(id).map(|()| Done::default())
            }
            _ => bail!(NotFound("TOKEN"), "SHOW TOKENS lists no token with the id {id}."),
        }
    }
}
