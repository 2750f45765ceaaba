//! WebAssembly against the same Rust run natively.
//!
//! - `decision`: one request, JSON to JSON. `examples.json` is a snapshot of a home with all of `policies/examples` applied.
//! - `mask`: the example `token` over 10 million strings, from Arrow batches to Arrow batches.
#![allow(clippy::unwrap_used, reason = "a broken set-up should stop the run")]

use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, StringArray};
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use lakewarden_metastore::Contents;
use lakewarden_module::Guest;
use lakewarden_portable::{Bundle, Options};
use lakewarden_sandbox::{Limits, Sandbox};

const ROWS: usize = 10_000_000;
const BATCH_ROWS: usize = 8_192;

fn decision(criterion: &mut Criterion) {
    let all: Contents =
        lakewarden_policy_files::read_snapshot(&Path::new(env!("CARGO_MANIFEST_DIR")).join("examples.json")).unwrap();
    let module = lakewarden_compiler::compile(&all, &Options::default(), None).unwrap().module;
    println!("The module has {} bytes.", module.len());
    let native = Bundle::new(&all.principals, &all.members, &all.objects, &all.grants, &all.rules, Options::default())
        .unwrap()
        .load()
        .unwrap();
    let mut guest = Guest::new(&module).unwrap();
    let mut group = criterion.benchmark_group("decision");
    for (name, principal, table) in [
        ("masks", "sam", "clinic.care.patients"),
        ("filter", "rita", "saas.app.invoices"),
        ("plain", "bill", "saas.app.plans"),
    ] {
        let request = format!(
            r#"{{"principal": "{principal}", "action": "select", "resource": "{table}", "dialect": "duckdb"}}"#
        )
        .into_bytes();
        assert!(
            native.decide(&request).starts_with(br#"{"allow":true"#)
                && guest.decide(&request).unwrap() == native.decide(&request)
        );
        group.bench_function(format!("{name}/native"), |bench| bench.iter(|| native.decide(&request)));
        group.bench_function(format!("{name}/wasm"), |bench| bench.iter(|| guest.decide(&request).unwrap()));
    }
    group.finish();
}

fn example_functions() -> Vec<u8> {
    let (target, mut cargo) = (Path::new(env!("CARGO_TARGET_TMPDIR")), Command::new(env!("CARGO")));
    cargo
        .args([
            "build",
            "--release",
            "--package",
            "lakewarden-example-functions",
            "--target",
            "wasm32-unknown-unknown",
            "--target-dir",
        ])
        .arg(target);
    assert!(
        cargo.envs(std::env::var_os("LAKEWARDEN_WASM_RUSTC").map(|rustc| ("RUSTC", rustc))).status().unwrap().success()
    );
    std::fs::read(target.join("wasm32-unknown-unknown/release/lakewarden_example_functions.wasm")).unwrap()
}

fn mask(criterion: &mut Criterion) {
    let batch = |start: usize| {
        let rows = start..ROWS.min(start + BATCH_ROWS);
        let keys: ArrayRef = Arc::new(StringArray::new_repeated("a key of a usual length", rows.len()));
        [Arc::new(StringArray::from_iter_values(rows.map(|n| format!("user{n}@example.org")))) as ArrayRef, keys]
    };
    let batches: Vec<_> = (0..ROWS).step_by(BATCH_ROWS).map(batch).collect();
    let sandbox = Sandbox::new(Limits::default(), None).unwrap();
    let function =
        || sandbox.function("examples", || Ok(example_functions()), "token", &arrow_schema::DataType::Utf8).unwrap();
    let native = |[values, keys]: &[ArrayRef; 2]| -> StringArray {
        let rows = values.as_string::<i32>().iter().zip(keys.as_string::<i32>());
        rows.map(|(value, key)| Some(lakewarden_example_functions::token(value?, key?))).collect()
    };
    let first = batches.first().unwrap();
    assert_eq!(*function().call(first, BATCH_ROWS).unwrap(), native(first));

    let mut group = criterion.benchmark_group("mask");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    group.bench_function("native", |bench| {
        bench.iter(|| batches.iter().for_each(|batch| drop(std::hint::black_box(native(batch)))))
    });
    group.bench_function("wasm", |bench| {
        bench.iter(|| {
            let function = function();
            batches.iter().for_each(|batch @ [values, _]| {
                drop(std::hint::black_box(function.call(batch, values.len()).unwrap()))
            });
        })
    });
    group.finish();
}

criterion_group!(benches, decision, mask);
criterion_main!(benches);
