//! Gives the keys of a JSON file their types, and reads its rows.

use super::faults::Fault;
use lakewarden_formats::parse_variants;
use lakewarden_sql::is_variant;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BinaryArray, ListArray, MapArray, StringArray, StructArray};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::datatypes::{DataType, Field, Fields};
use lakewarden_policies::{Name, Result};

use super::conform::misfit;
use super::inferred::{Columns, Inferred, is_long};
use super::json_text::{Objects, elements, members, text_of};
use super::source::{BATCH_ROWS, Chunk, MAX_CHUNK_BYTES, MAX_COLUMNS, Sink};
use super::spelling::fits_a_double;
use crate::files::options::ReadOptions;
use crate::files::source::{Progress, SourceFile};

/// What lies deeper stays text, since readers of a table's schema limit its depth.
const MAX_DEPTH: usize = 24;

/// From all rows, since any row may bring a new key. `None` if there is no row.
pub(super) fn inspect(file: &SourceFile, options: &ReadOptions) -> Result<Option<Vec<(String, Inferred)>>> {
    let (mut objects, mut columns) = (Objects::of(file, options, None)?, None::<Columns>);
    while let Some((line, object, flaw)) = objects.next()? {
        match see_object(columns.get_or_insert_default(), if flaw.is_none() { &object } else { "" }, 0) {
            Err(problem) if !options.is_lenient() => return Err(file.invalid_at(line, problem)),
            _ => {}
        }
    }
    let typed = |(name, inferred)| (name, if options.infers_types { inferred } else { Inferred::TEXT });
    Ok(columns.map(|columns| columns.into_vec().into_iter().map(typed).collect()))
}

/// Fails if the keys cannot be columns.
fn see_object(columns: &mut Columns, object: &str, depth: usize) -> Result<(), String> {
    let mut seen = Vec::new();
    for (key, value) in members(object) {
        let known = columns.len();
        let Some((position, inferred)) = columns.entry(&key).filter(|(position, _)| *position < MAX_COLUMNS) else {
            return Err(format!("a file may have at most {MAX_COLUMNS} columns."));
        };
        if position == known {
            Name::new(&key).map_err(|error| error.message)?;
        }
        see(inferred, value, depth + 1);
        seen.push((position, key));
    }
    seen.sort_unstable_by_key(|(position, _)| *position);
    let twice = seen.windows(2).find_map(|pair| match pair {
        [(left, key), (right, _)] if left == right => Some(key),
        _ => None,
    });
    twice.map_or(Ok(()), |key| Err(format!("the row has two keys named {key}. Give each its own name.")))
}

fn see(inferred: &mut Inferred, value: &str, depth: usize) {
    let first = value.bytes().next();
    match (first, &*inferred) {
        (Some(b'{'), Inferred::Null) if depth <= MAX_DEPTH => *inferred = Inferred::Struct(Columns::default()),
        (Some(b'['), Inferred::Null) if depth <= MAX_DEPTH => *inferred = Inferred::List(Box::default()),
        _ => {}
    }
    let found = match (first, &mut *inferred) {
        (Some(b'n'), _) => return,
        (Some(b'['), Inferred::List(element)) => return elements(value).for_each(|each| see(element, each, depth + 1)),
        (Some(b'{'), Inferred::Struct(columns)) => match see_object(columns, value, depth) {
            Ok(()) => return,
            Err(_) => Inferred::TEXT,
        },
        (Some(b't' | b'f'), _) => Inferred::Scalar(DataType::Boolean),
        (Some(b'-' | b'0'..=b'9'), _) => type_of_number(value),
        _ => Inferred::TEXT,
    };
    inferred.merge(found);
}

fn type_of_number(number: &str) -> Inferred {
    let digits = number.trim_start_matches('-');
    match number.parse() {
        Ok(whole) => Inferred::whole(is_long(whole)),
        Err(_) if digits.len() <= 38 && digits.bytes().all(|byte| byte.is_ascii_digit()) => {
            Inferred::Scalar(DataType::Decimal128(38, 0))
        }
        Err(_) if fits_a_double(number) && number.parse().is_ok_and(f64::is_finite) => {
            Inferred::Scalar(DataType::Float64)
        }
        Err(_) => Inferred::TEXT,
    }
}

