//! What is known of a statement by its form alone. No `match` here has a catch-all arm, so a new statement must be listed.

use crate::import::ImportMode;
use std::collections::HashMap;
use std::sync::Arc;

use lakewarden_audit::{Wording, may_hold_secret};
use lakewarden_policies::*;

use crate::parse::parse;
use crate::session::SessionChange;
use crate::sharing::Sharing;
use crate::statement::{Change, Definition, NamedCall, Prepared, PrincipalChange, Show, Statement};
use crate::storage::MaintenanceTask;

/// For a protocol that must tell its client what to expect before the statement runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Impact {
    /// It gives rows, and changes nothing.
    Reads,
    /// It changes only the session, as `USE` does.
    ChangesSession,
    Writes,
    /// It may change something, and gives rows.
    WritesAndReports,
}

/// Where a statement's changes go.
#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    /// Nowhere, or only where the command itself commits them.
    Apart,
    /// Into the statement's own transaction.
    Metastore,
    /// Into a table. The metastore follows in a transaction of its own, once the files are written.
    Table,
}

/// What the audit and observers may be told of a statement's text.
#[derive(Clone, Copy)]
enum Text {
    Plain(Wording),
    Secret(Wording),
}

const ANY: Text = Text::Plain(Wording::Any);
const NAMES: Text = Text::Plain(Wording::Names);
const CREDENTIAL: Text = Text::Secret(Wording::Any);

fn text_of_call(call: &NamedCall) -> Text {
    let has_constant = call.arguments.iter().any(|argument| matches!(argument, Argument::Constant(_)));
    if has_constant { Text::Plain(Wording::Policy) } else { NAMES }
}

fn text_of_change(change: &Change) -> Text {
    match change {
        Change::CreatePolicy { policy, .. } => text_of_call(&policy.call),
        Change::RowFilter(call) | Change::Mask { call, .. } => call.as_ref().map_or(NAMES, text_of_call),
        Change::Credential(_) => CREDENTIAL,
        Change::ViewBody(_) | Change::Properties(_) => ANY,
        Change::Owner(_)
        | Change::Rename(_)
        | Change::Comment { .. }
        | Change::Tags { .. }
        | Change::DropPolicy { .. }
        | Change::Bind { .. }
        | Change::Unbind { .. }
        | Change::Admit(_)
        | Change::Expel(_)
        | Change::DefaultCatalog(_)
        | Change::ReadOnly(_)
        | Change::UseCredential(_)
        | Change::ManagedLocation(_) => NAMES,
    }
}

fn properties_of_creation(definition: &Definition) -> (Impact, Writes, Text) {
    match definition {
        Definition::Table(_) | Definition::MaterializedView(_) => (Impact::Writes, Writes::Table, ANY),
        Definition::Credential(_) => (Impact::Writes, Writes::Metastore, CREDENTIAL),
        Definition::Workspace
        | Definition::Catalog
        | Definition::Schema
        | Definition::Location { .. }
        | Definition::Sharing(_)
        | Definition::View { .. }
        | Definition::Function { .. } => (Impact::Writes, Writes::Metastore, ANY),
    }
}

fn properties_of_sharing(statement: &Sharing) -> (Impact, Writes, Text) {
    match statement {
        Sharing::CreateRecipient { .. } | Sharing::RotateToken { .. } => {
            (Impact::WritesAndReports, Writes::Metastore, NAMES)
        }
        Sharing::AlterRecipient(..) | Sharing::AlterShare(..) | Sharing::Grant { .. } => {
            (Impact::Writes, Writes::Metastore, NAMES)
        }
        Sharing::CreateProvider(..) | Sharing::AlterProvider(..) => {
            (Impact::Writes, Writes::Metastore, Text::Secret(Wording::Unread))
        }
        Sharing::CreateCatalog { .. } | Sharing::RefreshCatalog(_) => (Impact::Writes, Writes::Apart, NAMES),
    }
}

