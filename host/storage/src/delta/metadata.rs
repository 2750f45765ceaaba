//! A table's protocol, columns and properties, apart from its rows.

use std::collections::{BTreeMap, HashMap};

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use deltalake::kernel::engine::arrow_conversion::TryIntoKernel;
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{
    Action, EagerSnapshot, Metadata, MetadataExt, Protocol, StructField, StructType, StructTypeExt,
};
use deltalake::logstore::CommitOrBytes;
use deltalake::protocol::DeltaOperation;
use deltalake::{DeltaTable, DeltaTableError};
use lakewarden_policies::sql::quote_name;
use lakewarden_policies::{Error, ErrorClass, Name, Result, bail};
use serde_json::json;

use super::properties::{
    CHANGE_FEED, CHECKPOINT_PROTECTION, MAPPING_MODE, STATISTICS_COLUMNS, checked, is_same_key, require_removable,
};
use super::protocol::{Needs, is_on};
use crate::delta::snapshot::DeltaSnapshot;
use crate::delta::write::CHANGE_TYPE;

/// A property with this prefix holds a `CHECK` constraint.
pub const CONSTRAINT_PREFIX: &str = "delta.constraints.";
const MAX_COLUMN_ID: &str = "delta.columnMapping.maxColumnId";
const FEED_COLUMNS: [&str; 3] = [CHANGE_TYPE, "_commit_version", "_commit_timestamp"];

pub struct Layout {
    pub schema: Schema,
    pub partition_columns: Vec<String>,
    pub properties: BTreeMap<String, String>,
}

/// It is an empty table in memory. After each change, its protocol names every feature that it uses.
#[derive(Clone)]
pub struct TableMetadata {
    pub(crate) snapshot: EagerSnapshot,
}

impl PartialEq for TableMetadata {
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

impl TableMetadata {
    async fn from_parts(protocol: Protocol, metadata: Metadata) -> Result<Self> {
        let build = async {
            let (mut table, actions) =
                (DeltaTable::new_in_memory(), vec![Action::Protocol(protocol), Action::Metadata(metadata)]);
            let bytes =
                CommitData::new(actions, DeltaOperation::FileSystemCheck {}, HashMap::new(), Vec::new()).get_bytes()?;
            table.log_store().write_commit_entry(0, CommitOrBytes::LogBytes(bytes), uuid::Uuid::nil()).await?;
            table.load().await?;
            Ok::<_, DeltaTableError>(Self { snapshot: table.snapshot()?.snapshot().clone() })
        };
        build.await.map_err(refused)
    }

    async fn fitted(old: Option<&Protocol>, metadata: Metadata, needs: Needs) -> Result<Self> {
        if is_on(&metadata, CHANGE_FEED) {
            let schema = metadata.parse_schema().map_err(refused)?;
            let is_taken = |name: &&str| schema.fields().any(|field| field.name().eq_ignore_ascii_case(name));
            if let Some(name) = FEED_COLUMNS.into_iter().find(is_taken) {
                bail!(InvalidArgument, "A table with {CHANGE_FEED} cannot have a column {name}, which the feed adds.");
            }
        }
        let protocol = needs.and_those_of(&metadata).and_then(|needs| needs.protocol(old)).map_err(refused)?;
        Self::from_parts(protocol, metadata).await
    }

    async fn changed(&self, metadata: deltalake::kernel::DeltaResult<Metadata>, needs: Needs) -> Result<Self> {
        let new = Self::fitted(Some(self.snapshot.protocol()), metadata.map_err(refused)?, needs).await?;
        // Files hold the columns under other names, and would read as NULL.
        if new.is_mapped() != self.is_mapped() {
            bail!(UnsupportedStatement, "Column mapping is chosen when a table is created, and cannot be changed.");
        }
        Ok(new)
    }

    pub async fn of(table: &DeltaSnapshot) -> Result<Self> {
        Self::from_parts(table.snapshot.protocol().clone(), table.snapshot.metadata().clone()).await
    }

    /// For a new table, or the next version of one that is replaced. That keeps its id, and its protocol never falls.
    pub async fn new(layout: Layout, replaces: Option<&DeltaSnapshot>) -> Result<Self> {
        let (properties, needs) = checked(layout.properties)?;
        // `deltalake` gives mapped columns their names and ids. The protocol that it picks leaves features out.
        let mapping = properties.iter().filter(|(key, _)| *key == MAPPING_MODE);
        let create = DeltaTable::new_in_memory().create().with_columns(fields(&layout.schema)?);
        let create = create.with_configuration(mapping.map(|(key, value)| (key, Some(value))));
        let table = create.with_partition_columns(layout.partition_columns).await.map_err(refused)?;
        let mut metadata = table.snapshot().map_err(refused)?.metadata().clone();
        let mut all = properties.clone();
        if let Some(old) = replaces {
            // Neither may fall.
            for key in [CHECKPOINT_PROTECTION, MAX_COLUMN_ID] {
                let number = |metadata: &Metadata| metadata.configuration().get(key)?.parse::<u64>().ok();
                let highest = number(old.snapshot.metadata()).max(number(&metadata));
                all.extend(highest.map(|number| (key.to_owned(), number.to_string())));
            }
            metadata = metadata.with_table_id(old.id().to_owned()).map_err(refused)?;
        }
        let metadata = all.into_iter().try_fold(metadata, |metadata, (key, value)| metadata.add_config_key(key, value));
        let new = Self::fitted(replaces.map(|old| old.snapshot.protocol()), metadata.map_err(refused)?, needs).await?;
        new.require_named_columns(&properties).map(|()| new)
    }

