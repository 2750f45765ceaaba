//! Tokens. Anyone may make, list and revoke their own, and `admins` everyone's.

use chrono::{DateTime, SecondsFormat};
use lakewarden_catalog::{Caller, Done};
use lakewarden_metastore::now;
use lakewarden_policies::*;
use lakewarden_sql::NewToken;
use lakewarden_storage::random;

use crate::reply::{Listing, Reply};

pub(crate) const TOKEN_COLUMNS: [&str; 4] = ["token", "token_id", "principal", "expires_at"];

const MAX_TOKENS_EACH: usize = 600;

const MAX_COMMENT_BYTES: usize = 1_000;

pub(crate) fn new_secret() -> Result<String> {
    Ok(format!("{TOKEN_PREFIX}{}", hex::encode(random::<32>()?)))
}

pub(crate) fn time_text(seconds: i64) -> String {
    DateTime::from_timestamp(seconds, 0).unwrap_or_default().to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The privilege is checked first, so that the answer does not tell who exists.
fn token_holder(caller: &Caller, name: Option<Name>) -> Result<std::sync::Arc<Principal>> {
    let name = name.unwrap_or_else(|| caller.settings().principal.clone());
    if name != caller.settings().principal {
        caller.require_account_admin()?;
    }
    caller.store().require_principal(&name)
}

pub(crate) fn create_token(caller: &Caller, NewToken { holder, seconds, comment }: NewToken) -> Result<Reply> {
    let (holder, now) = (token_holder(caller, holder)?, now());
    if holder.is_group() {
        bail!(InvalidArgument, "{} is a group. A token is for a user or a service principal.", holder.name);
    }
    if comment.as_ref().is_some_and(|comment| comment.len() > MAX_COMMENT_BYTES) {
        bail!(LimitExceeded, "A token's comment may have at most {MAX_COMMENT_BYTES} bytes.");
    }
    if caller.store().tokens(Some(holder.id))?.iter().filter(|token| token.expires_at > now).count() >= MAX_TOKENS_EACH
    {
        bail!(LimitExceeded, "A principal may have at most {MAX_TOKENS_EACH} tokens. DROP TOKEN removes one.");
    }
    // Otherwise a stolen token could be traded for one that outlasts its expiry and its revocation.
    let proof = if is_account_admin(caller)? { None } else { caller.settings().credential };
    let expires_at = proof.map_or(now + seconds, |proof| proof.expires_at.min(now + seconds));
    let (secret, parent) = (new_secret()?, proof.and_then(|proof| proof.token));
    let id = caller.store().add_token(&secret, holder.id, now..expires_at, parent, comment.as_deref())?;
    let mut listing = Listing::new(&TOKEN_COLUMNS);
    listing.add([&secret, &id, &holder.name.as_str(), &time_text(expires_at)]);
    let mut reply = listing.reply()?;
    if let Reply::Rows(_, _, notice) = &mut reply
        && expires_at < now + seconds
    {
        *notice = Some(format!(
            "It ends at {}, with the token that you signed in with. An admin can make a longer one.",
            time_text(expires_at)
        ));
    }
    Ok(reply)
}

fn is_account_admin(caller: &Caller) -> Result<bool> {
    Ok(caller.decider().may_manage_account()?.is_allowed())
}

pub(crate) fn show_tokens(caller: &Caller, of: Option<Name>) -> Result<Reply> {
    let holder = if of.is_none() && is_account_admin(caller)? { None } else { Some(token_holder(caller, of)?.id) };
    let mut listing = Listing::new(&["token_id", "principal", "created_at", "expires_at", "comment"]);
    for token in caller.store().tokens(holder)?.into_iter().filter(|token| token.expires_at > now()) {
        let (holder, comment) = (caller.store().principal(token.principal)?, token.comment.unwrap_or_default());
        listing.add([
            &token.id,
            &holder.name.as_str(),
            &time_text(token.created_at),
            &time_text(token.expires_at),
            &comment,
        ]);
    }
    listing.reply()
}

pub(crate) fn drop_token(caller: &Caller, id: i64) -> Result<Done> {
    match caller.store().token(id)? {
        Some(token) if token.principal == caller.decider().principal().id || is_account_admin(caller)? => {
            caller.store().delete_token(id).map(|()| Done::default())
        }
        _ => bail!(NotFound("TOKEN"), "SHOW TOKENS lists no token with the id {id}."),
    }
}
