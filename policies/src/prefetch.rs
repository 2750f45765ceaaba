//! In a large metastore most of what a decision reads misses the processor's cache.
//! Asked for early, it arrives together. Nothing here can change a decision.

use std::hint::black_box;

use prefetch_index::prefetch_index;

use crate::{Object, Rule};

const LINE_BYTES: usize = 64;
/// The most columns or rules to prefetch. The processor can wait for only so many lines at once.
pub(crate) const MAX_ITEMS: usize = 16;

/// Prefetches the cache line in which each of these starts.
macro_rules! starts {
    ($($place:expr),+) => {{ $(prefetch_index::prefetch_index(std::slice::from_ref(&$place), 0);)+ }};
}
pub(crate) use starts;

pub(crate) fn start<T>(items: &[T]) {
    prefetch_index(items, 0);
}

/// Wasm has no instruction to prefetch. Loads in close succession still overlap.
pub(crate) fn load_in_wasm<T>(load: impl FnOnce() -> T) {
    if cfg!(target_family = "wasm") {
        black_box(load());
    }
}

/// An index in each of a slice's first four lines.
fn front_indexes<T>() -> [usize; 4] {
    std::array::from_fn(|line| line * LINE_BYTES / size_of::<T>().max(1))
}

/// Asking past the end is harmless, and cheaper than a branch.
pub(crate) fn front<T>(items: &[T]) {
    front_indexes::<T>().into_iter().for_each(|index| prefetch_index(items, index));
}

/// Like [`front`], and it works in Wasm too.
pub(crate) fn values<T: Copy>(items: &[T]) {
    front(items);
    load_in_wasm(|| front_indexes::<T>().map(|index| items.get(index).copied()));
}

pub(crate) fn object(object: &Object) {
    starts!(object.id, object.name, object.details, object.columns, object.row_filter, object.policies, object.tags);
    load_in_wasm(|| (object.owner, object.kind(), object.columns.len(), object.policies.len(), object.tags.len()));
}

pub(crate) fn rule(rule: &Rule) {
    starts!(rule.id, rule.anchor, rule.principal, rule.forbids, rule.actions, rule.tag_keys, rule.prepared);
    load_in_wasm(|| (rule.forbids, rule.actions.len(), rule.tag_keys.len()));
}

/// Reads the object, so call it well after [`object`].
pub(crate) fn columns(object: &Object) {
    object.columns.iter().take(MAX_ITEMS).for_each(|column| starts!(column.tags, column.mask));
}

/// `BTreeMap` does not expose its nodes, so this loads each first entry.
pub(crate) fn tags(object: &Object) {
    for tags in object.columns.iter().take(MAX_ITEMS).map(|column| &column.tags).chain([&object.tags]) {
        if let Some((key, value)) = tags.first_key_value() {
            black_box(key.as_str().len());
            start(value.as_bytes());
        }
    }
}
