//! Checks `decide` against a naive model of the privilege rules, on random metastores.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "helpers fail a test by panicking")]

use std::sync::Arc;

use lakewarden_policies::Privilege::*;
use lakewarden_policies::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Two users, three groups, `admins` and `account users`.
const PRINCIPALS: usize = 7;
const USERS: usize = 2;
const EVERYONE: usize = 6;

/// Each object's kind and parent. The first is the metastore.
const TREE: [(Kind, usize); 8] = [
    (Kind::Metastore, 0),
    (Kind::Catalog, 0),
    (Kind::Schema, 1),
    (Kind::Schema, 1),
    (Kind::Table, 2),
    (Kind::Table, 3),
    (Kind::Function, 2),
    (Kind::ExternalLocation, 0),
];

const GRANTED: [Privilege; 12] = [
    UseCatalog,
    UseSchema,
    Select,
    Modify,
    Execute,
    Manage,
    AllPrivileges,
    Browse,
    CreateTable,
    ExternalUseSchema,
    CreateCatalog,
    ReadFiles,
];

#[derive(Clone, Debug)]
struct World {
    /// A member and a group. The group's number is the higher, so there are no cycles.
    members: Vec<(usize, usize)>,
    owners: Vec<usize>,
    /// An object, a principal, a privilege, and whether it is denied.
    grants: Vec<(usize, usize, Privilege, bool)>,
    /// Whether the catalog is bound to the current workspace (or another), and read-only.
    binding: Option<(bool, bool)>,
}

fn world() -> impl Strategy<Value = World> {
    let members =
        vec((0..5_usize, USERS..EVERYONE), 0..6).prop_map(|pairs| pairs.into_iter().filter(|(a, b)| a < b).collect());
    let grants = vec((0..TREE.len(), 0..PRINCIPALS, select(&GRANTED[..]), prop::bool::weighted(0.15)), 0..60)
        .prop_map(|grants| grants.into_iter().filter(|grant| grant.2.applies_to(TREE[grant.0].0)).collect());
    let binding = prop::option::weighted(0.25, (prop::bool::weighted(0.8), any::<bool>()));
    (members, vec(0..PRINCIPALS, TREE.len()), grants, binding).prop_map(|(members, mut owners, grants, binding)| {
        owners[0] = 5;
        World { members, owners, grants, binding }
    })
}

fn path(object: usize) -> Vec<usize> {
    if object == 0 { vec![0] } else { [path(TREE[object].1), vec![object]].concat() }
}

impl World {
    fn is(&self, who: usize, principal: usize) -> bool {
        who == principal
            || principal == EVERYONE
            || self.members.iter().any(|&(member, group)| member == who && self.is(group, principal))
    }

    fn owns(&self, who: usize, object: usize) -> bool {
        self.is(who, self.owners[object])
    }

    fn holds(&self, who: usize, privilege: Privilege, object: usize) -> bool {
        let given = |denied: bool| {
            self.grants.iter().any(|&(on, to, granted, denies)| {
                let reaches = on == object || (on != 0 && path(object).contains(&on));
                let covers = granted == privilege
                    || (granted == AllPrivileges && ![Manage, ExternalUseSchema].contains(&privilege));
                denies == denied && reaches && covers && self.is(who, to)
            })
        };
        let writes = [Modify, CreateTable, Manage].contains(&privilege);
        let shut_out =
            path(object).contains(&1) && self.binding.is_some_and(|(here, read_only)| !here || (read_only && writes));
        let owner = self.owns(who, object);
        let by_ownership = (owner && privilege != ExternalUseSchema)
            || (privilege == Manage && path(object).iter().any(|&above| self.owns(who, above)));
        !shut_out && (owner || !given(true)) && (by_ownership || given(false))
    }

    /// The first missing privilege and its object, from the top down.
    fn missing(&self, who: usize, privilege: Privilege, object: usize) -> Option<(Privilege, usize)> {
        let mut needs = Vec::new();
        for step in path(object) {
            if privilege == Browse || (privilege == Manage && self.owns(who, step)) {
                break;
            }
            match TREE[step].0 {
                Kind::Catalog => needs.push((UseCatalog, step)),
                Kind::Schema => needs.push((UseSchema, step)),
                _ => {}
            }
        }
        needs.push((privilege, object));
        needs.extend((privilege == Modify).then_some((Select, object)));
        needs.into_iter().find(|&(privilege, object)| !self.holds(who, privilege, object))
    }

    fn facts(&self) -> (MemoryFacts, Vec<ObjectId>) {
        let mut facts = MemoryFacts::default();
        let kind = |n| if n < USERS { PrincipalKind::User } else { PrincipalKind::Group };
        let mut principals: Vec<_> = (0..5).map(|n| facts.add_principal(&format!("p{n}"), kind(n)).unwrap()).collect();
        principals.extend([ADMINS, ACCOUNT_USERS]);
        self.members.iter().for_each(|&(member, group)| facts.add_member(principals[group], principals[member]));
        let other = facts.add_object(METASTORE, "other", Details::Workspace, ADMINS).unwrap();
        let mut objects = vec![METASTORE];
        for (n, (kind, parent)) in TREE.into_iter().enumerate().skip(1) {
            let mut catalog = Catalog::default();
            let bound = |(here, read_only)| WorkspaceBinding {
                workspace: if here { DEFAULT_WORKSPACE } else { other },
                read_only,
            };
            catalog.bindings.extend(self.binding.map(bound));
            let details = match kind {
                Kind::Catalog => Details::Catalog(catalog),
                Kind::Schema => Details::Schema,
                Kind::Table => Details::Table(Table::default()),
                Kind::Function => Details::Function(Function::default()),
                _ => Details::ExternalLocation(ExternalLocation::default()),
            };
            objects.push(
                facts.add_object(objects[parent], &format!("o{n}"), details, principals[self.owners[n]]).unwrap(),
            );
        }
        for &(on, to, privilege, denied) in &self.grants {
            facts.add_grant(
                objects[on],
                principals[to],
                if denied { Grant::deny(privilege) } else { Grant::allow(privilege) },
            );
        }
        (facts, objects)
    }
}

fn asked_of(kind: Kind) -> &'static [Privilege] {
    match kind {
        Kind::Metastore => &[CreateCatalog, Manage],
        Kind::Catalog => &[UseCatalog, Browse, Manage],
        Kind::Schema => &[UseSchema, CreateTable, ExternalUseSchema, Manage],
        Kind::Table => &[Select, Modify, Manage],
        Kind::Function => &[Execute, Manage],
        _ => &[ReadFiles, Manage],
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, rng_seed: RngSeed::Fixed(2026), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn decide_agrees_with_the_model(world in world()) {
        let (facts, objects) = world.facts();
        let facts = Arc::new(facts);
        for who in 0..USERS {
            let decider = Decider::new(facts.clone(), &Name::new(&format!("p{who}")).unwrap(), &Name::new("default").unwrap()).unwrap();
            for (object, id) in objects.iter().enumerate() {
                for &privilege in asked_of(TREE[object].0) {
                    let decision = decider.decide(privilege, &Securable::load(&*facts, *id).unwrap()).unwrap();
                    let missing = decision.verdict().missing().map(|missing| (missing.privilege, missing.on.id));
                    let expected = world.missing(who, privilege, object).map(|(privilege, on)| (privilege, objects[on]));
                    prop_assert_eq!(missing, expected, "p{} asks {} on o{}", who, privilege, object);
                }
            }
        }
    }
}
