//! Which columns of which tables a plan's columns are made from.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::catalog::cte_worktable::CteWorkTable;
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{Column, DFSchema, NullEquality, TableReference};
use datafusion::datasource::source_as_provider;
use datafusion::logical_expr::utils::{grouping_set_to_exprlist, split_conjunction};
use datafusion::logical_expr::{
    BinaryExpr, Case, Distinct, Expr, JoinType, LogicalPlan, Operator, ScalarUDF, Subquery, TableScan,
};

use super::function::SqlFunction;
use super::passage::{Passage, unchanged_column};
use crate::barrier::SecurityBarrier;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A table or view: its catalog, schema and name.
    Relation([Arc<str>; 3]),
    /// By its position among the providers of files.
    Files(usize),
}

/// A source, or one of its columns.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Origin {
    pub source: Source,
    /// In lower case.
    pub column: Option<Arc<str>>,
    /// False if the plan reaches it through a view.
    pub direct: bool,
    /// Tells apart the places in which the plan reads one source.
    pub reading: usize,
    pub passage: Passage,
    /// Set if it feeds the column only through an equality that picks the rows, or as a mask's argument. That is no lineage.
    pub is_implied: bool,
    /// Set if the column holds values of the same source anyway, which this one only equals.
    pub is_redundant: bool,
}

fn passed_on(origins: Set, step: &Passage) -> Set {
    origins.into_iter().map(|origin| Origin { passage: origin.passage.then(step), ..origin }).collect()
}

fn implied(origins: Set) -> impl Iterator<Item = Origin> {
    origins.into_iter().map(|origin| Origin { is_implied: true, ..origin })
}

pub type Set = BTreeSet<Origin>;

/// The lookup tables of filters and masks are no origins.
#[derive(Default)]
pub struct Origins {
    /// For each of the plan's columns, those that its values are computed from.
    pub outputs: Vec<Set>,
    /// Every source, and the columns that only pick, group or order rows.
    pub touched: Set,
    /// The sources that are read through a filter or mask.
    pub restricted: BTreeSet<Source>,
}

impl Origins {
    pub fn of(plan: &LogicalPlan, files: &[Arc<dyn TableProvider>]) -> Self {
        Self::by(Walk { files, ..Walk::default() }, plan)
    }

    /// As [`Origins::of`], without the branches of a `CASE` that the reader's identity has ruled out. That is no lineage, which is for all readers.
    pub fn for_reader(plan: &LogicalPlan) -> Self {
        Self::by(Walk { skips_dead_branches: true, ..Walk::default() }, plan)
    }

    fn by(mut walk: Walk, plan: &LogicalPlan) -> Self {
        Self { outputs: walk.plan(plan, None), touched: walk.touched, restricted: walk.restricted }
    }
}

/// The columns that an expression can name.
struct Scope<'a> {
    inputs: Vec<(&'a DFSchema, Vec<Set>)>,
    outer: Option<&'a Scope<'a>>,
}

impl Scope<'_> {
    fn all(&self) -> impl Iterator<Item = &Set> {
        self.inputs.iter().flat_map(|(_, columns)| columns)
    }

    fn find(&self, column: &Column) -> Option<&Set> {
        self.inputs.iter().find_map(|(schema, columns)| columns.get(schema.maybe_index_of_column(column)?))
    }

    /// Tags follow origins, so a column that is not found could be any.
    fn origins(&self, column: &Column, from_outside: bool) -> Set {
        let scopes = || std::iter::successors(Some(self), |scope| scope.outer);
        let found = scopes().skip(usize::from(from_outside)).find_map(|scope| scope.find(column));
        let any = || passed_on(scopes().flat_map(Scope::all).flatten().cloned().collect(), &Passage::from_any_row());
        found.cloned().unwrap_or_else(any)
    }
}

#[derive(Clone)]
struct Walked {
    columns: Vec<Set>,
    /// The columns that pick its rows.
    picking: Set,
    correlated: Vec<(Column, Set)>,
}

#[derive(Default)]
struct Walk<'a> {
    files: &'a [Arc<dyn TableProvider>],
    touched: Set,
    restricted: BTreeSet<Source>,
    readings: usize,
    skips_dead_branches: bool,
    /// Set in what is walked repeatedly, or once for several uses. All readings there have the number 0.
    is_repeated: bool,
    /// The columns of the recursive query that is being walked, as far as they are known.
    recursion: Vec<Set>,
    /// The columns of the subqueries in the step that is being walked.
    subqueries: HashMap<*const LogicalPlan, Walked>,
    /// The outer columns that the subquery which is being walked has found equal to these values.
    correlated: Vec<(Column, Set)>,
    /// What each function's body reads and touches.
    functions: HashMap<*const SqlFunction, (Set, Set)>,
}

