//! Columns as they lie in memory, and the exports that every module needs.
#![allow(unsafe_code, reason = "the interface passes buffers as addresses")]

use std::cell::RefCell;

use crate::values::{Mismatch, Output};

pub struct Column<'a> {
    pub(crate) kind: u32,
    pub(crate) validity: &'a [u8],
    pub(crate) offsets: &'a [u32],
    pub(crate) values: &'a [u8],
}

#[derive(Default)]
pub struct Builder {
    pub(crate) offsets: Vec<u32>,
    pub(crate) values: Vec<u8>,
    validity: Vec<u8>,
    header: [u32; 5],
}

thread_local! {
    static INPUT: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
    static OUTPUT: RefCell<Builder> = RefCell::default();
}

#[unsafe(no_mangle)]
extern "C" fn lw_function_abi_version() -> i32 {
    1
}

#[unsafe(no_mangle)]
extern "C" fn lw_buffer(bytes: usize) -> *mut u64 {
    INPUT.with_borrow_mut(|input| {
        input.resize(input.len().max(bytes.div_ceil(8)), 0);
        input.as_mut_ptr()
    })
}

unsafe fn slice<'a, T>(address: u32, length: usize) -> &'a [T] {
    if address == 0 {
        &[]
    } else {
        unsafe { std::slice::from_raw_parts(std::ptr::with_exposed_provenance(address as usize), length) }
    }
}

/// # Safety
/// `batch` must be what the host wrote into the buffer from `lw_buffer`.
pub unsafe fn read<'a>(batch: *const u32) -> (usize, Vec<Column<'a>>) {
    let [rows, count] = unsafe { batch.cast::<[u32; 2]>().read() }.map(|word| word as usize);
    let headers = unsafe { std::slice::from_raw_parts(batch.add(2).cast::<[u32; 5]>(), count) };
    let column = |&[kind, _, validity, offsets, values]: &[u32; 5]| unsafe {
        let offsets = slice::<u32>(offsets, rows + 1);
        let bytes = match kind {
            1 => rows.div_ceil(8),
            2 | 7 => rows * 4,
            3 | 4 => rows * 8,
            _ => offsets.last().map_or(0, |end| *end as usize),
        };
        Column { kind, validity: slice(validity, rows.div_ceil(8)), offsets, values: slice(values, bytes) }
    };
    (rows, headers.iter().map(column).collect())
}

pub(crate) fn push_bit(bits: &mut Vec<u8>, row: usize, is_set: bool) {
    if row.is_multiple_of(8) {
        bits.push(0);
    }
    if let Some(byte) = bits.last_mut() {
        *byte |= u8::from(is_set) << (row % 8);
    }
}

/// The address of the result, which holds until the next call. 0 if the arguments have other types.
pub fn respond<R: Output>(
    rows: usize,
    mut compute: impl FnMut(Option<usize>) -> Result<Option<R>, Mismatch>,
) -> *const u32 {
    OUTPUT.with_borrow_mut(|out| {
        if compute(None).is_err() {
            return std::ptr::null();
        }
        out.validity.clear();
        out.values.clear();
        out.offsets.clear();
        out.offsets.push(0);
        for row in 0..rows {
            let is_valid = R::write(compute(Some(row)).ok().flatten(), row, out);
            push_bit(&mut out.validity, row, is_valid);
        }
        let addresses = [out.validity.as_ptr().addr(), out.offsets.as_ptr().addr(), out.values.as_ptr().addr()];
        let [validity, offsets, values] = addresses.map(|address| address as u32);
        out.header = [R::KIND, rows as u32, validity, offsets, values];
        out.header.as_ptr()
    })
}
