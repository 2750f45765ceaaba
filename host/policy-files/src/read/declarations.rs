//! What `.toml` files declare.

use std::collections::BTreeMap;

use lakewarden_policies::*;
use toml::de::DeValue;

use super::invariants::{self, Invariant};
use super::node::{self, Fields, Node, known_key};
use super::sharing::{self, DeclaredShare};
use crate::lookup::Reference;
use crate::problems::{At, Placed, Problems};

/// The newest format of policy files. A file without `format` has format 1.
pub(crate) const FORMAT: i64 = 1;

const SECTIONS: &[&str] = &[
    "format",
    "variables",
    "users",
    "service_principals",
    "groups",
    "workspaces",
    "grants",
    "denials",
    "tags",
    "owners",
    "bindings",
    "shares",
    "recipients",
    "invariant",
];

#[derive(Default)]
pub(crate) struct Declarations {
    pub(crate) principals: Vec<DeclaredPrincipal>,
    pub(crate) workspaces: Vec<At<Name>>,
    pub(crate) grants: Vec<DeclaredGrants>,
    pub(crate) tags: Vec<DeclaredTags>,
    pub(crate) owners: Vec<(At<Reference>, At<Name>)>,
    pub(crate) bindings: Vec<DeclaredBindings>,
    pub(crate) shares: Vec<DeclaredShare>,
    pub(crate) recipients: Vec<(At<Name>, Recipient)>,
    pub(crate) invariants: Vec<Invariant>,
    pub(crate) default_catalogs: BTreeMap<Name, At<Name>>,
}

pub(crate) struct DeclaredPrincipal {
    pub(crate) name: At<Name>,
    pub(crate) kind: PrincipalKind,
    pub(crate) attributes: BTreeMap<String, Attribute>,
    /// `None` for a user, and for a group whose members come from elsewhere.
    pub(crate) members: Option<Vec<(At<Name>, Option<Until>)>>,
    pub(crate) deactivated: bool,
    /// Its former name, and whether the rows that hold that name have been updated.
    pub(crate) renamed_from: Option<(At<Name>, bool)>,
}

pub(crate) struct DeclaredGrants {
    pub(crate) effect: Effect,
    pub(crate) to: Vec<At<Name>>,
    pub(crate) on: Vec<At<Reference>>,
    pub(crate) privileges: Vec<At<String>>,
    pub(crate) until: Option<Until>,
}

pub(crate) struct DeclaredTags {
    pub(crate) on: At<Reference>,
    /// Whether a `*` in the name stands for any characters.
    pub(crate) is_pattern: bool,
    pub(crate) tags: Vec<(At<Name>, String)>,
}

pub(crate) struct DeclaredBindings {
    pub(crate) catalog: At<Name>,
    /// Each workspace, and whether it may only read.
    pub(crate) workspaces: Vec<(At<Name>, bool)>,
}

pub(super) fn require_format(format: &Node) -> Placed<()> {
    match format.integer()? {
        1..=FORMAT => Ok(()),
        other => Err(format
            .place
            .error(format_args!("This build reads formats 1 to {FORMAT}, not {other}. Upgrade Lakewarden."))),
    }
}

fn names(list: Option<&Node>, problems: &mut Problems) -> Vec<At<Name>> {
    problems.keep_all(list.into_iter().flat_map(Node::list).map(|item| item.name()))
}

impl Declarations {
    pub(super) fn read(&mut self, root: &Node, problems: &mut Problems) {
        for (key, section) in root.entries().unwrap_or_default() {
            if key.value.eq_ignore_ascii_case("test") {
                problems.add(key.place.error("Tests belong in files of their own, in a folder named tests."));
                continue;
            }
            match problems.keep(known_key(&key, SECTIONS)) {
                None | Some("variables") => {}
                Some("format") => drop(problems.keep(require_format(&section))),
                Some("invariant") => self.invariants.extend(invariants::read(&section, problems)),
                Some(list @ ("grants" | "denials")) => {
                    let effect = if list == "grants" { Effect::Allow } else { Effect::Deny };
                    self.grants.extend(section.list().iter().filter_map(|entry| grants(effect, entry, problems)));
                }
                Some(table) => {
                    for (key, entry) in problems.keep(section.entries()).unwrap_or_default() {
                        self.read_entry(table, &key, &entry, problems);
                    }
                }
            }
        }
    }

