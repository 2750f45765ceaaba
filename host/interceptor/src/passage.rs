//! What happens to a column's values on their way through a plan. It decides what a copy inherits.

use std::collections::BTreeSet;
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Column, DFSchema};
use datafusion::logical_expr::{Expr, ExprSchemable};
use lakewarden_functions::coercion::NEW_VALUE;
use lakewarden_functions::lengths::{FIT, PAD};
use lakewarden_functions::partition::NOT_EMPTY;
use lakewarden_functions::scalar::native::OPAQUE;
use lakewarden_sql::fits;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Passage {
    Unchanged,
    /// Only some rows hold them as they are, because of a mask that leaves some, or of an outer join.
    PartlyUnchanged,
    /// Computed from the raw values of the row, or of its group.
    Computed,
    /// The reader got them through a mask.
    Masked,
    /// Only counted.
    Counted,
    /// Taken from other rows, which agree with this one in the columns `within`.
    Blended {
        within: BTreeSet<Arc<str>>,
        is_masked: bool,
    },
}

impl Passage {
    pub(crate) fn from_any_row() -> Self {
        Self::Blended { within: BTreeSet::new(), is_masked: false }
    }

    /// Whether something of the raw values arrives.
    pub fn is_raw(&self) -> bool {
        !matches!(self, Self::Masked | Self::Counted | Self::Blended { is_masked: true, .. })
    }

    pub fn then(&self, next: &Self) -> Self {
        let is_masked = !self.is_raw() || !next.is_raw();
        match (self, next) {
            (Self::Counted, _) | (_, Self::Counted) => Self::Counted,
            (Self::Blended { within: first, .. }, Self::Blended { within: second, .. }) => {
                Self::Blended { within: first & second, is_masked }
            }
            (Self::Blended { within, .. }, _) | (_, Self::Blended { within, .. }) => {
                Self::Blended { within: within.clone(), is_masked }
            }
            _ if is_masked => Self::Masked,
            (Self::Unchanged, Self::Unchanged) => Self::Unchanged,
            (Self::Unchanged | Self::PartlyUnchanged, Self::Unchanged | Self::PartlyUnchanged) => Self::PartlyUnchanged,
            _ => Self::Computed,
        }
    }

    /// Through an expression that is more than a column. A window's rows agree in the columns `within`.
    pub fn of(expr: &Expr, within: BTreeSet<Arc<str>>) -> Self {
        match expr {
            Expr::Alias(alias) => Self::of(&alias.expr, within),
            Expr::AggregateFunction(call) if call.func.name() == "count" => Self::Counted,
            Expr::WindowFunction(call) if call.fun.name() == "count" => Self::Counted,
            // A rank has no argument, and takes no value from another row.
            Expr::WindowFunction(call) if call.params.args.iter().any(Expr::any_column_refs) => {
                Self::Blended { within, is_masked: false }
            }
            _ => Self::Computed,
        }
    }

    pub(crate) fn condition_of_count(expr: &Expr) -> Option<&Expr> {
        match expr {
            Expr::Alias(alias) => Self::condition_of_count(&alias.expr),
            Expr::AggregateFunction(call) if call.func.name() == "count" => call.params.filter.as_deref(),
            Expr::WindowFunction(call) if call.fun.name() == "count" => call.params.filter.as_deref(),
            _ => None,
        }
    }

    pub(crate) fn partition_of(expr: &Expr) -> &[Expr] {
        match expr {
            Expr::Alias(alias) => Self::partition_of(&alias.expr),
            Expr::WindowFunction(call) => &call.params.partition_by,
            _ => &[],
        }
    }
}

/// The column whose values the expression gives as they are, though perhaps in a wider type.
pub(crate) fn unchanged_column(expr: &Expr, schema: &DFSchema) -> Option<Column> {
    let keeps = |from: DataType, to: &DataType| fits(&from, to) || (from.is_integer() && to.is_integer());
    let inner = match expr {
        Expr::Column(column) => return Some(column.clone()),
        Expr::Alias(alias) => &alias.expr,
        Expr::Cast(cast) if keeps(cast.expr.get_type(schema).ok()?, cast.field.data_type()) => &cast.expr,
        Expr::TryCast(cast) if fits(&cast.expr.get_type(schema).ok()?, cast.field.data_type()) => &cast.expr,
        Expr::ScalarFunction(call)
            if [&OPAQUE, &NEW_VALUE, &FIT, &PAD, &NOT_EMPTY].iter().any(|own| own.is_called_by(expr)) =>
        {
            call.args.first()?
        }
        _ => return None,
    };
    unchanged_column(inner, schema)
}
