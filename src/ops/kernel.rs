//! Builds the loop program of one operator call, as one block for each stage of the computation.

use smol_str::{SmolStr, format_smolstr};

use super::element::{Axes, Combiner, broadcast, load};
use super::record::Compute;
use super::{Site, TypeError, Typed, lookup};
use crate::arith::Analyzer;
use crate::ir::relax::{Call, Expr};
use crate::ir::tir::{Axis, AxisKind, Block, Body, Clause, Loop, Param, PrimFunc, Range, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, each, for_each_use, used_vars};
use crate::ir::{Attr, Buffer, BufferData, DType, Origin, PrimExpr, PrimKind, Symbol, Type, Var, Why};
use crate::tensor::{Scalar, Tensor};

/// What a loop program answers for a call that it does not cover.
pub const UNCOVERED: TypeError = TypeError::Unknown(Why::Unmodelled);

pub fn require(is_covered: bool) -> Typed<()> {
    if is_covered { Ok(()) } else { Err(UNCOVERED) }
}

/// TVM's compiled code averages narrower integers to int64, which contradicts the call's type.
pub fn require_averageable(dtype: DType) -> Typed<()> {
    require(dtype.is_float() || dtype == DType::INT64)
}

pub struct Kernel<'a> {
    pub site: Site<'a>,
    /// One buffer for each tensor among the operands, tuples flattened.
    pub inputs: Vec<Buffer>,
    pub outputs: Vec<Buffer>,
    name: SmolStr,
    root: Block,
}

pub struct LoopProgram {
    /// It takes the operands, the scalars and then the results. Its sizes are the call's own variables.
    pub function: PrimFunc,
    /// The tensors that it reads, by their positions among the call's, tuples flattened.
    pub operands: Vec<usize>,
    /// The variables that it needs, and that no tensor's shape gives it.
    pub scalars: Vec<Var>,
    /// The call's type, which an annotation may have made vaguer in the call itself.
    pub result: Type,
}

/// Fails if the operator has no loop program, or if a shape or dtype is dynamic.
pub fn loop_program(call: &Call) -> Typed<LoopProgram> {
    let op = call.op_name().and_then(lookup).ok_or(UNCOVERED)?;
    let Compute::Loops(compute) = op.compute else { return Err(UNCOVERED) };
    let (name, result) = (op.name.rsplit('.').next().unwrap_or(op.name), (op.infer)(Site(call))?);
    let root = Block { name: "root".into(), ..Block::default() };
    let mut kernel = Kernel { site: Site(call), inputs: Vec::new(), outputs: Vec::new(), name: name.into(), root };
    for (arg, param) in call.args.iter().zip(op.params.iter().filter(|param| param.is_operand())) {
        add_buffers(&arg.ty(), param.name, &mut kernel.inputs)?;
    }
    add_buffers(&result, "out", &mut kernel.outputs)?;
    require(!kernel.outputs.is_empty())?;
    compute(&mut kernel)?;

    let Kernel { inputs, outputs, name, root, .. } = kernel;
    let mut is_read = vec![false; inputs.len()];
    for_each_use(&root, |symbol| {
        if let Symbol::Buffer(buffer) = symbol {
            inputs.iter().zip(&mut is_read).for_each(|(input, is_read)| *is_read |= *input == buffer);
        }
    });
    let operands: Vec<usize> = (0..inputs.len()).filter(|position| is_read[*position]).collect();
    let buffers: Vec<&Buffer> = operands.iter().map(|position| &inputs[*position]).chain(&outputs).collect();
    let mut scalars = used_vars(&call.args.iter().map(Expr::ty).collect::<Vec<_>>());
    scalars.extend(call.args.iter().flat_map(used_vars));
    let mut needed = used_vars(&root);
    needed.extend(buffers.iter().flat_map(|buffer| used_vars(&buffer.shape)));
    let is_size = |var: &Var| buffers.iter().flat_map(|buffer| buffer.dims()).any(|dim| dim.as_var() == Some(var));
    let scalars: Vec<Var> = scalars.into_iter().filter(|var| needed.contains(var) && !is_size(var)).collect();

    let mut params: Vec<_> =
        buffers.iter().map(|&buffer| Param::Buffer { buffer: buffer.clone(), handle: None }).collect();
    params.splice(operands.len()..operands.len(), scalars.iter().cloned().map(Param::Scalar));
    let function = PrimFunc {
        name,
        params,
        ret: None,
        attrs: Clause::default(),
        private: true,
        schedulable: true,
        body: match &root.body[..] {
            // A lone block without axes would be read as the root, so its statements stand alone.
            [only]
                if let Some(block) =
                    only.as_block().filter(|block| block.axes.is_empty() && root.allocs.is_empty()) =>
            {
                block.body.clone()
            }
            _ => vec![root.at(Origin::none())],
        },
        origin: Origin::none(),
        decorator: Origin::none(),
    };
    Ok(LoopProgram { function, operands, scalars, result })
}

