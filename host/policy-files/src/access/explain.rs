//! One decision with its chain of reasons, and the reverse question.

use std::collections::{HashMap, VecDeque};
use std::fmt;

use lakewarden_metastore::{Contents, Item, Transaction};
use lakewarden_policies::*;
use serde::Serialize;

use super::AccessIndex;
use crate::lookup::{self, Action, Question, Reference};

/// Its JSON form may gain fields.
#[derive(Debug, Serialize)]
pub struct Explanation {
    pub principal: Name,
    pub workspace: Name,
    pub action: String,
    pub object: String,
    pub allow: bool,
    /// The grants, rules and ownerships that decided, each with its file and the groups that lead to it.
    pub reasons: Vec<String>,
    pub filters: Vec<String>,
    pub masks: Vec<String>,
}

/// `object` is such as `table shop.sales.orders`, or a name alone.
pub fn explain(
    contents: &Contents,
    principal: &str,
    action: &str,
    object: &str,
    workspace: &str,
) -> Result<Explanation> {
    let store = &contents.scratch()?;
    let question = Question::new(store, action, Reference::parse(object)?)?;
    let workspace = lookup::find(store, Kind::Workspace, &FullName(vec![Name::new(workspace)?]))?;
    answer(
        &AccessIndex::new(contents)?,
        store,
        &*lookup::principal(store, &Name::new(principal)?)?,
        &question,
        &workspace,
    )
}

/// The users and service principals who are allowed. Without `workspace`, in each one where that can differ.
pub fn who_can(contents: &Contents, action: &str, object: &str, workspace: Option<&str>) -> Result<Vec<Explanation>> {
    let store = &contents.scratch()?;
    let (question, index) = (Question::new(store, action, Reference::parse(object)?)?, AccessIndex::new(contents)?);
    let workspaces = match workspace {
        Some(name) => vec![lookup::find(store, Kind::Workspace, &FullName(vec![Name::new(name)?]))?],
        None => index.workspaces_for(&question.object)?,
    };
    let mut allowed = Vec::new();
    for workspace in &workspaces {
        for name in index.holders(&question.object, question.privilege(), workspace)?.iter() {
            allowed.push(answer(&index, store, &index.person(name)?.principal, &question, workspace)?);
        }
    }
    allowed.retain(|explanation| explanation.allow);
    Ok(allowed)
}

pub(crate) fn answer(
    index: &AccessIndex,
    store: &Transaction,
    principal: &Principal,
    question: &Question,
    workspace: &Securable,
) -> Result<Explanation> {
    let (decider, object, privilege) =
        (index.decider(principal, Some(workspace))?, &question.object, question.privilege());
    let entry = decider.enter()?;
    let verdict = if entry.is_allowed() { decider.check(privilege, object)? } else { entry };
    let mut found = Explanation {
        principal: principal.name.clone(),
        workspace: workspace.name.clone(),
        action: match question.action {
            Action::Privilege(privilege) => privilege.action(),
            Action::ReadRow => "read_row",
            Action::Unmask => "unmask",
        }
        .to_owned(),
        object: question
            .column
            .as_ref()
            .map_or(object.to_string(), |column| format!("column {}", object.full_name().child(column))),
        allow: verdict.is_allowed(),
        reasons: verdict.reasons().iter().map(|reason| chain(store, &decider, reason)).collect::<Result<_>>()?,
        filters: Vec::new(),
        masks: Vec::new(),
    };
    found.reasons.dedup();
    if let Some(Missing { privilege, on, .. }) = verdict.missing() {
        found.reasons.insert(0, format!("lacks {privilege} on {on}"));
    }
    if !found.allow || object.columns.is_empty() || !matches!(privilege, Privilege::Select | Privilege::Modify) {
        return Ok(found);
    }
    let restrictions = match decider.restrictions(object).and_then(|found| found.require_fit(object).map(|()| found)) {
        Ok(restrictions) => restrictions,
        Err(error) => return Ok(Explanation { allow: false, reasons: vec![error.to_string()], ..found }),
    };
    if object.kind() == Kind::View {
        found.reasons.push("it is a view, so the filters and masks of its sources apply too".to_owned());
    }
    let spell = |restriction: &Restriction, masked: Option<&Name>| {
        if decider.is_spared(object, restriction, masked) {
            return Ok(None);
        }
        let Some(text) = index.spell(restriction, masked, &decider)? else { return Ok(None) };
        Result::<_>::Ok(Some(format!(
            "{text}, from {}{}",
            restriction.origin,
            place(store, origin(object, restriction, masked))?
        )))
    };
    for filter in &restrictions.filters {
        found.filters.extend(spell(filter, None)?);
    }
    for Mask { column, with } in
        restrictions.masks.iter().filter(|mask| question.column.as_ref().is_none_or(|only| *only == mask.column))
    {
        found.masks.extend(spell(with, Some(column))?.map(|text| format!("{column}: {text}")));
    }
    found.allow = match question.action {
        Action::Privilege(_) => true,
        Action::ReadRow => found.filters.is_empty(),
        Action::Unmask => found.masks.is_empty(),
    };
    Ok(found)
}

