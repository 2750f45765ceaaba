import assert from "node:assert/strict";
import { test } from "node:test";
import { load } from "lakewarden";
import { allow, echo, echoed, REQUEST, stub, withSection } from "./stubs.js";

const ALL = ["lookups", "views", "functions"];
const SOURCE = { parts: ["main", "hr", "regions"], columns: ["user"], types: ["string"], fetch: "SELECT 1" };
const FUNCTION = { module: "0a1b", handler: "token", parameters: ["string"], returns: "string" };
const PLAIN = { ...allow(["id"]), types: ["int"], lookups: [], sources: {}, query: null, functions: {} };
const NEEDS = {
  lookups: { lookups: ["main.hr.regions"], sources: { "main.hr.regions": SOURCE } },
  views: { query: "SELECT 1 AS id", sources: { "main.hr.regions": SOURCE } },
  functions: { functions: { lw_0a1b: FUNCTION } },
};

async function decide(fields, request = { features: ALL }) {
  const module = withSection(stub({ ...PLAIN, ...fields }), "lakewarden.function.0a1b", Buffer.of(1, 2, 3));
  return (await load(module)).decide({ ...REQUEST, ...request });
}

test("sends the features as they were at the call", async () => {
  const features = ["lookups"];
  const decision = (await load(echo())).decide({ ...REQUEST, features });
  features.push("views");
  assert.deepEqual(echoed(await decision).features, ["lookups"]);
});

test("reads every field, and gives each function its code", async () => {
  assert.deepEqual(await decide({ ...NEEDS.lookups, ...NEEDS.views, ...NEEDS.functions }), {
    allow: true,
    reasons: ["granted"],
    rowFilter: null,
    masks: { __proto__: null },
    columns: ["id"],
    types: ["int"],
    lookups: ["main.hr.regions"],
    sources: { __proto__: null, "main.hr.regions": SOURCE },
    query: "SELECT 1 AS id",
    functions: { __proto__: null, lw_0a1b: { ...FUNCTION, code: Uint8Array.of(1, 2, 3) } },
  });
});

for (const [feature, fields] of Object.entries(NEEDS)) {
  test(`a reply that needs ${feature} is a denial unless the request names it`, async () => {
    assert.equal((await decide(fields, { features: [feature] })).allow, true);
    assert.match((await decide(fields, {})).reasons[0], /needs a feature/);
  });
}

test("lists tables", async () => {
  const tables = [{ name: "main.hr.staff", parts: ["main", "hr", "staff"] }];
  const request = { action: "list_tables", resource: "" };
  assert.deepEqual((await decide({ tables }, request)).tables, tables);
  assert.match((await decide({}, request)).reasons[0], /malformed/);
});

const MALFORMED = {
  "too few types": { types: [] },
  "a lookup with no source": { lookups: ["constructor"] },
  "a source with no fetch": { sources: { t: { ...SOURCE, fetch: undefined } } },
  "a source with too few types": { sources: { t: { ...SOURCE, types: [] } } },
  "an empty query": { query: "" },
  "a function with no code": { functions: { f: { ...FUNCTION, module: "ffff" } } },
  "a function with no handler": { functions: { f: { ...FUNCTION, handler: null } } },
  "a table with two parts": { tables: [{ name: "a.b", parts: ["a", "b"] }] },
};
for (const [name, fields] of Object.entries(MALFORMED)) {
  test(`a malformed reply denies: ${name}`, async () => {
    assert.match((await decide(fields)).reasons[0], /malformed/);
  });
}
