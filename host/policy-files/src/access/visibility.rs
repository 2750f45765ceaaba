//! The filter and masks that a person gets on a table, as text that can be compared.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::convert::Infallible;
use std::ops::ControlFlow;
use std::rc::Rc;

use lakewarden_policies::sql::{Identity, Lexed, ast};
use lakewarden_policies::*;

use super::index::{AccessIndex, Memo, Outline, Tested, Traits};

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Sight {
    pub(crate) filters: BTreeSet<String>,
    pub(crate) masks: BTreeMap<Name, String>,
    /// The error that every read gives.
    pub(crate) closed: Option<String>,
}

/// Tables that every filter and mask treats alike.
pub(crate) struct Class {
    /// One of them, with only the columns that can matter.
    model: Securable,
    workspace: Securable,
    tested: Tested,
    /// Whether nothing restricts it, for anyone.
    is_open: bool,
    /// Whether its filters and masks could get in each other's way.
    pub(crate) may_conflict: bool,
    sights: Memo<Traits, Rc<Sight>>,
}

impl Class {
    pub(crate) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}

/// The columns that rules read by name. `None` when even a column with no tag and no mask can matter.
type ReadColumns = Option<Rc<BTreeSet<Name>>>;
type ClassKey = (ObjectId, Outline, Option<Call>, Vec<(String, String, Tags, Option<Call>)>);

#[derive(Default)]
pub(super) struct Memos {
    read_columns: Memo<Outline, ReadColumns>,
    classes: Memo<ClassKey, Rc<Class>>,
    bodies: Memo<ObjectId, Rc<Bodies>>,
}

/// A function's body, then those of the functions that it calls, however indirectly.
type Bodies = Vec<(Securable, ast::Expr)>;

fn policies_above(table: &Securable) -> impl Iterator<Item = &TagPolicy> {
    table.chain().into_iter().flat_map(|scope| &scope.policies)
}

impl AccessIndex {
    pub(crate) fn class_of(&self, table: &Securable, workspace: &Securable) -> Result<Rc<Class>> {
        let outline = self.outline(table);
        let read = self.sights.read_columns.get(outline.clone(), || self.read_columns(table))?;
        let arguments: Vec<_> = table.policy_columns().collect();
        let mut columns = Vec::new();
        for column in &table.columns {
            let tags = self.tested_tags(&column.tags);
            let is_read = |read: &Rc<BTreeSet<Name>>| {
                read.iter().chain(arguments.iter().copied()).any(|name| name.is(&column.name))
            };
            if column.mask.is_some() || !tags.is_empty() || read.as_ref().is_none_or(is_read) {
                columns.push((column.name.clone(), column.data_type.clone(), tags, column.mask.clone()));
            }
        }
        self.sights.classes.get((workspace.id, outline, table.row_filter.clone(), columns.clone()), || {
            let mut model = table.object().clone();
            model.columns.retain(|column| columns.iter().any(|(name, ..)| *name == column.name));
            self.new_class(table.with(model), workspace.clone()).map(Rc::new)
        })
    }

    fn read_columns(&self, table: &Securable) -> Result<ReadColumns> {
        let (rules, plain) = (self.facts.rules_above(table)?, Column::new("plain", "string"));
        let any_column_matters = self.is_named_by_a_rule(table)
            || rules.iter().any(|rule| rule.masks_columns() && self.may_reach(rule, table, Some(&plain)))
            || policies_above(table).flat_map(|policy| &policy.matches).any(|found| found.condition.holds(&plain.tags));
        Ok((!any_column_matters).then(|| Rc::new(rules.iter().flat_map(|rule| rule.row_columns.clone()).collect())))
    }

    fn new_class(&self, model: Securable, workspace: Securable) -> Result<Class> {
        let mut tested = Tested::default();
        let mut functions: Vec<_> =
            model.chain().into_iter().flat_map(|link| link.calls()).map(|call| call.function).collect();
        let has_calls = !functions.is_empty() || !model.inherited.is_empty();
        let (mut is_open, mut masks) = (!has_calls, 0);
        for policy in &model.inherited {
            tested.identities.extend(policy.principals());
            policy.rule().into_iter().try_for_each(|rule| tested.add_rule(rule, &*self.facts))?;
        }
        // Whether such a policy spares someone can turn on their name.
        for policy in model.inherited.iter().filter_map(|policy| policy.call.as_ref()) {
            let bodies = self.bodies(policy.function)?;
            if bodies
                .iter()
                .filter_map(|(function, _)| function.body())
                .any(|body| body.text.to_lowercase().contains("user"))
            {
                tested.identities.extend(self.principals.iter().map(|principal| principal.id));
            }
        }
        for rule in self.facts.rules_above(&model)? {
            let may_mask = rule.masks_columns() && self.masked_by(&rule, &model).next().is_some();
            if !(may_mask || rule.filters_rows() && self.may_reach(&rule, &model, None)) {
                continue;
            }
            (is_open, masks) = (false, masks + usize::from(may_mask));
            tested.add_rule(&rule, &*self.facts)?;
            if let Some(name) = &rule.mask {
                functions.extend(Securable::find(&*self.facts, Kind::Function, name)?.map(|function| function.id));
            }
        }
        tested.identities.extend(model.chain().iter().map(|link| link.owner));
        tested.identities.extend(policies_above(&model).flat_map(|policy| policy.to.iter().chain(&policy.except)));
        for function in functions {
            self.bodies(function)?.iter().try_for_each(|(_, body)| self.add_groups_read(body, &mut tested))?;
        }
        Ok(Class { model, workspace, tested, is_open, may_conflict: has_calls || masks > 1, sights: Memo::default() })
    }

