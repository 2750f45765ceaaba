//! Who is calling, what their names mean, what they may see and do, and the changes that touch only the catalog.
//!
//! ```text
//! Settings + Transaction ─► Caller ─► Authorized<Right> ─► a command, such as change_grants
//!                              └────► Reached ─► ReadGrant, for a name in a query
//! ```
//!
//! Nothing here can open a table, and the crate needs no DataFusion.

mod accounts;
mod alter;
mod authorized;
mod caller;
mod classes;
mod credentials;
mod dependents;
mod descriptions;
mod done;
mod drop;
mod dropped;
mod former_names;
mod found_columns;
mod governed_tags;
mod grants;
mod in_force;
mod keys;
mod managed;
mod moves;
mod placement;
mod principals;
mod readers;
mod renaming;
mod requests;
mod required;
mod resolve;
pub mod right;
mod settings;
mod shares;
mod tags;
mod take_over;
mod temporary;
mod visibility;

pub use accounts::{
    Account, AccountKind, changes, create_account, drop_account, edit_account, find_account, list_accounts,
};
pub use alter::{admit_members, bind_workspace, new_name, new_owner};
pub use authorized::{Authorized, Reached};
pub use caller::Caller;
pub use classes::class_of;
pub use credentials::{RecipientCredential, UserCredential, not_a_recipient, not_signed_in, sharing_is_on};
pub use dependents::{carry_over, policies_using, require_name_unused};
pub use descriptions::{credential_name, inspectable_principal, shown_body, table_type};
pub use done::Done;
pub use drop::drop_object;
pub use dropped::{as_it_was, dropped_as_seen_by, mend_policies};
pub use former_names::{former_holders, former_masks, masks_of_new_columns};
pub use found_columns::with_found_columns;
pub use governed_tags::{change_governed_tag, list_governed_tags};
pub use grants::{action_of, change_grants, grants_to};
pub use in_force::{forget_dropped_functions, policies_in_force, rule_may_reach, superseded_of};
pub use keys::{free_name, is_named, key_as_sql, keys_of, referenced_key};
pub use managed::{refuse_undoing_files, require_unmanaged};
pub use moves::{records_following, renames_between, require_policies_to_follow};
pub use placement::{Place, draft_record, place_of, require_distinct, require_owner, require_unreserved};
pub use principals::{change_principal, reassign_owned};
pub use readers::require_order_unused;
pub use renaming::require_no_name_as_text;
pub use requests::{REQUEST_COLUMNS, answer_request, list_requests, request_access, requests_changed_after};
pub use required::{authorize_change, authorize_maintenance, authorize_schema_change};
pub use resolve::complete;
pub use settings::Settings;
pub use shares::{alter_recipient, alter_share, grant_share, shares_of};
pub use tags::{first_misfit, readers_of_tag, require_no_near_misses, set_tags};
pub use take_over::take_over;

pub use temporary::{SessionObjects, Temporary, Variable};
