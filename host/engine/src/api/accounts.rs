//! Users and groups as an identity provider keeps them. All of it is for members of `admins`.

use lakewarden_catalog::{
    Account, AccountKind, create_account, drop_account, edit_account, find_account, list_accounts,
};
use lakewarden_policies::Result;

use crate::session::Session;

impl Session {
    /// In order of id. With a name, at most one.
    pub async fn accounts(&self, kind: AccountKind, named: Option<String>) -> Result<Vec<Account>> {
        self.call("listAccounts", format!("-- list accounts {kind:?}"), false, move |context| async move {
            list_accounts(context.caller(), kind, named)
        })
        .await
    }

    pub async fn account(&self, kind: AccountKind, id: i64) -> Result<Account> {
        self.call("getAccount", format!("-- get account {id}"), false, move |context| async move {
            find_account(context.caller(), kind, id)
        })
        .await
    }

    /// Creates it, and applies `edit` in the same transaction.
    pub async fn create_account(
        &self,
        kind: AccountKind,
        name: String,
        edit: impl FnOnce(&mut Account) -> Result<()> + Send + 'static,
    ) -> Result<Account> {
        self.call("createAccount", format!("-- create account {name:?}"), true, move |context| async move {
            edit_account(context.caller(), kind, create_account(context.caller(), kind, &name)?, edit)
        })
        .await
    }

    /// The whole edit lands, or none of it.
    pub async fn edit_account(
        &self,
        kind: AccountKind,
        id: i64,
        edit: impl FnOnce(&mut Account) -> Result<()> + Send + 'static,
    ) -> Result<Account> {
        self.call("editAccount", format!("-- edit account {id}"), true, move |context| async move {
            edit_account(context.caller(), kind, id, edit)
        })
        .await
    }

    pub async fn drop_account(&self, kind: AccountKind, id: i64) -> Result<()> {
        self.call("dropAccount", format!("-- drop account {id}"), true, move |context| async move {
            drop_account(context.caller(), kind, id)
        })
        .await
    }
}
