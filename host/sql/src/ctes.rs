//! A `WITH` before a write. Each query inside the write gets it.

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use lakewarden_policies::sql::ast::{Query, SetExpr, VisitMut, VisitorMut, With};
use lakewarden_policies::sql::{Parser, Token, syntax_error};
use lakewarden_policies::*;

use crate::cursor::Cursor;
use crate::statement::Statement;
use crate::write::{Replaces, Values};

impl Cursor<'_> {
    /// At a `WITH`.
    pub(crate) fn leads_to_write(&self) -> bool {
        let mut depth = 0_usize;
        for distance in 0.. {
            match self.ahead(distance) {
                Token::LParen => depth += 1,
                Token::RParen
                    if depth == 1
                        && ["INSERT", "UPDATE", "DELETE", "MERGE"]
                            .iter()
                            .any(|word| self.sees_at(distance + 1, word)) =>
                {
                    return true;
                }
                Token::RParen => depth = depth.saturating_sub(1),
                Token::EOF => break,
                _ if depth == 0 && self.sees_at(distance, "SELECT") => break,
                _ => {}
            }
        }
        false
    }

    pub(crate) fn write_with_ctes(&mut self) -> Result<Statement> {
        let (with_token, recursive) = (self.parser.next_token().into(), self.eat("RECURSIVE"));
        let cte_tables = self.parser.parse_comma_separated(Parser::parse_cte).map_err(syntax_error)?;
        let mut offer = Offer { with: self.lexed.respell(With { with_token, recursive, cte_tables }), depth: 0 };
        let mut statement = self.statement()?;
        match &mut statement {
            Statement::Insert(insert) => {
                offer.to(&mut insert.source);
                if let Replaces::Where(condition) = &mut insert.replaces {
                    offer.to(condition);
                }
            }
            Statement::Merge(merge) => {
                if let Some(source) = &mut merge.source {
                    offer.to(&mut source.rows);
                    offer.to(&mut source.on);
                }
                for clause in &mut merge.clauses {
                    offer.to(&mut clause.condition);
                    match &mut clause.values {
                        Some(Values::InOrder(values)) => offer.to(values),
                        Some(Values::Listed(values)) => values.iter_mut().for_each(|(_, value)| offer.to(value)),
                        Some(Values::ByName(_)) | None => {}
                    }
                }
            }
            _ => return self.expected("INSERT, UPDATE, DELETE or MERGE"),
        }
        Ok(statement)
    }
}

struct Offer {
    with: With,
    depth: usize,
}

impl Offer {
    fn to(&mut self, tree: &mut impl VisitMut) {
        let _ = tree.visit(self);
    }
}

impl VisitorMut for Offer {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        if self.depth == 0 {
            if query.with.is_some() {
                let body = Box::new(SetExpr::Query(Box::new(query.clone())));
                *query = Query {
                    body,
                    order_by: None,
                    limit_clause: None,
                    fetch: None,
                    pipe_operators: Vec::new(),
                    ..query.clone()
                };
            }
            query.with = Some(self.with.clone());
        }
        Continue(())
    }
}