fn relation(name: &TableReference) -> Option<Source> {
    let TableReference::Full { catalog, schema, table } = name else { return None };
    Some(Source::Relation([catalog.clone(), schema.clone(), table.clone()]))
}

/// What a constant condition has not ruled out.
fn live_parts(case: &Case) -> Vec<&Expr> {
    let mut parts = Vec::new();
    for (condition, result) in &case.when_then_expr {
        match truth(condition) {
            Some(true) => return [parts, vec![&**result]].concat(),
            Some(false) => {}
            None => parts.extend([&**condition, &**result]),
        }
    }
    parts.into_iter().chain(case.else_expr.as_deref()).collect()
}

fn truth(condition: &Expr) -> Option<bool> {
    use datafusion::logical_expr::Operator::{And, Eq, Or};
    match condition {
        Expr::Literal(datafusion::common::ScalarValue::Boolean(value), _) => *value,
        Expr::Not(inner) => truth(inner).map(|value| !value),
        Expr::BinaryExpr(both) => match both.op {
            And => Some(truth(&both.left)? & truth(&both.right)?),
            Or => Some(truth(&both.left)? | truth(&both.right)?),
            Eq => Some(both.left.as_literal()?.try_as_str()?? == both.right.as_literal()?.try_as_str()??),
            _ => None,
        },
        _ => None,
    }
}

fn merged(mut into: Vec<Set>, other: Vec<Set>) -> Vec<Set> {
    into.iter_mut().zip(other).for_each(|(set, more)| set.extend(more));
    into
}

