//! Plans the body of a new view or function, and records what it names.

use lakewarden_catalog::{Caller, carry_over, require_distinct};
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::*;
use lakewarden_query::{
    Binder, Sources, bind_function, bind_query, check_module, dataset, derivation_of, note_lineage, output_fields_with,
    relink_views,
};
use lakewarden_sql::{Spellings, sql_type};

use crate::inheritance::propagation::tag_view;

fn stored_body(caller: &Caller, text: &str, sources: Sources) -> Body {
    let mut body = Body::default();
    (body.text, body.schema) = (text.to_owned(), caller.settings().schema.clone());
    (body.relations, body.functions) = (sources.relations, sources.functions);
    body
}

pub(crate) async fn define_view(binder: &Binder, view: &Securable, declared: &[Column], text: &str) -> Result<Object> {
    let caller = binder.caller();
    let lexed = Lexed::new(text)?;
    if lexed.tokens().any(|token| matches!(token, sql::Token::Placeholder(_))) {
        bail!(InvalidQuery, "A view cannot have parameters.");
    }
    let (plan, sources) = bind_query(binder, lexed.query()?, &caller.security_context().writing(view)).await?;
    let fields = output_fields_with(binder, plan.schema().as_arrow(), &Spellings::of(&lexed));
    if !declared.is_empty() && declared.len() != fields.len() {
        bail!(InvalidQuery, "The view names {} column(s), but its query gives {}.", declared.len(), fields.len());
    }
    let columns = fields.iter().enumerate().map(|(position, field)| {
        let mut column = declared.get(position).cloned().unwrap_or_else(|| Column::new(field.name(), ""));
        column.data_type = sql_type(field.data_type());
        column
    });
    let mut object = view.object().clone();
    object.columns = carry_over(caller, view, columns.collect())?;
    // A materialized view's lineage is noted when it has its id.
    if view.kind() == Kind::View {
        let derivation = derivation_of(binder, &plan, object.columns.iter().map(|column| &column.name))?;
        tag_view(binder.store(), view, &mut object.columns, &derivation.tags)?;
        note_lineage(caller, dataset(view), true, derivation);
        relink_views(binder.stores(), view)?;
    }
    let outputs = plan.schema().fields().iter().map(|field| field.name().clone()).collect();
    object.details = Details::View(View { outputs, body: stored_body(caller, text, sources) });
    Ok(object)
}

pub(crate) async fn define_function(binder: &Binder, function: &Securable) -> Result<Object> {
    let mut object = function.object().clone();
    let Details::Function(definition) = &mut object.details else {
        bail!(InternalError, "The {function} is not a function.")
    };
    require_distinct(definition.parameters.iter().map(|parameter| parameter.name.as_str()))?;
    check_module(binder.stores(), definition)?;
    let sources;
    (definition.returns, sources) = bind_function(binder, function, &definition.body.text).await?;
    definition.body = stored_body(binder.caller(), &definition.body.text, sources);
    Ok(object)
}
