//! Dissolves the dataflow blocks.
//!
//! ```text
//! with R.dataflow():
//!     y = R.exp(x)        =>     y = R.exp(x)
//!     R.output(y)                return y
//! return y
//! ```

use super::blocks::{block, map_seqs};
use super::{Pass, each_function};
use crate::graph::bindings;
use crate::ir::Definition;
use crate::ir::relax::{Block, Seq};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "ToNonDataflow",
    doc: "Dissolves the dataflow blocks.",
    transform: |module, call| {
        call.bind([]).map_err(Refusal::misuse)?;
        each_function(module, |function| Ok(map_seqs(function, &mut |seq, _| dissolved(seq))))
    },
    results: Results::Kept,
    offer: |_, function| {
        let Definition::Relax(function) = function else { return None };
        bindings::find(&function.body, &mut |_, in_dataflow| in_dataflow.then(|| "dissolve the dataflow blocks".into()))
    },
};

fn dissolved(seq: &Seq) -> Option<Seq> {
    let whole = || Seq { blocks: vec![block(seq.bindings().cloned().collect(), false)], result: seq.result.clone() };
    seq.blocks.iter().any(Block::is_dataflow).then(whole)
}
