//! The tree of catalogs, and an object's page.

use lakewarden_catalog::{Caller, shown_body};
use lakewarden_policies::*;
use lakewarden_query::{Binder, described};
use lakewarden_sql::Target;

use crate::access::access_of;
use crate::types::{Field, Item, PAGE, Page, Profile, Viewer};

pub(crate) fn item(object: &Securable) -> Item {
    Item {
        id: object.id.0,
        kind: object.kind().to_string(),
        name: object.full_name().to_string(),
        label: object.name.clone(),
        comment: object.comment.clone(),
        matches: Vec::new(),
    }
}

pub fn viewer_of(caller: &Caller) -> Result<Viewer> {
    let audit = Securable::find(caller.store(), Kind::Table, &FullName::parse("system.access.audit")?)?;
    Ok(Viewer {
        principal: caller.settings().principal.clone(),
        workspace: caller.settings().workspace.clone(),
        is_admin: caller.decider().acts_as(ADMINS),
        is_metastore_admin: caller.decider().is_metastore_admin()?,
        may_read_audit: audit
            .map(|audit| caller.decider().check(Privilege::Select, &audit))
            .transpose()?
            .is_some_and(|read| read.is_allowed()),
    })
}

/// `after` is the id and the name of a child that was shown.
pub fn list_children(caller: &Caller, parent: FullName, after: &str) -> Result<Page<Item>> {
    let kind = [Kind::Metastore, Kind::Catalog].get(parent.0.len()).copied().unwrap_or(Kind::Schema);
    let (parent, mut shown) = (caller.visible(&Target { kind, name: parent })?, Vec::new());
    let mut after = match after.split_once(' ').map(|(id, name)| (name, id.parse())) {
        Some((name, Ok(id))) => (name.to_owned(), ObjectId(id)),
        None if after.is_empty() => (String::new(), ObjectId(0)),
        _ => bail!(InvalidArgument, "`after` must be the `next` of an earlier page."),
    };
    let held = caller.held_children(&parent)?;
    while shown.len() <= PAGE {
        let is_later = |child: &&Securable| (child.name.as_str(), child.id) > (after.0.as_str(), after.1);
        let children = match &held {
            Some(held) => held.iter().filter(is_later).cloned().collect(),
            None => caller.store().children_after(&parent, (&after.0, after.1))?,
        };
        let Some(last) = children.last() else { break };
        after = (last.name.as_str().to_owned(), last.id);
        for child in children.into_iter().filter(|child| child.catalog().is_some()) {
            if shown.len() <= PAGE && caller.is_visible(&child)? {
                shown.push(child);
            }
        }
    }
    let last = shown.get(PAGE).and(shown.get(PAGE - 1));
    let next = last.map(|last| format!("{} {}", last.id.0, last.name.as_str()));
    Ok(Page { items: shown.iter().take(PAGE).map(item).collect(), next })
}

pub async fn profile_of(binder: &Binder, target: Target) -> Result<Profile> {
    let caller = binder.caller();
    let object = described(binder, &target).await?;
    let field = |Column { name, data_type, nullable, comment, tags, .. }: Column| Field {
        name,
        data_type,
        nullable,
        comment,
        tags,
    };
    let parameters = if let Details::Function(function) = &object.details { &function.parameters[..] } else { &[] };
    let parameters = parameters.iter().map(|parameter| Column::new(parameter.name.as_str(), &parameter.data_type));
    let access = match object.kind().is_relation() {
        true => Some(access_of(binder, caller.decider(), &object).await?),
        false => None,
    };
    Ok(Profile {
        item: item(&object),
        parts: object.full_name().clone(),
        owner: binder.store().principal(object.owner)?.name.clone(),
        tags: object.tags.clone(),
        columns: object.columns.iter().cloned().chain(parameters).map(field).collect(),
        definition: shown_body(caller, &object)?.filter(|text| !text.is_empty()).map(str::to_owned),
        may_manage: caller.decider().may_inspect(&object)?.is_allowed(),
        access,
    })
}
