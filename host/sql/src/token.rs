//! `CREATE TOKEN`, `SHOW TOKENS` and `DROP TOKEN`.

use lakewarden_policies::{Name, Result, bail};

use super::cursor::Cursor;
use crate::statement::{Show, Statement};

const DAY: i64 = 86_400;
pub const DEFAULT_TOKEN_SECONDS: i64 = 90 * DAY;
const MAX_DAYS: i64 = 730;
const UNITS: [(&[&str], i64); 4] =
    [(&["SECOND", "SECONDS"], 1), (&["MINUTE", "MINUTES"], 60), (&["HOUR", "HOURS"], 3_600), (&["DAY", "DAYS"], DAY)];

#[derive(Clone)]
pub struct NewToken {
    /// `None` is the caller.
    pub holder: Option<Name>,
    pub seconds: i64,
    pub comment: Option<String>,
}

impl Cursor<'_> {
    pub(crate) fn token_statement(&mut self) -> Result<Option<Statement>> {
        Ok(Some(match () {
            _ if self.eat("CREATE TOKEN") => {
                let (holder, comment) = (self.holder()?, self.comment()?);
                let seconds = if self.eat("LIFETIME") { self.lifetime()? } else { DEFAULT_TOKEN_SECONDS };
                Statement::CreateToken(NewToken { holder, seconds, comment: self.comment()?.or(comment) })
            }
            _ if self.eat("SHOW TOKENS") => Statement::Show(Show::Tokens(self.holder()?)),
            _ if self.eat_any(&["DROP TOKEN", "REVOKE TOKEN"]) => {
                Statement::DropToken(self.number("a token_id from SHOW TOKENS")?)
            }
            _ => return Ok(None),
        }))
    }

    fn holder(&mut self) -> Result<Option<Name>> {
        self.eat("FOR").then(|| self.principal()).transpose()
    }

    pub(crate) fn lifetime(&mut self) -> Result<i64> {
        match self.period()? {
            0 => bail!(InvalidArgument, "A token lives for 1 second to {MAX_DAYS} days."),
            seconds => Ok(seconds),
        }
    }

    /// In seconds.
    pub(crate) fn period(&mut self) -> Result<i64> {
        let count: i64 = self.number("a number, as in LIFETIME 30 DAYS")?;
        let Some((_, seconds)) = UNITS.into_iter().find(|(words, _)| self.eat_any(words)) else {
            return self.expected("SECONDS, MINUTES, HOURS or DAYS");
        };
        match count.checked_mul(seconds) {
            Some(seconds) if (0..=MAX_DAYS * DAY).contains(&seconds) => Ok(seconds),
            _ => bail!(InvalidArgument, "A token lives for 1 second to {MAX_DAYS} days."),
        }
    }
}
