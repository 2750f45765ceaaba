//! The statements that Lakewarden runs. Whatever does not parse into one of these is refused.

use std::collections::BTreeMap;

use lakewarden_policies::sql::ast::{Expr, Query};
use lakewarden_policies::*;

use crate::credential::Credential;
use crate::import::Import;
use crate::options::Options;
use crate::session::SessionChange;
use crate::sharing::{Sharing, SharingShow};
use crate::steward::Steward;
use crate::storage::{CopyInto, MaintenanceTask, Undrop};
use crate::table::{SchemaChange, TableDefinition};
use crate::token::NewToken;
use crate::transaction::TransactionControl;
use crate::write::{Insert, Merge};

#[derive(Clone)]
pub enum Statement {
    Query(Box<Query>),
    Explain {
        analyze: bool,
        query: Box<Query>,
    },
    Insert(Insert),
    Merge(Box<Merge>),
    AlterSchema {
        table: Target,
        if_exists: bool,
        change: SchemaChange,
    },
    Maintenance {
        table: Target,
        task: MaintenanceTask,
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
    /// `CONVERT TO DELTA`, for a folder of Parquet files.
    Convert {
        path: String,
        partitions: Vec<Column>,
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
    /// `REFRESH TABLE`.
    Reopen(Target),
    Analyze {
        table: Target,
        columns: Vec<Name>,
    },
    Session(SessionChange),
    Transaction(TransactionControl),
    /// With its id.
    Cancel(String),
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
        until: Option<Until>,
    },
    Steward(Steward),
    Classify {
        scope: Target,
        dry_run: bool,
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
pub struct Target {
    pub kind: Kind,
    pub name: FullName,
}

/// Kept as SQL, and planned again at each `EXECUTE`, so it never outlives a grant.
#[derive(Clone)]
pub struct Prepared {
    pub types: Vec<sql::ast::DataType>,
    /// As it was written, with its parentheses. The parser cannot read all types as it prints them.
    pub type_list: String,
    pub text: String,
}

#[derive(Clone)]
pub enum PrincipalChange {
    Create {
        if_not_exists: bool,
        members: Vec<Member>,
        comment: Option<String>,
    },
    Drop {
        if_exists: bool,
    },
    AddMembers(Vec<Member>, Option<Until>),
    /// With `force`, also where a policy or a view compares names with data.
    Rename {
        to: Name,
        force: bool,
    },
    DropMembers(Vec<Member>),
    Comment(Option<String>),
    Active(bool),
    /// `None` removes the attribute.
    Attributes(Vec<(String, Option<Attribute>)>),
}

#[derive(Clone)]
pub struct Member {
    pub kind: PrincipalKind,
    pub name: Name,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Fail,
    Skip,
    Replace,
}

#[derive(Clone)]
pub struct Create {
    pub target: Target,
    pub if_exists: IfExists,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
    pub managed_location: Option<String>,
    pub definition: Definition,
}

impl Create {
    pub fn new(target: Target, if_exists: IfExists, definition: Definition) -> Self {
        Self { target, if_exists, comment: None, properties: BTreeMap::new(), managed_location: None, definition }
    }
}

#[derive(Clone)]
pub enum Definition {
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
    /// `returns` is empty, or a table without columns, when it is to be inferred.
    Function {
        parameters: Vec<Parameter>,
        returns: String,
        text: String,
        /// With it, `text` is empty.
        wasm: Option<WasmDefinition>,
    },
}

#[derive(Clone)]
pub struct WasmDefinition {
    pub source: ModuleSource,
    pub handler: String,
}

#[derive(Clone)]
pub enum ModuleSource {
    Path(String),
    Bytes(Vec<u8>),
}

/// A filter or mask whose function is not yet resolved.
#[derive(Clone)]
pub struct NamedCall {
    pub function: FullName,
    pub arguments: Vec<Argument>,
}

#[derive(Clone)]
pub enum Change {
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
    DefaultCatalog(Option<Target>),
    ViewBody(String),
    ReadOnly(bool),
    /// A storage credential's options, all anew.
    Credential(Credential),
    UseCredential(Target),
    ManagedLocation(Option<String>),
    /// `None` removes the property.
    Properties(BTreeMap<String, Option<String>>),
}

#[derive(Clone)]
pub struct PolicyDefinition {
    pub name: Name,
    pub comment: Option<String>,
    pub call: NamedCall,
    pub on_column: Option<Name>,
    pub to: Vec<Name>,
    pub except: Vec<Name>,
    pub when: Option<TagCondition>,
    pub matches: Vec<ColumnMatch>,
}

impl PolicyDefinition {
    /// It reaches nobody until the ids of its principals are filled in.
    pub fn with_call(&self, call: Call) -> TagPolicy {
        let mut policy = TagPolicy::new(self.name.clone(), call);
        (policy.on_column, policy.when) = (self.on_column.clone(), self.when.clone());
        (policy.matches, policy.comment) = (self.matches.clone(), self.comment.clone());
        policy
    }
}

#[derive(Clone)]
pub enum Show {
    Objects {
        kind: Kind,
        within: FullName,
        like: Option<String>,
    },
    Principals {
        kind: PrincipalKind,
        holding: Option<Name>,
        like: Option<String>,
    },
    /// The built-in ones, and with `with_users` also those of the session and the current schema.
    Functions {
        with_users: bool,
        like: Option<String>,
    },
    Columns(Target),
    /// `SHOW CREATE TABLE`.
    Definition(Target),
    /// With the values that `PARTITION` gives.
    Partitions(Target, Vec<(Name, Expr)>),
    /// `SHOW TABLE EXTENDED`.
    Extended {
        within: FullName,
        like: Option<String>,
    },
    Json(Target),
    Grants {
        principal: Option<Name>,
        on: Target,
    },
    Policies {
        effective: bool,
        on: Target,
        only: Option<Name>,
    },
    Tags(Target),
    Object {
        target: Target,
        extended: bool,
    },
    Principal(Name),
    Tokens(Option<Name>),
    Sharing(SharingShow),
    GrantsTo(Name),
    AccessRequests,
    GovernedTags,
    PropagatingTags,
    Statements,
    UnprotectedCopies,
    Search(String),
    Query(Box<Query>),
    Properties {
        table: Target,
        only: Option<String>,
    },
    History {
        table: Target,
        limit: Option<usize>,
    },
    Detail(Target),
    Dropped {
        within: FullName,
        limit: Option<usize>,
    },
}
