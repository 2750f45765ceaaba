//! The exports of `policy.wasm`. All deciding is done by `lakewarden_portable`.
#![allow(unsafe_code, reason = "the interface passes buffers as addresses")]

use std::sync::OnceLock;

use lakewarden_portable::{ABI_VERSION, MAX_REQUEST_BYTES, Packed, Policies};

#[cfg(target_family = "wasm")]
mod allocator;

static POLICIES: OnceLock<Policies> = OnceLock::new();

fn hand_over(bytes: Vec<u8>) -> *mut u8 {
    Box::into_raw(bytes.into_boxed_slice()).cast()
}

#[unsafe(no_mangle)]
extern "C" fn lw_abi_version() -> i32 {
    ABI_VERSION
}

/// Gives 0 for more than a request may have. The policies themselves arrive before that limit holds.
#[unsafe(no_mangle)]
extern "C" fn lw_alloc(length: usize) -> *mut u8 {
    if length > MAX_REQUEST_BYTES && POLICIES.get().is_some() {
        std::ptr::null_mut()
    } else {
        hand_over(vec![0; length])
    }
}

/// # Safety
/// The buffer must come from `lw_alloc` or `lw_decide`, with this length.
#[unsafe(no_mangle)]
unsafe extern "C" fn lw_free(start: *mut u8, length: usize) {
    if !start.is_null() {
        drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, length)) });
    }
}

/// # Safety
/// The request must lie in a buffer from `lw_alloc`.
#[unsafe(no_mangle)]
unsafe extern "C" fn lw_decide(start: *const u8, length: usize) -> u64 {
    let is_usable = !start.is_null() && length <= MAX_REQUEST_BYTES;
    let request = if is_usable { unsafe { std::slice::from_raw_parts(start, length) } } else { &[] };
    let reply = POLICIES.get().map(|policies| policies.decide(request)).unwrap_or_default();
    let length = reply.len() as u64;
    ((hand_over(reply).addr() as u64) << 32) | length
}

/// Called once by `policy compile`, which then removes the export. Gives 1 for success.
///
/// # Safety
/// The bundle must fill a buffer from `lw_alloc`, which this frees.
#[unsafe(no_mangle)]
unsafe extern "C" fn lw_load(start: *mut u8, length: usize) -> i32 {
    let json = unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(start, length)) };
    let packed = Packed::from_json(&json);
    drop(json);
    packed.is_ok_and(|packed| POLICIES.set(packed.load()).is_ok()).into()
}
