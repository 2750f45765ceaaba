//! Lists what a share holds, and who gets it.

use lakewarden_catalog::{Authorized, Caller, right, shares_of};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use lakewarden_sql::Target;

use crate::reply::{Listing, Reply};

pub(crate) fn show_items(caller: &Caller, share: &Authorized<right::Manage>) -> Result<Reply> {
    let mut listing = Listing::new(&["name", "type", "shared_object", "partitions", "history", "comment"]);
    let mut items: Vec<_> = share.share().into_iter().flat_map(|share| &share.items).collect();
    items.sort_by_key(|item| &item.alias);
    for item in items {
        let Some(object) = caller.store().load_if_there(item.object)? else { continue };
        let name = if caller.is_visible(&object)? { object.full_name().to_string() } else { String::new() };
        let comment = item.comment.as_deref().unwrap_or_default();
        listing.add([
            &item.alias.plain(),
            &object.kind().keyword(),
            &name,
            &item.partitions_as_sql(),
            &item.history,
            &comment,
        ]);
    }
    listing.reply()
}

pub(crate) fn show_share_grants(caller: &Caller, share: &Target) -> Result<Reply> {
    let (share, mut listing) = (caller.authorize::<right::Manage>(share)?, Listing::new(&["recipient", "privilege"]));
    for id in share.share().into_iter().flat_map(|share| &share.recipients) {
        caller
            .store()
            .load_if_there(*id)?
            .iter()
            .for_each(|recipient| listing.add([&recipient.name.as_str(), &Privilege::Select]));
    }
    listing.reply()
}

pub(crate) fn show_grants_to(store: &Transaction, recipient: &Authorized<right::Manage>) -> Result<Reply> {
    let mut listing = Listing::new(&["share", "privilege"]);
    shares_of(store, recipient.id)?.iter().for_each(|share| listing.add([&share.name.as_str(), &Privilege::Select]));
    listing.reply()
}
