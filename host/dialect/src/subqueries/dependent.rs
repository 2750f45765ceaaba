//! Runs a correlated subquery once, for all the distinct values that it takes from the outer query: its domain.
//!
//! Each step gets the domain's columns, and keeps apart the rows that differ in them. It takes any subquery that
//! `pull_up` refuses, but reads the outer rows a second time.

use std::sync::Arc;

use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, Result, UnnestOptions, not_impl_err};
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::*;
use lakewarden_functions::ordering::{flatten_sort_key, require_order};

use super::pull_up::*;

pub(super) fn by_domain(subquery: &LogicalPlan, outer: &LogicalPlan, fresh: &Fresh) -> Result<Pulled> {
    let mut references = Vec::new();
    for reference in subquery.all_out_ref_exprs() {
        if let Expr::OuterReferenceColumn(field, column) = &reference
            && outer.schema().has_column(column)
            && references.iter().all(|(own, _)| own != column)
        {
            require_order(field.data_type())?;
            references.push((column.clone(), reference.clone()));
        }
    }
    let can_differ = |node: &LogicalPlan| {
        let is_unordered =
            |limit: &Limit| limit.input.exists(|below| Ok(matches!(below, LogicalPlan::Sort(_)))).map(|has| !has);
        Ok(node.expressions().iter().any(Expr::is_volatile)
            || matches!(node, LogicalPlan::Limit(limit) if is_unordered(limit)?))
    };
    if references.is_empty() || outer.exists(can_differ)? {
        return not_impl_err!(
            "This subquery cannot refer to rows that chance or a LIMIT has picked. Store those in a table."
        );
    }
    let (columns, references): (Vec<_>, Vec<_>) = references.into_iter().unzip();
    let Dependent { rows, columns, domain, .. } = Domain { outer, columns, fresh }.push(subquery)?;
    crate::planner::within_budget(&rows)?;
    Ok(Pulled { rows, columns, conditions: same(&domain, &references), having: None })
}

fn same(left: &[Expr], right: &[Expr]) -> Vec<Expr> {
    left.iter()
        .zip(right)
        .map(|(left, right)| binary_expr(left.clone(), Operator::IsNotDistinctFrom, right.clone()))
        .collect()
}

struct Domain<'a> {
    outer: &'a LogicalPlan,
    columns: Vec<Column>,
    fresh: &'a Fresh,
}

/// A step's rows for every value of the domain. Each expression is a column of `rows`.
struct Dependent {
    rows: LogicalPlan,
    columns: Vec<Expr>,
    domain: Vec<Expr>,
    /// What a `LIMIT` further up goes by.
    order: Vec<SortExpr>,
}

