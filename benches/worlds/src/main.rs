//! `world export GRANTS FOLDER` writes a world and its requests as JSON, for other engines to decide on.
//! `world walk GRANTS REQUESTS` decides them, for a measure of memory or instructions from outside.
#![allow(clippy::unwrap_used, reason = "a broken set-up should stop the run")]

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use lakewarden_policies::*;
use lakewarden_worlds::{Prepared, Request, Size, World};
use serde_json::json;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [command, grants, last] = arguments.as_slice() else {
        eprintln!("usage: world export GRANTS FOLDER | world walk GRANTS REQUESTS");
        return ExitCode::from(2);
    };
    let world = World::new(Size::of_grants(grants.parse().unwrap()));
    let prepared = world.prepare();
    if command == "export" {
        export(&world, &prepared, Path::new(last));
    } else {
        let requests = world.requests(&prepared, last.parse().unwrap());
        requests.iter().for_each(|request| assert_eq!(prepared.decide(request).is_allowed(), request.allow));
        println!("{} of {} requests are allowed.", counted_walk(&prepared, &requests), requests.len());
    }
    ExitCode::SUCCESS
}

/// Callgrind counts only this function, which it finds by its name.
#[inline(never)]
fn counted_walk(prepared: &Prepared, requests: &[Request]) -> usize {
    requests.iter().filter(|request| prepared.decide(request).is_allowed()).count()
}

fn export(world: &World, prepared: &Prepared, folder: &Path) {
    let facts = &*prepared.facts;
    let principal = |id| facts.principal(id).unwrap().name.as_str().to_owned();
    let object = |id| Securable::load(facts, id).unwrap().full_name().plain();
    let mut member_of = BTreeMap::<_, Vec<_>>::new();
    world.principals.iter().for_each(|each| drop(member_of.insert(principal(each.id), vec![principal(ACCOUNT_USERS)])));
    world
        .members
        .iter()
        .for_each(|(group, member)| member_of.entry(principal(*member)).or_default().push(principal(*group)));
    let objects: BTreeMap<_, _> = world
        .objects
        .iter()
        .map(|each| (object(each.id), json!({"owner": principal(each.owner), "tags": each.tags})))
        .collect();
    let mut grants = BTreeMap::<_, BTreeMap<_, _>>::new();
    for (on, to, grant) in &world.grants {
        let prefix = if grant.effect == Effect::Deny { "deny " } else { "" };
        grants.entry(object(*on)).or_default().insert(principal(*to), format!("{prefix}{}", grant.privilege.action()));
    }
    let restricted: BTreeMap<_, _> = world.restricted.iter().map(|(schema, group)| (schema.plain(), group)).collect();
    let all = json!({"member_of": member_of, "objects": objects, "grants": grants, "restricted": restricted});
    let request = |request: Request| json!({"principal": request.principal, "table": request.table.plain(), "allow": request.allow});
    let requests: Vec<_> = world.requests(prepared, 2_000).into_iter().map(request).collect();
    std::fs::write(folder.join("world.json"), all.to_string()).unwrap();
    std::fs::write(folder.join("requests.json"), json!(requests).to_string()).unwrap();
}
