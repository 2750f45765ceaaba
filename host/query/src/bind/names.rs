//! Resolves the names in a query or body into governed relations and functions.

use crate::bind::tables::restricted_operation;
use lakewarden_sql::schema_of;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use futures::FutureExt;
use futures::future::BoxFuture;
use lakewarden_catalog::{Authorized, Caller, Reached, Temporary, right};
use lakewarden_dialect::{
    ArrayOrder, Names, References, keep_own_functions, name_columns, output_name, references, way_round,
};
use lakewarden_functions::errors::explain_error;
use lakewarden_metastore::is_system;
use lakewarden_policies::sql::{Identity, Lexed, ast};
use lakewarden_policies::*;
use lakewarden_sql::{Spellings, Spot, Target};

use crate::bind::constants::check_default;
use crate::bind::folding::{fold_current_metastore, fold_current_schema};
use crate::bind::policies::access_to;
use crate::bind::session::{Surroundings, bind_temporary_function, bind_temporary_relation};
use crate::bind::table_functions::{Reading, bind_reading, take_readings};
use crate::bind::table_valued;
use crate::bind::tables::govern;
use crate::binder::Binder;
use crate::fixtures::fixture_table;
use crate::system::access::access_rows;
use crate::system::information::{information_rows, information_view};
use crate::tables::{as_found, open_table};
use crate::wasm::wasm_code;

/// What a tree names.
#[derive(Default)]
pub struct Sources {
    pub names: Names,
    pub relations: Vec<FullName>,
    pub functions: Vec<FullName>,
    /// Whether the caller could not have used one of them directly.
    pub(crate) beyond_caller: bool,
    /// As [`Temporary::key`] gives them.
    pub temporaries: BTreeSet<(bool, Name)>,
}

impl Sources {
    pub(crate) fn note_temporary(&mut self, own: &Temporary) {
        self.temporaries.insert(own.key());
        self.note_declared(None, &own.object);
    }

    /// Notes how its columns are spelled, and which parameters it has.
    fn note_declared(&mut self, name: Option<&FullName>, object: &Object) {
        for column in &object.columns {
            self.names.spellings.entry(column.name.to_lowercase()).or_insert_with(|| column.name.clone());
        }
        if let (Some(name), Details::Function(function)) = (name, &object.details) {
            self.names.parameters.insert(name.clone(), function.parameters.clone());
        }
    }
}

/// Notes that the statement rests on a stored body, and gives the context in which that reads.
pub(crate) fn enter_body(
    binder: &Binder,
    object: &Securable,
    inner: Result<SecurityContext>,
) -> Result<SecurityContext> {
    inner.inspect(|_| binder.opened().bodies.push(object.clone()))
}

/// PostgreSQL orders arrays with NULLs differently, and a new view would keep the respelled text.
fn array_order(caller: &Caller, security: &SecurityContext) -> ArrayOrder {
    match security.body().map(|body| body.kind()) {
        _ if security.is_stored() || !caller.settings().is_postgres => ArrayOrder::Sparks,
        None => ArrayOrder::WithoutNulls,
        Some(Kind::Function) => ArrayOrder::Sparks,
        Some(_) => ArrayOrder::Refused,
    }
}

/// Names a query's columns, folds the caller's identity in, and resolves what it reads.
pub async fn bind_tree(
    binder: &Binder,
    tree: &mut (impl ast::Visit + ast::VisitMut + Send),
    security: &SecurityContext,
) -> Result<Sources> {
    bind_tree_beside(binder, tree, HashMap::new(), security).await
}

/// As [`bind_tree`], for a tree in which some names are `given` already.
pub async fn bind_tree_beside(
    binder: &Binder,
    tree: &mut (impl ast::Visit + ast::VisitMut + Send),
    given: HashMap<FullName, LogicalPlan>,
    security: &SecurityContext,
) -> Result<Sources> {
    bind_in(binder, tree, given, &Surroundings::default(), security).await
}

/// Writes out shorthands, and puts in the values that are known before planning.
pub(crate) fn prepare_tree(
    binder: &Binder,
    tree: &mut (impl ast::Visit + ast::VisitMut),
    around: &Surroundings,
    security: &SecurityContext,
) -> Result<()> {
    if let Some(body) = security.body().and_then(|object| object.body()).filter(|_| security.is_stored()) {
        keep_own_functions(tree, body)?;
    }
    name_columns(tree)?;
    if Identity::is_read_in(tree) {
        security.require_may_ask_identity()?;
        binder.note_term(|| security.identity().summary());
        let mut opened = binder.opened();
        opened.reads_caller |= !security.is_in_policy();
        opened.identity_reads += 1;
    }
    security.identity().fold_into(tree)?;
    fold_current_schema(tree, &binder.caller().settings().schema);
    fold_current_metastore(binder, tree)?;
    around.offer_values(binder, tree, security)
}

