//! Tags, and the policies that find tables and columns by them.

use lakewarden_metastore::Target;
use lakewarden_policies::*;

use super::Run;
use super::create::require_distinct;
use crate::statement::{IfExists, PolicyDefinition};

impl Run {
    pub(super) fn set_tags(
        &self,
        target: &Securable,
        object: &mut Object,
        column: Option<Name>,
        changes: Vec<(Name, Option<String>)>,
    ) -> Result<()> {
        if let Some(column) = &column {
            object.column_mut(column)?.followed.retain(|key, _| changes.iter().all(|(changed, _)| changed != key));
        }
        let tags = object.tags_mut(column.as_ref())?;
        for (key, value) in changes {
            let scopes = self.scopes_reading_tag(target, &key)?;
            if let Some(place) = self.file_reading_tag(target, &key, &scopes)? {
                self.require_admin().map_err(|error| {
                    error
                        .class
                        .error(format_args!("A policy file ({place}) reads the tag {key}, and {}", error.message))
                })?;
            }
            if let Some(value) = &value {
                self.require_no_near_miss(target, &scopes, &key, value)?;
            }
            for scope in scopes {
                let verdict = self.caller.check(Privilege::Manage, &scope)?;
                self.enforce(verdict).map_err(|error| {
                    error.class.error(format_args!("A policy on {scope} reads the tag {key}, and {}", error.message))
                })?;
            }
            match value {
                Some(value) => require_tag_value(&value).map(|()| tags.insert(key, value))?,
                None => tags.remove(&key),
            };
        }
        Ok(())
    }

    /// For tags that nobody has typed here, since they came with the rows or the name.
    pub(super) fn require_no_near_misses(&self, table: &Securable) -> Result<()> {
        let rules = self.store().rules_above(table)?;
        let of_rules = rules.iter().filter(|rule| !rule.tag_keys.is_empty()).map(|rule| TestedValues::of_rule(rule));
        let of_policies = table
            .chain()
            .into_iter()
            .flat_map(|scope| &scope.policies)
            .map(|policy| Ok(TestedValues::of_policy(policy)));
        of_policies
            .chain(of_rules)
            .try_for_each(|tested| tested?.near_misses(table).pop().map_or(Ok(()), |(.., error)| Err(error)))
    }

    /// `scopes` are those with a policy that reads the key.
    fn require_no_near_miss(&self, object: &Securable, scopes: &[Securable], key: &Name, value: &str) -> Result<()> {
        let overlaps = |rule: &Rule| rule.anchor.0.iter().zip(&object.full_name().0).all(|(left, right)| left == right);
        let rules = self.store().all_rules()?;
        let of_rules = rules
            .iter()
            .filter(|rule| rule.tag_keys.contains(key) && overlaps(rule))
            .map(|rule| TestedValues::of_rule(rule));
        let of_policies =
            scopes.iter().flat_map(|scope| &scope.policies).map(|policy| Ok(TestedValues::of_policy(policy)));
        of_policies.chain(of_rules).try_for_each(|tested| tested?.require_no_near_miss(key, value, object.full_name()))
    }

    /// Scopes above the object, or below it since tags inherit, with a policy that reads this key.
    fn scopes_reading_tag(&self, object: &Securable, key: &Name) -> Result<Vec<Securable>> {
        let holds = |outer: &Securable, inner: &Securable| inner.chain().iter().any(|link| link.id == outer.id);
        let scopes = self.store().users_of(&Target::Tag(key))?.into_iter().map(|id| self.load(id));
        Ok(scopes
            .collect::<Result<Vec<_>>>()?
            .into_iter()
            .filter(|scope| holds(scope, object) || holds(object, scope))
            .collect())
    }

    pub(super) async fn create_policy(
        &self,
        scope: &Securable,
        object: &mut Object,
        definition: PolicyDefinition,
        if_exists: IfExists,
    ) -> Result<()> {
        let name = &definition.name;
        match (object.policies.iter().any(|policy| policy.name == *name), if_exists) {
            (true, IfExists::Skip) => return Ok(()),
            (true, IfExists::Fail) => bail!(AlreadyExists("POLICY"), "The policy {name} on {scope} exists already."),
            _ => object.policies.retain(|policy| policy.name != *name),
        }
        let ids = |names: &[Name]| {
            names.iter().map(|name| Ok(self.store().require_principal(name)?.id)).collect::<Result<_>>()
        };
        let mut policy = definition.with_call(self.resolve_call(&definition.call)?);
        (policy.to, policy.except) = (ids(&definition.to)?, ids(&definition.except)?);
        self.check_policy(scope, &policy).await?;
        let tested = TestedValues::of_policy(&policy);
        if !tested.is_empty() {
            let below = self.store().subtree(scope)?;
            let mut misses = scope.chain().into_iter().chain(&below).flat_map(|tagged| tested.near_misses(tagged));
            misses.next().map_or(Ok(()), |(.., error)| Err(error))?;
        }
        object.policies.push(policy);
        object.policies.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(())
    }

    /// A notice, if a tag policy reaches a column at or below the object that its function does not fit.
    pub(super) fn first_misfit(&self, changed: &Securable) -> Result<Option<String>> {
        if changed.chain().iter().all(|scope| scope.policies.is_empty()) {
            return Ok(None);
        }
        for table in self.store().subtree(changed)?.iter().filter(|object| object.kind().is_relation()) {
            for (scope, policy) in
                table.chain().into_iter().flat_map(|scope| scope.policies.iter().map(move |policy| (scope, policy)))
            {
                let found = TablePolicy::of_tag_policy(table, scope, policy)?;
                if let Some(cause) = found.iter().find_map(|found| found.require_fit(self.store(), table).err())
                    && self.caller.may_inspect(scope)?.is_allowed()
                {
                    return Ok(Some(format!(
                        "The policy {} closes {table} to those whom it reaches. {}",
                        policy.name, cause.message
                    )));
                }
            }
        }
        Ok(None)
    }

    /// Tries the policy on a table whose columns are its aliases, typed as its function wants them.
    pub(super) async fn check_policy(&self, scope: &Securable, policy: &TagPolicy) -> Result<()> {
        require_distinct(policy.matches.iter().map(|found| found.alias.as_str()))?;
        let function = self.load(policy.call.function)?;
        let Details::Function(definition) = &function.details else {
            bail!(InvalidPolicy, "The {function} is not a function.")
        };
        let masked = policy.on_column.clone().map(Argument::Column);
        let mut model = scope.object().clone();
        model.columns.clear();
        for (argument, parameter) in masked.iter().chain(&policy.call.arguments).zip(&definition.parameters) {
            let Argument::Column(alias) = argument else { continue };
            if !policy.matches.iter().any(|found| found.alias == *alias) {
                bail!(InvalidPolicy, "The policy {} uses {alias}, which MATCH COLUMNS does not define.", policy.name);
            }
            if model.column(alias).is_none() {
                model.columns.push(Column::new(alias.as_str(), &parameter.data_type));
            }
        }
        self.check_call(&scope.with(model), policy.on_column.as_ref(), &policy.call).await
    }
}
