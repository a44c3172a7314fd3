//! How types relate: fitting an argument to a parameter, joining branches, and forgetting sizes out of scope.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{TypeError, Typed};
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::relax::{Expr, Function};
use crate::ir::substitute::Substitution;
use crate::ir::walk::{each, uses_var};
use crate::ir::{DType, FuncType, PrimExpr, Shape, TensorType, Type, Var, Why, equal};
use crate::text::counted;

/// How well a value's type fits the type wanted of it, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// No value has both types.
    Never,
    /// The value's kind, dtype or rank is too vague.
    Vague,
    /// Its sizes may or may not agree.
    Unproved,
    /// The analyzer does not know one of the types.
    Unknown,
    Always,
}

pub fn fit(wanted: &Type, actual: &Type) -> Fit {
    Fitter::default().fit(wanted, actual)
}

/// The rule that a value of the wrong type breaks.
pub fn mismatch_rule(wanted: &Type, actual: &Type) -> Rule {
    match (wanted, actual) {
        (Type::Tensor(wanted), Type::Tensor(actual)) if wanted.dtype.is_some() && wanted.dtype != actual.dtype => {
            Rule::DtypeMismatch
        }
        (Type::Prim(_), Type::Prim(_)) => Rule::DtypeMismatch,
        (Type::Tensor(_), Type::Tensor(_)) | (Type::Shape(_), Type::Shape(_)) => Rule::ShapeMismatch,
        _ => Rule::TypeMismatch,
    }
}

#[derive(Default)]
struct Fitter {
    /// While matching a call: the values that the callee's sizes take.
    sizes: Option<FxHashMap<Var, PrimExpr>>,
}

/// Fits a property that is either known or dynamic.
fn fit_known<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> Fit {
    match (wanted, actual) {
        (Some(_), None) => Fit::Vague,
        (Some(wanted), Some(actual)) if wanted != actual => Fit::Never,
        _ => Fit::Always,
    }
}

impl Fitter {
    fn fit(&mut self, wanted: &Type, actual: &Type) -> Fit {
        match (wanted, actual) {
            (Type::Any, _) => Fit::Always,
            (Type::Unknown(_) | Type::Opaque(_), _) | (_, Type::Unknown(_) | Type::Opaque(_)) => Fit::Unknown,
            (_, Type::Prim(DType::UNKNOWN)) => Fit::Unknown,
            (_, Type::Any) => Fit::Vague,
            (Type::Prim(wanted), Type::Prim(actual)) if wanted.may_equal(*actual) => Fit::Always,
            (Type::Pointer(_), _) | (_, Type::Pointer(_)) => Fit::Unknown,
            (Type::Tensor(wanted), Type::Tensor(actual)) => {
                // One device has several spellings, so a difference in them proves nothing.
                let device = fit_known(wanted.vdevice.as_ref(), actual.vdevice.as_ref());
                let device = if device == Fit::Never { Fit::Unknown } else { device };
                fit_known(wanted.dtype, actual.dtype).min(device).min(self.fit_shape(&wanted.shape, &actual.shape))
            }
            (Type::Shape(wanted), Type::Shape(actual)) => self.fit_shape(wanted, actual),
            (Type::Tuple(wanted), Type::Tuple(actual)) => self.fit_all(wanted, actual),
            (Type::Func(one), Type::Func(other)) => match (&one.params, &other.params) {
                _ if one.pure == Some(true) && other.pure == Some(false) => Fit::Never,
                _ if equal::same(wanted, actual) => Fit::Always,
                (None, _) => self.fit(&one.ret, &other.ret),
                (Some(_), None) => Fit::Unproved,
                (Some(wanted), Some(actual)) => {
                    Fitter::default().fit_all(actual, wanted).min(self.fit(&one.ret, &other.ret))
                }
            },
            _ => Fit::Never,
        }
    }

    fn fit_all(&mut self, wanted: &[Type], actual: &[Type]) -> Fit {
        let lengths = fit_known(Some(wanted.len()), Some(actual.len()));
        wanted.iter().zip(actual).fold(lengths, |worst, (wanted, actual)| worst.min(self.fit(wanted, actual)))
    }

