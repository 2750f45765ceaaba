//! One Cedar policy that matches every way of breaking an invariant in one schema.
//!
//! Its request is for a column. The forbids of the other requests that a read takes are restated for the column's table, and for the
//! schema, catalog and workspace in the context. Permits are left out, as if everything were granted.
//! A proof is sound as long as every fact here is true of every real request, and every forbid here would be evaluated for it.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy::{Effect as CedarEffect, Policy, PolicySet, Schema};
use lakewarden_metastore::Contents;
use lakewarden_policies::sql::{Identity, Lexed};
use lakewarden_policies::*;
use serde_json::{Value, json};

use super::Terms;
use super::exposure::Exposure;
use crate::access::AccessIndex;

pub(super) const ACTION: &str = "breach";
pub(super) const COLUMN: &str = "resource";
pub(super) const TABLE: &str = "resource.table";
pub(super) const SCHEMA: &str = "context.__schema";
pub(super) const CATALOG: &str = "context.__catalog";
pub(super) const WORKSPACE: &str = "context.workspace";

/// Each set of them is tried on the mask.
const MAX_GROUPS_OF_A_MASK: usize = 10;

/// Where a table could be. What is `None` does not exist yet.
pub(super) struct Site {
    pub(super) catalog: Option<Securable>,
    pub(super) schema: Option<Securable>,
}

#[derive(Default)]
pub(super) struct Formula {
    facts: Vec<String>,
    trusted: Vec<Securable>,
    /// Each holds where something hides the column's values.
    masks: Vec<Value>,
    /// Each holds where something denies a privilege that a direct read takes.
    denials: Vec<Value>,
    /// The principals that it names, and whether each is a group.
    pub(super) principals: BTreeMap<Name, bool>,
    pub(super) tag_keys: BTreeSet<Name>,
    /// The tables and columns that rules name.
    pub(super) named: BTreeSet<FullName>,
    /// The masks that can show someone a value.
    pub(super) doubtful: BTreeSet<FullName>,
}

/// What a search is for.
#[derive(Clone, Copy)]
pub(super) enum Question {
    /// Values that no mask hides. A view could pass them on.
    Unmasked,
    /// The same, where nothing denies a direct read.
    Readable,
    /// The same, by one who owns nothing there, which makes a plainer example.
    ReadableByGrant,
}

fn invalid(error: impl std::fmt::Display) -> Error {
    ErrorClass::InternalError.error(format_args!("Cedar refused a part of the proof: {error}"))
}

pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", text.escape_debug())
}

pub(super) fn is_principal(name: &Name, is_group: bool) -> String {
    format!("principal {}::{}", if is_group { "in Group" } else { "== User" }, quoted(name.as_str()))
}

fn expression(text: &str) -> Result<Value> {
    let policy =
        Policy::parse(None, format!("permit (principal, action, resource) when {{ {text} }};")).map_err(invalid)?;
    policy.to_json().map_err(invalid)?.pointer_mut("/conditions/0/body").map(Value::take).ok_or_else(|| invalid(text))
}

fn any(tests: impl Iterator<Item = String>) -> String {
    format!("({})", Vec::from_iter(tests.chain(["false".to_owned()])).join(" || "))
}

/// Puts other expressions in the place of `action` and `resource`.
fn restate(tree: &mut Value, action: &Value, resource: &Value) {
    match tree.get("Var").and_then(Value::as_str) {
        Some("action") => tree.clone_from(action),
        Some("resource") => tree.clone_from(resource),
        _ => match tree {
            Value::Array(parts) => parts.iter_mut().for_each(|part| restate(part, action, resource)),
            Value::Object(parts) => parts.values_mut().for_each(|part| restate(part, action, resource)),
            _ => {}
        },
    }
}

