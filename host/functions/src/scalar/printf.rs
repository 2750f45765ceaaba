//! `format_string`, by the rules of Java's `Formatter`.

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StringArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type, Float32Type, Float64Type, Int64Type};
use datafusion::common::{Result, exec_datafusion_err, plan_err};
use lakewarden_sql::sql_type;

use super::cells::{is_absent, value_at};
use super::native::{Native, argument, convert, each_row, text_at};
use super::parameters::Parameter;
use crate::casts::show::java_float;

pub(super) const ALL: &[&Native] = &[
    &Native::strict("format_string", printable, |_| Ok(DataType::Utf8), format_string),
    &Native::strict("printf", printable, |_| Ok(DataType::Utf8), format_string),
];

fn printable(types: &[DataType]) -> Result<Vec<DataType>> {
    let values = types.iter().skip(1).map(|given| match given {
        text if text.is_string() => Ok(DataType::Utf8),
        DataType::Null | DataType::Boolean | DataType::Date32 | DataType::Timestamp(..) => Ok(given.clone()),
        DataType::Float32 | DataType::Float64 | DataType::Decimal128(..) => Ok(given.clone()),
        integer if integer.is_integer() => Ok(given.clone()),
        other => plan_err!("A value of type {} cannot be formatted. Cast it to a string.", sql_type(other)),
    });
    std::iter::once(Parameter::Text.accept(argument(types, 0)?)).chain(values).collect()
}

enum Value {
    Null,
    Boolean(bool),
    /// With its number of bits.
    Integer(i64, usize),
    /// With its text, which a FLOAT has fewer digits in.
    Float(f64, String),
    Text(String),
}

/// Spark hands Java a date as its days, a timestamp as its microseconds, and a decimal as an object that only `%s` takes.
fn value(values: &ArrayRef, row: usize) -> Result<Value> {
    let cell = [values.slice(row, 1)];
    Ok(match values.data_type() {
        _ if is_absent(values, row) => Value::Null,
        DataType::Boolean => Value::Boolean(values.as_boolean_opt().is_some_and(|values| values.value(row))),
        DataType::Utf8 => Value::Text(text_at(&cell, 0, 0)?.to_owned()),
        DataType::Float32 => value_at::<Float32Type>(&cell, 0, 0).map(|x| Value::Float(x.into(), java_float(x)))?,
        DataType::Float64 => value_at::<Float64Type>(&cell, 0, 0).map(|x| Value::Float(x, java_float(x)))?,
        DataType::Decimal128(_, scale) => {
            Value::Text(big_decimal(value_at::<Decimal128Type>(&cell, 0, 0)?, scale.unsigned_abs().into()))
        }
        other => {
            let number = value_at::<Int64Type>(&[convert(argument(&cell, 0)?, &DataType::Int64)?], 0, 0)?;
            Value::Integer(number, other.primitive_width().unwrap_or(8) * 8)
        }
    })
}

/// As Java's `BigDecimal` prints itself: with an exponent if it is small.
fn big_decimal(unscaled: i128, scale: usize) -> String {
    let (sign, digits) = (if unscaled < 0 { "-" } else { "" }, unscaled.unsigned_abs().to_string());
    match (scale + 1).checked_sub(digits.len()) {
        Some(power @ 7..) => format!("{sign}{}E-{power}", with_point(&digits, digits.len() - 1)),
        _ => format!("{sign}{}", with_point(&digits, scale)),
    }
}

fn format_string(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<StringArray, _>(arguments.get(..1).unwrap_or_default(), |row| {
        let pattern = text_at(arguments, 0, row)?;
        let values = arguments.iter().skip(1).map(|values| value(values, row)).collect::<Result<Vec<_>>>()?;
        let refused = || exec_datafusion_err!("The format {pattern} is not supported, or does not fit its arguments.");
        fill(pattern, &values).map(Some).ok_or_else(refused)
    })
}

