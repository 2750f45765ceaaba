//! Gives a statement's own expressions the session's time zone. Every function is written for UTC.
//!
//! Tables, views and stored functions are left as they are, so no filter or mask ever sees the zone.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, Schema};
use datafusion::common::tree_node::{Transformed, TransformedResult, TreeNode, TreeNodeRecursion};
use datafusion::common::{DFSchema, Result, ScalarValue, TableReference, not_impl_err};
use datafusion::functions::datetime::expr_fn::now;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::utils::merge_schema;
use datafusion::logical_expr::*;
use lakewarden_functions::nested::holds;
use lakewarden_functions::scalar::date_patterns::has_zone;
use lakewarden_functions::scalar::spans::is_span;
use lakewarden_functions::scalar::zones::{
    FROM_CLOCK, FROM_CLOCK_NEAR, MOVE_IN_ZONE, READ_IN_ZONE, SESSION_ZONE, TO_CLOCK, UNIT,
};
use lakewarden_sql::{is_variant, same_sql_type, timestamp};

use crate::ansi::map_expressions;
use crate::registry::REGISTRY;

/// They work on what the clock shows, and so get their timestamps moved to it, and their results moved back.
const BY_THE_CLOCK: [&str; 8] =
    ["hour", "minute", "second", "_second_with_fraction", "date_format", "to_char", "months_between", "timestampdiff"];

/// The starts of the names of those that depend on the zone, and have not been taught it.
const ONLY_IN_UTC: [&str; 20] = [
    "from_json",
    "to_json",
    "from_csv",
    "to_csv",
    "from_xml",
    "to_xml",
    "variant_get",
    "try_variant_get",
    "sequence",
    "generate_series",
    "range",
    "format_string",
    "printf",
    "date_bin",
    "to_timestamp_",
    "to_unixtime",
    "to_local_time",
    "array_to_string",
    "pg_",
    "to_variant_object",
];

fn is_zoned(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Timestamp(_, Some(_)))
}

fn refuse<T>(what: &str) -> Result<T> {
    not_impl_err!("{what} works on timestamps only in UTC. Use strings or TIMESTAMP_NTZ there, or SET TIME ZONE 'UTC'.")
}

#[derive(Clone, Default, PartialEq)]
pub enum SessionZone {
    #[default]
    Utc,
    Named(Arc<str>),
    /// For a new stored body in a session that is not in UTC. Spark would keep that zone for it, and we would not.
    Refused,
}

impl SessionZone {
    /// For an expression whose operands have their final types.
    pub(crate) fn expression(&self, expr: Expr, schema: &DFSchema) -> Result<Expr> {
        let rewritten = |expr: Expr, name| {
            expr.transform_up(|expr| Zone { name, schema }.rewrite(expr).map(Transformed::yes)).data()
        };
        match self {
            Self::Utc => Ok(expr),
            Self::Named(name) => rewritten(expr, name),
            Self::Refused if rewritten(expr.clone(), "UTC")? == expr => Ok(expr),
            Self::Refused => not_impl_err!(
                "A stored view, function or constraint works in UTC, and this one depends on the time zone. SET TIME ZONE 'UTC', and use from_utc_timestamp."
            ),
        }
    }

    /// The value itself is left as it is.
    pub fn cast(&self, value: Expr, from: &DataType, to: &DataType) -> Result<Expr> {
        if *self == Self::Utc {
            return Ok(cast(value, to.clone()));
        }
        let schema = DFSchema::try_from(Schema::new(vec![Field::new("value", from.clone(), true)]))?;
        let put = |expr: Expr| {
            Ok(if expr.try_as_col().is_some() { Transformed::yes(value.clone()) } else { Transformed::no(expr) })
        };
        self.expression(cast(col("value"), to.clone()), &schema)?.transform_up(put).data()
    }
}

pub(crate) fn apply(plan: LogicalPlan, zone: &SessionZone) -> Result<LogicalPlan> {
    if *zone == SessionZone::Utc {
        return Ok(plan);
    }
    let step = |plan: LogicalPlan| {
        // Only what the binder has handed out has a name of several parts.
        if matches!(&plan, LogicalPlan::SubqueryAlias(named) if !matches!(named.alias, TableReference::Bare { .. })) {
            return Ok(Transformed::new(plan, false, TreeNodeRecursion::Jump));
        }
        let schema = merge_schema(&plan.inputs());
        map_expressions(plan, |expr| zone.expression(expr, &schema)).map(Transformed::yes)
    };
    plan.transform_down_with_subqueries(step).data()
}

struct Zone<'a> {
    name: &'a str,
    schema: &'a DFSchema,
}

