//! Finds a directory's files, and reads their text.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use lakewarden_policies::{Result, bail};
use walkdir::WalkDir;

use crate::io_error;
use crate::problems::{File, Problems};

const MAX_FILE_BYTES: u64 = 16 << 20;
const MAX_FILES: usize = 10_000;
const MAX_DEPTH: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Language {
    Toml,
    Sql,
    Cedar,
}

const EXTENSIONS: [(&str, Language); 3] =
    [("toml", Language::Toml), ("sql", Language::Sql), ("cedar", Language::Cedar)];

/// In order of path. Hidden files and folders, such as `.git`, are left out.
pub(super) fn read_all(root: &Path, problems: &mut Problems) -> Result<Vec<(Language, Arc<File>)>> {
    if !root.metadata().map_err(|error| io_error(root, error))?.is_dir() {
        bail!(InvalidArgument, "{} is a file. Name the directory that holds the policy files.", root.display());
    }
    let walk = WalkDir::new(root).min_depth(1).follow_links(true).sort_by_file_name().into_iter();
    let (mut files, mut seen) = (Vec::new(), 0);
    for entry in walk.filter_entry(|entry| !entry.file_name().to_string_lossy().starts_with('.')) {
        let entry = entry.map_err(|error| io_error(root, error))?;
        seen += 1;
        if entry.depth() > MAX_DEPTH || seen > MAX_FILES {
            bail!(LimitExceeded, "A policy directory may hold at most {MAX_FILES} files, at most {MAX_DEPTH} deep.");
        }
        if entry.file_type().is_file() {
            files.extend(problems.keep(read(root, entry.path()).map_err(Into::into)).flatten());
        }
    }
    Ok(files)
}

fn read(root: &Path, path: &Path) -> Result<Option<(Language, Arc<File>)>> {
    let Some(language) = language(path)? else { return Ok(None) };
    let text = std::fs::File::open(path).and_then(|file| std::io::read_to_string(file.take(MAX_FILE_BYTES + 1)));
    let text = text.map_err(|error| io_error(path, error))?;
    if text.len() as u64 > MAX_FILE_BYTES {
        bail!(LimitExceeded, "{}: a policy file may have at most {} MiB.", path.display(), MAX_FILE_BYTES >> 20);
    }
    let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().map(|part| part.to_string_lossy()).collect();
    let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n");
    Ok(Some((language, File::new(parts.join("/"), path.display().to_string(), text))))
}

/// A pull request must not make a CI job read the machine's other files.
pub(super) fn read_inside(root: &Path, relative: &str) -> Result<Vec<u8>> {
    let [root, path] =
        [root.to_owned(), root.join(relative)].map(|path| path.canonicalize().map_err(|error| io_error(&path, error)));
    let (root, path) = (root?, path?);
    if !path.starts_with(root) || !path.metadata().is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES) {
        bail!(
            InvalidArgument,
            "{relative} must be a file of at most {} MiB inside the policy directory.",
            MAX_FILE_BYTES >> 20
        );
    }
    std::fs::read(&path).map_err(|error| io_error(&path, error))
}

/// Skipping `masks.ceder` or `masks.sql.txt` in silence would take their masks away.
fn language(path: &Path) -> Result<Option<Language>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let Some((_, extension)) = name.trim_end_matches(".txt").rsplit_once('.') else { return Ok(None) };
    match EXTENSIONS.into_iter().find(|(known, _)| strsim::damerau_levenshtein(known, extension) <= 1) {
        Some((known, language)) if name.ends_with(&format!(".{known}")) => Ok(Some(language)),
        Some((known, _)) if !name.ends_with('~') => {
            bail!(InvalidArgument, "{} would be skipped. End its name in .{known}, or move it out.", path.display())
        }
        _ => Ok(None),
    }
}
