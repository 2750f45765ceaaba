//! Governed SQL for the clients that people already use.
//!
//! ```text
//! Flight SQL ─┐
//! PostgreSQL ─┼─► a token ─► a `Session` of the engine
//! HTTP ───────┘
//! ```
//!
//! No protocol decides anything, or sees a raw table: each turns its requests into calls on the caller's session.

mod audit;
mod client;
mod config;
mod delivery;
mod errors;
mod flight;
mod handles;
mod health;
mod http;
mod listen;
mod metrics;
mod oidc;
mod plain;
mod postgres;
mod server;
mod webhook;

pub use config::{Config, parse_size};
pub use server::Server;
