//! Finds a table's columns in a Parquet file: by field id under `id` mapping, and otherwise by name in any letter case.
//!
//! DataFusion knows only exact names, and gives NULL for a column that it does not find.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{ArrayData, make_array};
use datafusion::arrow::datatypes::{DataType, FieldRef, Fields, Schema, SchemaRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{Result, exec_err};
use datafusion::functions::core::getfield::GetFieldFunc;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::physical_expr::expressions::{Column, Literal, lit};
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{PhysicalExprAdapter, PhysicalExprAdapterFactory};

/// A table's columns, as its files should name them.
#[derive(Clone, Debug)]
pub(crate) struct FileColumns {
    pub(crate) fields: Fields,
    pub(crate) by_id: bool,
}

fn id_of(field: &FieldRef) -> Option<&String> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)
}

impl FileColumns {
    /// A file's fields in their own order and types, under the table's names.
    fn named(&self, file: &Fields, table: &Fields) -> Result<Fields> {
        let in_file: HashSet<_> = file.iter().map(|field| field.name()).collect();
        let by_name: HashMap<_, _> = table.iter().map(|field| (field.name().to_lowercase(), field)).collect();
        let by_id: HashMap<_, _> = table.iter().filter_map(|field| Some((id_of(field)?, field))).collect();
        let (mut named, mut found, mut has_stranger) = (Vec::new(), HashSet::new(), false);
        for (position, field) in file.iter().enumerate() {
            let (id, namesake) = (id_of(field).filter(|_| self.by_id), by_name.get(&field.name().to_lowercase()));
            // DataFusion drops the ids of nested columns from a file with INT96, so a name must do for those.
            let meant = match id {
                Some(id) => by_id.get(id),
                None => namesake.filter(|meant| meant.name() == field.name() || !in_file.contains(meant.name())),
            };
            let own = field.as_ref().clone();
            named.push(match meant {
                Some(meant) if !found.insert(meant.name()) => {
                    return exec_err!("A file of the table has two columns for {}.", meant.name());
                }
                Some(meant) => {
                    own.with_name(meant.name()).with_data_type(self.named_inside(field.data_type(), meant.data_type())?)
                }
                None if namesake.is_some() => own.with_name(format!("__lakewarden_other_{position}")),
                None => {
                    // Those are the names of dropped columns, and of a writer's own.
                    has_stranger |= id.is_none() && !field.name().starts_with("col-") && !field.name().starts_with('_');
                    own
                }
            });
        }
        if self.by_id && has_stranger && found.len() < table.len() {
            return exec_err!("The table finds its columns by field id, and a column of one of its files has none.");
        }
        Ok(named.into())
    }

    fn named_inside(&self, file: &DataType, table: &DataType) -> Result<DataType> {
        let inside = |own: &FieldRef, meant: &FieldRef| -> Result<FieldRef> {
            Ok(Arc::new(own.as_ref().clone().with_data_type(self.named_inside(own.data_type(), meant.data_type())?)))
        };
        Ok(match (file, table) {
            (DataType::Struct(own), DataType::Struct(meant)) => DataType::Struct(self.named(own, meant)?),
            (DataType::List(own), DataType::List(meant)) => DataType::List(inside(own, meant)?),
            (DataType::LargeList(own), DataType::List(meant)) => DataType::LargeList(inside(own, meant)?),
            (DataType::FixedSizeList(own, size), DataType::List(meant)) => {
                DataType::FixedSizeList(inside(own, meant)?, *size)
            }
            (DataType::Map(entries, sorted), DataType::Map(meant, _)) => {
                let (DataType::Struct(own), DataType::Struct(meant)) = (entries.data_type(), meant.data_type()) else {
                    return Ok(file.clone());
                };
                let pair = own.iter().zip(meant.iter()).map(|(own, meant)| inside(own, meant));
                let pair = DataType::Struct(pair.collect::<Result<Fields>>()?);
                DataType::Map(Arc::new(entries.as_ref().clone().with_data_type(pair)), *sorted)
            }
            _ => file.clone(),
        })
    }
}

/// Shows `inner`, which casts and fills in NULLs, each file under the table's names.
#[derive(Debug)]
pub(crate) struct Finder {
    pub(crate) columns: FileColumns,
    pub(crate) inner: Arc<dyn PhysicalExprAdapterFactory>,
}