fn fill(mut pattern: &str, values: &[Value]) -> Option<String> {
    let (mut out, mut unnumbered, mut previous) = (String::new(), values.iter(), None);
    while let Some((plain, rest)) = pattern.split_once('%') {
        let specifier;
        (specifier, pattern) = Specifier::parse(rest)?;
        let text = match specifier.conversion {
            '%' => specifier.allows("-", false).then(|| "%".to_owned())?,
            'n' => (specifier.allows("", false) && specifier.width == 0).then(|| "\n".to_owned())?,
            _ => {
                previous = match specifier.position {
                    _ if specifier.has('<') => previous,
                    Some(position) => values.get(position.checked_sub(1)?),
                    None => unnumbered.next(),
                };
                specifier.print(previous?)?
            }
        };
        let text = if specifier.conversion.is_ascii_uppercase() { text.to_uppercase() } else { text };
        let padding = " ".repeat(specifier.width.saturating_sub(text.encode_utf16().count()));
        out.push_str(plain);
        out.push_str(&if specifier.has('-') { text + &padding } else { padding + &text });
    }
    Some(out + pattern)
}

/// `%[position$][flags][width][.precision]conversion`
struct Specifier<'p> {
    position: Option<usize>,
    flags: &'p str,
    width: usize,
    precision: Option<usize>,
    conversion: char,
}

impl<'p> Specifier<'p> {
    fn parse(text: &'p str) -> Option<(Self, &'p str)> {
        let number = |digits: &str| digits.parse::<u16>().ok().filter(|_| !digits.starts_with('+')).map(usize::from);
        let (head, tail) = text.split_at(text.find(|c: char| c.is_ascii_alphabetic() || c == '%')?);
        let (position, head) = match head.split_once('$') {
            Some((position, head)) => (Some(number(position)?), head),
            None => (None, head),
        };
        let (head, precision) = match head.split_once('.') {
            Some((head, precision)) => (head, Some(number(precision)?)),
            None => (head, None),
        };
        let (flags, width) = head.split_at(head.find(|c| !"-#+ 0,(<".contains(c)).unwrap_or(head.len()));
        let width = if width.is_empty() { 0 } else { number(width)? };
        let specifier = Self { position, flags, width, precision, conversion: tail.chars().next()? };
        let both = |one, other| specifier.has(one) && specifier.has(other);
        let is_valid = flags.chars().all(|flag| flags.matches(flag).count() == 1)
            && (width > 0 || !flags.contains(['-', '0']))
            && !(both('-', '0') || both('+', ' '));
        is_valid.then_some((specifier, tail.get(1..)?))
    }

    fn has(&self, flag: char) -> bool {
        self.flags.contains(flag)
    }

    fn allows(&self, flags: &str, precision: bool) -> bool {
        self.flags.chars().all(|flag| flag == '<' || flags.contains(flag)) && (precision || self.precision.is_none())
    }

    /// `None` where Java throws, and for the conversions `a`, `h` and `t`.
    fn print(&self, value: &Value) -> Option<String> {
        let conversion = self.conversion.to_ascii_lowercase();
        let is_valid = match self.conversion {
            's' | 'S' | 'b' | 'B' => self.allows("-", true),
            'c' | 'C' => self.allows("-", false),
            'd' => self.allows("-+ 0,(", false),
            'o' | 'x' | 'X' => self.allows("-#0", false),
            'f' => self.allows("-#+ 0,(", true),
            'e' | 'E' => self.allows("-#+ 0(", true),
            'g' | 'G' => self.allows("-+ 0,(", true),
            _ => false,
        };
        match (conversion, value) {
            _ if !is_valid => None,
            ('b', _) => self.clip(&(!matches!(value, Value::Null | Value::Boolean(false))).to_string()),
            (_, Value::Null) => self.clip("null"),
            ('s', Value::Boolean(truth)) => self.clip(&truth.to_string()),
            ('s', Value::Integer(number, _)) => self.clip(&number.to_string()),
            ('s', Value::Float(_, text) | Value::Text(text)) => self.clip(text),
            ('c', Value::Integer(code, ..=32)) => char::from_u32(u32::try_from(*code).ok()?).map(String::from),
            ('d', Value::Integer(number, _)) => Some(self.signed(*number < 0, &number.unsigned_abs().to_string())),
            ('o' | 'x', Value::Integer(number, bits)) => {
                let raw = (*number as u64) & (u64::MAX >> (64 - bits));
                let (prefix, digits) =
                    if conversion == 'o' { ("0", format!("{raw:o}")) } else { ("0x", format!("{raw:x}")) };
                Some(self.zero_padded(if self.has('#') { prefix } else { "" }, &digits))
            }
            ('e' | 'f' | 'g', Value::Float(x, _)) if x.is_nan() => Some("NaN".to_owned()),
            ('e' | 'f' | 'g', Value::Float(x, _)) if x.is_infinite() => {
                Some(Self { width: 0, ..*self }.signed(*x < 0.0, "Infinity"))
            }
            ('e' | 'f' | 'g', Value::Float(x, _)) => {
                Some(self.signed(x.is_sign_negative(), &self.magnitude(conversion, x.abs())?))
            }
            _ => None,
        }
    }

