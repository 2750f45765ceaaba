//! Values as SQL, for parameters and variables.

use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::{DataType, IntervalMonthDayNanoType, IntervalUnit};
use datafusion::arrow::util::display::array_value_to_string;
use lakewarden_functions::budget;
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::quote_string;
use lakewarden_policies::{Error, ErrorClass, Result, bail};
use lakewarden_sql::{MAX_BOUND_BYTES, is_variant, sql_type};

/// In one list.
pub const MAX_ITEMS: usize = 100_000;

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorClass::InvalidArgument.error(problem)
}

/// A list of NULLs, or of one value again and again, takes almost no bytes to send.
fn joined(items: impl Iterator<Item = Result<String>>) -> Result<String> {
    let mut all = String::new();
    for (position, item) in items.enumerate() {
        all.extend([if position == 0 { "" } else { ", " }, &item?]);
        if position >= MAX_ITEMS || all.len() > MAX_BOUND_BYTES {
            bail!(LimitExceeded, "A list may have at most {MAX_ITEMS} items, of {} MiB in all.", MAX_BOUND_BYTES >> 20);
        }
    }
    budget::check().map(|()| all).map_err(explain_error)
}

/// One value as SQL. Text stays text, whatever it holds.
pub fn literal(values: &dyn Array, row: usize) -> Result<String> {
    use DataType::*;
    let (text, name) = (|| array_value_to_string(values, row).map_err(invalid), sql_type(values.data_type()));
    Ok(match values.data_type() {
        Null => "NULL".to_owned(),
        Dictionary(_, plain) => literal(&cast(&values.slice(row, 1), plain).map_err(invalid)?, 0)?,
        _ if values.is_null(row) => "NULL".to_owned(),
        Utf8 | LargeUtf8 | Utf8View => quote_string(&text()?),
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => format!("X'{}'", text()?),
        Boolean | Int8 | Int16 | Int32 | UInt8 | UInt16 => format!("({})", text()?),
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            let list = cast(&values.slice(row, 1), &List(item.clone())).map_err(invalid)?;
            let items = list.as_list::<i32>().value(0);
            format!("CAST(array({}) AS {name})", joined((0..items.len()).map(|row| literal(&items, row)))?)
        }
        Map(..) => {
            let entries = values.as_map().value(row);
            let cells = (0..entries.len()).flat_map(|row| entries.columns().iter().map(move |part| literal(part, row)));
            format!("CAST(map({}) AS {name})", joined(cells)?)
        }
        Struct(fields) if !is_variant(values.data_type()) => {
            let named = fields.iter().zip(values.as_struct().columns());
            let cells =
                named.map(|(field, part)| Ok(format!("{}, {}", quote_string(field.name()), literal(part, row)?)));
            format!("named_struct({})", joined(cells)?)
        }
        Interval(_) | Duration(_) => {
            let interval = cast(&values.slice(row, 1), &Interval(IntervalUnit::MonthDayNano)).map_err(invalid)?;
            let Some(parts) = interval.as_primitive::<IntervalMonthDayNanoType>().iter().next().flatten() else {
                bail!(InvalidArgument, "The interval is too long.")
            };
            format!("INTERVAL '{} months {} days {} microseconds'", parts.months, parts.days, parts.nanoseconds / 1_000)
        }
        simple if simple.is_numeric() || matches!(simple, Date32 | Date64 | Timestamp(..) | Time32(_) | Time64(_)) => {
            format!("CAST({} AS {name})", quote_string(&text()?))
        }
        _ => bail!(UnsupportedStatement, "A parameter or variable cannot have the type {name}."),
    })
}
