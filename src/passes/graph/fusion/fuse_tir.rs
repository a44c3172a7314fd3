//! Makes one kernel of each group that `FuseOps` has formed.
//!
//! ```text
//! def fused_add_exp(x, y): a = R.call_tir(cls.add, ...); ...         def fused_add_exp(x, y, out): both loop nests
//!                                                              =>
//! b = cls.fused_add_exp(x, y)                                        b = R.call_tir(cls.fused_add_exp, (x, y), ...)
//! ```
//!
//! As in TVM, `ExpandTupleArguments` and `RemoveUnusedParameters` come first, and `DeadCodeElimination` follows.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use super::splice::{Argument, Splice};
use super::{Kernels, is_group};
use crate::ir::invocation::Invocation;
use crate::ir::nested::NestedMsg;
use crate::ir::relax::{Binding, Call, Expr, Form, Function};
use crate::ir::tir::{Block, Clause, Param, PrimFunc};
use crate::ir::{Attr, Attrs, Buffer, BufferData, Definition, Module, Origin, Type, Var};
use crate::kernel::effects;
use crate::passes::graph::blocks::{emit, expand};
use crate::passes::graph::{Pass, calls, dead_code, each_function, expand_tuples, legalize, unused_parameters};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "FuseTIR",
    doc: "Makes one kernel of each group that `FuseOps` has formed.",
    transform,
    results: Results::Kept,
    offer: |module, function| {
        let Definition::Relax(function) = function else { return None };
        let is_ready = is_group(function) && Builder::new(&Kernels::of(module)).kernel(function).is_ok();
        is_ready.then(|| "make one kernel of each group".into())
    },
};

const INPLACE: &str = "inplace_indices";

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let module = (expand_tuples::PASS.transform)(module, call)?;
    let module = (unused_parameters::PASS.transform)(&module, call)?;
    let (kernels, escaped) = (Kernels::of(&module), calls::escaped(&module));
    let mut fused = FxHashMap::default();
    for group in calls::relax_functions(&module).filter(|function| is_group(function)) {
        if escaped.contains(&group.name) {
            let message = format!("`{}` is used as a value, so it cannot become a kernel", group.name);
            return Err(Refusal::not_applicable(group.origin, message));
        }
        fused.insert(&group.name, Builder::new(&kernels).kernel(group)?);
    }
    let in_place = |old: &Definition| fused.get(old.name()).map_or(old, |fused| &fused.kernel).clone();
    let module = each_function(&module.with_functions(module.functions.iter().map(in_place).collect()), |function| {
        let mut refusal = None;
        let changed = expand(function, |binding| {
            let (call, name) = calls::direct(binding)?;
            let mut bindings = Vec::new();
            let value = fused.get(name)?.call(call, &mut bindings).or_else(|| {
                let message = format!("the shapes that `{name}` takes and gives must be spelt out at this call");
                refusal = Some(Refusal::not_applicable(binding.origin, message));
                None
            })?;
            bindings.push(Binding { value, ..binding.clone() });
            Some(bindings)
        });
        refusal.map_or(Ok(changed), Err)
    })?;
    Ok(dead_code::eliminate(&module, Vec::new()))
}

struct Fused {
    kernel: Definition,
    global: Expr,
    /// For each output of the kernel, the input that it overwrites, or -1.
    overwritten: Vec<i64>,
    /// The output that holds each tensor of the group's result.
    result: NestedMsg<usize>,
}

impl Fused {
    /// The value that takes the place of a call to the group, after the bindings that it needs.
    fn call(&self, old: &Call, bindings: &mut Vec<Binding>) -> Option<Expr> {
        let mut inputs = Vec::new();
        for arg in &old.args {
            match arg.ty() {
                Type::Shape(shape) => inputs.extend(shape.dims()?.iter().cloned().map(Expr::Prim)),
                _ => inputs.push(arg.clone()),
            }
        }
        let returned = NestedMsg::from_type(&old.ty, |leaf| NestedMsg::Leaf(leaf.clone()));
        let output_type = |(output, input): (usize, &i64)| {
            let returned = self.result.leaves().zip(returned.leaves()).find(|(at, _)| **at == output);
            let ty =
                returned.map(|(_, ty)| ty.clone()).or_else(|| Some(inputs.get(usize::try_from(*input).ok()?)?.ty()));
            ty.filter(|ty| ty.as_tensor().is_some_and(|tensor| tensor.dims().is_some()))
        };
        let types: Vec<Type> = self.overwritten.iter().enumerate().map(output_type).collect::<Option<_>>()?;
        let ty = if let [only] = &types[..] { only.clone() } else { Type::Tuple(types[..].into()) };
        let is_inplace = self.overwritten.iter().any(|input| *input >= 0);
        let name = if is_inplace { "call_tir_inplace" } else { "call_tir" };
        let mut call = Call::op(name, vec![self.global.clone(), Expr::tuple(inputs)], ty.clone());
        call.ty_args.push(ty);
        if is_inplace {
            call.attrs.set(INPLACE, Attr::ints(self.overwritten.iter().copied()));
        }
        let direct =
            if types.len() == 1 { NestedMsg::Leaf(0) } else { (0..types.len()).map(NestedMsg::Leaf).collect() };
        if self.result == direct {
            return Some(call.into());
        }
        let outputs = emit(bindings, "", call);
        Some(self.result.to_expr(|output| match output.filter(|_| types.len() > 1) {
            Some(output) => emit(bindings, "", Expr::Field(outputs.clone().into(), *output)),
            None => outputs.clone(),
        }))
    }
}

