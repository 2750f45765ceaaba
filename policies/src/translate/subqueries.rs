//! `EXISTS`, `IN` and scalar subqueries.
//!
//! DataFusion and Polars get joins instead, since each refuses or misreads some subqueries. The subquery is computed once
//! for each distinct value of the outer columns that it reads, and joined back on those.

use sqlparser::ast::{self, BinaryOperator as Op, Expr, LimitClause, Value};

use super::Dialect;
use super::plan::{Item, Join, JoinKind, Plan, Rows, Select};
use super::scope::Frame;
use super::term::{BIGINT, INT, Term, Type};
use super::translator::{Translator, refuse};
use crate::Result;

/// The distinct values of the outer columns that a subquery reads.
struct Domain {
    plan: Plan,
    keys: Vec<Item>,
}

impl Domain {
    fn is_read_by(&self, plan: &Plan) -> bool {
        self.keys.iter().any(|key| plan.reads(&key.name))
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.keys.iter().map(|key| key.name.clone())
    }
}

impl Translator<'_> {
    pub(super) fn subquery(&self, expr: &Expr, frame: &Frame) -> Result<Term> {
        if frame.security.is_none() {
            return refuse(if self.features.lookups {
                "a subquery here"
            } else {
                "a subquery, without the feature lookups,"
            });
        }
        // Spark cannot read a column from two subqueries out, so it gets joins instead.
        let depth = self.subquery_depth.get();
        if depth > 0 && self.keeps_subqueries && self.dialect == Dialect::Spark && !self.is_exhaustive {
            return refuse("a subquery inside a subquery");
        }
        self.subquery_depth.set(depth + 1);
        let term = self.one_subquery(expr, frame);
        self.subquery_depth.set(depth);
        term
    }

    fn one_subquery(&self, expr: &Expr, frame: &Frame) -> Result<Term> {
        let negate_if = |negated: bool, test: Term| if negated { self.not(test) } else { Ok(test) };
        match expr {
            Expr::Exists { subquery, negated } => {
                negate_if(*negated, self.exists(self.query(&without_limit(subquery), frame)?.plan, frame)?)
            }
            Expr::InSubquery { expr, subquery, negated } => {
                negate_if(*negated, self.is_in(self.term(expr, frame)?, self.one_column(subquery, frame)?, frame)?)
            }
            Expr::Subquery(query) => self.scalar(self.one_column(query, frame)?, frame),
            _ => refuse("this kind of subquery"),
        }
    }

    fn one_column(&self, query: &ast::Query, frame: &Frame) -> Result<(Plan, Term)> {
        let rows = self.query(query, frame)?;
        let [field] = rows.fields.as_slice() else { return refuse("a subquery with several columns") };
        Ok((rows.plan, field.value.clone()?))
    }

    fn exists(&self, rows: Plan, frame: &Frame) -> Result<Term> {
        if self.keeps_subqueries {
            return Ok(Term::atom(
                format!("EXISTS (SELECT 1 FROM {})", self.printer.relation(&rows, "")?),
                Type::Boolean,
            ));
        }
        let (item, count) = self.aggregated("count_rows", None, BIGINT)?;
        self.join_to_block(rows, vec![item], frame)?;
        self.binary(count, &Op::Gt, Term::integer(0))
    }

    /// Engines differ on NULL in `IN`, and agree on `EXISTS`.
    fn is_in(&self, value: Term, (rows, column): (Plan, Term), frame: &Frame) -> Result<Term> {
        let any = |test: Term| self.exists(rows.clone().filtered(self.condition(test)?), frame);
        let is_unknown = self.connect(
            true,
            any(Self::is_null(&column, false)),
            self.connect(false, Ok(Self::is_null(&value, false)), any(Term::flag(true))),
        );
        let is_found = any(self.binary(column, &Op::Eq, value)?);
        self.case(
            vec![(is_found, Ok(Term::flag(true))), (is_unknown, Ok(Term::null(Type::Boolean)))],
            Ok(Term::flag(false)),
        )
    }

    /// A second row fails the query, as it does in Lakewarden.
    fn scalar(&self, (rows, column): (Plan, Term), frame: &Frame) -> Result<Term> {
        if let Plan::Select(select) = &rows
            && let Select { items, from: None, filter: None, rows: Rows::All } = &**select
            && let [item] = items.as_slice()
        {
            return Ok(Term { sql: item.sql.clone(), is_atom: false, ..column });
        } else if self.keeps_subqueries {
            let sql = format!("(SELECT {} FROM {})", column.sql, self.printer.relation(&rows, &column.sql)?);
            return Ok(Term { sql, ..column });
        }
        let own = column.data_type.clone();
        let (counted, count) = self.aggregated("count_rows", None, BIGINT)?;
        let (picked, value) = self.aggregated(own.extreme(false)?, Some(column), own)?;
        self.join_to_block(rows, vec![counted, picked], frame)?;
        let is_many = self.binary(count, &Op::Gt, Term::integer(1));
        let text = self.case(vec![(is_many, self.text("a subquery gave more than one row"))], self.text("1"))?;
        let is_one = self.binary(self.cast(&text, &INT)?, &Op::Eq, Term::integer(1));
        self.case(vec![(is_one, Ok(value))], Ok(Term::null(Type::Null)))
    }

    /// Gives each of the block's rows these aggregates of `rows`.
    fn join_to_block(&self, rows: Plan, aggregates: Vec<Item>, frame: &Frame) -> Result<()> {
        let Some(block) = frame.block else { return refuse("a subquery in ON or over groups") };
        let (total, left) =
            (Plan::select(aggregates, rows, None, Rows::Grouped(Vec::new())), block.joined.borrow().clone());
        let Some(left) = left else {
            block.joined.replace(Some(total));
            return Ok(());
        };
        let keys: Vec<_> = left.outputs().into_iter().filter(|column| total.reads(&column.name)).collect();
        keys.iter().try_for_each(|key| key.data_type.require_key())?;
        let mut join = Join { kind: JoinKind::Inner, left, right: total, on: None, only_adds_columns: true };
        if let (false, Plan::Select(total)) = (keys.is_empty(), &join.right) {
            let has_keys = |own: &&Plan| keys.iter().all(|key| own.outputs().iter().any(|it| it.name == key.name));
            let source = block.own.as_ref().filter(has_keys).unwrap_or(&join.left).clone();
            let domain = Domain { plan: Plan::select(keys.clone(), source, None, Rows::Distinct), keys };
            let (right, on) = self.with_other_keys(self.bound_select(Select::clone(total), &domain)?, &domain)?;
            join = Join { kind: JoinKind::Left, right, on: Some(on), ..join };
        }
        let joined = Plan::Join(join.into());
        // Each join repeats those before it at worst, so this bounds the work.
        self.steps(joined.size())?;
        block.joined.replace(Some(joined));
        Ok(())
    }

    /// The plan's rows for every value in the domain, with that value beside them.
    fn bound(&self, plan: Plan, domain: &Domain) -> Result<Plan> {
        self.step()?;
        if !domain.is_read_by(&plan) {
            return Ok(Plan::join(JoinKind::Inner, domain.plan.clone(), plan, None));
        }
        Ok(match plan {
            Plan::Select(select) if select.rows == Rows::Grouped(Vec::new()) => {
                let (right, on) = self.with_other_keys(self.bound_select(*select, domain)?, domain)?;
                Plan::join(JoinKind::Left, domain.plan.clone(), right, Some(on))
            }
            Plan::Select(select) => self.bound_select(*select, domain)?,
            Plan::Join(join) if matches!(join.kind, JoinKind::Inner | JoinKind::Left) => {
                let Join { kind, left, mut right, mut on, only_adds_columns } = *join;
                if domain.is_read_by(&right) {
                    let (bound, same) = self.with_other_keys(self.bound(right, domain)?, domain)?;
                    (right, on) = (bound, Some(on.map_or(same.clone(), |on| format!("({on}) AND {same}"))));
                }
                Plan::Join(Join { kind, left: self.bound(left, domain)?, right, on, only_adds_columns }.into())
            }
            Plan::Union(sides) => {
                let side = |side: Plan| {
                    let items = [side.outputs(), domain.keys.clone()].concat();
                    self.bound(side, domain).map(|bound| Plan::select(items, bound, None, Rows::All))
                };
                let [left, right] = *sides;
                Plan::Union([side(left)?, side(right)?].into())
            }
            Plan::Table(..) | Plan::Join(_) => return refuse("a right or full join that reads an outer column"),
        })
    }

    fn bound_select(&self, Select { mut items, from, filter, mut rows }: Select, domain: &Domain) -> Result<Plan> {
        items.extend(domain.keys.iter().cloned());
        if let Rows::Grouped(keys) = &mut rows {
            keys.extend(domain.names());
        }
        let from = from.map_or_else(|| Ok(domain.plan.clone()), |from| self.bound(from, domain))?;
        Ok(Plan::select(items, from, filter, rows))
    }

    /// Renames the domain's columns, and gives the condition that joins the rows back.
    fn with_other_keys(&self, plan: Plan, domain: &Domain) -> Result<(Plan, String)> {
        let (mut items, mut on) = (plan.outputs(), Vec::new());
        for item in items.iter_mut().filter(|item| domain.keys.iter().any(|key| key.name == item.name)) {
            item.name = self.printer.new_name();
            // DataFusion's optimizer can turn a join by `IS NOT DISTINCT FROM` into one by `=`.
            let filler = match item.data_type {
                Type::String => self.text("")?,
                Type::Boolean => Term::flag(false),
                Type::Date | Type::Timestamp => self.convert(self.text("1970-01-01")?, &item.data_type)?,
                _ => self.stored(self.convert(Term::integer(0), &item.data_type)?)?,
            };
            let (left, right, filler) = (&item.sql, &item.name, filler.sql);
            on.push(format!(
                "coalesce({left}, {filler}) = coalesce({right}, {filler}) AND ({left} IS NULL) = ({right} IS NULL)"
            ));
        }
        Ok((Plan::select(items, plan, None, Rows::All), on.join(" AND ")))
    }
}

/// Whether there is a row does not depend on a limit above 0.
fn without_limit(query: &ast::Query) -> ast::Query {
    let is_positive = |limit: &Expr| matches!(limit, Expr::Value(literal) if matches!(&literal.value, Value::Number(digits, _) if digits.parse::<u64>().is_ok_and(|count| count > 0)));
    let mut query = query.clone();
    query.limit_clause.take_if(|clause| {
        matches!(clause, LimitClause::LimitOffset { limit: Some(limit), offset: None, limit_by } if limit_by.is_empty() && is_positive(limit))
    });
    query
}
