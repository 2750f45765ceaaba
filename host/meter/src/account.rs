//! The accounts, and which of them must give way. Nothing that the allocator calls here allocates or waits.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};
use std::sync::{Mutex, MutexGuard, PoisonError};

const SLOTS: usize = 1 << 14;
/// A slot's lower bits count its bytes. Its upper bits say which use of the slot this is.
const BYTES: u64 = (1 << 42) - 1;

static HELD: [AtomicU64; SLOTS] = [const { AtomicU64::new(0) }; SLOTS];
/// It can be below zero for a moment.
static TOTAL: AtomicI64 = AtomicI64::new(0);
/// The owner of each open account, by its slot.
static OWNERS: Mutex<BTreeMap<usize, String>> = Mutex::new(BTreeMap::new());

thread_local! {
    static CURRENT: Cell<Tag> = const { Cell::new(Tag(0)) };
}

/// A slot's number, below the upper bits that the slot had then. Slot 0 stands for no account.
#[derive(Clone, Copy)]
pub(crate) struct Tag(u64);

impl Tag {
    fn slot(self) -> usize {
        (self.0 & BYTES) as usize
    }

    /// Says whether the account is still open. A block can outlive it, as in a cache.
    fn change(self, bytes: i64) -> bool {
        // After millions of uses, a slot has the same upper bits again. An old block must not then take it below zero.
        let is_same_use = |held: &u64| held & !BYTES == self.0 & !BYTES;
        let changed = |held: u64| Some(held).filter(is_same_use)?.checked_add_signed(bytes).filter(is_same_use);
        let slot = HELD.get(self.slot()).filter(|_| self.slot() != 0);
        let is_open = slot.is_some_and(|held| held.fetch_update(Relaxed, Relaxed, changed).is_ok());
        if is_open {
            TOTAL.fetch_add(bytes, Relaxed);
        }
        is_open
    }
}

pub(crate) fn charge(bytes: usize) -> Tag {
    Some(CURRENT.get()).filter(|tag| tag.change(bytes as i64)).unwrap_or(Tag(0))
}

pub(crate) fn refund(tag: Tag, bytes: usize) {
    tag.change(-(bytes as i64));
}

fn owners() -> MutexGuard<'static, BTreeMap<usize, String>> {
    OWNERS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn bytes_in(slot: usize) -> usize {
    HELD.get(slot).map_or(0, |held| (held.load(Relaxed) & BYTES) as usize)
}

/// The blocks that one statement has allocated, and that nobody has freed yet.
pub struct Account(Tag);

/// Ends a thread's work for an account, even after a panic.
pub struct Entered(Tag);

/// What an account's owner holds, in all their accounts.
pub struct Holdings {
    pub bytes: usize,
    /// What the owner who holds the most holds.
    pub most: usize,
}

impl Account {
    /// Past 16,000 open accounts, it gives one that counts nothing.
    pub fn open(owner: &str) -> Self {
        let mut owners = owners();
        let free = HELD.iter().enumerate().skip(1).find(|(slot, _)| !owners.contains_key(slot));
        Self(free.map_or(Tag(0), |(slot, held)| {
            owners.insert(slot, owner.to_owned());
            Tag(held.load(Relaxed) & !BYTES | slot as u64)
        }))
    }

    /// What all open accounts hold together.
    pub fn total() -> usize {
        TOTAL.load(Relaxed).try_into().unwrap_or(0)
    }

    pub fn bytes(&self) -> usize {
        bytes_in(self.0.slot())
    }

    /// This thread's blocks are charged to it for as long as the result lives.
    pub fn enter(&self) -> Entered {
        Entered(CURRENT.replace(self.0))
    }

    pub fn of_owner(&self) -> Holdings {
        let (owners, mut sums) = (owners(), BTreeMap::<_, usize>::new());
        owners.iter().for_each(|(slot, owner)| *sums.entry(owner).or_default() += bytes_in(*slot));
        let bytes = owners.get(&self.0.slot()).and_then(|owner| sums.get(owner)).copied().unwrap_or(0);
        Holdings { bytes, most: sums.into_values().max().unwrap_or(0) }
    }
}

impl Drop for Entered {
    fn drop(&mut self) {
        CURRENT.set(self.0);
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        if let Some(held) = HELD.get(self.0.slot()).filter(|_| self.0.slot() != 0) {
            let left = held.swap((self.0.0 & !BYTES).wrapping_add(BYTES + 1), Relaxed) & BYTES;
            TOTAL.fetch_sub(left as i64, Relaxed);
            owners().remove(&self.0.slot());
        }
    }
}
