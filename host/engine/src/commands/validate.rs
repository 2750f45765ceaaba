//! `VALIDATE`, which tries what a credential may do in a folder.

use lakewarden_catalog::{Authorized, right};
use lakewarden_policies::*;
use lakewarden_query::{claims_around, refuse_claims, require_writable, store_at, store_with, usable_credential};
use lakewarden_sql::Target;
use lakewarden_storage::{Folder, ScopedStore, probe};

use crate::context::StatementContext;
use crate::reply::{Listing, Reply};

pub(crate) const VALIDATE_COLUMNS: [&str; 3] = ["operation", "result", "message"];

pub(crate) async fn validate_location(
    context: &StatementContext,
    location: &Authorized<right::Manage>,
) -> Result<Reply> {
    let Details::ExternalLocation(details) = &location.details else {
        bail!(InternalError, "The {location} has no URL.")
    };
    report_on(context, store_at(context.stores(), Folder::stored(&details.url)?)?, details.read_only).await
}

pub(crate) async fn validate_credential(
    context: &StatementContext,
    credential: &Target,
    url: &str,
    read_only: bool,
) -> Result<Reply> {
    let folder = Folder::parse(url)?;
    let object = usable_credential(context.stores(), credential, &folder)?;
    if let Some(location) = context.store().location_of(&folder.url)? {
        // Whether a folder holds a file would tell which partitions a table has.
        context.caller().require(Privilege::Manage, &location)?;
        let mut around = claims_around(context.store(), &folder)?;
        around.retain(|claim| folder.url.starts_with(&claim.folder.url));
        refuse_claims(context.caller(), &folder, &around)?;
    }
    let read_only = read_only || require_writable(context.stores(), &folder).is_err();
    report_on(context, store_with(context.stores(), Some(object.id), folder)?, read_only).await
}

async fn report_on(context: &StatementContext, store: ScopedStore, read_only: bool) -> Result<Reply> {
    context.audit()?;
    let mut listing = Listing::new(&VALIDATE_COLUMNS);
    for (operation, outcome) in probe(&store, !read_only).await {
        match outcome {
            Some(Ok(())) => listing.add([&operation, &"PASS", &""]),
            Some(Err(error)) => listing.add([&operation, &"FAIL", &error.message]),
            None => listing.add([&operation, &"SKIP", &""]),
        }
    }
    listing.reply()
}
