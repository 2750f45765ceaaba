//! The express lane. Every statement starts in it, and moves to threads of low priority once it has used its share of work.
//!
//! A statement is many tasks. DataFusion hands each new one to [`Follower`], so all of them are counted, and all move.

use std::any::Any;

use std::future::{pending, poll_fn};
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

use crate::runtime::running::within;
use crate::runtime::slots::{Slot, Slots};
use crate::runtime::threads::Threads;

const THREADS_PER_CORE: usize = 2;
const STALLED: Duration = Duration::from_secs(1);

tokio::task_local! {
    static WORKLOAD: Arc<Workload>;
}

pub(crate) struct Workloads {
    slow: Threads,
    budget: Duration,
    slots: Arc<Slots>,
}

/// Where one statement runs.
pub(crate) struct Workload {
    workloads: Arc<Workloads>,
    principal: Name,
    spent_nanos: AtomicU64,
    pinned: AtomicBool,
    slot: tokio::sync::Mutex<Option<Slot>>,
}

fn lower_priority() {
    // Elsewhere, this would slow the whole process. A thread that keeps its priority still does its work.
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(15);
}

impl Workloads {
    pub(crate) fn new(budget: Duration, slots: usize) -> Result<Self> {
        // One step can keep a thread for seconds. With spare threads, the system shares the cores meanwhile.
        let count = THREADS_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from);
        Ok(Self {
            slow: Threads::start(|threads| {
                threads.worker_threads(count).thread_name("lakewarden-slow").on_thread_start(lower_priority)
            })?,
            budget,
            slots: Slots::new(slots),
        })
    }

    pub(crate) fn enter(self: &Arc<Self>, principal: &Name) -> Arc<Workload> {
        let (spent_nanos, pinned, slot) = Default::default();
        Arc::new(Workload { workloads: self.clone(), principal: principal.clone(), spent_nanos, pinned, slot })
    }
}

impl Workload {
    /// Keeps the running statement where it is. One that holds the metastore's lock must not wait for a slot.
    pub(crate) fn pin() {
        let _ = WORKLOAD.try_with(|workload| workload.pinned.store(true, Ordering::Relaxed));
    }

    fn must_move(&self) -> bool {
        Duration::from_nanos(self.spent_nanos.load(Ordering::Relaxed)) > self.workloads.budget
            && !self.pinned.load(Ordering::Relaxed)
    }

    async fn take_slot(&self) {
        let mut slot = self.slot.lock().await;
        if slot.is_none() {
            *slot = Some(self.workloads.slots.take(&self.principal).await);
        }
    }

    /// Waits for the client. If that takes long, others may have the statement's slot meanwhile.
    pub(crate) async fn wait_for_client<T>(workload: Option<&Self>, wait: impl Future<Output = T>) -> T {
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

    pub(crate) async fn follow<T: Send + 'static>(workload: Option<Arc<Self>>, mut work: BoxFuture<'static, T>) -> T {
        let Some(workload) = workload else { return work.await };
        let express = poll_fn(|context| {
            if workload.must_move() {
                return Poll::Ready(None);
            }
            // Not the clock's time, or a busy machine would make a short statement wait among the long ones.
            let started = ThreadTime::try_now();
            let polled = WORKLOAD.sync_scope(workload.clone(), || work.as_mut().poll(context));
            let spent = started.and_then(|started| started.try_elapsed()).unwrap_or_default();
            workload.spent_nanos.fetch_add(spent.as_nanos() as u64, Ordering::Relaxed);
            polled.map(Some)
        });
        if let Some(output) = express.await {
            return output;
        }
        workload.take_slot().await;
        let mut moved = workload.workloads.slow.spawn(WORKLOAD.scope(workload.clone(), work));
        match (&mut moved.0).await.map_err(|error| error.try_into_panic()) {
            Ok(output) => output,
            Err(Ok(panic)) => std::panic::resume_unwind(panic),
            // The threads are stopping.
            Err(Err(_)) => pending().await,
        }
    }
}

/// If the program has a tracer of its own, only a statement's first task is counted.
pub(crate) fn follow_tasks() {
    let _ = set_join_set_tracer(&Follower);
}

struct Follower;

pub(crate) type Output = Box<dyn Any + Send>;

impl JoinSetTracer for Follower {
    fn trace_future(&self, work: BoxFuture<'static, Output>) -> BoxFuture<'static, Output> {
        let work = match Budget::current() {
            Some(budget) => within(budget, work),
            None => work,
        };
        match WORKLOAD.try_with(Arc::clone) {
            Ok(workload) => Workload::follow(Some(workload), work).boxed(),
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
