//! Reorders the bindings of each dataflow block, depth-first or breadth-first, from the inputs or from the outputs.
//!
//! ```text
//! a = R.exp(x)            a = R.exp(x)
//! b = R.log(x)     =>     c = R.abs(a)
//! c = R.abs(a)            b = R.log(x)
//! ```
//!
//! A block in which a tensor may be overwritten keeps its order.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::blocks::{map_seqs, with_bindings};
use super::{Pass, each_function};
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::relax::{Block, Form, Function, Seq};
use crate::ir::walk::{each, used_vars, uses_var};
use crate::ir::{Attr, Definition, Module, Var};
use crate::ops::relation::defined_sizes;
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "TopologicalSort",
    doc: "Reorders the bindings of each dataflow block.",
    transform,
    results: Results::Kept,
    offer,
};

#[derive(Clone, Copy, Default)]
struct Order {
    is_breadth_first: bool,
    is_from_outputs: bool,
}

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let [order, direction] = call.bind(["order", "direction"]).map_err(Refusal::misuse)?;
    let choice = |given: Option<&Datum>, name: &str, [usual, other]: [&str; 2]| match given {
        None => Ok(false),
        Some(Datum::Attr(Attr::Str(text))) if text == usual || text == other => Ok(text == other),
        _ => Err(Refusal::misuse(format!("`{name}` is \"{usual}\" or \"{other}\""))),
    };
    let order = Order {
        is_breadth_first: choice(order, "order", ["depth-first", "breadth-first"])?,
        is_from_outputs: choice(direction, "direction", ["from-inputs", "from-outputs"])?,
    };
    let overwrites = Overwrites::new(module);
    each_function(module, |function| Ok(map_seqs(function, &mut |seq, _| sorted(function, seq, order, &overwrites))))
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };
    let moves =
        |(block, order): (&Block, Option<Vec<usize>>)| order.is_some() && may_move(block, &Overwrites::new(module));
    let body = &function.body;
    body.blocks
        .iter()
        .zip(permutations(function, body, Order::default()))
        .any(moves)
        .then(|| "order the bindings depth-first".into())
}

fn may_move(block: &Block, overwrites: &Overwrites) -> bool {
    !block.bindings.iter().any(|binding| overwrites.writes(&binding.value))
}

fn sorted(function: &Function, seq: &Seq, order: Order, overwrites: &Overwrites) -> Option<Seq> {
    let mut permutations = permutations(function, seq, order).into_iter();
    let blocks = each(&seq.blocks, |block| {
        let order = permutations.next()?.filter(|_| may_move(block, overwrites))?;
        Some(with_bindings(block, order.into_iter().map(|position| block.bindings[position].clone()).collect()))
    });
    Some(Seq { blocks: blocks?, result: seq.result.clone() })
}

/// For each dataflow block whose order changes, the old positions in the new order.
fn permutations(function: &Function, seq: &Seq, order: Order) -> Vec<Option<Vec<usize>>> {
    if !seq.blocks.iter().any(Block::is_dataflow) {
        return Vec::new();
    }
    let graph = Graph::new(&function.params, seq);
    let mut ranks = vec![0; graph.operands.len()];
    for (rank, node) in graph.sorted(order).into_iter().enumerate() {
        ranks[node] = rank;
    }
    let mut rest = &ranks[function.params.len()..];
    let permutation = |block: &Block| {
        let ranks = rest.split_off(..block.bindings.len())?;
        if !block.is_dataflow() || ranks.is_sorted() {
            return None;
        }
        let mut positions: Vec<usize> = (0..ranks.len()).collect();
        positions.sort_unstable_by_key(|position| ranks[*position]);
        Some(positions)
    };
    seq.blocks.iter().map(permutation).collect()
}

type Nodes = SmallVec<[usize; 4]>;

/// The parameters and then the bindings, by position.
struct Graph {
    /// For each, those that give it an operand or a size, in the order in which it mentions them.
    operands: Vec<Nodes>,
    returned: Vec<usize>,
}

