//! Makes one kernel of each group that `FuseOps` has formed.
//!
//! ```text
//! def fused_add_exp(x, y): a = R.call_tir(cls.add, ...); ...         def fused_add_exp(x, y, out): both loop nests
//!                                                              =>
//! b = cls.fused_add_exp(x, y)                                        b = R.call_tir(cls.fused_add_exp, (x, y), ...)
//! ```
//!
//! As in TVM, `ExpandTupleArguments` and `RemoveUnusedParameters` come first, and `DeadCodeElimination` follows.

use rustc_hash::FxHashMap;
use smol_str::{SmolStr, format_smolstr};

use super::splice::{Argument, Splice};
use super::{Kernels, is_group};
use crate::analysis::{Refusal, kernel_purity};
use crate::ir::nested::NestedMsg;
use crate::ir::relax::{Binding, Call, Expr, Form, Function};
use crate::ir::tir::{Block, Clause, Param, PrimFunc};
use crate::ir::{Attr, Attrs, Buffer, BufferData, Definition, Module, Origin, Type, Var};
use crate::lower::script::Invocation;
use crate::passes::blocks::expand;
use crate::passes::{Pass, calls, dead_code, each_function, expand_tuples, legalize, unused_parameters};

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "FuseTIR",
    doc: "Makes one kernel of each group that `FuseOps` has formed.",
    transform,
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
            return Err(Refusal::illegal(group.origin, message));
        }
        fused.insert(&group.name, Builder::new(&kernels).kernel(group)?);
    }
    let in_place = |old: &Definition| fused.get(old.name()).map_or(old, |fused| &fused.kernel).clone();
    let module = each_function(&module.with_functions(module.functions.iter().map(in_place).collect()), |function| {
        let mut refusal = None;
        let changed = expand(function, |binding| {
            let (call, name) = calls::direct(binding)?;
            let value = fused.get(name)?.call(call).or_else(|| {
                let message = format!("the shapes that `{name}` takes and gives must be spelt out at this call");
                refusal = Some(Refusal::illegal(binding.origin, message));
                None
            })?;
            Some(vec![Binding { value: value.into(), ..binding.clone() }])
        });
        refusal.map_or(Ok(changed), Err)
    })?;
    Ok(dead_code::eliminate(&module, Vec::new()))
}

struct Fused {
    kernel: Definition,
    global: Expr,
    /// For each result, the input that it overwrites, or -1.
    overwritten: Vec<i64>,
}

impl Fused {
    fn call(&self, old: &Call) -> Option<Call> {
        let mut inputs = Vec::new();
        for arg in &old.args {
            match arg.ty() {
                Type::Shape(shape) => inputs.extend(shape.dims()?.iter().cloned().map(Expr::Prim)),
                _ => inputs.push(arg.clone()),
            }
        }
        result_types(&old.ty).iter().try_for_each(|ty| ty.as_tensor()?.dims().map(drop))?;
        let is_inplace = self.overwritten.iter().any(|input| *input >= 0);
        let name = if is_inplace { "call_tir_inplace" } else { "call_tir" };
        let mut call = Call::op(name, vec![self.global.clone(), Expr::tuple(inputs)], old.ty.clone());
        call.ty_args.push(old.ty.clone());
        if is_inplace {
            call.attrs.set(INPLACE, Attr::ints(self.overwritten.iter().copied()));
        }
        Some(call)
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
}

impl<'a> Builder<'a> {
    fn new(kernels: &'a Kernels<'a>) -> Builder<'a> {
        Builder { kernels, held: FxHashMap::default(), overwritten: Vec::new(), splice: Splice::default() }
    }

    fn kernel(mut self, group: &Function) -> Result<Fused, Refusal> {
        let refuse = |origin, why: String| Refusal::illegal(origin, format!("`{}` cannot be fused: {why}", group.name));
        let mut params = Vec::new();
        for param in &group.params {
            self.parameter(param, group, &mut params).map_err(|why| refuse(group.origin, why))?;
        }
        for binding in group.body.bindings() {
            let held = match binding.form {
                Form::MatchCast => Err("a kernel cannot hold a `match_cast`".into()),
                _ => self.value(&binding.value),
            };
            self.held.insert(binding.var.clone(), held.map_err(|why| refuse(binding.origin, why))?);
        }
        let result = &group.body.result;
        let overwritten = self.outputs(&result.value, &mut params).map_err(|why| refuse(result.origin, why))?;
        let Splice { allocs, body, .. } = self.splice;
        let kernel = legalize::with_handles(&PrimFunc {
            name: group.name.clone(),
            params,
            ret: None,
            attrs: Clause::unwritten(Attrs(vec![("tirx.noalias".into(), Attr::Bool(true))])),
            private: true,
            schedulable: true,
            body: vec![Block { name: "root".into(), allocs, body, ..Block::default() }.at(Origin::none())],
            origin: Origin::none(),
            decorator: Origin::none(),
        });
        let global = Expr::global(group.name.clone(), kernel.ty(kernel_purity::is_pure(&kernel)));
        Ok(Fused { kernel: Definition::Prim(kernel.into()), global, overwritten })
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
        self.splice.append(kernel, &args).map_err(|why| format!("`{}` {why}", kernel.name))?;
        for arg in args.drain(inputs.len()..) {
            self.splice.allocs.extend(if let Argument::Buffer(buffer) = arg { Some(buffer) } else { None });
        }
        Ok(if matches!(call.ty, Type::Tuple(_)) { results.into_iter().collect() } else { results.swap_remove(0) })
    }

    /// Makes parameters of the buffers that are returned. Gives the input that each result overwrites, or -1.
    fn outputs(&mut self, result: &Expr, params: &mut Vec<Param>) -> Result<Vec<i64>, String> {
        let (held, inputs) = (self.value(result)?, params.len());
        let position = |params: &[Param], wanted: &Buffer| {
            params.iter().position(|param| matches!(param, Param::Buffer { buffer, .. } if buffer == wanted))
        };
        let outputs: Vec<&Buffer> = held.leaves().collect();
        let is_flat = held.fields().is_none_or(|fields| fields.len() > 1 && fields.iter().all(NestedMsg::is_leaf));
        if !is_flat || self.splice.body.is_empty() {
            return Err("it must call a kernel, and return a tensor or a flat tuple of several".into());
        }
        if let Some(lost) =
            self.overwritten.iter().find(|buffer| position(params, buffer).is_some() && !outputs.contains(buffer))
        {
            return Err(format!("it overwrites `{}` without returning it", lost.name));
        }
        let mut overwritten = Vec::new();
        for (at, &buffer) in outputs.iter().enumerate() {
            if outputs[..at].contains(&buffer) {
                return Err("it returns one tensor twice".into());
            }
            let input = position(&params[..inputs], buffer);
            overwritten.push(input.map_or(-1, |input| input as i64));
            params.extend(input.is_none().then(|| Param::Buffer { buffer: buffer.clone(), handle: None }));
        }
        self.splice.allocs.retain(|buffer| !outputs.contains(&buffer));
        Ok(overwritten)
    }
}
