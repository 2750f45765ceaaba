//! What the audit keeps of a statement's text.

use std::sync::LazyLock;

use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::{SECRET_OPTIONS, TOKEN_PREFIX};
use regex::Regex;

const MAX_BYTES: usize = 64 << 10;
/// Their literals are rows.
const WRITES: [&str; 4] = ["insert", "update", "merge", "values"];
/// Their strings can be salts or keys.
const DEFINITIONS: [&str; 5] = ["function", "mask", "filter", "policy", "view"];
const CIPHERS: [&str; 4] = ["aes_encrypt", "aes_decrypt", "try_aes_decrypt", "hmac"];

/// What is known of a statement's text.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Wording {
    #[default]
    Any,
    /// It did not parse, so any value in it may be a password.
    Unread,
    /// Its literals may be rows.
    Rows,
    /// It changes who sees what, with constants that may be salts.
    Policy,
    /// It changes who sees what, and has only names and tags.
    Names,
}

impl Wording {
    /// Padding must not push a change of access out of its record.
    pub(crate) fn kept(self, sql: &str, is_allowed: bool) -> String {
        let text = match self {
            Self::Any => return redacted(sql),
            Self::Unread => without_keys(&before_values(sql)),
            Self::Rows => without_keys(&without_literals(sql, true)),
            Self::Policy => without_keys(&without_literals(sql, false)),
            Self::Names => without_keys(sql),
        };
        if is_allowed && matches!(self, Self::Policy | Self::Names) { text } else { shortened(text) }
    }
}

fn before_values(sql: &str) -> String {
    sql.split_once(['(', '=', '\'', '"', '$']).map_or_else(|| sql.to_owned(), |(start, _)| format!("{start}…"))
}

/// Without tokens, and without the passwords and queries of URLs.
pub(crate) fn without_keys(text: &str) -> String {
    static KEYS: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let token = format!("({TOKEN_PREFIX})[[:word:]-]+|(eyJ)[[:word:]-]+\\.[[:word:].-]+");
        Regex::new(&format!(r#"{token}|(://)[^/ '"@:]*:[^ '"@]*@|(://[^ '"?]*\?)[^ '"]*=[^ '"]*"#)).ok()
    });
    if [TOKEN_PREFIX, "eyJ", "://"].iter().all(|start| !text.contains(start)) {
        return text.to_owned();
    }
    KEYS.as_ref().map(|keys| keys.replace_all(text, "$1$2$3$4…").into_owned()).unwrap_or_default()
}

fn without_literals(sql: &str, numbers_too: bool) -> String {
    let Ok(lexed) = Lexed::new(sql) else { return before_values(sql) };
    let (mut kept, mut position) = (String::new(), 0);
    for (token, bytes) in lexed.tokens().zip(lexed.extents()) {
        let stand_in = match token {
            Token::SingleQuotedString(_) | Token::HexStringLiteral(_) => "'…'",
            Token::Number(..) if numbers_too => "…",
            _ => continue,
        };
        kept.extend([sql.get(position..bytes.start).unwrap_or_default(), stand_in]);
        position = bytes.end;
    }
    kept + sql.get(position..).unwrap_or_default()
}

/// It goes by words alone, so it holds for mistyped SQL too.
pub fn redacted(sql: &str) -> String {
    let holds = |wanted: &[&str]| {
        let mut words = sql.split(|c: char| !c.is_alphanumeric() && c != '_');
        words.any(|word| wanted.iter().any(|wanted| word.eq_ignore_ascii_case(wanted)))
    };
    let writes = holds(&WRITES);
    let hides =
        writes || holds(&CIPHERS) || (holds(&["create", "alter"]) && holds(&DEFINITIONS)) || may_hold_secret(sql);
    shortened(if hides { without_keys(&without_literals(sql, writes)) } else { without_keys(sql) })
}

/// The most of a statement's text that a record can hold. Only a change of access is kept at any length.
pub fn recorded_bytes(sql: &str) -> usize {
    let first = sql.trim_start().split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default();
    let is_of_rows =
        ["select", "with", "insert", "update", "delete", "merge"].iter().any(|word| first.eq_ignore_ascii_case(word));
    if is_of_rows { sql.len().min(MAX_BYTES) } else { sql.len() }
}

fn shortened(mut text: String) -> String {
    if text.len() > MAX_BYTES {
        text.truncate(text.floor_char_boundary(MAX_BYTES));
        text.push('…');
    }
    text
}

/// Whether a text could hold a storage credential's keys, or a token. It looks only at words, so it holds for mistyped SQL too.
pub fn may_hold_secret(sql: &str) -> bool {
    let sql = sql.to_lowercase();
    let defines_credential = sql.contains("credential") && sql.contains('=');
    defines_credential
        || sql.contains(TOKEN_PREFIX)
        || ["bearertoken", "sharecredentialsversion"].iter().any(|key| sql.contains(key))
        || SECRET_OPTIONS.iter().any(|option| sql.contains(option))
}

/// Cut off before the first value, if it may hold a secret.
pub fn without_secrets(sql: &str) -> String {
    match sql.find(['(', '=', '\'', '"']).into_iter().chain(sql.find(TOKEN_PREFIX)).min().and_then(|end| sql.get(..end))
    {
        Some(start) if may_hold_secret(sql) => format!("{start}…"),
        _ => sql.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_salts_and_keys_are_left_out() {
        for (sql, kept) in [
            ("SELECT a FROM reviews WHERE created = 'x' LIMIT 5", "SELECT a FROM reviews WHERE created = 'x' LIMIT 5"),
            ("insert into t values (90000, \"Ada\", x'ff')", "insert into t values (…, '…', '…')"),
            ("INSERT INTO t VALUES (1, 'open", "INSERT INTO t VALUES …"),
            (
                "CREATE FUNCTION f(v STRING) RETURN sha2('salt' || v, 256)",
                "CREATE FUNCTION f(v STRING) RETURN sha2('…' || v, 256)",
            ),
            ("SELECT lwt_ab_1", "SELECT lwt_…"),
            ("SELECT 'eyJhb.eyJz.c2ln'", "SELECT 'eyJ…'"),
            ("SELECT read_files(secret_access_key => 'k')", "SELECT read_files(secret_access_key => '…')"),
            ("LIST 's3://id:se/cret@b/x' 'https://h/x?sig=1'", "LIST 's3://…b/x' 'https://h/x?…'"),
            ("LIST 'abfss://c@a.example/x?.csv'", "LIST 'abfss://c@a.example/x?.csv'"),
        ] {
            assert_eq!(redacted(sql), kept);
        }
        assert!(redacted(&"é".repeat(MAX_BYTES)).len() < MAX_BYTES + 4);
    }
}
