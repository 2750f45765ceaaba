//! Where sorts and aggregates put rows past the memory limit. Those rows may be raw, so none may outlast its process.

use std::fs::File;
use std::io::Result;
use std::path::Path;

use tempfile::TempDir;

const FOLDER: &str = "spill";

/// One engine's folder, which is removed with it.
pub struct Spill {
    folder: TempDir,
    /// The system lets go of it however the process ends.
    _in_use: File,
}

impl Spill {
    pub fn create(home: &Path) -> Result<Self> {
        let (root, mut builder) = (home.join(FOLDER), tempfile::Builder::new());
        std::fs::create_dir_all(&root)?;
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let _no_sweep = locked(&root)?;
        let folder = builder.prefix("").tempdir_in(&root)?;
        Ok(Self { _in_use: locked(folder.path())?, folder })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Removes what processes left that were killed or cut short.
    pub fn sweep(home: &Path) -> Result<()> {
        let root = home.join(FOLDER);
        let _no_creation = locked(&root)?;
        for entry in root.read_dir()? {
            let folder = entry?.path();
            if File::open(&folder).is_ok_and(|folder| folder.try_lock().is_ok()) {
                let _ = std::fs::remove_dir_all(folder);
            }
        }
        Ok(())
    }
}

fn locked(folder: &Path) -> Result<File> {
    File::open(folder).and_then(|folder| folder.lock().map(|()| folder))
}
