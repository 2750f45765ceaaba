//! What a table's inherited filters and masks come to for one principal.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, Value, visit_expressions};

use crate::translate::Type;
use crate::*;

/// Says of a lone filter or mask on a table that it hides nothing. An engine can tell that in more cases than the core.
pub type HidesNothing<'a> = &'a dyn Fn(&Securable, &Restrictions) -> bool;

/// A filter, or with `column` a mask, that restricts the principal.
struct Restricting<'a> {
    /// `None` for one of the table's own.
    inherited: Option<&'a TablePolicy>,
    column: Option<Name>,
    /// `None` if it cannot run on this table.
    restriction: Option<Restriction>,
}

impl Restricting<'_> {
    fn source(&self) -> Option<ObjectId> {
        self.inherited.map(|policy| policy.source_id)
    }

    fn is(&self, restriction: &Restriction) -> bool {
        self.restriction.as_ref().is_some_and(|own| own.same_as(restriction))
    }
}

impl TablePolicy {
    /// The source, as far as the policy can see it.
    fn model(&self, facts: &dyn Facts) -> Result<Securable> {
        let (tags, owners) = match &self.audience {
            Audience::Rule { tags, owners, .. } => (tags.clone(), owners.as_slice()),
            Audience::Everyone | Audience::Policy { .. } => (Tags::new(), &[][..]),
        };
        let mut model = Securable::load(facts, METASTORE)?;
        let levels = [Details::catalog(), Details::Schema, Details::Table(Table::default())];
        for (level, (name, details)) in self.source.0.iter().zip(levels).enumerate() {
            let owner = owners.get(level).copied().unwrap_or(ADMINS);
            model = model.child(Object::new(self.source_id, Some(model.id), name.clone(), owner, details));
        }
        Ok(model.with(Object { tags, columns: self.inputs.clone(), ..model.object().clone() }))
    }

    /// A restriction of the source, over the holder's columns.
    fn placed(&self, mut restriction: Restriction, holder: &Securable) -> Option<Restriction> {
        self.has_inputs_in(holder).then_some(())?;
        for Binding { parameter, argument } in &mut restriction.bindings {
            *argument = self.in_holder(argument)?;
            let Some(name) = argument.column() else { continue };
            let found = &holder.column(name)?.data_type;
            if restriction.function.is_none() && *found != parameter.data_type {
                // Cedar has one type for all integers.
                let types = (Type::named(found), Type::named(&parameter.data_type));
                matches!(types, (Type::Integer(_), Type::Integer(_))).then(|| parameter.data_type.clone_from(found))?;
            }
        }
        restriction.require_fit(holder, self.column.as_ref()).ok()?;
        Some(Restriction { scope: Scope::Inherited, origin: self.origin(), policy: None, ..restriction })
    }

    fn origin(&self) -> String {
        format!("{self} (inherited)")
    }
}

impl Decider {
    /// Whether the policy hides anything from the principal on its source.
    pub fn is_restricted_by(&self, policy: &TablePolicy, hides_nothing: HidesNothing) -> Result<bool> {
        Ok(self.on_source(policy, hides_nothing)?.is_some())
    }

    fn on_source(&self, policy: &TablePolicy, hides_nothing: HidesNothing) -> Result<Option<Restriction>> {
        let source = policy.model(&*self.facts)?;
        let masked = policy.inputs.first().filter(|_| policy.column.is_some());
        let (masked, mut found) = (masked.map(|input| Name::new(&input.name)).transpose()?, Restrictions::default());
        let is_among = |ids: &[PrincipalId]| ids.iter().any(|id| self.acts_as(*id));
        let reaches = match &policy.audience {
            Audience::Everyone => true,
            Audience::Policy { to, except, .. } => is_among(to) && !is_among(except),
            Audience::Rule { rule, .. } if masked.is_none() => {
                self.find_filters(&source, std::slice::from_ref(rule), &mut found)?;
                return Ok(found.filters.pop());
            }
            Audience::Rule { rule, .. } => {
                self.find_masks(&source, std::slice::from_ref(rule), &mut found)?;
                !found.is_empty()
            }
        };
        let Some(call) = policy.call.as_ref().filter(|_| reaches) else {
            return Ok(reaches.then(|| nothing(policy, &source)));
        };
        let function = Securable::load(&*self.facts, call.function)?;
        let arguments = masked.clone().map(Argument::Column).into_iter().chain(call.arguments.iter().cloned());
        let restriction = Restriction::of_function(&function, arguments.collect(), Scope::Inherited, self.identity())?;
        let restriction =
            StockMask::fit(restriction, masked.as_ref().and_then(|name| source.column(name)), self.identity())?;
        Ok(Some(restriction).filter(|found| self.hides(&source, found, masked.as_ref(), hides_nothing)))
    }

    pub(crate) fn hides(
        &self,
        table: &Securable,
        found: &Restriction,
        masked: Option<&Name>,
        hides_nothing: HidesNothing,
    ) -> bool {
        !self.is_spared(table, found, masked) && !hides_nothing(table, &Restrictions::of_one(found.clone(), masked))
    }

