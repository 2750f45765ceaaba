//! `CREATE POLICY` and `DROP POLICY`.

use lakewarden_policies::sql::Token;
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Change, IfExists, NamedCall, PolicyDefinition, Statement, Target};

const MAX_CONDITION_DEPTH: usize = 16;
const MAX_LIST: usize = 200;

impl Cursor<'_> {
    pub(crate) fn policy_scope(&mut self) -> Result<Target> {
        self.expect("ON")?;
        let scope = self.target()?;
        if !matches!(scope.kind, Kind::Catalog | Kind::Schema) && !scope.kind.is_relation() {
            bail!(ParseSyntaxError, "A policy is on a CATALOG, a SCHEMA or a TABLE.");
        }
        Ok(scope)
    }

    pub(crate) fn drop_policy(&mut self) -> Result<Statement> {
        let change = Change::DropPolicy { if_exists: self.eat("IF EXISTS"), name: self.name()? };
        Ok(Statement::Alter { target: self.policy_scope()?, if_exists: false, change })
    }

    pub(crate) fn create_policy(&mut self, if_exists: IfExists) -> Result<Statement> {
        let (name, target, comment) = (self.name()?, self.policy_scope()?, self.comment()?);
        let masks = self.eat("COLUMN MASK");
        if !masks && !self.eat("ROW FILTER") {
            return self.expected("ROW FILTER or COLUMN MASK");
        }
        let function = self.full_name()?;
        self.expect("TO")?;
        let to = self.list(Self::principal)?;
        let except = if self.eat("EXCEPT") { self.list(Self::principal)? } else { Vec::new() };
        if to.len().max(except.len()) > MAX_LIST {
            bail!(LimitExceeded, "TO and EXCEPT may each name at most {MAX_LIST} principals. Use a group.");
        }
        self.expect("FOR TABLES")?;
        let when = self.eat("WHEN").then(|| self.condition(0)).transpose()?;
        let matches = if self.eat("MATCH COLUMNS") { self.list(Self::column_match)? } else { Vec::new() };
        let on_column = masks.then(|| self.expect("ON COLUMN").and_then(|()| self.name())).transpose()?;
        let call = NamedCall { function, arguments: self.using_columns()? };
        let policy = Box::new(PolicyDefinition { name, comment, call, on_column, to, except, when, matches });
        Ok(Statement::Alter { target, if_exists: false, change: Change::CreatePolicy { if_exists, policy } })
    }

    fn column_match(&mut self) -> Result<ColumnMatch> {
        let condition = self.condition(0)?;
        self.eat("AS");
        Ok(ColumnMatch { condition, alias: self.name()? })
    }

    fn condition(&mut self, depth: usize) -> Result<TagCondition> {
        self.joined("OR", TagCondition::Any, |cursor| {
            cursor.joined("AND", TagCondition::All, |cursor| cursor.tag_test(depth))
        })
    }

    fn joined(
        &mut self,
        word: &str,
        combine: fn(Vec<TagCondition>) -> TagCondition,
        part: impl Fn(&mut Self) -> Result<TagCondition>,
    ) -> Result<TagCondition> {
        let mut parts = vec![part(self)?];
        while self.eat(word) {
            parts.push(part(self)?);
        }
        if parts.len() > MAX_LIST {
            bail!(LimitExceeded, "A tag condition may join at most {MAX_LIST} tests.");
        }
        Ok(if parts.len() == 1 { parts.remove(0) } else { combine(parts) })
    }

    fn tag_test(&mut self, depth: usize) -> Result<TagCondition> {
        if depth > MAX_CONDITION_DEPTH {
            bail!(LimitExceeded, "A tag condition may nest at most {MAX_CONDITION_DEPTH} deep.");
        }
        if self.eat("NOT") {
            return Ok(TagCondition::Not(Box::new(self.tag_test(depth + 1)?)));
        }
        if self.eat("TRUE") {
            return Ok(TagCondition::All(Vec::new()));
        }
        if self.eat_token(Token::LParen) {
            let inner = self.condition(depth + 1)?;
            return self.expect_token(Token::RParen).map(|()| inner);
        }
        let with_value = self.eat_any(&["has_tag_value", "hasTagValue"]);
        if !with_value && !self.eat_any(&["has_tag", "hasTag"]) {
            return self.expected("has_tag or has_tag_value");
        }
        Ok(match (self.parenthesized(Self::string)?.as_slice(), with_value) {
            ([key], false) => TagCondition::Has(Name::new(key)?),
            ([key, value], true) => TagCondition::HasValue(Name::new(key)?, value.clone()),
            _ => bail!(ParseSyntaxError, "Write has_tag('key') or has_tag_value('key', 'value')."),
        })
    }
}
