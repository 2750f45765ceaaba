//! `UPDATE`, `DELETE` and `MERGE`, as two queries in our own dialect.
//!
//! The first finds the files that hold a row to change. The second gives, for each row of those files and of the
//! source, the clause that applies and the row's new values. The files are then written again.

mod outcomes;

use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::compute;
use datafusion::arrow::datatypes::{DataType, Schema};
use datafusion::arrow::error::ArrowError;
use datafusion::datasource::MemTable;
use datafusion::functions_window::row_number::row_number;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder};
use futures::TryStreamExt;
use lakewarden_interceptor::{Access, Names, Verified, explain_error};
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::sql::ast::{self, VisitMut, VisitorMut};
use lakewarden_policies::*;

use super::Run;
use super::create::require_distinct;
use super::derivation::Derivation;
use super::inheritance::WriteTarget;
use super::row_rules::Destination;
use crate::Done;
use crate::statement::{IN_SOURCE, Merge, Values, When};
use crate::storage::{FILE_COLUMN, Reads, Write};
pub(super) use outcomes::changes;
use outcomes::{outcomes, write_outcomes};

const TARGET: &str = "__lakewarden_target";
const SOURCE: &str = "__lakewarden_source";
const ROW: &str = "__lakewarden_row";

/// A merge whose names are resolved. Its SQL is made of templates, in which `$n` stands for one of `expressions`.
pub(super) struct Resolved {
    target: String,
    /// Its rows, its alias and the template of the join's condition.
    source: Option<(Verified, String, String)>,
    steps: Vec<Step>,
    expressions: Vec<ast::Expr>,
    names: Names,
}

struct Step {
    when: When,
    condition: String,
    /// A column's position, and the template of its value. `None` deletes the row.
    values: Option<Vec<(usize, String)>>,
}

#[derive(Default)]
pub(super) struct Counts {
    inserted: u64,
    updated: u64,
    deleted: u64,
}

pub(super) fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

/// Users' expressions go in as trees, and so are never printed and parsed again.
pub(super) fn from_template(template: &str, expressions: &[ast::Expr]) -> Result<Box<ast::Query>> {
    let mut query = Lexed::new(template)?.query()?;
    let _ = ast::visit_expressions_mut(&mut query, |expr| {
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(mark), .. }) = expr
            && let Some(given) = mark
                .trim_start_matches('$')
                .parse::<usize>()
                .ok()
                .and_then(|number| expressions.get(number.checked_sub(1)?))
        {
            *expr = ast::Expr::Nested(Box::new(given.clone()));
        }
        Continue::<Infallible, _>(())
    });
    Ok(query)
}

/// A clause for unmatched rows sees one side only, so there a bare name that both sides have is not ambiguous.
struct Qualifier<'a> {
    alias: &'a Name,
    columns: &'a [String],
    depth: usize,
}

impl VisitorMut for Qualifier<'_> {
    type Break = Infallible;

    fn pre_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Infallible> {
        self.depth += 1;
        Continue(())
    }

    fn post_visit_query(&mut self, _: &mut ast::Query) -> ControlFlow<Infallible> {
        self.depth -= 1;
        Continue(())
    }

    fn post_visit_expr(&mut self, expr: &mut ast::Expr) -> ControlFlow<Infallible> {
        if let ast::Expr::Identifier(name) = expr
            && self.depth == 0
            && self.columns.contains(&name.value)
        {
            *expr = ast::Expr::CompoundIdentifier(vec![ast::Ident::with_quote('`', self.alias.as_str()), name.clone()]);
        }
        Continue(())
    }
}

