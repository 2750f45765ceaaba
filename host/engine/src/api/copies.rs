//! For a protocol that keeps copies of a principal's governed rows, and serves them later to the holder of a key.

use std::path::PathBuf;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use lakewarden_audit::Recorder;
use lakewarden_catalog::{Reached, UserCredential, not_signed_in};
use lakewarden_metastore::digest;
use lakewarden_policies::{FullName, Kind, Name, Result};
use lakewarden_query::{bind_relation, note_columns, output_fields};
use lakewarden_storage::derived_key;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::StatementContext;
use crate::engine::Engine;
use crate::provider::links::Seals;
use crate::session::Session;
use crate::unit::UnitOfWork;

const DELEGATION: &str = "delegation";

/// What reading all of a table or view would give now. Its digests tell nothing, so they may be shown.
#[non_exhaustive]
pub struct Survey {
    pub id: i64,
    pub schema: SchemaRef,
    /// Stands for the principal.
    pub reader: String,
    /// Changes with the principal, the columns, and whatever decides which rows and values the principal gets.
    pub terms: String,
    /// Changes whenever the rows may have. `None` if they can change at any moment.
    pub rows: Option<String>,
}

async fn survey(context: &StatementContext, name: &FullName) -> Result<Survey> {
    let (binder, caller) = (context.binder(), context.caller());
    binder.keep_terms();
    binder.share_snapshots();
    let Reached { object, security, .. } = caller.reach(Kind::Table, name, &caller.security_context())?;
    let verified = binder.verify(bind_relation(binder, &object, &security).await?)?;
    note_columns(binder, verified.plan());
    let schema = Schema::new(output_fields(binder, verified.plan().schema().as_arrow()));
    context.audit()?;
    // Without a key, a digest would confirm a guess at a policy or at a table's version.
    let (key, basis) = (derived_key(&context.engine().resources.key_file, "surveys")?, binder.basis()?);
    let keyed = |text: String| digest(&[&key, text.as_bytes()].concat());
    let reader = caller.decider().principal().id;
    let columns: Vec<_> =
        schema.fields().iter().map(|field| format!("{:?} {}", field.name(), field.data_type())).collect();
    let terms = keyed(format!("{:?}", (reader, &caller.settings().workspace, object.id, columns, basis.terms)));
    let rows = basis.rows.map(|rows| keyed(format!("{terms} {rows}")));
    Ok(Survey { id: object.id.0, schema: schema.into(), reader: keyed(format!("{reader:?}")), terms, rows })
}

impl Session {
    /// Decides and audits a read of a whole table or view, and reads no row. `action` is the audit's name for it.
    pub async fn survey(&self, action: &str, name: &FullName) -> Result<Survey> {
        let (description, name) = (format!("-- {action} {name}"), name.clone());
        self.call(action, description, false, |context| async move { survey(&context, &name).await }).await
    }

    /// As [`Session::survey`], for a read that is in the audit already. Only a refusal is recorded.
    pub async fn survey_again(&self, action: &str, name: &FullName) -> Result<Survey> {
        let (engine, settings, table) = (self.engine.clone(), self.settings.clone(), name.clone());
        let quietly = async move {
            let unit = UnitOfWork::new(engine.metastore.read()?);
            survey(&StatementContext::begin(&engine, &settings, unit, Recorder::unobserved())?, &table).await
        };
        match self.engine.spawn(quietly).finish().await {
            Err(_) => self.survey(action, name).await,
            survey => survey,
        }
    }

    /// Seals this session's sign-in with a note, for [`Engine::redeem`] on any replica. The text holds no token.
    pub fn delegate(&self, note: &impl Serialize) -> Result<String> {
        let credential = self.settings.credential.ok_or_else(not_signed_in)?;
        let sealed = (&self.settings.principal, &self.settings.workspace, credential, note);
        Seals::of(&self.engine.resources.key_file)?.seal(DELEGATION, &sealed)
    }
}

impl Engine {
    /// The session and the note that were delegated, while that sign-in lasts. The note must say what the holder may do.
    pub fn redeem<T: DeserializeOwned>(&self, sealed: &str) -> Result<(Session, T)> {
        let opened: Option<(Name, Name, UserCredential, T)> =
            Seals::of(&self.resources.key_file)?.open(DELEGATION, sealed);
        let (principal, workspace, credential, note) = opened.ok_or_else(not_signed_in)?;
        Ok((self.proven(&principal, workspace.as_str(), credential)?, note))
    }

    /// A place for temporary copies, which every replica sees and no statement can read.
    pub fn folder_for_copies(&self) -> Result<PathBuf> {
        self.resources.home.require_shared_by_all("Copies for Iceberg's clients are served from there.")?;
        Ok(self.resources.home.shared.join("copies"))
    }
}
