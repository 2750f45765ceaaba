//! From a new connection to a session: TLS, the password, and requests to cancel.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use lakewarden_engine::{Kind, Session};
use lakewarden_policies::ErrorClass;
use pgwire::messages::cancel::CancelRequest;
use pgwire::messages::startup::{
    Authentication, BackendKeyData, GssEncRequest, NegotiateProtocolVersion, SecretKey, SslRequest, Startup,
};
use pgwire::messages::{PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::conversation::Conversation;
use super::statements::Client;
use super::wire::{Fault, Input, Outcome, Output, split};
use crate::client::{ClientConnection, locked};
use crate::server::Shared;

const TLS_HANDSHAKE: u8 = 0x16;

pub(super) struct Door {
    pub(super) shared: Arc<Shared>,
    pub(super) tls: Option<TlsAcceptor>,
    /// By the two random numbers that a connection was given.
    pub(super) cancels: Mutex<HashMap<(i32, i32), watch::Sender<()>>>,
}

/// The settings in `options`, as in `-c workspace=prod --statement_timeout=5s`.
fn options(text: &str) -> Outcome<Vec<(String, String)>> {
    let escaped = text.replace("\\ ", "\0");
    let words = escaped.split_whitespace().filter(|word| *word != "-c").map(|word| {
        let setting = word
            .strip_prefix("--")
            .or(word.strip_prefix("-c"))
            .and_then(|word| word.split_once('='))
            .or(word.split_once('='));
        let (name, value) =
            setting.ok_or_else(|| Fault::Fatal("42601", "Write each option as -c name=value.".to_owned()))?;
        Ok((name.to_lowercase(), value.replace('\0', " ")))
    });
    words.collect()
}

impl Door {
    pub(super) async fn receive(self: Arc<Self>, socket: TcpStream, connection: Arc<ClientConnection>) {
        let mut given_up = std::pin::pin!(async {
            self.shared.stopping.run_until_cancelled(connection.overstayed()).await;
        });
        let (mut input, mut output, is_secure) = tokio::select! {
            opened = self.open(socket) => match opened {
                Ok(opened) => opened,
                Err(_) => return,
            },
            () = &mut given_up => return,
        };
        let client = tokio::select! {
            client = self.sign_in(&mut input, &mut output, is_secure, &connection) => client,
            () = &mut given_up => Err(Fault::Fatal("57014", "Signing in took too long.".to_owned())),
        };
        let fault = match client {
            Ok(client) => self.converse(client, input, &mut output).await,
            Err(fault) => fault,
        };
        output.close(fault).await;
    }

    /// It reads no byte past a request for TLS, so none that was sent in the clear passes for a private one.
    async fn open(&self, mut socket: TcpStream) -> std::io::Result<(Input, Output, bool)> {
        let mut start = [0; 8];
        socket.peek(&mut start).await?;
        let mut wants_tls = start.first() == Some(&TLS_HANDSHAKE) && self.tls.is_some();
        while !wants_tls {
            socket.read_exact(&mut start).await?;
            let asks_for_tls = SslRequest::is_ssl_request_packet(&start);
            if !asks_for_tls && !GssEncRequest::is_gss_enc_request_packet(&start) {
                break;
            }
            wants_tls = asks_for_tls && self.tls.is_some();
            socket.write_all(if wants_tls { b"S" } else { b"N" }).await?;
        }
        let (mut input, output) = match self.tls.as_ref().filter(|_| wants_tls) {
            Some(tls) => split(Box::new(tls.accept(socket).await?)),
            None => split(Box::new(socket)),
        };
        if !wants_tls {
            input.unread(&start);
        }
        Ok((input, output, wants_tls))
    }

    fn cancel(&self, request: &CancelRequest) {
        if let Some(connection) =
            request.secret_key.as_i32().and_then(|key| locked(&self.cancels).get(&(request.pid, key)).cloned())
        {
            connection.send_replace(());
        }
    }

    async fn sign_in(
        &self,
        input: &mut Input,
        output: &mut Output,
        is_secure: bool,
        connection: &ClientConnection,
    ) -> Outcome<Client> {
        let Startup { protocol_number_minor, parameters, .. } = match input.next().await? {
            Frontend::Startup(startup) => startup,
            Frontend::CancelRequest(request) => {
                self.cancel(&request);
                return Err(Fault::Closed);
            }
            _ => return Err(Fault::protocol("Expected a startup message.")),
        };
        if self.tls.is_some() && !is_secure {
            return Err(Fault::Fatal(
                "28000",
                "This server takes only TLS. Connect with sslmode=verify-full.".to_owned(),
            ));
        }
        let extensions: Vec<_> = parameters.keys().filter(|name| name.starts_with("_pq_.")).cloned().collect();
        if protocol_number_minor > 0 || !extensions.is_empty() {
            output.put(Backend::NegotiateProtocolVersion(NegotiateProtocolVersion::new(3 << 16, extensions)))?;
        }
        output.put(Backend::Authentication(Authentication::CleartextPassword))?;
        output.flush().await?;
        let Frontend::PasswordMessageFamily(password) = input.next().await? else {
            return Err(Fault::protocol("Expected a password."));
        };
        let token = password.into_password().map_err(|_| Fault::protocol("Expected a password."))?.password;

        let mut settings = options(parameters.get("options").map_or("", String::as_str))?;
        let workspace = settings.extract_if(.., |(name, _)| name == "workspace").last().map(|(_, name)| name);
        let workspace = workspace.or_else(|| parameters.get("workspace").cloned());
        let agent = parameters.get("application_name").map(String::as_str);
        let user = Some(parameters.get("user").map_or("", String::as_str)).filter(|user| *user != "token");
        let session =
            self.shared.sign_in(connection, agent, (user, &token), workspace.as_deref().unwrap_or("default")).await?;
        let mut client = Client::new(enter(session, &parameters).await?, self.shared.statement_limit);
        // Drivers send wishes that they can do without, and read back what they got.
        parameters.iter().for_each(|(name, value)| drop(client.set(name, Some(value))));
        settings.iter().try_for_each(|(name, value)| client.set(name, Some(value)))?;
        client.at_start = client.saved();
        connection
            .take_permit(&self.shared, &client.session)
            .map_err(|error| Fault::Fatal("53300", error.to_string()))?;
        Ok(client)
    }

    async fn converse(&self, client: Client, mut input: Input, output: &mut Output) -> Fault {
        (input.limit, output.patience) = (self.shared.request_bytes, self.shared.statement_limit);
        // The other bits of a random UUID are not all random.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        let (key, (cancel, cancels)) = (((high >> 33) as i32, low as i32), watch::channel(()));
        {
            let mut all = locked(&self.cancels);
            all.retain(|_, connection| !connection.is_closed());
            all.insert(key, cancel);
        }
        let greeting = [
            Backend::Authentication(Authentication::Ok),
            Backend::BackendKeyData(BackendKeyData::new(key.0, SecretKey::I32(key.1))),
        ];
        let talk = async {
            greeting.into_iter().chain(client.reported_settings()).try_for_each(|message| output.put(message))?;
            Conversation::new(client, output).hold(input, cancels, &self.shared.stopping).await
        };
        talk.await.err().unwrap_or(Fault::Closed)
    }
}

/// The database is a catalog.
async fn enter(mut session: Session, parameters: &BTreeMap<String, String>) -> Outcome<Session> {
    let catalog = parameters.get("database").filter(|name| !name.is_empty()).map_or("main", String::as_str);
    match session.entry(Kind::Catalog, &[catalog]).await {
        Err(error) if error.class != ErrorClass::PermissionDenied => Err(error.into()),
        // One who may not use it can still name other catalogs.
        _ => Ok(session.set_schema(catalog, "default").map(|()| session)?),
    }
}
