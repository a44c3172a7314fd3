//! Scalar operators, with the type promotion and constant folding that TVM applies as it builds them.

use serde::{Deserialize, Serialize};

use super::{Class, DType, PrimExpr, PrimKind};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BinOp {
    Add,
    Sub,
    Mul,
    /// Truncates for integers.
    Div,
    /// The remainder of `Div`.
    Mod,
    FloorDiv,
    FloorMod,
    Min,
    Max,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    And,
    Or,
}

impl BinOp {
    pub const fn is_comparison(self) -> bool {
        matches!(self, BinOp::Eq | BinOp::Ne | BinOp::Lt | BinOp::Le | BinOp::Gt | BinOp::Ge)
    }

    pub fn divides(self) -> bool {
        matches!(self, BinOp::Div | BinOp::Mod | BinOp::FloorDiv | BinOp::FloorMod)
    }

    /// The result on integers, wrapping at 64 bits. `None` for a division by zero.
    #[inline]
    pub fn on_ints(self, left: i64, right: i64) -> Option<i64> {
        if self.divides() && right == 0 {
            return None;
        }
        let rounds_down = || left.wrapping_rem(right) != 0 && (left < 0) != (right < 0);
        Some(match self {
            BinOp::Add => left.wrapping_add(right),
            BinOp::Sub => left.wrapping_sub(right),
            BinOp::Mul => left.wrapping_mul(right),
            BinOp::Div => left.wrapping_div(right),
            BinOp::Mod => left.wrapping_rem(right),
            BinOp::FloorDiv => left.wrapping_div(right) - i64::from(rounds_down()),
            BinOp::FloorMod => left.wrapping_rem(right) + if rounds_down() { right } else { 0 },
            BinOp::Min => left.min(right),
            BinOp::Max => left.max(right),
            BinOp::And => i64::from(left != 0 && right != 0),
            BinOp::Or => i64::from(left != 0 || right != 0),
            _ => self.compare(left, right).into(),
        })
    }

    /// The unrounded result on floats; 0 or 1 for a comparison.
    #[inline]
    pub fn on_floats(self, left: f64, right: f64) -> f64 {
        match self {
            BinOp::Add => left + right,
            BinOp::Sub => left - right,
            BinOp::Mul => left * right,
            BinOp::Div => left / right,
            BinOp::Mod => left % right,
            BinOp::FloorDiv => (left / right).floor(),
            BinOp::FloorMod => left - (left / right).floor() * right,
            BinOp::Min => {
                if left < right {
                    left
                } else {
                    right
                }
            }
            BinOp::Max => {
                if left > right {
                    left
                } else {
                    right
                }
            }
            _ => u8::from(self.compare(left, right)).into(),
        }
    }

    /// The result of a comparison operator.
    #[inline]
    pub fn compare<T: PartialOrd>(self, left: T, right: T) -> bool {
        match self {
            BinOp::Eq => left == right,
            BinOp::Ne => left != right,
            BinOp::Lt => left < right,
            BinOp::Le => left <= right,
            BinOp::Gt => left > right,
            _ => left >= right,
        }
    }

    /// The comparison of integers that holds exactly when this one does not.
    pub fn negated(self) -> Option<BinOp> {
        let pairs = [(BinOp::Eq, BinOp::Ne), (BinOp::Lt, BinOp::Ge), (BinOp::Le, BinOp::Gt)];
        pairs.into_iter().find_map(|(one, other)| (self == one).then_some(other).or((self == other).then_some(one)))
    }
}

/// Why two operands cannot be combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OperandError {
    Lanes,
    NotNumbers,
    DivisionByZero,
}

/// The type in which two operands meet.
fn promoted(left: DType, right: DType) -> Result<DType, OperandError> {
    if left == right {
        return Ok(left);
    }
    if left.is_unknown() || right.is_unknown() {
        return Ok(DType::UNKNOWN);
    }
    if left.lanes != right.lanes && !left.is_scalar() && !right.is_scalar() {
        return Err(OperandError::Lanes);
    }
    let standing = |dtype: DType| match dtype.class {
        Class::Float => Ok((4, dtype.bits, false)),
        Class::BFloat => Ok((3, 0, false)),
        Class::Narrow(_) => Ok((2, dtype.bits, false)),
        Class::Int | Class::UInt | Class::HostInt => Ok((1, dtype.bits, dtype.class == Class::UInt)),
        Class::Bool => Ok((0, 0, false)),
        _ => Err(OperandError::NotNumbers),
    };
    let wider = if standing(right)? > standing(left)? { right } else { left };
    Ok(wider.settled().with_lanes(if left.is_scalar() { right.lanes } else { left.lanes }))
}

