//! Resolves the names in a query or body into governed relations and functions.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use futures::FutureExt;
use futures::future::BoxFuture;
use lakewarden_interceptor::{Access, ArrayOrder, Names, References, explain_error, output_name, references};
use lakewarden_metastore::is_system;
use lakewarden_policies::sql::{Identity, Lexed, ast};
use lakewarden_policies::*;

use super::Run;
use super::resolve::main_privilege;
use super::table_functions::take_readings;
use crate::statement::Target;

const MAX_DEPTH: usize = 32;
/// Bounds views that each name another view twice, and so double at every level.
const MAX_OPENED: usize = 5_000;

/// With whose rights, and from where, a piece of SQL reads.
#[derive(Clone)]
pub(super) struct Rights {
    /// The caller, or the owner of the view or function that the SQL belongs to.
    pub(super) authority: Arc<Decider>,
    /// Whose filters and masks apply: the caller's, and those of owners who would otherwise pass on more than they see.
    bound: Vec<Arc<Decider>>,
    /// One who gets to keep the rows, and so is bound on whatever they do not manage.
    keeper: Option<Arc<Decider>>,
    /// Whom `current_user()` and its kin speak of: the caller, or inside a filter or mask the one whom it binds.
    viewer: Arc<Decider>,
    schema: FullName,
    /// The views and functions being expanded, outermost first.
    within: Vec<Securable>,
    /// Set inside a filter or mask, to the table that it protects.
    protecting: Option<ObjectId>,
    array_order: ArrayOrder,
}

impl Rights {
    pub(super) fn is_in_policy(&self) -> bool {
        self.protecting.is_some()
    }

    pub(super) fn kept_by(self, keeper: Arc<Decider>) -> Self {
        Self { keeper: Some(keeper), ..self }
    }

    fn bind(&mut self, principal: &Arc<Decider>) {
        if self.bound.iter().all(|bound| bound.principal().id != principal.principal().id) {
            self.bound.push(principal.clone());
        }
    }
}

/// What a tree names.
#[derive(Default)]
pub(super) struct Sources {
    pub(super) names: Names,
    pub(super) relations: Vec<FullName>,
    pub(super) functions: Vec<FullName>,
    /// Whether the caller could not have used one of them directly.
    pub(super) beyond_caller: bool,
}

impl Run {
    pub(super) fn own_rights(&self) -> Rights {
        let (authority, schema) = (self.caller.clone(), self.settings.schema.clone());
        let (bound, viewer) = (vec![authority.clone()], authority.clone());
        let array_order = if self.settings.is_postgres { ArrayOrder::WithoutNulls } else { ArrayOrder::Sparks };
        Rights { authority, bound, keeper: None, viewer, schema, within: Vec::new(), protecting: None, array_order }
    }

    /// For checking a new body: whoever writes it must be able to read its sources.
    pub(super) fn author_rights(&self, object: &Securable) -> Rights {
        let is_respelled = self.settings.is_postgres && object.kind() != Kind::Function;
        let array_order = if is_respelled { ArrayOrder::Refused } else { ArrayOrder::Sparks };
        Rights { within: vec![object.clone()], array_order, ..self.own_rights() }
    }

    /// A share reads as its owner.
    pub(super) fn share_rights(&self, share: &Object) -> Result<Rights> {
        let owner = Arc::new(self.caller.as_principal(share.owner)?);
        self.enforce(owner.enter()?)?;
        Ok(Rights { authority: owner.clone(), ..self.own_rights() }.kept_by(owner))
    }

    /// A share's owner can make up recipients, and so could be whomever a body asks for.
    fn require_keeper_manages_body(&self, rights: &Rights) -> Result<()> {
        match rights.keeper.as_ref().zip(rights.within.last()) {
            Some((keeper, body)) if !keeper.may_inspect(body)?.is_allowed() => bail!(
                PolicyRestrictsOperation,
                "The {body} depends on who reads it, so only one who manages it may pass its rows on."
            ),
            _ => Ok(()),
        }
    }

