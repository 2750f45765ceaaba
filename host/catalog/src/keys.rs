//! Primary and foreign keys, which are recorded and not enforced.

use lakewarden_policies::*;
use lakewarden_sql::Target;

use super::resolve::complete;
use crate::caller::Caller;

pub fn referenced_key(
    caller: &Caller,
    table: &Securable,
    own: &[Name],
    other: &Target,
    theirs: &[Name],
) -> Result<(ObjectId, Vec<Name>)> {
    let is_itself = complete(other, &caller.settings().schema)? == *table.full_name();
    let other = if is_itself { table.clone() } else { caller.visible(other)? };
    let is_meant = |key: &&Key| {
        is_named(key, None)
            && key.columns.len() == own.len()
            && (theirs.is_empty() || key.columns.iter().all(|column| theirs.contains(column)))
    };
    match keys_of(&other).iter().find(is_meant) {
        Some(key) if theirs.is_empty() => Ok((other.id, key.columns.clone())),
        Some(_) if theirs.len() == own.len() => Ok((other.id, theirs.to_vec())),
        _ => bail!(
            InvalidArgument,
            "A foreign key refers to a whole primary key, and {other} has none with those columns."
        ),
    }
}

/// As SQL. A table that it refers to is named only if the caller may see it.
pub fn key_as_sql(caller: &Caller, key: &Key) -> Result<String> {
    let list = |names: &[Name]| names.iter().map(Name::to_string).collect::<Vec<_>>().join(", ");
    let Some((other, theirs)) = &key.references else {
        return Ok(format!("{} PRIMARY KEY ({})", key.name, list(&key.columns)));
    };
    let other = match caller.store().load_if_there(*other)? {
        Some(other) if caller.is_visible(&other)? => format!("{} ({})", other.full_name(), list(theirs)),
        _ => "a table that is dropped, or that you cannot see".to_owned(),
    };
    Ok(format!("{} FOREIGN KEY ({}) REFERENCES {other}", key.name, list(&key.columns)))
}

pub fn keys_of(table: &Object) -> &[Key] {
    table.table().map_or(&[], |table| &table.keys)
}

/// No name means the primary key.
pub fn is_named(key: &Key, name: Option<&Name>) -> bool {
    name.map_or(key.references.is_none(), |name| key.name == *name)
}

pub fn free_name(given: Option<&Name>, table: &Object, suffix: &str, is_taken: impl Fn(&Name) -> bool) -> Result<Name> {
    let (mut name, mut number) =
        (given.cloned().map_or_else(|| Name::new(&format!("{}_{suffix}", table.name.as_str())), Ok)?, 1);
    while is_taken(&name) {
        if given.is_some() {
            bail!(AlreadyExists("CONSTRAINT"), "The table has a constraint {name} already.");
        }
        number += 1;
        name = Name::new(&format!("{}_{suffix}{number}", table.name.as_str()))?;
    }
    Ok(name)
}
