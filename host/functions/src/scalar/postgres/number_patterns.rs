//! `to_char` of a number, with the patterns `9`, `0`, `.`, `,`, `D`, `G` and `FM`.

use datafusion::arrow::array::Array;
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float64Type, i256};
use datafusion::common::{Result, exec_datafusion_err, exec_err};

use super::at;
use super::numbers::rescale;

const MAX_PATTERN_BYTES: usize = 200;

/// Whether it is negative, and its digits with `places` of them after the point.
fn digits(values: &dyn Array, row: usize, places: usize) -> Option<(bool, String)> {
    let text = match values.data_type() {
        DataType::Decimal128(_, scale) => {
            let value = i256::from_i128(at::<Decimal128Type>(values, row));
            rescale(value, i32::try_from(places).ok()? - i32::from(*scale))?.to_string()
        }
        // PostgreSQL leaves out a double's digits after the 15th.
        _ => {
            let number = at::<Float64Type>(values, row);
            let fits = number.is_finite() && format!("{:.0}", number.abs()).len() + places <= 15;
            fits.then(|| format!("{number:.places$}").replace('.', ""))?
        }
    };
    Some((text.starts_with('-'), format!("{:0>1$}", text.trim_start_matches('-'), places + 1)))
}

pub(super) fn format(values: &dyn Array, row: usize, written: &str) -> Result<String> {
    let pattern = written.to_ascii_uppercase().replace('D', ".").replace('G', ",");
    let (is_padded, pattern) = pattern.strip_prefix("FM").map_or((true, pattern.as_str()), |rest| (false, rest));
    let (before, after) = pattern.split_once('.').unwrap_or((pattern, ""));
    let is_digit = |c: char| c == '9' || c == '0';
    if pattern.len() > MAX_PATTERN_BYTES
        || !before.starts_with(is_digit)
        || !before.ends_with(is_digit)
        || !before.chars().all(|c| is_digit(c) || c == ',')
        || !after.chars().all(is_digit)
        || pattern.ends_with('.')
    {
        return exec_err!("The pattern '{written}' is not supported. For a number, write one such as 'FM9,990.00'.");
    }
    let room = before.matches(is_digit).count();
    let (is_negative, digits) = digits(values, row, after.len())
        .filter(|(_, digits)| digits.len() <= room + after.len())
        .ok_or_else(|| exec_datafusion_err!("A number does not fit the pattern '{written}'."))?;
    let (whole, fraction) = digits.split_at(digits.len() - after.len());
    let kept = if is_padded { after.len() } else { fraction.trim_end_matches('0').len() };
    let fraction = fraction.get(..kept.max(after.trim_end_matches('9').len())).unwrap_or_default();
    // A zero before a fraction shows only where the pattern has a 0.
    let whole = if whole == "0" && !fraction.is_empty() { "" } else { whole };
    let (padded, mut shown) = (format!("{whole:>room$}"), String::new());
    let mut digits = padded.chars();
    for mark in before.chars() {
        match if mark == ',' { mark } else { digits.next().unwrap_or(' ') } {
            ' ' | ',' if shown.is_empty() && mark != '0' => {}
            ' ' => shown.push('0'),
            other => shown.push(other),
        }
    }
    let (sign, point) = (if is_negative { "-" } else { "" }, if after.is_empty() { "" } else { "." });
    let number = format!("{sign}{shown}{point}{fraction}");
    Ok(if is_padded { " ".repeat((pattern.len() + 1).saturating_sub(number.len())) + &number } else { number })
}
