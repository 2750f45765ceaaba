//! Delta Sharing: the statements of both sides, and the answers to recipients.

mod catalogs;
mod governed;
mod listings;
mod offers;
mod providers;
mod recipients;
mod shares;

use lakewarden_policies::*;

use super::{Reply, Run};
use crate::Done;
use crate::statement::{Create, Sharing, SharingShow};
pub(super) use recipients::LINK_REPORT;

fn skipped(create: &Create) -> Done {
    Done::notice(format!("Skipped. The {} {} exists already.", create.target.kind, create.target.name))
}

impl Run {
    /// Creating needs a privilege on the metastore, which `place` checks. No `match` here has a catch-all arm.
    pub(super) async fn sharing(&self, statement: Sharing) -> Result<Reply> {
        let managed = |target| self.authorized(target, Privilege::Manage);
        Ok(Reply::Done(match statement {
            Sharing::CreateRecipient { create, recipient, seconds } => {
                return self.create_recipient(&create, recipient, seconds);
            }
            Sharing::RotateToken { ref recipient, grace, seconds } => {
                return self.new_link(&*managed(recipient)?, grace, seconds);
            }
            Sharing::AlterRecipient(ref recipient, ref change) => self.alter_recipient(&managed(recipient)?, change)?,
            Sharing::AlterShare(ref share, ref change) => self.alter_share(&managed(share)?, change)?,
            Sharing::Grant { ref share, ref recipients, gives } => {
                self.grant_share(&managed(share)?, recipients, gives)?
            }
            Sharing::CreateProvider(create, source) => match self.place(&create)? {
                Some(place) => {
                    self.put_provider(self.draft(&place, &create, || self.store().new_object_id())?, &source).await?
                }
                None => skipped(&create),
            },
            Sharing::AlterProvider(ref provider, ref source) => {
                self.put_provider(managed(provider)?.object().clone(), source).await?
            }
            Sharing::CreateCatalog { create, provider, share } => {
                self.take_share(&create, &self.usable_provider(&provider)?, share).await?
            }
            Sharing::RefreshCatalog(ref catalog) => self.refresh_catalog(&managed(catalog)?).await?,
        }))
    }

    pub(super) async fn show_sharing(&self, show: SharingShow) -> Result<Reply> {
        match show {
            SharingShow::Contents(share) => self.show_items(&self.authorized(&share, Privilege::Manage)?),
            SharingShow::GrantsTo(recipient) => self.show_grants_to(&self.authorized(&recipient, Privilege::Manage)?),
            SharingShow::SharesIn(provider) => self.show_shares_in(&self.usable_provider(&provider)?).await,
        }
    }

    /// `None` if it has been dropped.
    pub(super) fn load_if_there(&self, id: ObjectId) -> Result<Option<Securable>> {
        self.store().holds_object(id)?.then(|| self.load(id)).transpose()
    }

    fn put_details(&self, object: &Securable, details: Details) -> Result<Done> {
        let mut changed = object.object().clone();
        changed.details = details;
        self.refuse_undoing_files(object, &changed)?;
        self.store().put_object(&changed).map(|()| Done::default())
    }
}
