//! Files of one format, as one table.

use super::added_columns::{Added, metadata_field, metadata_of};
use super::faults::{Fates, Fault, Tally, fates};
use datafusion::arrow::array::Array;
use datafusion::arrow::compute::filter_record_batch;
use lakewarden_functions::errors::explain_error;
use lakewarden_functions::nested::holds;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray, new_null_array};
use datafusion::arrow::datatypes::{DataType, Field, Fields, Schema, SchemaRef};
use lakewarden_policies::{Error, ErrorClass, Name, Result, bail};
use lakewarden_sql::{FileFormat, same_sql_type, sql_type};
use percent_encoding::percent_decode_str;

use super::conform::{cast_or_null, cast_to, misfit};
use super::csv::CsvFile;
use super::inferred::{Columns, Inferred, is_long};
use super::parquet::ParquetFile;
use super::scan::Request;
use super::source::Chunk;
use super::{avro, csv, json, parquet, text};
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
    tally: Tally,
}

pub struct Member {
    file: SourceFile,
    reader: Reader,
    /// Its own columns, with the types in which it keeps values that have no other place.
    own: Vec<Field>,
    /// The columns that the folders above it give, such as `year=2026`.
    folders: Vec<(String, Option<String>)>,
}

enum Reader {
    Csv(CsvFile),
    Json,
    Parquet(ParquetFile),
    Avro,
    Text,
}

impl FileSet {
    /// The paths and patterns that selected the files.
    pub fn paths(&self) -> BTreeSet<String> {
        self.members.iter().map(|member| member.file.named_by.to_string()).collect()
    }

    /// With `table`, the rows get its columns. A column that a file lacks is NULL, and one that the table lacks is an error.
    pub async fn inspect(files: Vec<SourceFile>, options: ReadOptions, table: Option<SchemaRef>) -> Result<Self> {
        if table.is_some() && (options.schema.is_some() || !options.hints.is_empty()) {
            bail!(
                InvalidArgument,
                "The files are read as the table's columns. Leave out the options schema and schemaHints."
            );
        } else if options.schema.is_some() && !options.hints.is_empty() {
            bail!(InvalidArgument, "The option schema gives every type. Leave out schemaHints.");
        }
        let lacks = |name: &&String| {
            table.as_ref().is_some_and(|table| Columns::named_as(table.fields()).position(name).is_none())
        };
        if let Some(name) = options.rescued.iter().chain(&options.corrupt).find(lacks) {
            bail!(NotFound("COLUMN"), "The table has no column {name}. Add it, or load with mergeSchema.");
        }
        let declared = table.map(|table| table.fields().clone()).or(options.schema.clone());
        tokio::task::spawn_blocking(move || Self::new(files, options, declared))
            .await
            .unwrap_or_else(|_| Err(Error::crashed()))
    }

