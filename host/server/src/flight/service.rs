//! Flight's calls, and the Flight SQL commands inside them.

use arrow_flight::flight_service_server::FlightService;
use arrow_flight::sql::{
    ActionBeginTransactionResult, ActionCancelQueryRequest, ActionCancelQueryResult,
    ActionClosePreparedStatementRequest, ActionCreatePreparedStatementRequest, ActionEndTransactionRequest, Any,
    Command, DoPutPreparedStatementResult, DoPutUpdateResult, ProstMessageExt,
};
use arrow_flight::{
    Action, ActionType, CancelFlightInfoRequest, CancelFlightInfoResult, Criteria, Empty, FlightData, FlightDescriptor,
    FlightEndpoint, FlightInfo, HandshakeRequest, HandshakeResponse, PollInfo, PutResult, SchemaResult, Ticket,
};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use lakewarden_policies::{Error, ErrorClass, Result, bail};
use prost::Message;
use tonic::{Request, Response, Status, Streaming};

use super::statements::{encode, ipc_schema};
use super::{Flight, metadata};
use crate::errors::{internal, invalid, status};
use crate::http::Caller;
use crate::listen::STALL_TIME;

type Reply<T> = Result<Response<T>, Status>;
type Many<T> = BoxStream<'static, Result<T, Status>>;

const ACTIONS: [&str; 6] = [
    "BeginTransaction",
    "EndTransaction",
    "CreatePreparedStatement",
    "ClosePreparedStatement",
    "CancelFlightInfo",
    "CancelQuery",
];

fn parts<T>(request: Request<T>) -> Result<(Caller, T), Status> {
    let caller = request.extensions().get::<Caller>().cloned();
    Ok((caller.ok_or_else(|| Status::unauthenticated("The request has no token."))?, request.into_inner()))
}

fn reply<T>(outcome: Result<T>) -> Reply<T> {
    outcome.map(Response::new).map_err(status)
}

fn one<T: Send + 'static>(item: T) -> Many<T> {
    stream::iter([Ok(item)]).boxed()
}

fn malformed(error: impl std::fmt::Display) -> Error {
    invalid(format_args!("This is not a Flight SQL message: {error}"))
}

fn command(bytes: &[u8]) -> Result<Command> {
    Command::try_from(Any::decode(bytes).map_err(malformed)?).map_err(malformed)
}

fn unpack<T: ProstMessageExt>(bytes: &[u8]) -> Result<T> {
    Any::decode(bytes)
        .map_err(malformed)?
        .unpack()
        .map_err(malformed)?
        .ok_or_else(|| malformed("it is of another type"))
}

pub(super) fn unsupported(what: &str) -> Error {
    ErrorClass::UnsupportedStatement.error(format_args!("{what} is not supported."))
}

impl Flight {
    async fn info(&self, caller: &Caller, descriptor: FlightDescriptor) -> Result<FlightInfo> {
        let info = match command(&descriptor.cmd)? {
            Command::CommandStatementQuery(query) => {
                self.offer(&caller.within(query.transaction_id.as_deref())?, query.query).await?
            }
            Command::CommandPreparedStatementQuery(query) => {
                let (caller, statements) = self.bound(caller, &query.prepared_statement_handle)?;
                match <[_; 1]>::try_from(statements) {
                    Ok([statement]) => self.offer(&caller, statement).await?,
                    Err(_) => bail!(InvalidArgument, "A query takes one row of parameters. An update takes many."),
                }
            }
            other => {
                let schema = metadata::answer(&caller.session, other).await?.schema();
                let endpoint = FlightEndpoint::new().with_ticket(Ticket::new(descriptor.cmd.clone()));
                FlightInfo::new().try_with_schema(&schema).map_err(internal)?.with_endpoint(endpoint)
            }
        };
        Ok(info.with_descriptor(descriptor))
    }

    async fn schema(&self, caller: &Caller, descriptor: FlightDescriptor) -> Result<SchemaResult> {
        let schema = match command(&descriptor.cmd)? {
            Command::CommandStatementQuery(query) => {
                self.columns(&caller.within(query.transaction_id.as_deref())?, &query.query).await?
            }
            Command::CommandPreparedStatementQuery(query) => {
                self.prepared_columns(caller, &query.prepared_statement_handle).await?
            }
            other => metadata::answer(&caller.session, other).await?.schema(),
        };
        Ok(SchemaResult { schema: ipc_schema(&schema)? })
    }

    async fn rows(&self, caller: &Caller, ticket: Ticket) -> Result<Many<FlightData>> {
        match command(&ticket.ticket)? {
            Command::TicketStatementQuery(ticket) => self.redeem(caller, &ticket.statement_handle).await,
            other => {
                let batch = metadata::answer(&caller.session, other).await?;
                Ok(encode(batch.schema(), stream::iter([Ok(batch)]).boxed()))
            }
        }
    }

