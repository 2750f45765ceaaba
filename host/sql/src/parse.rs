//! Picks the kind of statement, and reads the short ones.

use lakewarden_audit::may_hold_secret;
use lakewarden_policies::sql::{Lexed, Token, syntax_error};
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::cursor::Spellings;
use crate::statement::{Prepared, PrincipalChange, Show, Statement, Target};

/// First words that Databricks or DataFusion would run.
const UNSUPPORTED: &[&str] =
    &["REFRESH", "SYNC", "CACHE", "UNCACHE", "CLEAR CACHE", "CALL", "MSCK", "REPAIR", "FSCK", "LIST", "REPLACE"];

pub fn parse(text: &str) -> Result<(Statement, Spellings)> {
    whole_statement(text).map_err(|error| match error.cause::<SyntaxError>() {
        Some(syntax) if may_hold_secret(text) => SyntaxError { found: None, ..syntax.clone() }.into(),
        _ => error,
    })
}

fn whole_statement(text: &str) -> Result<(Statement, Spellings)> {
    whole(text, "statement", |cursor| Ok((cursor.statement()?, Spellings::of(cursor.lexed))))
}

/// A column's type as the metastore spells it, and how it was declared if that limits the length of its strings.
pub fn parse_column_type(text: &str) -> Result<(String, Option<String>)> {
    whole(text, "type", |cursor| cursor.column_type())
}

/// The text of a view's query, without what surrounds it.
pub fn parse_view_body(text: &str) -> Result<String> {
    whole(text, "query", |cursor| cursor.source_of(Cursor::query).map(str::to_owned))
}

/// The text that follows a function's `RETURN`, without what surrounds it.
pub fn parse_function_body(text: &str) -> Result<String> {
    whole(text, "function", |cursor| cursor.rest())
}

pub(crate) fn whole<T>(text: &str, what: &str, read: impl FnOnce(&mut Cursor) -> Result<T>) -> Result<T> {
    let lexed = Lexed::new(text)?;
    let mut cursor = Cursor { parser: lexed.parser(), lexed: &lexed };
    let read = read(&mut cursor)?;
    while cursor.eat_token(Token::SemiColon) {}
    if *cursor.ahead(0) != Token::EOF {
        return cursor.expected(&format!("the end of the {what}"));
    }
    Ok(read)
}

