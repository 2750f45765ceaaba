//! The small and the large world as real homes, each with one real table that a filter and a mask reach.

use std::path::{Path, PathBuf};
use std::time::Instant;

use lakewarden_engine::Engine;
use lakewarden_metastore::Metastore;
use lakewarden_module::Guest;
use lakewarden_portable::{Bundle, Options};
use lakewarden_worlds::{Size, World};
use serde_json::{Value, json};

use crate::{median, timed};

const TABLE: &str = "
    CREATE TABLE c0.s0.facts AS SELECT id, if(id % 2 = 0, 'EU', 'US') AS region, concat(id, '@example.org') AS email FROM range(1000);
    ALTER TABLE c0.s0.facts SET TAGS ('tier' = 'gold');
    ALTER TABLE c0.s0.facts ALTER COLUMN region SET TAGS ('geo' = '');
    ALTER TABLE c0.s0.facts ALTER COLUMN email SET TAGS ('pii' = 'email');
    GRANT USE SCHEMA ON SCHEMA c0.s0 TO `account users`;
    GRANT SELECT ON c0.s0.facts TO u0";
const QUERY: &str = "SELECT * FROM c0.s0.facts WHERE id = 2";
const USERS: usize = 99;
const REQUESTS: usize = 50_000;
const ROUNDS: usize = 5;

fn metastore(home: &Path) -> Metastore {
    Metastore::open(&home.join("metastore.db")).unwrap()
}

async fn home(folder: &Path, name: &str, size: Size) -> PathBuf {
    let home = folder.join(name);
    if !home.exists() {
        let (engine, world) = (Engine::open(&home).unwrap(), World::new(size));
        world.store_in(&metastore(&home));
        engine.session("admin", "default").unwrap().script(TABLE).await.unwrap();
    }
    home
}

/// One `GRANT` with the first query of the user who got it, and in the large home another's query before and after one.
pub(crate) async fn grant_and_query(folder: &Path) -> Value {
    let homes = [home(folder, "large", Size::LARGE).await, home(folder, "small", Size::SMALL).await];
    let (engines, mut times) = (
        homes.each_ref().map(|home| Engine::open(home).unwrap().with_metastore_in_memory().unwrap()),
        [vec![], vec![]],
    );
    for user in (1..=USERS).map(|number| format!("u{number}")) {
        for (engine, times) in engines.iter().zip(&mut times) {
            let [mut admin, mut reader] = ["admin", &user].map(|name| engine.session(name, "default").unwrap());
            let work = async {
                admin.script(&format!("GRANT SELECT ON c0.s0.facts TO {user}")).await.unwrap();
                assert_eq!(reader.script(QUERY).await.unwrap()[0].num_rows(), 1);
            };
            times.push(timed(work).await);
            admin.script(&format!("REVOKE SELECT ON c0.s0.facts FROM {user}")).await.unwrap();
        }
    }
    json!({"times": times.map(median), "beside": beside_grants(&engines[0]).await, "homes": homes, "query": QUERY})
}

/// The time of a query right after someone else's `GRANT`, and its usual time.
async fn beside_grants(engine: &Engine) -> [f64; 2] {
    let [mut admin, mut reader] = ["admin", "u0"].map(|name| engine.session(name, "default").unwrap());
    let mut times = [vec![], vec![]];
    for user in (1..=USERS).map(|number| format!("u{number}")) {
        admin.script(&format!("GRANT SELECT ON c0.s0.facts TO {user}")).await.unwrap();
        for times in &mut times {
            times.push(timed(async { assert_eq!(reader.script(QUERY).await.unwrap()[0].num_rows(), 1) }).await);
        }
        admin.script(&format!("REVOKE SELECT ON c0.s0.facts FROM {user}")).await.unwrap();
    }
    times.map(median)
}

/// A request from JSON to JSON, with its SQL, in Wasmtime and in this process.
pub(crate) async fn wasm_and_native(folder: &Path) -> Value {
    let world = World::new(Size::LARGE);
    let request = |request: lakewarden_worlds::Request| {
        let (principal, resource) = (request.principal, request.table.plain());
        json!({"principal": principal, "action": "select", "resource": resource, "dialect": "duckdb"})
            .to_string()
            .into_bytes()
    };
    let requests: Vec<_> = world.requests(&world.prepare(), REQUESTS).into_iter().map(request).collect();
    let all = metastore(&home(folder, "large", Size::LARGE).await).read().unwrap().contents().unwrap();
    let module = lakewarden_compiler::compile(&all, &Options::default(), None).unwrap().module;
    let native = Bundle::new(&all.principals, &all.members, &all.objects, &all.grants, &all.rules, Options::default())
        .unwrap()
        .load()
        .unwrap();
    let mut guest = Guest::new(&module).unwrap();
    let same = |request: &Vec<u8>| {
        Some(native.decide(request)).filter(|reply| *reply == guest.decide(request).unwrap()).unwrap()
    };
    let allowed = requests.iter().map(same).filter(|reply| reply.starts_with(br#"{"allow":true"#)).count();
    assert!((REQUESTS * 2 / 5..REQUESTS * 3 / 5).contains(&allowed), "{allowed} requests are allowed.");

    let each = |decide: &mut dyn FnMut(&[u8]) -> Vec<u8>| {
        let started = Instant::now();
        requests.iter().for_each(|request| drop(std::hint::black_box(decide(request))));
        started.elapsed().as_secs_f64() / REQUESTS as f64
    };
    let round = |_| (each(&mut |request| guest.decide(request).unwrap()), each(&mut |request| native.decide(request)));
    let (in_wasm, in_process) = (0..ROUNDS).map(round).unzip();
    json!({"times": [median(in_wasm), median(in_process)], "module_bytes": module.len()})
}
