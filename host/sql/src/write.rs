//! `INSERT`, `UPDATE`, `DELETE` and `MERGE`.

use std::ops::ControlFlow;

use lakewarden_policies::sql::ast::{
    Expr, Query, Select, SelectItem, SetExpr, SetOperator, SetQuantifier, TableFactor, visit_expressions,
};
use lakewarden_policies::sql::{Lexed, Token, syntax_error};
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Statement, Target};

/// A column that is true in every row of a merge's source, and so NULL where no row of it matches.
pub const IN_SOURCE: &str = "__lakewarden_in_source";

const MAX_ROWS_WITH_SUBQUERY: usize = 1_000;

#[derive(Clone)]
pub struct Insert {
    pub table: Target,
    pub replaces: Replaces,
    /// From `PARTITION`: its columns, and the values that it gives.
    pub partition: Vec<(Name, Option<Expr>)>,
    pub columns: InsertColumns,
    pub source: Box<Query>,
    /// `WITH SCHEMA EVOLUTION`.
    pub evolves: bool,
}

#[derive(Clone)]
pub enum Replaces {
    Nothing,
    /// All rows, or those of the partition that is given.
    Everything,
    Where(Box<Expr>),
    /// `REPLACE USING`: each partition that a new row goes into.
    Partitions(Vec<Name>),
}

#[derive(Clone)]
pub enum InsertColumns {
    InOrder,
    Listed(Vec<Name>),
    ByName,
}

/// `UPDATE` and `DELETE` are merges that have one clause and no source, so that every row is matched.
#[derive(Clone)]
pub struct Merge {
    pub verb: &'static str,
    pub table: Target,
    pub alias: Name,
    pub source: Option<MergeSource>,
    pub clauses: Vec<Clause>,
    /// `WITH SCHEMA EVOLUTION`.
    pub evolves: bool,
}

#[derive(Clone)]
pub struct MergeSource {
    /// Ends with the column [`IN_SOURCE`].
    pub rows: Box<Query>,
    pub alias: Name,
    pub on: Expr,
}

