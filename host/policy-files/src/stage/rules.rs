//! Checks Cedar rules against the names, columns and attributes that exist.

use std::collections::{BTreeMap, HashMap, HashSet};

use lakewarden_metastore::Item;
use lakewarden_policies::*;

use super::Stage;
use crate::access::AccessIndex;
use crate::count;
use crate::lookup::{self, Reference};
use crate::problems::{Problem, suggestion};
use crate::read::WrittenRule;

impl Stage<'_> {
    pub(super) fn resolve_names_in_rules(&mut self) {
        for written in self.directory.rules.values() {
            self.each(written.rule.named(), |stage, (id, named)| {
                let place = written.at(&format!("\"{id}\""));
                match named {
                    Named::Principal { name, is_group } => {
                        let principal = stage.principal(&place.holding(name))?;
                        if is_group.is_some_and(|is_group| is_group != principal.is_group()) {
                            let entity_type = if principal.is_group() { "Group" } else { "User" };
                            return Err(place.error(format_args!(
                                "{} is a {}. Write {entity_type}::{id:?}.",
                                principal.name, principal.kind
                            )));
                        }
                    }
                    Named::Object(kind, name) => drop(stage.object(kind, &name, &place)?),
                    Named::Column(table, column) => {
                        stage.resolve(
                            &place.holding(Reference { column: Some(column), ..Reference::new(Kind::Table, table) }),
                        )?;
                    }
                }
                Ok(())
            });
            self.each(&written.rule.mask, |stage, name| stage.policy_function(name, &written.at("@mask")).map(drop));
        }
    }

    pub(super) fn check_rules(&mut self, index: &AccessIndex) -> Result<()> {
        for written in self.directory.rules.values() {
            self.check_attributes(written, index);
            if !self.validate(written, index, None) {
                continue;
            }
            self.check_possible(written, index)?;
            let (rule, scope) = (&written.rule, index.below(&written.rule.anchor));
            let tables = || scope.iter().filter(|object| object.kind().is_relation());
            let reaches = match rule.filters_rows() || rule.masks_columns() {
                true => self.check_filter(written, index, tables()) | self.check_mask(written, index, tables()),
                false => {
                    scope.iter().any(|object| object.effective_tags().keys().any(|key| rule.tag_keys.contains(key)))
                }
            };
            if !reaches && !rule.tag_keys.is_empty() {
                self.problems.add(written.at("hasTag").warning(format_args!(
                    "The rule {} reaches nothing yet: nothing in its scope has the tags that it tests.",
                    rule.id
                )));
            }
            if !rule.forbids && ["read_row", "unmask"].iter().any(|action| rule.actions.contains(*action)) {
                self.problems.add(
                    written.place.warning(
                        "read_row and unmask are permitted already. To limit them, write forbid … unless { … }.",
                    ),
                );
            }
        }
        Ok(())
    }

    fn validate(&mut self, written: &WrittenRule, index: &AccessIndex, table: Option<&Securable>) -> bool {
        let flaws = written.rule.validate(index.attribute_types(), table.map(Securable::object));
        let flaws = flaws.unwrap_or_else(|error| vec![(0, error.message)]);
        let on_table = table.map(|table| format!(" on {table}")).unwrap_or_default();
        for (offset, message) in &flaws {
            let problem = written
                .at_offset(*offset)
                .error(format_args!("The rule {} is not valid{on_table}: {message}", written.rule.id));
            self.report_on_table(&written.rule, table, problem);
        }
        flaws.is_empty()
    }

    /// A table that no longer fits a wide rule is closed. Its owner must not be able to hold up every `apply` that way.
    fn report_on_table(&mut self, rule: &Rule, table: Option<&Securable>, problem: Problem) {
        let is_the_tables_fault =
            table.is_some_and(|table| self.unchanged_rules.contains(&rule.id) && !rule.names(table));
        self.problems.add(if is_the_tables_fault { problem.into_warning() } else { problem });
    }

    /// A forbid that can never hold hides nothing, whatever its author believes.
    fn check_possible(&mut self, WrittenRule { rule, place, .. }: &WrittenRule, index: &AccessIndex) -> Result<()> {
        if !rule.can_ever_apply(index.attribute_types())? {
            let problem = place.error(format_args!(
                "The rule {} can never apply. Members are `in` a Group, objects are `in` their parent, a column is \
                 context.row.name, a tag is hasTag(\"key\"), and an owner is an Owner.",
                rule.id
            ));
            let may_be_meant = rule.text.contains("false")
                || rule.attributes.iter().any(|key| !index.attribute_types().contains_key(key));
            self.problems.add(if rule.forbids && !may_be_meant { problem } else { problem.into_warning() });
        }
        Ok(())
    }

    fn check_attributes(&mut self, written: &WrittenRule, index: &AccessIndex) {
        for key in &written.rule.attributes {
            let Some(sample) = index.attribute_types().get(key) else {
                let hint = suggestion(key, index.attribute_types().keys().map(String::as_str));
                self.problems.add(written.at(key).warning(format_args!("Nobody has the attribute {key}.{hint}")));
                continue;
            };
            let differs = |value: &&Attribute| std::mem::discriminant(*value) != std::mem::discriminant(sample);
            if let Some((name, value)) =
                index.people().find_map(|person| Some((&person.name, person.attributes.get(key).filter(differs)?)))
            {
                self.problems.add(written.at(key).error(format_args!(
                    "The attribute {key} needs one type, but {name} has {value} and another has {sample}."
                )));
            }
        }
    }

    /// Says whether it filters any table.
    fn check_filter<'a>(
        &mut self,
        written: &WrittenRule,
        index: &AccessIndex,
        tables: impl Iterator<Item = &'a Securable>,
    ) -> bool {
        let (rule, mut reaches) = (&written.rule, false);
        let (mut typings, mut lacking) = (HashSet::new(), BTreeMap::<_, Vec<_>>::new());
        for table in tables.filter(|table| rule.filters_rows() && index.may_reach(rule, table, None)) {
            reaches = true;
            for name in rule.row_columns.iter().filter(|name| table.column(name).is_none()) {
                match rule.names(table) {
                    true => drop(self.problems.keep(written.at(name.as_str()).of(lookup::column(table, name)))),
                    false => lacking.entry(name).or_default().push(table),
                }
            }
            if typings
                .insert(rule.row_columns.iter().map(|name| Some(&table.column(name)?.data_type)).collect::<Vec<_>>())
            {
                self.validate(written, index, Some(table));
            }
        }
        for (name, tables) in lacking {
            let (number, example) =
                (count(tables.len(), "table"), tables.first().map(ToString::to_string).unwrap_or_default());
            self.problems.add(written.at(name.as_str()).warning(format_args!(
                "The rule {} reaches {number} without the column {name}, such as {example}. There it reads as NULL.",
                rule.id
            )));
        }
        reaches
    }

    /// Says whether it masks any column.
    fn check_mask<'a>(
        &mut self,
        written: &WrittenRule,
        index: &AccessIndex,
        tables: impl Iterator<Item = &'a Securable>,
    ) -> bool {
        let rule = &written.rule;
        let mut by_type = HashMap::new();
        for table in tables.filter(|_| rule.masks_columns()) {
            for column in index.masked_by(rule, table) {
                by_type.entry(&column.data_type).or_insert((table, column));
            }
        }
        let function = rule.mask.as_ref().and_then(|name| lookup::find(self.store, Kind::Function, name).ok());
        if let Some(call) = function.map(|function| Call { function: function.id, arguments: Vec::new() }) {
            for (table, column) in by_type.values() {
                if let Err(error) =
                    Name::new(&column.name).and_then(|name| self.host.check_call(table, Some(&name), &call))
                {
                    let message = format!("On the column {} of {table}: {}", column.name, error.message);
                    let is_tagged_here = |key: &Name| {
                        self.managed.contains_key(&Item::Tag(table.id, Name::new(&column.name).ok(), key.clone()))
                    };
                    let blamed = Some(*table).filter(|_| !rule.tag_keys.iter().any(is_tagged_here));
                    self.report_on_table(rule, blamed, written.at("@mask").error(message));
                }
            }
        }
        !by_type.is_empty()
    }
}