fn result_types(ty: &Type) -> &[Type] {
    if let Type::Tuple(fields) = ty { fields } else { std::slice::from_ref(ty) }
}

fn buffer_for(name: SmolStr, ty: &Type) -> Result<BufferData, String> {
    let known = ty.as_tensor().and_then(|tensor| tensor.shape.known_dims().zip(tensor.dtype));
    let (dims, dtype) = known.ok_or("a kernel needs the shape and the dtype of each tensor")?;
    Ok(BufferData::new(name, Some(dims.clone()), dtype))
}

struct Builder<'a> {
    kernels: &'a Kernels<'a>,
    /// The buffers that hold each variable.
    held: FxHashMap<Var, NestedMsg<Buffer>>,
    overwritten: Vec<Buffer>,
    splice: Splice,
    /// The line of the present binding. Its comments go to its loops, if no text spells those yet.
    origin: Origin,
}

impl<'a> Builder<'a> {
    fn new(kernels: &'a Kernels<'a>) -> Builder<'a> {
        Builder {
            kernels,
            held: FxHashMap::default(),
            overwritten: Vec::new(),
            splice: Splice::default(),
            origin: Origin::none(),
        }
    }

    fn kernel(mut self, group: &Function) -> Result<Fused, Refusal> {
        let refuse =
            |origin, why: String| Refusal::not_applicable(origin, format!("`{}` cannot be fused: {why}", group.name));
        let mut params = Vec::new();
        for param in &group.params {
            self.parameter(param, group, &mut params).map_err(|why| refuse(group.origin, why))?;
        }
        for binding in group.body.bindings() {
            self.origin = binding.origin;
            let held = match binding.form {
                Form::MatchCast => Err("a kernel cannot hold a `match_cast`".into()),
                _ => self.value(&binding.value),
            };
            self.held.insert(binding.var.clone(), held.map_err(|why| refuse(binding.origin, why))?);
        }
        let result = &group.body.result;
        let (overwritten, result) =
            self.outputs(&result.value, &mut params).map_err(|why| refuse(result.origin, why))?;
        // One tensor may be passed twice, which matters once an input is overwritten.
        let tensors = group.params.iter().filter(|param| param.ty.as_tensor().is_some()).count();
        let mut attrs = Attrs::default();
        if tensors < 2 || overwritten.iter().all(|input| *input < 0) {
            attrs.set("tirx.noalias", Attr::Bool(true));
        }
        let Splice { allocs, body, .. } = self.splice;
        let kernel = legalize::with_handles(&PrimFunc {
            name: group.name.clone(),
            params,
            ret: None,
            attrs: Clause::unwritten(attrs),
            private: true,
            schedulable: true,
            body: vec![Block { name: "root".into(), allocs, body, ..Block::default() }.at(Origin::none())],
            origin: Origin::none(),
            decorator: Origin::none(),
        });
        let global = Expr::global(group.name.clone(), kernel.ty(effects::is_pure_kernel(&kernel)));
        Ok(Fused { kernel: Definition::Prim(kernel.into()), global, overwritten, result })
    }

    fn parameter(&mut self, param: &Var, group: &Function, params: &mut Vec<Param>) -> Result<(), String> {
        match &param.ty {
            Type::Prim(_) => params.push(Param::Scalar(param.clone())),
            Type::Shape(shape) => {
                let sizes =
                    shape.dims().and_then(|dims| dims.iter().map(|dim| dim.as_var()).collect::<Option<Vec<_>>>());
                let sizes =
                    sizes.ok_or_else(|| format!("each size of the shape `{}` must be a variable", param.name))?;
                params.extend(sizes.into_iter().cloned().map(Param::Scalar));
            }
            ty => {
                let mut buffer = buffer_for(param.name.clone(), ty)?;
                buffer.scope = self.scope_of(param, group).unwrap_or(buffer.scope);
                let buffer = Buffer::from(buffer);
                self.held.insert(param.clone(), NestedMsg::Leaf(buffer.clone()));
                params.push(Param::Buffer { buffer, handle: None });
            }
        }
        Ok(())
    }

    /// The storage scope in which the group's kernels expect a parameter.
    fn scope_of(&self, param: &Var, group: &Function) -> Option<SmolStr> {
        let calls = group.body.bindings().filter_map(|binding| self.kernels.called(binding.value.as_call()?));
        calls.flat_map(|(kernel, inputs)| kernel.params.iter().zip(inputs)).find_map(|pair| match pair {
            (Param::Buffer { buffer, .. }, Expr::Var(input)) if input == param => Some(buffer.scope.clone()),
            _ => None,
        })
    }

    fn value(&mut self, value: &Expr) -> Result<NestedMsg<Buffer>, String> {
        match value {
            Expr::Var(var) if let Some(held) = self.held.get(var) => Ok(held.clone()),
            Expr::Tuple(fields) => fields.iter().map(|field| self.value(field)).collect(),
            Expr::Field(tuple, index) => {
                Ok(self.value(tuple)?.field(*index).map_err(|error| error.to_string())?.clone())
            }
            Expr::Call(call) => self.call(call),
            Expr::Const(_) => Err("a constant must be passed to it as an argument".into()),
            _ => Err("it holds a value that is not a tensor".into()),
        }
    }

    fn call(&mut self, call: &Call) -> Result<NestedMsg<Buffer>, String> {
        let (kernel, inputs) = self.kernels.called(call).ok_or_else(|| match call.op_name() {
            Some(name) if !name.starts_with("call_") => format!("`{name}` is not a kernel yet; run LegalizeOps first"),
            _ => "it calls something that is not a kernel of the module".into(),
        })?;
        let mut args = Vec::new();
        for input in inputs {
            args.push(match input {
                Expr::Prim(value) => Argument::Scalar(value.clone()),
                _ => Argument::Buffer(self.value(input)?.leaf().map_err(|error| error.to_string())?.clone()),
            });
        }
        let mut results = Vec::new();
        for (position, ty) in result_types(&call.ty).iter().enumerate() {
            let input = match call.attrs.get(INPLACE) {
                Some(Attr::List(inputs)) => {
                    inputs.get(position).and_then(|input| usize::try_from(input.as_int()?).ok())
                }
                _ => None,
            };
            let buffer = match (input.and_then(|input| args.get(input)), kernel.params.get(args.len())) {
                (Some(Argument::Buffer(buffer)), _) => {
                    self.overwritten.push(buffer.clone());
                    buffer.clone()
                }
                (None, Some(Param::Buffer { buffer: own, .. })) => {
                    let data = buffer_for(format_smolstr!("{}_intermediate", own.name), ty)?;
                    let (scope, align, offset_factor) = (own.scope.clone(), own.align, own.offset_factor);
                    let buffer = Buffer::from(BufferData { scope, align, offset_factor, ..data });
                    args.push(Argument::Buffer(buffer.clone()));
                    buffer
                }
                _ => return Err(format!("`{}` has no buffer for each result of its call", kernel.name)),
            };
            results.push(NestedMsg::Leaf(buffer));
        }
        self.splice.append(kernel, &args, self.origin).map_err(|why| format!("`{}` {why}", kernel.name))?;
        for arg in args.drain(inputs.len()..) {
            self.splice.allocs.extend(if let Argument::Buffer(buffer) = arg { Some(buffer) } else { None });
        }
        Ok(if matches!(call.ty, Type::Tuple(_)) { results.into_iter().collect() } else { results.swap_remove(0) })
    }

    /// Makes outputs of the buffers that are returned, and of the inputs that are overwritten. Gives what
    /// [`Fused`] records of them.
    fn outputs(&mut self, result: &Expr, params: &mut Vec<Param>) -> Result<(Vec<i64>, NestedMsg<usize>), String> {
        let held = self.value(result)?;
        let input = |wanted: &Buffer| {
            params.iter().position(|param| matches!(param, Param::Buffer { buffer, .. } if buffer == wanted))
        };
        let outputs: IndexSet<&Buffer> =
            held.leaves().chain(self.overwritten.iter().filter(|buffer| input(buffer).is_some())).collect();
        if outputs.is_empty() || self.splice.body.is_empty() {
            return Err("it must call a kernel and return a tensor".into());
        }
        let overwritten: Vec<i64> = outputs.iter().map(|buffer| input(buffer).map_or(-1, |at| at as i64)).collect();
        let fresh = outputs.iter().zip(&overwritten).filter(|(_, input)| **input < 0);
        params.extend(fresh.map(|(&buffer, _)| Param::Buffer { buffer: buffer.clone(), handle: None }));
        self.splice.allocs.retain(|buffer| !outputs.contains(&buffer));
        Ok((overwritten, held.map(|buffer| outputs.get_index_of(&buffer).into())))
    }
}
