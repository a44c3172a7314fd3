//! Splits the bindings of a dataflow block into groups.
//!
//! A binding joins its *sink*, the first binding that all its uses flow into, together with everything between the
//! two. So only the last binding of a group is used outside it.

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

#[derive(Clone, Copy)]
struct Sink {
    at: Option<usize>,
    /// The hardest pattern on the way there.
    via: Pattern,
}

fn sinks(nodes: &[Node]) -> Vec<Sink> {
    let mut sinks = vec![Sink { at: None, via: Pattern::Opaque }; nodes.len()];
    for (position, node) in nodes.iter().enumerate().rev().filter(|(_, node)| !node.is_output) {
        let mut via = node.users.iter().map(|user| nodes[*user].pattern).max().unwrap_or(Pattern::Opaque);
        let meet = |mut left: usize, mut right: usize| {
            while left != right {
                let earlier = if left < right { &mut left } else { &mut right };
                via = via.max(sinks[*earlier].via);
                *earlier = sinks[*earlier].at?;
            }
            Some(left)
        };
        let at = node.users.split_first().and_then(|(first, rest)| rest.iter().copied().try_fold(*first, meet));
        sinks[position] = Sink { at, via };
    }
    sinks
}

/// A forest whose roots are the last bindings of their groups.
struct Groups<'a> {
    nodes: &'a [Node],
    parents: Vec<usize>,
    sizes: Vec<usize>,
    /// A root that has taken in an anchor is an anchor itself.
    patterns: Vec<Pattern>,
}

impl Groups<'_> {
    fn root(&self, mut at: usize) -> usize {
        while self.parents[at] != at {
            at = self.parents[at];
        }
        at
    }

    /// The bindings on the way from `source` to `sink`, the first included, unless they overfill the sink's group.
    fn way(&self, source: usize, sink: usize) -> Option<Vec<usize>> {
        let (mut way, mut next, mut size) = (vec![source], 0, self.sizes[self.root(sink)]);
        while let Some(&at) = way.get(next) {
            size += self.sizes[at];
            if size > MAX_GROUP {
                return None;
            }
            for user in &self.nodes[at].users {
                if *user != sink && !way.contains(user) {
                    way.push(*user);
                }
            }
            next += 1;
        }
        Some(way)
    }

    /// Joins the two, if nothing between them is harder than `between`, nor the sink harder than `last`.
    fn join(&mut self, source: usize, sink: usize, between: Pattern, last: Pattern) {
        let target = self.root(sink);
        if self.root(source) == target || self.patterns[target] > last {
            return;
        }
        let is_easy = |way: &Vec<usize>| way[1..].iter().all(|at| self.patterns[self.root(*at)] <= between);
        for at in self.way(source, sink).filter(is_easy).unwrap_or_default() {
            let root = self.root(at);
            if root != target {
                self.parents[root] = target;
                self.sizes[target] += self.sizes[root];
                if self.patterns[root] == Pattern::Anchor {
                    self.patterns[target] = Pattern::Anchor;
                }
            }
        }
    }
}

/// For each binding, the position of the last one in its group.
pub fn partition(nodes: &[Node]) -> Vec<usize> {
    use Pattern::*;
    let (count, sinks) = (nodes.len(), sinks(nodes));
    let patterns = nodes.iter().map(|node| node.pattern).collect();
    let mut groups = Groups { nodes, parents: (0..count).collect(), sizes: vec![1; count], patterns };
    // Anchors have the first pick of the elementwise work.
    for is_first_round in [true, false] {
        for (source, sink) in sinks.iter().enumerate() {
            let Some(at) = sink.at else { continue };
            match groups.patterns[source] {
                Anchor if is_first_round && sink.via == Elementwise => groups.join(source, at, Broadcast, Broadcast),
                Elementwise | Broadcast if sink.via <= Reduction => groups.join(source, at, Injective, Anchor),
                Injective if !is_first_round => groups.join(source, at, Injective, Injective),
                _ => {}
            }
        }
    }
    (0..count).map(|at| groups.root(at)).collect()
}
