//! The functions that take a lambda. Those of maps, and `zip_with`, are templates over arrays of entries.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, UInt32Array, new_null_array};
use datafusion::arrow::compute::{interleave, take, take_arrays};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Int32Type};
use datafusion::common::{Result, exec_err, plan_err};
use datafusion::logical_expr::*;
use lakewarden_sql::{same_sql_type, sql_type};

use super::collections::fields_of;
use super::elements::{each_list, element_of, list_at, span};
use super::native::{argument, convert};
use super::parameters::Parameter;
use crate::budget;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Lambda {
    Transform,
    Filter,
    /// The lambda gets each field of a struct apart.
    TransformEntries,
    FilterEntries,
    Aggregate,
    Sort,
}

pub fn all() -> [Arc<HigherOrderUDF>; 6] {
    use Lambda::*;
    [Transform, Filter, TransformEntries, FilterEntries, Aggregate, Sort]
        .map(|function| Arc::new(HigherOrderUDF::new_from_impl(function)))
}

fn variable(data_type: DataType) -> FieldRef {
    Arc::new(Field::new("", data_type, true))
}

/// The values among the arguments, and the lambdas.
fn parted<V, L>(arguments: &[ValueOrLambda<V, L>]) -> (Vec<&V>, Vec<&L>) {
    let (mut values, mut lambdas) = (Vec::new(), Vec::new());
    for argument in arguments {
        match argument {
            ValueOrLambda::Value(value) => values.push(value),
            ValueOrLambda::Lambda(lambda) => lambdas.push(lambda),
        }
    }
    (values, lambdas)
}

impl HigherOrderUDFImpl for Lambda {
    fn name(&self) -> &str {
        match self {
            Self::Transform => "transform",
            Self::Filter => "filter",
            Self::TransformEntries => "_transform_entries",
            Self::FilterEntries => "_filter_entries",
            Self::Aggregate => "aggregate",
            Self::Sort => "_sort_by",
        }
    }