impl PrimExpr {
    /// Converts to `dtype`, folding literals and broadcasting scalars.
    pub fn cast(self, dtype: DType) -> PrimExpr {
        let from = self.dtype();
        if from == dtype || dtype.is_unknown() {
            return self;
        }
        if from.is_scalar() && !dtype.is_scalar() {
            return self.cast(dtype.element()).broadcast(dtype.lanes);
        }
        if let Some(PrimKind::Intrinsic(name, parts)) = self.kind()
            && let ("Broadcast", [element, _]) = (name.as_str(), &parts[..])
            && from.lanes == dtype.lanes
        {
            return element.clone().cast(dtype);
        }
        match self {
            PrimExpr::Int(value, _) if dtype.is_float() => PrimExpr::Float(value as f64, dtype),
            PrimExpr::Int(value, _) => PrimExpr::Int(if dtype.is_bool() { (value != 0).into() } else { value }, dtype),
            PrimExpr::Float(value, _) if dtype.is_float() => PrimExpr::Float(value, dtype),
            PrimExpr::Float(value, _) if dtype.is_bool() => PrimExpr::bool(value != 0.0),
            PrimExpr::Float(value, _) => PrimExpr::Int(value as i64, dtype),
            _ => PrimExpr::new(PrimKind::Cast(self), dtype),
        }
    }

    /// Converts as an operator does: a Python value adapts by itself.
    pub fn coerce(self, dtype: DType) -> PrimExpr {
        let from = self.dtype();
        let adapts = from.is_unknown() || from == DType::HOST_INT && dtype.is_scalar() && self.as_int().is_none();
        if adapts { self } else { self.cast(dtype) }
    }

    /// The length of a vector as `T.Ramp` and `T.Broadcast` take it.
    pub fn lane_count(lanes: i16) -> PrimExpr {
        let count = PrimExpr::literal(lanes.unsigned_abs().into());
        if lanes < 0 { PrimExpr::intrinsic("vscale", [], DType::INT32) * count } else { count }
    }

    pub fn broadcast(self, lanes: i16) -> PrimExpr {
        let dtype = self.dtype().settled().with_lanes(lanes);
        PrimExpr::intrinsic("Broadcast", [self, PrimExpr::lane_count(lanes)], dtype)
    }

    /// Both operands in the type in which they meet, and that type.
    pub fn matched(left: PrimExpr, right: PrimExpr) -> Result<(PrimExpr, PrimExpr, DType), OperandError> {
        let dtype = match (&left, &right) {
            (PrimExpr::Int(_, DType::INT32), host) | (host, PrimExpr::Int(_, DType::INT32))
                if host.dtype() == DType::HOST_INT =>
            {
                DType::HOST_INT
            }
            _ => promoted(left.dtype(), right.dtype())?,
        };
        Ok((left.coerce(dtype), right.coerce(dtype), dtype))
    }

    /// The node itself, with no promotion or folding, as `T.Add(a, b)` builds it.
    pub fn raw(op: BinOp, left: PrimExpr, right: PrimExpr) -> PrimExpr {
        let operands = promoted(left.dtype(), right.dtype()).unwrap_or(DType::UNKNOWN);
        let dtype = if op.is_comparison() { DType::BOOL.with_lanes(operands.lanes) } else { operands };
        PrimExpr::new(PrimKind::Binary(op, left, right), dtype)
    }

    /// `left op right` with promotion and folding.
    pub fn checked(op: BinOp, left: PrimExpr, right: PrimExpr) -> Result<PrimExpr, OperandError> {
        let (left, right, dtype) = PrimExpr::matched(left, right)?;
        if op.divides() && right.is_zero() {
            return Err(OperandError::DivisionByZero);
        }
        Ok(match PrimExpr::folded(op, &left, &right) {
            Some(folded) => folded.coerce(if op.is_comparison() { DType::BOOL } else { dtype }),
            None => PrimExpr::raw(op, left, right),
        })
    }

    /// Like [`checked`](Self::checked), but operands that do not fit give the plain node.
    pub fn binary(op: BinOp, left: impl Into<PrimExpr>, right: impl Into<PrimExpr>) -> PrimExpr {
        let (left, right) = (left.into(), right.into());
        PrimExpr::checked(op, left.clone(), right.clone()).unwrap_or_else(|_| PrimExpr::raw(op, left, right))
    }

