//! `SHOW` and `DESCRIBE`.

use lakewarden_policies::sql::Token;
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Show, Target};

/// Other words for some plurals.
const SYNONYMS: [(&str, Kind); 2] = [("DATABASES", Kind::Schema), ("USER FUNCTIONS", Kind::Function)];

const PRINCIPAL_LISTS: &[(&str, PrincipalKind)] = &[
    ("USERS", PrincipalKind::User),
    ("GROUPS", PrincipalKind::Group),
    ("SERVICE PRINCIPALS", PrincipalKind::ServicePrincipal),
];

impl Cursor<'_> {
    pub(crate) fn show(&mut self) -> Result<Show> {
        if self.eat("TABLES DROPPED") {
            return Ok(Show::Dropped { within: self.within()?, limit: self.limit()? });
        }
        let is_of_schema = self.sees_at(1, "IN") || self.sees_at(1, "FROM");
        let with_users = !self.sees("SYSTEM");
        if self.eat_any(&["ALL FUNCTIONS", "SYSTEM FUNCTIONS"]) || (!is_of_schema && self.eat("FUNCTIONS")) {
            return Ok(Show::Functions { with_users, like: self.like()? });
        }
        let plurals = Kind::ALL
            .iter()
            .filter(|kind| **kind != Kind::Metastore)
            .map(|kind| (format!("{}S", kind.keyword()), *kind));
        if let Some((_, kind)) =
            plurals.chain(SYNONYMS.map(|(words, kind)| (words.to_owned(), kind))).find(|(words, _)| self.eat(words))
        {
            return Ok(Show::Objects { kind, within: self.within()?, like: self.like()? });
        }
        if let Some(&(_, kind)) = PRINCIPAL_LISTS.iter().find(|(words, _)| self.eat(words)) {
            let holding =
                self.eat_any(&["WITH USER", "WITH GROUP", "WITH SERVICE PRINCIPAL"]).then(|| self.principal());
            return Ok(Show::Principals { kind, holding: holding.transpose()?, like: self.like()? });
        }
        Ok(match () {
            _ if self.eat("GRANTS TO") => Show::GrantsTo(self.principal()?),
            _ if self.eat_any(&["GRANTS", "GRANT"]) => {
                let principal = if self.sees("ON") { None } else { Some(self.principal()?) };
                self.expect("ON")?;
                Show::Grants { principal, on: self.target()? }
            }
            _ if self.eat_any(&["COLUMNS IN", "COLUMNS FROM"]) => {
                let table = self.full_name()?;
                Show::Columns(Target { kind: Kind::Table, name: FullName([self.within()?.0, table.0].concat()) })
            }
            _ if self.eat_any(&["CREATE TABLE", "CREATE VIEW"]) => Show::Definition(self.named(Kind::Table)?),
            _ if self.eat("TABLE EXTENDED") => Show::Extended { within: self.within()?, like: self.like()? },
            _ if self.eat("PARTITIONS") => {
                let value = |cursor: &mut Self| {
                    let name = cursor.name()?;
                    cursor.expect_token(Token::Eq)?;
                    Ok((name, cursor.expression()?))
                };
                let table = self.named(Kind::Table)?;
                Show::Partitions(table, if self.eat("PARTITION") { self.parenthesized(value)? } else { Vec::new() })
            }
            _ if self.eat("POLICIES") => Show::Policies { effective: false, on: self.policy_scope()?, only: None },
            _ if self.eat("EFFECTIVE POLICIES") => {
                Show::Policies { effective: true, on: self.policy_scope()?, only: None }
            }
            _ if self.eat("TBLPROPERTIES") => {
                let table = self.named(Kind::Table)?;
                Show::Properties {
                    table,
                    only: if self.at_end() { None } else { self.parenthesized(Self::property_key)?.pop() },
                }
            }
            _ if self.eat("STATEMENTS") => Show::Statements,
            _ if self.eat("UNPROTECTED COPIES") => Show::UnprotectedCopies,
            _ if self.eat("PROPAGATING TAGS") => Show::PropagatingTags,
            _ if self.eat("TAGS ON") => Show::Tags(self.target()?),
            _ if self.at_end() => return self.expected("what to show, such as TABLES or GRANTS"),
            _ => {
                return self
                    .unsupported(&format!("SHOW {}", self.ahead(0)), "Try SHOW TABLES, SHOW GRANTS or DESCRIBE.");
            }
        })
    }

    fn within(&mut self) -> Result<FullName> {
        if self.eat_any(&["IN", "FROM"]) { self.full_name() } else { Ok(FullName::default()) }
    }

    fn limit(&mut self) -> Result<Option<usize>> {
        self.eat("LIMIT").then(|| self.number("a number of rows")).transpose()
    }

    fn like(&mut self) -> Result<Option<String>> {
        (self.eat("LIKE") || !self.at_end()).then(|| self.word_or_string()).transpose()
    }

    pub(crate) fn describe(&mut self) -> Result<Show> {
        // A single word is a table's name, even when it is also a keyword.
        if matches!(self.ahead(1), Token::EOF | Token::SemiColon | Token::Period) && !self.sees("METASTORE") {
            return self.described(Kind::Table, false);
        }
        if self.eat("HISTORY") {
            return Ok(Show::History { table: self.named(Kind::Table)?, limit: self.limit()? });
        }
        if self.eat("DETAIL") {
            return self.named(Kind::Table).map(Show::Detail);
        }
        if self.eat("QUERY") || self.sees_query() {
            return self.query().map(Show::Query);
        }
        if self.eat("POLICY") {
            return Ok(Show::Policies { only: Some(self.name()?), effective: false, on: self.policy_scope()? });
        }
        if self.principal_kind().is_some() {
            return self.principal().map(Show::Principal);
        }
        let kind = self.kind().unwrap_or(Kind::Table);
        let extended = self.eat_any(&["EXTENDED", "FORMATTED"]);
        self.described(kind, extended)
    }

    fn described(&mut self, kind: Kind, extended: bool) -> Result<Show> {
        let target = self.named(kind)?;
        Ok(if kind.is_relation() && self.eat("AS JSON") {
            Show::Json(target)
        } else {
            Show::Object { target, extended }
        })
    }
}