fn add_buffers(ty: &Type, name: &str, buffers: &mut Vec<Buffer>) -> Typed<()> {
    match ty {
        Type::Tensor(tensor) => {
            let (dims, dtype) = tensor.shape.known_dims().zip(tensor.dtype).ok_or(UNCOVERED)?;
            require(dims.iter().all(|dim| dim.as_int().is_none_or(|size| size >= 0)))?;
            buffers.push(BufferData::new(name, Some(dims.clone()), dtype).into());
        }
        Type::Tuple(fields) => fields.iter().try_for_each(|field| add_buffers(field, name, buffers))?,
        Type::Prim(_) | Type::Shape(_) => {}
        _ => return Err(UNCOVERED),
    }
    Ok(())
}

pub fn store(buffer: &Buffer, indices: &[PrimExpr], value: PrimExpr) -> Stmt {
    let kind = StmtKind::Store { buffer: buffer.clone(), indices: indices.into(), value: value.cast(buffer.dtype) };
    Stmt::new(kind, Origin::none())
}

/// Simplifies the indices of loads, and leaves arithmetic on data as it is.
struct Tidy(Analyzer);

impl Walker for Tidy {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let Some(PrimKind::Load(buffer, indices)) = expr.kind() else { return expr.descend(self) };
        let reads_data = |index: &PrimExpr| {
            crate::ir::walk::any_prim(index, |part| {
                part.dtype() != DType::INT64 || matches!(part.kind(), Some(PrimKind::Load(..)))
            })
        };
        let tidy = each(indices, |index| index.kind().filter(|_| !reads_data(index)).map(|_| self.0.simplify(index)))?;
        Some(PrimExpr::load(buffer, tidy))
    }
}

/// The loops around one block, and the block's axes.
struct Nest {
    axes: Vec<Axis>,
    spatial: Vec<PrimExpr>,
    reduced: Vec<PrimExpr>,
}

impl Nest {
    fn new(spatial: &[PrimExpr], reduced: &[PrimExpr]) -> Nest {
        let axes = |kind, letter: char, extents: &[PrimExpr]| -> Vec<Axis> {
            let axis = |(position, extent): (usize, &PrimExpr)| Axis {
                var: Var::generated(format_smolstr!("v_{letter}{position}"), DType::INT64),
                kind,
                domain: Range::up_to(extent.clone().cast(DType::INT64)),
                value: PrimExpr::Var(Var::generated(format_smolstr!("{letter}{position}"), DType::INT64)),
                remapped: true,
                origin: Origin::none(),
            };
            extents.iter().enumerate().map(axis).collect()
        };
        let (spatial, reduced) = (axes(AxisKind::Spatial, 'i', spatial), axes(AxisKind::Reduce, 'k', reduced));
        let vars = |axes: &[Axis]| axes.iter().map(|axis| PrimExpr::from(&axis.var)).collect();
        let mut nest = Nest { spatial: vars(&spatial), reduced: vars(&reduced), axes: [spatial, reduced].concat() };
        // A block without axes would be read as the root, and its kernel could not be fused.
        if nest.axes.is_empty() {
            let unit = |axis| Axis { value: PrimExpr::Int(0, DType::INT64), remapped: false, ..axis };
            nest.axes.extend(axes(AxisKind::Spatial, 'i', &[1.into()]).into_iter().map(unit));
        }
        nest
    }

