//! `INSERT`, which may replace all rows or some.

use lakewarden_dialect::output_name;
use std::collections::BTreeSet;
use std::sync::Arc;

use futures::TryStreamExt;
use lakewarden_catalog::{Authorized, Done, right};
use lakewarden_policies::sql::{Lexed, ast, backticked};
use lakewarden_policies::*;
use lakewarden_query::{bind_query, from_template, open_unrestricted};
use lakewarden_sql::{Insert, InsertColumns, Merge, Replaces};
use lakewarden_storage::{Reads, TableSnapshot, Write};

use crate::context::StatementContext;
use crate::inheritance::writes::follow_rows;
use lakewarden_query::ResolvedMerge;
use lakewarden_query::{Destination, fitted, operation_of};

pub(crate) async fn insert(
    context: &StatementContext,
    table: Authorized<right::Modify>,
    mut insert: Insert,
) -> Result<Done> {
    let (binder, caller) = (context.binder(), context.caller());
    if !matches!(insert.replaces, Replaces::Nothing) {
        open_unrestricted(binder, &table, "Overwriting rows", &caller.security_context()).await?;
    }
    let (mut destination, evolves) =
        (Destination::open(binder, table).await?, insert.evolves || caller.settings().objects.merges_schemas);
    let defaulted = prepare_rows(context, &mut insert, &destination, true)?;
    let (source, sources) = bind_query(binder, insert.source, &caller.security_context()).await?;
    if evolves && matches!(insert.columns, InsertColumns::InOrder) {
        let given = destination.rules.schema.fields().iter().take(source.schema().fields().len());
        insert.columns = InsertColumns::Listed(given.map(|field| Name::new(field.name())).collect::<Result<_>>()?);
    }
    let columns = destination.open.columns();
    let given = match &insert.columns {
        InsertColumns::ByName => {
            let is_named = |column: &Column| {
                source
                    .schema()
                    .fields()
                    .iter()
                    .any(|field| output_name(field.name()).to_lowercase() == column.name.to_lowercase())
            };
            columns.iter().enumerate().filter(|(_, column)| is_named(column)).map(|(position, _)| position).collect()
        }
        listed => targets_of(listed, &columns),
    };
    destination.rules.expect_values_for(given.into_iter().filter(|position| !defaulted.contains(position)));
    let rows = fitted(binder, source, &insert.columns, &destination.rules, evolves)?;
    let mut deletion = None;
    if let Replaces::Where(condition) = &insert.replaces {
        let check = binder.condition((**condition).clone(), &destination.rules.schema)?;
        let alias = destination.table.securable().name.clone();
        let merge = Merge::of_one_clause("DELETE", insert.table, alias, Some((**condition).clone()), None);
        deletion = Some((ResolvedMerge::new(binder, &destination, merge).await?, check));
    }
    let mut write = Write::onto(&destination.open, destination.rules.table.clone())?;
    let audited =
        follow_rows(context, &destination, matches!(insert.replaces, Replaces::Everything), rows.plan()).await?;

    let (mut written, is_append) = (0, matches!(insert.replaces, Replaces::Nothing));
    let is_blind = is_append && !sources.relations.contains(destination.table.securable().full_name());
    let fill = async {
        if let Some((deletion, check)) = deletion {
            deletion.write(binder, &destination, &mut write, audited).await?;
            destination
                .rules
                .conditions
                .push(("the condition of the rows that it replaces".to_owned(), Arc::new(check)));
        } else if matches!(insert.replaces, Replaces::Everything) {
            write.remove_all().await?;
        }
        let mut rows = destination.rules.admitted(rows, audited).await?;
        while let Some(batch) = rows.try_next().await? {
            written += batch.num_rows() as u64;
            write.add(&batch).await?;
            if matches!(insert.replaces, Replaces::Where(_)) {
                write.add_changes(&batch, "insert").await?;
            }
        }
        if matches!(insert.replaces, Replaces::Partitions(_)) {
            write.replace_partitions().await?;
        }
        let mut operation = operation_of(caller, audited, "WRITE", if is_blind { Reads::Nothing } else { Reads::Rows });
        operation.parameters.push(("mode", if is_append { "Append" } else { "Overwrite" }.to_owned()));
        Ok(operation)
    };
    let filled = fill.await;
    write.commit(filled).await.map(|()| Done::wrote(written))
}

