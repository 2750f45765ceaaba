use std::fmt;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Every failure in Lakewarden. It prints as `[CLASS] message`.
#[derive(Clone, Debug, thiserror::Error)]
#[error("[{class}] {message}")]
pub struct Error {
    pub class: ErrorClass,
    pub message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// Errors are equal if they say the same.
impl PartialEq for Error {
    fn eq(&self, other: &Self) -> bool {
        (self.class, &self.message) == (other.class, &other.message)
    }
}

impl Eq for Error {}

impl Error {
    pub fn cancelled() -> Self {
        ErrorClass::Cancelled.error("The statement was cancelled.")
    }

    /// For a task that has panicked.
    pub fn crashed() -> Self {
        ErrorClass::InternalError
            .error("The statement stopped on a fault in Lakewarden or a library. Please report it.")
    }

    /// Keeps the cause as data. It must hold no secret and no row, since it can reach a log.
    #[must_use]
    pub fn caused_by(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Arc::new(source)), ..self }
    }

    /// Its cause, if that has this type.
    pub fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        self.source.as_deref()?.downcast_ref()
    }

    /// Where the statement stopped making sense, or has what is refused.
    pub fn position(&self) -> Option<Position> {
        self.cause::<Position>().copied().or_else(|| self.cause::<SyntaxError>()?.position)
    }
}

/// A place in a statement's text. Both numbers count from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("at line {line}, column {column}")]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// The parts of a `PARSE_SYNTAX_ERROR`.
#[derive(Clone, Debug, thiserror::Error)]
pub struct SyntaxError {
    /// Such as `Expected a name`.
    pub problem: String,
    /// The token that stood there instead. It can be a mistyped secret.
    pub found: Option<String>,
    pub position: Option<Position>,
}

impl fmt::Display for SyntaxError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem)?;
        self.found.iter().try_for_each(|found| write!(f, ", found: {found}"))?;
        self.position.iter().try_for_each(|Position { line, column }| write!(f, " at Line: {line}, Column: {column}"))
    }
}

impl From<SyntaxError> for Error {
    fn from(error: SyntaxError) -> Self {
        ErrorClass::ParseSyntaxError.error(&error).caused_by(error)
    }
}

/// The stable part of an error, for programs to match on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ErrorClass {
    PermissionDenied,
    /// Holds the kind of thing, such as `TABLE_OR_VIEW`.
    NotFound(&'static str),
    /// Holds the kind of thing, such as `SCHEMA`.
    AlreadyExists(&'static str),
    InvalidPrivilege,
    InvalidPolicy,
    PolicyConflict,
    PolicyRestrictsOperation,
    PolicyFailed,
    DependentObjects,
    ManagedByFiles,
    ParseSyntaxError,
    LocationOverlap,
    ConstraintViolation,
    UnsupportedStatement,
    LimitExceeded,
    InvalidArgument,
    InvalidQuery,
    ExecutionError,
    WasmError,
    DeltaError,
    MetastoreError,
    IoError,
    Cancelled,
    InternalError,
    /// Other writers kept changing what the statement had read. It changed nothing.
    ConcurrentWrite,
    /// A file that is being read has a bad row, or can be read in more than one way.
    InvalidFile,
    /// A token is missing, wrong, expired or revoked, or its principal is deactivated.
    Unauthenticated,
    /// The audit log cannot be written, or fails its verification.
    AuditError,
    /// A provider of shares cannot be reached, refuses, or sends what cannot be read.
    SharingError,
}

impl ErrorClass {
    pub fn error(self, message: impl fmt::Display) -> Error {
        Error { class: self, message: message.to_string(), source: None }
    }
}

impl fmt::Display for ErrorClass {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NotFound(kind) => return write!(f, "{kind}_NOT_FOUND"),
            Self::AlreadyExists(kind) => return write!(f, "{kind}_ALREADY_EXISTS"),
            Self::PermissionDenied => "PERMISSION_DENIED",
            Self::InvalidPrivilege => "INVALID_PRIVILEGE",
            Self::InvalidPolicy => "INVALID_POLICY",
            Self::PolicyConflict => "POLICY_CONFLICT",
            Self::PolicyRestrictsOperation => "POLICY_RESTRICTS_OPERATION",
            Self::PolicyFailed => "POLICY_FAILED",
            Self::DependentObjects => "DEPENDENT_OBJECTS",
            Self::ManagedByFiles => "MANAGED_BY_FILES",
            Self::ParseSyntaxError => "PARSE_SYNTAX_ERROR",
            Self::LocationOverlap => "LOCATION_OVERLAP",
            Self::ConstraintViolation => "CONSTRAINT_VIOLATION",
            Self::UnsupportedStatement => "UNSUPPORTED_STATEMENT",
            Self::LimitExceeded => "LIMIT_EXCEEDED",
            Self::InvalidArgument => "INVALID_ARGUMENT",
            Self::InvalidQuery => "INVALID_QUERY",
            Self::ExecutionError => "EXECUTION_ERROR",
            Self::WasmError => "WASM_ERROR",
            Self::DeltaError => "DELTA_ERROR",
            Self::MetastoreError => "METASTORE_ERROR",
            Self::IoError => "IO_ERROR",
            Self::Cancelled => "CANCELLED",
            Self::InternalError => "INTERNAL_ERROR",
            Self::ConcurrentWrite => "CONCURRENT_WRITE",
            Self::InvalidFile => "INVALID_FILE",
            Self::Unauthenticated => "UNAUTHENTICATED",
            Self::AuditError => "AUDIT_ERROR",
            Self::SharingError => "SHARING_ERROR",
        })
    }
}

/// Returns early with an [`Error`] of the named class and a formatted message.
#[macro_export]
macro_rules! bail {
    ($class:ident $(($kind:expr))?, $($message:tt)+) => {
        return Err($crate::ErrorClass::$class $(($kind))?.error(format_args!($($message)+)).into())
    };
}
