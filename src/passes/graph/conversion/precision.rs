//! Runs convolutions and matrix products on `float16` operands, and whatever follows them as far as that is safe.
//!
//! ```text
//!                                   a, b = R.astype(x, "float16"), R.astype(w, "float16")
//! y = R.matmul(x, w)        =>      y = R.astype(R.matmul(a, b, out_dtype="float32"), "float16")
//! z = R.nn.softmax(y)               z = R.nn.softmax(R.astype(y, "float32"))
//! ```

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::{Obstacle, Rewrite, convert_blocks, convert_leaves, is_sealed, map_operands};
use crate::graph::overwrites::Overwrites;
use crate::graph::{bindings, uses};
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::nested::NestedMsg;
use crate::ir::relax::{Binding, Block, Call, Expr, Form, Function};
use crate::ir::walk::uses_var;
use crate::ir::{Attr, DType, Definition, Module, Naming, Origin, TensorType, Type, Var};
use crate::ops::{self, Precision};
use crate::passes::graph::blocks::{block, joined, plain};
use crate::passes::graph::{Pass, each_function, rebind};
use crate::tensor::{Scalar, Tensor};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "ToMixedPrecision",
    doc: "Runs convolutions and matrix products on `float16` operands.",
    transform,
    // It changes results by rounding, so it is only run when asked for by name.
    results: Results::Approximated,
    offer: |_, _| None,
};

const HALF: DType = DType::FLOAT16;
const SINGLE: DType = DType::FLOAT32;
const LARGEST_HALF: f64 = 65504.0;

/// The dtype of each tensor in a value. Null leaves a tensor as it is.
type DTypes = NestedMsg<DType>;

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    let [accumulator, names] = call.bind(["out_dtype", "fp16_input_names"]).map_err(Refusal::misuse)?;
    let accumulator = match accumulator.map(text) {
        None | Some(Some("float32")) => SINGLE,
        Some(Some("float16")) => HALF,
        _ => return Err(Refusal::misuse("`out_dtype` is \"float32\" or \"float16\"")),
    };
    let names: Option<Vec<&str>> = names.map_or(&[][..], Datum::items).iter().map(text).collect();
    let names = names.ok_or_else(|| Refusal::misuse("`fp16_input_names` is a list of parameters' names"))?;
    let overwrites = Overwrites::new(module);
    each_function(module, |function| {
        let halved = halved_params(module, function, &names, &overwrites)?;
        let converted = convert_blocks(function, &overwrites, |block, rewrite| {
            rewrite.current.extend(halved.iter().cloned());
            Converter { needs: needs(block, function, rewrite), rewrite, accumulator }.block(block, function)
        })?;
        if halved.is_empty() {
            return Ok(converted);
        }
        with_params(converted.unwrap_or_else(|| function.clone()), &halved)
            .map(Some)
            .map_err(|why| why.at(function.origin))
    })
}

fn text(given: &Datum) -> Option<&str> {
    if let Datum::Attr(given) = given { given.as_str() } else { None }
}

/// The `float32` parameters of these names, each with its replacement.
fn halved_params(
    module: &Module,
    function: &Function,
    names: &[&str],
    overwrites: &Overwrites,
) -> Result<Vec<(Var, Var)>, Refusal> {
    let halve = |param: &Var| {
        let tensor =
            param.ty.as_tensor().filter(|tensor| tensor.dtype == Some(SINGLE) && names.contains(&&*param.name))?;
        Some((param.clone(), param.retyped(TensorType::clone(tensor).with_dtype(Some(HALF)).into())))
    };
    let halved: Vec<(Var, Var)> = function.params.iter().filter_map(halve).collect();
    let Some((first, _)) = halved.first() else { return Ok(halved) };
    let calls_it = |caller: &Definition| uses::callees(caller).contains(&function.name);
    let overwritten = overwrites.of(function);
    let (name, why): (&SmolStr, _) = match halved.iter().find(|(param, _)| overwritten.contains(param)) {
        Some((param, _)) => (&param.name, "it may be overwritten in place"),
        None if module.functions.iter().any(calls_it) => (&first.name, "the module calls its function"),
        None => return Ok(halved),
    };
    Err(Refusal::not_applicable(function.origin, format!("`{name}` cannot become float16, since {why}")))
}

