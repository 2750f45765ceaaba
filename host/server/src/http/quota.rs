//! Limits how many entries each principal has, in this process and among the database's notes.

use std::sync::Arc;
use std::time::Duration;

use lakewarden_engine::Database;
use moka::notification::RemovalCause;
use moka::policy::EvictionPolicy;
use moka::sync::Cache;

/// Past the limit, the entry that was used least lately goes, and so does the note that has its name.
pub(super) struct Quota<T> {
    by_principal: Cache<String, Cache<String, T>>,
    most: u64,
    lifetime: Duration,
    pub(super) database: Option<Database>,
}

impl<T: Clone + Send + Sync + 'static> Quota<T> {
    pub(super) fn new(database: Option<Database>, most: u64, lifetime: Duration) -> Self {
        Self { by_principal: Cache::builder().time_to_idle(lifetime).build(), most, lifetime, database }
    }

    pub(super) fn of(&self, principal: &str) -> Cache<String, T> {
        self.by_principal.get_with_by_ref(principal, || {
            let database = self.database.clone();
            let forget = move |name: Arc<String>, _, cause| {
                // One that stays ends by itself.
                let _ =
                    database.iter().filter(|_| cause == RemovalCause::Size).try_for_each(|it| it.notes().remove(&name));
            };
            let builder = Cache::builder().max_capacity(self.most).time_to_live(self.lifetime);
            builder.eviction_listener(forget).eviction_policy(EvictionPolicy::lru()).build()
        })
    }
}
