//! Search, among what the caller's listings show.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use lakewarden_catalog::Caller;
use lakewarden_metastore::Within;
use lakewarden_policies::*;

use crate::explore::tree::item;
use crate::explore::types::{Item, Match};

const MAX_RESULTS: usize = 50;

const MAX_MATCHES: usize = 4;

const MAX_CHARS: usize = 1_000;

/// The best first: where the words are, and whether they need only begin a word.
const ROUNDS: [(Within, bool); 4] =
    [(Within::Name, false), (Within::Name, true), (Within::Anywhere, false), (Within::Anywhere, true)];

/// A visible parent.
struct Parent {
    object: Securable,
    /// If set, no other child is visible.
    held: Option<BTreeSet<ObjectId>>,
}

fn matches(object: &Object, words: &[&str]) -> Vec<Match> {
    let tags = |tags: &Tags| {
        tags.iter().map(|(key, value)| format!("{} {value}", key.as_str()).trim_end().to_owned()).collect::<Vec<_>>()
    };
    let mut texts = vec![("name", object.name.as_str().to_owned())];
    texts.extend(object.columns.iter().map(|column| ("column", column.name.clone())));
    texts.extend(tags(&object.tags).into_iter().map(|tag| ("tag", tag)));
    texts.extend(object.comment.iter().map(|comment| ("comment", comment.clone())));
    let words: Vec<_> = words.iter().map(|word| word.trim_matches(|c: char| !c.is_alphanumeric())).collect();
    let is_match = |text: &str| words.iter().any(|word| text.to_lowercase().contains(word));
    texts.retain(|(_, text)| is_match(text));
    for column in &object.columns {
        let own = tags(&column.tags)
            .into_iter()
            .map(|tag| ("tag", tag))
            .chain(column.comment.clone().map(|comment| ("comment", comment)));
        texts.extend(
            own.filter(|(_, text)| is_match(text)).map(|(field, text)| (field, format!("{}: {text}", column.name))),
        );
    }
    texts.into_iter().take(MAX_MATCHES).map(|(field, text)| Match { field, text }).collect()
}

pub(crate) fn search(caller: &Caller, text: &str) -> Result<Vec<Item>> {
    if text.chars().count() > MAX_CHARS {
        bail!(LimitExceeded, "A search may have at most {MAX_CHARS} characters.");
    }
    let text = text.trim().to_lowercase();
    let words: Vec<_> = text.split_whitespace().filter(|word| word.contains(char::is_alphanumeric)).collect();
    let (mut found, mut seen, mut parents) = (with_full_name(caller, &text)?, HashSet::new(), HashMap::new());
    seen.extend(found.iter().map(|object| object.id));
    for (within, as_prefixes) in ROUNDS.into_iter().filter(|_| !words.is_empty()) {
        let mut after = ObjectId(0);
        while found.len() < MAX_RESULTS {
            let page = caller.store().search(&words, within, as_prefixes, after)?;
            let Some([last, _]) = page.last() else { break };
            after = *last;
            for [id, parent] in page.into_iter().filter(|[id, _]| seen.insert(*id)) {
                // A listing shows nothing below a hidden parent, so its children need not be read.
                if found.len() < MAX_RESULTS
                    && let Some(parent) = visible_once(caller, parent, &mut parents)?
                    && parent.held.as_ref().is_none_or(|held| held.contains(&id))
                {
                    let object = parent.object.child(caller.store().object(id)?);
                    found.extend(caller.is_visible(&object)?.then_some(object));
                }
            }
        }
    }
    Ok(found.iter().map(|object| Item { matches: matches(object, &words), ..item(object) }).collect())
}

fn visible_once<'a>(
    caller: &Caller,
    id: ObjectId,
    known: &'a mut HashMap<ObjectId, Option<Parent>>,
) -> Result<Option<&'a Parent>> {
    let parent = match known.entry(id) {
        Entry::Occupied(known) => known.into_mut(),
        Entry::Vacant(unknown) => {
            let object = caller.load(id)?;
            let held = caller.is_visible(&object)?.then(|| caller.held_in(&object)).transpose()?;
            unknown.insert(held.map(|held| Parent { object, held }))
        }
    };
    Ok(parent.as_ref())
}

fn with_full_name(caller: &Caller, text: &str) -> Result<Vec<Securable>> {
    let (Ok(name), mut found) = (FullName::parse(text), Vec::new()) else { return Ok(Vec::new()) };
    for kind in Kind::ALL.iter().copied().filter(|kind| kind.parent() != Kind::Metastore) {
        if let Some(object) = Securable::find(caller.store(), kind, &name)?.filter(|object| object.kind() == kind)
            && caller.is_visible(&object)?
        {
            found.push(object);
        }
    }
    Ok(found)
}
