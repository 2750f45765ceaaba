//! Reads a `postgres://` URL, and decides on TLS. No error quotes the URL, which can hold a password.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use lakewarden_policies::{Error, ErrorClass, Result};
use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore, crypto};

const CONNECT_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Address {
    pub(crate) config: Config,
    pub(crate) tls: MakeRustlsConnect,
}

fn invalid(problem: impl std::fmt::Display) -> Error {
    ErrorClass::InvalidArgument.error(format_args!("The metastore's URL {problem}."))
}

fn is_on_this_machine(config: &Config) -> bool {
    let is_local = |host: &Host| match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|address| address.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    };
    config.get_hosts().iter().all(is_local) && config.get_hostaddrs().iter().all(IpAddr::is_loopback)
}

/// It trusts the certificates in `file`, or else those of the system.
fn verifying(file: Option<&str>, mode: SslMode) -> Result<MakeRustlsConnect> {
    let provider = crypto::aws_lc_rs::default_provider();
    let mut roots = RootCertStore::empty();
    match file.filter(|file| *file != "system") {
        _ if mode == SslMode::Disable => {}
        None => _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
        Some(file) => {
            let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
            let unread = |error| invalid(format_args!("names an sslrootcert that cannot be read ({error})"));
            roots.add_parsable_certificates(read.map_err(unread)?);
        }
    }
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    Ok(MakeRustlsConnect::new(builder.map_err(invalid)?.with_root_certificates(roots).with_no_client_auth()))
}

impl Address {
    pub(crate) fn parse(url: &str) -> Result<Self> {
        let url = url.trim();
        if !["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme)) {
            return Err(invalid("must look like postgres://user@host:5432/database"));
        }
        // The driver knows neither `sslrootcert` nor the modes that verify.
        let (user, rest) = url.split_at(url.find('@').unwrap_or_default());
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (mut mode, mut roots, mut others) = (None, None, Vec::new());
        for option in query.split('&').filter(|option| !option.is_empty()) {
            match option.split_once('=') {
                Some(("sslmode", value)) => mode = Some(value),
                Some(("sslrootcert", file)) => roots = Some(percent_decode_str(file).decode_utf8_lossy()),
                _ => others.push(option),
            }
        }
        let mut config: Config = format!("{user}{place}?{}", others.join("&")).parse().map_err(|_| {
            invalid("has a part or an option that is not known. Percent-encode a password's @, / and %")
        })?;
        let mode = match mode {
            None if roots.is_none() && is_on_this_machine(&config) => SslMode::Disable,
            Some("disable") if roots.is_none() => SslMode::Disable,
            None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
            Some(_) => return Err(invalid("takes sslmode=verify-full, or sslmode=disable without sslrootcert")),
        };
        if config.get_target_session_attrs() == TargetSessionAttrs::ReadOnly {
            return Err(invalid("must lead to the primary, since a standby may not have a revoke yet"));
        }
        config.ssl_mode(mode).target_session_attrs(TargetSessionAttrs::ReadWrite);
        if let (None, Ok(password)) = (config.get_password(), std::env::var("PGPASSWORD")) {
            config.password(password);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIME);
        }
        if config.get_application_name().is_none() {
            config.application_name("lakewarden");
        }
        Ok(Self { tls: verifying(roots.as_deref(), mode)?, config })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_this_machine_or_the_url_turns_tls_off() {
        for (url, mode) in [
            ("postgres://u@localhost/d", SslMode::Disable),
            ("postgresql://u@127.0.0.1:5,[::1]:6/d", SslMode::Disable),
            ("postgres://u@%2Frun%2Fpostgresql/d", SslMode::Disable),
            ("postgres://u:a?b@db.example/d?sslmode=disable", SslMode::Disable),
            ("postgres://u@db.example/d", SslMode::Require),
            ("postgres://u@localhost,db.example/d", SslMode::Require),
            ("postgres://u@localhost/d?hostaddr=192.0.2.1", SslMode::Require),
            ("postgres://u@localhost/d?connect_timeout=1&sslmode=verify-full", SslMode::Require),
        ] {
            assert_eq!(Address::parse(url).unwrap().config.get_ssl_mode(), mode, "{url}");
        }
    }

    #[test]
    fn a_wrong_url_is_refused_without_its_password() {
        for url in [
            "mysql://u:hunter2@localhost/d",
            "postgres://u@localhost/d?hunter2=1",
            "postgres://u:hunter2@localhost/d?sslmode=prefer",
            "postgres://u:hunter2@localhost/d?sslrootcert=missing.pem",
            "postgres://u:hunter2@localhost/d?target_session_attrs=read-only",
        ] {
            let error = Address::parse(url).err().unwrap();
            assert!(error.class == ErrorClass::InvalidArgument && !error.message.contains("hunter2"), "{error}");
        }
    }
}
