//! Functions that see which arguments are constants. A `Native` would copy those for each row.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::{Result, plan_err};
use datafusion::functions_nested::make_array::make_array_udf;
use datafusion::logical_expr::{
    ColumnarValue, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use datafusion_spark::function::array::array;
use datafusion_spark::function::hash::xxhash64;
use datafusion_spark::function::string::concat_ws;

use super::arrays;
use super::cells::is_absent;
use super::elements::{Widening, comparator, list_at, same_arrays, searchable, span};
use super::native::argument;
use super::parameters::Parameter;
use crate::budget::{bytes_of, require_room};

pub(super) fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let own = [Columnar::Concat, Columnar::ArrayContains].map(ScalarUDF::new_from_impl);
    let libraries = [(concat_ws(), true), (xxhash64(), true), (array(), false), (make_array_udf(), false)];
    own.into_iter().chain(libraries.map(|(function, expands)| Copying { function, expands }.into())).map(Arc::new)
}

/// Fails unless there is room for a copy of every argument in every row. One column can be named a thousand times.
fn require_room_for_copies(call: &ScalarFunctionArgs) -> Result<()> {
    let bytes = |argument: &ColumnarValue| match argument {
        ColumnarValue::Scalar(value) => bytes_of(value).saturating_mul(call.number_rows),
        ColumnarValue::Array(array) => match array.as_string_view_opt() {
            Some(texts) => texts.lengths().map(|length| length as usize).sum(),
            None => array.to_data().get_slice_memory_size().unwrap_or(0),
        },
    };
    require_room(call.args.iter().map(bytes).fold(0, usize::saturating_add))
}

/// A library's function that copies its arguments, and so must ask for room first.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Copying {
    function: Arc<ScalarUDF>,
    /// For one that panics if all its arguments are constants for a batch of rows, as a `CASE` can be.
    expands: bool,
}

impl ScalarUDFImpl for Copying {
    fn aliases(&self) -> &[String] {
        self.function.aliases()
    }

    fn name(&self) -> &str {
        self.function.name()
    }

    fn signature(&self) -> &Signature {
        self.function.signature()
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        self.function.coerce_types(types)
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        self.function.return_type(types)
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        self.function.return_field_from_args(call)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        require_room_for_copies(&call)?;
        if !self.expands {
            return self.function.invoke_with_args(call);
        }
        let columns = call.args.iter().map(|argument| argument.to_array(call.number_rows).map(ColumnarValue::Array));
        self.function.invoke_with_args(ScalarFunctionArgs { args: columns.collect::<Result<_>>()?, ..call })
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
enum Columnar {
    Concat,
    ArrayContains,
}

impl ScalarUDFImpl for Columnar {
    fn name(&self) -> &str {
        match self {
            Self::Concat => "concat",
            Self::ArrayContains => "array_contains",
        }
    }

    fn signature(&self) -> &Signature {
        static SIGNATURE: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &SIGNATURE
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match self {
            Self::ArrayContains if types.iter().any(DataType::is_null) => {
                plan_err!("array_contains takes no NULL without a type. Cast it.")
            }
            Self::ArrayContains => searchable(types, Widening::Any),
            Self::Concat if types.iter().any(DataType::is_nested) => same_arrays(types, Widening::Any),
            Self::Concat if types.iter().all(DataType::is_binary) => Ok(vec![DataType::Binary; types.len()]),
            Self::Concat => {
                let text = |given: &DataType| {
                    if given.is_string() { Ok(given.clone()) } else { Parameter::Text.accept(given) }
                };
                let texts = types.iter().map(text).collect::<Result<Vec<_>>>()?;
                datafusion_spark::function::string::concat().coerce_types(&texts)
            }
        }
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        match (self, types.first()) {
            (Self::ArrayContains, _) => Ok(DataType::Boolean),
            (Self::Concat, None) => Ok(DataType::Utf8),
            (Self::Concat, Some(DataType::List(_))) => super::elements::same_list(types),
            (Self::Concat, _) => datafusion::functions::string::concat().return_type(types),
        }
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        if *self == Self::Concat {
            require_room_for_copies(&call)?;
        }
        let result = match self {
            Self::ArrayContains => contains(&call)?,
            Self::Concat if call.return_type().is_nested() => {
                let lists = call.args.iter().map(|list| list.to_array(call.number_rows));
                arrays::concat(&lists.collect::<Result<Vec<_>>>()?)?
            }
            Self::Concat => return datafusion_spark::function::string::concat().invoke_with_args(call),
        };
        Ok(ColumnarValue::Array(result))
    }
}

fn contains(call: &ScalarFunctionArgs) -> Result<ArrayRef> {
    let lists = argument(&call.args, 0)?;
    let is_constant = matches!(lists, ColumnarValue::Scalar(_));
    let (lists, wanted) = ([lists.to_array(1)?], argument(&call.args, 1)?.to_array(call.number_rows)?);
    let lists = list_at(&lists, 0)?;
    let compare = comparator(lists.values(), &wanted)?;
    let found = (0..wanted.len()).map(|row| {
        let list = if is_constant { 0 } else { row };
        let mut items = span(lists.value_offsets(), list);
        if lists.is_null(list) || is_absent(&wanted, row) {
            None
        } else if items.clone().any(|item| compare(item, row).is_eq()) {
            Some(true)
        } else {
            items.all(|item| !is_absent(lists.values(), item)).then_some(false)
        }
    });
    Ok(Arc::new(found.collect::<BooleanArray>()))
}
