//! Resolves the clauses of `UPDATE`, `DELETE` and `MERGE` to the columns and fields that they set.

use datafusion::common::TableReference;
use datafusion::logical_expr::{Expr, Projection};
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_policies::sql::{Lexed, quote_string};
use lakewarden_sql::declared_type;
use std::collections::{BTreeSet, HashMap};
use std::convert::Infallible;
use std::ops::ControlFlow::{self, Continue};

use datafusion::arrow::datatypes::{DataType, Field};
use datafusion::logical_expr::LogicalPlan;
use lakewarden_dialect::{HIDDEN_PREFIX, Names};
use lakewarden_policies::sql::ast::{VisitMut, VisitorMut};
use lakewarden_policies::sql::{ast, backticked};
use lakewarden_policies::*;
use lakewarden_sql::{Merge, Values, When, is_variant};

use super::by_name::position_in;
use super::destination::Destination;
use super::row_rules::RowRules;
use crate::bind::names::bind_tree;
use crate::bind::query::bind_query;
use crate::binder::Binder;
use crate::lineage::derivation::{Derivation, derivation_of_write};
use crate::lineage::offered::WriteTarget;
use crate::templates::from_template;

const TARGET: &str = "__lakewarden_target";
const SOURCE: &str = "__lakewarden_source";

/// The position of a column, and then of each field on the way to one inside it.
pub(super) type Slot = Vec<usize>;

pub(super) struct Step {
    pub(super) when: When,
    pub(super) condition: String,
    /// `None` deletes the row.
    pub(super) values: Option<Vec<(Slot, String)>>,
}

/// Its SQL is made of templates, in which `$n` stands for one of the statement's expressions.
pub struct ResolvedMerge {
    pub(super) target: String,
    /// The column with each row's address, which tells how many rows are hidden. No statement can know its name.
    pub(super) address: String,
    /// Its alias. The join's condition is `$1`.
    pub(super) source: Option<String>,
    pub(super) steps: Vec<Step>,
    pub(super) evolves: bool,
    expressions: Vec<ast::Expr>,
    /// By their templates.
    source_columns: HashMap<String, datafusion::common::Column>,
    names: Names,
}

/// A clause for unmatched rows sees one side only, so there a bare name that both sides have is not ambiguous.
struct Qualifier<'a, T> {
    alias: &'a Name,
    columns: &'a HashMap<String, T>,
    depth: usize,
}

impl<T> VisitorMut for Qualifier<'_, T> {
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
            && self.columns.contains_key(&name.value)
        {
            *expr = ast::Expr::CompoundIdentifier(vec![ast::Ident::with_quote('`', self.alias.as_str()), name.clone()]);
        }
        Continue(())
    }
}

fn field_at<'a>(rules: &'a RowRules, slot: &[usize]) -> Option<&'a Field> {
    let (column, rest) = slot.split_first()?;
    rest.iter().try_fold(&**rules.schema.fields().get(*column)?, |field, position| match field.data_type() {
        DataType::Struct(fields) => fields.get(*position).map(|field| &**field),
        _ => None,
    })
}

/// With the lengths of strings that its column declares for it.
pub(super) fn declared_field(rules: &RowRules, slot: &[usize]) -> Option<Field> {
    let (field, (column, path)) = (field_at(rules, slot)?.clone(), slot.split_first()?);
    let Some(declared) = rules.schema.field(*column).metadata().get(DECLARED_TYPE).filter(|_| !path.is_empty()) else {
        return Some(field);
    };
    let own = path.iter().try_fold(Lexed::new(declared).ok()?.data_type().ok()?, |of, position| match of {
        ast::DataType::Struct(fields, _) => Some(fields.into_iter().nth(*position)?.field_type),
        _ => None,
    })?;
    Some(
        field.with_metadata(declared_type(&own).ok()?.map(|own| (DECLARED_TYPE.to_owned(), own)).into_iter().collect()),
    )
}

