//! Files of one format, as one table.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray, new_null_array};
use datafusion::arrow::datatypes::{Field, Fields, Schema, SchemaRef};
use lakewarden_policies::{Error, ErrorClass, Name, Result, bail};
use lakewarden_sql::FileFormat;
use percent_encoding::percent_decode_str;

use super::conform::cast_to;
use super::csv::CsvFile;
use super::inferred::{Columns, Inferred, is_long};
use super::parquet::ParquetFile;
use super::scan::Request;
use super::source::Chunk;
use super::{csv, json, parquet};
use crate::files::options::ReadOptions;
use crate::files::source::{Progress, SourceFile};

/// Finds a row that the table would refuse, so that the error can name its file and line.
pub type Inspector = Arc<dyn Fn(&RecordBatch) -> Result<Option<(usize, Error)>> + Send + Sync>;

pub struct FileSet {
    pub schema: SchemaRef,
    /// What the user should know about how the files are read.
    pub notes: Vec<String>,
    pub inspector: Option<Inspector>,
    pub progress: Option<Progress>,
    pub members: Vec<Member>,
    pub format: FileFormat,
    options: ReadOptions,
}

pub struct Member {
    file: SourceFile,
    reader: Reader,
    /// The names of its own columns.
    names: Vec<String>,
    /// The columns that the folders above it give, such as `year=2026`.
    folders: Vec<(String, Option<String>)>,
}

enum Reader {
    Csv(CsvFile),
    Json,
    Parquet(ParquetFile),
}

impl FileSet {
    /// The paths and patterns that selected the files.
    pub fn paths(&self) -> BTreeSet<String> {
        self.members.iter().map(|member| member.file.named_by.to_string()).collect()
    }

    /// With `table`, the rows get its columns. A column that a file lacks is NULL, and one that the table lacks is an error.
    pub async fn inspect(files: Vec<SourceFile>, options: ReadOptions, table: Option<SchemaRef>) -> Result<Self> {
        if table.is_some() && options.schema.is_some() {
            bail!(InvalidArgument, "The files are read as the table's columns. Leave out the option schema.");
        }
        let declared = table.map(|table| table.fields().clone()).or(options.schema.clone());
        tokio::task::spawn_blocking(move || Self::new(files, options, declared))
            .await
            .unwrap_or_else(|_| Err(Error::crashed()))
    }

    fn new(files: Vec<SourceFile>, options: ReadOptions, declared: Option<Fields>) -> Result<Self> {
        let format = format_of(&files, &options)?;
        options.check_for(format)?;
        let (mut notes, mut members, mut first_names) = (Vec::new(), Vec::new(), None);
        let mut merged = declared.as_ref().map(Columns::named_as).unwrap_or_default();
        for file in &files {
            let Some((member, columns)) = Member::inspect(file, format, &options, declared.as_ref(), &mut notes)?
            else {
                continue;
            };
            let names: BTreeSet<_> = columns.iter().map(|(name, _)| name.to_lowercase()).collect();
            if !options.merges_schemas && *first_names.get_or_insert_with(|| names.clone()) != names {
                return Err(
                    file.invalid("its columns are not those of the first file. Set the option mergeSchema = true.")
                );
            }
            for absent in declared.iter().flatten().filter(|field| !names.contains(&field.name().to_lowercase())) {
                notes.push(format!("{}: it has no column {}, which is NULL.", file.place, absent.name()));
            }
            for (name, inferred) in columns {
                match &declared {
                    Some(declared) if merged.position(&name).is_none() => {
                        let names: Vec<_> = declared.iter().map(|field| field.name().as_str()).collect();
                        return Err(file.invalid(format_args!(
                            "its column {name} is none of {}. Add the column, or select the others.",
                            names.join(", ")
                        )));
                    }
                    Some(_) => {}
                    // JSON of any shape can be read as text.
                    None if merged.merge(&name, inferred) || format == FileFormat::Json => {}
                    None => {
                        let problem = format!("its column {name} has a type that does not go with the other files'.");
                        return Err(file.invalid(problem));
                    }
                }
            }
            members.push(member);
        }
        let fields: Fields = match declared {
            Some(declared) => {
                declared.iter().map(|field| Field::new(field.name(), field.data_type().clone(), true)).collect()
            }
            None => merged.fields(),
        };
        if let Some(file) = files.first().filter(|_| fields.is_empty()) {
            return Err(file.invalid("it is empty, so it has no columns."));
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { schema, notes, inspector: None, progress: None, members, format, options })
    }

    /// Whether a scan may leave out columns and rows. An inspector must see them all.
    pub(super) fn reads_in_part(&self) -> bool {
        self.format == FileFormat::Parquet && self.inspector.is_none()
    }

