//! The `math` module.

use super::numbers::{as_float, as_integer, integer, whole_float};
use crate::frontend::value::Value;

/// Those of Python 3.13.
const MEMBERS: &str = "acos acosh asin asinh atan atan2 atanh cbrt ceil comb copysign cos cosh degrees dist e erf erfc \
    exp exp2 expm1 fabs factorial floor fma fmod frexp fsum gamma gcd hypot inf isclose isfinite isinf isnan isqrt lcm \
    ldexp lgamma log log10 log1p log2 modf nan nextafter perm pi pow prod radians remainder sin sinh sqrt sumprod tan \
    tanh tau trunc ulp";

pub fn math_members() -> impl Iterator<Item = &'static str> + Clone {
    MEMBERS.split(' ')
}

/// What `math.name` is, if it is a constant.
pub fn math_constant(path: &str) -> Option<Value> {
    Some(Value::Float(match path {
        "math.e" => std::f64::consts::E,
        "math.pi" => std::f64::consts::PI,
        "math.tau" => std::f64::consts::TAU,
        "math.inf" => f64::INFINITY,
        "math.nan" => f64::NAN,
        _ => return None,
    }))
}

fn gcd(left: i128, right: i128) -> i128 {
    if right == 0 { left } else { gcd(right, left % right) }
}

pub fn call(name: &str, values: &[Value]) -> Option<Value> {
    let integers = || values.iter().map(|value| as_integer(value)?.checked_abs()).collect::<Option<Vec<i128>>>();
    let natural = |value: &Value| as_integer(value).filter(|number| *number >= 0);
    match (name, values) {
        ("ceil" | "floor" | "trunc", [only]) if let Some(number) = as_integer(only) => Some(integer(number)),
        ("ceil", [only]) => whole_float(as_float(only)?.ceil()).map(integer),
        ("floor", [only]) => whole_float(as_float(only)?.floor()).map(integer),
        ("trunc", [only]) => whole_float(as_float(only)?.trunc()).map(integer),
        ("isnan", [only]) => Some(Value::Bool(as_float(only)?.is_nan())),
        ("isinf", [only]) => Some(Value::Bool(as_float(only)?.is_infinite())),
        ("isfinite", [only]) => Some(Value::Bool(as_float(only)?.is_finite())),
        ("isqrt", [only]) => Some(integer(natural(only)?.isqrt())),
        ("factorial", [only]) => (1..=natural(only)?).try_fold(1, i128::checked_mul).map(integer),
        ("gcd", _) => Some(integer(integers()?.into_iter().fold(0, gcd))),
        ("lcm", _) => {
            let lcm = |all: i128, next: i128| (all / gcd(all, next).max(1)).checked_mul(next);
            integers()?.into_iter().try_fold(1, lcm).map(integer)
        }
        _ => {
            let numbers: Vec<f64> = values.iter().map(as_float).collect::<Option<_>>()?;
            on_floats(name, &numbers).filter(|result| result.is_finite()).map(Value::Float)
        }
    }
}

fn on_floats(name: &str, numbers: &[f64]) -> Option<f64> {
    Some(match (name, numbers) {
        ("log", [number]) => number.ln(),
        ("log", [number, base]) if *base > 0.0 => number.ln() / base.ln(),
        ("log2", [number]) => number.log2(),
        ("log10", [number]) => number.log10(),
        ("log1p", [number]) => number.ln_1p(),
        ("exp", [number]) => number.exp(),
        ("exp2", [number]) => number.exp2(),
        ("sqrt", [number]) => number.sqrt(),
        ("fabs", [number]) => number.abs(),
        ("sin", [number]) => number.sin(),
        ("cos", [number]) => number.cos(),
        ("tan", [number]) => number.tan(),
        ("asin", [number]) => number.asin(),
        ("acos", [number]) => number.acos(),
        ("atan", [number]) => number.atan(),
        ("sinh", [number]) => number.sinh(),
        ("cosh", [number]) => number.cosh(),
        ("tanh", [number]) => number.tanh(),
        ("erf", [number]) => libm::erf(*number),
        ("pow", [base, exponent]) => base.powf(*exponent),
        ("atan2", [y, x]) => y.atan2(*x),
        ("copysign", [number, sign]) => number.copysign(*sign),
        ("fmod", [number, divisor]) => number % divisor,
        _ => return None,
    })
}