    fn new(files: Vec<SourceFile>, mut options: ReadOptions, declared: Option<Fields>) -> Result<Self> {
        // As in Spark, a column of this name needs no option.
        let usual = declared
            .iter()
            .flatten()
            .map(|field| field.name())
            .find(|name| *name == "_corrupt_record" && options.is_lenient());
        options.corrupt = options.corrupt.take().or(usual.cloned());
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
            if let Some(name) = names.iter().find(|name| Added::named(name, &options).is_some()) {
                return Err(file
                    .invalid(format_args!("it has a column {name} of its own. Choose another name in the options.")));
            }
            let is_filled = |name: &str| {
                names.contains(name) || options.fillers.contains_key(name) || Added::named(name, &options).is_some()
            };
            for absent in declared.iter().flatten().filter(|field| !is_filled(&field.name().to_lowercase())) {
                notes.push(format!("{}: it has no column {}, which is NULL.", file.place, absent.name()));
            }
            for (name, inferred) in columns {
                match &declared {
                    Some(declared) if merged.position(&name).is_none() && options.rescued.is_none() => {
                        let names: Vec<_> = declared.iter().map(|field| field.name().as_str()).collect();
                        return Err(file.invalid(format_args!(
                            "its column {name} is none of {}. Add the column, select the others, or set rescuedDataColumn or the copy option mergeSchema.",
                            names.join(", ")
                        )));
                    }
                    Some(_) => {}
                    // JSON of any shape can be read as text.
                    None if merged.merge(&name, inferred) || format == FileFormat::Json => {}
                    None if Columns::named_as(&options.hints).position(&name).is_some() => {}
                    None => {
                        let problem = format!("its column {name} has a type that does not go with the other files'.");
                        return Err(file.invalid(problem));
                    }
                }
            }
            members.push(member);
        }
        let mut fields: Vec<_> = declared
            .unwrap_or_else(|| merged.fields())
            .iter()
            .map(|field| Field::new(field.name(), field.data_type().clone(), true))
            .collect();
        let texts = options.rescued.iter().chain(&options.corrupt).map(|name| Field::new(name, DataType::Utf8, true));
        for given in options
            .hints
            .iter()
            .map(|hint| Field::clone(hint))
            .chain(texts)
            .chain(options.has_metadata.then(metadata_field))
        {
            match fields.iter_mut().find(|field| field.name().to_lowercase() == given.name().to_lowercase()) {
                Some(field) if Added::named(field.name(), &options).is_none() => {
                    field.set_data_type(given.data_type().clone())
                }
                Some(field) if field.data_type() == given.data_type() => {}
                Some(field) => {
                    bail!(InvalidArgument, "The column {} must be a {}.", field.name(), sql_type(given.data_type()))
                }
                None => fields.push(given),
            }
        }
        if let Some(file) = files.first().filter(|_| fields.is_empty()) {
            return Err(file.invalid("it is empty, so it has no columns."));
        }
        let schema = Arc::new(Schema::new(fields));
        Ok(Self { schema, notes, inspector: None, progress: None, members, format, options, tally: Tally::default() })
    }

    /// What has become of the rows that did not fit, once the files are read.
    pub fn outcome(&self) -> Option<String> {
        self.tally.notice()
    }

    /// Whether it would have to choose a zone for the times in a text.
    pub fn reads_times_from_text(&self) -> bool {
        let own = self.schema.fields().iter().filter(|field| Added::named(field.name(), &self.options).is_none());
        !matches!(self.format, FileFormat::Parquet | FileFormat::Avro)
            && own.into_iter().any(|field| holds(field.data_type(), |of| matches!(of, DataType::Timestamp(_, Some(_)))))
    }

    /// Fails unless each file has the set's own types, as the files of a Delta table must.
    pub(crate) fn require_readable_in_place(&self) -> Result<()> {
        for member in &self.members {
            let Reader::Parquet(parquet) = &member.reader else { continue };
            for own in parquet.schema.fields() {
                let all =
                    self.schema.fields().iter().find(|field| field.name().to_lowercase() == own.name().to_lowercase());
                if all.is_none_or(|all| !same_sql_type(all.data_type(), own.data_type())) {
                    let problem = format!(
                        "its column {} has another type than the table would. Load the files with COPY INTO.",
                        own.name()
                    );
                    return Err(member.file.invalid(problem));
                }
            }
        }
        Ok(())
    }

    /// Whether a scan may leave out columns and rows. An inspector must see them all.
    pub(super) fn reads_in_part(&self) -> bool {
        self.format == FileFormat::Parquet && self.inspector.is_none() && !self.options.is_lenient()
    }

    /// Stops once `send` gives false.
    pub fn read(&self, member: &Member, request: &Request, send: &dyn Fn(RecordBatch) -> bool) -> Result<()> {
        let (file, progress, fields) = (&member.file, self.progress.clone(), request.schema.fields());
        let requested = Columns::named_as(fields);
        let own = member.own.iter().enumerate().filter_map(|(position, own)| match requested.position(own.name()) {
            Some(at) => Some((position, Field::new(own.name(), fields.get(at)?.data_type().clone(), true))),
            None => self.options.rescued.as_ref().map(|_| (position, own.clone())),
        });
        let (positions, wanted): (Vec<usize>, Vec<Field>) = own.unzip();
        let (mut sources, mut strays) = (vec![None; fields.len()], Vec::new());
        let names = wanted.iter().map(Field::name).chain(member.folders.iter().map(|(name, _)| name));
        for (source, name) in names.enumerate() {
            match requested.position(name).and_then(|position| sources.get_mut(position)) {
                Some(slot) => *slot = Some(source),
                None => strays.extend(self.options.rescued.as_ref().map(|_| (source, name.as_str()))),
            }
        }
        let sink = &mut |chunk| self.conformed(member, &request.schema, &sources, &strays, chunk).map(send);
        match &member.reader {
            Reader::Csv(csv) => csv.read(file, &self.options, &wanted, progress, sink),
            Reader::Avro => avro::read(file, &positions, progress, sink),
            Reader::Text => text::read(file, &self.options, progress, sink),
            Reader::Json => json::read(file, &self.options, &wanted, progress, sink),
            Reader::Parquet(parquet) => parquet.read(file, &positions, request, progress, sink),
        }
    }

    /// `sources` says for each column of `schema` where it is, among the chunk's columns and then the folders'.
    ///
    /// `strays` are those of them that it lacks.
    fn conformed(
        &self,
        member: &Member,
        schema: &SchemaRef,
        sources: &[Option<usize>],
        strays: &[(usize, &str)],
        Chunk { mut columns, lines, mut faults, objects }: Chunk,
    ) -> Result<RecordBatch> {
        let located = |lines: &[u64], row: usize, error: Error| {
            let unit = if matches!(self.format, FileFormat::Parquet | FileFormat::Avro) { "row" } else { "line" };
            let line = lines.get(row).filter(|line| **line > 0).map(|line| format!(", {unit} {line}"));
            error.class.error(format_args!("{}{}: {}", member.file.place, line.unwrap_or_default(), error.message))
        };
        columns.extend(
            member
                .folders
                .iter()
                .map(|(_, value)| Arc::new(StringArray::from(vec![value.as_deref(); lines.len()])) as ArrayRef),
        );
        let (rows, invalid) =
            (lines.len(), |row, problem| located(&lines, row, ErrorClass::InvalidFile.error(problem)));
        let column =
            |(field, source): (&Arc<Field>, &Option<usize>)| match source.and_then(|source| columns.get(source)) {
                Some(column) if self.options.is_lenient() => {
                    let (fitting, misfits) = cast_or_null(column, field).map_err(|error| member.file.invalid(error))?;
                    let fault = |row| Fault::in_value(row, field.name(), column, invalid(row, misfit("", field)));
                    faults.extend(misfits.into_iter().map(fault));
                    Ok(fitting)
                }
                Some(column) => cast_to(column, field).map_err(|(row, problem)| invalid(row, problem)),
                None => match self.options.fillers.get(&field.name().to_lowercase()) {
                    Some(value) => value.to_array_of_size(rows).map_err(explain_error),
                    None => Ok(new_null_array(field.data_type(), rows)),
                },
            };
        let mut own: Vec<_> = schema.fields().iter().zip(sources).map(column).collect::<Result<_>>()?;
        for (column, name) in strays.iter().filter_map(|(source, name)| Some((columns.get(*source)?, name))) {
            let (nulls, problem) = (column.logical_nulls(), || format!("there is no column {name}."));
            let given = (0..rows).filter(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
            faults.extend(given.map(|row| Fault::in_value(row, name, column, invalid(row, problem()))));
        }
        for Fault { row, column, text, .. } in &mut faults {
            let written = objects.get(*row).and_then(|object| json::as_written(object.as_ref()?, column.as_ref()?));
            written.into_iter().for_each(|written| written.clone_into(text));
        }
        let fates = self
            .options
            .is_lenient()
            .then(|| fates(faults, rows, &member.file, &self.options, &self.tally))
            .transpose()?;
        for (column, field) in own.iter_mut().zip(schema.fields()) {
            match (Added::named(field.name(), &self.options), &fates) {
                (Some(Added::Metadata), _) => *column = metadata_of(&member.file, rows),
                (Some(Added::Rescued), Some(fates)) => *column = fates.rescued.clone(),
                (Some(Added::Corrupt), Some(fates)) => *column = fates.corrupt.clone(),
                _ => {}
            }
        }
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let mut batch = RecordBatch::try_new_with_options(schema.clone(), own, &options)
            .map_err(|error| member.file.invalid(error))?;
        let mut lines = lines.clone();
        if let Some(Fates { is_kept, .. }) = fates {
            batch = filter_record_batch(&batch, &is_kept).map_err(|error| member.file.invalid(error))?;
            lines =
                lines.into_iter().zip(is_kept.values()).filter_map(|(line, is_kept)| is_kept.then_some(line)).collect();
        }
        match self.inspector.as_ref().map(|inspector| inspector(&batch)).transpose()?.flatten() {
            Some((row, error)) => Err(located(&lines, row, error)),
            None => Ok(batch),
        }
    }
}