    /// Stops once `send` gives false.
    pub fn read(&self, member: &Member, request: &Request, send: &dyn Fn(RecordBatch) -> bool) -> Result<()> {
        let (file, progress, fields) = (&member.file, self.progress.clone(), request.schema.fields());
        let requested = Columns::named_as(fields);
        let own = member.names.iter().enumerate().filter_map(|(position, name)| {
            let field = fields.get(requested.position(name)?)?;
            Some((position, Field::new(name, field.data_type().clone(), true)))
        });
        let (positions, wanted): (Vec<usize>, Vec<Field>) = own.unzip();
        let mut sources = vec![None; fields.len()];
        let names = wanted.iter().map(Field::name).chain(member.folders.iter().map(|(name, _)| name));
        for (source, name) in names.enumerate() {
            if let Some(slot) = requested.position(name).and_then(|position| sources.get_mut(position)) {
                *slot = Some(source);
            }
        }
        let sink = &mut |chunk| self.conformed(member, &request.schema, &sources, chunk).map(send);
        match &member.reader {
            Reader::Csv(csv) => csv.read(file, &self.options, &wanted, progress, sink),
            Reader::Json => json::read(file, &self.options, &wanted, progress, sink),
            Reader::Parquet(parquet) => parquet.read(file, &positions, request, progress, sink),
        }
    }

    /// `sources` says for each column of `schema` where it is, among the chunk's columns and then the folders'.
    fn conformed(
        &self,
        member: &Member,
        schema: &SchemaRef,
        sources: &[Option<usize>],
        Chunk { mut columns, lines }: Chunk,
    ) -> Result<RecordBatch> {
        let located = |row: usize, error: Error| {
            let unit = if self.format == FileFormat::Parquet { "row" } else { "line" };
            let line = lines.get(row).filter(|line| **line > 0).map(|line| format!(", {unit} {line}"));
            error.class.error(format_args!("{}{}: {}", member.file.place, line.unwrap_or_default(), error.message))
        };
        columns.extend(
            member
                .folders
                .iter()
                .map(|(_, value)| Arc::new(StringArray::from(vec![value.as_deref(); lines.len()])) as ArrayRef),
        );
        let column =
            |(field, source): (&Arc<Field>, &Option<usize>)| match source.and_then(|source| columns.get(source)) {
                Some(column) => cast_to(column, field)
                    .map_err(|(row, problem)| located(row, ErrorClass::InvalidFile.error(problem))),
                None => Ok(new_null_array(field.data_type(), lines.len())),
            };
        let columns = schema.fields().iter().zip(sources).map(column).collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(lines.len()));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)
            .map_err(|error| member.file.invalid(error))?;
        match self.inspector.as_ref().map(|inspector| inspector(&batch)).transpose()?.flatten() {
            Some((row, error)) => Err(located(row, error)),
            None => Ok(batch),
        }
    }
}

fn format_of(files: &[SourceFile], options: &ReadOptions) -> Result<FileFormat> {
    let first = files.first().and_then(SourceFile::format);
    match (options.format, files.iter().find(|file| first.is_none() || file.format() != first)) {
        (None, Some(odd)) => bail!(
            InvalidArgument,
            "The format is not clear from the name {}. Set the option format to csv, json or parquet.",
            odd.place
        ),
        (given, _) => Ok(given.or(first).unwrap_or(FileFormat::Csv)),
    }
}

type Inspected = (Member, Vec<(String, Inferred)>);

impl Member {
    /// With the types of its own columns, and then of its folders'. `None` if it holds nothing.
    fn inspect(
        file: &SourceFile,
        format: FileFormat,
        options: &ReadOptions,
        declared: Option<&Fields>,
        notes: &mut Vec<String>,
    ) -> Result<Option<Inspected>> {
        let found = match format {
            FileFormat::Csv => {
                csv::inspect(file, options, declared, notes)?.map(|(csv, columns)| (Reader::Csv(csv), columns))
            }
            FileFormat::Json => json::inspect(file, options)?.map(|columns| (Reader::Json, columns)),
            FileFormat::Parquet => {
                parquet::inspect(file).map(|(parquet, columns)| Some((Reader::Parquet(parquet), columns)))?
            }
        };
        let Some((reader, mut columns)) = found else { return Ok(None) };
        let (names, mut taken): (Vec<_>, _) = (columns.iter().map(|(name, _)| name.clone()).collect(), HashSet::new());
        for name in &names {
            if !taken.insert(Name::new(name).map_err(|error| file.invalid(error.message))?) {
                return Err(file.invalid(format_args!("it has two columns named {name}. Give each its own name.")));
            }
        }
        let mut folders = Vec::new();
        for (name, value) in file.meta.location.as_ref().rsplit('/').skip(1).filter_map(|folder| folder.split_once('='))
        {
            if Name::new(name).is_ok_and(|name| taken.insert(name)) {
                let value = (value != "__HIVE_DEFAULT_PARTITION__")
                    .then(|| percent_decode_str(value).decode_utf8_lossy().into_owned());
                let inferred = value.as_ref().map_or(Inferred::Null, |value| match value.parse::<i64>() {
                    Ok(whole) if whole.to_string() == *value => Inferred::whole(is_long(whole)),
                    _ => Inferred::TEXT,
                });
                columns.push((name.to_owned(), inferred));
                folders.push((name.to_owned(), value));
            }
        }
        Ok(Some((Self { file: file.clone(), reader, names, folders }, columns)))
    }
}
