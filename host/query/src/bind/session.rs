//! What a session adds to the names in a tree: its variables, its temporary objects and its time zone.
//!
//! Only the statement's own SQL and the bodies of temporary objects get them. A stored body or a policy never does.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::common::TableReference;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::{LogicalPlan, LogicalPlanBuilder, ScalarUDF};
use lakewarden_catalog::{Caller, Temporary};
use lakewarden_dialect::{SessionZone, offer_variables};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::sql::{Lexed, ast};
use lakewarden_policies::*;
use lakewarden_sql::{Spellings, schema_of, session_name};

use crate::bind::names::{Sources, bind_in, note_spellings, view_columns};
use crate::binder::Binder;

const MAX_DEPTH: usize = 64;

/// Where a tree stands, beyond whose rights it reads with.
#[derive(Clone, Default)]
pub(crate) struct Surroundings<'a> {
    /// The temporary object whose body it is, and how many such it is inside.
    within: Option<(&'a Temporary, usize)>,
    /// For the body of a function that gives rows: that function's name, and its arguments.
    pub(crate) arguments: Option<(Name, HashMap<String, ast::Expr>)>,
    /// Those of a body.
    pub(crate) spellings: Option<Spellings>,
}

/// The rows of a temporary table. They are what one principal could read when they were written.
pub struct HeldRows {
    pub principal: PrincipalId,
    /// Each part with the memory that it takes of the principal's share.
    pub parts: Vec<Arc<(Vec<RecordBatch>, MemoryReservation)>>,
    /// Whether a stored table that took them would have to inherit a policy or a tag.
    pub is_protected: bool,
}

impl HeldRows {
    pub fn of(caller: &Caller, table: &Temporary) -> Result<Arc<Self>> {
        let name = &table.object.name;
        match table.rows.clone().and_then(|rows| rows.downcast::<Self>().ok()) {
            Some(rows) if rows.principal == caller.decider().principal().id => Ok(rows),
            Some(_) => {
                bail!(PermissionDenied, "The temporary table {name} holds rows that another principal has read.")
            }
            None => bail!(
                InvalidQuery,
                "The rows of the temporary table {name} were kept by another server. Create it again."
            ),
        }
    }
}

fn is_own_sql(security: &SecurityContext) -> bool {
    security.body().is_none() && !security.is_in_policy()
}

impl<'a> Surroundings<'a> {
    pub(crate) fn of_body(lexed: &Lexed) -> Self {
        Self { spellings: Some(Spellings::of(lexed)), ..Self::default() }
    }

    /// For the body of a temporary object that is named here.
    pub(crate) fn inside(
        &self,
        caller: &Caller,
        own: &'a Temporary,
        security: &SecurityContext,
    ) -> Result<(Self, SecurityContext)> {
        let depth = self.within.map_or(0, |(_, depth)| depth) + 1;
        if depth > MAX_DEPTH {
            bail!(LimitExceeded, "Temporary views and functions may nest at most {MAX_DEPTH} deep.");
        }
        caller.count_use()?;
        let schema = own.object.body().map(|body| body.schema.clone()).unwrap_or_default();
        Ok((Self { within: Some((own, depth)), ..Self::default() }, security.clone().in_schema(schema)))
    }

    pub(crate) fn time_zone(&self, caller: &Caller, security: &SecurityContext) -> SessionZone {
        match self.within.map_or(&caller.settings().objects.time_zone, |(own, _)| &own.time_zone) {
            Some(zone) if is_own_sql(security) => SessionZone::Named(zone.as_str().into()),
            Some(_) if !security.is_stored() => SessionZone::Refused,
            _ => SessionZone::Utc,
        }
    }

    pub(crate) fn offer_values(
        &self,
        binder: &Binder,
        tree: &mut impl ast::VisitMut,
        security: &SecurityContext,
    ) -> Result<()> {
        let (caller, mut values, mut qualifiers) = (binder.caller(), HashMap::new(), Vec::new());
        if is_own_sql(security) {
            qualifiers.extend(["system", "session"]);
            for (name, variable) in &caller.settings().objects.variables {
                values.insert(name.as_str().to_owned(), Lexed::new(&variable.value)?.expression()?);
            }
        }
        if let Some((function, arguments)) = &self.arguments {
            qualifiers.push(function.as_str());
            values.extend(arguments.clone());
        }
        let used = offer_variables(tree, &values, &qualifiers);
        let variables = caller.settings().objects.variables.iter();
        for (name, variable) in
            variables.filter(|(name, _)| is_own_sql(security) && used.iter().any(|own| name.is(own)))
        {
            match variable.protected_for {
                Some(reader) if reader != caller.decider().principal().id => {
                    bail!(PermissionDenied, "The variable {name} holds a value that another principal has read.")
                }
                Some(_) => binder.opened().protected_rows.push(format!("variable {name}")),
                None => {}
            }
        }
        Ok(())
    }

