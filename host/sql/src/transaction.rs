//! `BEGIN`, `COMMIT`, `ROLLBACK` and savepoints.

use lakewarden_policies::sql::Token;
use lakewarden_policies::{Name, Result, bail};

use crate::cursor::Cursor;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TransactionMode {
    pub read_only: bool,
    /// Each table stays at the version that the transaction first read.
    pub repeatable_read: bool,
}

#[derive(Clone, Debug)]
pub enum TransactionControl {
    Begin(TransactionMode),
    Commit,
    Rollback,
    Savepoint(Name),
    Release(Name),
    RollbackTo(Name),
}

impl Cursor<'_> {
    pub(crate) fn transaction_control(&mut self) -> Result<Option<TransactionControl>> {
        const NOISE: &[&str] = &["TRANSACTION", "WORK"];
        Ok(Some(match () {
            _ if self.eat_any(&["BEGIN", "START TRANSACTION"]) => {
                self.eat_any(NOISE);
                TransactionControl::Begin(self.transaction_mode()?)
            }
            _ if self.eat("COMMIT") => {
                self.eat_any(NOISE);
                TransactionControl::Commit
            }
            _ if self.eat("ROLLBACK") => {
                self.eat_any(NOISE);
                match self.eat_any(&["TO SAVEPOINT", "TO"]) {
                    true => TransactionControl::RollbackTo(self.name()?),
                    false => TransactionControl::Rollback,
                }
            }
            _ if self.eat("SAVEPOINT") => TransactionControl::Savepoint(self.name()?),
            _ if self.eat_any(&["RELEASE SAVEPOINT", "RELEASE"]) => TransactionControl::Release(self.name()?),
            _ => return Ok(None),
        }))
    }

    fn transaction_mode(&mut self) -> Result<TransactionMode> {
        let mut mode = TransactionMode::default();
        while !self.at_end() {
            match () {
                _ if self.eat("READ ONLY") => mode.read_only = true,
                _ if self.eat("READ WRITE") => mode.read_only = false,
                _ if self.eat("ISOLATION LEVEL REPEATABLE READ") => mode.repeatable_read = true,
                _ if self.eat_any(&["ISOLATION LEVEL READ COMMITTED", "ISOLATION LEVEL READ UNCOMMITTED"]) => {
                    mode.repeatable_read = false
                }
                _ if self.sees("ISOLATION LEVEL SERIALIZABLE") => {
                    bail!(UnsupportedStatement, "The isolation levels are READ COMMITTED and REPEATABLE READ.")
                }
                _ if self.sees("ATOMIC") => bail!(UnsupportedStatement, "Write BEGIN, the statements, and COMMIT."),
                _ => return self.expected("READ ONLY or ISOLATION LEVEL"),
            }
            self.eat_token(Token::Comma);
        }
        Ok(mode)
    }
}
