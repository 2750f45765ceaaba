//! A recipient's requests. No error that leaves here holds a name or a value of the provider's, but for the message of an
//! `Unauthenticated`, which is for the audit and must not be sent.

use lakewarden_audit::Origin;
use lakewarden_catalog::{RecipientCredential, not_a_recipient};
use lakewarden_connectors::SharingIdentity;
use lakewarden_metastore::now;
use lakewarden_policies::*;
use serde_json::Value;

use crate::commands::sharing::recipients::activate;
use crate::context::StatementContext;
use crate::engine::Engine;
use crate::provider::lines::Capabilities;
use crate::provider::links::{FILE, FileLink, Seals, file_id};
use crate::provider::listings::{list_shared, one_share};
use crate::provider::offers::{offer_table, shared_file};
use crate::provider::requests::{Answer, Part, Question, SharedBytes, SharedListing, no_such_object};
use crate::session::Session;

/// A recipient who has shown a token.
pub struct RecipientSession(Session);

fn withheld(error: Error) -> Error {
    use ErrorClass::*;
    match error.class {
        Unauthenticated | SharingError | NotFound("SHARED_OBJECT") => error,
        Cancelled => Error::cancelled(),
        PermissionDenied | PolicyRestrictsOperation => PermissionDenied.error(
            "The provider does not allow this. Older versions and changes need a table that is shared with history, and a file needs a fresh URL.",
        ),
        _ => InternalError.error("The provider cannot answer this. Its audit has the request."),
    }
}

impl Engine {
    fn recipient_session(&self, credential: RecipientCredential, origin: Origin) -> Result<RecipientSession> {
        let recipient = credential.require(&self.metastore.read()?, &origin)?;
        let mut session = self.session(Recipient::caller(&recipient.name)?.as_str(), "default")?;
        let settings = session.settings_mut();
        (settings.recipient, settings.origin) = (Some(credential), origin);
        Ok(RecipientSession(session))
    }

    fn credential_with_secret(&self, secret: &str, is_active: bool) -> Result<Option<RecipientCredential>> {
        let token = self.metastore.read()?.recipient_token_with_secret(secret)?;
        // An expired link is no link. The refusal of an expired token names its recipient in the audit.
        let token = token.filter(|token| token.is_active == is_active && (is_active || token.expires_at > now()));
        Ok(token.map(|token| RecipientCredential { recipient: token.recipient, token: Some(token.id) }))
    }

    /// For the bearer of a recipient's token, or of one that another Lakewarden has signed.
    pub fn admit_recipient(&self, token: &str, origin: Origin) -> Result<RecipientSession> {
        let admit = || {
            let credential = match token.starts_with(TOKEN_PREFIX) {
                true => self.credential_with_secret(token, true)?,
                false => {
                    let signer =
                        SharingIdentity::signer_of(token, &self.sharing.endpoint()?).ok_or_else(not_a_recipient)?;
                    self.metastore
                        .read()?
                        .recipient_with_id(&signer)?
                        .map(|recipient| RecipientCredential { recipient, token: None })
                }
            };
            self.recipient_session(credential.ok_or_else(not_a_recipient)?, origin)
        };
        admit().map_err(withheld)
    }

    /// Whether the code of an activation link can still be spent.
    pub fn is_activation_open(&self, code: &str) -> Result<bool> {
        Ok(self.credential_with_secret(code, false).map_err(withheld)?.is_some())
    }

    /// Spends the code of an activation link, and gives the profile file.
    pub async fn activate_recipient(&self, code: &str, origin: Origin) -> Result<Value> {
        let credential = self.credential_with_secret(code, false).map_err(withheld)?.ok_or_else(no_such_object)?;
        let (session, code) = (self.recipient_session(credential, origin).map_err(withheld)?, code.to_owned());
        let work = move |context: StatementContext| async move { activate(&context, &code) };
        session.0.call("activateRecipient", "-- activate".to_owned(), true, work).await.map_err(withheld)
    }

    /// The file behind a URL that this home made. `range` is the request's header of that name.
    pub async fn shared_file(
        &self,
        id: &str,
        seal: &str,
        range: Option<String>,
        origin: Origin,
    ) -> Result<SharedBytes> {
        let link = Seals::of(&self.resources.key_file).map_err(withheld)?.open(FILE, seal);
        let Some(FileLink(credential, route, expiry, folder, path)) =
            link.filter(|link: &FileLink| file_id(&link.3, &link.4) == id)
        else {
            return Err(withheld(ErrorClass::PermissionDenied.error("")));
        };
        let description = format!("-- {folder}{path}");
        let work = move |context: StatementContext| async move {
            if expiry <= now() * 1_000 {
                bail!(PermissionDenied, "The URL has expired.");
            }
            shared_file(context.stores(), route, &folder, &path, range.as_deref()).await
        };
        self.recipient_session(credential, origin)
            .map_err(withheld)?
            .0
            .call("readSharedFile", description, false, work)
            .await
            .map_err(withheld)
    }
}

impl RecipientSession {
    /// Cancels a request that has not begun to answer after this long.
    pub fn set_time_limit(&mut self, limit: std::time::Duration) {
        self.0.set_time_limit(Some(limit));
    }

    async fn list(&self, action: &str, listing: SharedListing, question: Question) -> Result<Value> {
        let description = format!("-- {listing:?}");
        self.0
            .call(action, description, false, move |context| async move {
                list_shared(context.stores(), &listing, &question)
            })
            .await
            .map_err(withheld)
    }

    pub async fn shares(&self, question: Question) -> Result<Value> {
        self.list("listShares", SharedListing::Shares, question).await
    }

    pub async fn share(&self, share: String) -> Result<Value> {
        self.0
            .call(
                "getShare",
                format!("-- {share:?}"),
                false,
                |context| async move { one_share(context.caller(), &share) },
            )
            .await
            .map_err(withheld)
    }

    pub async fn schemas(&self, share: String, question: Question) -> Result<Value> {
        self.list("listSharedSchemas", SharedListing::Schemas(share), question).await
    }

    /// Those of one schema, or of all.
    pub async fn tables(&self, share: String, schema: Option<String>, question: Question) -> Result<Value> {
        self.list("listSharedTables", SharedListing::Tables(share, schema), question).await
    }

    /// `name` is the share, the schema and the table. `capabilities` is the request's header `delta-sharing-capabilities`.
    pub async fn table(&self, name: [String; 3], part: Part, question: Question, capabilities: &str) -> Result<Answer> {
        let action = match part {
            Part::Version => "getSharedVersion",
            Part::Metadata => "getSharedMetadata",
            Part::Query => "querySharedTable",
            Part::Changes => "querySharedChanges",
        };
        let (description, client) = (
            format!("-- {}", name.join(".").to_lowercase().replace(char::is_control, " ")),
            Capabilities::parse(capabilities),
        );
        self.0
            .call(action, description, false, move |context| async move {
                offer_table(&context, name, part, question, client).await
            })
            .await
            .map_err(withheld)
    }
}
