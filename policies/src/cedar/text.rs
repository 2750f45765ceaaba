//! The Cedar form of grants, bindings and attachments. This text is what gets evaluated.

use crate::*;

pub(super) fn column_id(table: &Securable, column: &Column) -> Result<String> {
    Ok(table.full_name().child(&Name::new(&column.name)?).plain())
}

fn string(text: &str) -> String {
    format!("\"{}\"", text.escape_debug())
}

fn entity(object: &Securable) -> String {
    format!("{}::{}", object.kind().entity_type(), string(&object.full_name().plain()))
}

fn principal_test(principal: &Principal) -> String {
    let relation = if principal.is_group() { "in Group" } else { "== User" };
    format!("principal {relation}::{}", string(principal.name.as_str()))
}

pub(crate) fn grant(grant: Grant, on: &Securable, to: &Principal) -> String {
    let (principal, action, resource) = (principal_test(to), grant.privilege.action(), entity(on));
    let relation = if grant.privilege == Privilege::AllPrivileges { "in" } else { "==" };
    let (effect, spared) = match grant.effect {
        Effect::Allow => ("permit", ""),
        Effect::Deny => ("forbid", "\nunless { principal in resource.owner }"),
    };
    format!("{effect} ({principal}, action {relation} Action::\"{action}\", resource in {resource}){spared};")
}

fn in_workspaces(facts: &dyn Facts, catalog: &Securable, keep: fn(&WorkspaceBinding) -> bool) -> Result<String> {
    let bindings = catalog.bindings().iter().filter(|binding| keep(binding));
    let test = |binding: &WorkspaceBinding| {
        Ok(format!("context.workspace == {}", entity(&Securable::load(facts, binding.workspace)?)))
    };
    Ok(any(bindings.map(test).collect::<Result<_>>()?))
}

pub(crate) fn bound(facts: &dyn Facts, catalog: &Securable) -> Result<String> {
    let test = in_workspaces(facts, catalog, |_| true)?;
    Ok(format!("forbid (principal, action, resource in {})\nunless {{ {test} }};", entity(catalog)))
}

pub(crate) fn read_only(facts: &dyn Facts, catalog: &Securable) -> Result<String> {
    let test = in_workspaces(facts, catalog, |binding| binding.read_only)?;
    Ok(format!(
        "forbid (principal, action in Action::\"changes\", resource in {})\nwhen {{ {test} }};",
        entity(catalog)
    ))
}

/// The annotations that say what a forbidden principal gets instead.
fn call(facts: &dyn Facts, role: &str, call: &Call) -> Result<String> {
    let function = Securable::load(facts, call.function)?;
    Ok(format!("@{role}({})\n@using({})", string(&function.full_name().plain()), string(&call.argument_list())))
}

pub(crate) fn attached_filter(facts: &dyn Facts, table: &Securable, filter: &Call) -> Result<String> {
    let (call, table) = (call(facts, "filter", filter)?, entity(table));
    Ok(format!("{call}\nforbid (principal, action == Action::\"bypass_filter\", resource == {table});"))
}

pub(crate) fn attached_mask(facts: &dyn Facts, table: &Securable, column: &Column, mask: &Call) -> Result<String> {
    let (call, column) = (call(facts, "mask", mask)?, string(&column_id(table, column)?));
    Ok(format!("{call}\nforbid (principal, action == Action::\"unmask\", resource == Column::{column});"))
}

pub(crate) fn tag_policy(facts: &dyn Facts, scope: &Securable, policy: &TagPolicy) -> Result<String> {
    let among = |ids: &[PrincipalId]| -> Result<String> {
        Ok(any(ids.iter().map(|id| Ok(principal_test(&*facts.principal(*id)?))).collect::<Result<_>>()?))
    };
    let (role, action, resource, table) = match policy.on_column {
        Some(_) => ("mask", super::UNMASK, "Column", "resource.table"),
        None => ("filter", super::BYPASS_FILTER, "Table", "resource"),
    };
    let mut text = format!(
        "@policy({})\n{}\nforbid (principal, action == Action::\"{action}\", resource is {resource} in {})\nwhen {{ {} }}",
        string(policy.name.as_str()),
        call(facts, role, &policy.call)?,
        entity(scope),
        among(&policy.to)?,
    );
    let masked = policy.matches.iter().filter(|found| policy.on_column.as_ref() == Some(&found.alias));
    let on_table = policy.when.iter().map(|when| condition(when, table));
    for test in on_table.chain(masked.map(|found| condition(&found.condition, "resource"))) {
        text += &format!("\nwhen {{ {test} }}");
    }
    if !policy.except.is_empty() {
        text += &format!("\nunless {{ {} }}", among(&policy.except)?);
    }
    Ok(text + ";")
}

pub(crate) fn column_match(scope: &Securable, found: &ColumnMatch) -> String {
    format!(
        "@alias({})\npermit (principal, action == Action::\"match_column\", resource is Column in {})\nwhen {{ {} }};",
        string(found.alias.as_str()),
        entity(scope),
        condition(&found.condition, "resource")
    )
}

fn condition(test: &TagCondition, of: &str) -> String {
    let each = |parts: &[TagCondition]| parts.iter().map(|part| condition(part, of)).collect::<Vec<_>>();
    match test {
        TagCondition::Has(key) => format!("{of}.hasTag({})", string(key.as_str())),
        TagCondition::HasValue(key, value) => {
            let key = string(key.as_str());
            format!("({of}.hasTag({key}) && {of}.getTag({key}) == {})", string(value))
        }
        TagCondition::Not(inner) => format!("!({})", condition(inner, of)),
        TagCondition::All(parts) if parts.is_empty() => "true".to_owned(),
        TagCondition::All(parts) => format!("({})", each(parts).join(" && ")),
        TagCondition::Any(parts) => format!("({})", any(each(parts))),
    }
}

fn any(tests: Vec<String>) -> String {
    if tests.is_empty() { "false".to_owned() } else { tests.join(" || ") }
}
