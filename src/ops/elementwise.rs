//! Operators that work element by element, broadcasting their operands.

use std::sync::Arc;

use super::checks::shared_device;
use super::element::{math, widened};
use super::record::{DTYPE, Op, dtype, operand, scalar};
use super::{Kernel, Precision, Site, Typed, intrinsics, relayout};
use crate::ir::{BinOp, DType, PrimExpr, Shape, TensorType, Type, equal};

/// One operand; `$x` is its element.
macro_rules! unary {
    ($name:literal, $doc:literal, $infer:expr, |$x:ident| $element:expr) => {
        Op::new($name, $doc, const { &[operand("x")] }, $infer).pointwise().computed(|kernel| {
            kernel.elementwise(|operands| {
                let $x = operands[0].clone();
                $element.into()
            })
        })
    };
}

/// A float function that is computed by the intrinsic of the same name.
macro_rules! math {
    ($name:literal, $doc:literal) => {
        unary!($name, $doc, same_float_type, |x| intrinsics::call($name, [x]))
    };
}

macro_rules! binary {
    ($name:literal, $doc:literal, $infer:expr, |$x:ident, $y:ident| $element:expr) => {
        Op::new($name, $doc, const { &[operand("x1"), operand("x2")] }, $infer)
            .in_any_precision()
            .in_any_layout(relayout::broadcast)
            .computed(|kernel| {
                kernel.elementwise(|operands| {
                    let ($x, $y) = (operands[0].clone(), operands[1].clone());
                    $element.into()
                })
            })
    };
    ($name:literal, $doc:literal, $op:ident) => {
        binary!($name, $doc, if BinOp::$op.is_comparison() { comparison } else { arithmetic }, |x, y| PrimExpr::binary(
            BinOp::$op,
            x,
            y
        ))
    };
}

