//! `COPY INTO`, `COPY … TO` and `import`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::TryStreamExt;
use lakewarden_audit::Dataset;
use lakewarden_interceptor::{Verified, sql_type};
use lakewarden_policies::sql::ast::Query;
use lakewarden_policies::*;
use object_store::buffered::BufWriter;
use tokio::io::AsyncWriteExt;

use super::create_table::Filling;
use super::paths::{Selection, no_file};
use super::row_rules::Destination;
use super::{Reply, Run};
use crate::files::{FileSet, Options, Progress, ReadOptions, SourceFile};
use crate::statement::*;
use crate::storage::{Folder, Loaded, Reads, Write};
use crate::{Done, Encoder, FileFormat, Import, ImportMode};

/// A mark in the Delta log. It names the table's list of loaded files, so that rows and list change in one commit.
pub(super) const LOADED_FILES: &str = "lakewarden.copy-into";

fn creation(table: Target, mode: ImportMode) -> Create {
    let if_exists = if mode == ImportMode::Replace { IfExists::Replace } else { IfExists::Fail };
    Create::new(table, if_exists, Definition::Table(Box::default()))
}

fn with_advice(error: Error) -> Error {
    match error.class {
        ErrorClass::AlreadyExists(_) => {
            error.class.error(format_args!("{} Choose --append or --replace.", error.message))
        }
        _ => error,
    }
}

impl Run {
    pub(super) async fn copy_into(&self, verdict: Verdict, copy: CopyInto) -> Result<Done> {
        let (destination, options) = (self.destination(verdict).await?, ReadOptions::try_from(copy.options)?);
        let mut files = Vec::new();
        for path in &copy.paths {
            let selection = Selection::parse(path)?;
            self.authorize_in_location(&self.caller, &selection.root, Privilege::ReadFiles)?.require()?;
            files.extend(self.unclaimed_files(&selection).await?);
        }
        let newest = destination.open.restored_mark(LOADED_FILES).await?;
        let (mut loaded, found) =
            (Loaded::read(&destination.open.folder.store, newest, copy.force).await?, files.len());
        files.retain(|file| loaded.insert(&file.place.url) || copy.force);
        let summary = format!("{} new file(s), of {found} found", files.len());
        if files.is_empty() {
            return Ok(Done { notice: Some(format!("Loaded {summary}.")), ..Done::wrote(0) });
        }
        let rows = match copy.select {
            Some(select) => {
                self.selected_rows(&destination, select, FileSet::inspect(files, options, None).await?).await?
            }
            None => self.file_rows(&destination, files, options, None).await?,
        };
        let written = self.append(&destination, rows, "COPY INTO", Some(loaded)).await?;
        Ok(Done { notice: Some(format!("Loaded {written} row(s) from {summary}.")), ..Done::wrote(written) })
    }

    /// The caller must be known to have a right to the files.
    async fn file_rows(
        &self,
        destination: &Destination,
        files: Vec<SourceFile>,
        options: ReadOptions,
        progress: Option<Progress>,
    ) -> Result<Verified> {
        let (mut set, rules) = (
            FileSet::inspect(files, options, Some(destination.rules.schema.clone())).await?,
            destination.rules.clone(),
        );
        set.inspector = Some(Arc::new(move |rows| rules.first_breach(rows)));
        set.progress = progress;
        self.fitted(self.plan_of(set)?, &InsertColumns::InOrder, &destination.blueprint)
    }

    async fn selected_rows(&self, destination: &Destination, mut select: Box<Query>, set: FileSet) -> Result<Verified> {
        let files = [(FullName::parse(COPIED_FILES)?, self.plan_of(set)?)];
        let sources = self.sources_beside(&mut select, files.into(), &self.own_rights()).await?;
        self.fitted(
            self.gate().planner().query(select, &sources.names)?,
            &InsertColumns::ByName,
            &destination.blueprint,
        )
    }

    fn plan_of(&self, mut set: FileSet) -> Result<datafusion::logical_expr::LogicalPlan> {
        self.opened().notes = std::mem::take(&mut set.notes);
        self.gate().callers_own(self.provider_of(set))
    }

    async fn append(
        &self,
        destination: &Destination,
        rows: Verified,
        name: &'static str,
        loaded: Option<Loaded>,
    ) -> Result<u64> {
        let (mut write, store) =
            (Write::onto(&destination.open, destination.blueprint.clone())?, &destination.open.folder.store);
        self.follow_rows(destination, false, rows.plan()).await?;
        let fill = async {
            if let Some(loaded) = loaded {
                write.mark(LOADED_FILES, loaded.write(store).await?);
            }
            write.add_all(destination.rules.admitted(rows).await?).await
        };
        let written = fill.await;
        write.commit(written.clone().map(|_| self.operation(name, Reads::Nothing))).await.and(written)
    }

    fn appends(&self, table: &Target, mode: ImportMode) -> bool {
        mode == ImportMode::Append && self.find(&self.caller, table, &self.settings.schema, Privilege::Modify).is_ok()
    }

    pub(crate) fn check_import(&self, table: &str, mode: ImportMode) -> Result<()> {
        let table = Target { kind: Kind::Table, name: FullName::parse(table)? };
        match self.appends(&table, mode) {
            true => self.verdict_on(&table, Privilege::Modify).map(drop),
            false => self.place(&creation(table, mode)).map(drop).map_err(with_advice),
        }
    }

