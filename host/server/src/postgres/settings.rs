//! The settings that PostgreSQL's clients read and set.

use std::collections::HashMap;
use std::time::Duration;

use lakewarden_policies::{FullName, Result, bail};
use pgwire::messages::PgWireBackendMessage as Backend;
use pgwire::messages::startup::ParameterStatus;

use super::statements::Client;
use crate::errors::invalid;

/// The version whose catalog and protocol are followed.
pub(super) const SERVER_VERSION: &str = "15.0";

pub(super) const READ_ONLY: &str = "default_transaction_read_only";

pub(super) const ISOLATION: &str = "default_transaction_isolation";
pub(super) const REPEATABLE_READ: &str = "repeatable read";

#[derive(Clone, Default)]
pub(super) struct Saved {
    place: [String; 2],
    settings: HashMap<&'static str, String>,
}

enum Takes {
    Anything,
    /// Only what it is already, in these spellings too.
    Only(&'static [&'static str]),
}

const SETTINGS: &[(&str, &str, Takes)] = &[
    ("server_version", SERVER_VERSION, Takes::Only(&[])),
    ("server_encoding", "UTF8", Takes::Only(&[])),
    ("client_encoding", "UTF8", Takes::Only(&["utf-8", "unicode"])),
    ("DateStyle", "ISO, MDY", Takes::Only(&["iso", "iso,mdy", "iso,ymd", "iso, ymd"])),
    ("IntervalStyle", "postgres", Takes::Only(&[])),
    ("TimeZone", "UTC", Takes::Only(&["gmt", "etc/utc", "+00:00"])),
    ("integer_datetimes", "on", Takes::Only(&[])),
    ("standard_conforming_strings", "on", Takes::Only(&["true"])),
    ("is_superuser", "off", Takes::Only(&[])),
    (READ_ONLY, "off", Takes::Anything),
    ("application_name", "", Takes::Anything),
    // PostgreSQL tells a new client those above.
    ("server_version_num", "150000", Takes::Only(&[])),
    ("transaction_isolation", "read committed", Takes::Only(&[])),
    (ISOLATION, "read committed", Takes::Anything),
    ("transaction_read_only", "off", Takes::Only(&["false"])),
    ("bytea_output", "hex", Takes::Only(&[])),
    ("max_identifier_length", "255", Takes::Only(&[])),
    ("max_index_keys", "32", Takes::Only(&[])),
    ("default_table_access_method", "delta", Takes::Only(&[])),
    ("extra_float_digits", "1", Takes::Anything),
    ("client_min_messages", "notice", Takes::Anything),
    ("lock_timeout", "0", Takes::Anything),
    ("idle_in_transaction_session_timeout", "0", Takes::Anything),
    ("search_path", "default", Takes::Anything),
    ("statement_timeout", "0", Takes::Anything),
];
const REPORTED: usize = 11;

fn find(name: &str) -> Option<&'static (&'static str, &'static str, Takes)> {
    SETTINGS.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name))
}

fn duration(text: &str) -> Option<Duration> {
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let (_, milliseconds) = [("", 1), ("ms", 1), ("s", 1_000), ("min", 60_000), ("h", 3_600_000)]
        .into_iter()
        .find(|(name, _)| *name == unit.trim())?;
    Some(Duration::from_millis(digits.parse::<u64>().ok()?.saturating_mul(milliseconds)))
}

/// The catalog and the schema that complete short names.
pub(super) fn place(session: &lakewarden_engine::Session) -> [String; 2] {
    let name = FullName::parse(&session.schema()).unwrap_or_default();
    [name.0.first(), name.0.last()].map(|part| part.map_or(String::new(), |part| part.as_str().to_owned()))
}

impl Client {
    pub(super) fn has_setting(name: &str) -> bool {
        find(name).is_some()
    }

    pub(super) fn setting(&self, name: &str) -> Option<String> {
        let ((name, default, _), [_, schema]) = (find(name)?, place(&self.session));
        Some(match *name {
            "search_path" => schema,
            "transaction_isolation" if self.mode().repeatable_read => REPEATABLE_READ.to_owned(),
            "transaction_read_only" if self.mode().read_only => "on".to_owned(),
            _ => self.settings.get(name).map_or(*default, String::as_str).to_owned(),
        })
    }

    pub(super) fn all_settings(&self) -> Vec<(&'static str, String)> {
        SETTINGS.iter().map(|(name, ..)| (*name, self.setting(name).unwrap_or_default())).collect()
    }

    pub(super) fn reported_settings(&self) -> impl Iterator<Item = Backend> + use<> {
        let reported = self.all_settings().into_iter().take(REPORTED);
        reported.map(|(name, value)| Backend::ParameterStatus(ParameterStatus::new(name.to_owned(), value)))
    }

    /// `None` is its default.
    pub(super) fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let Some((name, default, takes)) = find(name) else {
            bail!(NotFound("SETTING"), "There is no setting {name:?}.")
        };
        let mut value = value.unwrap_or(default);
        match (*name, takes) {
            (_, Takes::Only(others))
                if others.iter().chain([default]).any(|known| known.eq_ignore_ascii_case(value)) =>
            {
                return Ok(());
            }
            (_, Takes::Only(_)) => bail!(UnsupportedStatement, "{name} is always {default} here."),
            (READ_ONLY, _) => {
                value = if ["off", "false", "no", "0"].contains(&value.to_lowercase().as_str()) { "off" } else { "on" }
            }
            (ISOLATION, _) => {
                match [default, REPEATABLE_READ].into_iter().find(|level| level.eq_ignore_ascii_case(value)) {
                    Some(level) => value = level,
                    None => bail!(UnsupportedStatement, "The isolation levels are READ COMMITTED and REPEATABLE READ."),
                }
            }
            ("search_path", _) => {
                let mut schemas = value.split(',').map(|schema| schema.trim().trim_matches('"'));
                let schema = schemas.find(|schema| !["", "$user", "pg_catalog"].contains(schema)).unwrap_or(default);
                let [catalog, _] = place(&self.session);
                self.session.set_schema(&catalog, schema)?;
            }
            ("statement_timeout", _) => {
                let wanted =
                    duration(value).ok_or_else(|| invalid("Write statement_timeout as in 5000, '5s' or '2min'."))?;
                self.session.set_time_limit(Some(if wanted.is_zero() {
                    self.time_limit
                } else {
                    wanted.min(self.time_limit)
                }));
            }
            _ => {}
        }
        self.settings.insert(name, value.chars().take(255).collect());
        Ok(())
    }

    pub(super) fn saved(&self) -> Saved {
        Saved { place: place(&self.session), settings: self.settings.clone() }
    }

    pub(super) fn restore(&mut self, Saved { place: [catalog, schema], settings }: Saved) -> Result<()> {
        self.set("statement_timeout", settings.get("statement_timeout").map(String::as_str))?;
        self.settings = settings;
        self.session.set_schema(&catalog, &schema)
    }
}
