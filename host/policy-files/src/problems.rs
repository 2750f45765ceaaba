//! Errors and warnings, each with its place in a file.

use std::fmt;
use std::sync::Arc;

use lakewarden_policies::{Error, ErrorClass, Result};

use crate::count;

/// How much of a long line is shown on each side of the caret.
const CONTEXT_CHARS: usize = 100;

pub(crate) struct File {
    /// Its path inside the directory, which is the same on every machine.
    pub(crate) name: String,
    /// Its path as the user would type it.
    path: String,
    pub(crate) text: String,
    line_starts: Vec<usize>,
}

impl File {
    pub(crate) fn new(name: String, path: String, text: String) -> Arc<Self> {
        let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
        Arc::new(Self { name, path, text, line_starts })
    }

    pub(crate) fn with_text(&self, text: String) -> Arc<Self> {
        Self::new(self.name.clone(), self.path.clone(), text)
    }

    pub(crate) fn at(self: &Arc<Self>, offset: usize) -> Place {
        Place { file: self.clone(), offset: self.text.floor_char_boundary(offset) }
    }
}

/// It prints as `file:line`.
#[derive(Clone)]
pub(crate) struct Place {
    pub(crate) file: Arc<File>,
    offset: usize,
}

impl Place {
    fn line(&self) -> usize {
        self.file.line_starts.partition_point(|start| *start <= self.offset)
    }

    pub(crate) fn ahead(&self, bytes: usize) -> Self {
        self.file.at(self.offset + bytes)
    }

    /// The first place from here on that has this name as a whole word, in any letter case.
    pub(crate) fn at_word(&self, word: &str) -> Self {
        let rest = self.file.text.get(self.offset..).unwrap_or_default();
        let rest = rest.split(";\n").next().unwrap_or(rest).to_ascii_lowercase();
        let is_part = |text: Option<&str>, end: fn(&str) -> Option<char>| {
            text.and_then(end).is_some_and(|c| c.is_alphanumeric() || c == '_')
        };
        let is_whole = |start: &usize| {
            !is_part(rest.get(..*start), |text| text.chars().next_back())
                && !is_part(rest.get(start + word.len()..), |text| text.chars().next())
        };
        self.ahead(rest.match_indices(word).map(|(start, _)| start).find(is_whole).unwrap_or_default())
    }

    pub(crate) fn holding<T>(&self, value: T) -> At<T> {
        At { value, place: self.clone() }
    }

    pub(crate) fn error(&self, message: impl fmt::Display) -> Problem {
        self.blame(ErrorClass::InvalidPolicy.error(message))
    }

    pub(crate) fn warning(&self, message: impl fmt::Display) -> Problem {
        Problem { class: None, ..self.error(message) }
    }

    pub(crate) fn blame(&self, error: Error) -> Problem {
        Problem { class: Some(error.class), message: error.message, place: Some(self.clone()) }
    }

    pub(crate) fn of<T>(&self, result: Result<T>) -> Placed<T> {
        result.map_err(|error| self.blame(error))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.name, self.line())
    }
}

/// A value, and where a file gives it.
#[derive(Clone)]
pub(crate) struct At<T> {
    pub(crate) value: T,
    pub(crate) place: Place,
}

pub(crate) type Placed<T> = Result<T, Problem>;

#[derive(Clone)]
pub(crate) struct Problem {
    /// A warning has none.
    class: Option<ErrorClass>,
    pub(crate) message: String,
    place: Option<Place>,
}

impl Problem {
    pub(crate) fn into_warning(self) -> Self {
        Self { class: None, ..self }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { class: Some(error.class), message: error.message, place: None }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.class {
            Some(class) => write!(f, "[{class}] {}", self.message)?,
            None => write!(f, "warning: {}", self.message)?,
        }
        let Some(place) = &self.place else { return Ok(()) };
        let (file, line) = (&place.file, place.line());
        let (before, after) = file.text.split_at_checked(place.offset).unwrap_or_default();
        let before = before.rsplit('\n').next().unwrap_or_default();
        let column = before.chars().count();
        let printable = |c: char| if c.is_control() { ' ' } else { c };
        let before: String = before.chars().skip(column.saturating_sub(CONTEXT_CHARS)).map(printable).collect();
        let after: String = after.chars().take_while(|c| *c != '\n').take(CONTEXT_CHARS).map(printable).collect();
        write!(f, "\n  --> {}:{line}:{}", file.path, column + 1)?;
        write!(f, "\n{line:>5} | {before}{after}\n      | {:>1$}", "^", before.chars().count() + 1)
    }
}

/// All that is wrong with a directory. It prints in order of file and line, errors last.
#[must_use]
#[derive(Clone, Default)]
pub struct Problems(Vec<Problem>);

impl Problems {
    pub(crate) fn add(&mut self, problem: Problem) {
        self.0.push(problem);
    }

    /// Notes a failure, so that the work can go on and find the others.
    pub(crate) fn keep<T>(&mut self, result: Placed<T>) -> Option<T> {
        result.map_err(|problem| self.add(problem)).ok()
    }

    pub(crate) fn keep_all<T>(&mut self, results: impl IntoIterator<Item = Placed<T>>) -> Vec<T> {
        results.into_iter().filter_map(|result| self.keep(result)).collect()
    }

    fn distinct(&self) -> Vec<&Problem> {
        let key = |problem: &Problem| {
            let place = problem.place.as_ref().map(|place| (place.file.name.clone(), place.offset));
            (problem.class.is_some(), place, problem.message.clone())
        };
        let mut problems: Vec<_> = self.0.iter().collect();
        problems.sort_by_cached_key(|problem| key(problem));
        problems.dedup_by_key(|problem| key(problem));
        problems
    }

    pub fn errors(&self) -> usize {
        self.distinct().iter().filter(|problem| problem.class.is_some()).count()
    }

    pub fn warnings(&self) -> usize {
        self.distinct().len() - self.errors()
    }

    /// A staged directory may be kept or relied on only if this passes.
    pub fn require_no_errors(&self) -> Result<()> {
        match self.errors() {
            0 => Ok(()),
            errors => Err(ErrorClass::InvalidPolicy
                .error(format_args!("The policy files have {}. Nothing was changed.", count(errors, "error")))),
        }
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.distinct().iter().try_for_each(|problem| writeln!(f, "{problem}\n"))
    }
}

/// A sentence that offers the nearest of some names, with a space before it. Empty if none is near.
pub(crate) fn suggestion<'a>(typed: &str, names: impl IntoIterator<Item = &'a str>) -> String {
    let typed = typed.to_lowercase();
    let distances = names.into_iter().map(|name| (strsim::damerau_levenshtein(&name.to_lowercase(), &typed), name));
    match distances.min() {
        Some((distance, name)) if distance <= 1 + typed.len() / 4 => format!(" Did you mean {name}?"),
        _ => String::new(),
    }
}
