//! Finds the row filters and masks that reach a principal on a table.

use std::fmt::{self, Write};
use std::sync::Arc;

use sqlparser::ast::{Expr, Value};

use crate::cedar::{self, Outcome};
use crate::memo::CacheKey;
use crate::*;

/// Where a filter or mask in a slice came from.
#[derive(Clone, Copy)]
enum Source<'a> {
    Attached(&'a Call),
    Tagged(&'a Securable, &'a TagPolicy),
    Rule(&'a Rule),
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attached(_) => f.write_str("the table's own attachment"),
            Self::Tagged(scope, policy) => write!(f, "the policy {} on {scope}", policy.name),
            Self::Rule(rule) => write!(f, "the rule {} ({})", rule.id, rule.place),
        }
    }
}

impl Decider {
    /// The filters and masks that bind the principal on a table or view, whatever its privileges.
    pub fn restrictions(&self, table: &Securable) -> Result<Restrictions> {
        self.restrictions_with(table, &|_, _| false)
    }

    /// As [`Decider::restrictions`], with an engine's help in telling whom an inherited policy spares.
    pub fn restrictions_with(&self, table: &Securable, hides_nothing: HidesNothing) -> Result<Restrictions> {
        self.restrictions_among(table, &self.rules(table)?, hides_nothing)
    }

    pub(crate) fn restrictions_among(
        &self,
        table: &Securable,
        rules: &[Arc<Rule>],
        hides_nothing: HidesNothing,
    ) -> Result<Restrictions> {
        let mut found = Restrictions::default();
        self.find_filters(table, rules, &mut found)?;
        self.find_masks(table, rules, &mut found)?;
        if !table.inherited.is_empty() {
            self.inherit(table, &mut found, hides_nothing)?;
        }
        if table.table().is_some_and(|details| details.has_unknown_columns) && !found.is_empty() {
            bail!(
                InvalidPolicy,
                "The {table} is closed: its Delta log could not be read, so its policies may be on the wrong columns."
            );
        }
        self.mask_generated(table, &mut found, hides_nothing)?;
        found.filters.sort_by_key(|filter| filter.scope);
        found.refuse_reads_of_masked_columns(table)?;
        Ok(found)
    }

    /// A generated column is NULL if a mask hides one of its inputs, and no mask of its own that is as wide hides it.
    fn mask_generated(&self, table: &Securable, found: &mut Restrictions, hides_nothing: HidesNothing) -> Result<()> {
        for column in table.columns.iter().filter(|column| !column.generated_from.is_empty()) {
            let hiding = |name: &Name| {
                let hides =
                    |mask: &&Mask| mask.column == *name && self.hides(table, &mask.with, Some(name), hides_nothing);
                found.masks.iter().find(hides)
            };
            let own = Name::new(&column.name)?;
            let inputs = column.generated_from.iter().filter_map(hiding);
            let Some(input) = inputs.min_by_key(|mask| mask.with.scope) else { continue };
            // A narrower mask, or one that a writer has brought along, could be made to show the value.
            if hiding(&own)
                .is_some_and(|mask| mask.with.scope <= input.with.scope && mask.with.scope != Scope::Inherited)
            {
                continue;
            }
            let origin = format!("the mask on {}, from which it is generated", input.column);
            let null =
                Restriction::of_expression("NULL".to_owned(), origin, table, Expr::value(Value::Null).into(), &[]);
            let with = Restriction { scope: input.with.scope, ..null };
            found.masks.retain(|mask| mask.column != own);
            found.masks.push(Mask { column: own, with });
        }
        Ok(())
    }

    pub(crate) fn find_filters(&self, table: &Securable, rules: &[Arc<Rule>], found: &mut Restrictions) -> Result<()> {
        for rule in rules.iter().filter(|rule| rule.filters_rows()) {
            let filter = rule.row_filter(&*self.facts, &self.subject, table).map_err(|cause| {
                ErrorClass::InvalidPolicy
                    .error(format_args!("The rule {} cannot be applied to {table}: {}.", rule.id, cause.message))
            })?;
            found.filters.extend(filter.map(|filter| Restriction::of_rule(rule, table, filter.0.clone(), &filter.1)));
        }
        let mut slice = self.tag_policies(table, false);
        slice.extend(table.row_filter.as_ref().map(Source::Attached));
        if slice.is_empty() {
            return Ok(());
        }
        let shape = self.shape(cedar::BYPASS_FILTER, &slice, table)?;
        for position in self.satisfied(&shape, &slice, table, None)?.iter() {
            found
                .filters
                .extend(slice.get(*position).map(|source| self.bind(*source, table, None)).transpose()?.flatten());
        }
        Ok(())
    }

