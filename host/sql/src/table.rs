//! A table's columns and constraints, in `CREATE TABLE` and `ALTER TABLE`.

use crate::columns::{FieldEdit, FieldPath};
use crate::storage::TimeTravel;
use std::collections::BTreeMap;

use lakewarden_policies::sql::Token;
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Create, NamedCall, Target};

#[derive(Clone, Default)]
pub struct TableDefinition {
    /// In a materialized view, a column may have no type.
    pub columns: Vec<Column>,
    /// By column: the types that limit a length, such as `varchar(3)`.
    pub declared_types: BTreeMap<String, String>,
    /// What the columns have beyond their names and types, and new fields of structs.
    pub edits: Vec<FieldEdit>,
    pub masks: Vec<(Name, NamedCall)>,
    pub constraints: Vec<Constraint>,
    pub row_filter: Option<NamedCall>,
    pub partition_columns: Vec<Name>,
    pub clustering: Vec<FieldPath>,
    pub location: Option<String>,
    pub model: Option<Model>,
    /// With its text.
    pub query: Option<(Box<Query>, String)>,
}

/// The table of `LIKE` or `DEEP CLONE`.
#[derive(Clone)]
pub struct Model {
    pub table: Target,
    pub with_rows: bool,
    pub moment: Option<TimeTravel>,
}

#[derive(Clone)]
pub struct Constraint {
    pub name: Option<Name>,
    pub rule: ConstraintRule,
}

#[derive(Clone)]
pub enum ConstraintRule {
    Check(String),
    PrimaryKey(Vec<Name>),
    /// Without columns of its own, the other table's primary key is meant.
    ForeignKey(Vec<Name>, Target, Vec<Name>),
}

/// A change that reaches a table's Delta log.
#[derive(Clone)]
pub enum SchemaChange {
    /// Columns, with their masks, and constraints.
    Add(Box<TableDefinition>),
    /// Without a name it is the primary key.
    DropConstraint {
        name: Option<Name>,
        if_exists: bool,
    },
    /// With `if_exists`, a field that is missing is passed over.
    Fields {
        edits: Vec<FieldEdit>,
        if_exists: bool,
    },
    Cluster(Vec<FieldPath>),
    /// `None` removes the property.
    Properties(BTreeMap<String, Option<String>>),
}