pub(crate) async fn bind_in<'a>(
    binder: &'a Binder,
    tree: &mut (impl ast::Visit + ast::VisitMut + Send),
    given: HashMap<FullName, LogicalPlan>,
    around: &Surroundings<'a>,
    security: &SecurityContext,
) -> Result<Sources> {
    prepare_tree(binder, tree, around, security)?;
    let (readings, mut named) = (take_readings(tree)?, references(tree)?);
    named.relations.retain(|name| !given.contains_key(name) && readings.iter().all(|(private, _)| private != name));
    let mut sources = bind_names(binder, named, readings, around, security).await?;
    sources.names.relations.extend(given);
    sources.names.array_order = array_order(binder.caller(), security);
    let of_statement = || if security.is_stored() { Spellings::default() } else { binder.opened().spellings.clone() };
    let Spellings { aliases, mut words } = around.spellings.clone().unwrap_or_else(of_statement);
    words.extend(std::mem::take(&mut sources.names.spellings).into_iter().chain(aliases));
    words.retain(|lower, spelled| lower != spelled);
    sources.names.spellings = words;
    Ok(sources)
}

/// Results name their columns as they were declared.
pub(crate) fn note_spellings<'a>(binder: &Binder, names: impl Iterator<Item = &'a String>) {
    let mut opened = binder.opened();
    for name in names {
        opened.column_spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
    }
}

pub(crate) fn bind_names<'a, 'b: 'a>(
    binder: &'b Binder,
    references: References,
    readings: Vec<(FullName, Reading)>,
    around: &'a Surroundings<'b>,
    security: &'a SecurityContext,
) -> BoxFuture<'a, Result<Sources>> {
    let caller = binder.caller();
    async move {
        let mut sources = Sources::default();
        if let Some((name, code)) =
            security.body().map(|function| wasm_code(binder.stores(), function)).transpose()?.flatten()
        {
            sources.names.functions.insert(name, code);
            return Ok(sources);
        }
        sources.names.time_zone = around.time_zone(caller, security);
        for name in references.relations {
            let target = Target { kind: Kind::Table, name: name.clone() };
            let plan = if let Some(own) = around.temporary(caller, Kind::Table, &name, security)? {
                bind_temporary_relation(binder, own, around, security, &mut sources).await?
            } else if let Some(view) = information_view(caller, &target, security.schema())? {
                binder.opened().reads_system = true;
                information_rows(binder, view, security)?
            } else {
                let Reached { object, security, is_beyond_caller } = caller.reach(Kind::Table, &name, security)?;
                sources.beyond_caller |= is_beyond_caller;
                sources.relations.push(object.full_name().clone());
                sources.note_declared(None, &object);
                bind_relation(binder, &object, &security).await?
            };
            sources.names.relations.insert(name, plan);
        }
        for name in references.functions {
            let function = if let Some(own) = around.temporary(caller, Kind::Function, &name, security)? {
                sources.note_declared(Some(&name), &own.object);
                bind_temporary_function(binder, own, around, security, &mut sources).await?
            } else {
                let Reached { object, security, is_beyond_caller } = reach_function(caller, &name, security)?;
                sources.beyond_caller |= is_beyond_caller;
                sources.functions.push(object.full_name().clone());
                sources.note_declared(Some(&name), &object);
                stored_function(binder, &object, &security).await?
            };
            sources.names.functions.insert(name, function);
        }
        for (name, reading) in readings {
            let plan = bind_reading(binder, reading, around, security, &mut sources).await?;
            sources.names.relations.insert(name, plan);
        }
        Ok(sources)
    }
    .boxed()
}

/// A function that Spark has, and we lack, must not read like a typo.
pub(crate) fn reach_function(caller: &Caller, name: &FullName, security: &SecurityContext) -> Result<Reached> {
    caller.reach(Kind::Function, name, security).map_err(|error| {
        let ([own], ErrorClass::NotFound(_)) = (name.0.as_slice(), error.class) else { return error };
        let missing = |way_round| {
            ErrorClass::UnsupportedStatement
                .error(format_args!("The built-in function {own} is not supported. {way_round}"))
        };
        way_round(own.as_str()).map_or(error, missing).caused_by(Spot::Call(own.as_str().to_owned()))
    })
}