fn slot_of(rules: &RowRules, columns: &HashMap<String, usize>, path: &FullName) -> Result<Slot> {
    let mut slot = Vec::new();
    for name in &path.0 {
        let position = match field_at(rules, &slot).map(Field::data_type) {
            None => columns.get(name.as_str()).copied(),
            Some(of @ DataType::Struct(fields)) if !is_variant(of) => position_in(fields, name.as_str()),
            Some(_) => None,
        };
        let Some(position) = position else {
            let names: Vec<_> = rules.schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
            bail!(NotFound("COLUMN"), "The table has no column {path}. Its columns are: {}.", names.join(", "))
        };
        slot.push(position);
    }
    Ok(slot)
}

/// For a struct that lacks some of the column's fields, one in which those keep their values.
fn completed(new: &str, old: &str, from: &DataType, to: &DataType) -> Option<String> {
    let (DataType::Struct(given), DataType::Struct(wanted)) = (from, to) else { return None };
    let (mut is_partial, mut parts) = (false, Vec::new());
    for field in wanted {
        let [new, old] = [new, old].map(|whole| format!("{whole}.{}", backticked(field.name())));
        let kept = match position_in(given, field.name()).and_then(|position| given.get(position)) {
            Some(own) => completed(&new, &old, own.data_type(), field.data_type()),
            None => Some(old),
        };
        is_partial |= kept.is_some();
        parts.push(format!("{}, {}", quote_string(field.name()), kept.unwrap_or(new)));
    }
    let is_by_name = !is_variant(to) && given.iter().all(|field| position_in(wanted, field.name()).is_some());
    (is_partial && is_by_name).then(|| {
        format!("CASE WHEN {new} IS NOT NULL OR {old} IS NOT NULL THEN named_struct({}) END", parts.join(", "))
    })
}

