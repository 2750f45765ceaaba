//! `lakewarden import`.

use std::path::PathBuf;

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use lakewarden_engine::{Engine, Import, ImportMode};

use crate::failure::{Failure, tell};

#[derive(Args)]
pub(crate) struct Options {
    /// A CSV, JSON or Parquet file, a folder of them, or a pattern such as 'sales/*.csv'
    file: String,

    /// The table to create, as in staff or main.hr.staff
    table: String,

    /// Add the rows to the table, if it exists
    #[arg(long, conflicts_with = "replace")]
    append: bool,

    /// Replace the table, if it exists. Its grants, tags, filter and masks stay
    #[arg(long)]
    replace: bool,

    /// An option of read_files, such as sep=';', dateFormat=dd/MM/yyyy or encoding=windows-1252
    #[arg(short, long = "option", value_name = "NAME=VALUE", value_parser = name_and_value)]
    options: Vec<(String, String)>,

    /// The user or service principal to act as
    #[arg(long = "as", value_name = "PRINCIPAL", default_value = "admin")]
    principal: String,

    /// The workspace to work in
    #[arg(long, value_name = "NAME", default_value = "default")]
    workspace: String,
}

fn name_and_value(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.to_owned()))
}

pub(crate) async fn run(home: PathBuf, options: Options) -> Result<(), Failure> {
    // It shows only on a terminal.
    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left");
    let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
    let mut import = Import::new(options.file, options.table);
    import.options = options.options;
    import.mode = match (options.append, options.replace) {
        (true, _) => ImportMode::Append,
        (_, true) => ImportMode::Replace,
        _ => ImportMode::Create,
    };
    let shown = bar.clone();
    import.progress = Some(std::sync::Arc::new(move |loaded, total| {
        shown.set_length(total);
        shown.set_position(loaded);
    }));
    let done = Engine::open(&home)?.session(&options.principal, &options.workspace)?.import(import).await;
    bar.finish_and_clear();
    done?.notice.iter().for_each(tell);
    Ok(())
}
