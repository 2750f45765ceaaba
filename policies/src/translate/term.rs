//! A piece of SQL in the target dialect, with what it means in ours.

use std::fmt;

use super::translator::refuse;
use crate::{Column, Result};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    Null,
    Boolean,
    /// With this many bits.
    Integer(u8),
    Decimal {
        precision: u8,
        scale: u8,
    },
    Double,
    String,
    Date,
    Timestamp,
    /// A `CHAR`, which is compared as if padded. It can be passed on, and tested for NULL.
    Padded,
    /// It can be passed on, and tested for NULL.
    Other(String),
}

pub(super) const INT: Type = Type::Integer(32);
pub(super) const BIGINT: Type = Type::Integer(64);

const NAMES: [(&str, Type); 10] = [
    ("void", Type::Null),
    ("boolean", Type::Boolean),
    ("tinyint", Type::Integer(8)),
    ("smallint", Type::Integer(16)),
    ("int", INT),
    ("bigint", BIGINT),
    ("double", Type::Double),
    ("string", Type::String),
    ("date", Type::Date),
    ("timestamp", Type::Timestamp),
];

impl Type {
    /// Reads a type as the metastore spells it.
    pub(crate) fn named(name: &str) -> Self {
        let decimal = || {
            let (precision, scale) = name.strip_prefix("decimal(")?.strip_suffix(')')?.split_once(',')?;
            let (precision, scale) = (precision.parse().ok()?, scale.parse().ok()?);
            (scale <= precision && precision <= 38).then_some(Self::Decimal { precision, scale })
        };
        let plain = NAMES.into_iter().find(|(known, _)| *known == name).map(|(_, found)| found);
        plain.or_else(decimal).unwrap_or_else(|| Self::Other(name.to_lowercase()))
    }

    pub(super) fn of(column: &Column) -> Self {
        if column.padded { Self::Padded } else { Self::named(&column.data_type) }
    }

    /// Fails unless all engines agree on which of its values are equal.
    pub(super) fn require_key(&self) -> Result<()> {
        match self {
            Self::Null | Self::Double | Self::Padded | Self::Other(_) => {
                refuse(format_args!("grouping or looking up by {self:#} values"))
            }
            _ => Ok(()),
        }
    }

    /// The aggregate that gives its least or its greatest value.
    pub(super) fn extreme(&self, is_greatest: bool) -> Result<&'static str> {
        let [least, greatest] = match self {
            Self::Null | Self::Double | Self::Padded | Self::Other(_) => {
                return refuse(format_args!("picking one of several {self:#} values"));
            }
            Self::Boolean => ["bool_and", "bool_or"],
            Self::String => ["text_min", "text_max"],
            Self::Integer(_) | Self::Decimal { .. } | Self::Date | Self::Timestamp => ["min", "max"],
        };
        Ok(if is_greatest { greatest } else { least })
    }

    /// A decimal with room for these digits before and after the point.
    pub(super) fn decimal(whole: u8, scale: u8) -> Result<Self> {
        match whole.checked_add(scale) {
            Some(precision @ ..=38) => Ok(Self::Decimal { precision, scale }),
            _ => refuse("a result that could need more than 38 digits"),
        }
    }

    /// The digits before and after the point that it holds.
    pub(super) fn digits(&self) -> Option<(u8, u8)> {
        Some(match self {
            Self::Integer(8) => (3, 0),
            Self::Integer(16) => (5, 0),
            Self::Integer(32) => (10, 0),
            Self::Integer(_) => (19, 0),
            Self::Decimal { precision, scale } => (precision - scale, *scale),
            _ => return None,
        })
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Other(name) => f.write_str(name),
            // The metastore calls it a string, with a flag. A refusal must tell the two apart.
            Self::Padded => f.write_str(if f.alternate() { "CHAR" } else { "string" }),
            plain => f.write_str(NAMES.into_iter().find(|(_, known)| known == plain).map_or("", |(name, _)| name)),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Constant {
    Null,
    Flag(bool),
    Integer(i64),
    /// The digits of a decimal or a double.
    Number(String),
    Text(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Term {
    pub(super) sql: String,
    /// Whether it can stand beside any operator without parentheses.
    pub(super) is_atom: bool,
    pub(super) data_type: Type,
    pub(super) constant: Option<Constant>,
    /// Set when a branch that could not be translated may have made its type a wider one.
    pub(super) may_be_wider: bool,
}

impl Term {
    pub(super) fn atom(sql: String, data_type: Type) -> Self {
        Self { sql, is_atom: true, data_type, constant: None, may_be_wider: false }
    }

    pub(super) fn test(sql: String) -> Self {
        Self { is_atom: false, ..Self::atom(sql, Type::Boolean) }
    }

    pub(super) fn null(data_type: Type) -> Self {
        Self { constant: Some(Constant::Null), ..Self::atom("NULL".to_owned(), data_type) }
    }

    pub(super) fn flag(value: bool) -> Self {
        Self {
            constant: Some(Constant::Flag(value)),
            ..Self::atom(if value { "TRUE" } else { "FALSE" }.to_owned(), Type::Boolean)
        }
    }

    pub(super) fn integer(value: i64) -> Self {
        let data_type = if i32::try_from(value).is_ok() { INT } else { BIGINT };
        // Its digits alone would overflow.
        let sql = if value == i64::MIN { format!("{} - 1", value + 1) } else { value.to_string() };
        Self { is_atom: value >= 0, constant: Some(Constant::Integer(value)), ..Self::atom(sql, data_type) }
    }

    pub(super) fn operand(&self) -> String {
        if self.is_atom { self.sql.clone() } else { format!("({})", self.sql) }
    }

    pub(super) fn is_null(&self) -> bool {
        self.constant == Some(Constant::Null)
    }

    pub(super) fn truth(&self) -> Option<bool> {
        if let Some(Constant::Flag(value)) = self.constant { Some(value) } else { None }
    }

    pub(super) fn as_integer(&self) -> Option<i64> {
        if let Some(Constant::Integer(value)) = self.constant { Some(value) } else { None }
    }

    pub(super) fn as_text(&self) -> Option<&str> {
        if let Some(Constant::Text(text)) = &self.constant { Some(text) } else { None }
    }

    /// As [`Type::digits`]. Beside a decimal, a whole literal has only the digits that it shows.
    pub(super) fn digits(&self) -> Option<(u8, u8)> {
        let shown = self.as_integer().map(|value| value.unsigned_abs().checked_ilog10().unwrap_or(0) as u8 + 1);
        shown.map(|whole| (whole, 0)).or_else(|| self.data_type.digits())
    }

    /// Zero has two signs in a double, which engines tell apart in different ways.
    pub(super) fn is_nonzero_constant(&self) -> bool {
        match &self.constant {
            Some(Constant::Integer(value)) => *value != 0,
            Some(Constant::Number(digits)) => digits.parse::<f64>().is_ok_and(f64::is_normal),
            _ => false,
        }
    }
}
