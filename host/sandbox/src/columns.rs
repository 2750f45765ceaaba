//! Arrow arrays in a module's memory. `docs/wasm.md` has the layout.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{ByteArrayType, Date32Type, Float64Type, Int32Type, Int64Type};
use arrow_array::*;
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, ScalarBuffer};
use arrow_schema::DataType;
use lakewarden_policies::{Result, bail};

use crate::fault;

/// The type, the number of rows, and the addresses of the validity bits, the offsets and the values.
const HEADER_BYTES: usize = 5 * 4;

/// The numbers are part of the interface.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Boolean = 1,
    Int = 2,
    Bigint = 3,
    Double = 4,
    String = 5,
    Binary = 6,
    Date = 7,
}

impl Kind {
    pub(crate) fn of(data_type: &DataType) -> Result<Self> {
        Ok(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int32 => Self::Int,
            DataType::Int64 => Self::Bigint,
            DataType::Float64 => Self::Double,
            DataType::Utf8 => Self::String,
            DataType::Binary => Self::Binary,
            DataType::Date32 => Self::Date,
            _ => bail!(
                UnsupportedStatement,
                "A Wasm function takes and returns BOOLEAN, INT, BIGINT, DOUBLE, STRING, BINARY and DATE."
            ),
        })
    }
}

/// A batch's buffers, which hold only what its rows show: nothing under a NULL, and nothing around a slice.
pub(crate) struct Layout {
    rows: usize,
    columns: Vec<(Kind, [Buffer; 3])>,
}

fn bits(bits: impl IntoIterator<Item = bool>) -> Buffer {
    BooleanBuffer::from_iter(bits).into_inner()
}

fn fixed<T: ArrowPrimitiveType>(array: &PrimitiveArray<T>) -> [Buffer; 2] {
    let values = match array.null_count() {
        0 => array.values().clone(),
        _ => array.iter().map(Option::unwrap_or_default).collect(),
    };
    [Buffer::default(), values.into_inner()]
}

fn variable<T: ByteArrayType<Offset = i32>>(array: &GenericByteArray<T>) -> [Buffer; 2] {
    if array.null_count() > 0 {
        let (offsets, values, _) = array.iter().collect::<GenericByteArray<T>>().into_parts();
        return [offsets.into_inner().into_inner(), values];
    }
    let offsets = array.offsets();
    let [first, last] = [offsets.first(), offsets.last()].map(|offset| offset.copied().unwrap_or_default());
    [
        offsets.iter().map(|offset| offset - first).collect(),
        array.values().slice_with_length(first as usize, (last - first) as usize),
    ]
}

impl Layout {
    pub(crate) fn of(arrays: &[ArrayRef], rows: usize) -> Result<Self> {
        let column = |array: &ArrayRef| {
            let kind = Kind::of(array.data_type())?;
            let [offsets, values] = match kind {
                Kind::Boolean => [Buffer::default(), bits(array.as_boolean().iter().map(Option::unwrap_or_default))],
                Kind::Int => fixed(array.as_primitive::<Int32Type>()),
                Kind::Bigint => fixed(array.as_primitive::<Int64Type>()),
                Kind::Double => fixed(array.as_primitive::<Float64Type>()),
                Kind::Date => fixed(array.as_primitive::<Date32Type>()),
                Kind::String => variable(array.as_string()),
                Kind::Binary => variable(array.as_binary()),
            };
            Ok((
                kind,
                [array.nulls().filter(|nulls| nulls.null_count() > 0).map(bits).unwrap_or_default(), offsets, values],
            ))
        };
        Ok(Self { rows, columns: arrays.iter().map(column).collect::<Result<_>>()? })
    }

    fn header_bytes(&self) -> usize {
        (8 + self.columns.len() * HEADER_BYTES).next_multiple_of(8)
    }

    pub(crate) fn bytes(&self) -> usize {
        self.header_bytes()
            + self
                .columns
                .iter()
                .flat_map(|(_, buffers)| buffers)
                .map(|buffer| buffer.len().next_multiple_of(8))
                .sum::<usize>()
    }

    pub(crate) fn write(&self, memory: &mut [u8], start: u32) -> Result<()> {
        let mut put = |address: usize, bytes: &[u8]| {
            let room = memory.get_mut(address..address + bytes.len());
            room.map(|room| room.copy_from_slice(bytes))
                .ok_or_else(|| fault("The module gave a buffer outside its memory."))
        };
        let (mut header, mut next) = (vec![self.rows, self.columns.len()], start as usize + self.header_bytes());
        for (kind, buffers) in &self.columns {
            header.extend([*kind as usize, self.rows]);
            for buffer in buffers {
                put(next, buffer)?;
                header.push(if buffer.is_empty() { 0 } else { next });
                next += buffer.len().next_multiple_of(8);
            }
        }
        put(start as usize, &header.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect::<Vec<_>>())
    }
}

/// Copies a result out, and trusts nothing about it.
pub(crate) fn read(memory: &[u8], address: u32, kind: Kind, rows: usize) -> Result<ArrayRef> {
    let invalid = || fault("The function returned invalid Arrow data.");
    let copy = |address: u32, bytes: usize| {
        memory
            .get(address as usize..)
            .and_then(|rest| rest.get(..bytes))
            .map(Buffer::from_slice_ref)
            .ok_or_else(invalid)
    };
    let &[given_kind, given_rows, validity, offsets, values] = copy(address, HEADER_BYTES)?.typed_data::<u32>() else {
        return Err(invalid());
    };
    if given_kind != kind as u32 {
        bail!(WasmError, "The function returned another type than the one declared.");
    } else if given_rows as usize != rows {
        bail!(WasmError, "The function returned another number of rows than it was given.");
    }
    let bits = |address| copy(address, rows.div_ceil(8)).map(|bytes| BooleanBuffer::new(bytes, 0, rows));
    let nulls = if validity == 0 { None } else { Some(NullBuffer::new(bits(validity)?)) };
    let ranges = || {
        let offsets = ScalarBuffer::<i32>::from(copy(offsets, (rows + 1) * 4)?);
        let end = offsets
            .last()
            .copied()
            .filter(|_| offsets.first() == Some(&0) && offsets.is_sorted())
            .ok_or_else(invalid)?;
        Ok((arrow_buffer::OffsetBuffer::new(offsets), copy(values, end as usize)?))
    };
    Ok(match kind {
        Kind::Boolean => Arc::new(BooleanArray::new(bits(values)?, nulls)),
        Kind::Int => Arc::new(Int32Array::new(copy(values, rows * 4)?.into(), nulls)),
        Kind::Date => Arc::new(Date32Array::new(copy(values, rows * 4)?.into(), nulls)),
        Kind::Bigint => Arc::new(Int64Array::new(copy(values, rows * 8)?.into(), nulls)),
        Kind::Double => Arc::new(Float64Array::new(copy(values, rows * 8)?.into(), nulls)),
        Kind::String => Arc::new(
            ranges()
                .and_then(|(offsets, values)| StringArray::try_new(offsets, values, nulls).map_err(|_| invalid()))?,
        ),
        Kind::Binary => Arc::new(
            ranges()
                .and_then(|(offsets, values)| BinaryArray::try_new(offsets, values, nulls).map_err(|_| invalid()))?,
        ),
    })
}

pub(crate) fn join(first: &ArrayRef, second: &ArrayRef) -> Result<ArrayRef> {
    arrow_select::concat::concat(&[first, second])
        .map_err(|_| fault("The function's results for one batch are too large."))
}
