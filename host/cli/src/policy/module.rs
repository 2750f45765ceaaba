//! `policy compile` and `policy inspect`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::TimestampSecondType;
use lakewarden_compiler::Manifest;
use lakewarden_engine::policy_files::Contents;
use serde_json::{Map, Value};

use crate::failure::{Failure, tell};

#[derive(Args)]
pub(crate) struct Output {
    /// Where to write the module
    #[arg(short, long, value_name = "FILE", default_value = "policy.wasm")]
    output: PathBuf,
    /// Deny every request from this time on: 2027-01-31, 2027-01-31T12:00:00Z, or Unix seconds
    #[arg(long, value_name = "TIME", value_parser = unix_seconds)]
    expires: Option<i64>,
}

fn unix_seconds(text: &str) -> Result<i64, &'static str> {
    text.parse()
        .ok()
        .or_else(|| TimestampSecondType::parse(text))
        .ok_or("write 2027-01-31, 2027-01-31T12:00:00Z, or Unix seconds")
}

impl Output {
    pub(super) fn compile(&self, contents: &Contents) -> Result<(), Failure> {
        let compiled = lakewarden_compiler::compile(contents, self.expires)?;
        compiled.warnings.iter().for_each(|warning| tell(format_args!("warning: {warning}")));
        // An adapter that reloads the file must never see half of it.
        let write = || {
            let folder = std::path::absolute(&self.output)?.with_file_name("");
            let mut file = tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
            file.write_all(&compiled.module)?;
            file.persist(&self.output).map(drop).map_err(std::io::Error::from)
        };
        write().map_err(Failure::at(&self.output))?;
        tell(format_args!("Wrote {} ({} bytes).", self.output.display(), compiled.module.len()));
        Ok(())
    }
}

pub(super) fn inspect(path: &Path) -> Result<Map<String, Value>, Failure> {
    let module = std::fs::read(path).map_err(Failure::at(path))?;
    let mut fields: Map<_, _> = serde_json::to_value(Manifest::read(&module)?)
        .and_then(serde_json::from_value)
        .map_err(std::io::Error::from)?;
    fields.insert("bytes".to_owned(), module.len().into());
    Ok(fields)
}
