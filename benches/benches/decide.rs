//! One decision among 1,000 grants and among 100,000.
//!
//! - `memory`: a known principal asks about a table. `USE` on its catalog and schema is answered already.
//! - `first`: the first decision of a statement. It finds the principal's groups and asks all three questions.
//! - `sqlite`: as `first`, in a new snapshot of a metastore file.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a broken set-up should stop the run")]

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use lakewarden_metastore::Metastore;
use lakewarden_policies::*;

const GRANTS_PER_TABLE: usize = 10;
const GROUPS: usize = 200;

/// Tables with ten grants each, to groups. Ann is in three groups, and one of them may read `t0`.
fn fill(store: &Metastore, grants: usize) -> MemoryFacts {
    let (change, mut memory) = (store.write().unwrap(), MemoryFacts::default());
    let mut principal = |name: &str, kind| {
        let principal = change.create_principal(Name::new(name).unwrap(), kind).unwrap();
        memory.put_principal(principal.clone());
        principal.id
    };
    let ann = principal("ann", PrincipalKind::User);
    let groups: Vec<_> = (0..GROUPS).map(|n| principal(&format!("g{n}"), PrincipalKind::Group)).collect();
    for group in [groups[0], groups[50], groups[100]] {
        change.add_member(group, ann).unwrap();
        memory.add_member(group, ann);
    }
    let mut object = |parent, name: &str, details, grants: Vec<(PrincipalId, Privilege)>| {
        let object =
            Object::new(change.new_object_id().unwrap(), Some(parent), Name::new(name).unwrap(), ADMINS, details);
        change.put_object(&object).unwrap();
        for (to, privilege) in grants {
            change.add_grant(object.id, to, Grant::allow(privilege)).unwrap();
            memory.add_grant(object.id, to, Grant::allow(privilege));
        }
        memory.put_object(object.clone());
        object.id
    };
    let catalog = object(METASTORE, "c", Details::catalog(), vec![(ACCOUNT_USERS, Privilege::UseCatalog)]);
    let schema = object(catalog, "s", Details::Schema, vec![(ACCOUNT_USERS, Privilege::UseSchema)]);
    for table in 0..grants / GRANTS_PER_TABLE {
        let readers = (0..GRANTS_PER_TABLE).map(|n| (groups[(table + n) % GROUPS], Privilege::Select));
        object(schema, &format!("t{table}"), Details::Table(Table::default()), readers.collect());
    }
    change.commit().unwrap();
    memory
}

fn decide(criterion: &mut Criterion) {
    let (ann, workspace, name) =
        (Name::new("ann").unwrap(), Name::new("default").unwrap(), FullName::parse("c.s.t0").unwrap());
    let ask = |decider: &Decider, facts: &dyn Facts| {
        let table = Securable::find(facts, Kind::Table, &name).unwrap().unwrap();
        assert!(decider.decide(Privilege::Select, &table).unwrap().is_allowed());
    };
    let first = |facts: Arc<dyn Facts>| ask(&Decider::new(facts.clone(), &ann, &workspace).unwrap(), &*facts);
    let mut group = criterion.benchmark_group("decide");
    for grants in [1_000, 100_000] {
        let folder = tempfile::tempdir().unwrap();
        let store = Metastore::open(&folder.path().join("metastore.db")).unwrap();
        let memory = Arc::new(fill(&store, grants));
        let decider = Decider::new(memory.clone(), &ann, &workspace).unwrap();
        group.bench_function(BenchmarkId::new("memory", grants), |bench| bench.iter(|| ask(&decider, &*memory)));
        group.bench_function(BenchmarkId::new("first", grants), |bench| bench.iter(|| first(memory.clone())));
        group.bench_function(BenchmarkId::new("sqlite", grants), |bench| {
            bench.iter(|| first(Arc::new(store.read().unwrap())))
        });
    }
    group.finish();
}

criterion_group!(benches, decide);
criterion_main!(benches);