    pub(crate) fn find_masks(&self, table: &Securable, rules: &[Arc<Rule>], found: &mut Restrictions) -> Result<()> {
        let mut slice = self.tag_policies(table, true);
        slice.extend(rules.iter().filter(|rule| rule.masks_columns()).map(|rule| Source::Rule(rule)));
        let (shared, of_table) = (slice.len(), self.shape(cedar::UNMASK, &slice, table)?);
        let (mut shape, mut previous, mut satisfied) = (CacheKey::of(()), CacheKey::of(()), Arc::<[usize]>::default());
        // Tag policies tell columns apart only by their tags, but a rule can name one.
        let names_columns = rules.iter().any(|rule| rule.masks_columns() && rule.names_columns());
        let mut spares_plain = shared == 0;
        for column in &table.columns {
            let is_plain = column.mask.is_none() && column.tags.is_empty() && !names_columns;
            if is_plain && spares_plain {
                continue;
            }
            slice.truncate(shared);
            slice.extend(column.mask.as_ref().map(Source::Attached));
            shape.reset_to(&of_table);
            shape.add(column.mask.is_some());
            for source in &slice {
                match source {
                    Source::Attached(_) => {}
                    Source::Tagged(_, policy) => {
                        masked_by(policy).for_each(|test| test.observe(&|key| column.tags.get(key), &mut shape))
                    }
                    Source::Rule(rule) => rule.observe_column(column, &mut shape)?,
                }
            }
            // Neighbours are mostly alike.
            if shape != previous {
                satisfied = self.satisfied(&shape, &slice, table, Some(column))?;
                std::mem::swap(&mut shape, &mut previous);
            }
            spares_plain |= is_plain && satisfied.is_empty();
            for source in satisfied.iter().filter_map(|position| slice.get(*position)) {
                let name = Name::new(&column.name)?;
                if let Some(mask) = self.bind(*source, table, Some(&name))? {
                    found.add_mask(table, name, mask)?;
                }
            }
        }
        Ok(())
    }

