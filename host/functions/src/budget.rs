//! What the statement that this thread works for may still do. Long loops ask, since nothing else can stop them.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use datafusion::arrow::array::Array;
use datafusion::common::{Result, ScalarValue};
use lakewarden_meter::Account;
use lakewarden_policies::{Error, ErrorClass};

use crate::errors::carry;

/// What plans, readers and writers need, however small the memory limit is.
const OVERHEAD: usize = 256 << 20;
/// A statement that holds no more is never stopped for memory.
const TRIFLE: usize = 2 << 20;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Budget>>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub struct Budget {
    stopped: OnceLock<Error>,
    /// With the limit that it comes from.
    deadline: Option<(Instant, Duration)>,
    memory: Option<Memory>,
    committing: Committing,
}

/// DataFusion's pool knows only what operators tell it. This is what the statement really holds.
struct Memory {
    limit: usize,
    account: Account,
}

impl Memory {
    fn ceiling(&self) -> usize {
        self.limit.saturating_add(self.limit / 2).saturating_add(OVERHEAD)
    }

    fn is_short(&self) -> bool {
        Account::total() > self.ceiling()
    }

    /// The principal who holds the most gives way. Others do only if that would not be enough.
    fn reason_to_give_way(&self) -> Option<&'static str> {
        let own = (self.is_short() && self.account.bytes() > TRIFLE).then(|| self.account.of_owner())?;
        if own.bytes == own.most {
            Some(
                "The statement holds too much memory, in a step that cannot spill. Make it smaller, or raise --memory-limit.",
            )
        } else if Account::total().saturating_sub(own.most) > self.ceiling() && own.bytes > self.limit / 64 {
            Some("All statements together hold too much memory. Run this one again later.")
        } else {
            None
        }
    }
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
    pub fn new(
        time_limit: Option<Duration>,
        memory_limit: Option<usize>,
        principal: &str,
        committing: Committing,
    ) -> Self {
        let memory = memory_limit.map(|limit| Memory { limit, account: Account::open(principal) });
        let deadline = time_limit.and_then(|limit| Some((Instant::now().checked_add(limit)?, limit)));
        Self { stopped: OnceLock::new(), deadline, memory, committing }
    }

    pub fn current() -> Option<Arc<Self>> {
        CURRENT.with_borrow(Clone::clone)
    }

    /// Makes it this thread's budget while `work` runs.
    pub fn enter<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let _entered = Entered(CURRENT.replace(Some(self.clone())));
        let _charged = self.memory.as_ref().map(|memory| memory.account.enter());
        work()
    }

    pub fn is_committing(&self) -> bool {
        self.committing.get()
    }

    /// The first reason counts.
    pub fn stop(&self, reason: Error) {
        self.stopped.get_or_init(|| reason);
        std::sync::atomic::fence(Ordering::SeqCst);
    }

    /// Why the statement must stop, if it must.
    pub fn reason(&self) -> Option<Error> {
        if let Some((_, limit)) = self.deadline.filter(|(instant, _)| *instant <= Instant::now()) {
            self.stop(
                ErrorClass::Cancelled
                    .error(format_args!("The statement was cancelled at its time limit of {limit:?}.")),
            );
        }
        if self.stopped.get().is_none()
            && let Some(reason) = self.memory.as_ref().and_then(Memory::reason_to_give_way)
        {
            self.stop(ErrorClass::LimitExceeded.error(reason));
        }
        self.stopped.get().filter(|_| !self.is_committing()).cloned()
    }
}

/// Fails once the statement must stop.
pub fn check() -> Result<()> {
    CURRENT.with_borrow(|budget| budget.as_ref()?.reason()).map_or(Ok(()), |reason| Err(carry(reason)))
}

/// Whether [`check`] is due at once. It is cheap enough to ask for each row.
pub(crate) fn is_memory_short() -> bool {
    Account::total() > OVERHEAD
        && CURRENT.with_borrow(|it| it.as_ref().and_then(|it| it.memory.as_ref()).is_some_and(Memory::is_short))
}

/// Says that this thread's statement is about to commit. It fails if the client may have been told that it has stopped.
pub fn begin_commit() -> Result<(), Error> {
    let Some(budget) = Budget::current().filter(|budget| !budget.is_committing()) else { return Ok(()) };
    // In this order, a cancel either is seen here or sees the commit.
    budget.committing.set(true);
    std::sync::atomic::fence(Ordering::SeqCst);
    budget.stopped.get().cloned().map_or(Ok(()), Err).inspect_err(|_| budget.committing.set(false))
}

/// Says that this thread's statement starts again.
pub fn end_commit() {
    CURRENT.with_borrow(|budget| budget.iter().for_each(|budget| budget.committing.set(false)));
}

/// What each copy of a value takes beyond a fixed size.
pub(crate) fn bytes_of(value: &ScalarValue) -> usize {
    let elements = match value {
        ScalarValue::List(list) => list.value(0).to_data(),
        ScalarValue::Map(map) => map.value(0).to_data(),
        ScalarValue::Struct(fields) => fields.to_data(),
        _ => return value.size().saturating_sub(size_of_val(value)),
    };
    elements.get_slice_memory_size().unwrap_or(0)
}

/// Fails unless a function may make so many bytes. Nothing can stop it while it makes them.
pub fn require_room(bytes: usize) -> Result<()> {
    match CURRENT.with_borrow(|budget| Some(budget.as_ref()?.memory.as_ref()?.limit / 4)) {
        Some(most) if bytes > most => Err(carry(ErrorClass::LimitExceeded.error(
            "A function's values for one batch of rows, or one window, would take over a quarter of the memory limit. Make them smaller, or raise the limit.",
        ))),
        _ => Ok(()),
    }
}