    fn owner_rights(&self, object: &Securable, outer: &Rights) -> Result<Rights> {
        if outer.within.iter().any(|open| open.id == object.id) {
            let class =
                if object.kind() == Kind::Function { ErrorClass::InvalidPolicy } else { ErrorClass::InvalidQuery };
            return Err(class.error(format_args!("The {object} would depend on itself.")));
        }
        if outer.within.len() >= MAX_DEPTH {
            bail!(LimitExceeded, "Views and functions may nest at most {MAX_DEPTH} deep.");
        }
        self.opened().bodies.push(object.clone());
        Ok(Rights {
            authority: Arc::new(self.caller.as_principal(object.owner)?),
            schema: object.body().map(|body| body.schema.clone()).unwrap_or_default(),
            within: [outer.within.as_slice(), std::slice::from_ref(object)].concat(),
            array_order: ArrayOrder::Sparks,
            ..outer.clone()
        })
    }

    /// Names a query's columns, folds the caller's identity in, and resolves what it reads.
    pub(super) async fn sources_of(
        &self,
        tree: &mut (impl ast::Visit + ast::VisitMut + Send),
        rights: &Rights,
    ) -> Result<Sources> {
        self.sources_beside(tree, HashMap::new(), rights).await
    }

    /// As [`Run::sources_of`], for a tree in which some names are `given` already.
    pub(super) async fn sources_beside(
        &self,
        tree: &mut (impl ast::Visit + ast::VisitMut + Send),
        given: HashMap<FullName, LogicalPlan>,
        rights: &Rights,
    ) -> Result<Sources> {
        lakewarden_interceptor::name_columns(tree);
        if Identity::is_read_in(tree) {
            self.require_keeper_manages_body(rights)?;
            let mut opened = self.opened();
            opened.reads_caller |= !rights.is_in_policy();
            opened.identity_reads += 1;
        }
        rights.viewer.identity().fold_into(tree)?;
        super::query::fold_current_schema(tree, &self.settings.schema);
        self.fold_current_metastore(tree)?;
        let (readings, mut named) = (take_readings(tree)?, references(tree)?);
        named.relations.retain(|name| !given.contains_key(name) && readings.iter().all(|(private, _)| private != name));
        let mut sources = self.sources(named, rights).await?;
        sources.names.relations.extend(given);
        sources.names.array_order = rights.array_order;
        for (name, reading) in readings {
            let plan = self.reading(reading, rights, &mut sources).await?;
            sources.names.relations.insert(name, plan);
        }
        Ok(sources)
    }