/// `wanted` holds each key, with the type to read it as.
pub(super) fn read(
    file: &SourceFile,
    options: &ReadOptions,
    wanted: &[Field],
    progress: Option<Progress>,
    sink: Sink,
) -> Result<()> {
    let (mut objects, wanted) = (Objects::of(file, options, progress)?, Fields::from(wanted.to_vec()));
    loop {
        let (mut lines, mut rows, mut faults, mut bytes) = (Vec::new(), Vec::new(), Vec::new(), 0);
        while rows.len() < BATCH_ROWS
            && bytes < MAX_CHUNK_BYTES
            && let Some((line, text, flaw)) = objects.next()?
        {
            let has_places = || values_by_key(&[Some(&text)], &wanted).is_some();
            let twice = || file.invalid_at(line, "the row has a key twice. Give each its own name.");
            let flaw = flaw.or_else(|| (options.is_lenient() && !has_places()).then(twice));
            bytes += text.len();
            lines.push(line);
            match flaw {
                Some(error) => {
                    faults.push(Fault { row: rows.len(), column: None, text, error });
                    rows.push(None);
                }
                None => rows.push(Some(text)),
            }
        }
        let texts: Vec<_> = rows.iter().map(Option::as_deref).collect();
        let values =
            values_by_key(&texts, &wanted).ok_or_else(|| file.invalid("the file changed while it was read."))?;
        let column = |(field, mut values): (&Arc<Field>, Vec<Option<&str>>)| {
            if let Some(column) = column_of(&values, field.data_type()) {
                return Ok(column);
            }
            for ((row, value), line) in values.iter_mut().enumerate().zip(&lines) {
                if let Some(text) = value.take_if(|text| column_of(&[Some(text)], field.data_type()).is_none()) {
                    let error = file.invalid_at(*line, misfit(text, field));
                    if !options.is_lenient() {
                        return Err(error);
                    }
                    faults.push(Fault { row, column: Some(field.name().clone()), text: text.to_owned(), error });
                }
            }
            column_of(&values, field.data_type()).ok_or_else(|| file.invalid(misfit("", field)))
        };
        let columns = wanted.iter().zip(values).map(column).collect::<Result<_>>()?;
        let objects = if options.is_lenient() { rows } else { Vec::new() };
        if lines.is_empty() || !sink(Chunk { columns, lines, faults, objects })? {
            return Ok(());
        }
    }
}

/// A key's value as the row has it, which for a number is without quotes.
pub(super) fn as_written<'a>(object: &'a str, key: &str) -> Option<&'a str> {
    members(object).find(|(own, _)| own.to_lowercase() == key.to_lowercase()).map(|(_, value)| value)
}

fn present(value: &str) -> Option<&str> {
    (value != "null").then_some(value)
}

/// For each field, its value in each object. `None` if a key has no field of its own.
fn values_by_key<'a>(objects: &[Option<&'a str>], fields: &Fields) -> Option<Vec<Vec<Option<&'a str>>>> {
    let (names, mut columns) = (Columns::named_as(fields), vec![vec![None; objects.len()]; fields.len()]);
    for (row, object) in objects.iter().enumerate() {
        for (key, value) in members(object.unwrap_or_default()) {
            let slot = columns.get_mut(names.position(&key)?)?.get_mut(row).filter(|slot| slot.is_none())?;
            *slot = present(value);
        }
    }
    Some(columns)
}

/// In the shape of `wanted`, with text for its scalars, which are cast later. `None` if a value has another shape.
fn column_of(values: &[Option<&str>], wanted: &DataType) -> Option<ArrayRef> {
    let given = || values.iter().flatten();
    let nulls = || Some(values.iter().map(Option::is_some).collect::<NullBuffer>());
    let all_start_with = |mark: char| given().all(|value| value.starts_with(mark));
    let field_for = |name: &str, column: &ArrayRef| Field::new(name, column.data_type().clone(), true);
    let as_struct = |fields: &Fields, columns: Vec<Vec<Option<&str>>>, nulls: Option<NullBuffer>| {
        let columns = fields.iter().zip(columns).map(|(field, values)| column_of(&values, field.data_type()));
        let columns: Vec<_> = columns.collect::<Option<_>>()?;
        let fields = fields
            .iter()
            .zip(&columns)
            .map(|(field, column)| field_for(field.name(), column).with_nullable(field.is_nullable()));
        let fields: Fields = fields.collect();
        StructArray::try_new(fields, columns, nulls).ok()
    };
    let parts = || values.iter().map(|value| elements(value.unwrap_or_default()).map(present).collect::<Vec<_>>());
    Some(match wanted {
        _ if is_variant(wanted) => parse_variants(values).ok()?,
        DataType::Struct(fields) if all_start_with('{') => {
            Arc::new(as_struct(fields, values_by_key(values, fields)?, nulls())?)
        }
        DataType::List(element) if all_start_with('[') => {
            let lists: Vec<_> = parts().collect();
            let (offsets, column) = (
                OffsetBuffer::from_lengths(lists.iter().map(Vec::len)),
                column_of(&lists.concat(), element.data_type())?,
            );
            Arc::new(ListArray::try_new(field_for(element.name(), &column).into(), offsets, column, nulls()).ok()?)
        }
        DataType::Map(entries, _) if all_start_with('{') => {
            let DataType::Struct(pair) = entries.data_type() else { return None };
            let maps: Vec<_> = parts().collect();
            let side = |first: usize| maps.iter().flatten().skip(first).step_by(2).copied().collect::<Vec<_>>();
            let pairs = as_struct(pair, vec![side(0), side(1)], None)?;
            let entries = Field::new_struct(entries.name(), pairs.fields().clone(), false);
            let offsets = OffsetBuffer::from_lengths(maps.iter().map(|parts| parts.len() / 2));
            Arc::new(MapArray::try_new(entries.into(), offsets, pairs, nulls(), false).ok()?)
        }
        nested if nested.is_nested() => return None,
        DataType::Binary => {
            let bytes = values.iter().map(|value| value.map(|json| hex::decode(text_of(json).as_bytes())).transpose());
            Arc::new(bytes.collect::<Result<BinaryArray, _>>().ok()?)
        }
        _ => Arc::new(values.iter().map(|value| value.map(text_of)).collect::<StringArray>()),
    })
}
