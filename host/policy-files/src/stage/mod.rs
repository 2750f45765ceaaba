//! Makes all that files manage in a transaction equal to a directory.
//!
//! What the last `apply` managed is taken out, and the directory is put in. Functions and principals
//! stay in place meanwhile, so that they keep their ids and what SQL gave them.

mod objects;
mod patterns;
mod principals;
mod rules;
mod scripts;
mod sharing;
mod tags;
mod warnings;

use std::collections::{BTreeMap, HashSet};

use lakewarden_metastore::{Contents, Item, Transaction};
use lakewarden_policies::*;

use crate::access::AccessIndex;
use crate::lookup::{self, Reference};
use crate::problems::{At, Place, Placed, Problems};
use crate::{Directory, Host};

struct Stage<'a> {
    host: &'a dyn Host,
    store: &'a Transaction,
    directory: &'a Directory,
    managed: BTreeMap<Item, Place>,
    /// Tables whose columns have been read from their logs.
    refreshed: HashSet<ObjectId>,
    problems: Problems,
    /// The ids of rules that are applied already, with the same text and the same mask.
    unchanged_rules: HashSet<String>,
}

impl Directory {
    /// Changes the host's transaction, and commits nothing. `author` owns the functions that are new.
    pub fn stage(&self, host: &dyn Host, author: &Name) -> Result<Problems> {
        let (store, problems) = (&**host.store(), self.problems.clone());
        let (author, old) = (store.require_principal(author)?.id, store.managed()?);
        let mut stage = Stage {
            host,
            store,
            directory: self,
            managed: BTreeMap::new(),
            refreshed: HashSet::new(),
            unchanged_rules: HashSet::new(),
            problems,
        };
        let old_rules = rules_with_masks(store)?;
        store.set_rules(self.rules.values().map(|written| &written.rule))?;
        old.keys().try_for_each(|item| stage.take_out(item))?;

        let renamed = stage.rename_principals();
        stage.put_principals()?;
        stage.put_workspaces();
        let statements = stage.read_scripts();
        let functions = stage.put_functions(&statements, author);
        stage.put_recipients_and_shares(author);
        stage.put_owners_and_bindings();
        stage.put_grants();
        stage.put_tags();
        patterns::put_tags_by_pattern(&mut stage, &old)?;
        stage.define_functions(&functions);
        stage.put_attachments(&statements);
        stage.resolve_names_in_rules();
        stage.drop_undeclared(&old)?;
        stage.record()?;
        stage.check_renames(renamed);
        stage.unchanged_rules =
            rules_with_masks(store)?.into_iter().filter(|rule| old_rules.contains(rule)).map(|(id, ..)| id).collect();

        let index = AccessIndex::new(&store.contents()?)?;
        stage.check_calls(&index);
        stage.check_tags(&index)?;
        stage.check_rules(&index)?;
        stage.warn(&index)?;
        Ok(stage.problems)
    }
}

fn rules_with_masks(store: &Transaction) -> Result<Vec<(String, String, Option<Details>)>> {
    let mask = |rule: &Rule| rule.mask.as_ref().map_or(Ok(None), |name| Securable::find(store, Kind::Function, name));
    store
        .all_rules()?
        .iter()
        .map(|rule| Ok((rule.id.clone(), rule.text.clone(), mask(rule)?.map(|function| function.details.clone()))))
        .collect()
}

