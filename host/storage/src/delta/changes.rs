//! A table's changes over a range of versions.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, TimestampMillisecondArray};
use datafusion::arrow::datatypes::{SchemaRef, UInt64Type};
use datafusion::catalog::TableProvider;
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::internal_err;
use datafusion::execution::{SendableRecordBatchStream, SessionState, TaskContext};
use datafusion::physical_plan::execution_plan::reset_plan_states;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use deltalake::kernel::{Action, DataType, Metadata, StructType};
use futures::{StreamExt, TryStreamExt, stream};
use lakewarden_functions::errors::explain_error;
use lakewarden_policies::{ErrorClass, ReadGrant, Result, bail};

use super::properties::{CHANGE_FEED, MAPPING_MODE};
use super::protocol::is_on;
use crate::delta::snapshot::{AsOf, History};
use crate::source::TableSnapshot;

const PHYSICAL_NAME: &str = "delta.columnMapping.physicalName";

pub(crate) struct Commit<'a> {
    pub(crate) version: u64,
    /// In Unix milliseconds.
    pub(crate) time: i64,
    /// For the first of a range, and each that changes it.
    pub(crate) metadata: Option<&'a Metadata>,
    pub(crate) actions: Vec<Action>,
}

/// Whether `new` differs only by the fields that it adds.
fn is_kept(old: &StructType, new: &StructType) -> bool {
    fn holds(old: &DataType, new: &DataType) -> bool {
        match (old, new) {
            (DataType::Struct(old), DataType::Struct(new)) => is_kept(old, new),
            (DataType::Array(old), DataType::Array(new)) => holds(&old.element_type, &new.element_type),
            (DataType::Map(old), DataType::Map(new)) => {
                holds(&old.key_type, &new.key_type) && holds(&old.value_type, &new.value_type)
            }
            _ => old == new,
        }
    }
    old.fields().all(|field| {
        new.field(field.name()).is_some_and(|now| {
            holds(field.data_type(), now.data_type())
                && field.metadata.get(PHYSICAL_NAME) == now.metadata.get(PHYSICAL_NAME)
        })
    })
}

impl History {
    /// The change feed of these versions, both included, and the last of them, whose columns it has.
    pub async fn changes(
        &self,
        _: &ReadGrant,
        state: &SessionState,
        from: AsOf,
        to: Option<AsOf>,
    ) -> Result<(Self, Arc<dyn TableProvider>)> {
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
        let mut times = HashMap::new();
        let note = |commit: Commit<'_>| -> Result<()> {
            times.insert(commit.version, commit.time);
            Ok(())
        };
        end.each_commit(first, true, ErrorClass::InvalidArgument, note).await?;
        let feed = end.loaded_for_feed(first).await?.scan_cdf().with_starting_version(first).with_ending_version(last);
        let plan = feed.build(state, None).await.map_err(|error| self.folder.failed(error))?;
        let plan = end.file_columns()?.mend(plan).map_err(explain_error)?;
        let feed = Feed { schema: plan.schema(), plan, times: Arc::new(times) };
        let rows = StreamingTable::try_new(feed.schema.clone(), vec![Arc::new(feed)]).map_err(explain_error)?;
        Ok((end, Arc::new(rows)))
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
        let last = self.snapshot.metadata();
        let gone = |_| refusal.error(format_args!("The history does not reach back to version {first}."));
        let fits = |earlier: &Metadata| {
            earlier.partition_columns() == last.partition_columns()
                && earlier.configuration().get(MAPPING_MODE) == last.configuration().get(MAPPING_MODE)
                && earlier.parse_schema().is_ok_and(|old| is_kept(&old, &self.snapshot.schema()))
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

/// Keeps the optimizer out of `deltalake`'s plan, whose scans of no files it cannot sort.
#[derive(Debug)]
struct Feed {
    schema: SchemaRef,
    plan: Arc<dyn ExecutionPlan>,
    times: Arc<HashMap<u64, i64>>,
}

/// Puts in the times that history and time travel go by. `deltalake` takes whatever a commit says of itself.
fn timed(rows: &RecordBatch, times: &HashMap<u64, i64>) -> datafusion::common::Result<RecordBatch> {
    let [others @ .., versions, _] = rows.columns() else { return internal_err!("The feed lacks its last columns.") };
    let Some(numbers) = versions.as_primitive_opt::<UInt64Type>() else {
        return internal_err!("The feed's versions are not numbers.");
    };
    let made: TimestampMillisecondArray = numbers.iter().map(|version| times.get(&version?).copied()).collect();
    let columns = others.iter().cloned().chain([versions.clone(), Arc::new(made) as ArrayRef]);
    Ok(RecordBatch::try_new(rows.schema(), columns.collect())?)
}

impl PartitionStream for Feed {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, context: Arc<TaskContext>) -> SendableRecordBatchStream {
        let rows = reset_plan_states(self.plan.clone()).and_then(|plan| execute_stream(plan, context));
        let times = self.times.clone();
        let rows = stream::iter([rows]).try_flatten().map(move |rows| rows.and_then(|rows| timed(&rows, &times)));
        Box::pin(RecordBatchStreamAdapter::new(self.schema.clone(), rows))
    }
}