#[derive(Clone)]
pub struct Clause {
    pub when: When,
    pub condition: Option<Expr>,
    /// `None` deletes the row.
    pub values: Option<Values>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum When {
    Matched,
    NotMatched,
    NotMatchedBySource,
}

#[derive(Clone)]
pub enum Values {
    /// `*`: each column but these from the source's column of that name.
    ByName(Vec<Name>),
    InOrder(Vec<Expr>),
    /// Each with a column, and perhaps the way on to a field.
    Listed(Vec<(FullName, Expr)>),
}

impl Merge {
    pub fn of_one_clause(
        verb: &'static str,
        table: Target,
        alias: Name,
        condition: Option<Expr>,
        values: Option<Values>,
    ) -> Self {
        Self {
            verb,
            table,
            alias,
            source: None,
            clauses: vec![Clause { when: When::Matched, condition, values }],
            evolves: false,
        }
    }
}

/// DataFusion works out `VALUES` while it plans, when no subquery has run.
fn with_rows_as_selects(mut query: Box<Query>) -> Result<Box<Query>> {
    let find =
        |expr: &Expr| if let Expr::Subquery(_) = expr { ControlFlow::Break(()) } else { ControlFlow::Continue(()) };
    if let SetExpr::Values(values) = &*query.body
        && visit_expressions(values, find).is_break()
        && let SetExpr::Select(model) = *Lexed::new("SELECT 1")?.query()?.body
    {
        let item = |(number, expr): (usize, &Expr)| SelectItem::ExprWithAlias {
            expr: expr.clone(),
            alias: format!("col{number}").as_str().into(),
        };
        let rows = values.rows.iter().map(|row| {
            SetExpr::Select(Box::new(Select {
                projection: (1..).zip(row.iter()).map(item).collect(),
                ..*model.clone()
            }))
        });
        let union = |left, right| SetExpr::SetOperation {
            left: Box::new(left),
            op: SetOperator::Union,
            set_quantifier: SetQuantifier::All,
            right: Box::new(right),
        };
        if values.rows.len() > MAX_ROWS_WITH_SUBQUERY {
            bail!(LimitExceeded, "VALUES with a subquery may have at most {MAX_ROWS_WITH_SUBQUERY} rows.");
        }
        query.body = rows.reduce(union).map_or(query.body.clone(), Box::new);
    }
    Ok(query)
}

impl Cursor<'_> {
    pub(crate) fn insert(&mut self) -> Result<Statement> {
        let evolves = self.eat("WITH SCHEMA EVOLUTION");
        let mut replaces = if self.eat("OVERWRITE") {
            Replaces::Everything
        } else {
            self.expect("INTO").map(|()| Replaces::Nothing)?
        };
        self.refuse(&["DIRECTORY", "LOCAL DIRECTORY"])?;
        self.eat("TABLE");
        let table = self.named(Kind::Table)?;
        let value = |cursor: &mut Self| {
            Ok((cursor.name()?, cursor.eat_token(Token::Eq).then(|| cursor.expression()).transpose()?))
        };
        let partition = if self.eat("PARTITION") { self.parenthesized(value)? } else { Vec::new() };
        let columns = match (self.ahead(0), self.ahead(1), self.ahead(2)) {
            (Token::LParen, Token::Word(_), Token::Comma | Token::RParen) => {
                InsertColumns::Listed(self.parenthesized(Self::name)?)
            }
            _ if self.eat("BY NAME") => InsertColumns::ByName,
            _ => InsertColumns::InOrder,
        };
        if matches!(replaces, Replaces::Nothing) && self.eat("REPLACE WHERE") {
            replaces = Replaces::Where(Box::new(self.expression()?));
        } else if matches!(replaces, Replaces::Nothing) && self.eat("REPLACE USING") {
            replaces = Replaces::Partitions(self.parenthesized(Self::name)?);
        }
        Ok(Statement::Insert(Insert {
            table,
            replaces,
            partition,
            columns,
            source: with_rows_as_selects(self.query()?)?,
            evolves,
        }))
    }

    fn aliased_table(&mut self) -> Result<(Target, Name)> {
        let table = self.named(Kind::Table)?;
        let is_alias =
            matches!(self.ahead(0), Token::Word(_)) && !["SET", "WHERE", "USING"].iter().any(|word| self.sees(word));
        let alias = match table.name.0.last() {
            Some(name) if !is_alias => name.clone(),
            _ => {
                self.eat("AS");
                self.name()?
            }
        };
        Ok((table, alias))
    }

    fn condition_after(&mut self, keyword: &str) -> Result<Option<Expr>> {
        self.eat(keyword).then(|| self.expression()).transpose()
    }

    fn column_of(&mut self, alias: &Name) -> Result<FullName> {
        let mut path = self.full_name()?;
        if path.0.len() > 1 && path.0.first() == Some(alias) {
            path.0.remove(0);
        }
        Ok(path)
    }

    /// What follows a `*`.
    fn by_name(&mut self) -> Result<Values> {
        Ok(Values::ByName(if self.eat("EXCEPT") { self.parenthesized(Self::name)? } else { Vec::new() }))
    }

    fn assignments(&mut self, alias: &Name) -> Result<Values> {
        let assignment = |cursor: &mut Self| {
            let column = cursor.column_of(alias)?;
            cursor.expect_token(Token::Eq)?;
            Ok((column, cursor.expression()?))
        };
        self.list(assignment).map(Values::Listed)
    }

    pub(crate) fn update(&mut self) -> Result<Statement> {
        let (table, alias) = self.aliased_table()?;
        self.expect("SET")?;
        let values = self.assignments(&alias)?;
        self.refuse(&["FROM"])?;
        Ok(Statement::Merge(Box::new(Merge::of_one_clause(
            "UPDATE",
            table,
            alias,
            self.condition_after("WHERE")?,
            Some(values),
        ))))
    }