    fn read_entry(&mut self, section: &str, key: &At<&str>, entry: &Node, problems: &mut Problems) -> Option<()> {
        match section {
            "tags" => {
                let tag = |(key, value): (At<&str>, Node)| {
                    Ok((key.place.holding(key.place.of(Name::new(key.value))?), value.text()?.to_owned()))
                };
                let tags = problems.keep(entry.entries())?.into_iter().map(tag);
                let tags = problems.keep_all(tags);
                self.tags.push(DeclaredTags {
                    on: problems.keep(node::reference(key))?,
                    is_pattern: key.value.split('`').step_by(2).any(|bare| bare.contains('*')),
                    tags,
                });
            }
            "owners" => self.owners.push((problems.keep(node::reference(key))?, problems.keep(entry.name())?)),
            "shares" => self.shares.push(sharing::share(key, entry, problems)?),
            "recipients" => self.recipients.push(sharing::recipient(key, entry, problems)?),
            "bindings" => {
                let fields = entry.fields(&["read_write", "read_only"], problems)?;
                let mut workspaces = Vec::new();
                for (list, read_only) in [("read_write", false), ("read_only", true)] {
                    workspaces.extend(names(fields.get(list), problems).into_iter().map(|name| (name, read_only)));
                }
                if workspaces.is_empty() {
                    problems.add(
                        key.place
                            .error("A catalog with no binding is open to every workspace. Name one, or remove this."),
                    );
                }
                self.bindings.push(DeclaredBindings { catalog: problems.keep(node::name(key))?, workspaces });
            }
            "workspaces" => {
                let (name, fields) =
                    (problems.keep(node::name(key))?, entry.fields(&["members", "default_catalog"], problems)?);
                let catalog = fields.get("default_catalog").and_then(|catalog| problems.keep(catalog.name()));
                self.default_catalogs.extend(catalog.map(|catalog| (name.value.clone(), catalog)));
                let workspace = Reference::new(Kind::Workspace, FullName(vec![name.value.clone()]));
                self.grants.push(DeclaredGrants {
                    effect: Effect::Allow,
                    to: names(fields.get("members"), problems),
                    on: vec![key.place.holding(workspace)],
                    privileges: vec![key.place.holding(Privilege::UseWorkspace.action().to_owned())],
                    until: None,
                });
                self.workspaces.push(name);
            }
            "groups" => {
                let (name, fields) = (
                    problems.keep(node::name(key))?,
                    entry.fields(&["members", "external", "renamed_from"], problems)?,
                );
                let external = fields.get("external").and_then(|flag| problems.keep(flag.flag())).unwrap_or_default();
                if let Some(members) = fields.get("members").filter(|_| external) {
                    problems.add(
                        members
                            .place
                            .error("An external group gets its members from elsewhere. Remove members or external."),
                    );
                }
                let listed = fields.get("members").into_iter().flat_map(Node::list);
                let members = (!external).then(|| listed.filter_map(|entry| member(&entry, problems)).collect());
                self.principals.push(DeclaredPrincipal {
                    name,
                    kind: PrincipalKind::Group,
                    attributes: BTreeMap::new(),
                    members,
                    deactivated: false,
                    renamed_from: former_name(&fields, problems),
                });
            }
            _ => {
                let (name, fields) = (
                    problems.keep(node::name(key))?,
                    entry.fields(&["attributes", "deactivated", "renamed_from"], problems)?,
                );
                let kind = if section == "users" { PrincipalKind::User } else { PrincipalKind::ServicePrincipal };
                let attributes =
                    fields.get("attributes").and_then(|table| attributes(table, problems)).unwrap_or_default();
                let deactivated =
                    fields.get("deactivated").and_then(|flag| problems.keep(flag.flag())).unwrap_or_default();
                let renamed_from = former_name(&fields, problems);
                self.principals.push(DeclaredPrincipal {
                    name,
                    kind,
                    attributes,
                    members: None,
                    deactivated,
                    renamed_from,
                });
            }
        }
        Some(())
    }
}

/// A name, or `{ name = "carl", force = true }`.
fn former_name(principal: &Fields, problems: &mut Problems) -> Option<(At<Name>, bool)> {
    let entry = principal.get("renamed_from")?;
    if !entry.value.is_table() {
        return Some((problems.keep(entry.name())?, false));
    }
    let fields = entry.fields(&["name", "force"], problems)?;
    let force = problems.keep(fields.get("force").map_or(Ok(false), Node::flag))?;
    Some((problems.keep(fields.require("name").and_then(Node::name))?, force))
}

/// A name, or `{ name = "carl", until = 2027-01-07 }`.
fn member(entry: &Node, problems: &mut Problems) -> Option<(At<Name>, Option<Until>)> {
    if !entry.value.is_table() {
        return Some((problems.keep(entry.name())?, None));
    }
    let fields = entry.fields(&["name", "until"], problems)?;
    let name = problems.keep(fields.require("name").and_then(Node::name))?;
    Some((name, problems.keep(fields.get("until").map(Node::until).transpose())?))
}

fn grants(effect: Effect, entry: &Node, problems: &mut Problems) -> Option<DeclaredGrants> {
    let fields = entry.fields(&["to", "on", "privileges", "until"], problems)?;
    let [to, on, privileges] = ["to", "on", "privileges"].map(|key| {
        let items = fields.require(key).and_then(|list| match list.list() {
            items if items.is_empty() => Err(list.place.error(format_args!("The list {key} is empty."))),
            items => Ok(items),
        });
        problems.keep(items).unwrap_or_default()
    });
    Some(DeclaredGrants {
        effect,
        until: problems.keep(fields.get("until").map(Node::until).transpose())?,
        to: problems.keep_all(to.iter().map(Node::name)),
        on: problems.keep_all(on.iter().map(Node::reference)),
        privileges: problems.keep_all(privileges.iter().map(|item| Ok(item.place.holding(item.text()?.to_owned())))),
    })
}

fn attributes(table: &Node, problems: &mut Problems) -> Option<BTreeMap<String, Attribute>> {
    let mut found = BTreeMap::new();
    for (key, value) in problems.keep(table.entries())? {
        if let Some(value) = problems.keep(attribute(&value))
            && found.insert(key.value.to_lowercase(), value).is_some()
        {
            problems.add(key.place.error(format_args!("The attribute {} is given twice.", key.value)));
        }
    }
    Some(found)
}

fn attribute(node: &Node) -> Placed<Attribute> {
    let items = node.list();
    Ok(match node.value {
        DeValue::Boolean(flag) => Attribute::Flag(*flag),
        DeValue::Integer(_) => Attribute::Number(node.integer()?),
        DeValue::String(text) => Attribute::Text(text.to_string()),
        DeValue::Array(_) if items.first().is_some_and(|first| first.value.is_integer()) => {
            Attribute::Numbers(items.iter().map(Node::integer).collect::<Placed<_>>()?)
        }
        DeValue::Array(_) => {
            Attribute::Texts(items.iter().map(|item| item.text().map(str::to_owned)).collect::<Placed<_>>()?)
        }
        _ => return Err(node.expected("a string, a whole number, true, false, or a list of strings or numbers")),
    })
}
