//! What a module carries beside its code: a signature, and the code of Wasm functions.

use std::collections::HashMap;

use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use wasmparser::{Parser, Payload};
use wasmtime::{Result, bail};

/// What stands before the signature, in the custom section that ends a signed module.
const SIGNATURE_HEADER: &[u8] = b"\x00\x55\x14lakewarden.signature";
const CONTEXT: &[u8] = b"lakewarden policy module 1:";

/// `keys` are in hexadecimal.
pub(crate) fn require_signed(module: &[u8], keys: &[String]) -> Result<()> {
    let parts = module.split_last_chunk::<64>();
    let Some((signed, signature)) =
        parts.and_then(|(rest, signature)| Some((rest.strip_suffix(SIGNATURE_HEADER)?, signature)))
    else {
        bail!("the module is not signed");
    };
    let message = [CONTEXT, digest(&SHA256, signed).as_ref()].concat();
    for key in keys {
        let Ok(key) = hex::decode(key.trim()) else { bail!("a key is not what `lakewarden policy key` prints") };
        if UnparsedPublicKey::new(&ED25519, key).verify(&message, signature).is_ok() {
            return Ok(());
        }
    }
    bail!("the module is not signed with the key that was given")
}

/// By SHA-256.
pub(crate) fn function_code(module: &[u8]) -> Result<HashMap<String, Vec<u8>>> {
    let mut found = HashMap::new();
    for payload in Parser::new(0).parse_all(module) {
        if let Payload::CustomSection(section) = payload?
            && let Some(hash) = section.name().strip_prefix("lakewarden.function.")
        {
            found.insert(hash.to_owned(), section.data().to_vec());
        }
    }
    Ok(found)
}
