//! The functions that stand for whole columns of a select list: `explode` and `json_tuple`.

use std::ops::ControlFlow;

use datafusion::common::plan_err;
use lakewarden_policies::sql::ast::{Expr, Function, GroupByExpr, Ident, Select, SelectItem, Visit, visit_expressions};
use lakewarden_policies::sql::{as_plain_call, call};
use lakewarden_policies::{Result, bail};

use super::templates::Expander;
use crate::scalar::REGISTRY;
use crate::scalar::native::Native;

/// They refuse the calls that [`expand`] has not replaced.
pub(crate) const ALL: &[&Native] = &[
    &Native::coercion("explode", |_| plan_err!("explode takes one array, and stands alone in a select list.")),
    &Native::coercion("json_tuple", |_| {
        plan_err!("json_tuple takes JSON and keys, and stands alone in a select list.")
    }),
];

enum Generator<'a> {
    Explode(&'a Expr),
    JsonTuple(&'a Expr, Vec<&'a Expr>),
}

fn generator(mut expr: &Expr) -> Option<Generator<'_>> {
    while let Expr::Nested(inner) = expr {
        expr = inner;
    }
    let (name, arguments) = as_plain_call(expr)?;
    match (name, arguments.as_slice()) {
        ("explode", &[array]) => Some(Generator::Explode(array)),
        ("json_tuple", &[json, ref keys @ ..]) if !keys.is_empty() => Some(Generator::JsonTuple(json, keys.to_vec())),
        _ => None,
    }
}

/// Gives a generator without aliases the names that Spark does.
pub fn name_columns(select: &mut Select) {
    for item in &mut select.projection {
        let SelectItem::UnnamedExpr(expr) = item else { continue };
        let aliases = match generator(expr) {
            Some(Generator::Explode(_)) => vec![Ident::new("col")],
            Some(Generator::JsonTuple(_, keys)) => (0..keys.len()).map(|n| Ident::new(format!("c{n}"))).collect(),
            None => continue,
        };
        *item = SelectItem::ExprWithAliases { expr: super::templates::take(expr), aliases };
    }
}

fn named_generator(item: &SelectItem) -> Option<(Generator<'_>, &[Ident])> {
    match item {
        SelectItem::ExprWithAlias { expr, alias } => Some((generator(expr)?, std::slice::from_ref(alias))),
        SelectItem::ExprWithAliases { expr, aliases } => Some((generator(expr)?, aliases.as_slice())),
        _ => None,
    }
}

pub fn expand(select: &mut Select, templates: &mut Expander) -> Result<()> {
    name_columns(select);
    let items = &select.projection;
    if items.iter().all(|item| named_generator(item).is_none()) {
        return Ok(());
    }
    check_neighbours(select)?;
    let arrays = items.iter().enumerate().filter_map(|(position, item)| match named_generator(item)? {
        (Generator::Explode(array), _) => Some((position, array)),
        _ => None,
    });
    let (arrays, mut expanded) = (arrays.collect::<Vec<_>>(), Vec::new());
    for (position, item) in items.iter().enumerate() {
        let Some((generator, aliases)) = named_generator(item) else {
            expanded.push(item.clone());
            continue;
        };
        let columns = match generator {
            Generator::Explode(array) => {
                templates.count_repeats(array, arrays.len() - 1)?;
                vec![call("unnest", [crossed(array, position, &arrays)])]
            }
            Generator::JsonTuple(json, keys) => {
                templates.count_repeats(json, keys.len() - 1)?;
                keys.into_iter().map(|key| call("_json_field", [json.clone(), key.clone()])).collect()
            }
        };
        if columns.len() != aliases.len() {
            bail!(InvalidQuery, "The function gives {} column(s), and needs as many aliases.", columns.len());
        }
        let named = columns.into_iter().zip(aliases.iter().cloned());
        expanded.extend(named.map(|(expr, alias)| SelectItem::ExprWithAlias { expr, alias }));
    }
    select.projection = expanded;
    Ok(())
}

fn has(tree: &impl Visit, wanted: impl Fn(&Expr) -> bool) -> bool {
    visit_expressions(tree, |expr| if wanted(expr) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        .is_break()
}

/// Spark explodes after it groups, and before it computes windows. DataFusion can do each the other way round.
fn check_neighbours(select: &Select) -> Result<()> {
    let is_window = |expr: &Expr| matches!(expr, Expr::Function(Function { over: Some(_), .. }));
    let is_aggregate = |expr: &Expr| match expr {
        Expr::Function(function) => function
            .name
            .0
            .iter()
            .filter_map(|part| part.as_ident())
            .any(|name| REGISTRY.aggregate.contains_key(&name.value)),
        _ => false,
    };
    let mut others = select.projection.iter().filter(|item| named_generator(item).is_none());
    let has_window = has(&select.qualify, is_window) || others.any(|item| has(item, is_window));
    let generators: Vec<_> = select.projection.iter().filter_map(named_generator).collect();
    let is_grouped =
        select.group_by != GroupByExpr::Expressions(vec![], vec![]) || has(&select.projection, is_aggregate);
    if is_grouped && generators.len() > 1 {
        bail!(UnsupportedStatement, "A select list with aggregates can have only one explode or json_tuple.");
    }
    for (generator, aliases) in generators {
        let Generator::Explode(array) = generator else { continue };
        let is_alias = |expr: &Expr| matches!(expr, Expr::Identifier(name) if aliases.iter().any(|alias| alias.value == name.value));
        if has_window || (has(&select.group_by, is_alias) && !has(array, is_alias)) {
            bail!(
                UnsupportedStatement,
                "Put explode in a subquery to group its rows, or to compute a window over them."
            );
        }
    }
    Ok(())
}

/// DataFusion walks the arrays of a select list side by side. Stretched like this, they give their cross product.
fn crossed(array: &Expr, position: usize, arrays: &[(usize, &Expr)]) -> Expr {
    let others = arrays.iter().filter(|(own, _)| *own != position);
    others.fold(call("_only_array", [array.clone()]), |array, &(own, other)| {
        call(if own < position { "_repeat_all" } else { "_repeat_each" }, [array, other.clone()])
    })
}