impl Run {
    pub(super) async fn merge(&self, verdict: Verdict, merge: Merge) -> Result<Done> {
        let verb = merge.verb;
        self.open_unrestricted(&verdict, verb, &self.own_rights()).await?;
        let destination = self.destination(verdict).await?;
        let resolved = self.resolve_merge(&destination, merge).await?;
        let mut write = Write::onto(&destination.open, destination.blueprint.clone())?;
        self.follow(destination.verdict.object(), false, self.merge_derivation(&destination, &resolved)?).await?;

        let counts = self.rewrite(&destination, resolved, &mut write).await;
        let changed = counts.as_ref().map_or(0, |counts| counts.inserted + counts.updated + counts.deleted);
        if counts.is_ok() && changed == 0 {
            write.discard().await;
            return Ok(Done::wrote(0));
        }
        let operation = counts.map(|Counts { inserted, updated, deleted }| {
            let mut operation = self.operation(verb, Reads::Rows);
            operation.metrics = match verb {
                "UPDATE" => vec![("numUpdatedRows", updated)],
                "DELETE" => vec![("numDeletedRows", deleted)],
                _ => vec![
                    ("numTargetRowsInserted", inserted),
                    ("numTargetRowsUpdated", updated),
                    ("numTargetRowsDeleted", deleted),
                ],
            };
            operation
        });
        write.commit(operation).await.map(|()| Done::wrote(changed))
    }

    /// Makes every check of a privilege, and reads no row.
    pub(super) async fn resolve_merge(&self, destination: &Destination, merge: Merge) -> Result<Resolved> {
        let columns: Vec<_> =
            destination.rules.schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
        let (mut expressions, mut source, mut source_side) = (Vec::new(), None, None);
        if let Some(given) = merge.source {
            if given.alias == merge.alias {
                bail!(InvalidQuery, "The target and the source are both called {}. Give one an alias.", merge.alias);
            }
            let (plan, _) = self.plan(given.rows, &self.own_rights()).await?;
            let names: Vec<_> = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
            expressions.push(given.on);
            source = Some((self.gate().verify(plan)?, quoted(given.alias.as_str()), "$1".to_owned()));
            source_side = Some((given.alias, names));
        }
        let mut steps = Vec::new();
        for clause in merge.clauses {
            let mut template = |mut expression: ast::Expr| {
                let side = match (clause.when, &source_side) {
                    (When::NotMatched, Some((alias, names))) => Some((alias, names)),
                    (When::NotMatchedBySource, _) => Some((&merge.alias, &columns)),
                    _ => None,
                };
                let _ = side.map(|(alias, columns)| expression.visit(&mut Qualifier { alias, columns, depth: 0 }));
                expressions.push(expression);
                format!("${}", expressions.len())
            };
            let condition = clause.condition.map_or("true".to_owned(), &mut template);
            let values = clause.values.map(|values| match (values, &source) {
                (Values::ByName, Some((_, alias, _))) => {
                    Ok(columns.iter().map(|name| format!("{alias}.{}", quoted(name))).enumerate().collect())
                }
                (Values::InOrder(values), _) if values.len() == columns.len() => {
                    Ok(values.into_iter().map(&mut template).enumerate().collect())
                }
                (Values::Listed(values), _) => {
                    require_distinct(values.iter().map(|(name, _)| name.as_str()))?;
                    let assigned = |(name, value): (Name, _)| match columns.iter().position(|column| name.is(column)) {
                        Some(position) => Ok((position, template(value))),
                        None => bail!(
                            NotFound("COLUMN"),
                            "The table has no column {name}. Its columns are: {}.",
                            columns.join(", ")
                        ),
                    };
                    values.into_iter().map(assigned).collect()
                }
                _ => bail!(InvalidQuery, "The table's columns are {}, and each needs a value.", columns.join(", ")),
            });
            steps.push(Step { when: clause.when, condition, values: values.transpose()? });
        }
        let names = self.sources_of(&mut expressions, &self.own_rights()).await?.names;
        Ok(Resolved { target: quoted(merge.alias.as_str()), source, steps, expressions, names })
    }