    pub(super) async fn import(&self, import: Import) -> Result<Done> {
        let mut options = Options::default();
        options.extend(import.options.clone());
        let (mut options, table) =
            (ReadOptions::try_from(options)?, Target { kind: Kind::Table, name: FullName::parse(&import.table)? });
        let appends = self.appends(&table, import.mode);
        let files = self.own_files(&import.path).await?;
        let progress = || {
            let (loaded, total, report) =
                (AtomicU64::new(0), files.iter().map(|file| file.meta.size).sum(), import.progress.clone()?);
            Some(Arc::new(move |bytes| report(loaded.fetch_add(bytes, Ordering::Relaxed) + bytes, total)) as Progress)
        };
        let name = super::resolve::complete(&table, &self.settings.schema)?;
        if appends {
            let destination = self.destination(self.verdict_on(&table, Privilege::Modify)?).await?;
            let rows = self.file_rows(&destination, files.clone(), options, progress()).await?;
            let written = self.append(&destination, rows, "WRITE", None).await?;
            return Ok(Done { notice: Some(format!("Added {written} row(s) to {name}.")), ..Done::wrote(written) });
        }
        let create = creation(table, import.mode);
        loop {
            let place = self.place(&create).map_err(with_advice)?;
            let Some(place) = place else { bail!(InternalError, "An import is never skipped.") };
            let mut set = FileSet::inspect(files.clone(), options.clone(), None).await?;
            set.progress = progress();
            let columns: Vec<_> = set
                .schema
                .fields()
                .iter()
                .map(|field| Column::new(field.name(), sql_type(field.data_type())))
                .collect();
            let outline: Vec<_> = columns
                .iter()
                .map(|column| format!("{} {}", sql::quote_name(&column.name), column.data_type))
                .collect();
            let filling = Filling { reader: self, plan: self.plan_of(set)?, columns, materializes: None };
            match self.make_table(place, &create, &TableDefinition::default(), Some(filling)).await {
                // The first rows gave a column a type that a later one does not have.
                Err(error) if error.class == ErrorClass::InvalidFile && options.sample_rows != u64::MAX => {
                    options.sample_rows = u64::MAX
                }
                Err(error) => return Err(error),
                Ok(done) => {
                    let notice = format!(
                        "Imported {} row(s) into {name} ({}).",
                        done.rows_written.unwrap_or_default(),
                        outline.join(", ")
                    );
                    return Ok(Done { notice: Some(notice), ..done });
                }
            }
        }
    }

    /// Local files outside every location are the user's own, and need no privilege.
    async fn own_files(&self, path: &str) -> Result<Vec<SourceFile>> {
        let selection = Selection::parse(path)?;
        let is_reached = |folder: &Folder| selection.can_reach(folder);
        let around = self.store().overlapping(&selection.root.url)?;
        let locations = around
            .iter()
            .filter(|object| object.kind() == Kind::ExternalLocation)
            .filter_map(|location| location.url());
        let mut roots = locations.map(Folder::stored).collect::<Result<Vec<_>>>()?;
        roots.retain(is_reached);
        roots.extend(selection.root.local().is_none().then(|| selection.root.clone()));
        for root in &roots {
            self.authorize_in_location(&self.caller, root, Privilege::ReadFiles)?.require()?;
        }
        self.private_folders()?
            .iter()
            .filter(|private| is_reached(private))
            .try_for_each(|private| self.refuse_reserved(private))?;
        let files = self.unclaimed_files(&selection).await?;
        if files.is_empty() { Err(no_file(&selection)) } else { Ok(files) }
    }

    /// The file appears whole, or not at all.
    pub(super) async fn copy_to(&self, query: Box<Query>, path: &str, mut options: Options) -> Result<Done> {
        let (store, name) = self.writable_file(path)?;
        let Some(format) = options.format()?.or(FileFormat::of_file(path)) else {
            bail!(InvalidArgument, "End the file's name in .csv, .json or .parquet, or add: STORED AS csv");
        };
        let tab = path.to_lowercase().ends_with(".tsv").then_some(b'\t');
        let (separator, header, guards) =
            (options.separator()?.or(tab), options.flag("header")?, options.flag("escapeFormulas")?);
        let marks = options.flag("markNullRows")?;
        options.finish().and_then(|()| options.check_for(format))?;
        let (columns, rows) = self.verified(query).await?;
        let derivation = self.derivation(rows.plan(), columns.iter().map(|column| column.name()))?;
        self.note_lineage(Dataset::Path(Folder::parse(path)?.to_string()), true, derivation);
        let Reply::Rows(schema, mut batches, _) = self.rows_of(columns, rows).await? else {
            bail!(InternalError, "A query gives rows.")
        };
        let mut encoder = Encoder::new(format, schema)?;
        if let Some(csv) = encoder.csv() {
            (csv.separator, csv.header, csv.guards_formulas) =
                (separator.unwrap_or(b','), header.unwrap_or(true), guards.unwrap_or(true));
            csv.marks_null_rows = marks.unwrap_or(true);
        }
        let (mut file, mut written, mut notice) = (BufWriter::new(Arc::new(store.clone()), name), 0, None);
        let fill = async {
            while let Some(batch) = batches.try_next().await? {
                written += batch.num_rows() as u64;
                file.put(encoder.encode(&batch)?.into()).await.map_err(|error| store.failed(error))?;
            }
            notice = encoder.notice();
            self.recheck()?;
            file.put(encoder.finish()?.into()).await.map_err(|error| store.failed(error))
        };
        if let Err(error) = fill.await {
            // Parts that are left never become a file.
            let _ = file.abort().await;
            return Err(error);
        }
        file.shutdown().await.map_err(|error| store.failed(error)).map(|()| Done { notice, ..Done::wrote(written) })
    }
}
