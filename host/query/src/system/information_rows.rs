//! What each view of `information_schema` says about one object that the caller may see. It is what `SHOW` and `DESCRIBE` say.

use lakewarden_catalog::{policies_in_force, shown_body, table_type};
use lakewarden_policies::*;
use lakewarden_storage::CONSTRAINT_PREFIX;
use serde_json::{Value, json};

use crate::locations::folder_of;
use crate::stores::Stores;

pub(crate) type Rows = Result<Vec<Value>>;

fn yes(holds: bool) -> &'static str {
    if holds { "YES" } else { "NO" }
}

fn with(mut row: Value, more: Value) -> Value {
    if let (Some(row), Value::Object(more)) = (row.as_object_mut(), more) {
        row.extend(more);
    }
    row
}

fn typed(data_type: &str) -> Value {
    let mut parts = data_type.split(['(', ',', ')', '<']);
    let name = parts.next().unwrap_or_default().trim_end().to_uppercase();
    let mut number = || parts.next().and_then(|digits| digits.trim().parse::<u8>().ok());
    let (name, precision, scale) = match name.as_str() {
        "DECIMAL" => ("DECIMAL", number(), number()),
        "TINYINT" => ("BYTE", Some(3), Some(0)),
        "SMALLINT" => ("SHORT", Some(5), Some(0)),
        "INT" => ("INT", Some(10), Some(0)),
        "BIGINT" => ("LONG", Some(19), Some(0)),
        other => (other, None, None),
    };
    json!({
        "full_data_type": data_type,
        "data_type": name,
        "numeric_precision": precision,
        "numeric_precision_radix": precision.map(|_| 10),
        "numeric_scale": scale,
        "datetime_precision": name.starts_with("TIMESTAMP").then_some(6),
    })
}

fn owned(stores: &Stores, object: &Securable) -> Result<Value> {
    let owner = &stores.store().principal(object.owner)?.name;
    let (created, altered) = (object.stamps.created.as_deref(), object.stamps.altered.as_deref());
    let time = |stamp: Option<&(i64, Name)>| chrono::DateTime::from_timestamp(stamp?.0, 0);
    Ok(json!({
        "catalog_owner": owner, "schema_owner": owner, "table_owner": owner, "routine_owner": owner, "comment": object.comment,
        "created": time(created), "created_by": created.map(|(_, by)| by),
        "last_altered": time(altered), "last_altered_by": altered.map(|(_, by)| by),
    }))
}

pub(crate) fn object(stores: &Stores, object: &Securable) -> Rows {
    Ok(vec![owned(stores, object)?])
}

pub(crate) fn table(stores: &Stores, table: &Securable) -> Rows {
    let facts = json!({
        "table_type": table_type(table),
        "is_insertable_into": yes(table.kind() == Kind::Table),
        "commit_action": "PRESERVE",
        "data_source_format": table.table().map(|_| "DELTA"),
        "storage_path": table.table().filter(|details| !details.is_foreign()).map(|details| folder_of(stores, details)).transpose()?.map(|folder| folder.to_string()),
    });
    Ok(vec![with(owned(stores, table)?, facts)])
}

pub(crate) fn columns(_: &Stores, table: &Securable) -> Rows {
    let partitions = table.table().map_or(&[][..], |details| &details.partition_columns);
    let row = |(column, position): (&Column, u32)| {
        let facts = json!({
            "column_name": column.name,
            "ordinal_position": position,
            "is_nullable": yes(column.nullable),
            "is_identity": "NO",
            "is_generated": "NO",
            "is_updatable": yes(table.kind() == Kind::Table),
            "partition_index": partitions.iter().position(|name| *name == column.name).map(|index| index + 1),
            "comment": column.comment,
        });
        with(typed(&column.data_type), facts)
    };
    Ok(table.columns.iter().zip(1..).map(row).collect())
}

