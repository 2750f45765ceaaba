//! Turns what the solver has found into a metastore, on which the real decision can be asked.

use cedar_policy::{EvalResult, eval_expression};
use cedar_policy_symcc::Env;
use lakewarden_metastore::{Contents, Transaction};
use lakewarden_policies::sql::quote_string;
use lakewarden_policies::*;

use super::formula::{CATALOG, COLUMN, Formula, SCHEMA, Site, TABLE, WORKSPACE, is_principal, quoted};
use crate::access::{Explanation, explain};

pub(super) struct Counterexample {
    /// What was added to the metastore, or changed in it.
    pub(super) steps: Vec<String>,
    pub(super) contents: Contents,
    pub(super) explanation: Explanation,
}

struct Builder<'a> {
    found: &'a Env,
    formula: &'a Formula,
    store: Transaction,
    steps: Vec<String>,
}

pub(super) fn build(
    found: &Env,
    formula: &Formula,
    site: &Site,
    attributes: &AttributeTypes,
    staged: &Contents,
) -> Result<Counterexample> {
    let mut builder = Builder { found, formula, store: staged.scratch()?, steps: Vec::new() };
    let user = builder.user(attributes)?;
    let top = Securable::load(&builder.store, METASTORE)?;
    let catalog = site.catalog.clone().map_or_else(|| builder.object(&user, &top, CATALOG, Details::catalog()), Ok)?;
    let schema = site.schema.clone().map_or_else(|| builder.object(&user, &catalog, SCHEMA, Details::Schema), Ok)?;
    let table = builder.object(&user, &schema, TABLE, Details::Table(Table::default()))?;
    let column = builder.column(&table)?;
    let workspace = builder.workspace(&user, &top, &catalog)?;
    let needed = [
        (Privilege::UseWorkspace, &workspace),
        (Privilege::UseCatalog, &catalog),
        (Privilege::UseSchema, &schema),
        (Privilege::Select, &table),
    ];
    for (privilege, on) in needed.into_iter().filter(|(_, on)| on.id != DEFAULT_WORKSPACE) {
        builder.store.add_grant(on.id, user.id, Grant::allow(privilege))?;
    }
    builder.steps.push(format!("{} is granted SELECT there, and may use what is above it", user.name));
    let contents = builder.store.contents()?;
    let explanation = explain(
        &contents,
        user.name.as_str(),
        "unmask",
        &table.full_name().child(&column).to_string(),
        workspace.name.as_str(),
    )?;
    Ok(Counterexample { steps: builder.steps, contents, explanation })
}

fn with_tags(tags: &Tags) -> String {
    let tags: Vec<_> = tags.iter().map(|(key, value)| format!("{key} = {}", quote_string(value))).collect();
    if tags.is_empty() { String::new() } else { format!(", tagged {}", tags.join(", ")) }
}

