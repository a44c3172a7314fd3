//! Turns each operator call into a call of a new kernel, which holds the operator's loop program.
//!
//! ```text
//!                           def exp(x, out): ...
//! y = R.exp(x)     =>       y = R.call_tir(Module.exp, (x,), out_ty=R.Tensor((4,), "float32"))
//! ```
//!
//! Calls that give the same kernel share it. A call stays if its operator has no loop program, or if a shape or a
//! dtype is dynamic.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::blocks::{emit, expand};
use super::{Local, Pass, calls};
use crate::graph::bindings;
use crate::ir::relax::{Binding, Call, Expr, Form};
use crate::ir::tir::{Param, PrimFunc};
use crate::ir::walk::uses_var;
use crate::ir::{DType, Definition, Module, Naming, Shape, Type, Var, equal};
use crate::ops::{self, LoopProgram};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "LegalizeOps",
    doc: "Turns each operator call into a call of a new kernel.",
    transform: |module, call| {
        call.bind([]).map_err(Refusal::misuse)?;
        legalize(module, |binding| binding.value.as_call().is_some_and(is_legalized_by_tvm))
    },
    results: Results::Kept,
    offer: |module, function| {
        let Definition::Relax(function) = function else { return None };
        let changes =
            |binding: &Binding| binding.value.as_call().is_some_and(is_legalized_by_tvm) && program(binding).is_some();
        (module.name.is_some() && bindings::any(&function.body, changes))
            .then(|| "turn every operator call into a kernel".into())
    },
};

pub const ONE: Local = Local {
    name: PASS.name,
    offer: |module, selection| {
        let (call, _) = program(selection.only().filter(|_| module.name.is_some())?)?;
        Some(format!("turn this {} into a kernel that can be scheduled", call.op_name()?))
    },
    transform: |module, selection| {
        legalize(module, |binding| selection.only().is_some_and(|only| only.var == binding.var))
    },
};

/// TVM leaves these to later passes, so they become kernels only when asked for one by one.
pub fn is_legalized_by_tvm(call: &Call) -> bool {
    !matches!(call.op_name(), Some("cumsum" | "cumprod" | "ewise_fma" | "wrap_param"))
}

fn program(binding: &Binding) -> Option<(&Call, LoopProgram)> {
    let call = binding.value.as_call().filter(|_| binding.form != Form::MatchCast)?;
    Some((call, ops::loop_program(call).ok()?))
}

fn legalize(module: &Module, is_wanted: impl Fn(&Binding) -> bool) -> Result<Module, Refusal> {
    let mut kernels = Kernels {
        names: module.functions.iter().map(|function| function.name().clone()).collect(),
        ..Kernels::default()
    };
    for definition in &module.functions {
        let legal = match definition {
            Definition::Relax(function) => {
                expand(function, |binding| is_wanted(binding).then(|| kernels.call(binding))?)
            }
            _ => None,
        };
        if legal.is_some() && module.name.is_none() {
            return Err(Refusal::not_applicable(
                definition.origin(),
                "this function stands in no `@I.ir_module`, so there is nowhere to put a kernel",
            ));
        }
        kernels.functions.push(legal.map_or(definition.clone(), |legal| Definition::Relax(legal.into())));
    }
    Ok(module.with_functions(kernels.functions))
}

#[derive(Default)]
struct Kernels {
    /// The module so far. A kernel comes before the first function that calls it.
    functions: Vec<Definition>,
    names: FxHashSet<SmolStr>,
    /// The kernels that were made for each operator, each with a reference to it.
    made: FxHashMap<SmolStr, Vec<(PrimFunc, Expr)>>,
}

impl Kernels {
    fn add(&mut self, kernel: PrimFunc) -> Expr {
        let made = self.made.entry(kernel.name.clone()).or_default();
        if let Some((_, global)) = made.iter().find(|(known, _)| equal::same(known, &kernel)) {
            return global.clone();
        }
        let name = calls::numbered_name(&kernel.name, made.len(), &mut self.names);
        let named = PrimFunc { name: name.clone(), ..with_handles(&kernel) };
        let global = Expr::global(name, named.ty(Some(false)));
        self.functions.push(Definition::Prim(named.into()));
        made.push((kernel, global.clone()));
        global
    }

    fn call(&mut self, binding: &Binding) -> Option<Vec<Binding>> {
        let (call, LoopProgram { function, operands, scalars, result }) = program(binding)?;
        let (mut bindings, mut tensors) = (Vec::new(), Vec::new());
        call.args.iter().for_each(|arg| add_tensors(arg, &mut tensors, &mut bindings));
        let inputs = operands
            .iter()
            .map(|position| tensors[*position].clone())
            .chain(scalars.iter().map(|var| Expr::Prim(var.into())));
        let (args, ty) = (vec![self.add(function), Expr::tuple(inputs)], spelt_out(&result));
        let kernel_call = |ty: &Type| Call {
            ty_args: vec![ty.clone()],
            origin: call.origin,
            ..Call::op("call_tir", args, ty.clone())
        };
        let value = match &ty {
            // A kernel with one result gives no tuple.
            Type::Tuple(fields) if fields.len() == 1 => Expr::tuple([emit(&mut bindings, "", kernel_call(&fields[0]))]),
            _ => kernel_call(&ty).into(),
        };
        bindings.push(Binding { value, ..binding.clone() });
        Some(bindings)
    }
}

fn add_tensors(arg: &Expr, tensors: &mut Vec<Expr>, bindings: &mut Vec<Binding>) {
    match (arg, arg.ty()) {
        (Expr::Tuple(fields), _) => fields.iter().for_each(|field| add_tensors(field, tensors, bindings)),
        (_, Type::Tuple(fields)) => {
            (0..fields.len()).for_each(|index| {
                add_tensors(&emit(bindings, "", Expr::Field(arg.clone().into(), index)), tensors, bindings)
            });
        }
        (_, Type::Tensor(_)) => tensors.push(arg.clone()),
        _ => {}
    }
}

/// The type with its sizes in place of any shape variable.
fn spelt_out(ty: &Type) -> Type {
    match ty {
        Type::Tuple(fields) => Type::Tuple(fields.iter().map(spelt_out).collect()),
        Type::Tensor(tensor) if let Some(dims) = tensor.shape.known_dims() => {
            tensor.with_shape(Shape::Dims(dims.clone())).into()
        }
        other => other.clone(),
    }
}

/// A signature can only name the sizes that are declared above the module, so a buffer with others is matched.
pub fn with_handles(kernel: &PrimFunc) -> PrimFunc {
    let param = |param: &Param| match param {
        Param::Buffer { buffer, .. } if uses_var(&buffer.shape, |size| size.naming != Naming::Generic) => {
            let handle = Var::new(
                format!("var_{}", buffer.name),
                Type::Pointer((DType::VOID, "global".into()).into()),
                Naming::Generated,
            );
            Param::Buffer { buffer: buffer.clone(), handle: Some(handle) }
        }
        other => other.clone(),
    };
    PrimFunc { params: kernel.params.iter().map(param).collect(), ..kernel.clone() }
}