impl Walk<'_> {
    fn plan(&mut self, plan: &LogicalPlan, outer: Option<&Scope>) -> Vec<Set> {
        match plan {
            LogicalPlan::TableScan(scan) => return self.scan(scan),
            LogicalPlan::SubqueryAlias(alias) if let Some(source) = relation(&alias.alias) => {
                return self.named(source, plan.schema(), Some(&alias.input));
            }
            LogicalPlan::RecursiveQuery(query) => {
                let mut known = self.plan(&query.static_term, outer);
                loop {
                    let around = std::mem::replace(&mut self.recursion, known.clone());
                    let step = self.repeated(|walk| walk.plan(&query.recursive_term, outer));
                    let step = step.into_iter().map(|set| passed_on(set, &Passage::from_any_row()));
                    let wider = merged(known.clone(), step.collect());
                    self.recursion = around;
                    if std::mem::replace(&mut known, wider) == known {
                        return known;
                    }
                }
            }
            _ => {}
        }
        let (around, mut scope) = (std::mem::take(&mut self.subqueries), Scope { inputs: Vec::new(), outer });
        for input in plan.inputs() {
            // A lateral subquery can name the columns on its left.
            let seen =
                if matches!(plan, LogicalPlan::Join(_)) && !scope.inputs.is_empty() { Some(&scope) } else { outer };
            let columns = self.plan(input, seen);
            scope.inputs.push((&**input.schema(), columns));
        }
        self.equate(plan, &mut scope);
        let mut columns = self.step(plan, &scope);
        self.subqueries = around;
        if columns.len() != plan.schema().fields().len() {
            let any = passed_on(scope.all().flatten().cloned().collect(), &Passage::from_any_row());
            columns = vec![any; plan.schema().fields().len()];
        }
        columns
    }

    /// After `a.email = b.email` has picked the rows, each side holds the other's values too.
    fn equate(&mut self, plan: &LogicalPlan, scope: &mut Scope) {
        let (keys, condition) = match plan {
            LogicalPlan::Filter(filter) => (&[][..], Some(&filter.predicate)),
            LogicalPlan::Join(join) if !matches!(join.join_type, JoinType::LeftAnti | JoinType::RightAnti) => {
                (join.on.as_slice(), join.filter.as_ref())
            }
            _ => return,
        };
        let (mut pairs, mut equal) = (keys.to_vec(), Vec::new());
        for test in condition.into_iter().flat_map(split_conjunction) {
            match test {
                Expr::BinaryExpr(BinaryExpr { left, op: Operator::Eq | Operator::IsNotDistinctFrom, right }) => {
                    pairs.push(((**left).clone(), (**right).clone()))
                }
                Expr::InSubquery(test) if !test.negated => {
                    pairs.push(((*test.expr).clone(), Expr::ScalarSubquery(test.subquery.clone())))
                }
                Expr::SetComparison(test) if test.op == Operator::Eq => {
                    pairs.push(((*test.expr).clone(), Expr::ScalarSubquery(test.subquery.clone())))
                }
                Expr::Exists(test) if !test.negated => equal.extend(self.subquery(&test.subquery, scope).correlated),
                _ => {}
            }
        }
        for (one, other) in pairs.iter().flat_map(|(left, right)| [(left, right), (right, left)]) {
            let values = match other {
                Expr::ScalarSubquery(query) => self.subquery(query, scope).columns.into_iter().flatten().collect(),
                _ => self.expression(other, scope),
            };
            if let Some(column) = scope.inputs.iter().find_map(|(schema, _)| unchanged_column(one, schema)) {
                equal.push((column, values));
                continue;
            }
            // With `lower(a.email) = lower(b.email)`, a column holds nearly the other's values.
            let mut read = Vec::new();
            let _ = one.apply(|part| {
                read.extend(matches!(part, Expr::Column(_) | Expr::OuterReferenceColumn(..)).then(|| part.clone()));
                Ok(TreeNodeRecursion::Continue)
            });
            match read.as_slice() {
                [Expr::Column(column)] => equal.push((column.clone(), passed_on(values, &Passage::Computed))),
                [bare @ Expr::OuterReferenceColumn(_, column)] => {
                    let step = if bare == one { Passage::Unchanged } else { Passage::Computed };
                    self.correlated.push((column.clone(), passed_on(values, &step)))
                }
                _ => {}
            }
        }
        for (column, values) in equal {
            for (side, (schema, columns)) in scope.inputs.iter_mut().enumerate() {
                let Some(known) = schema.maybe_index_of_column(&column).and_then(|position| columns.get_mut(position))
                else {
                    continue;
                };
                let may_be_missing = matches!(plan, LogicalPlan::Join(join)
                    if matches!((join.join_type, side), (JoinType::Full, _) | (JoinType::Left, 1) | (JoinType::Right, 0)));
                let values = passed_on(
                    values.clone(),
                    if may_be_missing { &Passage::PartlyUnchanged } else { &Passage::Unchanged },
                );
                let mark = |value: Origin| {
                    let is_own = known.iter().any(|own| own.source == value.source && !own.is_implied);
                    Origin { is_redundant: value.is_redundant || is_own, ..value }
                };
                let new: Vec<_> = implied(values).map(mark).collect();
                known.extend(new);
            }
        }
    }

    /// Each is walked once, or nested ones would take exponential time and count as further readings.
    fn subquery(&mut self, query: &Subquery, scope: &Scope) -> Walked {
        let key = Arc::as_ptr(&query.subquery);
        if let Some(known) = self.subqueries.get(&key) {
            return known.clone();
        }
        let (touched, correlated) = (std::mem::take(&mut self.touched), std::mem::take(&mut self.correlated));
        let columns = self.plan(&query.subquery, Some(scope));
        let picking = self.touched.iter().filter(|origin| origin.column.is_some()).cloned().collect();
        self.touched.extend(touched);
        let correlated = std::mem::replace(&mut self.correlated, correlated);
        self.subqueries.entry(key).or_insert(Walked { columns, picking, correlated }).clone()
    }

    fn repeated<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let around = std::mem::replace(&mut self.is_repeated, true);
        let output = work(self);
        self.is_repeated = around;
        output
    }

    fn step(&mut self, plan: &LogicalPlan, scope: &Scope) -> Vec<Set> {
        let passed = || scope.all().cloned().collect::<Vec<_>>();
        match plan {
            LogicalPlan::Projection(projection) => self.each(&projection.expr, scope),
            LogicalPlan::Window(window) => [passed(), self.each(&window.window_expr, scope)].concat(),
            LogicalPlan::Aggregate(aggregate) => {
                let mut columns = self.each(grouping_set_to_exprlist(&aggregate.group_expr).unwrap_or_default(), scope);
                self.touched.extend(columns.iter().flatten().cloned());
                // A total over several groups has NULL for their keys.
                if matches!(aggregate.group_expr.as_slice(), [Expr::GroupingSet(_)]) {
                    columns = columns.into_iter().map(|set| passed_on(set, &Passage::Computed)).collect();
                }
                // Grouping sets have a column that tells them apart.
                columns.resize(plan.schema().fields().len().saturating_sub(aggregate.aggr_expr.len()), Set::new());
                [columns, self.each(&aggregate.aggr_expr, scope)].concat()
            }
            LogicalPlan::Union(_) => {
                scope.inputs.iter().map(|(_, sets)| sets.clone()).reduce(merged).unwrap_or_default()
            }
            LogicalPlan::Values(values) => {
                values.values.iter().map(|row| self.each(row, scope)).reduce(merged).unwrap_or_default()
            }
            LogicalPlan::Unnest(unnest) => {
                let inputs = passed();
                let lists = unnest.list_type_columns.iter().map(|(position, _)| position);
                let taken_apart: Vec<_> = lists.chain(&unnest.struct_type_columns).collect();
                let step =
                    |position| if taken_apart.contains(&&position) { Passage::Computed } else { Passage::Unchanged };
                let column = |position: &usize| Some(passed_on(inputs.get(*position)?.clone(), &step(*position)));
                unnest.dependency_indices.iter().filter_map(column).collect()
            }
            LogicalPlan::Distinct(Distinct::All(_)) => {
                self.touched.extend(scope.all().flatten().cloned());
                passed()
            }
            // This is INTERSECT, whose values come from both sides.
            LogicalPlan::Join(join)
                if join.join_type == JoinType::LeftSemi && join.null_equality == NullEquality::NullEqualsNull =>
            {
                scope.inputs.iter().map(|(_, sets)| sets.clone()).reduce(merged).unwrap_or_default()
            }
            other => {
                let deciding = self.each(&other.expressions(), scope);
                self.touched.extend(deciding.into_iter().flatten());
                match other {
                    LogicalPlan::Distinct(Distinct::On(distinct)) => self.each(&distinct.select_expr, scope),
                    LogicalPlan::Join(_) if passed().len() != other.schema().fields().len() => {
                        other.schema().columns().iter().map(|column| scope.origins(column, false)).collect()
                    }
                    _ => passed(),
                }
            }
        }
    }

    fn scan(&mut self, scan: &TableScan) -> Vec<Set> {
        let provider = source_as_provider(&scan.source).ok();
        let files = provider.as_ref().and_then(|read| self.files.iter().position(|files| Arc::ptr_eq(files, read)));
        let leaf = provider.as_ref().and_then(|provider| provider.downcast_ref::<SecurityBarrier>());
        let (view, passages) = leaf.map_or((None, &[][..]), |leaf| (leaf.view.as_ref(), leaf.passages.as_slice()));
        match files.map(Source::Files).or_else(|| relation(&scan.table_name)) {
            // Its name can look like a table's.
            _ if provider.as_ref().is_some_and(|provider| provider.is::<CteWorkTable>()) => self.recursion.clone(),
            Some(source) => {
                self.restricted.extend((!passages.is_empty()).then(|| source.clone()));
                let mut steps = passages.iter().map(|(step, _)| step);
                let columns = self.named(source, &scan.projected_schema, view).into_iter();
                let columns: Vec<_> =
                    columns.map(|set| passed_on(set, steps.next().unwrap_or(&Passage::Unchanged))).collect();
                let arguments = passages.iter().map(|(_, read)| {
                    let read = read.iter().filter_map(|position| columns.get(*position)).flatten();
                    implied(passed_on(read.cloned().collect(), &Passage::Computed)).collect()
                });
                merged(columns.clone(), arguments.collect())
            }
            None if let Some(rows) = view => {
                // What a function reads for its rows is reached through it.
                let through =
                    |inner: Set| inner.into_iter().map(|origin| Origin { direct: false, ..origin }).collect::<Set>();
                let around = std::mem::take(&mut self.touched);
                let columns = self.plan(rows, None).into_iter().map(through).collect();
                let touched = through(std::mem::replace(&mut self.touched, around));
                self.touched.extend(touched);
                columns
            }
            None => vec![Set::new(); scan.projected_schema.fields().len()],
        }
    }

    /// What lies `inside` a source is reached through it.
    fn named(&mut self, source: Source, schema: &DFSchema, inside: Option<&LogicalPlan>) -> Vec<Set> {
        let around = std::mem::take(&mut self.touched);
        let mut within = inside.map(|plan| self.plan(plan, None)).unwrap_or_default().into_iter();
        // A source that is named in full gets that name as an alias, around its own plan.
        if self.touched.iter().any(|origin| origin.source == source) {
            self.touched.extend(around);
            return within.collect();
        }
        let through =
            |inner: Set| inner.into_iter().map(|origin| Origin { direct: false, ..origin }).collect::<Vec<_>>();
        self.readings += 1;
        let reading = if self.is_repeated { 0 } else { self.readings };
        let own = |column| Origin {
            source: source.clone(),
            column,
            direct: true,
            reading,
            passage: Passage::Unchanged,
            is_implied: false,
            is_redundant: false,
        };
        let touched_inside = through(std::mem::replace(&mut self.touched, around));
        self.touched.extend(touched_inside.into_iter().chain([own(None)]));
        let columns = schema.fields().iter().map(|field| {
            let inner = through(within.next().unwrap_or_default());
            inner.into_iter().chain([own(Some(field.name().to_lowercase().into()))]).collect()
        });
        columns.collect()
    }

    fn each<'e>(&mut self, expressions: impl IntoIterator<Item = &'e Expr>, scope: &Scope) -> Vec<Set> {
        expressions.into_iter().map(|expr| self.expression(expr, scope)).collect()
    }

    fn expression(&mut self, expr: &Expr, scope: &Scope) -> Set {
        let unchanged = |expr: &Expr| {
            let mut schemas = scope.inputs.iter().map(|(schema, _)| *schema);
            schemas.find_map(|schema| unchanged_column(expr, schema)).map(|column| scope.origins(&column, false))
        };
        if let Some(origins) = unchanged(expr) {
            return origins;
        }
        let keys: Set = Passage::partition_of(expr).iter().filter_map(unchanged).flatten().collect();
        let pass_on = |origin: Origin| {
            let is_key = |key: &&Origin| key.reading == origin.reading && key.passage == Passage::Unchanged;
            let step = Passage::of(expr, keys.iter().filter(is_key).filter_map(|key| key.column.clone()).collect());
            Origin { passage: origin.passage.then(&step), ..origin }
        };
        let mut origins: Set = self.read_by(expr, scope).into_iter().map(pass_on).collect();
        // A count of the rows with one value, as in a pivot, tells that value.
        if let Some(condition) = Passage::condition_of_count(expr) {
            origins.extend(passed_on(self.read_by(condition, scope), &Passage::Computed));
        }
        origins
    }

    fn read_by(&mut self, expr: &Expr, scope: &Scope) -> Set {
        let mut found = Set::new();
        // The closure never fails.
        let _ = expr.apply(|part| {
            if self.skips_dead_branches
                && let Expr::Case(case @ Case { expr: None, .. }) = part
            {
                live_parts(case).into_iter().for_each(|live| found.extend(self.read_by(live, scope)));
                return Ok(TreeNodeRecursion::Jump);
            }
            let mut subquery = |query: &Subquery| self.subquery(query, scope).columns.into_iter().flatten();
            match part {
                Expr::Column(column) => found.extend(scope.origins(column, false)),
                Expr::OuterReferenceColumn(_, column) => found.extend(scope.origins(column, true)),
                Expr::ScalarSubquery(query) => found.extend(subquery(query)),
                Expr::InSubquery(test) => found.extend(subquery(&test.subquery)),
                Expr::SetComparison(test) => found.extend(subquery(&test.subquery)),
                Expr::Exists(test) => found.extend(implied(self.subquery(&test.subquery, scope).picking)),
                Expr::ScalarFunction(call) => found.extend(self.function(&call.func)),
                _ => {}
            }
            Ok(TreeNodeRecursion::Continue)
        });
        found
    }

    fn function(&mut self, udf: &ScalarUDF) -> Set {
        let Some(function) = udf.inner().downcast_ref::<SqlFunction>() else { return Set::new() };
        let (key, body) = (std::ptr::from_ref(function), &function.body);
        let (read, touched) = self.functions.get(&key).cloned().unwrap_or_else(|| {
            let parameters = (&*body.parameters, vec![Set::new(); body.parameters.fields().len()]);
            let around = std::mem::take(&mut self.touched);
            let read = self.repeated(|walk| walk.read_by(&body.expr, &Scope { inputs: vec![parameters], outer: None }));
            let known = (read, std::mem::replace(&mut self.touched, around));
            self.functions.entry(key).or_insert(known).clone()
        });
        self.touched.extend(touched);
        read
    }
}
