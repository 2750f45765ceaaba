//! The record of a table that is created or replaced, with all that protects it.

use lakewarden_policies::*;

use super::Run;
use super::create::Place;
use super::derivation::Derivation;
use super::inheritance::stops_inheriting;
use super::recheck::outdated;
use crate::statement::{Create, TableDefinition};

/// What a statement says of a table, and what its rows bring along.
pub(super) struct NewTable<'a> {
    pub(super) create: &'a Create,
    pub(super) definition: &'a TableDefinition,
    pub(super) details: Table,
    pub(super) columns: Vec<Column>,
    pub(super) derivation: Derivation,
    pub(super) is_adopted: bool,
}

impl Run {
    /// The table as the metastore will hold it, with every filter, mask and key checked against its columns.
    pub(super) async fn table_record(&self, place: &Place, new: &NewTable<'_>, id: ObjectId) -> Result<Object> {
        let (definition, offered) = (new.definition, &new.derivation.policies);
        let mut object = self.draft(place, new.create, || Ok(id))?;
        let mut details = new.details.clone();
        details.keys.clear();
        object.details = Details::Table(details);
        let (old, stops) = (place.parent.child(object.clone()), stops_inheriting(&object.properties)?);
        self.set_inheriting(&old, &mut object, stops)?;
        if stops {
            self.require_may_lift(&old, offered)?;
        }
        self.supersede(&mut object, offered)?;
        object.columns = self.carry_over(&old.with(object.clone()), new.columns.clone())?;
        new.derivation.tags.tag(&mut object.columns)?;
        if place.replaces.is_none() {
            object = self.with_former_protection(&old.with(object), offered, new.is_adopted).await?;
        } else {
            let table = old.with(object);
            let mut masks = self.masks_of_new_columns(&table, &old)?;
            masks.retain(|mask| !offered.iter().any(|own| own.has_origin_of(mask) && own.writer.is_none()));
            object = self.inherit(&table, &masks, true)?;
        }
        let table = old.with(object);
        let mut object = self.with_masks_and_keys(&table, definition).await?;
        for (column, _) in &definition.masks {
            self.replace_inherited(&table, &mut object, Some(column))?;
        }
        if let Some(call) = &definition.row_filter {
            object.row_filter = Some(self.attachable(&table, None, call).await?);
            self.replace_inherited(&table, &mut object, None)?;
        }
        let table = table.with(object);
        let Some(replaced) = &place.replaces else {
            return self.require_no_near_misses(&table).and_then(|()| self.inherit(&table, offered, true));
        };
        self.refuse_undoing_files(replaced, &table)?;
        self.check_attachments(&table).await?;
        self.require_policies_to_fit(replaced, &table).map(|()| table.object().clone())
    }

    /// Readers find the new rows through the old record, so that gets their tags and policies first.
    pub(super) async fn protect_replaced(
        &self,
        existing: &Securable,
        draft: &Object,
        derivation: &Derivation,
    ) -> Result<()> {
        self.refuse_replacing_with_less(existing, derivation)?;
        let mut present = existing.object().clone();
        derivation.tags.tag(&mut present.columns)?;
        self.inherit_before_commit(&present, &existing.with(draft.clone()), &derivation.policies)?;
        self.tag_before_writing(existing, &derivation.tags).await
    }

    /// A replacement matches columns by name, so another writer's renames are stored first, and the statement runs again.
    pub(super) async fn require_current_names(&self, existing: &Securable) -> Result<()> {
        let found = self.open_table(existing).await?.columns();
        let is_renamed =
            |stored: &Column| found.iter().any(|column| column.id == stored.id && column.name != stored.name);
        if existing.columns.iter().filter(|stored| stored.id.is_some()).any(is_renamed) {
            let (writing, table) = self.record_to_update(existing.id).await?;
            return writing.keep_record(&table).and(Err(outdated()));
        }
        Ok(())
    }
}
