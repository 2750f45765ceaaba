//! The parts of a statement that are filled in before it is parsed: parameters, `IDENTIFIER`, `EXECUTE IMMEDIATE` and paths.
//!
//! What is parsed, decided and audited is then plain SQL.

use std::ops::Range;

use lakewarden_policies::sql::ast::{Expr, visit_expressions};
use lakewarden_policies::sql::keywords::Keyword;
use lakewarden_policies::sql::{Lexed, Token, backticked, quote_string};
use lakewarden_policies::*;

use crate::cursor::Cursor;
use crate::parse::whole;
use crate::print::full_name;
use crate::session::session_name;

const MAX_PARAMETERS: usize = 65_535;
/// The limit on a statement.
pub const MAX_BOUND_BYTES: usize = 16 << 20;

/// The places of a statement's parameters: `?`, `$1` or `:name`.
#[derive(Default)]
pub struct Markers {
    /// Each with its parameter, from 0.
    pub holes: Vec<(Range<usize>, usize)>,
    /// In the order of their first use. Empty unless the parameters have names.
    pub names: Vec<String>,
}

impl Markers {
    pub fn of(lexed: &Lexed) -> Result<Self> {
        let (mut markers, mut has_numbers) = (Self::default(), false);
        // Those of `PREPARE` are for its `EXECUTE`.
        if is_keyword(lexed.token(0), Keyword::PREPARE) {
            return Ok(markers);
        }
        for (index, (token, extent)) in lexed.tokens().zip(lexed.extents()).enumerate() {
            let (number, extent) = match (token, named_at(lexed, index)) {
                (Token::Placeholder(mark), _) => {
                    has_numbers = true;
                    (
                        if mark == "?" {
                            markers.holes.len() + 1
                        } else {
                            mark.trim_start_matches('$').parse().unwrap_or(0)
                        },
                        extent.clone(),
                    )
                }
                (_, Some((name, extent))) => {
                    let known = markers.names.iter().position(|known| known.eq_ignore_ascii_case(name));
                    markers.names.extend(known.is_none().then(|| name.to_owned()));
                    (known.map_or(markers.names.len(), |known| known + 1), extent)
                }
                _ => continue,
            };
            if !(1..=MAX_PARAMETERS).contains(&number)
                || markers.names.len() > 1_000
                || (has_numbers && !markers.names.is_empty())
            {
                bail!(
                    ParseSyntaxError,
                    "Parameters are ?, or $1 to ${MAX_PARAMETERS}, or up to 1,000 of the form :name."
                );
            }
            markers.holes.push((extent, number - 1));
        }
        Ok(markers)
    }

    pub fn count(&self) -> usize {
        self.holes.iter().map(|(_, parameter)| parameter + 1).max().unwrap_or_default()
    }

    /// That part of the text, with SQL for each parameter.
    pub fn fill(&self, text: &str, part: Range<usize>, values: &[impl AsRef<str>]) -> Result<String> {
        if values.len() != self.count() {
            bail!(
                InvalidArgument,
                "The statement takes {} parameter(s), and was given {}.",
                self.count(),
                values.len()
            );
        }
        let value = |parameter: usize| values.get(parameter).map_or("", AsRef::as_ref);
        spliced(text, part, self.holes.iter().map(|(hole, parameter)| (hole.clone(), value(*parameter))))
    }
}

fn is_keyword(token: Option<&Token>, keyword: Keyword) -> bool {
    matches!(token, Some(Token::Word(word)) if word.keyword == keyword)
}

/// A colon after a value starts a path, as in `payload:name`.
fn named_at<'a>(lexed: &'a Lexed, index: usize) -> Option<(&'a str, Range<usize>)> {
    let (Some(Token::Colon), Some(Token::Word(name))) = (lexed.token(index), lexed.token(index + 1)) else {
        return None;
    };
    let [before, colon, word] = lexed.extents().get(index.checked_sub(1)?..index + 2)? else { return None };
    let follows_value = match lexed.token(index - 1)? {
        Token::Word(previous) => previous.keyword == Keyword::NoKeyword || before.end == colon.start,
        Token::RParen | Token::RBracket | Token::SingleQuotedString(_) => true,
        _ => false,
    };
    (!follows_value && colon.end == word.start).then_some((&name.value, colon.start..word.end))
}

