//! Recipients, their activation links and their tokens.

use lakewarden_catalog::{draft_record, place_of, sharing_is_on};
use lakewarden_metastore::{Transaction, now};
use lakewarden_policies::*;
use lakewarden_sql::{Create, DEFAULT_TOKEN_SECONDS};
use serde_json::{Value, json};

use crate::commands::tokens::{new_secret, time_text};
use crate::context::StatementContext;
use crate::provider::requests::no_such_object;
use crate::reply::{Listing, Reply};

pub(crate) const LINK_COLUMNS: [&str; 3] = ["activation_link", "recipient", "expires_at"];

pub(crate) fn create_recipient(
    context: &StatementContext,
    create: &Create,
    recipient: Recipient,
    seconds: Option<i64>,
) -> Result<Reply> {
    let mut listing = Listing::new(&LINK_COLUMNS);
    let Some(place) = place_of(context.caller(), create)? else { return listing.reply() };
    let (mut object, signs) = (
        draft_record(context.caller(), &place, create, || context.store().new_object_id())?,
        recipient.sharing_id.is_some(),
    );
    object.details = Details::Recipient(recipient);
    context.store().put_object(&object)?;
    if !signs {
        return new_link(context, &object, 0, seconds);
    }
    listing.add([&"", &object.name.as_str(), &""]);
    listing.reply()
}

/// Earlier tokens end after `grace` seconds.
pub(crate) fn new_link(
    context: &StatementContext,
    recipient: &Object,
    grace: i64,
    seconds: Option<i64>,
) -> Result<Reply> {
    if recipient.recipient().is_some_and(|details| details.sharing_id.is_some()) {
        bail!(InvalidArgument, "{} signs its requests, and has no token.", recipient.name);
    } else if !sharing_is_on(context.store())? {
        bail!(PermissionDenied, "Sharing is off. An admin can run: ALTER METASTORE SET SHARING ON");
    }
    let default = context
        .store()
        .object(METASTORE)?
        .properties
        .get(Recipient::TOKEN_SECONDS_PROPERTY)
        .and_then(|seconds| seconds.parse().ok());
    let (code, now) = (new_secret()?, now());
    let expires_at = now + seconds.or(default).unwrap_or(DEFAULT_TOKEN_SECONDS);
    context.store().add_activation(&code, recipient.id, expires_at, now, now + grace)?;
    let mut listing = Listing::new(&LINK_COLUMNS);
    listing.add([
        &format!("{}/activate/{code}", context.engine().sharing.endpoint()?),
        &recipient.name.as_str(),
        &time_text(expires_at),
    ]);
    listing.reply()
}

/// Under the write lock, so that of two who come at once only one gets a token.
pub(crate) fn activate(context: &StatementContext, code: &str) -> Result<Value> {
    let link =
        context.store().recipient_token_with_secret(code)?.filter(|link| !link.is_active).ok_or_else(no_such_object)?;
    let (token, endpoint) = (new_secret()?, context.engine().sharing.endpoint()?);
    context.store().activate(&link, &token)?;
    Ok(
        json!({"shareCredentialsVersion": 1, "endpoint": endpoint, "bearerToken": token, "expirationTime": time_text(link.expires_at)}),
    )
}

pub(crate) fn facts_about_recipient(
    store: &Transaction,
    id: ObjectId,
    recipient: &Recipient,
) -> Result<Vec<(&'static str, String)>> {
    let mut facts = vec![
        ("Sharing Identifier", recipient.sharing_id.clone().unwrap_or_default()),
        ("IP Access List", recipient.ip_access_list.join(", ")),
    ];
    facts.extend(recipient.properties.iter().map(|(key, value)| ("Property", format!("{} = {value}", key.as_str()))));
    for token in store.recipient_tokens(id)?.into_iter().filter(|token| token.expires_at > now()) {
        facts.push((
            if token.is_active { "Token" } else { "Unused Link" },
            format!("until {}", time_text(token.expires_at)),
        ));
    }
    Ok(facts)
}
