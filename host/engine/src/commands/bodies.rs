//! Plans the body of a new view or function, and records what it names.

use std::collections::BTreeSet;

use datafusion::logical_expr::LogicalPlan;
use lakewarden_catalog::{Caller, carry_over, require_distinct};
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::*;
use lakewarden_query::{
    Binder, Sources, bind_function, bind_query, check_module, dataset, derivation_of, note_lineage, output_fields_with,
    relink_views,
};
use lakewarden_sql::{Spellings, in_last_part, sql_type};

use crate::inheritance::propagation::tag_view;

/// The temporary objects that a body names.
type Temporaries = BTreeSet<(bool, Name)>;

pub(crate) struct PlannedView {
    plan: LogicalPlan,
    pub(crate) columns: Vec<Column>,
    pub(crate) view: View,
    pub(crate) temporaries: Temporaries,
}

fn stored_body(caller: &Caller, text: &str, sources: Sources) -> (Body, Temporaries) {
    let mut body = Body::default();
    (body.text, body.schema) = (text.to_owned(), caller.settings().schema.clone());
    (body.relations, body.functions) = (sources.relations, sources.functions);
    (body, sources.temporaries)
}

pub(crate) async fn plan_view(
    binder: &Binder,
    declared: &[Column],
    text: &str,
    security: &SecurityContext,
) -> Result<PlannedView> {
    let lexed = Lexed::new(text)?;
    if lexed.tokens().any(|token| matches!(token, sql::Token::Placeholder(_))) {
        bail!(InvalidQuery, "A view cannot have parameters.");
    }
    let (plan, sources) =
        bind_query(binder, lexed.query()?, security).await.map_err(|error| in_last_part(error, text))?;
    let fields = output_fields_with(binder, plan.schema().as_arrow(), &Spellings::of(&lexed));
    if !declared.is_empty() && declared.len() != fields.len() {
        bail!(InvalidQuery, "The view names {} column(s), but its query gives {}.", declared.len(), fields.len());
    }
    let columns = fields.iter().enumerate().map(|(position, field)| {
        let mut column = declared.get(position).cloned().unwrap_or_else(|| Column::new(field.name(), ""));
        column.data_type = sql_type(field.data_type());
        column
    });
    let outputs = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    let (body, temporaries) = stored_body(binder.caller(), text, sources);
    Ok(PlannedView { plan, columns: columns.collect(), view: View { outputs, body }, temporaries })
}

pub(crate) async fn define_view(binder: &Binder, view: &Securable, declared: &[Column], text: &str) -> Result<Object> {
    let caller = binder.caller();
    let planned = plan_view(binder, declared, text, &caller.security_context().writing(view)).await?;
    let mut object = view.object().clone();
    object.columns = carry_over(caller, view, planned.columns)?;
    // A materialized view's lineage is noted when it has its id.
    if view.kind() == Kind::View {
        let derivation = derivation_of(binder, &planned.plan, object.columns.iter().map(|column| &column.name))?;
        tag_view(binder.store(), view, &mut object.columns, &derivation.tags)?;
        note_lineage(caller, dataset(view), true, derivation);
        relink_views(binder.stores(), view)?;
    }
    object.details = Details::View(planned.view);
    Ok(object)
}

pub(crate) async fn plan_function(
    binder: &Binder,
    function: &Securable,
    security: &SecurityContext,
) -> Result<(Object, Temporaries)> {
    let mut object = function.object().clone();
    let Details::Function(definition) = &mut object.details else {
        bail!(InternalError, "The {function} is not a function.")
    };
    require_distinct(definition.parameters.iter().map(|parameter| parameter.name.as_str()))?;
    check_module(binder.stores(), definition)?;
    let (sources, temporaries);
    let text = definition.body.text.clone();
    (definition.returns, sources) =
        bind_function(binder, function, security).await.map_err(|error| in_last_part(error, &text))?;
    (definition.body, temporaries) = stored_body(binder.caller(), &text, sources);
    Ok((object, temporaries))
}

pub(crate) async fn define_function(binder: &Binder, function: &Securable) -> Result<Object> {
    Ok(plan_function(binder, function, &binder.caller().security_context().writing(function)).await?.0)
}
