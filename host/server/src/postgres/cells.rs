//! One value in PostgreSQL's text or binary form. Its array has a type from [`super::types::sent_as`].

use bytes::BufMut;
use datafusion::arrow::array::{Array, AsArray};
use datafusion::arrow::datatypes::*;
use lakewarden_functions::scalar::postgres::print::postgres_text;

use super::types::{EPOCH_DAYS, EPOCH_MICROS, pg_type};

/// With its length before it. `None` for a value that PostgreSQL cannot hold.
pub(super) fn put(out: &mut Vec<u8>, values: &dyn Array, row: usize, is_binary: bool) -> Option<()> {
    let start = out.len();
    out.put_i32(-1);
    if values.is_valid(row) {
        if is_binary { binary(out, values, row) } else { text(out, values, row) }?;
        let length = i32::try_from(out.len() - start - 4).ok()?;
        out.get_mut(start..start + 4)?.copy_from_slice(&length.to_be_bytes());
    }
    Some(())
}

fn at<T: ArrowPrimitiveType>(values: &dyn Array, row: usize) -> T::Native {
    values.as_primitive::<T>().value(row)
}

/// Groups of four digits, after their count, the weight of the first, the sign and the scale.
fn numeric(out: &mut Vec<u8>, number: &str) {
    let unsigned = number.trim_start_matches('-');
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (before, after) = (whole.len().next_multiple_of(4), fraction.len().next_multiple_of(4));
    let group = |digits: &[u8]| digits.iter().fold(0, |group, digit| group * 10 + i16::from(digit - b'0'));
    let mut groups: Vec<_> = format!("{whole:0>before$}{fraction:0<after$}").as_bytes().chunks(4).map(group).collect();
    while groups.pop_if(|last| *last == 0).is_some() {}
    let zeros = groups.iter().take_while(|group| **group == 0).count();
    let weight = if groups.is_empty() { 0 } else { (before / 4) as i16 - 1 - zeros as i16 };
    let head = [
        (groups.len() - zeros) as i16,
        weight,
        if number.starts_with('-') { 0x4000 } else { 0 },
        fraction.len() as i16,
    ];
    head.into_iter().chain(groups.into_iter().skip(zeros)).for_each(|word| out.put_i16(word));
}

fn binary(out: &mut Vec<u8>, values: &dyn Array, row: usize) -> Option<()> {
    match values.data_type() {
        DataType::Boolean => out.put_u8(values.as_boolean().value(row).into()),
        DataType::Int16 => out.put_i16(at::<Int16Type>(values, row)),
        DataType::Int32 => out.put_i32(at::<Int32Type>(values, row)),
        DataType::Int64 => out.put_i64(at::<Int64Type>(values, row)),
        DataType::Float32 => out.put_f32(at::<Float32Type>(values, row)),
        DataType::Float64 => out.put_f64(at::<Float64Type>(values, row)),
        DataType::Decimal128(..) => numeric(out, &values.as_primitive::<Decimal128Type>().value_as_string(row)),
        DataType::Binary => out.put_slice(values.as_binary::<i32>().value(row)),
        DataType::Date32 => out.put_i32(at::<Date32Type>(values, row).checked_sub(EPOCH_DAYS)?),
        DataType::Time64(_) => out.put_i64(at::<Time64MicrosecondType>(values, row)),
        DataType::Timestamp(..) => out.put_i64(at::<TimestampMicrosecondType>(values, row).checked_sub(EPOCH_MICROS)?),
        DataType::Interval(_) => {
            let interval = at::<IntervalMonthDayNanoType>(values, row);
            out.put_i64(interval.nanoseconds / 1_000);
            out.put_i32(interval.days);
            out.put_i32(interval.months);
        }
        DataType::List(item) => {
            let items = values.as_list::<i32>().value(row);
            [u32::from(!items.is_empty()), u32::from(items.null_count() > 0), pg_type(item.data_type()).oid()]
                .into_iter()
                .for_each(|word| out.put_u32(word));
            if !items.is_empty() {
                out.put_i32(items.len().try_into().ok()?);
                out.put_i32(1);
            }
            (0..items.len()).try_for_each(|item| put(out, &items, item, true))?;
        }
        _ => text(out, values, row)?,
    }
    Some(())
}

fn text(out: &mut Vec<u8>, values: &dyn Array, row: usize) -> Option<()> {
    if let Some(texts) = values.as_string_opt::<i32>() {
        out.put_slice(texts.value(row).as_bytes());
    } else {
        let mut text = String::new();
        postgres_text(&mut text, values, row)?;
        out.put_slice(text.as_bytes());
    }
    Some(())
}
