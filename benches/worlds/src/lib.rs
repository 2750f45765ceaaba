//! Seeded metastores. At every size a table has the same columns, 10 grants, and two policies that may reach it.
//!
//! - Groups form a tree, four wide. A user is in 3 of them directly, and has one of 5 regions.
//! - Each catalog masks columns tagged `pii`, which a quarter of the tables have.
//! - Each schema has one of: a row filter by tag, a Cedar rule on rows, a Cedar rule on `select`, a Cedar rule on columns.
#![allow(clippy::unwrap_used, clippy::indexing_slicing, reason = "a broken set-up should stop the run")]

mod generate;
mod served;

use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_policies::*;
pub use served::Served;

/// The binary's. It serves both sides of each comparison that runs in one process.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Clone, Copy)]
pub struct Size {
    pub tables: usize,
    pub users: usize,
    pub groups: usize,
    pub grants: usize,
}

impl Size {
    pub const SMALL: Self = Self::of_grants(1_000);
    pub const LARGE: Self = Self::of_grants(1_000_000);

    pub const fn of_grants(grants: usize) -> Self {
        let users = if grants < 10_000 { 100 } else { grants / 100 };
        Self { tables: grants / 10, users, groups: users / 10, grants }
    }
}

/// Its ids begin above those that a new home uses.
#[derive(Default)]
pub struct World {
    pub principals: Vec<Principal>,
    /// A group, and a member of it.
    pub members: Vec<(PrincipalId, PrincipalId)>,
    pub objects: Vec<Arc<Object>>,
    pub grants: Vec<(ObjectId, PrincipalId, Grant)>,
    pub rules: Vec<Rule>,
    /// What the rules on `select` say: in this schema, tables tagged `restricted` are for this group alone.
    pub restricted: Vec<(FullName, Name)>,
}

#[derive(Clone)]
pub struct Request {
    pub principal: Name,
    pub table: FullName,
    pub allow: bool,
}

/// A world as the policy module holds it: its indexes, and each user's groups.
pub struct Prepared {
    pub facts: Arc<MemoryFacts>,
    pub deciders: HashMap<Name, Decider>,
}

/// SplitMix64.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((mixed ^ (mixed >> 31)) % bound as u64) as usize
    }
}

pub fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

impl World {
    pub fn users(&self) -> impl Iterator<Item = &Principal> {
        self.principals.iter().filter(|principal| !principal.is_group())
    }

    pub fn prepare(&self) -> Prepared {
        let mut facts = MemoryFacts::default();
        self.principals.iter().for_each(|principal| facts.put_principal(principal.clone()));
        self.members.iter().for_each(|(group, member)| facts.add_member(*group, *member));
        self.objects.iter().for_each(|object| facts.put_object(object.clone()));
        self.grants.iter().for_each(|(object, to, grant)| facts.add_grant(*object, *to, *grant));
        self.rules.iter().for_each(|rule| facts.add_rule(rule.clone()));
        let facts = Arc::new(facts);
        let decider =
            |user: &Principal| (user.name.clone(), Decider::new(facts.clone(), &user.name, &name("default")).unwrap());
        Prepared { deciders: self.users().map(decider).collect(), facts }
    }

    /// The small world, in which the request's table has this many tagged columns, all masked.
    pub fn with_wide_table(columns: usize) -> (Prepared, Request) {
        let mut world = Self::new(Size::SMALL);
        let prepared = world.prepare();
        let is_masked = |request: &Request| {
            prepared.decide(request).restrictions().masks.iter().any(|mask| mask.with.function.is_some())
        };
        let request = world.requests(&prepared, 100).into_iter().find(is_masked).unwrap();
        let id = prepared.decide(&request).verdict().object().id;
        let table = Arc::make_mut(world.objects.iter_mut().find(|object| object.id == id).unwrap());
        table.columns.truncate(2);
        table.columns.extend((0..columns).map(|number| {
            let mut column = Column::new(format!("column_{number}"), "string");
            column.tags.insert(name("pii"), format!("kind {}", number % 7));
            column
        }));
        let prepared = world.prepare();
        assert_eq!(prepared.decide(&request).restrictions().masks.len(), columns);
        (prepared, request)
    }

    /// Users and tables drawn evenly, and kept so that allowed and denied requests are equally many, in no order.
    pub fn requests(&self, prepared: &Prepared, count: usize) -> Vec<Request> {
        let (users, mut dice): (Vec<_>, _) = (self.users().collect(), Dice(7));
        let tables: Vec<_> = self.objects.iter().filter(|object| object.kind() == Kind::Table).collect();
        let mut request = || {
            let (allow, table) = (dice.below(2) == 0, tables[dice.below(tables.len())].id);
            let table = Securable::load(&*prepared.facts, table).unwrap();
            let fits = |user: &&Principal| {
                prepared.deciders[&user.name].check(Privilege::Select, &table).unwrap().is_allowed() == allow
            };
            let user = (0..500).map(|_| users[dice.below(users.len())]).find(fits)?;
            // Names are read anew, as they are from a statement.
            Some(Request {
                principal: name(user.name.as_str()),
                table: FullName::parse(&table.full_name().plain()).unwrap(),
                allow,
            })
        };
        std::iter::repeat_with(&mut request).flatten().take(count).collect()
    }
}

impl Prepared {
    /// From two names to the verdict, with its `USE` checks, and the filters and masks as SQL trees.
    pub fn decide(&self, request: &Request) -> Decision {
        let table = Securable::find(&*self.facts, Kind::Table, &request.table).unwrap().unwrap();
        self.deciders[&request.principal].decide(Privilege::Select, &table).unwrap()
    }
}
