//! PostgreSQL's regular expressions, on `fancy-regex`. Each function takes the text, the pattern, and last the flags.

use std::str::Chars;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, ListBuilder, StringArray, StringBuilder};
use datafusion::arrow::datatypes::DataType::{self, Boolean, Utf8};
use datafusion::common::{Result, exec_err};
use fancy_regex::{Captures, Regex};

use crate::dialect::functions::java_regex::{failed, matches};
use crate::dialect::functions::native::{Native, argument, each_row, text_at};

pub(super) const ALL: &[&Native] = &[
    &Native::strict(
        "pg_regexp_like",
        |_| Ok(vec![Utf8; 3]),
        |_| Ok(Boolean),
        |arguments| {
            let mut patterns = Patterns::default();
            each_row::<BooleanArray, _>(arguments, |row| {
                let pattern = patterns.get(text_at(arguments, 1, row)?, text_at(arguments, 2, row)?)?;
                pattern.regex.is_match(text_at(arguments, 0, row)?).map(Some).map_err(failed)
            })
        },
    ),
    &Native::strict("pg_regexp_replace", |_| Ok(vec![Utf8; 4]), |_| Ok(Utf8), replace),
    &Native::nullable("pg_regexp_match", |_| Ok(vec![Utf8; 3]), |_| Ok(DataType::new_list(Utf8, true)), all_groups),
];

struct Pattern {
    regex: Regex,
    /// With the choices of each `|` from right to left.
    mirrored: Option<Regex>,
    is_lazy_and_greedy: bool,
}

impl Pattern {
    /// PostgreSQL takes the longest of the choices that match, and Rust the first. They agree if order does not matter.
    fn find<'t>(&self, text: &'t str, is_global: bool) -> Result<Vec<Captures<'t, str>>> {
        let find = |regex: &Regex| -> Result<Vec<Captures<'t, str>>> {
            if is_global { matches(regex, text) } else { Ok(Vec::from_iter(regex.captures(text).map_err(failed)?)) }
        };
        let places = |found: &[Captures<'t, str>]| -> Vec<_> {
            let lengths = |groups: &Captures<'t, str>| {
                let mut lengths: Vec<_> = (0..groups.len()).map(|n| groups.get(n).map(|it| it.range().len())).collect();
                lengths.sort_unstable();
                lengths
            };
            found.iter().map(|groups| (groups.get(0).map(|whole| whole.range()), lengths(groups))).collect()
        };
        if self.is_lazy_and_greedy {
            return exec_err!(
                "A pattern with both *? and * is not supported. Write [^,]* in place of .*? before a comma."
            );
        }
        let found = find(&self.regex)?;
        if let Some(mirrored) = &self.mirrored
            && places(&find(mirrored)?) != places(&found)
        {
            return exec_err!("Several choices of a | match at one place. Write ab? in place of a|ab.");
        }
        Ok(found)
    }
}

/// Remembers the last pattern, since it is nearly always a constant.
#[derive(Default)]
struct Patterns(Option<(String, String, Pattern)>);

impl Patterns {
    fn get(&mut self, pattern: &str, flags: &str) -> Result<&Pattern> {
        let entry = match self.0.take() {
            Some(entry) if entry.0 == pattern && entry.1 == flags => entry,
            _ => (pattern.to_owned(), flags.to_owned(), compile(pattern, flags)?),
        };
        Ok(&self.0.insert(entry).2)
    }
}

fn compile(pattern: &str, flags: &str) -> Result<Pattern> {
    if let Some(flag) = flags.chars().find(|flag| !"cgi".contains(*flag)) {
        return exec_err!("The flag {flag} is not supported. The flags are c, g and i.");
    }
    let (pattern, ignores_case) = match pattern.strip_prefix("(?i)") {
        Some(rest) => (rest, true),
        None => (pattern, flags.rfind('i') > flags.rfind('c')),
    };
    let (Some((plain, is_lazy_and_greedy)), Some((mirrored, _))) =
        (translate(pattern, false), translate(pattern, true))
    else {
        return exec_err!("The regular expression '{pattern}' is wrong, or has a form that is not supported.");
    };
    let build = |body: &str| Regex::new(&format!("(?s{}){body}", if ignores_case { "i" } else { "" })).map_err(failed);
    let mirrored = if mirrored == plain { None } else { Some(build(&mirrored)?) };
    Ok(Pattern { regex: build(&plain)?, mirrored, is_lazy_and_greedy })
}

