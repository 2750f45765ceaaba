//! Encrypts secrets with ChaCha20-Poly1305. A sealed secret is a version byte, a random nonce and the ciphertext.

use std::io::ErrorKind;
use std::path::Path;

use lakewarden_policies::{Error, ErrorClass, Result};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::hmac;
use ring::rand::{SecureRandom, SystemRandom};

use crate::stores::durable::create_durably;
use crate::stores::failures::io_error;

const VERSION: u8 = 1;

fn cipher_failed<E>(_: E) -> Error {
    ErrorClass::InternalError.error("The secret could not be encrypted.")
}

pub fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).map(|()| bytes).map_err(cipher_failed)
}

fn read_key(file: &Path) -> Result<[u8; 32]> {
    let digits = std::fs::read_to_string(file)
        .map_err(|error| io_error(file.display(), format_args!("the key for secrets cannot be read: {error}.")))?;
    let key = hex::decode(digits.trim()).ok().and_then(|key| key.try_into().ok());
    key.ok_or_else(|| io_error(file.display(), "a key file holds 64 hexadecimal digits."))
}

fn read_or_make_key(file: &Path) -> Result<[u8; 32]> {
    if !file.exists() {
        match create_durably(file, hex::encode(random::<32>()?).as_bytes(), 0o600) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(io_error(file.display(), error)),
            _ => {}
        }
    }
    read_key(file)
}

/// A key for one use, from which the home's own cannot be worked out.
pub fn derived_key(key_file: &Path, purpose: &str) -> Result<[u8; 32]> {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &read_or_make_key(key_file)?);
    hmac::sign(&key, purpose.as_bytes()).as_ref().try_into().map_err(cipher_failed)
}

pub struct Cipher(LessSafeKey);

impl Cipher {
    pub fn new(key: [u8; 32]) -> Result<Self> {
        UnboundKey::new(&CHACHA20_POLY1305, &key).map(LessSafeKey::new).map(Self).map_err(cipher_failed)
    }

    /// The result opens only with the same `purpose`.
    pub fn seal(&self, purpose: &str, mut secret: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = random::<NONCE_LEN>()?;
        let sealed =
            self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::from(purpose), &mut secret);
        sealed.map(|()| [&[VERSION][..], &nonce, &secret].concat()).map_err(cipher_failed)
    }

    pub fn open(&self, purpose: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (nonce, secret) = sealed.strip_prefix(&[VERSION])?.split_first_chunk()?;
        let mut secret = secret.to_vec();
        self.0
            .open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), &mut secret)
            .ok()
            .map(|plain| plain.to_vec())
    }
}

/// Makes the key on first use.
pub fn seal(key_file: &Path, purpose: &str, secret: Vec<u8>) -> Result<Vec<u8>> {
    Cipher::new(read_or_make_key(key_file)?)?.seal(purpose, secret)
}

pub fn unseal(key_file: &Path, purpose: &str, sealed: &[u8]) -> Result<Vec<u8>> {
    Cipher::new(read_key(key_file)?)?.open(purpose, sealed).ok_or_else(|| {
        io_error(
            key_file.display(),
            "this key does not open the storage credential or provider. Restore the right key, or ALTER the credential or provider.",
        )
    })
}