    fn signature(&self) -> &HigherOrderSignature {
        static SIGNATURE: LazyLock<HigherOrderSignature> =
            LazyLock::new(|| HigherOrderSignature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_value_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        let list = Parameter::Array.accept(argument(types, 0)?);
        std::iter::once(list).chain(types.iter().skip(1).cloned().map(Ok)).collect()
    }

    fn lambda_parameters(
        &self,
        _: usize,
        fields: &[ValueOrLambda<FieldRef, Option<FieldRef>>],
    ) -> Result<LambdaParametersProgress> {
        let (values, lambdas) = parted(fields);
        let element = element_of(argument(&values, 0)?.data_type())?;
        let types = match (self, values.as_slice(), lambdas.len(), &element) {
            (Self::Transform | Self::Filter, [_], 1, _) => vec![vec![element, DataType::Int32]],
            (Self::TransformEntries | Self::FilterEntries, [_], 1, DataType::Struct(parts)) => {
                vec![parts.iter().map(|part| part.data_type().clone()).collect()]
            }
            (Self::Sort, [_], 1, _) => vec![vec![element; 2]],
            (Self::Aggregate, [_, start], count @ (1 | 2), _) => {
                let total = start.data_type().clone();
                [vec![total.clone(), element], vec![total]].into_iter().take(count).collect()
            }
            _ => return plan_err!("The function takes a collection, and then a lambda such as x -> x + 1."),
        };
        let fields = types.into_iter().map(|types| types.into_iter().map(variable).collect());
        Ok(LambdaParametersProgress::Complete(fields.collect()))
    }

    fn return_field_from_args(&self, call: HigherOrderReturnFieldArgs) -> Result<FieldRef> {
        let (values, lambdas) = parted(call.arg_fields);
        let (given, result) = (argument(&values, 0)?.data_type(), argument(&lambdas, 0)?.data_type());
        Ok(variable(match (self, result) {
            (Self::Transform | Self::TransformEntries, _) => DataType::new_list(result.clone(), true),
            (Self::Filter | Self::FilterEntries, DataType::Boolean | DataType::Null)
            | (Self::Sort, DataType::Int32) => DataType::new_list(element_of(given)?, true),
            (Self::Filter | Self::FilterEntries, _) => return plan_err!("The lambda must give true or false."),
            (Self::Sort, _) => return plan_err!("The lambda of array_sort must give an INT, such as -1, 0 or 1."),
            (Self::Aggregate, _) => {
                lambdas.get(1).map_or(argument(&values, 1)?.data_type(), |finish| finish.data_type()).clone()
            }
        }))
    }

    fn invoke_with_args(&self, call: HigherOrderFunctionArgs) -> Result<ColumnarValue> {
        let (values, lambdas) = parted(&call.args);
        let values = values.iter().map(|value| value.to_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        let (list, lambda) = (list_at(&values, 0)?, *argument(&lambdas, 0)?);
        let result = match self {
            Self::Aggregate => {
                let total = aggregate(list, argument(&values, 1)?, lambda)?;
                let rows: UInt32Array = valid_rows(list).map(|row| row as u32).collect();
                let finished = match lambdas.get(1) {
                    Some(finish) => evaluate(finish, &[take(&total, &rows, None)?], &rows)?,
                    None => take(&total, &rows, None)?,
                };
                let mut next = 0..;
                let places = (0..list.len()).map(|row| list.is_valid(row).then(|| next.next()).flatten());
                super::elements::pick(&finished, &(Arc::new(places.collect::<UInt32Array>()) as _))?
            }
            Self::Sort => sort(list, lambda)?,
            _ => self.each_element(list, lambda)?,
        };
        convert(&result, call.return_field.data_type()).map(ColumnarValue::Array)
    }
}

fn valid_rows(list: &ListArray) -> impl Iterator<Item = usize> {
    (0..list.len()).filter(|row| list.is_valid(*row))
}

/// `rows` says from which row of the batch each value comes, for the columns that the lambda names.
fn evaluate(lambda: &LambdaArgument, variables: &[ArrayRef], rows: &UInt32Array) -> Result<ArrayRef> {
    budget::check()?;
    let getters: Vec<_> = variables.iter().map(|values| move || Ok(values.clone())).collect();
    let getters: Vec<_> = getters.iter().map(|getter| getter as &dyn Fn() -> Result<ArrayRef>).collect();
    let spread = |columns: &[ArrayRef]| {
        let bytes =
            columns.iter().map(|column| column.to_data().get_slice_memory_size().unwrap_or(0) / column.len().max(1));
        budget::require_room(bytes.sum::<usize>().saturating_mul(rows.len()))?;
        Ok(take_arrays(columns, rows, None)?)
    };
    lambda.evaluate(&getters, spread)?.into_array(rows.len())
}

/// Some of the elements of a list: each with its row, and its place in that row.
struct Elements {
    values: ArrayRef,
    rows: UInt32Array,
    places: Int32Array,
}

impl Elements {
    fn of(list: &ListArray, chosen: impl Iterator<Item = (usize, usize)>) -> Result<Self> {
        let (rows, places): (Vec<_>, Vec<_>) = chosen.map(|(row, place)| (row as u32, place as i32)).unzip();
        let start = |row: u32| span(list.value_offsets(), row as usize).start as u32;
        let positions: UInt32Array = rows.iter().zip(&places).map(|(row, place)| start(*row) + *place as u32).collect();
        Ok(Self { values: take(list.values(), &positions, None)?, rows: rows.into(), places: places.into() })
    }
}

fn length(list: &ListArray, row: usize) -> usize {
    span(list.value_offsets(), row).len()
}

fn all_places(list: &ListArray, rows: impl Iterator<Item = usize>) -> impl Iterator<Item = (usize, usize)> {
    rows.flat_map(|row| (0..length(list, row)).map(move |place| (row, place)))
}

impl Lambda {
    fn each_element(self, list: &ListArray, lambda: &LambdaArgument) -> Result<ArrayRef> {
        let Elements { values, rows, places } = Elements::of(list, all_places(list, valid_rows(list)))?;
        let variables = match self {
            Self::TransformEntries | Self::FilterEntries => fields_of(&values)?.as_struct().columns().to_vec(),
            _ => vec![values.clone(), Arc::new(places)],
        };
        let is_filter = matches!(self, Self::Filter | Self::FilterEntries);
        // A constant in the lambda could fail, although there is no element.
        let results =
            if rows.is_empty() { new_null_array(&DataType::Null, 0) } else { evaluate(lambda, &variables, &rows)? };
        let is_kept = |item: &usize| {
            !is_filter || results.as_boolean_opt().is_some_and(|kept| kept.is_valid(*item) && kept.value(*item))
        };
        let mut end = 0;
        each_list(list.len(), if is_filter { &values } else { &results }, |row| {
            let start = end;
            end += if list.is_valid(row) { length(list, row) } else { 0 };
            Ok(list.is_valid(row).then(|| (start..end).filter(is_kept)))
        })
    }
}

/// Takes the first element of every row at once, then the second, and so on.
fn aggregate(list: &ListArray, start: &ArrayRef, merge: &LambdaArgument) -> Result<ArrayRef> {
    let mut active: Vec<_> = valid_rows(list).collect();
    let mut totals = take(start, &active.iter().map(|row| *row as u32).collect::<UInt32Array>(), None)?;
    let (mut finished, mut homes) = (vec![start.clone()], vec![(0, 0); list.len()]);
    for place in 0.. {
        let (going, ended): (Vec<_>, Vec<_>) = (0_u32..).zip(active).partition(|(_, row)| length(list, *row) > place);
        let totals_of =
            |rows: &[(u32, usize)]| take(&totals, &rows.iter().map(|(at, _)| *at).collect::<UInt32Array>(), None);
        if !ended.is_empty() {
            for (position, (_, row)) in ended.iter().enumerate() {
                homes.get_mut(*row).into_iter().for_each(|home| *home = (finished.len(), position));
            }
            finished.push(totals_of(&ended)?);
        }
        if going.is_empty() {
            break;
        }
        active = going.iter().map(|(_, row)| *row).collect();
        let next = Elements::of(list, active.iter().map(|row| (*row, place)))?;
        let merged = evaluate(merge, &[totals_of(&going)?, next.values], &next.rows)?;
        if !same_sql_type(merged.data_type(), start.data_type()) {
            let (wanted, found) = (sql_type(start.data_type()), sql_type(merged.data_type()));
            return plan_err!("aggregate starts with a {wanted}, and its lambda gives a {found}. CAST one of them.");
        }
        totals = convert(&merged, start.data_type())?;
    }
    Ok(interleave(&finished.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &homes)?)
}

/// Counts for each element those that come before it. A lambda runs on whole columns, so no usual sort could call it.
fn sort(list: &ListArray, compare: &LambdaArgument) -> Result<ArrayRef> {
    let mut ranks = vec![0_usize; list.values().len()];
    for place in 1..valid_rows(list).map(|row| length(list, row)).max().unwrap_or(0) {
        let rows = || valid_rows(list).filter(|row| length(list, *row) > place);
        let pairs = || rows().flat_map(|row| (0..place).map(move |earlier| (row, earlier)));
        let (later, earlier) =
            (Elements::of(list, pairs().map(|(row, _)| (row, place)))?, Elements::of(list, pairs())?);
        let orders = evaluate(compare, &[later.values, earlier.values], &later.rows)?;
        for ((row, earlier), order) in pairs().zip(orders.as_primitive::<Int32Type>()) {
            let Some(order) = order else { return exec_err!("The lambda of array_sort must not give NULL.") };
            let greater = span(list.value_offsets(), row).start + if order < 0 { earlier } else { place };
            ranks.get_mut(greater).into_iter().for_each(|rank| *rank += 1);
        }
    }
    each_list(list.len(), list.values(), |row| {
        let mut items: Vec<_> = span(list.value_offsets(), row).collect();
        items.sort_by_key(|item| ranks.get(*item));
        Ok(list.is_valid(row).then_some(items))
    })
}
