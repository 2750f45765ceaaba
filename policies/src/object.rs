//! Securable objects as the metastore stores them. Their JSON form is part of the metastore's format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::*;

/// Ids are never used twice, so an object that is created again starts with nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectId(pub i64);

/// The root of all objects.
pub const METASTORE: ObjectId = ObjectId(1);
/// The workspace that everyone may enter.
pub const DEFAULT_WORKSPACE: ObjectId = ObjectId(2);

/// The property of a workspace that names the catalog in which its sessions start.
pub const DEFAULT_CATALOG: &str = "default_catalog";

const MAX_TAG_VALUE_CHARS: usize = 1_000;

pub type Tags = BTreeMap<Name, String>;

/// A tag's key whose values, and those who may set it, are limited.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct GovernedTag {
    /// With none, the tag takes no value.
    pub values: Vec<String>,
    pub comment: Option<String>,
    /// Beside admins.
    pub assigners: Vec<PrincipalId>,
}

impl GovernedTag {
    pub fn require_allowed(&self, key: &Name, value: &str) -> Result<()> {
        let allowed: Vec<_> = self.values.iter().map(|value| sql::quote_string(value)).collect();
        match allowed.is_empty() {
            true if !value.is_empty() => bail!(InvalidArgument, "The governed tag {key} takes no value."),
            false if !self.values.iter().any(|known| known == value) => {
                bail!(
                    InvalidArgument,
                    "The governed tag {key} takes {}, and not {}.",
                    allowed.join(" or "),
                    sql::quote_string(value)
                )
            }
            _ => Ok(()),
        }
    }
}

pub fn require_tag_value(value: &str) -> Result<()> {
    if value.chars().count() > MAX_TAG_VALUE_CHARS {
        bail!(LimitExceeded, "A tag's value may have at most {MAX_TAG_VALUE_CHARS} characters.");
    }
    Ok(())
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub id: ObjectId,
    pub parent: Option<ObjectId>,
    pub name: Name,
    pub owner: PrincipalId,
    pub details: Details,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub properties: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: Tags,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub columns: Vec<Column>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_filter: Option<Call>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub policies: Vec<TagPolicy>,
    /// The filters and masks that came with a table's rows or its name, the oldest first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inherited: Vec<TablePolicy>,
    /// Inherited ones that only earlier versions need, since their sources have replaced all rows under other terms.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub superseded: Vec<TablePolicy>,
    /// For the metastore, a catalog or a schema: the URL under which its new managed tables go.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub managed_location: Option<String>,
    /// Only the metastore has any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub governed_tags: BTreeMap<Name, GovernedTag>,
    #[serde(default, skip_serializing_if = "Stamps::is_empty")]
    pub stamps: Stamps,
}

/// A time in Unix seconds, and a principal's name at that time.
pub type Stamp = Option<Box<(i64, Name)>>;

/// Who made an object, and who last changed its record. Either is unknown for what an earlier format held.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stamps {
    pub created: Stamp,
    pub altered: Stamp,
}

impl Stamps {
    fn is_empty(&self) -> bool {
        self.created.is_none() && self.altered.is_none()
    }
}

/// Records that differ only in their stamps say the same, and commands compare records to find what has changed.
impl PartialEq for Stamps {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Object {
    pub fn new(id: ObjectId, parent: Option<ObjectId>, name: Name, owner: PrincipalId, details: Details) -> Self {
        Self {
            id,
            parent,
            name,
            owner,
            details,
            comment: None,
            properties: BTreeMap::new(),
            tags: Tags::new(),
            columns: Vec::new(),
            row_filter: None,
            policies: Vec::new(),
            inherited: Vec::new(),
            superseded: Vec::new(),
            managed_location: None,
            governed_tags: BTreeMap::new(),
            stamps: Stamps::default(),
        }
    }

    pub fn kind(&self) -> Kind {
        match self.details {
            Details::Metastore => Kind::Metastore,
            Details::Workspace => Kind::Workspace,
            Details::ExternalLocation(_) => Kind::ExternalLocation,
            Details::Catalog(_) => Kind::Catalog,
            Details::Schema => Kind::Schema,
            Details::StorageCredential(_) => Kind::StorageCredential,
            Details::Table(Table { materializes: Some(_), .. }) => Kind::MaterializedView,
            Details::Table(_) => Kind::Table,
            Details::View(_) => Kind::View,
            Details::Function(_) => Kind::Function,
            Details::Share(_) => Kind::Share,
            Details::Recipient(_) => Kind::Recipient,
            Details::Provider(_) => Kind::Provider,
        }
    }

    pub fn column(&self, name: &Name) -> Option<&Column> {
        self.columns.iter().find(|column| name.is(&column.name))
    }