    /// A writer passes over a column that it does not find.
    fn require_named_columns(&self, set: &BTreeMap<String, String>) -> Result<()> {
        let (schema, named) = (self.snapshot.schema(), &self.snapshot.table_properties().data_skipping_stats_columns);
        let is_column = |path: &[String]| path.first().is_some_and(|name| schema.field(name).is_some());
        if set.contains_key(STATISTICS_COLUMNS)
            && !named.as_ref().is_some_and(|named| named.iter().all(|column| is_column(column.path())))
        {
            bail!(InvalidArgument, "The property {STATISTICS_COLUMNS} lists columns, spelled as the table has them.");
        }
        Ok(())
    }

    fn is_mapped(&self) -> bool {
        let mode = json!(self.snapshot.table_configuration().column_mapping_mode());
        mode != "none"
    }

    fn metadata(&self) -> Metadata {
        self.snapshot.metadata().clone()
    }

    pub fn table_id(&self) -> &str {
        self.snapshot.metadata().id()
    }

    pub fn schema(&self) -> SchemaRef {
        self.snapshot.arrow_schema()
    }

    pub fn partition_columns(&self) -> &[String] {
        self.snapshot.metadata().partition_columns()
    }

    /// What each row must satisfy, beside `NOT NULL`: how a message names it, and the condition in Spark's SQL.
    pub fn conditions(&self) -> Result<Vec<(String, String)>> {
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

    pub fn has_check(&self, name: &Name) -> bool {
        self.snapshot
            .metadata()
            .configuration()
            .keys()
            .filter_map(|key| key.strip_prefix(CONSTRAINT_PREFIX))
            .any(|found| name.is(found))
    }

    pub async fn with_columns(self, columns: &Schema) -> Result<Self> {
        if self.is_mapped() {
            bail!(DeltaError, "ADD COLUMN is not supported on a table with column mapping.");
        }
        let all: Vec<_> = self.snapshot.schema().fields().cloned().chain(fields(columns)?).collect();
        let schema = StructType::try_new(all).map_err(refused)?;
        self.changed(self.metadata().with_schema(&schema), Needs::default()).await
    }

    fn stored_keys(&self, is_meant: impl Fn(&str) -> bool) -> Vec<String> {
        self.snapshot.metadata().configuration().keys().filter(|key| is_meant(key)).cloned().collect()
    }

    pub async fn with_properties(self, properties: BTreeMap<String, String>) -> Result<Self> {
        let (properties, needs) = checked(properties)?;
        let respelled = self.stored_keys(|old| properties.keys().any(|key| key != old && is_same_key(key, old)));
        let metadata = respelled.iter().try_fold(self.metadata(), |metadata, key| metadata.remove_config_key(key));
        let set = |metadata: Metadata, (key, value): (String, String)| metadata.add_config_key(key, value);
        let metadata = metadata.and_then(|metadata| properties.clone().into_iter().try_fold(metadata, set));
        let new = self.changed(metadata, needs).await?;
        new.require_named_columns(&properties).map(|()| new)
    }

    pub async fn without_properties(self, keys: &[String]) -> Result<Self> {
        let stored = self.stored_keys(|old| keys.iter().any(|key| is_same_key(key, old)));
        for key in keys {
            require_removable(key, stored.iter().any(|old| is_same_key(key, old)))?;
        }
        let metadata = stored.iter().try_fold(self.metadata(), |metadata, key| metadata.remove_config_key(key));
        self.changed(metadata, Needs::default()).await
    }

    pub async fn with_check(self, name: &Name, condition: &str) -> Result<Self> {
        let metadata =
            self.metadata().add_config_key(format!("{CONSTRAINT_PREFIX}{}", name.as_str()), condition.to_owned());
        self.changed(metadata, Needs::default()).await
    }

    pub async fn with_nullable(self, column: &Name, nullable: bool) -> Result<Self> {
        let schema = self.snapshot.schema();
        let changed = |field: &StructField| StructField {
            nullable: if column.is(field.name()) { nullable } else { field.nullable },
            ..field.clone()
        };
        let schema = StructType::try_new(schema.fields().map(changed)).map_err(refused)?;
        self.changed(self.metadata().with_schema(&schema), Needs::default()).await
    }
}
