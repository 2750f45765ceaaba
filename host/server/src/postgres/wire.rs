//! Messages on a socket, within limits of size and time.

use std::time::Duration;

use bytes::BytesMut;
use lakewarden_policies::{Error, ErrorClass};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{
    DecodeContext, PgWireBackendMessage as Backend, PgWireFrontendMessage as Frontend, ProtocolVersion,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;

use crate::errors::codes;
use crate::listen::{STALL_TIME, Socket};

/// Before a client has signed in. An identity provider's token fits.
const STRANGER_BYTES: usize = 10_000;
const CHUNK_BYTES: usize = 64 << 10;
/// After it, a client that has vanished gives up its permit.
const IDLE_TIME: Duration = Duration::from_secs(12 * 3_600);

/// JDBC prepares again when this comes from the routine that PostgreSQL names.
pub(super) const CHANGED_COLUMNS: &str = "cached plan must not change result type";

pub(super) enum Fault {
    /// The statement fails, and the connection goes on.
    Statement(&'static str, String),
    Fatal(&'static str, String),
    Closed,
}

pub(super) type Outcome<T> = Result<T, Fault>;

impl Fault {
    pub(super) fn protocol(message: impl std::fmt::Display) -> Self {
        Self::Fatal("08P01", message.to_string())
    }

    pub(super) fn fatal(self) -> Self {
        if let Self::Statement(state, message) = self { Self::Fatal(state, message) } else { self }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let fault = Self::Statement(codes(error.class).sql_state, error.to_string());
        if error.class == ErrorClass::Unauthenticated { fault.fatal() } else { fault }
    }
}

impl From<std::io::Error> for Fault {
    fn from(_: std::io::Error) -> Self {
        Self::Closed
    }
}

pub(super) fn split(socket: Box<dyn Socket>) -> (Input, Output) {
    let (reader, writer) = tokio::io::split(socket);
    let output = Output { writer, buffer: BytesMut::new(), patience: STALL_TIME };
    (Input { reader, buffer: BytesMut::new(), limit: STRANGER_BYTES, has_started: false }, output)
}

pub(super) struct Input {
    reader: ReadHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    pub(super) limit: usize,
    /// The first message has no byte for its type.
    has_started: bool,
}

impl Input {
    /// What was read while it was not yet known whether TLS would follow.
    pub(super) fn unread(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    fn frame(&mut self) -> Outcome<Option<BytesMut>> {
        let offset = usize::from(self.has_started);
        let Some(length) = self.buffer.get(offset..).and_then(<[u8]>::first_chunk) else { return Ok(None) };
        match u32::from_be_bytes(*length) as usize {
            ..4 => Err(Fault::protocol("A message's length is wrong.")),
            length if length > self.limit => {
                Err(Fault::Fatal("54000", format!("[LIMIT_EXCEEDED] A message may have at most {} bytes.", self.limit)))
            }
            length => Ok((self.buffer.len() >= offset + length).then(|| self.buffer.split_to(offset + length))),
        }
    }

    async fn read_more(&mut self) -> Outcome<()> {
        self.buffer.reserve(1_024);
        if self.reader.read_buf(&mut self.buffer).await? == 0 { Err(Fault::Closed) } else { Ok(()) }
    }

    pub(super) async fn next(&mut self) -> Outcome<Frontend> {
        loop {
            if let Some(mut frame) = self.frame()? {
                let mut context = DecodeContext::new(ProtocolVersion::PROTOCOL3_0);
                context.awaiting_frontend_ssl = false;
                context.awaiting_frontend_startup = !std::mem::replace(&mut self.has_started, true);
                // The library would read wrong bytes as U+FFFD, and so change the user's text.
                let text = frame.get(5..).filter(|_| matches!(frame.first(), Some(b'Q' | b'P'))).unwrap_or_default();
                if text.split(|byte| *byte == 0).take(2).any(|text| std::str::from_utf8(text).is_err()) {
                    return Err(Fault::Fatal("22021", "The statement is not UTF-8.".to_owned()));
                }
                if frame.first() == Some(&b'Q')
                    && text.iter().position(|byte| *byte == 0).map(|end| end + 1) != Some(text.len())
                {
                    return Err(Fault::protocol("A query ends at its first NUL."));
                }
                // It panics on a message that is shorter than its own counts say.
                return match std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    Frontend::decode(&mut frame, &context)
                })) {
                    Ok(Ok(Some(message))) => Ok(message),
                    _ => Err(Fault::protocol("This is no message of the PostgreSQL protocol, version 3.")),
                };
            }
            let patience = if self.buffer.is_empty() { IDLE_TIME } else { STALL_TIME };
            timeout(patience, self.read_more())
                .await
                .map_err(|_| Fault::Fatal("57P05", "The client was silent for too long.".to_owned()))??;
        }
    }

    /// Ready once the client has left. What it sends meanwhile is kept for later.
    pub(super) async fn closed(&mut self) {
        while self.buffer.len() <= self.limit {
            if self.read_more().await.is_err() {
                return;
            }
        }
        std::future::pending().await
    }
}

/// It holds only whole messages, so whatever uses it can be cancelled at any time.
pub(super) struct Output {
    writer: WriteHalf<Box<dyn Socket>>,
    buffer: BytesMut,
    pub(super) patience: Duration,
}

fn report(severity: &str, state: &str, message: &str) -> Vec<(u8, String)> {
    [(b'S', severity), (b'V', severity), (b'C', state), (b'M', &message.replace('\0', "\\0"))]
        .map(|(key, text)| (key, text.to_owned()))
        .into()
}

impl Output {
    pub(super) fn put(&mut self, message: Backend) -> Outcome<()> {
        let before = self.buffer.len();
        message.encode(&mut self.buffer).map_err(|error| {
            self.buffer.truncate(before);
            ErrorClass::LimitExceeded.error(error).into()
        })
    }

    pub(super) fn notice(&mut self, message: &str) -> Outcome<()> {
        self.put(Backend::NoticeResponse(NoticeResponse::new(report("NOTICE", "00000", message))))
    }

    pub(super) fn error(&mut self, severity: &str, state: &str, message: &str) -> Outcome<()> {
        let mut fields = report(severity, state, message);
        fields.extend((message == CHANGED_COLUMNS).then(|| (b'R', "RevalidateCachedQuery".to_owned())));
        self.put(Backend::ErrorResponse(ErrorResponse::new(fields)))
    }

    /// A slow reader waits here, and so holds back its own query.
    pub(super) async fn flush_if_full(&mut self) -> Outcome<()> {
        if self.buffer.len() < CHUNK_BYTES { Ok(()) } else { self.flush().await }
    }

    pub(super) async fn flush(&mut self) -> Outcome<()> {
        let write = async { self.writer.write_all_buf(&mut self.buffer).await.and(self.writer.flush().await) };
        Ok(timeout(self.patience, write).await.map_err(|_| Fault::Closed)??)
    }

    pub(super) async fn close(mut self, fault: Fault) {
        self.patience = Duration::from_secs(1);
        if let Fault::Fatal(state, message) = fault.fatal() {
            // The connection ends either way.
            let _ = async { self.error("FATAL", state, &message).and(self.flush().await) }.await;
        }
        let _ = timeout(self.patience, self.writer.shutdown()).await;
    }
}
