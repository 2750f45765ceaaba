//! `INSERT`, which may replace all rows or some.

use std::sync::Arc;

use futures::TryStreamExt;
use lakewarden_catalog::{Authorized, Done, right};
use lakewarden_policies::sql::{Lexed, ast, backticked};
use lakewarden_policies::*;
use lakewarden_query::{bind_query, from_template, open_unrestricted};
use lakewarden_sql::{Insert, InsertColumns, Merge, Replaces};
use lakewarden_storage::{Reads, TableSnapshot, Write};

use crate::commands::merge::{resolve_merge, rewrite};
use crate::commands::merge_outcomes::change_rows;
use crate::context::StatementContext;
use crate::inheritance::writes::follow_rows;
use crate::writes::row_rules::{Destination, fitted, open_destination, operation_of};

pub(crate) async fn insert(
    context: &StatementContext,
    table: Authorized<right::Modify>,
    mut insert: Insert,
) -> Result<Done> {
    let binder = context.binder();
    let caller = context.caller();
    let whole = match insert.replaces {
        Replaces::Nothing => None,
        Replaces::Everything | Replaces::Where(_) => {
            Some(open_unrestricted(binder, &table, "Overwriting rows", &caller.security_context()).await?)
        }
    };
    let mut destination = open_destination(context, table).await?;
    let columns = destination.open.columns();
    let constants = partition_values(&mut insert, &destination, &columns)?;
    type_values(&mut insert, &columns, caller.settings().is_postgres)?;
    add_constants(&mut insert, constants)?;
    let (source, sources) = bind_query(binder, insert.source, &caller.security_context()).await?;
    let rows = fitted(binder, source, &insert.columns, &destination.table_metadata)?;
    let mut deletion = None;
    if let (Replaces::Where(condition), Some(whole)) = (&insert.replaces, whole) {
        let check = binder.condition((**condition).clone(), &destination.rules.schema)?;
        let alias = destination.table.securable().name.clone();
        let merge = Merge::of_one_clause("DELETE", insert.table, alias, Some((**condition).clone()), None);
        deletion = Some((resolve_merge(binder, &destination, whole.unrestricted, merge).await?, check));
    }
    let mut write = Write::onto(&destination.open, destination.table_metadata.clone())?;
    let audited =
        follow_rows(context, &destination, matches!(insert.replaces, Replaces::Everything), rows.plan()).await?;

    let (mut written, is_append) = (0, matches!(insert.replaces, Replaces::Nothing));
    let is_blind = is_append && !sources.relations.contains(destination.table.securable().full_name());
    let fill = async {
        let feeds_changes = deletion.is_some() && write.records_changes();
        if let Some((deletion, check)) = deletion {
            rewrite(binder, &destination, deletion, &mut write, audited).await?;
            destination
                .rules
                .conditions
                .push(("the condition of the rows that it replaces".to_owned(), Arc::new(check)));
        } else if !is_append {
            write.remove(None).await?;
        }
        let mut rows = destination.rules.admitted(rows, audited).await?;
        while let Some(batch) = rows.try_next().await? {
            written += batch.num_rows() as u64;
            write.add(&batch).await?;
            if feeds_changes {
                write.add_changes(&change_rows(batch.columns(), &vec![Some("insert"); batch.num_rows()])?).await?;
            }
        }
        let mut operation = operation_of(caller, audited, "WRITE", if is_blind { Reads::Nothing } else { Reads::Rows });
        operation.parameters.push(("mode", if is_append { "Append" } else { "Overwrite" }.to_owned()));
        Ok(operation)
    };
    let filled = fill.await;
    write.commit(filled).await.map(|()| Done::wrote(written))
}

fn cast_to(value: ast::Expr, column: &Column) -> Result<ast::Expr> {
    let data_type = Lexed::new(&column.data_type)?.data_type()?;
    Ok(ast::Expr::Cast { kind: ast::CastKind::Cast, expr: Box::new(value), data_type, array: false, format: None })
}

