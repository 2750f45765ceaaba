//! Parameters, from PostgreSQL's text and binary forms to Arrow. Each becomes plain text first.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use chrono::{DateTime, NaiveDate};
use datafusion::arrow::array::{ArrayRef, BinaryArray, ListArray, NullArray, StringArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field};
use lakewarden_engine::Parameter;
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::scalar::postgres::casts::postgres_cast;
use lakewarden_policies::ErrorClass;
use pgwire::api::Type;
use pgwire::messages::extendedquery::Bind;

use super::types::{EPOCH_DAYS, EPOCH_MICROS, arrow_type, item_type};
use super::wire::{Fault, Outcome};

type Failure = Box<dyn std::error::Error + Send + Sync>;

const OUT_OF_RANGE: &str = "it is out of range";

/// What a statement is described with, before it has values.
pub(super) fn null_of(of: &Type) -> Parameter {
    Parameter::null(&arrow_type(if *of == Type::INT2 { &Type::INT4 } else { of }))
}

const MAX_ITEMS: usize = Parameter::MAX_ITEMS;

fn numeric_text(bytes: &[u8]) -> Result<String, Failure> {
    let words: Vec<_> = bytes.as_chunks().0.iter().map(|pair| i16::from_be_bytes(*pair)).collect();
    let [_, weight @ -10..=10, sign @ (0 | 0x4000), scale @ 0..=38, groups @ ..] = words.as_slice() else {
        return Err("it has over 38 digits, or is no number".into());
    };
    let group = |power: i16| {
        format!("{:04}", usize::try_from(weight - power).ok().and_then(|position| groups.get(position)).unwrap_or(&0))
    };
    let (whole, mut fraction): (String, String) =
        ((0..=10).rev().map(group).collect(), (-10..0).rev().map(group).collect());
    fraction.truncate(scale.unsigned_abs().into());
    Ok(format!("{}{whole}.{fraction}", if *sign == 0 { "" } else { "-" }))
}

fn from_binary(mut bytes: &[u8], of: &Type) -> Result<String, Failure> {
    Ok(match *of {
        Type::BOOL => (u8::from_be_bytes(bytes.try_into()?) != 0).to_string(),
        Type::INT2 => i16::from_be_bytes(bytes.try_into()?).to_string(),
        Type::INT4 => i32::from_be_bytes(bytes.try_into()?).to_string(),
        Type::INT8 => i64::from_be_bytes(bytes.try_into()?).to_string(),
        Type::OID => u32::from_be_bytes(bytes.try_into()?).to_string(),
        Type::FLOAT4 => format!("{:?}", f32::from_be_bytes(bytes.try_into()?)),
        Type::FLOAT8 => format!("{:?}", f64::from_be_bytes(bytes.try_into()?)),
        Type::NUMERIC => numeric_text(bytes)?,
        Type::BYTEA => format!(r"\x{}", hex::encode(bytes)),
        Type::UUID => hex::encode(bytes),
        Type::DATE => NaiveDate::from_epoch_days(i32::from_be_bytes(bytes.try_into()?).saturating_add(EPOCH_DAYS))
            .ok_or(OUT_OF_RANGE)?
            .to_string(),
        Type::TIME => DateTime::from_timestamp_micros(i64::from_be_bytes(bytes.try_into()?))
            .ok_or(OUT_OF_RANGE)?
            .time()
            .to_string(),
        Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            DateTime::from_timestamp_micros(i64::from_be_bytes(bytes.try_into()?).saturating_add(EPOCH_MICROS))
                .ok_or(OUT_OF_RANGE)?
                .naive_utc()
                .to_string()
        }
        Type::INTERVAL => format!(
            "{} microseconds {} days {} months",
            bytes.try_get_i64()?,
            bytes.try_get_i32()?,
            bytes.try_get_i32()?
        ),
        Type::TEXT | Type::VARCHAR | Type::BPCHAR | Type::NAME | Type::UNKNOWN | Type::JSON => {
            str::from_utf8(bytes)?.to_owned()
        }
        _ => return Err("that type can be sent only as text".into()),
    })
}

fn binary_items(mut bytes: &[u8], item: &Type) -> Result<Vec<Option<String>>, Failure> {
    let count = match (bytes.try_get_i32()?, bytes.try_get_i64()?) {
        (0, _) => 0,
        (1, _) => (bytes.try_get_u32()?, bytes.try_get_i32()?).0,
        _ => return Err("it has more than one dimension".into()),
    };
    let mut next = || {
        let Ok(length) = usize::try_from(bytes.try_get_i32()?) else { return Ok(None) };
        from_binary(bytes.split_off(..length).ok_or("it is cut short")?, item).map(Some)
    };
    (0..count).take(MAX_ITEMS + 1).map(|_| next()).collect()
}

/// As in `{a,"b \"c\"",NULL}`.
pub(super) fn text_items(text: &str) -> Result<Vec<Option<String>>, Failure> {
    let inside = text.trim().strip_prefix('{').and_then(|text| text.strip_suffix('}')).ok_or("write it as {a,b}")?;
    let (mut items, mut item, mut is_quoted, mut was_quoted) = (Vec::new(), String::new(), false, false);
    let mut chars = inside.chars().chain((!inside.trim().is_empty()).then_some(','));
    while let Some(c) = chars.next().filter(|_| items.len() <= MAX_ITEMS) {
        match c {
            '\\' => item.extend(chars.next()),
            '"' => (is_quoted, was_quoted) = (!is_quoted, true),
            _ if is_quoted => item.push(c),
            '{' | '}' => return Err("it has more than one dimension".into()),
            ',' => items.push(match (std::mem::take(&mut item), std::mem::take(&mut was_quoted)) {
                (item, true) => Some(item),
                (item, false) => Some(item.trim().to_owned()).filter(|item| !item.eq_ignore_ascii_case("null")),
            }),
            _ if c.is_whitespace() && (item.is_empty() || was_quoted) => {}
            _ => item.push(c),
        }
    }
    if is_quoted || !item.is_empty() { Err("a quote is not closed".into()) } else { Ok(items) }
}

