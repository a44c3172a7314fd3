//! Builds the loop program of one operator call.

use super::{Site, lookup};
use crate::ir::relax::Call;
use crate::ir::tir::{Axis, AxisKind, Block, Body, Clause, Loop, Param, PrimFunc, Range, Stmt, StmtKind};
use crate::ir::{Buffer, BufferData, DType, Origin, PrimExpr, Type, Var};

pub struct Kernel<'a> {
    pub site: Site<'a>,
    /// One buffer for each tensor among the operands, tuples flattened.
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
    body: Body,
}

/// The function that takes a call's tensors, then its results, and computes the one from the other. `None` if the
/// operator has no loop program, or a shape or dtype is dynamic.
pub fn loop_program(call: &Call) -> Option<PrimFunc> {
    let op = lookup(call.op_name()?)?;
    let mut kernel = Kernel { site: Site(call), inputs: Vec::new(), outputs: Vec::new(), body: Vec::new() };
    for arg in &call.args {
        add_buffers(&arg.ty(), "x", &mut kernel.inputs)?;
    }
    // An annotation may have made the call's own type vaguer.
    add_buffers(&(op.infer)(Site(call)).ok()?, "out", &mut kernel.outputs)?;
    op.compute?(&mut kernel)?;
    let params = kernel.inputs.into_iter().chain(kernel.outputs).map(|buffer| Param::Buffer { buffer, handle: None });
    Some(PrimFunc {
        name: op.name.replace('.', "_").into(),
        params: params.collect(),
        ret: None,
        attrs: Clause::default(),
        private: true,
        schedulable: true,
        body: vec![Block { name: "root".into(), body: kernel.body, ..Block::default() }.at(Origin::none())],
        origin: Origin::none(),
        decorator: Origin::none(),
    })
}

fn add_buffers(ty: &Type, name: &str, buffers: &mut Vec<Buffer>) -> Option<()> {
    match ty {
        Type::Tensor(tensor) => buffers.push(BufferData::new(name, Some(tensor.dims()?.clone()), tensor.dtype?).into()),
        Type::Tuple(fields) => fields.iter().try_for_each(|field| add_buffers(field, name, buffers))?,
        Type::Prim(_) | Type::Shape(_) => {}
        _ => return None,
    }
    Some(())
}

impl Kernel<'_> {
    /// Sets every element of `target` from its indices.
    pub fn fill(&mut self, target: &Buffer, element: impl FnOnce(&[PrimExpr]) -> Option<PrimExpr>) -> Option<()> {
        let mut loops = Vec::new();
        let mut block = Block { name: self.site.0.op_name()?.replace('.', "_").into(), ..Block::default() };
        for (position, extent) in target.dims().iter().enumerate() {
            let counter = Var::generated(format!("i{position}"), DType::INT64);
            block.axes.push(Axis {
                var: Var::generated(format!("v{position}"), DType::INT64),
                kind: AxisKind::Spatial,
                domain: Range::up_to(extent.clone()),
                value: PrimExpr::from(&counter),
                remapped: true,
                origin: Origin::none(),
            });
            loops.push((counter, extent.clone()));
        }
        let indices: Box<[PrimExpr]> = block.axes.iter().map(|axis| PrimExpr::from(&axis.var)).collect();
        let value = element(&indices)?.cast(target.dtype);
        block.body.push(Stmt::new(StmtKind::Store { buffer: target.clone(), indices, value }, Origin::none()));
        let nest = |body, (var, extent)| Loop::serial(var, extent, vec![body]).at(Origin::none());
        self.body.push(loops.into_iter().rev().fold(block.at(Origin::none()), nest));
        Some(())
    }

    /// Sets the only output from the inputs, each broadcast to its shape.
    pub fn elementwise(&mut self, element: impl FnOnce(&[PrimExpr]) -> Option<PrimExpr>) -> Option<()> {
        let (inputs, output) = (self.inputs.clone(), self.outputs.first()?.clone());
        if inputs.len() != self.site.0.args.len() {
            return None;
        }
        self.fill(&output, |indices| {
            let load = |input: &Buffer| {
                let aligned = input.dims().iter().zip(&indices[indices.len() - input.dims().len()..]);
                let at: Vec<_> =
                    aligned.map(|(size, index)| if size.is_one() { PrimExpr::dim(0) } else { index.clone() }).collect();
                PrimExpr::load(input, at)
            };
            element(&inputs.iter().map(load).collect::<Vec<_>>())
        })
    }
}
