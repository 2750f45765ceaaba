//! One spelling for each path, so that comparing texts compares places.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use deltalake::kernel::{DeletionVectorDescriptor, StorageType};
use lakewarden_policies::{ErrorClass, Result, bail};
use object_store::path::Path as Key;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use url::Url;

use crate::stores::failures::io_error;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'=').remove(b'~');
const ENCODED_UUID_BYTES: usize = 20;

/// A folder or a file, absolute, with `..`, percent-encoding and links resolved.
#[derive(Clone, Debug, PartialEq)]
pub struct Folder {
    /// Ends in a slash, so that one is a prefix of another only by whole segments.
    pub url: String,
    pub root: Root,
    /// The way from the root.
    pub key: Key,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Root {
    Disk,
    /// Such as `s3://bucket`.
    Bucket(String),
}

impl Folder {
    /// Reads a path or a URL. Nothing need exist there.
    pub fn parse(text: &str) -> Result<Self> {
        let path = match Url::parse(text) {
            Ok(url) if url.scheme() == "file" => path_of(&url)?,
            _ if let Some((scheme, rest)) = text.split_once("://") => return Self::in_cloud(scheme, rest),
            Ok(url) if url.scheme().len() > 1 => return Self::in_cloud(url.scheme(), ""),
            _ if text.trim().is_empty() => bail!(InvalidArgument, "The path is empty."),
            _ if Path::new(text).exists() => text.into(),
            _ => percent_decode_str(text).decode_utf8_lossy().as_ref().into(),
        };
        Self::on_disk(&path)?.resolved()
    }

    /// A URL that the metastore holds. Links made since are not followed.
    pub fn stored(url: &str) -> Result<Self> {
        match Url::parse(url) {
            Ok(url) if url.scheme() == "file" => Self::on_disk(&path_of(&url)?),
            _ => Self::parse(url),
        }
    }

    /// It follows no link until [`Folder::resolved`].
    pub fn on_disk(path: &Path) -> Result<Self> {
        let path = if path.is_absolute() && !path.components().any(|part| part == Component::ParentDir) {
            path.to_owned()
        } else {
            real_path(path).map_err(|error| io_error(path.display(), error))?
        };
        match (Url::from_directory_path(&path), Key::from_absolute_path(&path)) {
            (Ok(url), Ok(key)) => Ok(Self { url: url.into(), root: Root::Disk, key }),
            _ => bail!(InvalidArgument, "{path:?} is not a path that can be used."),
        }
    }

    fn in_cloud(scheme: &str, rest: &str) -> Result<Self> {
        let (bucket, path) = rest.split_once('/').unwrap_or((rest, ""));
        let (scheme, bucket) = (scheme.trim().to_lowercase(), bucket.to_lowercase());
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_container = |(container, host): (&str, &str)| {
            is_name(container) && host.strip_suffix(".dfs.core.windows.net").is_some_and(is_name)
        };
        let root = match scheme.as_str() {
            "s3" | "s3a" | "s3n" if is_name(&bucket) => format!("s3://{bucket}"),
            "gs" if is_name(&bucket) => format!("gs://{bucket}"),
            "abfss" | "abfs" if bucket.split_once('@').is_some_and(is_container) => format!("abfss://{bucket}"),
            // The text is not repeated, since people put keys into such URLs.
            "s3" | "s3a" | "s3n" | "gs" => bail!(InvalidArgument, "Write the URL as {scheme}://bucket/folder."),
            "abfss" | "abfs" => {
                bail!(InvalidArgument, "Write the URL as abfss://container@account.dfs.core.windows.net/folder.")
            }
            _ => bail!(UnsupportedStatement, "{scheme}: is not supported. Use a local path, s3://, gs:// or abfss://."),
        };
        Ok(Self::in_bucket(root, key_of(&percent_decode_str(path).decode_utf8_lossy())?))
    }

    pub fn in_bucket(root: String, key: Key) -> Self {
        let segments = key.parts().map(|part| format!("{}/", utf8_percent_encode(part.as_ref(), ESCAPED)));
        Self { url: format!("{root}/{}", segments.collect::<String>()), root: Root::Bucket(root), key }
    }

    fn at(&self, key: Key) -> Result<Self> {
        match &self.root {
            Root::Disk => Self::on_disk(&Path::new("/").join(key.as_ref())),
            Root::Bucket(root) => Ok(Self::in_bucket(root.clone(), key)),
        }
    }

    pub fn join(&self, inside: &Key) -> Result<Self> {
        self.at(self.key.parts().chain(inside.parts()).collect())
    }

    /// The way to the file that a path in this folder's Delta log means, once it is percent-decoded. `None` if it is outside.
    pub fn file_named(&self, path: &str) -> Option<Key> {
        let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
        let absolute = match path.split_once(":/").filter(|(scheme, _)| is_scheme(scheme)) {
            Some((scheme, rest)) => {
                let (host, path) = rest.strip_prefix('/').map_or(Some(("", rest)), |rest| rest.split_once('/'))?;
                let is_here = match self.root {
                    Root::Disk => scheme.eq_ignore_ascii_case("file") && matches!(host, "" | "localhost"),
                    Root::Bucket(_) => Self::in_cloud(scheme, host).is_ok_and(|bucket| bucket.root == self.root),
                };
                Some(is_here.then_some(path)?)
            }
            None => path.strip_prefix('/'),
        };
        let whole = match (absolute, &self.root) {
            (Some(path), Root::Disk) => Key::from_absolute_path(real_path(&Path::new("/").join(path)).ok()?).ok()?,
            (Some(path), Root::Bucket(_)) => key_of(path).ok()?,
            (None, _) => key_of(&format!("{}/{path}", self.key)).ok()?,
        };
        let inside: Key = whole.prefix_match(&self.key)?.collect();
        (!inside.is_root()).then_some(inside)
    }

