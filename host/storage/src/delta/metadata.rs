//! A table's protocol, columns and properties, apart from its rows.

use lakewarden_sql::FieldChange;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::{Field, Schema, SchemaRef};
use deltalake::kernel::transaction::CommitData;
use deltalake::kernel::{Action, DataType, DomainMetadata, Metadata, Protocol, Snapshot, StructType, StructTypeExt};
use deltalake::logstore::CommitOrBytes;
use deltalake::protocol::DeltaOperation;
use deltalake::{DeltaResult, DeltaTable, DeltaTableError};
use lakewarden_policies::sql::quote_name;
use lakewarden_policies::{Error, ErrorClass, Name, Result, bail};
use lakewarden_sql::FieldEdit;
use serde_json::{Value, json};

use super::columns::Columns;
use super::definition::Definition;
use super::fields::{self, GENERATED};
use super::identity::Identity;
use super::properties::{COMMIT_TIMES, DELETION_VECTORS, STATISTICS_COLUMNS, checked, is_same_key, require_removable};
use super::protocol::{has_feature, is_on};
use super::row_ids;
use super::stamps::{Stamps, domain_of};
use crate::delta::snapshot::DeltaSnapshot;

/// A property with this prefix holds a `CHECK` constraint.
pub const CONSTRAINT_PREFIX: &str = "delta.constraints.";
const CLUSTERING_DOMAIN: &str = "delta.clustering";

pub struct Layout {
    pub schema: Schema,
    /// What the columns have beyond their names and types.
    pub edits: Vec<FieldEdit>,
    pub partition_columns: Vec<String>,
    pub clustering: Vec<Vec<String>>,
    pub properties: BTreeMap<String, String>,
}

/// After each change, its protocol names every feature that it uses.
#[derive(Clone)]
pub struct TableMetadata {
    /// That of the table, or after a change an empty table in memory.
    pub(crate) snapshot: Arc<Snapshot>,
    pub(crate) columns: Arc<Columns>,
    /// By their physical names.
    pub(crate) clustering: Vec<Vec<String>>,
    /// What the log has.
    pub(crate) stored_clustering: Vec<Vec<String>>,
    identities: Vec<Identity>,
}

impl PartialEq for TableMetadata {
    fn eq(&self, other: &Self) -> bool {
        (self.snapshot.protocol(), self.snapshot.metadata(), &self.clustering)
            == (other.snapshot.protocol(), other.snapshot.metadata(), &other.clustering)
    }
}

pub(crate) fn refused(error: impl Into<DeltaTableError>) -> Error {
    ErrorClass::DeltaError.error(format_args!("Delta cannot define the table in this way: {}", error.into()))
}

async fn in_memory(protocol: Protocol, metadata: Metadata) -> DeltaResult<Snapshot> {
    let (log, actions) =
        (DeltaTable::new_in_memory().log_store(), vec![Action::Protocol(protocol), Action::Metadata(metadata)]);
    let bytes = CommitData::new(actions, DeltaOperation::FileSystemCheck {}, HashMap::new(), Vec::new()).get_bytes()?;
    log.write_commit_entry(0, CommitOrBytes::LogBytes(bytes), uuid::Uuid::nil()).await?;
    Snapshot::try_new(&log, None).await
}

/// Each as the way to it.
fn required_fields(of: &StructType, path: &[String], found: &mut Vec<Vec<String>>) {
    for field in of.fields() {
        let own = [path, std::slice::from_ref(field.name())].concat();
        if let DataType::Struct(inside) = field.data_type() {
            required_fields(inside, &own, found);
        }
        found.extend((!field.nullable && !path.is_empty()).then_some(own));
    }
}

impl TableMetadata {
    fn from_parts(
        snapshot: Arc<Snapshot>,
        columns: Arc<Columns>,
        [clustering, stored_clustering]: [Vec<Vec<String>>; 2],
    ) -> Self {
        let identities =
            columns.logical.fields().iter().enumerate().filter_map(|(at, field)| Identity::of(at, field)).collect();
        Self { snapshot, columns, clustering, stored_clustering, identities }
    }

    pub async fn of(table: &DeltaSnapshot) -> Result<Self> {
        let mut clustering = Vec::new();
        if has_feature(table.snapshot.protocol(), "clustering") {
            let domain = domain_of(&table.folder, &table.snapshot, CLUSTERING_DOMAIN).await?.unwrap_or_default();
            // The protocol shows names, and Spark writes paths.
            let path = |own: &Value| {
                own.as_str().map(|name| vec![name.to_owned()]).or_else(|| serde_json::from_value(own.clone()).ok())
            };
            clustering.extend(
                domain.get("clusteringColumns").and_then(Value::as_array).into_iter().flatten().filter_map(path),
            );
        }
        Ok(Self::from_parts(table.snapshot.clone(), table.columns.clone(), [clustering.clone(), clustering]))
    }