/// The expression that holds where a policy applies to this action on this resource.
fn condition(policy: &Policy, action: &str, resource: &str) -> Result<Value> {
    let (policy, mut parts) = (policy.to_json().map_err(invalid)?, Vec::new());
    let literal = |uid: &Value| json!({"Value": {"__entity": uid.get("__entity").unwrap_or(uid)}});
    for (variable, scope) in
        ["action", "principal", "resource"].into_iter().filter_map(|name| Some((name, policy.get(name)?)))
    {
        let left = json!({"Var": variable});
        parts.extend(scope.get("entity_type").map(|name| json!({"is": {"left": left, "entity_type": name}})));
        let listed = scope
            .get("entities")
            .and_then(Value::as_array)
            .map(|all| json!({"Set": Vec::from_iter(all.iter().map(literal))}));
        let right = scope.get("entity").or(scope.pointer("/in/entity")).map(literal).or(listed);
        let operator = if scope.get("op").is_some_and(|op| op == "==") { "==" } else { "in" };
        parts.extend(right.map(|right| json!({operator: {"left": left, "right": right}})));
    }
    for clause in policy.get("conditions").and_then(Value::as_array).into_iter().flatten() {
        let body = clause.get("body").ok_or_else(|| invalid(clause))?;
        parts.push(if clause.get("kind").is_some_and(|kind| kind == "when") {
            body.clone()
        } else {
            json!({"!": {"arg": body}})
        });
    }
    let mut all = parts.into_iter().reduce(and).unwrap_or(json!({"Value": true}));
    restate(&mut all, &expression(&format!("Action::{}", quoted(action)))?, &expression(resource)?);
    Ok(all)
}

fn and(left: Value, right: Value) -> Value {
    json!({"&&": {"left": left, "right": right}})
}

fn forbids_in(text: &str) -> Result<Vec<Policy>> {
    Ok(text
        .parse::<PolicySet>()
        .map_err(invalid)?
        .policies()
        .filter(|policy| policy.effect() == CedarEffect::Forbid)
        .cloned()
        .collect())
}

/// The types of the attributes that rules read. One that nobody has gets the first type with which they are valid.
pub(super) fn attribute_types(index: &AccessIndex, rules: &[Rule]) -> AttributeTypes {
    let mut types = AttributeTypes::new();
    for key in rules.iter().flat_map(|rule| &rule.attributes) {
        let samples = [
            Attribute::Text(String::new()),
            Attribute::Number(0),
            Attribute::Flag(true),
            Attribute::Texts(vec![]),
            Attribute::Numbers(vec![]),
        ];
        let fits = |sample: &Attribute| {
            let tried = index
                .attribute_types()
                .clone()
                .into_iter()
                .chain(types.clone())
                .chain([(key.clone(), sample.clone())])
                .collect();
            rules
                .iter()
                .filter(|rule| rule.attributes.contains(key))
                .all(|rule| rule.validate(&tried, None).is_ok_and(|flaws| flaws.is_empty()))
        };
        let sample = index.attribute_types().get(key).cloned().or_else(|| samples.into_iter().find(fits));
        types.entry(key.clone()).or_insert(sample.unwrap_or(Attribute::Text(String::new())));
    }
    types
}

pub(super) fn schema(attributes: &AttributeTypes) -> Result<Schema> {
    let context = "{ workspace: Workspace, \"__schema\": Schema, \"__catalog\": Catalog }";
    let action = format!("action {ACTION} appliesTo {{ principal: User, resource: Column, context: {context} }};");
    (cedar_schema(attributes)? + &action).parse().map_err(invalid)
}

impl Site {
    fn name(&self) -> &[Name] {
        self.schema.as_ref().or(self.catalog.as_ref()).map_or(&[], |scope| &scope.full_name().0)
    }

    fn scopes(&self) -> impl Iterator<Item = &Securable> {
        self.catalog.iter().chain(&self.schema)
    }

    /// Whether the name is above its tables, or that of a table or column in its schema.
    fn meets(&self, name: &FullName) -> bool {
        self.name().starts_with(&name.0) || self.schema.is_some() && name.0.starts_with(self.name())
    }
}

