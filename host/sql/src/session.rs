//! Statements about what only one session has: its variables, temporary objects and settings.

use lakewarden_policies::sql::Token;
use lakewarden_policies::sql::ast::{Expr, Query};
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Create, Statement};

const RETENTION_CHECK: &str = "spark.databricks.delta.retentiondurationcheck.enabled";

/// The starts of the settings that only say how Spark goes about its work.
const TUNING: [&str; 20] = [
    "enable_photon",
    "max_file_partition_bytes",
    "use_cached_result",
    "spark.databricks.adaptive.",
    "spark.databricks.delta.autocompact.",
    "spark.databricks.delta.merge.enablelowshuffle",
    "spark.databricks.delta.optimize.",
    "spark.databricks.delta.optimizewrite.",
    "spark.databricks.io.cache.",
    "spark.databricks.optimizer.",
    "spark.databricks.photon.",
    "spark.default.parallelism",
    "spark.sql.adaptive.",
    "spark.sql.autobroadcastjointhreshold",
    "spark.sql.broadcasttimeout",
    "spark.sql.cbo.",
    "spark.sql.files.maxpartitionbytes",
    "spark.sql.files.opencostinbytes",
    "spark.sql.join.prefersortmergejoin",
    "spark.sql.shuffle.partitions",
];

/// Those that change results, each with the one value that says what Lakewarden does.
const FIXED: [(&str, &str); 6] = [
    ("ansi_mode", "true"),
    ("legacy_time_parser_policy", "corrected"),
    ("spark.sql.ansi.enabled", "true"),
    ("spark.sql.casesensitive", "false"),
    ("spark.sql.legacy.timeparserpolicy", "corrected"),
    ("spark.sql.storeassignmentpolicy", "ansi"),
];

#[derive(Clone)]
pub enum SessionChange {
    /// A view, table or function.
    Create(Box<Create>),
    Drop {
        kind: Kind,
        name: Name,
        if_exists: bool,
    },
    /// The default is SQL. Without a type, the variable takes the default's.
    Declare {
        names: Vec<Name>,
        replaces: bool,
        data_type: Option<String>,
        default: Option<String>,
    },
    /// `None` is the variable's default.
    Assign(Vec<(Name, Option<Expr>)>),
    AssignRow(Vec<Name>, Box<Query>),
    DropVariable {
        name: Name,
        if_exists: bool,
    },
    /// `None` is UTC.
    TimeZone(Option<String>),
    RetentionCheck(bool),
    /// Whether each `MERGE` and `INSERT` has `WITH SCHEMA EVOLUTION`.
    MergeSchemas(bool),
    /// Whether `INSERT OVERWRITE` replaces only the partitions that it writes to.
    DynamicOverwrite(bool),
    /// `RESET` of every setting.
    Reset,
    /// A setting that can change nothing here, with what the user is told.
    Acknowledge(Option<String>),
}

/// The name of a variable or temporary object, which `session` or `system.session` may precede.
pub fn session_name(name: &FullName) -> Option<&Name> {
    let (own, before) = name.0.split_last()?;
    ["system", "session"].ends_with(&before.iter().map(Name::as_str).collect::<Vec<_>>()).then_some(own)
}

