//! The options of `read_files`, `COPY` and `import`, as a statement gives them.

use std::collections::BTreeMap;

use lakewarden_policies::{Error, ErrorClass, Result, bail};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileFormat {
    Csv,
    Json,
    Parquet,
    Text,
    Avro,
}

impl FileFormat {
    /// By the extension of a file's name.
    pub fn of_file(name: &str) -> Option<Self> {
        Self::named(name.rsplit_once('.')?.1)
    }

    fn named(name: &str) -> Option<Self> {
        match name.to_lowercase().as_str() {
            "csv" | "tsv" | "txt" => Some(Self::Csv),
            "json" | "jsonl" | "ndjson" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "text" => Some(Self::Text),
            "avro" => Some(Self::Avro),
            _ => None,
        }
    }
}

/// Options as a statement gives them. Whoever uses one takes it, and what is left over is an error.
#[derive(Clone, Default)]
pub struct Options {
    given: BTreeMap<String, String>,
    known: Vec<&'static str>,
    taken: Vec<&'static str>,
}

impl<K: AsRef<str>> Extend<(K, String)> for Options {
    fn extend<T: IntoIterator<Item = (K, String)>>(&mut self, pairs: T) {
        self.given.extend(pairs.into_iter().map(|(key, value)| (key.as_ref().to_lowercase().replace('_', ""), value)));
    }
}

impl Options {
    /// `names` holds the option's name, and then its other names.
    pub fn take<T>(
        &mut self,
        names: &'static str,
        wanted: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>> {
        let name = names.split(' ').next().unwrap_or(names);
        self.known.push(name);
        let mut values: Vec<_> = names.split(' ').filter_map(|name| self.given.remove(&name.to_lowercase())).collect();
        values.dedup();
        if values.len() > 1 {
            bail!(InvalidArgument, "The options {} are one and the same. Give one.", names.replace(' ', " and "));
        }
        let value = values.pop().inspect(|_| self.taken.push(name));
        let wrong = |value| {
            ErrorClass::InvalidArgument.error(format_args!("The option {name} takes {wanted}, and not '{value}'."))
        };
        value.map(|value| read(&value).ok_or_else(|| wrong(value))).transpose()
    }

    pub fn flag(&mut self, names: &'static str) -> Result<Option<bool>> {
        self.take(names, "true or false", |text| text.to_lowercase().parse().ok())
    }

    pub fn character(&mut self, names: &'static str) -> Result<Option<u8>> {
        self.take(names, "one ASCII character", ascii_character)
    }

    pub fn separator(&mut self) -> Result<Option<u8>> {
        self.character("sep delimiter")
    }

    /// Whether the option `format` or the file's name, asks for JSON Lines. Call it before [`Options::format`].
    pub fn names_json_lines(&self, path: &str) -> bool {
        let mut names = self.given.get("format").map(String::as_str).into_iter().chain(path.rsplit('.').next());
        names.any(|name| ["jsonl", "ndjson"].contains(&name.to_lowercase().as_str()))
    }

    pub fn format(&mut self) -> Result<Option<FileFormat>> {
        self.take("format", "csv, json, parquet, avro or text", FileFormat::named)
    }

    /// Refuses those that were taken and mean nothing to a format.
    pub fn check_for(&self, format: FileFormat) -> Result<()> {
        const FOR_ALL: [&str; 9] = [
            "format",
            "schema",
            "schemaHints",
            "mergeSchema",
            "mode",
            "inferSchema",
            "rescuedDataColumn",
            "columnNameOfCorruptRecord",
            "withMetadata",
        ];
        let applies = |name: &&str| match format {
            FileFormat::Csv => *name != "wholeText",
            FileFormat::Text => FOR_ALL.contains(name) || ["encoding", "wholeText"].contains(name),
            FileFormat::Json => FOR_ALL.contains(name) || ["encoding", "multiLine"].contains(name),
            FileFormat::Parquet | FileFormat::Avro => FOR_ALL.contains(name),
        };
        self.taken
            .iter()
            .copied()
            .find(|name| !applies(name))
            .map_or(Ok(()), |name| Err(misplaced_option(name, format)))
    }

    pub fn finish(&self) -> Result<()> {
        match self.given.keys().next() {
            Some(key) => {
                bail!(InvalidArgument, "There is no option {key}. The options are: {}.", self.known.join(", "))
            }
            None => Ok(()),
        }
    }
}

pub fn ascii_character(text: &str) -> Option<u8> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Some(b'\t'),
        [character] if !b"\r\n".contains(character) => Some(*character),
        _ => None,
    }
}

pub fn misplaced_option(option: &str, format: FileFormat) -> Error {
    let format = format!("{format:?}").to_lowercase();
    ErrorClass::InvalidArgument
        .error(format_args!("The option {option} does not apply to {format} files. Leave it out."))
}
