//! Finds the policies that a drop, a rename or a change of columns would break.

use std::collections::{BTreeMap, HashSet};

use lakewarden_metastore::{Item, Target};
use lakewarden_policies::sql::{Lexed, Token};
use lakewarden_policies::*;

use super::Run;
use super::create::require_distinct;

pub(super) fn list(objects: &[Securable]) -> String {
    const SHOWN: usize = 10;
    let names: Vec<_> = objects.iter().take(SHOWN).map(Securable::to_string).collect();
    let more = objects.len().saturating_sub(SHOWN);
    if more == 0 { names.join(", ") } else { format!("{} and {more} more", names.join(", ")) }
}

impl Run {
    /// Objects whose filters, masks or policies rest on this one, however indirectly.
    ///
    /// Attachments hold their function by id, so with `by_name_only` they do not count as direct users.
    pub(super) fn policies_using(&self, object: &Securable, by_name_only: bool) -> Result<Vec<Securable>> {
        let (mut holders, mut seen) = (BTreeMap::new(), HashSet::new());
        let mut pending = vec![object.clone()];
        while let Some(used) = pending.pop() {
            if used.kind() == Kind::Function && !(by_name_only && used.id == object.id) {
                for id in self.store().users_of(&Target::Object(used.id))? {
                    holders.insert(id, self.load(id)?);
                }
                if self.masks_for_a_rule(&used)? {
                    holders.insert(used.id, used.clone());
                }
            }
            for id in self.store().users_of(&Target::Named(used.kind(), used.full_name()))? {
                if seen.insert(id) {
                    pending.push(self.load(id)?);
                }
            }
        }
        Ok(holders.into_values().collect())
    }

    /// Names only what the caller may see.
    pub(super) fn visible_list(&self, objects: Vec<Securable>) -> Result<String> {
        let mut visible = Vec::new();
        for object in &objects {
            if self.is_visible(object)? {
                visible.push(object.clone());
            }
        }
        Ok(match (visible.len(), objects.len()) {
            (0, _) => "objects that you cannot see".to_owned(),
            (shown, all) if shown < all => format!("{} and objects that you cannot see", list(&visible)),
            _ => list(&visible),
        })
    }

    pub(super) fn refuse_breaking_rename(&self, object: &Securable) -> Result<()> {
        for renamed in self.store().subtree(object)? {
            for item in [Item::NamedObject(renamed.id), Item::Object(renamed.id)] {
                if self.store().managed_at(&item)?.is_some() {
                    self.require_unnamed(item, self.visible_list(vec![renamed.clone()])?)?;
                }
            }
            let holders = self.policies_using(&renamed, true)?;
            if !holders.is_empty() {
                bail!(
                    DependentObjects,
                    "A policy on {} uses {renamed} by its name. Change the policy first.",
                    self.visible_list(holders)?
                );
            }
        }
        Ok(())
    }

    /// New columns for an existing table or view, with the masks and tags that their namesakes had.
    pub(super) fn carry_over(&self, old: &Securable, mut columns: Vec<Column>) -> Result<Vec<Column>> {
        require_distinct(columns.iter().map(|column| column.name.as_str()))?;
        for before in &old.columns {
            let name = Name::new(&before.name)?;
            match columns.iter_mut().find(|column| name.is(&column.name)) {
                Some(after) => {
                    (after.mask, after.tags) = (before.mask.clone(), before.tags.clone());
                    after.followed.clone_from(&before.followed);
                }
                None => {
                    // Older versions would give its values without the tag.
                    let propagating = self.store().propagating_tags()?;
                    if let Some(key) =
                        before.tags.keys().find(|key| old.kind().stores_rows() && propagating.contains(key))
                    {
                        bail!(
                            DependentObjects,
                            "The column {name} of {old} must stay while it has the propagating tag {key}. Unset that, or drop the table."
                        );
                    }
                    if let Some(reader) = self.reader_of(old, before, &name)? {
                        bail!(DependentObjects, "The column {name} of {old} must stay: {reader} reads or masks it.");
                    }
                }
            }
        }
        Ok(columns)
    }

    fn reader_of(&self, table: &Securable, column: &Column, name: &Name) -> Result<Option<String>> {
        let attached = table.row_filter.iter().chain(table.columns.iter().filter_map(|column| column.mask.as_ref()));
        let mut readers =
            column.mask.iter().chain(attached.filter(|call| call.arguments.contains(&Argument::Column(name.clone()))));
        if let Some(call) = readers.next() {
            return Ok(Some(self.load(call.function)?.to_string()));
        }
        if let Some(policy) = table.inherited.iter().find(|policy| policy.columns().any(|used| used == name)) {
            let lift = if policy.column.is_some() { "DROP MASK" } else { "DROP ROW FILTER" };
            return Ok(Some(format!("until {lift} lifts it, {}", policy.describe(self.store())?)));
        }
        if let Some(reader) = self.file_using_column(table, column, name)? {
            return Ok(Some(reader));
        }
        for scope in table.chain() {
            let mut policies = scope.policies.iter();
            if let Some(policy) =
                policies.find(|policy| policy.matches.iter().any(|found| found.condition.holds(&column.tags)))
            {
                return Ok(Some(format!("the policy {} on {scope}", policy.name)));
            }
        }
        for id in self.store().users_of(&Target::Named(table.kind(), table.full_name()))? {
            let user = self.load(id)?;
            let body = Lexed::new(user.body().map_or("", |body| &body.text))?;
            let names_it = user.column(name).is_some()
                || body.tokens().any(|token| matches!(token, Token::Word(word) if name.is(&word.value)));
            if names_it && !self.policies_using(&user, false)?.is_empty() {
                return Ok(Some(format!("a policy, through {},", self.visible_list(vec![user])?)));
            }
        }
        Ok(None)
    }
}