impl Graph {
    fn new(params: &[Var], seq: &Seq) -> Graph {
        let mut operands = vec![Nodes::new(); params.len()];
        let mut nodes: FxHashMap<&Var, usize> = params.iter().zip(0..).collect();
        let cast_sizes = cast_sizes(params, seq);
        for (binding, node) in seq.bindings().zip(params.len()..) {
            let mut own = Nodes::new();
            bindings::each_operand(&binding.value, |var| own.extend(nodes.get(var).copied()));
            for (size, cast) in cast_sizes.iter().take_while(|(_, cast)| *cast < node) {
                if !own.contains(cast) && uses_var(binding, |var| var == size) {
                    own.push(*cast);
                }
            }
            operands.push(own);
            nodes.insert(&binding.var, node);
        }
        let mut returned = Vec::new();
        bindings::each_operand(&seq.result.value, |var| returned.extend(nodes.get(var).copied()));
        Graph { operands, returned }
    }

    /// All the nodes, each after its operands.
    fn sorted(self, order: Order) -> Vec<usize> {
        if !order.is_from_outputs {
            let written: Vec<usize> = (0..self.operands.len()).collect();
            return Search::new(&self.users()).run(&written, order);
        }
        let returned: FxHashSet<usize> = self.returned.iter().copied().collect();
        let mut ends: Vec<usize> = (0..self.operands.len()).filter(|node| !returned.contains(node)).collect();
        ends.extend(self.returned);
        let mut operands = self.operands;
        if !order.is_breadth_first {
            // The list is built from its end, so the first operand comes first if it is visited last.
            ends.reverse();
            operands.iter_mut().for_each(|own| own.reverse());
        }
        let mut sorted = Search::new(&operands).run(&ends, order);
        sorted.reverse();
        sorted
    }

    fn users(&self) -> Vec<Nodes> {
        let mut users = vec![Nodes::new(); self.operands.len()];
        for (node, own) in self.operands.iter().enumerate() {
            own.iter().for_each(|operand| users[*operand].push(node));
        }
        users
    }
}

/// The sizes that no parameter gives, each with the node of the first `match_cast` that defines it.
fn cast_sizes(params: &[Var], seq: &Seq) -> Vec<(Var, usize)> {
    let mut known: FxHashSet<Var> = params.iter().flat_map(|param| used_vars(&param.ty)).collect();
    let mut found = Vec::new();
    for (binding, node) in seq.bindings().zip(params.len()..) {
        if binding.form != Form::MatchCast {
            continue;
        }
        defined_sizes(&binding.var.ty, &mut |size| {
            if known.insert(size.clone()) {
                found.push((size.clone(), node));
            }
        });
    }
    found
}

/// Kahn's algorithm. Of the nodes that become ready together, the one that is listed first is visited first.
struct Search<'a> {
    successors: &'a [Nodes],
    /// For each node, how many edges into it have yet to be followed. `None` once it has been handed out.
    blockers: Vec<Option<usize>>,
}

impl<'a> Search<'a> {
    fn new(successors: &'a [Nodes]) -> Search<'a> {
        let mut counts = vec![0; successors.len()];
        successors.iter().flatten().for_each(|node| counts[*node] += 1);
        Search { successors, blockers: counts.into_iter().map(Some).collect() }
    }

    /// Starts from those of the candidates that no edge leads to.
    fn run(mut self, candidates: &[usize], order: Order) -> Vec<usize> {
        let roots = self.take_ready(candidates).into_vec();
        if order.is_breadth_first { self.breadth_first(roots) } else { self.depth_first(roots) }
    }

    fn breadth_first(mut self, mut level: Vec<usize>) -> Vec<usize> {
        let mut visited = Vec::new();
        while !level.is_empty() {
            visited.extend(&level);
            level = level.into_iter().flat_map(|node| self.visit(node)).collect();
        }
        visited
    }

    fn depth_first(mut self, roots: Vec<usize>) -> Vec<usize> {
        let mut visited = Vec::new();
        let mut stack: Vec<usize> = roots.into_iter().rev().collect();
        while let Some(node) = stack.pop() {
            visited.push(node);
            stack.extend(self.visit(node).into_iter().rev());
        }
        visited
    }

    /// The nodes that were waiting only for this one.
    fn visit(&mut self, node: usize) -> Nodes {
        let successors = &self.successors[node];
        for next in successors {
            self.blockers[*next] = self.blockers[*next].map(|count| count - 1);
        }
        self.take_ready(successors)
    }

    fn take_ready(&mut self, candidates: &[usize]) -> Nodes {
        candidates.iter().copied().filter(|node| self.blockers[*node].take_if(|count| *count == 0).is_some()).collect()
    }
}