fn format_of(files: &[SourceFile], options: &ReadOptions) -> Result<FileFormat> {
    let first = files.first().and_then(SourceFile::format);
    match (options.format, files.iter().find(|file| first.is_none() || file.format() != first)) {
        (None, Some(odd)) => bail!(
            InvalidArgument,
            "The format is not clear from the name {}. Set the option format to csv, json, parquet, avro or text.",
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
            FileFormat::Avro => Some((Reader::Avro, avro::inspect(file)?)),
            FileFormat::Text => Some((Reader::Text, vec![(text::COLUMN.to_owned(), Inferred::TEXT)])),
            FileFormat::Json => json::inspect(file, options)?.map(|columns| (Reader::Json, columns)),
            FileFormat::Parquet => {
                parquet::inspect(file).map(|(parquet, columns)| Some((Reader::Parquet(parquet), columns)))?
            }
        };
        let Some((reader, mut columns)) = found else { return Ok(None) };
        let kept_as =
            |inferred: &Inferred| if format == FileFormat::Csv { DataType::Utf8 } else { inferred.data_type() };
        let own: Vec<_> = columns.iter().map(|(name, inferred)| Field::new(name, kept_as(inferred), true)).collect();
        let mut taken = HashSet::new();
        for name in own.iter().map(Field::name) {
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
        Ok(Some((Self { file: file.clone(), reader, own, folders }, columns)))
    }
}
