//! The memory and the disk that all statements share.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use datafusion::common::Result;
use datafusion::execution::disk_manager::{DiskManager, DiskManagerBuilder, DiskManagerMode};
use datafusion::execution::memory_pool::{FairSpillPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation};
use lakewarden_policies::Name;
use lakewarden_storage::Spill;

/// Each principal gets this part of the limit even when others have taken all of it.
const ALLOWANCE: usize = 64;
/// A sort would otherwise merge as many files as it finds memory for, and leave none for the sorts beside it.
const MAX_MERGED_FILES: usize = 16;

pub(crate) struct Memory {
    pub(crate) bytes: usize,
    shared: Arc<FairSpillPool>,
    shares: Mutex<HashMap<Name, Weak<Share>>>,
    disk: OnceLock<(Arc<DiskManager>, Spill)>,
}

/// One principal's way into the pool.
#[derive(Debug)]
struct Share {
    shared: Arc<FairSpillPool>,
    allowance: usize,
    held: AtomicUsize,
}

impl Memory {
    pub(crate) fn new(bytes: usize) -> Self {
        Self { bytes, shared: FairSpillPool::new(bytes).into(), shares: Mutex::default(), disk: OnceLock::new() }
    }

    pub(crate) fn pool_of(&self, principal: &Name) -> Arc<dyn MemoryPool> {
        let mut shares = self.shares.lock().unwrap_or_else(PoisonError::into_inner);
        shares.get(principal).and_then(Weak::upgrade).unwrap_or_else(|| {
            let share =
                Arc::new(Share { shared: self.shared.clone(), allowance: self.bytes / ALLOWANCE, held: 0.into() });
            shares.retain(|_, share| share.strong_count() > 0);
            shares.insert(principal.clone(), Arc::downgrade(&share));
            share
        })
    }

    /// There is none on a full disk. A statement then cannot spill, and the memory limit holds all the same.
    pub(crate) fn disk(&self, home: &Path, most: u64) -> Option<Arc<DiskManager>> {
        if self.disk.get().is_none() {
            let spill = Spill::create(home).ok()?;
            let folders = DiskManagerMode::Directories(vec![spill.path().to_owned()]);
            let disk = DiskManagerBuilder::default()
                .with_mode(folders)
                .with_max_temp_directory_size(most)
                .with_max_spill_merge_fan_in(MAX_MERGED_FILES)
                .build()
                .ok()?;
            self.disk.get_or_init(|| (disk.into(), spill));
        }
        self.disk.get().map(|(disk, _)| disk.clone())
    }
}

impl fmt::Display for Share {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.shared.fmt(f)
    }
}

impl MemoryPool for Share {
    fn name(&self) -> &str {
        self.shared.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.shared.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.shared.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, additional: usize) {
        self.shared.grow(reservation, additional);
        self.held.fetch_add(additional, Ordering::Relaxed);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.shared.shrink(reservation, bytes);
        self.held.fetch_sub(bytes, Ordering::Relaxed);
    }

    fn try_grow(&self, reservation: &MemoryReservation, additional: usize) -> Result<()> {
        if self.held.load(Ordering::Relaxed).saturating_add(additional) <= self.allowance {
            self.shared.grow(reservation, additional);
        } else {
            self.shared.try_grow(reservation, additional)?;
        }
        self.held.fetch_add(additional, Ordering::Relaxed);
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.shared.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.shared.memory_limit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_principal_gets_a_little_when_another_has_taken_all() {
        let memory = Memory::new(6_400);
        let [greedy, modest] =
            ["ann", "bob"].map(|who| MemoryConsumer::new(who).register(&memory.pool_of(&Name::new(who).unwrap())));
        greedy.try_grow(6_400).unwrap();
        greedy.try_grow(1).unwrap_err();
        modest.try_grow(100).unwrap();
        modest.try_grow(1).unwrap_err();
    }
}
