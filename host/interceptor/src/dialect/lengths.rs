//! `VARCHAR(n)` and `CHAR(n)`. Such a column is a string, and its field's metadata holds the declared type, as in Spark.
//!
//! A `CHAR` is stored without its padding, and gets it when a query reads it, as it does in Spark too. Other writers
//! store it padded, so a policy gets it trimmed. Either way, `c <> 'EU'` means what it says.

use std::collections::BTreeMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, Result, ScalarValue};
use datafusion::logical_expr::{BinaryExpr, Expr, ExprSchemable, LogicalPlan, Operator, Projection, lit};
use lakewarden_policies::ErrorClass;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::sql::ast::{self, ArrayElemTypeDef, CharacterLength};

use super::functions::native::{Native, argument, as_is, convert, first_type, text_at};
use super::nested::map_parts;
use crate::carry;

/// The key in a field's metadata.
pub const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// More would take longer to compare than the files to read.
const MAX_SPELLINGS: usize = 20;
/// Every value of a `CHAR(n)` column takes `n` characters in a query.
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

    fn pads(&self) -> bool {
        matches!(self, Self::Exactly(_)) || matches!(self, Self::Inside(parts) if parts.iter().any(Self::pads))
    }

    /// Changes each string that has a length.
    fn map(&self, values: &ArrayRef, change: &dyn Fn(&Self, &str) -> Result<String>) -> Result<ArrayRef> {
        match self {
            Self::Any => Ok(values.clone()),
            Self::Inside(parts) => {
                map_parts(values, values.data_type(), |position, part| argument(parts, position)?.map(part, change))
            }
            Self::AtMost(_) | Self::Exactly(_) => {
                let texts = convert(values, &DataType::Utf8)?;
                let changed =
                    texts.as_string::<i32>().iter().map(|text| text.map(|text| change(self, text)).transpose());
                convert(&(Arc::new(changed.collect::<Result<StringArray>>()?) as ArrayRef), values.data_type())
            }
        }
    }
}

/// Takes the values, the declared type and the column's name. Spaces at the end of a string do not make it too long.
pub(crate) static FIT: Native = Native::strict("fit_length", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    let (declared, column) = (text_at(arguments, 1, 0)?, text_at(arguments, 2, 0)?);
    Lengths::parse(declared)?.map(values, &|lengths, text| match (lengths, text.trim_end_matches(' ')) {
        (Lengths::AtMost(limit), bare) if bare.chars().count() <= *limit => Ok(text.chars().take(*limit).collect()),
        (Lengths::Exactly(limit), bare) if bare.chars().count() <= *limit => Ok(bare.to_owned()),
        _ => Err(carry(ErrorClass::ConstraintViolation.error(format_args!(
            "The column {column} is {declared}, and a value is too long for it. Nothing was written."
        )))),
    })
});

/// Takes the values and the declared type. It cuts nothing but spaces, since a mask can give a longer string.
pub(crate) static PAD: Native = Native::strict("pad", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    Lengths::parse(text_at(arguments, 1, 0)?)?.map(values, &|lengths, text| {
        let Lengths::Exactly(length) = lengths else { return Ok(text.to_owned()) };
        let bare = text.trim_end_matches(' ');
        Ok(bare.to_owned() + &" ".repeat((*length).min(MAX_PADDED).saturating_sub(bare.chars().count())))
    })
});

/// Takes the values and the declared type.
pub(crate) static UNPAD: Native = Native::strict("unpad", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    Lengths::parse(text_at(arguments, 1, 0)?)?
        .map(values, &|lengths, text| Ok(if lengths.pads() { text.trim_end_matches(' ') } else { text }.to_owned()))
});

fn padded_type(field: &Field) -> Option<&String> {
    field.metadata().get(DECLARED_TYPE).filter(|declared| Lengths::parse(declared).is_ok_and(|of| of.pads()))
}

/// A stored value of this column, as filters and masks get it.
pub(crate) fn unpadded(value: Expr, column: &Field) -> Expr {
    match padded_type(column) {
        Some(declared) => UNPAD.call([value, lit(declared)]),
        None => value,
    }
}

/// Whether the column was declared `CHAR(n)`.
pub fn is_char(column: &Field) -> bool {
    char_length(column).is_some()
}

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

