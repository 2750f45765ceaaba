//! The lineage around a table, in which what the caller may not see has no name.

use std::collections::{BTreeMap, HashMap};

use lakewarden_audit::{Dataset, Direction, StoredFlow};
use lakewarden_catalog::Caller;
use lakewarden_policies::*;
use lakewarden_query::{Stores, dataset, may_read_files_in};
use lakewarden_sql::Target;
use lakewarden_storage::Folder;

use crate::explore::types::{ColumnEdge, Edge, Graph, Node};

const STEPS: i8 = 3;

const MAX_NODES: usize = 300;

#[derive(Default)]
struct Drawing {
    graph: Graph,
    /// By key: each node's id, and whether it has a name.
    nodes: HashMap<String, (usize, bool)>,
    edges: BTreeMap<(usize, usize), Vec<ColumnEdge>>,
}

impl Drawing {
    fn add_node(&mut self, dataset: &Dataset, level: i8, shown: Option<(String, String)>) {
        let (id, (kind, name)) = (self.nodes.len(), shown.unzip());
        self.nodes.insert(dataset.key(), (id, name.is_some()));
        self.graph.nodes.push(Node { id, level, kind: kind.unwrap_or_else(|| "hidden".to_owned()), name });
    }

    fn add_flow(&mut self, kept: StoredFlow) {
        let ends = self.nodes.get(&kept.flow.source.key()).zip(self.nodes.get(&kept.target.key()));
        let Some(((from, shows_from), (to, shows_to))) = ends.filter(|(from, to)| from != to) else { return };
        let columns = self.edges.entry((*from, *to)).or_default();
        let edge = kept
            .flow
            .columns
            .map(|(from, to)| ColumnEdge { from: shows_from.then_some(from), to: shows_to.then_some(to) });
        columns.extend(edge.filter(|edge| !columns.contains(edge)));
    }

    fn finish(mut self) -> Graph {
        for ((from, to), mut columns) in self.edges {
            // The order of the flows could hint at hidden names.
            columns.sort_by(|left, right| (&left.to, &left.from).cmp(&(&right.to, &right.from)));
            self.graph.edges.push(Edge { from, to, columns });
        }
        self.graph
    }
}

pub(crate) fn lineage_graph(stores: &Stores, table: &Target) -> Result<Graph> {
    let caller = stores.caller();
    let (centre, mut drawing) = (dataset(&caller.visible(table)?), Drawing::default());
    drawing.add_node(&centre, 0, shown_dataset(caller, &centre)?);
    let mut frontiers = [(Direction::Upstream, -1, vec![centre.clone()]), (Direction::Downstream, 1, vec![centre])];
    for step in 1..=STEPS {
        for (direction, sign, frontier) in &mut frontiers {
            for kept in stores.resources().audit.flows_at(&std::mem::take(frontier), *direction)? {
                let far = if *direction == Direction::Upstream { &kept.flow.source } else { &kept.target };
                if !drawing.nodes.contains_key(&far.key()) && (*sign < 0 || !is_dead_end(stores, far)?) {
                    if drawing.nodes.len() == MAX_NODES {
                        drawing.graph.truncated = true;
                        continue;
                    }
                    drawing.add_node(far, step * *sign, shown_dataset(caller, far)?);
                    frontier.push(far.clone());
                }
                drawing.add_flow(kept);
            }
        }
    }
    Ok(drawing.finish())
}

/// Whether it was dropped, and nothing was made from it.
fn is_dead_end(stores: &Stores, dataset: &Dataset) -> Result<bool> {
    let Dataset::Object { id, .. } = dataset else { return Ok(false) };
    Ok(!stores.store().holds_object(ObjectId(*id))?
        && stores.resources().audit.flows_at(std::slice::from_ref(dataset), Direction::Downstream)?.is_empty())
}

/// Its kind and its name today, if the caller may see it.
fn shown_dataset(caller: &Caller, dataset: &Dataset) -> Result<Option<(String, String)>> {
    Ok(match dataset {
        Dataset::Object { id, .. } if caller.store().holds_object(ObjectId(*id))? => {
            let object = caller.load(ObjectId(*id))?;
            caller.is_visible(&object)?.then(|| (object.kind().to_string(), object.full_name().to_string()))
        }
        Dataset::Object { .. } => None,
        Dataset::Path(path) => {
            let may_read = Folder::parse(path).map_or(Ok(false), |folder| may_read_files_in(caller, &folder))?;
            let is_shown = caller.decider().acts_as(ADMINS) || may_read;
            is_shown.then(|| ("path".to_owned(), path.clone()))
        }
    })
}
