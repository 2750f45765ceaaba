//! In a large metastore most of what a decision reads misses the processor's cache. Asked for early, it arrives together.
//!
//! Nothing here can change a decision.

use std::hint::black_box;

use prefetch_index::prefetch_index;

use crate::{Object, Rule};

const LINE_BYTES: usize = 64;
/// Of columns or rules. The processor can wait for only so many lines at once.
pub(crate) const MAX_ITEMS: usize = 16;

/// The cache line in which each of these starts.
macro_rules! starts {
    ($($place:expr),+) => {{ $(prefetch_index::prefetch_index(std::slice::from_ref(&$place), 0);)+ }};
}
pub(crate) use starts;

pub(crate) fn start<T>(items: &[T]) {
    prefetch_index(items, 0);
}

/// The first four lines. Asking past the end is harmless, and cheaper than a branch.
pub(crate) fn front<T>(items: &[T]) {
    (0..4).for_each(|line| prefetch_index(items, line * LINE_BYTES / size_of::<T>().max(1)));
}

pub(crate) fn object(object: &Object) {
    starts!(object.id, object.name, object.details, object.columns, object.row_filter, object.policies, object.tags);
}

pub(crate) fn rule(rule: &Rule) {
    starts!(rule.id, rule.anchor, rule.principal, rule.forbids, rule.actions, rule.tag_keys, rule.prepared);
}

/// It waits for the object itself.
pub(crate) fn columns(object: &Object) {
    object.columns.iter().take(MAX_ITEMS).for_each(|column| starts!(column.tags, column.mask));
}

/// A map does not give away its address, so this reads each one. Reads that follow each other closely still wait together.
pub(crate) fn tags(object: &Object) {
    for tags in object.columns.iter().take(MAX_ITEMS).map(|column| &column.tags).chain([&object.tags]) {
        if let Some((key, value)) = tags.first_key_value() {
            black_box(key.as_str().len());
            start(value.as_bytes());
        }
    }
}
