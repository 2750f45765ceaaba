import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";
import { inspect } from "node:util";
import { loadFromServer } from "lakewarden";
import { DECISIONS, lakewarden, ROUTE } from "./lakewarden.js";
import { allow, stub } from "./stubs.js";

async function outcome(policy) {
  const { allow, reasons } = await policy.decide({
    principal: "ann",
    action: "select",
    resource: "main.default.staff",
  });
  return allow ? "allowed" : reasons.join("; ");
}

test("follows a real server, and fails closed", async (t) => {
  const { url, sql, stop } = await lakewarden(t);
  sql(`CREATE USER ann; CREATE USER app; CREATE TABLE staff (name STRING);
    GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; GRANT READ POLICIES ON METASTORE TO app`);
  const [admin, app] = ["admin", "app"].map((name) => JSON.parse(sql(`CREATE TOKEN FOR ${name}`))[0].token);
  let now = 0;
  t.mock.method(performance, "now", () => now * 1000);
  const requests = t.mock.method(globalThis, "fetch").mock;
  const follow = (token) => loadFromServer(url, { token, intervalSeconds: 10, timeoutSeconds: 300 });

  const kept = await follow(admin);
  sql("GRANT SELECT ON staff TO ann");
  assert.match(await outcome(kept), /SELECT/);
  now = 10;
  const revoked = await follow(app);
  assert.deepEqual([await outcome(kept), await outcome(revoked)], ["allowed", "allowed"]);
  now = 20;
  assert.equal(await outcome(kept), "allowed");
  sql("REVOKE READ POLICIES ON METASTORE FROM app");
  assert.match(await outcome(revoked), /refused the token with status 403/);
  assert.match(await outcome(await follow("lwt_unknown")), /refused the token with status 401/);
  const polls = requests.calls.filter((call) => call.arguments[0] === url);
  const statuses = await Promise.all(polls.map(async ({ result }) => (await result).status));
  assert.deepEqual(statuses, [200, 200, 200, 304, 403, 401]);

  await stop();
  now = 80;
  assert.equal(await outcome(kept), "allowed");
  assert.match(await outcome(revoked), /unreachable/);
  now = 81;
  assert.match(await outcome(kept), /last confirmed over 60 seconds ago, and its server is unreachable/);
  assert.ok(!inspect([kept, await outcome(kept)], { showHidden: true, depth: null }).includes(admin));
});

test("the token follows no redirect, and shows in no reason", async (t) => {
  const good = (response) => response.end(stub(allow(["a"])));
  const bare = (status) => (response) => response.writeHead(status, "secret", { Location: "/elsewhere" }).end("secret");
  const steps = [
    [good, /^allowed$/],
    [bare(503), /^allowed$/],
    [bare(307), /status 307$/],
    [bare(304), /status 304$/],
    [(response) => response.socket.end("Bearer secret\r\n"), /unreachable: \w+$/],
    [good, /^allowed$/],
  ];
  const paths = [];
  let reply = good;
  const server = createServer((request, response) => {
    paths.push(request.url);
    reply(response);
  });
  t.after(() => server.close().closeAllConnections());
  await once(server.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${server.address().port}${ROUTE}`;
  const policy = await loadFromServer(url, { token: "secret\n", intervalSeconds: 0 });
  for (const [next, expected] of steps) {
    reply = next;
    assert.match(await outcome(policy), expected);
  }
  assert.deepEqual(new Set(paths), new Set([ROUTE, DECISIONS]));

  for (const [location, wrong] of [
    [url, { token: "secret\nmore" }],
    [url, { intervalSeconds: 61 }],
    [url, { maxStalenessSeconds: Number.NaN }],
    ["secret", {}],
  ]) {
    await assert.rejects(
      loadFromServer(location, { token: "secret", ...wrong }),
      (error) => !/secret/.test(inspect(error)),
    );
  }
});