pub(super) fn view(stores: &Stores, view: &Securable) -> Rows {
    if view.kind() == Kind::Table {
        return Ok(Vec::new());
    }
    Ok(vec![json!({
        "view_definition": shown_body(stores.caller(), view)?,
        "check_option": "NONE",
        "is_updatable": "NO",
        "is_insertable_into": "NO",
        "is_materialized": yes(view.kind() == Kind::MaterializedView),
    })])
}

pub(super) fn routine(stores: &Stores, routine: &Securable) -> Rows {
    let Details::Function(function) = &routine.details else { return Ok(Vec::new()) };
    let facts = json!({
        "routine_type": "FUNCTION",
        "routine_body": if function.wasm.is_some() { "EXTERNAL" } else { "SQL" },
        "routine_definition": shown_body(stores.caller(), routine)?,
        "external_language": function.wasm.as_ref().map(|_| "WASM"),
        "security_type": "DEFINER",
    });
    Ok(vec![with(with(owned(stores, routine)?, typed(&function.returns)), facts)])
}

pub(super) fn parameters(_: &Stores, routine: &Securable) -> Rows {
    let Details::Function(function) = &routine.details else { return Ok(Vec::new()) };
    let row = |(Parameter { name, data_type, .. }, position): (&Parameter, u32)| {
        with(typed(data_type), json!({"ordinal_position": position, "parameter_mode": "IN", "parameter_name": name}))
    };
    Ok(function.parameters.iter().zip(1..).map(row).collect())
}

fn keys(table: &Object) -> impl Iterator<Item = &Key> {
    table.table().into_iter().flat_map(|details| &details.keys)
}

pub(super) fn checks(_: &Stores, table: &Securable) -> Rows {
    let row = |(key, clause): (&String, _)| {
        let name = key.strip_prefix(CONSTRAINT_PREFIX)?;
        Some(json!({"constraint_name": name, "check_clause": clause, "constraint_type": "CHECK", "enforced": "YES"}))
    };
    Ok(table.properties.iter().filter_map(row).collect())
}

pub(super) fn constraints(stores: &Stores, table: &Securable) -> Rows {
    let keys = keys(table).map(|key| {
        let kind = if key.references.is_some() { "FOREIGN KEY" } else { "PRIMARY KEY" };
        json!({"constraint_name": key.name, "constraint_type": kind, "enforced": "NO"})
    });
    let all = keys.chain(checks(stores, table)?);
    Ok(all.map(|row| with(row, json!({"is_deferrable": "NO", "initially_deferred": "NO"}))).collect())
}

pub(super) fn key_columns(_: &Stores, table: &Securable) -> Rows {
    let rows = keys(table).flat_map(|key| {
        key.columns.iter().zip(1..).map(|(column, position): (_, u32)| {
            json!({
                "constraint_name": key.name,
                "column_name": table.column(column).map(|column| &column.name),
                "ordinal_position": position,
                "position_in_unique_constraint": key.references.as_ref().map(|_| position),
            })
        })
    });
    Ok(rows.collect())
}

pub(super) fn references(stores: &Stores, table: &Securable) -> Rows {
    let mut rows = Vec::new();
    for (key, (id, _)) in keys(table).filter_map(|key| Some((key, key.references.as_ref()?))) {
        let row = json!({"constraint_name": key.name, "match_option": "NONE", "update_rule": "NO ACTION", "delete_rule": "NO ACTION"});
        rows.push(match stores.store().holds_object(*id)?.then(|| stores.caller().load(*id)).transpose()? {
            Some(other) if stores.caller().is_visible(&other)? => {
                let (name, primary) = (&other.full_name().0, keys(&other).find(|key| key.references.is_none()));
                let referred = json!({
                    "unique_constraint_catalog": name.first(),
                    "unique_constraint_schema": name.get(1),
                    "unique_constraint_name": primary.map(|key| &key.name),
                });
                with(row, referred)
            }
            _ => row,
        });
    }
    Ok(rows)
}