impl Formula {
    pub(super) fn new(terms: &Terms, site: &Site, index: &AccessIndex, staged: &Contents) -> Result<Self> {
        let (mut formula, facts) = (Self { trusted: terms.allowed.clone(), ..Self::default() }, index.facts());
        for rule in staged.rules.iter().filter(|rule| rule.forbids && site.meets(&rule.anchor)) {
            formula.add_rule(facts, site, rule)?;
        }
        for scope in site.scopes() {
            formula.add_scope(facts, staged, scope)?;
        }
        let (key, value) = (quoted(terms.invariant.key.as_str()), terms.invariant.value.as_deref().map(quoted));
        let [who, except] =
            [&terms.who, &terms.except].map(|list| any(list.iter().map(|principal| formula.name(principal))));
        formula.facts.push(format!("{who} && !{except} && {COLUMN}.hasTag({key})"));
        formula.facts.extend(value.map(|value| format!("{COLUMN}.hasTag({key}) && {COLUMN}.getTag({key}) == {value}")));
        formula.describe_site(facts, site)?;
        formula.describe_groups(facts, staged)?;
        formula.tag_keys.insert(terms.invariant.key.clone());
        Ok(formula)
    }

    /// The test for acting as this principal.
    fn name(&mut self, principal: &Principal) -> String {
        self.principals.insert(principal.name.clone(), principal.is_group());
        is_principal(&principal.name, principal.is_group())
    }

    fn add_rule(&mut self, facts: &dyn Facts, site: &Site, rule: &Rule) -> Result<()> {
        let policy = Policy::parse(None, &rule.text).map_err(invalid)?;
        let gates = [
            (Privilege::UseWorkspace, WORKSPACE, 0),
            (Privilege::UseCatalog, CATALOG, 1),
            (Privilege::UseSchema, SCHEMA, 2),
            (Privilege::Select, TABLE, 3),
        ];
        for (privilege, resource, _) in
            gates.into_iter().filter(|(privilege, _, depth)| rule.covers(*privilege) && rule.anchor.0.len() <= *depth)
        {
            self.denials.push(condition(&policy, privilege.action(), resource)?);
        }
        if rule.masks_columns() {
            let function =
                rule.mask.as_ref().map(|name| Securable::find(facts, Kind::Function, name)).transpose()?.flatten();
            self.add_mask(facts, &policy, function)?;
        }
        self.tag_keys.extend(rule.tag_keys.iter().cloned());
        for (id, named) in rule.named() {
            match named {
                Named::Principal { name, .. } => {
                    drop(facts.principal_named(&name)?.map(|principal| self.name(&principal)))
                }
                Named::Object(kind @ (Kind::Catalog | Kind::Schema), name) => {
                    let (entity, is_above) = (
                        format!("{}::{}", if kind == Kind::Catalog { "Catalog" } else { "Schema" }, quoted(id)),
                        site.name().starts_with(&name.0),
                    );
                    let below = [COLUMN, TABLE, SCHEMA].into_iter().chain((kind == Kind::Catalog).then_some(CATALOG));
                    self.facts.extend(below.map(|object| format!("({object} in {entity}) == {is_above}")));
                }
                Named::Object(Kind::Table, name) => self.add_table(site, name),
                Named::Column(table, column) => {
                    self.facts.push(format!(
                        "{COLUMN} != Column::{} || {TABLE} == Table::{}",
                        quoted(id),
                        quoted(&table.plain())
                    ));
                    self.named.insert(table.child(&column));
                    self.add_table(site, table);
                }
                Named::Object(..) => {}
            }
        }
        Ok(())
    }

    fn add_table(&mut self, site: &Site, name: FullName) {
        let entity = format!("Table::{}", quoted(&name.plain()));
        self.facts.push(format!("({COLUMN} in {entity}) == ({TABLE} == {entity})"));
        self.facts.extend((!site.meets(&name)).then(|| format!("{TABLE} != {entity}")));
        self.named.insert(name);
    }

