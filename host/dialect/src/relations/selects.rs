//! Selects that can be written out only once the columns of their `FROM` are known: those with a generator, with `s.*`
//! on a struct, with `struct(*)`, or with `ORDER BY ALL`.

use crate::syntax::calls::usual_arguments;
use std::collections::HashSet;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema, DataFusionError, Result, plan_err};
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use lakewarden_functions::errors::carry;
use lakewarden_policies::sql::ast::*;
use lakewarden_sql::{is_variant, sql_type};

use super::generators::{expand_in_list, is_generator};
use super::{Mark, Planning, multisets};
use crate::syntax::build::*;
use crate::syntax::lower::lower_call;
use crate::syntax::naming::SEPARATOR;
use crate::syntax::templates::Expander;

/// Hands the query's own selects to [`plan`], if they need it. Its `WITH` stays outside.
pub(crate) fn mark(whole: &mut Query) {
    mark_operands(&mut whole.body);
    let is_by_all = matches!(whole.order_by, Some(OrderBy { kind: OrderByKind::All(_), .. }));
    if is_by_all || is_special(&whole.body) {
        let (order_by, limit_clause) = (whole.order_by.take(), whole.limit_clause.take());
        whole.body = marked(Query { order_by, limit_clause, ..query(take_body(&mut whole.body)) });
    }
}

fn marked(inner: Query) -> Box<SetExpr> {
    all_of(derived(inner, Mark::Query.alias())).body
}

fn mark_operands(body: &mut SetExpr) {
    if let SetExpr::SetOperation { left, right, .. } = body {
        for side in [left, right] {
            mark_operands(side);
            if is_special(side) {
                *side = marked(query(take_body(side)));
            }
        }
    }
}

fn is_special(body: &SetExpr) -> bool {
    let select = match body {
        SetExpr::SetOperation { op, set_quantifier, .. } => {
            return *op != SetOperator::Union && *set_quantifier == SetQuantifier::All;
        }
        SetExpr::Select(select) => select,
        _ => return false,
    };
    let is_special = |item: &SelectItem| match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => is_generator(expr),
        SelectItem::ExprWithAliases { .. } => true,
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), _) => {
            !select.from.iter().any(|tables| names_table(tables, name.0.last()))
        }
        SelectItem::QualifiedWildcard(..) | SelectItem::Wildcard(_) => false,
    };
    let has_star =
        |expr: &Expr| if matches!(expr, Expr::Function(call) if has_star(call)) { Break(()) } else { Continue(()) };
    select.projection.iter().any(is_special)
        || visit_expressions(&select.projection, has_star).is_break()
        || visit_expressions(&select.selection, has_star).is_break()
        || visit_expressions(&select.having, has_star).is_break()
}

fn names_table(tables: &TableWithJoins, wanted: Option<&ObjectNamePart>) -> bool {
    [&tables.relation].into_iter().chain(tables.joins.iter().map(|join| &join.relation)).any(|factor| match factor {
        TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
            wanted.and_then(ObjectNamePart::as_ident).is_some_and(|wanted| wanted.value == alias.name.value)
        }
        TableFactor::Table { name, .. } => name.0.last() == wanted,
        TableFactor::NestedJoin { table_with_joins, .. } => names_table(table_with_joins, wanted),
        _ => false,
    })
}

/// Whether `*` stands for its arguments. That of `count(*)` does not.
pub(crate) fn has_star(call: &Function) -> bool {
    let is_star = |argument: &FunctionArg| {
        matches!(argument, FunctionArg::Unnamed(FunctionArgExpr::Wildcard | FunctionArgExpr::QualifiedWildcard(_)))
    };
    let FunctionArguments::List(list) = &call.args else { return false };
    list.args.iter().any(is_star)
        && (simple_name(&call.name) != "count" || list.duplicate_treatment == Some(DuplicateTreatment::Distinct))
}

