//! A folder of files in an external location, for the tests of each format.

use lakewarden_engine::{ErrorClass, Result};

use crate::lake::Lake;

pub(crate) struct Folder {
    pub(crate) lake: Lake,
}

impl Folder {
    pub(crate) fn new() -> Self {
        let lake = Lake::new();
        lake.admin("CREATE EXTERNAL LOCATION l URL '$DATA'");
        Self { lake }
    }

    /// Makes these the only files in `$DATA/in`.
    pub(crate) fn holds<B: AsRef<[u8]>>(&self, files: &[(&str, B)]) -> &Self {
        let folder = self.lake.path("data/in");
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir(&folder).unwrap();
        files.iter().for_each(|(name, bytes)| std::fs::write(folder.join(name), bytes).unwrap());
        self
    }

    fn query(&self, columns: &str, options: &str) -> Result<Vec<String>> {
        let comma = if options.is_empty() { "" } else { ", " };
        self.lake.run("admin", &format!("SELECT {columns} FROM read_files('$DATA/in'{comma}{options})"))
    }

    /// The rows, sorted as text.
    #[track_caller]
    pub(crate) fn select(&self, columns: &str, options: &str) -> Vec<String> {
        let mut rows = self.query(columns, options).unwrap();
        rows.sort();
        rows
    }

    #[track_caller]
    pub(crate) fn refuses(&self, options: &str, cause: &str) {
        let error = self.query("*", options).unwrap_err();
        assert!(error.class == ErrorClass::InvalidFile && error.message.contains(cause), "{cause}: {error}");
    }
}