    /// The temporary object that a name means here, if it means one.
    pub(crate) fn temporary(
        &self,
        caller: &'a Caller,
        kind: Kind,
        name: &FullName,
        security: &SecurityContext,
    ) -> Result<Option<&'a Temporary>> {
        let found = caller.settings().objects.find(kind, name).filter(|_| !security.is_stored());
        let is_meant = |outer: &Temporary| {
            session_name(name).is_some_and(|own| outer.uses.contains(&(kind == Kind::Function, own.clone())))
        };
        match (self.within, found, security.body()) {
            (Some((outer, _)), ..) if !is_own_sql(security) || !is_meant(outer) => Ok(None),
            (Some(_), None, _) => bail!(NotFound(kind.namespace()), "The temporary object {name} has been dropped."),
            (_, Some(_), Some(body)) => bail!(
                InvalidQuery,
                "The {body} would outlast {name}, which is temporary. Store that too, or make both temporary."
            ),
            _ => Ok(found),
        }
    }
}

/// The session's time zone passes over what has a name of several parts.
pub(crate) fn set_apart(plan: LogicalPlan, name: &Name) -> Result<LogicalPlan> {
    let alias = TableReference::partial("session", name.as_str());
    LogicalPlanBuilder::from(plan).alias(alias).and_then(|plan| plan.build()).map_err(explain_error)
}

pub(crate) fn inside_temporary(own: &Temporary, error: Error) -> Error {
    let (kind, name) = (own.object.kind(), &own.object.name);
    let is_told = error.message.starts_with("In the temporary ") || error.class == ErrorClass::LimitExceeded;
    error.class.error(if is_told {
        error.message
    } else {
        format!("In the temporary {kind} {name}: {}", error.message)
    })
}

pub(crate) async fn bind_temporary_relation<'a>(
    binder: &'a Binder,
    own: &'a Temporary,
    around: &Surroundings<'a>,
    security: &SecurityContext,
    sources: &mut Sources,
) -> Result<LogicalPlan> {
    let object = &own.object;
    note_spellings(binder, object.columns.iter().map(|column| &column.name));
    sources.note_temporary(own);
    let Details::View(definition) = &object.details else {
        let rows = HeldRows::of(binder.caller(), own)?;
        binder.opened().protected_rows.extend(rows.is_protected.then(|| format!("temporary table {}", object.name)));
        return binder
            .own_rows(schema_of(&object.columns)?.into(), rows.parts.iter().flat_map(|part| part.0.clone()).collect());
    };
    let bind = async {
        let (lexed, (mut around, security)) =
            (Lexed::new(&definition.body.text)?, around.inside(binder.caller(), own, security)?);
        around.spellings = Some(Spellings::of(&lexed));
        let mut query = lexed.query()?;
        let inner = bind_in(binder, &mut query, HashMap::new(), &around, &security).await?;
        sources.relations.extend(inner.relations);
        set_apart(view_columns(binder.planner()?.query(query, &inner.names)?, definition, object)?, &object.name)
    };
    bind.await.map_err(|error| inside_temporary(own, error))
}

pub(crate) async fn bind_temporary_function<'a>(
    binder: &'a Binder,
    own: &'a Temporary,
    around: &Surroundings<'a>,
    security: &SecurityContext,
    sources: &mut Sources,
) -> Result<Arc<ScalarUDF>> {
    sources.note_temporary(own);
    let bind = async {
        let (around, security) = around.inside(binder.caller(), own, security)?;
        let mut body = Lexed::new(own.object.body().map_or("", |body| &body.text))?.function_body()?;
        let inner = bind_in(binder, &mut body, HashMap::new(), &around, &security).await?;
        sources.relations.extend(inner.relations);
        let function = binder.caller().load(METASTORE)?.child(own.object.clone());
        Ok(binder.gate()?.function(&function, body, &inner.names, false)?.0)
    };
    bind.await.map_err(|error| inside_temporary(own, error))
}
