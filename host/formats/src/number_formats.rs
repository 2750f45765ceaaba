//! `to_number` and `to_char`, with formats such as `'$9,999.99'`.

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::{DataType, Decimal128Type};
use datafusion::common::{Result, exec_datafusion_err, plan_datafusion_err, plan_err};
use lakewarden_functions::casts::numbers::parse_decimal;
use lakewarden_functions::scalar::cells::{Compiled, value_at};
use lakewarden_functions::scalar::date_patterns::DATE_FORMAT;
use lakewarden_functions::scalar::native::{Native, argument, constant_text, each_row, text_at};
use lakewarden_functions::scalar::parameters::Parameter;
use lakewarden_functions::takes;

use crate::options::string;
use crate::value::{Value, each_value, plain_decimal};

pub(crate) const ALL: &[&Native] = &[
    &TO_NUMBER,
    &TO_NUMBER.tried("try_to_number"),
    &Native::strict("to_char", formattable, string, |arguments| match argument(arguments, 0)?.data_type() {
        DataType::Decimal128(_, scale) => {
            let mut formats = Compiled::new(Format::new);
            each_row::<StringArray, _>(arguments, |row| {
                let digits = value_at::<Decimal128Type>(arguments, 0, row)?;
                Ok(Some(
                    formats.get(text_at(arguments, 1, row)?)?.print(digits < 0, &plain_decimal(digits.abs(), *scale)),
                ))
            })
        }
        DataType::Binary => crate::bytes::show(arguments),
        _ => DATE_FORMAT.run(arguments, &DataType::Utf8),
    }),
];

const TO_NUMBER: Native = Native::shaped(
    "to_number",
    takes![Text, Text],
    |_, constants| {
        let Format { whole, places, .. } = Format::new(constant_text(constants, 1)?)?;
        Ok(DataType::Decimal128((whole.iter().map(|group| group.width).sum::<usize>() + places) as u8, places as i8))
    },
    to_number,
);

fn formattable(types: &[DataType]) -> Result<Vec<DataType>> {
    let [value, format] = types else { return plan_err!("Expected a value and a format.") };
    let value = match value {
        DataType::Decimal128(..) => value.clone(),
        DataType::Float32 => DataType::Decimal128(14, 7),
        DataType::Float64 => DataType::Decimal128(30, 15),
        _ if value.is_integer() => DataType::Decimal128(20, 0),
        _ if value.is_binary() => DataType::Binary,
        _ if value.is_temporal() => Parameter::Clock.accept(value)?,
        _ => Parameter::Double.accept(value).map(|_| DataType::Decimal128(38, 18))?,
    };
    Ok(vec![value, Parameter::OnlyText.accept(format)?])
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    /// `S`
    Always,
    /// `MI`
    Minus,
    /// `PR`
    Brackets,
}

/// The digits between two commas.
struct Group {
    width: usize,
    /// Whether it starts with `0`, and so has all its digits.
    is_full: bool,
}

struct Format {
    sign_before: Option<Sign>,
    has_dollar: bool,
    whole: Vec<Group>,
    has_point: bool,
    places: usize,
    sign_after: Option<Sign>,
}

fn eat(text: &mut &str, start: &str) -> bool {
    text.strip_prefix(start).map(|rest| *text = rest).is_some()
}

fn run_of<'a>(text: &mut &'a str, is_part: impl Fn(char) -> bool) -> &'a str {
    let run;
    (run, *text) = text.split_at(text.find(|c| !is_part(c)).unwrap_or(text.len()));
    run
}

impl Format {
    fn new(written: &str) -> Result<Self> {
        let usual = written.to_uppercase().replace('G', ",").replace('D', ".");
        let mut rest = usual.as_str();
        let signs = [("S", Sign::Always), ("MI", Sign::Minus), ("PR", Sign::Brackets)];
        let sign = |rest: &mut &str, count| {
            signs.into_iter().take(count).find(|(mark, _)| eat(rest, mark)).map(|(_, sign)| sign)
        };
        let (sign_before, has_dollar) = (sign(&mut rest, 2), eat(&mut rest, "$"));
        let groups = run_of(&mut rest, |c| "09,".contains(c));
        let group = |digits: &str| Group { width: digits.len(), is_full: digits.starts_with('0') };
        let whole: Vec<_> = groups.split(',').filter(|_| !groups.is_empty()).map(group).collect();
        let (has_point, places) = (eat(&mut rest, "."), run_of(&mut rest, |c| "09".contains(c)).len());
        let (sign_after, digits) = (sign(&mut rest, 3), whole.iter().map(|group| group.width).sum::<usize>() + places);
        let is_valid = rest.is_empty() && (1..=38).contains(&digits) && whole.iter().all(|group| group.width > 0);
        let format = Self { sign_before, has_dollar, whole, has_point, places, sign_after };
        (is_valid && sign_before.and(sign_after).is_none()).then_some(format).ok_or_else(|| {
            plan_datafusion_err!("The number format '{written}' is not valid. One that is: 'S$999,999.99'.")
        })
    }

