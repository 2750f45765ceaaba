// The Ed25519 signature that a module ends with.

import type { Bytes } from "./sources.js";

const encode = (text: string) => new TextEncoder().encode(text);

/** The start of a custom section: its id, its length, and its name with the name's length. */
const HEADER = Uint8Array.of(0, 85, 20, ...encode("lakewarden.signature"));
const SIGNATURE_BYTES = 64;
const SECTION_BYTES = HEADER.length + SIGNATURE_BYTES;
const PREFIX = encode("lakewarden policy module 1:");

export function parseKeys(key: unknown): Bytes[] {
  const keys: unknown[] = Array.isArray(key) ? [...key] : [key];
  if (keys.length === 0) throw new TypeError("key is an empty list");
  return keys.map((each) => {
    const text = typeof each === "string" ? each.trim() : "";
    // Not quoted, since it may be a private key.
    if (!/^[\da-f]{64}$/i.test(text)) {
      throw new TypeError("key must be the 64 hex digits that `lakewarden policy key` prints, or a list of such keys");
    }
    return Uint8Array.from(text.match(/../g) ?? [], (pair) => Number.parseInt(pair, 16));
  });
}

export function isSigned(module: Bytes): boolean {
  const start = module.length - SECTION_BYTES;
  return HEADER.every((byte, index) => module[start + index] === byte);
}

/** Throws unless one of the keys signed the module. */
export async function verify(module: Bytes, keys: Bytes[]): Promise<void> {
  if (!isSigned(module)) throw new Error("it is not signed");
  const subtle = globalThis.crypto?.subtle;
  if (!subtle) throw new Error("its signature cannot be checked without WebCrypto, which a page has only over HTTPS");
  const digest = await subtle.digest("SHA-256", module.subarray(0, -SECTION_BYTES));
  const message = Uint8Array.of(...PREFIX, ...new Uint8Array(digest));
  for (const raw of keys) {
    const key = await subtle.importKey("raw", raw, "Ed25519", false, ["verify"]);
    if (await subtle.verify("Ed25519", key, module.subarray(-SIGNATURE_BYTES), message)) return;
  }
  throw new Error("its signature does not match the key");
}
