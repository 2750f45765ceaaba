//! `CREATE`, for every kind of object.

use crate::commands::model::create_like;
use lakewarden_catalog::{Done, draft_record, place_of, require_owner, require_unmanaged};
use lakewarden_metastore::Item;
use lakewarden_policies::*;
use lakewarden_query::{new_location, new_managed_location, put_credential, store_module};
use lakewarden_sql::{Create, Definition};

use crate::commands::attach::recheck_policies_using;
use crate::commands::bodies::{define_function, define_view};
use crate::commands::create_table::create_table;
use crate::commands::materialized::create_materialized_view;
use crate::context::StatementContext;

pub(crate) async fn create(context: &StatementContext, create: Create) -> Result<Done> {
    let binder = context.binder();
    let caller = context.caller();
    let Some(place) = place_of(caller, &create)? else {
        return Ok(Done::skipped(&create));
    };
    let draft = |details| {
        let mut object = draft_record(caller, &place, &create, || context.store().new_object_id())?;
        object.details = details;
        object.managed_location =
            create.managed_location.as_deref().map(|url| new_managed_location(context.stores(), url)).transpose()?;
        Result::<_>::Ok(object)
    };
    if let Some(existing) = place.replaces.as_ref().filter(|existing| existing.body().is_some()) {
        require_unmanaged(context.store(), Item::Object(existing.id), existing)?;
        require_owner(caller, existing)?;
    }
    let object = match &create.definition {
        Definition::Table(table) if let Some(model) = &table.model => {
            return create_like(context, place, &create, table, model).await;
        }
        Definition::Table(table) => return create_table(context, place, &create, table).await,
        Definition::MaterializedView(view) => return create_materialized_view(context, place, &create, view).await,
        Definition::Credential(credential) => {
            let mut object = draft(Details::Schema)?;
            put_credential(context.stores(), &mut object, credential).map(|()| object)?
        }
        Definition::Sharing(_) => draft(Details::Share(Share::default()))?,
        Definition::Schema => draft(Details::Schema)?,
        Definition::Catalog => draft(Details::catalog())?,
        Definition::Workspace => {
            let mut workspace = draft(Details::Workspace)?;
            workspace.owner = ADMINS;
            workspace
        }
        Definition::Location { url, credential, read_only } => {
            draft(new_location(context.stores(), url, credential.as_ref(), *read_only)?)?
        }
        Definition::View { columns, text } => {
            let view = place.parent.child(draft(Details::View(View::default()))?);
            define_view(binder, &view, columns, text).await?
        }
        Definition::Function { parameters, returns, text, wasm } => {
            let mut function = Function::default();
            (function.parameters, function.returns) = (parameters.clone(), returns.clone());
            match wasm {
                Some(wasm) => function.implement_with(store_module(context.stores(), wasm).await?)?,
                None => function.body.text.clone_from(text),
            }
            define_function(binder, &place.parent.child(draft(Details::Function(function))?)).await?
        }
    };
    context.store().put_object(&object)?;
    if object.kind() == Kind::Catalog {
        let (id, name) = (context.store().new_object_id()?, Name::new("default")?);
        context.store().put_object(&Object::new(id, Some(object.id), name, object.owner, Details::Schema))?;
    }
    if place.replaces.is_some() {
        recheck_policies_using(binder, &place.parent.child(object)).await?;
    }
    Ok(Done::default())
}
