//! A column's type as far as it is known, which widens with each value and each file. No widening loses a digit.

use lakewarden_functions::nested::parts;
use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Fields, TimeUnit};

#[derive(Clone, Default)]
pub(super) enum Inferred {
    /// No value yet.
    #[default]
    Null,
    /// A `BIGINT` with a value that a `DOUBLE` would round.
    Long,
    Scalar(DataType),
    List(Box<Self>),
    Map(Box<Self>, Box<Self>),
    Struct(Columns),
}

/// Names ignore case, and keep their first spelling.
#[derive(Clone, Default)]
pub(super) struct Columns {
    columns: Vec<(String, Inferred)>,
    positions: HashMap<String, usize>,
}

pub(super) fn timestamp() -> DataType {
    DataType::Timestamp(TimeUnit::Microsecond, Some("UTC".into()))
}

/// Whether a `DOUBLE` may be unable to hold it.
pub(super) fn is_long(whole: i64) -> bool {
    whole.unsigned_abs() > 1 << f64::MANTISSA_DIGITS
}

impl Inferred {
    pub(super) const TEXT: Self = Self::Scalar(DataType::Utf8);

    /// For a file that says its types.
    pub(super) fn of(data_type: &DataType) -> Self {
        match (data_type, parts(data_type)) {
            (DataType::Null, _) => Self::Null,
            (DataType::Int64, _) => Self::Long,
            (DataType::List(element), _) => Self::List(Self::of(element.data_type()).into()),
            (DataType::Map(..), [entries]) if let [key, value] = parts(entries.data_type()) => {
                Self::Map(Self::of(key.data_type()).into(), Self::of(value.data_type()).into())
            }
            (DataType::Struct(fields), _) => {
                let mut columns = Columns::default();
                fields.iter().for_each(|field| _ = columns.merge(field.name(), Self::of(field.data_type())));
                Self::Struct(columns)
            }
            _ => Self::Scalar(data_type.clone()),
        }
    }

    pub(super) fn whole(is_long: bool) -> Self {
        if is_long { Self::Long } else { Self::Scalar(DataType::Int64) }
    }

    /// Widens it to hold the other's values too. Where shapes differ it becomes text, and gives false.
    pub(super) fn merge(&mut self, other: Self) -> bool {
        use Inferred::*;
        match (&mut *self, other) {
            (_, Null) | (Long, Long) => {}
            (Null, other) => *self = other,
            (List(element), List(other)) => return element.merge(*other),
            (Map(key, value), Map(other_key, other_value)) => return key.merge(*other_key) & value.merge(*other_value),
            (Struct(columns), Struct(others)) => {
                let mut is_alike = true;
                for (name, other) in others.columns {
                    is_alike &= columns.merge(&name, other);
                }
                return is_alike;
            }
            (Long, Scalar(other)) => *self = beside_long(&other),
            (Scalar(own), Long) => *self = beside_long(own),
            (Scalar(own), Scalar(other)) => *own = common_type(own, &other),
            _ => {
                *self = Self::TEXT;
                return false;
            }
        }
        true
    }

    /// What never had a value, and an object that never had a key, become text, which a table can store.
    pub(super) fn data_type(&self) -> DataType {
        match self {
            Self::Long => DataType::Int64,
            Self::Scalar(scalar) => scalar.clone(),
            Self::List(element) => DataType::new_list(element.data_type(), true),
            Self::Map(key, value) => map_type(key.data_type(), value.data_type()),
            Self::Struct(columns) if !columns.is_empty() => DataType::Struct(columns.fields()),
            Self::Null | Self::Struct(_) => DataType::Utf8,
        }
    }
}

pub(super) fn map_type(key: DataType, value: DataType) -> DataType {
    let pair = vec![Field::new("key", key, false), Field::new("value", value, true)];
    DataType::Map(Arc::new(Field::new_struct("entries", pair, false)), false)
}

fn beside_long(other: &DataType) -> Inferred {
    match common_type(&DataType::Int64, other) {
        DataType::Int64 => Inferred::Long,
        DataType::Float64 => Inferred::TEXT,
        common => Inferred::Scalar(common),
    }
}

fn common_type(left: &DataType, right: &DataType) -> DataType {
    use DataType::*;
    let digits = |data_type: &DataType| match *data_type {
        Decimal128(precision, scale) => Some((precision.saturating_sub(scale.unsigned_abs()), scale.unsigned_abs())),
        Int64 => Some((19, 0)),
        _ => data_type.is_integer().then_some((10, 0)),
    };
    match (left, right) {
        _ if left == right => left.clone(),
        _ if left.is_integer() && right.is_integer() => Int64,
        (Float32 | Float64, other) | (other, Float32 | Float64) if other.is_integer() || other.is_floating() => Float64,
        (Date32, time @ Timestamp(..)) | (time @ Timestamp(..), Date32) => time.clone(),
        (Timestamp(..), Timestamp(..)) => timestamp(),
        _ => match digits(left).zip(digits(right)).map(|(left, right)| (left.0.max(right.0), left.1.max(right.1))) {
            Some((whole, scale)) if whole + scale <= 38 => Decimal128(whole + scale, scale.cast_signed()),
            _ => Utf8,
        },
    }
}

impl Columns {
    /// The column of that name, with its position. It is added if it is new.
    pub(super) fn entry(&mut self, name: &str) -> Option<(usize, &mut Inferred)> {
        let position = self.position(name).unwrap_or_else(|| {
            let position = self.columns.len();
            self.positions.extend([(name.to_owned(), position), (name.to_lowercase(), position)]);
            self.columns.push((name.to_owned(), Inferred::Null));
            position
        });
        self.columns.get_mut(position).map(|(_, inferred)| (position, inferred))
    }

    /// As [`Inferred::merge`] does, for the column of that name.
    pub(super) fn merge(&mut self, name: &str, other: Inferred) -> bool {
        self.entry(name).is_some_and(|(_, own)| own.merge(other))
    }

    /// Only the names count.
    pub(super) fn named_as(fields: &Fields) -> Self {
        let mut columns = Self::default();
        for field in fields {
            columns.entry(field.name());
        }
        columns
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.positions.get(name).or_else(|| self.positions.get(&name.to_lowercase())).copied()
    }

    pub(super) fn len(&self) -> usize {
        self.columns.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub(super) fn fields(&self) -> Fields {
        self.columns.iter().map(|(name, inferred)| Field::new(name, inferred.data_type(), true)).collect()
    }

    pub(super) fn into_vec(self) -> Vec<(String, Inferred)> {
        self.columns
    }
}
