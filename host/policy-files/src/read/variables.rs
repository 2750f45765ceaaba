//! `${name}`, which lets one directory serve several homes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use lakewarden_policies::{ErrorClass, Result, bail};

use super::node::Node;
use crate::problems::{File, Placed, Problems};

const MAX_VALUE_CHARS: usize = 255;

#[derive(Default)]
pub(super) struct Variables {
    defaults: BTreeMap<String, String>,
    given: BTreeMap<String, String>,
    used: BTreeSet<String>,
}

/// A value lands inside TOML, SQL and Cedar, so it may hold nothing that ends a string or starts a comment.
fn require_plain(name: &str, value: &str) -> Result<()> {
    let is_plain = |c: char| c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | '@');
    if value.is_empty()
        || !value.chars().all(is_plain)
        || value.contains("--")
        || value.chars().count() > MAX_VALUE_CHARS
    {
        bail!(
            InvalidArgument,
            "The variable {name} must be 1 to {MAX_VALUE_CHARS} letters, digits, _ . @ and single -."
        );
    }
    Ok(())
}

impl Variables {
    pub(super) fn new(given: &[(String, String)]) -> Result<Self> {
        given.iter().try_for_each(|(name, value)| require_plain(name, value))?;
        let given = given.iter().map(|(name, value)| (name.to_lowercase(), value.clone())).collect();
        Ok(Self { given, ..Self::default() })
    }

    /// Reads `[variables]`. The file's other faults are reported once its variables are filled in.
    pub(super) fn read_defaults(&mut self, file: &Arc<File>, problems: &mut Problems) {
        if !file.text.to_lowercase().contains("variables") {
            return;
        }
        let document = super::node::parse(file, &mut Problems::default());
        let sections = Node::root(file, &document).entries().unwrap_or_default();
        for (_, section) in sections.iter().filter(|(key, _)| key.value.eq_ignore_ascii_case("variables")) {
            for (name, value) in problems.keep(section.entries()).unwrap_or_default() {
                problems.keep(self.set_default(name.value, &value));
            }
        }
    }

    fn set_default(&mut self, name: &str, value: &Node) -> Placed<()> {
        value.place.of(require_plain(name, value.text()?))?;
        match self.defaults.insert(name.to_lowercase(), value.text()?.to_owned()) {
            Some(_) => Err(value.place.error(format_args!("The variable {name} is declared twice."))),
            None => Ok(()),
        }
    }

    /// Values hold no line break, so every line keeps its number. `$${` stands for `${`.
    pub(super) fn fill(&mut self, file: Arc<File>, problems: &mut Problems) -> Arc<File> {
        let (mut filled, mut rest) = (String::new(), file.text.as_str());
        while let Some((before, after)) = rest.split_once("${") {
            filled += before;
            let name = after.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or_default();
            let tail = after.strip_prefix(name).and_then(|tail| tail.strip_prefix('}')).filter(|_| !name.is_empty());
            let name = name.to_lowercase();
            rest = after;
            match (tail, self.given.get(&name).or(self.defaults.get(&name))) {
                _ if before.ends_with('$') => filled.push('{'),
                (None, _) => filled += "${",
                (Some(tail), Some(value)) => {
                    filled += value;
                    rest = tail;
                    self.used.insert(name);
                }
                (Some(_), None) => {
                    filled += "${";
                    problems.add(file.at(file.text.len() - after.len() - 2).error(format_args!(
                        "The variable {name} has no value. Give it in [variables] or with --var, or write $${{ for plain text."
                    )));
                }
            }
        }
        if filled.is_empty() { file } else { file.with_text(filled + rest) }
    }

    /// The values given on the command line that differ from the files' own.
    pub(super) fn overrides(mut self, problems: &mut Problems) -> BTreeMap<String, String> {
        for name in self.given.keys().filter(|name| !self.used.contains(*name) && !self.defaults.contains_key(*name)) {
            problems.add(ErrorClass::InvalidArgument.error(format_args!("No file uses the variable {name}.")).into());
        }
        self.given.retain(|name, value| self.defaults.get(name) != Some(value));
        self.given
    }
}
