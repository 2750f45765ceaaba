//! Writes its account behind each large block, so that any thread can free the block later.
#![allow(unsafe_code, reason = "an allocator cannot be written without it")]

use std::alloc::{GlobalAlloc, Layout};

use crate::account::{Tag, charge, refund};

/// Smaller blocks are many and hold little, so they pass untouched.
const SMALLEST: usize = 1_024;

/// An allocator that charges blocks to the [`Account`](crate::Account) which their thread has entered.
pub struct Metered<A>(pub A);

/// With room for a tag, if the block is large enough to get one. It is `None` if there can be no such block.
fn padded(size: usize, align: usize) -> Option<Layout> {
    Layout::from_size_align(if size < SMALLEST { size } else { size.checked_add(size_of::<Tag>())? }, align).ok()
}

/// # Safety
/// `block` is null, or was allocated with [`padded`] for this size.
unsafe fn tagged(block: *mut u8, size: usize) -> *mut u8 {
    if size >= SMALLEST && !block.is_null() {
        // SAFETY: the padding lies at this offset.
        unsafe { block.add(size).cast::<Tag>().write_unaligned(charge(size)) };
    }
    block
}

/// # Safety
/// `block` has come from [`tagged`] with this size, and is not freed yet.
unsafe fn tag_of(block: *mut u8, size: usize) -> Option<Tag> {
    // SAFETY: `tagged` has written it, and the block's owner uses only the bytes before it.
    (size >= SMALLEST).then(|| unsafe { block.add(size).cast::<Tag>().read_unaligned() })
}

// SAFETY: each block goes to the inner allocator with the layout that it came with, since `padded` is a pure function.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Metered<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let Some(inner) = padded(layout.size(), layout.align()) else { return std::ptr::null_mut() };
        unsafe { tagged(self.0.alloc(inner), layout.size()) }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        let Some(inner) = padded(layout.size(), layout.align()) else { return std::ptr::null_mut() };
        unsafe { tagged(self.0.alloc_zeroed(inner), layout.size()) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        let Some(inner) = padded(layout.size(), layout.align()) else { return };
        unsafe {
            tag_of(block, layout.size()).into_iter().for_each(|tag| refund(tag, layout.size()));
            self.0.dealloc(block, inner);
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        let (Some(old), Some(new)) = (padded(layout.size(), layout.align()), padded(size, layout.align())) else {
            return std::ptr::null_mut();
        };
        unsafe {
            let tag = tag_of(block, layout.size());
            let moved = self.0.realloc(block, old, new.size());
            tag.filter(|_| !moved.is_null()).into_iter().for_each(|tag| refund(tag, layout.size()));
            tagged(moved, size)
        }
    }
}
