use std::collections::HashSet;

use lakewarden_policies::*;

use crate::{Dice, Size, World, name};

const REGIONS: [&str; 5] = ["EU", "US", "UK", "IN", "JP"];
const COLUMNS: [&str; 8] = ["id", "region", "name", "email", "amount", "status", "created", "note"];
const FIRST_ID: i64 = 1_000;

struct Builder {
    world: World,
    dice: Dice,
    groups: Vec<PrincipalId>,
    users: Vec<PrincipalId>,
    given: HashSet<(ObjectId, PrincipalId)>,
}

impl World {
    pub fn new(size: Size) -> Self {
        let mut builder =
            Builder { world: Self::default(), dice: Dice(2026), groups: vec![], users: vec![], given: HashSet::new() };
        builder.add_principals(size);
        let (schemas, mut tables) = ((size.tables / 100).max(4), Vec::new());
        let mut catalog = (METASTORE, [METASTORE; 2]);
        for number in 0..schemas {
            if number % 100 == 0 {
                catalog = builder.add_catalog(number / 100);
            }
            let schema = builder.add_schema(catalog, number);
            tables.extend((0..size.tables / schemas).map(|number| builder.add_table(schema, number)));
        }
        let mut tables = tables.iter().cycle();
        while builder.world.grants.len() < size.grants {
            let to = if builder.dice.below(3) == 0 { builder.user() } else { builder.group(usize::MAX) };
            let grant = match builder.dice.below(50) {
                0 => Grant::deny(Privilege::Select),
                1..35 => Grant::allow(Privilege::Select),
                _ => Grant::allow(Privilege::Modify),
            };
            builder.grant(*tables.next().unwrap(), to, grant);
        }
        builder.world
    }
}

impl Builder {
    fn user(&mut self) -> PrincipalId {
        self.users[self.dice.below(self.users.len())]
    }

    /// One of the first groups, which hold the others.
    fn group(&mut self, among: usize) -> PrincipalId {
        self.groups[self.dice.below(self.groups.len().min(among))]
    }

    fn grant(&mut self, on: ObjectId, to: PrincipalId, grant: Grant) {
        if self.given.insert((on, to)) {
            self.world.grants.push((on, to, grant));
        }
    }

    fn add_principals(&mut self, size: Size) {
        let id = |number: usize| PrincipalId(FIRST_ID + number as i64);
        for number in 0..size.groups {
            self.groups.push(id(number));
            self.world.principals.push(Principal::new(id(number), name(&format!("g{number}")), PrincipalKind::Group));
            self.world.members.extend((number >= 4).then(|| (id(number / 4 - 1), id(number))));
        }
        for number in 0..size.users {
            let mut user = Principal::new(id(size.groups + number), name(&format!("u{number}")), PrincipalKind::User);
            user.attributes.insert("region".into(), Attribute::Text(REGIONS[self.dice.below(5)].into()));
            let groups: std::collections::BTreeSet<_> = (0..3).map(|_| self.group(usize::MAX)).collect();
            self.world.members.extend(groups.into_iter().map(|group| (group, user.id)));
            self.users.push(user.id);
            self.world.principals.push(user);
        }
    }

    fn object(&self, parent: ObjectId, text: &str, details: Details) -> Object {
        let id = ObjectId(FIRST_ID + (self.world.principals.len() + self.world.objects.len()) as i64);
        Object::new(id, Some(parent), name(text), ADMINS, details)
    }

    fn add(&mut self, object: Object) -> ObjectId {
        let id = object.id;
        self.world.objects.push(object.into());
        id
    }

    /// With its mask and its filter function.
    fn add_catalog(&mut self, number: usize) -> (ObjectId, [ObjectId; 2]) {
        let mut catalog = self.object(METASTORE, &format!("c{number}"), Details::catalog());
        let mut policy =
            TagPolicy::new(name("mask_pii"), Call { function: ObjectId(catalog.id.0 + 2), arguments: vec![] });
        (policy.to, policy.except, policy.on_column) = (vec![ACCOUNT_USERS], vec![self.groups[9]], Some(name("value")));
        policy.matches.push(ColumnMatch { condition: TagCondition::Has(name("pii")), alias: name("value") });
        catalog.policies.push(policy);
        let catalog = self.add(catalog);
        self.grant(catalog, ACCOUNT_USERS, Grant::allow(Privilege::UseCatalog));
        let schema = self.add(self.object(catalog, "policies", Details::Schema));
        let bodies =
            [("hide", "string", "concat('***', right(v, 4))"), ("in_eu", "boolean", "is_member('g8') OR v = 'EU'")];
        let functions = bodies.map(|(text, returns, body)| {
            let mut function = Function::default();
            function.parameters.push(Parameter::new(name("v"), "string"));
            (function.returns, function.body.text) = (returns.into(), body.into());
            self.add(self.object(schema, text, Details::Function(function)))
        });
        (catalog, functions)
    }

    fn add_schema(&mut self, (catalog, [_, filter]): (ObjectId, [ObjectId; 2]), number: usize) -> ObjectId {
        let (mut schema, full) =
            (self.object(catalog, &format!("s{number}"), Details::Schema), format!("c{}.s{number}", number / 100));
        let group = format!("g{}", 4 + self.dice.below(self.groups.len() - 4));
        let (action, condition) = match number % 4 {
            0 => {
                let mut policy = TagPolicy::new(
                    name("by_region"),
                    Call { function: filter, arguments: vec![Argument::Column(name("r"))] },
                );
                (policy.to, policy.when) =
                    (vec![ACCOUNT_USERS], Some(TagCondition::HasValue(name("tier"), "gold".into())));
                policy.matches.push(ColumnMatch { condition: TagCondition::Has(name("geo")), alias: name("r") });
                schema.policies.push(policy);
                ("", "")
            }
            1 => (
                "read_row",
                "resource.hasTag(\"tier\") && !(principal has region && context.row has region && context.row.region == principal.region)",
            ),
            2 => ("select", "resource.hasTag(\"restricted\")"),
            _ => ("unmask", "resource.hasTag(\"money\")"),
        };
        if !action.is_empty() {
            let scope = format!("action == Action::\"{action}\", resource in Schema::\"{full}\"");
            let text = format!(
                "@id(\"r{number}\") forbid (principal, {scope}) when {{ {condition} }} unless {{ principal in Group::\"{group}\" }};"
            );
            self.world.rules.push(Rule::read_file(&text).0.remove(0).0);
        }
        self.world.restricted.extend((action == "select").then(|| (FullName::parse(&full).unwrap(), name(&group))));
        let schema = self.add(schema);
        for _ in 0..4 {
            let to = self.group(8);
            self.grant(schema, to, Grant::allow(Privilege::UseSchema));
        }
        schema
    }

    fn add_table(&mut self, schema: ObjectId, number: usize) -> ObjectId {
        let mut table = self.object(schema, &format!("t{number}"), Details::Table(Table::default()));
        table.owner = self.user();
        table.columns = COLUMNS.map(|column| Column::new(column, "string")).into();
        let mut tag = |tags: &mut Tags, one_in, key, value: &str| {
            tags.extend((self.dice.below(one_in) == 0).then(|| (name(key), value.to_owned())))
        };
        tag(&mut table.tags, 2, "tier", "gold");
        tag(&mut table.tags, 10, "restricted", "");
        tag(&mut table.columns[1].tags, 1, "geo", "");
        tag(&mut table.columns[3].tags, 4, "pii", "email");
        tag(&mut table.columns[4].tags, 4, "money", "");
        self.add(table)
    }
}
