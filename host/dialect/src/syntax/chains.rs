//! Turns a long chain of `AND` or `OR` into a balanced tree, with its terms in the same order.
//!
//! DataFusion works out each node's type from all nodes below it, so a chain would cost the square of its length.

use lakewarden_policies::sql::ast::{BinaryOperator, Expr};

use super::build::take;

/// A shorter chain stays as it was written.
const MAX_DEPTH: usize = 32;

fn left_of<'a>(expr: &'a Expr, operator: &BinaryOperator) -> Option<&'a Expr> {
    match expr {
        Expr::BinaryOp { left, op, .. } if op == operator => Some(left),
        _ => None,
    }
}

pub(crate) fn balance(expr: &mut Expr) {
    let Expr::BinaryOp { op: operator @ (BinaryOperator::And | BinaryOperator::Or), .. } = &*expr else { return };
    if std::iter::successors(Some(&*expr), |part| left_of(part, operator)).nth(MAX_DEPTH).is_none() {
        return;
    }
    let (operator, mut rest, mut terms) = (operator.clone(), take(expr), Vec::new());
    while let Expr::BinaryOp { left, op, right } = &mut rest
        && *op == operator
    {
        terms.push(take(right));
        rest = take(left);
    }
    terms.push(rest);
    terms.reverse();
    while terms.len() > 1 {
        let mut level = std::mem::take(&mut terms).into_iter();
        while let Some(left) = level.next() {
            terms.push(match level.next() {
                Some(right) => Expr::BinaryOp { left: left.into(), op: operator.clone(), right: right.into() },
                None => left,
            });
        }
    }
    terms.pop().into_iter().for_each(|balanced| *expr = balanced);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_chain_gets_shallow_and_keeps_its_order() {
        let term = |number: usize| Expr::Identifier(format!("c{number}").as_str().into());
        let or =
            |left: Expr, right: Expr| Expr::BinaryOp { left: left.into(), op: BinaryOperator::Or, right: right.into() };
        let mut chain = (0..100).map(term).reduce(or).unwrap();
        let written = chain.to_string();
        balance(&mut chain);
        assert_eq!(chain.to_string(), written);
        assert_eq!(std::iter::successors(Some(&chain), |part| left_of(part, &BinaryOperator::Or)).count(), 8);
    }
}
