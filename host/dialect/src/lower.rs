//! Rewrites Spark's syntax into trees that DataFusion plans with the same meaning, and refuses
//! what DataFusion would silently ignore or get wrong.

use std::ops::ControlFlow;
use std::ops::ControlFlow::{Break, Continue};

use lakewarden_functions::aggregates::calls::{check_call, with_spark_result};
use lakewarden_functions::generators::expand;
use lakewarden_functions::templates::{Expander, take};
use lakewarden_policies::sql::ast::DateTimeField::{Hour, Hours, Minute, Minutes, Second, Seconds};
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{as_plain_call, as_string, boolean, call, string};
use lakewarden_policies::{Error, ErrorClass, Result};

use super::chains::balance;
use super::hooks::NUMBER;
use super::references::function_key;
use super::using::UsingJoins;

pub(crate) fn lower(tree: &mut impl VisitMut) -> Result<UsingJoins> {
    let mut lower = Lower::default();
    tree.visit(&mut lower).break_value().map_or(Ok(lower.joins), Err)
}

#[derive(Default)]
struct Lower {
    templates: Expander,
    joins: UsingJoins,
}

fn refuse<T>(what: impl std::fmt::Display) -> ControlFlow<Error, T> {
    Break(ErrorClass::UnsupportedStatement.error(format_args!("{what} is not supported.")))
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
        *expr = number(&format!("-{digits}"));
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

fn check_body(body: &mut SetExpr) -> ControlFlow<Error> {
    match body {
        SetExpr::Values(values) => {
            mark_mixed_cells(values);
            Continue(())
        }
        SetExpr::Select(_) | SetExpr::Query(_) => Continue(()),
        // DataFusion answers these with semi and anti joins, which miscount duplicates.
        SetExpr::SetOperation { op, set_quantifier: SetQuantifier::All, .. } if *op != SetOperator::Union => {
            refuse(format_args!("{op} ALL"))
        }
        SetExpr::SetOperation { left, right, .. } => {
            check_body(left)?;
            check_body(right)
        }
        _ => refuse("A write or TABLE inside a query"),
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

/// `(SELECT count(*) …) > 0` as `EXISTS`, which can be correlated in more ways.
fn count_as_exists(expr: &Expr) -> Option<Expr> {
    let Expr::BinaryOp { left, op, right } = expr else { return None };
    let (Expr::Subquery(query), Expr::Value(bound)) = (&**left, &**right) else { return None };
    let negated = match format!("{op} {bound}").as_str() {
        "> 0" | ">= 1" | "<> 0" => false,
        "= 0" | "< 1" => true,
        _ => return None,
    };
    let mut subquery = query.clone();
    let SetExpr::Select(select) = &mut *subquery.body else { return None };
    let [SelectItem::UnnamedExpr(count) | SelectItem::ExprWithAlias { expr: count, .. }] =
        select.projection.as_mut_slice()
    else {
        return None;
    };
    let is_plain = select.group_by == GroupByExpr::Expressions(vec![], vec![])
        && select.having.is_none()
        && select.qualify.is_none();
    if !is_plain
        || query.limit_clause.is_some()
        || query.order_by.is_some()
        || !["count(*)", "count(1)"].contains(&count.to_string().as_str())
    {
        return None;
    }
    *count = boolean(true);
    Some(Expr::Nested(Box::new(Expr::Exists { subquery, negated })))
}

fn spell_minus_as_except(body: &mut SetExpr) {
    if let SetExpr::SetOperation { op, left, right, .. } = body {
        if *op == SetOperator::Minus {
            *op = SetOperator::Except;
        }
        spell_minus_as_except(left);
        spell_minus_as_except(right);
    }
}

impl VisitorMut for Lower {
    type Break = Error;

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<Error> {
        check_body(&mut query.body)?;
        spell_minus_as_except(&mut query.body);
        self.joins.mark(&mut query.body, &query.order_by);
        if !query.locks.is_empty() || query.for_clause.is_some() {
            return refuse("A FOR clause");
        }
        if let Some(OrderBy { kind: OrderByKind::Expressions(keys), .. }) = &mut query.order_by {
            keys.iter_mut().for_each(|key| keep_plain(&mut key.expr));
        }
        Continue(())
    }

    fn pre_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        if select.into.is_some() || select.top.is_some() {
            return refuse("SELECT INTO or TOP");
        }
        for join in select.from.iter_mut().flat_map(|tables| &mut tables.joins) {
            match &join.join_operator {
                JoinOperator::Semi(keys) => join.join_operator = JoinOperator::LeftSemi(keys.clone()),
                JoinOperator::Anti(keys) => join.join_operator = JoinOperator::LeftAnti(keys.clone()),
                _ => {}
            }
        }
        if let GroupByExpr::Expressions(keys, modifiers) = &mut select.group_by {
            keys.iter_mut().for_each(keep_plain);
            let sets = || keys.iter().map(|key| vec![key.clone()]).collect();
            match std::mem::take(modifiers).as_slice() {
                [] => {}
                [GroupByWithModifier::Rollup] => *keys = vec![Expr::Rollup(sets())],
                [GroupByWithModifier::Cube] => *keys = vec![Expr::Cube(sets())],
                _ => return refuse("This modifier of GROUP BY"),
            }
            // Without rows, Spark has no group, not even the one of the grand total.
            let has_sets = |key: &Expr| match key {
                Expr::Rollup(sets) | Expr::Cube(sets) | Expr::GroupingSets(sets) => {
                    sets.iter().any(|set| !set.is_empty())
                }
                _ => false,
            };
            if keys.iter().any(has_sets) {
                let has_rows = binary(call("count", [boolean(true)]), BinaryOperator::Gt, number("0"));
                let having = select.having.take().map(|having| Expr::Nested(Box::new(having)));
                select.having =
                    Some(having.into_iter().fold(has_rows, |left, right| binary(left, BinaryOperator::And, right)));
            }
        }
        let may_be_extended = !select.named_window.is_empty() && extends_a_window(select);
        for NamedWindowDefinition(_, window) in &mut select.named_window {
            if let NamedWindowExpr::WindowSpec(window) = window {
                lower_frame(window, may_be_extended);
            }
        }
        Continue(())
    }

    fn post_visit_select(&mut self, select: &mut Select) -> ControlFlow<Error> {
        expand(select, &mut self.templates).map_or_else(Break, Continue)
    }

    fn pre_visit_table_factor(&mut self, factor: &mut TableFactor) -> ControlFlow<Error> {
        match factor {
            TableFactor::Table { version: Some(_), .. } => refuse("Time travel"),
            TableFactor::Table { sample: Some(_), .. } | TableFactor::Derived { sample: Some(_), .. } => {
                refuse("TABLESAMPLE")
            }
            TableFactor::Table { with_hints, partitions, .. } if !with_hints.is_empty() || !partitions.is_empty() => {
                refuse("A hint or PARTITION after a table")
            }
            TableFactor::Table { name, args: Some(_), .. } if name.0.len() > 1 => refuse("A user's table function"),
            TableFactor::Derived { subquery, alias, .. } => {
                if let SetExpr::Values(values) = &*subquery.body {
                    let unnamed =
                        || TableAlias { explicit: true, name: Ident::new("values"), columns: vec![], at: None };
                    let alias = alias.get_or_insert_with(unnamed);
                    if alias.columns.is_empty() {
                        let width = values.rows.first().map_or(0, |row| row.len());
                        alias.columns =
                            (1..=width).map(|n| TableAliasColumnDef::from_name(format!("col{n}"))).collect();
                    }
                }
                Continue(())
            }
            _ => Continue(()),
        }
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        balance(expr);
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
                // Renamed on the way down, so that a user's `left` is never taken for a template's.
                if let Some(key) = function_key(&function.name)? {
                    function.name = vec![Ident::with_quote('`', key)].into();
                }
                check_call(function).map_or_else(Break, Continue)?;
                if let Some(WindowType::WindowSpec(window)) = &mut function.over {
                    lower_frame(window, window.window_name.is_some());
                }
            }
            Expr::UnaryOp { op: UnaryOperator::Minus, .. } => fold_minus(expr),
            Expr::Identifier(word) if word.quote_style.is_none() => {
                if matches!(word.value.as_str(), "current_date" | "current_timestamp") {
                    *expr = call(&word.value, []);
                }
            }
            Expr::RLike { negated, expr: text, pattern, .. } => {
                *expr = negate(*negated, Expr::Nested(Box::new(call("rlike", [take(text), take(pattern)]))));
            }
            Expr::Like { negated, any: false, expr: text, pattern, escape_char } => {
                *expr = negate(*negated, like("like", text, pattern, escape_char.take()));
            }
            Expr::ILike { negated, any: false, expr: text, pattern, escape_char } => {
                *expr = negate(*negated, like("ilike", text, pattern, escape_char.take()));
            }
            Expr::Lambda(lambda) => super::lambdas::bind_fields(lambda),
            Expr::CompoundFieldAccess { root, access_chain } => {
                // The leading names of `t.column[0]` are a column's, which DataFusion resolves.
                let is_name = matches!(**root, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
                for access in
                    access_chain.iter_mut().skip_while(|access| is_name && matches!(access, AccessExpr::Dot(_)))
                {
                    if let AccessExpr::Dot(Expr::Identifier(field)) = access {
                        *access = AccessExpr::Dot(string(&field.value));
                    }
                }
            }
            Expr::BinaryOp { .. } if let Some(exists) = count_as_exists(expr) => *expr = exists,
            Expr::Struct { values, fields } if fields.is_empty() => *expr = named_struct(std::mem::take(values)),
            _ => {}
        }
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> ControlFlow<Error> {
        match self.templates.expand(with_spark_result(as_call(take(expr))?)) {
            Ok(lowered) => *expr = lowered,
            Err(error) => return Break(error),
        }
        Continue(())
    }
}

fn named_struct(values: Vec<Expr>) -> Expr {
    let fields = values.into_iter().zip(1..).flat_map(|(value, position)| match value {
        Expr::Named { expr, name } => [string(&name.value), *expr],
        Expr::Identifier(ref name) => [string(&name.value), value],
        Expr::CompoundIdentifier(ref parts) => [string(parts.last().map_or("", |last| &last.value)), value],
        _ => [string(&format!("col{position}")), value],
    });
    call("named_struct", fields)
}

/// Once it is lowered.
fn is_literal(expr: &Expr) -> bool {
    matches!(expr, Expr::Value(_) | Expr::BinaryOp { op: BinaryOperator::Custom(_), .. })
}

fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

fn number(digits: &str) -> Expr {
    Expr::value(Value::Number(digits.to_owned(), false))
}

fn negate(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}

fn like(name: &str, text: &mut Expr, pattern: &mut Expr, escape: Option<ValueWithSpan>) -> Expr {
    Expr::Nested(Box::new(call(name, [take(text), take(pattern)].into_iter().chain(escape.map(Expr::Value)))))
}

/// Turns special syntax into plain calls, so that each function has one definition.
fn as_call(expr: Expr) -> ControlFlow<Error, Expr> {
    let optional = |operand: Option<Box<Expr>>| operand.map(|operand| *operand);
    Continue(match expr {
        Expr::Value(ValueWithSpan { value: Value::Number(digits, true), .. }) => {
            Expr::value(Value::Number(digits, false))
        }
        Expr::Value(ValueWithSpan { value: Value::Number(digits, false), .. }) => Expr::BinaryOp {
            left: Box::new(string(&digits)),
            op: BinaryOperator::Custom(NUMBER.to_owned()),
            right: Box::new(Expr::value(Value::Null)),
        },
        Expr::Cast { expr: ref operand, .. } if !is_literal(operand) => call("_new", [expr]),
        Expr::UnaryOp { op: UnaryOperator::BangNot, expr } => negate(true, *expr),
        Expr::UnaryOp { op: UnaryOperator::BitwiseNot, expr } => call("bitwise_not", [*expr]),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } if !matches!(*expr, Expr::Interval(_)) => {
            call("negative", [*expr])
        }
        Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseShiftLeft, right } => call("shiftleft", [*left, *right]),
        Expr::BinaryOp { left, op: BinaryOperator::PGBitwiseShiftRight, right } => call("shiftright", [*left, *right]),
        Expr::BinaryOp { left, op: BinaryOperator::StringConcat, right } => call("concat", [*left, *right]),
        Expr::Like { any: true, .. } | Expr::ILike { any: true, .. } => return refuse("LIKE ANY"),
        Expr::Position { expr, r#in } => call("position", [*expr, *r#in]),
        Expr::Extract { field, expr, .. } => call("date_part", [string(field.to_string().trim_matches('\'')), *expr]),
        Expr::Substring { expr, substring_from: Some(from), substring_for, .. } => {
            call("substring", [*expr, *from].into_iter().chain(optional(substring_for)))
        }
        Expr::Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            call("overlay", [*expr, *overlay_what, *overlay_from].into_iter().chain(optional(overlay_for)))
        }
        Expr::Trim { trim_where, trim_what, expr, trim_characters: None } => {
            let name = match trim_where {
                Some(TrimWhereField::Leading) => "ltrim",
                Some(TrimWhereField::Trailing) => "rtrim",
                Some(TrimWhereField::Both) | None => "trim",
            };
            call(name, optional(trim_what).into_iter().chain([*expr]))
        }
        Expr::Substring { .. } | Expr::Trim { .. } => return refuse("This form of SUBSTRING or TRIM"),
        Expr::Function(_) if as_plain_call(&expr).is_some_and(|(name, _)| name == "struct") => {
            named_struct(as_plain_call(&expr).unwrap_or_default().1.into_iter().cloned().collect())
        }
        other => other,
    })
}
