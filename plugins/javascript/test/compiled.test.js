// Modules that the real binary makes.

import assert from "node:assert/strict";
import { join } from "node:path";
import { test } from "node:test";
import { load, loadFromServer } from "lakewarden";
import { lakewarden } from "./lakewarden.js";
import { signer } from "./stubs.js";

const WORLD = `CREATE USER ann; CREATE USER bob;
  CREATE TABLE regions (reader STRING, region STRING);
  CREATE FUNCTION own(place STRING)
    RETURN EXISTS (SELECT 1 FROM regions WHERE reader = current_user() AND region = place);
  CREATE TABLE staff (name STRING, region STRING) WITH ROW FILTER own ON (region);
  CREATE VIEW names AS SELECT name FROM staff;
  GRANT USE CATALOG, USE SCHEMA ON CATALOG main TO ann; GRANT SELECT ON staff TO ann; GRANT SELECT ON names TO ann`;
const STAFF = { principal: "ann", action: "select", resource: "main.default.staff", dialect: "duckdb" };

test("with the real binary", async (t) => {
  const { url, folder, run, sql } = await lakewarden(t);
  sql(WORLD);
  const [path, key] = [join(folder, "policy.wasm"), run("policy", "key")];
  run("policy", "compile", "--output", path);
  const policy = await load(path, { key });

  await t.test("a mapping table needs lookups", async () => {
    assert.equal((await policy.decide(STAFF)).allow, false);
    const { rowFilter, types, lookups, sources } = await policy.decide({ ...STAFF, features: ["lookups"] });
    assert.match(rowFilter, /"main\.default\.regions"/);
    assert.deepEqual([types, lookups], [["string", "string"], ["main.default.regions"]]);
    assert.deepEqual(sources["main.default.regions"].parts, ["main", "default", "regions"]);
  });

  await t.test("a view over a filter needs views", async () => {
    const request = { ...STAFF, resource: "main.default.names" };
    assert.equal((await policy.decide({ ...request, features: ["lookups"] })).allow, false);
    const { query, sources } = await policy.decide({ ...request, features: ["lookups", "views"] });
    assert.match(query, /"main\.default\.staff"/);
    assert.deepEqual(Object.keys(sources).sort(), ["main.default.regions", "main.default.staff"]);
  });

  await t.test("lists what a principal may read", async () => {
    const { tables } = await policy.decide({ principal: "ann", action: "list_tables", resource: "main" });
    assert.deepEqual(tables.map(({ name }) => name).sort(), ["main.default.names", "main.default.staff"]);
  });

  await t.test("another key refuses the module", async () => {
    const refused = await load(path, { key: signer().key });
    assert.match((await refused.decide(STAFF)).reasons[0], /signature does not match/);
  });

  await t.test("decisions on a server's signed slice reach its audit", async () => {
    const [{ token }] = JSON.parse(sql("CREATE TOKEN FOR admin"));
    const followed = await loadFromServer(`${url}?principal=ann`, { token, key, timeoutSeconds: 300 });
    const ask = async (more) => (await followed.decide({ ...STAFF, features: ["lookups"], ...more })).allow;
    const bad = [{ principal: "bob" }, { principal: "" }, { resource: "`" }, { dialect: "?" }, { workspace: "" }];
    const odd = [{ principal: "\0".repeat(5000) }, { action: "é".repeat(5000) }];
    const allowed = await Promise.all([...bad, ...odd, {}].map(ask));
    assert.deepEqual(allowed, [...Array(7).fill(false), true]);
    const audit = sql(`SELECT action_name, count(*) AS n FROM system.access.audit
      WHERE action_name LIKE 'adapter%' GROUP BY 1 ORDER BY 1`);
    assert.deepEqual(JSON.parse(audit), [
      { action_name: "adapterAllow", n: 1 },
      { action_name: "adapterDeny", n: 7 },
    ]);
  });
});
