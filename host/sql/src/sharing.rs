//! Shares, recipients and providers.

use lakewarden_policies::sql::Token;
use lakewarden_policies::*;

use super::cursor::Cursor;
use crate::statement::{Change, Create, Definition, Show, Statement, Target};

#[derive(Clone)]
pub enum Sharing {
    CreateRecipient { create: Create, recipient: Recipient, seconds: Option<i64> },
    RotateToken { recipient: Target, grace: i64, seconds: Option<i64> },
    AlterRecipient(Target, RecipientChange),
    AlterShare(Target, ShareChange),
    Grant { share: Target, recipients: Vec<Target>, gives: bool },
    CreateProvider(Create, ProviderSource),
    AlterProvider(Target, ProviderSource),
    CreateCatalog { create: Create, provider: Target, share: String },
    RefreshCatalog(Target),
}

#[derive(Clone)]
pub enum RecipientChange {
    /// `None` removes the property.
    Properties(Vec<(Name, Option<String>)>),
    AccessList(Vec<String>),
}

#[derive(Clone)]
pub enum ShareChange {
    Add(ItemClauses),
    /// What it leaves out stays as it is.
    Alter(ItemClauses),
    Remove(Target),
}

#[derive(Clone)]
pub struct ItemClauses {
    pub object: Target,
    pub alias: Option<FullName>,
    pub partitions: Option<Vec<Vec<PartitionTest>>>,
    pub history: Option<bool>,
    pub comment: Option<String>,
}

#[derive(Clone)]
pub enum ProviderSource {
    /// Its text, or its path.
    Profile(String),
    /// Of another Lakewarden.
    Url(String),
}

#[derive(Clone)]
pub enum SharingShow {
    Contents(Target),
    GrantsTo(Target),
    SharesIn(Target),
}

impl Sharing {
    pub fn action(&self) -> &'static str {
        match self {
            Self::CreateRecipient { .. } => "createRecipient",
            Self::RotateToken { .. } => "rotateRecipientToken",
            Self::AlterRecipient(..) => "alterRecipient",
            Self::AlterShare(..) => "alterShare",
            Self::Grant { gives: true, .. } => "grant",
            Self::Grant { gives: false, .. } => "revoke",
            Self::CreateProvider(..) => "createProvider",
            Self::AlterProvider(..) => "alterProvider",
            Self::CreateCatalog { .. } => "createCatalog",
            Self::RefreshCatalog(_) => "refreshCatalog",
        }
    }
}

