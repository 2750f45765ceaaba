//! One version of the metastore, through which everything is read.

use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_policies::{Error, ErrorClass, Result};

use crate::backend::View;
use crate::index::Index;
use crate::lookup::Lookup;
use crate::record::{Change, Key, Record};

pub(crate) struct Snapshot {
    pub(crate) version: i64,
    /// `None` once it has ended.
    view: Option<Box<dyn View>>,
    /// Of the same version. Without it, decisions read the backend by key.
    pub(crate) index: Option<Arc<Index>>,
    /// Records that are slow to parse, and that decisions ask for again and again.
    parsed: HashMap<Lookup, Vec<Record>>,
}

fn ended() -> Error {
    ErrorClass::InternalError.error("The transaction has ended.")
}

impl Snapshot {
    pub(crate) fn new(view: Box<dyn View>, index: Option<Arc<Index>>) -> Self {
        Self { version: view.version(), view: Some(view), index, parsed: HashMap::new() }
    }

    pub(crate) fn view(&mut self) -> Result<&mut dyn View> {
        match &mut self.view {
            Some(view) => Ok(view.as_mut()),
            None => Err(ended()),
        }
    }

    pub(crate) fn end(&mut self) -> Result<Box<dyn View>> {
        self.view.take().ok_or_else(ended)
    }

    pub(crate) fn find(&mut self, lookup: &Lookup, found: &mut dyn FnMut(Record)) -> Result<()> {
        if self.index.as_ref().is_some_and(|index| index.find(lookup, found)) {
            return Ok(());
        }
        let records = match self.parsed.get(lookup) {
            Some(records) => records.clone(),
            None => self.view()?.find(lookup)?,
        };
        if matches!(lookup, Lookup::Object(_) | Lookup::Principal(_) | Lookup::RulesAt(_))
            && !self.parsed.contains_key(lookup)
        {
            self.parsed.insert(lookup.clone(), records.clone());
        }
        records.into_iter().for_each(found);
        Ok(())
    }

    /// In order of key, so that two versions' answers can be compared.
    pub(crate) fn sorted(&mut self, lookup: &Lookup) -> Result<Vec<Record>> {
        let mut records = Vec::new();
        self.find(lookup, &mut |record| records.push(record))?;
        records.sort_by_cached_key(Record::key);
        Ok(records)
    }

    /// Only for the holder of the write lock, whose snapshot nobody else sees.
    pub(crate) fn apply(&mut self, change: &Change) -> Result<()> {
        match change.key() {
            Key::Object(id) => drop(self.parsed.remove(&Lookup::Object(id))),
            Key::Principal(id) => drop(self.parsed.remove(&Lookup::Principal(id))),
            Key::Rule(_) => self.parsed.clear(),
            _ => {}
        }
        self.view()?.apply(change)
    }
}
