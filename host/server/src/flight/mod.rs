//! Arrow Flight SQL.

mod metadata;
mod service;
mod statements;
mod transactions;

use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::extract::{Request, State};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::Response;

use crate::errors::status;
use crate::handles::HandleStore;
use crate::http::admit;
use crate::server::Shared;

const TICKET_LIFETIME: Duration = Duration::from_secs(600);
const HANDLE_LIFETIME: Duration = Duration::from_secs(12 * 3_600);

struct Flight {
    shared: Arc<Shared>,
    tickets: Arc<HandleStore<statements::Pending>>,
    prepared: HandleStore<statements::Prepared>,
}

pub(crate) fn router(shared: &Arc<Shared>) -> Router {
    let flight = Flight {
        shared: shared.clone(),
        tickets: Arc::new(HandleStore::new("TICKET", TICKET_LIFETIME)),
        prepared: HandleStore::new("PREPARED_STATEMENT", HANDLE_LIFETIME),
    };
    let service = FlightServiceServer::new(flight).max_decoding_message_size(shared.request_bytes);
    Router::new().fallback_service(service).layer(from_fn_with_state(shared.clone(), gate))
}

/// No byte of a stranger's message is read.
async fn gate(State(shared): State<Arc<Shared>>, mut request: Request, next: Next) -> Response {
    match admit(&shared, &mut request).await {
        Ok(()) => next.run(request).await,
        Err(error) => status(error).into_http(),
    }
}