pub const OPS: &[Op] = &[
    unary!("abs", "The absolute value.", same_type, |x| intrinsics::abs(x)),
    unary!("negative", "The negated value.", same_type, |x| number(-1, &x) * x),
    unary!("square", "The value times itself.", same_type, |x| x.clone() * x),
    unary!("sign", "-1, 0 or 1, by the sign.", same_type, |x| sign(x)),
    unary!("ceil", "Rounds up.", same_type, |x| rounded("ceil", x)),
    unary!("floor", "Rounds down.", same_type, |x| rounded("floor", x)),
    unary!("round", "Rounds to the nearest integer, ties to even.", same_type, |x| rounded("nearbyint", x)),
    unary!("trunc", "Rounds towards zero.", same_type, |x| rounded("trunc", x)),
    unary!("logical_not", "Negates a truth value.", same_type, |x| !truth(x)),
    unary!("bitwise_not", "Flips every bit.", same_type, |x| intrinsics::call("bitwise_not", [x])),
    unary!("isnan", "Whether the value is not a number.", test, |x| is_nan(x)),
    unary!("isinf", "Whether the value is infinite.", test, |x| against_infinity(BinOp::Eq, x)),
    unary!("isfinite", "Whether the value is a finite number.", test, |x| against_infinity(BinOp::Lt, x)),
    math!("acos", "The arc cosine."),
    math!("acosh", "The inverse hyperbolic cosine."),
    math!("asin", "The arc sine."),
    math!("asinh", "The inverse hyperbolic sine."),
    math!("atan", "The arc tangent."),
    math!("atanh", "The inverse hyperbolic tangent."),
    math!("cos", "The cosine."),
    math!("cosh", "The hyperbolic cosine."),
    math!("erf", "The error function."),
    math!("exp", "e to the power of the value."),
    math!("log", "The natural logarithm."),
    math!("rsqrt", "One over the square root."),
    math!("sigmoid", "The logistic function, 1 / (1 + exp(-x))."),
    math!("sin", "The sine."),
    math!("sinh", "The hyperbolic sine."),
    math!("sqrt", "The square root."),
    math!("tan", "The tangent."),
    math!("tanh", "The hyperbolic tangent."),
    binary!("add", "The sum.", Add),
    binary!("subtract", "The difference.", Sub),
    binary!("multiply", "The product.", Mul),
    binary!("divide", "The quotient; for integers, rounded towards zero.", Div),
    binary!("floor_divide", "The quotient, rounded down.", arithmetic, |x, y| floor_quotient(x, y)),
    binary!("mod", "The remainder, with the sign of the dividend.", Mod),
    binary!("floor_mod", "The remainder, with the sign of the divisor.", arithmetic, |x, y| floor_remainder(x, y)),
    binary!("minimum", "The smaller value.", Min),
    binary!("maximum", "The larger value.", Max),
    binary!("equal", "Whether x1 == x2.", Eq),
    binary!("not_equal", "Whether x1 != x2.", Ne),
    binary!("less", "Whether x1 < x2.", Lt),
    binary!("less_equal", "Whether x1 <= x2.", Le),
    binary!("greater", "Whether x1 > x2.", Gt),
    binary!("greater_equal", "Whether x1 >= x2.", Ge),
    binary!("power", "x1 to the power of x2.", arithmetic, |x, y| intrinsics::call("pow", [x, y])),
    binary!("atan2", "The angle of the point (x2, x1).", arithmetic, |x, y| intrinsics::call("atan2", [x, y])),
    binary!("logical_and", "Whether both are true.", arithmetic, |x, y| truth(x).and(truth(y))),
    binary!("logical_or", "Whether either is true.", arithmetic, |x, y| PrimExpr::binary(
        BinOp::Or,
        truth(x),
        truth(y)
    )),
    binary!("logical_xor", "Whether exactly one is true.", arithmetic, |x, y| exactly_one(truth(x), truth(y))),
    binary!("bitwise_and", "The bits set in both.", arithmetic, |x, y| intrinsics::call("bitwise_and", [x, y])),
    binary!("bitwise_or", "The bits set in either.", arithmetic, |x, y| intrinsics::call("bitwise_or", [x, y])),
    binary!("bitwise_xor", "The bits set in exactly one.", arithmetic, |x, y| intrinsics::call("bitwise_xor", [x, y])),
    binary!("left_shift", "x1 shifted left by x2 bits.", arithmetic, |x, y| intrinsics::call("shift_left", [x, y])),
    binary!("right_shift", "x1 shifted right by x2 bits.", arithmetic, |x, y| intrinsics::call("shift_right", [x, y])),
    Op::new("astype", "Converts to another dtype.", const { &[operand("x"), DTYPE] }, astype)
        .pointwise()
        .computed(copy),
    Op::new(
        "wrap_param",
        "Marks a parameter whose dtype is converted when the model is built.",
        const { &[operand("data"), dtype("dtype", "float32")] },
        astype,
    )
    .precision(Precision::Dropped)
    .computed(copy),
    Op::new("log_add_exp", "log(exp(x1) + exp(x2)).", const { &[operand("x1"), operand("x2")] }, arithmetic)
        .in_any_precision()
        .in_any_layout(relayout::broadcast)
        .computed(|kernel| {
            kernel.elementwise(|x| {
                let exp = |x: &PrimExpr| intrinsics::call("exp", [x.clone()]);
                intrinsics::call("log", [exp(&x[0])? + exp(&x[1])?])
            })
        }),
    Op::new("clip", "Limits values to a range.", const { &[operand("x"), scalar("min"), scalar("max")] }, |site| {
        site.scalar(1)?;
        site.scalar(2)?;
        site.ty(0)
    })
    .computed(|kernel| {
        kernel.elementwise(|x| {
            let limit = |index: usize| x[index].clone().cast(x[0].dtype());
            Some(x[0].clone().min(limit(2)).max(limit(1)))
        })
    }),
    Op::new(
        "ewise_fma",
        "x1 * x2 + x3, without broadcasting.",
        const { &[operand("x1"), operand("x2"), operand("x3")] },
        fma,
    )
    .in_any_precision()
    .in_any_layout(relayout::ternary)
    .computed(|kernel| kernel.elementwise(|x| Some(x[0].clone() * &x[1] + &x[2]))),
    Op::new(
        "where",
        "x1 where the condition holds, else x2.",
        const { &[operand("condition"), operand("x1"), operand("x2")] },
        select,
    )
    .computed(|kernel| kernel.elementwise(|x| Some(PrimExpr::select(x[0].clone(), x[1].clone(), x[2].clone())))),
];

pub fn same_type(site: Site) -> Typed<Type> {
    site.tensor(0).map(Type::Tensor)
}

pub fn same_float_type(site: Site) -> Typed<Type> {
    site.float_tensor(0).map(Type::Tensor)
}

fn test(site: Site) -> Typed<Type> {
    Ok(TensorType::clone(&*site.tensor(0)?).with_dtype(Some(DType::BOOL)).into())
}

fn astype(site: Site) -> Typed<Type> {
    Ok(TensorType::clone(&*site.tensor(0)?).with_dtype(site.dtype("dtype")?).into())
}

fn arithmetic(site: Site) -> Typed<Type> {
    broadcasting(site, |left, right| site.operand_dtype(left, right))
}

fn comparison(site: Site) -> Typed<Type> {
    broadcasting(site, |_, _| Ok(Some(DType::BOOL)))
}

