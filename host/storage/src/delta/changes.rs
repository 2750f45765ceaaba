//! A table's changes over a range of versions.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{DataType as ArrowType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use deltalake::kernel::{Action, DataType, Metadata, MetadataValue, StructField, StructType};
use lakewarden_functions::errors::carry;
use lakewarden_policies::{ErrorClass, ReadGrant, Result, bail};
use lakewarden_sql::timestamp;

use super::fields::{PHYSICAL_NAME, TYPE_CHANGES};
use super::properties::{CHANGE_FEED, MAPPING_MODE};
use super::protocol::is_on;
use super::reader::{Output, Part, Reader};
use super::vectors;
use crate::delta::snapshot::{AsOf, DeltaSnapshot, History};
use crate::delta::write::CHANGE_TYPE;
use crate::source::TableSnapshot;

pub(crate) struct Commit<'a> {
    pub(crate) version: u64,
    /// In Unix milliseconds.
    pub(crate) time: i64,
    /// For the first of a range, and each that changes it.
    pub(crate) metadata: Option<&'a Metadata>,
    pub(crate) actions: Vec<Action>,
}

/// Whether `new` differs only by the fields that it adds. With `follows`, it may also rename, drop and widen fields.
fn is_kept(old: &StructType, new: &StructType, follows: bool) -> bool {
    fn holds(old: &DataType, new: &DataType, follows: bool, is_widened: bool) -> bool {
        match (old, new) {
            (DataType::Struct(old), DataType::Struct(new)) => is_kept(old, new, follows),
            (DataType::Array(old), DataType::Array(new)) => {
                holds(&old.element_type, &new.element_type, follows, is_widened)
            }
            (DataType::Map(old), DataType::Map(new)) => {
                holds(&old.key_type, &new.key_type, follows, is_widened)
                    && holds(&old.value_type, &new.value_type, follows, is_widened)
            }
            _ => old == new || is_widened,
        }
    }
    let stored = |field: &StructField| match field.metadata.get(PHYSICAL_NAME) {
        Some(MetadataValue::String(name)) => name.clone(),
        _ => field.name().clone(),
    };
    let by_name: HashMap<_, _> = new.fields().map(|field| (stored(field), field)).collect();
    let mut is_related = false;
    let fits = old.fields().all(|field| match by_name.get(&stored(field)) {
        Some(now) => {
            is_related = true;
            let is_widened = follows && now.metadata.contains_key(TYPE_CHANGES);
            (follows || now.name() == field.name()) && holds(field.data_type(), now.data_type(), follows, is_widened)
        }
        None => follows && new.fields().all(|field| field.metadata.contains_key(PHYSICAL_NAME)),
    });
    // A table that was replaced has none of its old columns.
    fits && (is_related || old.fields().next().is_none())
}

impl History {
    /// The change feed of these versions, both included, and the last of them, whose columns it has.
    pub async fn changes(&self, _: &ReadGrant, from: AsOf, to: Option<AsOf>) -> Result<(Self, Arc<dyn TableProvider>)> {
        if !is_on(self.snapshot.metadata(), CHANGE_FEED) {
            bail!(
                InvalidArgument,
                "The table records no changes. They are recorded after: ALTER TABLE … SET TBLPROPERTIES (delta.enableChangeDataFeed = true)"
            );
        }
        let first = match from {
            AsOf::Version(version) => version,
            AsOf::Time(time) => self.first_version_since(time).await?,
        };
        let last = self.version_at(to.unwrap_or(AsOf::Version(self.version()))).await?.min(self.version());
        if first > last {
            bail!(
                InvalidArgument,
                "No version lies in that range. The newest is {}. See DESCRIBE HISTORY.",
                self.version()
            );
        }
        let end = self.as_of(AsOf::Version(last)).await?;
        let (mut commits, mut parts) = (Vec::new(), Vec::new());
        let note = |commit: Commit<'_>| -> Result<()> {
            commits.push((commit.version, commit.time, commit.actions));
            Ok(())
        };
        end.each_commit(first, true, ErrorClass::InvalidArgument, note).await?;
        for (version, time, actions) in commits {
            parts.extend(changed_parts(&end, version, time, actions).await?);
        }
        let added =
            [(CHANGE_TYPE, ArrowType::Utf8), ("_commit_version", ArrowType::Int64), ("_commit_timestamp", timestamp())];
        let added = added.map(|(name, data_type)| Arc::new(Field::new(name, data_type, true)));
        let own = end
            .scan_schema()
            .fields()
            .iter()
            .map(|field| Arc::new(Field::clone(field).with_nullable(true)))
            .collect::<Vec<_>>();
        let schema = Schema::new([own, added.into()].concat()).into();
        Ok((end.clone(), Arc::new(Feed { table: end.0, schema, parts })))
    }

    /// Visits the commits from `first` to this version. With `as_feed`, each must have recorded its changes.
    ///
    /// It fails unless all their files can be read with this version's columns and partitions, and hold no other column.
    pub(crate) async fn each_commit(
        &self,
        first: u64,
        as_feed: bool,
        refusal: ErrorClass,
        mut visit: impl FnMut(Commit<'_>) -> Result<()> + Send,
    ) -> Result<()> {
        // A recipient gets the files themselves, with all that they hold.
        let (last, follows) = (self.snapshot.metadata(), refusal != ErrorClass::SharingError);
        let gone = |_| refusal.error(format_args!("The history does not reach back to version {first}."));
        let fits = |earlier: &Metadata| {
            let Ok(old) = earlier.parse_schema() else { return false };
            let partitions = |metadata: &Metadata, schema: &StructType| {
                let stored = |name: &String| {
                    schema
                        .field(name)
                        .and_then(|field| field.metadata.get(PHYSICAL_NAME))
                        .map_or(name.clone(), ToString::to_string)
                };
                metadata.partition_columns().iter().map(stored).collect::<Vec<_>>()
            };
            let uses_ids =
                |metadata: &Metadata| metadata.configuration().get(MAPPING_MODE).is_some_and(|mode| mode == "id");
            let is_mapped_alike = earlier.configuration().get(MAPPING_MODE) == last.configuration().get(MAPPING_MODE);
            partitions(earlier, &old) == partitions(last, &self.snapshot.schema())
                && (is_mapped_alike || (follows && !uses_ids(earlier) && !uses_ids(last)))
                && is_kept(&old, &self.snapshot.schema(), follows)
        };
        let mut current = self.as_of(AsOf::Version(first)).await.map_err(gone)?.snapshot.metadata().clone();
        let times: HashMap<_, _> = self.versions().await?.into_iter().collect();
        for version in first..=self.version() {
            let Some((actions, time)) = self.folder.commit_at(version).await?.zip(times.get(&version)) else {
                return Err(refusal.error(format_args!("The history no longer holds version {version}.")));
            };
            let defined = actions
                .iter()
                .find_map(|action| if let Action::Metadata(metadata) = action { Some(metadata.clone()) } else { None });
            let removes = actions.iter().any(|action| matches!(action, Action::Remove(_)));
            // What the first commit removes was written under the definition before it.
            let before = match first.checked_sub(1).filter(|_| version == first && removes && defined.is_some()) {
                Some(before) => {
                    Some(self.as_of(AsOf::Version(before)).await.map_err(gone)?.snapshot.metadata().clone())
                }
                None => None,
            };
            let is_new = version == first || defined.is_some();
            current = defined.unwrap_or(current);
            if is_new && !(fits(&current) && before.iter().all(fits)) {
                return Err(refusal.error(format_args!(
                    "The columns or partitions change within those versions, at or after {version}. Ask for a range without that."
                )));
            } else if as_feed && !is_on(&current, CHANGE_FEED) {
                return Err(refusal.error(format_args!("No change feed was recorded for version {version}.")));
            }
            visit(Commit { version, time: time.timestamp_millis(), metadata: is_new.then_some(&current), actions })?;
        }
        Ok(())
    }
}

