//! What a rule or a tag condition can tell of a request. Requests that it cannot tell apart share Cedar's answer.
//!
//! Leaving something out here gives one principal another's answer. `policies/tests/shapes.rs` varies each part.

use std::sync::OnceLock;

use super::Subject;
use super::slice::parse_numbered;
use crate::memo::CacheKey;
use crate::*;

/// Worked out from a rule at its first use. A copy of the rule starts without, since it may be changed.
#[derive(Debug, Default)]
pub(crate) struct Prepared(OnceLock<Result<Reads>>);

#[derive(Debug)]
struct Reads {
    text_number: u64,
    principals: Vec<Name>,
    objects: Vec<FullName>,
    columns: Vec<Name>,
    owners: bool,
}

impl Clone for Prepared {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PartialEq for Prepared {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Rule {
    pub(crate) fn reads_owners(&self) -> bool {
        // An escape could spell the attribute.
        self.text.contains("owner") || self.text.contains('\\')
    }

    fn reads(&self) -> Result<&Reads> {
        let prepare = || {
            let owners = self.reads_owners();
            let mut reads = Reads {
                text_number: parse_numbered(&self.text)?.0,
                principals: vec![],
                objects: vec![],
                columns: vec![],
                owners,
            };
            for (_, named) in self.named() {
                match named {
                    Named::Principal { name, .. } => reads.principals.push(name),
                    Named::Object(_, name) => reads.objects.push(name),
                    Named::Column(table, column) => {
                        reads.objects.push(table);
                        reads.columns.push(column);
                    }
                }
            }
            Ok(reads)
        };
        self.prepared.0.get_or_init(prepare).as_ref().map_err(Clone::clone)
    }

    /// Adds the rule, and what it can tell of the principal, the workspace and the object.
    pub(crate) fn observe(
        &self,
        facts: &dyn Facts,
        subject: &Subject,
        on: &Securable,
        shape: &mut CacheKey,
    ) -> Result<()> {
        let (reads, principal) = (self.reads()?, &subject.principal);
        shape.add((reads.text_number, on.kind(), principal.is_group(), &subject.workspace));
        reads.principals.iter().for_each(|name| shape.add((subject.is_named(name), principal.name == *name)));
        reads.objects.iter().for_each(|name| shape.add(on.full_name().0.starts_with(&name.0)));
        self.attributes.iter().for_each(|name| shape.add(principal.attributes.get(name)));
        self.tag_keys.iter().for_each(|key| shape.add(on.effective_tag(key)));
        for link in std::iter::successors(Some(on).filter(|_| reads.owners), |link| link.parent()) {
            shape.add((&facts.principal(link.owner)?.name, subject.is(link.owner)));
        }
        Ok(())
    }

    pub(crate) fn names_columns(&self) -> bool {
        !self.reads().is_ok_and(|reads| reads.columns.is_empty())
    }

    /// Adds what else it can tell of a column.
    pub(crate) fn observe_column(&self, column: &Column, shape: &mut CacheKey) -> Result<()> {
        self.reads()?.columns.iter().for_each(|name| shape.add(name.is(&column.name)));
        self.tag_keys.iter().for_each(|key| shape.add(column.tags.get(key)));
        Ok(())
    }
}

impl TagCondition {
    /// Adds the value of each tag that it tests.
    pub(crate) fn observe<'a>(&self, tag: &impl Fn(&Name) -> Option<&'a String>, shape: &mut CacheKey) {
        match self {
            Self::Has(key) => shape.add(tag(key).is_some()),
            Self::HasValue(key, _) => shape.add(tag(key)),
            Self::Not(inner) => inner.observe(tag, shape),
            Self::All(parts) | Self::Any(parts) => parts.iter().for_each(|part| part.observe(tag, shape)),
        }
    }
}