    /// What an operator on operands of one type folds to, if anything.
    pub fn folded(op: BinOp, left: &PrimExpr, right: &PrimExpr) -> Option<PrimExpr> {
        use BinOp::*;
        let value = |operand: &PrimExpr| match operand {
            PrimExpr::Int(value, _) => Some(*value as f64),
            PrimExpr::Float(value, _) if !matches!(op, FloorDiv | FloorMod | Mod) => Some(*value),
            _ => None,
        };
        let is = |operand, number: f64| value(operand) == Some(number);
        match (left, right) {
            (PrimExpr::Int(a, _), PrimExpr::Int(b, _)) if op.is_comparison() => Some(PrimExpr::bool(op.compare(a, b))),
            (PrimExpr::Int(a, dtype), PrimExpr::Int(b, _)) => {
                Some(PrimExpr::Int(dtype.wrap(op.on_ints(*a, *b)?), *dtype))
            }
            (PrimExpr::Float(a, _), PrimExpr::Float(b, _)) if op.is_comparison() => {
                Some(PrimExpr::bool(op.compare(a, b)))
            }
            (PrimExpr::Float(a, dtype), PrimExpr::Float(b, _)) if matches!(op, Min | Max) => {
                Some(PrimExpr::Float(op.on_floats(*a, *b), *dtype))
            }
            (PrimExpr::Float(a, dtype), PrimExpr::Float(b, _))
                if dtype.bits >= 32 && matches!(op, Add | Sub | Mul | Div) && (op != Div || *b != 0.0) =>
            {
                Some(PrimExpr::Float(dtype.round(op.on_floats(dtype.round(*a), dtype.round(*b))), *dtype))
            }
            _ => match op {
                Add | Or if is(left, 0.0) => Some(right.clone()),
                Add | Sub | Or if is(right, 0.0) => Some(left.clone()),
                Mul | And if is(left, 1.0) => Some(right.clone()),
                Mul | Div | Mod | FloorDiv | FloorMod | And if is(left, 0.0) => Some(left.clone()),
                Mul | Div | FloorDiv | And if is(right, 1.0) => Some(left.clone()),
                Mul | And if is(right, 0.0) => Some(right.clone()),
                Mod | FloorMod if is(right, 1.0) => Some(PrimExpr::Int(0, right.dtype())),
                Or if is(left, 1.0) || is(right, 1.0) => Some(PrimExpr::bool(true)),
                _ => None,
            },
        }
    }

    pub fn floor_div(self, divisor: impl Into<PrimExpr>) -> PrimExpr {
        PrimExpr::binary(BinOp::FloorDiv, self, divisor)
    }

    pub fn floor_mod(self, divisor: impl Into<PrimExpr>) -> PrimExpr {
        PrimExpr::binary(BinOp::FloorMod, self, divisor)
    }

    pub fn ceil_div(self, divisor: impl Into<PrimExpr>) -> PrimExpr {
        let divisor = divisor.into();
        match divisor.as_int() {
            Some(_) => (self + (divisor.clone() - 1)).floor_div(divisor),
            None => (self + &divisor - 1).floor_div(divisor),
        }
    }

    pub fn min(self, other: impl Into<PrimExpr>) -> PrimExpr {
        PrimExpr::binary(BinOp::Min, self, other)
    }

    pub fn max(self, other: impl Into<PrimExpr>) -> PrimExpr {
        PrimExpr::binary(BinOp::Max, self, other)
    }

    pub fn less(self, other: impl Into<PrimExpr>) -> PrimExpr {
        PrimExpr::binary(BinOp::Lt, self, other)
    }

    pub fn and(self, other: impl Into<PrimExpr>) -> PrimExpr {
        PrimExpr::binary(BinOp::And, self, other)
    }
}

macro_rules! overload {
    ($($name:ident $method:ident)*) => {$(
        impl<T: Into<PrimExpr>> std::ops::$name<T> for PrimExpr {
            type Output = PrimExpr;
            fn $method(self, other: T) -> PrimExpr {
                PrimExpr::binary(BinOp::$name, self, other)
            }
        }
    )*};
}

overload!(Add add Sub sub Mul mul Div div);

impl std::ops::Not for PrimExpr {
    type Output = PrimExpr;
    fn not(self) -> PrimExpr {
        let dtype = DType::BOOL.with_lanes(self.dtype().lanes);
        PrimExpr::new(PrimKind::Not(self), dtype)
    }
}
