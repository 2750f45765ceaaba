//! What a module is given, and modules that misbehave.
#![allow(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

use std::sync::Arc;
use std::time::Duration;

use arrow_array::*;
use arrow_buffer::NullBuffer;
use arrow_schema::DataType;
use lakewarden_policies::Result;
use lakewarden_sandbox::{Function, Limits, Sandbox};

/// The batch lies at 1024, so its first column's header is at 1032.
const ECHO: &str = "i32.const 1032";

fn module(body: &str) -> String {
    format!(
        r#"(module (memory (export "memory") 4) (func (export "lw_function_abi_version") (result i32) i32.const 1)
           (func (export "lw_buffer") (param i32) (result i32) i32.const 1024)
           (func $f (export "lw_call_f") (param i32) (result i32) {body}))"#
    )
}

fn function(bytes: Vec<u8>, returns: &DataType) -> Result<Function> {
    let limits = Limits { memory_bytes: 1 << 20, time: Duration::from_millis(500) };
    Sandbox::new(limits, None)?.function("hash", || Ok(bytes), "f", returns)
}

fn call(body: &str, argument: &ArrayRef, returns: &DataType) -> Result<ArrayRef> {
    function(wat::parse_str(module(body)).unwrap(), returns)?.call(std::slice::from_ref(argument), argument.len())
}

#[test]
fn every_type_makes_the_round_trip_with_nulls_and_slices() {
    let some = || (0..20).map(|n| (n % 3 > 0).then_some(n));
    let arrays: [ArrayRef; 8] = [
        Arc::new(some().map(|n| n.map(|n| n % 2 == 0)).collect::<BooleanArray>()),
        Arc::new(some().collect::<Int32Array>()),
        Arc::new(some().collect::<Date32Array>()),
        Arc::new(some().map(|n| n.map(i64::from)).collect::<Int64Array>()),
        Arc::new(some().map(|n| n.map(f64::from)).collect::<Float64Array>()),
        Arc::new(some().map(|n| n.map(|n| "é".repeat(n as usize))).collect::<StringArray>()),
        Arc::new(some().map(|n| n.map(i32::to_le_bytes)).collect::<BinaryArray>()),
        // Too wide for one call.
        Arc::new(StringArray::from_iter_values((0..20).map(|n| n.to_string().repeat(20_000)))),
    ];
    for array in
        arrays.iter().flat_map(|array| [array.clone(), array.slice(5, 11), array.slice(1, 2), array.slice(0, 0)])
    {
        assert_eq!(&call(ECHO, &array, array.data_type()).unwrap(), &array);
    }
}

#[test]
fn a_module_sees_nothing_under_a_null_or_around_a_slice() {
    let forget_nulls = format!("(i32.store (i32.const 1040) (i32.const 0)) {ECHO}");
    let nulls = Some(NullBuffer::from(vec![true, false, true]));
    let (offsets, values, _) = StringArray::from(vec!["before", "hidden", "shown"]).into_parts();
    let text: ArrayRef = Arc::new(StringArray::new(offsets, values, nulls.clone()).slice(1, 2));
    assert_eq!(*call(&forget_nulls, &text, &DataType::Utf8).unwrap(), StringArray::from(vec!["", "shown"]));
    let numbers: ArrayRef = Arc::new(Int64Array::new(vec![1, 2, 3].into(), nulls));
    assert_eq!(*call(&forget_nulls, &numbers, &DataType::Int64).unwrap(), Int64Array::from(vec![1, 0, 3]));
}

#[test]
fn each_misbehaviour_is_an_error_that_names_it() {
    let text: ArrayRef = Arc::new(StringArray::from(vec!["raw", "values"]));
    let set = |address: &str, value: i32| format!("(i32.store {address} (i32.const {value})) {ECHO}");
    let faults = [
        ("unreachable".to_owned(), "a panic or a fault"),
        ("(call $f (i32.const 0))".to_owned(), "stack"),
        ("(loop (br 0)) i32.const 0".to_owned(), "took more than"),
        ("(loop (drop (memory.grow (i32.const 1))) (br 0)) i32.const 0".to_owned(), "1 MiB of memory"),
        ("i32.const 0".to_owned(), "other arguments"),
        ("i32.const -4".to_owned(), "invalid Arrow"),
        (set("(i32.const 1032)", 3), "another type"),
        (set("(i32.const 1036)", 1), "another number of rows"),
        (set("(i32.const 1040)", -1), "invalid Arrow"),
        (set("(i32.const 1048)", 262_140), "invalid Arrow"),
        (set("(i32.load (i32.const 1044))", -1), "invalid Arrow"),
        (set("offset=4 (i32.load (i32.const 1044))", 100), "invalid Arrow"),
        (set("(i32.load (i32.const 1048))", -1), "invalid Arrow"),
    ];
    for (body, expected) in faults {
        let error = call(&body, &text, &DataType::Utf8).unwrap_err();
        assert!(error.message.contains(expected), "{body}: {error}");
    }
}

#[test]
fn a_module_that_does_not_fit_the_interface_is_refused() {
    let changed = |old, new| wat::parse_str(module(ECHO).replacen(old, new, 1)).unwrap();
    let modules = [
        (b"SELECT 1".to_vec(), "not a WebAssembly module"),
        (b"\0asm\x01\0\0\0\xff".to_vec(), "not valid"),
        (vec![0; 17 << 20], "at most 16 MiB"),
        (changed("(module", "(module (import \"wasi\" \"fd_write\" (func))"), "imports \"fd_write\""),
        (changed("lw_call_f", "lw_call_g"), "It has [\"g\"]"),
        (changed("lw_buffer", "other"), "lacks an export"),
        (changed("i32.const 1)", "i32.const 2)"), "another version"),
        (changed("\"memory\") 4", "\"memory\") 400"), "1 MiB of memory"),
        (changed("i32.const 1024", "i32.const -8"), "outside its memory"),
        (changed("(memory", "(func $forever (loop (br 0))) (start $forever) (memory"), "took more than"),
    ];
    for (bytes, expected) in modules {
        let error = function(bytes, &DataType::Int32)
            .and_then(|function| function.call(&[Arc::new(Int32Array::from(vec![1]))], 1))
            .unwrap_err();
        assert!(error.message.contains(expected), "{expected}: {error}");
    }
}