pub(super) fn plan(planning: &mut Planning, mut whole: Query) -> Result<LogicalPlan> {
    if let Some(OrderBy { kind: OrderByKind::All(options), .. }) = whole.order_by {
        let (limit_clause, mut unordered) = (whole.limit_clause, query(*whole.body));
        mark(&mut unordered);
        let rows = planning.context.plan(derived(unordered, None))?;
        // A column with that name wins.
        let named = rows.schema().fields().iter().position(|field| field.name() == "all");
        let positions = named.map_or(1..=rows.schema().fields().len(), |index| index + 1..=index + 1);
        let keys = positions.map(|position| sort_key(number(position), options)).collect();
        let ordered = Query { order_by: order_by(keys), limit_clause, ..all_of(planning.stand_in(rows)) };
        return planning.context.plan(derived(ordered, None));
    }
    whole.body = match *whole.body {
        SetExpr::SetOperation { op, left, right, .. } => {
            let rows = multisets::plan(planning, op, [*left, *right])?;
            all_of(planning.stand_in(rows)).body
        }
        SetExpr::Select(mut select) => {
            write_out(planning, &mut select)?;
            Box::new(SetExpr::Select(select))
        }
        other => Box::new(other),
    };
    planning.context.plan(derived(whole, None))
}

fn write_out(planning: &mut Planning, select: &mut Select) -> Result<()> {
    let mut all = std::mem::take(&mut select.from).into_iter();
    let mut rows = LogicalPlanBuilder::empty(true).build()?;
    if let Some(mut tables) = all.next() {
        let factor = |tables: TableWithJoins| {
            if tables.joins.is_empty() { tables.relation } else { parenthesized(tables, None) }
        };
        tables.joins.extend(all.map(factor).map(cross_join));
        rows = planning.context.plan(parenthesized(tables, None))?;
        select.from = vec![alone(planning.stand_in(rows.clone()))];
    }
    let schema = rows.schema();
    let mut stars = Stars { planning, schema, depth: 0 };
    let flow = [
        VisitMut::visit(&mut select.projection, &mut stars),
        VisitMut::visit(&mut select.selection, &mut stars),
        VisitMut::visit(&mut select.having, &mut stars),
    ];
    flow.into_iter().find_map(ControlFlow::break_value).map_or(Ok(()), Err)?;
    let mut items = expand_in_list(planning, select, schema)?;
    for (position, item) in select.projection.iter().enumerate() {
        if let SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options) = item
            && let Some(mut fields) = fields_of(planning, name, schema)?
        {
            for left_out in options
                .opt_except
                .iter()
                .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements))
            {
                match fields.iter().position(|(name, _)| name.to_lowercase() == left_out.value) {
                    Some(index) => drop(fields.remove(index)),
                    None => return plan_err!("{name} has no field {}.", left_out.value),
                }
            }
            items.push((position, fields));
        }
    }
    planning.note_spellings(items.iter().flat_map(|(_, values)| values).map(|(name, _)| name));
    put_in_place(select, items, schema);
    Ok(())
}

/// Puts named values in the places of items. A name that the list has already is marked as a repeat.
fn put_in_place(select: &mut Select, mut new: Vec<(usize, Vec<(String, Expr)>)>, schema: &DFSchema) {
    let kept = select.projection.iter().enumerate().filter(|(position, _)| new.iter().all(|(own, _)| own != position));
    let mut taken = HashSet::new();
    for (_, item) in kept {
        match item {
            SelectItem::ExprWithAlias { alias: name, .. } | SelectItem::UnnamedExpr(Expr::Identifier(name)) => {
                taken.insert(name.value.clone());
            }
            SelectItem::UnnamedExpr(Expr::CompoundIdentifier(parts)) => {
                taken.extend(parts.last().map(|name| name.value.clone()))
            }
            SelectItem::Wildcard(options) => {
                let except = options
                    .opt_except
                    .iter()
                    .flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements));
                let except: Vec<_> = except.map(|name| &name.value).collect();
                taken.extend(
                    schema.fields().iter().map(|field| field.name()).filter(|name| !except.contains(name)).cloned(),
                );
            }
            SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), _) => {
                taken.extend(columns_of(table, schema).into_iter().map(|column| column.name));
            }
            _ => {}
        }
    }
    new.sort_by_key(|(position, _)| *position);
    let mut new = new.into_iter().peekable();
    for (position, item) in std::mem::take(&mut select.projection).into_iter().enumerate() {
        let Some((_, values)) = new.next_if(|(own, _)| *own == position) else {
            select.projection.push(item);
            continue;
        };
        for (name, value) in values {
            let mut name = name.to_lowercase();
            if !taken.insert(name.clone()) {
                name = format!("{name}{SEPARATOR}{position}_{}", select.projection.len());
            }
            select.projection.push(aliased(value, &name));
        }
    }
}

