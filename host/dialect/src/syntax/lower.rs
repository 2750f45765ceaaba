//! Rewrites Spark's syntax into trees that DataFusion plans with the same meaning.

use std::convert::Infallible;
use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use lakewarden_policies::sql::ast::DateTimeField::{Hour, Hours, Minute, Minutes, Second, Seconds};
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{as_plain_call, as_string, boolean, call, string};
use lakewarden_policies::{Error, FullName, Result};

use super::build::*;
use super::calls::{check_call, order_arguments, rewrite_call, with_spark_result};
use super::chains::balance;
use super::operators::{as_call, before_operands, separate_fields, simplify_row_tests, spell_out_fields};
use super::refusals::{at, check_expr, check_factor, check_query, check_select, refusal};
use super::templates::Expander;
use crate::planner::Names;
use crate::references::function_key;
use crate::relations::selects::{self, has_star};
use crate::relations::using::UsingJoins;

pub(crate) fn lower(tree: &mut impl VisitMut, names: &Names) -> Result<UsingJoins> {
    let mut lower = Lower { names, templates: Expander::default(), joins: UsingJoins::default() };
    tree.visit(&mut lower).break_value().map_or(Ok(lower.joins), Err)
}

struct Lower<'a> {
    names: &'a Names,
    templates: Expander,
    joins: UsingJoins,
}

/// For an expression whose operands are lowered.
pub(crate) fn lower_call(expr: &mut Expr, templates: &mut Expander) -> Result<()> {
    spell_out_fields(expr);
    *expr = templates.expand(with_spark_result(as_call(take(expr))?))?;
    Ok(())
}

fn flow(outcome: Result<()>) -> ControlFlow<Error> {
    outcome.map_or_else(Break, Continue)
}

/// Marks a number that is a position or an amount, which DataFusion must see as plain digits.
fn keep_plain(expr: &mut Expr) {
    if let Expr::Value(ValueWithSpan { value: Value::Number(_, plain), .. }) = expr {
        *plain = true;
    }
}

/// A minus is part of the number after it, so that `-2147483648` is an `INT`.
fn fold_minus(expr: &mut Expr) {
    if let Expr::UnaryOp { op: UnaryOperator::Minus, expr: operand } = expr
        && let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = &**operand
    {
        *expr = number(format!("-{digits}"));
    }
}

/// DataFusion's default frame is one of rows if it takes the order's key for unique, which it can be wrong about.
fn lower_frame(window: &mut WindowSpec, may_be_extended: bool) {
    if window.window_frame.is_none() && !window.order_by.is_empty() && !may_be_extended {
        let (units, start_bound) = (WindowFrameUnits::Range, WindowFrameBound::Preceding(None));
        window.window_frame = Some(WindowFrame { units, start_bound, end_bound: None });
    }
    let bounds =
        window.window_frame.iter_mut().flat_map(|frame| [Some(&mut frame.start_bound), frame.end_bound.as_mut()]);
    for bound in bounds.flatten() {
        if let WindowFrameBound::Preceding(Some(amount)) | WindowFrameBound::Following(Some(amount)) = bound {
            keep_plain(amount);
        }
    }
}

/// Whether a call has a window such as `(w ROWS 1 PRECEDING)`.
fn extends_a_window(select: &Select) -> bool {
    let found = visit_expressions(select, |expr| match expr {
        Expr::Function(Function { over: Some(WindowType::WindowSpec(window)), .. }) if window.window_name.is_some() => {
            Break(())
        }
        _ => Continue(()),
    });
    found.is_break()
}

fn lower_body(body: &mut SetExpr) {
    match body {
        SetExpr::Values(values) => mark_mixed_cells(values),
        SetExpr::SetOperation { op, left, right, .. } => {
            if *op == SetOperator::Minus {
                *op = SetOperator::Except;
            }
            [left, right].into_iter().for_each(|side| lower_body(side));
        }
        _ => {}
    }
}