    pub(crate) fn delete(&mut self) -> Result<Statement> {
        self.expect("FROM")?;
        let (table, alias) = self.aliased_table()?;
        Ok(Statement::Merge(Box::new(Merge::of_one_clause(
            "DELETE",
            table,
            alias,
            self.condition_after("WHERE")?,
            None,
        ))))
    }

    pub(crate) fn merge(&mut self) -> Result<Statement> {
        let evolves = self.eat("WITH SCHEMA EVOLUTION");
        self.expect("INTO")?;
        let (table, alias) = self.aliased_table()?;
        self.expect("USING")?;
        let source = self.merge_source()?;
        let mut clauses: Vec<Clause> = Vec::new();
        while clauses.is_empty() || !self.at_end() {
            let clause = self.clause(&alias)?;
            if clauses.iter().any(|earlier| earlier.when == clause.when && earlier.condition.is_none()) {
                bail!(ParseSyntaxError, "Of the WHEN clauses of one kind, only the last may lack a condition.");
            }
            clauses.push(clause);
        }
        Ok(Statement::Merge(Box::new(Merge { verb: "MERGE", table, alias, source: Some(source), clauses, evolves })))
    }

    fn merge_source(&mut self) -> Result<MergeSource> {
        let factor = self.lexed.respell(self.parser.parse_table_factor().map_err(syntax_error)?);
        let alias = match &factor {
            TableFactor::Table { alias: Some(alias), .. } | TableFactor::Derived { alias: Some(alias), .. } => {
                Some(&alias.name)
            }
            TableFactor::Table { name, .. } => name.0.last().and_then(|part| part.as_ident()),
            _ => None,
        };
        let alias = Name::new(alias.map_or("__source", |alias| &alias.value))?;
        let mut rows = Lexed::new(&format!("SELECT *, true AS {IN_SOURCE} FROM source"))?.query()?;
        if let SetExpr::Select(select) = &mut *rows.body {
            select.from.iter_mut().for_each(|from| from.relation = factor.clone());
        }
        self.expect("ON")?;
        Ok(MergeSource { rows, alias, on: self.expression()? })
    }

    fn clause(&mut self, alias: &Name) -> Result<Clause> {
        let when = match () {
            _ if self.eat("WHEN MATCHED") => When::Matched,
            _ if self.eat("WHEN NOT MATCHED BY SOURCE") => When::NotMatchedBySource,
            _ if self.eat_any(&["WHEN NOT MATCHED BY TARGET", "WHEN NOT MATCHED"]) => When::NotMatched,
            _ => return self.expected("WHEN MATCHED or WHEN NOT MATCHED"),
        };
        let condition = self.condition_after("AND")?;
        self.expect("THEN")?;
        let values = match when {
            When::NotMatched => Some(self.inserted_values(alias)?),
            _ if self.eat("DELETE") => None,
            _ if !self.eat("UPDATE SET") => return self.expected("UPDATE SET or DELETE"),
            When::Matched if self.eat_token(Token::Mul) => Some(self.by_name()?),
            _ => Some(self.assignments(alias)?),
        };
        Ok(Clause { when, condition, values })
    }

    fn inserted_values(&mut self, alias: &Name) -> Result<Values> {
        self.expect("INSERT")?;
        if self.eat_token(Token::Mul) {
            return self.by_name();
        }
        let columns =
            (!self.sees("VALUES")).then(|| self.parenthesized(|cursor| cursor.column_of(alias))).transpose()?;
        self.expect("VALUES")?;
        Ok(match (columns, self.parenthesized(Self::expression)?) {
            (None, values) => Values::InOrder(values),
            (Some(columns), values) if columns.len() == values.len() => {
                Values::Listed(columns.into_iter().zip(values).collect())
            }
            (Some(columns), values) => {
                bail!(InvalidQuery, "INSERT names {} column(s), and gives {} value(s).", columns.len(), values.len())
            }
        })
    }
}
