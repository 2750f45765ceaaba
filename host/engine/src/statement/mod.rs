//! The statements that Lakewarden runs. Whatever does not parse into one of these is refused.

mod action;
mod alter;
mod create;
mod cursor;
mod impact;
mod parse;
mod policy;
mod sharing;
mod show;
mod storage;
mod table;
mod token;
mod write;

use std::collections::BTreeMap;

use lakewarden_policies::sql::ast::{Expr, Query};
use lakewarden_policies::*;

pub(crate) use cursor::Spellings;
pub use impact::Impact;
pub use parse::may_hold_secret;
pub(crate) use parse::{parse, without_secrets};
pub(crate) use sharing::{ItemClauses, ProviderSource, RecipientChange, ShareChange, Sharing, SharingShow};
pub(crate) use storage::{COPIED_FILES, CopyInto, Moment, Undrop, Upkeep};
pub(crate) use table::{Constraint, ConstraintRule, Reshape, TableDefinition};
pub(crate) use token::{DEFAULT_TOKEN_SECONDS, NewToken};
pub(crate) use write::*;

use crate::Import;
use crate::files::Options;
use crate::storage::Credential;

pub(crate) enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        query: Box<Query>,
    },
    Insert(Insert),
    Merge(Box<Merge>),
    Reshape {
        table: Target,
        if_exists: bool,
        change: Reshape,
    },
    Upkeep {
        table: Target,
        task: Upkeep,
    },
    Refresh {
        view: Target,
        full: bool,
    },
    Undrop(Undrop),
    /// Removes the files of managed tables that were dropped over 7 days ago.
    Purge {
        dry_run: bool,
    },
    CopyInto(CopyInto),
    CopyTo {
        query: Box<Query>,
        path: String,
        options: Options,
    },
    /// It has no SQL: it reads files with the rights of the process.
    Import(Import),
    Sync {
        schema: Target,
        url: String,
        dry_run: bool,
    },
    ValidateLocation(Target),
    ValidateCredential {
        credential: Target,
        url: String,
        read_only: bool,
    },
    SetRetentionCheck(bool),
    Prepare {
        name: Name,
        prepared: Prepared,
    },
    Execute {
        name: Name,
        arguments: Vec<Expr>,
    },
    Deallocate(Option<Name>),
    Use(Target),
    SetAuthorization(Name),
    SetWorkspace(Name),
    Principal {
        kind: PrincipalKind,
        name: Name,
        change: PrincipalChange,
    },
    Create(Create),
    Alter {
        target: Target,
        if_exists: bool,
        change: Change,
    },
    Drop {
        target: Target,
        if_exists: bool,
        cascade: bool,
    },
    /// Without an effect it is `REVOKE`.
    Grant {
        effect: Option<Effect>,
        privileges: Vec<String>,
        on: Target,
        principals: Vec<Name>,
    },
    Show(Show),
    Sharing(Box<Sharing>),
    CreateToken(NewToken),
    DropToken(i64),
    /// Makes a restored home the live one.
    TakeOver {
        with_tokens: bool,
    },
    Propagate {
        key: Name,
        propagates: bool,
    },
}

/// An object as a statement names it. The name may be short.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) name: FullName,
}

/// Kept as SQL, and planned again at each `EXECUTE`, so it never outlives a grant.
#[derive(Clone)]
pub(crate) struct Prepared {
    pub(crate) types: Vec<sql::ast::DataType>,
    pub(crate) text: String,
}

pub(crate) enum PrincipalChange {
    Create {
        if_not_exists: bool,
        members: Vec<Member>,
        comment: Option<String>,
    },
    Drop {
        if_exists: bool,
    },
    AddMembers(Vec<Member>),
    DropMembers(Vec<Member>),
    Comment(Option<String>),
    Active(bool),
    /// `None` removes the attribute.
    Attributes(Vec<(String, Option<Attribute>)>),
}

