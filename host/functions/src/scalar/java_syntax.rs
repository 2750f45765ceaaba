//! Respells a Java regular expression for `fancy-regex`.
//!
//! Flags are applied here and not passed on: Java's `(?i)` knows only ASCII, and its lines end in more ways.

use datafusion::common::{DataFusionError, Result, exec_datafusion_err};

/// The line ends other than `\n` and `\r`.
const BREAKS: &str = r"\x{85}\x{2028}\x{2029}";

#[derive(Clone, Copy, Default)]
struct Flags {
    caseless: bool,
    unicode_case: bool,
    dot_matches_all: bool,
    multi_line: bool,
    unix_lines: bool,
    comments: bool,
}

enum Escape {
    Char(char),
    Class(String),
    /// What cannot stand inside a class.
    Other(String),
}

#[derive(Default)]
struct Translator<'p> {
    rest: &'p str,
    out: String,
    flags: Flags,
    /// The flags to go back to, for each open group.
    outer: Vec<Flags>,
    groups: u32,
}

pub(super) fn translate(pattern: &str) -> Result<String> {
    let pattern = unquote(pattern);
    let mut translator = Translator { rest: &pattern, ..Translator::default() };
    while let Some(c) = translator.token() {
        let piece = translator.piece(c)?;
        translator.out.push_str(&piece);
    }
    Ok(translator.out)
}

fn refused(what: impl std::fmt::Display) -> DataFusionError {
    exec_datafusion_err!("The regular expression has {what} that is not valid or not supported.")
}

fn coded(c: char) -> String {
    format!("\\x{{{:x}}}", u32::from(c))
}

fn literal(c: char) -> String {
    if c.is_ascii_alphanumeric() { c.to_string() } else { coded(c) }
}

fn other_case(c: char) -> char {
    if c.is_ascii_lowercase() { c.to_ascii_uppercase() } else { c.to_ascii_lowercase() }
}

/// Escapes what stands between `\Q` and `\E`.
fn unquote(pattern: &str) -> String {
    let (mut out, mut chars) = (String::new(), pattern.chars());
    while let Some(c) = chars.next() {
        match chars.as_str().strip_prefix('Q').filter(|_| c == '\\') {
            Some(after) => {
                let (quoted, rest) = after.split_once("\\E").unwrap_or((after, ""));
                out.extend(quoted.chars().map(coded));
                chars = rest.chars();
            }
            None if c == '\\' => out.extend([c].into_iter().chain(chars.next())),
            None => out.push(c),
        }
    }
    out
}

impl<'p> Translator<'p> {
    fn advance(&mut self) -> Option<char> {
        let mut chars = self.rest.chars();
        let c = chars.next();
        self.rest = chars.as_str();
        c
    }

    /// The next character that is not blank or a comment.
    fn token(&mut self) -> Option<char> {
        loop {
            match self.advance()? {
                ' ' | '\t'..='\r' if self.flags.comments => {}
                '#' if self.flags.comments => self.rest = self.rest.trim_start_matches(|c| !matches!(c, '\n' | '\r')),
                c => return Some(c),
            }
        }
    }

