//! Whole `SELECT` decisions, against stock Cedar in the same run.
//!
//! - `server/GRANTS`: 100,000 requests in turn, each from a session and a table's name to its `ReadGrant`, as in a server.
//! - `ours/GRANTS`: 200,000 requests in turn on the decision core alone, as in the policy module. Half are denied.
//! - `stock/POLICIES`: Cedar alone with one policy for each grant. `stock/1` is the floor.
//! - `groups/N`: a user in that many groups, on the large world's tables.
//! - `columns/N`: a table with that many tagged columns, all masked.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a broken set-up should stop the run")]

use std::cell::LazyCell;

use cedar_policy::{Authorizer, Context, Entities, PolicySet};
use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use lakewarden_policies::*;
use lakewarden_worlds::{Dice, Prepared, Request, Size, World, name};

const REQUESTS: usize = 200_000;

/// It has seen every request once, so Cedar has been asked about each shape.
fn warm(world: &World, count: usize) -> (Prepared, Vec<Request>) {
    let prepared = world.prepare();
    let requests = world.requests(&prepared, count);
    requests.iter().for_each(|request| assert_eq!(prepared.decide(request).is_allowed(), request.allow));
    (prepared, requests)
}

fn in_turn(criterion: &mut Criterion, id: &str, set_up: impl FnOnce() -> (Prepared, Vec<Request>)) {
    let (ready, mut turn) = (LazyCell::new(set_up), 0);
    criterion.bench_function(id, |bench| {
        let (prepared, requests) = &*ready;
        bench.iter(|| {
            turn = if turn + 1 < requests.len() { turn + 1 } else { 0 };
            prepared.decide(&requests[turn])
        });
    });
}

fn server(criterion: &mut Criterion) {
    for grants in [1_000, 1_000_000] {
        let (ready, mut turn) = (LazyCell::new(|| World::new(Size::of_grants(grants)).serve(REQUESTS / 2)), 0);
        criterion.bench_function(&format!("server/{grants}"), |bench| {
            let (served, requests) = &*ready;
            bench.iter(|| {
                turn = if turn + 1 < requests.len() { turn + 1 } else { 0 };
                served.authorize(&requests[turn])
            });
        });
    }
}

fn ours(criterion: &mut Criterion) {
    for grants in [1_000, 10_000, 100_000, 1_000_000] {
        in_turn(criterion, &format!("ours/{grants}"), || warm(&World::new(Size::of_grants(grants)), REQUESTS));
    }
}

fn groups(criterion: &mut Criterion) {
    for count in [5, 500] {
        in_turn(criterion, &format!("groups/{count}"), || {
            let mut world = World::new(Size::LARGE);
            let user = Principal::new(PrincipalId(999), name("joiner"), PrincipalKind::User);
            // The first groups hold the others, so these are all of the user's groups.
            world.members.extend(world.principals[..count].iter().map(|group| (group.id, user.id)).collect::<Vec<_>>());
            world.principals.push(user);
            let (prepared, mut dice) = (world.prepare(), Dice(7));
            let mut request = |allow| loop {
                let table =
                    Securable::load(&*prepared.facts, world.objects[dice.below(world.objects.len())].id).unwrap();
                let request = Request { principal: name("joiner"), table: table.full_name().clone(), allow };
                if table.kind() == Kind::Table && prepared.decide(&request).is_allowed() == allow {
                    return request;
                }
            };
            let requests = (0..2_000).map(|number| request(number % 2 == 0)).collect();
            (prepared, requests)
        });
    }
}

fn columns(criterion: &mut Criterion) {
    for count in [100, 1_000] {
        in_turn(criterion, &format!("columns/{count}"), || {
            let (prepared, request) = World::with_wide_table(count);
            (prepared, vec![request])
        });
    }
}

fn stock(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("stock");
    for count in [1, 1_000, 10_000, 100_000] {
        let policy = |number| {
            format!(
                r#"permit (principal == User::"u{number}", action == Action::"select", resource == Table::"t{number}");"#
            )
        };
        let policies = LazyCell::new(|| (0..count).map(policy).collect::<String>().parse::<PolicySet>().unwrap());
        let [principal, action, resource] =
            [r#"User::"u0""#, r#"Action::"select""#, r#"Table::"t0""#].map(|text| text.parse().unwrap());
        let request = cedar_policy::Request::new(principal, action, resource, Context::empty(), None).unwrap();
        let (authorizer, entities) = (Authorizer::new(), Entities::empty());
        if count > 1 {
            group.sample_size(10).sampling_mode(SamplingMode::Flat);
        }
        group.bench_function(count.to_string(), |bench| {
            assert_eq!(
                authorizer.is_authorized(&request, &policies, &entities).decision(),
                cedar_policy::Decision::Allow
            );
            bench.iter(|| authorizer.is_authorized(&request, &policies, &entities));
        });
    }
    group.finish();
}

criterion_group!(benches, stock, server, ours, groups, columns);
criterion_main!(benches);
