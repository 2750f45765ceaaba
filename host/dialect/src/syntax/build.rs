//! Builds the parts of a tree.

use lakewarden_policies::sql::ast::helpers::attached_token::AttachedToken;
use lakewarden_policies::sql::ast::*;
use lakewarden_policies::sql::{boolean, string};

pub(crate) fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, null())
}

pub(crate) fn null() -> Expr {
    Expr::value(Value::Null)
}

pub(crate) fn number(digits: impl ToString) -> Expr {
    Expr::value(Value::Number(digits.to_string(), false))
}

pub(crate) fn ident(name: &str) -> Ident {
    Ident::with_quote('`', name)
}

pub(crate) fn column(name: &str) -> Expr {
    Expr::Identifier(ident(name))
}

pub(crate) fn nested(expr: Expr) -> Expr {
    Expr::Nested(Box::new(expr))
}

pub(crate) fn binary(left: Expr, op: BinaryOperator, right: Expr) -> Expr {
    Expr::BinaryOp { left: Box::new(left), op, right: Box::new(right) }
}

pub(crate) fn negate(negated: bool, expr: Expr) -> Expr {
    if negated { Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) } } else { expr }
}

/// With `AND` or `OR`.
pub(crate) fn joined(op: BinaryOperator, tests: impl IntoIterator<Item = Expr>) -> Expr {
    let all = tests.into_iter().reduce(|left, right| binary(left, op.clone(), right));
    nested(all.unwrap_or(boolean(op == BinaryOperator::And)))
}

pub(crate) fn case(branches: impl IntoIterator<Item = (Expr, Expr)>, otherwise: Option<Expr>) -> Expr {
    Expr::Case {
        case_token: AttachedToken::empty(),
        end_token: AttachedToken::empty(),
        operand: None,
        conditions: branches.into_iter().map(|(condition, result)| CaseWhen { condition, result }).collect(),
        else_result: otherwise.map(Box::new),
    }
}

pub(crate) fn field(of: Expr, name: &str) -> Expr {
    Expr::CompoundFieldAccess { root: Box::new(nested(of)), access_chain: vec![AccessExpr::Dot(string(name))] }
}

pub(crate) fn aliased(expr: Expr, name: &str) -> SelectItem {
    SelectItem::ExprWithAlias { expr, alias: ident(name) }
}

pub(crate) fn star() -> SelectItem {
    SelectItem::Wildcard(WildcardAdditionalOptions::default())
}

pub(crate) fn star_except(names: impl IntoIterator<Item = Ident>) -> SelectItem {
    let mut names = names.into_iter();
    let opt_except =
        names.next().map(|first_element| ExceptSelectItem { first_element, additional_elements: names.collect() });
    SelectItem::Wildcard(WildcardAdditionalOptions { opt_except, ..Default::default() })
}

pub(crate) fn alias(name: Ident, columns: impl IntoIterator<Item = Ident>) -> TableAlias {
    let columns = columns.into_iter().map(|name| TableAliasColumnDef { name, data_type: None });
    TableAlias { explicit: true, name, columns: columns.collect(), at: None }
}

pub(crate) fn alone(relation: TableFactor) -> TableWithJoins {
    TableWithJoins { relation, joins: Vec::new() }
}

pub(crate) fn cross_join(relation: TableFactor) -> Join {
    Join { relation, global: false, join_operator: JoinOperator::CrossJoin(JoinConstraint::None) }
}

pub(crate) fn parenthesized(tables: TableWithJoins, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::NestedJoin { table_with_joins: Box::new(tables), alias }
}

/// Without an alias, its columns keep their own tables' names.
pub(crate) fn derived(subquery: Query, alias: Option<TableAlias>) -> TableFactor {
    TableFactor::Derived { lateral: false, subquery: Box::new(subquery), alias, sample: None }
}

pub(crate) fn take_factor(factor: &mut TableFactor) -> TableFactor {
    std::mem::replace(factor, TableFactor::TableFunction { expr: null(), alias: None })
}

pub(crate) fn take_body(body: &mut SetExpr) -> SetExpr {
    std::mem::replace(body, SetExpr::Values(Values { explicit_row: false, value_keyword: false, rows: Vec::new() }))
}

pub(crate) fn select(projection: Vec<SelectItem>, from: TableFactor, selection: Option<Expr>) -> Select {
    Select {
        select_token: AttachedToken::empty(),
        optimizer_hints: Vec::new(),
        distinct: None,
        select_modifiers: None,
        top: None,
        top_before_distinct: false,
        projection,
        exclude: None,
        into: None,
        from: vec![alone(from)],
        lateral_views: Vec::new(),
        prewhere: None,
        selection,
        connect_by: Vec::new(),
        group_by: GroupByExpr::Expressions(Vec::new(), Vec::new()),
        cluster_by: Vec::new(),
        distribute_by: Vec::new(),
        sort_by: Vec::new(),
        having: None,
        named_window: Vec::new(),
        qualify: None,
        window_before_qualify: false,
        value_table_mode: None,
        flavor: SelectFlavor::Standard,
    }
}

pub(crate) fn query(body: SetExpr) -> Query {
    Query {
        with: None,
        body: Box::new(body),
        order_by: None,
        limit_clause: None,
        fetch: None,
        locks: Vec::new(),
        for_clause: None,
        settings: None,
        format_clause: None,
        pipe_operators: Vec::new(),
    }
}

pub(crate) fn query_of(select: Select) -> Query {
    query(SetExpr::Select(Box::new(select)))
}

/// `SELECT * FROM from`
pub(crate) fn all_of(from: TableFactor) -> Query {
    query_of(select(vec![star()], from, None))
}

pub(crate) fn order_by(keys: Vec<OrderByExpr>) -> Option<OrderBy> {
    Some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None })
}

pub(crate) fn sort_key(expr: Expr, options: OrderByOptions) -> OrderByExpr {
    OrderByExpr { expr, options, with_fill: None }
}

pub(crate) fn limit(rows: Expr, skipped: Option<Expr>) -> Option<LimitClause> {
    let offset = skipped.map(|value| Offset { value, rows: OffsetRows::None });
    Some(LimitClause::LimitOffset { limit: Some(rows), offset, limit_by: Vec::new() })
}

/// The one-part name of a function.
pub(crate) fn simple_name(name: &ObjectName) -> &str {
    match name.0.as_slice() {
        [only] => only.as_ident().map_or("", |name| &name.value),
        _ => "",
    }
}

pub(crate) fn unnamed(arguments: impl IntoIterator<Item = Expr>) -> Vec<FunctionArg> {
    arguments.into_iter().map(|argument| FunctionArg::Unnamed(argument.into())).collect()
}
