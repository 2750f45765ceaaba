//! `VARCHAR(n)` and `CHAR(n)`. Such a column is a string, and its field's metadata holds the declared type, as in Spark.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::common::{DFSchema, DataFusionError, Result, ScalarValue};
use datafusion::functions::unicode::expr_fn::rpad;
use datafusion::logical_expr::{Expr, ExprSchemable, lit};
use lakewarden_policies::ErrorClass;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::sql::ast::{self, ArrayElemTypeDef, CharacterLength};

use super::functions::native::{Native, argument, as_is, convert, first_type, text_at};
use super::nested::map_parts;
use crate::carry;

/// The key in a field's metadata.
pub const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// Every value of a `CHAR(n)` column takes `n` characters.
const MAX_PADDED: usize = 1 << 16;

/// Where a type limits the length of its strings.
enum Lengths {
    Any,
    AtMost(usize),
    Exactly(usize),
    /// One for each part of an array, map or struct.
    Inside(Vec<Lengths>),
}

impl Lengths {
    fn of(declared: &ast::DataType) -> Self {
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

    fn parse(declared: &str) -> Result<Self> {
        Lexed::new(declared).and_then(|lexed| lexed.data_type()).map(|parsed| Self::of(&parsed)).map_err(carry)
    }

    /// Spaces at the end of a string do not make it too long.
    fn fit(&self, values: &ArrayRef, too_long: &dyn Fn() -> DataFusionError) -> Result<ArrayRef> {
        let limit = match self {
            Self::Any => return Ok(values.clone()),
            Self::AtMost(limit) | Self::Exactly(limit) => *limit,
            Self::Inside(parts) => {
                let fit = |position, part: &ArrayRef| argument(parts, position)?.fit(part, too_long);
                return map_parts(values, values.data_type(), fit);
            }
        };
        let fit = |text: &str| {
            let (kept, rest) = text.split_at(text.char_indices().nth(limit).map_or(text.len(), |(end, _)| end));
            let padding = if matches!(self, Self::Exactly(_)) { limit - kept.chars().count() } else { 0 };
            if rest.bytes().all(|byte| byte == b' ') {
                Ok(kept.to_owned() + &" ".repeat(padding))
            } else {
                Err(too_long())
            }
        };
        let texts = convert(values, &DataType::Utf8)?;
        let fitted = texts.as_string::<i32>().iter().map(|text| text.map(fit).transpose());
        convert(&(Arc::new(fitted.collect::<Result<StringArray>>()?) as ArrayRef), values.data_type())
    }
}

/// Takes the values, the declared type and the column's name.
static FIT: Native = Native::strict("fit_length", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    let (declared, column) = (text_at(arguments, 1, 0)?, text_at(arguments, 2, 0)?);
    let problem = format!("The column {column} is {declared}, and a value is too long for it. Nothing was written.");
    Lengths::parse(declared)?.fit(values, &|| carry(ErrorClass::ConstraintViolation.error(&problem)))
});

/// The text to keep under [`DECLARED_TYPE`], if the type limits a length.
pub fn declared_type(declared: &ast::DataType) -> lakewarden_policies::Result<Option<String>> {
    if matches!(Lengths::of(declared), Lengths::Any) { Ok(None) } else { spelled(declared).map(Some) }
}

/// As Spark writes it.
fn spelled(declared: &ast::DataType) -> lakewarden_policies::Result<String> {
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
            format!("struct<{}>", fields.iter().map(field).collect::<lakewarden_policies::Result<Vec<_>>>()?.join(","))
        }
        _ => super::types::sql_type(&super::types::convert(declared)?),
    })
}

/// A value of the column's type, as the column stores it. One that is too long fails.
pub fn fit_length(value: Expr, column: &Field) -> Expr {
    match column.metadata().get(DECLARED_TYPE) {
        Some(declared) => FIT.call([value, lit(declared), lit(column.name())]),
        None => value,
    }
}

/// A `CHAR(n)` column is compared with constants and other such columns as if all were padded to one length.
pub(super) fn pad_for_comparison(operands: &mut [&mut Expr], schema: &DFSchema) -> Result<()> {
    let declared = |operand: &Expr| {
        let field =
            matches!(operand, Expr::Column(_) | Expr::OuterReferenceColumn(..)).then(|| operand.to_field(schema));
        match Lengths::parse(field?.ok()?.1.metadata().get(DECLARED_TYPE)?) {
            Ok(Lengths::Exactly(length)) => Some(length),
            _ => None,
        }
    };
    let length = |operand: &Expr| match operand.as_literal() {
        Some(constant) if constant.is_null() => Some(0),
        Some(constant) => Some(constant.try_as_str()??.chars().count()),
        None => declared(operand),
    };
    if !operands.iter().take(2).any(|operand| declared(operand).is_some()) {
        return Ok(());
    }
    let Some(lengths) = operands.iter().map(|operand| length(operand)).collect::<Option<Vec<_>>>() else {
        return Ok(());
    };
    let longest = lengths.iter().copied().max().unwrap_or(0);
    for (operand, length) in operands.iter_mut().zip(lengths).filter(|(_, length)| *length < longest) {
        **operand = match operand.as_literal().map(ScalarValue::try_as_str) {
            Some(Some(Some(text))) => lit(text.to_owned() + &" ".repeat(longest - length)),
            Some(_) => continue,
            None => rpad(vec![std::mem::take(*operand), lit(longest as i64)]),
        };
    }
    Ok(())
}
