//! Rebuilds an array so that its buffers hold only what its rows show.
//!
//! Filtering and masking leave the old bytes in place: under nulls, in the child values of sliced
//! lists, and in the shared buffers of string views. A cast can read them, and IPC sends them.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MutableArrayData, make_array};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::common::Result;

pub(crate) fn scrub(array: &ArrayRef) -> Result<ArrayRef> {
    // Buffers are padded to 64 bytes. A larger one has values beside these rows.
    let fills_buffer = |width: usize| array.get_buffer_memory_size() < array.len() * width + 64;
    Ok(match array.data_type() {
        DataType::Null => array.clone(),
        fixed if fixed.primitive_width().is_some_and(fills_buffer) && array.null_count() == 0 => array.clone(),
        DataType::Utf8View if array.null_count() == 0 => Arc::new(array.as_string_view().gc()),
        DataType::Dictionary(_, values) => cast(&scrub(&cast(array, values)?)?, array.data_type())?,
        DataType::Utf8View => Arc::new(copy_valid_rows(array)?.as_string_view().gc()),
        DataType::BinaryView => Arc::new(copy_valid_rows(array)?.as_binary_view().gc()),
        nested if nested.is_nested() => {
            let data = copy_valid_rows(array)?.into_data();
            let children = data.child_data().iter().map(|child| Ok(scrub(&make_array(child.clone()))?.into_data()));
            let children = children.collect::<Result<_>>()?;
            make_array(data.into_builder().child_data(children).build()?)
        }
        _ => copy_valid_rows(array)?,
    })
}

fn copy_valid_rows(array: &ArrayRef) -> Result<ArrayRef> {
    let data = array.to_data();
    let mut copy = MutableArrayData::new(vec![&data], array.null_count() > 0, array.len());
    let runs = array.nulls().map_or_else(|| vec![(0, array.len())], |nulls| nulls.valid_slices().collect());
    for (start, end) in runs.into_iter().chain([(array.len(), array.len())]) {
        if start > copy.len() {
            copy.try_extend_nulls(start - copy.len())?;
        }
        copy.try_extend(0, start, end)?;
    }
    Ok(make_array(copy.freeze()))
}

#[cfg(test)]
mod tests {
    use datafusion::arrow::array::*;
    use datafusion::arrow::buffer::OffsetBuffer;
    use datafusion::arrow::compute::nullif;
    use datafusion::arrow::datatypes::Field;

    use super::*;

    const SECRET: &str = "a secret longer than an inline view";

    fn holds_secret(data: &ArrayData) -> bool {
        let in_buffer = |bytes: &[u8]| bytes.windows(6).any(|window| window == b"secret");
        data.buffers().iter().any(|buffer| in_buffer(buffer)) || data.child_data().iter().any(holds_secret)
    }

    #[test]
    fn a_slice_of_numbers_does_not_keep_the_size_of_the_whole() {
        let numbers: ArrayRef = Arc::new(Int64Array::from_iter_values(0..10_000));
        assert!(scrub(&numbers.slice(0, 1)).unwrap().get_buffer_memory_size() <= 64);
    }

    #[test]
    fn nothing_stays_under_a_null_or_outside_a_slice() {
        let texts = ["shown, and also longer than an inline view", SECRET];
        let view: ArrayRef = Arc::new(StringViewArray::from(texts.to_vec()));
        let field = Arc::new(Field::new("x", DataType::Utf8View, true));
        let list = ListArray::new(field.clone(), OffsetBuffer::from_lengths([1, 1]), view.clone(), None);
        let arrays: [ArrayRef; 5] = [
            Arc::new(StringArray::from(texts.to_vec())),
            Arc::new(DictionaryArray::new(Int32Array::from(vec![0, 1]), Arc::new(StringArray::from(texts.to_vec())))),
            Arc::new(StructArray::from(vec![(field, view.clone())])),
            Arc::new(list),
            view,
        ];
        for array in arrays {
            for hidden in [nullif(&array, &BooleanArray::from(vec![false, true])).unwrap(), array.slice(0, 1)] {
                let clean = scrub(&hidden).unwrap();
                assert!(holds_secret(&hidden.to_data()) && !holds_secret(&clean.to_data()), "{}", array.data_type());
                assert_eq!(&clean, &hidden);
            }
        }
    }
}