    /// Its tag policies, and its denials that have no end.
    fn add_scope(&mut self, facts: &dyn Facts, staged: &Contents, scope: &Securable) -> Result<()> {
        for policy in scope.policies.iter().filter(|policy| policy.on_column.is_some()) {
            let alone = Object { policies: vec![policy.clone()], ..scope.object().clone() };
            for forbid in forbids_in(&cedar_policies(facts, &[scope.with(alone)], &[], &[])?)?
                .iter()
                .filter(|it| it.annotation("policy").is_some())
            {
                self.add_mask(facts, forbid, Some(Securable::load(facts, policy.call.function)?))?;
            }
            self.tag_keys.extend(policy.tag_keys().into_iter().cloned());
            for id in policy.to.iter().chain(&policy.except) {
                self.name(&*facts.principal(*id)?);
            }
        }
        let is_denial = |(on, _, grant): &&(ObjectId, PrincipalId, Grant)| {
            *on == scope.id && grant.effect == Effect::Deny && grant.until.is_none()
        };
        for denial in staged.grants.iter().filter(is_denial) {
            self.name(&*facts.principal(denial.1)?);
            let gates = [(Privilege::UseCatalog, CATALOG), (Privilege::UseSchema, SCHEMA), (Privilege::Select, TABLE)];
            let gates = gates.into_iter().skip(usize::from(scope.kind() == Kind::Schema));
            for (privilege, resource) in gates.filter(|(privilege, _)| denial.2.privilege.covers(*privilege)) {
                for forbid in forbids_in(&cedar_policies(facts, &[], &[*denial], &[])?)? {
                    self.denials.push(condition(&forbid, privilege.action(), resource)?);
                }
            }
        }
        Ok(())
    }

    /// It counts only for the sets of groups from which its function surely hides the value.
    fn add_mask(&mut self, facts: &dyn Facts, policy: &Policy, function: Option<Securable>) -> Result<()> {
        let applies = condition(policy, "unmask", COLUMN)?;
        let Some(function) = function else {
            self.masks.push(applies);
            return Ok(());
        };
        let Some(groups) = groups_read(facts, &function)?.filter(|groups| groups.len() <= MAX_GROUPS_OF_A_MASK) else {
            self.doubtful.insert(function.full_name().clone());
            return Ok(());
        };
        let mut showing = Vec::new();
        for set in 0..1_usize << groups.len() {
            let holds = |position: usize| set >> position & 1 == 1;
            let own =
                groups.iter().enumerate().filter(|(position, _)| holds(*position)).map(|(_, group)| group.clone());
            let reader = Identity::new(Name::new("anyone")?, own);
            if (Exposure { facts, trusted: &self.trusted, reader: Some(&reader), knows_name: false })
                .passes(&function, 0, 0)?
            {
                let tests = groups
                    .iter()
                    .enumerate()
                    .map(|(position, group)| format!("({}) == {}", is_principal(group, true), holds(position)));
                showing.push(Vec::from_iter(tests.chain(["true".to_owned()])).join(" && "));
            }
        }
        self.doubtful.extend((!showing.is_empty()).then(|| function.full_name().clone()));
        for group in groups {
            self.principals
                .entry(group.clone())
                .or_insert(facts.principal_named(&group)?.is_none_or(|it| it.is_group()));
        }
        self.masks.push(and(applies, expression(&format!("!{}", any(showing.into_iter())))?));
        Ok(())
    }