impl Builder<'_> {
    /// `None` for what the solver has left open.
    fn value(&self, expression: &str) -> Option<EvalResult> {
        eval_expression(&self.found.request, &self.found.entities, &expression.parse().ok()?).ok()
    }

    fn holds(&self, test: &str) -> bool {
        self.value(test) == Some(EvalResult::Bool(true))
    }

    /// The name, if the expression is an entity that the formula names.
    fn id(&self, expression: &str) -> Option<FullName> {
        let EvalResult::EntityUid(uid) = self.value(expression)? else { return None };
        FullName::parse(uid.id().unescaped()).ok()
    }

    fn tags(&self, object: &str) -> Tags {
        let tag = |key: &Name| match self.value(&format!("{object}.getTag({})", quoted(key.as_str())))? {
            EvalResult::String(value) => Some((key.clone(), value)),
            _ => None,
        };
        self.formula.tag_keys.iter().filter_map(tag).collect()
    }

    fn attribute(&self, key: &str, sample: &Attribute) -> Option<Attribute> {
        Some(match (self.value(&format!("principal[{}]", quoted(key)))?, sample) {
            (EvalResult::Bool(flag), _) => Attribute::Flag(flag),
            (EvalResult::Long(number), _) => Attribute::Number(number),
            (EvalResult::String(text), _) => Attribute::Text(text),
            (EvalResult::Set(items), Attribute::Numbers(_)) => Attribute::Numbers(
                items.iter().filter_map(|it| if let EvalResult::Long(it) = it { Some(*it) } else { None }).collect(),
            ),
            (EvalResult::Set(items), _) => Attribute::Texts(
                items
                    .iter()
                    .filter_map(|it| if let EvalResult::String(it) = it { Some(it.clone()) } else { None })
                    .collect(),
            ),
            _ => return None,
        })
    }

    fn unused(stem: &str, is_taken: impl Fn(&Name) -> Result<bool>) -> Result<Name> {
        let mut name = Name::new(stem)?;
        while is_taken(&name)? {
            name = Name::new(&format!("{}_", name.as_str()))?;
        }
        Ok(name)
    }

    fn new_user(&self, stem: &str) -> Result<Principal> {
        let name = Self::unused(stem, |name| {
            Ok(self.store.principal_named(name)?.is_some() || self.formula.principals.contains_key(name))
        })?;
        self.store.create_principal(name, PrincipalKind::User)
    }

    fn user(&mut self, attributes: &AttributeTypes) -> Result<Principal> {
        let own = self.formula.principals.iter().filter(|(name, is_group)| self.holds(&is_principal(name, **is_group)));
        let (groups, users): (Vec<_>, Vec<_>) = own.partition(|(_, is_group)| **is_group);
        let mut user = match users.first() {
            Some((name, _)) => Principal::clone(&*self.store.require_principal(name)?),
            None => self.new_user("new_user")?,
        };
        user.attributes =
            attributes.iter().filter_map(|(key, sample)| Some((key.clone(), self.attribute(key, sample)?))).collect();
        user.deactivated = false;
        self.store.put_principal(&user)?;
        self.store
            .groups_of(user.id)?
            .into_iter()
            .try_for_each(|group| self.store.remove_member(group, user.id).map(drop))?;
        let mut traits = Vec::new();
        for (name, _) in groups.into_iter().filter(|(name, _)| !name.is("account users")) {
            let known = self.store.principal_named(name)?.map(|group| group.id);
            let group = known.map_or_else(
                || self.store.create_principal(name.clone(), PrincipalKind::Group).map(|group| group.id),
                Ok,
            )?;
            self.store.add_member(group, user.id)?;
            traits.push(format!(", in {name}"));
        }
        traits.extend(user.attributes.iter().map(|(key, value)| format!(", with {key} = {value}")));
        self.steps.push(format!("the user {}{}", user.name, traits.concat()));
        Ok(user)
    }

    fn owner(&self, user: &Principal, object: &str) -> Result<PrincipalId> {
        let is_it = |name: &&Name| self.holds(&format!("{object}.owner == Owner::{}", quoted(name.as_str())));
        Ok(
            match self
                .formula
                .principals
                .keys()
                .find(is_it)
                .map(|name| self.store.principal_named(name))
                .transpose()?
                .flatten()
            {
                Some(named) => named.id,
                None if self.holds(&format!("principal in {object}.owner")) => user.id,
                None => self.new_user("someone_else")?.id,
            },
        )
    }

    /// A new one, unless it is a table that a rule names.
    fn object(&mut self, user: &Principal, parent: &Securable, object: &str, details: Details) -> Result<Securable> {
        let named = self.id(object).filter(|name| object == TABLE && self.formula.named.contains(name));
        let mut record = match named.map(|name| Securable::find(&self.store, Kind::Table, &name)).transpose()?.flatten()
        {
            Some(table) => table.object().clone(),
            None => {
                let mut record =
                    Object::new(self.store.new_object_id()?, Some(parent.id), parent.name.clone(), ADMINS, details);
                let kind = record.kind();
                record.name = Self::unused(&format!("new_{kind}"), |name| {
                    Ok(self.store.child(parent.id, kind, name)?.is_some())
                })?;
                record
            }
        };
        (record.owner, record.tags) = (self.owner(user, object)?, self.tags(object));
        self.store.put_object(&record)?;
        let (owner, made) = (self.store.principal(record.owner)?, parent.child(record));
        self.steps.push(format!("the {made}, owned by {}{}", owner.name, with_tags(&made.tags)));
        Ok(made)
    }

    fn column(&mut self, table: &Securable) -> Result<Name> {
        let named = self.id(COLUMN).filter(|name| self.formula.named.contains(name)).and_then(|mut name| name.0.pop());
        let name = named.map_or_else(|| Self::unused("new_column", |name| Ok(table.column(name).is_some())), Ok)?;
        let mut record = table.object().clone();
        record.columns.extend(table.column(&name).is_none().then(|| Column::new(name.as_str(), "string")));
        let tags = record.tags_mut(Some(&name))?;
        *tags = self.tags(COLUMN);
        self.steps.push(format!("its column {name}{}", with_tags(tags)));
        self.store.put_object(&record).map(|()| name)
    }

    fn workspace(&mut self, user: &Principal, top: &Securable, catalog: &Securable) -> Result<Securable> {
        let named =
            self.id(WORKSPACE).map(|name| Securable::find(&self.store, Kind::Workspace, &name)).transpose()?.flatten();
        let is_tested =
            !catalog.bindings().is_empty() || self.store.all_rules()?.iter().any(|rule| rule.reads_workspace);
        match named {
            _ if !is_tested => Securable::load(&self.store, DEFAULT_WORKSPACE),
            Some(workspace) => Ok(workspace),
            None => self.object(user, top, WORKSPACE, Details::Workspace),
        }
    }
}
