//! A log's minimum and maximum are only bounds: strings are cut short, times lose their microseconds, and NaN is left out.

use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{BinaryExpr, Expr, Operator, binary_expr, lit};

use crate::delta::snapshot::DeltaSnapshot;
use crate::source::TableSnapshot;

const PREFIX_LENGTH: &str = "delta.dataSkippingStringPrefixLength";
const DEFAULT_PREFIX_LENGTH: usize = 32;

/// Where a table's writers usually cut strings. A maximum that was cut, there or earlier, is less than the value that it stands for.
#[derive(Debug)]
pub(crate) struct Cut {
    /// In UTF-16 units, as Spark counts.
    length: usize,
    partition_columns: Vec<String>,
}

impl Cut {
    pub(crate) fn of(table: &DeltaSnapshot) -> Self {
        let length = table.snapshot.metadata().configuration().get(PREFIX_LENGTH).and_then(|text| text.parse().ok());
        let length = length.unwrap_or(DEFAULT_PREFIX_LENGTH).min(DEFAULT_PREFIX_LENGTH);
        Self { length, partition_columns: table.partition_columns() }
    }

    /// A filter that holds wherever this one does, and can be tested on bounds that were cut. `None` holds everywhere.
    pub(crate) fn widened(&self, filter: &Expr) -> Option<Expr> {
        let has_text = filter.exists(|part| Ok(text_of(part).is_some())).unwrap_or(true);
        if !has_text || filter.column_refs().iter().all(|column| self.partition_columns.contains(&column.name)) {
            return Some(filter.clone());
        }
        match filter {
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::And, right }) => {
                self.widened(left).into_iter().chain(self.widened(right)).reduce(Expr::and)
            }
            Expr::BinaryExpr(BinaryExpr { left, op: Operator::Or, right }) => {
                Some(self.widened(left)?.or(self.widened(right)?))
            }
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(left) => self.compared(left, *op, right),
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_column(right) => {
                self.compared(right, op.swap()?, left)
            }
            Expr::InList(test) if !test.negated && is_column(&test.expr) => {
                let by_text = |one: &&Expr, other: &&Expr| text_of(one).cmp(&text_of(other));
                let texts = || test.list.iter().filter(|value| text_of(value).is_some());
                let (least, most) = (texts().min_by(by_text)?, texts().max_by(by_text)?);
                let from = self.compared(&test.expr, Operator::GtEq, least)?;
                Some(from.and(test.expr.as_ref().clone().lt_eq(most.clone())))
                    .filter(|_| texts().count() == test.list.len())
            }

            _ => None,
        }
    }

    fn compared(&self, column: &Expr, test: Operator, constant: &Expr) -> Option<Expr> {
        let plain = binary_expr(column.clone(), test, constant.clone());
        let Some(text) = text_of(constant) else { return constant.as_literal().map(|_| plain) };
        let (start, to) = (self.start(constant), column.clone().lt_eq(constant.clone()));
        let reached = match (test, start) {
            (Operator::Lt | Operator::LtEq, _) => return Some(to),
            (Operator::Eq, None) => plain,
            (Operator::Eq, Some(start)) => column.clone().gt_eq(start).and(to),
            (Operator::Gt | Operator::GtEq, start) => column.clone().gt_eq(start.unwrap_or_else(|| constant.clone())),
            _ => return None,
        };
        // A file whose maximum is a shorter start of the text passes one of these, and few other files do.
        let mut ends = text.char_indices().map(|(end, _)| end).take(self.length).skip(1);
        ends.try_fold(reached, |filter, end| Some(filter.or(column.clone().eq(typed_as(constant, text.get(..end)?)?))))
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
        typed_as(constant, &start)
    }
}

fn typed_as(constant: &Expr, text: &str) -> Option<Expr> {
    ScalarValue::from(text).cast_to(&constant.as_literal()?.data_type()).ok().map(lit)
}

fn is_column(value: &Expr) -> bool {
    matches!(value, Expr::Column(_))
}

fn text_of(constant: &Expr) -> Option<&str> {
    constant.as_literal()?.try_as_str()?
}