impl Statement {
    /// The one table of each statement's properties.
    fn properties(&self) -> (Impact, Writes, Text) {
        match self {
            Self::Query(_) | Self::Explain { .. } | Self::Show(_) => (Impact::Reads, Writes::Apart, ANY),
            Self::Prepare { prepared, .. } if may_hold_secret(&prepared.text) => {
                (Impact::ChangesSession, Writes::Apart, CREDENTIAL)
            }
            Self::Execute { .. } => (Impact::ChangesSession, Writes::Apart, Text::Plain(Wording::Rows)),
            Self::Prepare { .. }
            | Self::Deallocate(_)
            | Self::Transaction(_)
            | Self::Cancel(_)
            | Self::Use(_)
            | Self::SetAuthorization(_)
            | Self::SetWorkspace(_)
            | Self::Reopen(_)
            | Self::Analyze { .. } => (Impact::ChangesSession, Writes::Apart, ANY),
            Self::Session(SessionChange::Declare { .. } | SessionChange::Assign(_) | SessionChange::AssignRow(..)) => {
                (Impact::ChangesSession, Writes::Apart, Text::Plain(Wording::Rows))
            }
            Self::Session(_) => (Impact::ChangesSession, Writes::Apart, ANY),
            Self::Maintenance { task: MaintenanceTask::Vacuum { dry_run: true, .. }, .. } => {
                (Impact::Reads, Writes::Table, ANY)
            }
            Self::Insert(_) | Self::Merge(_) | Self::Maintenance { .. } | Self::CopyInto(_) => {
                (Impact::Writes, Writes::Table, ANY)
            }
            Self::AlterSchema { .. }
            | Self::Refresh { .. }
            | Self::CopyTo { .. }
            | Self::Convert { .. }
            | Self::Import(_) => (Impact::Writes, Writes::Apart, ANY),
            Self::Classify { .. }
            | Self::Purge { .. }
            | Self::Sync { .. }
            | Self::ValidateLocation(_)
            | Self::ValidateCredential { .. } => (Impact::WritesAndReports, Writes::Apart, ANY),
            Self::Principal { .. }
            | Self::Drop { .. }
            | Self::Grant { .. }
            | Self::Steward(_)
            | Self::Propagate { .. } => (Impact::Writes, Writes::Metastore, NAMES),
            Self::Undrop(_) | Self::DropToken(_) | Self::TakeOver { .. } => (Impact::Writes, Writes::Metastore, ANY),
            Self::CreateToken(_) => (Impact::WritesAndReports, Writes::Metastore, ANY),
            Self::Alter { change, .. } => (Impact::Writes, Writes::Metastore, text_of_change(change)),
            Self::Create(create) => properties_of_creation(&create.definition),
            Self::Sharing(statement) => properties_of_sharing(statement),
        }
    }

    /// An `EXECUTE` has the impact of the statement that was prepared.
    pub fn impact(&self, prepared: &HashMap<Name, Arc<Prepared>>) -> Result<Impact> {
        if let Self::Execute { name, .. } = self
            && let Some(prepared) = prepared.get(name)
        {
            return Ok(parse(&prepared.text)?.0.properties().0);
        }
        Ok(self.properties().0)
    }

    /// Whether its changes are those of its own transaction.
    pub fn changes_metastore(&self) -> bool {
        self.properties().1 == Writes::Metastore
    }

    /// Whether all that it does can wait for a `COMMIT`. Removing files cannot, and nor can writing one outside a table.
    pub fn joins_transactions(&self) -> bool {
        !matches!(
            self,
            Self::Maintenance {
                task: MaintenanceTask::Optimize { .. } | MaintenanceTask::Vacuum { .. } | MaintenanceTask::Restore(_),
                ..
            } | Self::Purge { .. }
                | Self::CopyTo { .. }
                | Self::Convert { .. }
        )
    }

    /// Whether it may change a table's columns. Its log and its record then change together, as in a transaction.
    ///
    /// `merges_schemas` is the session's setting.
    pub fn may_change_columns(&self, prepared: &HashMap<Name, Arc<Prepared>>, merges_schemas: bool) -> bool {
        match self {
            Self::AlterSchema { .. } => true,
            Self::Insert(insert) => insert.evolves || merges_schemas,
            Self::Merge(merge) => merge.evolves || (merges_schemas && merge.source.is_some()),
            Self::CopyInto(copy) => copy.evolves,
            Self::Import(import) => import.mode == ImportMode::MergeSchema,
            Self::Execute { name, .. } => {
                let own = prepared.get(name).and_then(|prepared| parse(&prepared.text).ok());
                own.is_some_and(|(own, _)| own.may_change_columns(&HashMap::new(), merges_schemas))
            }
            _ => false,
        }
    }

