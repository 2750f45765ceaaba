//! Compiles policies into one WebAssembly module that has no imports.
//!
//! ```text
//! metastore ─► Bundle ─► a fresh instance of the guest loads it ─► wizer snapshots that ─► policy.wasm
//! ```

mod manifest;
mod snapshot;

use lakewarden_metastore::Contents;
use lakewarden_policies::{ErrorClass, Result, bail};
use lakewarden_portable::Bundle;
pub use manifest::Manifest;

/// Empty in a build that had no compiler for WebAssembly.
const GUEST: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/guest.wasm"));

pub struct Compiled {
    pub module: Vec<u8>,
    /// Filters and masks that some dialect cannot express.
    pub warnings: Vec<String>,
}

/// The same contents give the same bytes. From `expires` on, in Unix seconds, the module denies everything.
pub fn compile(contents: &Contents, expires: Option<i64>) -> Result<Compiled> {
    if GUEST.is_empty() {
        bail!(
            UnsupportedStatement,
            "This build cannot compile to Wasm. Run `rustup target add wasm32-unknown-unknown`, and build or install it again."
        );
    }
    let mut bundle =
        Bundle::new(&contents.principals, &contents.members, &contents.objects, &contents.grants, &contents.rules)?;
    bundle.expires = expires;
    let json = serde_json::to_vec(&bundle).map_err(internal)?;
    let mut module = snapshot::preinitialize(GUEST, &json).map_err(internal)?;
    Manifest::of(&bundle, &json).append_to(&mut module)?;
    Ok(Compiled { module, warnings: bundle.warnings()? })
}

fn internal(error: impl std::fmt::Display) -> lakewarden_policies::Error {
    ErrorClass::InternalError.error(format_args!("The module could not be made: {error:#}"))
}
