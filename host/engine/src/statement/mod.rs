//! The statements that Lakewarden runs. Whatever does not parse into one of these is refused.

mod alter;
mod create;
mod cursor;
mod parse;
mod policy;
mod show;

use std::collections::BTreeMap;

use lakewarden_policies::sql::ast::{Expr, Query};
use lakewarden_policies::*;

pub(crate) use cursor::Spellings;
pub(crate) use parse::parse;

pub(crate) enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        query: Box<Query>,
    },
    Insert(Insert),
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
}

/// An object as a statement names it. The name may be short.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) name: FullName,
}

pub(crate) struct Insert {
    pub(crate) table: Target,
    pub(crate) columns: InsertColumns,
    pub(crate) source: Box<Query>,
}

pub(crate) enum InsertColumns {
    InOrder,
    Listed(Vec<Name>),
    ByName,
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
    pub(crate) definition: Definition,
}

pub(crate) enum Definition {
    Workspace,
    Catalog,
    Schema,
    Location {
        url: String,
        read_only: bool,
    },
    Table(Box<TableDefinition>),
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

#[derive(Default)]
pub(crate) struct TableDefinition {
    pub(crate) columns: Vec<Column>,
    pub(crate) masks: Vec<(Name, NamedCall)>,
    pub(crate) row_filter: Option<NamedCall>,
    pub(crate) partition_columns: Vec<Name>,
    pub(crate) location: Option<String>,
    pub(crate) query: Option<Box<Query>>,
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
    Query(Box<Query>),
}

impl Statement {
    /// Whether it runs under the metastore's write lock. `CREATE TABLE` takes the lock once its rows are written.
    pub(crate) fn changes_metastore(&self) -> bool {
        match self {
            Self::Create(create) => create.target.kind != Kind::Table,
            Self::Principal { .. } | Self::Alter { .. } | Self::Drop { .. } | Self::Grant { .. } => true,
            Self::Query(_)
            | Self::Explain { .. }
            | Self::Insert(_)
            | Self::Prepare { .. }
            | Self::Execute { .. }
            | Self::Deallocate(_)
            | Self::Use(_)
            | Self::SetAuthorization(_)
            | Self::SetWorkspace(_)
            | Self::Show(_) => false,
        }
    }
}