impl Cursor<'_> {
    /// Those that begin unlike any other.
    pub(crate) fn sharing_statement(&mut self) -> Result<Option<Statement>> {
        let show = |show| Statement::Show(Show::Sharing(show));
        let set = |key: &str, value: String| Statement::Alter {
            target: Target { kind: Kind::Metastore, name: FullName::default() },
            if_exists: false,
            change: Change::Properties([(key.to_owned(), Some(value))].into()),
        };
        Ok(Some(match () {
            _ if self.eat("SHOW ALL IN SHARE") => show(SharingShow::Contents(self.named(Kind::Share)?)),
            _ if self.eat("SHOW GRANTS TO RECIPIENT") => show(SharingShow::GrantsTo(self.named(Kind::Recipient)?)),
            _ if self.eat("SHOW SHARES IN PROVIDER") => show(SharingShow::SharesIn(self.named(Kind::Provider)?)),
            _ if self.eat_any(&["REFRESH CATALOG", "REFRESH FOREIGN CATALOG"]) => {
                Sharing::RefreshCatalog(self.named(Kind::Catalog)?).into()
            }
            _ if self.eat("ALTER METASTORE TAKE OVER") => Statement::TakeOver { with_tokens: self.eat("WITH TOKENS") },
            _ if self.eat("ALTER METASTORE SET SHARING ON") => set(Share::SWITCH_PROPERTY, "on".to_owned()),
            _ if self.eat("ALTER METASTORE SET SHARING OFF") => set(Share::SWITCH_PROPERTY, "off".to_owned()),
            _ if self.eat("ALTER METASTORE SET RECIPIENT TOKEN LIFETIME") => {
                set(Recipient::TOKEN_SECONDS_PROPERTY, self.lifetime()?.to_string())
            }
            _ => return Ok(None),
        }))
    }

    /// What follows the name in `CREATE RECIPIENT`, `CREATE PROVIDER` and `CREATE CATALOG … USING SHARE`.
    pub(crate) fn create_for_sharing(&mut self, mut create: Create) -> Result<Sharing> {
        create.comment = self.comment()?;
        if create.target.kind == Kind::Provider {
            let source = self.expect("USING").and_then(|()| self.provider_source())?;
            (create.comment, create.definition) =
                (self.comment()?.or(create.comment), Definition::Sharing(Privilege::CreateProvider));
            return Ok(Sharing::CreateProvider(create, source));
        } else if create.target.kind == Kind::Catalog {
            self.expect("USING SHARE")?;
            let provider = Target { kind: Kind::Provider, name: FullName(vec![self.name()?]) };
            let share = self.expect_token(Token::Period).and_then(|()| self.word())?;
            (create.comment, create.definition) = (self.comment()?, Definition::Catalog);
            return Ok(Sharing::CreateCatalog { create, provider, share });
        }
        let (mut recipient, mut seconds) = (Recipient::default(), None);
        create.definition = Definition::Sharing(Privilege::CreateRecipient);
        loop {
            match () {
                _ if self.eat("USING ID") => recipient.sharing_id = Some(self.string()?.trim().to_lowercase()),
                _ if self.eat("PROPERTIES") => {
                    recipient.properties.extend(self.parenthesized(Self::recipient_property)?)
                }
                _ if self.eat("LIFETIME") => seconds = Some(self.lifetime()?),
                _ if self.sees("COMMENT") => create.comment = self.comment()?,
                _ => return Ok(Sharing::CreateRecipient { create, recipient, seconds }),
            }
        }
    }

    fn recipient_property(&mut self) -> Result<(Name, String)> {
        self.property().and_then(|(key, value)| Ok((Name::new(&key)?, value)))
    }

    fn provider_source(&mut self) -> Result<ProviderSource> {
        match () {
            _ if self.eat("PROFILE") => self.string().map(ProviderSource::Profile),
            _ if self.eat("URL") => self.string().map(ProviderSource::Url),
            _ => self.expected("PROFILE or URL"),
        }
    }

    /// `None` for a change that any object takes.
    pub(crate) fn alter_for_sharing(&mut self, target: &Target) -> Result<Option<Sharing>> {
        let target = target.clone();
        Ok(Some(match target.kind {
            Kind::Share if self.eat("ADD") => Sharing::AlterShare(target, ShareChange::Add(self.item()?)),
            Kind::Share if self.eat("ALTER") => Sharing::AlterShare(target, ShareChange::Alter(self.item()?)),
            Kind::Share if self.eat_any(&["REMOVE", "DROP"]) => {
                Sharing::AlterShare(target, ShareChange::Remove(self.target()?))
            }
            Kind::Provider if self.eat("USING") => Sharing::AlterProvider(target, self.provider_source()?),
            Kind::Recipient if self.eat("ROTATE TOKEN") => {
                let grace = self.eat("GRACE").then(|| self.period()).transpose()?.unwrap_or_default();
                Sharing::RotateToken {
                    recipient: target,
                    grace,
                    seconds: self.eat("LIFETIME").then(|| self.lifetime()).transpose()?,
                }
            }
            Kind::Recipient if let Some(change) = self.recipient_change()? => Sharing::AlterRecipient(target, change),
            _ => return Ok(None),
        }))
    }

    fn recipient_change(&mut self) -> Result<Option<RecipientChange>> {
        Ok(Some(match () {
            _ if self.eat("SET PROPERTIES") => RecipientChange::Properties(
                self.parenthesized(|cursor| cursor.recipient_property().map(|(key, value)| (key, Some(value))))?,
            ),
            _ if self.eat("UNSET PROPERTIES") => RecipientChange::Properties(
                self.parenthesized(|cursor| Ok((Name::new(&cursor.property_key()?)?, None)))?,
            ),
            _ if self.eat("SET IP ACCESS LIST") => match self.parenthesized(Self::string)? {
                list if list.is_empty() => {
                    bail!(InvalidArgument, "An empty list would admit every address. UNSET IP ACCESS LIST does that.")
                }
                list => RecipientChange::AccessList(list),
            },
            _ if self.eat("UNSET IP ACCESS LIST") => RecipientChange::AccessList(Vec::new()),
            _ => return Ok(None),
        }))
    }

    fn item(&mut self) -> Result<ItemClauses> {
        let mut item =
            ItemClauses { object: self.target()?, alias: None, partitions: None, history: None, comment: None };
        loop {
            match () {
                _ if item.partitions.is_none() && self.eat("PARTITION") => {
                    item.partitions = Some(self.list(|cursor| cursor.parenthesized(Self::partition_test))?)
                }
                _ if self.eat("AS") => item.alias = Some(self.full_name()?),
                _ if self.eat_any(&["WITH HISTORY", "WITH CHANGE DATA FEED"]) => item.history = Some(true),
                _ if self.eat("WITHOUT HISTORY") => item.history = Some(false),
                _ if self.sees("COMMENT") => item.comment = self.comment()?,
                _ => return Ok(item),
            }
        }
    }

    fn partition_test(&mut self) -> Result<PartitionTest> {
        let (column, like) = (self.name()?, self.eat("LIKE"));
        if !like {
            self.expect_token(Token::Eq)?;
        }
        self.refuse(&["NULL"])?;
        let value = if self.eat("CURRENT_RECIPIENT") {
            let key = match self.parenthesized(Self::string)?.pop() {
                Some(key) => key,
                None => self.expect_token(Token::Period).and_then(|()| self.property_key())?,
            };
            PartitionValue::Property(Name::new(&key)?)
        } else {
            self.eat_any(&["DATE", "TIMESTAMP"]);
            PartitionValue::Constant(self.plain_value()?)
        };
        Ok(PartitionTest { column, like, value })
    }

    pub(crate) fn grant_share(
        &mut self,
        effect: Option<Effect>,
        privileges: &[String],
        share: Target,
    ) -> Result<Sharing> {
        if effect == Some(Effect::Deny) || privileges.iter().any(|privilege| !privilege.eq_ignore_ascii_case("select"))
        {
            bail!(InvalidPrivilege, "A share takes only GRANT SELECT and REVOKE SELECT.");
        }
        self.expect("RECIPIENT")?;
        Ok(Sharing::Grant {
            share,
            recipients: self.list(|cursor| cursor.named(Kind::Recipient))?,
            gives: effect.is_some(),
        })
    }
}

impl From<Sharing> for Statement {
    fn from(statement: Sharing) -> Self {
        Self::Sharing(Box::new(statement))
    }
}
