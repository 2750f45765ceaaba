//! Literals and casts. Each engine coerces in its own way, so no coercion is left to it.

use super::times::is_plain_date;
use sqlparser::ast::Value;

use super::term::{BIGINT, Constant, Term, Type};
use super::translator::{Translator, refuse};
use crate::{Result, bail};

impl Translator<'_> {
    pub(super) fn literal(&self, value: &Value) -> Result<Term> {
        match value {
            Value::Null => Ok(Term::null(Type::Null)),
            Value::Boolean(flag) => Ok(Term::flag(*flag)),
            Value::SingleQuotedString(text) => self.text(text),
            Value::Number(digits, _) => self.number(digits),
            _ => refuse("a binary literal"),
        }
    }

    pub(super) fn text(&self, text: &str) -> Result<Term> {
        Ok(Term {
            constant: Some(Constant::Text(text.to_owned())),
            ..Term::atom(self.dialect.string(text)?, Type::String)
        })
    }

    /// With the type that its suffix or its digits give it.
    pub(super) fn number(&self, written: &str) -> Result<Term> {
        let digits = written.trim_end_matches(|c: char| c.is_ascii_alphabetic());
        match (written.strip_prefix(digits).unwrap_or_default(), digits.parse::<i64>()) {
            ("", Ok(value)) => Ok(Term::integer(value)),
            ("l", Ok(value)) => self.convert(Term::integer(value), &BIGINT),
            ("" | "bd", _) if !digits.contains('e') => {
                let (whole, fraction) = digits
                    .trim_start_matches(['-', '0'])
                    .split_once('.')
                    .unwrap_or((digits.trim_start_matches(['-', '0']), ""));
                match Type::named(&format!("decimal({},{})", (whole.len() + fraction.len()).max(1), fraction.len())) {
                    Type::Other(_) => refuse("a number of more than 38 digits"),
                    decimal => self.number_as(digits, &decimal),
                }
            }
            ("" | "d", _) => self.number_as(digits, &Type::Double),
            _ => refuse(format_args!("the literal {written}")),
        }
    }

    fn number_as(&self, digits: &str, data_type: &Type) -> Result<Term> {
        let (sign, unsigned) = digits.strip_prefix('-').map_or(("", digits), |rest| ("-", rest));
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let term = match *data_type {
            Type::Double if digits.parse::<f64>().is_ok_and(f64::is_finite) => {
                self.dialect.apply("double", &[&self.text(digits)?], Type::Double)?
            }
            Type::Decimal { precision, scale }
                if fraction.len() <= scale.into() && whole.len() <= (precision - scale).into() =>
            {
                let padded = format!("{sign}{whole:0>1}.{fraction:0<0$}", usize::from(scale));
                let parts = [padded.trim_end_matches('.').to_owned(), precision.to_string(), scale.to_string()]
                    .map(|part| Term::atom(part, Type::Null));
                self.dialect.apply("decimal", &parts.each_ref(), data_type.clone())?
            }
            _ => return refuse(format_args!("the number {digits} as {data_type}")),
        };
        Ok(Term { constant: Some(Constant::Number(digits.to_owned())), ..term })
    }

    pub(super) fn cast(&self, term: &Term, to: &Type) -> Result<Term> {
        Ok(Term {
            constant: term.constant.clone(),
            may_be_wider: term.may_be_wider,
            ..Term::atom(format!("CAST({} AS {})", term.sql, self.dialect.type_name(to)?), to.clone())
        })
    }

    /// A type's name, as a template's argument.
    pub(super) fn type_term(&self, data_type: &Type) -> Result<Term> {
        self.dialect.type_name(data_type).map(|name| Term::atom(name, Type::Null))
    }

    /// Halves go away from zero. `places` can be negative.
    pub(super) fn rounded(&self, number: Term, places: i64) -> Result<Term> {
        match (&number.data_type, number.data_type.digits(), u8::try_from(places.abs())) {
            (Type::Integer(_), ..) if places >= 0 => Ok(number),
            (own @ Type::Integer(16..), Some((whole, _)), _) => {
                self.convert(self.rounded(self.convert(number.clone(), &Type::decimal(whole, 0)?)?, places)?, own)
            }
            (Type::Decimal { .. }, Some((whole, scale)), Ok(count @ ..=37)) => {
                let result = if places < 0 {
                    Type::decimal(whole.max(count) + 1, 0)
                } else {
                    Type::decimal(whole + 1, scale.min(count))
                }?;
                let operands = [&number, &Term::integer(places.min(scale.into())), &self.type_term(&result)?];
                self.dialect.apply("decimal_round", &operands, result)
            }
            (other, ..) => refuse(format_args!("this rounding of {other} values")),
        }
    }

    /// What `CAST` does here, where every engine can do the same.
    pub(super) fn convert(&self, term: Term, to: &Type) -> Result<Term> {
        match (&term.constant, &term.data_type, to) {
            (_, from, to) if from == to => Ok(term),
            (Some(Constant::Null), ..) | (_, Type::Null, _) => Ok(Term::null(to.clone())),
            (.., Type::String) if term.may_be_wider => refuse("a cast to string of a number whose type is unclear"),
            (Some(Constant::Integer(value)), _, Type::Integer(bits)) if matches!(value >> (bits - 1), 0 | -1) => {
                Ok(Term { data_type: to.clone(), ..term })
            }
            (Some(Constant::Integer(value)), _, Type::Decimal { .. } | Type::Double) => {
                self.number_as(&value.to_string(), to)
            }
            (Some(Constant::Integer(value)), _, Type::String) => self.text(&value.to_string()),
            (Some(Constant::Number(digits)), Type::Decimal { .. }, Type::Decimal { .. } | Type::Double) => {
                self.number_as(digits, to)
            }
            (Some(Constant::Text(text)), _, Type::Date) if is_plain_date(text) => {
                self.dialect.apply("date", &[&term], Type::Date)
            }
            (Some(Constant::Text(text)), _, Type::Timestamp) => self.timestamp(text),
            (None, Type::Timestamp, Type::Date) => self.dialect.apply("timestamp_to_date", &[&term], Type::Date),
            (None, Type::Date, Type::Timestamp) => self.dialect.apply("date_to_timestamp", &[&term], Type::Timestamp),
            (None, Type::Date, Type::String) => self.dialect.apply("date_to_text", &[&term], Type::String),
            (None, Type::Decimal { scale: ..=6, .. }, Type::String) => {
                self.dialect.apply("decimal_to_text", &[&term], Type::String)
            }
            (None, Type::Decimal { .. }, Type::Integer(16..)) => {
                self.dialect.apply("decimal_truncate", &[&term, &self.type_term(to)?], to.clone())
            }
            // PostgreSQL has no type of 8 bits to overflow.
            (None, Type::Integer(_), Type::Integer(16..) | Type::Decimal { .. } | Type::Double) => self.cast(&term, to),
            (None, Type::Decimal { scale: from, .. }, Type::Decimal { scale, .. }) if from <= scale => {
                self.cast(&term, to)
            }
            (None, Type::Decimal { .. }, Type::Decimal { scale, .. }) => {
                self.cast(&self.rounded(term.clone(), (*scale).into())?, to)
            }
            (None, Type::Integer(_), Type::String) => self.dialect.apply("integer_to_text", &[&term], Type::String),
            (_, from, to) => refuse(format_args!("a cast from {from:#} to {to:#}")),
        }
    }

    /// As [`Translator::convert`], for the ends of a filter or mask, where no value may be lost.
    pub(super) fn widen(&self, term: Term, to: &Type) -> Result<Term> {
        let is_lossy = match (term.data_type.digits(), to.digits()) {
            (Some(from), Some(to)) => from.0 > to.0 || from.1 > to.1,
            (Some((whole, fraction)), None) => *to == Type::Double && whole + fraction > 15,
            (None, _) => {
                (term.data_type == Type::String && *to != Type::String)
                    || (term.data_type == Type::Timestamp && *to == Type::Date)
            }
        };
        if is_lossy {
            bail!(InvalidPolicy, "{} does not fit {to}", term.data_type);
        }
        self.convert(term, to)
    }

    /// The type that Spark gives to the branches of a `CASE`, or to both sides of a comparison.
    pub(super) fn common_type<'t>(terms: impl IntoIterator<Item = &'t Term>) -> Result<Type> {
        terms.into_iter().try_fold(Type::Null, |left, Term { data_type: right, .. }| {
            Ok(match (&left, right, left.digits(), right.digits()) {
                (_, Type::Null, ..) => left,
                (Type::Null, ..) => right.clone(),
                _ if left == *right => left,
                (Type::Integer(left), Type::Integer(right), ..) => Type::Integer(*left.max(right)),
                (.., Some(left), Some(right)) if left.0.max(right.0) + left.1.max(right.1) <= 38 => {
                    Type::Decimal { precision: left.0.max(right.0) + left.1.max(right.1), scale: left.1.max(right.1) }
                }
                (Type::Date, Type::Timestamp, ..) | (Type::Timestamp, Type::Date, ..) => Type::Timestamp,
                (Type::Double, _, _, Some(_)) | (_, Type::Double, Some(_), _) => Type::Double,
                _ => return refuse(format_args!("mixing {left:#} and {right:#}")),
            })
        })
    }
}
