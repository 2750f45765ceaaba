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
use lakewarden_sql::{Lengths, MAX_PADDED};

use super::nested::map_parts;
use crate::errors::carry;
use crate::scalar::native::{Native, argument, as_is, convert, first_type, text_at};

/// The key in a field's metadata.
pub const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// More would take longer to compare than the files to read.
const MAX_SPELLINGS: usize = 20;

/// Takes the values, the declared type and the column's name. Spaces at the end of a string do not make it too long.
pub static FIT: Native = Native::strict("fit_length", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    let (declared, column) = (text_at(arguments, 1, 0)?, text_at(arguments, 2, 0)?);
    map_strings(&Lengths::parse(declared).map_err(carry)?, values, &|lengths, text| match (
        lengths,
        text.trim_end_matches(' '),
    ) {
        (Lengths::AtMost(limit), bare) if bare.chars().count() <= *limit => Ok(text.chars().take(*limit).collect()),
        (Lengths::Exactly(limit), bare) if bare.chars().count() <= *limit => Ok(bare.to_owned()),
        _ => Err(carry(ErrorClass::ConstraintViolation.error(format_args!(
            "The column {column} is {declared}, and a value is too long for it. Nothing was written."
        )))),
    })
});

/// Takes the values and the declared type. It cuts nothing but spaces, since a mask can give a longer string.
pub static PAD: Native = Native::strict("pad", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    map_strings(&Lengths::parse(text_at(arguments, 1, 0)?).map_err(carry)?, values, &|lengths, text| {
        let Lengths::Exactly(length) = lengths else { return Ok(text.to_owned()) };
        let bare = text.trim_end_matches(' ');
        Ok(bare.to_owned() + &" ".repeat((*length).min(MAX_PADDED).saturating_sub(bare.chars().count())))
    })
});

/// Takes the values and the declared type.
pub static UNPAD: Native = Native::strict("unpad", as_is, first_type, |arguments| {
    let values = argument(arguments, 0)?;
    if values.is_empty() {
        return Ok(values.clone());
    }
    map_strings(&Lengths::parse(text_at(arguments, 1, 0)?).map_err(carry)?, values, &|lengths, text| {
        Ok(if lengths.pads() { text.trim_end_matches(' ') } else { text }.to_owned())
    })
});

fn padded_type(field: &Field) -> Option<&String> {
    field.metadata().get(DECLARED_TYPE).filter(|declared| Lengths::parse(declared).is_ok_and(|of| of.pads()))
}

/// A stored value of this column, as filters and masks get it.
pub fn unpadded(value: Expr, column: &Field) -> Expr {
    match padded_type(column) {
        Some(declared) => UNPAD.call([value, lit(declared)]),
        None => value,
    }
}

/// Whether the column was declared `CHAR(n)`.
pub fn is_char(column: &Field) -> bool {
    char_length(column).is_some()
}

/// A value of the column's type, as the column stores it. One that is too long fails.
pub fn fit_length(value: Expr, column: &Field) -> Expr {
    match column.metadata().get(DECLARED_TYPE) {
        Some(declared) => FIT.call([value, lit(declared), lit(column.name())]),
        None => value,
    }
}

/// A table's rows as a query sees them. `stored` has the table's own fields.
pub fn with_padding(rows: LogicalPlan, stored: &Schema) -> Result<LogicalPlan> {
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
pub fn without_padding(test: Expr) -> Transformed<Expr> {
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
pub(crate) fn char_length(field: &Field) -> Option<usize> {
    if let Ok(Lengths::Exactly(length)) = Lengths::parse(field.metadata().get(DECLARED_TYPE)?) {
        Some(length)
    } else {
        None
    }
}

pub(crate) fn pad_to(length: usize, operand: &mut Expr) {
    *operand = PAD.call([std::mem::take(operand), lit(format!("char({length})"))]);
}

/// A `CHAR(n)` column is compared with constants and other such columns as if all were padded to one length.
///
/// With `pads_any`, so it is with every string. A filter that looks up its argument in such a column must find it.
pub(crate) fn pad_for_comparison(operands: &mut [&mut Expr], schema: &DFSchema, pads_any: bool) -> Result<()> {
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

/// Changes each string that has a length.
fn map_strings(
    lengths: &Lengths,
    values: &ArrayRef,
    change: &dyn Fn(&Lengths, &str) -> Result<String>,
) -> Result<ArrayRef> {
    match lengths {
        Lengths::Any => Ok(values.clone()),
        Lengths::Inside(parts) => map_parts(values, values.data_type(), |position, part| {
            map_strings(argument(parts, position)?, part, change)
        }),
        Lengths::AtMost(_) | Lengths::Exactly(_) => {
            let texts = convert(values, &DataType::Utf8)?;
            let changed =
                texts.as_string::<i32>().iter().map(|text| text.map(|text| change(lengths, text)).transpose());
            convert(&(Arc::new(changed.collect::<Result<StringArray>>()?) as ArrayRef), values.data_type())
        }
    }
}
