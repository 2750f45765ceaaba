//! `DESCRIBE`. It reads no rows and shows no statistics.

use std::sync::Arc;

use lakewarden_policies::*;

use super::resolve::main_privilege;
use super::show::Listing;
use super::{Reply, Run};
use crate::storage::CONSTRAINT_PREFIX;

pub(super) fn table_type(object: &Object) -> &'static str {
    match object.table() {
        Some(Table { materializes: Some(_), .. }) => "MATERIALIZED_VIEW",
        Some(Table { managed: true, .. }) => "MANAGED",
        Some(_) => "EXTERNAL",
        None => "VIEW",
    }
}

impl Run {
    pub(super) fn describe(&self, object: &Securable, extended: bool) -> Result<Reply> {
        let facts = self.facts_about(object)?;
        if !object.kind().is_relation() {
            let mut listing = Listing::new(&["info_name", "info_value"]);
            facts.iter().for_each(|(name, value)| listing.add([name, value]));
            return listing.reply();
        }
        let mut listing = Listing::new(&["col_name", "data_type", "comment"]);
        for column in &object.columns {
            listing.add([&column.name, &column.data_type, &column.comment.as_deref().unwrap_or_default()]);
        }
        if extended {
            listing.add([&"# Detailed Table Information", &"", &""]);
            facts.iter().for_each(|(name, value)| listing.add([name, value, &""]));
        }
        listing.reply()
    }

    fn facts_about(&self, object: &Securable) -> Result<Vec<(&'static str, String)>> {
        let store = self.store();
        let manages = self.caller.may_inspect(object)?.is_allowed();
        let mut facts = vec![
            ("Name", object.full_name().to_string()),
            ("Owner", store.principal(object.owner)?.name.as_str().to_owned()),
            ("Comment", object.comment.clone().unwrap_or_default()),
        ];
        match &object.details {
            Details::Table(table) => {
                facts.extend([
                    ("Type", table_type(object).to_owned()),
                    ("Provider", "delta".to_owned()),
                    match &table.shared_as {
                        Some(name) => ("Shared As", name.join(".")),
                        None => ("Location", self.folder_of(table)?.to_string()),
                    },
                    ("Partition Columns", table.partition_columns.join(", ")),
                ]);
                for key in &table.keys {
                    facts.push(("Constraint", self.key_as_sql(key)?));
                }
            }
            Details::StorageCredential(credential) => {
                facts.extend(credential.options.iter().map(|(key, value)| ("Option", format!("{key} = {value}"))));
            }
            Details::Recipient(recipient) => facts.extend(self.facts_about_recipient(object.id, recipient)?),
            Details::Provider(provider) => facts.push(("Endpoint", provider.endpoint.clone())),
            Details::Catalog(Catalog { share: Some((provider, share)), .. }) => {
                facts.push(("Share", format!("{}.{share}", store.object(*provider)?.name)))
            }
            Details::View(_) => facts.push(("Type", table_type(object).to_owned())),
            Details::Function(function) => {
                let parameters =
                    function.parameters.iter().map(|parameter| format!("{} {}", parameter.name, parameter.data_type));
                facts.extend([
                    ("Input", parameters.collect::<Vec<_>>().join(", ")),
                    ("Returns", function.returns.clone()),
                ]);
            }
            Details::ExternalLocation(location) => {
                facts.extend([("URL", location.url.clone()), ("Read Only", location.read_only.to_string())]);
                facts.push(("Credential", self.credential_name(location)?));
            }
            Details::Workspace if manages => {
                for (member, grant) in store.grants_on(object.id)? {
                    facts.push((
                        if grant.effect == Effect::Allow { "Member" } else { "Denied" },
                        store.principal(member)?.name.to_string(),
                    ));
                }
            }
            _ => {}
        }
        if let Some(body) = self.shown_body(object)? {
            facts.push((if object.kind().is_relation() { "View Text" } else { "Body" }, body.to_owned()));
        }
        facts.push(("Managed Location", object.managed_location.clone().unwrap_or_default()));
        for binding in object.bindings() {
            let suffix = if binding.read_only { " READ ONLY" } else { "" };
            facts.push(("Bound Workspace", format!("{}{suffix}", store.object(binding.workspace)?.name)));
        }
        // Like a body, the constants in a call can hold a secret.
        let shown = |call: &Call, clause: &str| match manages {
            true => call.as_sql(store, clause),
            false => Ok(self.load(call.function)?.full_name().to_string()),
        };
        if let Some(call) = &object.row_filter {
            facts.push(("Row Filter", shown(call, "ON")?));
        }
        for (column, call) in object.columns.iter().filter_map(|column| Some((column, column.mask.as_ref()?))) {
            facts.push(("Column Mask", format!("{}: {}", column.name, shown(call, "USING COLUMNS")?)));
        }
        for policy in &object.inherited {
            let (role, clause) =
                if policy.column.is_some() { ("Column Mask", "USING COLUMNS") } else { ("Row Filter", "ON") };
            let what = match (policy.call_in_holder(), &policy.column) {
                (Some(call), _) => shown(&call, clause)?,
                (None, Some(_)) => "NULL".to_owned(),
                (None, None) if policy.arguments.is_some() && policy.rule().is_some() => "a rule".to_owned(),
                (None, None) => "closed".to_owned(),
            };
            let column = policy.column.as_ref().map(|column| format!("{}: ", column.as_str())).unwrap_or_default();
            facts.push((role, format!("{column}{what}, inherited from {policy}")));
        }
        facts.extend(object.tags.iter().map(|(key, value)| ("Tag", format!("{} = {value}", key.as_str()))));
        facts.extend(object.properties.iter().map(|(key, value)| match key.strip_prefix(CONSTRAINT_PREFIX) {
            Some(name) => ("Constraint", format!("{} CHECK ({value})", sql::quote_name(name))),
            None => ("Property", format!("{key} = {value}")),
        }));
        facts.retain(|(_, value)| !value.is_empty());
        Ok(facts)
    }

