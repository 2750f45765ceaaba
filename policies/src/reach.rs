//! Finds the row filters and masks that reach a principal on a table.

use std::borrow::Cow;
use std::fmt;

use sqlparser::ast::{Expr, Value};

use crate::cedar::{self, Slice};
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
        let mut found = Restrictions::default();
        self.find_filters(table, &mut found)?;
        self.find_masks(table, &mut found)?;
        found.filters.sort_by_key(|filter| filter.scope);
        found.refuse_reads_of_masked_columns(table)?;
        Ok(found)
    }

    fn find_filters(&self, table: &Securable, found: &mut Restrictions) -> Result<()> {
        for rule in self.rules(table, Rule::filters_rows)? {
            let filter = rule.row_filter(&*self.facts, &self.subject, table).map_err(|cause| {
                ErrorClass::InvalidPolicy
                    .error(format_args!("The rule {} cannot be applied to {table}: {}.", rule.id, cause.message))
            })?;
            found
                .filters
                .extend(filter.map(|(expression, columns)| Restriction::of_rule(&rule, table, expression, columns)));
        }
        let mut slice = self.tag_policies(table, false)?;
        if let Some(call) = &table.row_filter {
            slice.add(&cedar::attached_filter(&*self.facts, table, call)?, Source::Attached(call))?;
        }
        for source in self.satisfied(&slice, cedar::BYPASS_FILTER, table, None)? {
            if let Some(filter) = self.bind(source, table, None)? {
                found.filters.push(filter);
            }
        }
        Ok(())
    }

    fn find_masks(&self, table: &Securable, found: &mut Restrictions) -> Result<()> {
        let rules = self.rules(table, Rule::masks_columns)?;
        let mut by_tag = self.tag_policies(table, true)?;
        rules.iter().try_for_each(|rule| by_tag.add(&rule.text, Source::Rule(rule)))?;
        for column in table.columns.iter().filter(|column| column.mask.is_some() || !by_tag.is_empty()) {
            let mut slice = Cow::Borrowed(&by_tag);
            if let Some(call) = &column.mask {
                slice
                    .to_mut()
                    .add(&cedar::attached_mask(&*self.facts, table, column, call)?, Source::Attached(call))?;
            }
            for source in self.satisfied(&slice, cedar::UNMASK, table, Some(column))? {
                let name = Name::new(&column.name)?;
                if let Some(mask) = self.bind(source, table, Some(&name))? {
                    found.add_mask(table, name, mask)?;
                }
            }
        }
        Ok(())
    }

    fn tag_policies<'a>(&self, table: &'a Securable, masks: bool) -> Result<Slice<Source<'a>>> {
        let mut slice = Slice::default();
        for scope in table.chain() {
            for policy in scope.policies.iter().filter(|policy| policy.on_column.is_some() == masks) {
                if policy.to.iter().any(|id| self.acts_as(*id)) {
                    slice.add(&cedar::tag_policy(&*self.facts, scope, policy)?, Source::Tagged(scope, policy))?;
                }
            }
        }
        Ok(slice)
    }

    /// The policies of a slice whose conditions hold.
    fn satisfied<'a>(
        &self,
        slice: &Slice<Source<'a>>,
        action: &'static str,
        table: &Securable,
        column: Option<&Column>,
    ) -> Result<Vec<Source<'a>>> {
        if slice.is_empty() {
            return Ok(Vec::new());
        }
        match slice.evaluate(&self.subject.data_request(&*self.facts, action, table, column)?) {
            Ok(outcome) => Ok(outcome.deciding.into_iter().copied().collect()),
            Err(failed) => bail!(InvalidPolicy, "The {table} is closed: {failed} could not be evaluated."),
        }
    }

    /// Gives `None` for a row filter whose `MATCH COLUMNS` finds nothing in this table.
    fn bind(&self, source: Source, table: &Securable, masked: Option<&Name>) -> Result<Option<Restriction>> {
        let (function, scope, mut arguments) = match source {
            Source::Attached(call) => {
                (Securable::load(&*self.facts, call.function)?, Scope::Table, call.arguments.clone())
            }
            Source::Rule(rule) => {
                let Some(name) = &rule.mask else {
                    return Ok(Some(Restriction::of_rule(rule, table, Expr::value(Value::Null), Vec::new())));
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
                (Securable::load(&*self.facts, policy.call.function)?, scope, arguments)
            }
        };
        if let Some(column) = masked {
            arguments.insert(0, Argument::Column(column.clone()));
        }
        let mut restriction = Restriction::of_function(&function, arguments, scope)?;
        restriction.origin = source.to_string();
        if let Source::Tagged(scope, policy) = source {
            restriction.policy = Some((scope.id, policy.name.clone()));
        }
        self.identity().fold_into(&mut restriction.expression)?;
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
                _ => self.matching_columns(source, &cedar::column_match(scope, found), table)?,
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

    fn matching_columns(&self, source: Source, policy: &str, table: &Securable) -> Result<Vec<Name>> {
        let mut slice = Slice::default();
        slice.add(policy, source)?;
        let mut columns = Vec::new();
        for column in &table.columns {
            if !self.satisfied(&slice, cedar::MATCH_COLUMN, table, Some(column))?.is_empty() {
                columns.push(Name::new(&column.name)?);
            }
        }
        Ok(columns)
    }
}
