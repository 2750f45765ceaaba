import { type Decision, type DecisionRequest, denial, parse } from "./decision.js";
import { exchange, type Guest, instantiate } from "./guest.js";
import type { Bytes, Reader } from "./sources.js";

/** A policy module that follows its source. */
export interface Policy {
  /** Uses the module as it is now. A missing or faulty one gives a denial, not a rejection. */
  decide(request: DecisionRequest): Promise<Decision>;
}

interface Loaded {
  bytes: Bytes;
  module: Promise<WebAssembly.Module>;
  idle?: Guest | undefined;
}

export async function open(read: Reader): Promise<Policy> {
  let loaded: Loaded | undefined;
  let current: Promise<Loaded> | undefined;
  let queue: Promise<unknown> = Promise.resolve();
  let asked = 0;
  let covered = 0;

  async function reload(): Promise<Loaded> {
    const bytes = await read();
    if (!loaded || !areEqual(bytes, loaded.bytes)) loaded = { bytes, module: WebAssembly.compile(bytes) };
    loaded.bytes = bytes; // Even if equal: comparing an array with itself costs nothing.
    await loaded.module;
    return loaded;
  }

  async function answer(request: DecisionRequest, ticket: number): Promise<Decision> {
    // One look at the source serves all the requests that were made before it began.
    if (!current || ticket > covered) {
      covered = asked;
      current = reload();
    }
    const state = await current;
    const guest = state.idle ?? (await instantiate(await state.module));
    // An instance goes back only after a sound reply.
    state.idle = undefined;
    const text = JSON.stringify({ ...request, now: Math.floor(Date.now() / 1000) });
    const decision = parse(exchange(guest, new TextEncoder().encode(text)));
    state.idle = guest;
    return decision;
  }

  // This compiles ahead of the first decision, which will report any fault.
  await reload().catch(() => {});
  return {
    decide({ principal, action, resource, dialect, workspace }) {
      const ticket = ++asked;
      const decision = queue
        .then(() => answer({ principal, action, resource, dialect, workspace }, ticket))
        .catch(fault);
      queue = decision;
      return decision;
    },
  };
}

function fault(error: unknown): Decision {
  const what = error instanceof WebAssembly.RuntimeError ? "trapped" : "cannot be used";
  return denial([`the policy module ${what}: ${error instanceof Error ? error.message : String(error)}`]);
}

function areEqual(left: Bytes, right: Bytes): boolean {
  if (left === right) return true;
  if (left.length !== right.length) return false;
  for (let index = 0; index < left.length; index++) {
    if (left[index] !== right[index]) return false;
  }
  return true;
}
