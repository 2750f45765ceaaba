//! `DESCRIBE`. It reads no rows and shows no statistics.

use lakewarden_catalog::{Caller, credential_name, inspectable_principal, key_as_sql, shown_body, table_type};
use lakewarden_dialect::{built_in_functions, kind_of_built_in};
use lakewarden_policies::*;
use lakewarden_query::{Stores, folder_of};
use lakewarden_storage::CONSTRAINT_PREFIX;

use crate::commands::sharing::recipients::facts_about_recipient;
use crate::reply::{Listing, Reply};

pub(crate) fn describe(stores: &Stores, object: &Securable, extended: bool) -> Result<Reply> {
    listed(object, &facts_about(stores, object)?, extended)
}

pub(crate) fn describe_temporary(object: &Object) -> Result<Reply> {
    let mut facts = vec![("Name", object.name.to_string()), ("Comment", object.comment.clone().unwrap_or_default())];
    if let Details::Function(Function { parameters, returns, body, .. }) = &object.details {
        let parameters: Vec<_> = parameters.iter().map(ToString::to_string).collect();
        facts.extend([("Input", parameters.join(", ")), ("Returns", returns.clone()), ("Body", body.text.clone())]);
    }
    listed(object, &facts, false)
}

/// `None` if it is not the name of a built-in function.
pub(crate) fn describe_built_in(name: &FullName) -> Option<Result<Reply>> {
    let [name] = name.0.as_slice() else { return None };
    let (name, mut listing) =
        (built_in_functions().find(|own| name.is(own))?, Listing::new(&["info_name", "info_value"]));
    listing.add([&"Name", &name]);
    listing.add([&"Type", &format!("built-in {} function", kind_of_built_in(name))]);
    listing.add([&"Usage", &"See docs/functions.md, which says whether it is Spark's function of this name."]);
    Some(listing.reply())
}

fn listed(object: &Object, facts: &[(&str, String)], extended: bool) -> Result<Reply> {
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

pub(crate) fn facts_about(stores: &Stores, object: &Securable) -> Result<Vec<(&'static str, String)>> {
    let caller = stores.caller();
    let store = stores.store();
    let manages = caller.decider().may_inspect(object)?.is_allowed();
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
                    None => ("Location", folder_of(stores, table)?.to_string()),
                },
                ("Partition Columns", table.partition_columns.join(", ")),
            ]);
            for key in &table.keys {
                facts.push(("Constraint", key_as_sql(caller, key)?));
            }
        }
        Details::StorageCredential(credential) => {
            facts.extend(credential.options.iter().map(|(key, value)| ("Option", format!("{key} = {value}"))));
        }
        Details::Recipient(recipient) => facts.extend(facts_about_recipient(stores.store(), object.id, recipient)?),
        Details::Provider(provider) => facts.push(("Endpoint", provider.endpoint.clone())),
        Details::Catalog(Catalog { share: Some((provider, share)), .. }) => {
            facts.push(("Share", format!("{}.{share}", store.object(*provider)?.name)))
        }
        Details::View(_) => facts.push(("Type", table_type(object).to_owned())),
        Details::Function(function) => {
            let parameters = function.parameters.iter().map(|parameter| match shown_body(caller, object) {
                // Like the body, a default can hold a secret.
                Ok(Some(_)) => parameter.to_string(),
                _ => format!("{} {}", parameter.name, parameter.data_type),
            });
            facts.extend([("Input", parameters.collect::<Vec<_>>().join(", ")), ("Returns", function.returns.clone())]);
        }
        Details::ExternalLocation(location) => {
            facts.extend([("URL", location.url.clone()), ("Read Only", location.read_only.to_string())]);
            facts.push(("Credential", credential_name(caller, location)?));
        }
        Details::Workspace if manages => {
            facts.extend(object.properties.get(DEFAULT_CATALOG).map(|name| ("Default Catalog", name.clone())));
            for (member, grant) in store.grants_on(object.id)? {
                facts.push((
                    if grant.effect == Effect::Allow { "Member" } else { "Denied" },
                    store.principal(member)?.name.to_string(),
                ));
            }
        }
        Details::Metastore | Details::Workspace | Details::Catalog(_) | Details::Schema | Details::Share(_) => {}
    }
    if let Some(body) = shown_body(caller, object)? {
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
        false => Ok(caller.load(call.function)?.full_name().to_string()),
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

pub(crate) fn describe_principal(caller: &Caller, name: &Name) -> Result<Reply> {
    let (store, principal) = (caller.store(), inspectable_principal(caller, name)?);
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
    let ends = store.member_ends(principal.id)?;
    for member in store.members(principal.id)? {
        listing.add([&"Member", &format!("{}{}", member.name.as_str(), Until::clause(ends.get(&member.id).copied()))]);
    }
    principal.attributes.iter().for_each(|(key, value)| listing.add([&"Attribute", &format!("{key} = {value}")]));
    listing.reply()
}
