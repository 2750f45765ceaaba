//! Search, among what the caller's listings show.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, HashSet};

use lakewarden_catalog::Caller;
use lakewarden_metastore::{Within, has_words};
use lakewarden_policies::*;

use crate::tree::item;
use crate::types::{Item, Match};

const MAX_RESULTS: usize = 50;

const MAX_MATCHES: usize = 4;

const MAX_CHARS: usize = 1_000;

/// A caller who can see no more objects than this has them searched one by one.
const FEW: usize = 2_000;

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

pub fn search(caller: &Caller, text: &str) -> Result<Vec<Item>> {
    if text.chars().count() > MAX_CHARS {
        bail!(LimitExceeded, "A search may have at most {MAX_CHARS} characters.");
    }
    let text = text.trim().to_lowercase();
    let words: Vec<_> = text.split_whitespace().filter(|word| word.contains(char::is_alphanumeric)).collect();
    let (mut found, mut seen, mut parents) = (with_full_name(caller, &text)?, HashSet::new(), HashMap::new());
    found.extend(with_partial_name(caller, &text)?);
    found.retain(|object| seen.insert(object.id));
    found.truncate(MAX_RESULTS);
    let mut few = None;
    for (within, as_prefixes) in ROUNDS.into_iter().filter(|_| !words.is_empty()) {
        let (mut after, mut passed) = (ObjectId(0), 0);
        while found.len() < MAX_RESULTS {
            // The index has many matches that the caller cannot see.
            if few.is_none() && passed > 3 * MAX_RESULTS {
                few = Some(few_candidates(caller)?);
            }
            if let Some(Some(candidates)) = &few {
                for object in candidates.iter().filter(|object| has_words(object, &words, within, as_prefixes)) {
                    if found.len() < MAX_RESULTS && seen.insert(object.id) && caller.is_visible(object)? {
                        found.push(object.clone());
                    }
                }
                break;
            }
            let page = caller.store().search(&words, within, as_prefixes, after)?;
            let Some([last, _]) = page.last() else { break };
            (after, passed) = (*last, passed + page.len());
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

/// All that the caller could see, in order of id, unless that is more than a few.
fn few_candidates(caller: &Caller) -> Result<Option<Vec<Securable>>> {
    let (mut found, mut parents, mut tried) = (Vec::new(), vec![caller.load(METASTORE)?], 0);
    while let Some(parent) = parents.pop() {
        let (held, mut after) = (caller.held_children(&parent)?, (String::new(), ObjectId(0)));
        let mut children = held.clone().unwrap_or_default();
        while held.is_none() && tried + children.len() <= FEW {
            let page = caller.store().children_after(&parent, (&after.0, after.1))?;
            let Some(last) = page.last() else { break };
            after = (last.name.as_str().to_owned(), last.id);
            children.extend(page);
        }
        tried += children.len();
        if tried > FEW {
            return Ok(None);
        }
        for child in children.into_iter().filter(|child| child.kind().is_in_catalog()) {
            if child.kind().has_children() && caller.is_visible(&child)? {
                parents.push(child.clone());
            }
            found.push(child);
        }
    }
    found.sort_by_key(|object| object.id);
    Ok(Some(found))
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

/// For a name that leaves out the catalog or the end of its last part, such as `sales.rev`.
fn with_partial_name(caller: &Caller, text: &str) -> Result<Vec<Securable>> {
    let (mut schemas, mut found) = (Vec::new(), Vec::new());
    let Some((above, start)) = FullName::parse(text).ok().and_then(|mut name| name.0.pop().map(|last| (name, last)))
    else {
        return Ok(found);
    };
    if above.0.len() == 1 {
        for catalog in caller.visible_children(&caller.load(METASTORE)?, |child| child.kind() == Kind::Catalog)? {
            schemas.push(FullName([catalog.full_name().0.clone(), above.0.clone()].concat()));
        }
    }
    for name in schemas.iter().chain([&above]) {
        let Some(schema) = Securable::find(caller.store(), Kind::Schema, name)? else { continue };
        let children = match caller.held_children(&schema)? {
            Some(held) => held,
            None => caller.store().children_after(&schema, (start.as_str(), ObjectId(0)))?,
        };
        for child in children.into_iter().filter(|child| child.name.as_str().starts_with(start.as_str())) {
            found.extend(caller.is_visible(&child)?.then_some(child));
        }
    }
    Ok(found)
}
