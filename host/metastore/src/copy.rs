//! Copies a whole metastore from one backend to another.

use lakewarden_policies::{Details, Result};

use crate::backend::View;
use crate::lookup::Lookup;
use crate::record::{Change, Record};

/// Each kind comes after those that it refers to. Profiles, secrets and modules come with their owners.
const EVERYTHING: [Lookup; 14] = [
    Lookup::Principals,
    Lookup::Memberships,
    Lookup::Objects,
    Lookup::Grants,
    Lookup::Rules,
    Lookup::AllManaged,
    Lookup::Tokens(None),
    Lookup::RecipientTokens(None),
    Lookup::PropagatingTags,
    Lookup::FormerNamesLeftBy(i64::MAX),
    Lookup::DroppedToPurgeBy(i64::MAX),
    Lookup::TableCommits,
    Lookup::AccessRequests,
    Lookup::Restored,
];

fn attached_to(record: &Record) -> Option<Lookup> {
    match record {
        Record::Principal(principal) => Some(Lookup::Profile(principal.id)),
        Record::Object(object) => match &object.details {
            Details::Function(function) => function.wasm.as_ref().map(|code| Lookup::Module(code.module.clone())),
            Details::Table(_) | Details::View(_) => None,
            _ => Some(Lookup::Secret(object.id)),
        },
        Record::Profile(_)
        | Record::Membership(_)
        | Record::Link(_)
        | Record::Secret(_)
        | Record::Grant(_)
        | Record::Rule(_)
        | Record::Managed(_)
        | Record::Module(_)
        | Record::Token(_)
        | Record::RecipientToken(_)
        | Record::PropagatingTag(_)
        | Record::FormerName(_)
        | Record::Dropped(_)
        | Record::TableCommit(_)
        | Record::AccessRequest(_)
        | Record::Restored(_) => None,
    }
}

/// `to` is a locked view of an empty metastore. Its versions and ids go on from those of `from`.
pub(crate) fn copy(from: &dyn View, mut to: Box<dyn View>) -> Result<()> {
    to.continue_from(from.version(), from.last_id()?)?;
    for lookup in &EVERYTHING {
        let mut records = from.find(lookup)?;
        // A parent has a lower id than its children, unless a table has moved to it.
        records.sort_by_cached_key(|record| {
            (matches!(record, Record::Object(it) if it.kind().is_relation()), record.key())
        });
        for record in records {
            let attached = attached_to(&record).map_or(Ok(Vec::new()), |lookup| from.find(&lookup))?;
            [record].into_iter().chain(attached).try_for_each(|record| to.apply(&Change::Put(record)))?;
        }
    }
    to.commit()
}
