//! The server's settings: one TOML file, over which the environment wins.

use std::path::{Path, PathBuf};

use lakewarden_policies::{ErrorClass, Result, bail};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

/// `docs/operations.md` describes each setting. An empty text is one that is not set.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    pub http: String,
    pub flight: String,
    pub postgres: String,
    pub tls_certificate: PathBuf,
    pub tls_key: PathBuf,
    pub allow_plaintext: bool,
    pub oidc_issuer: String,
    pub oidc_audience: String,
    pub oidc_claim: String,
    pub oidc_client_id: String,
    pub statement_seconds: u32,
    pub memory_limit: String,
    pub spill_limit: String,
    pub request_limit: String,
    pub upload_limit: String,
    pub connections: u32,
    pub concurrent_queries: u32,
    pub express_milliseconds: u32,
    pub stop_seconds: u32,
    pub log_level: String,
    pub audit: bool,
    pub audit_share: String,
    pub audit_retention_days: u32,
    pub openlineage_url: String,
    pub openlineage_namespace: String,
    pub request_webhook_url: String,
    pub public_url: String,
    pub sharing_url_seconds: u32,
    pub iceberg_limit: String,
    pub iceberg_key_seconds: u32,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            http: String::new(),
            flight: String::new(),
            postgres: String::new(),
            tls_certificate: PathBuf::new(),
            tls_key: PathBuf::new(),
            allow_plaintext: false,
            oidc_issuer: String::new(),
            oidc_audience: String::new(),
            oidc_claim: "email".to_owned(),
            oidc_client_id: String::new(),
            statement_seconds: 3_600,
            memory_limit: "4GB".to_owned(),
            spill_limit: "100GB".to_owned(),
            request_limit: "17MB".to_owned(),
            upload_limit: "4GB".to_owned(),
            connections: 500,
            concurrent_queries: 16,
            express_milliseconds: 100,
            stop_seconds: 30,
            log_level: "info".to_owned(),
            audit: true,
            audit_share: "2GB".to_owned(),
            audit_retention_days: 0,
            openlineage_url: String::new(),
            openlineage_namespace: "lakewarden".to_owned(),
            request_webhook_url: String::new(),
            public_url: String::new(),
            sharing_url_seconds: 900,
            iceberg_limit: "20GB".to_owned(),
            iceberg_key_seconds: 3_600,
        }
    }
}

const MIN_SIZE: f64 = 1024.0;

/// Reads a size such as `512MB` or `4 GiB`, in powers of 1,024.
pub fn parse_size(size: &str) -> Result<usize> {
    let plain = size.to_uppercase().replace(' ', "");
    let (number, unit) = plain.split_at(plain.find(char::is_alphabetic).unwrap_or(plain.len()));
    let power = ["", "K", "M", "G", "T"]
        .into_iter()
        .zip(0..)
        .find(|(name, _)| *name == unit.trim_end_matches('B').trim_end_matches('I'));
    match (number.parse::<f64>(), power) {
        // A smaller number most likely lacks its unit.
        (Ok(number), Some((_, power))) if number * 1024_f64.powi(power) >= MIN_SIZE => {
            Ok((number * 1024_f64.powi(power)) as usize)
        }
        _ => bail!(InvalidArgument, "{size:?} is no size of 1KB or more. Write it as in 512MB or 4GB."),
    }
}

impl Config {
    /// The file's settings, each replaced by the variable `LAKEWARDEN_` and its name in capitals, if that is set.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let invalid = |place: &dyn std::fmt::Display, error: &dyn std::fmt::Display| {
            ErrorClass::InvalidArgument.error(format_args!("{place}: {}", error.to_string().trim_end()))
        };
        let mut config = Self::default();
        if let Some(file) = file {
            let text = std::fs::read_to_string(file).map_err(|error| invalid(&file.display(), &error))?;
            config = toml::from_str(&text).map_err(|error| invalid(&file.display(), &error))?;
            for path in [&mut config.tls_certificate, &mut config.tls_key] {
                if !path.as_os_str().is_empty() {
                    *path = file.with_file_name("").join(&path);
                }
            }
        }
        let mut table = Table::try_from(config).map_err(|error| invalid(&"The settings", &error))?;
        for (key, value) in &mut table {
            let variable = format!("LAKEWARDEN_{}", key.to_uppercase());
            let Ok(text) = std::env::var(&variable) else { continue };
            *value = match value {
                Value::Integer(_) => {
                    text.trim().parse::<u32>().map_err(|_| invalid(&variable, &"write a whole number."))?.into()
                }
                Value::Boolean(_) => text
                    .trim()
                    .to_lowercase()
                    .parse::<bool>()
                    .map_err(|_| invalid(&variable, &"write true or false."))?
                    .into(),
                _ => text.into(),
            };
        }
        table.try_into().map_err(|error| invalid(&"The settings", &error))
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.tls_certificate.as_os_str().is_empty() != self.tls_key.as_os_str().is_empty() {
            bail!(InvalidArgument, "TLS needs both tls_certificate and tls_key.");
        }
        if self.oidc_issuer.is_empty() != self.oidc_audience.is_empty() {
            bail!(InvalidArgument, "OIDC needs both oidc_issuer and oidc_audience.");
        }
        if self.oidc_issuer.is_empty() && !self.oidc_client_id.is_empty() {
            bail!(InvalidArgument, "oidc_client_id needs oidc_issuer and oidc_audience.");
        }
        if [self.statement_seconds, self.connections, self.concurrent_queries].contains(&0) {
            bail!(InvalidArgument, "statement_seconds, connections and concurrent_queries must be 1 or more.");
        }
        if !(1..=43_200).contains(&self.iceberg_key_seconds) {
            bail!(InvalidArgument, "iceberg_key_seconds must be from 1 to 43200.");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_read_as_people_write_it() {
        for (size, bytes) in [
            ("512MB", 512 << 20),
            ("1.5 gib", 3 << 29),
            ("4g", 4 << 30),
            ("1TB", 1 << 40),
            ("65536", 65_536),
            ("2048 B", 2_048),
        ] {
            assert_eq!(parse_size(size).unwrap(), bytes, "{size}");
        }
        for size in ["", "0", "512", "0GB", "-1GB", "nanGB", "inf", "4 GBs", "1,5GB", "1e9"] {
            assert!(parse_size(size).is_err(), "{size}");
        }
    }
}
