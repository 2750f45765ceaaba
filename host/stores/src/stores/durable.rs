//! Makes local files survive a loss of power, which `object_store` leaves to the system.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{Result, Write};
use std::path::{Path, PathBuf};

/// Flushes files, and the folders from each of them up to the one that holds `root`.
pub fn flush_durably(root: &Path, files: &[PathBuf]) -> Result<()> {
    let top = root.parent().unwrap_or(root);
    let paths: BTreeSet<_> =
        files.iter().flat_map(|file| file.ancestors().take_while(|path| path.starts_with(top))).collect();
    paths.into_iter().try_for_each(|path| match File::open(path) {
        Ok(file) => file.sync_all(),
        // A folder above may be closed to listing, and is then none that we have made.
        Err(_) if path == top => Ok(()),
        Err(error) => Err(error),
    })
}

/// Makes a file appear whole or not at all. Fails with `AlreadyExists` if the name is taken.
pub fn create_durably(path: &Path, bytes: &[u8], mode: u32) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    std::fs::create_dir_all(folder)?;
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(mode));
    let mut draft = builder.tempfile_in(folder)?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist_noclobber(path)?;
    flush_durably(folder, &[folder.to_owned()])
}
