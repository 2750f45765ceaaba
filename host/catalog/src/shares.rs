//! Changes to shares and recipients.

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_sql::{ItemClauses, RecipientChange, ShareChange, Target};

use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::done::Done;
use crate::managed::refuse_undoing_files;
use crate::resolve::complete;
use crate::right;

fn put_details(store: &Transaction, object: &Securable, details: Details) -> Result<Done> {
    let mut changed = object.object().clone();
    changed.details = details;
    refuse_undoing_files(store, object, &changed)?;
    store.put_object(&changed).map(|()| Done::default())
}

pub fn alter_recipient(
    store: &Transaction,
    recipient: &Authorized<right::Manage>,
    change: &RecipientChange,
) -> Result<Done> {
    let mut details = recipient.recipient().cloned().unwrap_or_default();
    match change {
        RecipientChange::AccessList(list) => details.ip_access_list.clone_from(list),
        RecipientChange::Properties(changes) => {
            details.properties.retain(|key, _| changes.iter().all(|(changed, _)| changed != key));
            details.properties.extend(changes.iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))));
        }
    }
    put_details(store, recipient, Details::Recipient(details))
}

pub fn alter_share(caller: &Caller, share: &Authorized<right::Manage>, change: &ShareChange) -> Result<Done> {
    let mut details = share.share().cloned().unwrap_or_default();
    let mut items = Vec::new();
    for item in details.items {
        items.extend(caller.store().holds_object(item.object)?.then_some(item));
    }
    details.items = items;
    let (clauses, object, old) = match change {
        ShareChange::Remove(name) => {
            details.items.remove(position_in(caller, share, &details, name)?);
            return put_details(caller.store(), share, Details::Share(details));
        }
        ShareChange::Add(clauses) => {
            (clauses, caller.require_named(&clauses.object, clauses.object.kind.main_privilege())?, None)
        }
        ShareChange::Alter(clauses) => {
            let old = details.items.remove(position_in(caller, share, &details, &clauses.object)?);
            let object = caller.load(old.object)?;
            caller.require(object.kind().main_privilege(), &object)?;
            (clauses, object, Some(old))
        }
    };
    let owner =
        Decider::new(caller.transaction(), &caller.store().principal(share.owner)?.name, &Name::new("default")?)?;
    caller
        .enforce(owner.check(object.kind().main_privilege(), &object)?)
        .map_err(|error| error.class.error(format_args!("A share reads as its owner, and {}", error.message)))?;
    let (ItemClauses { alias, partitions, history, comment, .. }, old) = (clauses, old.as_ref());
    let mut item = SharedItem::new(
        &object,
        alias.as_ref().or(old.map(|old| &old.alias)).cloned(),
        partitions.as_ref().or(old.map(|old| &old.partitions)).cloned().unwrap_or_default(),
        history.or(old.map(|old| old.history)).unwrap_or_default(),
    )?;
    item.comment = comment.clone().or(old.and_then(|old| old.comment.clone()));
    details.add(item)?;
    put_details(caller.store(), share, Details::Share(details))
}

/// By its shared name, or else by the object's own.
fn position_in(caller: &Caller, share: &Securable, details: &Share, name: &Target) -> Result<usize> {
    let positions = |is_it: &dyn Fn(&SharedItem) -> bool| {
        (0..).zip(&details.items).filter(|(_, item)| is_it(item)).map(|(position, _)| position).collect::<Vec<_>>()
    };
    let mut found =
        positions(&|item| item.alias == name.name && (item.alias.0.len() == 1) == (name.kind == Kind::Schema));
    if found.is_empty() {
        let object = Securable::find(caller.store(), name.kind, &complete(name, &caller.settings().schema)?)?;
        found = positions(&|item| object.as_ref().is_some_and(|object| object.id == item.object));
    }
    match found.as_slice() {
        [position] => Ok(*position),
        [] => {
            bail!(NotFound("SHARED_OBJECT"), "The {share} holds no {}. See SHOW ALL IN {}.", name.name, share.as_sql())
        }
        _ => bail!(InvalidArgument, "The {share} holds {} more than once. Use its shared name.", name.name),
    }
}

pub fn grant_share(
    caller: &Caller,
    share: &Authorized<right::Manage>,
    recipients: &[Target],
    gives: bool,
) -> Result<Done> {
    let mut details = share.share().cloned().unwrap_or_default();
    for recipient in recipients {
        match gives {
            true => details.recipients.insert(caller.require_named(recipient, Privilege::Manage)?.id),
            false => details.recipients.remove(&caller.find_named(recipient, Privilege::Manage)?.id),
        };
    }
    put_details(caller.store(), share, Details::Share(details))
}

/// In order of name.
pub fn shares_of(store: &Transaction, recipient: ObjectId) -> Result<Vec<Securable>> {
    let mut shares = store.children(&Securable::load(store, METASTORE)?)?;
    shares.retain(|object| object.share().is_some_and(|share| share.recipients.contains(&recipient)));
    Ok(shares)
}