/// A table's rows as a query sees them. `stored` has the table's own fields.
pub(crate) fn with_padding(rows: LogicalPlan, stored: &Schema) -> Result<LogicalPlan> {
    let declared: Vec<_> = stored.fields().iter().map(|field| padded_type(field).cloned()).collect();
    if declared.iter().all(Option::is_none) {
        return Ok(rows);
    }
    let columns = rows.schema().columns().into_iter().zip(declared).map(|(column, declared)| match declared {
        Some(declared) => PAD.call([column.clone().into(), lit(&declared)]).alias_qualified_with_metadata(
            column.relation,
            column.name,
            Some(BTreeMap::from([(DECLARED_TYPE.to_owned(), declared)]).into()),
        ),
        None => column.into(),
    });
    Ok(LogicalPlan::Projection(Projection::try_new(columns.collect(), Arc::new(rows))?))
}

/// `pad(column) = constant`, or the same with `unpad`, as a test that can skip files.
pub(crate) fn without_padding(test: Expr) -> Transformed<Expr> {
    match &test {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq, right }) if let Some(plain) = spellings(left, right) => {
            Transformed::yes(plain)
        }
        _ => Transformed::no(test),
    }
}

/// Compares the column with the constant at each amount of padding that a writer may have stored.
fn spellings(value: &Expr, constant: &Expr) -> Option<Expr> {
    let Expr::ScalarFunction(call) =
        Some(value).filter(|value| PAD.is_called_by(value) || UNPAD.is_called_by(value))?
    else {
        return None;
    };
    let ([column @ Expr::Column(_), declared], constant) = (call.args.as_slice(), constant.as_literal()?) else {
        return None;
    };
    let (Lengths::Exactly(length), text) =
        (Lengths::parse(declared.as_literal()?.try_as_str()??).ok()?, constant.try_as_str()??)
    else {
        return None;
    };
    let text = match UNPAD.is_called_by(value) {
        true if text.ends_with(' ') || length > MAX_SPELLINGS + text.len() => return None,
        true => &format!("{text:<length$}"),
        false => text,
    };
    let ends = (text.trim_end_matches(' ').len()..=text.len()).filter(|_| text.chars().count() == length);
    let spelled = |end| Some(lit(ScalarValue::from(text.get(..end)?).cast_to(&constant.data_type()).ok()?));
    let spellings = ends.map(spelled).collect::<Option<Vec<_>>>()?;
    let is_short = spellings.len() <= MAX_SPELLINGS;
    spellings.into_iter().map(|spelling| column.clone().eq(spelling)).reduce(Expr::or).filter(|_| is_short)
}

/// The `n` of a `CHAR(n)` field.
pub(super) fn char_length(field: &Field) -> Option<usize> {
    if let Ok(Lengths::Exactly(length)) = Lengths::parse(field.metadata().get(DECLARED_TYPE)?) {
        Some(length)
    } else {
        None
    }
}

pub(super) fn pad_to(length: usize, operand: &mut Expr) {
    *operand = PAD.call([std::mem::take(operand), lit(format!("char({length})"))]);
}

/// A `CHAR(n)` column is compared with constants and other such columns as if all were padded to one length.
///
/// With `pads_any`, so it is with every string. A filter that looks up its argument in such a column must find it.
pub(super) fn pad_for_comparison(operands: &mut [&mut Expr], schema: &DFSchema, pads_any: bool) -> Result<()> {
    let declared = |operand: &Expr| {
        let is_column = matches!(operand, Expr::Column(_) | Expr::OuterReferenceColumn(..));
        char_length(&is_column.then(|| operand.to_field(schema))?.ok()?.1)
    };
    let Some(longest) = operands.iter().take(2).filter_map(|operand| declared(operand)).max() else { return Ok(()) };
    for operand in operands.iter() {
        let (data_type, is_constant) =
            (operand.get_type(schema)?, !operand.any_column_refs() && !operand.contains_outer());
        if !(data_type.is_string() || data_type.is_null()) || !(pads_any || is_constant || declared(operand).is_some())
        {
            return Ok(());
        }
    }
    for operand in operands {
        if declared(operand) != Some(longest) && !PAD.is_called_by(operand) && operand.get_type(schema)?.is_string() {
            pad_to(longest, operand);
        }
    }
    Ok(())
}
