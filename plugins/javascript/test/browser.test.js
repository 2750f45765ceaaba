import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { after, test } from "node:test";
import { load } from "lakewarden";
import { chromium } from "playwright-core";
import { serve } from "./server.js";
import { allow, fragile, LONG_REQUEST, looping, REQUEST, signer, stub } from "./stubs.js";

const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, "chromium"));
const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
assert.ok(executablePath, "put chromium on PATH, or set CHROMIUM to a browser's path");
const browser = await chromium.launch({
  executablePath,
  args: [
    "--disable-gpu",
    "--disable-quic",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
  ],
});
after(() => browser.close());

/** Opens a page that has the package, unbundled, and loads `/policy.wasm` in it by URL or from its bytes. */
async function visit(t, wasm, { asBytes = false, options = {}, head = "" } = {}) {
  const dist = new URL("../dist/", import.meta.url);
  const files = new Map(readdirSync(dist).map((name) => [`/${name}`, readFileSync(new URL(name, dist))]));
  files.set("/index.html", `<!doctype html><title>Test</title>${head}`).set("/policy.wasm", wasm);
  const { origin, statuses } = await serve(t, files);
  const page = await browser.newPage();
  await page.goto(`${origin}/index.html`);
  const policy = await page.evaluateHandle(
    async ({ asBytes, options }) => {
      const { load } = await import("/browser.js");
      const policy = await load(asBytes ? await (await fetch("policy.wasm")).arrayBuffer() : "policy.wasm", options);
      history.pushState(null, "", "/another/view");
      return policy;
    },
    { asBytes, options },
  );
  return {
    files,
    statuses,
    decide: (request) => policy.evaluate((policy, request) => policy.decide(request), request),
  };
}

test("a page follows a relative URL", async (t) => {
  const { files, statuses, decide } = await visit(t, stub(allow(["a"])));
  assert.deepEqual((await decide(REQUEST)).columns, ["a"]);
  files.set("/policy.wasm", stub(allow(["b"])));
  assert.deepEqual((await decide(REQUEST)).columns, ["b"]);
  files.set("/policy.wasm", "<!doctype html>");
  assert.equal((await decide(REQUEST)).allow, false);
  files.delete("/policy.wasm");
  assert.match((await decide(REQUEST)).reasons[0], /404/);
  assert.deepEqual(statuses, [200, 304, 200, 200, 404]);
});

test("a page loads bytes, and gets over a trap", async (t) => {
  const { decide } = await visit(t, fragile(), { asBytes: true });
  assert.match((await decide({ ...REQUEST, principal: "x".repeat(200) })).reasons[0], /trapped/);
  assert.equal((await decide(REQUEST)).allow, true);
});

test("a page stops a module that loops", async (t) => {
  const { decide } = await visit(t, looping(), { options: { decisionTimeoutSeconds: 2 } });
  assert.match((await decide(LONG_REQUEST)).reasons[0], /stopped after 2 seconds/);
  assert.equal((await decide(REQUEST)).allow, true);
});

test("a page that forbids workers decides, unless it asks for a limit", async (t) => {
  const head = `<meta http-equiv="Content-Security-Policy" content="worker-src 'none'">`;
  assert.equal((await (await visit(t, looping(), { head })).decide(REQUEST)).allow, true);
  const { decide } = await visit(t, looping(), { head, options: { decisionTimeoutSeconds: 60 } });
  assert.match((await decide(REQUEST)).reasons[0], /no worker can be started/);
});

test("a page checks a signature", async (t) => {
  const { key, signed } = signer();
  const { files, decide } = await visit(t, signed(stub(allow(["a"]))), { options: { key } });
  assert.equal((await decide(REQUEST)).allow, true);
  files.set("/policy.wasm", signer().signed(stub(allow(["a"]))));
  assert.match((await decide(REQUEST)).reasons[0], /signature does not match/);
});

const example = process.env.EXAMPLE_MODULE;
test("a page decides as Node does with the README's module", {
  skip: !example && "./check sets EXAMPLE_MODULE",
}, async (t) => {
  const { decide } = await visit(t, readFileSync(example));
  const policy = await load(example);
  const allowed = [];
  for (const principal of ["ann", "nobody", "x".repeat(2 ** 20), "ann"]) {
    const request = { principal, action: "select", resource: "main.default.staff", dialect: "postgres" };
    const decision = await decide(request);
    assert.equal(JSON.stringify(decision), JSON.stringify(await policy.decide(request)));
    allowed.push(decision.allow);
  }
  assert.deepEqual(allowed, [true, false, false, true]);
});
