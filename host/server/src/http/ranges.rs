//! Answers with a file, or with the part of it that was asked for.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::{ACCEPT_RANGES, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE};
use axum::response::{IntoResponse, Response};
use lakewarden_engine::sharing::SharedBytes;

pub(super) fn file_response(file: SharedBytes) -> Response {
    let (size, kind) = (file.size, [(CONTENT_TYPE, "application/octet-stream"), (ACCEPT_RANGES, "bytes")]);
    match file.range {
        None => (kind, [(CONTENT_LENGTH, size.to_string())], Body::from_stream(file.body)).into_response(),
        Some(range) if range.is_empty() => {
            (StatusCode::RANGE_NOT_SATISFIABLE, [(CONTENT_RANGE, format!("bytes */{size}"))]).into_response()
        }
        Some(range) => {
            let part = [
                (CONTENT_LENGTH, (range.end - range.start).to_string()),
                (CONTENT_RANGE, format!("bytes {}-{}/{size}", range.start, range.end - 1)),
            ];
            (StatusCode::PARTIAL_CONTENT, kind, part, Body::from_stream(file.body)).into_response()
        }
    }
}
