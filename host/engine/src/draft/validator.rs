//! Judges the SQL in policy files, with the code that judges the same SQL in a statement.

use std::collections::HashMap;
use std::future::Future;
use std::sync::Arc;

use futures::{StreamExt, stream};
use lakewarden_audit::Recorder;
use lakewarden_catalog::{Caller, Settings, require_no_name_as_text, with_found_columns};
use lakewarden_metastore::{Contents, Item, Transaction};
use lakewarden_policies::*;
use lakewarden_policy_files::{Answer, Host, Statement, TestRows};
use lakewarden_query::{Binder, Stores, bind_relation, columns_behind, current_columns, may_be_stale, refreshed};

use crate::commands::attach::{check_call, check_policy};
use crate::commands::bodies::define_function;
use crate::draft::tests::answer_test;
use crate::engine::Engine;
use crate::unit::UnitOfWork;

pub(crate) struct Validator {
    pub(crate) engine: Engine,
    pub(crate) unit: Arc<UnitOfWork>,
    /// Whether this is the machine that has the tables.
    pub(crate) reads_logs: bool,
}

impl Validator {
    fn on_engine_threads<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        futures::executor::block_on(self.engine.spawn(work).finish())
    }

    fn binder(&self, caller: Caller, fixtures: TestRows) -> Binder {
        Binder::with_fixtures(Stores::new(caller, self.engine.resources.clone(), Arc::default(), None), fixtures)
    }

    fn as_owner(&self, object: ObjectId) -> Result<Binder> {
        Ok(self.binder(Caller::validating(self.unit.store.clone(), object, None)?, TestRows::new()))
    }
}

/// How many logs are read at once.
const LOGS_AT_ONCE: usize = 8;

impl Validator {
    /// The records of those among these tables that another writer can make stale, with the columns of their logs.
    pub(crate) fn current_records(&self, tables: Vec<Securable>, unreadable: Unreadable) -> Result<Vec<Object>> {
        let binder = self.as_owner(METASTORE)?;
        binder.share_snapshots();
        self.on_engine_threads(async move {
            let binder = &binder;
            let refresh = |table: Securable| async move {
                let mut record = table.object().clone();
                match (refreshed(binder, &table).await, &mut record.details, unreadable) {
                    (Ok(found), ..) if found.columns != table.columns => record = found.object().clone(),
                    (Err(_), Details::Table(details), Unreadable::Close) => details.has_unknown_columns = true,
                    _ => {}
                }
                record
            };
            let mut refreshes = Vec::new();
            for table in tables {
                refreshes.extend(may_be_stale(binder.store(), &table)?.then(|| refresh(table)));
            }
            Ok(stream::iter(refreshes).buffered(LOGS_AT_ONCE).collect().await)
        })
    }

    /// The transaction's contents, in which each protected table has the columns of its log.
    pub(crate) fn current_contents(&self, unreadable: Unreadable) -> Result<Contents> {
        let mut contents = self.unit.store.contents()?;
        if self.reads_logs {
            let is_external = |object: &&Arc<Object>| object.table().is_some_and(|table| !table.managed);
            let tables =
                contents.objects.iter().filter(is_external).map(|table| Securable::load(&*self.unit.store, table.id));
            let current = self.current_records(tables.collect::<Result<_>>()?, unreadable)?;
            let mut current: HashMap<_, _> = current.into_iter().map(|record| (record.id, record)).collect();
            for object in &mut contents.objects {
                current.remove(&object.id).into_iter().for_each(|record| *object = record.into());
            }
        }
        Ok(contents)
    }
}

/// What becomes of a protected table whose log cannot be read.
#[derive(Clone, Copy)]
pub(crate) enum Unreadable {
    /// For decisions, which must not rest on columns that may have been renamed.
    Close,
    /// For checking policy files, which shows no rows.
    KeepRecord,
}

impl Host for Validator {
    fn store(&self) -> &Arc<Transaction> {
        &self.unit.store
    }

    fn parse(&self, statement: &str, schema: &FullName) -> Result<Statement> {
        let (text, schema) = (statement.to_owned(), schema.clone());
        self.on_engine_threads(async move { super::script::declaration(&text, &schema) })
    }

    fn current_record(&self, table: &Securable) -> Option<Object> {
        // Only another writer can make the record stale.
        table.table().filter(|details| !details.managed)?;
        let (binder, table) = (self.as_owner(table.id).ok().filter(|_| self.reads_logs)?, table.clone());
        let record = self.on_engine_threads(async move {
            // A rule that names the table is checked against the columns that are really there.
            let mut wide_rules = binder.store().rules_above(&table)?;
            wide_rules.retain(|rule| !rule.names(&table));
            with_found_columns(binder.store(), &table, current_columns(&binder, &table).await?, &wide_rules)
        });
        record.ok()
    }

    fn define_function(&self, function: &Securable) -> Result<Object> {
        let owner =
            Caller::validating(self.unit.store.clone(), function.id, function.body().map(|body| body.schema.clone()))?;
        let (binder, function) = (self.binder(owner, TestRows::new()), function.clone());
        self.on_engine_threads(async move { define_function(&binder, &function).await })
    }

    fn check_call(&self, table: &Securable, masked: Option<&Name>, call: &Call) -> Result<()> {
        let (binder, table, masked, call) =
            (self.as_owner(call.function)?, table.clone(), masked.cloned(), call.clone());
        self.on_engine_threads(async move { check_call(&binder, &table, masked.as_ref(), &call).await })
    }

    fn check_policy(&self, scope: &Securable, policy: &TagPolicy) -> Result<()> {
        let (binder, scope, policy) = (self.as_owner(policy.call.function)?, scope.clone(), policy.clone());
        self.on_engine_threads(async move { check_policy(&binder, &scope, &policy).await })
    }

    fn check_rename(&self, principal: &Principal, new: &Name, how_to_force: Option<&str>) -> Result<()> {
        let store = &*self.unit.store;
        let is_in_files =
            |object: &Object| store.managed_at(&Item::Object(object.id)).is_ok_and(|place| place.is_some());
        require_no_name_as_text(store, principal, new, &is_in_files, how_to_force)
    }

    fn columns_shown(&self, view: &Securable, security: &SecurityContext) -> Result<Vec<FullName>> {
        let owner = Caller::validating(self.unit.store.clone(), view.id, None)?;
        let binder = self.binder(owner.unobserved_with(security.caller().clone()), TestRows::new());
        let (name, security) = (view.full_name().clone(), security.clone());
        self.on_engine_threads(async move {
            let view = binder.caller().reach(Kind::Table, &name, &security)?;
            columns_behind(&bind_relation(&binder, &view.object, &view.security).await?)
        })
    }

    fn query(&self, principal: &Name, workspace: &Name, query: &str, given: TestRows) -> Result<Answer> {
        let (mut settings, query) = (Settings::new(principal.clone(), workspace.clone())?, query.to_owned());
        settings.enter_default_catalog(&*self.unit.store)?;
        let binder =
            self.binder(Caller::begin(self.unit.store.clone(), settings.into(), Recorder::unobserved())?, given);
        self.on_engine_threads(async move { answer_test(&binder, &query).await })
    }
}