    /// Results name their columns as they were declared.
    pub(super) fn note_spellings<'a>(&self, names: impl Iterator<Item = &'a String>) {
        let mut opened = self.opened();
        for name in names {
            opened.column_spellings.entry(name.to_lowercase()).or_insert_with(|| name.clone());
        }
    }

    fn sources<'a>(&'a self, references: References, rights: &'a Rights) -> BoxFuture<'a, Result<Sources>> {
        async move {
            let mut sources = Sources::default();
            if let Some((name, code)) =
                rights.within.last().map(|function| self.wasm_code(function)).transpose()?.flatten()
            {
                sources.names.functions.insert(name, code);
                return Ok(sources);
            }
            for name in references.relations {
                if let Some(view) =
                    self.information_view(&Target { kind: Kind::Table, name: name.clone() }, &rights.schema)?
                {
                    sources.names.relations.insert(name, self.information_rows(view, rights)?);
                    continue;
                }
                let (verdict, rights) = self.reach(Kind::Table, &name, rights, &mut sources)?;
                sources.relations.push(verdict.object().full_name().clone());
                sources.names.relations.insert(name, self.relation(&verdict, &rights).await?);
            }
            for name in references.functions {
                let (verdict, rights) = self.reach(Kind::Function, &name, rights, &mut sources)?;
                self.trace.record(&verdict, &[]);
                sources.functions.push(verdict.object().full_name().clone());
                sources.names.functions.insert(name, self.stored_function(verdict.object(), &rights).await?);
            }
            Ok(sources)
        }
        .boxed()
    }

    /// Authorizes one name, and works out who is bound from here down.
    pub(super) fn reach(
        &self,
        kind: Kind,
        name: &FullName,
        rights: &Rights,
        sources: &mut Sources,
    ) -> Result<(Verdict, Rights)> {
        self.opened().count += 1;
        if self.opened().count > MAX_OPENED {
            bail!(
                LimitExceeded,
                "A statement may use at most {MAX_OPENED} tables, views and functions, counting each use."
            );
        }
        let (privilege, authority) = (main_privilege(kind), &rights.authority);
        let object = self.find(authority, &Target { kind, name: name.clone() }, &rights.schema, privilege)?;
        let verdict = authority.check(privilege, &object)?;
        if !verdict.is_allowed() {
            self.enforce(verdict.clone())?;
        }
        let mut rights = rights.clone();
        let mut passed_on = false;
        for principal in rights.bound.iter().filter(|bound| bound.principal().id != authority.principal().id) {
            // What `account users` may read, a recipient still reads only through an owner.
            let denied = principal.principal().kind == PrincipalKind::Recipient
                || !principal.check(privilege, &object)?.is_allowed();
            passed_on |= denied;
            sources.beyond_caller |= denied && Arc::ptr_eq(principal, &self.caller);
        }
        if passed_on && !authority.may_inspect(&object)?.is_allowed() {
            rights.bind(authority);
        }
        if let Some(keeper) = rights.keeper.clone()
            && !keeper.may_inspect(&object)?.is_allowed()
        {
            rights.bind(&keeper);
        }
        Ok((verdict, rights))
    }

    pub(super) async fn relation(&self, verdict: &Verdict, rights: &Rights) -> Result<LogicalPlan> {
        let stored = verdict.object();
        let table = match stored.kind() {
            kind if kind.stores_rows() => {
                Some(self.table_data(stored).await.inspect_err(|_| self.trace.record(verdict, &[]))?)
            }
            _ if is_system(stored) => Some((stored.clone(), self.access_rows(stored, rights)?)),
            _ => None,
        };
        let relation = table.as_ref().map_or(stored, |(current, _)| current);
        let (restrictions, names) = self.restrictions(verdict, relation, rights).await?;
        if Arc::ptr_eq(&rights.authority, &self.caller) {
            self.note_spellings(relation.columns.iter().map(|column| &column.name));
        }
        let access = Access { verdict, restrictions: &restrictions, names: &names };
        match table {
            Some((_, provider)) => self.gate().govern_table(&access, provider),
            None => {
                let (plan, sealed) = self.view(stored, rights).await?;
                self.gate().govern_view(&access, plan, sealed)
            }
        }
    }

    /// The filters and masks for everyone who is bound, and what the names inside them mean.
    pub(super) async fn restrictions(
        &self,
        verdict: &Verdict,
        relation: &Securable,
        rights: &Rights,
    ) -> Result<(Vec<Restrictions>, BTreeMap<String, Names>)> {
        let found: Result<Vec<_>> =
            rights.bound.iter().map(|principal| self.restrictions_of(principal, relation)).collect();
        self.trace.record(verdict, found.as_deref().unwrap_or_default());
        let mut found = found?;
        if rights.protecting.is_some_and(|table| table == relation.id || !found.iter().all(Restrictions::is_empty)) {
            bail!(InvalidPolicy, "it reads {relation}, and a lookup table may not have a filter or mask itself");
        }
        let mut names = BTreeMap::new();
        for (restrictions, principal) in found.iter_mut().zip(&rights.bound) {
            let masks = restrictions.masks.iter_mut().map(|mask| &mut mask.with);
            for restriction in restrictions.filters.iter_mut().chain(masks) {
                let is_callers = Arc::ptr_eq(principal, &self.caller);
                if is_callers && names.contains_key(&restriction.name) {
                    continue;
                }
                let earlier_reads = self.opened().identity_reads;
                let Some(own) = self.names_in(relation, restriction, principal).await? else { continue };
                if !is_callers && self.opened().identity_reads > earlier_reads {
                    restriction.set_apart_for(&principal.principal().name);
                }
                names.insert(restriction.name.clone(), own);
            }
        }
        Ok((found, names))
    }

    /// For the caller's own filters and masks.
    pub(super) async fn policy_names(
        &self,
        table: &Securable,
        restrictions: &Restrictions,
    ) -> Result<BTreeMap<String, Names>> {
        let mut names = BTreeMap::new();
        for restriction in restrictions.filters.iter().chain(restrictions.masks.iter().map(|mask| &mask.with)) {
            if !names.contains_key(&restriction.name)
                && let Some(own) = self.names_in(table, restriction, &self.caller).await?
            {
                names.insert(restriction.name.clone(), own);
            }
        }
        Ok(names)
    }

    /// Readers need nothing on a policy's function or its lookup tables: those are read as its owner.
    async fn names_in(&self, table: &Securable, policy: &Restriction, viewer: &Arc<Decider>) -> Result<Option<Names>> {
        let Some(function) = &policy.function else { return Ok(None) };
        let resolve = async {
            let outer = Rights { protecting: Some(table.id), viewer: viewer.clone(), ..self.own_rights() };
            let mut rights = self.owner_rights(function, &outer)?;
            rights.bound.push(rights.authority.clone());
            self.sources(references(&*policy.expression)?, &rights).await
        };
        resolve.await.map(|sources| Some(sources.names)).map_err(|cause| {
            let cause = cause.message.trim_end_matches('.');
            ErrorClass::InvalidPolicy
                .error(format_args!("The policy {} on {table} cannot be applied: {cause}.", policy.name))
        })
    }

    /// A view's plan, and whether the caller must be kept from looking inside it.
    async fn view(&self, view: &Securable, outer: &Rights) -> Result<(LogicalPlan, bool)> {
        let Details::View(definition) = &view.details else { bail!(InternalError, "The {view} is not a view.") };
        let mut query = Lexed::new(&definition.body.text)?.query()?;
        let sources =
            self.sources_of(&mut query, &self.owner_rights(view, outer)?).await.map_err(|error| inside(view, error))?;
        let plan =
            self.gate().planner().query(query, &sources.names).and_then(|plan| view_columns(plan, definition, view));
        Ok((plan.map_err(|error| broken(view, error, &sources))?, sources.beyond_caller))
    }

    async fn stored_function(&self, function: &Securable, outer: &Rights) -> Result<Arc<ScalarUDF>> {
        let mut body = Lexed::new(function.body().map_or("", |body| &body.text))?.function_body()?;
        let sources = self
            .sources_of(&mut body, &self.owner_rights(function, outer)?)
            .await
            .map_err(|error| inside(function, error))?;
        let planned = self.gate().function(function, body, &sources.names, sources.beyond_caller);
        Ok(planned.map_err(|error| broken(function, error, &sources))?.0)
    }
}