pub(crate) struct Member {
    pub(crate) kind: PrincipalKind,
    pub(crate) name: Name,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum IfExists {
    Fail,
    Skip,
    Replace,
}

pub(crate) struct Create {
    pub(crate) target: Target,
    pub(crate) if_exists: IfExists,
    pub(crate) comment: Option<String>,
    pub(crate) properties: BTreeMap<String, String>,
    pub(crate) managed_location: Option<String>,
    pub(crate) definition: Definition,
}

impl Create {
    pub(crate) fn new(target: Target, if_exists: IfExists, definition: Definition) -> Self {
        Self { target, if_exists, comment: None, properties: BTreeMap::new(), managed_location: None, definition }
    }
}

pub(crate) enum Definition {
    Workspace,
    Catalog,
    Schema,
    Location {
        url: String,
        read_only: bool,
        credential: Option<Target>,
    },
    Credential(Credential),
    /// A share, recipient or provider, with what it needs on the metastore.
    Sharing(Privilege),
    Table(Box<TableDefinition>),
    MaterializedView(Box<TableDefinition>),
    View {
        columns: Vec<Column>,
        text: String,
    },
    /// `returns` is empty when it is to be inferred.
    Function {
        parameters: Vec<Parameter>,
        returns: String,
        text: String,
        /// With it, `text` is empty.
        wasm: Option<WasmDefinition>,
    },
}

pub(crate) struct WasmDefinition {
    pub(crate) source: ModuleSource,
    pub(crate) handler: String,
}

pub(crate) enum ModuleSource {
    Path(String),
    Bytes(Vec<u8>),
}

/// A filter or mask whose function is not yet resolved.
#[derive(Clone)]
pub(crate) struct NamedCall {
    pub(crate) function: FullName,
    pub(crate) arguments: Vec<Argument>,
}

pub(crate) enum Change {
    Owner(Name),
    Rename(FullName),
    Comment {
        column: Option<Name>,
        text: Option<String>,
    },
    /// `None` removes the tag.
    Tags {
        column: Option<Name>,
        tags: Vec<(Name, Option<String>)>,
    },
    RowFilter(Option<NamedCall>),
    Mask {
        column: Name,
        call: Option<NamedCall>,
    },
    CreatePolicy {
        if_exists: IfExists,
        policy: Box<PolicyDefinition>,
    },
    DropPolicy {
        name: Name,
        if_exists: bool,
    },
    Bind {
        workspace: Name,
        read_only: bool,
    },
    Unbind {
        workspace: Name,
    },
    Admit(Vec<Member>),
    Expel(Vec<Member>),
    ViewBody(String),
    ReadOnly(bool),
    /// A storage credential's options, all anew.
    Credential(Credential),
    UseCredential(Target),
    ManagedLocation(Option<String>),
    /// `None` removes the property.
    Properties(BTreeMap<String, Option<String>>),
}

pub(crate) struct PolicyDefinition {
    pub(crate) name: Name,
    pub(crate) comment: Option<String>,
    pub(crate) call: NamedCall,
    pub(crate) on_column: Option<Name>,
    pub(crate) to: Vec<Name>,
    pub(crate) except: Vec<Name>,
    pub(crate) when: Option<TagCondition>,
    pub(crate) matches: Vec<ColumnMatch>,
}

impl PolicyDefinition {
    /// It reaches nobody until the ids of its principals are filled in.
    pub(crate) fn with_call(&self, call: Call) -> TagPolicy {
        let mut policy = TagPolicy::new(self.name.clone(), call);
        (policy.on_column, policy.when) = (self.on_column.clone(), self.when.clone());
        (policy.matches, policy.comment) = (self.matches.clone(), self.comment.clone());
        policy
    }
}

pub(crate) enum Show {
    Objects { kind: Kind, within: FullName, like: Option<String> },
    Principals { kind: PrincipalKind, holding: Option<Name>, like: Option<String> },
    Columns(Target),
    Grants { principal: Option<Name>, on: Target },
    Policies { effective: bool, on: Target, only: Option<Name> },
    Tags(Target),
    Object { target: Target, extended: bool },
    Principal(Name),
    Tokens(Option<Name>),
    Sharing(SharingShow),
    PropagatingTags,
    UnprotectedCopies,
    Search(String),
    Query(Box<Query>),
    Properties { table: Target, only: Option<String> },
    History { table: Target, limit: Option<usize> },
    Detail(Target),
    Dropped { within: FullName, limit: Option<usize> },
}

impl Statement {
    /// Whether it runs under the metastore's write lock. One that writes files takes the lock once they are written.
    pub(crate) fn changes_metastore(&self) -> bool {
        match self {
            Self::Create(create) => !create.target.kind.stores_rows(),
            Self::Sharing(statement) => !statement.calls_a_provider(),
            Self::Principal { .. }
            | Self::Alter { .. }
            | Self::Drop { .. }
            | Self::Grant { .. }
            | Self::Undrop(_)
            | Self::CreateToken(_)
            | Self::TakeOver { .. }
            | Self::Propagate { .. }
            | Self::DropToken(_) => true,
            Self::Query(_)
            | Self::Explain { .. }
            | Self::Insert(_)
            | Self::Prepare { .. }
            | Self::Execute { .. }
            | Self::Deallocate(_)
            | Self::Use(_)
            | Self::SetAuthorization(_)
            | Self::SetWorkspace(_)
            | Self::SetRetentionCheck(_)
            | Self::Merge(_)
            | Self::Reshape { .. }
            | Self::Upkeep { .. }
            | Self::Refresh { .. }
            | Self::Purge { .. }
            | Self::CopyInto(_)
            | Self::CopyTo { .. }
            | Self::Import(_)
            | Self::Sync { .. }
            | Self::ValidateLocation(_)
            | Self::ValidateCredential { .. }
            | Self::Show(_) => false,
        }
    }

    /// Whether its text may go to an observer whole.
    pub(crate) fn is_free_of_secrets(&self) -> bool {
        match self {
            Self::Create(Create { definition: Definition::Credential(_), .. })
            | Self::Alter { change: Change::Credential(_), .. } => false,
            Self::Sharing(statement) => !statement.may_hold_a_token(),
            Self::Prepare { prepared, .. } => !may_hold_secret(&prepared.text),
            _ => true,
        }
    }

    /// Whether it may also remove what is left of tables that were dropped long ago. A reader never waits for that.
    pub(crate) fn tidies_up(&self) -> bool {
        self.changes_metastore()
            || matches!(
                self,
                Self::Create(_) | Self::Insert(_) | Self::Merge(_) | Self::Upkeep { .. } | Self::CopyInto(_)
            )
    }
}
