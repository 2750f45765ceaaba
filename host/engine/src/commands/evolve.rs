//! Schema evolution: gives a table the columns and fields that only the rows of a write have.

use datafusion::arrow::datatypes::{DataType, Field, Fields};
use lakewarden_catalog::{authorize_schema_change, right};
use lakewarden_functions::nested::parts;
use lakewarden_policies::*;
use lakewarden_query::{Destination, bind_query, output_fields};
use lakewarden_sql::*;
use lakewarden_storage::widens;

use crate::commands::alter_schema::alter_schema;
use crate::commands::copy::{copied_fields, imported_fields, would_append};
use crate::commands::insert::prepare_rows;
use crate::commands::prepared::bind_prepared;
use crate::context::StatementContext;

/// It runs in the statement's transaction, just before the statement itself, which then finds the wider table.
///
/// It gives the names of the new columns.
pub(crate) async fn evolve(context: &StatementContext, statement: Statement) -> Result<Vec<Name>> {
    let (target, destination, given, may_widen) = match brought_by(context, statement).await {
        Ok(Some(found)) => found,
        // The statement meets the same refusal, and puts its verdicts into the audit.
        Err(Error { class: ErrorClass::PermissionDenied | ErrorClass::NotFound(_), .. }) | Ok(None) => {
            return Ok(Vec::new());
        }
        Err(error) => return Err(error),
    };
    let (mut added, own) = (TableDefinition::default(), destination.rules.schema.fields());
    for field in &given {
        match named(own, field.name()) {
            Some(known) => {
                differences(vec![known.name().clone()], known.data_type(), field.data_type(), &mut added.edits)
            }
            None => added.columns.push(Column::new(field.name(), sql_type(field.data_type()))),
        }
    }
    added.edits.retain(|(_, change)| {
        !matches!(change, FieldChange::Type(..)) || (may_widen && destination.rules.table.widens_types())
    });
    let names = added.columns.iter().map(|column| Name::new(&column.name)).collect();
    if added.columns.len() + added.edits.len() > 0 {
        let change = SchemaChange::Add(added.into());
        alter_schema(context, &authorize_schema_change(context.caller(), &target, &change)?, change).await?;
    }
    names
}

fn named<'a>(fields: &'a Fields, name: &str) -> Option<&'a Field> {
    let name = name.to_lowercase();
    fields.iter().find(|field| field.name().to_lowercase() == name).map(|field| &**field)
}

fn differences(path: FieldPath, own: &DataType, given: &DataType, edits: &mut Vec<FieldEdit>) {
    let inside = |step: &str| [&path[..], &[step.to_owned()]].concat();
    match (own, given) {
        (DataType::Struct(fields), DataType::Struct(brought)) if !is_variant(own) && !is_variant(given) => {
            // The names of `struct(1, 2)` say nothing.
            for field in brought
                .iter()
                .zip(1..)
                .filter(|(field, number)| *field.name() != format!("col{number}"))
                .map(|(field, _)| field)
            {
                match named(fields, field.name()) {
                    Some(known) => differences(inside(known.name()), known.data_type(), field.data_type(), edits),
                    None => edits.push((inside(field.name()), FieldChange::Add(sql_type(field.data_type()), None))),
                }
            }
        }
        (DataType::List(own), DataType::List(given)) => {
            differences(inside("element"), own.data_type(), given.data_type(), edits)
        }
        (DataType::Map(own, _), DataType::Map(given, _)) => {
            for ((own, given), step) in
                parts(own.data_type()).iter().zip(parts(given.data_type())).zip(["key", "value"])
            {
                differences(inside(step), own.data_type(), given.data_type(), edits);
            }
        }
        // As in Delta, a column of whole numbers never gets a fraction by itself.
        _ if widens(own, given) && own.is_integer() == given.is_integer() => {
            edits.push((path, FieldChange::Type(sql_type(given), None)))
        }
        _ => {}
    }
}

/// The table, the columns that the write would set, and whether their types are declared and not guessed from text.
async fn brought_by(
    context: &StatementContext,
    statement: Statement,
) -> Result<Option<(Target, Destination, Vec<Field>, bool)>> {
    let (binder, caller) = (context.binder(), context.caller());
    let statement = if let Statement::Execute { name, arguments } = statement {
        bind_prepared(binder, &name, arguments)?
    } else {
        statement
    };
    let target = match &statement {
        Statement::Insert(Insert { table, .. }) | Statement::CopyInto(CopyInto { table, .. }) => table.clone(),
        Statement::Merge(merge) => merge.table.clone(),
        Statement::Import(import) => Target { kind: Kind::Table, name: FullName::parse(&import.table)? },
        _ => return Ok(None),
    };
    let destination = Destination::open(binder, caller.authorize::<right::Modify>(&target)?).await?;
    let fields_of = async |query| {
        Ok::<_, Error>(output_fields(
            binder,
            bind_query(binder, query, &caller.security_context()).await?.0.schema().as_arrow(),
        ))
    };
    let (fields, may_widen) = match statement {
        Statement::Insert(mut insert) => {
            prepare_rows(context, &mut insert, &destination, false)?;
            let names: Vec<String> = match insert.columns {
                InsertColumns::InOrder => {
                    destination.rules.schema.fields().iter().map(|field| field.name().clone()).collect()
                }
                InsertColumns::Listed(names) => names.iter().map(|name| name.as_str().to_owned()).collect(),
                InsertColumns::ByName => Vec::new(),
            };
            let mut fields = fields_of(insert.source).await?;
            fields.iter_mut().zip(names).for_each(|(field, name)| field.set_name(name));
            (fields, true)
        }
        Statement::Merge(merge) => {
            let Some(source) = merge.source else { return Ok(None) };
            let mut fields = fields_of(source.rows).await?;
            let sets = |values: &Values, name: &str| match values {
                Values::ByName(except) => !except.iter().any(|left| left.is(name)),
                Values::Listed(listed) => listed.iter().any(|(path, _)| path.0.first().is_some_and(|own| own.is(name))),
                Values::InOrder(_) => false,
            };
            let clauses = || merge.clauses.iter().filter_map(|clause| clause.values.as_ref());
            fields.retain(|field| field.name() != IN_SOURCE && clauses().any(|values| sets(values, field.name())));
            (fields, true)
        }
        Statement::CopyInto(copy) => copied_fields(context, &destination, copy).await?,
        Statement::Import(import) if would_append(caller, &target, import.mode) => {
            imported_fields(context, &destination, import).await?
        }
        _ => return Ok(None),
    };
    Ok(Some((target, destination, fields, may_widen)))
}