    /// The folder that holds it, and its name there.
    pub fn split(&self) -> Result<(Self, Key)> {
        let mut parts: Vec<_> = self.key.parts().collect();
        let name = parts.pop().into_iter().collect();
        Ok((self.at(parts.into_iter().collect())?, name))
    }

    /// With the links that it has now resolved.
    pub fn resolved(&self) -> Result<Self> {
        let Some(path) = self.local() else { return Ok(self.clone()) };
        Self::on_disk(&real_path(&path).map_err(|error| io_error(self, error))?)
    }

    pub fn local(&self) -> Option<PathBuf> {
        (self.root == Root::Disk).then(|| Path::new("/").join(self.key.as_ref()))
    }

    /// As other engines write it.
    pub fn shared_url(&self) -> String {
        self.url.trim_end_matches('/').to_owned()
    }

    pub fn segments(&self) -> Vec<String> {
        self.key.parts().map(|part| part.as_ref().to_owned()).collect()
    }

    pub fn name(&self) -> &str {
        self.key.filename().unwrap_or_default()
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.url.starts_with(&other.url) || other.url.starts_with(&self.url)
    }
}

/// As a statement could name it.
impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.root {
            Root::Disk => write!(f, "/{}", self.key),
            Root::Bucket(_) => f.write_str(self.url.trim_end_matches('/')),
        }
    }
}

fn key_of(path: &str) -> Result<Key> {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            ".." => drop(segments.pop()),
            "." | "" => {}
            _ => segments.push(segment),
        }
    }
    Key::parse(segments.join("/")).map_err(|error| ErrorClass::InvalidArgument.error(error))
}

/// The file of a deletion vector, as [`Folder::file_named`] takes it. An inline vector has none, and a broken one is in no folder.
pub fn vector_path(vector: &DeletionVectorDescriptor) -> Option<String> {
    let text = &vector.path_or_inline_dv;
    let by_id = || {
        let (prefix, id) = text.split_at_checked(text.len().checked_sub(ENCODED_UUID_BYTES)?)?;
        let id = uuid::Uuid::from_slice(&z85::decode(id).ok()?).ok()?;
        Some(format!("{prefix}{}deletion_vector_{id}.bin", if prefix.is_empty() { "" } else { "/" }))
    };
    match vector.storage_type {
        StorageType::Inline => None,
        StorageType::AbsolutePath => Some(percent_decode_str(text).decode_utf8_lossy().into_owned()),
        StorageType::UuidRelativePath => Some(by_id().unwrap_or_else(|| "/".to_owned())),
    }
}

fn path_of(url: &Url) -> Result<PathBuf> {
    match url.to_file_path() {
        Ok(path) if url.query().is_none() && url.fragment().is_none() => Ok(path),
        _ => bail!(InvalidArgument, "{url} is not a local path. Write file:///folder, or the plain path."),
    }
}

/// Like `canonicalize`, for a path whose end may not exist yet.
pub fn real_path(path: &Path) -> std::io::Result<PathBuf> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_folder_in_a_bucket_gives_one_url() {
        for text in ["s3://b/a%20x/ü", "S3A://B//a x/./ü/", "s3://b/../c/..%2Fa x/%C3%BC"] {
            let folder = Folder::parse(text).unwrap();
            assert_eq!(folder.url, "s3://b/a%20x/%C3%BC/", "{text}");
            assert_eq!(Folder::stored(&folder.url).unwrap(), folder);
        }
    }

    #[test]
    fn a_log_names_a_file_in_its_own_bucket_and_folder_only() {
        let folder = Folder::parse("s3://b/a/t").unwrap();
        for path in ["p=1/x", "./p=1//x", "../t/p=1/x", "/a/t/p=1/x", "s3://b/a/t/p=1/x", "s3a://B/a/t/./p=1/x"] {
            assert_eq!(folder.file_named(path), Some("p=1/x".into()), "{path}");
        }
        for path in ["", "../x", "/x", "s3://c/a/t/x", "s3://b/a/t2/x", "gs://b/a/t/x", "file:///a/t/x", "s3:/a/t/x"] {
            assert_eq!(folder.file_named(path), None, "{path}");
        }
    }

    #[test]
    fn a_bucket_is_a_plain_name_and_a_key_in_it_is_not_repeated() {
        for text in ["s3://id:SECRET@b/a", "s3://b%2Fa/", "s3:///a", "s3://../b", "abfss://c@elsewhere.org/a"] {
            let error = Folder::parse(text).unwrap_err();
            assert!(error.class == ErrorClass::InvalidArgument && !error.message.contains("SECRET"), "{text}");
        }
    }
}
