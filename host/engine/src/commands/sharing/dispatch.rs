//! From each statement about sharing to the privilege that it needs.

use lakewarden_catalog::{Done, alter_recipient, alter_share, draft_record, grant_share, place_of, right};
use lakewarden_policies::*;
use lakewarden_sql::{Sharing, SharingShow};

use crate::commands::sharing::catalogs::{refresh_catalog, take_share};
use crate::commands::sharing::providers::{put_provider, show_shares_in, usable_provider};
use crate::commands::sharing::recipients::{create_recipient, new_link};
use crate::commands::sharing::shares::{show_grants_to, show_items};
use crate::context::StatementContext;
use crate::reply::Reply;

/// Creating needs a privilege on the metastore, which `place` checks. No `match` here has a catch-all arm.
pub(crate) async fn run_sharing(context: &StatementContext, statement: Sharing) -> Result<Reply> {
    let caller = context.caller();
    let managed = |target| caller.authorize::<right::Manage>(target);
    Ok(Reply::Done(match statement {
        Sharing::CreateRecipient { create, recipient, seconds } => {
            return create_recipient(context, &create, recipient, seconds);
        }
        Sharing::RotateToken { ref recipient, grace, seconds } => {
            return new_link(context, managed(recipient)?.object(), grace, seconds);
        }
        Sharing::AlterRecipient(ref recipient, ref change) => {
            alter_recipient(context.store(), &managed(recipient)?, change)?
        }
        Sharing::AlterShare(ref share, ref change) => alter_share(caller, &managed(share)?, change)?,
        Sharing::Grant { ref share, ref recipients, gives } => {
            grant_share(caller, &managed(share)?, recipients, gives)?
        }
        Sharing::CreateProvider(create, source) => match place_of(caller, &create)? {
            Some(place) => {
                put_provider(
                    context.stores(),
                    draft_record(caller, &place, &create, || context.store().new_object_id())?,
                    &source,
                )
                .await?
            }
            None => Done::skipped(&create),
        },
        Sharing::AlterProvider(ref provider, ref source) => {
            put_provider(context.stores(), managed(provider)?.object().clone(), source).await?
        }
        Sharing::CreateCatalog { create, provider, share } => {
            take_share(context, &create, &usable_provider(caller, &provider)?, share).await?
        }
        Sharing::RefreshCatalog(ref catalog) => refresh_catalog(context, &managed(catalog)?).await?,
    }))
}

pub(crate) async fn show_sharing(context: &StatementContext, show: SharingShow) -> Result<Reply> {
    let caller = context.caller();
    match show {
        SharingShow::Contents(share) => show_items(caller, &caller.authorize(&share)?),
        SharingShow::GrantsTo(recipient) => show_grants_to(context.store(), &caller.authorize(&recipient)?),
        SharingShow::SharesIn(provider) => show_shares_in(context, &usable_provider(caller, &provider)?).await,
    }
}
