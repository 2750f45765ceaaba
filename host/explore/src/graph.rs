//! The lineage around a table, in which what the caller may not see has no name.

use std::collections::{BTreeMap, HashMap};

use lakewarden_audit::{Dataset, Direction, StoredFlow};
use lakewarden_catalog::{Caller, former_holders};
use lakewarden_policies::*;
use lakewarden_query::{Stores, dataset, may_read_files_in};
use lakewarden_sql::Target;
use lakewarden_storage::Folder;

use crate::types::{ColumnEdge, Edge, Graph, Node};

const STEPS: i8 = 3;

const MAX_NODES: usize = 300;

#[derive(Default)]
struct Drawing {
    graph: Graph,
    /// By key: each node's id, and whether its columns have names.
    nodes: HashMap<String, (usize, bool)>,
    /// For each node without, the columns in the order in which they were met.
    unnamed: HashMap<usize, Vec<String>>,
    /// By both ends, and whether it goes by name.
    edges: BTreeMap<(usize, usize, bool), Vec<ColumnEdge>>,
}

impl Drawing {
    fn add_node(&mut self, caller: &Caller, dataset: &Dataset, level: i8) -> Result<()> {
        let (id, (kind, name)) = (self.nodes.len(), shown_dataset(caller, dataset)?);
        self.nodes.insert(dataset.key(), (id, name.is_some()));
        self.graph.nodes.push(Node { id, level, kind, name, more: false, updates: Vec::new() });
        Ok(())
    }

    /// A hidden column gets a stand-in, so that a path can be followed through it.
    fn column(&mut self, (node, is_named): (usize, bool), name: String) -> Option<String> {
        if is_named {
            return Some(name);
        }
        let known = self.unnamed.entry(node).or_default();
        let position = known.iter().position(|other| *other == name).unwrap_or(known.len());
        known.extend((position == known.len()).then_some(name));
        Some(format!("?{}", position + 1))
    }

    /// With `by_name`, the source is drawn as that node.
    fn add_flow(&mut self, kept: StoredFlow, by_name: Option<&Dataset>) {
        let source = by_name.unwrap_or(&kept.flow.source);
        let Some((&from, &to)) = self.nodes.get(&source.key()).zip(self.nodes.get(&kept.target.key())) else { return };
        let edge = kept
            .flow
            .columns
            .map(|(read, written)| ColumnEdge { from: self.column(from, read), to: self.column(to, written) });
        let columns = match self.graph.nodes.get_mut(to.0).filter(|_| from == to) {
            Some(_) if by_name.is_some() => return,
            Some(node) => &mut node.updates,
            None => self.edges.entry((from.0, to.0, by_name.is_some())).or_default(),
        };
        columns.extend(edge.filter(|edge| !columns.contains(edge)));
    }

    fn mark_more(&mut self, dataset: &Dataset) {
        let node = self.nodes.get(&dataset.key()).and_then(|(id, _)| self.graph.nodes.get_mut(*id));
        node.into_iter().for_each(|node| node.more = true);
    }

    fn finish(mut self) -> Graph {
        for ((from, to, by_name), mut columns) in self.edges {
            columns.sort_by(|left, right| (&left.to, &left.from).cmp(&(&right.to, &right.from)));
            self.graph.edges.push(Edge { from, to, columns, by_name });
        }
        self.graph
    }
}

/// The flows out of these datasets. Those out of a table that had the name of one come with that one.
fn flows_from(stores: &Stores, datasets: &[Dataset]) -> Result<Vec<(StoredFlow, Option<Dataset>)>> {
    let audit = &stores.resources().audit;
    let mut flows: Vec<_> =
        audit.flows_at(datasets, Direction::Downstream)?.into_iter().map(|flow| (flow, None)).collect();
    for present in datasets {
        let Dataset::Object { id, .. } = present else { continue };
        let Some(table) = stores.store().load_if_there(ObjectId(*id))? else { continue };
        // That a hidden table has taken another's name is not for everyone to see.
        let former =
            if stores.caller().is_visible(&table)? { former_holders(stores.store(), &table)? } else { Vec::new() };
        if !former.is_empty() {
            let theirs = audit.flows_at(&Vec::from_iter(former.iter().map(dataset)), Direction::Downstream)?;
            let has_read_this_name = |kept: &StoredFlow| matches!(&kept.flow.source, Dataset::Object { name, .. } if name.iter().eq(table.full_name().0.iter().map(Name::as_str)));
            let consumers = theirs
                .into_iter()
                .filter(|kept| has_read_this_name(kept) && kept.target.key() != kept.flow.source.key());
            flows.extend(consumers.map(|kept| (kept, Some(present.clone()))));
        }
    }
    Ok(flows)
}