impl Domain<'_> {
    fn named(&self, exprs: impl IntoIterator<Item = Expr>) -> (Vec<Expr>, Vec<Expr>) {
        exprs.into_iter().map(|expr| self.fresh.name(expr)).unzip()
    }

    fn values(&self) -> Result<(LogicalPlan, Vec<Expr>)> {
        let (keys, domain) = self.named(self.columns.iter().cloned().map(Expr::Column));
        Ok((LogicalPlan::Aggregate(Aggregate::try_new(Arc::new(self.outer.clone()), keys, Vec::new())?), domain))
    }

    fn position_of(&self, expr: &Expr) -> Option<usize> {
        let Expr::OuterReferenceColumn(_, column) = expr else { return None };
        self.columns.iter().position(|own| own == column)
    }

    fn is_read_by(&self, plan: &LogicalPlan) -> Result<bool> {
        plan.exists(|node| {
            let mut is_read = false;
            node.apply_expressions(|expr| {
                is_read |= expr.exists(|part| Ok(self.position_of(part).is_some()))?;
                Ok(TreeNodeRecursion::Continue)
            })?;
            Ok(is_read)
        })
    }

    /// An expression over `schema`, as one over the rows that stand for it.
    fn bind(&self, expr: &Expr, schema: &DFSchema, input: &Dependent) -> Result<Expr> {
        let replace = |expr: Expr| {
            let value = self.position_of(&expr).and_then(|position| input.domain.get(position)).cloned();
            Ok(value.map_or(Transformed::no(expr), Transformed::yes))
        };
        substitute(expr.clone(), schema, &input.columns)?.transform_up(replace).data()
    }

    fn bind_all(&self, exprs: &[Expr], schema: &DFSchema, input: &Dependent) -> Result<Vec<Expr>> {
        exprs.iter().map(|expr| self.bind(expr, schema, input)).collect()
    }

    fn plain(&self, plan: &LogicalPlan) -> Result<Dependent> {
        let (named, columns) = self.named(columns_of(plan));
        Ok(Dependent { rows: project(plan.clone(), named)?, columns, domain: Vec::new(), order: Vec::new() })
    }

    fn push(&self, plan: &LogicalPlan) -> Result<Dependent> {
        // A sort must be seen, or a `LIMIT` above it would take any rows.
        let is_sorted = |mut plan: &LogicalPlan| loop {
            match plan {
                LogicalPlan::Projection(Projection { input, .. })
                | LogicalPlan::SubqueryAlias(SubqueryAlias { input, .. }) => plan = input,
                other => break matches!(other, LogicalPlan::Sort(_)),
            }
        };
        if !self.is_read_by(plan)? && !is_sorted(plan) {
            let ((values, domain), plain) = (self.values()?, self.plain(plan)?);
            return Ok(Dependent { rows: join(values, plain.rows, JoinType::Inner, Vec::new())?, domain, ..plain });
        }
        let input = match (plan, plan.inputs().as_slice()) {
            (LogicalPlan::Join(step), _) => return self.join(step),
            (LogicalPlan::Union(_), inputs) => return self.union(inputs),
            (LogicalPlan::Subquery(inner), _) => return self.push(&inner.subquery),
            (_, [input]) => *input,
            _ => return refuse("VALUES or a recursive query"),
        };
        let (schema, mut below) = (input.schema(), self.push(input)?);
        Ok(match plan {
            LogicalPlan::SubqueryAlias(_) => below,
            LogicalPlan::Filter(step) => {
                let condition = self.bind(&step.predicate, schema, &below)?;
                Dependent { rows: filter(below.rows, vec![condition])?, ..below }
            }
            LogicalPlan::Projection(step) => {
                let (named, columns) = self.named(self.bind_all(&step.expr, schema, &below)?);
                let kept = below.domain.iter().chain(below.order.iter().map(|key| &key.expr)).cloned();
                Dependent { rows: project(below.rows, kept.chain(named).collect())?, columns, ..below }
            }
            LogicalPlan::Sort(step @ Sort { fetch: None, .. }) => {
                below.order.clear();
                for key in &step.expr {
                    let mut value = self.bind(&key.expr, schema, &below)?;
                    flatten_sort_key(&mut value, below.rows.schema())?;
                    below.order.push(key.with_expr(self.fresh.add(&mut below.rows, value)?));
                }
                below
            }
            LogicalPlan::Limit(step) => self.limit(step, below)?,
            LogicalPlan::Distinct(Distinct::All(_)) => self.aggregate(below.columns.clone(), Vec::new(), below)?,
            LogicalPlan::Aggregate(step) if step.group_expr.is_empty() || has_plain_keys(step) => self.aggregate(
                self.bind_all(&step.group_expr, schema, &below)?,
                self.bind_all(&step.aggr_expr, schema, &below)?,
                below,
            )?,
            LogicalPlan::Window(step) => {
                for mut call in self.bind_all(&step.window_expr, schema, &below)? {
                    if let Expr::WindowFunction(window) = &mut call {
                        window.params.partition_by.splice(..0, below.domain.iter().cloned());
                    }
                    let column = self.add_window(&mut below.rows, call)?;
                    below.columns.push(column);
                }
                below
            }
            LogicalPlan::Unnest(step) => self.unnest(step, below)?,
            _ => return refuse("grouping sets or DISTINCT ON"),
        })
    }

    fn add_window(&self, rows: &mut LogicalPlan, call: Expr) -> Result<Expr> {
        let (named, column) = self.fresh.name(call);
        *rows = LogicalPlan::Window(Window::try_new(vec![named], Arc::new(rows.clone()))?);
        Ok(column)
    }

    fn limit(&self, step: &Limit, mut below: Dependent) -> Result<Dependent> {
        let amounts = [&step.skip, &step.fetch].map(|amount| amount.as_deref().map(as_count));
        if amounts.contains(&Some(None)) {
            return refuse("a LIMIT that is no plain number");
        }
        let [skipped, kept] = amounts.map(Option::flatten);
        let place = row_number()
            .partition_by(below.domain.clone())
            .order_by(below.order.clone())
            .window_frame(WindowFrame::new(None))
            .build()?;
        let place = self.add_window(&mut below.rows, place)?;
        let last = kept.map(|kept| place.clone().lt_eq(lit(kept.saturating_add(skipped.unwrap_or(0)))));
        let within = skipped.map(|skipped| place.gt(lit(skipped))).into_iter().chain(last).collect();
        Ok(Dependent { rows: filter(below.rows, within)?, ..below })
    }

    fn aggregate(&self, keys: Vec<Expr>, calls: Vec<Expr>, below: Dependent) -> Result<Dependent> {
        let defaults = calls.iter().map(|call| for_no_rows(call, below.rows.schema())).collect::<Result<Vec<_>>>()?;
        let ((named_domain, domain), (named_keys, keys), (named_calls, totals)) =
            (self.named(below.domain), self.named(keys), self.named(calls));
        let rows = LogicalPlan::Aggregate(Aggregate::try_new(
            Arc::new(below.rows),
            [named_domain, named_keys].concat(),
            named_calls,
        )?);
        if !keys.is_empty() {
            return Ok(Dependent { rows, columns: [keys, totals].concat(), domain, order: Vec::new() });
        }
        // Without GROUP BY, a value that has no rows still gets one.
        let (values, all) = self.values()?;
        let rows = join(values, rows, JoinType::Left, same(&all, &domain))?;
        let totals = totals.into_iter().zip(defaults).map(|(total, default)| or_else(total, default));
        let (named, columns) = self.named(totals.collect::<Result<Vec<_>>>()?);
        Ok(Dependent { rows: project(rows, [all.clone(), named].concat())?, columns, domain: all, order: Vec::new() })
    }

    fn unnest(&self, step: &Unnest, below: Dependent) -> Result<Dependent> {
        let lists = step.list_type_columns.iter().filter(|(_, list)| list.depth == 1);
        let lists: Vec<_> =
            lists.filter_map(|(position, _)| below.columns.get(*position)?.try_as_col().cloned()).collect();
        if lists.len() != step.exec_columns.len() || step.schema.fields().len() != below.columns.len() {
            return refuse("this generator");
        }
        let (count, options) = (below.domain.len(), UnnestOptions { recursions: Vec::new(), ..step.options.clone() });
        let rows = project(below.rows, [below.domain, below.columns].concat())?;
        let rows = LogicalPlanBuilder::from(rows).unnest_columns_with_options(lists, options)?.build()?;
        let Dependent { rows, columns: mut domain, .. } = self.plain(&rows)?;
        Ok(Dependent { rows, columns: domain.split_off(count), domain, order: Vec::new() })
    }

    fn union(&self, inputs: &[&LogicalPlan]) -> Result<Dependent> {
        let mut all = Vec::new();
        for input in inputs {
            let Dependent { rows, columns, domain, .. } = self.push(input)?;
            let outputs = domain
                .into_iter()
                .chain(columns)
                .enumerate()
                .map(|(position, value)| value.alias(format!("__{position}")));
            all.push(Arc::new(project(rows, outputs.collect())?));
        }
        let Dependent { rows, columns: mut domain, .. } =
            self.plain(&LogicalPlan::Union(Union::try_new_with_loose_types(all)?))?;
        Ok(Dependent { rows, columns: domain.split_off(self.columns.len()), domain, order: Vec::new() })
    }

    fn join(&self, step: &Join) -> Result<Dependent> {
        use JoinType::*;
        if !matches!(step.join_type, Inner | Left | LeftSemi | LeftAnti | LeftMark) {
            return refuse("a right or full join");
        }
        let mut left = self.push(&step.left)?;
        let right = if self.is_read_by(&step.right)? { self.push(&step.right)? } else { self.plain(&step.right)? };
        let equal =
            if step.null_equality == NullEquality::NullEqualsNull { Operator::IsNotDistinctFrom } else { Operator::Eq };
        let mut on = same(&left.domain, &right.domain);
        for (one, other) in &step.on {
            on.push(binary_expr(
                self.bind(one, step.left.schema(), &left)?,
                equal,
                self.bind(other, step.right.schema(), &right)?,
            ));
        }
        let width = left.columns.len();
        left.columns.extend(right.columns);
        if let Some(condition) = &step.filter {
            on.push(self.bind(condition, &step.left.schema().join(step.right.schema())?, &left)?);
        }
        let mut rows = join(left.rows, right.rows, step.join_type, on)?;
        if !matches!(step.join_type, Inner | Left) {
            left.columns.truncate(width);
            left.columns.extend((step.join_type == LeftMark).then(|| name_mark(&mut rows, self.fresh)).transpose()?);
        }
        Ok(Dependent { rows, order: Vec::new(), ..left })
    }
}
