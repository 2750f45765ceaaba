//! Splits a message into statements, by PostgreSQL's tokens: double quotes make a name, and backslashes are plain.

use std::collections::HashSet;

use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use lakewarden_engine::Template;
use lakewarden_policies::{ErrorClass, Result, bail};

use super::catalog;
use super::spelling::{requote, respell, text_of};

/// The statements that are not the engine's are short.
const MAX_WORDS: usize = 32;
/// Each can be a token, and the tokenizer takes no limit.
const MAX_MARKS: usize = 1_000_000;
const LONG_SCRIPT_BYTES: usize = 64 << 10;
const MAX_CATALOG_TOKENS: usize = 100_000;

#[derive(Debug)]
struct Lexis;

impl Dialect for Lexis {
    fn is_identifier_start(&self, c: char) -> bool {
        c == '_' || c.is_ascii_alphabetic() || !(c.is_ascii() || c.is_whitespace())
    }

    fn is_identifier_part(&self, c: char) -> bool {
        self.is_identifier_start(c) || c.is_ascii_digit()
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }
}

/// One statement.
pub(super) struct Sql {
    pub(super) template: Template,
    /// Set for a query about `pg_catalog`.
    pub(super) for_catalog: Option<Vec<Token>>,
    /// The parameters, from 0, that stand alone in `ANY (…)` or `ALL (…)`.
    pub(super) lists: HashSet<usize>,
    /// Its first tokens, without quotes, and in lower case unless they had some.
    words: Vec<String>,
}

impl Sql {
    /// About as much as it holds.
    pub(super) fn bytes(&self) -> usize {
        self.template.bytes() + self.for_catalog.as_deref().map_or(0, size_of_val)
    }

    pub(super) fn words(&self) -> Vec<&str> {
        self.words.iter().map(String::as_str).collect()
    }
}

fn word(token: &Token) -> String {
    match token {
        Token::Word(word) if word.quote_style.is_some() => word.value.clone(),
        other => text_of(other).map_or_else(|| other.to_string().to_lowercase(), str::to_owned),
    }
}

pub(super) fn statements(script: &str) -> Result<Vec<Sql>> {
    if script.bytes().filter(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric()).count() > MAX_MARKS {
        bail!(
            LimitExceeded,
            "A message may have at most {MAX_MARKS} spaces and punctuation marks. Send long texts as parameters."
        );
    }
    // A long one takes seconds, for which other connections must not wait.
    if script.len() > LONG_SCRIPT_BYTES { tokio::task::block_in_place(|| split(script)) } else { split(script) }
}

pub(super) fn split(script: &str) -> Result<Vec<Sql>> {
    let tokens =
        Tokenizer::new(&Lexis, script).tokenize().map_err(|error| ErrorClass::ParseSyntaxError.error(error))?;
    let mut statements = Vec::new();
    for tokens in tokens.split(|token| *token == Token::SemiColon) {
        let solid: Vec<_> = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).collect();
        if solid.is_empty() {
            continue;
        }
        let for_catalog = catalog::is_asked_by(&solid).then(|| solid.iter().copied().cloned().collect::<Vec<_>>());
        if for_catalog.is_some() && solid.len() > MAX_CATALOG_TOKENS {
            bail!(LimitExceeded, "A query of pg_catalog may have at most {MAX_CATALOG_TOKENS} tokens.");
        }
        let list = |window: &[&Token]| match window {
            [keyword, Token::LParen, Token::Placeholder(mark), Token::RParen]
                if ["any", "all"].contains(&word(keyword).as_str()) =>
            {
                mark.trim_start_matches('$').parse::<usize>().ok()?.checked_sub(1)
            }
            _ => None,
        };
        let lists = solid.windows(4).filter_map(list).collect();
        let words = solid.into_iter().take(MAX_WORDS).map(word).collect();
        let text = if for_catalog.is_some() { requote(tokens) } else { respell(tokens)? };
        statements.push(Sql { template: Template::new(text)?, for_catalog, lists, words });
    }
    Ok(statements)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quotes_and_backslashes_keep_their_postgresql_meaning() {
        for (written, respelled) in [
            (r#"SELECT "a""b`c", `d e`, 'f\', E'g\'h', $x$'$x$"#, r#"SELECT `a"b``c`, `d e`, 'f\\', 'g\'h', '\''"#),
            (r"SELECT r'\d', 1.5BD, 10L, x'ff', $1 -- ';", "SELECT '\\\\d', 1.5BD, 10L, X'ff', $1 \n"),
        ] {
            assert_eq!(statements(written).unwrap().pop().unwrap().template.text(), respelled);
        }
    }
}
