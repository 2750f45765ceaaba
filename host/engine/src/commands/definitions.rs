//! `SHOW CREATE TABLE` and `DESCRIBE … AS JSON`: a table or view in forms that programs read.

use lakewarden_sql::FieldChange;
use lakewarden_storage::TableMetadata;
use std::collections::BTreeMap;

use datafusion::arrow::datatypes::DataType;
use lakewarden_catalog::{key_as_sql, keys_of, right, shown_body, table_type};
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_policies::sql::{backticked, quote_name, quote_string};
use lakewarden_policies::*;
use lakewarden_query::{Binder, Stores, as_found, folder_of, open_table};
use lakewarden_sql::{Target, arrow_type, is_variant, sql_type};
use lakewarden_storage::{CONSTRAINT_PREFIX, is_settable};
use serde_json::{Value, json};

fn listed(before: &str, items: impl IntoIterator<Item = String>, separator: &str) -> String {
    let list = items.into_iter().collect::<Vec<_>>().join(separator);
    if list.is_empty() { list } else { format!("{before}({list})") }
}

fn pairs<'a>(pairs: impl IntoIterator<Item = (&'a str, &'a String)>) -> impl Iterator<Item = String> {
    pairs.into_iter().map(|(key, value)| format!("{} = {}", quote_string(key), quote_string(value)))
}

fn comment(text: &Option<String>, before: &str) -> String {
    text.as_ref().map(|text| format!("{before}COMMENT {}", quote_string(text))).unwrap_or_default()
}

/// A script that makes the same table again, without its rows and grants. Its tags are in it, since policies rest on them.
pub(crate) async fn create_statement(binder: &Binder, target: &Target) -> Result<String> {
    let (caller, store) = (binder.caller(), binder.store());
    let stored = caller.authorize::<right::Read>(target)?;
    let (mut object, mut declared) = (stored.securable().clone(), BTreeMap::new());
    let (mut rules, mut clustering) = (Vec::new(), Vec::new());
    if stored.kind().stores_rows() {
        let open = open_table(binder, &stored).await?;
        let schema = open.schema();
        declared.extend(
            schema
                .fields()
                .iter()
                .filter_map(|field| Some((field.name().clone(), field.metadata().get(DECLARED_TYPE)?.clone()))),
        );
        object = as_found(store, &stored, &*open)?;
        if let Some(open) = open.writable() {
            let table = TableMetadata::of(open).await?;
            (rules, clustering) = (table.column_rules(), table.clustered_by());
        }
    }
    // Like a body, the constants in a call can hold a secret. A script without the call would lift the policy.
    let has_constants =
        object.calls().flat_map(|call| &call.arguments).any(|argument| matches!(argument, Argument::Constant(_)));
    if has_constants || !object.policies.is_empty() {
        caller.enforce(caller.decider().may_inspect(&object)?)?;
    }
    let (kind, name) = (object.kind(), object.full_name());
    let mut items = Vec::new();
    for column in &object.columns {
        let data_type = if kind == Kind::View {
            String::new()
        } else {
            format!(" {}", declared.get(&column.name).unwrap_or(&column.data_type))
        };
        let mask = column
            .mask
            .as_ref()
            .map(|call| call.as_sql(store, "USING COLUMNS").map(|call| format!(" MASK {call}")))
            .transpose()?;
        let not_null = if column.nullable || kind != Kind::Table { "" } else { " NOT NULL" };
        let value = rules
            .iter()
            .filter(|(path, _)| *path == [column.name.as_str()])
            .map(|(_, change)| value_clause(change))
            .collect::<String>();
        items.push(format!(
            "\n  {}{data_type}{not_null}{value}{}{}",
            column_name(&column.name),
            comment(&column.comment, " "),
            mask.unwrap_or_default()
        ));
    }
    for key in keys_of(&object) {
        items.push(format!("\n  CONSTRAINT {}", key_as_sql(caller, key)?));
    }
    let checks =
        object.properties.iter().filter_map(|(key, value)| Some((key.strip_prefix(CONSTRAINT_PREFIX)?, value)));
    items.extend(checks.map(|(name, condition)| format!("\n  CONSTRAINT {} CHECK ({condition})", quote_name(name))));
    let mut text = format!("CREATE {} {name}{}", kind.keyword(), listed(" ", items, ","));
    if let Some(table) = object.table() {
        text += if kind == Kind::Table { "\nUSING delta" } else { "" };
        text += &listed("\nPARTITIONED BY ", table.partition_columns.iter().map(|name| quote_name(name)), ", ");
        text += &listed("\nCLUSTER BY ", clustering.iter().map(|path| path_as_sql(path)), ", ");
        if !table.managed && !table.is_foreign() {
            text += &format!("\nLOCATION {}", quote_string(&folder_of(binder.stores(), table)?.to_string()));
        }
    }
    text += &comment(&object.comment, "\n");
    let properties =
        object.properties.iter().map(|(key, value)| (key.as_str(), value)).filter(|(key, _)| is_settable(key));
    text += &listed("\nTBLPROPERTIES ", pairs(properties), ", ");
    if let Some(call) = &object.row_filter {
        text += &format!("\nWITH ROW FILTER {}", call.as_sql(store, "ON")?);
    }
    if let Some(body) = object.body().or_else(|| Some(&object.table()?.materializes.as_ref()?.body)) {
        let using = if body.schema == caller.settings().schema {
            String::new()
        } else {
            format!("USE SCHEMA {};\n", body.schema)
        };
        text = format!("{using}{text}\nAS {}", body.text);
    }
    for (path, _) in rules.iter().filter(|(_, change)| matches!(change, FieldChange::Nullable(_))) {
        text += &format!(";\nALTER TABLE {name} ALTER COLUMN {} SET NOT NULL", path_as_sql(path));
    }
    let tagged =
        object.columns.iter().map(|column| (format!(" ALTER COLUMN {}", backticked(&column.name)), &column.tags));
    for (part, tags) in [(String::new(), &object.tags)].into_iter().chain(tagged) {
        let start = format!(";\nALTER {} {name}{part} SET TAGS ", kind.keyword());
        text += &listed(&start, pairs(tags.iter().map(|(key, value)| (key.as_str(), value))), ", ");
    }
    for policy in &object.policies {
        text += &format!(";\n{}", policy.as_sql(store, &object)?);
    }
    if !object.inherited.is_empty() {
        text += "\n-- It also has inherited policies, which a new table gets when it is filled from this one.";
    }
    Ok(text)
}