impl Zone<'_> {
    fn to_clock(&self, instant: Expr) -> Expr {
        TO_CLOCK.call([instant, lit(self.name)])
    }

    fn to_instant(&self, clock: Expr) -> Expr {
        FROM_CLOCK.call([clock, lit(self.name)])
    }

    fn rewrite(&self, mut expr: Expr) -> Result<Expr> {
        let is_try = matches!(expr, Expr::TryCast(_));
        match &mut expr {
            Expr::Cast(Cast { expr: value, field }) | Expr::TryCast(TryCast { expr: value, field }) => {
                let (from, to) = (value.get_type(self.schema)?, field.data_type());
                let is_local = |other: &DataType| other.is_string() || (other.is_temporal() && !is_zoned(other));
                if from.is_string() && is_zoned(to) {
                    return Ok(READ_IN_ZONE.call([std::mem::take(&mut **value), lit(self.name), lit(is_try)]));
                } else if is_local(&from) && is_zoned(to) {
                    return Ok(self.to_instant(expr));
                } else if is_zoned(&from) && is_local(to) {
                    **value = self.to_clock(std::mem::take(value));
                } else if is_variant(to) && holds(&from, is_zoned) {
                    return refuse("A cast to VARIANT");
                } else if from.is_nested()
                    && !same_sql_type(&from, to)
                    && (holds(&from, is_zoned) != holds(to, is_zoned))
                    && !holds(&from, DataType::is_null)
                {
                    return refuse(if is_variant(&from) {
                        "A cast of a VARIANT"
                    } else {
                        "A cast of an array, map or struct"
                    });
                }
                Ok(expr)
            }
            Expr::ScalarFunction(call) => self.call(call.clone()),
            Expr::WindowFunction(call) => {
                let (frame, key) = (&call.params.window_frame, call.params.order_by.first());
                let has_days = [&frame.start_bound, &frame.end_bound].into_iter().any(|bound| {
                    let (WindowFrameBound::Preceding(offset) | WindowFrameBound::Following(offset)) = bound else { return false };
                    matches!(offset, ScalarValue::IntervalMonthDayNano(Some(span)) if span.months != 0 || span.days != 0 || span.nanoseconds >= 86_400_000_000_000)
                });
                match key.filter(|_| has_days).map(|key| key.expr.get_type(self.schema)).transpose()? {
                    Some(of) if is_zoned(&of) => refuse("A frame of a day or more"),
                    _ => Ok(expr),
                }
            }
            _ => Ok(expr),
        }
    }

    fn call(&self, mut call: ScalarFunction) -> Result<Expr> {
        let types = call.args.iter().map(|argument| argument.get_type(self.schema)).collect::<Result<Vec<_>>>()?;
        let (name, zone) = (call.name().to_owned(), lit(self.name));
        let result = Expr::ScalarFunction(call.clone()).get_type(self.schema)?;
        let pattern = call.args.get(1).and_then(|pattern| pattern.as_literal()?.try_as_str().flatten());
        let reads_zone = || pattern.map_or_else(|| refuse("A pattern that is computed"), has_zone);
        let moved = |time: &Expr, span: Expr, times: Expr| {
            let keeps_hours = |part: &Expr| {
                Ok(
                    matches!(part, Expr::ScalarFunction(call) if call.name().ends_with("make_interval") || call.name() == "_unit"),
                )
            };
            let has_days_of_hours = lit(!span.exists(keeps_hours).unwrap_or(false));
            MOVE_IN_ZONE.call([time.clone(), span, times, zone.clone(), has_days_of_hours])
        };
        let is_ours = REGISTRY.scalar.contains_key(&name);
        Ok(match (name.as_str(), call.args.as_slice(), types.as_slice()) {
            _ if SESSION_ZONE.is_called_by(&Expr::ScalarFunction(call.clone())) => zone,
            ("current_date" | "current_time", ..) => cast(self.to_clock(cast(now(), timestamp())), result),
            ("add" | "subtract", [time, span], [of, other]) if is_zoned(of) && is_span(other) => {
                moved(time, span.clone(), lit(if name == "add" { 1_i64 } else { -1 }))
            }
            ("add", [span, time], [_, of]) if is_zoned(of) => moved(time, span.clone(), lit(1_i64)),
            ("timestampadd", [unit, times, time], _) if is_zoned(&result) => {
                moved(time, UNIT.call([unit.clone()]), times.clone())
            }
            ("_truncate_time", [time, unit], _) => {
                let clock = call.func.call(vec![self.to_clock(time.clone()), unit.clone()]);
                FROM_CLOCK_NEAR.call([clock, zone, time.clone()])
            }
            ("try_add" | "try_subtract", ..) if types.iter().any(is_zoned) => return refuse(&name),
            ("_parse_time" | "_try_parse_time" | "_unix_timestamp", _, [text, _])
                if text.is_string() && !reads_zone()? =>
            {
                match is_zoned(&result) {
                    true => self.to_instant(Expr::ScalarFunction(call)),
                    false => cast(self.to_instant(cast(Expr::ScalarFunction(call), timestamp())), result),
                }
            }
            ("date_format" | "to_char", _, [of, _]) if is_zoned(of) && reads_zone()? => {
                return refuse("A pattern with a zone");
            }
            _ if BY_THE_CLOCK.contains(&name.as_str()) || name == "subtract" => {
                for (argument, _) in call.args.iter_mut().zip(&types).filter(|(_, of)| is_zoned(of)) {
                    *argument = self.to_clock(std::mem::take(argument));
                }
                if is_zoned(&result) { self.to_instant(Expr::ScalarFunction(call)) } else { Expr::ScalarFunction(call) }
            }
            _ if is_ours
                && ONLY_IN_UTC.iter().any(|start| name.starts_with(start))
                && types.iter().chain([&result]).any(|of| holds(of, is_zoned)) =>
            {
                return refuse(&name);
            }
            _ => Expr::ScalarFunction(call),
        })
    }
}
