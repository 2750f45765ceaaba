//! One record of CSV in a string.

use datafusion::arrow::array::ArrayRef;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_err, plan_err};
use lakewarden_functions::nested::parts;
use lakewarden_functions::scalar::native::{Native, argument, text_at};

use crate::options::{Options, malformed, schema, texts, value_and_texts};
use crate::shape::{FOR_TEXT, Shape};
use crate::value::{Value, each_value};

pub(crate) const OPTIONS: &[&str] = &["sep", "delimiter", "quote", "escape", "nullValue", "mode"];

pub(crate) const ALL: &[&Native] = &[
    &Native::shaped("from_csv", texts, |types, constants| flat(&schema(types, constants)?), from_csv),
    &Native::strict("to_csv", value_and_texts, |types| flat(argument(types, 0)?).map(|_| DataType::Utf8), to_csv),
];

fn flat(record: &DataType) -> Result<DataType> {
    match record {
        DataType::Struct(fields) if fields.iter().all(|field| !field.data_type().is_nested()) => Ok(record.clone()),
        _ => plan_err!("A record of CSV is a struct with no array, map or struct in it."),
    }
}

/// The separator, the quote and the escape.
fn marks(options: &Options) -> Result<[u8; 3]> {
    let mark = |given: Option<&str>, usual| match given.map(str::as_bytes) {
        None => Ok(usual),
        Some(b"\\t") => Ok(b'\t'),
        Some([mark]) => Ok(*mark),
        Some(_) => plan_err!("A separator, quote or escape is one ASCII character."),
    };
    let separator = options.text("sep").or(options.text("delimiter"));
    Ok([mark(separator, b',')?, mark(options.text("quote"), b'"')?, mark(options.text("escape"), b'\\')?])
}

fn cells(text: &str, [separator, quote, escape]: [u8; 3]) -> Result<Vec<String>> {
    let mut builder = ::csv::ReaderBuilder::new();
    builder.has_headers(false).delimiter(separator).quote(quote).buffer_capacity(text.len().max(1));
    // A line break belongs to its cell, since there is one record.
    builder.escape(Some(escape).filter(|escape| *escape != quote)).terminator(::csv::Terminator::Any(0xff));
    let mut read = |doubles: bool| {
        builder.double_quote(doubles).from_reader(text.as_bytes()).into_records().next().and_then(Result::ok)
    };
    let record = read(true);
    // Spark would keep such a cell's quotes, and end it at the next separator.
    if escape != quote && read(false) != record {
        return exec_err!("A cell has a doubled quote. Add the option map('escape', '\"').");
    }
    Ok(record.iter().flatten().map(str::to_owned).collect())
}

fn from_csv(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let options = Options::among(arguments, 2, OPTIONS)?.for_reading()?;
    let (marks, fails_fast, null) =
        (marks(&options)?, options.fails_fast()?, options.text("nullValue").unwrap_or_default());
    each_value(arguments, 1, to, |row| {
        let cells = cells(text_at(arguments, 0, row)?, marks)?;
        let values = cells.iter().zip(parts(to)).map(|(cell, field)| match cell.as_str() {
            cell if cell.is_empty() || cell == null => Some(Value::Null),
            cell => options.read_value(cell, field.data_type()),
        });
        let values: Vec<_> = values.collect();
        if fails_fast && (cells.len() != parts(to).len() || values.contains(&None)) {
            return malformed("CSV");
        }
        Ok(Value::Struct(values.into_iter().map(|value| (String::new(), value.unwrap_or_default())).collect()))
    })
}

fn to_csv(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let options = Options::among(arguments, 1, &["sep", "delimiter", "quote", "escape", "nullValue"])?;
    let [separator, quote, escape] = marks(&options)?.map(char::from);
    let cell = |(position, (_, value)): (usize, &(String, Value))| {
        if *value == Value::Null {
            return Ok(options.text("nullValue").unwrap_or_default().to_owned());
        }
        let text = options.write_value(value)?;
        let text = text.trim_matches(|c| c <= ' ');
        if !text.is_empty()
            && (position > 0 || !text.starts_with('#'))
            && !text.contains([separator, quote, '\n', '\r'])
        {
            return Ok(text.to_owned());
        }
        let escaped = text.chars().flat_map(|c| [(c == quote || c == escape).then_some(escape), Some(c)]).flatten();
        Ok(format!("{quote}{}{quote}", escaped.collect::<String>()))
    };
    each_value(arguments, 1, &DataType::Utf8, |row| {
        let Value::Struct(fields) = Value::at(argument(arguments, 0)?, row)? else { return Ok(Value::Null) };
        Ok(Value::Text(fields.iter().enumerate().map(cell).collect::<Result<Vec<_>>>()?.join(&separator.to_string())))
    })
}

pub(crate) fn schema_of(sample: &str, options: &Options) -> Result<String> {
    let integers = [(DataType::Int32, "INT"), (DataType::Int64, "BIGINT")];
    let fields = cells(sample, marks(options)?)?.into_iter().enumerate().map(|(position, cell)| {
        let shape = if Some(&*cell) == options.text("nullValue") {
            Shape::Void
        } else {
            Shape::of_text(&cell, &integers, options)
        };
        format!("_c{position}: {}", shape.spelled(&FOR_TEXT))
    });
    Ok(format!("STRUCT<{}>", fields.collect::<Vec<_>>().join(", ")))
}