    /// For a new table, or the next version of one that is replaced. That keeps its id, and its protocol never falls.
    pub async fn new(layout: Layout, replaces: Option<&DeltaSnapshot>) -> Result<Self> {
        let old = match replaces {
            Some(old) => Some(Self::of(old).await?),
            None => None,
        };
        let (properties, needs) = checked(layout.properties)?;
        let mut definition =
            Definition::new(&layout.schema, layout.partition_columns, old.as_ref().map(|old| old.snapshot.metadata()));
        (definition.needs, definition.protocol) = (needs, old.as_ref().map(|old| old.snapshot.protocol().clone()));
        definition.properties.extend(properties.clone());
        layout
            .edits
            .iter()
            .try_for_each(|(path, change)| fields::change_field(&mut definition.schema, path, path, change))?;
        definition.give_ids(false);
        definition.cluster_by(&layout.clustering)?;
        let new = Self::defined(definition, old.map(|old| old.clustering).unwrap_or_default()).await?;
        new.require_named_columns(&properties).map(|()| new)
    }

    pub(crate) async fn defined(definition: Definition, stored_clustering: Vec<Vec<String>>) -> Result<Self> {
        let clustering = definition.clustering.clone();
        let (protocol, metadata) = definition.into_actions()?;
        let snapshot = in_memory(protocol, metadata).await.map_err(refused)?;
        let columns = Columns::of(&snapshot).map_err(refused)?;
        Ok(Self::from_parts(snapshot.into(), columns, [clustering, stored_clustering]))
    }

    pub(crate) fn draft(&self) -> Result<Definition> {
        let mut definition =
            Definition::of(self.snapshot.protocol(), self.snapshot.metadata(), self.columns.is_mapped())
                .map_err(refused)?;
        definition.clustering.clone_from(&self.clustering);
        self.identities.iter().for_each(|identity| definition.note_last(identity));
        Ok(definition)
    }

    async fn changed(&self, change: impl FnOnce(&mut Definition) -> Result<()>) -> Result<Self> {
        let mut definition = self.draft()?;
        change(&mut definition)?;
        Self::defined(definition, self.stored_clustering.clone()).await
    }

