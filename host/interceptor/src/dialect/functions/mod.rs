//! The built-in functions: DataFusion's, overlaid with `datafusion-spark`'s and with ours.

pub(super) mod arithmetic;
mod array_sets;
mod arrays;
mod cells;
mod characters;
mod choice;
pub(super) mod collections;
mod columnar;
mod date_parsing;
mod date_patterns;
pub(super) mod dates;
mod elements;
mod encodings;
mod instants;
mod intervals;
mod java_regex;
mod java_syntax;
mod json;
mod logarithms;
mod maps;
mod math;
pub(crate) mod native;
mod parameters;
pub(super) mod postgres;
mod printf;
mod regexp;
mod rounding;
mod text;
mod urls;
pub(super) mod zones;

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults as Defaults;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};

pub(super) struct Registry {
    pub(super) scalar: HashMap<String, Arc<ScalarUDF>>,
    pub(super) higher_order: HashMap<String, Arc<HigherOrderUDF>>,
    pub(super) aggregate: HashMap<String, Arc<AggregateUDF>>,
    pub(super) window: HashMap<String, Arc<WindowUDF>>,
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

pub(super) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let ours: [&[&native::Native]; _] = [
        &[&super::coercion::CELL, &super::coercion::NEW_VALUE, &super::aggregates::PERCENTILE],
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
pub(super) fn is_built_in(name: &str) -> bool {
    REGISTRY.scalar.contains_key(name)
        || REGISTRY.higher_order.contains_key(name)
        || REGISTRY.aggregate.contains_key(name)
        || REGISTRY.window.contains_key(name)
        || super::templates::defines(name)
        || name == "unnest"
}
