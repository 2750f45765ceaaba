//! Creating a catalog, schema, table, view or function.

use axum::{Extension, Json};
use lakewarden_engine::Kind;
use lakewarden_policies::{FullName, Name, Parameter, Result, bail};
use lakewarden_sql::{
    Create, Definition, IfExists, Statement, TableDefinition, Target, arrow_type, parse_function_body, parse_view_body,
    sql_type,
};
use serde_json::Value;

use super::columns::{Column, checked_type};
use super::fields::{Fields, Properties};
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
    let create = match kind {
        Kind::Function => function(&name, &mut fields)?,
        Kind::Table => match fields.required::<String>("table_type")?.as_str() {
            "VIEW" => view(&caller, &name, &mut fields).await?,
            placement => table(&name, placement, &mut fields)?,
        },
        _ => container(kind, &name, &mut fields)?,
    };
    fields.finish()?;
    drop(caller.session.fork().execute(Statement::Create(create)).await?);
    described(&caller, kind, &name).await
}

fn full_name(kind: Kind, fields: &mut Fields) -> Result<FullName> {
    let keys = ["catalog_name", "schema_name"].into_iter().take(kind.lineage().len() - 1).chain(["name"]);
    keys.map(|key| Name::new(&fields.required::<String>(key)?)).collect::<Result<_>>().map(FullName)
}

fn creation(kind: Kind, name: &FullName, definition: Definition, fields: &mut Fields) -> Result<Create> {
    let mut create = Create::new(Target { kind, name: name.clone() }, IfExists::Fail, definition);
    create.comment = fields.optional("comment")?;
    create.properties = fields.optional::<Properties>("properties")?.unwrap_or_default();
    Ok(create)
}

fn container(kind: Kind, name: &FullName, fields: &mut Fields) -> Result<Create> {
    let definition = if kind == Kind::Catalog {
        fields.allow_open();
        Definition::Catalog
    } else {
        Definition::Schema
    };
    Ok(Create { managed_location: fields.optional("storage_root")?, ..creation(kind, name, definition, fields)? })
}

fn table(name: &FullName, placement: &str, fields: &mut Fields) -> Result<Create> {
    if !["MANAGED", "EXTERNAL"].contains(&placement) {
        bail!(UnsupportedStatement, "The table_type must be MANAGED, EXTERNAL or VIEW.");
    }
    fields.only("data_source_format", &["DELTA"])?;
    let location: Option<String> = fields.optional("storage_location")?;
    if location.is_some() != (placement == "EXTERNAL") {
        bail!(InvalidArgument, "An EXTERNAL table has a storage_location, and a MANAGED one has none.");
    }
    let mut columns = Column::list(fields.optional("columns")?)?;
    let mut table = TableDefinition { location, ..TableDefinition::default() };
    for column in &columns {
        Name::new(&column.name)?;
        table.columns.push(column.record());
        table.declared_types.extend(column.declared_type.clone().map(|declared| (column.name.clone(), declared)));
    }
    columns.retain(|column| column.partition_index.is_some());
    columns.sort_by_key(|column| column.partition_index);
    table.partition_columns = columns.iter().map(|column| Name::new(&column.name)).collect::<Result<_>>()?;
    creation(Kind::Table, name, Definition::Table(table.into()), fields)
}

/// A view's columns take their names and comments from the request, and their types from the query.
async fn view(caller: &Caller, name: &FullName, fields: &mut Fields) -> Result<Create> {
    let query = parse_view_body(&fields.required::<String>("view_definition")?)?;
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
    let untyped = |column: &Column| {
        let mut untyped = lakewarden_policies::Column::new(column.name.clone(), "");
        untyped.comment = column.comment.clone();
        untyped
    };
    creation(Kind::View, name, Definition::View { columns: columns.iter().map(untyped).collect(), text: query }, fields)
}

fn function(name: &FullName, fields: &mut Fields) -> Result<Create> {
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
    let parameter = |given: Column| Ok(Parameter::new(Name::new(&given.name)?, given.data_type));
    let definition = Definition::Function {
        parameters: parameters.into_iter().map(parameter).collect::<Result<_>>()?,
        returns: checked_type(&fields.required::<String>("full_data_type")?, fields.optional("data_type")?)?.0,
        text: parse_function_body(&fields.required::<String>("routine_definition")?)?,
        wasm: None,
    };
    creation(Kind::Function, name, definition, fields)
}