    /// Adds what the table has inherited to its `own` filters and masks.
    pub(crate) fn inherit(&self, table: &Securable, own: &mut Restrictions, hides_nothing: HidesNothing) -> Result<()> {
        let mut all = Vec::new();
        // Whoever brought a policy saw all that the older ones hide, so the newest runs first.
        for policy in table.inherited.iter().rev().filter(|policy| policy.writer != Some(self.principal().id)) {
            // A table that is being replaced gets the policies of its new columns first.
            if policy.column.as_ref().is_none_or(|column| table.column(column).is_some())
                && let Some(found) = self.on_source(policy, hides_nothing)?
            {
                let restriction = policy.placed(found, table);
                all.push(Restricting { inherited: Some(policy), column: policy.column.clone(), restriction });
            }
        }
        let is_fallback = |each: &Restricting| each.inherited.is_some_and(|policy| policy.is_fallback);
        // Only a mask that was set in the same place can stand in for it.
        let place =
            |each: &Restricting| (each.inherited.map(|policy| (policy.source_id, policy.scope)), each.column.clone());
        let covered: Vec<_> = all.iter().filter(|each| !is_fallback(each)).map(place).collect();
        all.retain(|each| !is_fallback(each) || !covered.contains(&place(each)));
        if all.is_empty() {
            return Ok(());
        }
        let masks = own.masks.iter().map(|mask| (Some(&mask.column), &mask.with));
        for (column, found) in own.filters.iter().map(|filter| (None, filter)).chain(masks) {
            if self.hides(table, found, column, hides_nothing) {
                all.push(Restricting { inherited: None, column: column.cloned(), restriction: Some(found.clone()) });
            }
        }
        let mut masks = BTreeMap::<&Name, Vec<(&Restricting, Option<&Restriction>)>>::new();
        for each in &all {
            let restriction = each.restriction.as_ref().filter(|_| !reads_what_others_mask(each, &all));
            match (&each.column, each.inherited, restriction) {
                (Some(column), ..) => masks.entry(column).or_default().push((each, restriction)),
                (None, None, _) => {}
                (None, Some(_), Some(filter)) => match own.filters.iter_mut().find(|known| known.same_as(filter)) {
                    Some(known) => known.scope = known.scope.min(Scope::Inherited),
                    None => own.filters.push(filter.clone()),
                },
                (None, Some(policy), None) => bail!(
                    PolicyRestrictsOperation,
                    "The {table} is closed to those whom {} restricts, since it lacks the columns that this filter reads, unchanged. \
                     Someone who manages that source or sees all of it can run: ALTER {} DROP ROW FILTER",
                    policy.describe(&*self.facts)?,
                    table.as_sql()
                ),
            }
        }
        for (column, reaching) in masks {
            let Some(policy) = reaching.iter().find_map(|(each, _)| each.inherited) else { continue };
            let first = reaching.first().and_then(|(_, restriction)| *restriction);
            let agreed =
                first.filter(|first| reaching.iter().all(|(_, other)| other.is_some_and(|it| it.same_as(first))));
            let constant = reaching.iter().find_map(|(each, own)| {
                own.filter(|own| {
                    each.inherited.is_none() && is_constant(own) && own.require_fit(table, Some(column)).is_ok()
                })
            });
            let mut with = agreed.or(constant).cloned().unwrap_or_else(|| nothing(policy, table));
            let scopes = reaching.iter().filter_map(|(each, _)| Some(each.restriction.as_ref()?.scope));
            with.scope = scopes.fold(Scope::Inherited, Scope::min);
            own.masks.retain(|mask| mask.column != *column);
            own.masks.push(Mask { column: column.clone(), with });
        }
        Ok(())
    }
}

/// NULL: as a mask it hides the value, and as a filter the row.
fn nothing(policy: &TablePolicy, table: &Object) -> Restriction {
    Restriction::of_expression("NULL".to_owned(), policy.origin(), table, Expr::value(Value::Null).into(), &[])
}

/// A writer could otherwise bring along a policy of their own, which shows them a column that is masked for them.
fn reads_what_others_mask(reader: &Restricting, all: &[Restricting]) -> bool {
    let Some(restriction) = reader.restriction.as_ref().filter(|_| reader.inherited.is_some()) else { return false };
    let is_read =
        |column: &Name| reader.column.as_ref() != Some(column) && restriction.columns().any(|it| it == column);
    let came_with =
        |mask: &Restricting| all.iter().any(|other| other.source() == mask.source() && other.is(restriction));
    all.iter().any(|mask| mask.column.as_ref().is_some_and(is_read) && !came_with(mask))
}

/// Such a mask hides as much as NULL does.
fn is_constant(mask: &Restriction) -> bool {
    let search = visit_expressions(&sql::simplify((*mask.expression).clone()), |part| match part {
        Expr::Value(_) | Expr::Nested(_) => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    });
    search.is_continue()
}