    /// The number in a text, with a point and perhaps a minus.
    fn read(&self, text: &str) -> Option<String> {
        let text: String = text.chars().filter(|c| !c.is_whitespace()).collect();
        let mut rest = text.as_str();
        let sign = |rest: &mut &str, sign| match sign {
            Some(Sign::Always) => !eat(rest, "+") && eat(rest, "-"),
            Some(Sign::Minus) => eat(rest, "-"),
            Some(Sign::Brackets) | None => false,
        };
        let is_opened = self.sign_after == Some(Sign::Brackets) && eat(&mut rest, "<");
        let is_negative = sign(&mut rest, self.sign_before) || is_opened;
        if self.has_dollar && !eat(&mut rest, "$") {
            return None;
        }
        let whole = run_of(&mut rest, |c| c.is_ascii_digit() || c == ',');
        let (mut given, mut groups) = (whole.rsplit(',').filter(|_| !whole.is_empty()), self.whole.iter().rev());
        let fits = |digits: Option<&str>, group: &Group| match digits.map_or(0, str::len) {
            count if group.is_full => count == group.width,
            count => count <= group.width && digits != Some(""),
        };
        if !groups.all(|group| fits(given.next(), group)) || given.next().is_some() {
            return None;
        }
        let fraction =
            if self.has_point && eat(&mut rest, ".") { run_of(&mut rest, |c| c.is_ascii_digit()) } else { "" };
        let is_negative = sign(&mut rest, self.sign_after) || is_negative;
        let is_whole = (!is_opened || eat(&mut rest, ">")) && rest.is_empty() && fraction.len() <= self.places;
        is_whole.then(|| format!("{}{}.{fraction}", if is_negative { "-" } else { "" }, whole.replace(',', "")))
    }

    fn print(&self, is_negative: bool, unsigned: &str) -> String {
        let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        let (whole, fraction) = (whole.trim_start_matches('0'), fraction.trim_end_matches('0'));
        let (width, places) = (self.whole.iter().map(|group| group.width).sum::<usize>(), self.places);
        let (whole, fraction) = match whole.len() > width || fraction.len() > places {
            true => ("#".repeat(width), "#".repeat(places)),
            false => (format!("{whole:>width$}"), format!("{fraction:0<places$}")),
        };
        let mark = |sign| match (sign, is_negative) {
            (Some(Sign::Always | Sign::Minus), true) => "-",
            (Some(Sign::Always), false) => "+",
            (Some(Sign::Minus), false) => " ",
            (Some(Sign::Brackets), true) => ">",
            (Some(Sign::Brackets), false) => "  ",
            (None, _) => "",
        };
        let (mut out, mut digits) = (String::new(), whole.chars());
        for (position, group) in self.whole.iter().enumerate() {
            out.extend((position > 0).then(|| if out.ends_with(|c: char| c.is_ascii_digit()) { ',' } else { ' ' }));
            out.extend(digits.by_ref().take(group.width).map(|c| if c == ' ' && group.is_full { '0' } else { c }));
        }
        if self.has_point {
            if out.ends_with(' ') {
                out.pop();
                out.push('0');
            }
            out += &if places > 0 { format!(".{fraction}") } else { " ".to_owned() };
        }
        let opening = if is_negative && self.sign_after == Some(Sign::Brackets) { "<" } else { mark(self.sign_before) };
        // A sign stands next to the first digit, or to the dollar.
        let (dollar, padding) = if self.has_dollar { ("$", 0) } else { ("", out.len() - out.trim_start().len()) };
        let (padding, digits) = out.split_at(padding);
        format!("{padding}{opening}{dollar}{digits}{}", mark(self.sign_after))
    }
}

fn to_number(arguments: &[ArrayRef], to: &DataType) -> Result<ArrayRef> {
    let mut formats = Compiled::new(Format::new);
    each_value(arguments, 2, to, |row| {
        let (text, written) = (text_at(arguments, 0, row)?, text_at(arguments, 1, row)?);
        let format = formats.get(written)?;
        let digits = format.read(text).and_then(|number| parse_decimal(&number, format.places as i8));
        let unfit = || {
            exec_datafusion_err!("'{text}' is no number of the format '{written}'. try_to_number gives NULL instead.")
        };
        digits.map(|digits| Value::Decimal(digits, format.places as i8)).ok_or_else(unfit)
    })
}
