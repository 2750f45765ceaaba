//! Rust values to and from Arrow's buffers.

use crate::Date;
use crate::batch::{Builder, Column, push_bit};

/// The column has another type than the parameter.
pub struct Mismatch;

pub trait Parameter<'a>: Sized {
    /// `None` for a NULL that the parameter cannot take. Without a row, it only checks the type.
    fn read(column: &Column<'a>, row: Option<usize>) -> Result<Option<Self>, Mismatch>;
}

pub trait Output: Sized {
    const KIND: u32;
    /// Says whether the row holds a value.
    fn write(value: Option<Self>, row: usize, out: &mut Builder) -> bool;
}

#[inline]
fn bit(bits: &[u8], row: usize) -> Option<bool> {
    bits.get(row / 8).map(|byte| byte >> (row % 8) & 1 == 1)
}

impl<'a> Column<'a> {
    #[inline]
    fn present(&self, kind: u32, row: Option<usize>) -> Result<Option<usize>, Mismatch> {
        if self.kind == kind { Ok(row.filter(|row| bit(self.validity, *row).unwrap_or(true))) } else { Err(Mismatch) }
    }

    #[inline]
    fn bytes(&self, row: usize) -> Option<&'a [u8]> {
        self.values.get(*self.offsets.get(row)? as usize..*self.offsets.get(row + 1)? as usize)
    }
}

impl<'a, T: Parameter<'a>> Parameter<'a> for Option<T> {
    fn read(column: &Column<'a>, row: Option<usize>) -> Result<Option<Self>, Mismatch> {
        T::read(column, row).map(|value| row.map(|_| value))
    }
}

impl<T: Output> Output for Option<T> {
    const KIND: u32 = T::KIND;

    fn write(value: Option<Self>, row: usize, out: &mut Builder) -> bool {
        T::write(value.flatten(), row, out)
    }
}

impl Parameter<'_> for bool {
    fn read(column: &Column, row: Option<usize>) -> Result<Option<Self>, Mismatch> {
        Ok(column.present(Self::KIND, row)?.and_then(|row| bit(column.values, row)))
    }
}

impl Output for bool {
    const KIND: u32 = 1;

    fn write(value: Option<Self>, row: usize, out: &mut Builder) -> bool {
        push_bit(&mut out.values, row, value == Some(true));
        value.is_some()
    }
}

impl Date {
    fn from_le_bytes(bytes: [u8; 4]) -> Self {
        Self(i32::from_le_bytes(bytes))
    }

    fn to_le_bytes(self) -> [u8; 4] {
        self.0.to_le_bytes()
    }
}

macro_rules! fixed_width {
    ($($rust:ty = $kind:literal),+) => {$(
        impl Parameter<'_> for $rust {
            #[inline]
            fn read(column: &Column, row: Option<usize>) -> Result<Option<Self>, Mismatch> {
                Ok(column.present($kind, row)?.and_then(|row| column.values.as_chunks().0.get(row).copied().map(Self::from_le_bytes)))
            }
        }

        impl Output for $rust {
            const KIND: u32 = $kind;

            #[inline]
            fn write(value: Option<Self>, _: usize, out: &mut Builder) -> bool {
                out.values.extend(value.map(Self::to_le_bytes).unwrap_or_default());
                value.is_some()
            }
        }
    )+};
}

fixed_width!(i32 = 2, i64 = 3, f64 = 4, Date = 7);

impl<'a> Parameter<'a> for &'a str {
    #[inline]
    #[allow(unsafe_code, reason = "the host sends Arrow strings, which are UTF-8")]
    fn read(column: &Column<'a>, row: Option<usize>) -> Result<Option<Self>, Mismatch> {
        Ok(column
            .present(Self::KIND, row)?
            .and_then(|row| column.bytes(row))
            .map(|bytes| unsafe { str::from_utf8_unchecked(bytes) }))
    }
}

impl<'a> Parameter<'a> for &'a [u8] {
    #[inline]
    fn read(column: &Column<'a>, row: Option<usize>) -> Result<Option<Self>, Mismatch> {
        Ok(column.present(Self::KIND, row)?.and_then(|row| column.bytes(row)))
    }
}

macro_rules! variable_width {
    ($($rust:ty = $kind:literal),+) => {$(
        impl Output for $rust {
            const KIND: u32 = $kind;

            #[inline]
            fn write(value: Option<Self>, _: usize, out: &mut Builder) -> bool {
                if let Some(value) = &value {
                    out.values.extend_from_slice(value.as_ref());
                }
                out.offsets.push(out.values.len() as u32);
                value.is_some()
            }
        }
    )+};
}

variable_width!(String = 5, &str = 5, Vec<u8> = 6, &[u8] = 6);