    pub fn column_mut(&mut self, name: &Name) -> Result<&mut Column> {
        let names = self.columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ");
        self.columns.iter_mut().find(|column| name.is(&column.name)).ok_or_else(|| {
            ErrorClass::NotFound("COLUMN")
                .error(format_args!("{} has no column {name}. Its columns are: {names}.", self.name))
        })
    }

    /// Its own tags, or those of one of its columns.
    pub fn tags_mut(&mut self, column: Option<&Name>) -> Result<&mut Tags> {
        if !Privilege::ApplyTag.applies_to(self.kind()) {
            bail!(UnsupportedStatement, "Tags go on catalogs, schemas, tables, views and columns.");
        }
        Ok(match column {
            Some(column) => &mut self.column_mut(column)?.tags,
            None => &mut self.tags,
        })
    }

    /// The row filter and masks attached to this object itself, and the calls of its tag policies and inherited ones.
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let masks = self.columns.iter().filter_map(|column| column.mask.as_ref());
        let inherited = self.inherited.iter().filter_map(|policy| policy.call.as_ref());
        self.row_filter.iter().chain(masks).chain(self.policies.iter().map(|policy| &policy.call)).chain(inherited)
    }

    /// The columns that its attached and inherited filters and masks take as arguments, or that the inherited ones mask.
    pub fn policy_columns(&self) -> impl Iterator<Item = &Name> {
        let attached = self.row_filter.iter().chain(self.columns.iter().filter_map(|column| column.mask.as_ref()));
        attached.flat_map(Call::columns).chain(self.inherited.iter().flat_map(TablePolicy::columns))
    }

    /// The SQL that a view or function runs with its owner's rights.
    pub fn body(&self) -> Option<&Body> {
        match &self.details {
            Details::View(view) => Some(&view.body),
            Details::Function(function) => Some(&function.body),
            _ => None,
        }
    }