/// Its sign, and its digits before and after the point.
pub(super) fn decimal_parts(number: &str) -> Result<(&str, String, String), Failure> {
    let (mantissa, exponent) = number.trim().split_once(['e', 'E']).unwrap_or((number.trim(), "0"));
    let (unsigned, exponent) = (mantissa.trim_start_matches(['+', '-']), isize::from(exponent.parse::<i8>()?));
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (left, right) = ((-exponent).max(0).unsigned_abs(), exponent.max(0).unsigned_abs());
    let digits = format!("{}{whole}{fraction:0<right$}", "0".repeat(left));
    let (whole, fraction) =
        digits.split_at_checked(whole.len() + right).filter(|_| !unsigned.is_empty()).ok_or("it is no number")?;
    Ok((
        if mantissa.starts_with('-') { "-" } else { "" },
        whole.trim_start_matches('0').to_owned(),
        fraction.to_owned(),
    ))
}

/// Arrow reads every part of an interval but one such as `-1:02:03`.
fn interval_text(text: &str) -> String {
    let part = |part: &str| {
        let sign = if part.starts_with('-') { "-" } else { "" };
        let counts = part.trim_start_matches(['+', '-']).split(':').zip(["hours", "minutes", "seconds"]);
        if part.contains(':') {
            counts.map(|(count, unit)| format!("{sign}{count} {unit} ")).collect()
        } else {
            format!("{part} ")
        }
    };
    text.split_whitespace().map(part).collect::<String>().trim_end().to_owned()
}

fn typed(texts: Vec<Option<String>>, of: &Type) -> Result<ArrayRef, Failure> {
    let each = |change: &mut dyn FnMut(&str) -> Result<String, Failure>| {
        texts.iter().map(|text| text.as_deref().map(&mut *change).transpose()).collect::<Result<StringArray, _>>()
    };
    let (mut wanted, mut most) = (arrow_type(of), (0, 0));
    let texts = match *of {
        Type::BYTEA => {
            let bytes = |text: &str| Ok(hex::decode(text.strip_prefix(r"\x").ok_or(r"write it as \x00ff")?)?);
            let bytes = texts.iter().map(|text| text.as_deref().map(bytes).transpose());
            return Ok(Arc::new(bytes.collect::<Result<BinaryArray, Failure>>()?));
        }
        Type::NUMERIC => {
            let texts = each(&mut |number| {
                let (sign, whole, fraction) = decimal_parts(number)?;
                most = (whole.len().max(most.0), fraction.len().max(most.1));
                Ok(format!("{sign}0{whole}.{fraction}0"))
            })?;
            wanted = DataType::Decimal128((most.0 + most.1).clamp(1, 39) as u8, most.1.min(39) as i8);
            texts
        }
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => {
            let texts: ArrayRef = Arc::new(StringArray::from(texts));
            return postgres_cast(&texts, &wanted).map_err(|error| explain_error(error).message.into());
        }
        Type::INTERVAL => each(&mut |text| Ok(interval_text(text)))?,
        Type::UUID => each(&mut |text| Ok(uuid::Uuid::try_parse(text)?.to_string()))?,
        _ => StringArray::from(texts),
    };
    Ok(cast_with_options(&texts, &wanted, &CastOptions { safe: false, ..CastOptions::default() })?)
}

fn value(bytes: &[u8], is_binary: bool, of: &Type) -> Result<ArrayRef, Failure> {
    let Some(item) = item_type(of) else {
        return typed(
            vec![Some(if is_binary { from_binary(bytes, of)? } else { str::from_utf8(bytes)?.to_owned() })],
            of,
        );
    };
    let items =
        typed(if is_binary { binary_items(bytes, &item)? } else { text_items(str::from_utf8(bytes)?)? }, &item)?;
    if items.len() > MAX_ITEMS {
        return Err(format!("it has over {MAX_ITEMS} items").into());
    }
    let field = Field::new_list_field(items.data_type().clone(), true);
    Ok(Arc::new(ListArray::try_new(field.into(), OffsetBuffer::from_lengths([items.len()]), items, None)?))
}

pub(super) fn parameters(bind: &Bind, types: &[Type]) -> Outcome<Vec<ArrayRef>> {
    let formats = &bind.parameter_format_codes;
    if bind.parameters.len() != types.len() || ![0, 1, types.len()].contains(&formats.len()) {
        return Err(Fault::Statement(
            "08P01",
            format!("The statement takes {} parameter(s), each in one format.", types.len()),
        ));
    }
    let read = |(position, (bytes, of)): (usize, (&Option<Bytes>, &Type))| match bytes {
        None => Ok(Arc::new(NullArray::new(1)) as ArrayRef),
        Some(bytes) => value(bytes, formats.get(position).or(formats.first()) == Some(&1), of).map_err(|cause| {
            Fault::Statement(
                "22P02",
                ErrorClass::InvalidArgument.error(format_args!("${} is no {of}: {cause}", position + 1)).to_string(),
            )
        }),
    };
    bind.parameters.iter().zip(types).enumerate().map(read).collect()
}
