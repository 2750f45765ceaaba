use std::sync::Arc;

/// What [`crate::Session::import`] loads, and where to.
#[derive(Clone)]
pub struct Import {
    /// A file, a folder or a pattern.
    pub path: String,
    /// A name such as `staff` or `main.hr.staff`.
    pub table: String,
    pub mode: ImportMode,
    /// Those of `read_files`.
    pub options: Vec<(String, String)>,
    /// Is told the bytes loaded so far, and the bytes in all.
    pub progress: Option<Arc<dyn Fn(u64, u64) + Send + Sync>>,
}

/// What happens if the table exists. Otherwise it is created.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ImportMode {
    /// The import fails.
    Create,
    Append,
    /// As `Append`, and the table gets the columns that only the files have.
    MergeSchema,
    Replace,
}

impl Import {
    pub fn new(path: impl Into<String>, table: impl Into<String>) -> Self {
        Self { path: path.into(), table: table.into(), mode: ImportMode::Create, options: Vec::new(), progress: None }
    }
}
