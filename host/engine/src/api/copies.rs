//! For a protocol that keeps copies of a principal's governed rows, and must know when they are out of date.

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use lakewarden_audit::Recorder;
use lakewarden_catalog::Reached;
use lakewarden_metastore::digest;
use lakewarden_policies::{FullName, Kind, Result};
use lakewarden_query::{bind_relation, note_columns, output_fields};
use lakewarden_storage::derived_key;

use crate::context::StatementContext;
use crate::session::Session;
use crate::unit::UnitOfWork;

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
}
