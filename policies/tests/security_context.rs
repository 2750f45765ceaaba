//! Whose privileges count inside views, functions and shares, and whose filters apply there.
#![allow(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

use std::sync::Arc;

use lakewarden_policies::*;

const TABLE: ObjectId = ObjectId(51);
const LOOKUP: ObjectId = ObjectId(52);
const FILTER: ObjectId = ObjectId(53);
/// Of the table's own owner.
const OWNERS_VIEW: ObjectId = ObjectId(54);
/// Of one who may only read the table.
const READERS_VIEW: ObjectId = ObjectId(55);
const READERS_FUNCTION: ObjectId = ObjectId(56);

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

/// `owner` owns a filtered table, which `reader` and `peer` may read. `guest` may use only the views and functions.
struct World(Arc<MemoryFacts>);

impl World {
    fn new() -> Self {
        let mut facts = MemoryFacts::default();
        let [owner, reader, peer, _] =
            ["owner", "reader", "peer", "guest"].map(|user| facts.add_principal(user, PrincipalKind::User).unwrap());
        let catalog = facts.add_object(METASTORE, "c", Details::catalog(), ADMINS).unwrap();
        let schema = facts.add_object(catalog, "s", Details::Schema, ADMINS).unwrap();
        for privilege in [Privilege::UseCatalog, Privilege::UseSchema] {
            facts.add_grant(catalog, ACCOUNT_USERS, Grant::allow(privilege));
        }
        let mut function = Function::default();
        (function.returns, function.body.text) = ("boolean".into(), "current_user() = 'owner'".into());

        for (id, text, owner, details) in [
            (TABLE, "t", owner, Details::Table(Table::default())),
            (LOOKUP, "lookup", owner, Details::Table(Table::default())),
            (FILTER, "filter", owner, Details::Function(function.clone())),
            (OWNERS_VIEW, "owners", owner, Details::View(View::default())),
            (READERS_VIEW, "readers", reader, Details::View(View::default())),
            (READERS_FUNCTION, "f", reader, Details::Function(function)),
        ] {
            let mut object = Object::new(id, Some(schema), name(text), owner, details);
            object.row_filter = (id == TABLE).then(|| Call { function: FILTER, arguments: vec![] });
            facts.put_object(object);
        }
        for (on, to) in [(TABLE, reader), (TABLE, peer), (OWNERS_VIEW, ACCOUNT_USERS), (READERS_VIEW, ACCOUNT_USERS)] {
            facts.add_grant(on, to, Grant::allow(Privilege::Select));
        }
        Self(facts.into())
    }

    fn decider(&self, who: &str) -> Arc<Decider> {
        Decider::new(self.0.clone(), &name(who), &name("default")).unwrap().into()
    }

    fn context(&self, who: &str) -> SecurityContext {
        SecurityContext::of_caller(self.decider(who), FullName::default())
    }

    fn object(&self, id: ObjectId) -> Securable {
        Securable::load(&*self.0, id).unwrap()
    }

    fn inside(&self, who: &str, id: ObjectId) -> SecurityContext {
        self.context(who).inside(&self.object(id)).unwrap()
    }

    /// Whose filters apply to a read of the table from there.
    fn restricted_as(&self, context: &SecurityContext, id: ObjectId) -> Result<Vec<String>> {
        let Reach { verdict, context, .. } = context.reach(&self.object(id))?;
        let grant = context.read_grant(&verdict, &self.object(id), &|_, _| false)?;
        assert_eq!(grant.restrictions().len(), context.restricted_as().len());
        Ok(context.restricted_as().iter().map(|each| each.principal().name.to_string()).collect())
    }
}

#[test]
fn a_denial_gives_no_grant() {
    let world = World::new();
    assert_eq!(world.restricted_as(&world.context("guest"), TABLE).unwrap_err().class, ErrorClass::PermissionDenied);
    assert_eq!(world.restricted_as(&world.context("reader"), TABLE).unwrap(), ["reader"]);
}

#[test]
fn a_verdict_on_one_table_opens_no_other() {
    let (world, hides_nothing): (_, HidesNothing) = (World::new(), &|_, _| false);
    let Reach { verdict, context, .. } = world.context("reader").reach(&world.object(TABLE)).unwrap();
    assert!(context.read_grant(&verdict, &world.object(LOOKUP), hides_nothing).is_err());
}

#[test]
fn a_view_reads_with_its_owners_privileges_and_the_callers_filters() {
    let world = World::new();
    let inside = world.inside("guest", OWNERS_VIEW);
    assert_eq!(world.restricted_as(&inside, TABLE).unwrap(), ["guest"]);
    assert!(inside.reach(&world.object(TABLE)).unwrap().is_beyond_caller);
    // The caller's own privileges do not count in there.
    assert!(world.restricted_as(&world.inside("owner", READERS_VIEW), LOOKUP).is_err());
}

#[test]
fn a_reader_passes_on_no_more_than_they_see_through_a_view_or_a_function() {
    let world = World::new();
    for body in [READERS_VIEW, READERS_FUNCTION] {
        assert_eq!(world.restricted_as(&world.inside("guest", body), TABLE).unwrap(), ["guest", "reader"]);
        // One who could read the table anyway is passed nothing.
        assert_eq!(world.restricted_as(&world.inside("peer", body), TABLE).unwrap(), ["peer"]);
    }
}

#[test]
fn a_share_is_restricted_as_its_owner_unless_that_owner_manages_the_table() {
    let world = World::new();
    let shared = |owner| world.context("guest").shared_by(world.decider(owner));
    assert_eq!(world.restricted_as(&shared("reader"), TABLE).unwrap(), ["guest", "reader"]);
    assert_eq!(world.restricted_as(&shared("owner"), TABLE).unwrap(), ["guest"]);
    let through_a_view = shared("reader").inside(&world.object(OWNERS_VIEW)).unwrap();
    assert_eq!(world.restricted_as(&through_a_view, TABLE).unwrap(), ["guest", "reader"]);
    assert!(through_a_view.require_may_ask_identity().is_err());
    shared("owner").inside(&world.object(OWNERS_VIEW)).unwrap().require_may_ask_identity().unwrap();
}

#[test]
fn a_filter_reads_lookups_as_its_owner_and_asks_about_the_one_whom_it_restricts() {
    let world = World::new();
    let inside = world.context("guest").inside_policy(&world.object(FILTER), TABLE, world.decider("reader")).unwrap();
    let mut asked = sql::Lexed::new("current_user()").unwrap().function_body().unwrap();
    inside.identity().fold_into(&mut asked).unwrap();
    assert!(asked.to_string().contains("'reader'"), "{asked}");
    assert_eq!(world.restricted_as(&inside, LOOKUP).unwrap(), ["guest", "owner"]);
    assert_eq!(world.restricted_as(&inside, TABLE).unwrap_err().class, ErrorClass::InvalidPolicy);
}

#[test]
fn a_body_cannot_hold_itself() {
    let world = World::new();
    let again = world.inside("guest", OWNERS_VIEW).inside(&world.object(OWNERS_VIEW));
    assert_eq!(again.err().unwrap().class, ErrorClass::InvalidQuery);
}
