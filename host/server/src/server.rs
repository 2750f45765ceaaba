//! Starts and stops the three listeners, and holds what they share.

use std::io::ErrorKind;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use lakewarden_engine::audit::Origin;
use lakewarden_engine::{Engine, Session, TOKEN_PREFIX};
use lakewarden_policies::{Error, ErrorClass, Name, Result, bail};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::audit::{LineageSender, PerMinute, keep_pruning};
use crate::client::{ClientConnection, Limiter};
use crate::health::{Health, keep_checking_health, keep_stopping_signed_out};
use crate::metrics::Metrics;
use crate::oidc::Oidc;
use crate::webhook::Webhook;
use crate::{Config, flight, http, listen, parse_size, postgres};

/// Strangers must not be able to fill the disk. The metrics count every refusal.
const REFUSALS_IN_A_MINUTE: u32 = 600;
const DEFAULT_HTTP: &str = "127.0.0.1:8080";
/// Address space, not memory. Cedar and the SQL parser recurse as deep as their input nests.
const STACK_BYTES: usize = 512 << 20;

#[derive(Clone, Copy, Debug)]
pub(crate) enum Protocol {
    Http,
    Flight,
    Postgres,
}

impl Protocol {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Flight => "flight",
            Self::Postgres => "postgres",
        }
    }
}

pub(crate) struct Shared {
    pub(crate) engine: Engine,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) limiter: Limiter,
    pub(crate) statement_limit: Duration,
    pub(crate) request_bytes: usize,
    pub(crate) upload_bytes: usize,
    pub(crate) stopping: CancellationToken,
    pub(crate) health: Health,
    pub(crate) iceberg: lakewarden_iceberg::Catalog,
    /// Only if it is set.
    pub(crate) public_url: Option<String>,
    pub(crate) has_tls: bool,
    pub(crate) oidc: Option<Oidc>,
    refusals: PerMinute,
}

impl Shared {
    /// `user` is whom the client says that the token belongs to, if it says.
    pub(crate) async fn sign_in(
        &self,
        client: &ClientConnection,
        agent: Option<&str>,
        (user, token): (Option<&str>, &str),
        workspace: &str,
    ) -> Result<Session> {
        let session = match &self.oidc {
            Some(oidc) if !token.starts_with(TOKEN_PREFIX) => (oidc.verify(token).await)
                .and_then(|(principal, expires_at)| self.engine.sign_in_until(&principal, workspace, expires_at)),
            _ => self.engine.sign_in(token, workspace),
        };
        let session = session.and_then(|session| match user {
            Some(user) if !Name::of_principal(user).is_ok_and(|user| user.as_str() == session.principal()) => {
                Err(ErrorClass::Unauthenticated.error(format_args!("The token is not one of {user:?}.")))
            }
            _ => Ok(session),
        });
        let mut session = session.inspect_err(|error| self.refuse(client, client.origin(agent), error))?;
        session.set_time_limit(Some(self.statement_limit));
        session.set_origin(client.origin(agent));
        if client.meets(&session) {
            self.engine.record_sign_in(client.origin(agent), Ok(&session));
        }
        Ok(session)
    }

    pub(crate) fn refuse(&self, client: &ClientConnection, origin: Origin, error: &Error) {
        self.metrics.refused_sign_in(client.protocol, error);
        if self.refusals.allows_another() {
            self.engine.record_sign_in(origin, Err(error));
        }
    }
}

/// A server whose ports are bound.
pub struct Server {
    shared: Arc<Shared>,
    listeners: Vec<(Protocol, TcpListener, Option<TlsAcceptor>)>,
    grace: Duration,
    retention_days: u32,
    lineage: Option<LineageSender>,
    webhook: Option<Webhook>,
}

