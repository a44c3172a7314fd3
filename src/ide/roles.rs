//! What kind of thing each name is, where Python's syntax does not show it.

use rustc_hash::FxHashMap;

use crate::frontend::Value;
use crate::frontend::trace::Watch;
use crate::ir::relax::{Expr, Seq};
use crate::ir::tir::{AxisKind, Param, Stmt};
use crate::ir::walk::used_vars;
use crate::ir::{DType, Definition, PrimExpr, Var};
use crate::text::TextRange;
use crate::workspace::Analysis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Buffer,
    SpatialAxis,
    ReductionAxis,
    Size,
    /// A variable that does not outlive its dataflow block.
    Dataflow,
}

/// The names in a range that have a role, in the order of the text.
pub fn roles(analysis: &Analysis, range: TextRange) -> Vec<(TextRange, Role)> {
    let mut found = Vec::new();
    for (site, lowered) in analysis.definitions.iter().enumerate() {
        for (index, _) in
            lowered.members.iter().enumerate().filter(|(_, member)| member.range.intersect(range).is_some())
        {
            let unit = analysis.watched(site, index, Watch::Values(range)).unit;
            let (Some(definition), Some(trace)) = (unit.definition(), &unit.trace) else { continue };
            let known = variables(definition);
            let is_graph = matches!(definition, Definition::Relax(_));
            let role = |value: &Value| match value {
                Value::Buffer(_) => Some(Role::Buffer),
                Value::Prim(PrimExpr::Var(var)) | Value::Relax(Expr::Var(var)) => {
                    known.get(var).copied().or((is_graph && var.dtype() == DType::INT64).then_some(Role::Size))
                }
                _ => None,
            };
            found.extend(trace.values.iter().filter_map(|(name, value)| Some((*name, role(value)?))));
        }
    }
    found.sort_by_key(|(name, _)| name.start());
    found.dedup_by(|(next, _), (name, _)| next.start() < name.end());
    found
}

fn variables(definition: &Definition) -> FxHashMap<Var, Role> {
    let mut known = FxHashMap::default();
    match definition {
        Definition::Prim(kernel) => {
            for param in &kernel.params {
                let dims = if let Param::Buffer { buffer, .. } = param { buffer.dims() } else { &[] };
                known.extend(dims.iter().flat_map(used_vars).map(|size| (size, Role::Size)));
            }
            let mut note_axes = |stmt: &Stmt| {
                for axis in stmt.as_block().iter().flat_map(|block| &block.axes) {
                    match axis.kind {
                        AxisKind::Spatial => known.insert(axis.var.clone(), Role::SpatialAxis),
                        AxisKind::Reduce => known.insert(axis.var.clone(), Role::ReductionAxis),
                        AxisKind::Scan | AxisKind::Opaque => None,
                    };
                }
                false
            };
            kernel.body.iter().any(|stmt| stmt.any(&mut note_axes));
        }
        Definition::Relax(function) => dataflow_variables(&function.body, &mut known),
        Definition::Opaque(..) => {}
    }
    known
}

fn dataflow_variables(body: &Seq, known: &mut FxHashMap<Var, Role>) {
    for block in &body.blocks {
        for binding in &block.bindings {
            match &binding.value {
                Expr::Func(function) => dataflow_variables(&function.body, known),
                Expr::If(branch) => {
                    [&branch.then, &branch.otherwise.value].into_iter().for_each(|arm| dataflow_variables(arm, known))
                }
                _ => {}
            }
            known.extend(block.is_dataflow().then(|| (binding.var.clone(), Role::Dataflow)));
        }
        for output in block.outputs.iter().flat_map(|outputs| &outputs.value) {
            known.remove(output);
        }
    }
}