fn spliced(
    text: &str,
    part: Range<usize>,
    pieces: impl Iterator<Item = (Range<usize>, impl AsRef<str>)>,
) -> Result<String> {
    let (mut whole, mut copied) = (String::new(), part.start);
    for (hole, piece) in pieces {
        whole.extend([text.get(copied..hole.start).unwrap_or_default(), " ", piece.as_ref(), " "]);
        copied = hole.end;
        if whole.len() > MAX_BOUND_BYTES {
            bail!(LimitExceeded, "With its parameters, a statement may have at most {} MiB.", MAX_BOUND_BYTES >> 20);
        }
    }
    Ok(whole + text.get(copied..part.end).unwrap_or_default())
}

/// A statement that is not yet plain SQL.
pub struct Dynamic {
    /// Constants, whose values [`Dynamic::expand`] needs as text.
    pub constants: Vec<Expr>,
    form: Form,
}

enum Form {
    Pieces(Vec<(Range<usize>, Piece)>),
    /// The arguments are SQL.
    Immediate {
        into: Vec<Name>,
        arguments: Vec<(Option<String>, String)>,
    },
}

enum Piece {
    Text(String),
    /// The name that the next constant gives.
    Name,
    /// The name of the table in this folder.
    Table(String),
}

impl Dynamic {
    /// A quick test that spares most statements [`Dynamic::of`].
    pub fn may_be(text: &str) -> bool {
        let mut words = text.split(|c: char| !c.is_ascii_alphabetic());
        words.any(|word| ["identifier", "immediate", "history"].iter().any(|own| word.eq_ignore_ascii_case(own)))
            || text
                .split('@')
                .skip(1)
                .any(|after| after.trim_start_matches(['v', 'V']).starts_with(|c: char| c.is_ascii_digit()))
            || text.split(".`").skip(1).any(|after| after.split('`').next().is_some_and(|name| name.contains('/')))
    }

    /// `None` for plain SQL, and for what the parser will refuse.
    pub fn of(text: &str) -> Option<Self> {
        let lexed = Lexed::new(text).ok()?;
        let mut cursor = Cursor { parser: lexed.parser(), lexed: &lexed };
        if cursor.sees("EXECUTE IMMEDIATE") {
            return whole(text, "statement", |cursor| cursor.immediate()).ok();
        }
        let (mut constants, mut pieces) = (Vec::new(), Vec::new());
        while *cursor.ahead(0) != Token::EOF {
            let start = cursor.parser.index();
            let previous = start.checked_sub(1).and_then(|index| lexed.token(index));
            let piece = match previous {
                Some(Token::LParen) if cursor.eat_any(&["DESCRIBE HISTORY", "DESC HISTORY"]) => Piece::Text(format!(
                    "SELECT * FROM table_history({})",
                    quote_string(&full_name(&cursor.full_name().ok()?))
                )),
                Some(Token::Word(_)) if let Some(clause) = cursor.version_after_name() => Piece::Text(clause),
                _ if previous != Some(&Token::Period)
                    && let Some(piece) = cursor.path_as_table(previous) =>
                {
                    piece
                }
                _ if previous != Some(&Token::Period)
                    && *cursor.ahead(1) == Token::LParen
                    && cursor.eat("IDENTIFIER") =>
                {
                    // It can also be the name of a table, before a list of columns.
                    let Ok(Ok([name])) = cursor.parenthesized(Cursor::expression).map(<[_; 1]>::try_from) else {
                        continue;
                    };
                    constants.push(name);
                    Piece::Name
                }
                _ => {
                    cursor.parser.advance_token();
                    continue;
                }
            };
            pieces
                .push((lexed.extents().get(start)?.start..lexed.extents().get(cursor.parser.index() - 1)?.end, piece));
        }
        (!pieces.is_empty()).then_some(Self { constants, form: Form::Pieces(pieces) })
    }

