//! `format_number`, with a number of places or one of Java's patterns such as `#,##0.00`. It rounds half to even.

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, i256};
use datafusion::common::{Result, not_impl_err, plan_err};
use lakewarden_functions::casts::show::java_float;
use lakewarden_functions::decimal::Rounding;
use lakewarden_functions::scalar::cells::int_at;
use lakewarden_functions::scalar::native::{Native, argument, each_row, text_at};
use lakewarden_functions::scalar::parameters::Parameter;

use crate::options::string;
use crate::value::{Value, plain_decimal};

/// Java shows no more of a double.
const MAX_PLACES: usize = 340;

pub(crate) const ALL: &[&Native] = &[&Native::nullable("format_number", operands, string, format_number)];

fn operands(types: &[DataType]) -> Result<Vec<DataType>> {
    let [number, format] = types else { return plan_err!("Expected a number, and its places or a pattern.") };
    let number =
        if number.is_integer() || number.is_decimal() { number.clone() } else { Parameter::Double.accept(number)? };
    Ok(vec![number, if format.is_string() { DataType::Utf8 } else { Parameter::OnlyInt.accept(format)? }])
}

#[derive(Default)]
struct Pattern<'a> {
    prefix: &'a str,
    suffix: &'a str,
    /// The digits between two commas, or 0 for none.
    group: usize,
    min_digits: usize,
    min_places: usize,
    max_places: usize,
}

impl<'a> Pattern<'a> {
    fn with_places(places: usize) -> Self {
        Self {
            group: 3,
            min_digits: 1,
            min_places: places.min(MAX_PLACES),
            max_places: places.min(MAX_PLACES),
            ..Self::default()
        }
    }

    fn new(text: &'a str) -> Result<Self> {
        if text.is_empty() {
            return Ok(Self::with_places(0));
        }
        let is_digit = |c| "#0,.".contains(c);
        let (prefix, rest) = text.split_at(text.find(is_digit).unwrap_or(0));
        let (number, suffix) = rest.split_at(rest.find(|c| !is_digit(c)).unwrap_or(rest.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, "#"));
        let max_places = if number.contains('.') { fraction.len() } else { 0 };
        let is_ordered =
            !whole.replace(',', "").contains("0#") && fraction.trim_start_matches('0').chars().all(|c| c == '#');
        let has_marks = [prefix, suffix].concat().contains(|c| is_digit(c) || "E%‰;'¤-".contains(c));
        if whole.is_empty()
            || whole.ends_with(',')
            || fraction.is_empty()
            || !is_ordered
            || has_marks
            || max_places > MAX_PLACES
        {
            return not_impl_err!("The pattern {text} is not supported. One that is: $#,##0.00");
        }
        let (zeros, min_places) = (whole.matches('0').count(), fraction.matches('0').count());
        // With a point and no zero, Java reads the digit before the point as one.
        let min_digits = if max_places > 0 && zeros + min_places == 0 { 1 } else { zeros };
        let group = whole.rsplit_once(',').map_or(0, |(_, last)| last.len());
        Ok(Self { prefix, suffix, group, min_digits, min_places, max_places })
    }

    fn print(&self, number: &Value) -> Result<String> {
        let places = self.max_places;
        let (is_negative, unsigned) = match *number {
            Value::Double(number) if number.is_nan() => return Ok(java_float(number)),
            Value::Double(number) if number.is_infinite() => {
                return Ok(if number < 0.0 { "-∞" } else { "∞" }.to_owned());
            }
            Value::Double(number) => {
                let shortest = number.abs().to_string();
                let fits = shortest.split_once('.').is_none_or(|(_, fraction)| fraction.len() <= places);
                (number.is_sign_negative(), if fits { shortest } else { format!("{:.places$}", number.abs()) })
            }
            Value::Decimal(digits, scale) => {
                let kept = i8::try_from(places).unwrap_or(i8::MAX).min(scale);
                let rounded = Rounding::HalfEven.without_digits(i256::from_i128(digits.abs()), (scale - kept).into());
                (digits < 0, plain_decimal(rounded.and_then(i256::to_i128).unwrap_or_default(), kept))
            }
            Value::Int(number) => (number < 0, number.unsigned_abs().to_string()),
            _ => return plan_err!("Expected a number."),
        };
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((&unsigned, ""));
        let fraction = format!("{:0<1$}", fraction.trim_end_matches('0'), self.min_places);
        let whole = format!(
            "{:0>1$}",
            whole.trim_start_matches('0'),
            self.min_digits.max(fraction.is_empty().into()).min(MAX_PLACES)
        );
        let mut out = format!("{}{}", if is_negative { "-" } else { "" }, self.prefix);
        for (position, digit) in whole.chars().enumerate() {
            out.extend((position > 0 && (whole.len() - position).is_multiple_of(self.group)).then_some(','));
            out.push(digit);
        }
        Ok(format!("{out}{}{fraction}{}", if fraction.is_empty() { "" } else { "." }, self.suffix))
    }
}

fn format_number(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<StringArray, _>(arguments, |row| {
        let pattern = match argument(arguments, 1)?.data_type() {
            DataType::Utf8 => Some(Pattern::new(text_at(arguments, 1, row)?)?),
            _ => usize::try_from(int_at(arguments, 1, row)?).ok().map(Pattern::with_places),
        };
        pattern.map(|pattern| pattern.print(&Value::at(argument(arguments, 0)?, row)?)).transpose()
    })
}