    /// For a table or a materialized view.
    pub fn table(&self) -> Option<&Table> {
        match &self.details {
            Details::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The folder outside the home that it owns: an external location's, a table's, or its managed location.
    pub fn url(&self) -> Option<&str> {
        match &self.details {
            Details::ExternalLocation(location) => Some(&location.url),
            Details::Table(table) => table.url(),
            Details::Metastore | Details::Catalog(_) | Details::Schema => self.managed_location.as_deref(),
            Details::Workspace
            | Details::View(_)
            | Details::Function(_)
            | Details::StorageCredential(_)
            | Details::Share(_)
            | Details::Recipient(_)
            | Details::Provider(_) => None,
        }
    }

    pub fn wasm(&self) -> Option<&WasmCode> {
        match &self.details {
            Details::Function(function) => function.wasm.as_ref(),
            _ => None,
        }
    }

    /// For a copy that leaves the home: clears locations, properties and the comments on columns.
    pub fn forget_what_no_decision_reads(&mut self) {
        // Policy files declare a workspace's properties, so a plan compares them.
        if self.kind() != Kind::Workspace {
            self.properties.clear();
        }
        self.stamps = Stamps::default();
        self.superseded.clear();
        self.managed_location = None;
        self.columns.iter_mut().for_each(|column| column.comment = None);
        match &mut self.details {
            Details::Table(table) => {
                table.location.clear();
                table.materializes.iter_mut().for_each(|query| *query = View::default());
            }
            Details::StorageCredential(credential) => credential.options.clear(),
            Details::ExternalLocation(location) => location.url.clear(),
            Details::Provider(provider) => provider.endpoint.clear(),
            Details::Metastore
            | Details::Workspace
            | Details::Catalog(_)
            | Details::Schema
            | Details::View(_)
            | Details::Function(_)
            | Details::Share(_)
            | Details::Recipient(_) => {}
        }
    }

    pub fn bindings(&self) -> &[WorkspaceBinding] {
        match &self.details {
            Details::Catalog(catalog) => &catalog.bindings,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Details {
    Metastore,
    Workspace,
    ExternalLocation(ExternalLocation),
    Catalog(Catalog),
    Schema,
    Table(Table),
    View(View),
    Function(Function),
    StorageCredential(StorageCredential),
    Share(Share),
    Recipient(Recipient),
    Provider(Provider),
}

impl Details {
    /// A catalog that is open to every workspace.
    pub fn catalog() -> Self {
        Self::Catalog(Catalog::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Catalog {
    /// With none, every workspace may use the catalog.
    pub bindings: Vec<WorkspaceBinding>,
    /// The provider and the name of the share whose tables it holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<(ObjectId, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct WorkspaceBinding {
    pub workspace: ObjectId,
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub body: Body,
    /// The query's name for each of the view's columns. A column added to a source later stays out.
    pub outputs: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub parameters: Vec<Parameter>,
    pub returns: String,
    pub body: Body,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wasm: Option<WasmCode>,
}

impl Function {
    /// What `returns` holds for a function that gives rows. Each column is a name and a type, as SQL.
    pub fn table_of(columns: &[String]) -> String {
        format!("TABLE ({})", columns.join(", "))
    }

    /// For a function that gives rows, the list of their columns.
    pub fn result_columns(&self) -> Option<&str> {
        self.returns.strip_prefix("TABLE (")?.strip_suffix(')')
    }

    /// Its SQL body becomes a call of that code, so that whatever takes a function takes this one.
    pub fn implement_with(&mut self, code: WasmCode) -> Result<()> {
        let parameters: Vec<_> =
            self.parameters.iter().map(|parameter| crate::sql::backticked(parameter.name.as_str())).collect();
        self.body.text = format!("{}({})", code.name()?, parameters.join(", "));
        self.wasm = Some(code);
        Ok(())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WasmCode {
    /// The SHA-256 under which the metastore holds the module.
    pub module: String,
    pub handler: String,
}

impl WasmCode {
    /// What the function's own body calls it. It means nothing anywhere else.
    pub fn name(&self) -> Result<Name> {
        Name::new(&format!("wasm {} {}", self.module, self.handler))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Parameter {
    pub name: Name,
    pub data_type: String,
    /// SQL for a constant, which a call that leaves the parameter out gives to it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
}

impl Parameter {
    pub fn new(name: Name, data_type: impl Into<String>) -> Self {
        Self { name, data_type: data_type.into(), default: None }
    }
}

/// As in `CREATE FUNCTION`.
impl std::fmt::Display for Parameter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.name, self.data_type)?;
        self.default.iter().try_for_each(|default| write!(f, " DEFAULT {default}"))
    }
}

/// Stored SQL, with what its names meant where it was written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Body {
    pub text: String,
    /// The `catalog.schema` that completes short names.
    pub schema: FullName,
    pub relations: Vec<FullName>,
    pub functions: Vec<FullName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// In the case that it was declared with.
    pub name: String,
    /// As SQL, such as `decimal(10,2)`.
    pub data_type: String,
    pub nullable: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub comment: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub tags: Tags,
    /// Those of its tags that came with the data, and that nobody has set since.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub followed: Tags,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mask: Option<Call>,
    /// Under Delta's column mapping, its id and physical name, which a rename leaves as they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id: Option<(i64, String)>,
    /// Whether it was declared `CHAR(n)`. Filters and masks get its values without the spaces at their end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub padded: bool,
    /// For a generated column, the columns that it is computed from. It would show what a mask on one of them hides.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub generated_from: Vec<Name>,
}

impl Column {
    /// Whether files hold both in one place. Switching column mapping on leaves a column's name as its physical one.
    pub fn is_stored_as(&self, other: &Self) -> bool {
        match (&self.id, &other.id) {
            (Some(own), Some(theirs)) => own == theirs,
            (Some((_, physical)), None) => *physical == other.name,
            (None, Some((_, physical))) => *physical == self.name,
            (None, None) => self.name.to_lowercase() == other.name.to_lowercase(),
        }
    }

    pub fn new(name: impl Into<String>, data_type: impl Into<String>) -> Self {
        let (name, data_type) = (name.into(), data_type.into());
        let (tags, followed) = (Tags::new(), Tags::new());
        Self {
            name,
            data_type,
            nullable: true,
            comment: None,
            tags,
            followed,
            mask: None,
            id: None,
            padded: false,
            generated_from: Vec::new(),
        }
    }
}

/// A function used as a row filter or a mask. A mask's own column precedes these arguments.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Call {
    pub function: ObjectId,
    pub arguments: Vec<Argument>,
}

impl Call {
    /// As `ALTER TABLE` spells it. `clause` is `ON` for a row filter and `USING COLUMNS` for a mask.
    pub fn as_sql(&self, facts: &dyn Facts, clause: &str) -> Result<String> {
        let function = Securable::load(facts, self.function)?;
        Ok(match self.arguments.is_empty() && clause != "ON" {
            true => function.full_name().to_string(),
            false => format!("{} {clause} ({})", function.full_name(), self.argument_list()),
        })
    }

    pub fn columns(&self) -> impl Iterator<Item = &Name> {
        self.arguments.iter().filter_map(Argument::column)
    }

    pub(crate) fn argument_list(&self) -> String {
        self.arguments.iter().map(Argument::to_string).collect::<Vec<_>>().join(", ")
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Argument {
    /// A column, or in a tag policy the alias of one.
    Column(Name),
    /// A literal, as SQL.
    Constant(String),
}

impl Argument {
    pub(crate) fn column(&self) -> Option<&Name> {
        match self {
            Self::Column(name) => Some(name),
            Self::Constant(_) => None,
        }
    }
}

impl std::fmt::Display for Argument {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Column(name) => name.fmt(f),
            Self::Constant(text) => f.write_str(text),
        }
    }
}
