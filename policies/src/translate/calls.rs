//! Spark's functions, as operations from `functions.txt`. Arguments outside what that file covers are refused.

use sqlparser::ast::{BinaryOperator as Op, Expr};

use super::regex::Pattern;
use super::scope::Frame;
use super::term::{BIGINT, INT, Term, Type};
use super::times::TIME_FUNCTIONS;
use super::translator::{Translator, refuse};
use crate::{Result, sql};

/// Each gives NULL when any argument is NULL. Other spellings follow the first.
const STRICT: &str = "concat, length len char_length character_length, lower lcase, upper ucase, trim btrim, ltrim, rtrim, \
    left, right, repeat, substring substr, replace, split_part, lpad, rpad, starts_with startswith, ends_with endswith, \
    contains, instr, translate, reverse, md5, sha1 sha, sha2, crc32, hex, base64, rlike regexp regexp_like, regexp_replace, floor, \
    ceil ceiling, round, abs, mod, string, int, bigint, double";

impl Translator<'_> {
    /// `None` for a name that is not on the list.
    pub(super) fn built_in(&self, name: &str, arguments: &[&Expr], frame: &Frame) -> Option<Result<Term>> {
        let term = |expr: &Expr| self.term(expr, frame);
        let all = |exprs: &[&Expr]| exprs.iter().map(|expr| term(expr)).collect::<Result<Vec<_>>>();
        let is_present = |expr| Ok(Self::is_null(&term(expr)?, true));
        let null = || Ok(Term::null(Type::Null));
        Some(match (name, arguments) {
            ("if" | "iff", [test, then, otherwise]) => self.case(vec![(term(test), term(then))], term(otherwise)),
            ("coalesce" | "nvl" | "ifnull", [first @ .., last]) => {
                self.case(first.iter().map(|expr| (is_present(expr), term(expr))).collect(), term(last))
            }
            ("nvl2", [value, then, otherwise]) => self.case(vec![(is_present(value), term(then))], term(otherwise)),
            ("nullif", [value, other]) => self.case(
                vec![(term(value).and_then(|value| self.binary(value, &Op::Eq, term(other)?)), null())],
                term(value),
            ),
            ("isnull" | "isnotnull", [value]) => term(value).map(|value| Self::is_null(&value, name == "isnotnull")),
            ("equal_null", [left, right]) => term(left).and_then(|left| self.same(left, term(right)?)),
            ("array_contains", [list, value]) => match sql::as_plain_call(list) {
                Some(("array", items)) if !items.is_empty() => {
                    term(value).and_then(|value| self.is_among(value, all(&items)?))
                }
                _ => refuse("array_contains on anything but array(…)"),
            },
            ("concat_ws", [separator, parts @ ..]) => {
                term(separator).and_then(|separator| self.join(&separator, all(parts)?))
            }
            ("make_date", [year, month, day]) => self.first_day(year, month, day, frame),
            ("locate", [part, text]) => all(&[text, part]).and_then(|arguments| self.call("instr", arguments)),
            ("greatest" | "least", [first, rest @ ..]) if !rest.is_empty() => {
                rest.iter().fold(term(first), |best, next| {
                    let (best, next) = (best?, term(next)?);
                    let is_better =
                        self.binary(next.clone(), if name == "least" { &Op::Lt } else { &Op::Gt }, best.clone());
                    self.case(
                        vec![(self.connect(true, Ok(Self::is_null(&best, false)), is_better), Ok(next))],
                        Ok(best),
                    )
                })
            }
            _ if let Some(name) = first_spelling(TIME_FUNCTIONS, name) => {
                all(arguments).and_then(|arguments| self.time_call(name, &arguments))
            }
            _ => {
                let name = first_spelling(STRICT, name)?;
                all(arguments).and_then(|arguments| self.call(name, arguments))
            }
        })
    }

    /// Each part that is not NULL gets the separator before it, and the first separator is cut off.
    fn join(&self, separator: &Term, parts: Vec<Term>) -> Result<Term> {
        let Some(length) = separator.as_text().map(|text| text.chars().count()) else {
            return refuse("concat_ws with a computed separator");
        };
        let piece = |part: Term| {
            self.case(
                vec![(Ok(Self::is_null(&part, true)), self.call("concat", vec![separator.clone(), part]))],
                self.text(""),
            )
        };
        let joined = self.call("concat", parts.into_iter().map(piece).collect::<Result<_>>()?)?;
        self.call("substring", vec![joined, Term::integer(length as i64 + 1)])
    }

    pub(super) fn call(&self, name: &str, mut arguments: Vec<Term>) -> Result<Term> {
        let result = match name {
            "length" | "instr" | "int" => INT,
            "floor" | "ceil"
                if let [Term { data_type: Type::Decimal { precision, scale }, .. }] = arguments.as_slice() =>
            {
                Type::decimal(precision - scale + u8::from(*scale > 0), 0)?
            }
            "floor" | "ceil" | "bigint" | "crc32" => BIGINT,
            "double" => Type::Double,
            "starts_with" | "ends_with" | "contains" | "like" | "rlike" => Type::Boolean,
            "round" => arguments.first().map_or(Type::Null, |number| number.data_type.clone()),
            "abs" | "mod" => Self::common_type(&arguments)?,
            _ => Type::String,
        };
        if arguments.iter().any(Term::is_null) {
            return Ok(Term::null(result));
        }
        let takes_text = ![
            "floor", "ceil", "round", "abs", "mod", "int", "bigint", "double", "md5", "sha1", "sha2", "crc32", "hex",
            "base64",
        ]
        .contains(&name);
        for argument in arguments.iter_mut().take(if name == "concat" { usize::MAX } else { takes_text.into() }) {
            *argument = self.convert(argument.clone(), &Type::String)?;
        }
        let apply = |operation: &str, operands: &[&Term]| self.dialect.apply(operation, operands, result.clone());
        let is_filled = |term: &Term| term.as_text().is_some_and(|text| !text.is_empty());
        let at_least =
            |least: i64, term: &Term| term.as_integer().is_some_and(|value| (least..=i32::MAX.into()).contains(&value));
        let first_type = arguments.first().map_or(Type::Null, |first| first.data_type.clone());
        match (name, arguments.as_slice(), first_type) {
            ("string" | "int" | "bigint" | "double", [value], _) => self.convert(value.clone(), &result),
            ("concat", [first, rest @ ..], _) => {
                rest.iter().try_fold(first.clone(), |all, next| match (all.as_text(), next.as_text()) {
                    (Some(left), Some(right)) => self.text(&format!("{left}{right}")),
                    _ => apply(name, &[&all, next]),
                })
            }
            ("lower", [text], _) if let Some(text) = text.as_text() => self.text(&text.to_lowercase()),
            ("upper", [text], _) if let Some(text) = text.as_text() => self.text(&text.to_uppercase()),
            ("starts_with" | "ends_with" | "contains", [text, part], _)
                if let Some((text, part)) = text.as_text().zip(part.as_text()) =>
            {
                Ok(Term::flag(match name {
                    "starts_with" => text.starts_with(part),
                    "ends_with" => text.ends_with(part),
                    _ => text.contains(part),
                }))
            }
            (
                "length" | "lower" | "upper" | "trim" | "ltrim" | "rtrim" | "reverse" | "md5" | "sha1" | "crc32"
                | "hex" | "base64",
                [text],
                Type::String,
            ) => apply(name, &[text]),
            ("sha2", [text, bits], Type::String)
                if let Some(bits @ (0 | 224 | 256 | 384 | 512)) = bits.as_integer() =>
            {
                apply(&format!("sha{}", if bits == 0 { 256 } else { bits }), &[text])
            }
            ("translate", [text, from, to], _) if from.as_text().zip(to.as_text()).is_some_and(is_one_to_one) => {
                apply(name, &[text, from, to])
            }
            ("left" | "right" | "repeat", [text, count], _) if matches!(count.data_type, Type::Integer(..=32)) => {
                let is_negative = self.binary(count.clone(), &Op::Lt, Term::integer(0));
                apply(name, &[text, &self.case(vec![(is_negative, Ok(Term::integer(0)))], Ok(count.clone()))?])
            }
            ("substring", [text, from, length @ ..], _)
                if length.len() < 2 && length.iter().all(|length| at_least(0, length)) =>
            {
                match (from.as_integer().filter(|_| at_least(i32::MIN.into(), from)), length.first()) {
                    (Some(from @ 0..), None) => apply("substring_from", &[text, &Term::integer(from.max(1))]),
                    (Some(from @ 0..), Some(length)) => apply(name, &[text, &Term::integer(from.max(1)), length]),
                    (Some(from), length) if length.is_none_or(|length| at_least(-from, length)) => {
                        apply("right", &[text, &Term::integer(-from)])
                    }
                    _ => refuse("substring from a computed position, or of a middle part counted from the end,"),
                }
            }
            ("replace", [text, old], _) if is_filled(old) => apply(name, &[text, old, &self.text("")?]),
            ("replace", [text, old, new], _) if is_filled(old) && new.as_text().is_some() => {
                apply(name, &[text, old, new])
            }
            ("split_part", [text, separator, part], _) if is_filled(separator) && at_least(1, part) => {
                apply(name, &[text, separator, part])
            }
            ("lpad" | "rpad", [text, length], _) if at_least(0, length) => {
                apply(name, &[text, length, &self.text(" ")?])
            }
            ("lpad" | "rpad", [text, length, pad], _) if at_least(0, length) && is_filled(pad) => {
                apply(name, &[text, length, pad])
            }
            ("starts_with" | "ends_with" | "contains" | "instr", [text, part], _) if is_filled(part) => {
                apply(name, &[text, part])
            }
            ("like", [text, pattern], _) if let Some(like) = pattern.as_text() => {
                let regex = Pattern::from_like(like, self.dialect)?;
                match text.as_text().and_then(|text| like_without_escapes(text, like)) {
                    Some(matches) => Ok(Term::flag(matches)),
                    None => apply(name, &[text, pattern]).or_else(|_| apply("matches", &[text, &self.text(&regex)?])),
                }
            }
            ("rlike", [text, pattern], _) if let Some(pattern) = pattern.as_text() => {
                apply("matches", &[text, &self.text(&Pattern::search(pattern, self.dialect)?)?])
            }
            ("regexp_replace", [text, pattern, new], _)
                if let Some((pattern, new)) = pattern.as_text().zip(new.as_text()) =>
            {
                let (pattern, new) = Pattern::replace(pattern, new, self.dialect)?;
                apply(name, &[text, &self.text(&pattern)?, &self.text(&new)?])
            }
            ("floor" | "ceil", [number], Type::Integer(_)) => self.convert(number.clone(), &result),
            ("floor" | "ceil", [number], Type::Double) => apply(name, &[number]),
            ("floor" | "ceil" | "abs", [number], Type::Decimal { .. }) => {
                apply(&format!("decimal_{name}"), &[number, &self.type_term(&result)?])
            }
            ("round", [number], _) => self.rounded(number.clone(), 0),
            ("round", [number, places], _) if let Some(places @ -37..=37) = places.as_integer() => {
                self.rounded(number.clone(), places)
            }
            ("abs", [number], Type::Integer(32..)) => apply(name, &[number, &self.type_term(&result)?]),
            ("mod", [left, right], _) => self.binary(left.clone(), &Op::Modulo, right.clone()),

            _ => refuse(format_args!("the function {name} with these arguments")),
        }
    }
}

fn first_spelling(list: &'static str, name: &str) -> Option<&'static str> {
    list.split(", ").find(|spellings| spellings.split(' ').any(|known| known == name))?.split(' ').next()
}

fn is_one_to_one((from, to): (&str, &str)) -> bool {
    let count = from.chars().count();
    count > 0 && count == to.chars().count() && from.chars().collect::<std::collections::BTreeSet<_>>().len() == count
}

/// For tests such as `current_user() LIKE '%@example.org'`. `None` if the pattern has more than `%`.
fn like_without_escapes(text: &str, pattern: &str) -> Option<bool> {
    let parts: Vec<_> = Some(pattern).filter(|pattern| !pattern.contains(['_', '\\']))?.split('%').collect();
    let [first, middle @ .., last] = parts.as_slice() else { return Some(text == pattern) };
    let rest = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    Some(rest.and_then(|rest| middle.iter().try_fold(rest, |rest, part| Some(rest.split_once(part)?.1))).is_some())
}
