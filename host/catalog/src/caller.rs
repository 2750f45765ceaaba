//! The one who runs a statement, on one version of the metastore.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use lakewarden_audit::Recorder;
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use crate::requests::request_for;
use crate::settings::Settings;

/// It can decide and read the metastore, and it can open no table.
pub struct Caller {
    store: Arc<Transaction>,
    decider: Arc<Decider>,
    settings: Arc<Settings>,
    recorder: Arc<Recorder>,
    notices: Mutex<Vec<String>>,
    /// What the caller owns or has a grant on, by parent.
    pub held: OnceLock<Result<HashMap<ObjectId, BTreeSet<ObjectId>>>>,
    /// How many tables, views and functions the statement has used, counting each use.
    pub(crate) uses: AtomicUsize,
}

impl Caller {
    /// Fails unless the session's credential is live, and its principal may enter its workspace.
    pub fn begin(store: Arc<Transaction>, settings: Arc<Settings>, recorder: Arc<Recorder>) -> Result<Self> {
        recorder.note(|action| action.policy_version = Some(store.version()));
        if let Some(credential) = &settings.recipient {
            let decider = Decider::of_recipient(store.clone(), &*credential.require(&store, &settings.origin)?)?;
            return Ok(Self::new(store, decider, settings, recorder));
        }
        if let Some(credential) = &settings.credential {
            credential.require(&store, &settings.principal)?;
        }
        let decider = Decider::new(store.clone(), &settings.principal, &settings.workspace)?;
        if decider.principal().is_group() {
            bail!(InvalidArgument, "{} is a group. Act as one of its members.", settings.principal);
        }
        store.set_author(&settings.principal);
        let entry = decider.enter()?;
        if !entry.is_allowed() {
            recorder.record(&entry, &[]);
        }
        entry.require().map(|()| Self::new(store, decider, settings, recorder))
    }

    /// An object's owner, which may be a group, in every workspace at once. It is for checking policies, never for reading rows.
    pub fn validating(store: Arc<Transaction>, object: ObjectId, schema: Option<FullName>) -> Result<Self> {
        let mut settings =
            Settings::new(store.principal(store.object(object)?.owner)?.name.clone(), Name::new("default")?)?;
        settings.schema = schema.unwrap_or(settings.schema);
        let owner = Decider::new(store.clone(), &settings.principal, &settings.workspace)?.ignoring_bindings();
        Ok(Self::new(store, owner, settings.into(), Recorder::unobserved()))
    }

    fn new(
        store: Arc<Transaction>,
        decider: impl Into<Arc<Decider>>,
        settings: Arc<Settings>,
        recorder: Arc<Recorder>,
    ) -> Self {
        Self {
            store,
            decider: decider.into(),
            settings,
            recorder,
            notices: Mutex::default(),
            held: OnceLock::new(),
            uses: AtomicUsize::new(0),
        }
    }

    /// The same version of the metastore as someone else sees it, with nothing recorded.
    pub fn unobserved_as(&self, principal: PrincipalId) -> Result<Self> {
        Ok(self.unobserved_with(self.decider.as_principal(principal)?.into()))
    }

    /// As [`Caller::unobserved_as`], for a recipient or in another workspace.
    pub fn unobserved_with(&self, decider: Arc<Decider>) -> Self {
        let settings = Settings {
            principal: decider.principal().name.clone(),
            workspace: decider.workspace().name.clone(),
            objects: Arc::default(),
            ..Settings::clone(&self.settings)
        };
        Self::new(self.store.clone(), decider, settings.into(), Recorder::unobserved())
    }

    /// The same statement, as the owner of a materialized view with this query.
    pub fn as_owner_of(&self, view: &Securable, query: &View) -> Result<Self> {
        let owner = self.decider.as_principal(view.owner)?;
        let (principal, schema) = (owner.principal().name.clone(), query.body.schema.clone());
        let settings = Settings {
            principal,
            schema,
            is_postgres: false,
            objects: Arc::default(),
            ..Settings::clone(&self.settings)
        };
        Ok(Self::new(self.store.clone(), owner, settings.into(), self.recorder.clone()))
    }

    pub fn store(&self) -> &Transaction {
        &self.store
    }

    /// The same as [`Caller::store`], for what outlives the caller.
    pub fn transaction(&self) -> Arc<Transaction> {
        self.store.clone()
    }

    pub fn decider(&self) -> &Arc<Decider> {
        &self.decider
    }

    pub fn settings(&self) -> &Arc<Settings> {
        &self.settings
    }

    pub fn recorder(&self) -> &Arc<Recorder> {
        &self.recorder
    }

    /// It checks no privilege.
    pub fn load(&self, id: ObjectId) -> Result<Securable> {
        Securable::load(self.store(), id)
    }

    /// Records a verdict, and stops at a denial.
    pub fn enforce(&self, verdict: Verdict) -> Result<()> {
        self.recorder.record(&verdict, &[]);
        verdict.require().map_err(|mut error| {
            error
                .message
                .extend(request_for(self, &verdict).map(|request| format!("\nTo ask for that, run: {request}")));
            error
        })
    }

    pub fn require(&self, privilege: Privilege, on: &Securable) -> Result<()> {
        self.enforce(self.decider.check(privilege, on)?)
    }

    /// For principals, their tokens and statements, and workspaces.
    pub fn require_account_admin(&self) -> Result<()> {
        self.enforce(self.decider.may_manage_account()?)
    }

    pub fn require_metastore_admin(&self) -> Result<()> {
        self.require_on_metastore(Privilege::Manage)
    }

    pub fn require_on_metastore(&self, privilege: Privilege) -> Result<()> {
        self.require(privilege, &self.load(METASTORE)?)
    }

    fn notices(&self) -> MutexGuard<'_, Vec<String>> {
        self.notices.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Something that the user should know, such as how a file was read.
    pub fn notice(&self, text: String) {
        self.notices().push(text);
    }

    /// As [`Caller::notice`], for what must not be cut off. It is told once.
    pub fn notice_first(&self, text: String) {
        let mut notices = self.notices();
        if !notices.contains(&text) {
            notices.insert(0, text);
        }
    }

    pub fn take_notices(&self) -> Vec<String> {
        std::mem::take(&mut self.notices())
    }
}