impl Server {
    pub fn bind(engine: Engine, config: &Config) -> Result<Self> {
        config.check()?;
        engine.check_reach()?;
        let ports = [
            (Protocol::Http, &config.http, DEFAULT_HTTP),
            (Protocol::Flight, &config.flight, "127.0.0.1:50051"),
            (Protocol::Postgres, &config.postgres, "127.0.0.1:5433"),
        ];
        let (names_a_port, mut listeners) =
            (ports.iter().any(|(_, named, _)| !named.is_empty() && *named != "off"), Vec::new());
        for (protocol, named, default) in ports.into_iter().filter(|(_, named, _)| *named != "off") {
            let (address, tls) = (if named.is_empty() { default } else { named }, listen::tls(config, protocol)?);
            let failed = |error| {
                let name = protocol.name();
                ErrorClass::IoError
                    .error(format_args!("Cannot listen on {address}: {error}. Give --{name} a free HOST:PORT, or off."))
            };
            let addresses = listen::resolve(address).map_err(failed)?;
            if tls.is_none() && !config.allow_plaintext && addresses.iter().any(|address| !address.ip().is_loopback()) {
                bail!(
                    InvalidArgument,
                    "On {address}, tokens and rows would cross the network in the clear. Set tls_certificate and tls_key, or pass --allow-plaintext."
                );
            }
            match TcpListener::bind(addresses.as_slice()) {
                Ok(listener) => listeners.push((protocol, listener, tls)),
                Err(error) if named.is_empty() && names_a_port && error.kind() == ErrorKind::AddrInUse => {
                    tracing::warn!(protocol = protocol.name(), address, "not listening: the default port is taken");
                }
                Err(error) => return Err(failed(error)),
            }
        }
        if listeners.is_empty() {
            bail!(InvalidArgument, "All three protocols are off.");
        }
        let (metrics, budget) =
            (Arc::new(Metrics::default()), Duration::from_millis(config.express_milliseconds.into()));
        let http = listeners.iter().find(|(protocol, ..)| matches!(protocol, Protocol::Http));
        let own_url = http.and_then(|(_, listener, tls)| {
            Some(format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().ok()?))
        });
        let public_url = Some(config.public_url.clone())
            .filter(|url| !url.is_empty())
            .or(own_url)
            .unwrap_or_else(|| format!("http://{DEFAULT_HTTP}"));
        let engine = engine.with_sharing(&public_url, Duration::from_secs(config.sharing_url_seconds.into()))?;
        let engine = if config.audit {
            engine.with_audit_share(parse_size(&config.audit_share)?)
        } else {
            engine.without_audit()?
        };
        let engine = engine
            .with_metastore_in_memory()?
            .with_memory_limit(parse_size(&config.memory_limit)?)?
            .with_spill_limit(parse_size(&config.spill_limit)? as u64)
            .with_express_lane(budget, config.concurrent_queries as usize)?
            .with_observer(metrics.clone());
        let iceberg_limit = parse_size(&config.iceberg_limit)? as u64;
        let shared = Shared {
            iceberg: lakewarden_iceberg::Catalog::new(engine.clone(), iceberg_limit, config.iceberg_key_seconds),
            public_url: Some(config.public_url.trim().trim_end_matches('/').to_owned()).filter(|url| !url.is_empty()),
            has_tls: !config.tls_certificate.as_os_str().is_empty(),
            engine,
            metrics,
            limiter: Limiter::new(config.connections as usize),
            statement_limit: Duration::from_secs(config.statement_seconds.into()),
            request_bytes: parse_size(&config.request_limit)?,
            upload_bytes: parse_size(&config.upload_limit)?,
            stopping: CancellationToken::new(),
            health: Health::default(),
            oidc: Oidc::new(config)?,
            refusals: PerMinute::new(REFUSALS_IN_A_MINUTE),
        };
        Ok(Self {
            shared: Arc::new(shared),
            listeners,
            grace: Duration::from_secs(config.stop_seconds.into()),
            retention_days: config.audit_retention_days,
            lineage: LineageSender::new(config)?,
            webhook: Webhook::new(config)?,
        })
    }

    /// Each protocol's name, `http`, `flight` or `postgres`, with the address that it got.
    pub fn addresses(&self) -> Vec<(&'static str, SocketAddr)> {
        self.listeners
            .iter()
            .filter_map(|(protocol, listener, _)| Some((protocol.name(), listener.local_addr().ok()?)))
            .collect()
    }

    /// Serves until `stop` is ready, and then lets running statements end. It blocks, so call it outside async code.
    pub fn run(self, stop: impl Future<Output = ()>) -> Result<()> {
        let failed = |error| ErrorClass::IoError.error(format_args!("The server cannot start: {error}"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime
            .enable_all()
            .thread_name("lakewarden-server")
            .thread_stack_size(STACK_BYTES)
            .build()
            .map_err(failed)?;
        let (shared, mut ports) = (self.shared, tokio::task::JoinSet::new());
        let served = runtime.block_on(async {
            for (protocol, listener, tls) in self.listeners {
                listener.set_nonblocking(true)?;
                let (listener, shared) = (tokio::net::TcpListener::from_std(listener)?, shared.clone());
                tracing::info!(protocol = protocol.name(), address = %listener.local_addr()?, tls = tls.is_some(), "listening");
                match protocol {
                    Protocol::Http => ports.spawn(listen::http(protocol, listener, tls, http::router(&shared), shared)),
                    Protocol::Flight => ports.spawn(listen::http(protocol, listener, tls, flight::router(&shared), shared)),
                    Protocol::Postgres => ports.spawn(postgres::serve(listener, tls, shared)),
                };
            }
            tokio::spawn(keep_checking_health(shared.clone()));
            tokio::spawn(keep_stopping_signed_out(shared.clone()));
            tokio::spawn(http::keep_removing_snapshots(shared.clone()));
            if self.retention_days > 0 {
                tokio::spawn(keep_pruning(shared.engine.clone(), self.retention_days));
            }
            if let Some(sender) = self.lineage {
                tokio::spawn(sender.keep_sending(shared.engine.clone()));
            }
            if let Some(webhook) = self.webhook {
                tokio::spawn(webhook.keep_sending(shared.engine.clone()));
            }
            stop.await;
            tracing::info!("stopping");
            shared.stopping.cancel();
            let finished = tokio::time::timeout(self.grace, ports.join_all()).await.is_ok();
            tracing::info!(finished, "stopped");
            Ok(())
        });
        runtime.shutdown_timeout(Duration::from_secs(1));
        served.map_err(failed).and(shared.engine.audit().flush())
    }
}