impl ResolvedMerge {
    /// Makes every check of a privilege, and reads no row.
    pub async fn new(binder: &Binder, destination: &Destination, merge: Merge) -> Result<Self> {
        let (rules, security) = (&destination.rules, binder.caller().security_context());
        let own_names: Vec<_> = rules.schema.fields().iter().map(|field| field.name().to_lowercase()).collect();
        let columns: HashMap<_, _> = own_names.iter().cloned().zip(0..).collect();
        let (mut expressions, mut source, mut given) = (Vec::new(), None, HashMap::new());
        let mut added = HashMap::new();
        if let Some(mut own) = merge.source {
            if own.alias == merge.alias {
                bail!(InvalidQuery, "The target and the source are both called {}. Give one an alias.", merge.alias);
            }
            let (plan, _) = bind_query(binder, own.rows, &security).await?;
            given.extend(plan.schema().fields().iter().map(|field| (field.name().clone(), field.data_type().clone())));
            // The statement was written for the table without them.
            added.extend(binder.opened().added_columns.iter().map(|name| (name.as_str().to_owned(), ())));
            let _ = own.on.visit(&mut Qualifier { alias: &own.alias, columns: &added, depth: 0 });
            expressions.push(own.on);
            source = Some((plan, own.alias));
        }
        let (mut steps, locked) = (Vec::new(), destination.locked_columns(binder)?);
        for clause in merge.clauses {
            let inserts = clause.when == When::NotMatched;
            let mut template = |mut expression: ast::Expr| {
                let _ = match (clause.when, &source) {
                    (When::NotMatched, Some((_, alias))) => {
                        expression.visit(&mut Qualifier { alias, columns: &given, depth: 0 })
                    }
                    (When::NotMatchedBySource, _) => {
                        expression.visit(&mut Qualifier { alias: &merge.alias, columns: &columns, depth: 0 })
                    }
                    (When::Matched, Some((_, alias))) => {
                        expression.visit(&mut Qualifier { alias, columns: &added, depth: 0 })
                    }
                    _ => Continue(()),
                };
                expressions.push(expression);
                format!("${}", expressions.len())
            };
            let (condition, mut values) = (clause.condition.map_or("true".to_owned(), &mut template), Vec::new());
            let listed: Vec<(Slot, _)> = match (clause.values, &source) {
                (None, _) => {
                    steps.push(Step { when: clause.when, condition, values: None });
                    continue;
                }
                (Some(Values::ByName(except)), Some((_, alias))) => {
                    if let Some(unknown) = except
                        .iter()
                        .find(|name| !columns.contains_key(name.as_str()) && !given.contains_key(name.as_str()))
                    {
                        bail!(
                            NotFound("COLUMN"),
                            "EXCEPT names {unknown}, which is no column of the table or the source."
                        );
                    }
                    for (position, name) in
                        own_names.iter().enumerate().filter(|(_, name)| !except.iter().any(|left| left.is(name)))
                    {
                        let (slot, value) =
                            (vec![position], format!("{}.{}", backticked(alias.as_str()), backticked(name)));
                        match given.get(name) {
                            None if merge.evolves || rules.is_supplied(position) => {}
                            Some(from) if merge.evolves && !inserts => {
                                let old = format!("{}.{}", backticked(merge.alias.as_str()), backticked(name));
                                values.push((
                                    slot,
                                    completed(&value, &old, from, rules.schema.field(position).data_type())
                                        .unwrap_or(value),
                                ))
                            }
                            _ => values.push((slot, value)),
                        }
                    }
                    Vec::new()
                }
                (Some(Values::InOrder(all)), _) if all.len() == columns.len() => {
                    (0..).map(|position| vec![position]).zip(all).collect()
                }
                (Some(Values::Listed(all)), _) => all
                    .into_iter()
                    .map(|(path, value)| Ok((slot_of(rules, &columns, &path)?, value)))
                    .collect::<Result<_>>()?,
                _ => bail!(InvalidQuery, "The table's columns are {}, and each needs a value.", own_names.join(", ")),
            };
            for (slot, mut value) in listed {
                // As in Spark, a column of that name wins over the keyword.
                if let [position] = *slot
                    && !given.contains_key("default")
                    && (inserts || !columns.contains_key("default"))
                    && rules.fill_in_default(position, &mut value)?
                    && rules.is_supplied(position)
                    && (inserts || !rules.is_identity(position))
                {
                    // The table supplies a value that is not set.
                    continue;
                }
                values.push((slot, template(value)));
            }
            let set = columns_set(rules, &values)?;
            for position in
                (0..columns.len()).filter(|position| inserts && rules.has_default(*position) && !set.contains(position))
            {
                values.push((vec![position], template(rules.default_as_sql(position)?)));
            }
            for (position, name) in
                set.iter().filter(|_| !inserts).map(|position| (position, rules.schema.field(*position).name()))
            {
                if locked.contains(position) {
                    bail!(
                        PolicyRestrictsOperation,
                        "You cannot set {name} of {}: it is masked for you, or a policy or constraint reads it together with a column that is.",
                        destination.table
                    );
                } else if rules.is_identity(*position) {
                    bail!(InvalidQuery, "The identity column {name} cannot be updated.");
                }
            }
            steps.push(Step { when: clause.when, condition, values: Some(values) });
        }
        let mut names = bind_tree(binder, &mut expressions, &security).await?.names;
        let address = format!("{HIDDEN_PREFIX}{}", uuid::Uuid::new_v4().simple());
        names.relations.insert(FullName::parse(TARGET)?, destination.rows_with_addresses(binder, &address)?);
        let (rows, alias) = source.unzip();
        let source_columns = alias
            .iter()
            .flat_map(|alias| {
                given.keys().map(|name| {
                    let column = datafusion::common::Column::new(Some(TableReference::bare(alias.as_str())), name);
                    (format!("{}.{}", backticked(alias.as_str()), backticked(name)), column)
                })
            })
            .collect();
        names.relations.extend(FullName::parse(SOURCE).ok().zip(rows));
        let (target, source) = (backticked(merge.alias.as_str()), alias.map(|alias| backticked(alias.as_str())));
        Ok(Self { target, address, source, steps, evolves: merge.evolves, expressions, source_columns, names })
    }