    fn fit_shape(&mut self, wanted: &Shape, actual: &Shape) -> Fit {
        let ranks = fit_known(wanted.rank(), actual.rank());
        match (wanted, actual) {
            (Shape::Unranked | Shape::Rank(_), _) => ranks,
            (Shape::Of(wanted), Shape::Of(actual)) if wanted == actual => Fit::Always,
            (Shape::Dims(wanted), Shape::Dims(actual)) => wanted
                .iter()
                .zip(actual.iter())
                .fold(ranks, |worst, (wanted, actual)| worst.min(self.fit_size(wanted, actual))),
            _ => ranks.min(Fit::Unproved),
        }
    }

    fn fit_size<'a>(&'a mut self, mut wanted: &'a PrimExpr, actual: &PrimExpr) -> Fit {
        let is_number = wanted.as_int().is_some();
        if let (Some(sizes), Some(var)) = (&mut self.sizes, wanted.as_var()) {
            wanted = sizes.entry(var.clone()).or_insert_with(|| actual.clone());
        }
        match arith::equal(wanted, actual) {
            Some(true) => Fit::Always,
            _ if is_number && actual.as_int().is_some() => Fit::Never,
            _ if wanted.has_unknown_part() || actual.has_unknown_part() => Fit::Unknown,
            _ => Fit::Unproved,
        }
    }
}

/// The type of a call to a function of type `callee`. An error blames an argument by its position.
pub fn call_result(callee: &FuncType, args: &[Expr]) -> Typed<Type> {
    let Some(params) = &callee.params else {
        return Ok(callee.ret.clone());
    };
    if params.len() != args.len() {
        let text = format!(
            "the function takes {}, but is given {}",
            counted(params.len(), "argument", "arguments"),
            args.len()
        );
        return Err(TypeError::new(Rule::BadArguments, text));
    }
    instantiate(params, &args.iter().map(Expr::ty).collect::<Vec<_>>(), &callee.ret)
}

/// `result` in terms of the arguments' sizes, if the arguments fit the parameters.
pub fn instantiate(params: &[Type], args: &[Type], result: &Type) -> Typed<Type> {
    let mut fitter = Fitter { sizes: Some(FxHashMap::default()) };
    let mut unknown = None;
    for (index, (wanted, actual)) in params.iter().zip(args).enumerate() {
        if fitter.fit(wanted, actual) <= Fit::Vague {
            let text = format!("argument {} must be {{}}, but is {{}}", index + 1);
            return Err(TypeError::new(mismatch_rule(wanted, actual), text)
                .ty(wanted.clone())
                .ty(actual.clone())
                .at(index));
        }
        unknown = unknown.or(actual.unknown()).or(wanted.unknown());
    }
    let sizes = fitter.sizes.unwrap_or_default();
    if let Some(why) = unknown.filter(|_| uses_var(result, |var| !sizes.contains_key(var))) {
        return Ok(Type::Unknown(why));
    }
    let erased = erase(result, &|var| sizes.contains_key(var));
    Ok(if sizes.is_empty() { erased } else { tidy(&Substitution::of(sizes).apply(&erased)) })
}

fn tidy(ty: &Type) -> Type {
    map_shapes(ty, &|shape| {
        Some(Shape::Dims(each(shape.dims()?, |dim| dim.kind().map(|_| arith::simplify(dim)))?.into()))
    })
}

fn map_shapes(ty: &Type, change: &impl Fn(&Shape) -> Option<Shape>) -> Type {
    let changed = match ty {
        Type::Tensor(tensor) => change(&tensor.shape).map(|shape| tensor.with_shape(shape).into()),
        Type::Shape(shape) => change(shape).map(|shape| Type::Shape(Arc::new(shape))),
        Type::Tuple(fields) => Some(Type::Tuple(fields.iter().map(|field| map_shapes(field, change)).collect())),
        _ => None,
    };
    changed.unwrap_or_else(|| ty.clone())
}

