//! What a recipient may list. A table that the share's owner cannot read is left out.

use lakewarden_audit::Access;
use lakewarden_catalog::{Caller, RecipientCredential, shares_of};
use lakewarden_metastore::{Transaction, digest};
use lakewarden_policies::*;
use lakewarden_query::Stores;
use serde_json::{Value, json};

use crate::provider::links::Seals;
use crate::provider::requests::{Question, SharedListing, no_such_object};

const MAX_PAGE: usize = 1_000;

/// The protocol advises UUIDs.
pub(crate) fn stable_id(of: impl std::fmt::Debug) -> String {
    let digits: String = digest(format!("{of:?}").as_bytes()).chars().take(32).collect();
    uuid::Uuid::parse_str(&digits).unwrap_or_default().to_string()
}

fn described(share: &Securable) -> Value {
    let mut item = json!({"name": share.name, "id": stable_id(share.id), "comment": share.comment});
    item.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
    item
}

pub(crate) fn name_of(text: &str) -> Result<Name> {
    Name::new(text).map_err(|_| no_such_object())
}

pub(crate) fn recipient_credential(caller: &Caller) -> Result<RecipientCredential> {
    caller.settings().recipient.ok_or_else(no_such_object)
}

/// One that is not granted looks like none.
pub(crate) fn require_granted(caller: &Caller, share: Option<Securable>) -> Result<Securable> {
    let (recipient, share) = (recipient_credential(caller)?.recipient, share.ok_or_else(no_such_object)?);
    let mut access = Access::default();
    (access.object, access.kind) = (share.full_name().to_string(), share.kind().to_string());
    (access.principal, access.privilege) =
        (caller.settings().principal.as_str().to_owned(), Privilege::Select.to_string());
    let is_granted = share.share().is_some_and(|share| share.recipients.contains(&recipient));
    (access.id, access.allowed) = (Some(share.id.0), is_granted);
    access.reasons.push(format!("{} SELECT ON {}", if is_granted { "GRANT" } else { "lacks" }, share.as_sql()));
    caller.recorder().note(|action| action.accesses.push(access));
    if is_granted { Ok(share) } else { Err(no_such_object()) }
}

pub(crate) fn granted_share(caller: &Caller, name: &str) -> Result<Securable> {
    require_granted(caller, Securable::find(caller.store(), Kind::Share, &FullName(vec![name_of(name)?]))?)
}

/// With a schema, and then a table, it reads only what can have that name.
pub(crate) fn shared_tables<'a>(store: &Transaction, share: &'a Securable, only: &[Name]) -> Result<SharedTables<'a>> {
    let load = |item: &SharedItem| match item.alias.0.iter().zip(only).all(|(part, wanted)| part == wanted) {
        true => store.load_if_there(item.object),
        false => Ok(None),
    };
    let children = |schema: &Securable| match only {
        [_, table] => Ok(Vec::from_iter(store.child(schema.id, Kind::Table, table)?.map(|table| schema.child(table)))),
        _ => store.children(schema),
    };
    share.share().ok_or_else(no_such_object)?.tables(load, children)
}

pub(crate) fn one_share(caller: &Caller, name: &str) -> Result<Value> {
    Ok(json!({"share": described(&granted_share(caller, name)?)}))
}

/// Each under the key that orders it.
fn shared_items(caller: &Caller, listing: &SharedListing) -> Result<Vec<(Vec<Name>, Value)>> {
    let (share, schema) = match listing {
        SharedListing::Shares => {
            return Ok(shares_of(caller.store(), recipient_credential(caller)?.recipient)?
                .iter()
                .map(|share| (vec![share.name.clone()], described(share)))
                .collect());
        }
        SharedListing::Schemas(share) => (granted_share(caller, share)?, None),
        SharedListing::Tables(share, schema) => {
            (granted_share(caller, share)?, schema.as_deref().map(name_of).transpose()?)
        }
    };
    let (owner, mut items) = (caller.decider().as_principal(share.owner)?, Vec::new());
    let may_enter = owner.enter()?.is_allowed();
    for ([schema, name], (table, _)) in shared_tables(caller.store(), &share, schema.as_slice())? {
        if !may_enter || !owner.check(Privilege::Select, &table)?.is_allowed() {
            continue;
        }
        items.push(match listing {
            SharedListing::Schemas(_) => (vec![schema.clone()], json!({"name": schema, "share": share.name})),
            _ => {
                let (id, share_id) = (stable_id((share.id, table.id, &schema, &name)), stable_id(share.id));
                let item = json!({"name": name, "schema": schema, "share": share.name, "shareId": share_id, "id": id, "accessModes": ["url"]});
                (vec![schema, name], item)
            }
        });
    }
    items.dedup_by(|next, last| next.0 == last.0);
    if items.is_empty() && schema.is_some() { Err(no_such_object()) } else { Ok(items) }
}

pub(crate) fn list_shared(stores: &Stores, listing: &SharedListing, question: &Question) -> Result<Value> {
    let (mut items, seals) = (shared_items(stores.caller(), listing)?, Seals::of(&stores.resources().key_file)?);
    let purpose = format!("page {} {listing:?}", recipient_credential(stores.caller())?.recipient.0).to_lowercase();
    let after =
        match question.page_token.as_deref().filter(|token| !token.is_empty()).map(|token| seals.open(&purpose, token))
        {
            Some(None) => bail!(SharingError, "The page token is not one of this listing."),
            after => after.flatten().unwrap_or_else(Vec::<Name>::new),
        };
    items.retain(|(key, _)| *key > after);
    let rest = items.split_off(question.max_results.unwrap_or(MAX_PAGE).min(MAX_PAGE).min(items.len()));
    let next = rest.first().map(|_| seals.seal(&purpose, items.last().map_or(&after, |(key, _)| key))).transpose()?;
    let items: Vec<_> = items.into_iter().map(|(_, item)| item).collect();
    Ok(next.map_or_else(|| json!({"items": items}), |next| json!({"items": items, "nextPageToken": next})))
}