/// Fills in `DEFAULT` and the values of `PARTITION`, and settles what is replaced. `casts` gives `VALUES` the columns' types.
///
/// Gives the positions of the columns for which some row says `DEFAULT`.
pub(crate) fn prepare_rows(
    context: &StatementContext,
    insert: &mut Insert,
    destination: &Destination,
    casts: bool,
) -> Result<BTreeSet<usize>> {
    let (settings, columns, partitions) =
        (context.caller().settings(), destination.open.columns(), destination.rules.table.partition_columns());
    match &insert.replaces {
        Replaces::Everything if settings.objects.overwrites_partitions && !partitions.is_empty() => {
            insert.replaces = Replaces::Partitions(Vec::new())
        }
        Replaces::Partitions(names)
            if names.len() != partitions.len()
                || !partitions.iter().all(|own| names.iter().any(|name| name.is(own))) =>
        {
            bail!(
                UnsupportedStatement,
                "REPLACE USING takes all the columns that the table is partitioned by, and no others. Use MERGE."
            )
        }
        _ => {}
    }
    let constants = partition_values(insert, destination, &columns)?;
    let targets = targets_of(&insert.columns, &columns);
    let rows: Vec<Vec<&mut ast::Expr>> = match &mut *insert.source.body {
        ast::SetExpr::Values(values) => values.rows.iter_mut().map(|row| row.content.iter_mut().collect()).collect(),
        // With a FROM, the word could be a column.
        ast::SetExpr::Select(select) if select.from.is_empty() => {
            let cells = select.projection.iter_mut().map_while(|item| match item {
                ast::SelectItem::UnnamedExpr(expr) | ast::SelectItem::ExprWithAlias { expr, .. } => Some(expr),
                _ => None,
            });
            vec![cells.collect()]
        }
        _ => Vec::new(),
    };
    let (mut defaulted, mut others) = (BTreeSet::new(), Vec::new());
    for (cell, position) in rows.into_iter().flat_map(|row| row.into_iter().zip(&targets)) {
        if destination.rules.fill_in_default(*position, cell)? {
            defaulted.insert(*position);
        } else {
            others.push((*position, cell));
        }
    }
    others.retain(|(position, _)| defaulted.contains(position));
    others.into_iter().try_for_each(|(position, cell)| destination.rules.refuse_null(position, cell))?;
    if casts || !destination.rules.table.widens_types() {
        type_values(insert, &columns, settings.is_postgres)?;
    }
    add_constants(insert, constants).map(|()| defaulted)
}

/// The positions of the columns that a row's values go into, as far as they are known.
fn targets_of(given: &InsertColumns, columns: &[Column]) -> Vec<usize> {
    match given {
        InsertColumns::InOrder => (0..columns.len()).collect(),
        InsertColumns::Listed(names) => {
            names.iter().map_while(|name| columns.iter().position(|column| name.is(&column.name))).collect()
        }
        InsertColumns::ByName => Vec::new(),
    }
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
            name.is(&column.name) && destination.rules.table.partition_columns().contains(&column.name)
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
    let targets = targets_of(&insert.columns, columns).into_iter().filter_map(|position| columns.get(position));
    let has_one_row = values.rows.len() == 1;
    for (position, column) in targets.enumerate().filter(|(_, column)| {
        !has_one_row
            && !column.data_type.contains("variant")
            && (matches!(insert.columns, InsertColumns::InOrder) && !insert.evolves
                || !column.data_type.contains("struct<"))
    }) {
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