struct Feed {
    table: DeltaSnapshot,
    schema: SchemaRef,
    parts: Vec<Part>,
}

impl fmt::Debug for Feed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ChangeFeed")
    }
}

#[async_trait]
impl TableProvider for Feed {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let output = |position: usize| match position.checked_sub(self.table.columns.physical.len()) {
            Some(constant) => {
                let (field, stored) =
                    (self.schema.field(position).clone(), (constant == 0).then(|| CHANGE_TYPE.to_owned()));
                Output::Extra { field, constant, counts: false, stored }
            }
            None => Output::Column(position),
        };
        let positions = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let reader =
            Reader { table: &self.table, schema: self.schema(), outputs: positions.into_iter().map(output).collect() };
        reader.plan(session, self.parts.clone(), false).await.map_err(carry)
    }
}

/// The rows that one commit has changed. Its change files stand for its others.
async fn changed_parts(table: &DeltaSnapshot, version: u64, time: i64, actions: Vec<Action>) -> Result<Vec<Part>> {
    let has_feed = actions.iter().any(|action| matches!(action, Action::Cdc(_)));
    let (folder, mut parts) = (&table.folder, Vec::new());
    let mut add = |part: Part, kind: Option<&str>| {
        let time = ScalarValue::TimestampMicrosecond(Some(time.saturating_mul(1_000)), Some("UTC".into()));
        parts.push(Part { constants: vec![kind.into(), version.cast_signed().into(), time], ..part })
    };
    let (mut added, mut removed) = (Vec::new(), BTreeMap::new());
    for action in actions {
        match action {
            Action::Cdc(file) => add(
                Part {
                    path: file.path,
                    size: file.size.unsigned_abs(),
                    partition: file.partition_values,
                    ..Part::default()
                },
                None,
            ),
            Action::Add(file) if file.data_change && !has_feed => {
                let (size, partition, vector) = (file.size.unsigned_abs(), file.partition_values, file.deletion_vector);
                added.push(Part { path: file.path, size, partition, vector, ..Part::default() })
            }
            Action::Remove(file) if file.data_change && !has_feed => {
                let path = folder.inside(&file.path)?;
                let size = match file.size {
                    Some(size) => Some(size.unsigned_abs()),
                    None => folder.store.file(&path).await?.map(|found| found.size),
                };
                let partition =
                    file.partition_values.or_else(|| table.columns.partitions.is_empty().then(Default::default));
                let Some((size, partition)) = size.zip(partition) else {
                    bail!(DeltaError, "Version {version} removes a file without saying what it held. Start after it.")
                };
                removed.insert(
                    path,
                    Part { path: file.path, size, partition, vector: file.deletion_vector, ..Part::default() },
                );
            }
            _ => {}
        }
    }
    for new in added {
        let Some(old) = removed.remove(&folder.inside(&new.path)?) else {
            add(new, Some("insert"));
            continue;
        };
        // Only its deletion vector has changed.
        let (before, after) =
            (vectors::read(folder, old.vector.as_ref()).await?, vectors::read(folder, new.vector.as_ref()).await?);
        add(Part { only: Some(&after - &before), ..old }, Some("delete"));
        add(Part { only: Some(before - after), ..new }, Some("insert"));
    }
    removed.into_values().for_each(|old| add(old, Some("delete")));
    Ok(parts)
}