    fn clip(&self, text: &str) -> Option<String> {
        String::from_utf16(&text.encode_utf16().take(self.precision.unwrap_or(usize::MAX)).collect::<Vec<_>>()).ok()
    }

    fn signed(&self, is_negative: bool, magnitude: &str) -> String {
        let (whole, rest) =
            magnitude.split_at(magnitude.find(|c: char| !c.is_ascii_digit()).unwrap_or(magnitude.len()));
        let mut body = String::new();
        for (place, digit) in whole.chars().enumerate() {
            body.extend((self.has(',') && place > 0 && (whole.len() - place).is_multiple_of(3)).then_some(','));
            body.push(digit);
        }
        let (before, after) = match is_negative {
            true if self.has('(') => ("(", ")"),
            true => ("-", ""),
            false => (["+", " "].into_iter().find(|flag| self.flags.contains(flag)).unwrap_or_default(), ""),
        };
        self.zero_padded(before, &format!("{body}{rest}{after}"))
    }

    fn zero_padded(&self, prefix: &str, body: &str) -> String {
        let zeros = if self.has('0') { self.width.saturating_sub(prefix.len() + body.len()) } else { 0 };
        format!("{prefix}{}{body}", "0".repeat(zeros))
    }

    fn magnitude(&self, conversion: char, x: f64) -> Option<String> {
        let precision = self.precision.unwrap_or(6);
        let point = if self.has('#') && precision == 0 { "." } else { "" };
        let (digits, power) = shortest(x)?;
        if conversion == 'f' {
            return Some(with_point(&rounded(digits, power + precision as i32), precision) + point);
        }
        let fraction = if conversion == 'g' { precision.saturating_sub(1) } else { precision };
        let mut exponent = power + digits.checked_ilog10().unwrap_or(0) as i32;
        let mut significant = rounded(digits, power - exponent + fraction as i32);
        if significant.len() > fraction + 1 {
            significant.pop();
            exponent += 1;
        }
        Some(match usize::try_from(fraction as i32 - exponent) {
            Ok(decimals) if conversion == 'g' && exponent >= -4 => with_point(&significant, decimals),
            _ => format!("{}{point}e{exponent:+03}", with_point(&significant, fraction)),
        })
    }
}

/// The fewest digits that tell a double from its neighbours, and their power of ten. Java rounds these.
fn shortest(x: f64) -> Option<(u128, i32)> {
    let text = format!("{x:e}");
    let (mantissa, exponent) = text.split_once('e')?;
    let digits = mantissa.replace('.', "");
    Some((digits.parse().ok()?, exponent.parse::<i32>().ok()? + 1 - digits.len() as i32))
}

/// `digits` times ten to the `power`, rounded half up to a whole number.
fn rounded(digits: u128, power: i32) -> String {
    match usize::try_from(power) {
        Ok(zeros) => format!("{digits}{}", "0".repeat(zeros)),
        Err(_) => 10_u128.checked_pow(power.unsigned_abs()).map_or(0, |unit| (digits + unit / 2) / unit).to_string(),
    }
}

fn with_point(digits: &str, decimals: usize) -> String {
    let mut text = "0".repeat((decimals + 1).saturating_sub(digits.len())) + digits;
    if decimals > 0 {
        text.insert(text.len() - decimals, '.');
    }
    text
}
