//! Matches the columns that a table's log has now with those that the metastore holds policies and tags for.

use std::sync::Arc;

use lakewarden_metastore::Transaction;
use lakewarden_policies::*;

use crate::former_names::masks_of_new_columns;
use crate::in_force::may_reach;

/// The position that a stored column has now.
fn position_of(table: &Object, position: usize, found: &[Column]) -> Option<usize> {
    let stored = table.columns.get(position)?;
    let named = |name: &str| found.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
    let is_it = |column: &Column| column.is_stored_as(stored);
    let same = if found.get(position).is_some_and(is_it) { Some(position) } else { found.iter().position(is_it) };
    match &stored.id {
        _ if same.is_some() => same,
        Some(_) => {
            // It was dropped and added again, unless another of the stored columns has taken its name.
            let is_new =
                |at: &usize| found.get(*at).is_some_and(|it| table.columns.iter().all(|other| !other.is_stored_as(it)));
            named(&stored.name).filter(is_new)
        }
        // A record from before ids were kept. A rename leaves a column in its place, and a new one has a higher id.
        None if found.iter().all(|column| column.id.is_some())
            && found.is_sorted_by_key(|column| &column.id)
            && table.columns.iter().all(|column| named(&column.name).is_some()) =>
        {
            Some(position)
        }
        None => named(&stored.name),
    }
}

/// The table's record with the log's columns. Under column mapping, policies and tags follow a column that was renamed.
pub fn with_found_columns(
    store: &Transaction,
    table: &Securable,
    found: Vec<Column>,
    rules: &[Arc<Rule>],
) -> Result<Object> {
    let (mut record, mut renames, mut lost) = (table.object().clone(), Vec::new(), Vec::new());
    record.columns.clone_from(&found);
    for (position, stored) in table.columns.iter().enumerate() {
        let name = Name::new(&stored.name)?;
        let is_read = || rules.iter().any(|rule| rule.uses_column(table.full_name(), &name));
        match position_of(table, position, &found).and_then(|now| record.columns.get_mut(now)) {
            Some(column) => {
                (column.mask, column.comment) = (stored.mask.clone(), stored.comment.clone());
                (column.tags, column.followed) = (stored.tags.clone(), stored.followed.clone());
                if !name.is(&column.name) {
                    renames.push((name.clone(), Name::new(&column.name)?));
                    lost.extend(is_read().then(|| Column::new(&stored.name, &stored.data_type)));
                }
            }
            None if stored.mask.is_some()
                || !stored.tags.is_empty()
                || is_read()
                || table.policy_columns().any(|read| *read == name) =>
            {
                lost.push(stored.clone())
            }
            None => {}
        }
    }
    if !renames.is_empty() {
        // A rule names its columns in a file, so the table keeps a copy that can follow them.
        let is_affected = |rule: &Rule| renames.iter().any(|(old, _)| rule.uses_column(table.full_name(), old));
        let own = TablePolicy::in_force(store, table, &|rule, column| {
            Ok(is_affected(rule) && may_reach(store, rule, table, column)?)
        })?;
        let own_count = own.len() - table.inherited.len();
        record.inherited.extend(own.into_iter().take(own_count).filter(|policy| policy.rule().is_some()));
        rename_in_policies(&mut record, &renames);
    }
    // Without an id it is not certain which column is the stored one, so its namesake stays protected too.
    for stored in table.columns.iter().filter(|stored| stored.id.is_none() && !renames.is_empty()) {
        if let Ok(namesake) = record.column_mut(&Name::new(&stored.name)?) {
            namesake.mask = namesake.mask.take().or_else(|| stored.mask.clone());
            namesake.tags.extend(stored.tags.clone());
        }
    }
    for stored in lost {
        // Another writer took it away. Its policies then fail to bind, which closes the table.
        match record.column(&Name::new(&stored.name)?) {
            None => record.columns.push(stored),
            Some(_) if stored.id.is_some() => bail!(
                InvalidPolicy,
                "Another writer dropped the column {} of {table}, which a policy uses, and gave its name to another. Undo that rename.",
                stored.name
            ),
            Some(_) => {}
        }
    }
    // A column that is added later is protected by the table's name too.
    let masks = masks_of_new_columns(store, &table.with(record.clone()), table)?;
    let is_renamed = |mask: &TablePolicy| renames.iter().any(|(_, new)| mask.column.as_ref() == Some(new));
    record.inherited.extend(masks.into_iter().filter(|mask| !is_renamed(mask)));
    Ok(record)
}

fn rename_in_policies(record: &mut Object, renames: &[(Name, Name)]) {
    let rename = |name: &mut Name| {
        if let Some((_, new)) = renames.iter().find(|(old, _)| old == name) {
            *name = new.clone();
        }
    };
    let masks = record.columns.iter_mut().filter_map(|column| column.mask.as_mut());
    for argument in record.row_filter.iter_mut().chain(masks).flat_map(|call| &mut call.arguments) {
        if let Argument::Column(name) = argument {
            rename(name);
        }
    }
    for policy in record.inherited.iter_mut().chain(&mut record.superseded) {
        policy.column.iter_mut().chain(policy.arguments.iter_mut().flatten()).for_each(rename);
    }
    if let Details::Table(details) = &mut record.details {
        for key in &mut details.keys {
            let own =
                key.references.iter_mut().filter(|(table, _)| *table == record.id).flat_map(|(_, columns)| columns);
            key.columns.iter_mut().chain(own).for_each(rename);
        }
    }
}
