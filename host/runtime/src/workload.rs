//! The three lanes in which statements run, each at a lower priority than the one before: express, busy and slow.
//!
//! A statement starts in the express lane, unless its principal is busy: they have another statement running, or have just
//! had a long one. One step can keep a thread for a second, so it would be too late to move it then. It goes on in the slow
//! lane once it has used its share of work.
//!
//! A statement is many tasks. DataFusion hands each new one to [`Follower`], so all of them are counted, and all move.

use std::any::Any;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::task::Poll;
use std::time::Duration;

use cpu_time::ThreadTime;

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use futures::FutureExt;
use futures::future::BoxFuture;
use lakewarden_functions::budget::Budget;
use lakewarden_policies::{Name, Result};
use moka::sync::Cache;

use crate::running::within;
use crate::slots::{Slot, Slots};
use crate::threads::Threads;

/// A task can keep its thread for some time. With spare threads, the system shares the cores meanwhile.
pub const THREADS_PER_CORE: usize = 4;
const SLOW_THREADS_PER_CORE: usize = 2;
/// How long a principal counts as busy after a statement of theirs has become long.
const BUSY_FOR: Duration = Duration::from_secs(10);
const STALLED: Duration = Duration::from_secs(1);

tokio::task_local! {
    static WORKLOAD: Arc<Workload>;
}

pub struct Workloads {
    busy: Threads,
    slow: Threads,
    had_long_statement: Cache<Name, ()>,
    budget: Duration,
    slots: Arc<Slots>,
}

/// Where one statement runs.
pub struct Workload {
    workloads: Arc<Workloads>,
    principal: Name,
    starts_busy: bool,
    spent_nanos: AtomicU64,
    pinned: AtomicBool,
    slot: tokio::sync::Mutex<Option<Slot>>,
}

fn lane(name: &str, threads_per_core: usize, niceness: i32) -> Result<Threads> {
    let count = threads_per_core * std::thread::available_parallelism().map_or(1, usize::from);
    Threads::start(|threads| threads.worker_threads(count).thread_name(name).on_thread_start(move || be_nice(niceness)))
}

#[cfg(target_os = "linux")]
fn be_nice(niceness: i32) {
    // A thread that keeps its priority still does its work.
    let _ = rustix::process::nice(niceness);
}

/// There it would slow the whole process.
#[cfg(not(target_os = "linux"))]
fn be_nice(_: i32) {}

impl Workloads {
    pub fn new(budget: Duration, slots: usize) -> Result<Self> {
        Ok(Self {
            busy: lane("lakewarden-busy", THREADS_PER_CORE, 10)?,
            slow: lane("lakewarden-slow", SLOW_THREADS_PER_CORE, 15)?,
            had_long_statement: Cache::builder().time_to_live(BUSY_FOR).build(),
            budget,
            slots: Slots::new(slots),
        })
    }

    pub fn enter(self: &Arc<Self>, principal: &Name, runs_others: bool) -> Arc<Workload> {
        let (workloads, principal) = (self.clone(), principal.clone());
        let (spent_nanos, pinned, slot) = Default::default();
        let starts_busy = runs_others || self.had_long_statement.contains_key(&principal);
        Arc::new(Workload { workloads, principal, starts_busy, spent_nanos, pinned, slot })
    }
}

impl Workload {
    /// Keeps the running statement where it is. One that holds the metastore's lock must not wait for a slot.
    pub fn pin() {
        let _ = WORKLOAD.try_with(|workload| workload.pinned.store(true, Ordering::Relaxed));
    }

    fn is_long(&self) -> bool {
        Duration::from_nanos(self.spent_nanos.load(Ordering::Relaxed)) > self.workloads.budget
    }

    fn must_move(&self) -> bool {
        self.is_long() && !self.pinned.load(Ordering::Relaxed)
    }

    async fn take_slot(&self) {
        let mut slot = self.slot.lock().await;
        if slot.is_none() {
            *slot = Some(self.workloads.slots.take(&self.principal).await);
        }
    }

    /// Waits for the client. If that takes long, others may have the statement's slot meanwhile.
    pub async fn wait_for_client<T>(workload: Option<&Self>, wait: impl Future<Output = T>) -> T {
        let Some(workload) = workload else { return wait.await };
        let mut wait = std::pin::pin!(wait);
        if let Ok(output) = tokio::time::timeout(STALLED, &mut wait).await {
            return output;
        }
        let had_slot = workload.slot.lock().await.take().is_some();
        let output = wait.await;
        if had_slot {
            workload.take_slot().await;
        }
        output
    }

    /// Runs a statement's work in the lanes that it is due.
    pub async fn run<T: Send + 'static>(workload: Option<Arc<Self>>, work: BoxFuture<'static, T>) -> T {
        match workload {
            Some(workload) if workload.starts_busy => {
                workload.workloads.busy.spawn(workload.clone().follow(work)).output().await
            }
            Some(workload) => workload.follow(work).await,
            None => work.await,
        }
    }

    /// Works where it is, until the statement is long.
    async fn follow<T: Send + 'static>(self: Arc<Self>, mut work: BoxFuture<'static, T>) -> T {
        let short = poll_fn(|context| {
            if self.must_move() {
                return Poll::Ready(None);
            }
            // Not the clock's time, or a busy machine would make a short statement wait among the long ones.
            let started = ThreadTime::try_now();
            let polled = WORKLOAD.sync_scope(self.clone(), || work.as_mut().poll(context));
            let spent = started.and_then(|started| started.try_elapsed()).unwrap_or_default();
            self.spent_nanos.fetch_add(spent.as_nanos() as u64, Ordering::Relaxed);
            if self.is_long() {
                self.workloads.had_long_statement.insert(self.principal.clone(), ());
            }
            polled.map(Some)
        });
        if let Some(output) = short.await {
            return output;
        }
        self.take_slot().await;
        self.workloads.slow.spawn(WORKLOAD.scope(self.clone(), work)).output().await
    }
}

/// If the program has a tracer of its own, only a statement's first task is counted.
pub fn follow_tasks() {
    let _ = set_join_set_tracer(&Follower);
}

struct Follower;

pub type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Follower {
    fn trace_future(&self, work: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let work = match Budget::current() {
            Some(budget) => within(budget, work),
            None => work,
        };
        match WORKLOAD.try_with(Arc::clone) {
            Ok(workload) => workload.follow(work).boxed(),
            Err(_) => work,
        }
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Output + Send>) -> Box<dyn FnOnce() -> Output + Send> {
        match Budget::current() {
            Some(budget) => Box::new(move || budget.enter(work)),
            None => work,
        }
    }
}
