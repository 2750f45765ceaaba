//! A table's columns in Arrow: as queries see them, and as its files name them.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, StringArray};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Fields, Schema, SchemaRef};
use deltalake::kernel::engine::arrow_conversion::TryIntoArrow;
use deltalake::kernel::{DataType as DeltaType, Snapshot};
use deltalake::{DeltaResult, DeltaTableError};
use lakewarden_functions::lengths::DECLARED_TYPE;
use lakewarden_sql::variant;
use serde_json::json;

/// A file's partition, as the log has it.
pub(crate) type PartitionValues = HashMap<String, Option<String>>;

#[derive(Debug)]
pub(crate) struct Columns {
    /// Nothing inside a column is `NOT NULL` here, since a query cannot keep track of that.
    pub(crate) logical: SchemaRef,
    /// In the same order, under their names and ids in files.
    pub(crate) physical: Fields,
    /// The positions of those that the table is partitioned by.
    pub(crate) partitions: Vec<usize>,
    /// `none`, `name` or `id`. The property counts only if the protocol has the feature.
    pub(crate) mapping: String,
}

fn for_queries(own: &DataType, stored: &DeltaType) -> DataType {
    let inside = |field: &FieldRef, stored: &DeltaType, is_nullable: bool| {
        let declared = field.metadata().clone().into_iter().filter(|(key, _)| key == DECLARED_TYPE);
        let data_type = for_queries(field.data_type(), stored);
        Arc::new(Field::new(field.name(), data_type, is_nullable).with_metadata(declared.collect()))
    };
    match (own, stored) {
        (_, DeltaType::Variant(_)) => variant(),
        (DataType::Struct(own), DeltaType::Struct(stored)) => DataType::Struct(
            own.iter().zip(stored.fields()).map(|(own, stored)| inside(own, stored.data_type(), true)).collect(),
        ),
        (DataType::List(own), DeltaType::Array(stored)) => DataType::List(inside(own, &stored.element_type, true)),
        (DataType::Map(entries, is_sorted), DeltaType::Map(stored))
            if let DataType::Struct(pair) = entries.data_type()
                && let [key, value] = &pair[..] =>
        {
            let pair = vec![inside(key, &stored.key_type, false), inside(value, &stored.value_type, true)];
            DataType::Map(Field::new_struct(entries.name(), pair, false).into(), *is_sorted)
        }
        _ => own.clone(),
    }
}

impl Columns {
    pub(crate) fn of(snapshot: &Snapshot) -> DeltaResult<Arc<Self>> {
        let (stored, configuration) = (snapshot.schema(), snapshot.table_configuration());
        let logical: Schema = stored.as_ref().try_into_arrow()?;
        let physical: Schema = configuration.physical_schema().as_ref().try_into_arrow()?;
        let fields = logical.fields().iter().zip(stored.fields());
        let fields = fields
            .map(|(own, stored)| Field::clone(own).with_data_type(for_queries(own.data_type(), stored.data_type())));
        let position = |name: &String| {
            let found = logical.fields().iter().position(|field| field.name().to_lowercase() == name.to_lowercase());
            found.ok_or_else(|| DeltaTableError::Generic(format!("it is partitioned by {name}, which is no column.")))
        };
        Ok(Arc::new(Self {
            logical: Schema::new(fields.collect::<Fields>()).into(),
            physical: physical.fields().clone(),
            partitions: snapshot.metadata().partition_columns().iter().map(position).collect::<Result<_, _>>()?,
            mapping: json!(configuration.column_mapping_mode()).as_str().unwrap_or_default().to_owned(),
        }))
    }

    pub(crate) fn is_mapped(&self) -> bool {
        self.mapping != "none"
    }

    pub(crate) fn physical_name(&self, position: usize) -> &str {
        self.physical.get(position).map_or("", |field| field.name())
    }

    /// A row for each file, with the values of its partition. `schema` has the table's columns, in any layout.
    pub(crate) fn partitions_of(&self, schema: &Schema, files: &[&PartitionValues]) -> DeltaResult<RecordBatch> {
        let schema = schema.project(&self.partitions)?;
        let column = |(position, field): (&usize, &FieldRef)| {
            let name = self.physical_name(*position);
            let texts = files.iter().map(|values| {
                let in_any_case =
                    || values.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, text)| text);
                values.get(name).or_else(in_any_case)?.as_deref().filter(|text| !text.is_empty())
            });
            let texts: ArrayRef = Arc::new(texts.collect::<StringArray>());
            let plain = if *field.data_type() == DataType::BinaryView { &DataType::Binary } else { field.data_type() };
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            cast_with_options(&cast_with_options(&texts, plain, &strictly)?, field.data_type(), &strictly)
        };
        let columns = self.partitions.iter().zip(schema.fields()).map(column).collect::<Result<_, _>>()?;
        let fields: Fields = schema.fields().iter().map(|field| Field::clone(field).with_nullable(true)).collect();
        let options = RecordBatchOptions::new().with_row_count(Some(files.len()));
        Ok(RecordBatch::try_new_with_options(Schema::new(fields).into(), columns, &options)?)
    }
}