/// Replaces parameters. One that is still used outside the dataflow blocks is converted back first.
fn with_params(mut function: Function, halved: &[(Var, Var)]) -> Result<Function, Obstacle> {
    let (mut restored, mut rebinder) = (Vec::new(), rebind::Rebinder::default());
    for (old, new) in halved {
        function.params.iter_mut().filter(|param| *param == old).for_each(|param| *param = new.clone());
        if uses_var(&function.body, |var| var == old) {
            let single = Var::new(old.name.clone(), old.ty.clone(), Naming::Generated);
            restored.push(plain(single.clone(), cast(&Expr::Var(new.clone()), &dtypes(&old.ty))?));
            rebinder.replace(old, Expr::Var(single));
        }
    }
    let body = rebinder.run(&function.body).map_err(|refusal| Obstacle(refusal.message))?;
    function.body = body.unwrap_or(function.body);
    function.body.blocks = joined([block(restored, false)].into_iter().chain(function.body.blocks));
    Ok(function)
}

fn dtypes(ty: &Type) -> DTypes {
    DTypes::from_type(ty, |leaf| leaf.as_tensor().and_then(|tensor| tensor.dtype).into())
}

fn all_in(dtype: DType, ty: &Type) -> DTypes {
    DTypes::from_type(ty, |leaf| leaf.as_tensor().map(|_| dtype).into())
}

fn is_convertible(dtype: &DType) -> bool {
    [HALF, SINGLE].contains(dtype)
}

fn cast(value: &Expr, wanted: &DTypes) -> Result<Expr, Obstacle> {
    convert_leaves(value, [&dtypes(&value.ty()), wanted], |leaf, [from, to]| {
        let (from, to) = from.zip(to).filter(|(from, to)| is_convertible(from) && is_convertible(to))?;
        (from != to).then(|| ops::build("astype", vec![leaf.clone()], &[("dtype", Attr::DType(*to))], Origin::none()))
    })
}

fn policy(call: &Call) -> Precision {
    let is_float = |arg: &Expr| matches!(dtypes(&arg.ty()).leaf(), Ok(dtype) if is_convertible(dtype));
    match call.op_name().and_then(ops::lookup).map_or(Precision::Kept, |op| op.precision) {
        // A product of integers or doubles has nothing to gain.
        Precision::Half if !call.args.iter().take(2).all(is_float) => Precision::Kept,
        policy => policy,
    }
}

/// The widest dtype in which the block needs each tensor.
fn needs(block: &Block, function: &Function, rewrite: &Rewrite) -> FxHashMap<Var, DTypes> {
    let mut needs: FxHashMap<Var, DTypes> = FxHashMap::default();
    let mut pinned: Vec<Var> = rewrite.pinned.iter().cloned().collect();
    bindings::each_operand(&function.body.result.value, |var| pinned.push(var.clone()));
    needs.extend(pinned.into_iter().map(|var| (var.clone(), all_in(SINGLE, &var.ty))));
    for binding in block.bindings.iter().rev() {
        let own = needs.get(&binding.var).cloned().unwrap_or_default();
        let mut require = |value: &Expr, wanted: &DTypes| {
            // Where a type is too vague to line up with its message, the tensor is converted at each use.
            _ = wanted.decompose(value, |leaf, wanted| {
                let Some(known) = leaf.as_var().map(|var| needs.entry(var.clone()).or_default()) else { return };
                *known = known.combine(wanted, |a, b| if a == b { *a } else { SINGLE }).unwrap_or_default();
            });
        };
        match (&binding.value, binding.form == Form::MatchCast) {
            (Expr::Call(call), _) => {
                let dtype = if rewrite.open_call(binding).map(policy) == Some(Precision::Half) { HALF } else { SINGLE };
                call.args.iter().for_each(|arg| require(arg, &all_in(dtype, &arg.ty())));
            }
            (Expr::Tuple(_), false) => require(&binding.value, &own),
            (Expr::Field(tuple, index), false) if let Type::Tuple(fields) = tuple.ty() => {
                require(
                    tuple,
                    &(0..fields.len()).map(|at| if at == *index { own.clone() } else { DTypes::Null }).collect(),
                );
            }
            (value, _) => require(value, &all_in(SINGLE, &value.ty())),
        }
    }
    needs
}

/// Whether an operand is `float16` already, or loses nothing but digits by becoming so.
fn suits_half(operand: &Expr) -> bool {
    let is_small = |element| match element {
        Scalar::Float(value) => value.is_nan() || value.abs() <= LARGEST_HALF,
        other => other.as_int().unsigned_abs() as f64 <= LARGEST_HALF,
    };
    match (operand, operand.ty()) {
        (Expr::Tuple(fields), _) => fields.iter().all(suits_half),
        (_, Type::Tensor(tensor)) if tensor.dtype == Some(HALF) => true,
        (Expr::Const(constant), _) => {
            Tensor::from_constant(constant).is_some_and(|tensor| tensor.elements().all(is_small))
        }
        (_, ty) => all_in(HALF, &ty).leaves().next().is_none(),
    }
}

