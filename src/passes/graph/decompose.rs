//! Spells out `batch_norm` with its moving statistics, as inference uses it, and `tensor_to_shape`.
//!
//! ```text
//! y = R.nn.batch_norm(x, gamma, beta, mean, var, axis=1)
//!     =>     y = ((x - mean) / R.sqrt(var + epsilon) * gamma + beta, mean, var)
//! ```
//!
//! A `batch_norm` that trains uses the statistics of its batch, so it is refused. TVM's pass changes its results.

use std::cell::LazyCell;

use super::blocks::{emit, expand, plain};
use super::calls::relax_functions;
use super::rebind::Rebinder;
use super::{Pass, each_function, function_name};
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Call, Expr, Form};
use crate::ir::{Attr, DType, Definition, Module, Naming, Origin, PrimExpr, Shape, Type, Var};
use crate::ops::{self, Site};
use crate::tensor::{self, Scalar, Tensor};
use crate::validate::gate::Results;
use crate::validate::{Code, Refusal};

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "DecomposeOpsForInference",
    doc: "Spells out `batch_norm` with its moving statistics, and `tensor_to_shape`.",
    transform,
    results: Results::Kept,
    offer,
};

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let [only] = call.bind(["func_name"]).map_err(Refusal::misuse)?;
    let only = function_name(module, only)?;
    let overwrites = Overwrites::new(module);
    each_function(module, |function| {
        if only.is_some_and(|only| only != function.name) {
            return Ok(None);
        }
        if let Some(origin) =
            bindings::find(&function.body, &mut |binding, _| trains(binding).then_some(binding.origin))
        {
            let message = "this `batch_norm` trains, which is the default, so its moving statistics would give other \
                           results; write `training=False` if it is for inference";
            return Err(Refusal::new(Code::ChangesResults, origin, message));
        }
        // The new result holds the moving statistics themselves, where the old one held copies.
        let overwritten = LazyCell::new(|| overwrites.of(function));
        let is_shared = |binding: &Binding| {
            let call = as_batch_norm(binding);
            let statistics =
                |call: &Call| call.args.iter().skip(3).filter_map(Expr::as_var).any(|var| overwritten.contains(var));
            call.is_some_and(|call| overwritten.contains(&binding.var) || statistics(call))
        };
        if let Some(origin) =
            bindings::find(&function.body, &mut |binding, _| is_shared(binding).then_some(binding.origin))
        {
            let message =
                "the result of this `batch_norm` would share its moving statistics, which are overwritten in place";
            return Err(Refusal::new(Code::ChangesResults, origin, message));
        }
        // A shape's sizes get names, which the types after it then have.
        let mut rebinder = Rebinder::default();
        let changed = expand(function, |binding| {
            let bindings = decomposed(binding)?;
            if let Some(shape @ Expr::Shape(_)) = bindings.last().map(|last| &last.value) {
                rebinder.rename(&binding.var, binding.var.retyped(shape.ty()));
            }
            Some(bindings)
        });
        changed.map(|changed| Ok(rebinder.run(&changed)?.unwrap_or(changed))).transpose()
    })
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };

    let effect = bindings::find(&function.body, &mut |binding, _| {
        Some(match decomposed(binding).and(binding.value.as_call()?.op_name())? {
            "nn.batch_norm" => "spell out batch_norm with its moving statistics".into(),
            other => format!("spell out {other}"),
        })
    });

    effect.filter(|_| !relax_functions(module).any(|function| bindings::any(&function.body, trains)))
}

fn as_batch_norm(binding: &Binding) -> Option<&Call> {
    binding.value.as_call().filter(|call| call.op_name() == Some("nn.batch_norm"))
}

fn trains(binding: &Binding) -> bool {
    let call = as_batch_norm(binding);
    call.is_some_and(|call| Site(call).flag("training").unwrap_or(true))
}

fn decomposed(binding: &Binding) -> Option<Vec<Binding>> {
    let (call, mut bindings) = (binding.value.as_call().filter(|_| binding.form != Form::MatchCast)?, Vec::new());
    let value = match call.op_name()? {
        "nn.batch_norm" => batch_norm(call, &mut bindings),
        "tensor_to_shape" => tensor_to_shape(call, &mut bindings),
        _ => None,
    }?;
    bindings.push(Binding { value, ..binding.clone() });
    Some(bindings)
}

fn batch_norm(call: &Call, bindings: &mut Vec<Binding>) -> Option<Expr> {
    let (site, [data, gamma, beta, mean, variance]) = (Site(call), &call.args[..]) else { return None };
    let tensor = site.tensor(0).ok()?;
    let (rank, dtype) = (tensor.rank()?, tensor.dtype.filter(|dtype| tensor::is_supported(*dtype))?);
    let channel = site.axis(site.int("axis").ok()?, rank).ok()?;
    let others = [("axis", Attr::ints((0..rank).filter(|axis| *axis != channel).map(|axis| axis as i64)))];
    let mut op = |name: &str, args: &[&Expr]| {
        let attrs = if name == "expand_dims" { &others[..] } else { &[] };
        Some(emit(bindings, "", ops::build(name, args.iter().copied().cloned().collect(), attrs, Origin::none()).ok()?))
    };
    let epsilon =
        Expr::Const(Tensor::new(dtype, Vec::new(), [Scalar::Float(site.float("epsilon").ok()?)]).to_constant().into());
    let centre = op("expand_dims", &[mean])?;
    let centred = op("subtract", &[data, &centre])?;
    let spread = op("expand_dims", &[variance])?;
    let spread = op("add", &[&spread, &epsilon])?;
    let spread = op("sqrt", &[&spread])?;
    let mut out = op("divide", &[&centred, &spread])?;
    for (flag, name, weights) in [("scale", "multiply", gamma), ("center", "add", beta)] {
        if site.flag(flag).ok()? {
            let weights = op("expand_dims", &[weights])?;
            out = op(name, &[&out, &weights])?;
        }
    }
    Some(Expr::tuple([out, mean.clone(), variance.clone()]))
}

fn tensor_to_shape(call: &Call, bindings: &mut Vec<Binding>) -> Option<Expr> {
    let rank = call.ty.as_shape()?.rank()?;
    let args = vec![Expr::Extern("vm.builtin.tensor_to_shape".into()), call.args.first()?.clone()];
    let packed = emit(
        bindings,
        "",
        Call { ty_args: vec![call.ty.clone()], ..Call::op("call_pure_packed", args, call.ty.clone()) },
    );
    let sizes: crate::ir::Dims = (0..rank).map(|_| PrimExpr::Var(Var::generated("size", DType::INT64))).collect();
    let var = Var::new("", Type::Shape(Shape::Dims(sizes.clone()).into()), Naming::Generated);
    bindings.push(Binding { form: Form::MatchCast, ..plain(var, packed) });
    Some(Expr::Shape(sizes))
}
