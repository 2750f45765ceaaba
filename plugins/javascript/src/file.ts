import { readFile, stat } from "node:fs/promises";
import type { Bytes, Reader } from "./sources.js";

// Two writes within one tick of a file system's clock can leave the same stamp. The coarsest tick is 2 seconds.
const TICK_MS = 2000;

export function fromFile(path: string): Reader {
  let last: { stamp: string; bytes: Bytes } | undefined;
  return async () => {
    const now = Date.now();
    const { dev, ino, size, mtimeMs, ctimeMs } = await stat(path);
    const stamp = [dev, ino, size, mtimeMs, ctimeMs].join();
    if (stamp === last?.stamp) return last.bytes;
    const bytes = await readFile(path);
    last = now - Math.max(mtimeMs, ctimeMs) > TICK_MS ? { stamp, bytes } : undefined;
    return bytes;
  };
}
