//! Invariants: a search of the catalog for a breach, and a proof for all that could be added to it.

mod breaches;
mod counterexample;
mod exposure;
mod formula;
mod proofs;
mod solver;

use std::collections::BTreeSet;
use std::sync::Arc;

pub(crate) use breaches::require_no_breach;
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
pub use proofs::Proofs;

use crate::access::AccessIndex;
use crate::lookup::{self, Reference};
use crate::problems::{At, Placed};
use crate::read::Invariant;

/// An invariant, with what its names stand for.
pub(crate) struct Terms<'a> {
    invariant: &'a Invariant,
    who: Vec<Arc<Principal>>,
    except: Vec<Arc<Principal>>,
    /// With none, everything counts.
    within: Vec<Securable>,
    allowed: Vec<Securable>,
}

impl<'a> Terms<'a> {
    pub(crate) fn new(invariant: &'a Invariant, store: &Transaction) -> Placed<Self> {
        let principals = |names: &[At<Name>]| {
            names.iter().map(|name| name.place.of(lookup::principal(store, &name.value))).collect::<Placed<_>>()
        };
        let objects = |references: &[At<Reference>], fits: fn(Kind) -> bool, wanted: &str| {
            let find = |At { value, place }: &At<Reference>| match place.of(value.find(store))? {
                object if fits(object.kind()) && value.column.is_none() => Ok(object),
                _ => Err(place.error(format_args!("Expected {wanted}."))),
            };
            references.iter().map(find).collect::<Placed<_>>()
        };
        Ok(Self {
            invariant,
            who: principals(&invariant.who)?,
            except: principals(&invariant.except)?,
            within: objects(
                &invariant.within,
                |kind| matches!(kind, Kind::Catalog | Kind::Schema),
                "a catalog or a schema",
            )?,
            allowed: objects(
                &invariant.allowed,
                |kind| kind.parent() == Kind::Schema,
                "a table, a view or a function",
            )?,
        })
    }

    /// The columns in its scope that have its tag.
    pub(crate) fn tagged(&self, index: &AccessIndex) -> BTreeSet<(ObjectId, Name)> {
        let is_within = |table: &&Securable| {
            self.within.is_empty()
                || self.within.iter().any(|scope| table.full_name().0.starts_with(&scope.full_name().0))
        };
        let columns = index
            .objects()
            .iter()
            .filter(is_within)
            .flat_map(|table| table.columns.iter().map(|column| (table.id, column)));
        columns
            .filter(|(_, column)| self.invariant.covers(column))
            .filter_map(|(id, column)| Some((id, Name::new(&column.name).ok()?)))
            .collect()
    }
}
