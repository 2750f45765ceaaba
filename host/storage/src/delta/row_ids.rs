//! Row tracking: a row keeps its id when it is copied to another file, and its version unless it is changed too.

use datafusion::arrow::datatypes::{DataType, Field};
use deltalake::kernel::{LogicalFileView, Metadata, Protocol, Remove};

use super::protocol::{has_feature, is_on};
use super::reader::{Output, Part, addition};

pub(crate) const ROW_TRACKING: &str = "delta.enableRowTracking";
pub(crate) const SUSPENDED: &str = "delta.rowTrackingSuspended";
/// They hold the names of the columns in which files keep the ids and the versions of copied rows.
pub(crate) const COLUMN_KEYS: [&str; 2] =
    ["delta.rowTracking.materializedRowIdColumnName", "delta.rowTracking.materializedRowCommitVersionColumnName"];

/// Whether each new file gets ids.
pub(crate) fn are_assigned(protocol: &Protocol, metadata: &Metadata) -> bool {
    has_feature(protocol, "rowTracking") && !is_on(metadata, SUSPENDED)
}

/// The two columns that files have beyond the table's, or none.
pub(crate) fn stored_fields(protocol: &Protocol, metadata: &Metadata) -> Vec<Field> {
    let field = |key: &&str| Some(Field::new(metadata.configuration().get(*key)?, DataType::Int64, true));
    let fields = COLUMN_KEYS.iter().map(field).collect::<Option<_>>();
    fields.filter(|_| are_assigned(protocol, metadata) && is_on(metadata, ROW_TRACKING)).unwrap_or_default()
}

/// All columns of a table, and then the ids and versions if they are `stored`. The parts come from [`tracked_part`].
pub(crate) fn whole_rows(columns: usize, stored: &[Field]) -> Vec<Output> {
    let extra = |(constant, field): (usize, &Field)| Output::Extra {
        field: field.clone(),
        constant,
        counts: constant == 0,
        stored: Some(field.name().clone()),
    };
    (0..columns).map(Output::Column).chain(stored.iter().enumerate().map(extra)).collect()
}

pub(crate) fn tracked_part(file: &LogicalFileView) -> Part {
    let added = addition(file);
    Part { constants: vec![added.base_row_id.into(), added.default_row_commit_version.into()], ..Part::of(file) }
}

pub(crate) fn removal(file: &LogicalFileView, changes_data: bool) -> Remove {
    let added = addition(file);
    Remove {
        base_row_id: added.base_row_id,
        default_row_commit_version: added.default_row_commit_version,
        ..file.remove_action(changes_data)
    }
}
