//! The definition of a column, and the changes to one or to a field inside it.

use lakewarden_policies::sql::Token;
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::parse::parse_column_type;
use crate::table::{SchemaChange, TableDefinition};

/// A column's name, and the way on to a field. `element`, `key` and `value` lead into arrays and maps.
pub type FieldPath = Vec<String>;
pub type FieldEdit = (FieldPath, FieldChange);

#[derive(Clone)]
pub enum FieldChange {
    /// With a type, and how that was declared if it limits the length of strings.
    Add(String, Option<String>),
    Type(String, Option<String>),
    Rename(String),
    Drop,
    Position(Position),
    Nullable(bool),
    Comment(Option<String>),
    /// As SQL.
    Default(Option<String>),
    Generated(String),
    Identity {
        start: i64,
        step: i64,
        takes_values: bool,
    },
    SyncIdentity,
}

#[derive(Clone)]
pub enum Position {
    First,
    After(String),
}

/// What follows the name in an `ALTER COLUMN` that changes the table's log.
const IN_LOG: [&str; 9] = [
    "TYPE",
    "SET DATA TYPE",
    "FIRST",
    "AFTER",
    "SET NOT NULL",
    "DROP NOT NULL",
    "SET DEFAULT",
    "DROP DEFAULT",
    "SYNC IDENTITY",
];