pub async fn bind_relation(
    binder: &Binder,
    stored: &Authorized<right::Read>,
    security: &SecurityContext,
) -> Result<LogicalPlan> {
    let open = async {
        let open = open_table(binder, stored).await?;
        Ok::<_, Error>((as_found(binder.store(), stored, &*open)?, open))
    };
    let table = match stored.kind().stores_rows() && binder.fixtures().is_none() {
        true => Some(open.await.inspect_err(|_| binder.caller().recorder().record(stored.verdict(), &[]))?),
        false => None,
    };
    if let Some((_, open)) = table.as_ref().filter(|_| security.is_in_policy()) {
        binder.note_term(|| format!("{} {}", stored.id.0, open.fingerprint()));
    }
    let relation = table.as_ref().map_or(stored.securable(), |(current, _)| current);
    let access = access_to(binder, stored, relation, security).await?;
    if binder.caller().settings().needs_raw_rows
        && binder.gate()?.restricts_anyone(&access, &schema_of(&relation.columns)?)?
    {
        return Err(restricted_operation("Fetching raw rows", stored));
    }
    if Arc::ptr_eq(security.definer(), binder.caller().decider()) {
        note_spellings(binder, relation.columns.iter().map(|column| &column.name));
    }
    match (&table, binder.fixtures()) {
        (Some((_, open)), _) => govern(binder, &access, &**open),
        (None, Some(fixtures)) if stored.kind().stores_rows() => {
            binder.gate()?.govern_table(&access, fixture_table(stored, fixtures)?)
        }
        _ if is_system(stored) => {
            binder.opened().reads_system = true;
            binder.gate()?.govern_table(&access, access_rows(binder, stored, security)?)
        }
        _ => {
            let (plan, sealed) = bind_view(binder, stored, security).await?;
            binder.gate()?.govern_view(&access, plan, sealed)
        }
    }
}

/// Plans the body of a new function, and gives the type that it returns.
pub async fn bind_function(
    binder: &Binder,
    function: &Securable,
    security: &SecurityContext,
) -> Result<(String, Sources)> {
    let Details::Function(definition) = &function.details else {
        bail!(InternalError, "The {function} is not a function.")
    };
    for parameter in &definition.parameters {
        check_default(binder, parameter).await?;
    }
    if definition.result_columns().is_some() {
        return table_valued::bind_new(binder, function, security).await;
    }
    let mut body = Lexed::new(&definition.body.text)?.function_body()?;
    let sources = bind_tree(binder, &mut body, security).await?;
    binder.gate()?.check_subqueries(function, body.clone(), &sources.names)?;
    Ok((binder.gate()?.function(function, body, &sources.names, false)?.1, sources))
}

/// A view's plan, and whether the caller must be kept from looking inside it.
async fn bind_view(binder: &Binder, view: &Securable, outer: &SecurityContext) -> Result<(LogicalPlan, bool)> {
    let Details::View(definition) = &view.details else { bail!(InternalError, "The {view} is not a view.") };
    let lexed = Lexed::new(&definition.body.text)?;
    let (mut query, around) = (lexed.query()?, Surroundings::of_body(&lexed));
    let sources = bind_in(binder, &mut query, HashMap::new(), &around, &enter_body(binder, view, outer.inside(view))?)
        .await
        .map_err(|error| inside(view, error))?;
    let plan = binder.planner()?.query(query, &sources.names).and_then(|plan| view_columns(plan, definition, view));
    Ok((plan.map_err(|error| broken(view, error, &sources))?, sources.beyond_caller))
}

async fn stored_function(binder: &Binder, function: &Securable, outer: &SecurityContext) -> Result<Arc<ScalarUDF>> {
    if matches!(&function.details, Details::Function(definition) if definition.result_columns().is_some()) {
        bail!(InvalidQuery, "The {function} gives rows. Call it after FROM.");
    }
    let mut body = Lexed::new(function.body().map_or("", |body| &body.text))?.function_body()?;
    let sources = bind_tree(binder, &mut body, &enter_body(binder, function, outer.inside(function))?)
        .await
        .map_err(|error| inside(function, error))?;
    let planned = binder.gate()?.function(function, body, &sources.names, sources.beyond_caller);
    Ok(planned.map_err(|error| broken(function, error, &sources))?.0)
}

/// The columns of a view, out of those that its query gives now.
pub fn view_columns(plan: LogicalPlan, definition: &View, view: &Object) -> Result<LogicalPlan> {
    let (mut unused, mut outputs) = (plan.schema().columns(), Vec::new());
    for (output, column) in definition.outputs.iter().zip(&view.columns) {
        // A stored view can know the column of an `explode` without an alias by the text of that call.
        let is_exploded = |planned: &str| output.starts_with("explode(") && output_name(planned) == "col";
        let Some(position) = unused
            .iter()
            .position(|planned| planned.name.to_lowercase() == output.to_lowercase() || is_exploded(&planned.name))
        else {
            bail!(InvalidQuery, "Its query no longer gives the column {}.", column.name);
        };
        outputs.push(Expr::Column(unused.remove(position)).alias(column.name.to_lowercase()));
    }
    LogicalPlanBuilder::from(plan).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)
}

pub fn inside(object: &Securable, error: Error) -> Error {
    match error.class {
        ErrorClass::LimitExceeded => error,
        class => class.error(format_args!("In {object}, which reads with its owner's rights: {}", error.message)),
    }
}

/// A planning error can list the columns of a source, which a caller who cannot read it must not see.
pub(crate) fn broken(object: &Securable, error: Error, sources: &Sources) -> Error {
    let cause = if sources.beyond_caller { "" } else { &error.message };
    error
        .class
        .error(format_args!("The {object} no longer fits its sources, and its owner must define it again. {cause}"))
}
