//! Accepts connections, with or without TLS, and speaks HTTP on those of two ports.

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto::Builder;
use hyper_util::service::TowerToHyperService;
use lakewarden_policies::Result;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};
use tower::ServiceExt;
use tracing::Instrument;

use crate::Config;
use crate::client::ClientConnection;
use crate::errors::invalid;
use crate::server::{Protocol, Shared};

/// How long a client may fall silent in the middle of a request.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(30);
const MAX_STREAMS: u32 = 64;

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for T {}

/// A port alone is one on loopback.
pub(crate) fn resolve(address: &str) -> std::io::Result<Vec<SocketAddr>> {
    Ok(match address.trim_start_matches(':').parse::<u16>() {
        Ok(port) => vec![([127, 0, 0, 1], port).into()],
        Err(_) => address.to_socket_addrs()?.collect(),
    })
}

pub(crate) fn tls(config: &Config, protocol: Protocol) -> Result<Option<TlsAcceptor>> {
    let (certificate, key) = (&config.tls_certificate, &config.tls_key);
    if certificate.as_os_str().is_empty() {
        return Ok(None);
    }
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain = chain.map_err(|error| invalid(format_args!("{}: {error}", certificate.display())))?;
    // The library's message can quote a line of the key.
    let key = PrivateKeyDer::from_pem_file(key)
        .map_err(|_| invalid(format_args!("{} holds no private key in PEM.", key.display())))?;
    let mut tls = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| invalid(format_args!("The TLS certificate and key cannot be used: {error}")))?;
    tls.alpn_protocols = match protocol {
        Protocol::Postgres => vec![b"postgresql".into()],
        Protocol::Http | Protocol::Flight => vec![b"h2".into(), b"http/1.1".into()],
    };
    Ok(Some(Arc::new(tls).into()))
}

/// Ends once the server is stopping and the last connection has closed.
pub(crate) async fn accept<F: Future<Output = ()> + Send + 'static>(
    protocol: Protocol,
    listener: TcpListener,
    shared: &Shared,
    serve: impl Fn(TcpStream, Arc<ClientConnection>) -> F,
) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            () = shared.stopping.cancelled() => break,
            Some(ended) = connections.join_next() => if ended.is_err() {
                tracing::error!(protocol = protocol.name(), "a connection ended on a fault");
            },
            accepted = listener.accept() => match accepted {
                Ok((socket, peer)) => {
                    // Without it, replies only come later.
                    let _ = socket.set_nodelay(true);
                    let (open, served) = (shared.metrics.connection(protocol), serve(socket, shared.limiter.arrive(protocol, peer.ip())));
                    let span = tracing::error_span!("connection", protocol = protocol.name(), %peer);
                    connections.spawn(async move { (served.await, open).0 }.instrument(span));
                }
                Err(error) => {
                    tracing::warn!(protocol = protocol.name(), %error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            },
        }
    }
    drop(listener);
    while connections.join_next().await.is_some() {}
}

pub(crate) async fn http(
    protocol: Protocol,
    listener: TcpListener,
    tls: Option<TlsAcceptor>,
    router: Router,
    shared: Arc<Shared>,
) {
    let serve = |socket, client| converse(socket, tls.clone(), router.clone(), client, shared.clone());
    accept(protocol, listener, &shared, serve).await;
}

async fn converse(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    client: Arc<ClientConnection>,
    shared: Arc<Shared>,
) {
    let mut overstayed = std::pin::pin!(client.overstayed());
    let socket: Box<dyn Socket> = match tls {
        None => Box::new(socket),
        Some(tls) => tokio::select! {
            secured = tls.accept(socket) => match secured {
                Ok(socket) => Box::new(socket),
                Err(_) => return,
            },
            () = &mut overstayed => return,
        },
    };
    let mut builder = Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(STALL_TIME);
    builder.http2().timer(TokioTimer::new()).max_concurrent_streams(MAX_STREAMS);
    builder.http2().keep_alive_interval(2 * STALL_TIME).keep_alive_timeout(STALL_TIME);
    let (of_request, span) = (client.clone(), tracing::Span::current());
    let service = tower::service_fn(move |mut request: Request<_>| {
        request.extensions_mut().insert(of_request.clone());
        router.clone().oneshot(request).instrument(span.clone())
    });
    let mut connection =
        std::pin::pin!(builder.serve_connection(TokioIo::new(socket), TowerToHyperService::new(service)));
    tokio::select! {
        _ = connection.as_mut() => return,
        () = &mut overstayed => {}
        () = shared.stopping.cancelled() => {}
    }
    connection.as_mut().graceful_shutdown();
    // Only one who has signed in is waited for.
    if tokio::time::timeout(Duration::from_secs(1), connection.as_mut()).await.is_err() && client.has_permit() {
        let _ = connection.await;
    }
}