impl Cursor<'_> {
    pub(crate) fn table(&mut self, create: &mut Create) -> Result<TableDefinition> {
        let (mut table, needs_types) = (TableDefinition::default(), create.target.kind == Kind::Table);
        if needs_types && ["LIKE", "CLONE", "DEEP CLONE"].iter().any(|words| self.sees(words)) {
            let with_rows = !self.eat("LIKE") && self.eat_any(&["DEEP CLONE", "CLONE"]);
            table.model = Some(Model {
                table: self.named(Kind::Table)?,
                with_rows,
                moment: if with_rows { self.time_travel()? } else { None },
            });
        } else if *self.ahead(0) == Token::LParen {
            self.parenthesized(|cursor| {
                if cursor.constraint(None, &mut table)? {
                    Ok(())
                } else {
                    cursor.column(&mut table, needs_types, false).map(drop)
                }
            })?;
        }
        loop {
            if self.eat("USING") {
                if !self.eat("DELTA") {
                    bail!(UnsupportedStatement, "Tables are Delta tables. Write USING DELTA, or leave USING out.");
                }
            } else if self.eat("PARTITIONED BY") {
                table.partition_columns = self.parenthesized(|cursor| match cursor.ahead(1) {
                    Token::Word(_) => cursor.column(&mut table, true, false),
                    _ => cursor.name(),
                })?;
            } else if self.eat("CLUSTER BY") {
                table.clustering = self.clustering()?;
            } else if needs_types && self.eat("LOCATION") {
                table.location = Some(self.string()?);
            } else if self.eat("WITH ROW FILTER") {
                table.row_filter = Some(self.row_filter()?);
            } else if !self.common_clause(create)? {
                break;
            }
        }
        self.refuse(&["STORED AS", "CLUSTERED BY", "OPTIONS", "SHALLOW CLONE"])?;
        self.refuse(&["SCHEDULE", "TRIGGER", "LOCATION"])?;
        if table.model.is_none() && (self.eat("AS") || self.sees_query() || !needs_types) {
            let start = self.parser.index();
            table.query = Some((self.query()?, self.lexed.source(start..self.parser.index()).to_owned()));
        }
        Ok(table)
    }

    /// Reads one if it comes next, of a table or of its `column`.
    pub(crate) fn constraint(&mut self, column: Option<&Name>, table: &mut TableDefinition) -> Result<bool> {
        let name = self.eat("CONSTRAINT").then(|| self.name()).transpose()?;
        let columns = |cursor: &mut Self| {
            column.map_or_else(|| cursor.parenthesized(Self::name), |column| Ok(vec![column.clone()]))
        };
        let rule = if *self.ahead(1) == Token::LParen && self.eat("CHECK") {
            self.expect_token(Token::LParen)?;
            let condition = self.source_of(Self::expression)?.to_owned();
            self.expect_token(Token::RParen)?;
            ConstraintRule::Check(condition)
        } else if self.eat("PRIMARY KEY") {
            ConstraintRule::PrimaryKey(columns(self)?)
        } else if self.eat("FOREIGN KEY") || (column.is_some() && self.sees("REFERENCES")) {
            let own = columns(self)?;
            self.expect("REFERENCES")?;
            let other = self.named(Kind::Table)?;
            ConstraintRule::ForeignKey(
                own,
                other,
                if *self.ahead(0) == Token::LParen { self.parenthesized(Self::name)? } else { Vec::new() },
            )
        } else {
            return if name.is_some() { self.expected("CHECK, PRIMARY KEY or FOREIGN KEY") } else { Ok(false) };
        };
        while self.eat_any(&["NOT ENFORCED", "RELY", "NORELY", "ON UPDATE NO ACTION", "ON DELETE NO ACTION"]) {}
        table.constraints.push(Constraint { name, rule });
        Ok(true)
    }

    /// `None` if what comes next changes only the metastore.
    pub(crate) fn reshape(&mut self) -> Result<Option<SchemaChange>> {
        Ok(Some(match () {
            _ if self.eat("ADD") => {
                self.refuse(&["PARTITION", "IF NOT EXISTS"])?;
                let mut added = TableDefinition::default();
                if !self.constraint(None, &mut added)? {
                    self.eat_any(&["COLUMNS", "COLUMN"]);
                    let in_parentheses = self.eat_token(Token::LParen);
                    self.list(|cursor| cursor.column(&mut added, true, true))?;
                    in_parentheses.then(|| self.expect_token(Token::RParen)).transpose()?;
                }
                SchemaChange::Add(Box::new(added))
            }
            _ if self.eat("DROP CONSTRAINT") => {
                SchemaChange::DropConstraint { if_exists: self.eat("IF EXISTS"), name: Some(self.name()?) }
            }
            _ if self.eat("DROP PRIMARY KEY") => {
                SchemaChange::DropConstraint { if_exists: self.eat("IF EXISTS"), name: None }
            }
            _ if self.eat("CLUSTER BY") => SchemaChange::Cluster(self.clustering()?),
            _ if let Some(change) = self.field_edits()? => change,
            _ => return Ok(self.property_changes()?.map(SchemaChange::Properties)),
        }))
    }

    pub(crate) fn property_changes(&mut self) -> Result<Option<BTreeMap<String, Option<String>>>> {
        Ok(if self.eat_any(&["SET TBLPROPERTIES", "SET DBPROPERTIES", "SET PROPERTIES"]) {
            Some(self.parenthesized(Self::property)?.into_iter().map(|(key, value)| (key, Some(value))).collect())
        } else if self.eat_any(&["UNSET TBLPROPERTIES", "UNSET DBPROPERTIES", "UNSET PROPERTIES"]) {
            self.eat("IF EXISTS");
            Some(self.parenthesized(Self::property_key)?.into_iter().map(|key| (key, None)).collect())
        } else {
            None
        })
    }
}
