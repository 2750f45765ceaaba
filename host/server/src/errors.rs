//! Each class of error, in the terms of each protocol.

use axum::http::StatusCode;
use lakewarden_policies::{Error, ErrorClass};
use tonic::{Code, Status};

/// gRPC sends a message in a header, and clients refuse long ones.
const MAX_STATUS_CHARS: usize = 1_000;

pub(crate) struct Codes {
    pub(crate) http: StatusCode,
    pub(crate) grpc: Code,
    pub(crate) sql_state: &'static str,
}

pub(crate) fn codes(class: ErrorClass) -> Codes {
    use ErrorClass::*;
    let invalid = |sql_state| (StatusCode::BAD_REQUEST, Code::InvalidArgument, sql_state);
    let (http, grpc, sql_state) = match class {
        Unauthenticated => (StatusCode::UNAUTHORIZED, Code::Unauthenticated, "28P01"),
        PermissionDenied | PolicyRestrictsOperation => (StatusCode::FORBIDDEN, Code::PermissionDenied, "42501"),
        NotFound(kind) => (
            StatusCode::NOT_FOUND,
            Code::NotFound,
            match kind {
                "TABLE_OR_VIEW" => "42P01",
                "COLUMN" => "42703",
                "FUNCTION" => "42883",
                "SCHEMA" => "3F000",
                "CATALOG" => "3D000",
                "PREPARED_STATEMENT" => "26000",
                "PORTAL" => "34000",
                "SAVEPOINT" => "3B001",
                _ => "42704",
            },
        ),
        AlreadyExists(kind) => (
            StatusCode::CONFLICT,
            Code::AlreadyExists,
            match kind {
                "TABLE_OR_VIEW" => "42P07",
                "COLUMN" => "42701",
                "FUNCTION" => "42723",
                "SCHEMA" => "42P06",
                "CATALOG" => "42P04",
                "PREPARED_STATEMENT" => "42P05",
                _ => "42710",
            },
        ),
        DependentObjects => (StatusCode::CONFLICT, Code::FailedPrecondition, "2BP01"),
        ManagedByFiles | PolicyConflict | InvalidPolicy => (StatusCode::CONFLICT, Code::FailedPrecondition, "55000"),
        ConcurrentWrite => (StatusCode::CONFLICT, Code::Aborted, "40001"),
        ParseSyntaxError => invalid("42601"),
        InvalidPrivilege => invalid("0LP01"),
        ConstraintViolation => invalid("23514"),
        InvalidQuery => invalid("42000"),
        InvalidArgument | LocationOverlap => invalid("22023"),
        ExecutionError | InvalidFile => invalid("22000"),
        PolicyFailed | WasmError => invalid("38000"),
        UnsupportedStatement => (StatusCode::BAD_REQUEST, Code::Unimplemented, "0A000"),
        LimitExceeded => (StatusCode::PAYLOAD_TOO_LARGE, Code::ResourceExhausted, "54000"),
        // Not 408, after which a browser sends the request again.
        Cancelled => (StatusCode::GATEWAY_TIMEOUT, Code::Cancelled, "57014"),
        SharingError => (StatusCode::BAD_GATEWAY, Code::Unavailable, "HV000"),
        IoError | DeltaError | MetastoreError => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal, "58030"),
        _ => (StatusCode::INTERNAL_SERVER_ERROR, Code::Internal, "XX000"),
    };
    Codes { http, grpc, sql_state }
}

pub(crate) fn status(error: Error) -> Status {
    // Arrow's clients take CANCELLED for their own user's wish.
    let is_late = error.class == ErrorClass::Cancelled && error != cancelled();
    Status::new(
        if is_late { Code::DeadlineExceeded } else { codes(error.class).grpc },
        error.to_string().chars().take(MAX_STATUS_CHARS).collect::<String>(),
    )
}

pub(crate) fn invalid(message: impl std::fmt::Display) -> Error {
    ErrorClass::InvalidArgument.error(message)
}

pub(crate) fn internal(message: impl std::fmt::Display) -> Error {
    ErrorClass::InternalError.error(message)
}

pub(crate) fn cancelled() -> Error {
    ErrorClass::Cancelled.error("The statement was cancelled.")
}

/// Runs work that would hold up other connections.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work)
        .await
        .map_err(|_| internal("The request stopped on a fault. Please report it."))?
}
