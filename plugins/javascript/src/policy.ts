import { type Decision, type DecisionRequest, denial } from "./decision.js";
import { describe } from "./instances.js";
import { parse } from "./reply.js";
import type { Instance, Runner } from "./runner.js";
import { parseKeys, verify } from "./signature.js";
import type { Bytes, Source } from "./sources.js";

/** A policy module that follows its source. */
export interface Policy {
  /** Uses the module as it is now. A missing or faulty one gives a denial, not a rejection. */
  decide(request: DecisionRequest): Promise<Decision>;
}

export interface Options {
  /** What `lakewarden policy key` prints, or several such keys. A module that none of them signed is never compiled. */
  key?: string | readonly string[];
  /**
   * A module that takes longer is stopped. The default is 10, or no limit where no worker can be started. If you give a
   * number, decisions are denied there instead. `Infinity` runs the module on the calling thread.
   */
  decisionTimeoutSeconds?: number | undefined;
}

export async function open(runner: Runner, { read, report }: Source, options: Options = {}): Promise<Policy> {
  if (typeof options === "string" || Array.isArray(options)) throw new TypeError("give a key as { key }");
  // Even an undefined key counts, so that an unset variable cannot turn the check off.
  const keys = "key" in Object(options) ? parseKeys(options.key) : undefined;
  const limit = options.decisionTimeoutSeconds;
  if (limit !== undefined && !(typeof limit === "number" && limit > 0)) {
    throw new RangeError("decisionTimeoutSeconds must be a number above 0");
  }
  let loaded: { bytes: Bytes; instance: Promise<Instance> } | undefined;
  let current: Promise<Instance> | undefined;
  let queue: Promise<unknown> = Promise.resolve();
  let asked = 0;
  let covered = 0;

  async function compile(bytes: Bytes): Promise<Instance> {
    if (keys) await verify(bytes, keys);
    return { module: await WebAssembly.compile(bytes), size: bytes.length };
  }

  async function reload(): Promise<Instance> {
    const bytes = await read();
    if (!loaded || !areEqual(bytes, loaded.bytes)) {
      await loaded?.instance.then((old) => runner.drop(old)).catch(() => {});
      loaded = { bytes, instance: compile(bytes) };
    }
    loaded.bytes = bytes; // Even if equal: comparing an array with itself costs nothing.
    return loaded.instance;
  }

  async function answer(request: DecisionRequest, ticket: number): Promise<Decision> {
    // One look at the source serves all the requests that were made before it began.
    if (!current || ticket > covered) {
      covered = asked;
      current = reload();
    }
    const instance = await current;
    const text = JSON.stringify({ ...request, now: now() });
    let decision: Decision | undefined;
    try {
      const outcome = await runner.run(instance, new TextEncoder().encode(text), limit);
      if ("fault" in outcome) return fault(outcome.fault);
      decision = parse(outcome.reply, request, instance.module);
      return decision;
    } finally {
      // An instance stays only after a sound reply.
      if (!decision) runner.drop(instance);
    }
  }

  // This compiles ahead of the first decision, which will report any fault.
  await reload().catch(() => {});
  return {
    async decide({ principal, action, resource, dialect, workspace, features }) {
      const request = { principal, action, resource, dialect, workspace, features: copy(features) };
      const ticket = ++asked;
      const answered = queue.then(() => answer(request, ticket)).catch((error) => fault(describe(error)));
      queue = answered;
      const decision = await answered;
      const objection = await report?.(request, decision, now());
      return objection && decision.allow ? denial([objection]) : decision;
    },
  };
}

const now = () => Math.floor(Date.now() / 1000);
const fault = (text: string) => denial([`the policy module ${text}`]);

/** The caller may change its list while the request waits. */
function copy<T>(list: readonly T[] | undefined): readonly T[] | undefined {
  return Array.isArray(list) ? [...list] : list;
}

function areEqual(left: Bytes, right: Bytes): boolean {
  if (left === right) return true;
  if (left.length !== right.length) return false;
  for (let index = 0; index < left.length; index++) {
    if (left[index] !== right[index]) return false;
  }
  return true;
}