    pub fn is_immediate(&self) -> bool {
        matches!(self.form, Form::Immediate { .. })
    }

    /// `table_at` gives the name of the table in a folder.
    pub fn expand(
        self,
        text: &str,
        values: Vec<String>,
        table_at: impl Fn(&str) -> Result<FullName>,
    ) -> Result<String> {
        let mut values = values.into_iter();
        let mut next = || values.next().unwrap_or_default();
        let (into, arguments) = match self.form {
            Form::Immediate { into, arguments } => (into, arguments),
            Form::Pieces(pieces) => {
                let filled = |(place, piece)| match piece {
                    Piece::Text(text) => Ok((place, text)),
                    Piece::Name => Ok((place, as_name(&next())?)),
                    Piece::Table(path) => Ok((place, full_name(&table_at(&path)?))),
                };
                return spliced(
                    text,
                    0..text.len(),
                    pieces.into_iter().map(filled).collect::<Result<Vec<_>>>()?.into_iter(),
                );
            }
        };
        let inner = next();
        let markers = Markers::of(&Lexed::new(&inner)?)?;
        let named = |name: &String| {
            let given =
                arguments.iter().find(|(own, _)| own.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(name)));
            given
                .map(|(_, value)| value)
                .ok_or_else(|| ErrorClass::InvalidArgument.error(format_args!("USING gives no value AS {name}.")))
        };
        let values = match markers.names.as_slice() {
            [] => arguments.iter().map(|(_, value)| value).collect(),
            names => names.iter().map(named).collect::<Result<Vec<_>>>()?,
        };
        let filled = markers.fill(&inner, 0..inner.len(), &values)?;
        let into: Vec<_> = into.iter().map(|name| backticked(name.as_str())).collect();
        Ok(if into.is_empty() { filled } else { format!("SET VAR ({}) = {filled}", into.join(", ")) })
    }
}

/// Whatever the text holds, it becomes a name and nothing else.
fn as_name(text: &str) -> Result<String> {
    let parts = |cursor: &mut Cursor| {
        let mut parts = vec![backticked(&cursor.word()?)];
        while cursor.eat_token(Token::Period) {
            parts.push(backticked(&cursor.word()?));
        }
        Ok(parts.join("."))
    };
    whole(text, "name", parts).map_err(|_| {
        ErrorClass::InvalidArgument
            .error("IDENTIFIER takes a name such as 'main.sales.orders', with backticks around a part that needs them.")
    })
}

