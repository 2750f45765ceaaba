//! What a statement without rows gives.

use lakewarden_sql::Create;

#[derive(Clone, Debug, Default)]
pub struct Done {
    pub rows_written: Option<u64>,
    /// Something that the user should know, such as that there was nothing to do.
    pub notice: Option<String>,
}

impl Done {
    pub fn wrote(rows: u64) -> Self {
        Self { rows_written: Some(rows), ..Self::default() }
    }

    /// For `IF NOT EXISTS`.
    pub fn skipped(create: &Create) -> Self {
        Self::notice(format!("Skipped. The {} {} exists already.", create.target.kind, create.target.name))
    }

    pub fn notice(text: String) -> Self {
        Self { notice: Some(text), ..Self::default() }
    }
}
