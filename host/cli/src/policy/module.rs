//! `policy compile`, `policy key` and `policy inspect`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use datafusion::arrow::compute::kernels::cast_utils::Parser;
use datafusion::arrow::datatypes::TimestampSecondType;
use lakewarden_compiler::{Manifest, Options, SigningKey, Slice};
use lakewarden_engine::policy_files::Contents;
use lakewarden_policies::Name;
use serde_json::{Map, Value};

use super::source::Source;
use crate::failure::{Failure, tell};

#[derive(Args)]
pub(crate) struct Output {
    /// Where to write the module
    #[arg(short, long, value_name = "FILE", default_value = "policy.wasm")]
    output: PathBuf,
    /// Deny every request from this time on: 2027-01-31, 2027-01-31T12:00:00Z, or Unix seconds
    #[arg(long, value_name = "TIME", value_parser = unix_seconds)]
    expires: Option<i64>,
    /// Hold and answer for only this catalog. It can be repeated
    #[arg(long = "catalog", value_name = "NAME")]
    catalogs: Vec<String>,
    /// Hold and answer for only this user or service principal. It can be repeated
    #[arg(long = "principal", value_name = "NAME")]
    principals: Vec<String>,
    /// Include the code and the constant arguments, such as keys, of Wasm filters and masks
    #[arg(long)]
    wasm_functions: bool,
    #[command(flatten)]
    pub(super) signing: Signing,
}

#[derive(Args)]
pub(crate) struct Signing {
    /// An Ed25519 key in PEM [default: the home's own key]
    #[arg(long, value_name = "FILE")]
    signing_key: Option<PathBuf>,
}

impl Signing {
    pub(super) fn key(&self, home: Option<&Source>) -> Result<Option<SigningKey>, Failure> {
        Ok(match (&self.signing_key, home) {
            (Some(path), _) => Some(SigningKey::from_pem(&std::fs::read(path).map_err(Failure::at(path))?)?),
            (None, Some(source @ Source::Home(Ok(home)))) if source.exists() => {
                Some(SigningKey::from_seed(&crate::existing(home)?.module_signing_seed()?)?)
            }
            (None, _) => None,
        })
    }
}

fn unix_seconds(text: &str) -> Result<i64, &'static str> {
    text.parse()
        .ok()
        .or_else(|| TimestampSecondType::parse(text))
        .ok_or("write 2027-01-31, 2027-01-31T12:00:00Z, or Unix seconds")
}

impl Output {
    pub(super) fn compile(&self, contents: &Contents, key: Option<&SigningKey>) -> Result<(), Failure> {
        let slice = Slice {
            catalogs: self.catalogs.iter().map(|name| Name::new(name)).collect::<Result<_, _>>()?,
            principals: self.principals.iter().map(|name| Name::of_principal(name)).collect::<Result<_, _>>()?,
        };
        let options = Options { expires: self.expires, slice, wasm_functions: self.wasm_functions };
        let compiled = lakewarden_compiler::compile(contents, &options, key)?;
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
