//! Grants and policies follow a renamed principal by id. Whatever holds the name as text would not.

use lakewarden_metastore::{Item, Transaction};
use lakewarden_policies::sql::{Identity, Lexed, Token};
use lakewarden_policies::*;

use crate::managed::{require_unmanaged, require_unnamed};

/// Whether a string in the SQL is the name, or lists it.
fn spells(sql: &Lexed, name: &Name) -> bool {
    sql.tokens().any(|token| match token {
        Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) => {
            text.split([',', ';', '|', '^', '$', '(', ')']).chain([text.as_str()]).any(|part| name.is(part.trim()))
        }
        _ => false,
    })
}

pub(crate) fn require_renamable(store: &Transaction, principal: &Principal, new: &Name, force: bool) -> Result<()> {
    let old = &principal.name;

    store.require_free_principal_name(new)?;
    require_unmanaged(store, Item::Principal(principal.id), format_args!("{} {old}", principal.kind))?;
    require_unnamed(store, Item::NamedPrincipal(principal.id), old)?;
    let how = format!("run: ALTER {} {old} RENAME TO {new} FORCE", principal.kind.to_string().to_uppercase());
    require_no_name_as_text(store, principal, new, &|_| false, Some(how.as_str()).filter(|_| !force))
}

/// The new name counts as the old one does, since a policy that holds it would start to apply, unless that policy `is_reviewed` with the rename.
///
/// `how_to_force` is for the refusal where names are compared with data. Without it, that is let through.
pub fn require_no_name_as_text(
    store: &Transaction,
    principal: &Principal,
    new: &Name,
    is_reviewed: &dyn Fn(&Object) -> bool,
    how_to_force: Option<&str>,
) -> Result<()> {
    let old = &principal.name;
    if [ADMINS, ACCOUNT_USERS].contains(&principal.id) || old.is("admin") {
        bail!(InvalidArgument, "{old} is built in, and keeps its name.");
    }
    let mut comparing = None;
    for object in store.objects()? {
        let body = object.body().or_else(|| Some(&object.table()?.materializes.as_ref()?.body));
        let mut texts = Vec::new();
        if let Some(body) = body {
            let sql = Lexed::new(&body.text)?;
            comparing = comparing.or(Identity::is_compared_with_data(&sql, principal.is_group()).then_some(object.id));
            // A function can hand the text to one that asks who reads, or be called by one.
            let may_matter =
                Identity::is_read_by(&sql) || !body.functions.is_empty() || object.kind() == Kind::Function;
            texts.extend(may_matter.then_some(sql));
        }
        for argument in object
            .calls()
            .chain(object.superseded.iter().filter_map(|it| it.call.as_ref()))
            .flat_map(|call| &call.arguments)
        {
            if let Argument::Constant(text) = argument {
                texts.push(Lexed::new(text)?);
            }
        }
        let rules = object.inherited.iter().chain(&object.superseded).filter_map(TablePolicy::rule);
        let in_rules: Vec<_> = rules
            .flat_map(Rule::named)
            .filter_map(|(_, named)| match named {
                Named::Principal { name, .. } => Some(name),
                Named::Object(..) | Named::Column(..) => None,
            })
            .collect();
        if let Some(name) = [old]
            .into_iter()
            .chain((!is_reviewed(&object)).then_some(new))
            .find(|name| in_rules.contains(name) || texts.iter().any(|sql| spells(sql, name)))
        {
            let object = Securable::load(store, object.id)?;
            bail!(
                DependentObjects,
                "The {object}, or a policy on it, holds the name {name} as text. Change that first."
            );
        }
    }
    if let Some((id, how)) = comparing.zip(how_to_force) {
        bail!(
            DependentObjects,
            "The {} compares names with data, so rows that hold {old} or {new} would change their meaning. Update those rows, and then {how}",
            Securable::load(store, id)?
        );
    }
    Ok(())
}
