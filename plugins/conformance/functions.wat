;; The Wasm functions of cases.py. A batch is always at 1024, so its first column is at 1032 and its second at 1052.
;; A column has its type at +0, its rows at +4, and the addresses of its validity, offsets and values at +8, +12 and +16.
(module
  (memory (export "memory") 16)
  (func (export "lw_function_abi_version") (result i32) (i32.const 1))
  (func (export "lw_buffer") (param i32) (result i32) (i32.const 1024))

  (func $item (param $buffer i32) (param $row i32) (result i32)
    (i32.load (i32.add (i32.load (local.get $buffer)) (i32.shl (local.get $row) (i32.const 2)))))

  ;; Gives its second argument, of any type.
  (func (export "lw_call_latter") (param i32) (result i32) (i32.const 1052))

  (func (export "lw_call_trap") (param i32) (result i32)
    (if (i32.load (i32.const 1024)) (then unreachable))
    (i32.const 1032))

  ;; (STRING, INT): moves each of the letters a to z along the alphabet, in place.
  (func (export "lw_call_rotate") (param i32) (result i32)
    (local $row i32) (local $at i32) (local $address i32) (local $letter i32)
    (block $done
      (loop $next
        (br_if $done (i32.eq (local.get $row) (i32.load (i32.const 1024))))
        (if (i32.eq (local.get $at) (call $item (i32.const 1044) (i32.add (local.get $row) (i32.const 1))))
          (then (local.set $row (i32.add (local.get $row) (i32.const 1))) (br $next)))
        (local.set $address (i32.add (i32.load (i32.const 1048)) (local.get $at)))
        (local.set $letter (i32.sub (i32.load8_u (local.get $address)) (i32.const 97)))
        (if (i32.lt_u (local.get $letter) (i32.const 26))
          (then
            (local.set $letter (i32.add (local.get $letter) (call $item (i32.const 1068) (local.get $row))))
            (i32.store8 (local.get $address) (i32.add (i32.rem_u (local.get $letter) (i32.const 26)) (i32.const 97)))))
        (local.set $at (i32.add (local.get $at) (i32.const 1)))
        (br $next)))
    (i32.const 1032))

  ;; Says whether its argument is not NULL, which it can do only if the engine passes NULL on. The result's values are the
  ;; argument's validity bits, or the ones at 64 if it has none.
  (func (export "lw_call_is_given") (param i32) (result i32)
    (memory.fill (i32.const 64) (i32.const 255) (i32.const 960))
    (i32.store (i32.const 8) (i32.const 1))
    (i32.store (i32.const 12) (i32.load (i32.const 1024)))
    (i32.store (i32.const 24) (select (i32.load (i32.const 1040)) (i32.const 64) (i32.load (i32.const 1040))))
    (i32.const 8)))
