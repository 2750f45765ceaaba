//! `JOIN … USING` and `NATURAL JOIN`. DataFusion keeps both sides' keys, and shows whichever sorts first by name, even
//! where an outer join made that one NULL. Spark shows one merged key, ahead of the other columns.

use std::collections::HashSet;
use std::convert::Infallible;
use std::ops::ControlFlow;

use datafusion::common::{Column, Result, not_impl_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::planner::{PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning};
use datafusion::logical_expr::{Expr, JoinType, LogicalPlan, LogicalPlanBuilder};
use lakewarden_policies::sql::ast::{self, *};

/// With a position in [`UsingJoins`], the alias that marks a join. No name can hold it.
const MARK: char = '\u{1f}';

/// For each marked join, how the query around it names columns.
#[derive(Debug, Default)]
pub(crate) struct UsingJoins(Vec<Mentions>);

#[derive(Clone, Debug, Default)]
struct Mentions {
    bare: HashSet<String>,
    /// A relation and a column.
    qualified: HashSet<(String, String)>,
    has_star: bool,
    has_qualified_star: bool,
}

fn shares_keys(join: &Join) -> bool {
    use JoinOperator::*;
    let (Join(keys) | Inner(keys) | Left(keys) | LeftOuter(keys) | Right(keys) | RightOuter(keys) | FullOuter(keys)) =
        &join.join_operator
    else {
        return false;
    };
    matches!(keys, JoinConstraint::Using(_) | JoinConstraint::Natural)
}

impl UsingJoins {
    /// Puts each such join of a query's own selects in marked parentheses.
    pub(crate) fn mark(&mut self, body: &mut SetExpr, order_by: &Option<OrderBy>) {
        match body {
            SetExpr::SetOperation { left, right, .. } => {
                [left, right].into_iter().for_each(|side| self.mark(side, &None))
            }
            SetExpr::Select(select) => {
                let has_any = select.from.iter_mut().fold(false, |found, tables| nest(tables, self.0.len()) | found);
                self.0.extend(has_any.then(|| Mentions::of(select, order_by)));
            }
            _ => {}
        }
    }
}

/// Says whether it marked any.
fn nest(tables: &mut TableWithJoins, position: usize) -> bool {
    let mut found = false;
    for factor in [&mut tables.relation].into_iter().chain(tables.joins.iter_mut().map(|join| &mut join.relation)) {
        if let TableFactor::NestedJoin { table_with_joins, .. } = factor {
            found |= nest(table_with_joins, position);
        }
    }
    for join in std::mem::take(&mut tables.joins) {
        let is_marked = shares_keys(&join);
        tables.joins.push(join);
        if is_marked {
            found = true;
            let alias = Some(TableAlias {
                explicit: true,
                name: Ident::new(format!("{MARK}{position}")),
                columns: vec![],
                at: None,
            });
            *tables = TableWithJoins {
                relation: TableFactor::NestedJoin { table_with_joins: Box::new(tables.clone()), alias },
                joins: vec![],
            };
        }
    }
    found
}

impl Mentions {
    fn of(select: &Select, order_by: &Option<OrderBy>) -> Self {
        let mut mentions = Self {
            has_star: select.projection.iter().any(|item| matches!(item, SelectItem::Wildcard(_))),
            has_qualified_star: select.projection.iter().any(|item| matches!(item, SelectItem::QualifiedWildcard(..))),
            ..Self::default()
        };
        let mut note = |expr: &ast::Expr| {
            match expr {
                ast::Expr::Identifier(name) => drop(mentions.bare.insert(name.value.clone())),
                ast::Expr::CompoundIdentifier(parts) => {
                    mentions.qualified.extend(
                        parts
                            .iter()
                            .zip(parts.iter().skip(1))
                            .map(|(table, column)| (table.value.clone(), column.value.clone())),
                    );
                }
                _ => {}
            }
            ControlFlow::<Infallible>::Continue(())
        };
        let _ = (visit_expressions(select, &mut note), visit_expressions(order_by, &mut note));
        mentions
    }

    fn qualifies(&self, column: &Column) -> bool {
        column
            .relation
            .as_ref()
            .is_some_and(|relation| self.qualified.contains(&(relation.table().to_owned(), column.name.clone())))
    }

    /// One column cannot be both the merged key and a side's own, so a query that needs both is refused.
    fn merge_keys(&self, plan: LogicalPlan) -> Result<LogicalPlan> {
        let LogicalPlan::Join(join) = &plan else { return Ok(plan) };
        let keys: Vec<_> =
            join.on.iter().filter_map(|(left, right)| left.try_as_col().zip(right.try_as_col())).collect();
        let (shows_left, shows_right) =
            (matches!(join.join_type, JoinType::Inner | JoinType::Left), join.join_type == JoinType::Right);
        let needs_sides = keys
            .iter()
            .any(|(left, right)| (self.qualifies(left) && !shows_left) || (self.qualifies(right) && !shows_right));
        if needs_sides || self.has_qualified_star || join.filter.is_some() {
            if self.has_star || (!shows_left && keys.iter().any(|(left, _)| self.bare.contains(&left.name))) {
                return not_impl_err!(
                    "A query cannot use both the merged key of a USING join and one side's own. Join with ON."
                );
            }
            return Ok(plan);
        }
        let merged = keys.iter().map(|&(left, right)| match (shows_left, shows_right) {
            (true, _) => Expr::Column(left.clone()),
            (_, true) => Expr::Column(right.clone()),
            _ => coalesce(vec![left.clone().into(), right.clone().into()])
                .alias_qualified(left.relation.clone(), &left.name),
        });
        let is_key = |column: &Column| keys.iter().any(|(left, right)| column == *left || column == *right);
        let columns: Vec<_> = merged
            .chain(plan.schema().columns().into_iter().filter(|column| !is_key(column)).map(Expr::Column))
            .collect();
        LogicalPlanBuilder::from(plan).project(columns)?.build()
    }
}

impl RelationPlanner for UsingJoins {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let mentions = |alias: &TableAlias| self.0.get(alias.name.value.strip_prefix(MARK)?.parse::<usize>().ok()?);
        Ok(match relation {
            TableFactor::NestedJoin { table_with_joins, alias: Some(alias) }
                if let Some(mentions) = mentions(&alias) =>
            {
                let join = context.plan(TableFactor::NestedJoin { table_with_joins, alias: None })?;
                RelationPlanning::Planned(Box::new(PlannedRelation::new(mentions.merge_keys(join)?, None)))
            }
            other => RelationPlanning::Original(Box::new(other)),
        })
    }
}
