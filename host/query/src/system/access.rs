//! The rows of `system.access`.

use std::ops::Range;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::Operator;
use lakewarden_audit::{Access, Dataset, Entry, StoredFlow};
use lakewarden_metastore::Transaction;
use lakewarden_policies::*;
use serde_json::{Value, json};

use super::provider::{Hint, MadeTable, Pages};
use crate::binder::Binder;
use crate::lineage::derivation::dataset;
use crate::system::provider::refuse_in_policy;

const DAY_MICROSECONDS: i64 = 86_400_000_000;

/// The Unix microseconds outside which no row passes.
fn period(hints: &[Hint]) -> Range<i64> {
    let mut period = 0..i64::MAX;
    for (column, operator, value) in hints {
        let (start, length) = match (column.as_str(), value) {
            ("event_time", ScalarValue::TimestampMicrosecond(Some(time), _)) => (*time, 1),
            ("event_time", ScalarValue::TimestampNanosecond(Some(time), _)) => (time.div_euclid(1_000), 1),
            ("event_date", ScalarValue::Date32(Some(day))) => {
                (i64::from(*day).saturating_mul(DAY_MICROSECONDS), DAY_MICROSECONDS)
            }
            _ => continue,
        };
        if matches!(operator, Operator::Eq | Operator::Gt | Operator::GtEq) {
            period.start = period.start.max(start);
        }
        match (operator, length) {
            (Operator::Lt, DAY_MICROSECONDS) => period.end = period.end.min(start),
            (Operator::Eq | Operator::Lt | Operator::LtEq, _) => {
                period.end = period.end.min(start.saturating_add(length))
            }
            _ => {}
        }
    }
    period
}

fn audit_row(Entry { sequence, time, action, outcome, .. }: Entry) -> Value {
    let failure = action.refusal.as_ref().or(outcome.as_ref().and_then(|outcome| outcome.failure.as_ref()));
    // One who got some rows, or left before the last, has read the table.
    let reader_left = ["query", "execute"].contains(&action.name.as_str())
        && failure.is_some_and(|failure| failure.class == "CANCELLED");
    let was_served = outcome.as_ref().is_some_and(|outcome| outcome.rows > 0 || reader_left);
    let gathered = |of: &dyn Fn(&Access) -> Vec<String>| {
        let mut seen = std::collections::HashSet::new();
        action
            .accesses
            .iter()
            .flat_map(of)
            .filter(|text| !text.is_empty() && seen.insert(text.clone()))
            .collect::<Vec<_>>()
    };
    let about = |access: &Access, texts: &[String]| {
        let object = if access.object.is_empty() { &access.kind } else { &access.object };
        let owner =
            if access.principal == action.principal { String::new() } else { format!(", as {}", access.principal) };
        texts.iter().map(|text| format!("{object}{owner}: {text}")).collect()
    };
    json!({
        "event_time": time,
        "event_date": time.date_naive(),
        "event_id": action.id,
        "sequence": sequence,
        "workspace_id": action.workspace,
        "source_ip_address": action.origin.address,
        "user_agent": action.origin.agent,
        "user_identity": {"email": Some(&action.principal).filter(|name| !name.is_empty())},
        "service_name": action.origin.service,
        "action_name": action.name,
        "request_params": {"statement": action.statement},
        "response": {
            "status_code": failure.filter(|_| !was_served).map_or(200, |failure| failure.status),
            "error_class": failure.map(|failure| &failure.class),
            "error_message": failure.map(|failure| &failure.message),
        },
        "objects": gathered(&|access| vec![access.object.clone()]),
        "object_ids": std::collections::BTreeSet::from_iter(action.accesses.iter().filter_map(|access| access.id)),
        "columns": action.columns,
        "reasons": gathered(&|access| about(access, &access.reasons)),
        "row_filters": gathered(&|access| about(access, &access.row_filters)),
        "column_masks": gathered(&|access| about(access, &access.column_masks)),
        "changes": action.changes,
        "policy_version": action.policy_version,
        "rows": outcome.as_ref().map(|outcome| outcome.rows),
        "duration_ms": outcome.as_ref().map(|outcome| outcome.microseconds / 1_000),
    })
}

fn lineage_row(store: &Transaction, kept: StoredFlow) -> Result<Value> {
    let mut row = json!({
        "event_time": kept.time,
        "event_date": kept.time.date_naive(),
        "statement_id": kept.statement_id,
        "workspace_id": kept.workspace,
        "created_by": kept.principal,
        "direct_access": kept.flow.direct,
    });
    let (from, to) = kept.flow.columns.unzip();
    for (side, recorded, column) in [("source", kept.flow.source, from), ("target", kept.target, to)] {
        let current = match recorded {
            Dataset::Object { id, .. } if store.holds_object(ObjectId(id))? => {
                dataset(&Securable::load(store, ObjectId(id))?)
            }
            dropped_or_path => dropped_or_path,
        };
        let mut cells = match current {
            Dataset::Object { kind, name, .. } => {
                let full_name = name.iter().map(|part| sql::quote_name(part)).collect::<Vec<_>>().join(".");
                let parts = ["table_catalog", "table_schema", "table_name"].into_iter().zip(name);
                parts.chain([("table_full_name", full_name), ("type", kind.replace(' ', "_"))]).collect()
            }
            Dataset::Path(path) => vec![("path", path), ("type", "PATH".to_owned())],
        };
        cells.extend(column.map(|column| ("column_name", column)));
        if let Some(row) = row.as_object_mut() {
            row.extend(cells.into_iter().map(|(name, value)| (format!("{side}_{name}"), value.into())));
        }
    }
    Ok(row)
}

/// Its raw rows. Only the gate may hand those on.
pub(crate) fn access_rows(
    binder: &Binder,
    view: &Securable,
    security: &SecurityContext,
) -> Result<Arc<dyn TableProvider>> {
    refuse_in_policy(binder, security)?;
    // So that a materialized view of it is never taken for fresh.
    binder.opened().files.push(uuid::Uuid::new_v4().to_string());
    let (audit, store, of_columns) =
        (binder.stores().resources().audit.clone(), binder.caller().transaction(), view.name.is("column_lineage"));
    if view.name.is("audit") {
        return Ok(MadeTable::provider(&view.columns, move |hints| {
            Ok(Box::new(audit.entries(period(hints))?.map(|page| Ok(page?.into_iter().map(audit_row).collect())))
                as Pages)
        })?);
    }
    Ok(MadeTable::provider(&view.columns, move |_| {
        let (audit, store, mut after) = (audit.clone(), store.clone(), Some(0));
        Ok(Box::new(std::iter::from_fn(move || {
            let page = audit.flows(of_columns, after.take()?);
            after = page.iter().flatten().last().map(|(id, _)| *id);
            Some(page.and_then(|page| page.into_iter().map(|(_, flow)| lineage_row(&store, flow)).collect()))
        })) as Pages)
    })?)
}