    /// Whether it may also remove what is left of tables that were dropped long ago. A reader never waits for that.
    pub fn tidies_up(&self) -> bool {
        self.properties().1 != Writes::Apart
    }

    /// Whether its text may go to an observer whole.
    pub fn is_free_of_secrets(&self) -> bool {
        matches!(self.properties().2, Text::Plain(_))
    }

    /// How much of its text the audit keeps.
    pub fn wording(&self) -> Wording {
        let (Text::Plain(wording) | Text::Secret(wording)) = self.properties().2;
        wording
    }

    /// The audit's name for it.
    pub fn action(&self) -> String {
        let name = match self {
            Self::Query(_) => "query",
            Self::Explain { .. } => "explain",
            Self::Insert(_) => "insert",
            Self::Merge(merge) => return merge.verb.to_lowercase(),
            Self::AlterSchema { .. } => "alterTable",
            Self::Maintenance { task: MaintenanceTask::Optimize { .. }, .. } => "optimize",
            Self::Maintenance { task: MaintenanceTask::Vacuum { .. }, .. } | Self::Purge { .. } => "vacuum",
            Self::Maintenance { task: MaintenanceTask::Truncate, .. } => "truncate",
            Self::Maintenance { task: MaintenanceTask::Restore(_), .. } => "restore",
            Self::Refresh { .. } | Self::Reopen(_) => "refresh",
            Self::Undrop(_) => "undropTable",
            Self::CopyInto(_) => "copyInto",
            Self::CopyTo { .. } => "copyTo",
            Self::Import(_) => "import",
            Self::Convert { .. } => "convertToDelta",
            Self::Sync { .. } => "sync",
            Self::ValidateLocation(_) | Self::ValidateCredential { .. } => "validate",
            Self::Session(SessionChange::Create(create)) => return joined("createTemporary", create.target.kind),
            Self::Session(SessionChange::Drop { kind, .. }) => return joined("dropTemporary", kind),
            Self::Session(_) | Self::SetWorkspace(_) => "set",
            Self::Analyze { .. } => "analyze",
            Self::SetAuthorization(_) => "setAuthorization",
            Self::Prepare { .. } => "prepare",
            Self::Execute { .. } => "execute",
            Self::Deallocate(_) => "deallocate",
            Self::Use(_) => "use",
            Self::Cancel(_) => "cancelStatement",
            Self::Transaction(_) => "transaction",
            Self::Principal { kind, change: PrincipalChange::Create { .. }, .. } => return joined("create", kind),
            Self::Principal { kind, change: PrincipalChange::Drop { .. }, .. } => return joined("drop", kind),
            Self::Principal { kind, .. } => return joined("alter", kind),
            Self::Create(create) => return joined("create", create.target.kind),
            Self::Alter { change: Change::RowFilter(_), .. } => "alterRowFilter",
            Self::Alter { change: Change::Mask { .. }, .. } => "alterMask",
            Self::Alter { change: Change::Tags { .. }, .. } | Self::Propagate { .. } => "alterTags",
            Self::Alter { change: Change::Owner(_), .. } => "alterOwner",
            Self::Alter { change: Change::CreatePolicy { .. }, .. } => "createPolicy",
            Self::Alter { change: Change::DropPolicy { .. }, .. } => "dropPolicy",
            Self::Alter { target, .. } => return joined("alter", target.kind),
            Self::Drop { target, .. } => return joined("drop", target.kind),
            Self::Grant { effect: Some(Effect::Allow), .. } => "grant",
            Self::Grant { effect: Some(_), .. } => "deny",
            Self::Grant { effect: None, .. } => "revoke",
            Self::Steward(statement) => statement.action(),
            Self::Classify { .. } => "classify",
            Self::Show(Show::Search(_)) => "search",
            Self::Show(_) => "show",
            Self::Sharing(statement) => statement.action(),
            Self::CreateToken(_) => "createToken",
            Self::DropToken(_) => "dropToken",
            Self::TakeOver { .. } => "takeOver",
        };
        name.to_owned()
    }
}

/// `create` and `MATERIALIZED VIEW` give `createMaterializedView`.
fn joined(verb: &str, noun: impl ToString) -> String {
    let noun = noun.to_string().to_lowercase();
    let words = noun.split(' ').filter_map(|word| word.split_at_checked(1));
    words.fold(verb.to_owned(), |name, (first, rest)| name + &first.to_uppercase() + rest)
}