pub fn lineage_graph(stores: &Stores, table: &Target) -> Result<Graph> {
    let caller = stores.caller();
    let (centre, mut drawing) = (dataset(&caller.visible(table)?), Drawing::default());
    drawing.add_node(caller, &centre, 0)?;
    let (mut drawn, mut frontiers) = (vec![centre.clone()], [(-1, vec![centre.clone()]), (1, vec![centre])]);
    // The last step draws nothing, and only finds where the lineage goes on.
    for step in 1..=STEPS + 1 {
        for (sign, frontier) in &mut frontiers {
            let reached: Vec<_> = match (*sign < 0, std::mem::take(frontier)) {
                (true, near) => {
                    let flows = stores.resources().audit.flows_at(&near, Direction::Upstream)?;
                    flows.into_iter().map(|kept| (kept.target, kept.flow.source)).collect()
                }
                (false, near) => flows_from(stores, &near)?
                    .into_iter()
                    .map(|(kept, by_name)| (by_name.unwrap_or(kept.flow.source), kept.target))
                    .collect(),
            };
            for (near, far) in reached {
                if drawing.nodes.contains_key(&far.key()) || *sign > 0 && is_dead_end(stores, &far)? {
                    continue;
                } else if step > STEPS || drawing.nodes.len() == MAX_NODES {
                    drawing.graph.truncated |= step <= STEPS;
                    drawing.mark_more(&near);
                    continue;
                }
                drawing.add_node(caller, &far, step * *sign)?;
                drawn.push(far.clone());
                frontier.push(far);
            }
        }
    }
    let mut flows = flows_from(stores, &drawn)?;
    // The order of the flows could hint at hidden names, through their stand-ins.
    let order = std::hash::RandomState::new();
    flows.sort_by_cached_key(|(kept, _)| std::hash::BuildHasher::hash_one(&order, &kept.flow.columns));
    flows.into_iter().for_each(|(kept, by_name)| drawing.add_flow(kept, by_name.as_ref()));
    Ok(drawing.finish())
}

/// Whether it was dropped, and nothing was made from it.
fn is_dead_end(stores: &Stores, dataset: &Dataset) -> Result<bool> {
    let Dataset::Object { id, .. } = dataset else { return Ok(false) };
    Ok(!stores.store().holds_object(ObjectId(*id))?
        && stores.resources().audit.flows_at(std::slice::from_ref(dataset), Direction::Downstream)?.is_empty())
}

/// Its kind, and its name today if the caller may see it.
fn shown_dataset(caller: &Caller, dataset: &Dataset) -> Result<(String, Option<String>)> {
    let (hidden, is_admin) = (("hidden".to_owned(), None), caller.decider().is_metastore_admin()?);
    Ok(match dataset {
        Dataset::Object { id, name, .. } => match caller.store().load_if_there(ObjectId(*id))? {
            Some(object) if caller.is_visible(&object)? => {
                (object.kind().to_string(), Some(object.full_name().to_string()))
            }
            Some(_) => hidden,
            None => (
                "dropped".to_owned(),
                is_admin.then(|| Vec::from_iter(name.iter().map(|part| sql::quote_name(part))).join(".")),
            ),
        },
        Dataset::Path(path) => {
            let may_read = Folder::parse(path).map_or(Ok(false), |folder| may_read_files_in(caller, &folder))?;
            if is_admin || may_read { ("path".to_owned(), Some(path.clone())) } else { hidden }
        }
    })
}
