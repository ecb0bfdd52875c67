//! Draws the branches of a forest.

use std::collections::{BTreeMap, BTreeSet};

use monitor_core::domain::ProcessId;

/// Deeper branches are not indented further, or a long chain would take quadratic space.
const DEEPEST: usize = 32;

/// Orders `nodes`, given as (id, parent), depth first. Returns the index of each and the lines to draw before it.
/// A node whose parent is not among them is a root.
pub fn draw(nodes: &[(ProcessId, Option<ProcessId>)]) -> Vec<(usize, String)> {
    let known: BTreeSet<_> = nodes.iter().map(|node| node.0).collect();
    let mut children: BTreeMap<Option<ProcessId>, Vec<usize>> = BTreeMap::new();
    for (index, (_, parent)) in nodes.iter().enumerate() {
        children.entry(parent.filter(|parent| known.contains(parent))).or_default().push(index);
    }
    let roots = children.remove(&None).unwrap_or_default();
    // The node, its branch, and what its descendants' branches start with.
    let mut pending: Vec<_> = roots.into_iter().rev().map(|index| (index, String::new(), String::new())).collect();
    let mut rows = Vec::new();
    while let Some((index, branch, trunk)) = pending.pop() {
        rows.push((index, branch));
        let below = children.remove(&Some(nodes[index].0)).unwrap_or_default();
        for (from_last, child) in below.into_iter().rev().enumerate() {
            let (twig, stem) = if from_last == 0 { ("└─ ", "   ") } else { ("├─ ", "│  ") };
            let stem = if trunk.chars().count() < DEEPEST * stem.chars().count() { stem } else { "" };
            pending.push((child, format!("{trunk}{twig}"), format!("{trunk}{stem}")));
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(pid: u32, parent: u32) -> (ProcessId, Option<ProcessId>) {
        let id = |pid| ProcessId { pid, start_ticks: 0 };
        (id(pid), Some(id(parent)))
    }

    #[test]
    fn children_follow_their_parents_and_orphans_become_roots() {
        let nodes = [node(4, 2), node(1, 0), node(2, 1), node(3, 1), node(9, 8)];
        let rows: Vec<_> =
            draw(&nodes).into_iter().map(|(at, branch)| format!("{branch}{}", nodes[at].0.pid)).collect();
        assert_eq!(rows, ["1", "├─ 2", "│  └─ 4", "└─ 3", "9"]);
    }

    #[test]
    fn a_very_long_chain_is_drawn_whole_in_bounded_width() {
        let rows = draw(&(1..=20_000).map(|pid| node(pid, pid - 1)).collect::<Vec<_>>());
        assert_eq!(rows.len(), 20_000);
        assert_eq!(rows[19_999].1.chars().count(), 3 * (DEEPEST + 1));
    }
}
