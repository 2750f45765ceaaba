"""The code of Wasm functions, which a policy module carries in custom sections."""

import hashlib

_PREFIX = b"lakewarden.function."


def function_code(wasm: bytes) -> dict[str, bytes]:
    """Each function module by its SHA-256. `wasm` must have compiled, which shows that its sections are sound."""
    found, at = {}, 8
    while at < len(wasm):
        is_custom = wasm[at] == 0
        size, start = _number(wasm, at + 1)
        at = start + size
        if is_custom:
            length, start = _number(wasm, start)
            if wasm.startswith(_PREFIX, start, start + length):
                code = wasm[start + length : at]
                found[hashlib.sha256(code).hexdigest()] = code
    return found


def _number(wasm: bytes, at: int) -> tuple[int, int]:
    """An unsigned LEB128 number, and the position after it."""
    value = shift = 0
    while wasm[at] & 0x80:
        value, shift, at = value | (wasm[at] & 0x7F) << shift, shift + 7, at + 1
    return value | wasm[at] << shift, at + 1