    /// A body can hold a salt or a list of names, which browsing should not show.
    pub(super) fn shown_body<'a>(&self, object: &'a Securable) -> Result<Option<&'a str>> {
        let Some(body) = object.body().or_else(|| Some(&object.table()?.materializes.as_ref()?.body)) else {
            return Ok(None);
        };
        let is_shown = self.caller.may_inspect(object)?.is_allowed()
            || self.caller.check(main_privilege(object.kind()), object)?.is_allowed();
        Ok(is_shown.then_some(&body.text))
    }

    /// Empty unless the caller may see the credential.
    fn credential_name(&self, location: &ExternalLocation) -> Result<String> {
        Ok(match location.credential.map(|id| self.load(id)).transpose()? {
            Some(credential) if self.is_visible(&credential)? => credential.name.to_string(),
            _ => String::new(),
        })
    }

    /// Oneself, one's own groups, or for admins anyone.
    pub(super) fn inspectable_principal(&self, name: &Name) -> Result<Arc<Principal>> {
        let principal = self.store().require_principal(name)?;
        if !self.caller.acts_as(principal.id) {
            self.require_admin()?;
        }
        Ok(principal)
    }

    pub(super) fn describe_principal(&self, name: &Name) -> Result<Reply> {
        let (store, principal) = (self.store(), self.inspectable_principal(name)?);
        let mut listing = Listing::new(&["info_name", "info_value"]);
        listing.add([&"Name", &principal.name.as_str()]);
        listing.add([&"Type", &principal.kind]);
        if principal.deactivated {
            listing.add([&"Status", &"deactivated"]);
        }
        principal.comment.iter().for_each(|comment| listing.add([&"Comment", comment]));
        for group in store.groups_above(principal.id)? {
            listing.add([&"Group", &store.principal(group)?.name.as_str()]);
        }
        store.members(principal.id)?.iter().for_each(|member| listing.add([&"Member", &member.name.as_str()]));
        principal.attributes.iter().for_each(|(key, value)| listing.add([&"Attribute", &format!("{key} = {value}")]));
        listing.reply()
    }
}
