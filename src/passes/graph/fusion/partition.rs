//! Splits the bindings of a dataflow block into groups.
//!
//! A binding joins its *post-dominator*, the first binding that all its uses flow into, together with everything
//! between the two. So only the last binding of a group is used outside it.

use std::collections::BTreeSet;

use super::pattern::Pattern;

/// The most bindings in one group.
const MAX_GROUP: usize = 256;

pub struct Node {
    pub pattern: Pattern,
    /// The positions of the bindings that use it, all of them later.
    pub users: Vec<usize>,
    /// Whether it is used after the block.
    pub is_output: bool,
}

/// For each binding, the position of the last one in its group.
pub fn partition(nodes: &[Node]) -> Vec<usize> {
    let mut groups = Groups::singletons(nodes);
    for round in [Round::Anchors, Round::Injectives] {
        for source in 0..nodes.len() {
            // A binding that is not the last of its group has joined its post-dominator already.
            if groups.last_of[source] != source {
                continue;
            }
            let Some(limits) = Limits::of(groups.pattern(source), round) else { continue };
            let Some(region) = Region::after(source, nodes) else { continue };
            if limits.admit(&region, nodes, &groups) {
                groups.merge(&region);
            }
        }
    }
    groups.last_of
}

/// Who may move besides elementwise work. Anchors have the first pick of it, since they gain the most.
#[derive(Clone, Copy)]
enum Round {
    Anchors,
    Injectives,
}

/// A binding and all that its value flows through, up to its post-dominator.
struct Region {
    source: usize,
    between: Vec<usize>,
    post_dominator: usize,
}

impl Region {
    /// Follows the uses in the order of the block, until they have all run together. `None` if one leaves the block or
    /// leads nowhere before that, or if the region outgrows any group, which also bounds the search.
    fn after(source: usize, nodes: &[Node]) -> Option<Region> {
        let mut between = Vec::new();
        let mut frontier = BTreeSet::new();
        let mut current = source;
        while between.len() < MAX_GROUP {
            let node = &nodes[current];
            if node.is_output || node.users.is_empty() {
                return None;
            }
            frontier.extend(&node.users);
            current = frontier.pop_first()?;
            if frontier.is_empty() {
                return Some(Region { source, between, post_dominator: current });
            }
            between.push(current);
        }
        None
    }

    /// All but the post-dominator.
    fn joining(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.source).chain(self.between.iter().copied())
    }
}

/// The hardest patterns that a region may hold after its source.
struct Limits {
    /// Of any one binding, whatever group it is in.
    binding: Pattern,
    /// Of the groups between the source and its post-dominator.
    between: Pattern,
    /// Of the post-dominator's group.
    target: Pattern,
}

impl Limits {
    /// `None` if a group of this pattern stays where it is in this round.
    fn of(source: Pattern, round: Round) -> Option<Limits> {
        use Pattern::*;
        match (source, round) {
            (Elementwise | Broadcast, _) => Some(Limits { binding: Reduction, between: Injective, target: Anchor }),
            (Anchor, Round::Anchors) => Some(Limits { binding: Elementwise, between: Broadcast, target: Broadcast }),
            (Injective, Round::Injectives) => Some(Limits { binding: Anchor, between: Injective, target: Injective }),
            _ => None,
        }
    }

    fn admit(&self, region: &Region, nodes: &[Node], groups: &Groups) -> bool {
        let mut downstream = region.between.iter().chain([&region.post_dominator]);
        downstream.all(|at| nodes[*at].pattern <= self.binding)
            && region.between.iter().all(|at| groups.pattern(*at) <= self.between)
            && groups.pattern(region.post_dominator) <= self.target
            && groups.merged_size(region) <= MAX_GROUP
    }
}

/// The groups so far, each filed under the position of its last binding.
struct Groups {
    last_of: Vec<usize>,
    members: Vec<Vec<usize>>,
    /// That of the last binding, unless the group holds an anchor.
    patterns: Vec<Pattern>,
    /// The size of the largest group that has ended at each binding.
    sizes: Vec<usize>,
}

impl Groups {
    fn singletons(nodes: &[Node]) -> Groups {
        Groups {
            last_of: (0..nodes.len()).collect(),
            members: (0..nodes.len()).map(|at| vec![at]).collect(),
            patterns: nodes.iter().map(|node| node.pattern).collect(),
            sizes: vec![1; nodes.len()],
        }
    }

    /// The pattern of the group that a binding is in.
    fn pattern(&self, at: usize) -> Pattern {
        self.patterns[self.last_of[at]]
    }

    /// An upper bound. It counts some bindings twice, so that a long chain is cut where TVM cuts it.
    fn merged_size(&self, region: &Region) -> usize {
        let joining: usize = region.joining().map(|at| self.sizes[at]).sum();
        joining + self.sizes[self.last_of[region.post_dominator]]
    }

    fn merge(&mut self, region: &Region) {
        let target = self.last_of[region.post_dominator];
        if self.pattern(region.source) == Pattern::Anchor {
            self.patterns[target] = Pattern::Anchor;
        }
        // Each group that the region touches ends inside it, or is the target.
        for at in region.joining() {
            for member in std::mem::take(&mut self.members[at]) {
                self.last_of[member] = target;
                self.members[target].push(member);
            }
        }
        self.sizes[target] = self.members[target].len();
    }
}
