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

/// Prefetches the first four lines. Asking past the end is harmless, and cheaper than a branch.
pub(crate) fn front<T>(items: &[T]) {
    (0..4).for_each(|line| prefetch_index(items, line * LINE_BYTES / size_of::<T>().max(1)));
}

pub(crate) fn object(object: &Object) {
    starts!(object.id, object.name, object.details, object.columns, object.row_filter, object.policies, object.tags);
}

pub(crate) fn rule(rule: &Rule) {
    starts!(rule.id, rule.anchor, rule.principal, rule.forbids, rule.actions, rule.tag_keys, rule.prepared);
}

/// Reads the object, so call it well after [`object`].
pub(crate) fn columns(object: &Object) {
    object.columns.iter().take(MAX_ITEMS).for_each(|column| starts!(column.tags, column.mask));
}

/// `BTreeMap` does not expose its nodes, so this loads each first entry. Loads in close succession still overlap.
pub(crate) fn tags(object: &Object) {
    for tags in object.columns.iter().take(MAX_ITEMS).map(|column| &column.tags).chain([&object.tags]) {
        if let Some((key, value)) = tags.first_key_value() {
            black_box(key.as_str().len());
            start(value.as_bytes());
        }
    }
}