    /// The caller must be known to be unrestricted on the table.
    pub(super) async fn rewrite(
        &self,
        destination: &Destination,
        mut merge: Resolved,
        write: &mut Write,
    ) -> Result<Counts> {
        let has = |when| merge.steps.iter().any(|step| step.when == when);
        let (matches, inserts, misses) = (has(When::Matched), has(When::NotMatched), has(When::NotMatchedBySource));
        let (rewrites, target) = (matches || misses, merge.target.clone());
        let mut join = None;
        if let Some((rows, alias, on)) = merge.source.take() {
            merge.names.relations.insert(FullName::parse(SOURCE)?, self.in_memory(rows).await?);
            join = Some((alias, on));
        }
        let from = |kind: &str| match &join {
            Some((alias, on)) => format!("FROM {TARGET} {target} {kind} JOIN {SOURCE} {alias} ON {on}"),
            None => format!("FROM {TARGET} {target}"),
        };

        let mut touched = None;
        if matches && !misses {
            let condition = merge.steps.first().filter(|_| join.is_none()).map_or("true", |step| &step.condition);
            let find = format!("SELECT DISTINCT {target}.{FILE_COLUMN} {} WHERE {condition}", from("INNER"));
            let plan = self.merge_query(&find, &merge, self.target_rows(destination, None, false)?)?;
            touched = Some(texts(self.gate().verify(plan)?.as_written()).await?);
        }
        if rewrites {
            write.remove(touched.as_deref()).await?;
        }

        let rows = self.target_rows(destination, touched.as_deref(), rewrites && join.is_some())?;
        let kind = if !rewrites {
            "RIGHT"
        } else if inserts {
            "FULL"
        } else {
            "LEFT"
        };
        let (in_target, in_source) = match &join {
            Some((alias, _)) => {
                (format!("{target}.{FILE_COLUMN} IS NOT NULL"), format!("{alias}.{IN_SOURCE} IS NOT NULL"))
            }
            None => ("true".to_owned(), "true".to_owned()),
        };
        let clause_of = |when| {
            let arms = merge.steps.iter().zip(1..).filter(|(step, _)| step.when == when);
            format!(
                "CASE WHEN false THEN 0 {}ELSE 0 END",
                arms.map(|(step, number)| format!("WHEN {} THEN {number} ", step.condition)).collect::<String>()
            )
        };
        let [unmatched, missing, matched] = [When::NotMatched, When::NotMatchedBySource, When::Matched].map(clause_of);
        let mut items = vec![
            format!(
                "CASE WHEN NOT ({in_target}) THEN {unmatched} WHEN NOT ({in_source}) THEN {missing} ELSE {matched} END"
            ),
            if rewrites { in_target } else { "false".to_owned() },
            if rewrites && join.is_some() {
                format!("CASE WHEN {in_source} THEN {target}.{ROW} END")
            } else {
                "NULL".to_owned()
            },
        ];
        items.extend(
            destination
                .rules
                .schema
                .fields()
                .iter()
                .map(|field| format!("{target}.{}", quoted(&field.name().to_lowercase()))),
        );
        items.extend(merge.steps.iter().flat_map(|step| step.values.iter().flatten()).map(|(_, value)| value.clone()));
        let items: Vec<_> =
            items.iter().enumerate().map(|(position, item)| format!("{item} AS __item_{position}")).collect();
        let plan = self.merge_query(&format!("SELECT {} {}", items.join(", "), from(kind)), &merge, rows)?;
        let plan =
            outcomes(plan, &merge.steps, destination, write.records_changes(), self.storing(&destination.blueprint)?)?;
        write_outcomes(self.gate().verify(plan)?.as_written(), &merge.steps, destination, write).await
    }

