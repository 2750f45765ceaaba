//! Memory for the module. Cedar allocates a great deal, and the standard allocator is slow at it.

use std::alloc::{GlobalAlloc, Layout};

use crate::POLICIES;

static TALC: talc::wasm::WasmDynamicTalc = talc::wasm::new_wasm_dynamic_allocator();

/// Until the policies are loaded, it wipes what is freed, since zeroed memory takes no room in the module's file.
struct Wiping;

#[global_allocator]
static ALLOCATOR: Wiping = Wiping;

// SAFETY: every block comes from `TALC` and goes back to it, and is written only while the caller still owns it.
unsafe impl GlobalAlloc for Wiping {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { TALC.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        if POLICIES.get().is_none() {
            unsafe { std::hint::black_box(start).write_bytes(0, layout.size()) };
        }
        unsafe { TALC.dealloc(start, layout) }
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if POLICIES.get().is_some() {
            return unsafe { TALC.realloc(start, layout, size) };
        }
        let moved = unsafe { self.alloc(Layout::from_size_align_unchecked(size, layout.align())) };
        if !moved.is_null() {
            unsafe {
                moved.copy_from_nonoverlapping(start, size.min(layout.size()));
                self.dealloc(start, layout);
            }
        }
        moved
    }
}
