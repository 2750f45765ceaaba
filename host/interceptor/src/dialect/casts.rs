//! The casts in which Arrow and Spark differ.

use std::sync::Arc;

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::array::{Array, ArrayData, ArrayRef, AsArray, StringArray, make_array};
use datafusion::arrow::compute;
use datafusion::arrow::compute::kernels::cast_utils::string_to_datetime;
use datafusion::arrow::datatypes::{DataType, FieldRef, Float32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::{Result, ScalarValue, exec_err, plan_err};
use datafusion::logical_expr::{Expr, cast, lit, try_cast};

use super::Native;
use super::functions::native::{argument, as_is, each_row, strings, text_at};
use super::types::{sql_type, timestamp};

/// `None` where Arrow's cast already means what Spark's does.
pub(super) fn spark_cast(expr: &Expr, from: &DataType, to: &DataType, is_try: bool) -> Result<Option<Expr>> {
    use DataType::*;
    let finish = |expr| Ok(Some(if is_try { try_cast(expr, to.clone()) } else { cast(expr, to.clone()) }));
    // Plans are analyzed more than once, and must come out the same.
    let prepared =
        [&TRIMMED, &DATE_TEXT, &LOCAL_TIME_TEXT, &BOOLEAN_TEXT].iter().any(|function| function.is_called_by(expr));
    match (from, to) {
        _ if prepared => Ok(None),
        (from, to) if to.is_string() && (from.is_floating() || from.is_nested() || matches!(from, Timestamp(..))) => {
            finish(SHOW.call([expr.clone()]))
        }
        (from, to) if from.is_string() && to.is_numeric() => finish(TRIMMED.call([expr.clone()])),
        (from, Boolean) if from.is_string() => finish(BOOLEAN_TEXT.call([expr.clone()])),
        (from, Date32) if from.is_string() => finish(DATE_TEXT.call([expr.clone()])),
        (from, Timestamp(_, None)) if from.is_string() => finish(LOCAL_TIME_TEXT.call([expr.clone()])),
        (from, Timestamp(..)) if from.is_string() => finish(TRIMMED.call([expr.clone()])),
        (from, Timestamp(..)) if from.is_numeric() => Ok(Some(cast(FROM_SECONDS.call([expr.clone()]), to.clone()))),
        (Timestamp(..), to) if to.is_integer() => finish(WHOLE_SECONDS.call([expr.clone()])),
        (Timestamp(..), to) if to.is_numeric() => finish(SECONDS.call([expr.clone()])),
        (from, Date32) | (Date32, from) if from.is_numeric() => {
            plan_err!("A date and a {} cannot be cast to each other. Use unix_date() or date_add().", sql_type(from))
        }
        (from, to) if from.is_nested() && with_names_of(from, to)? != *from => {
            finish(BY_POSITION.call([expr.clone(), lit(ScalarValue::try_new_null(to)?)]))
        }
        (from, to) if from.is_integer() && to.is_binary() => plan_err!("A number cannot be cast to binary."),
        _ => Ok(None),
    }
}

/// Spark casts a struct's fields by position. DataFusion does by name, and fills in NULL where a name differs.
fn with_names_of(from: &DataType, to: &DataType) -> Result<DataType> {
    use DataType::*;
    let inner = |from: &FieldRef, to: &FieldRef| {
        Result::<_>::Ok((**from).clone().with_data_type(with_names_of(from.data_type(), to.data_type())?))
    };
    Ok(match (from, to) {
        (Struct(fields), Struct(targets)) => {
            let is = |left: &FieldRef, right: &FieldRef| left.name().to_lowercase() == right.name().to_lowercase();
            let is_moved = |(field, target)| !is(field, target) && targets.iter().any(|other| is(field, other));
            if fields.len() != targets.len() || fields.iter().zip(targets).any(is_moved) {
                return plan_err!(
                    "{} cannot become {}. Give the same number of fields, in the same order.",
                    sql_type(from),
                    sql_type(to)
                );
            }
            Struct(
                fields
                    .iter()
                    .zip(targets)
                    .map(|(field, target)| Ok(inner(field, target)?.with_name(target.name())))
                    .collect::<Result<_>>()?,
            )
        }
        (List(item), List(target)) => List(inner(item, target)?.into()),
        (Map(entries, sorted), Map(target, _)) => Map(inner(entries, target)?.into(), *sorted),
        _ => from.clone(),
    })
}

fn relabel(data: &ArrayData, data_type: &DataType) -> Result<ArrayData> {
    let fields = match data_type {
        _ if data.data_type() == data_type => return Ok(data.clone()),
        DataType::Struct(fields) => fields,
        DataType::List(field) | DataType::Map(field, _) => std::slice::from_ref(field),
        _ => &[],
    };
    let children = data.child_data().iter().zip(fields).map(|(child, field)| relabel(child, field.data_type()));
    Ok(data.clone().into_builder().data_type(data_type.clone()).child_data(children.collect::<Result<_>>()?).build()?)
}

/// The second argument is a NULL of the type whose names the first takes.
static BY_POSITION: Native = Native::nullable(
    "_by_position",
    as_is,
    |types| with_names_of(argument(types, 0)?, argument(types, 1)?),
    |arguments| {
        let (values, model) = (argument(arguments, 0)?, argument(arguments, 1)?);
        Ok(make_array(relabel(&values.to_data(), &with_names_of(values.data_type(), model.data_type())?)?))
    },
);

fn map_text(arguments: &[ArrayRef], change: fn(&str) -> String) -> Result<ArrayRef> {
    each_row::<StringArray, _>(arguments, |row| Ok(Some(change(text_at(arguments, 0, row)?))))
}

fn trim(text: &str) -> &str {
    text.trim_matches(|c| c <= ' ')
}

static TRIMMED: Native = Native::strict(
    "_trimmed",
    strings,
    |_| Ok(DataType::Utf8),
    |arguments| map_text(arguments, |text| trim(text).to_owned()),
);

/// Arrow also reads `on`, `off` and prefixes such as `tru`.
static BOOLEAN_TEXT: Native = Native::strict(
    "_boolean_text",
    strings,
    |_| Ok(DataType::Utf8),
    |arguments| {
        map_text(arguments, |text| match trim(text).to_lowercase().as_str() {
            "t" | "true" | "y" | "yes" | "1" => "true".to_owned(),
            "f" | "false" | "n" | "no" | "0" => "false".to_owned(),
            _ => format!("\"{text}\""),
        })
    },
);

/// Spark reads `yyyy[-M[-d]]`, and ignores a time after it.
static DATE_TEXT: Native = Native::strict(
    "_date_text",
    strings,
    |_| Ok(DataType::Utf8),
    |arguments| {
        map_text(arguments, |text| {
            let date = trim(text).split([' ', 'T']).next().unwrap_or_default();
            match date.matches('-').count() {
                0 if date.len() == 4 => format!("{date}-01-01"),
                0 => format!("\"{text}\""),
                1 => format!("{date}-01"),
                _ => date.to_owned(),
            }
        })
    },
);

/// For a timestamp without a zone, Spark ignores the zone in the text. Arrow would convert to UTC.
static LOCAL_TIME_TEXT: Native = Native::strict(
    "_local_time_text",
    strings,
    |_| Ok(DataType::Utf8),
    |arguments| {
        map_text(arguments, |text| {
            let text = trim(text);
            let is_valid = "UTC".parse().and_then(|utc: Tz| string_to_datetime(&utc, text)).is_ok();
            let clock = text.find(':').filter(|_| is_valid).unwrap_or(text.len());
            let is_zone = |(at, c): &(usize, char)| *at > clock && !c.is_ascii_digit() && !":.".contains(*c);
            text.char_indices().find(is_zone).and_then(|(zone, _)| text.get(..zone)).unwrap_or(text).to_owned()
        })
    },
);

const MICROS: f64 = 1e6;

fn micros(timestamps: &[ArrayRef]) -> Result<ArrayRef> {
    let [timestamps] = timestamps else { return exec_err!("Expected one argument.") };
    let timestamps = compute::cast(timestamps, &timestamp())?;
    Ok(compute::cast(&timestamps, &DataType::Int64)?)
}

static WHOLE_SECONDS: Native = Native::strict(
    "_whole_seconds",
    as_is,
    |_| Ok(DataType::Int64),
    |arguments| {
        Ok(Arc::new(micros(arguments)?.as_primitive::<Int64Type>().unary::<_, Int64Type>(|n| n.div_euclid(1_000_000))))
    },
);

static SECONDS: Native = Native::strict(
    "_seconds",
    as_is,
    |_| Ok(DataType::Float64),
    |arguments| {
        Ok(Arc::new(micros(arguments)?.as_primitive::<Int64Type>().unary::<_, Float64Type>(|n| n as f64 / MICROS)))
    },
);

static FROM_SECONDS: Native = Native::strict(
    "_from_seconds",
    as_is,
    |_| Ok(timestamp()),
    |arguments| {
        let [seconds] = arguments else { return exec_err!("Expected one argument.") };
        let seconds = compute::cast(seconds, &DataType::Float64)?;
        let micros = seconds.as_primitive::<Float64Type>().try_unary::<_, TimestampMicrosecondType, _>(|n| {
            match n * MICROS {
                micros if micros.abs() < 8e18 => Ok(micros as i64),
                _ => exec_err!("{n} seconds is out of the range of timestamps."),
            }
        })?;
        Ok(Arc::new(micros.with_timezone("UTC")))
    },
);

static SHOW: Native = Native::strict(
    "_show",
    as_is,
    |_| Ok(DataType::Utf8),
    |arguments| {
        let [values] = arguments else { return exec_err!("Expected one argument.") };
        each_row::<StringArray, _>(arguments, |row| show(values, row).map(Some))
    },
);

fn show(values: &dyn Array, row: usize) -> Result<String> {
    let join = |parts: Result<Vec<String>>| parts.map(|parts| parts.join(", "));
    Ok(match values.data_type() {
        DataType::Null => "null".to_owned(),
        _ if values.is_null(row) => "null".to_owned(),
        DataType::Float32 => java_float(values.as_primitive::<Float32Type>().value(row)),
        DataType::Float64 => java_float(values.as_primitive::<Float64Type>().value(row)),
        DataType::List(_) => {
            let items = values.as_list::<i32>().value(row);
            format!("[{}]", join((0..items.len()).map(|item| show(&items, item)).collect())?)
        }
        DataType::Struct(_) => {
            format!("{{{}}}", join(values.as_struct().columns().iter().map(|field| show(field, row)).collect())?)
        }
        DataType::Map(..) => {
            let entries = values.as_map().value(row);
            let entry = |item| Ok(format!("{} -> {}", show(entries.column(0), item)?, show(entries.column(1), item)?));
            format!("{{{}}}", join((0..entries.len()).map(entry).collect())?)
        }
        other => {
            let format = Some("%Y-%m-%d %H:%M:%S%.6f");
            let options = FormatOptions::new().with_timestamp_format(format).with_timestamp_tz_format(format);
            let text = ArrayFormatter::try_new(values, &options)?.value(row).try_to_string()?;
            if matches!(other, DataType::Timestamp(..)) {
                text.trim_end_matches('0').trim_end_matches('.').to_owned()
            } else {
                text
            }
        }
    })
}

pub(super) fn java_float<T: Into<f64> + Copy + std::fmt::Display + std::fmt::UpperExp>(value: T) -> String {
    let with_point = |digits: &str| if digits.contains('.') { digits.to_owned() } else { format!("{digits}.0") };
    match value.into().abs() {
        size if !size.is_finite() => value.to_string().replace("inf", "Infinity"),
        size if size == 0.0 || (1e-3..1e7).contains(&size) => with_point(&value.to_string()),
        _ => format!("{value:E}")
            .split_once('E')
            .map(|(digits, power)| format!("{}E{power}", with_point(digits)))
            .unwrap_or_default(),
    }
}
