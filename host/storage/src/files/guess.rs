//! Which spelling a CSV column uses. Where the evidence is thin, the column stays text.

use datafusion::arrow::datatypes::DataType;

use super::inferred::{Inferred, is_long, timestamp};
use super::source::shown;
use super::spelling::{Spelling, Value, is_grouped, is_missing};
use crate::files::options::ReadOptions;

/// What the cells of one column have shown so far.
pub(super) struct Guess {
    declared: bool,
    fitting: Vec<Reading>,
    /// The first cell that the fitting spellings read differently, and its line.
    disputed: Option<(u64, String)>,
    /// The cell that made text of a column whose other cells have a type.
    pub(super) spoiler: Option<(u64, String)>,
    /// The first cell, if it is text. It may be a unit below the header.
    first_text: Option<(u64, String)>,
    values: u64,
    has_words: bool,
}

pub(super) struct Reading {
    pub(super) spelling: Spelling,
    pub(super) has_groups: bool,
    has_fractions: bool,
    has_long: bool,
    /// Of all its values, so that two spellings can be seen to agree.
    digest: u64,
}

impl Reading {
    fn new(spelling: Spelling) -> Self {
        Self { spelling, has_groups: false, has_fractions: false, has_long: false, digest: 0 }
    }

    /// Says whether it still fits.
    fn see(&mut self, cell: &str, declared: bool) -> bool {
        let (bits, is_fraction) = match self.spelling.read(cell, declared) {
            Some(Value::Flag(flag)) => (u64::from(flag), false),
            Some(Value::Whole(whole)) => {
                self.has_long |= is_long(whole);
                (whole.cast_unsigned(), false)
            }
            Some(Value::Day(day)) => (u64::from(day.cast_unsigned()), false),
            Some(Value::Real(real)) => (real.to_bits(), true),
            Some(Value::Instant(time)) => (time.cast_unsigned(), true),
            None => return false,
        };
        self.has_groups |= matches!(self.spelling, Spelling::Number(point) if is_grouped(cell, point));
        self.has_fractions |= is_fraction;
        self.digest = (self.digest ^ bits).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(29);
        declared || !(self.has_long && self.has_fractions)
    }

    /// `100,200` and `10.100.200.250` are only amounts beside a fraction. `2,4` is only one where commas are the custom.
    fn is_thin(&self, has_decimal_commas: bool) -> bool {
        match (self.has_groups, self.has_fractions) {
            (true, has_fractions) => !has_fractions,
            (false, has_fractions) => has_fractions && self.spelling == Spelling::Number(',') && !has_decimal_commas,
        }
    }
}

impl Guess {
    pub(super) fn new(wanted: Option<&DataType>, options: &ReadOptions) -> Self {
        Self {
            declared: wanted.is_some(),
            fitting: Spelling::candidates(wanted, options).into_iter().map(Reading::new).collect(),
            disputed: None,
            spoiler: None,
            first_text: None,
            values: 0,
            has_words: false,
        }
    }

    /// Whether the cell cannot be of the type that was declared.
    pub(super) fn rules_out(&self, cell: &str) -> bool {
        let fits = |reading: &Reading| reading.spelling.read(cell, true).is_some();
        self.declared && !self.fitting.is_empty() && !is_missing(cell) && !self.fitting.iter().any(fits)
    }

    pub(super) fn see(&mut self, cell: &str, line: u64) {
        self.has_words |= !cell.is_empty();
        if self.fitting.is_empty() || is_missing(cell) {
            return;
        }
        let is_first = self.values == 0 && self.first_text.is_none() && !self.declared;
        if is_first && self.fitting.iter().all(|reading| reading.spelling.read(cell, false).is_none()) {
            self.first_text = Some((line, cell.to_owned()));
            return;
        }
        self.fitting.retain_mut(|reading| reading.see(cell, self.declared));
        match self.fitting.split_first() {
            None if self.first_text.is_none() => self.spoiler = Some((line, cell.to_owned())),
            Some((first, rest)) if self.disputed.is_none() => {
                let is_disputed =
                    first.spelling.lacks_century() || rest.iter().any(|other| other.digest != first.digest);
                self.disputed = is_disputed.then(|| (line, cell.to_owned()));
            }
            _ => {}
        }
        self.values += 1;
    }

    fn settle(&mut self, options: &ReadOptions) {
        if let Some(first) = self.first_text.take() {
            self.spoiler = (self.values > 0 && !self.fitting.is_empty()).then_some(first);
            self.fitting.clear();
        }
        // With the pattern `yyyyMMdd`, a date is also a number.
        let is_date = |reading: &Reading| matches!(reading.spelling, Spelling::Date(_));
        if !options.date_formats.is_empty() && self.values > 0 && self.fitting.iter().any(is_date) {
            self.fitting.retain(is_date);
        }
    }

