//! `world export GRANTS FOLDER` writes a world and its requests as JSON, for other engines to decide on.
//! The other commands decide, for a measure of memory or instructions from outside:
//!
//! - `world walk GRANTS REQUESTS` after it has seen each request once.
//! - `world serve GRANTS REQUESTS` as a server does, after it has seen each request once.
//! - `world first GRANTS FOLDER` the exported requests, before Cedar has answered any. It prints the seconds for each.
//! - `world wide COLUMNS REQUESTS` on a table with that many masked columns.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a broken set-up should stop the run")]

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::time::Instant;

use lakewarden_policies::*;
use lakewarden_worlds::{Prepared, Request, Served, Size, World, name};
use serde_json::{Value, json};

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let world = |grants: &str| {
        let world = World::new(Size::of_grants(grants.parse().unwrap()));
        (world.prepare(), world)
    };
    match *arguments.iter().map(String::as_str).collect::<Vec<_>>() {
        ["export", grants, folder] => {
            let (prepared, world) = world(grants);
            export(&world, &prepared, Path::new(folder));
        }
        ["walk", grants, count] => {
            let (prepared, mut world) = world(grants);
            // The index has them now, and a loader would not keep its input.
            world.grants = Vec::new();
            let requests = world.requests(&prepared, count.parse().unwrap());
            requests.iter().for_each(|request| assert_eq!(prepared.decide(request).is_allowed(), request.allow));
            println!("{} of {} requests are allowed.", counted_walk(&prepared, &requests), requests.len());
        }
        ["serve", grants, count] => {
            let (served, requests) = World::new(Size::of_grants(grants.parse().unwrap())).serve(count.parse().unwrap());
            println!("{} filters and masks apply.", counted_walk_of_server(&served, &requests));
        }
        ["first", grants, folder] => {
            let ((prepared, _world), requests) = (world(grants), exported_requests(Path::new(folder)));
            let started = Instant::now();
            assert_eq!(counted_walk(&prepared, &requests), requests.iter().filter(|request| request.allow).count());
            println!("{}", started.elapsed().as_secs_f64() / requests.len() as f64);
        }
        ["wide", columns, count] => {
            let (prepared, request) = World::with_wide_table(columns.parse().unwrap());
            println!("{} requests are allowed.", counted_walk(&prepared, &vec![request; count.parse().unwrap()]));
        }
        _ => {
            eprintln!(
                "usage: world export|first GRANTS FOLDER | world walk|serve GRANTS REQUESTS | world wide COLUMNS REQUESTS"
            );
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

/// Callgrind counts only this function and the next, which it finds by their names.
#[inline(never)]
fn counted_walk(prepared: &Prepared, requests: &[Request]) -> usize {
    requests.iter().filter(|request| prepared.decide(request).is_allowed()).count()
}

#[inline(never)]
fn counted_walk_of_server(served: &Served, requests: &[Request]) -> usize {
    requests.iter().map(|request| served.authorize(request).restrictions()[0].iter().count()).sum()
}

fn exported_requests(folder: &Path) -> Vec<Request> {
    let requests: Vec<Value> = serde_json::from_slice(&std::fs::read(folder.join("requests.json")).unwrap()).unwrap();
    let request = |request: &Value| Request {
        principal: name(request["principal"].as_str().unwrap()),
        table: FullName::parse(request["table"].as_str().unwrap()).unwrap(),
        allow: request["allow"] == true,
    };
    requests.iter().map(request).collect()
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
