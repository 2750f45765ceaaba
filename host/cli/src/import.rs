//! `lakewarden import`.

use std::path::{Path, PathBuf};

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use lakewarden_engine::{ErrorClass, Import, ImportMode};
use serde_json::{Value, json};

use crate::failure::{Failure, tell};
use crate::remote::{self, Server};

#[derive(Args)]
pub(crate) struct Options {
    /// A CSV, JSON, Parquet or Avro file, a folder of them, or a pattern such as 'sales/*.csv'
    file: String,

    /// The table to create, as in staff or main.hr.staff
    table: String,

    /// Add the rows to the table, if it exists
    #[arg(long, conflicts_with = "replace")]
    append: bool,

    /// Add the rows to the table, if it exists, and give it the columns that only the files have
    #[arg(long, conflicts_with = "replace")]
    merge_schema: bool,

    /// Replace the table, if it exists. Its grants, tags, filter and masks stay
    #[arg(long)]
    replace: bool,

    /// An option of read_files, such as sep=';', dateFormat=dd/MM/yyyy or encoding=windows-1252
    #[arg(short, long = "option", value_name = "NAME=VALUE", value_parser = name_and_value)]
    options: Vec<(String, String)>,

    /// The user or service principal to act as [default: admin]
    #[arg(long = "as", value_name = "PRINCIPAL")]
    principal: Option<String>,

    #[command(flatten)]
    pub(crate) server: remote::Options,

    /// The workspace to work in
    #[arg(long, value_name = "NAME", default_value = "default")]
    workspace: String,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

/// The folder that a file, folder or pattern is in, and the files that it names.
fn local_files(path: &str) -> Result<(PathBuf, Vec<PathBuf>), Failure> {
    let path = reqwest::Url::parse(path).ok().and_then(|url| url.to_file_path().ok()).unwrap_or_else(|| path.into());
    let is_plain = |folder: &&Path| folder.is_dir() || folder.as_os_str().is_empty();
    let (root, mut files) = (path.ancestors().find(is_plain).unwrap_or(Path::new("")), Vec::new());
    let found = match path.exists() {
        true => vec![path.clone()],
        false => glob::glob(&path.to_string_lossy())
            .map_err(|error| ErrorClass::InvalidArgument.error(error))?
            .collect::<Result<_, _>>()
            .map_err(|error| ErrorClass::IoError.error(error))?,
    };
    for each in found {
        files.extend(remote::files_in(&each)?);
    }
    let real = Path::new(".").join(root).canonicalize().map_err(Failure::at(root))?;
    if let Some(link) =
        files.iter().find(|file| **file != path && !file.canonicalize().is_ok_and(|file| file.starts_with(&real)))
    {
        let message = format!("{} is a link that leads out of {}. Name it by itself.", link.display(), real.display());
        return Err(ErrorClass::PermissionDenied.error(message).into());
    }
    if files.is_empty() {
        return Err(ErrorClass::IoError.error(format_args!("There is no file at {}.", path.display())).into());
    }
    Ok((root.to_owned(), files))
}

async fn upload(server: &Server, import: Import, bar: ProgressBar) -> Result<Option<String>, Failure> {
    let url = Some(&import.path).filter(|path| path.contains("://") && !path.starts_with("file:"));
    let (root, files) = if url.is_some() { Default::default() } else { local_files(&import.path)? };
    let options = json!({"table": import.table, "mode": format!("{:?}", import.mode).to_lowercase(), "options": import.options, "url": url});
    let progress = move |bytes, total| {
        bar.set_length(total);
        bar.inc(bytes);
    };
    Ok(server
        .upload("import", &root, files, options, progress)
        .await?
        .get("notice")
        .and_then(Value::as_str)
        .map(str::to_owned))
}

pub(crate) async fn run(home: Result<PathBuf, Failure>, options: Options) -> Result<(), Failure> {
    // It shows only on a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut import = Import::new(options.file, options.table);
    import.options = options.options;
    import.mode = match (options.append, options.replace) {
        _ if options.merge_schema => ImportMode::MergeSchema,
        (true, _) => ImportMode::Append,
        (_, true) => ImportMode::Replace,
        _ => ImportMode::Create,
    };
    let shown = bar.clone();
    import.progress = Some(std::sync::Arc::new(move |loaded, total| {
        shown.set_length(total);
        shown.set_position(loaded);
    }));
    let notice = match options.server.connect(&options.workspace)? {
        Some(_) if options.principal.is_some() => Err(remote::NO_IMPERSONATION),
        Some(server) => upload(&server, import, bar.clone()).await,
        None => {
            let engine = crate::open_or_create(&home?, tell)?;
            let mut session = crate::session(&engine, options.principal.as_deref(), &options.workspace)?;
            session.import(import).await.map(|done| done.notice).map_err(Failure::from)
        }
    };
    bar.finish_and_clear();
    notice?.iter().for_each(tell);
    Ok(())
}
