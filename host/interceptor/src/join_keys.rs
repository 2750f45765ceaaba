//! Turns what a join has learned of its keys into a predicate that may enter a leaf.

use std::sync::Arc;

use datafusion::arrow::datatypes::Schema;
use datafusion::logical_expr::utils::{conjunction, split_conjunction};
use datafusion::logical_expr::{Expr, Operator, binary_expr, ident, lit};
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::expressions::{
    BinaryExpr, CaseExpr, Column, DynamicFilterPhysicalExpr, InListExpr, Literal,
};

use super::pushdown::is_safe;

/// The longest list that DataFusion compares with the statistics of files.
const MAX_LISTED: usize = 20;

pub(crate) struct JoinKeys<'a> {
    pub(crate) schema: &'a Schema,
    pub(crate) open: &'a [bool],
}

impl JoinKeys<'_> {
    /// Whether it is a dynamic filter, and reads only columns on which a predicate may enter.
    pub(crate) fn accepts(&self, filter: &Arc<dyn PhysicalExpr>) -> bool {
        let is_open =
            |key: &&Arc<dyn PhysicalExpr>| self.operand(key).is_some_and(|key| self.safe(key.is_null()).is_some());
        filter.is::<DynamicFilterPhysicalExpr>() && filter.children().iter().any(is_open)
    }

    /// A safe predicate that keeps at least the rows that `filter` keeps now. `None` is all rows.
    pub(crate) fn widened(&self, filter: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
        if let Some(dynamic) = filter.downcast_ref::<DynamicFilterPhysicalExpr>() {
            self.widened(&dynamic.current().ok()?)
        } else if let Some(binary) = filter.downcast_ref::<BinaryExpr>() {
            let (left, right) = (binary.left(), binary.right());
            match *binary.op() {
                Operator::And => [left, right].into_iter().filter_map(|side| self.widened(side)).reduce(Expr::and),
                Operator::Or => Some(self.widened(left)?.or(self.widened(right)?)),
                comparison => self.safe(binary_expr(self.operand(left)?, comparison, self.operand(right)?)),
            }
        } else if let Some(test) = filter.downcast_ref::<InListExpr>().filter(|test| test.len() <= MAX_LISTED) {
            let list = test.list().iter().map(|item| self.operand(item)).collect::<Option<_>>()?;
            self.safe(self.operand(test.expr())?.in_list(list, test.negated()))
        } else if let Some(case) = filter.downcast_ref::<CaseExpr>() {
            // A partitioned join has a branch for each partition.
            let branches = case.when_then_expr().iter().map(|(_, then)| then).chain(case.else_expr());
            branches.map(|branch| self.widened(branch)).collect::<Option<Vec<_>>>()?.into_iter().reduce(hull)
        } else {
            self.operand(filter).filter(|constant| *constant == lit(false))
        }
    }

    fn safe(&self, predicate: Expr) -> Option<Expr> {
        is_safe(&predicate, self.schema, self.open).then_some(predicate)
    }

    fn operand(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<Expr> {
        match expr.downcast_ref::<Column>() {
            Some(column) => Some(ident(self.schema.fields().get(column.index())?.name())),
            None => Some(lit(expr.downcast_ref::<Literal>()?.value().clone())),
        }
    }
}

/// Keeps the rows of both, and maybe more. With `OR`, each row would be compared with every partition's bounds.
fn hull(left: Expr, right: Expr) -> Expr {
    if left == lit(false) || right == lit(false) {
        return if left == lit(false) { right } else { left };
    }
    let others = split_conjunction(&right);
    let shared =
        split_conjunction(&left).into_iter().filter_map(|part| others.iter().find_map(|other| wider(part, other)));
    conjunction(shared).unwrap_or(lit(true))
}

/// One test that holds when either does, if both test one column in the same way.
fn wider(left: &Expr, right: &Expr) -> Option<Expr> {
    match (left, right) {
        (Expr::BinaryExpr(one), Expr::BinaryExpr(other)) if one.left == other.left && one.op == other.op => {
            let bounds = [&one.right, &other.right].map(|bound| bound.as_literal().filter(|value| !value.is_null()));
            let is_lower = bounds[0]?.partial_cmp(bounds[1]?)?.is_lt();
            match one.op {
                Operator::GtEq => Some(if is_lower { left } else { right }.clone()),
                Operator::LtEq => Some(if is_lower { right } else { left }.clone()),
                _ => None,
            }
        }
        (Expr::InList(one), Expr::InList(other)) if one.expr == other.expr && !one.negated && !other.negated => {
            let keys = [one.list.as_slice(), &other.list].concat();
            (keys.len() <= MAX_LISTED).then(|| one.expr.clone().in_list(keys, false))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(column: &str, low: i32, high: i32) -> Expr {
        ident(column).gt_eq(lit(low)).and(ident(column).lt_eq(lit(high)))
    }

    fn among(keys: std::ops::Range<i32>) -> Expr {
        between("a", keys.start, keys.end - 1).and(ident("a").in_list(keys.map(lit).collect(), false))
    }

    #[test]
    fn partitions_give_one_range_for_each_key() {
        assert_eq!(hull(between("a", 3, 9), between("a", 1, 5)), between("a", 1, 9));
        assert_eq!(hull(between("a", 1, 9), between("a", 3, 5).and(between("b", 0, 1))), between("a", 1, 9));
        assert_eq!(hull(between("a", 1, 2), between("b", 1, 2)), lit(true));
    }

    #[test]
    fn an_empty_partition_adds_nothing() {
        assert_eq!(hull(lit(false), between("a", 1, 2)), between("a", 1, 2));
        assert_eq!(hull(between("a", 1, 2), lit(false)), between("a", 1, 2));
    }

    #[test]
    fn lists_of_keys_are_joined_while_they_are_short() {
        assert_eq!(hull(among(0..10), among(10..20)), among(0..20));
        assert_eq!(hull(among(0..10), among(10..21)), between("a", 0, 20));
    }

    #[test]
    fn a_partition_that_also_wants_nulls_keeps_them() {
        assert_eq!(hull(between("a", 1, 2), ident("a").is_null().or(between("a", 1, 2))), lit(true));
    }
}