fn eat(chars: &mut Chars, prefix: &str) -> bool {
    chars.as_str().strip_prefix(prefix).map(|rest| *chars = rest.chars()).is_some()
}

fn literal(c: char) -> String {
    if c.is_alphanumeric() { c.to_string() } else { format!("\\x{{{:x}}}", u32::from(c)) }
}

/// Also tells whether the pattern has both lazy and greedy quantifiers, of which in PostgreSQL the first rules all.
fn translate(pattern: &str, is_mirrored: bool) -> Option<(String, bool)> {
    const MAX_NESTING: usize = 64;
    let join = |mut choices: Vec<String>, last: String| {
        choices.push(last);
        if is_mirrored {
            choices.reverse();
        }
        choices.join("|")
    };
    let (mut chars, mut outer) = (pattern.chars(), Vec::new());
    let (mut choices, mut out) = (Vec::new(), String::new());
    let (mut has_lazy, mut has_greedy) = (false, false);
    while let Some(c) = chars.next() {
        match c {
            '(' if outer.len() < MAX_NESTING => {
                out.push(c);
                out.extend(["?:", "?=", "?!", "?<=", "?<!"].into_iter().find(|kind| eat(&mut chars, kind)));
                outer.push((std::mem::take(&mut choices), std::mem::take(&mut out)));
            }
            '(' => return None,
            ')' => {
                let group = join(choices, out);
                (choices, out) = outer.pop()?;
                out.extend([group.as_str(), ")"]);
            }
            '|' => choices.push(std::mem::take(&mut out)),
            '{' if !chars.as_str().starts_with(|c: char| c.is_ascii_digit()) => out += &literal(c),
            '*' | '+' | '?' | '{' if out.is_empty() => return None,
            '*' | '+' | '?' | '{' => {
                let bounds: String =
                    if c == '{' { chars.by_ref().take_while(|c| *c != '}').collect() } else { "".into() };
                out.push(c);
                out.extend((c == '{').then(|| format!("{bounds}}}")));
                let (is_lazy, is_fixed) = (eat(&mut chars, "?"), c == '{' && !bounds.contains(','));
                out.extend(is_lazy.then_some('?'));
                has_lazy |= is_lazy && !is_fixed;
                has_greedy |= !is_lazy && !is_fixed;
            }
            '.' | '^' | '$' => out.push(c),
            '[' => out += &bracket(&mut chars)?,
            '\\' => match chars.next()? {
                'y' => out += r"\b",
                'Y' => out += r"\B",
                'm' => out += r"\b(?=\w)",
                'M' => out += r"\b(?<=\w)",
                'A' => out += r"\A",
                'Z' => out += r"\z",
                group @ '1'..='9' => out += &format!(r"(?:\{group})"),
                other => out += &escape(other, &mut chars)?,
            },
            _ => out += &literal(c),
        }
    }
    // A `|` outside all groups is greedy too.
    let is_mixed = has_lazy && (has_greedy || !choices.is_empty());
    outer.is_empty().then(|| (join(choices, out), is_mixed))
}

fn class(name: &str) -> Option<&'static str> {
    Some(match name {
        "alpha" => r"\p{Alphabetic}",
        "alnum" => r"\p{Alphabetic}0-9",
        "word" => r"\p{Alphabetic}0-9_",
        "digit" => "0-9",
        "xdigit" => "0-9A-Fa-f",
        "lower" => r"\p{Lowercase}",
        "upper" => r"\p{Uppercase}",
        "space" => r"\p{White_Space}&&[^\x{a0}\x{2007}\x{202f}]",
        "blank" => r"\x{20}\t",
        "punct" => r"!-/:-@\x{5b}-\x{60}\x{7b}-\x{7e}",
        _ => return None,
    })
}