    /// What a commit says of the definition, once its rows are written.
    pub(crate) fn actions_after(&self, base: Option<&DeltaSnapshot>) -> DeltaResult<Vec<Action>> {
        let (protocol, mut metadata, mut actions) =
            (self.snapshot.protocol(), self.snapshot.metadata().clone(), Vec::new());
        let stored = |identity: &Identity| {
            Identity::of(identity.position, self.columns.logical.field(identity.position))?.last()
        };
        if self.identities.iter().any(|identity| identity.last() != stored(identity)) {
            let mut definition = Definition::of(protocol, &metadata, self.columns.is_mapped())?;
            self.identities.iter().for_each(|identity| definition.note_last(identity));
            metadata = definition.metadata()?;
        }
        if base.is_none_or(|base| base.snapshot.protocol() != protocol) {
            actions.push(Action::Protocol(protocol.clone()));
        }
        if base.is_none_or(|base| *base.snapshot.metadata() != metadata) {
            actions.push(Action::Metadata(metadata));
        }
        if self.clustering != self.stored_clustering {
            let configuration =
                json!({"clusteringColumns": self.clustering, "domainName": CLUSTERING_DOMAIN}).to_string();
            actions.push(Action::DomainMetadata(DomainMetadata {
                domain: CLUSTERING_DOMAIN.to_owned(),
                configuration,
                removed: false,
            }));
        }
        Ok(actions)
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

    pub fn table_id(&self) -> &str {
        self.snapshot.metadata().id()
    }

    pub fn schema(&self) -> SchemaRef {
        self.columns.logical.clone()
    }

    pub fn partition_columns(&self) -> &[String] {
        self.snapshot.metadata().partition_columns()
    }

    /// The way to each column or field of `CLUSTER BY`.
    pub fn clustered_by(&self) -> Vec<Vec<String>> {
        let definition = self.draft().ok().filter(|_| !self.clustering.is_empty());
        definition.iter().flat_map(|own| self.clustering.iter().filter_map(|path| own.logical_path(path))).collect()
    }

    pub fn identities(&self) -> &[Identity] {
        &self.identities
    }

    /// Whether it makes the values of this column itself.
    pub fn supplies(&self, column: &Name) -> bool {
        let is_generated =
            |field: &Field| [GENERATED, super::identity::START].iter().any(|key| field.metadata().contains_key(*key));
        self.columns.logical.fields().iter().any(|field| column.is(field.name()) && is_generated(field))
    }

    /// What the columns have beyond their names, types and comments, as a definition gives it.
    pub fn column_rules(&self) -> Vec<FieldEdit> {
        let mut found = Vec::new();
        for field in self.columns.logical.fields() {
            let own = |key| field.metadata().get(key).cloned();
            let identity = Identity::of(0, field).map(|own| FieldChange::Identity {
                start: own.start,
                step: own.step,
                takes_values: own.takes_values,
            });
            let change = identity
                .or(own(GENERATED).map(FieldChange::Generated))
                .or(own(fields::DEFAULT).map(|sql| FieldChange::Default(Some(sql))));
            found.extend(change.map(|change| (vec![field.name().clone()], change)));
        }
        found.extend(self.required_fields().into_iter().map(|path| (path, FieldChange::Nullable(false))));
        found
    }

    pub fn widens_types(&self) -> bool {
        is_on(self.snapshot.metadata(), super::properties::TYPE_WIDENING)
    }

    pub(crate) fn uses_vectors(&self) -> bool {
        is_on(self.snapshot.metadata(), DELETION_VECTORS) && has_feature(self.snapshot.protocol(), "deletionVectors")
    }

    pub(crate) fn row_id_fields(&self) -> Vec<Field> {
        row_ids::stored_fields(self.snapshot.protocol(), self.snapshot.metadata())
    }

    pub(crate) fn stamps(&self) -> Stamps {
        let (protocol, metadata) = (self.snapshot.protocol(), self.snapshot.metadata());
        let time = has_feature(protocol, "inCommitTimestamp") && is_on(metadata, COMMIT_TIMES);
        Stamps { time, row_ids: row_ids::are_assigned(protocol, metadata) }
    }

    /// The way to each field of a struct that is `NOT NULL`.
    pub fn required_fields(&self) -> Vec<Vec<String>> {
        let mut found = Vec::new();
        required_fields(&self.snapshot.schema(), &[], &mut found);
        found
    }

    /// What each row must satisfy, beside a column's `NOT NULL`: how a message names it, and the condition in Spark's SQL.
    pub fn conditions(&self) -> Result<Vec<(String, String)>> {
        let check = |(key, sql): (&String, &String)| {
            Some((format!("the constraint {}", key.strip_prefix(CONSTRAINT_PREFIX)?), sql.clone()))
        };
        let mut found: Vec<_> = self.snapshot.metadata().configuration().iter().filter_map(check).collect();
        found.sort();
        for field in self.columns.logical.fields() {
            let condition = |sql| format!("{} <=> ({sql})", quote_name(field.name()));
            let name = || format!("the rule of the generated column {}", field.name());
            found.extend(field.metadata().get(GENERATED).map(|sql| (name(), condition(sql))));
        }
        for invariant in self.snapshot.schema().get_invariants().map_err(refused)? {
            found.push((format!("the invariant on {}", invariant.field_name), invariant.invariant_sql));
        }
        let required = self
            .required_fields()
            .into_iter()
            .map(|path| path.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join("."));
        found.extend(required.map(|path| (format!("NOT NULL on {path}"), format!("{path} IS NOT NULL"))));
        Ok(found)
    }

    pub fn has_check(&self, name: &Name) -> bool {
        let keys = self.snapshot.metadata().configuration().keys();
        keys.filter_map(|key| key.strip_prefix(CONSTRAINT_PREFIX)).any(|found| name.is(found))
    }

    pub async fn with_fields(self, edits: &[FieldEdit]) -> Result<Self> {
        self.changed(|definition| edits.iter().try_for_each(|(path, change)| definition.change_field(path, change)))
            .await
    }

    pub async fn with_clustering(self, paths: &[Vec<String>]) -> Result<Self> {
        self.changed(|definition| definition.cluster_by(paths)).await
    }

    pub async fn with_properties(self, properties: BTreeMap<String, String>) -> Result<Self> {
        let (properties, needs) = checked(properties)?;
        let new = self.changed(|definition| definition.set_properties(properties.clone(), needs)).await?;
        new.require_named_columns(&properties).map(|()| new)
    }

    pub async fn without_properties(self, keys: &[String]) -> Result<Self> {
        let remove = |definition: &mut Definition, key: &String| {
            let count = definition.properties.len();
            definition.properties.retain(|old, _| !is_same_key(key, old));
            require_removable(key, definition.properties.len() < count)
        };
        self.changed(|definition| keys.iter().try_for_each(|key| remove(definition, key))).await
    }

    pub async fn with_check(self, name: &Name, condition: &str) -> Result<Self> {
        let key = format!("{CONSTRAINT_PREFIX}{}", name.as_str());
        self.changed(|definition| {
            definition.properties.insert(key, condition.to_owned());
            Ok(())
        })
        .await
    }
}
