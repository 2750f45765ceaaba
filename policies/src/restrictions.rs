//! Row filters and masks, as they leave the core.

use std::fmt;
use std::sync::Arc;

use sqlparser::ast::Expr;

use crate::memo::{CacheKey, Memo};
use crate::sql::Identity;
use crate::*;

/// Where a filter or mask was set. A wider scope sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Files,
    Inherited,
    Catalog,
    Schema,
    Table,
}

/// What a name inside a filter or mask stands for.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding {
    pub parameter: Parameter,
    pub argument: Argument,
}

/// A row filter, or the expression of a mask. It prints as a call, such as `main.hr.in_eu(region)`.
#[derive(Clone, Debug)]
pub struct Restriction {
    /// The function or rule that errors name.
    pub name: String,
    pub scope: Scope,
    /// The attachment, tag policy or rule that it comes from.
    pub origin: String,
    /// The scope and name of the tag policy that it comes from.
    pub policy: Option<(ObjectId, Name)>,
    /// The function that `expression` is the body of. Its owner's rights apply to the tables that it reads.
    pub function: Option<Securable>,
    /// Reads the parameters of `bindings`. The principal's name and groups are literals in it.
    pub expression: Arc<Expr>,
    pub bindings: Vec<Binding>,
}

/// A function's body for one caller. Callers whom the body cannot tell apart share the tree.
pub(crate) fn folded_body(text: &str, caller: &Identity) -> Result<Arc<Expr>> {
    static PARSED: Memo<Arc<(Expr, sql::Questions)>> = Memo::of_large_values(2_000, 1 << 20);
    static FOLDED: Memo<Arc<Expr>> = Memo::of_large_values(20_000, 2 << 20);
    let mut shape = CacheKey::of(text);
    let parsed = PARSED.get(&shape, || {
        let body = sql::Lexed::new(text)?.function_body()?;
        let questions = sql::Questions::in_tree(&body);
        Ok(Arc::new((body, questions)))
    })?;
    caller.answer(&parsed.1, &mut shape);
    FOLDED.get(&shape, || {
        let mut body = parsed.0.clone();
        caller.fold_into(&mut body).map(|()| Arc::new(body))
    })
}

impl Restriction {
    /// Binds a function's parameters to arguments, and folds the caller's identity in.
    pub fn of_function(
        function: &Securable,
        arguments: Vec<Argument>,
        scope: Scope,
        caller: &Identity,
    ) -> Result<Self> {
        let Details::Function(definition) = &function.details else {
            bail!(InvalidPolicy, "The {function} is not a function.");
        };
        if definition.result_columns().is_some() {
            bail!(InvalidPolicy, "The {function} gives rows, and a policy needs one value.");
        }
        let (takes, given) = (definition.parameters.len(), arguments.len());
        if takes != given {
            bail!(InvalidPolicy, "The {function} takes {takes} argument(s), but the policy gives it {given}.");
        }
        let pairs = definition.parameters.iter().cloned().zip(arguments);
        Ok(Self {
            name: function.printed_name().to_owned(),
            scope,
            origin: String::new(),
            policy: None,
            function: Some(function.clone()),
            expression: folded_body(&definition.body.text, caller)?,
            bindings: pairs.map(|(parameter, argument)| Binding { parameter, argument }).collect(),
        })
    }

    pub(crate) fn of_rule(rule: &Rule, table: &Object, expression: Arc<Expr>, columns: &[Name]) -> Self {
        let (name, origin) = (["rule ", &rule.id].concat(), ["the rule ", &rule.id, " (", &rule.place, ")"].concat());
        Self::of_expression(name, origin, table, expression, columns)
    }

    /// An expression over columns of `table`, at the widest scope.
    pub(crate) fn of_expression(
        name: String,
        origin: String,
        table: &Object,
        expression: Arc<Expr>,
        columns: &[Name],
    ) -> Self {
        let binding = |name: &Name| {
            let data_type = table.column(name)?.data_type.clone();
            Some(Binding {
                argument: Argument::Column(name.clone()),
                parameter: Parameter::new(name.clone(), data_type),
            })
        };
        Self {
            name,
            scope: Scope::Files,
            origin,
            policy: None,
            function: None,
            expression,
            bindings: columns.iter().filter_map(binding).collect(),
        }
    }

    pub fn columns(&self) -> impl Iterator<Item = &Name> {
        self.bindings.iter().filter_map(|binding| binding.argument.column())
    }

    /// Fails if the types' names show that it cannot run on this table, as a filter or as the mask of a column.
    pub fn require_fit(&self, table: &Object, masked: Option<&Name>) -> Result<()> {
        let arguments = self.bindings.iter().map(|binding| binding.argument.clone());
        self.function.as_ref().map_or(Ok(()), |function| translate::require_fit(function, arguments, table, masked))
    }

    /// For a mask, whether it plainly gives its column's own value.
    pub fn shows_value(&self) -> bool {
        let is_own = |name: &str| self.bindings.first().is_some_and(|first| first.parameter.name.is(name));
        matches!(sql::decided((*self.expression).clone()), Expr::Identifier(name) if is_own(&name.value))
    }

    /// Whether both compute the same thing from the same columns.
    pub fn same_as(&self, other: &Self) -> bool {
        let function = |restriction: &Self| restriction.function.as_ref().map(|function| function.id);
        let is_same_function =
            function(self) == function(other) && (self.function.is_none() || self.name == other.name);
        is_same_function && self.bindings == other.bindings && self.expression == other.expression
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
pub struct Restrictions {
    /// All of them apply, the widest scope's first.
    pub filters: Vec<Restriction>,
    /// At most one for a column.
    pub masks: Vec<Mask>,
}

impl Restrictions {
    /// A lone row filter, or a lone mask of a column.
    pub fn of_one(restriction: Restriction, masked: Option<&Name>) -> Self {
        match masked {
            Some(column) => {
                Self { filters: Vec::new(), masks: vec![Mask { column: column.clone(), with: restriction }] }
            }
            None => Self { filters: vec![restriction], masks: Vec::new() },
        }
    }

    /// As [`Restriction::require_fit`], for each.
    pub fn require_fit(&self, table: &Object) -> Result<()> {
        self.filters.iter().try_for_each(|filter| filter.require_fit(table, None))?;
        self.masks.iter().try_for_each(|mask| mask.with.require_fit(table, Some(&mask.column)))
    }

    /// The filters, and then the masks.
    pub fn iter(&self) -> impl Iterator<Item = &Restriction> {
        self.filters.iter().chain(self.masks.iter().map(|mask| &mask.with))
    }

    pub fn is_empty(&self) -> bool {
        self.filters.is_empty() && self.masks.is_empty()
    }

    pub(crate) fn add_mask(&mut self, table: &Securable, column: Name, with: Restriction) -> Result<()> {
        // A column's masks are added one after another.
        match self.masks.last_mut().filter(|mask| mask.column == column) {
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
    pub(crate) fn refuse_reads_of_masked_columns(&self, table: &Securable) -> Result<()> {
        let Some(widest) = self.masks.iter().map(|mask| mask.with.scope).min() else { return Ok(()) };
        let masks = self.masks.iter().map(|mask| (Some(&mask.column), &mask.with));
        for (own_column, reader) in self.filters.iter().map(|filter| (None, filter)).chain(masks) {
            if reader.scope <= widest || reader.columns().all(|read| own_column == Some(read)) {
                continue;
            }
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
