//! Table sources outside the home's own storage. Today that is the client for Delta Sharing.
//!
//! Each connector implements `lakewarden_storage::TableSource`, and has only the abilities that its source has.

mod sharing;

pub use sharing::client::{Connections, ProviderCredential, SharingClient};
pub use sharing::identity::SharingIdentity;
pub use sharing::replies::{File, ListedTable, Vector};
pub use sharing::source::SharingSource;
