// Where a module comes from, on every platform.

import type { Reporter } from "./reports.js";

export type Bytes = Uint8Array<ArrayBuffer>;

/** Gives the module as it is now, or throws. Calls never overlap. */
export type Reader = () => Promise<Bytes>;

export interface Source {
  read: Reader;
  report?: Reporter;
}

const TIMEOUT_MS = 60_000;

export function fromBytes(source: ArrayBuffer | Uint8Array): Reader {
  // A copy, since the caller may reuse its buffer.
  const bytes = new Uint8Array(source).slice();
  return async () => bytes;
}

export function fromUrl(url: string): Reader {
  let last: { tag: string; bytes: Bytes } | undefined;
  return async () => {
    // An HTTP cache could answer with a stale module, and Last-Modified misses a second change within a second.
    const response = await fetch(url, {
      cache: "no-store",
      headers: last ? { "If-None-Match": last.tag } : {},
      signal: AbortSignal.timeout(TIMEOUT_MS),
    });
    const bytes = new Uint8Array(await response.arrayBuffer());
    if (response.status === 304 && last) return last.bytes;
    if (response.status !== 200) throw new Error(`its server answered with status ${response.status}`);
    const tag = response.headers.get("ETag");
    last = tag ? { tag, bytes } : undefined;
    return bytes;
  };
}