    fn describe_site(&mut self, facts: &dyn Facts, site: &Site) -> Result<()> {
        let top = facts.principal(facts.object(METASTORE)?.owner)?;
        self.name(&top);
        let mut owners = vec![format!("Owner::{}", quoted(top.name.as_str()))];
        let mut above = Vec::<&str>::new();
        for (object, existing) in [(CATALOG, site.catalog.as_ref()), (SCHEMA, site.schema.as_ref()), (TABLE, None)] {
            self.facts.push(format!("{object}.owners_above == [{}] && {COLUMN} in {object}", owners.join(", ")));
            self.facts.extend(above.iter().map(|parent| format!("{object} in {parent}")));
            let tags = existing.map(Securable::effective_tags);
            for key in &self.tag_keys {
                let has = |object: &str| format!("{object}.hasTag({})", quoted(key.as_str()));
                self.facts.extend(match tags.as_ref().map(|tags| tags.get(key)) {
                    Some(Some(value)) => Some(format!(
                        "{} && {object}.getTag({}) == {}",
                        has(object),
                        quoted(key.as_str()),
                        quoted(value)
                    )),
                    Some(None) => Some(format!("!{}", has(object))),
                    None => above.last().map(|parent| format!("!{} || {}", has(parent), has(object))),
                });
            }
            if let Some(existing) = existing {
                let (owner, entity) =
                    (facts.principal(existing.owner)?, if object == CATALOG { "Catalog" } else { "Schema" });
                self.name(&owner);
                self.facts.push(format!("{object} == {entity}::{}", quoted(&existing.full_name().plain())));
                self.facts.push(format!("{object}.owner == Owner::{}", quoted(owner.name.as_str())));
            }
            owners.push(format!("{object}.owner"));
            above.push(object);
        }
        let bound = site
            .catalog
            .iter()
            .flat_map(|catalog| catalog.bindings())
            .map(|binding| Securable::load(facts, binding.workspace));
        let bound =
            bound.map(|workspace| Ok(format!("{WORKSPACE} == Workspace::{}", quoted(&workspace?.full_name().plain()))));
        let bound = bound.collect::<Result<Vec<_>>>()?;
        self.facts.extend((!bound.is_empty()).then(|| any(bound.into_iter())));
        Ok(())
    }

    /// Groups stay inside each other as they are, unless that has an end. Any user can be in any group.
    fn describe_groups(&mut self, facts: &dyn Facts, staged: &Contents) -> Result<()> {
        let everyone = self.name(&*facts.principal(ACCOUNT_USERS)?);
        self.facts.push(everyone);
        let mut pending: Vec<_> = self.principals.clone().into_iter().collect();
        while let Some((name, is_group)) = pending.pop() {
            let (test, id) =
                (is_principal(&name, is_group), facts.principal_named(&name)?.map(|principal| principal.id));
            self.facts.push(format!("(principal in Owner::{}) == ({test})", quoted(name.as_str())));
            for GroupMember(group, ..) in
                staged.members.iter().filter(|it| is_group && Some(it.1) == id && it.2.is_none())
            {
                let group = facts.principal(*group)?;
                pending.extend((!self.principals.contains_key(&group.name)).then(|| (group.name.clone(), true)));
                let above = self.name(&group);
                self.facts.push(format!("!({test}) || {above}"));
            }
        }
        Ok(())
    }

    pub(super) fn policy(&self, question: Question) -> Result<Policy> {
        let (denials, owns_nothing) = match question {
            Question::Unmasked => (&[][..], false),
            Question::Readable => (&self.denials[..], false),
            Question::ReadableByGrant => (&self.denials[..], true),
        };
        let plain = format!("!(principal in {TABLE}.owner) && !(principal in {TABLE}.owners_above)");
        let facts: BTreeSet<_> = self.facts.iter().chain(owns_nothing.then_some(&plain)).collect();
        let facts = facts.into_iter().map(|fact| Ok(json!({"kind": "when", "body": expression(fact)?})));
        let forbids = self.masks.iter().chain(denials).map(|forbid| Ok(json!({"kind": "unless", "body": forbid})));
        let (all, conditions) = (json!({"op": "All"}), facts.chain(forbids).collect::<Result<Vec<_>>>()?);
        let policy =
            json!({"effect": "permit", "principal": all, "action": all, "resource": all, "conditions": conditions});
        Policy::from_json(None, policy).map_err(invalid)
    }
}

/// The groups that a function and those that it calls test. `None` if one of them computes a group's name.
fn groups_read(facts: &dyn Facts, function: &Securable) -> Result<Option<BTreeSet<Name>>> {
    let (mut groups, mut seen, mut pending) = (BTreeSet::new(), BTreeSet::new(), vec![function.clone()]);
    while let Some(function) = pending.pop() {
        let Some(body) = function.body().filter(|_| seen.insert(function.id)) else { continue };
        let Some(read) = Identity::groups_read(&Lexed::new(&body.text)?.function_body()?) else { return Ok(None) };
        groups.extend(read);
        for name in &body.functions {
            pending.extend(Securable::find(facts, Kind::Function, name)?);
        }
    }
    Ok(Some(groups))
}