    fn eat(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char) -> Result<&'p str> {
        let (inside, rest) = self.rest.split_once(end).ok_or_else(|| refused("a bracket"))?;
        self.rest = rest;
        Ok(inside)
    }

    fn piece(&mut self, c: char) -> Result<String> {
        let Flags { multi_line, unix_lines, .. } = self.flags;
        Ok(match c {
            '\\' => match self.escape()? {
                Escape::Char(c) => self.letter(c),
                Escape::Class(piece) | Escape::Other(piece) => piece,
            },
            '[' => self.class()?,
            '(' => self.group()?,
            ')' => {
                self.flags = self.outer.pop().ok_or_else(|| refused("a parenthesis"))?;
                c.to_string()
            }
            '{' => match self.until('}')? {
                bounds if bounds.split(',').next().is_some_and(|least| least.parse::<u32>().is_ok()) => {
                    format!("{{{bounds}}}")
                }
                _ => return Err(refused("a repetition")),
            },
            '*' | '+' | '?' | '|' => c.to_string(),
            '.' if self.flags.dot_matches_all => "(?s:.)".to_owned(),
            '.' if unix_lines => r"[^\n]".to_owned(),
            '.' => format!(r"[^\n\r{BREAKS}]"),
            '^' if multi_line && unix_lines => r"(?:(?:\A|(?<=\n))(?!\z))".to_owned(),
            '^' if multi_line => format!(r"(?:(?:\A|(?<=[\n{BREAKS}])|(?<=\r)(?!\n))(?!\z))"),
            '^' => c.to_string(),
            '$' => self.line_end(multi_line),
            _ => self.letter(c),
        })
    }

    fn line_end(&self, anywhere: bool) -> String {
        let end = if anywhere { "" } else { r"\z" };
        if self.flags.unix_lines {
            return format!(r"(?=\z|\n{end})");
        }
        format!(r"(?=\z|(?:\r\n|[\r{BREAKS}]|(?<!\r)\n){end})")
    }

    fn letter(&self, c: char) -> String {
        match self.flags {
            Flags { caseless: true, unicode_case: true, .. } => format!("(?i:{})", literal(c)),
            Flags { caseless: true, .. } if c.is_ascii_alphabetic() => format!("[{c}{}]", other_case(c)),
            _ => literal(c),
        }
    }

    fn group(&mut self) -> Result<String> {
        self.outer.push(self.flags);
        if !self.eat("?") {
            self.groups += 1;
            return Ok("(".to_owned());
        }
        if let Some(kind) = ["=", "!", ">", "<=", "<!"].into_iter().find(|kind| self.eat(kind)) {
            return Ok(format!("(?{kind}"));
        }
        if self.eat("<") {
            self.groups += 1;
            return Ok(format!("(?<{}>", self.until('>')?));
        }
        let mut on = true;
        loop {
            match self.advance() {
                Some('-') if on => on = false,
                Some('i') => self.flags.caseless = on,
                Some('u') => self.flags.unicode_case = on,
                Some('s') => self.flags.dot_matches_all = on,
                Some('m') => self.flags.multi_line = on,
                Some('d') => self.flags.unix_lines = on,
                Some('x') => self.flags.comments = on,
                Some(':') => return Ok("(?:".to_owned()),
                Some(')') => {
                    self.outer.pop();
                    return Ok(String::new());
                }
                _ => return Err(refused("a flag")),
            }
        }
    }

    fn class(&mut self) -> Result<String> {
        let (mut out, mut depth) = (self.opening(), 1_usize);
        while depth > 0 {
            let piece = match self.token().ok_or_else(|| refused("a class"))? {
                '[' => {
                    depth += 1;
                    self.opening()
                }
                ']' => {
                    depth -= 1;
                    "]".to_owned()
                }
                '&' if self.rest.starts_with('&') => {
                    self.advance();
                    "&&".to_owned()
                }
                '\\' => match self.escape()? {
                    Escape::Char(c) => self.range(c)?,
                    Escape::Class(class) => class,
                    Escape::Other(_) => return Err(refused("a class")),
                },
                c => self.range(c)?,
            };
            out.push_str(&piece);
        }
        Ok(if self.flags.caseless && self.flags.unicode_case { format!("(?i:{out})") } else { out })
    }

    fn opening(&mut self) -> String {
        let not = if self.eat("^") { "^" } else { "" };
        let bracket = if self.eat("]") { coded(']') } else { String::new() };
        format!("[{not}{bracket}")
    }

    /// A member of a class: `first` alone, or a range from it.
    fn range(&mut self, first: char) -> Result<String> {
        let mut last = first;
        if let Some(after) = self.rest.strip_prefix('-').filter(|after| !after.starts_with(['[', ']'])) {
            self.rest = after;
            last = match self.token().ok_or_else(|| refused("a class"))? {
                '\\' => match self.escape()? {
                    Escape::Char(c) => c,
                    _ => return Err(refused("a range")),
                },
                c => c,
            };
        }
        let letters = ('A'..='Z').chain('a'..='z').filter(|c| self.flags.caseless && (first..=last).contains(c));
        Ok(format!("{}-{}{}", literal(first), literal(last), letters.map(other_case).collect::<String>()))
    }

    /// Java's `\d`, `\w` and `\s` are ASCII only.
    fn escape(&mut self) -> Result<Escape> {
        let c = self.advance().ok_or_else(|| refused("a backslash"))?;
        let not = if c.is_ascii_uppercase() { "^" } else { "" };
        let class = |members: &str| Escape::Class(format!("[{not}{members}]"));
        let code = |code: Option<u32>| code.and_then(char::from_u32).map(Escape::Char).ok_or_else(|| refused("a code"));
        Ok(match c {
            'd' | 'D' => class("0-9"),
            'w' | 'W' => class("0-9A-Za-z_"),
            's' | 'S' => class(r" \t\n\x0B\x0C\r"),
            'h' | 'H' => class(r" \t\x{a0}\x{1680}\x{180e}\x{2000}-\x{200a}\x{202f}\x{205f}\x{3000}"),
            'v' | 'V' => class(&format!(r"\n\x0B\x0C\r{BREAKS}")),
            'p' | 'P' => class(&self.property()?),
            'a' => Escape::Char('\x07'),
            'e' => Escape::Char('\x1b'),
            'f' => Escape::Char('\x0c'),
            'n' => Escape::Char('\n'),
            'r' => Escape::Char('\r'),
            't' => Escape::Char('\t'),
            'c' => code(self.advance().map(|c| u32::from(c) ^ 64))?,
            'x' if self.rest.starts_with('{') => {
                code(u32::from_str_radix(self.until('}')?.trim_start_matches('{'), 16).ok())?
            }
            'x' => code(self.hexadecimal(2))?,
            'u' => code(self.hexadecimal(4))?,
            '0' if self.rest.starts_with(|c: char| c.is_digit(8)) => code(Some(self.longest(0, 8, 2, 0o377)))?,
            '1'..='9' => {
                let group = self.longest(c.to_digit(10).unwrap_or(0), 10, 3, self.groups);
                self.reference(&format!("\\{group}"))
            }
            'k' if self.rest.starts_with('<') => {
                let name = self.until('>')?;
                self.reference(&format!("\\k{name}>"))
            }
            'A' | 'z' | 'b' | 'B' | 'G' => Escape::Other(format!("\\{c}")),
            'Z' => Escape::Other(self.line_end(false)),
            'R' => Escape::Other(format!(r"(?:\r\n|[\n\x0B\x0C\r{BREAKS}])")),
            _ if c.is_ascii_alphanumeric() => return Err(refused(format_args!("an escape, \\{c},"))),
            _ => Escape::Char(c),
        })
    }

    fn reference(&self, to: &str) -> Escape {
        Escape::Other(format!("(?{}:{to})", if self.flags.caseless { "i" } else { "" }))
    }

    fn hexadecimal(&mut self, digits: usize) -> Option<u32> {
        (0..digits).try_fold(0, |number, _| Some(number * 16 + self.advance()?.to_digit(16)?))
    }

    /// Goes on with `number` for one digit and up to `more` others, as long as it stays within `most`.
    fn longest(&mut self, mut number: u32, radix: u32, more: usize, most: u32) -> u32 {
        for _ in 0..=more {
            match self.rest.chars().next().and_then(|c| c.to_digit(radix)).map(|digit| number * radix + digit) {
                Some(longer) if longer <= most => number = longer,
                _ => break,
            }
            self.advance();
        }
        number
    }

    /// The members of `\p{…}`. The POSIX classes are ASCII only.
    fn property(&mut self) -> Result<String> {
        let name = if self.eat("{") { self.until('}')?.to_owned() } else { self.advance().into_iter().collect() };
        let posix = "ASCII Alnum Alpha Blank Cntrl Digit Graph Lower Print Punct Space Upper XDigit";
        Ok(match name.as_str() {
            "Lower" | "Upper" if self.flags.caseless => "[:alpha:]".to_owned(),
            "Ll" | "Lu" | "Lt" if self.flags.caseless => r"\p{LC}".to_owned(),
            _ if posix.split(' ').any(|class| class == name) => format!("[:{}:]", name.to_lowercase()),
            _ if name.len() <= 2 || name.starts_with("Is") || name.contains('=') => format!("\\p{{{name}}}"),
            _ => return Err(refused(format_args!("a class, {name},"))),
        })
    }
}
