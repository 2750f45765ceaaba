//! Plans the tables and select lists whose meaning depends on the columns below them.
//!
//! `syntax` gives each such part an alias that no name can hold. DataFusion then hands it to [`Relations`].

pub(crate) mod generators;
mod multisets;
mod pivot;
pub(crate) mod selects;
pub(crate) mod using;

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, internal_datafusion_err};
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{ExprSchemable, LogicalPlan, LogicalPlanBuilder};
use lakewarden_functions::errors::carry;
use lakewarden_policies::sql::ast::{Expr, TableAlias, TableFactor};

use crate::references::too_large;
use crate::syntax::build::{alias, ident, number};

/// An expression is planned once more to learn its type, which doubles the work at each level of subqueries.
const MAX_PROBES: usize = 5_000;

#[derive(Clone, Copy)]
pub(crate) enum Mark {
    /// Tables, and a generator that is joined to them.
    Generated,
    /// A query for `selects`.
    Query,
    /// Stands for a plan that is made already.
    Planned,
}

impl Mark {
    fn name(self) -> &'static str {
        match self {
            Self::Generated => "\u{1f}generated",
            Self::Query => "\u{1f}query",
            Self::Planned => "\u{1f}planned",
        }
    }

    pub(crate) fn alias(self) -> Option<TableAlias> {
        Some(alias(ident(self.name()), []))
    }

    fn is(self, alias: &Option<TableAlias>) -> bool {
        alias.as_ref().is_some_and(|alias| alias.name.value == self.name())
    }
}

#[derive(Debug, Default)]
pub(crate) struct Relations {
    /// How columns were declared, by their lower case.
    spellings: Mutex<HashMap<String, String>>,
    planned: Mutex<Vec<LogicalPlan>>,
    probes: AtomicUsize,
}

/// DataFusion's planner at one place in a query, with the CTEs and the outer queries that it sees there.
struct Planning<'a> {
    relations: &'a Relations,
    context: &'a mut dyn RelationPlannerContext,
}

impl Relations {
    pub(crate) fn new(spellings: HashMap<String, String>) -> Self {
        Self { spellings: spellings.into(), ..Self::default() }
    }
}

impl Planning<'_> {
    fn spellings(&self) -> MutexGuard<'_, HashMap<String, String>> {
        self.relations.spellings.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn spelled(&self, name: &str) -> String {
        self.spellings().get(name).map_or(name, String::as_str).to_owned()
    }

    /// For columns that are made from a struct's fields, or from a pivot's values.
    fn note_spellings<'n>(&self, names: impl Iterator<Item = &'n String>) {
        self.spellings().extend(
            names.filter(|name| name.contains(char::is_uppercase)).map(|name| (name.to_lowercase(), name.clone())),
        );
    }

    fn stand_in(&self, plan: LogicalPlan) -> TableFactor {
        let mut planned = self.relations.planned.lock().unwrap_or_else(PoisonError::into_inner);
        planned.push(plan);
        TableFactor::TableFunction { expr: number(planned.len() - 1), alias: Mark::Planned.alias() }
    }

    fn type_of(&mut self, expr: &Expr, schema: &DFSchema) -> Result<DataType> {
        if self.relations.probes.fetch_add(1, Ordering::Relaxed) > MAX_PROBES {
            return Err(carry(too_large()));
        }
        self.context.sql_to_expr(expr.clone(), schema)?.get_type(schema)
    }
}

impl RelationPlanner for Relations {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let planning = &mut Planning { relations: self, context };
        let (plan, alias) = match relation {
            TableFactor::TableFunction { expr, alias } if Mark::Planned.is(&alias) => {
                let planned = self.planned.lock().unwrap_or_else(PoisonError::into_inner);
                let plan = expr.to_string().parse().ok().and_then(|position: usize| planned.get(position).cloned());
                (plan.ok_or_else(|| internal_datafusion_err!("A table was not planned."))?, None)
            }
            TableFactor::Derived { subquery, alias, .. } if Mark::Query.is(&alias) => {
                (selects::plan(planning, *subquery)?, None)
            }
            TableFactor::NestedJoin { table_with_joins, alias } if Mark::Generated.is(&alias) => {
                (generators::plan_join(planning, *table_with_joins)?, None)
            }
            generator @ TableFactor::Function { .. } => {
                (generators::generate(planning, LogicalPlanBuilder::empty(true).build()?, generator, false)?, None)
            }
            TableFactor::Pivot { table, aggregate_functions, value_source, alias, .. } => {
                (pivot::plan(planning, *table, aggregate_functions, value_source)?, alias)
            }
            other => return Ok(RelationPlanning::Original(Box::new(other))),
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(plan, alias))))
    }
}
