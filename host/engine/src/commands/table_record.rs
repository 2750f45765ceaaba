//! The record of a table that is created or replaced, with all that protects it.

use lakewarden_catalog::{
    Authorized, Place, carry_over, draft_record, masks_of_new_columns, refuse_undoing_files, require_no_near_misses,
    right,
};
use lakewarden_metastore::outdated;
use lakewarden_policies::*;
use lakewarden_query::{Binder, Derivation, open_table};
use lakewarden_sql::{Create, TableDefinition};

use crate::commands::attach::{attachable, check_attachments};
use crate::commands::constraints::with_masks_and_keys;
use crate::context::StatementContext;
use crate::inheritance::inherit::{inherit, inherit_before_commit, require_policies_to_fit};
use crate::inheritance::lifting::{replace_inherited, require_may_lift, set_inheriting, stops_inheriting, supersede};
use crate::inheritance::names::with_former_protection;
use crate::inheritance::propagation::tag_before_writing;
use crate::inheritance::writes::refuse_replacing_with_less;
use crate::records::record_to_update;

/// What a statement says of a table, and what its rows bring along.
pub(crate) struct NewTable<'a> {
    pub(crate) create: &'a Create,
    pub(crate) definition: &'a TableDefinition,
    pub(crate) details: Table,
    pub(crate) columns: Vec<Column>,
    pub(crate) derivation: Derivation,
    pub(crate) is_adopted: bool,
}

/// The table as the metastore will hold it, with every filter, mask and key checked against its columns.
pub(crate) async fn table_record(binder: &Binder, place: &Place, new: &NewTable<'_>, id: ObjectId) -> Result<Object> {
    let (definition, offered) = (new.definition, &new.derivation.policies);
    let mut object = draft_record(binder.caller(), place, new.create, || Ok(id))?;
    let mut details = new.details.clone();
    details.keys.clear();
    object.details = Details::Table(details);
    let (old, stops) = (place.parent.child(object.clone()), stops_inheriting(&object.properties)?);
    set_inheriting(binder, &old, &mut object, stops)?;
    if stops {
        require_may_lift(binder, &old, offered)?;
    }
    supersede(binder, &mut object, offered)?;
    object.columns = carry_over(binder.caller(), &old.with(object.clone()), new.columns.clone())?;
    new.derivation.tags.tag(&mut object.columns)?;
    if place.replaces.is_none() {
        object = with_former_protection(binder, &old.with(object), offered, new.is_adopted).await?;
    } else {
        let table = old.with(object);
        let mut masks = masks_of_new_columns(binder.store(), &table, &old)?;
        masks.retain(|mask| !offered.iter().any(|own| own.has_origin_of(mask) && own.writer.is_none()));
        object = inherit(binder, &table, &masks, true)?;
    }
    let table = old.with(object);
    let mut object = with_masks_and_keys(binder, &table, definition).await?;
    for (column, _) in &definition.masks {
        replace_inherited(binder, &table, &mut object, Some(column))?;
    }
    if let Some(call) = &definition.row_filter {
        object.row_filter = Some(attachable(binder, &table, None, call).await?);
        replace_inherited(binder, &table, &mut object, None)?;
    }
    let table = table.with(object);
    let Some(replaced) = &place.replaces else {
        return require_no_near_misses(binder.store(), &table).and_then(|()| inherit(binder, &table, offered, true));
    };
    refuse_undoing_files(binder.store(), replaced, &table)?;
    check_attachments(binder, &table).await?;
    require_policies_to_fit(binder.store(), replaced, &table).map(|()| table.object().clone())
}

/// Readers find the new rows through the old record, so that gets their tags and policies first.
pub(crate) async fn protect_replaced(
    context: &StatementContext,
    existing: &Securable,
    draft: &Object,
    derivation: &Derivation,
) -> Result<()> {
    refuse_replacing_with_less(context.binder(), existing, derivation)?;
    let mut present = existing.object().clone();
    derivation.tags.tag(&mut present.columns)?;
    inherit_before_commit(context, &present, &existing.with(draft.clone()), &derivation.policies)?;
    tag_before_writing(context, existing, &derivation.tags).await
}

/// A replacement matches columns by name, so another writer's renames are stored first, and the statement runs again.
pub(crate) async fn require_current_names(
    context: &StatementContext,
    existing: &Authorized<right::Manage>,
) -> Result<()> {
    let found = open_table(context.binder(), existing).await?.columns();
    let is_renamed = |stored: &Column| found.iter().any(|column| column.id == stored.id && column.name != stored.name);
    if existing.columns.iter().filter(|stored| stored.id.is_some()).any(is_renamed) {
        let (writing, table) = record_to_update(context, existing.id).await?;
        return writing.keep_record(&table).and(Err(outdated()));
    }
    Ok(())
}