/// One that means the same inside and outside of brackets.
fn escape(c: char, chars: &mut Chars) -> Option<String> {
    let set = |name| Some(format!("[{}{}]", if c.is_ascii_uppercase() { "^" } else { "" }, class(name)?));
    match c {
        'd' | 'D' => set("digit"),
        's' | 'S' => set("space"),
        'w' | 'W' => set("word"),
        'n' | 'r' | 't' | 'f' => Some(format!(r"\{c}")),
        'u' => char::from_u32(u32::from_str_radix(&chars.by_ref().take(4).collect::<String>(), 16).ok()?).map(literal),
        _ => (!c.is_alphanumeric()).then(|| literal(c)),
    }
}

fn bracket(chars: &mut Chars) -> Option<String> {
    let (negation, mut out) = (if eat(chars, "^") { "^" } else { "" }, String::new());
    loop {
        match chars.next()? {
            ']' if !out.is_empty() => return Some(format!("[{negation}{out}]")),
            '[' if eat(chars, ":") => {
                let (name, rest) = chars.as_str().split_once(":]")?;
                out += &format!("[{}]", class(name)?);
                *chars = rest.chars();
            }
            '[' if chars.as_str().starts_with(['.', '=']) => return None,
            '\\' => out += &escape(chars.next()?, chars)?,
            '-' if !out.is_empty() && !out.ends_with('-') && !chars.as_str().starts_with(']') => out.push('-'),
            c => out += &literal(c),
        }
    }
}

fn replace(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut patterns = Patterns::default();
    each_row::<StringArray, _>(arguments, |row| {
        let (text, flags) = (text_at(arguments, 0, row)?, text_at(arguments, 3, row)?);
        let (mut out, mut copied) = (String::new(), 0);
        for groups in patterns.get(text_at(arguments, 1, row)?, flags)?.find(text, flags.contains('g'))? {
            let whole = groups.get(0).map_or(copied..copied, |whole| whole.range());
            out.extend(text.get(copied..whole.start));
            expand(text_at(arguments, 2, row)?, &groups, &mut out);
            copied = whole.end;
        }
        out.extend(text.get(copied..));
        Ok(Some(out))
    })
}

/// In a replacement, `\1` is a group and `\&` the whole match.
fn expand(replacement: &str, groups: &Captures<str>, out: &mut String) {
    let mut chars = replacement.chars().peekable();
    while let Some(c) = chars.next() {
        match chars.next_if(|next| c == '\\' && matches!(next, '1'..='9' | '&' | '\\')) {
            None | Some('\\') => out.push(c),
            Some(group) => {
                out.extend(groups.get(group.to_digit(10).unwrap_or_default() as usize).map(|group| group.as_str()));
            }
        }
    }
}

/// The groups of the first match, or the match if the pattern has none.
fn groups(pattern: &Pattern, text: &str) -> Result<Option<Vec<Option<String>>>> {
    Ok(pattern.find(text, false)?.first().map(|groups| {
        let numbers = usize::from(groups.len() > 1)..groups.len();
        numbers.map(|number| groups.get(number).map(|group| group.as_str().to_owned())).collect()
    }))
}

pub(super) fn first_group(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let mut patterns = Patterns::default();
    each_row::<StringArray, _>(arguments, |row| {
        let found = groups(patterns.get(text_at(arguments, 1, row)?, "")?, text_at(arguments, 0, row)?)?;
        Ok(found.and_then(|groups| groups.into_iter().next()).flatten())
    })
}

fn all_groups(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let (mut patterns, mut lists) = (Patterns::default(), ListBuilder::new(StringBuilder::new()));
    for row in 0..argument(arguments, 0)?.len() {
        if arguments.iter().any(|array| array.is_null(row)) {
            lists.append_null();
        } else {
            let pattern = patterns.get(text_at(arguments, 1, row)?, text_at(arguments, 2, row)?)?;
            lists.append_option(groups(pattern, text_at(arguments, 0, row)?)?);
        }
    }
    Ok(Arc::new(lists.finish()))
}
