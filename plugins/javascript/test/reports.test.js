import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { test } from "node:test";
import { loadFromServer } from "lakewarden";
import { DECISIONS, ROUTE } from "./lakewarden.js";
import { allow, REQUEST, signer, stub } from "./stubs.js";

const { signed } = signer();

/** Follows a mock server, whose answers and clock the test sets in `state`. */
async function follow(t, module = signed(stub(allow(["a"])))) {
  const state = { now: 0, moduleStatus: 200, status: 200, tries: 0, batches: [] };
  const server = createServer(async (request, response) => {
    if (request.headers.authorization !== "Bearer secret") return response.writeHead(401).end();
    if (request.method === "GET") return response.writeHead(state.moduleStatus).end(module);
    if (request.url !== DECISIONS) return response.writeHead(400).end();
    const { decisions } = await json(request);
    state.tries++;
    if (state.status === 200) state.batches.push(decisions);
    response.writeHead(state.status, { Location: ROUTE }).end("secret");
  });
  t.after(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { now } = performance;
  performance.now = () => state.now * 1000;
  t.after(() => Object.assign(performance, { now }));
  const url = `http://127.0.0.1:${server.address().port}${ROUTE}?catalog=main`;
  const policy = await loadFromServer(url, { token: "secret" });
  const ask = async (principal) => (await policy.decide({ ...REQUEST, principal })).reasons[0];
  return { state, policy, ask, reported: () => state.batches.flat().map(({ principal }) => principal) };
}

const numbers = (length) => Array.from({ length }, (_, index) => `${index}`);

for (const [name, reply, allowed, restricted] of [
  ["a plain read", allow(["a"]), true, false],
  ["a filter", allow(["a"], "false"), true, true],
  ["a mask", allow(["a"], null, { a: "NULL" }), true, true],
  ["a view's query", { ...allow(["a"]), query: "SELECT 1 AS a" }, true, true],
  ["a denial", { allow: false, reasons: ["no"] }, false, false],
  ["a broken reply", null, false, false],
]) {
  test(`reports ${name} before it resolves`, async (t) => {
    const { state, policy } = await follow(t, stub(reply));
    t.mock.method(Date, "now", () => 100_900);
    const request = { ...REQUEST, dialect: "duckdb", workspace: "prod" };
    await policy.decide({ ...request, features: ["views"] });
    assert.deepEqual(state.batches, [[{ ...request, allow: allowed, restricted, time: 100 }]]);
  });
}

for (const status of [307, 400, 401, 403, 404]) {
  test(`a report that is refused with ${status} makes a denial`, async (t) => {
    const { state, ask, reported } = await follow(t);
    state.status = status;
    const reason = await ask("ann");
    assert.match(reason, new RegExp(`cannot be reported: the server .* status ${status}`));
    assert.doesNotMatch(reason, /secret/);
    state.status = 200;
    assert.equal(await ask("bob"), "granted");
    assert.deepEqual(reported(), ["bob"]);
  });
}

test("a denial keeps its reason if its report is refused", async (t) => {
  const { state, ask } = await follow(t, stub({ allow: false, reasons: ["no grant"] }));
  state.status = 403;
  assert.equal(await ask("ann"), "no grant");
});

test("an older server, which signs nothing and has no such route, is still followed", async (t) => {
  const { state, ask } = await follow(t, stub(allow(["a"])));
  state.status = 404;
  assert.equal(await ask("ann"), "granted");
  state.status = 403;
  assert.match(await ask("ann"), /cannot be reported/);
});

test("reports wait through an outage and a refusal, and are tried once in each interval", async (t) => {
  const { state, ask, reported } = await follow(t);
  state.status = 503;
  assert.deepEqual([await ask("1"), await ask("2"), state.tries], ["granted", "granted", 1]);
  Object.assign(state, { now: 5, moduleStatus: 503 });
  assert.deepEqual([await ask("3"), state.tries], ["granted", 1]);
  Object.assign(state, { now: 10, moduleStatus: 200, status: 403 });
  assert.match(await ask("refused"), /cannot be reported/);
  state.status = 200;
  assert.equal(await ask("4"), "granted");
  assert.deepEqual(reported(), ["1", "2", "3", "4"]);
});

test("a full queue makes denials, and loses no report of an allowed decision", async (t) => {
  const { state, ask, reported } = await follow(t);
  state.status = 503;
  const reasons = await Promise.all(numbers(10_002).map(ask));
  assert.deepEqual(new Set(reasons.slice(0, 10_000)), new Set(["granted"]));
  for (const reason of reasons.slice(10_000)) assert.match(reason, /10000 reports are waiting, .* status 503/);
  Object.assign(state, { now: 5, status: 200 });
  assert.equal(await ask("10000"), "granted");
  assert.deepEqual(reported(), numbers(10_001));
  assert.equal(Math.max(...state.batches.map((batch) => batch.length)), 1000);
});

test("a bad request gives a report that the server can read", async (t) => {
  const { ask, reported } = await follow(t);
  for (const principal of ["x".repeat(2 ** 20), "a\ud800", undefined, 1n]) await ask(principal);
  assert.deepEqual(reported(), ["x".repeat(2000), "a\ufffd", "", ""]);
});
