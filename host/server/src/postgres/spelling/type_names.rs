//! PostgreSQL's names of types.

use datafusion::sql::sqlparser::tokenizer::Token;
use lakewarden_policies::{Result, bail};

use super::Scope;
use super::draft::Draft;

pub(super) const INTERVAL_UNITS: [&str; 18] = [
    "year",
    "years",
    "month",
    "months",
    "week",
    "weeks",
    "day",
    "days",
    "hour",
    "hours",
    "minute",
    "minutes",
    "second",
    "seconds",
    "millisecond",
    "milliseconds",
    "microsecond",
    "microseconds",
];

#[derive(Clone, PartialEq)]
pub(super) enum Type {
    Whole(&'static str),
    /// Without a number of digits.
    Numeric,
    Decimal {
        digits: u32,
        places: u32,
    },
    Text(Option<u32>),
    /// `char(n)`, which PostgreSQL fills with blanks and compares without them.
    Padded(u32),
    Bytes,
    Date,
    Interval,
    /// The engine's cast has the same meaning.
    Plain(String),
    Array(Box<Type>),
}

impl Type {
    pub(super) fn is_time(&self) -> bool {
        *self == Self::Date || matches!(self, Self::Plain(name) if name.starts_with("TIME"))
    }

    pub(super) fn in_engine(&self) -> String {
        match self {
            Self::Whole(name) => (*name).to_owned(),
            Self::Numeric => "DECIMAL(38, 18)".to_owned(),
            Self::Decimal { digits, places } => format!("DECIMAL({digits}, {places})"),
            Self::Text(None) => "STRING".to_owned(),
            Self::Text(Some(length)) => format!("VARCHAR({length})"),
            Self::Padded(length) => format!("CHAR({length})"),
            Self::Bytes => "BINARY".to_owned(),
            Self::Date => "DATE".to_owned(),
            Self::Interval => "INTERVAL".to_owned(),
            Self::Plain(name) => name.clone(),
            Self::Array(item) => format!("ARRAY<{}>", item.in_engine()),
        }
    }
}

pub(super) struct TypeName {
    pub(super) of: Type,
    pub(super) end: usize,
    /// A time with fewer than six digits after the seconds.
    rounds: bool,
}

impl TypeName {
    /// Call it once it is sure that the words are a type.
    pub(super) fn supported(self) -> Result<Type> {
        if self.rounds {
            bail!(UnsupportedStatement, "A time cannot be rounded by its type. Leave out the number of digits.");
        }
        Ok(self.of)
    }
}

/// `None` if PostgreSQL has no such type, or the engine none like it.
pub(super) fn read(draft: &Draft, at: usize, scope: Scope) -> Option<TypeName> {
    let name = draft.name(at);
    let has_second_word = match name.as_str() {
        "double" => draft.has(at + 1, "precision"),
        "character" | "char" | "nchar" => draft.has(at + 1, "varying"),
        _ => false,
    };
    let mut end = at + 1 + usize::from(has_second_word);
    let modifiers = draft.parenthesized(end);
    let size = modifiers.clone().and_then(|inside| draft.count(inside));
    let plain = |name: &str| Type::Plain(name.to_owned());
    let is_time = ["timestamp", "timestamptz", "time"].contains(&name.as_str());
    end = modifiers.as_ref().map_or(end, |inside| inside.end + 1);
    let zone = [("with time zone", true), ("without time zone", false)];
    let zone = zone.into_iter().find(|(phrase, _)| is_time && draft.has(end, phrase)).map(|(_, has_zone)| has_zone);
    end += if zone.is_some() { 3 } else { 0 };
    let mut of = match (name.as_str(), modifiers) {
        ("numeric" | "decimal" | "dec", Some(inside)) => {
            let (comma, digits) = (inside.start + 1, draft.count(inside.start..inside.start + 1)?);
            let places = if *draft.token(comma) == Token::Comma {
                draft.count(comma + 1..inside.end)
            } else {
                size.and(Some(0))
            };
            Type::Decimal { digits, places: places? }
        }
        (_, Some(_)) if size.is_none() => return None,
        ("numeric" | "decimal" | "dec", None) => Type::Numeric,
        ("smallint" | "integer" | "int" | "bigint", None) if scope.is_function() => plain(&name.to_uppercase()),
        ("smallint" | "int2", None) => Type::Whole("SMALLINT"),
        ("integer" | "int" | "int4", None) => Type::Whole("INT"),
        ("bigint" | "int8", None) => Type::Whole("BIGINT"),
        ("real" | "float4", None) => plain("FLOAT"),
        ("float", _) if size.is_some_and(|bits| bits <= 24) => plain("FLOAT"),
        ("float", _) | ("float8" | "double", None) => plain("DOUBLE"),
        ("boolean" | "bool", None) => plain("BOOLEAN"),
        ("text" | "name" | "bpchar", None) | ("varchar", _) => Type::Text(size),
        ("character" | "char" | "nchar", _) if has_second_word => Type::Text(size),
        ("character" | "char" | "nchar" | "bpchar", _) => Type::Padded(size.unwrap_or(1)),
        ("bytea", None) => Type::Bytes,
        ("date", None) => Type::Date,
        ("timestamp", _) if !zone.unwrap_or(scope.timestamp_has_zone) => plain("TIMESTAMP_NTZ"),
        ("timestamp" | "timestamptz", _) => plain("TIMESTAMP"),
        ("time", _) if zone != Some(true) => plain("TIME"),
        ("interval", _) => Type::Interval,
        _ => return None,
    };
    let rounds = (is_time || of == Type::Interval) && size.is_some_and(|digits| digits < 6);
    if (draft.token(end), draft.token(end + 1)) == (&Token::LBracket, &Token::RBracket) {
        (of, end) = (Type::Array(Box::new(of)), end + 2);
    }
    Some(TypeName { of, end, rounds })
}
