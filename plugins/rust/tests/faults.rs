//! Modules that misbehave, and files that change.

use lakewarden_module::{Policy, Request};

const ALLOW: &str = r#"{"allow": true, "reasons": [], "row_filter": null, "masks": {}, "columns": []}"#;

/// It traps on a request of more than 200 bytes, and from then on.
fn module(version: i32, reply: &str) -> Result<Vec<u8>, wat::Error> {
    wat::parse_str(format!(
        r#"(module (memory (export "memory") 1) (data (i32.const 16) {reply:?}) (global $spoiled (mut i32) (i32.const 0))
           (func (export "lw_abi_version") (result i32) i32.const {version})
           (func (export "lw_alloc") (param i32) (result i32) i32.const 1024)
           (func (export "lw_free") (param i32 i32))
           (func (export "lw_decide") (param i32 i32) (result i64)
             (global.set $spoiled (i32.or (global.get $spoiled) (i32.gt_u (local.get 1) (i32.const 200))))
             (if (global.get $spoiled) (then unreachable))
             i64.const {}))"#,
        (16 << 32) + reply.len()
    ))
}

#[test]
fn a_changed_file_is_loaded_and_every_fault_is_a_denial() {
    let folder = tempfile::tempdir().unwrap();
    let (path, next) = (folder.path().join("policy.wasm"), folder.path().join("next"));
    let (policy, request) = (Policy::new(&path), Request::new("ann", "select", "c.s.t"));
    let replace = |bytes: Vec<u8>| std::fs::write(&next, bytes).and_then(|()| std::fs::rename(&next, &path)).unwrap();
    let faults = [
        (module(2, ALLOW), "interface version 2"),
        (module(1, &ALLOW.replace("\"row_filter\": null,", "")), "row_filter"),
        (module(1, "allow"), "expected value"),
        (wat::parse_str(r#"(module (import "a" "b" (func)))"#), "import"),
        (Ok(b"text".to_vec()), "WebAssembly"),
    ];
    for (bytes, cause) in faults {
        replace(module(1, ALLOW).unwrap());
        assert!(policy.decide(&request).allow);
        replace(bytes.unwrap());
        let decision = policy.decide(&request);
        assert!(!decision.allow && decision.reasons.concat().contains(cause), "{decision:?}");
    }
    replace(module(1, ALLOW).unwrap());
    assert!(!policy.decide(&Request::new(&"a".repeat(200), "select", "c.s.t")).allow);
    assert!(policy.decide(&request).allow);
    std::fs::remove_file(&path).unwrap();
    assert!(!policy.decide(&request).allow);
}
