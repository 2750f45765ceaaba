//! Room on the home's disk that is set aside, so that an admin can still revoke when the disk is full.

use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};

const FILE: &str = "reserve";
const BYTES: usize = 8 << 20;
/// With less than this free, the room is given back.
const LOW: u64 = 1 << 20;
/// With this much, it is set aside again.
const ENOUGH: u64 = 3 * BYTES as u64;

#[derive(Default)]
pub struct Reserve {
    is_spent: AtomicBool,
}

#[cfg(target_os = "linux")]
fn free_bytes(home: &Path) -> Option<u64> {
    rustix::fs::statvfs(home).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(not(target_os = "linux"))]
fn free_bytes(_: &Path) -> Option<u64> {
    None
}

impl Reserve {
    /// While it is, only admins may run anything.
    pub fn is_spent(&self) -> bool {
        self.is_spent.load(Ordering::Relaxed)
    }

    pub fn look_after(&self, home: &Path) {
        let file = home.join(FILE);
        match free_bytes(home) {
            Some(..LOW) => {
                self.is_spent.store(true, Ordering::Relaxed);
                let _ = std::fs::remove_file(file);
            }
            Some(ENOUGH..) => {
                self.is_spent.store(false, Ordering::Relaxed);
                let fill = |mut reserve: std::fs::File| reserve.write_all(&vec![1; BYTES]);
                if !file.exists()
                    && let Err(error) = std::fs::File::create(&file).and_then(fill)
                {
                    tracing::warn!(%error, "No room could be set aside for a full disk");
                }
            }
            _ => {}
        }
    }
}
