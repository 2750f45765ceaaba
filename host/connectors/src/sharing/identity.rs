//! A home's key pair, with which it signs its requests to another Lakewarden.

use std::path::Path;

use jsonwebtoken::{Algorithm, DecodingKey, EncodingKey, Header, Validation};
use lakewarden_metastore::now;
use lakewarden_policies::{Error, ErrorClass, Recipient, Result};
use lakewarden_storage::derived_key;
use ring::signature::{Ed25519KeyPair, KeyPair};
use serde::{Deserialize, Serialize};

const LIFETIME_SECONDS: i64 = 300;
const CLOCK_SLACK_SECONDS: i64 = 60;
/// What PKCS #8 puts before an Ed25519 seed.
const PKCS8_PREFIX: [u8; 16] = [0x30, 0x2e, 2, 1, 0, 0x30, 5, 6, 3, 0x2b, 0x65, 0x70, 4, 0x22, 4, 0x20];

#[derive(Serialize, Deserialize)]
struct Claims {
    iss: String,
    /// The provider's endpoint, so that one provider cannot show the token to another.
    aud: String,
    exp: i64,
}

#[derive(Clone)]
pub struct SharingIdentity {
    pub id: String,
    key: EncodingKey,
}

fn failed<E>(_: E) -> Error {
    ErrorClass::InternalError.error("The home's key cannot sign.")
}

impl SharingIdentity {
    pub fn of(key_file: &Path) -> Result<Self> {
        let seed = derived_key(key_file, "sharing identity")?;
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(failed)?;
        let id = format!("{}{}", Recipient::ID_PREFIX, hex::encode(pair.public_key()));
        Ok(Self { id, key: EncodingKey::from_ed_der(&[&PKCS8_PREFIX[..], &seed].concat()) })
    }

    pub(crate) fn token_for(&self, endpoint: &str) -> Result<String> {
        let claims = Claims { iss: self.id.clone(), aud: endpoint.to_owned(), exp: now() + LIFETIME_SECONDS };
        jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, &self.key).map_err(failed)
    }

    /// The identifier whose own key signed a live token for this endpoint.
    pub fn signer_of(token: &str, endpoint: &str) -> Option<String> {
        let claimed: Claims = jsonwebtoken::dangerous::insecure_decode_claims(token).ok()?;
        let key = hex::decode(claimed.iss.strip_prefix(Recipient::ID_PREFIX)?).ok().filter(|key| key.len() == 32)?;
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[endpoint]);
        validation.leeway = CLOCK_SLACK_SECONDS.unsigned_abs();
        let claims: Claims = jsonwebtoken::decode(token, &DecodingKey::from_ed_der(&key), &validation).ok()?.claims;
        (claims.exp <= now() + LIFETIME_SECONDS + CLOCK_SLACK_SECONDS).then_some(claims.iss)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_holds_only_for_its_signer_its_provider_and_a_few_minutes() {
        let folder = tempfile::tempdir().unwrap();
        let [own, other] = ["a", "b"].map(|name| SharingIdentity::of(&folder.path().join(name)).unwrap());
        assert_eq!(SharingIdentity::signer_of(&own.token_for("here").unwrap(), "here"), Some(own.id.clone()));
        assert_eq!(SharingIdentity::signer_of(&own.token_for("there").unwrap(), "here"), None);
        for (key, lifetime) in [(&other.key, 60), (&own.key, -600), (&own.key, 6_000)] {
            let claims = Claims { iss: own.id.clone(), aud: "here".to_owned(), exp: now() + lifetime };
            let token = jsonwebtoken::encode(&Header::new(Algorithm::EdDSA), &claims, key).unwrap();
            assert_eq!(SharingIdentity::signer_of(&token, "here"), None, "{lifetime}");
        }
    }
}
