//! The built-in functions: DataFusion's, overlaid with `datafusion-spark`'s and with ours.

pub mod arithmetic;
pub(crate) mod array_sets;
pub(crate) mod arrays;
pub(crate) mod cells;
pub(crate) mod characters;
pub(crate) mod choice;
pub mod collections;
pub(crate) mod columnar;
pub(crate) mod date_parsing;
pub(crate) mod date_patterns;
pub(crate) mod dates;
pub(crate) mod elements;
pub(crate) mod encodings;
pub(crate) mod instants;
pub(crate) mod intervals;
pub(crate) mod java_regex;
pub(crate) mod java_syntax;
pub(crate) mod json;
pub(crate) mod logarithms;
pub(crate) mod maps;
pub(crate) mod math;
pub mod native;
pub(crate) mod parameters;
pub mod postgres;
pub(crate) mod printf;
pub(crate) mod regexp;
pub(crate) mod rounding;
pub(crate) mod text;
pub(crate) mod urls;
pub(crate) mod zones;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults as Defaults;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};

use crate::aggregates::percentile::PERCENTILE;

pub struct Registry {
    pub scalar: HashMap<String, Arc<ScalarUDF>>,
    pub higher_order: HashMap<String, Arc<HigherOrderUDF>>,
    pub aggregate: HashMap<String, Arc<AggregateUDF>>,
    pub window: HashMap<String, Arc<WindowUDF>>,
}

/// A later function takes over the names of an earlier one.
macro_rules! by_name {
    ($($functions:expr),+) => {
        std::iter::empty()$(.chain($functions))+
            .flat_map(|function| {
                let names = function.aliases().iter().cloned().chain([function.name().to_owned()]);
                names.map(|name| (name, function.clone())).collect::<Vec<_>>()
            })
            .collect()
    };
}

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let ours: [&[&native::Native]; _] = [
        &[&super::coercion::CELL, &super::coercion::NEW_VALUE, &PERCENTILE],
        arithmetic::ALL,
        array_sets::ALL,
        arrays::ALL,
        choice::ALL,
        collections::ALL,
        date_parsing::ALL,
        date_patterns::ALL,
        dates::ALL,
        encodings::ALL,
        super::generators::ALL,
        intervals::ALL,
        json::ALL,
        maps::ALL,
        math::ALL,
        parameters::ALL,
        printf::ALL,
        regexp::ALL,
        rounding::ALL,
        text::ALL,
        urls::ALL,
        zones::ALL,
    ];
    let ours = ours.into_iter().flatten().map(|function| function.udf()).chain(columnar::all());
    let spark = datafusion_spark::all_default_scalar_functions();
    let collectors = datafusion_spark::all_default_aggregate_functions().into_iter();
    let collectors = collectors.filter(|function| function.name().starts_with("collect_"));
    let typed = [ScalarUDF::new_from_impl(choice::Coalesce), ScalarUDF::new_from_impl(rounding::Round)].map(Arc::new);
    Registry {
        scalar: by_name!(Defaults::default_scalar_functions(), spark, typed, ours, postgres::scalar()),
        higher_order: by_name!(Defaults::default_higher_order_functions()),
        aggregate: by_name!(
            Defaults::default_aggregate_functions(),
            collectors,
            super::aggregates::all(),
            postgres::aggregate()
        ),
        window: by_name!(Defaults::default_window_functions()),
    }
});

/// A built-in name wins over a user's function of the same one-part name.
pub fn is_built_in(name: &str) -> bool {
    REGISTRY.scalar.contains_key(name)
        || REGISTRY.higher_order.contains_key(name)
        || REGISTRY.aggregate.contains_key(name)
        || REGISTRY.window.contains_key(name)
        || super::templates::defines(name)
        || name == "unnest"
}
