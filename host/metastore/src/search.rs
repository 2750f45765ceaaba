//! Finds objects a page at a time, by parent or by their words.

use std::sync::Arc;

use lakewarden_policies::{Object, ObjectId, PrincipalId, Result, Rule, Securable};

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

use crate::Transaction;
use crate::lookup::{Lookup, Within};
use crate::record::Link;

/// What a search finds an object by: its name, its columns' names, its tags and its comments.
pub(crate) fn searched_texts(object: &Object) -> [String; 4] {
    let columns = || object.columns.iter();
    let tags = object.tags.iter().chain(columns().flat_map(|column| &column.tags));
    let comments = object.comment.iter().chain(columns().filter_map(|column| column.comment.as_ref()));
    [
        vec![object.name.as_str()],
        columns().map(|column| column.name.as_str()).collect(),
        tags.flat_map(|(key, value)| [key.as_str(), value]).collect(),
        comments.map(String::as_str).collect(),
    ]
    .map(|texts| texts.join("\n"))
}

/// In lower case and without accents, as SQLite's search has them.
pub(crate) fn words_of(text: &str) -> Vec<String> {
    let plain: String = text.to_lowercase().nfd().filter(|letter| !is_combining_mark(*letter)).collect();
    plain.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_owned).collect()
}

/// Whether [`Transaction::search`] would find the object.
pub fn has_words(object: &Object, words: &[&str], within: Within, as_prefixes: bool) -> bool {
    let texts = searched_texts(object);
    let texts: Vec<_> =
        texts.iter().take(if within == Within::Name { 1 } else { usize::MAX }).map(|text| words_of(text)).collect();
    words.iter().map(|word| words_of(word)).all(|phrase| {
        let Some((last, first)) = phrase.split_last() else { return true };
        let is_phrase = |run: &[String]| {
            run.starts_with(first) && run.last().is_some_and(|own| own == last || as_prefixes && own.starts_with(last))
        };
        texts.iter().any(|text| text.windows(phrase.len()).any(is_phrase))
    })
}

impl Transaction {
    /// The next children in order of name, and of id where a function shares a table's name.
    pub fn children_after(&self, parent: &Securable, (name, id): (&str, ObjectId)) -> Result<Vec<Securable>> {
        let children =
            self.find::<Arc<Object>>(Lookup::ChildrenAfter { parent: parent.id, name: name.to_owned(), id })?;
        Ok(children.into_iter().map(|child| parent.child(child)).collect())
    }

    /// Whether it has more than a page of children.
    pub fn is_long(&self, parent: ObjectId) -> Result<bool> {
        Ok(self.find_one::<Link>(Lookup::ChildPastPage(parent))?.is_some())
    }

    /// The objects that a principal owns or has a grant on, each with its parent.
    pub fn held_by(&self, principal: PrincipalId) -> Result<Vec<[ObjectId; 2]>> {
        Ok([self.with_parents(Lookup::OwnedBy(principal))?, self.with_parents(Lookup::GrantedTo(principal))?].concat())
    }

    /// Whether a rule that permits is limited to something in this schema.
    pub fn has_permits_below(&self, schema: &Securable) -> Result<bool> {
        Ok(self.find_one::<Arc<Rule>>(Lookup::PermitBelow(schema.full_name().clone()))?.is_some())
    }

    /// The next objects, in order of id, that have all the words, or with `as_prefixes` words that begin with them.
    /// Each comes with its parent.
    pub fn search(
        &self,
        words: &[&str],
        within: Within,
        as_prefixes: bool,
        after: ObjectId,
    ) -> Result<Vec<[ObjectId; 2]>> {
        self.with_parents(Lookup::Search {
            words: words.iter().map(|word| (*word).to_owned()).collect(),
            within,
            as_prefixes,
            after,
        })
    }

    fn with_parents(&self, lookup: Lookup) -> Result<Vec<[ObjectId; 2]>> {
        Ok(self.find::<Link>(lookup)?.iter().filter_map(|link| Some([link.id, link.parent?])).collect())
    }
}
