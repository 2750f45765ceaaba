//! Carries Lakewarden's errors through DataFusion, and words DataFusion's own.

use datafusion::common::SchemaError;
use datafusion::error::DataFusionError;
use datafusion::object_store::Error as StoreError;
use lakewarden_policies::{Error, ErrorClass};

/// The starts of DataFusion's messages that go on to print a plan, and what is said instead.
const WITH_TREES: [(&str, &str); 4] = [
    (
        "Physical plan does not support logical expression",
        "A subquery or window is not supported in this place. Compute it in an inner query, and use its column here.",
    ),
    ("Unsupported LIMIT expression", "LIMIT takes a constant. Give a subquery's value to a variable first."),
    ("Unsupported OFFSET expression", "OFFSET takes a constant. Give a subquery's value to a variable first."),
    ("Projections require unique expression names", "Two of these columns have the same name. Give each an alias."),
];

/// Wraps an error so that [`explain_error`] gives it back unchanged.
pub fn carry(error: Error) -> DataFusionError {
    DataFusionError::External(Box::new(error))
}

pub fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |error| error.source())
}

pub fn carried(error: &DataFusionError) -> Option<Error> {
    causes(error).find_map(|cause| cause.downcast_ref::<Error>()).cloned()
}

/// It tells no size, since inside a leaf that would be the size of hidden rows.
pub fn out_of_memory() -> Error {
    ErrorClass::LimitExceeded.error(
        "The statement needs more memory than the limit allows. A join cannot spill to disk, and a sort needs about 64 MB \
         for each core to do so. Raise --memory-limit, or read fewer rows.",
    )
}

/// Gives a DataFusion error a class, and drops its wrapping.
pub fn explain_error(error: DataFusionError) -> Error {
    if let Some(error) = carried(&error) {
        return error;
    }
    if causes(&error).any(|cause| matches!(cause.downcast_ref(), Some(StoreError::NotFound { .. }))) {
        return file_is_gone();
    }
    let text = error.find_root().message();
    if let Some((_, plain)) = WITH_TREES.iter().find(|(start, _)| text.starts_with(start)) {
        return ErrorClass::UnsupportedStatement.error(plain);
    }
    match error.find_root() {
        DataFusionError::SchemaError(cause, _) => match **cause {
            SchemaError::FieldNotFound { .. } => ErrorClass::NotFound("COLUMN").error(cause),
            _ => ErrorClass::InvalidQuery.error(cause),
        },
        DataFusionError::SQL(cause, _) => ErrorClass::ParseSyntaxError.error(cause),
        DataFusionError::Plan(message) => {
            let message = message.split(". No function matches").next().unwrap_or(message);
            match message.rsplit_once("coercion failed with: This feature is not implemented: ") {
                Some((_, cause)) => ErrorClass::UnsupportedStatement.error(cause),
                None => ErrorClass::InvalidQuery
                    .error(message.rsplit("coercion failed with: Error during planning: ").next().unwrap_or(message)),
            }
        }
        DataFusionError::NotImplemented(message) => ErrorClass::UnsupportedStatement.error(message),
        DataFusionError::ResourcesExhausted(_) => out_of_memory(),
        DataFusionError::Internal(message) => ErrorClass::InvalidQuery.error(message),
        DataFusionError::ArrowError(cause, _) => ErrorClass::ExecutionError.error(cause),
        other => {
            let message = other.message();
            stores_fault(&message).unwrap_or_else(|| ErrorClass::ExecutionError.error(message))
        }
    }
}

fn file_is_gone() -> Error {
    ErrorClass::IoError.error(
        "A file that this statement reads is gone. If it belonged to an earlier version of a table, VACUUM has removed it.",
    )
}

/// DataFusion keeps only the text of what a store says about a Parquet file's footer.
fn stores_fault(message: &str) -> Option<Error> {
    let cause = message.strip_prefix("Parquet error: Failed to fetch metadata")?;
    let of_class = |class: ErrorClass| Some(class.error(cause.split_once(&format!("storage error: [{class}] "))?.1));
    let carried = [ErrorClass::SharingError, ErrorClass::IoError].into_iter().find_map(of_class);
    carried.or_else(|| cause.contains(" not found: ").then(file_is_gone))
}