    async fn put(&self, caller: &Caller, mut messages: Streaming<FlightData>) -> Result<PutResult> {
        let (mut received, mut bytes) = (Vec::new(), 0);
        let stalled = |_| ErrorClass::Cancelled.error("The client fell silent in the middle of its request.");
        while let Some(message) = tokio::time::timeout(STALL_TIME, messages.try_next())
            .await
            .map_err(stalled)?
            .map_err(|status| malformed(status.message()))?
        {
            bytes += message.encoded_len() + size_of::<FlightData>();
            if bytes > self.shared.request_bytes {
                bail!(LimitExceeded, "A request may have at most {} bytes.", self.shared.request_bytes);
            }
            received.push(message);
        }
        let descriptor = received.first().and_then(|first| first.flight_descriptor.as_ref());
        let (caller, statements) = match command(&descriptor.ok_or_else(|| malformed("it has no descriptor"))?.cmd)? {
            Command::CommandStatementUpdate(update) => {
                (caller.within(update.transaction_id.as_deref())?, vec![update.query])
            }
            Command::CommandPreparedStatementUpdate(update) => {
                self.bind(caller, &update.prepared_statement_handle, received).await?;
                self.bound(caller, &update.prepared_statement_handle)?
            }
            Command::CommandPreparedStatementQuery(query) => {
                self.bind(caller, &query.prepared_statement_handle, received).await?;
                let result =
                    DoPutPreparedStatementResult { prepared_statement_handle: Some(query.prepared_statement_handle) };
                return Ok(PutResult { app_metadata: result.encode_to_vec().into() });
            }
            other => return Err(unsupported(other.type_url())),
        };
        let record_count = self.update(&caller, statements).await?;
        Ok(PutResult { app_metadata: DoPutUpdateResult { record_count }.encode_to_vec().into() })
    }

    async fn act(&self, caller: &Caller, action: Action) -> Result<Option<Vec<u8>>> {
        // Both ways to cancel number their answers alike.
        let cancel = |info: FlightInfo| {
            for ticket in info.endpoint.into_iter().filter_map(|endpoint| endpoint.ticket) {
                if let Command::TicketStatementQuery(ticket) = command(&ticket.ticket)? {
                    self.cancel(caller, &ticket.statement_handle)?;
                }
            }
            Ok::<_, Error>(arrow_flight::CancelStatus::Cancelled as i32)
        };
        Ok(Some(match action.r#type.as_str() {
            "CreatePreparedStatement" => {
                let request: ActionCreatePreparedStatementRequest = unpack(&action.body)?;
                self.prepare(&caller.within(request.transaction_id.as_deref())?, request.query)
                    .await?
                    .as_any()
                    .encode_to_vec()
            }
            "BeginTransaction" => {
                ActionBeginTransactionResult { transaction_id: caller.begin_transaction()? }.as_any().encode_to_vec()
            }
            "EndTransaction" => {
                let request: ActionEndTransactionRequest = unpack(&action.body)?;
                return caller.end_transaction(&request.transaction_id, request.action()).await.map(|()| None);
            }
            "ClosePreparedStatement" => {
                let request: ActionClosePreparedStatementRequest = unpack(&action.body)?;
                return self.close(caller, &request.prepared_statement_handle).map(|()| None);
            }
            "CancelFlightInfo" => {
                let info = CancelFlightInfoRequest::decode(action.body).map_err(malformed)?.info;
                CancelFlightInfoResult { status: cancel(info.unwrap_or_default())? }.encode_to_vec()
            }
            "CancelQuery" => {
                let info =
                    FlightInfo::decode(unpack::<ActionCancelQueryRequest>(&action.body)?.info).map_err(malformed)?;
                ActionCancelQueryResult { result: cancel(info)? }.as_any().encode_to_vec()
            }
            other => return Err(unsupported(&format!("The action {other:?}"))),
        }))
    }
}

#[tonic::async_trait]
impl FlightService for Flight {
    type HandshakeStream = Many<HandshakeResponse>;
    type ListFlightsStream = Many<FlightInfo>;
    type DoGetStream = Many<FlightData>;
    type DoPutStream = Many<PutResult>;
    type DoExchangeStream = Many<FlightData>;
    type DoActionStream = Many<arrow_flight::Result>;
    type ListActionsStream = Many<ActionType>;

    /// A client that signs in with a user and password gets that password back as its bearer token.
    async fn handshake(&self, request: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        let bearer = format!("Bearer {}", parts(request)?.0.token).parse();
        let mut response = Response::new(one(HandshakeResponse::default()));
        response
            .metadata_mut()
            .insert("authorization", bearer.map_err(|_| Status::unauthenticated("The token is no text."))?);
        Ok(response)
    }

    async fn get_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        let (caller, descriptor) = parts(request)?;
        reply(self.info(&caller, descriptor).await)
    }

    async fn poll_flight_info(&self, request: Request<FlightDescriptor>) -> Reply<PollInfo> {
        Ok(self.get_flight_info(request).await?.map(|info| PollInfo::new().with_info(info)))
    }

    async fn get_schema(&self, request: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        let (caller, descriptor) = parts(request)?;
        reply(self.schema(&caller, descriptor).await)
    }

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let (caller, ticket) = parts(request)?;
        reply(self.rows(&caller, ticket).await)
    }

    async fn do_put(&self, request: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        let (caller, messages) = parts(request)?;
        reply(self.put(&caller, messages).await.map(one))
    }

    async fn do_action(&self, request: Request<Action>) -> Reply<Self::DoActionStream> {
        let (caller, action) = parts(request)?;
        let results = self.act(&caller, action).await;
        reply(results.map(|body| stream::iter(body.map(arrow_flight::Result::new).map(Ok)).boxed()))
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        let actions = ACTIONS.map(|name| ActionType { r#type: name.to_owned(), description: String::new() });
        reply(Ok(stream::iter(actions).map(Ok).boxed()))
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        reply(Err(unsupported("ListFlights")))
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        reply(Err(unsupported("DoExchange")))
    }
}