/// DataFusion picks a type for each column of `VALUES`, and would make `'007'` into 7. A marked cell gets Spark's.
fn mark_mixed_cells(values: &mut Values) {
    // Among cells of one kind, its choice is right.
    let kind = |cell: &Expr| match cell {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) => {
            (!digits.contains(char::is_alphabetic) && digits.len() < 19).then(|| "number".to_owned())
        }
        Expr::Value(ValueWithSpan { value: Value::SingleQuotedString(_), .. }) => Some("STRING".to_owned()),
        Expr::Cast { data_type, .. } => Some(data_type.to_string()),
        _ => None,
    };
    for column in 0..values.rows.first().map_or(0, |row| row.len()) {
        let cells = values.rows.iter().filter_map(|row| row.get(column));
        let mut kinds = cells.filter(|cell| **cell != Expr::value(Value::Null)).map(kind);
        let first = kinds.next().flatten();
        if !kinds.all(|other| other.is_some() && other == first) {
            let cells = values.rows.iter_mut().filter_map(|row| row.content.get_mut(column));
            cells.for_each(|cell| *cell = call("_cell", [take(cell)]));
        }
    }
}

/// `grouping_id()` is of all the keys.
fn name_all_keys(select: &mut Select, keys: Vec<Expr>) {
    let is_bare = |expr: &Expr| {
        as_plain_call(expr).is_some_and(|(name, arguments)| name == "grouping_id" && arguments.is_empty())
    };
    let mut fill = |expr: &mut Expr| {
        if is_bare(expr) {
            *expr = call("grouping_id", keys.clone());
        }
        ControlFlow::<Infallible>::Continue(())
    };
    let _ = (
        visit_expressions_mut(&mut select.projection, &mut fill),
        visit_expressions_mut(&mut select.having, &mut fill),
    );
}

fn lower_groups(select: &mut Select) -> Result<()> {
    let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by else { return Ok(()) };
    keys.iter_mut().for_each(keep_plain);
    let (sets, mut all) = (keys.iter().map(|key| vec![key.clone()]).collect(), Vec::new());
    match std::mem::take(modifiers).as_slice() {
        [] => {}
        [GroupByWithModifier::Rollup] => *keys = vec![Expr::Rollup(sets)],
        [GroupByWithModifier::Cube] => *keys = vec![Expr::Cube(sets)],
        // The keys before it only list those of its sets.
        [GroupByWithModifier::GroupingSets(own @ Expr::GroupingSets(sets))]
            if keys.iter().all(|key| sets.iter().flatten().any(|member| member == key)) =>
        {
            all = std::mem::replace(keys, vec![own.clone()]);
        }
        _ => return Err(refusal("This modifier of GROUP BY", "Write GROUP BY GROUPING SETS (…).", select)),
    }
    let mut has_sets = false;
    for key in keys {
        let members = match key {
            Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => sets.concat(),
            _ => vec![key.clone()],
        };
        has_sets |= !members.is_empty() && matches!(key, Expr::Rollup(_) | Expr::Cube(_) | Expr::GroupingSets(_));
        for member in members {
            if !all.contains(&member) {
                all.push(member);
            }
        }
    }
    // Without rows, Spark has no group, not even the one of the grand total.
    if has_sets {
        name_all_keys(select, all);
        let has_rows = binary(call("count", [boolean(true)]), BinaryOperator::Gt, number(0));
        select.having =
            Some(joined(BinaryOperator::And, [has_rows].into_iter().chain(select.having.take().map(nested))));
    }
    Ok(())
}

