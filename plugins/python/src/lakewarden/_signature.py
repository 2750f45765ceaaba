"""The Ed25519 signature that ends a module."""

import contextlib
import hashlib
import re
from collections.abc import Iterable

from lakewarden._decision import Denied

_HEADER = b"\x00\x55\x14lakewarden.signature"
_SIGNATURE_BYTES = 64
_CONTEXT = b"lakewarden policy module 1:"


def public_keys(key: str | Iterable[str]) -> list[bytes]:
    texts = [key] if isinstance(key, str) else list(key)
    # Not quoted, since a private key is a likely mistake.
    if not texts or not all(isinstance(text, str) and re.fullmatch(r"\s*[0-9a-fA-F]{64}\s*", text) for text in texts):
        raise ValueError("key must be the 64 hex digits that `lakewarden policy key` prints, or a list of such keys")
    return [bytes.fromhex(text.strip()) for text in texts]


def verify(wasm: bytes, keys: Iterable[bytes]) -> None:
    # Here, so that only those who check signatures wait for the import.
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if not wasm.endswith(_HEADER, 0, -_SIGNATURE_BYTES):
        raise Denied("the policy module has no signature, and this adapter was given a key")
    message = _CONTEXT + hashlib.sha256(memoryview(wasm)[: -len(_HEADER) - _SIGNATURE_BYTES]).digest()
    for key in keys:
        with contextlib.suppress(InvalidSignature):
            return Ed25519PublicKey.from_public_bytes(key).verify(wasm[-_SIGNATURE_BYTES:], message)
    raise Denied("the policy module's signature does not match any key that this adapter was given")
