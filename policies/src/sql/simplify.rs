use std::convert::Infallible;
use std::ops::ControlFlow;

use sqlparser::ast::{BinaryOperator, Expr, UnaryOperator, Value, visit_expressions_mut};

use super::{as_plain_call, as_string, boolean};

pub fn not(expr: Expr) -> Expr {
    Expr::UnaryOp { op: UnaryOperator::Not, expr: Box::new(expr) }
}

fn truth(expr: &Expr) -> Option<bool> {
    match expr {
        Expr::Value(literal) => {
            if let Value::Boolean(value) = literal.value {
                Some(value)
            } else {
                None
            }
        }
        _ => None,
    }
}

/// Drops the branches that `true` and `false` decide. It knows no types, so a result may need a cast.
pub fn simplify(mut tree: Expr) -> Expr {
    let _ = visit_expressions_mut(&mut tree, |expr| {
        while let Some(simpler) = step(expr) {
            *expr = simpler;
        }
        ControlFlow::<Infallible>::Continue(())
    });
    while let Expr::Nested(inner) = tree {
        tree = *inner;
    }
    tree
}

/// As [`simplify`], after it has compared constant strings, such as a folded `current_user()` with a name.
pub fn decided(mut tree: Expr) -> Expr {
    let compared = |expr: &Expr| match expr {
        Expr::BinaryOp { left, op: op @ (BinaryOperator::Eq | BinaryOperator::NotEq), right } => {
            Some((as_string(left)? == as_string(right)?) == (*op == BinaryOperator::Eq))
        }
        Expr::InList { expr, list, negated } => {
            Some(list.iter().map(as_string).collect::<Option<Vec<_>>>()?.contains(&as_string(expr)?) != *negated)
        }
        _ => None,
    };
    let _ = visit_expressions_mut(&mut tree, |expr| {
        if let Some(value) = compared(expr) {
            *expr = boolean(value);
        }
        ControlFlow::<Infallible>::Continue(())
    });
    simplify(tree)
}

fn step(expr: &Expr) -> Option<Expr> {
    match expr {
        Expr::Nested(inner) if matches!(**inner, Expr::Value(_) | Expr::Nested(_)) => Some((**inner).clone()),
        Expr::UnaryOp { op: UnaryOperator::Not, expr: operand } => {
            let bare = if let Expr::Nested(inner) = &**operand { inner } else { operand };
            match &**bare {
                Expr::UnaryOp { op: UnaryOperator::Not, expr: twice } => Some((**twice).clone()),
                other => truth(other).map(|value| boolean(!value)),
            }
        }
        Expr::BinaryOp { left, op: op @ (BinaryOperator::And | BinaryOperator::Or), right } => {
            let decisive = *op == BinaryOperator::Or;
            let (value, other) = truth(left).zip(Some(right)).or(truth(right).zip(Some(left)))?;
            Some(if value == decisive { boolean(value) } else { (**other).clone() })
        }
        Expr::Case { operand: None, conditions, else_result, .. } => {
            let otherwise = || else_result.as_deref().cloned().unwrap_or(Expr::value(Value::Null));
            match conditions.iter().find(|branch| truth(&branch.condition) != Some(false)) {
                Some(branch) => truth(&branch.condition).map(|_| Expr::Nested(Box::new(branch.result.clone()))),
                None => Some(Expr::Nested(Box::new(otherwise()))),
            }
        }
        _ => match as_plain_call(expr)? {
            ("if" | "iff", arguments) => {
                let [test, then, otherwise] = arguments.as_slice() else { return None };
                Some(Expr::Nested(Box::new(if truth(test)? { (*then).clone() } else { (*otherwise).clone() })))
            }
            _ => None,
        },
    }
}