impl Cursor<'_> {
    pub(crate) fn field_path(&mut self) -> Result<FieldPath> {
        let mut path = vec![self.word()?];
        while self.eat_token(Token::Period) {
            path.push(self.word()?);
        }
        path.iter().try_for_each(|step| Name::new(step).map(drop)).map(|()| path)
    }

    /// With `is_added` it is one of `ADD COLUMN`, and may be a field or have a position.
    pub(crate) fn column(&mut self, table: &mut TableDefinition, needs_type: bool, is_added: bool) -> Result<Name> {
        let path = if is_added { self.field_path()? } else { vec![self.word()?] };
        let has_type =
            matches!(self.ahead(0), Token::Word(_)) && !["COMMENT", "MASK", "NOT"].iter().any(|word| self.sees(word));
        let (mut edits, name) = (Vec::new(), Name::new(&path.join("."))?);
        let (data_type, declared) =
            if needs_type || has_type { self.type_with_rules(&path, &mut edits)? } else { Default::default() };
        let (mut column, is_column) = (Column::new(path.join("."), data_type), path.len() == 1);
        loop {
            if self.eat("NOT NULL") {
                column.nullable = false;
            } else if is_column && self.eat("MASK") {
                table.masks.push((name.clone(), self.mask()?));
            } else if let Some(comment) = self.comment()? {
                column.comment = Some(comment);
            } else if let Some(change) = needs_type.then(|| self.column_clause(is_added)).transpose()?.flatten() {
                edits.push((path.clone(), change));
            } else if !(self.eat("NULL") || (is_column && self.constraint(Some(&name), table)?)) {
                break;
            }
        }
        self.refuse(&["COLLATE", "UNIQUE"])?;
        let is_value = |(_, change): &&FieldEdit| {
            matches!(change, FieldChange::Default(_) | FieldChange::Generated(_) | FieldChange::Identity { .. })
        };
        if edits.iter().filter(is_value).count() > 1 {
            bail!(ParseSyntaxError, "The column {name} can have only one of DEFAULT and GENERATED.");
        } else if edits.iter().any(|(_, change)| matches!(change, FieldChange::Identity { .. }))
            && column.data_type != "bigint"
        {
            bail!(InvalidArgument, "The identity column {name} must be a BIGINT.");
        }
        if is_column {
            table.declared_types.extend(declared.map(|declared| (column.name.clone(), declared)));
            table.columns.push(column);
        } else {
            table.edits.push((path.clone(), FieldChange::Add(column.data_type, declared)));
            table.edits.push((path.clone(), FieldChange::Comment(column.comment)));
            table.edits.extend((!column.nullable).then_some((path, FieldChange::Nullable(false))));
        }
        table.edits.extend(edits);
        Ok(name)
    }

    /// A type whose structs may say `NOT NULL` and `COMMENT` of their fields. Those go into `edits`.
    fn type_with_rules(&mut self, path: &[String], edits: &mut Vec<FieldEdit>) -> Result<(String, Option<String>)> {
        if *self.ahead(1) != Token::Lt {
            return self.column_type();
        }
        // For each open bracket: the step that leads into the present part, and whether that is a struct's field.
        let (mut text, mut open, mut parentheses) = (String::new(), Vec::<(String, bool)>::new(), 0);
        while text.is_empty() || !open.is_empty() {
            let here = || path.iter().cloned().chain(open.iter().map(|(step, _)| step.clone())).collect::<Vec<_>>();
            let (start, is_field) = (self.parser.index(), open.last().is_some_and(|(_, is_field)| *is_field));
            let follows_type = !matches!(
                start.checked_sub(1).and_then(|index| self.lexed.token(index)),
                Some(Token::Lt | Token::Comma)
            );
            if is_field && follows_type && self.eat("NOT NULL") {
                edits.push((here(), FieldChange::Nullable(false)));
                continue;
            } else if is_field && follows_type && self.sees("COMMENT") {
                edits.push((here(), FieldChange::Comment(self.comment()?)));
                continue;
            }
            let word_at = |distance| {
                if let Token::Word(word) = self.ahead(distance) { word.value.clone() } else { String::new() }
            };
            match (self.ahead(0), self.ahead(1)) {
                (Token::EOF | Token::SemiColon, _) => return self.expected(">"),
                (Token::Word(_), Token::Lt) => {
                    open.push(match () {
                        _ if self.sees("STRUCT") => (word_at(2), true),
                        _ if self.sees("MAP") => ("key".to_owned(), false),
                        _ => ("element".to_owned(), false),
                    });
                    self.parser.advance_token();
                }
                (Token::Comma, _) if parentheses == 0 => open
                    .last_mut()
                    .into_iter()
                    .for_each(|(step, _)| *step = if is_field { word_at(1) } else { "value".to_owned() }),
                (Token::LParen, _) => parentheses += 1,
                (Token::RParen, _) => parentheses -= 1,
                (Token::Gt, _) => open.truncate(open.len().saturating_sub(1)),
                (Token::ShiftRight, _) => open.truncate(open.len().saturating_sub(2)),
                (other, _) if other.to_string() == ">>>" => open.truncate(open.len().saturating_sub(3)),
                _ => {}
            }
            self.parser.advance_token();
            text.extend([self.lexed.source(start..self.parser.index()), " "]);
        }
        parse_column_type(&text)
    }

    fn column_clause(&mut self, is_added: bool) -> Result<Option<FieldChange>> {
        Ok(Some(match () {
            _ if is_added && self.sees("DEFAULT") => {
                return self
                    .unsupported("DEFAULT for a column that is added", "Add it, and then ALTER COLUMN … SET DEFAULT.");
            }
            _ if is_added && self.sees("GENERATED") => {
                return self.unsupported("Adding a generated column", "Declare it in CREATE OR REPLACE TABLE.");
            }
            _ if is_added => return Ok(self.position_of_field()?.map(FieldChange::Position)),
            _ if self.eat("DEFAULT") => FieldChange::Default(Some(self.source_of(Self::expression)?.to_owned())),
            _ if self.eat("GENERATED ALWAYS AS IDENTITY") => self.identity(false)?,
            _ if self.eat("GENERATED BY DEFAULT AS IDENTITY") => self.identity(true)?,
            _ if self.eat("GENERATED ALWAYS AS") => {
                self.expect_token(Token::LParen)?;
                let value = self.source_of(Self::expression)?.to_owned();
                self.expect_token(Token::RParen).map(|()| FieldChange::Generated(value))?
            }
            _ => return Ok(None),
        }))
    }

    fn identity(&mut self, takes_values: bool) -> Result<FieldChange> {
        let (mut start, mut step, has_options) = (1, 1, self.eat_token(Token::LParen));
        while has_options && !self.eat_token(Token::RParen) {
            match () {
                _ if self.eat("START WITH") => start = self.number("a whole number")?,
                _ if self.eat("INCREMENT BY") => step = self.number("a whole number")?,
                _ => return self.expected("START WITH or INCREMENT BY"),
            }
        }
        if step == 0 {
            bail!(InvalidArgument, "INCREMENT BY takes a number other than 0.");
        }
        Ok(FieldChange::Identity { start, step, takes_values })
    }

    fn position_of_field(&mut self) -> Result<Option<Position>> {
        if self.eat("FIRST") {
            return Ok(Some(Position::First));
        }
        self.eat("AFTER").then(|| self.word().map(Position::After)).transpose()
    }

    /// `RENAME COLUMN`, `DROP COLUMN`, and each `ALTER COLUMN` that changes the table's log.
    pub(crate) fn field_edits(&mut self) -> Result<Option<SchemaChange>> {
        let mut distance = 2 + usize::from(self.sees_at(1, "COLUMN"));
        let is_nested = *self.ahead(distance) == Token::Period;
        while *self.ahead(distance) == Token::Period {
            distance += 2;
        }
        let is_in_log = IN_LOG.iter().any(|words| self.sees_at(distance, words))
            || (is_nested && self.sees_at(distance, "COMMENT"));
        let (edits, if_exists) = match () {
            _ if self.eat("RENAME COLUMN") => {
                let path = self.field_path()?;
                self.expect("TO")?;
                let name = self.word()?;
                (vec![(path, Name::new(&name).map(|_| FieldChange::Rename(name))?)], false)
            }
            _ if self.eat_any(&["DROP COLUMNS", "DROP COLUMN"]) => {
                let if_exists = self.eat("IF EXISTS");
                let paths = if *self.ahead(0) == Token::LParen {
                    self.parenthesized(Self::field_path)?
                } else {
                    self.list(Self::field_path)?
                };
                (paths.into_iter().map(|path| (path, FieldChange::Drop)).collect(), if_exists)
            }
            _ if is_in_log && self.eat_any(&["ALTER COLUMN", "CHANGE COLUMN", "ALTER", "CHANGE"]) => {
                (self.list(|cursor| Ok((cursor.field_path()?, cursor.field_change()?)))?, false)
            }
            _ => return Ok(None),
        };
        Ok(Some(SchemaChange::Fields { edits, if_exists }))
    }

    fn field_change(&mut self) -> Result<FieldChange> {
        Ok(match () {
            _ if self.eat_any(&["TYPE", "SET DATA TYPE"]) => {
                self.column_type().map(|(own, declared)| FieldChange::Type(own, declared))?
            }
            _ if self.eat("SET NOT NULL") => FieldChange::Nullable(false),
            _ if self.eat("DROP NOT NULL") => FieldChange::Nullable(true),
            _ if self.eat("SET DEFAULT") => FieldChange::Default(Some(self.source_of(Self::expression)?.to_owned())),
            _ if self.eat("DROP DEFAULT") => FieldChange::Default(None),
            _ if self.eat("SYNC IDENTITY") => FieldChange::SyncIdentity,
            _ if self.sees("COMMENT") => FieldChange::Comment(self.comment()?),
            _ if let Some(position) = self.position_of_field()? => FieldChange::Position(position),
            _ => return self.expected("TYPE, FIRST, AFTER, SET DEFAULT or SET NOT NULL"),
        })
    }

    /// What follows `CLUSTER BY`.
    pub(crate) fn clustering(&mut self) -> Result<Vec<FieldPath>> {
        match () {
            _ if self.sees("AUTO") => self.unsupported("CLUSTER BY AUTO", "Name the columns that queries filter by."),
            _ if self.eat("NONE") => Ok(Vec::new()),
            _ => self.parenthesized(Self::field_path),
        }
    }
}
