//! Statements, their tickets and their handles.
//!
//! A ticket for a query holds only SQL, which is decided anew when it is fetched. Anything else runs at once, since
//! clients do not fetch what they take to be empty.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow_flight::decode::FlightRecordBatchStream;
use arrow_flight::encode::FlightDataEncoderBuilder;
use arrow_flight::error::FlightError;
use arrow_flight::sql::{ActionCreatePreparedStatementResult, ProstMessageExt, TicketStatementQuery};
use arrow_flight::{FlightData, FlightEndpoint, FlightInfo, Ticket};
use bytes::Bytes;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lakewarden_engine::{Done, Impact, OpenTransaction, Outcome, Parameter, Session, Template, WeakTransaction};
use lakewarden_policies::{Result, bail};
use prost::Message;
use tokio_util::sync::CancellationToken;
use tonic::Status;
use uuid::Uuid;

use super::Flight;
use crate::client::locked;
use crate::errors::{cancelled, internal, invalid, status};
use crate::handles::HandleStore;
use crate::http::Caller;
use crate::plain::{plain_batch, plain_schema};

/// How many identities one connection keeps settings for.
const MAX_SESSIONS: usize = 1_000;
const MAX_PARAMETER_VALUES: usize = 4_000_000;

#[derive(Clone)]
pub(super) struct Pending {
    rows: PendingRows,
    cancel: CancellationToken,
    /// It is kept while it streams, to be cancelled.
    is_taken: Arc<AtomicBool>,
}

#[derive(Clone)]
enum PendingRows {
    Query(Arc<str>, Option<WeakTransaction>),
    Ready(SchemaRef, Vec<RecordBatch>),
}

#[derive(Clone)]
pub(super) struct Prepared {
    template: Arc<Template>,
    transaction: Option<WeakTransaction>,
    /// A set for each time that it runs.
    parameters: Option<Arc<Vec<Vec<Parameter>>>>,
}

/// Removes a ticket when its stream ends, however that is.
struct Redeemed(Arc<HandleStore<Pending>>, Session, Uuid);

impl Drop for Redeemed {
    fn drop(&mut self) {
        self.0.remove(&self.1, self.2);
    }
}

/// Arrow's reader would allocate whatever size such a message claims.
fn is_compressed(message: &FlightData) -> bool {
    let header = datafusion::arrow::ipc::root_as_message(&message.data_header).ok();
    let batch = header
        .and_then(|header| header.header_as_record_batch().or_else(|| header.header_as_dictionary_batch()?.data()));
    batch.is_some_and(|batch| batch.compression().is_some())
}

fn id_of(handle: &[u8]) -> Uuid {
    Uuid::from_slice(handle).unwrap_or_default()
}

pub(super) fn ipc_schema(schema: &Schema) -> Result<Bytes> {
    Ok(FlightInfo::new().try_with_schema(schema).map_err(internal)?.schema)
}

pub(super) fn encode(
    schema: SchemaRef,
    batches: BoxStream<'static, Result<RecordBatch>>,
) -> BoxStream<'static, Result<FlightData, Status>> {
    let batches = batches.map(|batch| plain_batch(&batch?)).map_err(|error| FlightError::from(status(error)));
    FlightDataEncoderBuilder::new().with_schema(plain_schema(&schema)).build(batches).map_err(Status::from).boxed()
}

impl Caller {
    /// With what earlier statements on this connection have set.
    fn continued(&self) -> Result<Session> {
        let sessions = locked(&self.client.sessions);
        let mut session =
            sessions.iter().find(|known| known.has_identity_of(&self.session)).unwrap_or(&self.session).fork();
        self.transaction.iter().for_each(|transaction| session.join(transaction.clone()));
        session.renew(&self.session).map(|()| session)
    }

    fn weak_transaction(&self) -> Option<WeakTransaction> {
        self.transaction.as_ref().map(OpenTransaction::downgrade)
    }

    /// Drivers keep a prepared statement after its transaction has ended, and go on to use it in their next one.
    fn for_prepared(&self, prepared: &Prepared) -> Result<Self> {
        let Some(first) = &prepared.transaction else { return Ok(self.clone()) };
        let open = locked(&self.client.transactions);
        let mut own = open.values().filter(|(owner, _)| owner.has_identity_of(&self.session));
        let transaction = match (first.upgrade(), own.next(), own.next()) {
            (Some(first), ..) => first,
            (None, Some((_, only)), None) => only.clone(),
            _ => bail!(
                NotFound("TRANSACTION"),
                "The transaction of this prepared statement has ended. Prepare it again."
            ),
        };
        Ok(Self { transaction: Some(transaction), ..self.clone() })
    }

    async fn run(&self, statement: &str) -> Result<Outcome> {
        let mut session = self.continued()?;
        let (impact, outcome) = (session.impact(statement).await, session.sql(statement).await?);
        if session.detach().is_some() && self.transaction.is_none() {
            bail!(UnsupportedStatement, "In Flight SQL the driver begins a transaction. Turn its autocommit off.");
        }
        if impact == Ok(Impact::ChangesSession) {
            let mut sessions = locked(&self.client.sessions);
            sessions.retain(|known| !known.has_identity_of(&session));
            if sessions.len() >= MAX_SESSIONS {
                bail!(
                    LimitExceeded,
                    "One connection keeps settings for at most {MAX_SESSIONS} principals and workspaces."
                );
            }
            sessions.push(session);
        }
        Ok(outcome)
    }
}