/// The columns of a view, out of those that its query gives now.
pub(super) fn view_columns(plan: LogicalPlan, definition: &View, view: &Object) -> Result<LogicalPlan> {
    let (mut unused, mut outputs) = (plan.schema().columns(), Vec::new());
    for (output, column) in definition.outputs.iter().zip(&view.columns) {
        // A stored view can know the column of an `explode` without an alias by the text of that call.
        let is_exploded = |planned: &str| output.starts_with("explode(") && output_name(planned) == "col";
        let Some(position) = unused.iter().position(|planned| planned.name == *output || is_exploded(&planned.name))
        else {
            bail!(InvalidQuery, "Its query no longer gives the column {}.", column.name);
        };
        outputs.push(Expr::Column(unused.remove(position)).alias(column.name.to_lowercase()));
    }
    LogicalPlanBuilder::from(plan).project(outputs).and_then(|plan| plan.build()).map_err(explain_error)
}

fn inside(object: &Securable, error: Error) -> Error {
    match error.class {
        ErrorClass::LimitExceeded => error,
        class => class.error(format_args!("In {object}, which reads with its owner's rights: {}", error.message)),
    }
}

/// A planning error can list the columns of a source, which a caller who cannot read it must not see.
fn broken(object: &Securable, error: Error, sources: &Sources) -> Error {
    let cause = if sources.beyond_caller { "" } else { &error.message };
    error
        .class
        .error(format_args!("The {object} no longer fits its sources, and its owner must define it again. {cause}"))
}
