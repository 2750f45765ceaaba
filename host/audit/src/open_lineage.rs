//! Lineage as OpenLineage's run events.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::lineage::Dataset;
use crate::record::{Event, Record};

const RUN_EVENT: &str = "https://openlineage.io/spec/2-0-2/OpenLineage.json#/$defs/RunEvent";
const COLUMN_LINEAGE: &str =
    "https://openlineage.io/spec/facets/1-2-0/ColumnLineageDatasetFacet.json#/$defs/ColumnLineageDatasetFacet";
const PRODUCER: &str = concat!("urn:lakewarden:", env!("CARGO_PKG_VERSION"));

/// Its namespace and name. A path has those that OpenLineage gives every tool, so that their graphs join.
fn naming(dataset: &Dataset, namespace: &str) -> (String, String) {
    match dataset {
        Dataset::Object { name, .. } => (namespace.to_owned(), name.join(".")),
        Dataset::Path(url) => match url.trim_end_matches('/').split_once("://") {
            Some((scheme, rest)) if scheme != "file" => {
                let (bucket, key) = rest.split_once('/').unwrap_or((rest, "/"));
                (format!("{scheme}://{bucket}"), key.to_owned())
            }
            local => ("file".to_owned(), local.map_or(url.as_str(), |(_, path)| path).to_owned()),
        },
    }
}

impl Record {
    /// For a record of lineage. `namespace` is that of the job, and of the tables and views.
    pub fn to_open_lineage(&self, namespace: &str) -> Option<Value> {
        let Event::Lineage(lineage) = &self.event else { return None };
        let (mut inputs, mut fields) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        // A view has an event of its own.
        for flow in lineage.flows.iter().filter(|flow| flow.direct) {
            let (namespace, name) = naming(&flow.source, namespace);
            match &flow.columns {
                Some((from, to)) => {
                    fields.entry(to).or_default().push(json!({"namespace": namespace, "name": name, "field": from}))
                }
                None => inputs.push(json!({"namespace": namespace, "name": name})),
            }
        }
        let fields: BTreeMap<_, _> =
            fields.into_iter().map(|(name, from)| (name, json!({"inputFields": from}))).collect();
        let facets = json!({"columnLineage": {"_producer": PRODUCER, "_schemaURL": COLUMN_LINEAGE, "fields": fields}});
        let (target_namespace, target) = naming(&lineage.target, namespace);
        Some(json!({
            "eventType": "COMPLETE",
            "eventTime": self.time,
            "producer": PRODUCER,
            "schemaURL": RUN_EVENT,
            "run": {"runId": lineage.statement_id},
            "job": {"namespace": namespace, "name": format!("{}.{target}", lineage.action)},
            "inputs": inputs,
            "outputs": [{"namespace": target_namespace, "name": target, "facets": facets}],
        }))
    }
}
