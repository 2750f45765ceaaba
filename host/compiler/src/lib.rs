//! Compiles policies into one WebAssembly module that has no imports.
//!
//! ```text
//! metastore ─► Bundle ─► a fresh instance of the guest loads it ─► wizer snapshots that ─► pruned, signed ─► policy.wasm
//! ```

mod manifest;
mod prune;
mod signing;
mod snapshot;

use std::collections::BTreeSet;

use lakewarden_metastore::{Contents, digest};
use lakewarden_policies::{ErrorClass, Result, bail};
use lakewarden_portable::Bundle;
pub use lakewarden_portable::{Options, Slice};
pub use manifest::Manifest;
pub use signing::SigningKey;
use wasm_encoder::{CustomSection, Section};

/// Empty in a build that had no compiler for WebAssembly.
const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest.wasm"));

pub struct Compiled {
    pub module: Vec<u8>,
    /// Filters and masks that some dialect cannot express.
    pub warnings: Vec<String>,
}

/// The same contents, options and key give the same bytes.
pub fn compile(contents: &Contents, options: &Options, key: Option<&SigningKey>) -> Result<Compiled> {
    if GUEST.is_empty() {
        bail!(
            UnsupportedStatement,
            "This build cannot compile to Wasm. Run `rustup target add wasm32-unknown-unknown`, and build or install it again."
        );
    }
    let Contents { principals, members, objects, grants, rules, .. } = contents;
    let bundle = Bundle::new(principals, members, objects, grants, rules, options.clone())?;
    let (warnings, mut manifest) = (bundle.warnings()?, Manifest::of(&bundle, options, key));
    let code = bundle.objects.iter().filter_map(|object| object.wasm()).filter(|_| options.wasm_functions);
    let code: BTreeSet<_> = code.map(|code| code.module.clone()).collect();
    let json = serde_json::to_vec(&bundle.pack()?).map_err(internal)?;
    let mut module =
        snapshot::preinitialize(GUEST, &json).and_then(|module| prune::prune(&module)).map_err(internal)?;
    for hash in code {
        let Some(bytes) = contents.modules.get(&hash) else {
            bail!(InvalidArgument, "The code of the Wasm function {hash} is missing.")
        };
        CustomSection { name: format!("lakewarden.function.{hash}").into(), data: bytes.0.as_slice().into() }
            .append_to(&mut module);
    }
    manifest.policies_sha256 = digest(&json);
    manifest.append_to(&mut module)?;
    key.into_iter().for_each(|key| key.sign(&mut module));
    Ok(Compiled { module, warnings })
}

fn internal(error: impl std::fmt::Display) -> lakewarden_policies::Error {
    ErrorClass::InternalError.error(format_args!("The module could not be made: {error:#}"))
}
