//! What files can declare, listed by name so that two metastores can be compared.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lakewarden_metastore::{Contents, Item};
use lakewarden_policies::*;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Add,
    Change,
    Remove,
    /// SQL made it, and files manage it from now on.
    TakeOver,
    /// It stays, and files no longer manage it.
    Release,
}

#[derive(Debug, Serialize)]
pub struct Declaration {
    pub edit: Edit,
    /// Such as `user ann`, or `GRANT SELECT ON TABLE c.s.t TO ann`.
    pub what: String,
    pub place: Option<String>,
    pub before: Option<String>,
    pub after: Option<String>,
}

struct Entry {
    value: String,
    /// Where files declare it, if they do.
    place: Option<String>,
}

pub(crate) fn declarations(before: &Contents, after: &Contents) -> Result<Vec<Declaration>> {
    let (names, mut found) =
        (HashMap::<_, _>::from_iter(before.principals.iter().map(|it| (it.id, &it.name))), Vec::new());
    for new in &after.principals {
        if let Some(old) = names.get(&new.id).filter(|old| ***old != new.name) {
            let (what, before, after) =
                (format!("name of {} {old}", new.kind), Some(old.to_string()), Some(new.name.to_string()));
            found.push(Declaration { edit: Edit::Change, what, place: None, before, after });
        }
    }
    let (before, after) = (inventory(before)?, inventory(after)?);
    for what in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        let (old, new) = (before.get(what), after.get(what));
        let is_managed = |entry: Option<&Entry>| entry.is_some_and(|entry| entry.place.is_some());
        let edit = match (old, new) {
            // Every object has an owner, which comes and goes with it.
            (None, _) | (_, None) if what.starts_with("owner of") && !is_managed(old.or(new)) => continue,
            (None, _) => Edit::Add,
            (_, None) => Edit::Remove,
            _ if !is_managed(old) && is_managed(new) => Edit::TakeOver,
            (Some(old), Some(new)) if old.value != new.value => Edit::Change,
            _ if is_managed(old) && !is_managed(new) => Edit::Release,
            _ => continue,
        };
        let place = [new, old].into_iter().flatten().find_map(|entry| entry.place.clone());
        let [before, after] = [old, new].map(|entry| entry.map(|entry| entry.value.clone()));
        found.push(Declaration { edit, what: what.clone(), place, before, after });
    }
    found.sort_by_key(|declaration| declaration.edit);
    Ok(found)
}

/// The grants and memberships that SQL has given, which no review of the files would show.
pub(crate) fn beside_files(contents: &Contents) -> Result<Vec<String>> {
    let (facts, mut found) = (contents.facts(), Vec::new());
    let managed: BTreeSet<_> = contents.managed.iter().map(|(item, _)| item).collect();
    for &(on, to, grant) in &contents.grants {
        if grant.effect == Effect::Allow && on != DEFAULT_WORKSPACE && !managed.contains(&Item::Grant(on, to, grant)) {
            found.push(
                Reason::Grant { grant, on: Securable::load(&facts, on)?, to: facts.principal(to)?.name.clone() }
                    .to_string(),
            );
        }
    }
    // The members of a group that the files call external are meant to come from elsewhere.
    for &GroupMember(group, member, until) in
        contents.members.iter().filter(|it| !managed.contains(&Item::Principal(it.0)))
    {
        let (group, member) = (facts.principal(group)?, facts.principal(member)?);
        if group.id != ADMINS || !member.name.is("admin") {
            let kind = member.kind.to_string().to_uppercase();
            found.push(format!("ALTER GROUP {} ADD {kind} {}{}", group.name, member.name, Until::clause(until)));
        }
    }
    found.sort();
    Ok(found)
}