    /// From a query that is only planned: each value that a clause assigns, and then each clause's condition.
    fn merge_derivation(&self, destination: &Destination, merge: &Resolved) -> Result<Derivation> {
        let (mut names, mut from) = (merge.names.clone(), format!("{TARGET} {}", merge.target));
        names.relations.insert(FullName::parse(TARGET)?, self.target_rows(destination, None, false)?);
        if let Some((rows, alias, on)) = &merge.source {
            names.relations.insert(FullName::parse(SOURCE)?, rows.plan().clone());
            from += &format!(" JOIN {SOURCE} {alias} ON {on}");
        }
        let values = || merge.steps.iter().flat_map(|step| step.values.iter().flatten());
        let items = values().map(|(_, value)| value).chain(merge.steps.iter().map(|step| &step.condition));
        let items: Vec<_> = items.enumerate().map(|(position, item)| format!("{item} AS __item_{position}")).collect();
        let query = from_template(&format!("SELECT {} FROM {from}", items.join(", ")), &merge.expressions)?;
        let name = |(position, _): &(usize, String)| Some(destination.rules.schema.fields().get(*position)?.name());
        let clauses = merge.steps.iter().filter_map(|step| step.values.as_ref());
        let is_partial = |step: &&Step| {
            step.when != When::NotMatched
                && step.values.as_ref().is_some_and(|values| values.len() < destination.rules.schema.fields().len())
        };
        let edited =
            merge.steps.iter().filter(is_partial).flat_map(|step| step.values.iter().flatten()).filter_map(name);
        let edited = edited.map(|name| Name::new(name)).collect::<Result<Vec<_>>>()?;
        let kinds: Vec<_> = clauses.map(|values| values.iter().filter_map(name).collect()).collect();
        self.derivation_of_write(
            WriteTarget::Merged(destination.verdict.object().id, &edited),
            &self.gate().planner().query(query, &names)?,
            &kinds,
        )
    }

    fn merge_query(&self, template: &str, merge: &Resolved, target: LogicalPlan) -> Result<LogicalPlan> {
        let mut names = merge.names.clone();
        names.relations.insert(FullName::parse(TARGET)?, target);
        self.gate().planner().query(from_template(template, &merge.expressions)?, &names)
    }

    fn target_rows(&self, destination: &Destination, only: Option<&[String]>, numbered: bool) -> Result<LogicalPlan> {
        let provider = destination.open.provider_by_file(self.gate().planner().state(), only)?;
        let access = Access { verdict: &destination.verdict, restrictions: &[], names: &Default::default() };
        let rows = self.gate().govern_table(&access, provider)?;
        if !numbered {
            return Ok(rows);
        }
        LogicalPlanBuilder::from(rows)
            .window([row_number().alias(ROW)])
            .and_then(|plan| plan.build())
            .map_err(explain_error)
    }

    /// A source is read once, so that both queries see the same rows even if it uses chance.
    async fn in_memory(&self, rows: Verified) -> Result<LogicalPlan> {
        let batches = rows.as_written().execute().await?;
        let fields: Vec<_> =
            batches.schema().fields().iter().map(|field| (**field).clone().with_nullable(true)).collect();
        let schema = Arc::new(Schema::new(fields));
        let relabel = |batch: RecordBatch| {
            futures::future::ready(RecordBatch::try_new(schema.clone(), batch.columns().to_vec()).map_err(Into::into))
        };
        let batches = batches.and_then(relabel).try_collect().await.map_err(explain_error)?;
        self.gate().callers_own(Arc::new(MemTable::try_new(schema, vec![batches]).map_err(explain_error)?))
    }
}

fn arrow_failed(error: ArrowError) -> Error {
    explain_error(error.into())
}

async fn texts(query: Verified) -> Result<Vec<String>> {
    let (mut batches, mut found) = (query.execute().await?, Vec::new());
    while let Some(batch) = batches.try_next().await.map_err(explain_error)? {
        let texts = compute::cast(batch.column(0), &DataType::Utf8).map_err(arrow_failed)?;
        found.extend(texts.as_string::<i32>().iter().flatten().map(str::to_owned));
    }
    Ok(found)
}
