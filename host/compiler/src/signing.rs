//! Ed25519 signatures on modules. `docs/module-interface.md` has the format.

use lakewarden_policies::{ErrorClass, Result};
use ring::digest::{SHA256, digest};
use ring::signature::{Ed25519KeyPair, KeyPair};
use rustls_pki_types::PrivatePkcs8KeyDer;
use rustls_pki_types::pem::PemObject;
use wasm_encoder::{CustomSection, Section};

const SECTION: &str = "lakewarden.signature";
/// So that nothing else which the key has signed can pass for a module.
const CONTEXT: &[u8] = b"lakewarden policy module 1:";

pub struct SigningKey(Ed25519KeyPair);

impl SigningKey {
    pub fn from_seed(seed: &[u8; 32]) -> Result<Self> {
        Ed25519KeyPair::from_seed_unchecked(seed).map(Self).map_err(crate::internal)
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self> {
        let key = PrivatePkcs8KeyDer::from_pem_slice(pem).ok();
        key.and_then(|key| Ed25519KeyPair::from_pkcs8_maybe_unchecked(key.secret_pkcs8_der()).ok()).map(Self).ok_or_else(|| {
            ErrorClass::InvalidArgument.error(
                "The signing key is no Ed25519 key in PEM. Make one with: openssl genpkey -algorithm ed25519 -out key.pem",
            )
        })
    }

    /// In hexadecimal, as adapters take it.
    pub fn public_key(&self) -> String {
        hex::encode(self.0.public_key())
    }

    pub(crate) fn sign(&self, module: &mut Vec<u8>) {
        let signature = self.0.sign(&[CONTEXT, digest(&SHA256, module).as_ref()].concat());
        CustomSection { name: SECTION.into(), data: signature.as_ref().into() }.append_to(module);
    }
}
