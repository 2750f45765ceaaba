// Runs modules on the thread that it is on, which is a worker if there can be one.

import { exchange, type Guest, instantiate } from "./guest.js";

/** Without a request, it drops the instance. */
export interface Call {
  id: number;
  module?: WebAssembly.Module | undefined;
  request?: Uint8Array;
}

export type Outcome = { reply: Uint8Array } | { fault: string };

const guests = new Map<number, Guest>();

export async function run({ id, module, request }: Call): Promise<Outcome | undefined> {
  if (!request) return void guests.delete(id);
  try {
    const guest = guests.get(id) ?? (await instantiate(module as WebAssembly.Module));
    guests.set(id, guest);
    return { reply: exchange(guest, request) };
  } catch (error) {
    return { fault: describe(error) };
  }
}

/** The end of a sentence about the module. */
export function describe(error: unknown): string {
  const what = error instanceof WebAssembly.RuntimeError ? "trapped" : "cannot be used";
  return `${what}: ${error instanceof Error ? error.message : String(error)}`;
}

/** A worker's life. Its first message says that it has started. */
export function serve(port: Pick<MessagePort, "addEventListener" | "postMessage">): void {
  port.addEventListener("message", async ({ data }) => {
    const outcome = await run(data);
    if (outcome) port.postMessage(outcome);
  });
  port.postMessage(null);
}
