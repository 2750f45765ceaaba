//! A steward's daily work: access requests, handing objects over, and governed tags.

use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Show, Statement, Target};

#[derive(Clone)]
pub enum Steward {
    Request { privileges: Vec<String>, on: Target, seconds: Option<i64>, comment: String },
    Answer { number: i64, approves: bool },
    Reassign { from: Name, to: Name },
    Tag { key: Name, change: TagChange },
}

#[derive(Clone)]
pub enum TagChange {
    Create { values: Vec<String>, comment: Option<String> },
    Values(Vec<String>),
    Assign { principals: Vec<Name>, may: bool },
    Drop,
}

impl Steward {
    pub(crate) fn action(&self) -> &'static str {
        match self {
            Self::Request { .. } => "requestAccess",
            Self::Answer { approves: true, .. } => "approveAccessRequest",
            Self::Answer { approves: false, .. } => "rejectAccessRequest",
            Self::Reassign { .. } => "reassignOwned",
            Self::Tag { change: TagChange::Create { .. }, .. } => "createGovernedTag",
            Self::Tag { change: TagChange::Values(_), .. } => "alterGovernedTag",
            Self::Tag { change: TagChange::Assign { may: true, .. }, .. } => "grant",
            Self::Tag { change: TagChange::Assign { may: false, .. }, .. } => "revoke",
            Self::Tag { change: TagChange::Drop, .. } => "dropGovernedTag",
        }
    }
}

impl Cursor<'_> {
    pub(crate) fn steward_statement(&mut self) -> Result<Option<Statement>> {
        let approves = self.sees("APPROVE");
        Ok(Some(Statement::Steward(match () {
            _ if self.eat("SHOW ACCESS REQUESTS") => return Ok(Some(Statement::Show(Show::AccessRequests))),
            _ if self.eat("SHOW GOVERNED TAGS") => return Ok(Some(Statement::Show(Show::GovernedTags))),
            _ if self.eat("CLASSIFY") => {
                return Ok(Some(Statement::Classify { scope: self.target()?, dry_run: self.eat("DRY RUN") }));
            }
            _ if self.eat("REQUEST") => self.request()?,
            _ if self.eat_any(&["APPROVE ACCESS REQUEST", "REJECT ACCESS REQUEST"]) => {
                Steward::Answer { number: self.number("a request_id from SHOW ACCESS REQUESTS")?, approves }
            }
            _ if self.eat("REASSIGN OWNED BY") => {
                Steward::Reassign { from: self.principal()?, to: self.expect("TO").and_then(|()| self.principal())? }
            }
            _ if self.eat("CREATE GOVERNED TAG") => self.governed_tag(|cursor| {
                let comment = cursor.eat_any(&["DESCRIPTION", "COMMENT"]).then(|| cursor.string()).transpose()?;
                let values = if cursor.eat("VALUES") { cursor.parenthesized(Self::string)? } else { Vec::new() };
                Ok(TagChange::Create { values, comment: comment.or(cursor.comment()?) })
            })?,
            _ if self.eat("ALTER GOVERNED TAG") => self.governed_tag(|cursor| {
                cursor.expect("SET VALUES")?;
                cursor.parenthesized(Self::string).map(TagChange::Values)
            })?,
            _ if self.eat("DROP GOVERNED TAG") => self.governed_tag(|_| Ok(TagChange::Drop))?,
            _ if self.eat("GRANT ASSIGN ON GOVERNED TAG") => {
                self.governed_tag(|cursor| cursor.assigners("TO", true))?
            }
            _ if self.eat("REVOKE ASSIGN ON GOVERNED TAG") => {
                self.governed_tag(|cursor| cursor.assigners("FROM", false))?
            }
            _ => return Ok(None),
        })))
    }

    fn request(&mut self) -> Result<Steward> {
        let (privileges, on) = (self.privileges("ON")?, self.expect("ON").and_then(|()| self.target())?);
        let seconds = self.eat("FOR").then(|| self.lifetime()).transpose().map_err(|error| match error.class {
            ErrorClass::InvalidArgument => error.class.error("Ask for 1 second to 730 days, or leave FOR out."),
            _ => error,
        })?;
        self.expect("COMMENT")?;
        Ok(Steward::Request { privileges, on, seconds, comment: self.string()? })
    }

    fn governed_tag(&mut self, change: impl FnOnce(&mut Self) -> Result<TagChange>) -> Result<Steward> {
        Ok(Steward::Tag { key: Name::new(&self.property_key()?)?, change: change(self)? })
    }

    fn assigners(&mut self, preposition: &str, may: bool) -> Result<TagChange> {
        self.expect(preposition)?;
        Ok(TagChange::Assign { principals: self.list(Self::principal)?, may })
    }

    pub(crate) fn until(&mut self) -> Result<Option<Until>> {
        if !self.eat("UNTIL") {
            return Ok(None);
        }
        self.eat_any(&["DATE", "TIMESTAMP"]);
        self.string()?.parse().map(Some)
    }
}
