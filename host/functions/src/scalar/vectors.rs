//! Arrays of `FLOAT` as vectors. Products and lengths are worked out in 64 bits, as Spark's are.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, Float32Array};
use datafusion::arrow::datatypes::{DataType, Float32Type};
use datafusion::common::{Result, exec_err, plan_err};

use super::cells::{any_absent, value_at};
use super::elements::{element_of, list_at, lists};
use super::native::{Native, argument, each_row};

macro_rules! of_two {
    ($name:literal, $function:expr) => {
        &Native::nullable($name, |types| operands(types, 2), |_| Ok(DataType::Float32), |both| of_two(both, $function))
    };
}

pub(super) const ALL: &[&Native] = &[
    of_two!("vector_inner_product", |left, right| Some(product(left, right))),
    of_two!("vector_l2_distance", |left, right| {
        Some(left.iter().zip(right).fold(0.0, |sum, (a, b)| sum + (f64::from(*a) - f64::from(*b)).powi(2)).sqrt())
    }),
    of_two!("vector_cosine_similarity", |left, right| {
        let lengths = (product(left, left) * product(right, right)).sqrt();
        (lengths != 0.0).then(|| product(left, right) / lengths)
    }),
    &Native::nullable(
        "vector_norm",
        |types| operands(types, 1),
        |_| Ok(DataType::Float32),
        |arguments| {
            each_row::<Float32Array, _>(arguments, |row| {
                let degree = value_at::<Float32Type>(arguments, 1, row)?;
                vector(&list_at(arguments, 0)?.value(row))
                    .map(|vector| norm(&vector, degree).map(|norm| norm as f32))
                    .transpose()
            })
        },
    ),
    &Native::nullable(
        "vector_normalize",
        |types| operands(types, 1),
        vector_type,
        |arguments| {
            each_vector(arguments, |row| {
                let Some(vector) = vector(&list_at(arguments, 0)?.value(row)) else { return Ok(None) };
                let length = norm(&vector, value_at::<Float32Type>(arguments, 1, row)?)?;
                Ok((vector.is_empty() || length != 0.0)
                    .then(|| vector.iter().map(|x| (f64::from(*x) / length) as f32).collect()))
            })
        },
    ),
    &Native::nullable("_vector_sum", collected, vector_type, |lists| total(lists, false)),
    &Native::nullable("_vector_avg", collected, vector_type, |lists| total(lists, true)),
];

fn vector_type(_: &[DataType]) -> Result<DataType> {
    Ok(DataType::new_list(DataType::Float32, true))
}

/// So many vectors, and a degree if there is only one.
fn operands(types: &[DataType], vectors: usize) -> Result<Vec<DataType>> {
    let wanted = |(position, given): (usize, &DataType)| match position < vectors {
        true if matches!(element_of(given)?, DataType::Float32 | DataType::Null) => vector_type(&[]),
        false if given.is_numeric() || given.is_null() => Ok(DataType::Float32),
        _ => plan_err!("A vector is an ARRAY<FLOAT>, and a degree is a FLOAT."),
    };
    types.iter().enumerate().map(wanted).collect()
}

fn collected(types: &[DataType]) -> Result<Vec<DataType>> {
    let vectors = operands(&[element_of(argument(types, 0)?)?], 1)?;
    Ok(vectors.into_iter().map(|vector| DataType::new_list(vector, true)).collect())
}

/// `None` if it holds a NULL.
fn vector(items: &ArrayRef) -> Option<Vec<f32>> {
    items.as_primitive::<Float32Type>().iter().collect()
}

fn product(left: &[f32], right: &[f32]) -> f64 {
    left.iter().zip(right).fold(0.0, |sum, (a, b)| sum + f64::from(*a) * f64::from(*b))
}

fn norm(vector: &[f32], degree: f32) -> Result<f64> {
    match degree {
        1.0 => Ok(vector.iter().fold(0.0, |sum, x| sum + f64::from(x.abs()))),
        2.0 => Ok(product(vector, vector).sqrt()),
        f32::INFINITY => Ok(vector.iter().fold(0.0, |most, x| f64::from(x.abs()).max(most))),
        _ => exec_err!("The degree of a norm is 1, 2 or infinity."),
    }
}

fn require_same_length(left: &[f32], right: &[f32]) -> Result<()> {
    if left.len() == right.len() { Ok(()) } else { exec_err!("The vectors differ in length.") }
}

fn of_two(arguments: &[ArrayRef], function: fn(&[f32], &[f32]) -> Option<f64>) -> Result<ArrayRef> {
    each_row::<Float32Array, _>(arguments, |row| {
        let both = vector(&list_at(arguments, 0)?.value(row)).zip(vector(&list_at(arguments, 1)?.value(row)));
        both.map_or(Ok(None), |(left, right)| {
            require_same_length(&left, &right).map(|()| function(&left, &right).map(|value| value as f32))
        })
    })
}

fn each_vector(arguments: &[ArrayRef], make: impl Fn(usize) -> Result<Option<Vec<f32>>>) -> Result<ArrayRef> {
    let rows =
        (0..argument(arguments, 0)?.len()).map(|row| if any_absent(arguments, row) { Ok(None) } else { make(row) });
    let vectors = rows.collect::<Result<Vec<_>>>()?;
    let lengths: Vec<_> = vectors.iter().map(|vector| vector.as_ref().map(Vec::len)).collect();
    Ok(Arc::new(lists(&lengths, Arc::new(vectors.into_iter().flatten().flatten().collect::<Float32Array>()))?))
}

fn total(arguments: &[ArrayRef], is_mean: bool) -> Result<ArrayRef> {
    each_vector(arguments, |row| {
        let group = list_at(arguments, 0)?.value(row);
        let vectors: Vec<_> = group.as_list::<i32>().iter().flatten().filter_map(|items| vector(&items)).collect();
        let Some(mut sum) = vectors.first().map(|first| vec![0.0; first.len()]) else { return Ok(None) };
        for vector in &vectors {
            require_same_length(&sum, vector)?;
            sum.iter_mut().zip(vector).for_each(|(sum, x)| *sum += x);
        }
        Ok(Some(sum.into_iter().map(|sum| if is_mean { sum / vectors.len() as f32 } else { sum }).collect()))
    })
}
