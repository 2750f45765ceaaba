//! What a principal's listings show.

use std::collections::{BTreeSet, HashMap};

use lakewarden_policies::*;

use crate::caller::Caller;

pub(crate) fn list_of(objects: &[Securable]) -> String {
    const SHOWN: usize = 10;
    let names: Vec<_> = objects.iter().take(SHOWN).map(Securable::to_string).collect();
    let more = objects.len().saturating_sub(SHOWN);
    if more == 0 { names.join(", ") } else { format!("{} and {more} more", names.join(", ")) }
}

impl Caller {
    /// Names only what the caller may see.
    pub fn visible_list(&self, objects: Vec<Securable>) -> Result<String> {
        let mut visible = Vec::new();
        for object in &objects {
            if self.is_visible(object)? {
                visible.push(object.clone());
            }
        }
        Ok(match (visible.len(), objects.len()) {
            (0, _) => "objects that you cannot see".to_owned(),
            (shown, all) if shown < all => format!("{} and objects that you cannot see", list_of(&visible)),
            _ => list_of(&visible),
        })
    }

    pub fn is_visible(&self, object: &Securable) -> Result<bool> {
        let (caller, kind) = (self.decider(), object.kind());
        let managed = if kind == Kind::Catalog { caller.may_rebind(object)? } else { caller.may_inspect(object)? };
        if kind == Kind::Metastore || managed.is_allowed() {
            return Ok(true);
        }
        if kind == Kind::Provider {
            return Ok(caller.check(Privilege::UseProvider, &self.load(METASTORE)?)?.is_allowed());
        }
        if let Some(catalog) = object.catalog()
            && caller.check(Privilege::Browse, catalog)?.is_allowed()
        {
            return Ok(true);
        }
        if let Some(privilege) = kind.use_privilege() {
            return Ok(caller.check(privilege, object)?.is_allowed());
        }
        for &privilege in Privilege::ALL.iter().filter(|privilege| privilege.applies_to(kind)) {
            let verdict = caller.check(privilege, object)?;
            // MODIFY without SELECT cannot write, but it is a privilege held.
            let lacks_only_select =
                |missing: &Missing| privilege == Privilege::Modify && missing.privilege == Privilege::Select;
            if verdict.missing().is_none_or(lacks_only_select) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn visible_children(&self, parent: &Securable, keep: impl Fn(&Securable) -> bool) -> Result<Vec<Securable>> {
        let mut visible = Vec::new();
        for child in self.children_to_try(parent)?.into_iter().filter(keep) {
            if self.is_visible(&child)? {
                visible.push(child);
            }
        }
        Ok(visible)
    }

    /// In order of name. It may leave out children that are hidden.
    pub fn children_to_try(&self, parent: &Securable) -> Result<Vec<Securable>> {
        self.held_children(parent)?.map_or_else(|| self.store().children(parent), Ok)
    }

    /// As [`Caller::held_in`], in order of name and id.
    pub fn held_children(&self, parent: &Securable) -> Result<Option<Vec<Securable>>> {
        let Some(held) = self.held_in(parent)? else { return Ok(None) };
        let mut children =
            held.into_iter().map(|id| Ok(parent.child(self.store().object(id)?))).collect::<Result<Vec<_>>>()?;
        children.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(Some(children))
    }

    /// For a long schema that gives the caller nothing as a whole: the only children that could be visible.
    pub fn held_in(&self, parent: &Securable) -> Result<Option<BTreeSet<ObjectId>>> {
        let store = self.store();
        if parent.kind() != Kind::Schema
            || self.decider().may_inherit_from(parent)?
            || !store.is_long(parent.id)?
            || store.has_permits_below(parent)?
        {
            return Ok(None);
        }
        let held = self.held.get_or_init(|| {
            let mut held = HashMap::<_, BTreeSet<_>>::new();
            for identity in self.decider().identities() {
                for [id, parent] in store.held_by(identity)? {
                    held.entry(parent).or_default().insert(id);
                }
            }
            Ok(held)
        });
        Ok(Some(held.as_ref().map_err(Clone::clone)?.get(&parent.id).cloned().unwrap_or_default()))
    }
}
