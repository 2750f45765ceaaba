//! Cedar is asked once for each shape of request. Here pairs of requests differ in one thing that a policy reads, and
//! must get different answers from one process.
#![allow(clippy::unwrap_used, reason = "helpers fail a test by panicking")]

use std::sync::Arc;

use lakewarden_policies::*;

#[derive(Clone, Copy)]
struct Case {
    user: &'static str,
    group: &'static str,
    region: &'static str,
    workspace: &'static str,
    table: &'static str,
    owner: &'static str,
    schema_owner: &'static str,
    schema_tag: &'static str,
    column: &'static str,
    column_tag: &'static str,
    column_type: &'static str,
}

const BASE: Case = Case {
    user: "ann",
    group: "hr",
    region: "EU",
    workspace: "default",
    table: "t",
    owner: "hr",
    schema_owner: "hr",
    schema_tag: "gold",
    column: "ssn",
    column_tag: "ssn",
    column_type: "string",
};

fn name(text: &str) -> Name {
    Name::new(text).unwrap()
}

/// The decision as text, under a rule or under a tag policy that masks with a constant.
fn outcome(case: Case, rule: Option<&str>) -> String {
    let mut facts = MemoryFacts::default();
    let [hr, _] = ["hr", "it"].map(|group| facts.add_principal(group, PrincipalKind::Group).unwrap());
    let mut user = Principal::new(PrincipalId(9), name(case.user), PrincipalKind::User);
    user.attributes.insert("region".into(), Attribute::Text(case.region.into()));
    facts.put_principal(user);
    let [group, owner, schema_owner] =
        [case.group, case.owner, case.schema_owner].map(|text| facts.require_principal(&name(text)).unwrap().id);
    facts.add_member(group, PrincipalId(9));
    facts.add_object(METASTORE, "prod", Details::Workspace, ADMINS).unwrap();
    let catalog = facts.add_object(METASTORE, "c", Details::catalog(), ADMINS).unwrap();
    facts.add_grant(catalog, ACCOUNT_USERS, Grant::allow(Privilege::AllPrivileges));

    let mut function = Function::default();
    (function.parameters, function.body.text) = (vec![Parameter::new(name("v"), "string")], "'*'".into());
    let mut schema = Object::new(ObjectId(50), Some(catalog), name("s"), schema_owner, Details::Schema);
    schema.tags.insert(name("tier"), case.schema_tag.into());
    let mut policy = TagPolicy::new(name("p"), Call { function: ObjectId(51), arguments: vec![] });
    (policy.to, policy.except, policy.on_column) = (vec![ACCOUNT_USERS], vec![PrincipalId(hr.0 + 1)], Some(name("x")));
    policy.when = Some(TagCondition::HasValue(name("tier"), "gold".into()));
    policy.matches.push(ColumnMatch { condition: TagCondition::HasValue(name("pii"), "ssn".into()), alias: name("x") });
    schema.policies.extend(rule.is_none().then_some(policy));
    let mut table =
        Object::new(ObjectId(52), Some(schema.id), name(case.table), owner, Details::Table(Table::default()));
    let mut column = Column::new(case.column, case.column_type);
    column.tags.insert(name("pii"), case.column_tag.into());
    table.columns.push(column);
    for object in
        [Object::new(ObjectId(51), Some(schema.id), name("f"), ADMINS, Details::Function(function)), schema, table]
    {
        facts.put_object(object);
    }
    let (rules, flaws) = Rule::read_file(rule.unwrap_or_default());
    assert_eq!(flaws, []);
    rules.into_iter().for_each(|(rule, _)| facts.add_rule(rule));

    let table = Securable::load(&facts, ObjectId(52)).unwrap();
    let decider = Decider::new(Arc::new(facts), &name(case.user), &name(case.workspace)).unwrap();
    decider.decide(Privilege::Select, &table).map_or_else(
        |error| error.class.to_string(),
        |decision| {
            let filters: Vec<_> =
                decision.restrictions().filters.iter().map(|filter| filter.expression.to_string()).collect();
            format!("{} {filters:?} {}", decision.is_allowed(), decision.restrictions().masks.len())
        },
    )
}