    fn tag_policies<'a>(&self, table: &'a Securable, masks: bool) -> Vec<Source<'a>> {
        let mut slice = Vec::new();
        for scope in table.chain() {
            let policies = scope.policies.iter().filter(|policy| policy.on_column.is_some() == masks);
            let policies = policies.filter(|policy| policy.to.iter().any(|id| self.acts_as(*id)));
            slice.extend(policies.map(|policy| Source::Tagged(scope, policy)));
        }
        slice
    }

    /// The policies of a slice, and all that they can tell of the principal and the table.
    fn shape(&self, action: &str, slice: &[Source], table: &Securable) -> Result<CacheKey> {
        let mut shape = CacheKey::of((action, slice.len()));
        for source in slice {
            shape.add(std::mem::discriminant(source));
            match source {
                Source::Attached(_) => {}
                Source::Tagged(_, policy) => {
                    shape.add((
                        policy.except.iter().any(|id| self.acts_as(*id)),
                        &policy.when,
                        masked_by(policy).count(),
                    ));
                    masked_by(policy).for_each(|test| shape.add(test));
                    policy.when.iter().for_each(|when| when.observe(&|key| table.effective_tag(key), &mut shape));
                }
                Source::Rule(rule) => rule.observe(&*self.facts, &self.subject, table, &mut shape)?,
            }
        }
        Ok(shape)
    }

    /// The positions of the filters, or with `column` the masks, whose conditions hold.
    fn satisfied(
        &self,
        shape: &CacheKey,
        slice: &[Source],
        table: &Securable,
        column: Option<&Column>,
    ) -> Result<Arc<[usize]>> {
        let (facts, action) = (&*self.facts, if column.is_some() { cedar::UNMASK } else { cedar::BYPASS_FILTER });
        let text = |source: &Source| match (*source, column) {
            (Source::Attached(call), None) => cedar::attached_filter(facts, table, call),
            (Source::Attached(call), Some(column)) => cedar::attached_mask(facts, table, column, call),
            (Source::Tagged(scope, policy), _) => cedar::tag_policy(facts, scope, policy),
            (Source::Rule(rule), _) => Ok(rule.text.clone()),
        };
        deciding(
            cedar::evaluate(shape, slice, text, || self.subject.data_request(facts, action, table, column))?,
            slice,
            table,
        )
    }

    /// Gives `None` for a row filter whose `MATCH COLUMNS` finds nothing in this table.
    fn bind(&self, source: Source, table: &Securable, masked: Option<&Name>) -> Result<Option<Restriction>> {
        let load = |id| self.facts.function(id).cloned().map_or_else(|| Securable::load(&*self.facts, id), Ok);
        let (function, scope, mut arguments) = match source {
            Source::Attached(call) => (load(call.function)?, Scope::Table, call.arguments.clone()),
            Source::Rule(rule) => {
                let Some(name) = &rule.mask else {
                    return Ok(Some(Restriction::of_rule(rule, table, Expr::value(Value::Null).into(), &[])));
                };
                let Some(function) = Securable::find(&*self.facts, Kind::Function, name)? else {
                    bail!(InvalidPolicy, "The rule {} masks with {name}, which does not exist.", rule.id);
                };
                (function, Scope::Files, Vec::new())
            }
            Source::Tagged(scope, policy) => {
                let Some(arguments) = self.matched_arguments(scope, policy, table, masked)? else { return Ok(None) };
                let scope = match scope.kind() {
                    Kind::Catalog => Scope::Catalog,
                    Kind::Schema => Scope::Schema,
                    _ => Scope::Table,
                };
                (load(policy.call.function)?, scope, arguments)
            }
        };
        if let Some(column) = masked {
            arguments.insert(0, Argument::Column(column.clone()));
        }
        let mut restriction = Restriction::of_function(&function, arguments, scope, self.identity())?;
        if StockMask::named(function.full_name()).is_some() {
            restriction = StockMask::fit(restriction, masked.and_then(|name| table.column(name)), self.identity())?;
        }
        restriction.origin = String::with_capacity(64);
        let _ = write!(restriction.origin, "{source}");
        if let Source::Tagged(scope, policy) = source {
            restriction.policy = Some((scope.id, policy.name.clone()));
        }
        Ok(Some(restriction))
    }

    /// A tag policy's arguments, with each alias replaced by the column that it matches.
    fn matched_arguments(
        &self,
        scope: &Securable,
        policy: &TagPolicy,
        table: &Securable,
        masked: Option<&Name>,
    ) -> Result<Option<Vec<Argument>>> {
        let source = Source::Tagged(scope, policy);
        let mut matched = Vec::new();
        for found in &policy.matches {
            let columns = match masked {
                Some(column) if policy.on_column.as_ref() == Some(&found.alias) => vec![column.clone()],
                _ => self.matching_columns(scope, policy, found, table)?,
            };
            match (columns.is_empty(), masked) {
                (true, None) => return Ok(None),
                // Skipping the mask would show the column raw.
                (true, Some(column)) => bail!(
                    InvalidPolicy,
                    "The column {column} of {table} is masked by {source}, but no column there matches {}. Tag one.",
                    found.condition
                ),
                (false, _) => matched.push((&found.alias, columns)),
            }
        }
        let replace = |argument: &Argument| {
            let Argument::Column(alias) = argument else { return Ok(argument.clone()) };
            match matched.iter().find(|(name, _)| *name == alias).map(|(_, columns)| columns.as_slice()) {
                Some([column]) => Ok(Argument::Column(column.clone())),
                Some([first, second, ..]) => bail!(
                    PolicyConflict,
                    "The alias {alias} of {source} matches both {first} and {second} in {table}. Untag one."
                ),
                _ => bail!(InvalidPolicy, "There is no alias {alias} in {source}."),
            }
        };
        policy.call.arguments.iter().map(replace).collect::<Result<_>>().map(Some)
    }

    fn matching_columns(
        &self,
        scope: &Securable,
        policy: &TagPolicy,
        found: &ColumnMatch,
        table: &Securable,
    ) -> Result<Vec<Name>> {
        let (slice, of_policy) =
            ([Source::Tagged(scope, policy)], CacheKey::of((cedar::MATCH_COLUMN, &found.condition)));
        let (mut shape, mut columns, mut untagged_matches) = (CacheKey::of(()), Vec::new(), None);
        for column in &table.columns {
            if column.tags.is_empty() && untagged_matches == Some(false) {
                continue;
            }
            shape.reset_to(&of_policy);
            found.condition.observe(&|key| column.tags.get(key), &mut shape);
            let request = || self.subject.data_request(&*self.facts, cedar::MATCH_COLUMN, table, Some(column));
            let outcome = cedar::evaluate(&shape, &slice, |_| Ok(cedar::column_match(scope, found)), request)?;
            let matches = !deciding(outcome, &slice, table)?.is_empty();
            untagged_matches = untagged_matches.or(column.tags.is_empty().then_some(matches));
            if matches {
                columns.push(Name::new(&column.name)?);
            }
        }
        Ok(columns)
    }
}

/// What a column must satisfy for a tag policy to mask it.
fn masked_by(policy: &TagPolicy) -> impl Iterator<Item = &TagCondition> {
    policy.matches.iter().filter(|found| policy.on_column.as_ref() == Some(&found.alias)).map(|found| &found.condition)
}

fn deciding(outcome: Outcome, slice: &[Source], table: &Securable) -> Result<Arc<[usize]>> {
    match outcome {
        Outcome::Decided { deciding, .. } => Ok(deciding),
        Outcome::Failed(position) => {
            let failed = slice.get(position).map(Source::to_string).unwrap_or_default();
            bail!(InvalidPolicy, "The {table} is closed: {failed} could not be evaluated.")
        }
    }
}