fn parts_of(name: &ObjectName) -> Vec<Ident> {
    name.0.iter().filter_map(|part| part.as_ident().cloned()).collect()
}

fn columns_of(table: &ObjectName, schema: &DFSchema) -> Vec<Column> {
    let wanted: Vec<_> = parts_of(table).into_iter().map(|part| part.value).collect();
    let is_own = |column: &Column| column.relation.as_ref().is_some_and(|own| own.to_vec().ends_with(&wanted));
    schema.columns().into_iter().filter(is_own).collect()
}

fn named(parts: Vec<Ident>) -> Expr {
    if let [only] = &*parts { Expr::Identifier(only.clone()) } else { Expr::CompoundIdentifier(parts) }
}

/// `None` if the name is a table's.
fn fields_of(planning: &mut Planning, name: &ObjectName, schema: &DFSchema) -> Result<Option<Vec<(String, Expr)>>> {
    if !columns_of(name, schema).is_empty() {
        return Ok(None);
    }
    let whole = named(parts_of(name));
    match planning.type_of(&whole, schema)? {
        ref of @ DataType::Struct(ref fields) if !is_variant(of) => {
            Ok(Some(fields.iter().map(|one| (one.name().clone(), field(whole.clone(), one.name()))).collect()))
        }
        other => plan_err!("{name}.* needs a table or a struct, and {name} has the type {}.", sql_type(&other)),
    }
}

/// Writes out each `*` among the arguments of a call.
struct Stars<'a, 'b> {
    planning: &'a mut Planning<'b>,
    schema: &'a DFSchema,
    /// In subqueries, which have columns of their own.
    depth: usize,
}

impl Stars<'_, '_> {
    fn expand(&mut self, call: &mut Function) -> Result<()> {
        let is_struct = simple_name(&call.name) == "struct";
        let FunctionArguments::List(list) = &mut call.args else { return Ok(()) };
        for argument in std::mem::take(&mut list.args) {
            let (fields, columns) = match &argument {
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => (None, self.schema.columns()),
                FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(name)) => {
                    (fields_of(self.planning, name, self.schema)?, columns_of(name, self.schema))
                }
                _ => {
                    list.args.push(argument);
                    continue;
                }
            };
            let columns =
                columns.into_iter().filter(|column| !column.name.starts_with(crate::HIDDEN_PREFIX)).map(|column| {
                    let spelled = self.planning.spelled(crate::output_name(&column.name));
                    let parts = column.relation.iter().flat_map(|table| table.to_vec()).chain([column.name.clone()]);
                    (spelled, named(parts.map(|part| ident(&part)).collect()))
                });
            let values = fields.into_iter().flatten().chain(columns);
            list.args.extend(unnamed(values.map(|(name, value)| match is_struct {
                true => Expr::Named { expr: Box::new(value), name: ident(&name) },
                false => value,
            })));
        }
        usual_arguments(call);
        Ok(())
    }
}

impl VisitorMut for Stars<'_, '_> {
    type Break = DataFusionError;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<DataFusionError> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut Query) -> ControlFlow<DataFusionError> {
        self.depth -= 1;
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<DataFusionError> {
        let Expr::Function(call) = expr else { return Continue(()) };
        if self.depth > 0 || !has_star(call) {
            return Continue(());
        }
        self.expand(call)
            .and_then(|()| lower_call(expr, &mut Expander::default()).map_err(carry))
            .map_or_else(Break, Continue)
    }
}
