//! Turns names into objects without telling a principal what they may not see.

use lakewarden_metastore::is_system;
use lakewarden_policies::*;
use lakewarden_sql::Target;

use crate::caller::Caller;

/// Completes a short name from the current catalog and schema.
pub fn complete(target: &Target, schema: &FullName) -> Result<FullName> {
    let depth = target.kind.lineage().len();
    let Some(missing) = depth.checked_sub(target.name.0.len()) else {
        bail!(
            ParseSyntaxError,
            "{} has too many parts: the name of a {} has at most {depth}.",
            target.name,
            target.kind
        );
    };
    Ok(FullName(schema.0.iter().take(missing).chain(&target.name.0).cloned().collect()))
}

pub(crate) fn require_changeable(object: &Securable) -> Result<()> {
    if is_system(object) {
        bail!(PermissionDenied, "The catalog system is read-only. Admins may only grant on it.");
    }
    Ok(())
}

impl Caller {
    pub(crate) fn refuse_if_foreign(&self, object: &Securable) -> Result<()> {
        if object.catalog().is_some_and(|catalog| catalog.foreign_share().is_some()) && self.is_visible(object)? {
            bail!(PermissionDenied, "The {object} is read-only, since its catalog holds a provider's share.");
        }
        Ok(())
    }

    /// The object, if the caller's listings would show it.
    pub fn visible(&self, target: &Target) -> Result<Securable> {
        let object = self.find_named(target, Privilege::Manage)?;
        if !self.is_visible(&object)? {
            self.require(object.kind().main_privilege(), &object)?;
        }
        Ok(object)
    }

    /// As [`Caller::find`], for the object that the statement itself is about.
    pub fn find_named(&self, target: &Target, wanted: Privilege) -> Result<Securable> {
        self.settings().objects.require_stored(target)?;
        self.find(self.decider(), target, &self.settings().schema, wanted)
    }

    /// Looks a name up for someone about to ask for `wanted`. The object itself is not yet authorized.
    ///
    /// Without `USE` on a parent, a missing child gets the denial that an existing one would.
    pub fn find(&self, asker: &Decider, target: &Target, schema: &FullName, wanted: Privilege) -> Result<Securable> {
        let name = complete(target, schema)?;
        let mut found = self.load(METASTORE)?;
        for (kind, part) in target.kind.lineage().into_iter().zip(&name.0) {
            if let Some(child) = self.store().child(found.id, kind, part)? {
                found = found.child(child);
                continue;
            }
            let manages = wanted == Privilege::Manage && asker.may_inspect(&found)?.is_allowed();
            if let Some(privilege) = found.kind().use_privilege().filter(|_| !manages) {
                let verdict = asker.check(privilege, &found)?;
                if !verdict.is_allowed() {
                    self.enforce(verdict)?;
                }
            }
            return Err(self.not_found(target.kind, &name, &found, kind, part)?);
        }
        Ok(found)
    }

    fn not_found(&self, wanted: Kind, name: &FullName, parent: &Securable, kind: Kind, part: &Name) -> Result<Error> {
        let what =
            if kind.namespace() == Kind::Table.namespace() { "table or view".to_owned() } else { kind.to_string() };
        let mut message = format!("There is no {what} {}", parent.full_name().child(part));
        if kind != wanted {
            message += &format!(", and so no {name}");
        }
        let mut similar: Vec<_> = (self.store().children(parent)?.into_iter())
            .filter(|sibling| sibling.kind().namespace() == kind.namespace())
            .map(|sibling| (strsim::damerau_levenshtein(sibling.name.as_str(), part.as_str()), sibling))
            .filter(|(distance, _)| *distance <= 1 + part.as_str().len() / 4)
            .collect();
        similar.sort_by_key(|(distance, _)| *distance);
        message.push('.');
        for (_, sibling) in similar {
            if self.is_visible(&sibling)? {
                message += &format!(" Did you mean {}?", sibling.full_name());
                break;
            }
        }
        Ok(ErrorClass::NotFound(wanted.namespace()).error(message))
    }

    pub fn completions(&self, parent: &FullName) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for kind in [Kind::Metastore, Kind::Catalog, Kind::Schema, Kind::Table] {
            let target = Target { kind, name: parent.clone() };
            let Ok(object) = self.visible(&target) else { continue };
            names.extend(object.columns.iter().map(|column| sql::quote_name(&column.name)));
            names.extend(
                self.visible_children(&object, |child| child.catalog().is_some())?
                    .iter()
                    .map(|child| child.name.to_string()),
            );
        }
        names.sort();
        names.dedup();
        Ok(names)
    }
}