impl Cursor<'_> {
    pub(crate) fn sees_query(&self) -> bool {
        ["SELECT", "WITH", "VALUES", "FROM"].iter().any(|word| self.sees(word)) || *self.ahead(0) == Token::LParen
    }

    pub(crate) fn statement(&mut self) -> Result<Statement> {
        match () {
            _ if self.sees("WITH") && self.leads_to_write() => self.write_with_ctes(),
            _ if self.sees_query() => self.query().map(Statement::Query),
            _ if self.eat("EXPLAIN") => self.explain(),
            _ if self.eat("INSERT") => self.insert(),
            _ if self.eat("UPDATE") => self.update(),
            _ if self.eat("DELETE") => self.delete(),
            _ if self.eat("MERGE") => self.merge(),
            _ if let Some(statement) = self.sharing_statement()? => Ok(statement),
            _ if let Some(statement) = self.storage_statement()? => Ok(statement),
            _ if let Some(statement) = self.token_statement()? => Ok(statement),
            _ if let Some(statement) = self.steward_statement()? => Ok(statement),
            _ if let Some(control) = self.transaction_control()? => Ok(Statement::Transaction(control)),
            _ if self.eat("CREATE") => self.create(),
            _ if self.eat("ALTER") => self.alter(),
            _ if !self.sees("DROP TEMPORARY") && !self.sees("DROP TEMP") && self.eat("DROP") => self.drop(),
            _ if self.eat("COMMENT ON") => self.comment_on(),
            _ if self.eat("GRANT") => self.grant(Some(Effect::Allow), "TO"),
            _ if self.eat("DENY") => self.grant(Some(Effect::Deny), "TO"),
            _ if self.eat("REVOKE") => self.grant(None, "FROM"),
            _ if self.eat("SHOW") => self.show().map(Statement::Show),
            _ if self.eat("SEARCH") => Ok(Statement::Show(Show::Search(self.string()?))),
            _ if self.eat_any(&["DESCRIBE", "DESC"]) => self.describe().map(Statement::Show),
            _ if self.eat_any(&["USE CATALOG", "SET CATALOG"]) => {
                let name = FullName(vec![Name::new(&self.word_or_string()?)?]);
                Ok(Statement::Use(Target { kind: Kind::Catalog, name }))
            }
            _ if self.eat_any(&["USE SCHEMA", "USE DATABASE", "USE"]) => self.named(Kind::Schema).map(Statement::Use),
            _ if self.eat("SET SESSION AUTHORIZATION") => self.principal().map(Statement::SetAuthorization),
            _ if self.eat("SET WORKSPACE") => self.principal().map(Statement::SetWorkspace),
            _ if self.eat("SET TAG ON") => self.one_tag(true),
            _ if self.eat("UNSET TAG ON") => self.one_tag(false),
            _ if self.eat("CANCEL STATEMENT") => self.string().map(Statement::Cancel),
            _ if self.eat("PREPARE") => self.prepare(),
            _ if self.sees("EXECUTE IMMEDIATE") => self
                .immediate()
                .and_then(|_| self.unsupported("EXECUTE IMMEDIATE inside another statement", "Run it by itself.")),
            _ if self.eat("EXECUTE") => self.execute(),
            _ if self.eat_any(&["DEALLOCATE PREPARE", "DEALLOCATE"]) => {
                Ok(Statement::Deallocate(if self.eat("ALL") { None } else { Some(self.name()?) }))
            }
            _ if let Some(change) = self.session_change()? => Ok(change.into()),
            _ => self.refuse(UNSUPPORTED).and_then(|()| self.expected("a statement, such as SELECT, CREATE or GRANT")),
        }
    }

    fn explain(&mut self) -> Result<Statement> {
        let analyze = self.eat("ANALYZE");
        self.eat_any(&["EXTENDED", "FORMATTED", "VERBOSE"]);
        if !self.sees_query() {
            bail!(UnsupportedStatement, "EXPLAIN takes a query.");
        }
        Ok(Statement::Explain { analyze, query: self.query()? })
    }

    fn drop(&mut self) -> Result<Statement> {
        if self.eat("POLICY") {
            return self.drop_policy();
        }
        if let Some(kind) = self.principal_kind() {
            let change = PrincipalChange::Drop { if_exists: self.eat("IF EXISTS") };
            return Ok(Statement::Principal { kind, name: self.principal()?, change });
        }
        let kind = self.object_kind()?;
        let (if_exists, target) = (self.eat("IF EXISTS"), self.named(kind)?);
        let cascade = !self.eat("RESTRICT") && self.eat("CASCADE");
        Ok(Statement::Drop { target, if_exists, cascade })
    }

    pub(crate) fn object_kind(&mut self) -> Result<Kind> {
        self.refuse(&["METASTORE"])?;
        if let Some(kind) = self.kind() {
            return Ok(kind);
        }
        self.refuse(&["GLOBAL", "PROCEDURE", "TOKEN", "VOLUME", "CONNECTION", "INDEX", "ROLE", "STREAMING"])?;
        self.expected("a kind of object, such as TABLE, SCHEMA or USER")
    }

    pub(crate) fn privileges(&mut self, preposition: &str) -> Result<Vec<String>> {
        self.list(|cursor| {
            let mut words = vec![cursor.word()?];
            while matches!(cursor.ahead(0), Token::Word(_)) && !cursor.sees("ON") && !cursor.sees(preposition) {
                words.push(cursor.word()?);
            }
            Ok(words.join(" "))
        })
    }

    fn grant(&mut self, effect: Option<Effect>, preposition: &str) -> Result<Statement> {
        let privileges = self.privileges(preposition)?;
        self.expect("ON")?;
        let on = self.target()?;
        self.expect(preposition)?;
        if on.kind == Kind::Share {
            return self.grant_share(effect, &privileges, on).map(Statement::from);
        }
        let principals = self.list(Self::principal)?;
        Ok(Statement::Grant {
            effect,
            privileges,
            on,
            principals,
            until: if effect.is_some() { self.until()? } else { None },
        })
    }

    fn prepare(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let data_type = |cursor: &mut Self| cursor.parser.parse_data_type().map_err(syntax_error);
        let (mut types, mut type_list) = (Vec::new(), String::new());
        if *self.ahead(0) == Token::LParen {
            self.source_of(|cursor| cursor.parenthesized(data_type).map(|found| types = found))?
                .clone_into(&mut type_list);
        }
        self.expect("AS")?;
        Ok(Statement::Prepare { name, prepared: Prepared { types, type_list, text: self.rest()? } })
    }

    fn execute(&mut self) -> Result<Statement> {
        let name = self.name()?;
        let arguments = match () {
            _ if self.at_end() => Vec::new(),
            _ if self.eat("USING") => self.list(Self::expression)?,
            _ => self.parenthesized(Self::expression)?,
        };
        Ok(Statement::Execute { name, arguments })
    }
}
