//! The lineage around a table, in which what the caller may not see has no name.

use std::collections::{BTreeMap, HashMap};

use lakewarden_audit::{Dataset, Direction, KeptFlow};
use lakewarden_policies::*;

use crate::explore::{ColumnEdge, Edge, Graph, Node};
use crate::run::Run;
use crate::run::derivation::dataset;
use crate::statement::Target;
use crate::storage::Folder;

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

    fn add_flow(&mut self, kept: KeptFlow) {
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

impl Run {
    pub(crate) fn graph(&self, table: &Target) -> Result<Graph> {
        let (centre, mut drawing) = (dataset(&self.visible(table)?), Drawing::default());
        drawing.add_node(&centre, 0, self.shown(&centre)?);
        let mut frontiers = [(Direction::Upstream, -1, vec![centre.clone()]), (Direction::Downstream, 1, vec![centre])];
        for step in 1..=STEPS {
            for (direction, sign, frontier) in &mut frontiers {
                for kept in self.engine.audit.flows_at(&std::mem::take(frontier), *direction)? {
                    let far = if *direction == Direction::Upstream { &kept.flow.source } else { &kept.target };
                    if !drawing.nodes.contains_key(&far.key()) && (*sign < 0 || !self.is_dead_end(far)?) {
                        if drawing.nodes.len() == MAX_NODES {
                            drawing.graph.truncated = true;
                            continue;
                        }
                        drawing.add_node(far, step * *sign, self.shown(far)?);
                        frontier.push(far.clone());
                    }
                    drawing.add_flow(kept);
                }
            }
        }
        Ok(drawing.finish())
    }

    /// Whether it was dropped, and nothing was made from it.
    fn is_dead_end(&self, dataset: &Dataset) -> Result<bool> {
        let Dataset::Object { id, .. } = dataset else { return Ok(false) };
        Ok(!self.store().holds_object(ObjectId(*id))?
            && self.engine.audit.flows_at(std::slice::from_ref(dataset), Direction::Downstream)?.is_empty())
    }

    /// Its kind and its name today, if the caller may see it.
    fn shown(&self, dataset: &Dataset) -> Result<Option<(String, String)>> {
        Ok(match dataset {
            Dataset::Object { id, .. } if self.store().holds_object(ObjectId(*id))? => {
                let object = self.load(ObjectId(*id))?;
                self.is_visible(&object)?.then(|| (object.kind().to_string(), object.full_name().to_string()))
            }
            Dataset::Object { .. } => None,
            Dataset::Path(path) => {
                let may_read = Folder::parse(path).map_or(Ok(false), |folder| self.may_read_files_in(&folder))?;
                let is_shown = self.caller.acts_as(ADMINS) || may_read;
                is_shown.then(|| ("path".to_owned(), path.clone()))
            }
        })
    }
}
