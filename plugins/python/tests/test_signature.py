import hashlib
from pathlib import Path
from typing import Any

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lakewarden import Policy, _policy
from servers import Mock
from stubs import allow, module

OURS, THEIRS = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
KEY, OTHER_KEY = (key.public_key().public_bytes_raw().hex() for key in (OURS, THEIRS))
MODULE = module(allow(["a"]))


def sign(wasm: bytes, key: Ed25519PrivateKey = OURS) -> bytes:
    signature = key.sign(b"lakewarden policy module 1:" + hashlib.sha256(wasm).digest())
    return wasm + bytes([0, 85, 20]) + b"lakewarden.signature" + signature


@pytest.mark.parametrize("key", [None, KEY, KEY.upper() + "\n", [OTHER_KEY, KEY]], ids=["none", "one", "line", "two"])
def test_a_signed_module_decides(path: Path, key: Any) -> None:
    path.write_bytes(sign(MODULE))
    assert Policy(path, key=key).decide("ann", "select", "t")


@pytest.mark.parametrize(
    "wasm",
    [b"", MODULE, sign(MODULE, THEIRS), sign(MODULE).replace(b"granted", b"Granted"), sign(MODULE) + b"\0\2\1x"],
    ids=["empty", "unsigned", "another key", "changed", "appended"],
)
def test_any_other_is_not_even_compiled(path: Path, wasm: bytes, monkeypatch: pytest.MonkeyPatch) -> None:
    path.write_bytes(sign(MODULE))
    policy = Policy(path, key=KEY)
    assert policy.decide("ann", "select", "t")
    monkeypatch.setattr(_policy, "compile_module", pytest.fail)
    path.write_bytes(wasm)
    for _ in range(2):
        decision = policy.decide("ann", "select", "t")
        assert not decision
        assert "signature" in decision.reasons[0]


def test_a_servers_module_is_checked_too(mock: Mock) -> None:
    mock.module = sign(MODULE)
    assert [mock.policy(key=key).decide("ann", "select", "t").allow for key in (KEY, OTHER_KEY)] == [True, False]


@pytest.mark.parametrize("key", ["", [], "private", KEY[2:], [KEY, ""], bytes.fromhex(KEY)], ids=range(6))
def test_a_bad_key_is_refused_without_being_quoted(path: Path, key: Any) -> None:
    with pytest.raises(ValueError, match="64 hex digits") as raised:
        Policy(path, key=key)
    assert "private" not in str(raised.value)
