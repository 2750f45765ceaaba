//! A log's minimum and maximum are only bounds: strings are cut short, times lose their microseconds, and NaN is left out.

use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{ScalarValue, Statistics};
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, lit};

use super::OpenTable;

const PREFIX_LENGTH: &str = "delta.dataSkippingStringPrefixLength";
const DEFAULT_PREFIX_LENGTH: usize = 32;

/// Otherwise DataFusion gives a column whose bounds are equal that value, and does not read it.
pub(super) fn loosen(statistics: &mut Statistics) {
    let is_whole = |value: &ScalarValue| {
        value.data_type().is_integer() || matches!(value, ScalarValue::Boolean(_) | ScalarValue::Date32(_))
    };
    for column in &mut statistics.column_statistics {
        for bound in [&mut column.min_value, &mut column.max_value] {
            if matches!(&*bound, Precision::Exact(value) if !is_whole(value)) {
                *bound = bound.clone().to_inexact();
            }
        }
    }
}

/// Where a table's writers cut strings. A maximum that was cut there is less than the value that it stands for.
#[derive(Debug)]
pub(super) struct Cut {
    /// In UTF-16 units, as Spark counts.
    length: usize,
    partition_columns: Vec<String>,
}

impl Cut {
    pub(super) fn of(table: &OpenTable) -> Self {
        let length = table.snapshot.metadata().configuration().get(PREFIX_LENGTH).and_then(|text| text.parse().ok());
        let length = length.unwrap_or(DEFAULT_PREFIX_LENGTH).min(DEFAULT_PREFIX_LENGTH);
        Self { length, partition_columns: table.partition_columns() }
    }

    /// A filter that holds wherever this one does, and can be tested on bounds that were cut. `None` holds everywhere.
    pub(super) fn widened(&self, filter: &Expr) -> Option<Expr> {
        let has_long_text = filter.exists(|part| Ok(self.start(part).is_some())).unwrap_or(true);
        if !has_long_text || filter.column_refs().iter().all(|column| self.partition_columns.contains(&column.name)) {
            return Some(filter.clone());
        }
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                self.widened(left).into_iter().chain(self.widened(right)).reduce(Expr::and)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(self.widened(left)?.or(self.widened(right)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) => match left.try_as_col() {
                Some(_) => self.compared(left, *op, right),
                None => self.compared(right, op.swap()?, left),
            },
            Expr::InList(test) if !test.negated => {
                let by_text = |one: &&Expr, other: &&Expr| text_of(one).cmp(&text_of(other));
                let texts = || test.list.iter().filter(|value| text_of(value).is_some());
                let (least, most) = (texts().min_by(by_text)?, texts().max_by(by_text)?);
                let from = self.start(least).unwrap_or_else(|| least.clone());
                Some(test.expr.as_ref().clone().gt_eq(from).and(test.expr.as_ref().clone().lt_eq(most.clone())))
                    .filter(|_| texts().count() == test.list.len())
            }
            _ => None,
        }
    }

    fn compared(&self, column: &Expr, test: Operator, text: &Expr) -> Option<Expr> {
        let (from, to) = (column.clone().gt_eq(self.start(text)?), column.clone().lt_eq(text.clone()));
        match test {
            Operator::Eq => Some(from.and(to)),
            Operator::Gt | Operator::GtEq => Some(from),
            Operator::Lt | Operator::LtEq => Some(to),
            _ => None,
        }
    }

    /// What a writer would keep of a constant that reaches the cut.
    fn start(&self, constant: &Expr) -> Option<Expr> {
        let (text, mut units) = (text_of(constant)?, 0);
        let fits = |letter: &char| {
            units += letter.len_utf16();
            units <= self.length
        };
        let start: String = text.chars().take_while(fits).collect();
        if units < self.length {
            return None;
        }
        ScalarValue::from(start).cast_to(&constant.as_literal()?.data_type()).ok().map(lit)
    }
}

fn text_of(constant: &Expr) -> Option<&str> {
    constant.as_literal()?.try_as_str()?
}
