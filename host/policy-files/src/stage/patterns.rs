//! Tags on all tables or columns whose names match a pattern, such as `shop.*.*.*_email`.

use std::collections::{BTreeMap, HashMap};

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Stage;
use super::objects::require_tag;
use crate::problems::{At, Place, Placed};
use crate::read::DeclaredTags;

fn is_match(pattern: &Name, name: &str) -> bool {
    let (mut pieces, name) = (pattern.as_str().split('*'), name.to_lowercase());
    let (first, Some(last)) = (pieces.next().unwrap_or_default(), pieces.next_back()) else {
        return pattern.as_str() == name;
    };
    let rest = pieces.fold(name.strip_prefix(first), |rest, piece| Some(rest?.split_once(piece)?.1));
    rest.is_some_and(|rest| rest.ends_with(last))
}

/// A tag that a file sets by name wins. `old` is what the last apply managed.
pub(super) fn put_tags_by_pattern(stage: &mut Stage, old: &BTreeMap<Item, String>) -> Result<()> {
    let patterns: Vec<_> = stage.directory.declared.tags.iter().filter(|tags| tags.is_pattern).collect();
    if patterns.is_empty() {
        return Ok(());
    }
    let mut tables = stage.store.subtree(&Securable::load(stage.store, METASTORE)?)?;
    tables.retain(|object| object.kind().stores_rows());
    let mut set = HashMap::new();
    stage.each(patterns, |stage, declared| put_pattern(stage, declared, &tables, old, &mut set));
    Ok(())
}

/// `set` has the value and the place of each tag that a pattern has set.
fn put_pattern<'a>(
    stage: &mut Stage,
    DeclaredTags { on: At { value: on, place }, tags, .. }: &'a DeclaredTags,
    tables: &[Securable],
    old: &BTreeMap<Item, String>,
    set: &mut HashMap<Item, (&'a String, &'a Place)>,
) -> Placed<()> {
    if on.name.0.len() != 3 || on.kind.is_some_and(|kind| kind != Kind::Table) {
        return Err(place.error("A pattern names tables, as in shop.*.*, or their columns, as in shop.*.*.email."));
    }
    tags.iter().try_for_each(|(key, value)| key.place.of(require_tag(stage.store, &key.value, value)))?;
    let mut has_matched = false;
    for table in tables {
        // Otherwise its owner could take the tags off by renaming it.
        let matched = Item::Matched(table.id, on.name.to_string());
        if !old.contains_key(&matched)
            && !on.name.0.iter().zip(&table.full_name().0).all(|(part, own)| is_match(part, own.as_str()))
        {
            continue;
        }
        let table = stage.with_current_columns(table.clone())?;
        let columns =
            table.columns.iter().filter(|own| on.column.as_ref().is_some_and(|part| is_match(part, &own.name)));
        let mut targets = columns.map(|column| Name::new(&column.name).map(Some)).collect::<Result<Vec<_>>>()?;
        targets.extend(on.column.is_none().then_some(None));
        let mut record = table.object().clone();
        for (column, (key, value)) in targets.iter().flat_map(|column| tags.iter().map(move |tag| (column, tag))) {
            let item = Item::Tag(table.id, column.clone(), key.value.clone());
            match set.get(&item) {
                Some((other, first)) if *other != value => {
                    let message =
                        format!("This and the pattern at {first} give the tag {} two values in {table}.", key.value);
                    return Err(key.place.error(format_args!("{message} Narrow one, or set it there by name.")));
                }
                None if !stage.managed.contains_key(&item) => {
                    record.tags_mut(column.as_ref())?.insert(key.value.clone(), value.clone());
                    stage.note(item.clone(), &key.place);
                    set.insert(item, (value, &key.place));
                }
                _ => {}
            }
        }
        if !targets.is_empty() {
            stage.store.put_object(&record)?;
            stage.note(matched, place);
            has_matched = true;
        }
    }
    if has_matched { Ok(()) } else { Err(place.warning("This pattern matches nothing yet.")) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_characters() {
        for (pattern, name, matches) in [
            ("*", "a", true),
            ("*_email", "Work_Email", true),
            ("*_email", "email", false),
            ("a*b*c", "abc", true),
            ("a*a", "a", false),
            ("*ab*b", "ab", false),
            ("email", "email2", false),
        ] {
            assert_eq!(is_match(&Name::new(pattern).unwrap(), name), matches, "{pattern} {name}");
        }
    }
}
