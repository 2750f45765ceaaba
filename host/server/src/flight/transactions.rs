//! `BeginTransaction` and `EndTransaction`. A transaction belongs to the connection and the identity that began it.

use arrow_flight::sql::EndTransaction;
use bytes::Bytes;
use lakewarden_engine::TransactionControl;
use lakewarden_policies::{ErrorClass, Result, bail};
use uuid::Uuid;

use crate::client::locked;
use crate::http::Caller;

const MAX_TRANSACTIONS: usize = 100;

impl Caller {
    pub(super) fn begin_transaction(&self) -> Result<Bytes> {
        let (id, mut session, mut open) = (Uuid::new_v4(), self.session.fork(), locked(&self.client.transactions));
        if open.len() >= MAX_TRANSACTIONS {
            bail!(LimitExceeded, "One connection may have {MAX_TRANSACTIONS} open transactions. End some.");
        }
        session.begin()?;
        open.extend(session.detach().map(|transaction| (id, (session, transaction))));
        Ok(id.as_bytes().to_vec().into())
    }

    /// The same caller, in the transaction that a request names, if it names one.
    pub(super) fn within(&self, id: Option<&[u8]>) -> Result<Self> {
        let Some(id) = id.filter(|id| !id.is_empty()) else { return Ok(self.clone()) };
        let open = locked(&self.client.transactions);
        let found = Uuid::from_slice(id).ok().and_then(|id| open.get(&id));
        match found.filter(|(owner, _)| owner.has_identity_of(&self.session)) {
            Some((_, transaction)) => Ok(Self { transaction: Some(transaction.clone()), ..self.clone() }),
            None => {
                Err(ErrorClass::NotFound("TRANSACTION")
                    .error("This transaction has ended, or is not this connection's."))
            }
        }
    }

    pub(super) async fn end_transaction(&self, id: &[u8], how: EndTransaction) -> Result<()> {
        let (Some(transaction), false) = (self.within(Some(id))?.transaction, how == EndTransaction::Unspecified)
        else {
            bail!(InvalidArgument, "Name the transaction, and say whether to commit it or roll it back.")
        };
        locked(&self.client.transactions).retain(|known, _| known.as_bytes() != id);
        let mut session = self.session.fork();
        session.join(transaction);
        if how == EndTransaction::Commit {
            session.commit().await
        } else {
            session.control(TransactionControl::Rollback).await
        }
    }
}
