use std::fmt;
use std::path::{Component, Path, PathBuf};

use lakewarden_policies::{Error, ErrorClass, Result, bail};
use url::Url;

pub(crate) fn io_error(path: &Path, error: impl fmt::Display) -> Error {
    ErrorClass::IoError.error(format_args!("{}: {error}", path.display()))
}

/// A local folder in its one true spelling: absolute, with `..`, percent-encoding and links resolved.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Folder {
    pub(crate) path: PathBuf,
    /// Ends in a slash, so that one is a prefix of another only by whole segments.
    pub(crate) url: String,
}

impl Folder {
    /// Reads a path or a `file:` URL. The folder need not exist.
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let path = match Url::parse(text) {
            Ok(url) if url.scheme() == "file" => Self::path_of(&url)?,
            Ok(url) if url.scheme().len() > 1 => {
                bail!(UnsupportedStatement, "{}: storage is not supported. Use a local folder.", url.scheme())
            }
            _ if text.trim().is_empty() => bail!(InvalidArgument, "The path is empty."),
            _ if Path::new(text).exists() => text.into(),
            _ => percent_encoding::percent_decode_str(text).decode_utf8_lossy().as_ref().into(),
        };
        let path = real_path(&path).map_err(|error| io_error(&path, error))?;
        match Url::from_directory_path(&path) {
            Ok(url) => Ok(Self { path, url: url.into() }),
            Err(()) => bail!(InvalidArgument, "{text} is not a path."),
        }
    }

    /// The path of a URL that the metastore holds. Links made since are not followed.
    pub(crate) fn stored(url: &str) -> Result<PathBuf> {
        Self::path_of(
            &Url::parse(url).map_err(|error| ErrorClass::MetastoreError.error(format_args!("{url}: {error}")))?,
        )
    }

    fn path_of(url: &Url) -> Result<PathBuf> {
        match url.to_file_path() {
            Ok(path) if url.query().is_none() && url.fragment().is_none() => Ok(path),
            _ => bail!(InvalidArgument, "{url} is not a local path. Write file:///folder, or the plain path."),
        }
    }

    pub(crate) fn overlaps(&self, other: &Path) -> bool {
        self.path.starts_with(other) || other.starts_with(&self.path)
    }
}

/// Like `canonicalize`, for a path whose end may not exist yet.
pub(super) fn real_path(path: &Path) -> std::io::Result<PathBuf> {
    let mut real = PathBuf::new();
    for component in std::path::absolute(path)?.components() {
        match component {
            Component::ParentDir => drop(real.pop()),
            Component::CurDir => {}
            other => real.push(other),
        }
        if real.is_symlink() {
            real = real.canonicalize()?;
        }
    }
    Ok(real)
}
