//! The decision core: who may do what, and which rows and values they see.
//!
//! ```text
//! Facts ──► slice of grants and attachments ──► Cedar ──► Decision
//! (a metastore snapshot, or memory)                       allow or deny, reasons,
//!                                                         row filters, masks
//! ```
//!
//! The crate touches no file, clock or query engine, so it also builds for WebAssembly.
//!
//! ```
//! use std::sync::Arc;
//! use lakewarden_policies::*;
//!
//! let mut facts = MemoryFacts::default();
//! let ann = facts.add_principal("ann", PrincipalKind::User)?;
//! let catalog = facts.add_object(METASTORE, "sales", Details::catalog(), ADMINS)?;
//! facts.add_grant(catalog, ann, Grant::allow(Privilege::UseCatalog));
//!
//! let sales = Securable::load(&facts, catalog)?;
//! let decider = Decider::new(Arc::new(facts), &Name::new("Ann")?, &Name::new("default")?)?;
//! assert!(decider.decide(Privilege::UseCatalog, &sales)?.is_allowed());
//! assert!(!decider.decide(Privilege::CreateSchema, &sales)?.is_allowed());
//! # Ok::<(), Error>(())
//! ```

mod cedar;
mod decider;
mod decision;
mod error;
mod facts;
mod identities;
mod inheritance;
mod kind;
mod memo;
mod memory;
mod name;
mod near_tags;
mod object;

mod principal;
mod privilege;
mod reach;
mod restrictions;
mod rule;
mod security_context;
mod sharing;
pub mod sql;
mod stock_masks;
mod storage;
mod tag_policy;
pub mod translate;
mod until;

pub use cedar::{AttributeTypes, Flaw, cedar_policies, cedar_schema};
pub use decider::Decider;
pub use decision::{Decision, Missing, Reason, Verdict};
pub use error::{Error, ErrorClass, Position, Result, SyntaxError};
pub use facts::{Facts, Securable, policy_functions};
pub use identities::Identities;
pub use inheritance::{Audience, HidesNothing, TablePolicy};
pub use kind::Kind;
pub use memory::MemoryFacts;
pub use name::{FullName, Name};
pub use near_tags::TestedValues;
pub use object::*;
pub use principal::*;
pub use privilege::{Effect, Grant, Privilege};
pub use restrictions::{Binding, Mask, Restriction, Restrictions, Scope};
pub use rule::{Named, Rule};
pub use security_context::{Reach, ReadGrant, SecurityContext, Sources};
pub use sharing::{PartitionTest, PartitionValue, Provider, Recipient, Share, SharedItem, SharedTables};
pub use stock_masks::StockMask;
pub use storage::{ExternalLocation, Key, SECRET_OPTIONS, StorageCredential, Table};
pub use tag_policy::{ColumnMatch, TagCondition, TagPolicy};
pub use until::Until;
