use lakewarden_policies::{ErrorClass, Result, bail};
use lakewarden_portable::{ABI_VERSION, Bundle, Options, Slice};
use serde::{Deserialize, Serialize};
use wasm_encoder::{CustomSection, Section};
use wasmparser::{Parser, Payload};

const SECTION: &str = "lakewarden";

/// What a module says of itself, as JSON in a custom section. It may gain fields.
#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub abi_version: i32,
    pub lakewarden_version: String,
    /// Changes whenever the policies or the expiry do.
    pub policies_sha256: String,
    pub expires: Option<i64>,
    pub principals: usize,
    /// Views too.
    pub tables: usize,
    /// Denials too.
    pub grants: usize,
    pub rules: usize,
    /// Attachments and tag policies.
    pub filters_and_masks: usize,
    /// The catalogs and principals that it answers for, if not for all.
    pub slice: Option<Slice>,
    /// Whether it holds the code and the constant arguments of Wasm functions.
    pub wasm_functions: bool,
    /// The public key that it claims to be signed with. Only an adapter that is given the key checks that.
    pub signed_by: Option<String>,
}

impl Manifest {
    pub(crate) fn of(bundle: &Bundle, options: &Options, key: Option<&crate::SigningKey>) -> Self {
        Self {
            abi_version: ABI_VERSION,
            lakewarden_version: env!("CARGO_PKG_VERSION").to_owned(),
            policies_sha256: String::new(),
            expires: options.expires,
            slice: Some(options.slice.clone()).filter(|slice| !slice.is_whole()),
            wasm_functions: options.wasm_functions,
            signed_by: key.map(crate::SigningKey::public_key),
            principals: bundle.principals.len(),
            tables: bundle.objects.iter().filter(|object| object.kind().is_relation()).count(),
            grants: bundle.grants.len(),
            rules: bundle.rules.len(),
            filters_and_masks: bundle.objects.iter().map(|object| object.calls().count()).sum(),
        }
    }

    pub(crate) fn append_to(&self, module: &mut Vec<u8>) -> Result<()> {
        CustomSection { name: SECTION.into(), data: serde_json::to_vec(self).map_err(crate::internal)?.into() }
            .append_to(module);
        Ok(())
    }

    /// Runs none of the module's code.
    pub fn read(module: &[u8]) -> Result<Self> {
        let foreign = |cause: &dyn std::fmt::Display| {
            ErrorClass::InvalidArgument.error(format_args!("This is not a module from `policy compile`: {cause}."))
        };
        for payload in Parser::new(0).parse_all(module) {
            if let Payload::CustomSection(section) =
                payload.map_err(|_| foreign(&"it is not WebAssembly, or is cut short"))?
                && section.name() == SECTION
            {
                return serde_json::from_slice(section.data()).map_err(|error| foreign(&error));
            }
        }
        bail!(InvalidArgument, "This is not a module from `policy compile`: it has no section named {SECTION}.")
    }
}
