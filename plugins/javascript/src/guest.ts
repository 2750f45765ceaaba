// Version 1 of the Wasm interface: bytes in, bytes out.

const VERSION = 1;

/** One instance of a module. Drop it after any exception. */
export interface Guest {
  memory: WebAssembly.Memory;
  lw_abi_version(): number;
  lw_alloc(length: number): number;
  lw_free(start: number, length: number): void;
  lw_decide(start: number, length: number): bigint;
}

export async function instantiate(module: WebAssembly.Module): Promise<Guest> {
  if (WebAssembly.Module.imports(module).length > 0) {
    throw new Error("it has imports, and may have none");
  }
  const { exports } = await WebAssembly.instantiate(module);
  const requireFunction = (name: string, parameters: number) => {
    const found = exports[name];
    if (typeof found !== "function" || found.length !== parameters) throw new Error(`it does not export ${name}`);
    return found;
  };
  const version: unknown = requireFunction("lw_abi_version", 0)();
  if (version !== VERSION) {
    throw new Error(`it has interface version ${version}, and this adapter knows ${VERSION}`);
  }
  if (!(exports.memory instanceof WebAssembly.Memory)) throw new Error("it does not export memory");
  requireFunction("lw_alloc", 1);
  requireFunction("lw_free", 2);
  requireFunction("lw_decide", 2);
  return exports as unknown as Guest;
}

export function exchange(guest: Guest, request: Uint8Array): Uint8Array {
  const requestAt = guest.lw_alloc(request.length) >>> 0;
  if (requestAt === 0) throw new Error(`it has no room for a request of ${request.length} bytes`);
  view(guest, requestAt, request.length).set(request);
  const packed = BigInt.asUintN(64, guest.lw_decide(requestAt, request.length));
  const replyAt = Number(packed >> 32n);
  const reply = view(guest, replyAt, Number(packed & 0xffff_ffffn)).slice();
  guest.lw_free(requestAt, request.length);
  guest.lw_free(replyAt, reply.length);
  return reply;
}

/** Good until the next call into the module, which may grow the memory and so detach it. */
function view({ memory: { buffer } }: Guest, start: number, length: number): Uint8Array {
  if (start + length > buffer.byteLength) throw new Error("it gave a buffer outside its memory");
  return new Uint8Array(buffer, start, length);
}
