import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { extname } from "node:path";

const TYPES = { ".html": "text/html", ".js": "text/javascript", ".wasm": "application/wasm" };

/** Serves a Map of paths on loopback until the test ends. It invites caching, which the adapter must decline. */
export async function serve(test, files, { tags = true } = {}) {
  const statuses = [];
  const server = createServer((request, response) => {
    const body = files.get(request.url);
    const tag = `"${createHash("sha256")
      .update(body ?? "")
      .digest("hex")}"`;
    const status = body === undefined ? 404 : request.headers["if-none-match"] === tag ? 304 : 200;
    if (request.url.endsWith(".wasm")) statuses.push(status);
    response.writeHead(status, {
      "Content-Type": TYPES[extname(request.url)] ?? "text/plain",
      "Cache-Control": "max-age=3600",
      ...(tags && { ETag: tag }),
    });
    response.end(body);
  });
  const stop = () => server.close().closeAllConnections();
  test.after(stop);
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { origin: `http://127.0.0.1:${server.address().port}`, statuses, stop };
}
