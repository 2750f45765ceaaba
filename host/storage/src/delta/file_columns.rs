//! Finds a table's columns in a Parquet file: by field id under `id` mapping, and otherwise by name in any letter case.
//!
//! DataFusion knows only exact names, and gives NULL for a column that it does not find.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, StructArray, new_null_array};
use datafusion::arrow::compute::{CastOptions, cast_with_options};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use datafusion::parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{PhysicalExpr, ScalarFunctionExpr};
use datafusion::physical_expr_adapter::{
    DefaultPhysicalExprAdapterFactory, PhysicalExprAdapter, PhysicalExprAdapterFactory,
};
use lakewarden_functions::nested::{map_parts, parts};
use lakewarden_sql::is_variant;
use parquet_variant_compute::{VariantArray, unshred_variant};

use super::columns::Columns;

fn id_of(field: &FieldRef) -> Option<&String> {
    field.metadata().get(PARQUET_FIELD_ID_META_KEY)
}

/// For each of a file's fields, its position among the table's.
fn matched(file: &[FieldRef], table: &[FieldRef], uses_ids: bool) -> Result<Vec<Option<usize>>> {
    let in_file: HashSet<_> = file.iter().map(|field| field.name()).collect();
    let numbered = || table.iter().enumerate();
    let by_name: HashMap<_, _> = numbered().map(|(at, field)| (field.name().to_lowercase(), (at, field))).collect();
    let by_id: HashMap<_, _> = numbered().filter_map(|(at, field)| Some((id_of(field)?, (at, field)))).collect();
    let (mut positions, mut found, mut has_stranger) = (Vec::new(), HashSet::new(), false);
    for field in file {
        let (id, namesake) = (id_of(field).filter(|_| uses_ids), by_name.get(&field.name().to_lowercase()));
        // DataFusion drops the ids of nested columns from a file with INT96, so a name must do for those.
        let meant = match id {
            Some(id) => by_id.get(id),
            None => namesake.filter(|(_, meant)| meant.name() == field.name() || !in_file.contains(meant.name())),
        };
        if let Some((_, meant)) = meant.filter(|(at, _)| !found.insert(at)) {
            return exec_err!("A file of the table has two columns for {}.", meant.name());
        }
        // Those are the names of dropped columns, and of a writer's own.
        let is_expected = field.name().starts_with("col-") || field.name().starts_with('_');
        has_stranger |= id.is_none() && namesake.is_none() && !is_expected;
        positions.push(meant.map(|(at, _)| *at));
    }
    if uses_ids && has_stranger && found.len() < table.len() {
        return exec_err!("The table finds its columns by field id, and a column of one of its files has none.");
    }
    Ok(positions)
}

/// Whether a file holds a column or a field that the table has dropped.
pub(crate) fn has_dropped(file: &[FieldRef], table: &[FieldRef], uses_ids: bool) -> Result<bool> {
    fn holds(file: &DataType, table: &DataType, uses_ids: bool) -> Result<bool> {
        match (file, table) {
            (DataType::Struct(own), DataType::Struct(meant))
                if meant.find("metadata").is_none() || meant.iter().all(|field| id_of(field).is_some()) =>
            {
                has_dropped(own, meant, uses_ids)
            }
            (DataType::Struct(_), _) => Ok(false),
            (DataType::Map(own, _), DataType::Map(meant, _)) => {
                each(parts(own.data_type()), parts(meant.data_type()), uses_ids)
            }
            _ => each(parts(file), parts(table), uses_ids),
        }
    }
    fn each(file: &[FieldRef], table: &[FieldRef], uses_ids: bool) -> Result<bool> {
        file.iter()
            .zip(table)
            .try_fold(false, |found, (own, meant)| Ok(found || holds(own.data_type(), meant.data_type(), uses_ids)?))
    }
    for (own, position) in file.iter().zip(matched(file, table, uses_ids)?) {
        match position.and_then(|position| table.get(position)) {
            Some(meant) if !holds(own.data_type(), meant.data_type(), uses_ids)? => {}
            _ => return Ok(true),
        }
    }
    Ok(false)
}