fn path_as_sql(path: &[String]) -> String {
    path.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join(".")
}

fn value_clause(change: &FieldChange) -> String {
    match change {
        FieldChange::Default(Some(value)) => format!(" DEFAULT {value}"),
        FieldChange::Generated(value) => format!(" GENERATED ALWAYS AS ({value})"),
        FieldChange::Identity { start, step, takes_values } => format!(
            " GENERATED {} AS IDENTITY (START WITH {start} INCREMENT BY {step})",
            if *takes_values { "BY DEFAULT" } else { "ALWAYS" }
        ),
        _ => String::new(),
    }
}

/// These words would start a constraint.
fn column_name(name: &str) -> String {
    if ["constraint", "primary", "foreign"].contains(&name.to_lowercase().as_str()) {
        backticked(name)
    } else {
        quote_name(name)
    }
}

fn type_as_json(of: &DataType) -> Value {
    match of {
        DataType::Decimal128(precision, scale) => json!({"name": "decimal", "precision": precision, "scale": scale}),
        DataType::Timestamp(_, Some(_)) => json!({"name": "timestamp_ltz"}),
        DataType::List(item) => {
            json!({"name": "array", "element_type": type_as_json(item.data_type()), "element_nullable": true})
        }
        DataType::Map(entry, _)
            if let DataType::Struct(pair) = entry.data_type()
                && let [key, value] = &pair[..] =>
        {
            json!({"name": "map", "key_type": type_as_json(key.data_type()), "value_type": type_as_json(value.data_type()), "value_nullable": true})
        }
        DataType::Struct(fields) if !is_variant(of) => {
            let fields = fields
                .iter()
                .map(|field| json!({"name": field.name(), "type": type_as_json(field.data_type()), "nullable": true}));
            json!({"name": "struct", "fields": fields.collect::<Vec<_>>()})
        }
        plain => json!({"name": sql_type(plain)}),
    }
}

fn without_nulls(mut value: Value) -> Value {
    value.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, field| !field.is_null()));
    value
}

pub(crate) fn columns_as_json(object: &Object) -> Result<Value> {
    let column = |column: &Column| {
        let data_type = type_as_json(&arrow_type(&column.data_type)?);
        Ok(without_nulls(
            json!({"name": column.name, "type": data_type, "nullable": column.nullable, "comment": column.comment}),
        ))
    };
    object.columns.iter().map(column).collect()
}

/// With Spark's names for the fields.
pub(crate) fn as_json(stores: &Stores, object: &Securable) -> Result<Value> {
    let (parts, table) = (&object.full_name().0, object.table());
    let location = table.filter(|table| !table.is_foreign()).map(|table| folder_of(stores, table)).transpose()?;
    Ok(without_nulls(json!({
        "table_name": object.name,
        "catalog_name": parts.first(),
        "namespace": [parts.get(1)],
        "schema_name": parts.get(1),
        "columns": columns_as_json(object)?,
        "partition_columns": table.map(|table| &table.partition_columns).filter(|columns| !columns.is_empty()),
        "type": table_type(object),
        "provider": table.map(|_| "delta"),
        "location": location.map(|folder| folder.to_string()),
        "owner": stores.store().principal(object.owner)?.name,
        "comment": object.comment,
        "table_properties": object.properties,
        "view_text": shown_body(stores.caller(), object)?,
    })))
}