/// A rule's origin holds its place already.
fn origin(table: &Securable, restriction: &Restriction, masked: Option<&Name>) -> Option<Item> {
    match (&restriction.policy, masked) {
        _ if restriction.scope <= Scope::Inherited => None,
        (Some((scope, name)), _) => Some(Item::Policy(*scope, name.clone())),
        (None, Some(column)) => Some(Item::Mask(table.id, column.clone())),
        (None, None) => Some(Item::RowFilter(table.id)),
    }
}

fn place(store: &Transaction, item: Option<Item>) -> Result<String> {
    Ok(item
        .map(|item| store.managed_at(&item))
        .transpose()?
        .flatten()
        .map(|place| format!(" ({place})"))
        .unwrap_or_default())
}

fn chain(store: &Transaction, decider: &Decider, reason: &Reason) -> Result<String> {
    let id_of = |name: &Name| store.require_principal(name).map(|principal| principal.id);
    let (holder, item) = match reason {
        Reason::Grant { grant, on, to } => (Some(id_of(to)?), Some(Item::Grant(on.id, id_of(to)?, *grant))),
        Reason::Rule(rule) => (rule.principal.as_ref().map(id_of).transpose()?, None),
        Reason::Owner(object) => (Some(object.owner), Some(Item::Owner(object.id))),
        Reason::OwnerAbove(object) => {
            (object.chain().iter().map(|link| link.owner).rfind(|owner| decider.acts_as(*owner)), None)
        }
        Reason::Unbound(catalog) | Reason::ReadOnly(catalog) => (None, Some(Item::Bindings(catalog.id))),
        _ => (None, None),
    };
    let mut text = format!("{reason}{}", place(store, item)?);
    if let Some(group) = holder.filter(|holder| *holder != decider.principal().id) {
        text += &format!(", through {}", path(store, decider.principal().id, group)?.join(" > "));
    }
    Ok(text)
}

/// The shortest run of memberships from a principal up to one of its groups.
fn path(store: &Transaction, from: PrincipalId, group: PrincipalId) -> Result<Vec<String>> {
    let (mut member_of, mut pending) = (HashMap::from([(ACCOUNT_USERS, from)]), VecDeque::from([from]));
    while let Some(member) = pending.pop_front() {
        for above in store.groups_of(member)? {
            member_of.entry(above).or_insert_with(|| {
                pending.push_back(above);
                member
            });
        }
    }
    let ids: Vec<_> =
        std::iter::successors(Some(group), |id| member_of.get(id).copied().filter(|_| *id != from)).collect();
    ids.into_iter().rev().map(|id| Ok(store.principal(id)?.name.to_string())).collect()
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { principal, workspace, action, object, .. } = self;
        write!(f, "{}: {principal} {action} {object}", if self.allow { "allow" } else { "deny" })?;
        if !workspace.is("default") {
            write!(f, ", in workspace {workspace}")?;
        }
        for (label, lines) in [("because", &self.reasons), ("filter", &self.filters), ("mask", &self.masks)] {
            lines.iter().try_for_each(|line| write!(f, "\n  {label:<7} {}", line.replace(char::is_control, " ")))?;
        }
        Ok(())
    }
}
