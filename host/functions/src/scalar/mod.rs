//! Spark's scalar functions, where neither DataFusion nor `datafusion-spark` gives its answers.

pub mod arithmetic;
pub(crate) mod array_sets;
pub(crate) mod arrays;
mod calendar;
pub mod cells;
pub(crate) mod characters;
pub(crate) mod choice;
pub mod collections;
pub(crate) mod columnar;
pub mod date_parsing;
pub mod date_patterns;
pub mod dates;
pub mod elements;
pub(crate) mod encodings;
pub mod entries;
pub mod instants;
pub(crate) mod intervals;
pub(crate) mod java_regex;
pub(crate) mod java_syntax;
pub mod lambdas;
pub(crate) mod logarithms;
pub(crate) mod maps;
pub(crate) mod math;
pub mod native;
pub mod parameters;
pub mod postgres;
pub(crate) mod printf;
pub(crate) mod regexp;
pub(crate) mod rounding;
mod searches;
pub mod spans;
pub(crate) mod text;
pub(crate) mod urls;
mod vectors;
pub mod zones;

use std::sync::Arc;

use datafusion::logical_expr::ScalarUDF;

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    let ours: [&[&native::Native]; _] = [
        &[&super::coercion::CELL, &super::coercion::NEW_VALUE],
        super::aggregates::collected::ALL,
        arithmetic::ALL,
        array_sets::ALL,
        arrays::ALL,
        calendar::ALL,
        choice::ALL,
        collections::ALL,
        date_parsing::ALL,
        date_patterns::ALL,
        dates::ALL,
        encodings::ALL,
        entries::ALL,
        intervals::ALL,
        maps::ALL,
        math::ALL,
        parameters::ALL,
        printf::ALL,
        regexp::ALL,
        rounding::ALL,
        searches::ALL,
        text::ALL,
        urls::ALL,
        vectors::ALL,
        zones::ALL,
    ];
    let typed = rounding::to_places().into_iter().chain([ScalarUDF::new_from_impl(choice::Coalesce)]).map(Arc::new);
    let ours = ours.into_iter().flatten().map(|function| function.udf());
    typed.chain(ours).chain(columnar::all()).chain(postgres::scalar())
}
