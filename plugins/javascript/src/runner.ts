// Only ending its thread stops a loop in Wasm. All policies share one worker, since a program may load thousands.

import { type Call, type Outcome, run } from "./instances.js";
import { milliseconds } from "./time.js";

/** A worker, on any platform. */
export interface Thread {
  post(call: Call): void;
  /** Whether it keeps the program alive. */
  hold(isBusy: boolean): void;
  stop(): void;
}

export type Spawn = (onMessage: (outcome: Outcome) => void, onError: (reason: string) => void) => Thread;

/** Names one instance of a module, which is made on first use and lives until it is dropped or collected. */
export interface Instance {
  module: WebAssembly.Module;
  /** The module's length in bytes. */
  size: number;
}

const DEFAULT_SECONDS = 10;
const START_SECONDS = 30;
const GRACE_MS = 20;
const MAX_INSTANCES = 100;
const MAX_GARBAGE_BYTES = 64 * 2 ** 20;

let lastId = 0;

export class Runner {
  readonly #spawn: Spawn;
  #thread: Thread | undefined;
  /** Unset until the first try to start a worker. */
  #hasWorkers: boolean | undefined;
  #pending: { resolve(outcome: Outcome): void; reject(error: Error): void } | undefined;
  #queue: Promise<unknown> = Promise.resolve();
  readonly #ids = new WeakMap<Instance, number>();
  /** The sizes of the instances that the present worker has. */
  readonly #sent = new Map<number, number>();
  #garbage = 0;
  readonly #collected = new FinalizationRegistry<number>((id) => this.#forget(id));

  constructor(spawn: Spawn) {
    this.#spawn = spawn;
  }

  /** With no `seconds`, a platform that has no workers runs the module on this thread, without a limit. */
  async run(instance: Instance, request: Uint8Array, seconds: number | undefined): Promise<Outcome> {
    const call = { id: this.#idOf(instance), module: instance.module, request };
    if (seconds === Infinity) return run(call) as Promise<Outcome>;
    const outcome = this.#queue.then(() => this.#runWithin(call, instance.size, seconds));
    this.#queue = outcome.catch(() => {});
    return outcome;
  }

  drop(instance: Instance): void {
    const id = this.#ids.get(instance);
    this.#ids.delete(instance);
    this.#collected.unregister(instance);
    if (id) this.#forget(id);
  }

  #idOf(instance: Instance): number {
    const known = this.#ids.get(instance);
    if (known) return known;
    this.#ids.set(instance, ++lastId);
    this.#collected.register(instance, lastId, instance);
    return lastId;
  }

  #forget(id: number): void {
    this.#garbage += this.#sent.get(id) ?? 0;
    if (this.#sent.delete(id)) this.#thread?.post({ id });
    else void run({ id });
  }

  async #runWithin(call: Call, size: number, seconds: number | undefined): Promise<Outcome> {
    // Neither thread's collector sees what the other holds, so only ending the worker surely frees unused modules.
    if (this.#garbage > MAX_GARBAGE_BYTES || this.#sent.size > MAX_INSTANCES) this.#stop("its worker was replaced");
    const mayRunHere = () => seconds === undefined && this.#hasWorkers === false;
    if (!this.#thread && !mayRunHere()) {
      await this.#start().catch((error: Error) => {
        // If a worker ever ran, the module may be the loop that ended it.
        this.#hasWorkers ??= false;
        if (!mayRunHere()) throw new Error(`no worker can be started for it: ${error.message}`);
      });
    }
    if (!this.#thread) return run(call) as Promise<Outcome>;
    const module = this.#sent.has(call.id) ? undefined : call.module;
    this.#sent.set(call.id, size);
    return this.#await(() => this.#thread?.post({ ...call, module }), seconds ?? DEFAULT_SECONDS);
  }

  async #start(): Promise<void> {
    await this.#await(() => {
      // A worker that was stopped can still send a late answer, which belongs to no present request.
      const thread: Thread = this.#spawn(
        (outcome) => thread === this.#thread && this.#pending?.resolve(outcome),
        (reason) => thread === this.#thread && this.#stop(`its worker failed: ${reason}`),
      );
      this.#thread = thread;
    }, START_SECONDS);
    this.#hasWorkers = true;
  }

  async #await(send: () => void, seconds: number): Promise<Outcome> {
    const expire = () => this.#stop(`it was stopped after ${seconds} seconds`);
    // The second timer lets in an answer that came in time, while this thread was busy.
    let timer = setTimeout(() => {
      timer = setTimeout(expire, GRACE_MS);
    }, milliseconds(seconds));
    try {
      return await new Promise<Outcome>((resolve, reject) => {
        this.#pending = { resolve, reject };
        send();
        this.#thread?.hold(true);
      });
    } finally {
      clearTimeout(timer);
      this.#pending = undefined;
      this.#thread?.hold(false);
    }
  }

  #stop(reason: string): void {
    this.#thread?.stop();
    this.#thread = undefined;
    this.#sent.clear();
    this.#garbage = 0;
    this.#pending?.reject(new Error(reason));
  }
}