impl Flight {
    pub(super) async fn offer(&self, caller: &Caller, statement: String) -> Result<FlightInfo> {
        let session = caller.continued()?;
        let (schema, bytes, rows) = match session.impact(&statement).await {
            Ok(Impact::Reads) => (
                session.describe(&statement).await?,
                statement.len(),
                PendingRows::Query(statement.into(), caller.weak_transaction()),
            ),
            _ => match caller.run(&statement).await? {
                Outcome::Done(Done { rows_written, notice, .. }) => {
                    let info = FlightInfo::new().try_with_schema(&Schema::empty()).map_err(internal)?;
                    let count = rows_written.map_or(-1, u64::cast_signed);
                    return Ok(info.with_total_records(count).with_app_metadata(notice.unwrap_or_default()));
                }
                Outcome::Rows(rows) => {
                    let (schema, batches) = (rows.schema(), rows.try_collect::<Vec<_>>().await?);
                    (
                        schema.clone(),
                        batches.iter().map(RecordBatch::get_array_memory_size).sum(),
                        PendingRows::Ready(schema, batches),
                    )
                }
            },
        };
        let id = Uuid::new_v4();
        self.tickets.put(
            &session,
            id,
            Pending { rows, cancel: CancellationToken::new(), is_taken: Arc::default() },
            bytes,
        );
        let ticket = TicketStatementQuery { statement_handle: id.as_bytes().to_vec().into() }.as_any().encode_to_vec();
        let info = FlightInfo::new().try_with_schema(&plain_schema(&schema)).map_err(internal)?;
        Ok(info.with_endpoint(FlightEndpoint::new().with_ticket(Ticket::new(ticket))).with_ordered(true))
    }

