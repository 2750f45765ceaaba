use cedar_policy::{PolicySet, Schema, ValidationMode, Validator};

use super::*;
use crate::*;

fn schema() -> Schema {
    SCHEMA.parse().unwrap()
}

#[test]
fn every_generated_form_validates_against_the_schema() {
    let mut facts = MemoryFacts::default();
    let hostile = "x\"), permit(\\ *";
    let user = facts.add_principal(hostile, PrincipalKind::User).unwrap();
    let bindings = vec![WorkspaceBinding { workspace: DEFAULT_WORKSPACE, read_only: true }];
    let catalog =
        facts.add_object(METASTORE, hostile, Details::Catalog(Catalog { bindings, share: None }), user).unwrap();
    let parent = facts.add_object(catalog, "s", Details::Schema, user).unwrap();
    let table = facts.add_object(parent, "t", Details::Table(Table::default()), user).unwrap();
    let function = facts.add_object(parent, "f", Details::Function(Function::default()), user).unwrap();
    let [catalog, table] = [catalog, table].map(|id| Securable::load(&facts, id).unwrap());
    let (key, call) = (Name::new(hostile).unwrap(), Call { function, arguments: vec![] });
    let found = ColumnMatch { condition: TagCondition::HasValue(key.clone(), hostile.into()), alias: key.clone() };
    let mut policy = TagPolicy::new(key.clone(), call.clone());
    (policy.to, policy.except, policy.matches) = (vec![ACCOUNT_USERS], vec![user], vec![found.clone()]);
    policy.when = Some(TagCondition::Not(Box::new(TagCondition::Has(key.clone()))));

    let mut texts = vec![
        OWNER.to_owned(),
        OPEN_BY_DEFAULT.to_owned(),
        OWNER_ABOVE.to_owned(),
        bound(&facts, &catalog).unwrap(),
        read_only(&facts, &catalog).unwrap(),
        attached_filter(&facts, &table, &call).unwrap(),
        attached_mask(&facts, &table, &Column::new(hostile, "string"), &call).unwrap(),
        column_match(&catalog, &found),
        tag_policy(&facts, &catalog, &policy).unwrap(),
    ];
    policy.on_column = Some(key);
    texts.push(tag_policy(&facts, &catalog, &policy).unwrap());
    for privilege in Privilege::ALL.iter().copied().filter(|privilege| privilege.applies_to(Kind::Catalog)) {
        for given in [Grant::allow(privilege), Grant::deny(privilege)] {
            texts.push(grant(given, &catalog, &facts.principal(user).unwrap()));
        }
    }

    let set: PolicySet = texts.join("\n").parse().unwrap();
    assert_eq!(set.policies().count(), texts.len());
    let result = Validator::new(schema()).validate(&set, ValidationMode::Strict);
    assert!(result.validation_passed(), "{result}");
}

#[test]
fn the_schema_groups_actions_as_the_code_does() {
    let actions = schema().action_entities().unwrap();
    let uid = |action: &str| format!("Action::\"{action}\"").parse().unwrap();
    for privilege in Privilege::ALL.iter().filter(|privilege| **privilege != Privilege::AllPrivileges) {
        let action = uid(privilege.action());
        assert!(actions.get(&action).is_some(), "{privilege}");
        assert_eq!(
            actions.is_ancestor_of(&uid("all_privileges"), &action),
            Privilege::AllPrivileges.covers(*privilege)
        );
        assert_eq!(actions.is_ancestor_of(&uid("changes"), &action), privilege.changes_catalog());
    }
}

#[test]
fn groups_whose_names_share_a_digest_are_told_apart() {
    let named = |number: usize| Name::new(&format!("group {number}")).unwrap();
    let wanted = crate::identities::digest(&named(0));
    let mut alike = (0..).map(named).filter(|name| crate::identities::digest(name) == wanted);
    let [first, second, stranger] = std::array::from_fn(|_| alike.next().unwrap());
    let mut facts = MemoryFacts::default();
    let user = facts.add_principal("ann", PrincipalKind::User).unwrap();
    for group in [&first, &second] {
        let group = facts.add_principal(group.as_str(), PrincipalKind::Group).unwrap();
        facts.add_member(group, user);
    }
    let workspace = Securable::load(&facts, DEFAULT_WORKSPACE).unwrap();
    let subject = Subject::load(&facts, facts.principal(user).unwrap(), &workspace).unwrap();
    assert_eq!([&first, &second, &stranger].map(|name| subject.is_named(name)), [true, true, false]);
}

#[test]
fn every_kind_is_described_everywhere() {
    let schema = schema();
    let actions: Vec<_> = schema.actions().collect();
    for kind in Kind::ALL.iter().copied() {
        let is_own = |name: &cedar_policy::EntityTypeName| name.to_string() == kind.entity_type();
        let Some(entity) = schema.entity_types().find(|name| is_own(name)) else {
            panic!("Declare a {kind} in schema.cedarschema.")
        };
        if kind.parent() != Kind::Metastore {
            assert!(
                schema.ancestors(entity).unwrap().any(|above| above.to_string() == kind.parent().entity_type()),
                "{kind}"
            );
        }
        for privilege in Privilege::ALL.iter().filter(|privilege| privilege.is_asked_of(kind)) {
            let action = actions.iter().find(|action| action.id().unescaped() == privilege.action());
            let resources = action.and_then(|action| schema.resources_for_action(action));
            assert!(
                resources.is_some_and(|mut all| all.any(is_own)),
                "In schema.cedarschema, {privilege} must apply to a {kind}."
            );
        }
        if !kind.is_for_sharing() && ![Kind::Metastore, Kind::Workspace].contains(&kind) {
            for privilege in [kind.main_privilege(), Privilege::Manage, Privilege::AllPrivileges] {
                assert!(privilege.applies_to(kind), "In privilege.rs, {privilege} must apply to a {kind}.");
            }
        }
        let siblings = Kind::ALL.iter().filter(|other| other.namespace() == kind.namespace());
        assert!(
            siblings
                .into_iter()
                .all(|other| (other.entity_type(), other.parent()) == (kind.entity_type(), kind.parent()))
        );
        assert_eq!(Kind::ALL.iter().filter(|other| other.keyword() == kind.keyword()).count(), 1);
    }
}
