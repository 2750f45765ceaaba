//! Tokens, which are kept as hashes.

use lakewarden_policies::{PrincipalId, Result};
use rusqlite::{Params, params};

use crate::{Transaction, digest};

/// Times are Unix seconds.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Token {
    pub id: i64,
    pub principal: PrincipalId,
    pub created_at: i64,
    pub expires_at: i64,
    pub comment: Option<String>,
}

impl Transaction {
    /// Gives its id. `secret` must be too random to guess, since its hash is a fast one.
    ///
    /// Deleting the `parent` token deletes this one too.
    pub fn add_token(
        &self,
        secret: &str,
        principal: PrincipalId,
        lifetime: std::ops::Range<i64>,
        parent: Option<i64>,
        comment: Option<&str>,
    ) -> Result<i64> {
        self.execute("DELETE FROM tokens WHERE principal = ? AND expires_at <= ?", [principal.0, lifetime.start])?;
        let (id, hash) = (self.new_id()?, digest(secret.as_bytes()));
        let values = params![id, hash, principal.0, lifetime.start, lifetime.end, comment, parent];
        self.execute("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?, ?)", values).map(|_| id)
    }

    pub fn token(&self, id: i64) -> Result<Option<Token>> {
        Ok(self.tokens_where("id = ?", [id])?.pop())
    }

    pub fn token_with_secret(&self, secret: &str) -> Result<Option<Token>> {
        Ok(self.tokens_where("hash = ?", [digest(secret.as_bytes())])?.pop())
    }

    /// Those of one principal, or of all, oldest first.
    pub fn tokens(&self, of: Option<PrincipalId>) -> Result<Vec<Token>> {
        self.tokens_where("?1 IS NULL OR principal = ?1 ORDER BY id", [of.map(|principal| principal.0)])
    }

    /// The tokens that were made with it go too.
    pub fn delete_token(&self, id: i64) -> Result<()> {
        self.execute("DELETE FROM tokens WHERE id = ?", [id]).map(drop)
    }

    fn tokens_where(&self, test: &str, params: impl Params) -> Result<Vec<Token>> {
        let sql = format!("SELECT id, principal, created_at, expires_at, comment FROM tokens WHERE {test}");
        self.rows(&sql, params, |row| {
            let (id, principal, created_at, expires_at, comment) = row.try_into()?;
            Ok(Token { id, principal: PrincipalId(principal), created_at, expires_at, comment })
        })
    }
}