    fn add_groups_read(&self, body: &ast::Expr, tested: &mut Tested) -> Result<()> {
        match Identity::groups_read(body) {
            Some(names) => {
                for name in names {
                    tested.identities.extend(self.facts.principal_named(&name)?.map(|group| group.id));
                }
            }
            None => tested
                .identities
                .extend(self.principals.iter().filter(|principal| principal.is_group()).map(|group| group.id)),
        }
        Ok(())
    }

    fn bodies(&self, function: ObjectId) -> Result<Rc<Bodies>> {
        self.sights.bodies.get(function, || {
            let (mut found, mut seen, mut pending) = (Bodies::new(), HashSet::new(), vec![self.object(function)?]);
            while let Some(function) = pending.pop() {
                let Some(body) = function.body().filter(|_| seen.insert(function.id)) else { continue };
                for name in &body.functions {
                    pending.extend(Securable::find(&*self.facts, Kind::Function, name)?);
                }
                // A body that does not parse is reported where it is declared.
                let parsed = Lexed::new(&body.text).and_then(|lexed| lexed.function_body());
                found.push((function.clone(), parsed.unwrap_or_else(|_| sql::string(&body.text))));
            }
            Ok(Rc::new(found))
        })
    }

    pub(crate) fn visibility(&self, class: &Class, person: &Name) -> Result<Rc<Sight>> {
        if class.is_open {
            return Ok(Rc::default());
        }
        let person = self.person(person)?;
        class.sights.get(class.tested.traits(person), || {
            let decider = self.decider(&person.principal, Some(&class.workspace))?;
            let mut visibility = Sight::default();
            match decider.restrictions(&class.model).and_then(|found| found.require_fit(&class.model).map(|()| found)) {
                Err(error) => {
                    visibility.closed = Some(
                        error
                            .to_string()
                            .replace(&class.model.to_string(), "the table")
                            .replace("he the table", "he table"),
                    )
                }
                Ok(found) => {
                    for filter in &found.filters {
                        visibility.filters.extend(self.spell(filter, None, &decider)?);
                    }
                    for Mask { column, with } in &found.masks {
                        visibility
                            .masks
                            .extend(self.spell(with, Some(column), &decider)?.map(|text| (column.clone(), text)));
                    }
                }
            }
            Ok(Rc::new(visibility))
        })
    }

    /// What a filter, or the mask of a column, comes to for this principal. `None` if it hides nothing.
    pub(super) fn spell(
        &self,
        restriction: &Restriction,
        masked: Option<&Name>,
        decider: &Decider,
    ) -> Result<Option<String>> {
        let Some(function) = &restriction.function else { return Ok(Some(print((*restriction.expression).clone()))) };
        let mut parts = Vec::new();
        for (called, body) in self.bodies(function.id)?.iter() {
            let mut body = body.clone();
            // A wrong call of is_member is reported where it is declared.
            let _ = decider.identity().fold_groups_into(&mut body);
            let body = sql::simplify(body);
            if !parts.is_empty() {
                parts.push(definition(called, &[], body));
                continue;
            }
            let is_own_value = |name: &ast::Ident| {
                restriction.bindings.first().is_some_and(|first| first.parameter.name.is(&name.value))
            };
            match (&body, masked) {
                (ast::Expr::Identifier(name), Some(_)) if is_own_value(name) => return Ok(None),
                (body, None) if *body == sql::boolean(true) => return Ok(None),
                _ => parts.push(definition(called, &restriction.bindings, body)),
            }
        }
        Ok(Some(parts.join(", where ")))
    }
}

/// All that the meaning of a call rests on, such as `c.s.f(v string => email) RETURNS string = upper(v)`.
fn definition(function: &Securable, bindings: &[Binding], body: ast::Expr) -> String {
    let Details::Function(Function { parameters, returns, body: stored, .. }) = &function.details else {
        return print(body);
    };
    let parameters = parameters.iter().enumerate().map(|(position, parameter)| {
        let argument = bindings
            .get(position)
            .map(|binding| &binding.argument)
            .filter(|argument| **argument != Argument::Column(parameter.name.clone()));
        format!("{parameter}{}", argument.map(|argument| format!(" => {argument}")).unwrap_or_default())
    });
    let sources = stored.relations.iter().map(|source| format!(", reading {source}"));
    format!(
        "{}({}) RETURNS {returns} = {}{}",
        function.full_name(),
        parameters.collect::<Vec<_>>().join(", "),
        print(body),
        sources.collect::<String>()
    )
}

/// `sqlparser` prints some different strings alike, so they are quoted here.
fn print(mut expr: ast::Expr) -> String {
    let _ = ast::visit_expressions_mut(&mut expr, |expr| {
        if let Some(text) = sql::as_string(expr) {
            *expr = ast::Expr::value(ast::Value::Placeholder(sql::quote_string(text)));
        }
        ControlFlow::<Infallible>::Continue(())
    });
    expr.to_string()
}
