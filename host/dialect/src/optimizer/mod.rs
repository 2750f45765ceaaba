//! The rewrites that a plan may go through. They are listed one by one, so that a new DataFusion brings in none unseen.
//!
//! A rule comes onto a list once `tests/differential` finds nothing wrong with it.

mod algebra;
mod compiled;
mod dynamic_filters;
pub(crate) mod fold;
mod guards;

use std::sync::Arc;

use datafusion::optimizer::analyzer::resolve_grouping_function::ResolveGroupingFunction;
use datafusion::optimizer::analyzer::type_coercion::TypeCoercion;
use datafusion::optimizer::*;
use datafusion::physical_optimizer::PhysicalOptimizerRule;
use datafusion::physical_optimizer::optimizer::PhysicalOptimizer;

use self::dynamic_filters::WhereNamesDiffer;
use self::fold::Simplify;
use self::guards::Guarded;
use crate::ansi::Ansi;
use crate::subqueries::Subqueries;

/// How far plans are rewritten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Optimization {
    #[default]
    Full,
    /// Only as far as DataFusion needs to run them. Joins compare every pair of rows, and no file is skipped.
    None,
}

pub(crate) type PhysicalRule = Arc<dyn PhysicalOptimizerRule + Send + Sync>;

const REQUIRED_PHYSICAL: [&str; 5] =
    ["OutputRequirements", "join_selection", "EnsureRequirements", "EnsureCooperative", "SanityCheckPlan"];

const OPTIONAL_PHYSICAL: [&str; 13] = [
    "aggregate_statistics",
    "LimitedDistinctAggregation",
    "FilterPushdown",
    "CombinePartialFinalAggregate",
    "OptimizeAggregateOrder",
    "ProjectionPushdown",
    "LimitAggregation",
    "LimitPushPastWindows",
    "HashJoinBuffering",
    "LimitPushdown",
    "TopKRepartition",
    "PushdownSort",
    DYNAMIC_FILTERS,
];

const DYNAMIC_FILTERS: &str = "FilterPushdown(Post)";

pub(crate) fn analyzer_rules() -> Vec<Arc<dyn AnalyzerRule + Send + Sync>> {
    vec![Arc::new(ResolveGroupingFunction::new()), Arc::new(TypeCoercion::new()), Arc::new(Subqueries), Arc::new(Ansi)]
}

impl Optimization {
    pub(crate) fn logical_rules(self) -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
        let distinct = Arc::new(replace_distinct_aggregate::ReplaceDistinctWithAggregate::new());
        if self == Self::None {
            return vec![Arc::new(Simplify(self)), distinct];
        }
        vec![
            Arc::new(Guarded(optimize_unions::OptimizeUnions::new(), guards::any_plan)),
            Arc::new(Simplify(self)),
            distinct,
            Arc::new(Guarded(extract_equijoin_predicate::ExtractEquijoinPredicate::new(), guards::plain_equalities)),
            Arc::new(eliminate_filter::EliminateFilter::new()),
            Arc::new(Guarded(eliminate_cross_join::EliminateCrossJoin::new(), guards::any_plan)),
            Arc::new(eliminate_limit::EliminateLimit::new()),
            Arc::new(propagate_empty_relation::PropagateEmptyRelation::new()),
            Arc::new(eliminate_outer_join::EliminateOuterJoin::new()),
            Arc::new(push_down_limit::PushDownLimit::new()),
            Arc::new(Guarded(push_down_filter::PushDownFilter::new(), guards::fit_to_push)),
            Arc::new(Guarded(single_distinct_to_groupby::SingleDistinctToGroupBy::new(), guards::only_distinct_calls)),
            Arc::new(Guarded(common_subexpr_eliminate::CommonSubexprEliminate::new(), guards::any_plan)),
            Arc::new(Guarded(optimize_projections::OptimizeProjections::new(), guards::any_plan)),
        ]
    }

    /// In DataFusion's order, on which they depend.
    pub(crate) fn physical_rules(self) -> Vec<PhysicalRule> {
        let is_listed = |rule: &PhysicalRule| {
            REQUIRED_PHYSICAL.contains(&rule.name()) || (self == Self::Full && OPTIONAL_PHYSICAL.contains(&rule.name()))
        };
        let guarded =
            |rule: PhysicalRule| if rule.name() == DYNAMIC_FILTERS { Arc::new(WhereNamesDiffer(rule)) } else { rule };
        PhysicalOptimizer::new().rules.into_iter().filter(is_listed).map(guarded).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn each_physical_rule_of_datafusion_is_listed_or_known_to_be_left_out() {
        let rules = PhysicalOptimizer::new().rules;
        let offered: BTreeSet<_> = rules.iter().map(|rule| rule.name()).collect();
        let known = REQUIRED_PHYSICAL.into_iter().chain(OPTIONAL_PHYSICAL).chain(["WindowTopN"]);
        assert_eq!(offered, known.collect());
    }
}
