//! Remembers what a pure function gave, under a key that holds all that it read. Such a key cannot go stale.

use std::hash::{Hash, Hasher};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{LazyLock, PoisonError, RwLock};

use crate::Result;

pub(crate) type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
pub(crate) type FastSet<K> = std::collections::HashSet<K, foldhash::fast::RandomState>;

/// The bytes of several values, whole. It is no digest, so two keys are equal only if their values are.
#[derive(Clone, PartialEq)]
pub(crate) struct CacheKey(Vec<u8>);

impl CacheKey {
    pub(crate) fn of(first: impl Hash) -> Self {
        let mut key = Self(Vec::with_capacity(192));
        key.add(first);
        key
    }

    /// `Hash` writes lengths and variants too, so no value can pose as the start of another.
    pub(crate) fn add(&mut self, value: impl Hash) {
        value.hash(self);
    }

    pub(crate) fn restart(&mut self, first: impl Hash) {
        self.0.clear();
        self.add(first);
    }

    pub(crate) fn reset_to(&mut self, other: &Self) {
        self.0.clone_from(&other.0);
    }
}

impl Hasher for CacheKey {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    /// Variants and lengths are small, and short keys stay in the processor's cache.
    fn write_usize(&mut self, number: usize) {
        match u8::try_from(number) {
            Ok(small) if small < u8::MAX => self.0.push(small),
            _ => self.0.extend([u8::MAX].into_iter().chain(number.to_le_bytes())),
        }
    }

    fn write_isize(&mut self, number: isize) {
        self.write_usize(number.cast_unsigned());
    }

    fn finish(&self) -> u64 {
        0
    }
}

/// It forgets everything when it is full, and never remembers an error.
pub(crate) struct Memo<V> {
    known: LazyLock<RwLock<FastMap<Box<[u8]>, V>>>,
    capacity: usize,
    /// Changed only under the write lock.
    key_bytes: AtomicUsize,
    max_key_bytes: usize,
}

impl<V: Clone> Memo<V> {
    pub(crate) const fn new(capacity: usize) -> Self {
        Self::of_large_values(capacity, usize::MAX)
    }

    /// For values that grow with their keys.
    pub(crate) const fn of_large_values(capacity: usize, max_key_bytes: usize) -> Self {
        Self { known: LazyLock::new(RwLock::default), capacity, key_bytes: AtomicUsize::new(0), max_key_bytes }
    }

    pub(crate) fn get(&self, key: &CacheKey, compute: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(known) = self.known.read().unwrap_or_else(PoisonError::into_inner).get(&*key.0) {
            return Ok(known.clone());
        }
        let value = compute()?;
        let mut known = self.known.write().unwrap_or_else(PoisonError::into_inner);
        if self.key_bytes.fetch_add(key.0.len(), Relaxed) > self.max_key_bytes || known.len() >= self.capacity {
            known.clear();
            self.key_bytes.store(key.0.len(), Relaxed);
        }
        Ok(known.entry(key.0.as_slice().into()).or_insert(value).clone())
    }
}
