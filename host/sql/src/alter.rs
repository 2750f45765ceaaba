//! `ALTER`, `COMMENT ON` and `SET TAG`.

use lakewarden_policies::sql::Token;
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Change, PrincipalChange, Statement, Target};

impl Cursor<'_> {
    pub(crate) fn alter(&mut self) -> Result<Statement> {
        if let Some(kind) = self.principal_kind() {
            return Ok(Statement::Principal { kind, name: self.principal()?, change: self.principal_change()? });
        }
        if self.eat("TAG") {
            let (key, propagates) = (Name::new(&self.word_or_string()?)?, !self.eat("UNSET PROPAGATING"));
            if propagates && !self.eat("SET PROPAGATING") {
                return self.expected("SET PROPAGATING or UNSET PROPAGATING");
            }
            return Ok(Statement::Propagate { key, propagates });
        }
        let kind = if self.eat("METASTORE") { Kind::Metastore } else { self.object_kind()? };
        let (if_exists, target) = (self.eat("IF EXISTS"), self.named(kind)?);
        if let Some(statement) = self.alter_for_sharing(&target)? {
            return Ok(statement.into());
        }
        if let Some(change) = (kind == Kind::Table).then(|| self.reshape()).transpose()?.flatten() {
            return Ok(Statement::AlterSchema { table: target, if_exists, change });
        }
        Ok(Statement::Alter { target, if_exists, change: self.change(kind)? })
    }

    fn change(&mut self, kind: Kind) -> Result<Change> {
        let (has_columns, holds_tables) =
            (kind.is_relation(), matches!(kind, Kind::Metastore | Kind::Catalog | Kind::Schema));
        Ok(match kind {
            _ if holds_tables && self.eat("SET MANAGED LOCATION") => Change::ManagedLocation(Some(self.string()?)),
            _ if holds_tables && self.eat("UNSET MANAGED LOCATION") => Change::ManagedLocation(None),
            _ if self.eat_any(&["OWNER TO", "SET OWNER TO"]) => Change::Owner(self.principal()?),
            Kind::Metastore => {
                bail!(
                    UnsupportedStatement,
                    "ALTER METASTORE takes OWNER TO, [UN]SET MANAGED LOCATION, SET SHARING {{ON | OFF}} or SET RECIPIENT TOKEN LIFETIME."
                )
            }
            Kind::Catalog | Kind::Schema | Kind::View if let Some(changes) = self.property_changes()? => {
                Change::Properties(changes)
            }
            Kind::StorageCredential if self.eat("WITH") => Change::Credential(self.credential()?),
            Kind::ExternalLocation if self.eat("SET STORAGE CREDENTIAL") => {
                Change::UseCredential(self.named(Kind::StorageCredential)?)
            }
            _ if self.eat("RENAME TO") => Change::Rename(self.full_name()?),
            _ if self.sees("SET TAGS") || self.sees("UNSET TAGS") => self.tags(None)?,
            _ if has_columns && self.eat_any(&["ALTER COLUMN", "CHANGE COLUMN", "ALTER"]) => self.column_change()?,
            _ if kind.stores_rows() && self.eat("SET ROW FILTER") => Change::RowFilter(Some(self.row_filter()?)),
            _ if kind.stores_rows() && self.eat("DROP ROW FILTER") => Change::RowFilter(None),
            Kind::View if self.eat("AS") => Change::ViewBody(self.source_of(Self::query)?.to_owned()),
            Kind::Catalog if self.eat("BIND WORKSPACE") => {
                Change::Bind { workspace: self.name()?, read_only: self.eat("READ ONLY") }
            }
            Kind::Catalog if self.eat("UNBIND WORKSPACE") => Change::Unbind { workspace: self.name()? },
            Kind::Workspace if self.eat("SET DEFAULT CATALOG") => {
                Change::DefaultCatalog(Some(self.named(Kind::Catalog)?))
            }
            Kind::Workspace if self.eat("UNSET DEFAULT CATALOG") => Change::DefaultCatalog(None),
            Kind::Workspace if self.eat("ADD") => Change::Admit(self.members()?),
            Kind::Workspace if self.eat_any(&["DROP", "REMOVE"]) => Change::Expel(self.members()?),
            Kind::ExternalLocation if self.eat("SET READ ONLY") => Change::ReadOnly(true),
            Kind::ExternalLocation if self.eat("SET READ WRITE") => Change::ReadOnly(false),
            _ if ["ADD", "DROP", "SET", "UNSET", "RENAME", "CLUSTER"].iter().any(|word| self.sees(word)) => {
                bail!(
                    UnsupportedStatement,
                    "ALTER {} … {} {} is not supported.",
                    kind.keyword(),
                    self.ahead(0),
                    self.ahead(1)
                )
            }
            _ => return self.expected("a change, such as OWNER TO, RENAME TO or SET TAGS"),
        })
    }

    fn column_change(&mut self) -> Result<Change> {
        let column = self.name()?;

        Ok(match () {
            _ if self.eat("SET MASK") => Change::Mask { column, call: Some(self.mask()?) },
            _ if self.eat("DROP MASK") => Change::Mask { column, call: None },
            _ if self.sees("COMMENT") => Change::Comment { column: Some(column), text: self.comment()? },
            _ if self.sees("SET TAGS") || self.sees("UNSET TAGS") => self.tags(Some(column))?,
            _ => return self.expected("SET MASK, DROP MASK, SET TAGS, UNSET TAGS or COMMENT, or for a table TYPE, FIRST, AFTER or SET DEFAULT"),
        })
    }

    fn tags(&mut self, column: Option<Name>) -> Result<Change> {
        let set = !self.eat("UNSET TAGS") && self.eat("SET TAGS");
        Ok(Change::Tags { column, tags: self.parenthesized(|cursor| cursor.tag(set))? })
    }

    fn tag(&mut self, set: bool) -> Result<(Name, Option<String>)> {
        let key = Name::new(&self.word_or_string()?)?;
        let value = if set && self.eat_token(Token::Eq) { self.word_or_string()? } else { String::new() };
        Ok((key, set.then_some(value)))
    }

    /// `COLUMN table.column`, or any object.
    fn target_or_column(&mut self) -> Result<(Target, Option<Name>)> {
        if !self.eat("COLUMN") {
            return Ok((self.target()?, None));
        }
        let mut target = self.named(Kind::Table)?;
        let column = target.name.0.pop();
        if target.name.0.is_empty() {
            bail!(ParseSyntaxError, "Name the column with its table, as in COLUMN staff.ssn.");
        }
        Ok((target, column))
    }

    pub(crate) fn one_tag(&mut self, set: bool) -> Result<Statement> {
        let (target, column) = self.target_or_column()?;
        Ok(Statement::Alter { target, if_exists: false, change: Change::Tags { column, tags: vec![self.tag(set)?] } })
    }

    pub(crate) fn comment_on(&mut self) -> Result<Statement> {
        let text = |cursor: &mut Self| {
            cursor.expect("IS")?;
            if cursor.eat("NULL") { Ok(None) } else { cursor.string().map(Some) }
        };
        if let Some(kind) = self.principal_kind() {
            return Ok(Statement::Principal {
                kind,
                name: self.principal()?,
                change: PrincipalChange::Comment(text(self)?),
            });
        }
        let (target, column) = self.target_or_column()?;
        Ok(Statement::Alter { target, if_exists: false, change: Change::Comment { column, text: text(self)? } })
    }

    fn principal_change(&mut self) -> Result<PrincipalChange> {
        Ok(match () {
            _ if self.eat("ADD") => PrincipalChange::AddMembers(self.members()?, self.until()?),
            _ if self.eat("RENAME TO") => PrincipalChange::Rename { to: self.principal()?, force: self.eat("FORCE") },
            _ if self.eat_any(&["DROP", "REMOVE"]) => PrincipalChange::DropMembers(self.members()?),
            _ if self.eat("ACTIVATE") => PrincipalChange::Active(true),
            _ if self.eat("DEACTIVATE") => PrincipalChange::Active(false),
            _ if self.eat("SET ATTRIBUTES") => PrincipalChange::Attributes(self.parenthesized(|cursor| {
                let key = cursor.word_or_string()?;
                cursor.expect_token(Token::Eq)?;
                Ok((key, Some(cursor.attribute()?)))
            })?),
            _ if self.eat("UNSET ATTRIBUTES") => {
                PrincipalChange::Attributes(self.parenthesized(|cursor| Ok((cursor.word_or_string()?, None)))?)
            }
            _ => {
                return self.expected("ADD, DROP, RENAME TO, ACTIVATE, DEACTIVATE, SET ATTRIBUTES or UNSET ATTRIBUTES");
            }
        })
    }

    fn attribute(&mut self) -> Result<Attribute> {
        Ok(match self.ahead(0) {
            Token::SingleQuotedString(_) => Attribute::Text(self.string()?),
            _ if self.eat("TRUE") => Attribute::Flag(true),
            _ if self.eat("FALSE") => Attribute::Flag(false),
            _ if !self.eat("ARRAY") => Attribute::Number(self.integer()?),
            _ if matches!(self.ahead(1), Token::Number(..) | Token::Minus) => {
                Attribute::Numbers(self.parenthesized(Self::integer)?)
            }
            _ => Attribute::Texts(self.parenthesized(Self::string)?),
        })
    }

    fn integer(&mut self) -> Result<i64> {
        let sign = if self.eat_token(Token::Minus) { "-" } else { "" };
        let Ok(number) = format!("{sign}{}", self.ahead(0)).parse() else {
            return self.expected("a string, a whole number, true, false or array(…)");
        };
        self.parser.advance_token();
        Ok(number)
    }
}