fn inventory(contents: &Contents) -> Result<BTreeMap<String, Entry>> {
    let (facts, objects) = (contents.facts(), contents.securables()?);
    let places: BTreeMap<_, _> = contents.managed.iter().map(|(item, place)| (item, place)).collect();
    let mut entries = BTreeMap::new();
    for rule in &contents.rules {
        entries
            .insert(format!("rule {}", rule.id), Entry { value: rule.canonical()?, place: Some(rule.place.clone()) });
    }
    let mut add = |item: Item, what: String, value: String| {
        entries.insert(what, Entry { value, place: places.get(&item).map(|place| (*place).clone()) });
    };
    let mut members = HashMap::<_, BTreeSet<_>>::new();
    for GroupMember(group, member, until) in &contents.members {
        members.entry(*group).or_default().insert(format!(
            "{}{}",
            facts.principal(*member)?.name,
            Until::clause(*until)
        ));
    }
    for principal in &contents.principals {
        let attributes = principal.attributes.iter().map(|(key, value)| format!("{key} = {value}"));
        let attributes: Vec<_> =
            principal.deactivated.then(|| "deactivated".to_owned()).into_iter().chain(attributes).collect();
        add(Item::Principal(principal.id), format!("{} {}", principal.kind, principal.name), attributes.join(", "));
        if members.contains_key(&principal.id) || places.contains_key(&Item::Members(principal.id)) {
            let names = Vec::from_iter(members.remove(&principal.id).unwrap_or_default());
            add(Item::Members(principal.id), format!("members of {}", principal.name), names.join(", "));
        }
    }
    for &(on, to, grant) in &contents.grants {
        let reason = Reason::Grant { grant, on: Securable::load(&facts, on)?, to: facts.principal(to)?.name.clone() };
        add(Item::Grant(on, to, grant), reason.to_string(), String::new());
    }
    for (_, object, entry) in crate::sharing::entries(&facts, &objects)? {
        add(Item::Object(object.id), object.to_string(), toml::Value::from(entry).to_string());
    }
    for object in &objects {
        let id = object.id;
        add(Item::Owner(id), format!("owner of {object}"), facts.principal(object.owner)?.name.to_string());
        match &object.details {
            Details::Workspace => {
                let catalog = object.properties.get(DEFAULT_CATALOG).map(|name| format!("default catalog {name}"));
                add(Item::Object(id), object.to_string(), catalog.unwrap_or_default())
            }
            Details::Function(function) => {
                add(Item::Object(id), object.to_string(), crate::export::function_sql(object, function))
            }
            // Files declare these with the sharing entries above.
            Details::Share(_) | Details::Recipient(_) => {}
            // Files can grant on these, but only SQL creates them.
            Details::Metastore
            | Details::ExternalLocation(_)
            | Details::Catalog(_)
            | Details::Schema
            | Details::Table(_)
            | Details::View(_)
            | Details::StorageCredential(_)
            | Details::Provider(_) => {}
        }
        if !object.bindings().is_empty() {
            let binding = |binding: &WorkspaceBinding| {
                Ok(format!(
                    "{}{}",
                    facts.object(binding.workspace)?.name,
                    if binding.read_only { " READ ONLY" } else { "" }
                ))
            };
            let bindings = Vec::from_iter(object.bindings().iter().map(binding).collect::<Result<BTreeSet<_>>>()?);
            add(Item::Bindings(id), format!("bindings of {object}"), bindings.join(", "));
        }
        for (key, value) in &object.tags {
            add(Item::Tag(id, None, key.clone()), format!("tag {key} on {object}"), value.clone());
        }
        if let Some(call) = &object.row_filter {
            add(Item::RowFilter(id), format!("row filter of {object}"), call.as_sql(&facts, "ON")?);
        }
        for policy in &object.policies {
            add(
                Item::Policy(id, policy.name.clone()),
                format!("policy {} on {object}", policy.name),
                policy.as_sql(&facts, object)?,
            );
        }
        for column in object.columns.iter().filter(|column| column.mask.is_some() || !column.tags.is_empty()) {
            let name = Name::new(&column.name)?;
            let on = format!("on column {}", object.full_name().child(&name));
            for (key, value) in &column.tags {
                add(Item::Tag(id, Some(name.clone()), key.clone()), format!("tag {key} {on}"), value.clone());
            }
            if let Some(call) = &column.mask {
                add(Item::Mask(id, name), format!("mask {on}"), call.as_sql(&facts, "USING COLUMNS")?);
            }
        }
    }
    Ok(entries)
}