    /// A query of these items, over the target and its `join` with the source.
    pub(super) fn query<'a>(
        &self,
        binder: &Binder,
        items: impl IntoIterator<Item = &'a String>,
        join: &str,
        rest: &str,
    ) -> Result<Projection> {
        // The planner's time grows with the square of the items, so it does not get those that are only the source's columns.
        let items: Vec<_> = items.into_iter().map(|item| (item, self.source_columns.get(item))).collect();
        let planned = items.iter().enumerate().filter(|(_, (_, column))| column.is_none());
        let planned: Vec<_> = planned.map(|(position, (item, _))| format!("{item} AS __item_{position}")).collect();
        let source =
            self.source.as_ref().map(|alias| format!("{join} JOIN {SOURCE} {alias} ON $1")).unwrap_or_default();
        let text = format!("SELECT {} FROM {TARGET} {} {source} {rest}", planned.join(", "), self.target);
        match binder.planner()?.query(from_template(&text, &self.expressions)?, &self.names)? {
            LogicalPlan::Projection(query) if keeps_rows(&query.input) => {
                let mut planned = query.expr.into_iter();
                let values = items.iter().enumerate().filter_map(|(position, (_, column))| {
                    column
                        .map(|column| Expr::Column(column.clone()).alias(format!("__item_{position}")))
                        .or_else(|| planned.next())
                });
                Projection::try_new(values.collect(), query.input).map_err(explain_error)
            }
            _ => bail!(InvalidQuery, "A value must come from one row, with no aggregate, window or generator."),
        }
    }

    /// From a query that is only planned: each value that a clause assigns, and then each clause's condition.
    pub fn derivation(&self, binder: &Binder, destination: &Destination) -> Result<Derivation> {
        let (rules, mut kinds, mut edited) = (&destination.rules, Vec::<Vec<(usize, String)>>::new(), Vec::new());
        for (when, values) in self.steps.iter().filter_map(|step| Some((step.when, step.values.as_ref()?))) {
            // The value of a field is not that of its column.
            let whole = |(slot, value): &(Slot, String)| {
                Some((*slot.first()?, if slot.len() > 1 { format!("struct({value})") } else { value.clone() }))
            };
            let mut own: Vec<_> = values.iter().filter_map(whole).collect();
            for (position, inputs) in rules.generated_from() {
                let inputs = own.iter().filter(|(input, _)| inputs.contains(input));
                own.extend(inputs.map(|(_, value)| (position, format!("struct({value})"))).collect::<Vec<_>>());
            }
            if when != When::NotMatched
                && values.iter().filter(|(slot, _)| slot.len() == 1).count() < rules.schema.fields().len()
            {
                edited.extend(own.iter().map(|(position, _)| Name::new(rules.schema.field(*position).name())));
            }
            kinds.push(own);
        }
        // `UPDATE SET *` and `INSERT *` say the same.
        kinds.dedup();
        let items = kinds.iter().flatten().map(|(_, value)| value).chain(self.steps.iter().map(|step| &step.condition));
        let (plan, edited) = (
            LogicalPlan::Projection(self.query(binder, items, "", "")?),
            edited.into_iter().collect::<Result<Vec<_>>>()?,
        );
        let kinds: Vec<_> = kinds
            .iter()
            .map(|kind| kind.iter().map(|(position, _)| rules.schema.field(*position).name()).collect())
            .collect();
        derivation_of_write(binder, WriteTarget::Merged(destination.table.securable().id, &edited), &plan, &kinds)
    }
}

/// Fails if one of them is set twice, as a whole or in part.
fn columns_set(rules: &RowRules, values: &[(Slot, String)]) -> Result<BTreeSet<usize>> {
    let mut slots: Vec<_> = values.iter().map(|(slot, _)| slot).collect();
    slots.sort();
    if let Some(field) = slots
        .iter()
        .zip(slots.iter().skip(1))
        .find(|(first, next)| next.starts_with(first))
        .and_then(|(slot, _)| field_at(rules, slot))
    {
        bail!(AlreadyExists("COLUMN"), "The name {} appears twice. Set it once.", field.name());
    }
    Ok(slots.iter().filter_map(|slot| slot.first().copied()).collect())
}

/// Whether each of its rows stands for one of the target, or of its join with the source.
fn keeps_rows(plan: &LogicalPlan) -> bool {
    match plan {
        LogicalPlan::Aggregate(_) | LogicalPlan::Window(_) | LogicalPlan::Unnest(_) => false,
        LogicalPlan::Join(_) => true,
        other => other.inputs().into_iter().all(keeps_rows),
    }
}
