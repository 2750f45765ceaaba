//! Turns a directory into declarations, rules and tests. Nothing here looks at a metastore.

mod declarations;
mod expectations;
mod files;
mod invariants;
mod node;
mod sharing;
mod variables;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use declarations::*;
pub(crate) use expectations::{Expectation, GivenRows, QueryResult, Test};
use files::Language;
pub(crate) use invariants::Invariant;
use lakewarden_policies::{ErrorClass, Result, Rule, bail};
use node::Node;
pub(crate) use sharing::{DeclaredItem, DeclaredShare};
use variables::Variables;

use crate::problems::{File, Place, Problems};

/// The contents of a policy directory.
#[derive(Default)]
pub struct Directory {
    root: PathBuf,
    pub(crate) declared: Declarations,
    /// By id.
    pub(crate) rules: BTreeMap<String, WrittenRule>,
    pub(crate) scripts: Vec<Arc<File>>,
    pub(crate) tests: Vec<Test>,
    pub(crate) overrides: BTreeMap<String, String>,
    pub(crate) problems: Problems,
}

pub(crate) struct WrittenRule {
    pub(crate) rule: Rule,
    pub(crate) place: Place,
    source: String,
}

impl WrittenRule {
    /// Where the rule first has this text, in any letter case.
    pub(crate) fn at(&self, text: &str) -> Place {
        self.place.ahead(self.source.to_ascii_lowercase().find(&text.to_ascii_lowercase()).unwrap_or_default())
    }

    /// The place of an offset into [`Rule::text`], which is printed anew if a name was not in lower case.
    pub(crate) fn at_offset(&self, offset: usize) -> Place {
        self.place.ahead(if self.rule.text == self.source { offset } else { 0 })
    }
}

impl Directory {
    /// Reads every file below `path`. Faults inside the files are reported by [`Directory::stage`].
    pub fn read(path: &Path, variables: &[(String, String)]) -> Result<Self> {
        let (mut directory, mut variables) =
            (Self { root: path.to_owned(), ..Self::default() }, Variables::new(variables)?);
        let files = files::read_all(path, &mut directory.problems)?;
        if files.iter().all(|(language, file)| is_test(*language, file)) && directory.problems.errors() == 0 {
            bail!(
                InvalidArgument,
                "{} holds no .toml, .sql or .cedar file of policies. `policy init` writes some.",
                path.display()
            );
        }
        for (_, file) in
            files.iter().filter(|(language, file)| *language == Language::Toml && !is_test(*language, file))
        {
            variables.read_defaults(file, &mut directory.problems);
        }
        for (language, file) in files {
            let file = variables.fill(file, &mut directory.problems);
            match language {
                Language::Sql => directory.scripts.push(file),
                Language::Cedar => directory.read_rules(&file),
                Language::Toml => directory.read_toml(&file),
            }
        }
        directory.overrides = variables.overrides(&mut directory.problems);
        Ok(directory)
    }

    pub(crate) fn read_module(&self, path: &str) -> Result<Vec<u8>> {
        files::read_inside(&self.root, path)
    }

    fn read_toml(&mut self, file: &Arc<File>) {
        let document = node::parse(file, &mut self.problems);
        let root = Node::root(file, &document);
        if is_test(Language::Toml, file) {
            self.tests.extend(expectations::read(&root, &mut self.declared.invariants, &mut self.problems));
        } else {
            self.declared.read(&root, &mut self.problems);
        }
    }

    fn read_rules(&mut self, file: &Arc<File>) {
        let (rules, flaws) = Rule::read_file(&file.text);
        flaws.into_iter().for_each(|(offset, message)| self.problems.add(file.at(offset).error(message)));
        for (mut rule, bytes) in rules {
            let (place, source) = (file.at(bytes.start), file.text.get(bytes).unwrap_or_default().to_owned());
            rule.place = place.to_string();
            match self.rules.get(&rule.id.to_lowercase()) {
                Some(first) => self.problems.add(
                    place.blame(
                        ErrorClass::AlreadyExists("RULE")
                            .error(format_args!("The @id {:?} is taken already, at {}.", rule.id, first.place)),
                    ),
                ),
                None => drop(self.rules.insert(rule.id.to_lowercase(), WrittenRule { rule, place, source })),
            }
        }
    }
}

fn is_test(language: Language, file: &File) -> bool {
    language == Language::Toml && file.name.rsplit('/').skip(1).any(|folder| folder.eq_ignore_ascii_case("tests"))
}
