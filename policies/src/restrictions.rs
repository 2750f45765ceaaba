//! Finds the row filters and masks that reach a principal on a table.

use std::fmt;

use sqlparser::ast::Expr;

use crate::cedar::{self, Slice};
use crate::*;

/// Where a filter or mask was set. A wider scope sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Scope {
    Files,
    Catalog,
    Schema,
    Table,
}

/// What a name inside a filter or mask stands for.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Binding {
    pub parameter: Parameter,
    pub argument: Argument,
}

/// A row filter, or the expression of a mask. It prints as a call, such as `main.hr.in_eu(region)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Restriction {
    /// The function or rule that errors name.
    pub name: String,
    pub scope: Scope,
    /// The function that `expression` is the body of. Its owner's rights apply to the tables that it reads.
    pub function: Option<Securable>,
    /// Reads the parameters of `bindings`. The principal's name and groups are literals in it.
    pub expression: Expr,
    pub bindings: Vec<Binding>,
}

impl Restriction {
    /// Binds a function's parameters to arguments. The caller's identity is not yet folded in.
    pub fn of_function(function: &Securable, arguments: Vec<Argument>, scope: Scope) -> Result<Self> {
        let Details::Function(definition) = &function.details else {
            bail!(InvalidPolicy, "The {function} is not a function.");
        };
        let (takes, given) = (definition.parameters.len(), arguments.len());
        if takes != given {
            bail!(InvalidPolicy, "The {function} takes {takes} argument(s), but the policy gives it {given}.");
        }
        let pairs = definition.parameters.iter().cloned().zip(arguments);
        Ok(Self {
            name: function.full_name().to_string(),
            scope,
            function: Some(function.clone()),
            expression: sql::Lexed::new(&definition.body.text)?.function_body()?,
            bindings: pairs.map(|(parameter, argument)| Binding { parameter, argument }).collect(),
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = &Name> {
        self.bindings.iter().filter_map(|binding| match &binding.argument {
            Argument::Column(name) => Some(name),
            Argument::Constant(_) => None,
        })
    }

    /// Whether both compute the same thing from the same columns.
    pub fn same_as(&self, other: &Self) -> bool {
        let function = |restriction: &Self| restriction.function.as_ref().map(|function| function.id);
        function(self) == function(other) && self.bindings == other.bindings && self.expression == other.expression
    }
}

impl fmt::Display for Restriction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let arguments: Vec<_> = self.bindings.iter().map(|binding| binding.argument.to_string()).collect();
        write!(f, "{}({})", self.name, arguments.join(", "))
    }
}

#[derive(Clone, Debug)]
pub struct Mask {
    pub column: Name,
    pub with: Restriction,
}

#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Restrictions {
    /// All of them apply, the widest scope's first.
    pub filters: Vec<Restriction>,
    /// At most one for a column.
    pub masks: Vec<Mask>,
}

impl Restrictions {
    pub fn is_empty(&self) -> bool {
        self.filters.is_empty() && self.masks.is_empty()
    }

    fn add_mask(&mut self, table: &Securable, column: Name, with: Restriction) -> Result<()> {
        match self.masks.iter_mut().find(|mask| mask.column == column) {
            Some(mask) if mask.with.same_as(&with) => mask.with.scope = mask.with.scope.min(with.scope),
            Some(mask) => bail!(
                PolicyConflict,
                "Two different masks reach the column {column} of {table}: {} and {with}. Drop one, or narrow its reach.",
                mask.with
            ),
            None => self.masks.push(Mask { column, with }),
        }
        Ok(())
    }

    /// A narrower scope must not be a way to read what a wider one hides.
    fn refuse_reads_of_masked_columns(&self, table: &Securable) -> Result<()> {
        let masks = self.masks.iter().map(|mask| (Some(&mask.column), &mask.with));
        for (own_column, reader) in self.filters.iter().map(|filter| (None, filter)).chain(masks) {
            for Mask { column, with } in self.masks.iter().filter(|mask| mask.with.scope < reader.scope) {
                if own_column != Some(column) && reader.columns().any(|read| read == column) {
                    bail!(
                        PolicyConflict,
                        "{reader} reads the column {column} of {table}, which a wider policy masks with {}.",
                        with.name
                    );
                }
            }
        }
        Ok(())
    }
}

/// Where a filter or mask in a slice came from.
#[derive(Clone, Copy)]
enum Source<'a> {
    Attached(&'a Call),
    Tagged(&'a Securable, &'a TagPolicy),
}

impl fmt::Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attached(_) => f.write_str("attached to the table"),
            Self::Tagged(scope, policy) => write!(f, "{} on {scope}", policy.name),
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
        let by_tag = self.tag_policies(table, true)?;
        for column in table.columns.iter().filter(|column| column.mask.is_some() || !by_tag.is_empty()) {
            let mut slice = by_tag.clone();
            if let Some(call) = &column.mask {
                slice.add(&cedar::attached_mask(&*self.facts, table, column, call)?, Source::Attached(call))?;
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
            Err(failed) => bail!(InvalidPolicy, "The policy {failed} could not be evaluated, so {table} is closed."),
        }
    }

    /// Gives `None` for a row filter whose `MATCH COLUMNS` finds nothing in this table.
    fn bind(&self, source: Source, table: &Securable, masked: Option<&Name>) -> Result<Option<Restriction>> {
        let (call, scope, mut arguments) = match source {
            Source::Attached(call) => (call, Scope::Table, call.arguments.clone()),
            Source::Tagged(scope, policy) => {
                let Some(arguments) = self.matched_arguments(scope, policy, table, masked)? else { return Ok(None) };
                let scope = match scope.kind() {
                    Kind::Catalog => Scope::Catalog,
                    Kind::Schema => Scope::Schema,
                    _ => Scope::Table,
                };
                (&policy.call, scope, arguments)
            }
        };
        if let Some(column) = masked {
            arguments.insert(0, Argument::Column(column.clone()));
        }
        let function = Securable::load(&*self.facts, call.function)?;
        let mut restriction = Restriction::of_function(&function, arguments, scope)?;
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
                    "The policy {source} masks {column} of {table}, but no column there matches {}. Tag one.",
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
                    "The alias {alias} of the policy {source} matches both {first} and {second} in {table}. Untag one."
                ),
                _ => bail!(InvalidPolicy, "The policy {source} has no alias {alias}."),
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
