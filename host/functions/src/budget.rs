//! What the statement that this thread works for may still do. Long loops ask, since nothing else can stop them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::common::Result;
use lakewarden_policies::{Error, ErrorClass};

use crate::errors::carry;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub struct Budget {
    stopped: OnceLock<Error>,
    /// With the limit that it comes from.
    deadline: Option<(Instant, Duration)>,
    /// The most that one function may make for one batch of rows.
    value_bytes: Option<usize>,
    committing: Committing,
}

/// Whether a commit is on its way. Nothing stops the statement then, or its client would run again what has landed.
#[derive(Clone, Default)]
pub struct Committing(Arc<AtomicBool>);

impl Committing {
    pub fn get(&self) -> bool {
        self.0.load(Ordering::SeqCst)
    }

    pub fn set(&self, is_committing: bool) {
        self.0.store(is_committing, Ordering::SeqCst);
    }
}

/// Puts the earlier budget back, even after a panic.
struct Entered(Option<Arc<Budget>>);

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0.take());
    }
}

impl Budget {
    pub fn new(time_limit: Option<Duration>, value_bytes: Option<usize>, committing: Committing) -> Self {
        let deadline = time_limit.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        Self { stopped: OnceLock::new(), deadline, value_bytes, committing }
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Makes it this thread's budget while `work` runs.
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let _entered = Entered(CURRENT.replace(Some(self.clone())));
        work()
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.map(|(instant, _)| instant)
    }

    pub fn is_committing(&self) -> bool {
        self.committing.get()
    }

    /// The first reason counts.
    pub fn stop(&self, reason: Error) {
        self.stopped.get_or_init(|| reason);
    }

    /// Why the statement must stop, if it must.
    pub fn reason(&self) -> Option<Error> {
        if let Some((_, limit)) = self.deadline.filter(|(instant, _)| *instant <= Instant::now()) {
            self.stop(
                ErrorClass::Cancelled
                    .error(format_args!("The statement was cancelled at its time limit of {limit:?}.")),
            );
        }
        self.stopped.get().filter(|_| !self.is_committing()).cloned()
    }
}

/// Fails once the statement must stop.
pub fn check() -> Result<()> {
    CURRENT.with_borrow(|budget| budget.as_ref()?.reason()).map_or(Ok(()), |reason| Err(carry(reason)))
}

/// Says that this thread's statement is about to commit, or that it starts again.
pub fn set_committing(is_committing: bool) {
    CURRENT.with_borrow(|budget| budget.iter().for_each(|budget| budget.committing.set(is_committing)));
}

/// Fails unless a function may make so many bytes. The memory pool counts only what operators hold.
pub(crate) fn require_room(bytes: usize) -> Result<()> {
    match CURRENT.with_borrow(|budget| budget.as_ref()?.value_bytes) {
        Some(most) if bytes > most => Err(carry(ErrorClass::LimitExceeded.error(
            "A function's values for one batch of rows would take over a quarter of the memory limit. Make shorter values, or raise the limit.",
        ))),
        _ => Ok(()),
    }
}
