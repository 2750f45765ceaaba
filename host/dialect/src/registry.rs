//! The built-in functions: DataFusion's, overlaid with `datafusion-spark`'s and with ours.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use datafusion::execution::SessionStateDefaults as Defaults;
use datafusion::logical_expr::{AggregateUDF, HigherOrderUDF, ScalarUDF, WindowUDF};
use lakewarden_functions::{aggregates, scalar};

use crate::relations::generators::{GENERATORS, misplaced};
use crate::syntax::{calls, templates};

pub(crate) struct Registry {
    pub(crate) scalar: HashMap<String, Arc<ScalarUDF>>,
    pub(crate) higher_order: HashMap<String, Arc<HigherOrderUDF>>,
    pub(crate) aggregate: HashMap<String, Arc<AggregateUDF>>,
    pub(crate) window: HashMap<String, Arc<WindowUDF>>,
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

pub(crate) static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let spark = datafusion_spark::all_default_scalar_functions();
    let collectors = datafusion_spark::all_default_aggregate_functions().into_iter();
    let collectors = collectors.filter(|function| function.name().starts_with("collect_"));
    let ours = scalar::all().chain(lakewarden_formats::all()).chain(misplaced());
    Registry {
        scalar: by_name!(Defaults::default_scalar_functions(), spark, ours),
        higher_order: by_name!(Defaults::default_higher_order_functions(), scalar::lambdas::all()),
        aggregate: by_name!(
            Defaults::default_aggregate_functions(),
            collectors,
            aggregates::all(),
            scalar::postgres::aggregate()
        ),
        window: by_name!(Defaults::default_window_functions()),
    }
});

static NAMES: LazyLock<BTreeSet<&str>> = LazyLock::new(|| {
    let Registry { scalar, higher_order, aggregate, window } = &*REGISTRY;
    let registered = scalar.keys().chain(higher_order.keys()).chain(aggregate.keys()).chain(window.keys());
    let rewritten = templates::names().chain(calls::REWRITTEN.iter().copied()).chain(GENERATORS).chain(["unnest"]);
    registered.map(String::as_str).chain(rewritten).collect()
});

/// A built-in name wins over a user's function of the same one-part name.
pub fn is_built_in(name: &str) -> bool {
    NAMES.contains(name)
}

/// In order, and without those that only our own rewrites call.
pub fn built_in_functions() -> impl Iterator<Item = &'static str> {
    NAMES
        .iter()
        .copied()
        .filter(|name| !name.starts_with('_') && !name.starts_with("pg_") && !templates::is_refused(name))
}

pub fn kind_of_built_in(name: &str) -> &'static str {
    match () {
        _ if GENERATORS.contains(&name) => "table-valued",
        _ if REGISTRY.window.contains_key(name) => "window",
        _ if REGISTRY.aggregate.contains_key(name) => "aggregate",
        _ => "SQL",
    }
}

/// What to write instead of a function that Spark or Databricks has, and Lakewarden lacks.
pub fn way_round(name: &str) -> Option<&'static str> {
    let lines = include_str!("missing.txt").lines().filter_map(|line| line.split_once(": "));
    let is_named = |pattern: &str| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
    lines.into_iter().find(|(names, _)| names.split(' ').any(is_named)).map(|(_, advice)| advice)
}
