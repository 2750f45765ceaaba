//! Reads URLs as `java.net.URI` does: by RFC 2396, and with no part changed. A browser's parser normalizes them.

use std::net::Ipv6Addr;

use datafusion::arrow::array::{ArrayRef, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::datatypes::DataType::Utf8;
use datafusion::common::{Result, exec_err, plan_err};

use super::cells::Compiled;
use super::java_regex::{compile, failed};
use super::native::{Native, each_row, text_at};
use super::parameters::Parameter;
use crate::scalar::parameters::takes;

pub(super) const ALL: &[&Native] = &[
    &Native::nullable("parse_url", part_and_key, |_| Ok(Utf8), |arguments| parse(arguments, false)),
    &Native::nullable("try_parse_url", part_and_key, |_| Ok(Utf8), |arguments| parse(arguments, true)),
    &Native::strict("url_decode", takes![Text], |_| Ok(Utf8), |arguments| decode(arguments, false)),
    &Native::nullable("try_url_decode", takes![Text], |_| Ok(Utf8), |arguments| decode(arguments, true)),
];

fn part_and_key(types: &[DataType]) -> Result<Vec<DataType>> {
    match types.len() {
        2 | 3 => types.iter().map(|given| Parameter::Text.accept(given)).collect(),
        _ => plan_err!("Expected a URL, the name of a part, and perhaps a key."),
    }
}

fn decode(arguments: &[ArrayRef], is_try: bool) -> Result<ArrayRef> {
    each_row::<StringArray, _>(arguments, |row| match unescape(text_at(arguments, 0, row)?) {
        None if !is_try => exec_err!("In a URL, two hexadecimal digits follow each %."),
        text => Ok(text),
    })
}

fn unescape(text: &str) -> Option<String> {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next()?.replace('+', " ").into_bytes();
    for piece in pieces {
        let (code, rest) = piece.split_at_checked(2)?;
        bytes.push(u8::try_from(i16::from_str_radix(code, 16).ok()?).ok()?);
        bytes.extend(rest.replace('+', " ").into_bytes());
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

fn parse(arguments: &[ArrayRef], is_try: bool) -> Result<ArrayRef> {
    // In Spark, the key is a regular expression.
    let mut keys = Compiled::new(|key| compile(&format!("(&|^){key}=([^&]*)")));
    each_row::<StringArray, _>(arguments, |row| {
        let (part, has_key) = (text_at(arguments, 1, row)?, arguments.len() > 2);
        if has_key && part != "QUERY" {
            return Ok(None);
        }
        let Some(url) = Url::parse(text_at(arguments, 0, row)?) else {
            return if is_try {
                Ok(None)
            } else {
                exec_err!("The URL is not valid. try_parse_url gives NULL instead.")
            };
        };
        match url.query.filter(|_| has_key) {
            Some(query) => {
                let groups = keys.get(text_at(arguments, 2, row)?)?.captures(query).map_err(failed)?;
                Ok(groups.and_then(|groups| groups.get(2).map(|value| value.as_str().to_owned())))
            }
            None => Ok(url.part(part)),
        }
    })
}

#[derive(Default)]
struct Url<'a> {
    scheme: Option<&'a str>,
    authority: Option<&'a str>,
    user: Option<&'a str>,
    host: Option<&'a str>,
    path: Option<&'a str>,
    query: Option<&'a str>,
    fragment: Option<&'a str>,
}

const RESERVED: &str = ";/?:@&=+$,[]";

impl<'a> Url<'a> {
    fn parse(text: &'a str) -> Option<Self> {
        let (mut rest, fragment) = cut(text, '#');
        let mut url = Self { fragment, ..Self::default() };
        checked(fragment.unwrap_or_default(), RESERVED)?;
        if let Some((scheme, after)) = rest.split_once(':').filter(|(scheme, _)| !scheme.contains(['/', '?'])) {
            let is_name = scheme.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
            if !is_name || !scheme.starts_with(|c: char| c.is_ascii_alphabetic()) || after.is_empty() {
                return None;
            }
            (url.scheme, rest) = (Some(scheme), after);
            if !rest.starts_with('/') {
                return checked(rest, RESERVED).map(|_| url);
            }
        }
        (rest, url.query) = cut(rest, '?');
        checked(url.query.unwrap_or_default(), RESERVED)?;
        if let Some(after) = rest.strip_prefix("//") {
            let (authority, path) = after.split_at(after.find('/').unwrap_or(after.len()));
            (url.authority, rest) = (Some(authority).filter(|authority| !authority.is_empty()), path);
            if let Some((user, host)) = server(authority) {
                (url.user, url.host) = (user, Some(host));
            } else if after.is_empty() && url.query.is_none() && fragment.is_none() {
                return None;
            } else {
                checked(authority, "$,;:@&=+")?;
            }
        }
        url.path = Some(checked(rest, ":@&=+$,;/")?);
        Some(url)
    }

    fn part(&self, name: &str) -> Option<String> {
        let part = match name {
            "PROTOCOL" => self.scheme,
            "AUTHORITY" => self.authority,
            "USERINFO" => self.user,
            "HOST" => self.host,
            "QUERY" => self.query,
            "REF" => self.fragment,
            "FILE" if self.query.is_some() => return Some(format!("{}?{}", self.path?, self.query?)),
            "PATH" | "FILE" => self.path,
            _ => None,
        };
        part.map(str::to_owned)
    }
}

fn cut(text: &str, at: char) -> (&str, Option<&str>) {
    text.split_once(at).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// The text, if it has only escapes, unreserved characters and those `allowed`.
fn checked<'t>(text: &'t str, allowed: &str) -> Option<&'t str> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "%_-!.~*'()".contains(c) || allowed.contains(c);
    let is_foreign = |c: char| !c.is_ascii() && !c.is_control() && !c.is_whitespace();
    let is_code = |after: &str| after.get(..2).is_some_and(|code| code.chars().all(|c| c.is_ascii_hexdigit()));
    (text.chars().all(|c| is_plain(c) || is_foreign(c)) && text.split('%').skip(1).all(is_code)).then_some(text)
}

/// The user and the host, if the authority has the form `user@host:port`.
fn server(authority: &str) -> Option<(Option<&str>, &str)> {
    let (user, address) = authority.split_once('@').map_or((None, authority), |(user, rest)| (Some(user), rest));
    checked(user.unwrap_or_default(), ";:&=+$,")?;
    let end = if address.starts_with('[') { address.find(']').map(|at| at + 1) } else { address.find(':') };
    let (host, port) = address.split_at(end.unwrap_or(address.len()));
    let is_port = |digits: &str| {
        digits.is_empty() || (digits.chars().all(|c| c.is_ascii_digit()) && digits.parse::<i32>().is_ok())
    };
    (is_host(host) && (port.is_empty() || port.strip_prefix(':').is_some_and(is_port))).then_some((user, host))
}

fn is_host(host: &str) -> bool {
    if let Some(address) = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return cut(address, '%').0.parse::<Ipv6Addr>().is_ok();
    }
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let name = host.strip_suffix('.').unwrap_or(host);
    let is_name = name.rsplit_once('.').is_none_or(|(_, last)| last.starts_with(|c: char| c.is_ascii_alphabetic()));
    let is_address = host.split('.').count() == 4 && host.split('.').all(|byte| byte.parse::<u8>().is_ok());
    name.split('.').all(is_label) && (is_name || is_address)
}
