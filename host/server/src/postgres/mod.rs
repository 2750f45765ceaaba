//! The PostgreSQL protocol, version 3.0.
//!
//! `pgwire` reads and writes the messages. The conversation is ours, so that a query ends when it is cancelled or its
//! client leaves, also in the middle of its rows.

mod catalog;
mod cells;
mod conversation;
mod dialect;
mod results;
mod settings;
mod spelling;
mod startup;
mod statements;
mod transaction;
mod types;
mod values;
mod wire;

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::listen::accept;
use crate::server::{Protocol, Shared};

pub(crate) async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, shared: Arc<Shared>) {
    let door = Arc::new(startup::Door { shared: shared.clone(), tls, cancels: Default::default() });
    accept(Protocol::Postgres, listener, &shared, |socket, visit| door.clone().receive(socket, visit)).await;
}