    /// Its type when it is read in that way.
    pub(super) fn inferred(&self, reading: Option<&Reading>) -> Inferred {
        match reading.map(|reading| (&reading.spelling, reading.has_fractions)) {
            _ if !self.has_words => Inferred::Null,
            _ if self.values == 0 => Inferred::TEXT,
            Some((Spelling::Flag, _)) => Inferred::Scalar(DataType::Boolean),
            Some((Spelling::Number(_), false)) => Inferred::whole(reading.is_some_and(|reading| reading.has_long)),
            Some((Spelling::Number(_), true)) => Inferred::Scalar(DataType::Float64),
            Some((Spelling::Date(_), false)) => Inferred::Scalar(DataType::Date32),
            Some((Spelling::Date(_), true)) => Inferred::Scalar(timestamp()),
            None => Inferred::TEXT,
        }
    }
}

/// All columns of a file, after the last sampled row.
pub(super) struct Guesses<'a> {
    pub(super) columns: Vec<Guess>,
    /// The spellings that some column has beyond doubt.
    settled: Vec<Spelling>,
    separator: u8,
    options: &'a ReadOptions,
}

/// A line, its cell, and what the user must settle about it.
type Dispute = (u64, String, String);

impl<'a> Guesses<'a> {
    pub(super) fn settle(mut columns: Vec<Guess>, separator: u8, options: &'a ReadOptions) -> Self {
        columns.iter_mut().for_each(|guess| guess.settle(options));
        let settled = columns.iter().filter_map(|guess| match &*guess.fitting {
            [only] if guess.declared || !only.is_thin(separator == b';') => Some(only.spelling.clone()),
            _ => None,
        });
        let settled = settled.collect();
        Self { columns, settled, separator, options }
    }

    /// How to read a column. `None` is text, and comes with the cause if the cells nearly had a type.
    pub(super) fn reading_of<'b>(&self, guess: &'b Guess) -> Result<(Option<&'b Reading>, Option<String>), Dispute> {
        let Some(first) = guess.fitting.first() else {
            return Ok((
                None,
                guess.spoiler.as_ref().map(|(line, cell)| format!("line {line} holds {}.", shown(cell))),
            ));
        };
        let has_decimal_commas = self.separator == b';' || self.settled.contains(&Spelling::Number(','));
        let is_told = guess.declared || self.options.decimal_point.is_some();
        let is_thin = |reading: &Reading| !is_told && reading.is_thin(has_decimal_commas);
        let chosen = if guess.fitting.iter().all(is_thin) { first } else { self.chosen(guess, first)? };
        if is_thin(chosen) {
            let advice = "If they are numbers, set the option decimal to the decimal point, '.' or ','.";
            return Ok((None, Some(format!("its cells may be lists or codes. {advice}"))));
        }
        Ok((Some(chosen), None))
    }

    /// Another spelling that fits as well, as when all sampled dates are `01/01/2026`. Later rows may tell them apart.
    pub(super) fn rival_of(&self, guess: &Guess, chosen: &Reading) -> Option<Spelling> {
        let is_open = matches!(chosen.spelling, Spelling::Date(_)) && !self.settled.contains(&chosen.spelling);
        guess.fitting.iter().map(|other| &other.spelling).find(|other| is_open && **other != chosen.spelling).cloned()
    }

    /// Where spellings that fit disagree, the file's other columns decide. Failing that, the user must.
    fn chosen<'b>(&self, guess: &'b Guess, first: &'b Reading) -> Result<&'b Reading, Dispute> {
        let rival = guess.fitting.iter().find(|other| other.digest != first.digest);
        let known: Vec<_> = guess.fitting.iter().filter(|reading| self.settled.contains(&reading.spelling)).collect();
        let problem = match (&guess.disputed, rival, &*known) {
            (None, _, [known]) => return Ok(known),
            (None, ..) => return Ok(first),
            _ if first.spelling.lacks_century() && self.options.date_formats.is_empty() => "has no century",
            (_, None, _) => return Ok(first),
            (_, _, [known]) => return Ok(known),
            // Semicolons separate cells where the comma is the decimal point. Elsewhere, a point is one.
            _ if self.separator != b';' && first.spelling == Spelling::Number('.') && !first.has_groups => {
                return Ok(first);
            }
            _ => "can be read in two ways",
        };
        let (line, cell) = guess.disputed.clone().unwrap_or_default();
        let choices: Vec<_> = [first].into_iter().chain(rival).map(|reading| reading.spelling.as_option()).collect();
        Err((line, cell, format!("{problem}. Set the option {}.", choices.join(" or "))))
    }
}