struct Converter<'a, 'b> {
    rewrite: &'a mut Rewrite<'b>,
    needs: FxHashMap<Var, DTypes>,
    /// The dtype in which products are summed.
    accumulator: DType,
}

impl Converter<'_, '_> {
    fn block(&mut self, block: &Block, function: &Function) -> Result<(), Refusal> {
        function.params.iter().try_for_each(|param| self.halve_early(param)).map_err(|why| why.at(function.origin))?;
        block.bindings.iter().try_for_each(|binding| {
            self.binding(binding).and_then(|()| self.halve_early(&binding.var)).map_err(|why| why.at(binding.origin))
        })
    }

    /// Converts once what is only ever needed as `float16`.
    fn halve_early(&mut self, var: &Var) -> Result<(), Obstacle> {
        let Some(needed) = self.needs.get(var) else { return Ok(()) };
        let present = self.rewrite.present(&Expr::Var(var.clone()));
        let halved = cast(&present, &needed.map(|dtype| (*dtype == HALF).then_some(HALF).into()))?;
        if halved.as_var().is_none() {
            let (value, new) = (self.rewrite.flattened(&halved), Var::new("", halved.ty(), Naming::Generated));
            self.rewrite.bindings.push(plain(new.clone(), value));
            self.rewrite.current.insert(var.clone(), new);
        }
        Ok(())
    }

    fn binding(&mut self, binding: &Binding) -> Result<(), Obstacle> {
        let converted = match (&binding.value, self.rewrite.open_call(binding)) {
            _ if is_sealed(binding) => {
                self.rewrite.bindings.push(binding.clone());
                return Ok(());
            }
            (_, Some(call)) => self.call(call, !self.rewrite.pinned.contains(&binding.var))?,
            (Expr::Tuple(_) | Expr::Field(..), _) if binding.form != Form::MatchCast => {
                Some(self.rewrite.present(&binding.value))
            }
            _ => None,
        };
        let (value, retyped) = match converted {
            None => (map_operands(&binding.value, |old| cast(&self.rewrite.present(old), &dtypes(&old.ty())))?, None),
            Some(value) if dtypes(&value.ty()) == dtypes(&binding.value.ty()) => (value, None),
            Some(value) if self.rewrite.pinned.contains(&binding.var) => {
                let value = if matches!(value.ty(), Type::Tuple(_)) { self.rewrite.leaf(&value) } else { value };
                (cast(&value, &dtypes(&binding.value.ty()))?, None)
            }
            Some(value) => (value.clone(), Some(value.ty())),
        };
        self.rewrite.bind(binding, &value, retyped);
        Ok(())
    }

    /// `None` if the call must have its operands as they were.
    fn call(&mut self, old: &Call, is_internal: bool) -> Result<Option<Expr>, Obstacle> {
        let mut call = Call { args: old.args.iter().map(|arg| self.rewrite.present(arg)).collect(), ..old.clone() };
        let policy = policy(old);
        let dtype = match policy {
            Precision::Kept => return Ok(None),
            Precision::Dropped => {
                return Ok(call
                    .args
                    .pop()
                    .filter(|data| dtypes(&data.ty()).leaves().chain(dtypes(&old.ty).leaves()).all(is_convertible)));
            }
            Precision::Follows if !call.args.iter().all(suits_half) => SINGLE,
            Precision::Follows | Precision::Half => HALF,
        };
        if policy == Precision::Half && call.attrs.get("out_dtype").is_some() {
            call.attrs.set("out_dtype", Attr::DType(self.accumulator));
        }
        call.args = call.args.iter().map(|arg| cast(arg, &all_in(dtype, &arg.ty()))).collect::<Result<_, _>>()?;
        let Ok(ty) = rebind::infer(&call) else { return Ok(None) };
        // Only a change between the two float types can be undone for a later user.
        let (before, after) = (dtypes(&old.ty), dtypes(&ty));
        if !before.eq_by(&after, |old, new| old == new || is_convertible(old) && is_convertible(new)) {
            return Ok(None);
        }
        let value = Expr::from(Call { ty, ..call });
        Ok(Some(if policy == Precision::Half && is_internal { cast(&value, &DTypes::Leaf(HALF))? } else { value }))
    }
}