/// Keeps only the rank of shapes that mention a variable which is not in scope.
pub fn erase(ty: &Type, in_scope: &impl Fn(&Var) -> bool) -> Type {
    map_shapes(ty, &|shape| uses_var(shape, |var| !in_scope(var)).then(|| Shape::ranked(shape.rank())))
}

/// Calls `found` on each size that a value of this type defines, as a parameter or through `match_cast`.
pub fn defined_sizes(ty: &Type, found: &mut impl FnMut(&Var)) {
    let dims = match ty {
        Type::Tensor(tensor) => tensor.dims(),
        Type::Shape(shape) => shape.dims(),
        Type::Tuple(fields) => return fields.iter().for_each(|field| defined_sizes(field, found)),
        _ => None,
    };
    dims.iter().flat_map(|dims| dims.iter()).filter_map(PrimExpr::as_var).for_each(found);
}

/// The sizes that `pattern` defines, each with its value in a type that spells that out.
pub fn matched_sizes(pattern: &Type, actual: &Type) -> Vec<(Var, PrimExpr)> {
    let (wanted, actual) = match (pattern, actual) {
        (Type::Tensor(wanted), Type::Tensor(actual)) => (&wanted.shape, &actual.shape),
        (Type::Shape(wanted), Type::Shape(actual)) => (&**wanted, &**actual),
        (Type::Tuple(wanted), Type::Tuple(actual)) => {
            return wanted
                .iter()
                .zip(actual.iter())
                .flat_map(|(wanted, actual)| matched_sizes(wanted, actual))
                .collect();
        }
        _ => return Vec::new(),
    };
    let pairs = wanted
        .dims()
        .zip(actual.known_dims())
        .into_iter()
        .flat_map(|(wanted, actual)| wanted.iter().zip(actual.iter()));
    pairs.filter_map(|(wanted, actual)| Some((wanted.as_var()?.clone(), actual.clone()))).collect()
}

/// What a function returns, given its parameters, body and annotation.
pub fn return_type(function: &Function) -> Type {
    let actual = function.body.result.value.ty();
    match &function.annotated_ret {
        Some(annotated) if fit(annotated, &actual) < Fit::Always || actual.unknown().is_some() => annotated.clone(),
        _ => erase(&actual, &|var| {
            let mut is_defined = false;
            for param in &function.params {
                defined_sizes(&param.ty, &mut |size| is_defined |= size == var);
            }
            is_defined
        }),
    }
}

/// The most exact type that covers both.
pub fn join(left: &Type, right: &Type) -> Type {
    if let Some(why) = left.unknown().or(right.unknown()) {
        return Type::Unknown(why);
    }
    let joined = match (left, right) {
        _ if equal::same(left, right) => Some(left.clone()),
        (Type::Tensor(left), Type::Tensor(right)) => join_shapes(&left.shape, &right.shape).map(|shape| {
            let dtype = left.dtype.filter(|_| left.dtype == right.dtype);
            TensorType { shape, dtype, vdevice: left.vdevice.clone().filter(|_| left.vdevice == right.vdevice) }.into()
        }),
        (Type::Shape(left), Type::Shape(right)) => join_shapes(left, right).map(|shape| Type::Shape(Arc::new(shape))),
        (Type::Tuple(left), Type::Tuple(right)) if left.len() == right.len() => {
            Some(Type::Tuple(left.iter().zip(right.iter()).map(|(left, right)| join(left, right)).collect()))
        }
        (Type::Func(left), Type::Func(right)) => {
            let params = left.params.clone().filter(|_| equal::same(&left.params, &right.params));
            let pure = left.pure.zip(right.pure).map(|(left, right)| left && right);
            Some(FuncType { params, ret: join(&left.ret, &right.ret), pure }.into())
        }
        _ => Some(Type::Any),
    };
    joined.unwrap_or(Type::Unknown(Why::Host))
}

/// `None` if Python values decide.
fn join_shapes(left: &Shape, right: &Shape) -> Option<Shape> {
    match Fitter::default().fit_shape(left, right) {
        Fit::Unknown => None,
        Fit::Always if left.rank() == right.rank() => Some(left.clone()),
        _ => Some(Shape::ranked(left.rank().filter(|_| left.rank() == right.rank()))),
    }
}
