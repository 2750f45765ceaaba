//! Judges the SQL in policy files, with the code that judges the same SQL in a statement.

use futures::{StreamExt, stream};
use lakewarden_metastore::Contents;
use std::future::Future;
use std::sync::Arc;

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_policy_files::{Answer, Given, Host, Statement};

use crate::Engine;
use crate::events::Trace;
use crate::run::{Run, Unit};
use crate::session::Settings;

pub(super) struct Judge {
    pub(super) engine: Engine,
    pub(super) unit: Arc<Unit>,
    /// Whether this is the machine that has the tables.
    pub(super) reads_logs: bool,
}

impl Judge {
    fn on_engine_threads<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        futures::executor::block_on(self.engine.spawn(work).finish())
    }

    fn unobserved(settings: &Settings) -> Arc<Trace> {
        Trace::unobserved(settings).into()
    }

    /// Acts as an object's owner, which may be a group, in every workspace at once.
    fn as_owner(&self, object: ObjectId) -> Result<Run> {
        let store = &self.unit.store;
        let settings =
            Settings::new(store.principal(store.object(object)?.owner)?.name.clone(), Name::new("default")?)?;
        let owner = Decider::new(store.clone(), &settings.principal, &settings.workspace)?.ignoring_bindings();
        let run = Run::of(self.engine.clone(), &settings, self.unit.clone(), Self::unobserved(&settings), owner);
        Ok(Run { stand_ins: Some(Given::new()), ..run })
    }
}

/// How many logs are read at once.
const LOGS_AT_ONCE: usize = 8;

impl Judge {
    /// The records of those among these tables that another writer can make stale, with the columns of their logs.
    pub(super) fn current_records(&self, tables: Vec<Securable>, unreadable: Unreadable) -> Result<Vec<Object>> {
        let mut run = self.as_owner(METASTORE)?;
        run.use_kept_tables()?;
        self.on_engine_threads(async move {
            let run = &run;
            let refresh = |table: Securable| async move {
                let mut record = table.object().clone();
                match (run.refreshed(&table).await, &mut record.details, unreadable) {
                    (Ok(found), ..) if found.columns != table.columns => record = found.object().clone(),
                    (Err(_), Details::Table(details), Unreadable::Close) => details.has_unknown_columns = true,
                    _ => {}
                }
                record
            };
            let mut refreshes = Vec::new();
            for table in tables {
                refreshes.extend(run.may_be_stale(&table)?.then(|| refresh(table)));
            }
            Ok(stream::iter(refreshes).buffered(LOGS_AT_ONCE).collect().await)
        })
    }

    /// The transaction's contents, in which each protected table has the columns of its log.
    pub(super) fn current_contents(&self, unreadable: Unreadable) -> Result<Contents> {
        let mut contents = self.unit.store.contents()?;
        if self.reads_logs {
            let is_external = |object: &&Arc<Object>| object.table().is_some_and(|table| !table.managed);
            let tables =
                contents.objects.iter().filter(is_external).map(|table| Securable::load(&*self.unit.store, table.id));
            for record in self.current_records(tables.collect::<Result<_>>()?, unreadable)? {
                let position = contents.objects.partition_point(|object| object.id < record.id);
                contents.objects.get_mut(position).into_iter().for_each(|object| *object = record.clone().into());
            }
        }
        Ok(contents)
    }
}

/// What becomes of a protected table whose log cannot be read.
#[derive(Clone, Copy)]
pub(super) enum Unreadable {
    /// For decisions, which must not rest on columns that may have been renamed.
    Close,
    /// For checking policy files, which shows no rows.
    KeepRecord,
}

impl Host for Judge {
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
        let (run, table) = (self.as_owner(table.id).ok().filter(|_| self.reads_logs)?, table.clone());
        let record = self.on_engine_threads(async move {
            // A rule that names the table is checked against the columns that are really there.
            let mut wide_rules = run.store().rules_above(&table)?;
            wide_rules.retain(|rule| !rule.names(&table));
            run.with_found_columns(&table, run.open_table(&table).await?.columns(), &wide_rules)
        });
        record.ok()
    }

    fn define_function(&self, function: &Securable) -> Result<Object> {
        let (mut run, function) = (self.as_owner(function.id)?, function.clone());
        run.settings.schema = function.body().map(|body| body.schema.clone()).unwrap_or_default();
        self.on_engine_threads(async move { run.define_function(&function).await })
    }

    fn check_call(&self, table: &Securable, masked: Option<&Name>, call: &Call) -> Result<()> {
        let (run, table, masked, call) = (self.as_owner(call.function)?, table.clone(), masked.cloned(), call.clone());
        self.on_engine_threads(async move { run.check_call(&table, masked.as_ref(), &call).await })
    }

    fn check_policy(&self, scope: &Securable, policy: &TagPolicy) -> Result<()> {
        let (run, scope, policy) = (self.as_owner(policy.call.function)?, scope.clone(), policy.clone());
        self.on_engine_threads(async move { run.check_policy(&scope, &policy).await })
    }

    fn query(&self, principal: &Name, workspace: &Name, query: &str, given: Given) -> Result<Answer> {
        let (settings, query) = (Settings::new(principal.clone(), workspace.clone())?, query.to_owned());
        let run = Run::new(self.engine.clone(), &settings, self.unit.clone(), Self::unobserved(&settings))?;
        self.on_engine_threads(async move { Run { stand_ins: Some(given), ..run }.answer(&query).await })
    }
}