/// Either operand may also be a scalar.
fn broadcasting(site: Site, dtype: impl Fn(Option<DType>, Option<DType>) -> Typed<Option<DType>>) -> Typed<Type> {
    let types = [site.ty(0)?, site.ty(1)?];
    let side = |index: usize| match &types[index] {
        Type::Tensor(tensor) => Ok(tensor.clone()),
        Type::Prim(dtype) => {
            Ok(TensorType { shape: Shape::from_iter([PrimExpr::dim(1)]), dtype: Some(*dtype), vdevice: None }.into())
        }
        other => Err(site.expected(index, "a tensor or a scalar", other)),
    };
    let (left, right): (Arc<TensorType>, _) = (side(0)?, side(1)?);
    let dtype = dtype(left.dtype, right.dtype)?;
    if let ([Type::Prim(_), Type::Prim(_)], Some(dtype)) = (&types, dtype) {
        return Ok(Type::Prim(dtype));
    }
    let rank = Shape::ranked(left.rank().zip(right.rank()).map(|(left, right)| left.max(right)));
    let shape = match (left.shape.known_dims(), right.shape.known_dims()) {
        (Some(one), Some(other)) if Arc::ptr_eq(one, other) => Shape::Dims(one.clone()),
        (Some(left), Some(right)) => site.broadcast(left, right)?.map_or(rank, Shape::from_iter),
        _ if equal::same(&left.shape, &right.shape) => left.shape.clone(),
        _ => rank,
    };
    Ok(TensorType { shape, dtype, vdevice: site.common_device(&left, &right)? }.into())
}

/// The shape of operands that all have the same shape variable.
fn shared_shape(tensors: &[Arc<TensorType>; 3]) -> Option<Shape> {
    let [first, rest @ ..] = tensors;
    rest.iter().all(|other| equal::same(&first.shape, &other.shape)).then(|| first.shape.clone())
}

fn fma(site: Site) -> Typed<Type> {
    let tensors = [site.tensor(0)?, site.tensor(1)?, site.tensor(2)?];
    let rank = site.common_rank(&tensors)?;
    let is_typed = tensors.iter().all(|tensor| tensor.dtype.is_some());
    let dtype = if is_typed { site.shared_dtype(&tensors)? } else { None };
    let shape = match tensors.each_ref().map(|tensor| tensor.dims()) {
        [Some(first), Some(second), Some(third)] => {
            site.must_agree("the operands' sizes", first, second)?;
            site.must_agree("the operands' sizes", first, third)?;
            Shape::Dims(first.clone())
        }
        _ => shared_shape(&tensors).unwrap_or(Shape::ranked(rank)),
    };
    Ok(TensorType { shape, dtype, vdevice: shared_device(&tensors) }.into())
}

fn select(site: Site) -> Typed<Type> {
    let tensors = [site.tensor_of(0, "a boolean", DType::is_bool)?, site.tensor(1)?, site.tensor(2)?];
    let dtype = site.operand_dtype(tensors[1].dtype, tensors[2].dtype)?;
    let rank = Shape::ranked(tensors.iter().try_fold(0, |rank, tensor| Some(tensor.rank()?.max(rank))));
    let shape = match tensors.each_ref().map(|tensor| tensor.dims()) {
        [Some(condition), Some(left), Some(right)] => match site.broadcast(left, right)? {
            Some(values) => site.broadcast(condition, &values)?.map(Shape::from_iter),
            None => None,
        },
        _ => shared_shape(&tensors),
    };
    Ok(TensorType { shape: shape.unwrap_or(rank), dtype, vdevice: shared_device(&tensors) }.into())
}

fn copy(kernel: &mut Kernel) -> Typed<()> {
    kernel.elementwise(|operands| operands.first().cloned())
}

/// A number in the dtype of `like`.
pub fn number(value: i64, like: &PrimExpr) -> PrimExpr {
    PrimExpr::constant(value, like.dtype())
}

fn truth(x: PrimExpr) -> PrimExpr {
    x.cast(DType::BOOL)
}

/// TVM cannot compile `!=` on truth values.
fn exactly_one(x: PrimExpr, y: PrimExpr) -> PrimExpr {
    PrimExpr::binary(BinOp::Or, &x, &y).and(!x.and(y))
}

fn rounded(intrinsic: &str, x: PrimExpr) -> Option<PrimExpr> {
    if x.dtype().is_float() { intrinsics::call(intrinsic, [x]) } else { Some(x) }
}

fn floor_quotient(x: PrimExpr, y: PrimExpr) -> PrimExpr {
    if x.dtype().is_float() { math("floor", x / y) } else { x.floor_div(y) }
}

fn floor_remainder(x: PrimExpr, y: PrimExpr) -> PrimExpr {
    if x.dtype().is_float() { x.clone() - floor_quotient(x, y.clone()) * y } else { x.floor_mod(y) }
}

fn sign(x: PrimExpr) -> PrimExpr {
    let not_positive = PrimExpr::select(x.clone().less(number(0, &x)), number(-1, &x), number(0, &x));
    PrimExpr::select(number(0, &x).less(&x), number(1, &x), not_positive)
}

fn against_infinity(op: BinOp, x: PrimExpr) -> Option<PrimExpr> {
    let dtype = Some(x.dtype()).filter(|dtype| dtype.is_float())?;
    Some(PrimExpr::binary(op, intrinsics::abs(x), PrimExpr::Float(f64::INFINITY, dtype)))
}

fn is_nan(x: PrimExpr) -> PrimExpr {
    match x.dtype() {
        dtype if dtype.is_float() => PrimExpr::intrinsic("isnan", [x.cast(widened(dtype))], DType::BOOL),
        _ => PrimExpr::bool(false),
    }
}