    pub(super) async fn redeem(
        &self,
        caller: &Caller,
        handle: &[u8],
    ) -> Result<BoxStream<'static, Result<FlightData, Status>>> {
        let (mut session, Pending { rows, cancel, is_taken }) = self.tickets.get(&caller.session, id_of(handle))?;
        if is_taken.swap(true, Ordering::Relaxed) {
            bail!(NotFound("TICKET"), "This ticket has been fetched already.");
        }
        let redeemed = Redeemed(self.tickets.clone(), session.fork(), id_of(handle));
        let (schema, batches) = match rows {
            PendingRows::Ready(schema, batches) => (schema, stream::iter(batches).map(Ok).boxed()),
            PendingRows::Query(query, transaction) => {
                // Once it has ended, the query sees what it left.
                transaction
                    .and_then(|transaction| transaction.upgrade())
                    .into_iter()
                    .for_each(|open| session.join(open));
                match cancel.run_until_cancelled(session.sql(&query)).await.ok_or_else(cancelled)?? {
                    Outcome::Rows(rows) => (rows.schema(), rows.boxed()),
                    Outcome::Done(_) => bail!(InternalError, "A query gives rows."),
                }
            }
        };
        // A task of its own, so that a cancel reaches a query whose client is not reading.
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        tokio::spawn(async move {
            let pass_on = async {
                let mut batches = batches;
                while let Some(batch) = batches.next().await
                    && sender.send(batch).await.is_ok()
                {}
            };
            let is_cancelled = tokio::select! {
                () = pass_on => false,
                () = sender.closed() => false,
                () = cancel.cancelled() => true,
            };
            drop(redeemed);
            if is_cancelled {
                let _ = sender.send(Err(cancelled())).await;
            }
        });
        let batches = stream::poll_fn(move |task| receiver.poll_recv(task));
        Ok(encode(schema, batches.boxed()))
    }

    pub(super) fn cancel(&self, caller: &Caller, handle: &[u8]) -> Result<()> {
        self.tickets.get(&caller.session, id_of(handle)).map(|(_, pending)| pending.cancel.cancel())
    }

    /// Gives the rows written, or -1 if no statement counts any.
    pub(super) async fn update(&self, caller: &Caller, statements: Vec<String>) -> Result<i64> {
        // The rows of one call land together.
        if statements.len() > 1 && caller.transaction.is_none() {
            let mut session = caller.continued()?;
            session.begin()?;
            let within = Caller { transaction: session.detach(), ..caller.clone() };
            let count = Box::pin(self.update(&within, statements)).await?;
            within.transaction.into_iter().for_each(|transaction| session.join(transaction));
            return session.commit().await.map(|()| count);
        }
        let mut count = None;
        for statement in statements {
            match caller.run(&statement).await? {
                Outcome::Done(Done { rows_written: Some(rows), .. }) => *count.get_or_insert(0) += rows.cast_signed(),
                Outcome::Done(_) => {}
                Outcome::Rows(rows) => rows.try_for_each(|_| futures::future::ok(())).await?,
            }
        }
        Ok(count.unwrap_or(-1))
    }

    /// Empty for a statement that gives no rows.
    pub(super) async fn columns(&self, caller: &Caller, statement: &str) -> Result<SchemaRef> {
        let session = caller.continued()?;
        Ok(match session.impact(statement).await? {
            Impact::Reads | Impact::WritesAndReports => plain_schema(&*session.describe(statement).await?),
            _ => Schema::empty().into(),
        })
    }

    pub(super) async fn prepared_columns(&self, caller: &Caller, handle: &[u8]) -> Result<SchemaRef> {
        let (_, prepared) = self.prepared.get(&caller.session, id_of(handle))?;
        self.columns(&caller.for_prepared(&prepared)?, &prepared.template.bind_nulls()?).await
    }

    pub(super) async fn prepare(
        &self,
        caller: &Caller,
        statement: String,
    ) -> Result<ActionCreatePreparedStatementResult> {
        let (id, template) = (Uuid::new_v4(), Arc::new(Template::new(statement)?));
        let name =
            |index: usize| template.parameter_names().get(index).cloned().unwrap_or_else(|| format!("${}", index + 1));
        let parameters = (0..template.parameter_count()).map(|index| Field::new(name(index), DataType::Utf8, true));
        let parameter_schema = ipc_schema(&Schema::new(parameters.collect::<Vec<_>>()))?;
        let bytes = template.bytes();
        self.prepared.put(
            &caller.session,
            id,
            Prepared { template, transaction: caller.weak_transaction(), parameters: None },
            bytes,
        );
        // The columns are a hint. What is wrong with the statement shows when it runs.
        let columns = self.prepared_columns(caller, id.as_bytes()).await;
        let dataset_schema = columns.map_or(Ok(Bytes::new()), |columns| ipc_schema(&columns))?;
        Ok(ActionCreatePreparedStatementResult {
            prepared_statement_handle: id.as_bytes().to_vec().into(),
            dataset_schema,
            parameter_schema,
        })
    }

    pub(super) async fn bind(&self, caller: &Caller, handle: &[u8], messages: Vec<FlightData>) -> Result<()> {
        let (_, Prepared { template, transaction, .. }) = self.prepared.get(&caller.session, id_of(handle))?;
        if messages.iter().any(is_compressed) {
            bail!(UnsupportedStatement, "Send parameters without compression.");
        }
        let messages = stream::iter(messages.into_iter().filter(|message| !message.data_header.is_empty()).map(Ok));
        // Arrow's reader can panic on a damaged message.
        let batches = FlightRecordBatchStream::new_from_flight_data(messages).try_collect::<Vec<_>>();
        let Ok(Ok(mut batches)) = std::panic::AssertUnwindSafe(batches).catch_unwind().await else {
            return Err(invalid("The parameters are not valid Arrow data."));
        };
        batches.retain(|batch| batch.num_columns() > 0);
        // Values that have the parameters' names may come in any order.
        for batch in batches.iter_mut().filter(|batch| batch.num_columns() == template.parameter_names().len()) {
            let fields = batch.schema_ref().fields();
            let position = |name: &String| fields.iter().position(|field| field.name().eq_ignore_ascii_case(name));
            match template.parameter_names().iter().filter_map(position).collect::<Vec<_>>() {
                order if order.len() == fields.len() => *batch = batch.project(&order).map_err(invalid)?,
                order if order.is_empty() => {}
                _ => return Err(invalid("Only some values have the names of parameters. Name them all, or none.")),
            }
        }
        let values = batches
            .iter()
            .map(|batch| batch.num_rows().saturating_mul(batch.num_columns()))
            .fold(0, usize::saturating_add);
        let (mut sets, mut bytes) = (Vec::new(), 0);
        for (batch, row) in batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row))) {
            let set = batch.columns().iter().map(|column| Parameter::new(column, row)).collect::<Result<Vec<_>>>()?;
            bytes += set.iter().map(Parameter::bytes).sum::<usize>();
            if values > MAX_PARAMETER_VALUES || bytes > 8 * self.shared.request_bytes {
                bail!(
                    LimitExceeded,
                    "These are too many parameters. Load so many rows with `lakewarden import` or COPY INTO."
                );
            }
            sets.push(set);
        }
        let (parameters, bytes) = ((!batches.is_empty()).then(|| Arc::new(sets)), bytes + template.bytes());
        self.prepared.put(&caller.session, id_of(handle), Prepared { template, transaction, parameters }, bytes);
        Ok(())
    }

    pub(super) fn bound(&self, caller: &Caller, handle: &[u8]) -> Result<(Caller, Vec<String>)> {
        let (_, prepared) = self.prepared.get(&caller.session, id_of(handle))?;
        let statements = match &prepared.parameters {
            Some(sets) => prepared.template.bind_many(sets)?,
            None => vec![prepared.template.bind(&[])?],
        };
        Ok((caller.for_prepared(&prepared)?, statements))
    }

    pub(super) fn close(&self, caller: &Caller, handle: &[u8]) -> Result<()> {
        self.prepared.get(&caller.session, id_of(handle)).map(|_| self.prepared.remove(&caller.session, id_of(handle)))
    }
}
