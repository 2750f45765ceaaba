//! The lengths that `CHAR` and `VARCHAR` declare.

use lakewarden_policies::Result;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::sql::ast::{self, ArrayElemTypeDef, CharacterLength};

/// Every value of a `CHAR(n)` column takes `n` characters in a query.
pub const MAX_PADDED: usize = 1 << 16;

/// Where a type limits the length of its strings.
pub enum Lengths {
    Any,
    AtMost(usize),
    Exactly(usize),
    /// One for each part of an array, map or struct.
    Inside(Vec<Lengths>),
}

impl Lengths {
    pub fn of(declared: &ast::DataType) -> Self {
        use ast::DataType::*;
        let characters = |length: &CharacterLength| match length {
            CharacterLength::IntegerLength { length, .. } => usize::try_from(*length).unwrap_or(usize::MAX),
            CharacterLength::Max => usize::MAX,
        };
        let inside = |parts: Vec<Self>| {
            if parts.iter().all(|part| matches!(part, Self::Any)) { Self::Any } else { Self::Inside(parts) }
        };
        match declared {
            Varchar(Some(length)) => Self::AtMost(characters(length)),
            Char(Some(length)) | Character(Some(length)) => Self::Exactly(characters(length)),
            Array(ArrayElemTypeDef::AngleBracket(element)) => inside(vec![Self::of(element)]),
            Map(key, value) => inside(vec![inside(vec![Self::of(key), Self::of(value)])]),
            Struct(fields, _) => inside(fields.iter().map(|field| Self::of(&field.field_type)).collect()),
            _ => Self::Any,
        }
    }

    pub fn parse(declared: &str) -> Result<Self> {
        Lexed::new(declared).and_then(|lexed| lexed.data_type()).map(|parsed| Self::of(&parsed))
    }

    pub fn pads(&self) -> bool {
        matches!(self, Self::Exactly(_)) || matches!(self, Self::Inside(parts) if parts.iter().any(Self::pads))
    }
}

/// The text to keep under a field's metadata, if the type limits a length.
pub fn declared_type(declared: &ast::DataType) -> Result<Option<String>> {
    if matches!(Lengths::of(declared), Lengths::Any) { Ok(None) } else { spelled(declared).map(Some) }
}

/// As Spark writes it.
fn spelled(declared: &ast::DataType) -> Result<String> {
    use ast::DataType::*;
    Ok(match (declared, Lengths::of(declared)) {
        (_, Lengths::Exactly(length)) if length > MAX_PADDED => {
            lakewarden_policies::bail!(LimitExceeded, "A CHAR column has at most {MAX_PADDED} characters. Use VARCHAR.")
        }
        (_, Lengths::AtMost(length)) => format!("varchar({})", length.min(i32::MAX as usize)),
        (_, Lengths::Exactly(length)) => format!("char({length})"),
        (Array(ArrayElemTypeDef::AngleBracket(element)), _) => format!("array<{}>", spelled(element)?),
        (Map(key, value), _) => format!("map<{},{}>", spelled(key)?, spelled(value)?),
        (Struct(fields, _), _) => {
            let field = |field: &ast::StructField| {
                let name = field.field_name.as_ref().map_or("", |name| &name.value);
                Ok(format!("{}:{}", lakewarden_policies::sql::quote_name(name), spelled(&field.field_type)?))
            };
            format!("struct<{}>", fields.iter().map(field).collect::<Result<Vec<_>>>()?.join(","))
        }
        _ => super::types::sql_type(&super::types::convert_type(declared)?),
    })
}