impl VisitorMut for Lower<'_> {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        flow(check_query(query))?;
        lower_body(&mut query.body);
        self.joins.mark(&mut query.body, &query.order_by);
        if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by {
            keys.iter_mut().for_each(|key| keep_plain(&mut key.expr));
        }
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        selects::mark(query);
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        flow(check_select(select).and_then(|()| lower_groups(select)))?;
        for join in select.from.iter_mut().flat_map(|tables| &mut tables.joins) {
            match &join.join_operator {
                JoinOperator::Left(JoinConstraint::None) | JoinOperator::LeftOuter(JoinConstraint::None) => {
                    join.join_operator = JoinOperator::Left(JoinConstraint::On(boolean(true)));
                }
                JoinOperator::Semi(keys) => join.join_operator = JoinOperator::LeftSemi(keys.clone()),
                JoinOperator::Anti(keys) => join.join_operator = JoinOperator::LeftAnti(keys.clone()),
                JoinOperator::CrossJoin(keys @ (JoinConstraint::On(_) | JoinConstraint::Using(_))) => {
                    join.join_operator = JoinOperator::Inner(keys.clone());
                }
                _ => {}
            }
        }
        select.selection.iter_mut().for_each(simplify_row_tests);
        let may_be_extended = !select.named_window.is_empty() && extends_a_window(select);
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                lower_frame(window, may_be_extended);
            }
        }
        Continue(())
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        if let TableFactor::Derived { subquery, alias: name, .. } = factor
            && let SetExpr::Values(values) = &*subquery.body
        {
            let name = name.get_or_insert_with(|| alias(Ident::new("values"), []));
            if name.columns.is_empty() {
                let width = values.rows.first().map_or(0, |row| row.len());
                name.columns = (1..=width).map(|n| TableAliasColumnDef::from_name(format!("col{n}"))).collect();
            }
        }
        flow(check_factor(factor))
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        balance(expr);
        spell_out_fields(expr);
        match before_operands(expr, &mut self.templates) {
            Ok(Some(plainer)) => *expr = plainer,
            Ok(None) => {}
            Err(error) => return Break(error),
        }
        match expr {
            Expr::Interval(interval) => {
                fold_minus(&mut interval.value);
                if let Expr::Value(ValueWithSpan { value: Value::Number(digits, _), .. }) = &*interval.value {
                    *interval.value = string(digits);
                }
                // A date plus any number of hours is a timestamp, and with none, the literal would not tell of its unit.
                let has_clock =
                    matches!(interval.leading_field, Some(Hour | Hours | Minute | Minutes | Second | Seconds));
                if has_clock && as_string(&interval.value) == Some("0") {
                    *expr = call("make_dt_interval", []);
                }
            }
            Expr::Function(function) => {
                let name = function.name.clone();
                return flow(self.prepare_call(expr).map_err(|error| at(error, &name)));
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, .. } => fold_minus(expr),
            Expr::Identifier(word) if word.quote_style.is_none() => {
                if matches!(word.value.as_str(), "current_date" | "current_timestamp") {
                    *expr = call(&word.value, []);
                }
            }
            Expr::Lambda(lambda) => super::lambdas::bind_fields(lambda),
            Expr::CompoundFieldAccess { root, access_chain } => separate_fields(root, access_chain),
            _ => {}
        }
        flow(check_expr(expr))
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        let name = match expr {
            Expr::Function(function) if has_star(function) => return Continue(()),
            Expr::Function(function) => function.name.clone(),
            _ => ObjectName(Vec::new()),
        };
        flow(lower_call(expr, &mut self.templates).map_err(|error| at(error, &name)))
    }
}

impl Lower<'_> {
    fn prepare_call(&mut self, expr: &mut Expr) -> Result<()> {
        let Expr::Function(function) = expr else { return Ok(()) };
        // Renamed on the way down, so that a user's `left` is never taken for a template's.
        if let Some(key) = function_key(&function.name)? {
            let parameters = FullName::parse(&key).ok().and_then(|name| self.names.parameters.get(&name));
            if let (Some(parameters), FunctionArguments::List(list)) = (parameters, &mut function.args) {
                list.args = unnamed(order_arguments(&key, parameters, std::mem::take(&mut list.args))?);
            }
            function.name = vec![ident(&key)].into();
        }
        check_call(function)?;
        if let Some(WindowType::WindowSpec(window)) = &mut function.over {
            lower_frame(window, window.window_name.is_some());
        }
        rewrite_call(expr, &mut self.templates)
    }
}
