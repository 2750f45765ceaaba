//! Transactions as PostgreSQL has them: begun by `BEGIN`, or implicit in a message or a batch of several statements.

use lakewarden_engine::{TransactionControl, TransactionMode};
use lakewarden_policies::{ErrorClass, Name, Result};

use super::settings::{ISOLATION, READ_ONLY, REPEATABLE_READ, Saved};
use super::statements::{Answer, Client};
use super::wire::{Fault, Outcome};

pub(super) struct Transaction {
    mode: TransactionMode,
    /// It ends when the client's turn does, unless a `BEGIN` has come since.
    is_implicit: bool,
    /// The engine does not know of a failure in the protocol, or among the rows.
    has_failed: bool,
    /// The settings before the first `SET LOCAL`.
    pub(super) before_local: Option<Saved>,
}

fn with_options(mut mode: TransactionMode, words: &[&str]) -> TransactionMode {
    for pair in words.windows(2) {
        match pair {
            ["read", access @ ("only" | "write")] => mode.read_only = *access == "only",
            ["level", level] => mode.repeatable_read = *level == "repeatable",
            _ => {}
        }
    }
    mode
}

impl Client {
    pub(super) fn is_in_transaction(&self) -> bool {
        self.transaction.is_some()
    }

    pub(super) fn has_failed(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| transaction.has_failed)
    }

    pub(super) fn fail_transaction(&mut self) {
        self.transaction.iter_mut().for_each(|transaction| transaction.has_failed = true);
    }

    /// That of the open transaction, or else of the next.
    pub(super) fn mode(&self) -> TransactionMode {
        let is = |name, value: &str| self.settings.get(name).is_some_and(|set| set == value);
        let usual = TransactionMode { read_only: is(READ_ONLY, "on"), repeatable_read: is(ISOLATION, REPEATABLE_READ) };
        self.transaction.as_ref().map_or(usual, |open| TransactionMode {
            // The same message may have asked for it.
            read_only: open.mode.read_only || (open.is_implicit && usual.read_only),
            ..open.mode
        })
    }

    /// It does nothing in a transaction.
    pub(super) async fn begin_implicitly(&mut self) -> Result<()> {
        if self.transaction.is_none() {
            let mode = self.mode();
            self.session.control(TransactionControl::Begin(mode)).await?;
            self.transaction = Some(Transaction { mode, is_implicit: true, has_failed: false, before_local: None });
        }
        Ok(())
    }

    pub(super) async fn end_implicit_transaction(&mut self) -> Result<()> {
        let is_implicit = self.transaction.as_ref().is_some_and(|transaction| transaction.is_implicit);
        if is_implicit { self.end_transaction(true).await.map(drop) } else { Ok(()) }
    }

    /// Gives the tag of what it did.
    async fn end_transaction(&mut self, commits: bool) -> Result<&'static str> {
        let commits = commits && !self.has_failed();
        let before_local = self.transaction.take().and_then(|ended| ended.before_local);
        before_local.into_iter().try_for_each(|saved| self.restore(saved))?;
        self.session.control(if commits { TransactionControl::Commit } else { TransactionControl::Rollback }).await?;
        Ok(if commits { "COMMIT" } else { "ROLLBACK" })
    }

    async fn set_mode(&mut self, words: &[&str]) -> Result<()> {
        let mode = with_options(self.mode(), words);
        self.session.set_transaction_mode(mode).await?;
        self.transaction.iter_mut().for_each(|transaction| transaction.mode = mode);
        Ok(())
    }

    pub(super) async fn control_transaction(&mut self, words: &[&str]) -> Outcome<Answer> {
        let (control, tag) = match *words {
            [first, ..] if !["savepoint", "release"].contains(&first) && !words.contains(&"to") => {
                let refusal = if words.contains(&"serializable") {
                    Some("The isolation levels are READ COMMITTED and REPEATABLE READ.")
                } else if words.iter().any(|word| ["prepared", "snapshot", "characteristics"].contains(word))
                    || words.ends_with(&["and", "chain"])
                {
                    Some("This option of a transaction is not supported.")
                } else {
                    None
                };
                refusal.into_iter().try_for_each(|refusal| Err(ErrorClass::UnsupportedStatement.error(refusal)))?;
                return Ok(Answer::done(match first {
                    "begin" | "start" => {
                        self.begin_implicitly().await?;
                        self.set_mode(words).await?;
                        self.transaction.iter_mut().for_each(|transaction| transaction.is_implicit = false);
                        "BEGIN"
                    }
                    "set" => self.set_mode(words).await.map(|()| "SET")?,
                    _ => self.end_transaction(matches!(first, "commit" | "end")).await?,
                }));
            }
            ["savepoint", name] => (TransactionControl::Savepoint(Name::new(name)?), "SAVEPOINT"),
            ["release", .., name] => (TransactionControl::Release(Name::new(name)?), "RELEASE"),
            ["rollback", .., name] => (TransactionControl::RollbackTo(Name::new(name)?), "ROLLBACK"),
            _ => return Err(ErrorClass::ParseSyntaxError.error("Name one savepoint.").into()),
        };
        let Some(transaction) = self.transaction.as_mut().filter(|transaction| !transaction.is_implicit) else {
            return Err(Fault::Statement("25P01", "A savepoint needs a transaction. Start one with BEGIN.".to_owned()));
        };
        self.session.control(control).await?;
        transaction.has_failed = false;
        Ok(Answer::done(tag))
    }
}
