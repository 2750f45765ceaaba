//! A table's definition while it is being changed, and Delta's rules for such changes.

use std::collections::BTreeMap;

use datafusion::arrow::datatypes::Schema;
use delta_kernel::expressions::ColumnName;
use deltalake::DeltaResult;
use deltalake::kernel::{Metadata, Protocol};
use lakewarden_policies::sql::quote_name;
use lakewarden_policies::{Result, bail};
use lakewarden_sql::FieldChange;
use serde_json::{Value, json};

use super::fields::{self, ID, PHYSICAL_NAME, each_field, field_as_json, metadata_of, translated};
use super::identity::{HIGHEST, Identity};
use super::metadata::refused;
use super::properties::{
    CHANGE_FEED, CHECKPOINT_PROTECTION, COMMIT_TIMES, MAPPING_MODE, MAX_COLUMN_ID, STATISTICS_COLUMNS, TYPE_WIDENING,
    is_same_key,
};
use super::protocol::Needs;
use super::row_ids::{COLUMN_KEYS, ROW_TRACKING, SUSPENDED};
use super::stamps::TIMED_SINCE;
use crate::delta::write::CHANGE_TYPE;

const FEED_COLUMNS: [&str; 3] = [CHANGE_TYPE, "_commit_version", "_commit_timestamp"];
const MAX_CLUSTERING: usize = 4;
const NAME: &str = "/name";

pub(crate) struct Definition {
    /// The rest of its `metaData` action.
    action: Value,
    pub(crate) schema: Value,
    partitions: Vec<String>,
    pub(crate) properties: BTreeMap<String, String>,
    /// By their physical names.
    pub(crate) clustering: Vec<Vec<String>>,
    /// A new table has none.
    pub(crate) protocol: Option<Protocol>,
    pub(crate) needs: Needs,
    /// `None` for a table without files, which goes by its property.
    is_mapped: Option<bool>,
}

impl Definition {
    pub(crate) fn new(schema: &Schema, partitions: Vec<String>, replaces: Option<&Metadata>) -> Self {
        let id = replaces.map_or_else(|| uuid::Uuid::new_v4().to_string(), |old| old.id().to_owned());
        let format = json!({"provider": "parquet", "options": {}});
        let mut new = Self {
            action: json!({"id": id, "format": format, "createdTime": chrono::Utc::now().timestamp_millis()}),
            schema: json!({"type": "struct", "fields": schema.fields().iter().map(|field| field_as_json(field)).collect::<Vec<_>>()}),
            partitions,
            properties: BTreeMap::new(),
            clustering: Vec::new(),
            protocol: None,
            needs: Needs::default(),
            is_mapped: None,
        };
        replaces.into_iter().for_each(|old| new.carry_on_from(old));
        new
    }

    pub(crate) fn of(protocol: &Protocol, metadata: &Metadata, is_mapped: bool) -> DeltaResult<Self> {
        Ok(Self {
            action: json!(metadata),
            schema: serde_json::from_str(metadata.schema_string())?,
            partitions: metadata.partition_columns().to_vec(),
            properties: metadata.configuration().clone().into_iter().collect(),
            clustering: Vec::new(),
            protocol: Some(protocol.clone()),
            needs: Needs::default(),
            is_mapped: Some(is_mapped),
        })
    }

    /// Takes over what speaks of the table's history, and so outlasts a replacement or a restore.
    pub(crate) fn carry_on_from(&mut self, newest: &Metadata) {
        let lasting =
            [CHECKPOINT_PROTECTION, MAX_COLUMN_ID, COMMIT_TIMES].into_iter().chain(TIMED_SINCE).chain(COLUMN_KEYS);
        for key in lasting {
            self.properties.remove(key);
            self.properties.extend(newest.configuration().get(key).map(|value| (key.to_owned(), value.clone())));
        }
    }

