//! Keeps one principal from filling the disk through the audit.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use lakewarden_policies::Name;
use moka::sync::Cache;

const PERIOD: Duration = Duration::from_secs(3_600);
/// About what a statement's records take without its text.
const RECORD_BYTES: usize = 1_024;

/// A token bucket for each principal.
pub struct AuditShares {
    bytes_per_hour: f64,
    /// How much is used, and since when that has drained.
    used: Cache<Name, Arc<Mutex<(f64, Instant)>>>,
}

impl AuditShares {
    pub fn new(bytes_per_hour: usize) -> Self {
        Self { bytes_per_hour: bytes_per_hour as f64, used: Cache::builder().time_to_idle(PERIOD).build() }
    }

    fn bucket(&self, principal: &Name) -> Arc<Mutex<(f64, Instant)>> {
        self.used.get_with_by_ref(principal, || Arc::new(Mutex::new((0.0, Instant::now()))))
    }

    /// Counts what a statement has written beside its own record.
    pub fn charge(&self, principal: &Name, bytes: usize) {
        self.bucket(principal).lock().unwrap_or_else(PoisonError::into_inner).0 += bytes as f64;
    }

    /// Whether the principal has room for one more statement, which it then counts.
    pub fn take(&self, principal: &Name, text_bytes: usize) -> bool {
        let bucket = self.bucket(principal);
        let (used, since) = &mut *bucket.lock().unwrap_or_else(PoisonError::into_inner);
        *used = (*used - self.bytes_per_hour * since.elapsed().div_duration_f64(PERIOD)).max(0.0);
        *since = Instant::now();
        let has_room = *used < self.bytes_per_hour;
        *used += if has_room { (RECORD_BYTES + text_bytes) as f64 } else { 0.0 };
        has_room
    }
}