impl Cursor<'_> {
    /// `@v3` or `@20260102030405000`, as the clause that says the same.
    fn version_after_name(&mut self) -> Option<String> {
        let is_digits = |text: &&str| !text.is_empty() && text.bytes().all(|digit| digit.is_ascii_digit());
        let given = Some(self.ahead(1).to_string()).filter(|_| *self.ahead(0) == Token::Char('@'))?;
        let clause = match given.strip_prefix(['v', 'V']) {
            Some(version) => format!("VERSION AS OF {}", Some(version).filter(is_digits)?),
            None => {
                let time = Some(given.as_str()).filter(|time| time.len() == 17 && is_digits(time))?;
                let parts =
                    [(0..4, ""), (4..6, "-"), (6..8, "-"), (8..10, " "), (10..12, ":"), (12..14, ":"), (14..17, ".")];
                let parts = parts.map(|(digits, before)| [before, time.get(digits).unwrap_or_default()].concat());
                format!("TIMESTAMP AS OF '{}'", parts.concat())
            }
        };
        (0..2).for_each(|_| self.parser.advance_token());
        Some(clause)
    }

    /// A format and a path, as in delta.`/data/orders`.
    fn path_as_table(&mut self, previous: Option<&Token>) -> Option<Piece> {
        let (Token::Word(format), Token::Period, Token::Word(path)) = (self.ahead(0), self.ahead(1), self.ahead(2))
        else {
            return None;
        };
        let (format, path) = (format.value.to_lowercase(), Some(&path.value).filter(|path| path.contains('/'))?);
        let is_read = [Keyword::FROM, Keyword::JOIN, Keyword::USING].into_iter().any(|word| is_keyword(previous, word));
        // Written in this way, Spark takes CSV for text without a header.
        let options = if format == "csv" { ", header => false, inferSchema => false" } else { "" };
        let piece = match format.as_str() {
            "delta" => Piece::Table(path.clone()),
            "csv" | "json" | "parquet" | "avro" | "text" if is_read => {
                Piece::Text(format!("read_files({}, format => '{format}'{options})", quote_string(path)))
            }
            _ => return None,
        };
        (0..3).for_each(|_| self.parser.advance_token());
        Some(piece)
    }

    pub(crate) fn immediate(&mut self) -> Result<Dynamic> {
        self.expect("EXECUTE IMMEDIATE")?;
        let constants = vec![self.expression()?];
        let into = if self.eat("INTO") { self.list(Self::own_name)? } else { Vec::new() };
        let arguments = match () {
            _ if !self.eat("USING") => Vec::new(),
            _ if *self.ahead(0) == Token::LParen => self.parenthesized(Self::immediate_argument)?,
            _ => self.list(Self::immediate_argument)?,
        };
        Ok(Dynamic { constants, form: Form::Immediate { into, arguments } })
    }

    /// A variable stays a name, so its value is not in the audit. With `session.` before it, no column can take its place.
    fn immediate_argument(&mut self) -> Result<(Option<String>, String)> {
        let start = self.parser.index();
        let value = self.expression()?;
        let (text, tokens) = (self.lexed.source(start..self.parser.index()), self.parser.index() - start);
        let is_name = |expr: &Expr| matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_));
        let find = |expr: &Expr| {
            if is_name(expr) { std::ops::ControlFlow::Break(()) } else { std::ops::ControlFlow::Continue(()) }
        };
        let variable = is_name(&value).then(|| whole(text, "name", |cursor| cursor.full_name())).transpose()?;
        let variable = variable.as_ref().and_then(session_name).map(Name::as_str);
        let sql = match variable {
            Some(name) => format!("session.{}", backticked(name)),
            None if visit_expressions(&value, find).is_break() => {
                return self.unsupported(
                    "A variable inside an argument of USING",
                    "Give the result to a variable, and pass that.",
                );
            }
            None if tokens == 1 => text.to_owned(),
            None => format!("({text})"),
        };
        let has_alias = self.eat("AS") || matches!(self.ahead(0), Token::Word(_));
        Ok((has_alias.then(|| self.word()).transpose()?.or(variable.map(str::to_owned)), sql))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(text: &str, value: &str) -> Result<String> {
        Dynamic::of(text).unwrap().expand(text, vec![value.to_owned()], FullName::parse)
    }

    #[test]
    fn a_computed_name_is_only_ever_a_name() {
        let text = "DROP TABLE IDENTIFIER(t)";
        assert_eq!(expanded(text, "a.`b``; c`").unwrap(), "DROP TABLE  `a`.`b``; c` ");
        assert_eq!(expanded(text, "a; DROP TABLE b").unwrap_err().class, ErrorClass::InvalidArgument);
        assert!(Dynamic::of("INSERT INTO identifier (a, b) SELECT t.identifier(1), 'IDENTIFIER(x)'").is_none());
    }

    #[test]
    fn a_path_is_no_parameter() {
        let filled =
            expanded("EXECUTE IMMEDIATE s INTO n USING v, 1 + 1 AS b", "SELECT p:v, value:b, :b WHERE x=:v").unwrap();
        assert_eq!(filled, "SET VAR (`n`) = SELECT p:v, value:b,  (1 + 1)  WHERE x= session.`v` ");
    }
}