/// All of them for a manager, and otherwise the caller's own.
pub(super) fn privileges(stores: &Stores, object: &Securable) -> Rows {
    let (manages, mut rows) = (stores.caller().decider().may_inspect(object)?.is_allowed(), Vec::new());
    for link in object.chain().into_iter().skip(1) {
        for (to, Grant { effect, privilege, .. }) in stores.store().grants_on(link.id)? {
            if privilege.applies_to(object.kind()) && (manages || stores.caller().decider().acts_as(to)) {
                let prefix = if effect == Effect::Deny { "DENIED_" } else { "" };
                rows.push(json!({
                    "grantee": stores.store().principal(to)?.name,
                    "privilege_type": format!("{prefix}{}", privilege.action().to_uppercase()),
                    "is_grantable": "NO",
                    "inherited_from": if link.id == object.id { "NONE" } else { link.kind().keyword() },
                }));
            }
        }
    }
    Ok(rows)
}

pub(super) fn tags(_: &Stores, object: &Securable) -> Rows {
    Ok(object.tags.iter().map(|(key, value)| json!({"tag_name": key, "tag_value": value})).collect())
}

pub(super) fn column_tags(_: &Stores, table: &Securable) -> Rows {
    let rows = table.columns.iter().flat_map(|column| {
        column.tags.iter().map(|(key, value)| json!({"column_name": column.name, "tag_name": key, "tag_value": value}))
    });
    Ok(rows.collect())
}

/// The constants in a call can hold a secret, so its arguments are for managers.
pub(crate) fn call(stores: &Stores, table: &Securable, role: &str, call: &Call) -> Result<Value> {
    let (function, manages) =
        (stores.caller().load(call.function)?, stores.caller().decider().may_inspect(table)?.is_allowed());
    let arguments = manages.then(|| call.arguments.iter().map(Argument::to_string).collect::<Vec<_>>().join(", "));
    let name = ["catalog", "schema", "name"].into_iter().zip(function.full_name().0.iter().map(|part| json!(part)));
    Ok(name.chain([("col_usage", json!(arguments))]).map(|(part, value)| (format!("{role}_{part}"), value)).collect())
}

/// The filters or the masks in force. Of those from tag policies and rules, others than managers see the ones that restrict them.
fn in_force(stores: &Stores, table: &Securable, role: &str) -> Rows {
    let (decider, mut rows) = (stores.caller().decider(), Vec::new());
    let (manages, all) = (decider.may_inspect(table)?.is_allowed(), policies_in_force(stores.store(), table)?);
    let own = all.len() - table.inherited.len();
    for (position, policy) in all.iter().enumerate().filter(|(_, policy)| policy.column.is_some() == (role == "mask")) {
        let is_inherited = position >= own;
        if !(manages
            || is_inherited
            || policy.audience == Audience::Everyone
            || decider.is_restricted_by(policy, &|_, _| false) != Ok(false))
        {
            continue;
        }
        // One that cannot run on this table has no arguments, and a rule may have no function.
        let bare = || Some(Call { function: policy.call.as_ref()?.function, arguments: Vec::new() });
        let row =
            policy.call_in_holder().or_else(bare).map_or(Ok(json!({})), |found| call(stores, table, role, &found))?;
        let (kind, name) = match &policy.audience {
            Audience::Everyone => ("ATTACHED", None),
            Audience::Policy { name, .. } => ("POLICY", Some(name.as_str())),
            Audience::Rule { rule, .. } => ("RULE", Some(rule.id.as_str())),
        };
        let column = policy.column.as_ref().map(|name| table.column(name).map(|column| &column.name));
        let facts = json!({
            "column_name": column.flatten(),
            "inherited_from": is_inherited.then(|| policy.to_string()),
            "policy_type": kind,
            "policy_name": name,
        });
        rows.extend((column != Some(None)).then(|| with(row, facts)));
    }
    Ok(rows)
}

pub(super) fn row_filters(stores: &Stores, table: &Securable) -> Rows {
    in_force(stores, table, "filter")
}

pub(super) fn masks(stores: &Stores, table: &Securable) -> Rows {
    in_force(stores, table, "mask")
}
