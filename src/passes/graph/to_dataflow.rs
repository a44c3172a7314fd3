//! Puts each run of pure bindings in a dataflow block.
//!
//! ```text
//! y = R.exp(x)            with R.dataflow():
//! z = R.add(y, x)   =>        y = R.exp(x)
//! return z                    z = R.add(y, x)
//!                             R.output(z)
//!                         return z
//! ```
//!
//! As in TVM, `CanonicalizeBindings` follows.

use super::blocks::{block, joined, map_seqs, with_bindings};
use super::{Pass, canonicalize, each_function};
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, effects, views};
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::relax::{Binding, Block, Expr, Function, Seq};
use crate::ir::{Definition, Module, Var};
use crate::validate::gate::Results;
use crate::validate::{self, Refusal};

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "ConvertToDataflow",
    doc: "Puts each run of pure bindings in a dataflow block.",
    transform,
    results: Results::Kept,
    offer,
};

const SHORTEST: usize = 2;

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let shortest = match call.bind(["min_size"]).map_err(Refusal::misuse)? {
        [None] => SHORTEST,
        [Some(Datum::Attr(size))] if let Some(size @ 0..) = size.as_int() => size as usize,
        _ => return Err(Refusal::misuse("`min_size` is a number of bindings")),
    };
    let convert = |stays_out: &dyn Fn(&Function) -> Vec<Var>| {
        canonicalize::all(&each_function(module, |function| {
            let outside = stays_out(function);
            let may_flow = |binding: &Binding| is_flowing(binding) && !outside.contains(&binding.var);
            Ok(map_seqs(function, &mut |seq, _| converted(seq, shortest, &may_flow)))
        })?)
    };
    let whole = convert(&|_| Vec::new())?;
    if validate::keeps_views(module, &whole).is_ok() {
        return Ok(whole);
    }
    // In a dataflow block, these would become views.
    let overwrites = Overwrites::new(module);
    convert(&|function| {
        views::that_matter(function, module, &overwrites).iter().map(|own| own.binding.var.clone()).collect()
    })
}

fn offer(_: &Module, function: &Definition) -> Option<String> {
    fn changes(seq: &Seq) -> bool {
        seq.blocks.iter().any(|block| !block.is_dataflow()) && converted(seq, SHORTEST, &is_flowing).is_some()
            || seq.bindings().flat_map(|binding| bindings::inner_seqs(&binding.value)).any(changes)
    }

    matches!(function, Definition::Relax(function) if changes(&function.body))
        .then(|| "put the pure bindings in dataflow blocks".into())
}

fn is_flowing(binding: &Binding) -> bool {
    !matches!(binding.value, Expr::If(_)) && effects::is_pure(&binding.value)
}

fn converted(seq: &Seq, shortest: usize, may_flow: &dyn Fn(&Binding) -> bool) -> Option<Seq> {
    // Each dataflow block, and each run of other bindings that all may flow or all may not.
    let mut runs: Vec<(&Block, &[Binding], bool)> = Vec::new();
    for block in &seq.blocks {
        let together = |one: &Binding, next: &Binding| block.is_dataflow() || may_flow(one) == may_flow(next);
        runs.extend(
            block.bindings.chunk_by(together).map(|run| (block, run, block.is_dataflow() || may_flow(&run[0]))),
        );
    }
    let groups: Vec<_> = runs.chunk_by(|one, next| one.2 == next.2).collect();
    let flows = |group: &[(&Block, &[Binding], bool)]| {
        let length: usize = group.iter().map(|(_, run, _)| run.len()).sum();
        group[0].2 && (length >= shortest || group.iter().any(|(block, ..)| block.is_dataflow()))
    };
    groups.iter().any(|group| flows(group) && group.iter().any(|(block, ..)| !block.is_dataflow())).then(|| {
        let blocks = groups.iter().flat_map(|group| {
            let flows = flows(group);
            group.iter().map(move |(old, run, _)| {
                if old.is_dataflow() { with_bindings(old, run.to_vec()) } else { block(run.to_vec(), flows) }
            })
        });
        Seq { blocks: joined(blocks), result: seq.result.clone() }
    })
}
