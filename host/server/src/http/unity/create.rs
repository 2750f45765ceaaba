//! Creating a catalog, schema, table, view or function.

use axum::{Extension, Json};
use lakewarden_engine::Kind;
use lakewarden_policies::sql::backticked;
use lakewarden_policies::{FullName, Name, Result, bail};
use lakewarden_sql::{arrow_type, sql_type};
use serde_json::Value;

use super::columns::{Column, checked_type};
use super::fields::Fields;
use super::sql::{Properties, as_sql, clause, listed, pairs};
use super::{Collection, described};
use crate::http::gate::Input;
use crate::http::{Caller, Reply};

pub(super) async fn create(
    Extension(caller): Extension<Caller>,
    Extension(Collection(kind, _)): Extension<Collection>,
    Input(mut fields): Input<Fields>,
) -> Reply<Json<Value>> {
    if kind == Kind::Function
        && let Some(inner) = fields.optional("function_info")?
    {
        std::mem::replace(&mut fields, inner).finish()?;
    }
    let name = full_name(kind, &mut fields)?;
    let statement = match kind {
        Kind::Function => function(&name, &mut fields)?,
        Kind::Table => match fields.required::<String>("table_type")?.as_str() {
            "VIEW" => view(&caller, &name, &mut fields).await?,
            placement => table(&name, placement, &mut fields)?,
        },
        _ => container(kind, &name, &mut fields)?,
    };
    fields.finish()?;
    drop(caller.session.fork().sql(&statement).await?);
    described(&caller, kind, &name).await
}

fn full_name(kind: Kind, fields: &mut Fields) -> Result<FullName> {
    let keys = ["catalog_name", "schema_name"].into_iter().take(kind.lineage().len() - 1).chain(["name"]);
    keys.map(|key| Name::new(&fields.required::<String>(key)?)).collect::<Result<_>>().map(FullName)
}

fn comment_and_properties(fields: &mut Fields) -> Result<String> {
    let properties = pairs("TBLPROPERTIES", &fields.optional::<Properties>("properties")?.unwrap_or_default());
    Ok(clause("COMMENT", &fields.optional("comment")?) + &properties)
}

fn container(kind: Kind, name: &FullName, fields: &mut Fields) -> Result<String> {
    if kind == Kind::Catalog {
        fields.allow_open();
    }
    let location = clause("MANAGED LOCATION", &fields.optional("storage_root")?);
    Ok(format!("CREATE {} {}{location}{}", kind.keyword(), as_sql(name), comment_and_properties(fields)?))
}

fn table(name: &FullName, placement: &str, fields: &mut Fields) -> Result<String> {
    if !["MANAGED", "EXTERNAL"].contains(&placement) {
        bail!(UnsupportedStatement, "The table_type must be MANAGED, EXTERNAL or VIEW.");
    }
    fields.only("data_source_format", &["DELTA"])?;
    let location: Option<String> = fields.optional("storage_location")?;
    if location.is_some() != (placement == "EXTERNAL") {
        bail!(InvalidArgument, "An EXTERNAL table has a storage_location, and a MANAGED one has none.");
    }
    let mut columns = Column::list(fields.optional("columns")?)?;
    let declared = listed("", columns.iter().map(Column::declaration));
    columns.retain(|column| column.partition_index.is_some());
    columns.sort_by_key(|column| column.partition_index);
    let partitions = listed("PARTITIONED BY", columns.iter().map(|column| backticked(&column.name)));
    let (name, location) = (as_sql(name), clause("LOCATION", &location));
    Ok(format!("CREATE TABLE {name}{declared}{partitions}{location}{}", comment_and_properties(fields)?))
}

/// A view's columns take their names and comments from the request, and their types from the query.
async fn view(caller: &Caller, name: &FullName, fields: &mut Fields) -> Result<String> {
    let query: String = fields.required("view_definition")?;
    let columns = Column::list(fields.optional("columns")?)?;
    if !columns.is_empty() {
        let given = caller.session.describe(&query).await?;
        for (column, field) in columns.iter().zip(given.fields()) {
            let actual = sql_type(field.data_type());
            if !sql_type(&arrow_type(&column.data_type)?).eq_ignore_ascii_case(&actual) {
                bail!(
                    InvalidArgument,
                    "The view's query gives {} the type {actual}, and the request another.",
                    column.name
                );
            } else if column.partition_index.is_some() || (!column.nullable && field.is_nullable()) {
                bail!(UnsupportedStatement, "A view cannot keep NULL out of {}, or be partitioned by it.", column.name);
            }
        }
    }
    let names = listed("", columns.iter().map(|column| backticked(&column.name) + &clause("COMMENT", &column.comment)));
    Ok(format!("CREATE VIEW {}{names}{} AS {query}", as_sql(name), comment_and_properties(fields)?))
}

fn function(name: &FullName, fields: &mut Fields) -> Result<String> {
    if fields.optional::<String>("routine_body")?.as_deref() != Some("SQL") {
        bail!(UnsupportedStatement, "A function's routine_body must be SQL.");
    }
    fields.only("external_language", &["SQL"])?;
    fields.only("parameter_style", &["S"])?;
    fields.only("security_type", &["DEFINER"])?;
    fields.only("is_null_call", &[false])?;
    // For a function, this field is JSON in a string.
    fields.only("properties", &["null", "{}"])?;
    // These describe the body, as DETERMINISTIC and READS SQL DATA do in SQL. The engine goes by the body itself.
    fields.only("is_deterministic", &[true, false])?;
    fields.only("sql_data_access", &["CONTAINS_SQL", "READS_SQL_DATA", "NO_SQL"])?;
    let specific = fields.optional::<String>("specific_name")?.filter(|specific| !specific.is_empty());
    if specific.is_some_and(|specific| !name.0.last().is_some_and(|own| own.is(&specific))) {
        bail!(UnsupportedStatement, "A function's specific_name must be its name.");
    }
    let mut parameters = Vec::new();
    if let Some(mut input) = fields.optional::<Fields>("input_params")? {
        parameters = Column::list(input.optional("parameters")?)?;
        input.finish()?;
    }
    if parameters.iter().any(|parameter| !parameter.nullable || parameter.partition_index.is_some()) {
        bail!(UnsupportedStatement, "A function's parameter takes NULL, and has no partition_index.");
    }
    Ok(format!(
        "CREATE FUNCTION {} ({}) RETURNS {}{} RETURN {}",
        as_sql(name),
        parameters.iter().map(Column::declaration).collect::<Vec<_>>().join(", "),
        checked_type(&fields.required::<String>("full_data_type")?, fields.optional("data_type")?)?,
        clause("COMMENT", &fields.optional("comment")?),
        fields.required::<String>("routine_definition")?
    ))
}