    fn is_on(&self, flag: &str) -> bool {
        self.properties.get(flag).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    fn is_mapped(&self) -> bool {
        self.is_mapped.unwrap_or_else(|| self.properties.get(MAPPING_MODE).is_some_and(|mode| mode != "none"))
    }

    /// Under mapping, gives each new field an id and a physical name. With `are_in_files`, all keep the names that they have.
    pub(crate) fn give_ids(&mut self, are_in_files: bool) {
        if !self.is_mapped() {
            return;
        }
        let mut highest = self.properties.get(MAX_COLUMN_ID).and_then(|id| id.parse::<i64>().ok()).unwrap_or_default();
        each_field(&mut self.schema, &mut |field| {
            highest = highest.max(metadata_of(field).and_then(|own| own.get(ID)?.as_i64()).unwrap_or_default());
        });
        each_field(&mut self.schema, &mut |field| {
            let name = field.get("name").cloned().filter(|_| are_in_files);
            if let Some(metadata) = metadata_of(field).filter(|own| are_in_files || !own.contains_key(ID)) {
                highest += 1;
                let name = name.unwrap_or_else(|| json!(format!("col-{}", uuid::Uuid::new_v4())));
                metadata.extend([(ID.to_owned(), json!(highest)), (PHYSICAL_NAME.to_owned(), name)]);
            }
        });
        self.properties.insert(MAX_COLUMN_ID.to_owned(), highest.to_string());
    }

    fn physical_key(&self) -> String {
        if self.is_mapped() { format!("/metadata/{PHYSICAL_NAME}") } else { NAME.to_owned() }
    }

    pub(crate) fn logical_path(&self, physical: &[String]) -> Option<Vec<String>> {
        translated(&self.schema, physical, [&self.physical_key(), NAME])
    }

    pub(crate) fn physical_path(&self, logical: &[String]) -> Option<Vec<String>> {
        translated(&self.schema, logical, [NAME, &self.physical_key()])
    }

    pub(crate) fn cluster_by(&mut self, paths: &[Vec<String>]) -> Result<()> {
        if !paths.is_empty() && !self.partitions.is_empty() {
            bail!(InvalidArgument, "A table is partitioned or clustered, and not both.");
        } else if paths.len() > MAX_CLUSTERING {
            bail!(LimitExceeded, "CLUSTER BY takes at most {MAX_CLUSTERING} columns.");
        }
        self.clustering.clear();
        for path in paths {
            let Some(physical) = self.physical_path(path) else {
                bail!(NotFound("COLUMN"), "CLUSTER BY names {}, which is not a column of the table.", path.join("."))
            };
            let of = path.iter().try_fold(&self.schema, |of, name| {
                let is_it = |field: &&Value| {
                    field
                        .pointer(NAME)
                        .and_then(Value::as_str)
                        .is_some_and(|own| own.to_lowercase() == name.to_lowercase())
                };
                of.get("fields")?.as_array()?.iter().find(is_it)?.get("type")
            });
            if of.and_then(Value::as_str).is_none_or(|name| ["variant", "binary", "boolean"].contains(&name)) {
                bail!(
                    InvalidArgument,
                    "A table cannot be clustered by {}, since files keep no bounds for its type.",
                    path.join(".")
                );
            } else if self.clustering.contains(&physical) {
                bail!(InvalidArgument, "CLUSTER BY names {} twice.", path.join("."));
            }
            self.clustering.push(physical);
            self.needs.features.insert("clustering");
        }
        Ok(())
    }

    pub(crate) fn note_last(&mut self, identity: &Identity) {
        let field = self.schema.pointer_mut(&format!("/fields/{}", identity.position));
        field
            .and_then(metadata_of)
            .into_iter()
            .for_each(|own| own.extend(identity.last().map(|last| (HIGHEST.to_owned(), json!(last)))));
    }

    pub(crate) fn set_properties(&mut self, properties: BTreeMap<String, String>, needs: Needs) -> Result<()> {
        let old = self
            .properties
            .get(MAPPING_MODE)
            .filter(|_| self.is_mapped())
            .map_or("none".to_owned(), |mode| mode.to_lowercase());
        self.properties.retain(|old, _| !properties.keys().any(|key| is_same_key(key, old)));
        let mode = properties.get(MAPPING_MODE).filter(|mode| **mode != old).cloned();
        self.properties.extend(properties);
        self.needs = needs;
        match mode.as_deref() {
            Some("name") if old == "none" => {
                self.is_mapped = Some(true);
                self.give_ids(true);
            }
            // Files would be searched for other names or for ids, and read as NULL.
            Some(_) => bail!(
                UnsupportedStatement,
                "Column mapping can be switched from none to name. Any other change takes CREATE OR REPLACE TABLE … AS SELECT."
            ),
            None => {}
        }
        Ok(())
    }

    pub(crate) fn change_field(&mut self, path: &[String], change: &FieldChange) -> Result<()> {
        let (name, is_it) = (path.join("."), |other: &String| {
            path.len() == 1 && path.iter().any(|own| own.to_lowercase() == other.to_lowercase())
        });
        let is_partition = self.partitions.iter().any(is_it);
        let is_clustered =
            self.physical_path(path).is_some_and(|own| self.clustering.iter().any(|key| key.starts_with(&own)));
        match change {
            FieldChange::Rename(_) | FieldChange::Drop if !self.is_mapped() => bail!(
                UnsupportedStatement,
                "Renaming and dropping columns take column mapping. First run: ALTER TABLE … SET TBLPROPERTIES ('{MAPPING_MODE}' = 'name')"
            ),
            FieldChange::Drop if is_partition || is_clustered => {
                bail!(
                    DependentObjects,
                    "The table is {} by {name}, which must stay.",
                    if is_partition { "partitioned" } else { "clustered" }
                )
            }
            FieldChange::Drop
                if path.len() == 1
                    && self.schema.pointer(&format!("/fields/{}", self.partitions.len() + 1)).is_none() =>
            {
                bail!(InvalidArgument, "A table needs at least one column that it is not partitioned by.")
            }
            // The lengths are kept with the column, by the order of its fields.
            FieldChange::Add(_, Some(_)) if path.len() > 1 => {
                bail!(UnsupportedStatement, "A field that is added cannot have a length. Use STRING.")
            }
            FieldChange::Add(..)
            | FieldChange::Drop
            | FieldChange::Rename(_)
            | FieldChange::Position(_)
            | FieldChange::Type(..)
                if path.len() > 1 && path.first().is_some_and(|name| fields::has_lengths(&self.schema, name)) =>
            {
                bail!(
                    UnsupportedStatement,
                    "The column of {name} holds CHAR or VARCHAR, so its fields cannot change. Use CREATE OR REPLACE TABLE … AS SELECT."
                )
            }
            FieldChange::Rename(new) => {
                self.partitions.iter_mut().filter(|own| is_it(own)).for_each(|own| own.clone_from(new))
            }
            _ => {}
        }
        let before =
            matches!(change, FieldChange::Type(..)).then(|| self.schema.to_string().matches("fromType").count());
        fields::change_field(&mut self.schema, path, path, change)?;
        if let (Some(before), FieldChange::Type(to, _)) = (before, change)
            && before < self.schema.to_string().matches("fromType").count()
        {
            if !self.is_on(TYPE_WIDENING) {
                bail!(
                    UnsupportedStatement,
                    "A wider type takes type widening. First run: ALTER TABLE … SET TBLPROPERTIES ('{TYPE_WIDENING}' = 'true')"
                );
            } else if is_partition && !to.ends_with("int") {
                bail!(
                    UnsupportedStatement,
                    "The table is partitioned by {name}, which can only become a wider integer."
                );
            }
        }
        self.follow_in_statistics(path, change);
        self.give_ids(false);
        Ok(())
    }

    /// The property that lists the columns with statistics has their names.
    fn follow_in_statistics(&mut self, path: &[String], change: &FieldChange) {
        let (FieldChange::Rename(_) | FieldChange::Drop, Some(list)) =
            (change, self.properties.get_mut(STATISTICS_COLUMNS))
        else {
            return;
        };
        let followed = |column: &ColumnName| {
            let mut own = column.path().to_vec();
            if own.len() >= path.len()
                && own.iter().zip(path).all(|(own, step)| own.to_lowercase() == step.to_lowercase())
            {
                let FieldChange::Rename(new) = change else { return None };
                own.get_mut(path.len().checked_sub(1)?)?.clone_from(new);
            }
            Some(own.iter().map(|name| quote_name(name)).collect::<Vec<_>>().join("."))
        };
        if let Ok(columns) = ColumnName::parse_column_name_list(&*list) {
            *list = columns.iter().filter_map(followed).collect::<Vec<_>>().join(",");
        }
    }

    pub(crate) fn metadata(&self) -> DeltaResult<Metadata> {
        let mut action = self.action.clone();
        action.as_object_mut().into_iter().for_each(|action| {
            action.insert("schemaString".to_owned(), json!(self.schema.to_string()));
            action.insert("partitionColumns".to_owned(), json!(self.partitions));
            action.insert("configuration".to_owned(), json!(self.properties));
        });
        let mut metadata: Metadata = serde_json::from_value(action.clone())?;
        // A schema that has not changed keeps its spelling, so that no commit is made for nothing.
        if let (Some(old), Some(action)) = (self.action.get("schemaString"), action.as_object_mut())
            && old.as_str().and_then(|old| serde_json::from_str::<Value>(old).ok()).as_ref() == Some(&self.schema)
        {
            action.insert("schemaString".to_owned(), old.clone());
            metadata = serde_json::from_value(json!(action))?;
        }
        Ok(metadata)
    }

    pub(crate) fn into_actions(mut self) -> Result<(Protocol, Metadata)> {
        let is_taken = |name: &&str| self.physical_path(&[(*name).to_owned()]).is_some();
        if let Some(name) = FEED_COLUMNS.into_iter().find(is_taken).filter(|_| self.is_on(CHANGE_FEED)) {
            bail!(InvalidArgument, "A table with {CHANGE_FEED} cannot have a column {name}, which the feed adds.");
        }
        if self.is_on(ROW_TRACKING) {
            if self.is_on(SUSPENDED) {
                bail!(InvalidArgument, "Another engine has suspended this table's row tracking.");
            }
            for (key, start) in COLUMN_KEYS.into_iter().zip(["_row-id-col-", "_row-commit-version-col-"]) {
                self.properties.entry(key.to_owned()).or_insert_with(|| format!("{start}{}", uuid::Uuid::new_v4()));
            }
        }
        if !self.is_on(COMMIT_TIMES) {
            self.properties.retain(|key, _| !TIMED_SINCE.contains(&key.as_str()));
        }
        let metadata = self.metadata().map_err(refused)?;
        let protocol = self.needs.and_those_of(&metadata).and_then(|needs| needs.protocol(self.protocol.as_ref()));
        Ok((protocol.map_err(refused)?, metadata))
    }
}
