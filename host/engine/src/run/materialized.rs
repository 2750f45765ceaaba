//! Materialized views. Their rows are computed as the owner, and are the same for whoever asks.

use datafusion::logical_expr::LogicalPlan;
use lakewarden_metastore::digest;
use lakewarden_policies::sql::Lexed;
use lakewarden_policies::*;

use super::Run;
use super::create::Place;
use super::create_table::{Filling, UNREGISTERED};
use super::inheritance::WriteTarget;
use super::read::{Rights, view_columns};
use crate::Done;
use crate::session::Settings;
use crate::statement::{Create, InsertColumns, TableDefinition};
use crate::storage::{Blueprint, Reads, Write};

/// A mark in the Delta log: a digest of all that the stored rows were computed from.
const SOURCES: &str = "lakewarden.sources";

impl Run {
    pub(super) async fn create_materialized_view(
        &self,
        place: Place,
        create: &Create,
        definition: &TableDefinition,
    ) -> Result<Done> {
        let text = definition.query.as_ref().map_or("", |(_, text)| text);
        let mut draft = self.draft(&place, create, || Ok(UNREGISTERED))?;
        if let Some(existing) = &place.replaces {
            self.require_owner(existing)?;
        }
        draft.columns.clear();
        let mut view = self.define_view(&place.parent.child(draft), &definition.columns, text).await?;
        for (column, declared) in
            view.columns.iter_mut().zip(&definition.columns).filter(|(_, declared)| !declared.data_type.is_empty())
        {
            column.data_type.clone_from(&declared.data_type);
        }
        let Details::View(query) = view.details.clone() else {
            bail!(InternalError, "The definition is not a view's.")
        };
        let view = place.parent.child(view);
        let owner = self.as_owner_of(&view, &query)?;
        let (plan, sources) = owner.materialize(&view, &query, owner.own_rights()).await?;
        let filling = Filling {
            reader: &owner,
            plan,
            columns: view.columns.clone(),
            materializes: Some((query, (SOURCES, sources))),
        };
        self.make_table(place, create, definition, Some(filling)).await
    }

    pub(super) async fn refresh(&self, view: &Securable, full: bool) -> Result<Done> {
        let Some(query) = view.table().and_then(|table| table.materializes.as_ref()) else {
            bail!(InvalidArgument, "The {view} is not a materialized view.");
        };
        let (open, owner) = (self.open_to_write(view).await?, self.as_owner_of(view, query)?);
        let refresh = async {
            // A member of the owning group could otherwise store, and read, what is hidden from them.
            let is_member = self.caller.principal().id != view.owner && self.caller.acts_as(view.owner);
            let rights = if is_member { owner.own_rights().kept_by(self.caller.clone()) } else { owner.own_rights() };
            let (plan, sources) = owner.materialize(view, query, rights).await?;
            let blueprint = Blueprint::of(&open).await?;
            let (rows, rules) =
                (owner.fitted(plan, &InsertColumns::InOrder, &blueprint)?, self.row_rules(&blueprint, None)?);
            let columns = rules.schema.fields().iter().map(|field| field.name()).collect();
            let derivation = owner.derivation_of_write(WriteTarget::Existing(view.id), rows.plan(), &[columns])?;
            let offered = derivation.policies.clone();
            let mut done = Done::default();
            if !full && open.mark(SOURCES).await? == Some(sources) {
                // A source may have got a tag or a mask.
                self.protect_for(view, &derivation).await?;
                self.decided().and_then(|()| self.recheck())?;
                done = Done::notice(format!("Skipped. No source of {view} has changed."));
            } else {
                let mut write = Write::onto(&open, blueprint)?;
                self.follow(view, true, derivation).await?;
                write.mark(SOURCES, sources);
                let filled =
                    async { write.remove(None).await.and(write.add_all(rules.admitted(rows).await?).await) }.await;
                // The number of rows is not told, since a filter on the view may hide some.
                write.commit(filled.map(|_| self.operation("REFRESH", Reads::Rows))).await?;
            }
            self.supersede_in_view(&owner, view.id, &offered).map(|()| done)
        };
        refresh.await.map_err(|error: Error| match error.class {
            _ if self.caller.acts_as(view.owner) => error,
            ErrorClass::ConcurrentWrite => error,
            class => class.error(format_args!("The {view} cannot be refreshed. Its owner is told why.")),
        })
    }

    fn supersede_in_view(&self, owner: &Self, view: ObjectId, offered: &[TablePolicy]) -> Result<()> {
        let present = self.load(view)?;
        let mut record = present.object().clone();
        owner.supersede(&mut record, offered)?;
        if record.inherited == present.inherited {
            return Ok(());
        }
        // After any other change, both stay until the next refresh.
        let writing = self.for_writing()?;
        if writing.store().holds_object(view)? && writing.load(view)?.object() == present.object() {
            writing.keep_record(&record)
        } else {
            Ok(())
        }
    }

    fn as_owner_of(&self, view: &Securable, query: &View) -> Result<Self> {
        let owner = self.caller.as_principal(view.owner)?;
        let settings = Settings {
            principal: owner.principal().name.clone(),
            schema: query.body.schema.clone(),
            is_postgres: false,
            ..self.settings.clone()
        };
        Ok(Self::of(self.engine.clone(), &settings, self.unit.clone(), self.trace.clone(), owner))
    }

    /// The view's rows, and the digest of its sources. This run must have read nothing else.
    async fn materialize(&self, view: &Securable, query: &View, rights: Rights) -> Result<(LogicalPlan, i64)> {
        let (plan, _) = self.plan(Lexed::new(&query.body.text)?.query()?, &rights).await?;
        let (opened, name) = (self.opened(), view.full_name());
        if opened.reads_caller {
            bail!(
                PolicyRestrictsOperation,
                "The rows of {name} would depend on who computes them, through current_user() or is_member(). Put that in a row filter or mask on it."
            );
        } else if self.gate().restricts_anything() {
            bail!(
                PolicyRestrictsOperation,
                "A row filter or mask on a source of {name} applies to its owner, {}, or to the member who refreshes it, whose view of it would be stored for everyone.",
                self.settings.principal
            );
        }
        let tables = opened.tables.iter().map(|(id, table)| format!("{} {} {}", id.0, table.id(), table.version()));
        let bodies =
            opened.bodies.iter().map(|object| format!("{} {}", object.id.0, serde_json::json!(object.details)));
        let mut sources: Vec<_> = tables.chain(bodies).chain(opened.files.iter().cloned()).collect();
        sources.sort();
        let digest = digest(sources.join("\n").as_bytes());
        Ok((
            view_columns(plan, query, view)?,
            i64::from_str_radix(digest.get(..15).unwrap_or_default(), 16).unwrap_or_default(),
        ))
    }
}
