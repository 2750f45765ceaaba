// The module that `lakewarden serve` gives, kept for as long as the server vouches for it.

import type { Options } from "./policy.js";
import { type Post, reporter } from "./reports.js";
import { isSigned } from "./signature.js";
import type { Bytes, Reader, Source } from "./sources.js";
import { milliseconds, seconds } from "./time.js";

export interface ServerOptions extends Options {
  /** A bearer token whose principal has `READ POLICIES`. */
  token: string;
  /** A decision first asks the server for changes, if this long has passed. The default is 5. */
  intervalSeconds?: number | undefined;
  /** In an outage, the module serves until this long after it was last confirmed. The default is 60. */
  maxStalenessSeconds?: number | undefined;
  /** The longest wait for one answer. The default is 30. */
  timeoutSeconds?: number | undefined;
}

/** An answer that ends trust in the module at once, as an outage does not. */
class Refusal extends Error {}

export function fromServer(location: string | URL, options: ServerOptions): Source {
  const { intervalSeconds: interval = 5, maxStalenessSeconds: limit = 60, timeoutSeconds: timeout = 30 } = options;
  const url = httpUrl(location);
  const token = typeof options.token === "string" ? options.token.trim() : "";
  // fetch would quote a bad header in its error.
  if (!/^[\w.~+/=-]+$/.test(token)) throw new TypeError("token is empty, or has characters that no bearer token has");
  if (![interval, limit, timeout].every(Number.isFinite) || interval < 0 || interval > limit || timeout <= 0) {
    throw new RangeError(
      "the times must be finite, with 0 <= intervalSeconds <= maxStalenessSeconds and 0 < timeoutSeconds",
    );
  }
  let held: { tag: string | null; bytes: Bytes } | undefined;
  let fault: string | undefined;
  let reportOutage: { fault: string; until: number } | undefined;
  let confirmedAt = -Infinity;
  let dueAt = -Infinity;

  function send(to: string | URL, headers: Record<string, string>, more?: RequestInit): Promise<Response> {
    return fetch(to, {
      cache: "no-store",
      redirect: "manual",
      headers: { Authorization: `Bearer ${token}`, ...headers },
      signal: AbortSignal.timeout(milliseconds(timeout)),
      ...more,
    }).catch(unreachable);
  }

  async function download(): Promise<void> {
    const response = await send(url, held?.tag ? { "If-None-Match": held.tag } : {});
    const { status } = response;
    if (status === 200) {
      const bytes = new Uint8Array(await response.arrayBuffer().catch(unreachable));
      held = { tag: response.headers.get("ETag"), bytes };
      return;
    }
    await response.body?.cancel().catch(() => {});
    if (status !== 304 || !held?.tag) throw failure(status);
  }

  async function poll(): Promise<void> {
    const started = seconds();
    try {
      await download();
      [fault, confirmedAt, dueAt] = [undefined, started, started + interval];
    } catch (error) {
      // Forgotten, so that a later outage cannot bring it back.
      if (error instanceof Refusal) held = undefined;
      // From the end, or a server that hangs would hold up every decision.
      [fault, dueAt] = [(error as Error).message, seconds() + interval];
    }
  }

  const read: Reader = async () => {
    if (seconds() >= dueAt) await poll();
    if (!held) throw new Error(`its server ${fault}`);
    if (fault && seconds() - confirmedAt > limit) {
      throw new Error(`it was last confirmed over ${limit} seconds ago, and its server ${fault}`);
    }
    return held.bytes;
  };

  const post: Post = async (body) => {
    // A server that hangs must not hold up every decision.
    const known = fault ?? (reportOutage && seconds() < reportOutage.until ? reportOutage.fault : undefined);
    if (known) return { fault: known, isRefusal: false };
    try {
      const headers = { "Content-Type": "application/json" };
      const response = await send(new URL("decisions", url), headers, { method: "POST", body });
      // Read to its end, so that the connection serves again.
      await response.arrayBuffer().catch(() => {});
      // A server from before there were reports has no such route, and does not sign its modules either.
      const takesNone = response.status === 404 && held !== undefined && !isSigned(held.bytes);
      if (response.status !== 200 && !takesNone) throw failure(response.status);
      return undefined;
    } catch (error) {
      const [{ message }, isRefusal] = [error as Error, error instanceof Refusal];
      if (!isRefusal) reportOutage = { fault: message, until: seconds() + interval };
      return { fault: message, isRefusal };
    }
  };

  return { read, report: reporter(post) };
}

function failure(status: number): Error {
  if (status === 401 || status === 403) {
    return new Refusal(`refused the token with status ${status}: it must be valid, and have READ POLICIES`);
  }
  const isOutage = status === 408 || status === 429 || status >= 500;
  return new (isOutage ? Error : Refusal)(`answered with status ${status}`);
}

function httpUrl(location: string | URL): string {
  try {
    const { url } = new Request(location);
    if (/^https?:/.test(url)) return url;
  } catch {
    // Its message quotes the argument, which may be a misplaced token.
  }
  throw new TypeError("url must be an http:// or https:// URL, without a user or password");
}

/** Gives only the kind of failure. Its text could quote the reply, which can quote the token. */
function unreachable(error: Error): never {
  throw new Error(`is unreachable: ${(error.cause as { code?: string } | undefined)?.code ?? error.name}`);
}