    fn loops(axes: &[Axis], body: Body) -> Body {
        let around = |body, (var, axis): (&Var, &Axis)| {
            vec![Loop::serial(var.clone(), axis.domain.extent.clone(), body).at(Origin::none())]
        };
        axes.iter().rev().filter_map(|axis| Some((axis.value.as_var()?, axis))).fold(body, around)
    }

    fn around(self, name: SmolStr, init: Option<Stmt>, body: Stmt) -> Body {
        let mut tidy = Tidy(Analyzer::default());
        self.axes.iter().for_each(|axis| tidy.0.bind(&axis.var, &axis.domain));
        let (init, body) = (init.map(|init| Clause::unwritten(vec![init])), vec![body.rewritten(&mut tidy)]);
        let block = Block { name, axes: self.axes.clone(), init, body, ..Block::default() };
        Nest::loops(&self.axes, vec![block.at(Origin::none())])
    }
}

impl Kernel<'_> {
    /// Its first inputs, and its first output.
    pub fn buffers<const N: usize>(&self) -> Typed<([Buffer; N], Buffer)> {
        Ok((self.inputs.first_chunk().ok_or(UNCOVERED)?.clone(), self.outputs[0].clone()))
    }

    /// An attribute that names an axis of the first input.
    pub fn axis(&self, name: &str) -> Typed<usize> {
        self.site.axis(self.site.int(name)?, self.inputs.first().ok_or(UNCOVERED)?.dims().len())
    }

    /// An attribute that names axes of the first input; by default, all of them.
    pub fn axes(&self, name: &str) -> Typed<Vec<usize>> {
        let rank = self.inputs.first().ok_or(UNCOVERED)?.dims().len();
        match self.site.attr(name)? {
            None => Ok((0..rank).collect()),
            Some(Attr::List(_)) => self.site.axes(&self.site.ints(name)?, rank),
            Some(_) => Ok(vec![self.axis(name)?]),
        }
    }

    /// Memory for the result of a stage.
    pub fn scratch(&mut self, name: &str, dims: &[PrimExpr], dtype: DType) -> Buffer {
        let buffer = Buffer::from(BufferData::new(name, Some(dims.into()), dtype));
        self.root.allocs.push(buffer.clone());
        buffer
    }

    /// The block that writes the first result is named for the operator, and any other for what it writes.
    fn block_name(&self, target: &Buffer) -> SmolStr {
        let stem = if self.outputs.contains(target) { &self.name } else { &target.name };
        let is_taken = |name: &SmolStr| {
            self.root
                .body
                .iter()
                .any(|stmt| stmt.any(&mut |inner| inner.as_block().is_some_and(|block| block.name == *name)))
        };
        if is_taken(stem) { format_smolstr!("{stem}_{}", self.root.body.len()) } else { stem.clone() }
    }

    /// For each point of `extents`, sets the element of `target` that `write` names to the value that it gives.
    pub fn place(
        &mut self,
        target: &Buffer,
        extents: &[PrimExpr],
        write: impl FnOnce(&[PrimExpr]) -> (Vec<PrimExpr>, PrimExpr),
    ) {
        let nest = Nest::new(extents, &[]);
        let (at, value) = write(&nest.spatial);
        let stage = nest.around(self.block_name(target), None, store(target, &at, value));
        self.root.body.extend(stage);
    }

    /// Sets every element of `target` from its indices.
    pub fn fill(&mut self, target: &Buffer, element: impl FnOnce(&[PrimExpr]) -> PrimExpr) {
        self.place(target, target.dims(), |at| (at.to_vec(), element(at)));
    }

    /// Sets every element of the first output from its indices.
    pub fn finish(&mut self, element: impl FnOnce(&[PrimExpr]) -> PrimExpr) -> Typed<()> {
        self.fill(&self.outputs[0].clone(), element);
        Ok(())
    }

    /// Fills the output with elements of the first input, whose indices `source` gives from the input's shape and
    /// the output's indices.
    pub fn gather(&mut self, source: impl FnOnce(&[PrimExpr], &[PrimExpr]) -> Vec<PrimExpr>) -> Typed<()> {
        let ([data], _) = self.buffers()?;
        self.finish(|at| load(&data, source(data.dims(), at)))
    }

    /// A new buffer, filled.
    pub fn stage(
        &mut self,
        name: &str,
        dims: &[PrimExpr],
        dtype: DType,
        element: impl FnOnce(&[PrimExpr]) -> PrimExpr,
    ) -> Buffer {
        let buffer = self.scratch(name, dims, dtype);
        self.fill(&buffer, element);
        buffer
    }

    /// Sets every element of `target` by combining a term for each point of `extents`. The term is given the
    /// element's indices and the point.
    pub fn reduce(
        &mut self,
        target: &Buffer,
        extents: &[PrimExpr],
        combiner: Combiner,
        term: impl FnOnce(&[PrimExpr], &[PrimExpr]) -> PrimExpr,
    ) {
        let identity = combiner.identity(target.dtype);
        if extents.iter().any(PrimExpr::is_zero) {
            return self.fill(target, |_| identity);
        }
        let nest = Nest::new(target.dims(), extents);
        let (at, term) = (&nest.spatial, term(&nest.spatial, &nest.reduced).cast(target.dtype));
        let (init, update) = match extents {
            [] => (None, store(target, at, term)),
            _ => (Some(store(target, at, identity)), store(target, at, combiner.apply(load(target, at), term))),
        };
        let stage = nest.around(self.block_name(target), init, update);
        self.root.body.extend(stage);
    }

    /// A new buffer without the reduced axes, which combines a term for each element of the whole shape.
    pub fn fold(
        &mut self,
        name: &str,
        axes: &Axes,
        dtype: DType,
        combiner: Combiner,
        term: impl FnOnce(&[PrimExpr]) -> PrimExpr,
    ) -> Buffer {
        let buffer = self.scratch(name, &axes.outer(&axes.dims), dtype);
        self.reduce(&buffer, &axes.inner(&axes.dims), combiner, |outer, inner| term(&axes.join(outer, inner)));
        buffer
    }

    /// Runs a store for each point of `extents`, strictly in order.
    pub fn in_order(&mut self, target: &Buffer, extents: &[PrimExpr], step: impl FnOnce(&[PrimExpr]) -> Stmt) {
        let axes = Nest::new(extents, &[]).axes;
        let counters: Vec<PrimExpr> = axes.iter().map(|axis| axis.value.clone()).collect();
        let body = Nest::loops(&axes, vec![step(&counters)]);
        self.root.body.push(Block { name: self.block_name(target), body, ..Block::default() }.at(Origin::none()));
    }

    /// Sets the only output from the operands, each broadcast to its shape.
    pub fn elementwise(&mut self, element: impl FnOnce(&[PrimExpr]) -> Option<PrimExpr>) -> Typed<()> {
        let (site, mut inputs) = (self.site, self.inputs.clone().into_iter());
        let output = self.outputs[0].clone();
        let nest = Nest::new(output.dims(), &[]);
        let has_variable = site.0.args.iter().any(|arg| arg.as_var().is_some());
        let operand = |(index, arg): (usize, &Expr)| match arg.ty() {
            Type::Tensor(_) => {
                let input = inputs.next().ok_or(UNCOVERED)?;
                Ok(literal(arg).filter(|_| has_variable).unwrap_or_else(|| broadcast(&input, &nest.spatial)))
            }
            _ => site.scalar(index),
        };
        let operands = site.0.args.iter().enumerate().map(operand).collect::<Typed<Vec<_>>>()?;
        let write = store(&output, &nest.spatial, element(&operands).ok_or(UNCOVERED)?);
        let stage = nest.around(self.name.clone(), None, write);
        self.root.body.extend(stage);
        Ok(())
    }
}

/// A constant of no dimensions as a literal, unless arithmetic would fold it away together with the other operand.
fn literal(operand: &Expr) -> Option<PrimExpr> {
    let Expr::Const(constant) = operand else { return None };
    let tensor = Tensor::from_constant(
        Some(constant).filter(|constant| constant.shape.is_empty() && constant.reference.is_none())?,
    )?;
    match tensor.elements().next()? {
        Scalar::Float(value) if value.is_normal() => Some(PrimExpr::Float(value, tensor.dtype)),
        Scalar::Int(value @ 2..) => Some(PrimExpr::Int(value, tensor.dtype)),
        _ => None,
    }
}
