//! Tokens and activation links, which are kept as hashes. A restored home accepts none of them until it takes over.

use std::ops::Range;

use lakewarden_policies::{ObjectId, PrincipalId, Result};

use crate::Transaction;
use crate::lookup::Lookup;
use crate::record::{Key, RecipientToken, Record, Restored, Token, digest};

impl Transaction {
    /// Gives its id. `secret` must be too random to guess, since its hash is a fast one.
    ///
    /// Deleting the `parent` token deletes this one too.
    pub fn add_token(
        &self,
        secret: &str,
        principal: PrincipalId,
        lifetime: Range<i64>,
        parent: Option<i64>,
        comment: Option<&str>,
    ) -> Result<i64> {
        let Range { start: created_at, end: expires_at } = lifetime;
        let tokens = self.tokens(Some(principal))?;
        tokens
            .iter()
            .filter(|token| token.expires_at <= created_at)
            .try_for_each(|token| self.delete_token(token.id))?;
        let (id, hash, comment) = (self.new_id()?, digest(secret.as_bytes()), comment.map(str::to_owned));
        self.put(Record::Token(Token { id, principal, created_at, expires_at, comment, hash, parent })).map(|()| id)
    }

    pub fn token(&self, id: i64) -> Result<Option<Token>> {
        self.find_one(Lookup::Token(id))
    }

    pub fn token_with_secret(&self, secret: &str) -> Result<Option<Token>> {
        self.find_one(Lookup::TokenWithHash(digest(secret.as_bytes())))
    }

    /// Those of one principal, or of all, oldest first.
    pub fn tokens(&self, of: Option<PrincipalId>) -> Result<Vec<Token>> {
        let mut tokens = self.find::<Token>(Lookup::Tokens(of))?;
        tokens.sort_by_key(|token| token.id);
        Ok(tokens)
    }

    /// The tokens that were made with it go too.
    pub fn delete_token(&self, id: i64) -> Result<()> {
        self.delete(Key::Token(id))
    }

    /// Ends the recipient's unused links, and its tokens no later than `others_end`.
    pub fn add_activation(
        &self,
        code: &str,
        recipient: ObjectId,
        expires_at: i64,
        now: i64,
        others_end: i64,
    ) -> Result<()> {
        for mut token in self.recipient_tokens(recipient)? {
            token.expires_at = token.expires_at.min(others_end);
            match token.is_active && token.expires_at > now {
                true => self.put(Record::RecipientToken(token))?,
                false => self.delete(Key::RecipientToken(token.id))?,
            }
        }
        let (id, hash) = (self.new_id()?, digest(code.as_bytes()));
        self.put(Record::RecipientToken(RecipientToken { id, recipient, is_active: false, expires_at, hash }))
    }

    /// Puts a token in the place of a link.
    pub fn activate(&self, link: &RecipientToken, token: &str) -> Result<()> {
        self.put(Record::RecipientToken(RecipientToken { is_active: true, hash: digest(token.as_bytes()), ..*link }))
    }

    pub fn recipient_token_with_secret(&self, secret: &str) -> Result<Option<RecipientToken>> {
        self.find_one(Lookup::RecipientTokenWithHash(digest(secret.as_bytes())))
    }

    /// The oldest first.
    pub fn recipient_tokens(&self, recipient: ObjectId) -> Result<Vec<RecipientToken>> {
        let mut tokens = self.find::<RecipientToken>(Lookup::RecipientTokens(Some(recipient)))?;
        tokens.sort_by_key(|token| token.id);
        Ok(tokens)
    }

    /// Whether the home was restored from a backup, and has not taken over.
    pub fn is_restored(&self) -> Result<bool> {
        self.awaits_take_over(0)
    }

    /// Whether the token or object with this id came from the backup, in a home that has not taken over.
    pub fn awaits_take_over(&self, id: i64) -> Result<bool> {
        Ok(self.find_one::<Restored>(Lookup::Restored)?.is_some_and(|restored| id <= restored.last_id))
    }

    /// Makes a restored home an ordinary one. Tokens that were made after the restore stay in any case.
    pub fn take_over(&self, with_tokens: bool) -> Result<()> {
        if let Some(Restored { last_id }) = self.find_one(Lookup::Restored)?.filter(|_| !with_tokens) {
            self.tokens(None)?
                .iter()
                .filter(|token| token.id <= last_id)
                .try_for_each(|token| self.delete_token(token.id))?;
            let of_recipients = self.find::<RecipientToken>(Lookup::RecipientTokens(None))?;
            of_recipients
                .iter()
                .filter(|token| token.id <= last_id)
                .try_for_each(|token| self.delete(Key::RecipientToken(token.id)))?;
        }
        self.delete(Key::Restored)
    }
}
