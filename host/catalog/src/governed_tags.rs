//! Tags whose values, and those who may set them, are limited.

use std::sync::Arc;

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_sql::TagChange;

use crate::authorized::Authorized;
use crate::caller::Caller;
use crate::done::Done;
use crate::right;

/// Each statement reads the metastore's record, which holds them all.
const MAX_TAGS: usize = 1_000;
const MAX_VALUES: usize = 500;

pub fn change_governed_tag(
    store: &Transaction,
    _: &Authorized<right::MetastoreAdmin>,
    key: Name,
    change: TagChange,
) -> Result<Done> {
    let mut root = Arc::unwrap_or_clone(store.object(METASTORE)?);
    let sets_values = matches!(change, TagChange::Create { .. } | TagChange::Values(_));
    let tag = match (root.governed_tags.remove(&key), change) {
        (None, TagChange::Create { values, comment }) => Some(GovernedTag { values, comment, assigners: Vec::new() }),
        (Some(_), TagChange::Create { .. }) => bail!(AlreadyExists("TAG"), "The governed tag {key} exists already."),
        (None, _) => bail!(NotFound("TAG"), "There is no governed tag {key}. SHOW GOVERNED TAGS lists them."),
        (Some(tag), TagChange::Values(values)) => Some(GovernedTag { values, ..tag }),
        (Some(mut tag), TagChange::Assign { principals, may }) => {
            for name in principals {
                let id = store.require_principal(&name)?.id;
                tag.assigners.retain(|other| *other != id);
                tag.assigners.extend(may.then_some(id));
            }
            Some(tag)
        }
        (Some(_), TagChange::Drop) => None,
    };
    if let Some(tag) = tag.as_ref().filter(|_| sets_values) {
        if root.governed_tags.len() >= MAX_TAGS || tag.values.len() > MAX_VALUES {
            bail!(LimitExceeded, "There may be {MAX_TAGS} governed tags, each with {MAX_VALUES} values.");
        }
        tag.values.iter().try_for_each(|value| require_tag_value(value))?;
        require_all_to_fit(store, &key, tag)?;
    }
    root.governed_tags.extend(tag.map(|tag| (key, tag)));
    store.put_object(&root).map(|()| Done::default())
}

fn require_all_to_fit(store: &Transaction, key: &Name, tag: &GovernedTag) -> Result<()> {
    for object in store.objects()? {
        let mut values =
            object.columns.iter().map(|column| &column.tags).chain([&object.tags]).filter_map(|tags| tags.get(key));
        if let Err(error) = values.try_for_each(|value| tag.require_allowed(key, value)) {
            bail!(
                DependentObjects,
                "Change the tag on {} first. {}",
                Securable::load(store, object.id)?,
                error.message
            );
        }
    }
    Ok(())
}

/// For setting a tag, and with `None` for removing it.
pub(crate) fn require_may_assign(caller: &Caller, key: &Name, value: Option<&str>) -> Result<()> {
    let root = caller.store().object(METASTORE)?;
    let governed = root.governed_tags.iter().find(|(own, _)| own.is(key.as_str().trim()));
    let Some((own, tag)) = governed else { return Ok(()) };
    if own != key && value.is_some() {
        bail!(InvalidArgument, "The key {key} differs from the governed tag {own} only by spaces.");
    }
    if !tag.assigners.iter().any(|id| caller.decider().acts_as(*id)) {
        let who = &caller.decider().principal().name;
        caller.require_metastore_admin().map_err(|error| {
            error.class.error(format_args!(
                "The tag {key} is governed. An admin can run: GRANT ASSIGN ON GOVERNED TAG {key} TO {who}"
            ))
        })?;
    }
    value.map_or(Ok(()), |value| tag.require_allowed(key, value))
}

/// Everyone sees the keys and values. Of those who may set them, others than admins see only themselves and their groups.
pub fn list_governed_tags(caller: &Caller) -> Result<Vec<[String; 4]>> {
    let (store, mut rows) = (caller.store(), Vec::new());
    for (key, tag) in &store.object(METASTORE)?.governed_tags {
        let mut assigners = Vec::new();
        let is_admin = caller.decider().is_metastore_admin()?;
        for id in tag.assigners.iter().filter(|id| caller.decider().acts_as(**id) || is_admin) {
            assigners.extend(
                store.holds_principal(*id)?.then(|| store.principal(*id)).transpose()?.map(|it| it.name.to_string()),
            );
        }
        let values: Vec<_> = tag.values.iter().map(|value| sql::quote_string(value)).collect();
        rows.push([
            key.as_str().to_owned(),
            values.join(", "),
            assigners.join(", "),
            tag.comment.clone().unwrap_or_default(),
        ]);
    }
    Ok(rows)
}