impl Stage<'_> {
    fn take_out(&self, item: &Item) -> Result<()> {
        let column = |object: &mut Object, name: &Name, change: &dyn Fn(&mut Column)| {
            object.columns.iter_mut().filter(|column| name.is(&column.name)).for_each(change);
        };
        match item {
            // A table that only a pattern has tagged can be dropped.
            Item::Tag(on, ..) if !self.store.holds_object(*on)? => Ok(()),
            Item::Grant(on, to, grant) => self.store.remove_grant(*on, *to, *grant),
            Item::Tag(on, None, key) => self.edit(*on, |object| drop(object.tags.remove(key))),
            Item::Tag(on, Some(name), key) => {
                self.edit(*on, |table| column(table, name, &|column| drop(column.tags.remove(key))))
            }
            Item::Mask(on, name) => self.edit(*on, |table| column(table, name, &|column| column.mask = None)),
            Item::RowFilter(on) => self.edit(*on, |table| table.row_filter = None),
            Item::Policy(on, name) => self.edit(*on, |scope| scope.policies.retain(|policy| policy.name != *name)),
            Item::Bindings(on) => self.set_bindings(*on, Vec::new()),
            _ => Ok(()),
        }
    }

    /// Functions and workspaces go first, since a principal that owns one cannot.
    fn drop_undeclared(&mut self, old: &BTreeMap<Item, String>) -> Result<()> {
        let gone: Vec<_> = old.iter().filter(|(item, _)| !self.managed.contains_key(item)).collect();
        let objects: Vec<_> =
            gone.iter().filter_map(|(item, _)| if let Item::Object(id) = item { Some(*id) } else { None }).collect();
        self.drop_objects(&objects)?;
        for (item, _) in gone {
            if let Item::Principal(id) = item {
                self.retire_principal(*id, old.contains_key(&Item::Members(*id)))?;
            }
        }
        self.problems.keep(self.store.require_an_admin().map_err(Into::into));
        Ok(())
    }

    fn record(&self) -> Result<()> {
        let places = self.managed.iter().map(|(item, place)| (item.clone(), place.to_string()));
        let variables = self
            .directory
            .overrides
            .iter()
            .map(|(name, value)| (Item::Variable(name.clone(), value.clone()), "--var".to_owned()));
        self.store.set_managed(&places.chain(variables).collect::<BTreeMap<_, _>>())
    }

    fn edit(&self, id: ObjectId, change: impl FnOnce(&mut Object)) -> Result<()> {
        let mut object = Object::clone(&*self.store.object(id)?);
        change(&mut object);
        self.store.put_object(&object)
    }

    /// Notes that files manage something which they may declare only once.
    fn claim(&mut self, item: Item, place: &Place, what: impl std::fmt::Display) -> Placed<()> {
        match self.managed.get(&item) {
            Some(first) => Err(place.error(format_args!("{what} is declared twice: here and at {first}."))),
            None => {
                self.note(item, place);
                Ok(())
            }
        }
    }

    fn note(&mut self, item: Item, place: &Place) {
        self.managed.entry(item).or_insert_with(|| place.clone());
    }

    fn principal(&mut self, At { value, place }: &At<Name>) -> Placed<std::sync::Arc<Principal>> {
        let principal = place.of(lookup::principal(self.store, value))?;
        self.note(Item::NamedPrincipal(principal.id), place);
        Ok(principal)
    }

    fn object(&mut self, kind: Kind, name: &FullName, place: &Place) -> Placed<Securable> {
        self.resolve(&place.holding(Reference::new(kind, name.clone())))
    }

    /// The object that a file names, which from now on must keep that name.
    fn resolve(&mut self, At { value: reference, place }: &At<Reference>) -> Placed<Securable> {
        let object = self.with_current_columns(place.of(reference.find(self.store))?)?;
        reference.column.iter().try_for_each(|name| place.of(lookup::column(&object, name)).map(drop))?;
        self.note(Item::NamedObject(object.id), place);
        Ok(object)
    }

    fn with_current_columns(&mut self, object: Securable) -> Result<Securable> {
        if object.kind().stores_rows()
            && self.refreshed.insert(object.id)
            && let Some(record) = self.host.current_record(&object).filter(|record| record != object.object())
        {
            self.store.put_object(&record)?;
        }
        Securable::load(self.store, object.id)
    }

    /// Runs a step for each item, and goes on past the ones that fail.
    fn each<T>(&mut self, items: impl IntoIterator<Item = T>, mut step: impl FnMut(&mut Self, T) -> Placed<()>) {
        for item in items {
            let result = step(self, item);
            self.problems.keep(result);
        }
    }
}

/// Fails when a change looks like the wrong directory or a forgotten `--var`, rather than an edit.
pub fn refuse_wholesale_change(before: &Contents, after: &Contents) -> Result<()> {
    let items = |contents: &Contents| contents.managed.iter().map(|(item, _)| item.clone()).collect::<Vec<_>>();
    let is_variable = |item: &Item| matches!(item, Item::Variable(..));
    let (old_variables, old): (Vec<_>, Vec<_>) = items(before).into_iter().partition(is_variable);
    let (new_variables, new): (Vec<_>, Vec<_>) = items(after).into_iter().partition(is_variable);
    if old.is_empty() && before.rules.is_empty() {
        return Ok(());
    }
    let keeps_a_rule = before.rules.iter().any(|old| after.rules.iter().any(|new| new.id == old.id));
    if !keeps_a_rule && !old.iter().any(|item| new.binary_search(item).is_ok()) {
        bail!(
            InvalidArgument,
            "This directory keeps nothing of what files manage now. If it is the right one, add --replace."
        );
    }
    if old_variables != new_variables {
        let flags = old_variables.iter().filter_map(|item| {
            if let Item::Variable(name, value) = item { Some(format!("--var {name}={value}")) } else { None }
        });
        let flags = Some(flags.collect::<Vec<_>>().join(" ")).filter(|flags| !flags.is_empty());
        bail!(
            InvalidArgument,
            "The last apply had {}. To change the variables, add --replace.",
            flags.as_deref().unwrap_or("no --var")
        );
    }
    Ok(())
}