impl Cursor<'_> {
    /// `None` if the statement is of another kind.
    pub(crate) fn session_change(&mut self) -> Result<Option<SessionChange>> {
        Ok(Some(match () {
            _ if self.eat("DECLARE") => self.declare()?,
            _ if self.eat_any(&["SET VAR", "SET VARIABLE"]) => self.assign()?,
            _ if self.eat("SET TIME ZONE") => SessionChange::TimeZone(self.time_zone()?),
            _ if self.eat("SET") => self.setting(true)?,
            _ if self.eat("RESET") => {
                if self.at_end() {
                    SessionChange::Reset
                } else {
                    self.setting(false)?
                }
            }
            _ if self.eat_any(&["DROP TEMPORARY", "DROP TEMP"]) => {
                let kind = if self.eat_any(&["VARIABLE", "VAR"]) { None } else { Some(self.object_kind()?) };
                let (if_exists, name) = (self.eat("IF EXISTS"), self.own_name()?);
                match kind {
                    Some(kind) => SessionChange::Drop { kind, name, if_exists },
                    None => SessionChange::DropVariable { name, if_exists },
                }
            }
            _ => return Ok(None),
        }))
    }

    pub(crate) fn own_name(&mut self) -> Result<Name> {
        let name = self.full_name()?;
        let misplaced = || {
            ErrorClass::ParseSyntaxError
                .error(format_args!("{name} belongs to the session, so give it a name of one part."))
        };
        session_name(&name).cloned().ok_or_else(misplaced)
    }

    fn declare(&mut self) -> Result<SessionChange> {
        let replaces = self.eat("OR REPLACE");
        self.eat_any(&["VARIABLE", "VAR"]);
        let names = self.list(Self::own_name)?;
        if self.sees("CURSOR") {
            return self.unsupported("A cursor", "Run the query itself, since its rows arrive as they are read.");
        }
        let has_type = matches!(self.ahead(0), Token::Word(_)) && !self.sees("DEFAULT");
        let data_type = has_type.then(|| self.data_type()).transpose()?;
        let has_default = self.eat("DEFAULT") || self.eat_token(Token::Eq);
        let default = has_default.then(|| self.source_of(Self::expression)).transpose()?.map(str::to_owned);
        if !has_type && !has_default {
            return self.expected("a type, or DEFAULT and a value");
        }
        Ok(SessionChange::Declare { names, replaces, data_type, default })
    }

    fn assign(&mut self) -> Result<SessionChange> {
        if *self.ahead(0) == Token::LParen {
            let names = self.parenthesized(Self::own_name)?;
            self.expect_token(Token::Eq)?;
            return Ok(SessionChange::AssignRow(names, self.query()?));
        }
        let assignment = |cursor: &mut Self| {
            let name = cursor.own_name()?;
            cursor.expect_token(Token::Eq)?;
            Ok((name, (!cursor.eat("DEFAULT")).then(|| cursor.expression()).transpose()?))
        };
        self.list(assignment).map(SessionChange::Assign)
    }

    fn time_zone(&mut self) -> Result<Option<String>> {
        if self.sees("INTERVAL") {
            return self.unsupported("An interval as a time zone", "Give an offset such as '+02:00'.");
        }
        (!self.eat("LOCAL")).then(|| self.word_or_string()).transpose()
    }

    /// `has_value` is false for `RESET`.
    fn setting(&mut self, has_value: bool) -> Result<SessionChange> {
        if has_value && !matches!(self.ahead(0), Token::Word(_)) {
            return self.unsupported("A list of settings", "SELECT current_timezone() gives the one that can differ.");
        }
        let key = self.property_key()?.to_lowercase();
        let value = match has_value {
            true if self.eat_token(Token::Eq) => Some(self.rest()?.trim_matches(['\'', '"']).to_owned()),
            true => return self.unsupported("Showing a setting", "To change it, add = and a value."),
            false => None,
        };
        let is_first = |[first, second]: [&str; 2], usually: bool| -> Result<bool> {
            match value.as_ref().map(|value| value.to_lowercase()) {
                None => Ok(usually),
                Some(value) if value == first || value == second => Ok(value == first),
                Some(_) => bail!(InvalidArgument, "The setting {key} is {first} or {second}."),
            }
        };
        Ok(match (key.as_str(), FIXED.iter().find(|(own, _)| *own == key)) {
            ("timezone" | "spark.sql.session.timezone", _) => SessionChange::TimeZone(value),
            (RETENTION_CHECK, _) => SessionChange::RetentionCheck(is_first(["true", "false"], true)?),
            ("spark.databricks.delta.schema.automerge.enabled", _) => {
                SessionChange::MergeSchemas(is_first(["true", "false"], false)?)
            }
            ("spark.sql.sources.partitionoverwritemode", _) => {
                SessionChange::DynamicOverwrite(is_first(["dynamic", "static"], false)?)
            }
            (_, Some((_, only))) if value.as_ref().is_none_or(|value| value.eq_ignore_ascii_case(only)) => {
                SessionChange::Acknowledge(None)
            }
            (_, Some((_, only))) => bail!(UnsupportedStatement, "The setting {key} is supported only as {only}."),
            _ if TUNING.iter().any(|start| key.starts_with(start)) => {
                SessionChange::Acknowledge(Some(format!("{key} tunes Spark, and changes nothing here.")))
            }
            _ => bail!(
                UnsupportedStatement,
                "The setting {key} is not supported, and could change a result. To give a variable a value, write SET VAR."
            ),
        })
    }
}

impl From<SessionChange> for Statement {
    fn from(change: SessionChange) -> Self {
        Self::Session(change)
    }
}
