//! AES and HMAC. No error tells anything of a key.

use aws_lc_rs::aead::{self, Aad, LessSafeKey, Nonce, UnboundKey};
use aws_lc_rs::cipher::*;
use aws_lc_rs::error::Unspecified;
use aws_lc_rs::{hmac, rand};
use datafusion::arrow::array::{ArrayRef, BinaryArray};
use datafusion::common::{Result, exec_datafusion_err, exec_err, plan_err};
use lakewarden_functions::scalar::cells::bytes_at;
use lakewarden_functions::scalar::native::{Native, each_row, text_at};
use lakewarden_functions::takes;

use crate::bytes::binary;

const GCM_IV_BYTES: usize = 12;
const BLOCK_BYTES: usize = 16;

/// After the data come the key, the mode, the padding, and for `aes_encrypt` the IV, and last the data to authenticate.
pub(crate) const ALL: &[&Native] = &[
    &Native::strict("aes_encrypt", takes![Bytes, Bytes, Text, Text, Bytes, Bytes], binary, encrypt).volatile(),
    &DECRYPT,
    &DECRYPT.tried("try_aes_decrypt"),
    &Native::strict("hmac", takes![Bytes, Bytes, Text], binary, |arguments| {
        each_row::<BinaryArray, _>(arguments, |row| {
            let algorithm = match text_at(arguments, 2, row)?.to_uppercase().replace('-', "").as_str() {
                "SHA1" => hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY,
                "SHA224" => hmac::HMAC_SHA224,
                "SHA256" => hmac::HMAC_SHA256,
                "SHA384" => hmac::HMAC_SHA384,
                "SHA512" => hmac::HMAC_SHA512,
                _ => return plan_err!("hmac takes SHA-1, SHA-224, SHA-256, SHA-384 or SHA-512."),
            };
            Ok(Some(hmac::sign(&hmac::Key::new(algorithm, bytes_at(arguments, 0, row)?), bytes_at(arguments, 1, row)?)))
        })
    }),
];

const DECRYPT: Native = Native::strict("aes_decrypt", takes![Bytes, Bytes, Text, Text, Bytes], binary, decrypt);

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Gcm,
    Cbc,
    Ecb,
}

struct Key<'a> {
    bytes: &'a [u8],
    mode: Mode,
    algorithms: (&'static Algorithm, &'static aead::Algorithm),
    authenticated: &'a [u8],
}

impl<'a> Key<'a> {
    fn at(arguments: &'a [ArrayRef], row: usize) -> Result<Self> {
        let (bytes, authenticated) = (bytes_at(arguments, 1, row)?, bytes_at(arguments, arguments.len() - 1, row)?);
        let mode = match (&*text_at(arguments, 2, row)?.to_uppercase(), &*text_at(arguments, 3, row)?.to_uppercase()) {
            ("GCM", "NONE" | "DEFAULT") => Mode::Gcm,
            ("CBC", "PKCS" | "DEFAULT") if authenticated.is_empty() => Mode::Cbc,
            ("ECB", "PKCS" | "DEFAULT") if authenticated.is_empty() => Mode::Ecb,
            _ => {
                return exec_err!(
                    "AES has the modes GCM with NONE, and CBC and ECB with PKCS. Only GCM takes further data."
                );
            }
        };
        let algorithms = match bytes.len() {
            16 => (&AES_128, &aead::AES_128_GCM),
            24 => (&AES_192, &aead::AES_192_GCM),
            32 => (&AES_256, &aead::AES_256_GCM),
            _ => return exec_err!("A key for AES has 16, 24 or 32 bytes."),
        };
        Ok(Self { bytes, mode, algorithms, authenticated })
    }

    fn iv_bytes(&self) -> usize {
        match self.mode {
            Mode::Gcm => GCM_IV_BYTES,
            Mode::Cbc => BLOCK_BYTES,
            Mode::Ecb => 0,
        }
    }

    fn for_gcm(&self) -> Result<LessSafeKey, Unspecified> {
        UnboundKey::new(self.algorithms.1, self.bytes).map(LessSafeKey::new)
    }

    fn for_blocks(&self) -> Result<UnboundCipherKey, Unspecified> {
        UnboundCipherKey::new(self.algorithms.0, self.bytes)
    }

    /// The result starts with the IV.
    fn encrypt(&self, mut data: Vec<u8>, mut iv: Vec<u8>) -> Result<Vec<u8>, Unspecified> {
        if iv.is_empty() {
            iv.resize(self.iv_bytes(), 0);
            rand::fill(&mut iv)?;
        }
        match self.mode {
            Mode::Gcm => {
                let nonce = Nonce::try_assume_unique_for_key(&iv)?;
                self.for_gcm()?.seal_in_place_append_tag(nonce, Aad::from(self.authenticated), &mut data)?;
            }
            Mode::Cbc => {
                let context = EncryptionContext::Iv128(iv.as_slice().try_into()?);
                PaddedBlockEncryptingKey::cbc_pkcs7(self.for_blocks()?)?.less_safe_encrypt(&mut data, context)?;
            }
            Mode::Ecb => drop(PaddedBlockEncryptingKey::ecb_pkcs7(self.for_blocks()?)?.encrypt(&mut data)?),
        }
        Ok([iv, data].concat())
    }

    fn decrypt(&self, sealed: &[u8]) -> Result<Vec<u8>, Unspecified> {
        let (iv, data) = sealed
            .split_at_checked(self.iv_bytes())
            .filter(|(_, data)| data.len() >= BLOCK_BYTES)
            .ok_or(Unspecified)?;
        let mut data = data.to_vec();
        let plain = match self.mode {
            Mode::Gcm => self.for_gcm()?.open_in_place(
                Nonce::try_assume_unique_for_key(iv)?,
                Aad::from(self.authenticated),
                &mut data,
            ),
            Mode::Cbc => PaddedBlockDecryptingKey::cbc_pkcs7(self.for_blocks()?)?
                .decrypt(&mut data, DecryptionContext::Iv128(iv.try_into()?)),
            Mode::Ecb => {
                PaddedBlockDecryptingKey::ecb_pkcs7(self.for_blocks()?)?.decrypt(&mut data, DecryptionContext::None)
            }
        };
        plain.map(|plain| plain.to_vec())
    }
}

fn encrypt(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<BinaryArray, _>(arguments, |row| {
        let (key, iv) = (Key::at(arguments, row)?, bytes_at(arguments, 4, row)?);
        if !iv.is_empty() && iv.len() != key.iv_bytes() {
            return exec_err!("An IV has 12 bytes for GCM, and 16 for CBC. ECB takes none.");
        }
        let sealed = key.encrypt(bytes_at(arguments, 0, row)?.to_vec(), iv.to_vec());
        sealed.map(Some).map_err(|_| exec_datafusion_err!("The data could not be encrypted."))
    })
}

fn decrypt(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    each_row::<BinaryArray, _>(arguments, |row| {
        let plain = Key::at(arguments, row)?.decrypt(bytes_at(arguments, 0, row)?);
        plain.map(Some).map_err(|_| {
            exec_datafusion_err!(
                "The data was not encrypted with this key and mode. try_aes_decrypt gives NULL instead."
            )
        })
    })
}
