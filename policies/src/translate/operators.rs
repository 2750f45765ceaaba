//! Logic, comparisons and arithmetic. Constants are folded, so that a policy that spares a principal leaves nothing.

use sqlparser::ast::BinaryOperator as Op;

use super::term::{BIGINT, Term, Type};
use super::translator::{Translator, refuse};
use crate::Result;

impl Translator<'_> {
    pub(super) fn not(&self, term: Term) -> Result<Term> {
        let term = self.convert(term, &Type::Boolean)?;
        Ok(match term.truth() {
            Some(value) => Term::flag(!value),
            None if term.is_null() => term,
            None => Term::test(format!("NOT {}", term.operand())),
        })
    }

    /// `AND`, or with `is_or` `OR`. A side that cannot be expressed does not matter when the other decides.
    pub(super) fn connect(&self, is_or: bool, left: Result<Term>, right: Result<Term>) -> Result<Term> {
        let [left, right] = [left, right].map(|side| self.convert(side?, &Type::Boolean));
        let decides = |side: &Result<Term>| side.as_ref().is_ok_and(|side| side.truth() == Some(is_or));
        if (decides(&left) || decides(&right)) && !(self.is_exhaustive && (left.is_err() || right.is_err())) {
            return Ok(Term::flag(is_or));
        }
        let (left, right) = (left?, right?);
        Ok(match (left.truth(), right.truth()) {
            (Some(_), _) => right,
            (_, Some(_)) => left,
            _ => Term::test(format!(
                "{} {} {}",
                self.typed(&left)?.operand(),
                if is_or { "OR" } else { "AND" },
                self.typed(&right)?.operand()
            )),
        })
    }

    fn typed(&self, term: &Term) -> Result<Term> {
        if term.is_null() { self.cast(term, &term.data_type) } else { Ok(term.clone()) }
    }

    pub(super) fn is_null(term: &Term, negated: bool) -> Term {
        match term.constant {
            Some(_) => Term::flag(term.is_null() != negated),
            None => Term::test(format!("{} IS {}NULL", term.operand(), if negated { "NOT " } else { "" })),
        }
    }

    pub(super) fn case(&self, branches: Vec<(Result<Term>, Result<Term>)>, otherwise: Result<Term>) -> Result<Term> {
        // Branches that are never taken still have a say in the type.
        let data_type = Self::common_type(branches.iter().map(|(_, result)| result).chain([&otherwise]).flatten());
        let results = || branches.iter().map(|(_, result)| result).chain([&otherwise]);
        let may_be_wider = results().any(|result| result.as_ref().map_or(true, |term| term.may_be_wider));
        if self.is_exhaustive {
            branches
                .iter()
                .flat_map(|(test, result)| [test, result])
                .chain([&otherwise])
                .try_for_each(|part| part.clone().map(drop))?;
        }
        let (data_type, mut sql, mut last) = (data_type?, String::new(), otherwise);
        for (test, result) in branches {
            let test = self.convert(test?, &Type::Boolean)?;
            if test.truth() == Some(true) {
                last = result;
                break;
            } else if test.constant.is_none() {
                sql += &format!("WHEN {} THEN {} ", test.sql, self.convert(result?, &data_type)?.sql);
            }
        }
        let last = self.convert(last?, &data_type)?;
        let term = match (sql.is_empty(), &data_type) {
            (true, _) => last,
            (_, Type::Null) => Term::null(data_type),
            (_, Type::Timestamp | Type::Padded | Type::Other(_)) => {
                Term::atom(format!("CASE {sql}ELSE {} END", last.sql), data_type)
            }
            _ => Term::atom(format!("CASE {sql}ELSE {} END", self.typed(&last)?.sql), data_type),
        };
        Ok(Term { may_be_wider: may_be_wider && term.data_type.digits().is_some(), ..term })
    }

    /// Integers of different widths compare exactly in every engine, and a cast would keep it from skipping files.
    fn comparable(&self, mut terms: Vec<Term>) -> Result<(Vec<Term>, Type)> {
        if let Some(time) =
            [Type::Timestamp, Type::Date].iter().find(|time| terms.iter().any(|term| term.data_type == **time))
        {
            terms = terms.into_iter().map(|term| self.convert(term, time)).collect::<Result<_>>()?;
        }
        match Self::common_type(&terms)? {
            Type::Other(name) => refuse(format_args!("a comparison of {name} values")),
            Type::Padded => refuse("a comparison of CHAR values"),
            integer @ Type::Integer(_) => Ok((terms, integer)),
            common => Ok((terms.into_iter().map(|term| self.convert(term, &common)).collect::<Result<_>>()?, common)),
        }
    }

    fn compare(&self, left: Term, op: &Op, right: Term) -> Result<Term> {
        let (terms, data_type) = self.comparable(vec![left, right])?;
        let [left, right] = terms.as_slice() else { return refuse(op) };
        let order = left.as_text().zip(right.as_text()).map(|(left, right)| left.cmp(right));
        let order = order.or(left.as_integer().zip(right.as_integer()).map(|(left, right)| left.cmp(&right)));
        let order = order.or(left.truth().zip(right.truth()).map(|(left, right)| left.cmp(&right)));
        if left.is_null() || right.is_null() {
            return Ok(Term::null(Type::Boolean));
        } else if let Some(order) = order {
            return Ok(Term::flag(match op {
                Op::Eq => order.is_eq(),
                Op::NotEq => order.is_ne(),
                Op::Lt => order.is_lt(),
                Op::LtEq => order.is_le(),
                Op::Gt => order.is_gt(),
                _ => order.is_ge(),
            }));
        }
        let listed = |family: &str| {
            let (name, operands) = match op {
                Op::Lt => ("less", [left, right]),
                Op::Gt => ("less", [right, left]),
                Op::LtEq => ("less_or_equal", [left, right]),
                Op::GtEq => ("less_or_equal", [right, left]),
                _ => ("equal", [left, right]),
            };
            let test = self.dialect.apply(&format!("{family}_{name}"), &operands, Type::Boolean)?;
            if *op == Op::NotEq { self.not(test) } else { Ok(test) }
        };
        match data_type {
            Type::Double if left.is_nonzero_constant() || right.is_nonzero_constant() => listed("double"),
            Type::Double => refuse("a comparison of doubles, other than with a constant that is not zero,"),
            Type::String if !matches!(op, Op::Eq | Op::NotEq) => listed("text"),
            _ => Ok(Term::test(format!("{} {op} {}", left.operand(), right.operand()))),
        }
    }

    /// Equality in which NULL equals NULL.
    pub(super) fn same(&self, left: Term, right: Term) -> Result<Term> {
        let (terms, data_type) = self.comparable(vec![left, right])?;
        match terms.as_slice() {
            [null, other] | [other, null] if null.is_null() => Ok(Self::is_null(other, false)),
            [left, right] if left.constant.is_some() && right.constant.is_some() => {
                self.compare(left.clone(), &Op::Eq, right.clone())
            }
            [left, right] if data_type != Type::Double => self.dialect.apply("same", &[left, right], Type::Boolean),
            _ => refuse("<=> on doubles"),
        }
    }

    pub(super) fn is_among(&self, value: Term, list: Vec<Term>) -> Result<Term> {
        let (terms, data_type) = self.comparable([vec![value], list].concat())?;
        let Some((value, list)) = terms.split_first() else { return refuse("IN") };
        // Some engines take only plain literals in the list, and only those of the value's own type.
        let is_plain =
            |item: &Term| item.as_text().is_some() || (item.as_integer().is_some() && value.data_type == data_type);
        if value.constant.is_none() && !list.is_empty() && list.iter().all(is_plain) {
            let items: Vec<_> = list.iter().map(|item| item.sql.as_str()).collect();
            return Ok(Term::test(format!("{} IN ({})", value.operand(), items.join(", "))));
        }
        self.equals_any(value, list)
    }

    /// Halves the list, so that the result nests no deeper than a parser allows.
    fn equals_any(&self, value: &Term, list: &[Term]) -> Result<Term> {
        match (list, list.split_at(list.len() / 2)) {
            ([], _) => Ok(Term::flag(false)),
            ([only], _) => self.compare(value.clone(), &Op::Eq, only.clone()),
            (_, (first, rest)) => self.connect(true, self.equals_any(value, first), self.equals_any(value, rest)),
        }
    }

    pub(super) fn binary(&self, left: Term, op: &Op, right: Term) -> Result<Term> {
        let name = match op {
            Op::Eq | Op::NotEq | Op::Lt | Op::LtEq | Op::Gt | Op::GtEq => return self.compare(left, op, right),
            Op::Spaceship => return self.same(left, right),
            Op::StringConcat => return self.call("concat", vec![left, right]),
            Op::Plus => "add",
            Op::Minus => "subtract",
            Op::Multiply => "multiply",
            Op::Divide => "divide",
            Op::Modulo => "remainder",
            Op::MyIntegerDivide => "div",
            other => return refuse(format_args!("the operator {other}")),
        };
        match (name, &left.data_type, &right.data_type) {
            ("add" | "subtract", Type::Date, Type::Integer(_)) => {
                return self.time_call(if name == "add" { "date_add" } else { "date_sub" }, &[left, right]);
            }
            (_, Type::Decimal { .. }, Type::Decimal { .. } | Type::Integer(_))
            | (_, Type::Integer(_), Type::Decimal { .. }) => {
                return self.on_decimals(name, left, right);
            }
            _ => {}
        }
        let (common, is_positive) =
            (Self::common_type([&left, &right])?, right.as_integer().is_some_and(|value| value > 0));
        let result = match (name, &common) {
            ("divide", Type::Integer(_) | Type::Double) if right.is_nonzero_constant() => Type::Double,
            ("div", Type::Integer(_)) if is_positive => BIGINT,
            ("remainder", Type::Integer(32..)) if is_positive => common,
            ("add" | "subtract" | "multiply", Type::Integer(32..)) => common,
            ("divide" | "div" | "remainder", Type::Integer(_) | Type::Double) => {
                return refuse(format_args!("{op} by anything but a positive constant"));
            }
            _ => return refuse(format_args!("{op} on {common} values")),
        };
        if left.is_null() || right.is_null() {
            return Ok(Term::null(result));
        }
        let type_name = self.type_term(&result)?;
        // A bare literal has whatever width an engine gives it.
        let fixed = |term: Term| {
            if result == BIGINT && term.constant.is_some() {
                self.cast(&term, &result)
            } else {
                self.convert(term, &result)
            }
        };
        self.dialect.apply(name, &[&fixed(left)?, &fixed(right)?, &type_name], result.clone())
    }

    /// With Spark's result types, where the result is exact. Each engine rounds an inexact one in its own way.
    fn on_decimals(&self, name: &str, left: Term, right: Term) -> Result<Term> {
        let (Some((whole, scale)), Some((other_whole, other_scale))) = (left.digits(), right.digits()) else {
            return refuse(name);
        };
        let (operation, result, right) = match (name, right.as_integer().and_then(reciprocal)) {
            ("add" | "subtract", _) => {
                (name, Type::decimal(whole.max(other_whole) + 1, scale.max(other_scale))?, right)
            }
            ("multiply", _) => (name, Type::decimal(whole + other_whole + 1, scale + other_scale)?, right),
            ("divide", Some((factor, places))) if scale + places <= (scale + other_whole + 1).max(6) => {
                Type::decimal(whole + 2, scale + places)?;
                ("multiply", Type::decimal(whole, (scale + other_whole + 1).max(6))?, self.number(&factor)?)
            }
            _ => return refuse(format_args!("{name} on decimals, where the result can be inexact,")),
        };
        if left.is_null() || right.is_null() {
            return Ok(Term::null(result));
        }
        let [left, right] = [left, right].map(|term| {
            let (whole, scale) = term.digits().unwrap_or_default();
            self.convert(term, &Type::decimal(whole, scale)?)
        });
        self.dialect.apply(&format!("decimal_{operation}"), &[&left?, &right?, &self.type_term(&result)?], result)
    }
}

/// One divided by the number, with its number of places, if it ends.
fn reciprocal(divisor: i64) -> Option<(String, u8)> {
    let places = (1..=18).find(|places| divisor > 1 && 10_i64.pow(*places) % divisor == 0)?;
    Some((format!("0.{:0>1$}", 10_i64.pow(places) / divisor, places as usize), places as u8))
}
