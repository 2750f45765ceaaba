//! A throwaway home, with a data folder beside it.

use std::path::{Path, PathBuf};

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use futures::executor::block_on;
use lakewarden_engine::policy_files::Directory;
use lakewarden_engine::{Engine, Result};
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

pub(crate) struct Lake {
    pub(crate) engine: Engine,
    folder: TempDir,
}

impl Lake {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("data")).unwrap();
        Self { engine: Engine::open(folder.path().join("home")).unwrap(), folder }
    }

    /// It decides from memory, as a server does.
    pub(crate) fn served() -> Self {
        let lake = Self::new();
        Self { engine: lake.engine.with_metastore_in_memory().unwrap(), ..lake }
    }

    pub(crate) fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().join(inside)
    }

    /// The last result of a script, a row on each line. `$DATA` stands for the data folder.
    pub(crate) fn run_in(&self, workspace: &str, who: &str, script: &str) -> Result<Vec<String>> {
        let script = script.replace("$DATA", self.path("data").to_str().unwrap());
        Ok(block_on(self.engine.session(who, workspace)?.script(&script))?.iter().flat_map(lines).collect())
    }

    pub(crate) fn run(&self, who: &str, script: &str) -> Result<Vec<String>> {
        self.run_in("default", who, script)
    }

    /// Makes these the only files in the folder `policies`.
    pub(crate) fn write_policies(&self, files: &[(&str, &str)]) {
        let folder = self.path("policies");
        let _ = std::fs::remove_dir_all(&folder);
        std::fs::create_dir_all(folder.join("tests")).unwrap();
        files.iter().for_each(|(name, text)| std::fs::write(folder.join(name), text).unwrap());
    }

    pub(crate) fn directory(&self, files: &[(&str, &str)]) -> Directory {
        self.write_policies(files);
        Directory::read(&self.path("policies"), &[]).unwrap()
    }

    /// Gives the warnings, or all that is wrong.
    pub(crate) fn apply(&self, files: &[(&str, &str)]) -> Result<String, String> {
        let mut draft = self.engine.draft_to_apply("admin").unwrap();
        let problems = draft.stage(&self.directory(files)).unwrap().to_string();
        draft.apply().map(|_| problems.clone()).map_err(|error| format!("{problems}{error}"))
    }

    #[track_caller]
    pub(crate) fn admin(&self, script: &str) -> Vec<String> {
        self.run("admin", script).unwrap()
    }
}

pub(crate) fn lines(batch: &RecordBatch) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let columns: Vec<_> =
        batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
    let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ");
    (0..batch.num_rows()).map(line).collect()
}

pub(crate) fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../.."))
}

pub(crate) fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(2026),
        failure_persistence: None,
        max_shrink_iters: 50,
        ..Config::default()
    }
}
