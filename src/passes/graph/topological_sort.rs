//! Reorders the bindings of each dataflow block, depth-first or breadth-first, from the inputs or from the outputs.
//!
//! ```text
//! a = R.exp(x)            a = R.exp(x)
//! b = R.log(x)     =>     c = R.abs(a)
//! c = R.abs(a)            b = R.log(x)
//! ```
//!
//! A block in which a tensor may be overwritten keeps its order.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::blocks::{map_seqs, with_bindings};
use super::{Pass, each_function};
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::relax::{Block, Form, Function, Seq};
use crate::ir::walk::each;
use crate::ir::{Attr, Definition, Module, Var};
use crate::ops::relation::defined_sizes;
use crate::validate::Refusal;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "TopologicalSort",
    doc: "Reorders the bindings of each dataflow block.",
    transform,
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
    let ranks = Graph::new(&function.params, seq).ranks(order);
    let mut next = FIRST_VAR + function.params.len();
    let permutation = |block: &Block| {
        let ranks = &ranks[next..][..block.bindings.len()];
        next += ranks.len();
        let mut positions: Vec<usize> = (0..ranks.len()).filter(|_| block.is_dataflow()).collect();
        positions.sort_unstable_by_key(|position| ranks[*position]);
        if order.is_from_outputs {
            positions.reverse();
        }
        (!positions.is_sorted()).then_some(positions)
    };
    seq.blocks.iter().map(permutation).collect()
}

const START: usize = 0;
const END: usize = 1;
const FIRST_VAR: usize = 2;

type Edges = Vec<SmallVec<[u32; 4]>>;

/// The parameters and bindings, between a node that all come from and one that all lead to.
struct Graph {
    needs: Edges,
    users: Edges,
}

impl Graph {
    fn link(&mut self, from: usize, to: usize) {
        self.users[from].push(to as u32);
        self.needs[to].push(from as u32);
    }

    fn new(params: &[Var], seq: &Seq) -> Graph {
        let first = FIRST_VAR + params.len();
        let count = first + seq.bindings().count();
        let mut graph = Graph { needs: vec![SmallVec::new(); count], users: vec![SmallVec::new(); count] };
        let mut nodes: FxHashMap<&Var, usize> = FxHashMap::with_capacity_and_hasher(count, Default::default());
        // The sizes that a `match_cast` defines, and where.
        let (mut given, mut cast) = (None, Vec::<(Var, usize)>::new());
        for (param, node) in params.iter().zip(FIRST_VAR..) {
            nodes.insert(param, node);
            graph.link(START, node);
        }
        for (binding, node) in seq.bindings().zip(first..) {
            bindings::each_operand(&binding.value, |var| {
                nodes.get(var).into_iter().for_each(|from| graph.link(*from, node))
            });
            for (_, from) in cast.iter().filter(|(size, _)| crate::ir::walk::uses_var(binding, |var| var == size)) {
                if !graph.needs[node].contains(&(*from as u32)) {
                    graph.link(*from, node);
                }
            }
            if binding.form == Form::MatchCast {
                let given = given.get_or_insert_with(|| {
                    crate::ir::walk::used_vars(&params.iter().map(|param| param.ty.clone()).collect::<Vec<_>>())
                });
                defined_sizes(&binding.var.ty, &mut |size| {
                    cast.extend(given.insert(size.clone()).then(|| (size.clone(), node)))
                });
            }
            nodes.insert(&binding.var, node);
        }
        let mut returned = Vec::new();
        bindings::each_operand(&seq.result.value, |var| returned.extend(nodes.get(var).copied()));
        for node in first..count {
            if graph.needs[node].is_empty() {
                graph.link(START, node);
            }
            if graph.users[node].is_empty() && !returned.contains(&node) {
                graph.link(node, END);
            }
        }
        returned.into_iter().for_each(|node| graph.link(node, END));
        graph
    }

    /// When each node is reached. One waits until all the nodes on the side that the search comes from are reached.
    fn ranks(mut self, order: Order) -> Vec<usize> {
        if !order.is_breadth_first {
            // A stack takes its last node first, and the earliest user is to come first.
            self.users.iter_mut().for_each(|users| users.reverse());
        }
        let (start, ahead, behind) =
            if order.is_from_outputs { (END, &self.needs, &self.users) } else { (START, &self.users, &self.needs) };
        let mut waits: Vec<usize> = behind.iter().map(SmallVec::len).collect();
        let (mut ranks, mut next, mut queue) = (vec![usize::MAX; waits.len()], 0, VecDeque::from([start]));
        while let Some(node) = if order.is_breadth_first { queue.pop_front() } else { queue.pop_back() } {
            if ranks[node] == usize::MAX {
                (ranks[node], next) = (next, next + 1);
                let ahead = || ahead[node].iter().map(|other| *other as usize);
                ahead().for_each(|other| waits[other] -= 1);
                queue.extend(ahead().filter(|other| waits[*other] == 0));
            }
        }
        ranks
    }
}