#[test]
fn each_thing_that_a_rule_reads_reaches_its_answer() {
    let everywhere = ["select", "read_row", "unmask"].as_slice();
    let cases = [
        (everywhere, r#"principal == User::"ann""#, Case { user: "bob", ..BASE }),
        (everywhere, r#"principal in Group::"hr""#, Case { group: "it", ..BASE }),
        (everywhere, r#"principal has region && principal.region == "EU""#, Case { region: "US", ..BASE }),
        (everywhere, r#"context.workspace == Workspace::"default""#, Case { workspace: "prod", ..BASE }),
        (everywhere, r#"resource in Table::"c.s.t""#, Case { table: "u", ..BASE }),
        (&["select", "read_row"], "principal in resource.owner", Case { owner: "it", ..BASE }),
        (&["select", "read_row"], "principal in resource.owners_above", Case { schema_owner: "it", ..BASE }),
        (
            &["select"],
            r#"resource["\u{6f}wners_above"].contains(resource["\u{6f}wner"])"#,
            Case { schema_owner: "it", ..BASE },
        ),
        (
            &["select", "read_row"],
            r#"resource.hasTag("tier") && resource.getTag("tier") == "gold""#,
            Case { schema_tag: "tin", ..BASE },
        ),
        (
            &["unmask"],
            r#"resource.table.hasTag("tier") && resource.table.getTag("tier") == "gold""#,
            Case { schema_tag: "tin", ..BASE },
        ),
        (
            &["unmask"],
            r#"resource.hasTag("pii") && resource.getTag("pii") == "ssn""#,
            Case { column_tag: "no", ..BASE },
        ),
        (&["unmask"], r#"resource == Column::"c.s.t.ssn""#, Case { column: "id", ..BASE }),
        (&["read_row"], r#"context.row has ssn && context.row.ssn == "a""#, Case { column: "id", ..BASE }),
        (&["read_row"], r#"context.row has ssn && context.row.ssn == "a""#, Case { column_type: "int", ..BASE }),
    ];
    for (actions, condition, other) in cases {
        for action in actions {
            let rule = format!(
                r#"@id("r") forbid (principal, action == Action::"{action}", resource) when {{ {condition} }};"#
            );
            let [first, second, again] = [BASE, other, BASE].map(|case| outcome(case, Some(&rule)));
            assert!(first != second && first == again && first != "true [] 0", "{rule}: {first}, {second}");
        }
    }
}

#[test]
fn each_thing_that_a_tag_policy_reads_reaches_its_answer() {
    for other in [Case { group: "it", ..BASE }, Case { schema_tag: "tin", ..BASE }, Case { column_tag: "no", ..BASE }] {
        assert_eq!([BASE, other].map(|case| outcome(case, None)), ["true [] 1", "true [] 0"]);
    }
}

#[test]
fn a_changed_schema_reaches_names_that_were_looked_up_before() {
    let mut facts = MemoryFacts::default();
    let catalog = facts.add_object(METASTORE, "c", Details::catalog(), ADMINS).unwrap();
    let schema = facts.add_object(catalog, "s", Details::Schema, ADMINS).unwrap();
    facts.add_object(schema, "t", Details::Table(Table::default()), ADMINS).unwrap();
    let tags = |facts: &MemoryFacts| {
        Securable::find(facts, Kind::Table, &FullName::parse("c.s.t").unwrap()).unwrap().unwrap().effective_tags().len()
    };
    assert_eq!(tags(&facts), 0);
    let mut tagged = Arc::unwrap_or_clone(facts.object(schema).unwrap());
    tagged.tags.insert(name("tier"), "gold".into());
    facts.put_object(tagged);
    assert_eq!(tags(&facts), 1);
}

#[test]
fn a_rule_added_after_a_look_up_reaches_the_tables_of_its_schema() {
    let mut facts = MemoryFacts::default();
    let ann = facts.add_principal("ann", PrincipalKind::User).unwrap();
    let catalog = facts.add_object(METASTORE, "c", Details::catalog(), ADMINS).unwrap();
    let schema = facts.add_object(catalog, "s", Details::Schema, ADMINS).unwrap();
    facts.add_object(schema, "t", Details::Table(Table::default()), ADMINS).unwrap();
    facts.add_grant(catalog, ann, Grant::allow(Privilege::AllPrivileges));
    let may_select = |facts: &MemoryFacts| {
        let table = Securable::find(facts, Kind::Table, &FullName::parse("c.s.t").unwrap()).unwrap().unwrap();
        let decider = Decider::new(Arc::new(facts.clone()), &name("ann"), &name("default")).unwrap();
        decider.decide(Privilege::Select, &table).unwrap().is_allowed()
    };
    assert!(may_select(&facts));

    let text = r#"@id("closed") forbid (principal, action == Action::"select", resource in Schema::"c.s");"#;
    facts.add_rule(Rule::read_file(text).0.remove(0).0);
    assert!(!may_select(&facts));
}