/// Gives the values of `PARTITION`. The query then has the other columns, and an overwrite reaches that partition only.
fn partition_values(
    insert: &mut Insert,
    destination: &Destination,
    columns: &[Column],
) -> Result<Vec<(Name, ast::Expr)>> {
    let mut constants = Vec::new();
    for (name, value) in std::mem::take(&mut insert.partition) {
        let is_partition = |column: &&Column| {
            name.is(&column.name) && destination.table_metadata.partition_columns().contains(&column.name)
        };
        let Some(column) = columns.iter().find(is_partition) else {
            bail!(InvalidQuery, "The table is not partitioned by {name}.")
        };
        constants.extend(value.map(|value| cast_to(value, column).map(|value| (name, value))).transpose()?);
    }
    if constants.is_empty() {
        return Ok(constants);
    }
    if matches!(insert.columns, InsertColumns::InOrder) {
        let others = columns.iter().filter(|column| constants.iter().all(|(name, _)| !name.is(&column.name)));
        insert.columns = InsertColumns::Listed(others.map(|column| Name::new(&column.name)).collect::<Result<_>>()?);
    }
    if matches!(insert.replaces, Replaces::Everything) {
        let tests = constants.iter().map(|(name, value)| {
            ast::Expr::IsNotDistinctFrom(
                Box::new(ast::Expr::Identifier(ast::Ident::with_quote('`', name.as_str()))),
                Box::new(value.clone()),
            )
        });
        let all = tests.fold(sql::boolean(true), |left, right| ast::Expr::BinaryOp {
            left: Box::new(left),
            op: ast::BinaryOperator::And,
            right: Box::new(right),
        });
        insert.replaces = Replaces::Where(Box::new(all));
    }
    Ok(constants)
}

fn add_constants(insert: &mut Insert, constants: Vec<(Name, ast::Expr)>) -> Result<()> {
    if constants.is_empty() {
        return Ok(());
    }
    let (names, values): (Vec<_>, Vec<_>) = constants.into_iter().unzip();
    let items: String =
        names.iter().zip(1..).map(|(name, number)| format!(", ${number} AS {}", backticked(name.as_str()))).collect();
    let rows = std::mem::replace(
        &mut insert.source,
        from_template(&format!("SELECT *{items} FROM (SELECT 1) __rows"), &values)?,
    );
    if let ast::SetExpr::Select(select) = &mut *insert.source.body
        && let Some(ast::TableFactor::Derived { subquery, .. }) = select.from.first_mut().map(|from| &mut from.relation)
    {
        *subquery = rows;
    }
    if let InsertColumns::Listed(listed) = &mut insert.columns {
        listed.extend(names);
    }
    Ok(())
}

/// Casts each value of `VALUES` to its column's type. A type common to the rows could lose a part of one.
pub(crate) fn type_values(insert: &mut Insert, columns: &[Column], is_postgres: bool) -> Result<()> {
    let ast::SetExpr::Values(values) = &mut *insert.source.body else { return Ok(()) };
    let targets: Vec<_> = match &insert.columns {
        InsertColumns::InOrder => columns.iter().collect(),
        InsertColumns::Listed(names) => {
            names.iter().map_while(|name| columns.iter().find(|column| name.is(&column.name))).collect()
        }
        InsertColumns::ByName => Vec::new(),
    };
    let has_one_row = values.rows.len() == 1;
    for (position, column) in targets.into_iter().enumerate().filter(|_| !has_one_row) {
        let cells = values.rows.iter_mut().filter_map(|row| row.content.get_mut(position));
        for cell in cells.filter(|cell| column.data_type != "string" || sql::as_string(cell).is_none()) {
            let value = std::mem::replace(cell, sql::boolean(false));
            let is_marked = is_postgres && !is_cast_alike(&value, column);
            *cell = cast_to(if is_marked { sql::call("pg_value", [value]) } else { value }, column)?;
        }
    }
    Ok(())
}

/// Whether PostgreSQL's cast is plainly Spark's. A long `VALUES` is planned much faster without calls.
fn is_cast_alike(value: &ast::Expr, column: &Column) -> bool {
    let ast::Expr::Value(constant) = value else { return false };
    match &constant.value {
        ast::Value::Number(digits, _) => digits.parse::<i64>().is_ok() || !column.data_type.ends_with("int"),
        other => matches!(other, ast::Value::Null | ast::Value::Boolean(_)),
    }
}