impl PhysicalExprAdapterFactory for Finder {
    fn create(&self, wanted: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let named = self.columns.named(file.fields(), &self.columns.fields)?;
        if named == *file.fields() {
            return self.inner.create(wanted, file);
        }
        let named = Arc::new(Schema::new(named));
        Ok(Arc::new(Found { inner: self.inner.create(wanted, named.clone())?, named, file }))
    }
}

#[derive(Debug)]
struct Found {
    inner: Arc<dyn PhysicalExprAdapter>,
    named: SchemaRef,
    file: SchemaRef,
}

impl PhysicalExprAdapter for Found {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let in_file = |expr: Arc<dyn PhysicalExpr>| -> Result<Transformed<Arc<dyn PhysicalExpr>>> {
            let Some(own) = self.column(&expr).map(Ok).or_else(|| self.field(&expr)).transpose()? else {
                return Ok(Transformed::no(expr));
            };
            let (from, to) = (own.data_type(&self.file)?, expr.return_field(&self.named)?);
            let own = if from == *to.data_type() { own } else { renaming(own, from, to) };
            Ok(Transformed::new(own, true, TreeNodeRecursion::Jump))
        };
        self.inner.rewrite(expr)?.transform_down(in_file).data()
    }
}

impl Found {
    fn column(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<Arc<dyn PhysicalExpr>> {
        let position = self.named.index_of(expr.downcast_ref::<Column>()?.name()).ok()?;
        Some(Arc::new(Column::new(self.file.fields().get(position)?.name(), position)))
    }

    /// It must stay a plain path into the column: the reader silently drops a filter on a whole struct.
    fn field(&self, expr: &Arc<dyn PhysicalExpr>) -> Option<Result<Arc<dyn PhysicalExpr>>> {
        let call = ScalarFunctionExpr::try_downcast_func::<GetFieldFunc>(expr.as_ref())?;
        let (source, path) = call.args().split_first()?;
        let column = match self.column(source) {
            Some(column) => column,
            None => self.field(source)?.ok()?,
        };
        let mut types = (source.data_type(&self.named).ok()?, column.data_type(&self.file).ok()?);
        let mut arguments = vec![column];
        for step in path {
            let name = step.downcast_ref::<Literal>()?.value().try_as_str()??;
            let (DataType::Struct(named), DataType::Struct(own)) = &types else { return None };
            let (position, named) = named.find(name)?;
            let own = own.get(position)?;
            arguments.push(lit(own.name().as_str()));
            types = (named.data_type().clone(), own.data_type().clone());
        }
        let (function, options) = (Arc::new(call.fun().clone()), Arc::new(call.config_options().clone()));
        let call = ScalarFunctionExpr::try_new(function, arguments, &self.file, options);
        Some(call.map(|call| Arc::new(call) as Arc<dyn PhysicalExpr>))
    }
}

fn renaming(value: Arc<dyn PhysicalExpr>, from: DataType, to: FieldRef) -> Arc<dyn PhysicalExpr> {
    let target = to.data_type().clone();
    let rename = move |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
        let [value] = arguments else { return exec_err!("Renaming takes one value.") };
        Ok(ColumnarValue::Array(make_array(renamed(value.to_array(1)?.to_data(), &target)?)))
    };
    let function = create_udf("renamed", vec![from], to.data_type().clone(), Volatility::Immutable, Arc::new(rename));
    Arc::new(ScalarFunctionExpr::new("renamed", Arc::new(function), vec![value], to, Arc::default()))
}

/// The same values under a type that differs only in the names of its fields.
pub(crate) fn renamed(data: ArrayData, to: &DataType) -> Result<ArrayData, ArrowError> {
    let fields = match to {
        _ if data.data_type() == to => return Ok(data),
        DataType::Struct(fields) => fields.to_vec(),
        DataType::List(field)
        | DataType::LargeList(field)
        | DataType::FixedSizeList(field, _)
        | DataType::Map(field, _) => vec![field.clone()],
        _ => return Err(ArrowError::SchemaError(format!("{} cannot be stored as {to}", data.data_type()))),
    };
    let children =
        data.child_data().iter().zip(&fields).map(|(child, field)| renamed(child.clone(), field.data_type()));
    let children = children.collect::<Result<_, _>>()?;
    data.into_builder().data_type(to.clone()).child_data(children).build()
}
