//! A change that makes no difference today can make one later, when a grant or a membership would have ended.

use std::collections::BTreeSet;

use lakewarden_metastore::{Contents, now};
use lakewarden_policies::Until;

/// Each takes a whole comparison.
const MAX_TIMES: usize = 8;

/// The ends that only one side has, in order. Of many, it gives the first ones and the last.
pub(super) fn changed_ends(before: &Contents, after: &Contents) -> Vec<Until> {
    let ending = |contents: &Contents| {
        let grants = contents.grants.iter().filter_map(|&(on, to, grant)| Some((grant.until?, on.0, to, Some(grant))));
        BTreeSet::from_iter(grants.chain(contents.members.iter().filter_map(|it| Some((it.2?, it.0.0, it.1, None)))))
    };
    let (old, new) = (ending(before), ending(after));
    let mut ends: Vec<_> =
        old.symmetric_difference(&new).map(|(end, ..)| *end).filter(|end| end.seconds() > now()).collect();
    ends.dedup();
    let last = ends.pop();
    ends.into_iter().take(MAX_TIMES - 1).chain(last).collect()
}

pub(super) fn once_ended(contents: &Contents, end: Until) -> Contents {
    let mut later = contents.clone();
    later.grants.retain(|(.., grant)| Until::holds(grant.until, end.seconds()));
    later.members.retain(|member| Until::holds(member.2, end.seconds()));
    later
}

/// Adds the changes that are not known from an earlier time.
pub(super) fn add_later<T: Clone + PartialEq>(
    known: &mut Vec<T>,
    later: Vec<T>,
    end: Until,
    from: fn(&mut T) -> &mut Option<Until>,
) {
    let mut earlier = known.clone();
    earlier.iter_mut().for_each(|change| *from(change) = None);
    for mut change in later.into_iter().filter(|change| !earlier.contains(change)) {
        *from(&mut change) = Some(end);
        known.push(change);
    }
}

pub(super) fn as_text<S: serde::Serializer>(time: &Option<Until>, serializer: S) -> Result<S::Ok, S::Error> {
    serde::Serialize::serialize(&time.map(|time| time.to_string()), serializer)
}
