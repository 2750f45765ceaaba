//! A table's protocol, columns and properties, apart from its rows.

use std::collections::{BTreeMap, HashMap};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{
    Action, DataType, EagerSnapshot, Metadata, MetadataExt, Protocol, StructField, StructType, StructTypeExt,
    new_metadata,
};
use deltalake::logstore::CommitOrBytes;
use deltalake::protocol::DeltaOperation;
use deltalake::{DeltaResult, DeltaTable, DeltaTableError};
use lakewarden_policies::sql::quote_name;
use lakewarden_policies::{Error, ErrorClass, Name, Result};

use super::OpenTable;
use super::properties::{normalized, spelled};

/// A property with this prefix holds a `CHECK` constraint.
pub(crate) const CONSTRAINT_PREFIX: &str = "delta.constraints.";

pub(crate) struct Layout {
    pub(crate) schema: Schema,
    pub(crate) partition_columns: Vec<String>,
    pub(crate) properties: BTreeMap<String, String>,
}

/// It is an empty table in memory. `deltalake` changes that one, and so says which protocol a change needs.
#[derive(Clone)]
pub(crate) struct Blueprint {
    table: DeltaTable,
    pub(super) snapshot: EagerSnapshot,
}

impl PartialEq for Blueprint {
    fn eq(&self, other: &Self) -> bool {
        (self.snapshot.protocol(), self.snapshot.metadata()) == (other.snapshot.protocol(), other.snapshot.metadata())
    }
}

fn refused(error: impl Into<DeltaTableError>) -> Error {
    ErrorClass::DeltaError.error(format_args!("Delta cannot define the table in this way: {}", error.into()))
}

fn fields(schema: &Schema) -> Result<Vec<StructField>> {
    let columns: StructType = schema.try_into_kernel().map_err(refused)?;
    Ok(columns.fields().cloned().collect())
}

impl Blueprint {
    fn from_table(table: DeltaResult<DeltaTable>) -> Result<Self> {
        table.and_then(|table| Ok(Self { snapshot: table.snapshot()?.snapshot().clone(), table })).map_err(refused)
    }

    async fn from_parts(protocol: &Protocol, metadata: deltalake::kernel::DeltaResult<Metadata>) -> Result<Self> {
        let build = async {
            let (mut table, actions) =
                (DeltaTable::new_in_memory(), vec![Action::Protocol(protocol.clone()), Action::Metadata(metadata?)]);
            let bytes =
                CommitData::new(actions, DeltaOperation::FileSystemCheck {}, HashMap::new(), Vec::new()).get_bytes()?;
            table.log_store().write_commit_entry(0, CommitOrBytes::LogBytes(bytes), uuid::Uuid::nil()).await?;
            table.load().await.map(|()| table)
        };
        Self::from_table(build.await)
    }

    pub(crate) async fn of(table: &OpenTable) -> Result<Self> {
        Self::from_parts(table.snapshot.protocol(), Ok(table.snapshot.metadata().clone())).await
    }

    /// For a new table, or the next version of one that is replaced. That keeps its id, and its protocol never falls.
    pub(crate) async fn new(mut layout: Layout, replaces: Option<&OpenTable>) -> Result<Self> {
        layout.properties = normalized(layout.properties)?;
        let configuration = layout.properties.iter().map(|(key, value)| (key, Some(value)));
        let create = DeltaTable::new_in_memory().create().with_columns(fields(&layout.schema)?);
        let create = create.with_partition_columns(layout.partition_columns).with_configuration(configuration);
        let new = Self::from_table(create.with_raise_if_key_not_exists(false).await)?;
        let Some(old) = replaces else { return Ok(new) };

        let mut protocol = old.snapshot.protocol().clone();
        if protocol != *new.snapshot.protocol() {
            let spare =
                StructType::try_new([StructField::nullable(uuid::Uuid::new_v4().simple().to_string(), DataType::LONG)])
                    .map_err(refused)?;
            let bare = Self::from_parts(&protocol, new_metadata(&spare, [""; 0], [("", ""); 0])).await?;
            protocol = bare
                .with_columns(&layout.schema)
                .await?
                .with_properties(layout.properties)
                .await?
                .snapshot
                .protocol()
                .clone();
        }
        Self::from_parts(&protocol, new.metadata().with_table_id(old.id().to_owned())).await
    }

    fn metadata(&self) -> Metadata {
        self.snapshot.metadata().clone()
    }

    pub(crate) fn schema(&self) -> SchemaRef {
        self.snapshot.arrow_schema()
    }

    pub(crate) fn partition_columns(&self) -> &[String] {
        self.snapshot.metadata().partition_columns()
    }

    /// What each row must satisfy, beside `NOT NULL`: how a message names it, and the condition in Spark's SQL.
    pub(crate) fn conditions(&self) -> Result<Vec<(String, String)>> {
        let (schema, properties) = (self.snapshot.schema(), self.snapshot.metadata().configuration());
        let check = |(key, sql): (&String, &String)| {
            Some((format!("the constraint {}", key.strip_prefix(CONSTRAINT_PREFIX)?), sql.clone()))
        };
        let mut found: Vec<_> = properties.iter().filter_map(check).collect();
        found.sort();
        for column in schema.get_generated_columns().map_err(refused)? {
            let condition = format!("{} <=> ({})", quote_name(&column.name), column.generation_expr);
            found.push((format!("the rule of the generated column {}", column.name), condition));
        }
        for invariant in schema.get_invariants().map_err(refused)? {
            found.push((format!("the invariant on {}", invariant.field_name), invariant.invariant_sql));
        }
        Ok(found)
    }

    pub(crate) fn has_check(&self, name: &Name) -> bool {
        self.snapshot
            .metadata()
            .configuration()
            .keys()
            .filter_map(|key| key.strip_prefix(CONSTRAINT_PREFIX))
            .any(|found| name.is(found))
    }

    pub(crate) async fn with_columns(self, columns: &Schema) -> Result<Self> {
        Self::from_table(self.table.add_columns().with_fields(fields(columns)?).await)
    }

    pub(crate) async fn with_properties(self, properties: BTreeMap<String, String>) -> Result<Self> {
        let change = self.table.set_tbl_properties().with_properties(normalized(properties)?.into_iter().collect());
        Self::from_table(change.with_raise_if_not_exists(false).await)
    }

    pub(crate) async fn without_properties(self, keys: &[String]) -> Result<Self> {
        let metadata = keys.iter().try_fold(self.metadata(), |metadata, key| metadata.remove_config_key(spelled(key)));
        Self::from_parts(self.snapshot.protocol(), metadata).await
    }

    pub(crate) async fn with_check(self, name: &Name, condition: &str) -> Result<Self> {
        // `deltalake` would give the condition DataFusion's meaning and spelling, so it only picks the protocol.
        let raised = Self::from_table(
            self.table.clone().add_constraint().with_constraint(uuid::Uuid::new_v4().to_string(), "true").await,
        )?;
        let metadata =
            self.metadata().add_config_key(format!("{CONSTRAINT_PREFIX}{}", name.as_str()), condition.to_owned());
        Self::from_parts(raised.snapshot.protocol(), metadata).await
    }

    pub(crate) async fn with_nullable(self, column: &Name, nullable: bool) -> Result<Self> {
        let schema = self.snapshot.schema();
        let changed = |field: &StructField| StructField {
            nullable: if column.is(field.name()) { nullable } else { field.nullable },
            ..field.clone()
        };
        let schema = StructType::try_new(schema.fields().map(changed)).map_err(refused)?;
        Self::from_parts(self.snapshot.protocol(), self.metadata().with_schema(&schema)).await
    }
}