/// A file's values as a query sees them. `stored` is the column's type with the names and ids that files use.
fn conformed(values: &ArrayRef, stored: &DataType, to: &DataType, uses_ids: bool) -> Result<ArrayRef> {
    let cast = |values: &ArrayRef, to: &DataType| {
        Ok(cast_with_options(values, to, &CastOptions { safe: false, ..CastOptions::default() })?)
    };
    let part = |position: usize, values: &ArrayRef, stored: &DataType, to: &DataType| match parts(stored)
        .get(position)
        .zip(parts(to).get(position))
    {
        Some((stored, to)) => conformed(values, stored.data_type(), to.data_type(), uses_ids),
        None => exec_err!("A file of the table has a column of another type."),
    };
    match (values.data_type(), to) {
        (DataType::Struct(_), DataType::Struct(fields)) if is_variant(to) => {
            let whole = unshred_variant(&VariantArray::try_new(values)?)?;
            let columns = [whole.metadata_column(), whole.value_column()].map(|bytes| cast(bytes, &DataType::Binary));
            let columns = columns.into_iter().collect::<Result<_>>()?;
            Ok(Arc::new(StructArray::try_new(fields.clone(), columns, whole.nulls().cloned())?))
        }
        (DataType::Struct(own), DataType::Struct(fields)) => {
            let mut columns: Vec<_> =
                fields.iter().map(|field| new_null_array(field.data_type(), values.len())).collect();
            for (position, own) in matched(own, parts(stored), uses_ids)?.into_iter().zip(values.as_struct().columns())
            {
                if let Some((position, column)) = position.and_then(|at| Some((at, columns.get_mut(at)?))) {
                    *column = part(position, own, stored, to)?;
                }
            }
            Ok(Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                columns,
                values.nulls().cloned(),
                values.len(),
            )?))
        }
        (DataType::Map(..), DataType::Map(entries, _)) if let [stored] = parts(stored) => {
            let (stored, pair) = (stored.data_type(), entries.data_type());
            map_parts(values, to, |_, own| map_parts(own, pair, |side, own| part(side, own, stored, pair)))
        }
        (own, DataType::List(_)) if !matches!(own, DataType::Struct(_) | DataType::Map(..)) && own.is_nested() => {
            map_parts(values, to, |_, own| part(0, own, stored, to))
        }
        _ => cast(values, to),
    }
}

/// Shows DataFusion's own adapter, which casts and fills in NULLs, each file under the table's physical names.
#[derive(Debug)]
pub(crate) struct FileColumns(pub(crate) Arc<Columns>);

impl PhysicalExprAdapterFactory for FileColumns {
    fn create(&self, wanted: SchemaRef, file: SchemaRef) -> Result<Arc<dyn PhysicalExprAdapter>> {
        let (table, uses_ids) = (&self.0, self.0.mapping == "id");
        let taken: HashSet<_> = table.physical.iter().map(|field| field.name().to_lowercase()).collect();
        let (mut named, mut sources) = (Vec::new(), HashMap::new());
        for (index, (own, position)) in
            file.fields().iter().zip(matched(file.fields(), &table.physical, uses_ids)?).enumerate()
        {
            let mut source: Arc<dyn PhysicalExpr> = Arc::new(Column::new(own.name(), index));
            let mut field = Field::clone(own);
            if let Some((stored, seen)) =
                position.and_then(|at| table.physical.get(at).zip(table.logical.fields().get(at)))
            {
                field = field.with_name(stored.name());
                // Under mapping, equal names do not show that the fields are the same.
                if seen.data_type().is_nested() && (table.is_mapped() || own.data_type() != seen.data_type()) {
                    field = field.with_data_type(seen.data_type().clone());
                    source = conforming(source, own.data_type(), stored.clone(), field.clone().into(), uses_ids);
                }
            } else if taken.contains(&own.name().to_lowercase()) {
                field = field.with_name(format!("__lakewarden_other_{index}"));
            }
            sources.insert(field.name().clone(), source);
            named.push(field);
        }
        let inner = DefaultPhysicalExprAdapterFactory.create(wanted, Schema::new(named).into())?;
        Ok(Arc::new(Found { inner, sources }))
    }
}

#[derive(Debug)]
struct Found {
    inner: Arc<dyn PhysicalExprAdapter>,
    sources: HashMap<String, Arc<dyn PhysicalExpr>>,
}

impl PhysicalExprAdapter for Found {
    fn rewrite(&self, expr: Arc<dyn PhysicalExpr>) -> Result<Arc<dyn PhysicalExpr>> {
        let in_file = |expr: Arc<dyn PhysicalExpr>| {
            let source = expr.downcast_ref::<Column>().and_then(|column| self.sources.get(column.name()));
            Ok(source.cloned().map_or(Transformed::no(expr), Transformed::yes))
        };
        self.inner.rewrite(expr)?.transform_up(in_file).data()
    }
}

fn conforming(
    value: Arc<dyn PhysicalExpr>,
    from: &DataType,
    stored: FieldRef,
    to: FieldRef,
    uses_ids: bool,
) -> Arc<dyn PhysicalExpr> {
    let target = to.data_type().clone();
    let conform = move |arguments: &[ColumnarValue]| -> Result<ColumnarValue> {
        let [value] = arguments else { return exec_err!("A file's column is one value.") };
        conformed(&value.to_array(1)?, stored.data_type(), &target, uses_ids).map(ColumnarValue::Array)
    };
    let function =
        create_udf("conformed", vec![from.clone()], to.data_type().clone(), Volatility::Immutable, Arc::new(conform));
    Arc::new(ScalarFunctionExpr::new("conformed", Arc::new(function), vec![value], to, Arc::default()))
}
