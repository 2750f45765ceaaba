"""Loading, deciding and failing closed."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import wasmtime

from lakewarden import Decision, Policy, Source
from stubs import allow, echo, listing, module, source

GOOD = allow(["id", "Émail"], '"id" > 1', {"Émail": "'***'"})
BROKEN = {
    "empty": (b"", "not WebAssembly"),
    "text": (b"(module)", "not WebAssembly"),
    "truncated": (module(GOOD)[:-9], "not valid WebAssembly"),
    "import": (module(GOOD, head='(import "env" "f" (func))'), "has imports"),
    "version": (module(GOOD, version=2), "interface version 2"),
    "no memory": (module(GOOD).replace(b"memory", b"other_"), "does not export memory"),
    "no free": (module(GOOD).replace(b"lw_free", b"lw_else"), "does not export lw_free"),
    "signature": (wasmtime.wat2wasm('(module (func (export "lw_abi_version")))'), "does not export lw_abi_version"),
    "trap at start": (module(GOOD, head="(func $start unreachable) (start $start)"), "trapped"),
    "trap": (module(GOOD, before="unreachable"), "trapped"),
    "no room": (module(GOOD, alloc="(i32.const 0)"), "no room"),
    "request outside": (module(GOOD, alloc="(i32.const -200)"), "outside its memory"),
    "reply outside": (module(GOOD, result="(i64.const -1)"), "outside its memory"),
    "not json": (module(b"{"), "malformed"),
    "not utf-8": (module(json.dumps(GOOD).encode().replace(b"***", b"\xff")), "malformed"),
    "not an object": (module([]), "malformed"),
    "allow is 1": (module(GOOD | {"allow": 1}), "malformed"),
    "empty filter": (module(GOOD | {"row_filter": ""}), "malformed"),
    "filter is false": (module(GOOD | {"row_filter": False}), "malformed"),
    "null mask": (module(GOOD | {"masks": {"id": None}}), "malformed"),
    "stray mask": (module(GOOD | {"masks": {"ID": "0"}}), "malformed"),
    "repeated column": (module(allow(["id", "ID"])), "malformed"),
    "too few types": (module(GOOD | {"types": ["int"]}), "malformed"),
    "lookup with no source": (module(GOOD | {"lookups": ["a.b.c"]}), "malformed"),
    "source not asked for": (module(GOOD | {"sources": source("a.b.c", x="int")}), "malformed"),
    "query not asked for": (module(GOOD | {"query": "SELECT 1"}), "malformed"),
    "short table name": (module(listing("a.b")), "malformed"),
    **{f"no {key}": (module({k: v for k, v in GOOD.items() if k != key}), "malformed") for key in GOOD},
}


def ask(policy: Policy, principal: str = "ann") -> Decision:
    return policy.decide(principal, "select", "main.hr.staff")


def echoed(decision: Decision) -> object:
    return json.loads(decision.reasons[0].replace("'", '"'))


def test_reads_a_reply_and_ignores_new_fields(path: Path) -> None:
    path.write_bytes(module(GOOD | {"later": 1}))
    decision = ask(Policy(path))
    assert decision
    assert decision == Decision(True, ("granted",), '"id" > 1', {"Émail": "'***'"}, ("id", "Émail"))


def test_reads_the_fields_of_features(path: Path) -> None:
    more = {"types": ["int", ""], "lookups": ["a.b.c"], "sources": source("a.b.c", x="int"), "query": "SELECT 1"}
    path.write_bytes(module(listing("a.b.d") | GOOD | more))
    decision = Policy(path).decide("ann", "select", "t", features=["lookups"])
    assert (decision.types, decision.lookups, decision.query) == (("int", ""), ("a.b.c",), "SELECT 1")
    assert decision.sources == {"a.b.c": Source(("a", "b", "c"), ("x",), ("int",), "part of a.b.c")}
    assert decision.tables == {"a.b.d": ("a", "b", "d")}


@pytest.mark.parametrize("features", ["lookups", ["lookup"]])
def test_an_unknown_feature_is_refused(path: Path, features: list[str]) -> None:
    with pytest.raises(ValueError, match="features"):
        Policy(path).decide("ann", "select", "t", features=features)


def test_a_denial_is_false_and_holds_no_sql(path: Path) -> None:
    path.write_bytes(module(GOOD | {"allow": False, "reasons": ["no grant"]}))
    decision = ask(Policy(path))
    assert not decision
    assert decision == Decision(False, ("no grant",))


def test_sends_the_request_with_the_present_time(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    path.write_bytes(echo())
    policy, request = Policy(path), {"principal": "ann", "action": "select", "resource": "main.hr.staff"}
    monkeypatch.setattr(time, "time", lambda: 100.9)
    assert echoed(ask(policy)) == request | {"now": 100}
    monkeypatch.setattr(time, "time", lambda: 200.0)
    options = {"dialect": "spark", "workspace": "prod"}
    assert echoed(policy.decide(**request, **options)) == request | options | {"now": 200}


def test_keeps_its_instance_and_frees_both_buffers(path: Path) -> None:
    # Each call adds 1 to the reason, "0".
    reply = b'{"reasons":["0"],"allow":false}'
    path.write_bytes(
        module(reply, before="(i32.store8 (i32.const 29) (i32.add (i32.load8_u (i32.const 29)) (i32.const 1)))")
    )
    policy = Policy(path)
    assert [ask(policy).reasons for _ in range(3)] == [("1",), ("2",), ("3",)]


@pytest.mark.parametrize(("wasm", "reason"), BROKEN.values(), ids=BROKEN)
def test_a_broken_module_denies_until_it_is_replaced(path: Path, wasm: bytes, reason: str) -> None:
    policy = Policy(path)
    path.write_bytes(module(GOOD))
    assert ask(policy).allow
    path.write_bytes(wasm)
    for decision in ask(policy), ask(policy):
        assert decision == Decision(False, decision.reasons)
        assert reason in decision.reasons[0]
    path.write_bytes(module(GOOD))
    assert ask(policy).allow


def test_a_missing_file_denies(path: Path) -> None:
    policy = Policy(path)
    assert "cannot be read" in ask(policy).reasons[0]
    path.write_bytes(module(GOOD))
    assert ask(policy).allow
    path.unlink()
    assert not ask(policy).allow


def test_a_trap_leaves_a_fresh_instance(path: Path) -> None:
    # The trap leaves the request's buffer held, so the same instance would trap for ever.
    path.write_bytes(module(GOOD, before="(if (i32.gt_u (local.get $len) (i32.const 200)) (then unreachable))"))
    policy = Policy(path)
    assert [ask(policy, name).allow for name in ("ann", "x" * 200, "ann")] == [True, False, True]


def test_an_endless_loop_denies(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("lakewarden._guest.FUEL", 10_000)
    path.write_bytes(module(GOOD, before="(loop $again (br $again))"))
    assert "fuel" in ask(Policy(path)).reasons[0]


def test_sees_a_rewrite_that_leaves_the_same_stamp(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    path.write_bytes(module(allow(["a"])))
    policy, stat = Policy(path), path.stat()
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda _: stat)
        patch.setattr(time, "time_ns", lambda: stat.st_ctime_ns)
        before = ask(policy)
        path.write_bytes(module(allow(["b"])))
        after = ask(policy)
    assert (before.columns, after.columns) == (("a",), ("b",))


def test_follows_a_link_between_old_files(path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(time, "time_ns", lambda: 2**62)
    monkeypatch.chdir(path.parent)
    policy = Policy(path.name)
    monkeypatch.chdir(path.parent.parent)
    for name in "ab":
        path.with_name(name).write_bytes(module(allow([name])))
        path.unlink(missing_ok=True)
        path.symlink_to(name)
        assert ask(policy).columns == ask(policy).columns == (name,)


def test_threads_get_their_own_replies(path: Path) -> None:
    path.write_bytes(echo())
    policy, names = Policy(path), [f"user{n}." for n in range(400)]
    with ThreadPoolExecutor(8) as pool:
        decisions = list(pool.map(lambda name: ask(policy, name), names))
    assert all(name in decision.reasons[0] for name, decision in zip(names, decisions, strict=True))


def test_works_without_a_folder_for_the_compile_cache(path: Path) -> None:
    path.write_bytes(module(GOOD))
    script = "import sys, lakewarden; assert lakewarden.Policy(sys.argv[1]).decide('ann', 'select', 't')"
    environment = os.environ | {"XDG_CACHE_HOME": str(path), "HOME": str(path), "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True)
