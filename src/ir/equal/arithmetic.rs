//! Tells a real difference in arithmetic from another spelling of the same values, by trying both.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Matcher;
use crate::ir::relax::Constant;
use crate::ir::{Class, PrimExpr, PrimKind, Symbol};

const ROUNDS: u64 = 64;

/// Values for a variable of unknown range run from 1 to this.
const LARGEST_SIZE: u64 = 97;

impl Matcher<'_> {
    /// Whether two integer expressions, of which one was computed, agree wherever they are tried.
    pub(super) fn may_be_respelt(&self, left: &PrimExpr, right: &PrimExpr) -> bool {
        let is_integer = |value: &PrimExpr| value.dtype().is_integer() || value.dtype().is_bool();
        let agree = |round| {
            let (left, right) = (self.sample(left, 0, round), self.sample(right, 1, round));
            left.is_some() && left == right
        };
        self.options.is_computed && is_integer(left) && is_integer(right) && (0..ROUNDS).all(agree)
    }

    /// The value in one round, in which paired variables have one value. Division by zero gives zero.
    fn sample(&self, expr: &PrimExpr, side: usize, round: u64) -> Option<i64> {
        let random = |key: u64| xxh3_64_with_seed(&key.to_le_bytes(), round);
        let value = |expr: &PrimExpr| self.sample(expr, side, round);
        match (expr, expr.kind()) {
            (PrimExpr::Int(value, _), _) => Some(*value),
            (PrimExpr::Var(var), _) => {
                let pair = *self.pairs[side].get(&Symbol::Var(var.clone()))?;
                let is_left = |known: &crate::ir::Var| self.pairs[0].get(&Symbol::Var(known.clone())) == Some(&pair);
                let (min, extent) = match self.ranges.iter().find(|(known, _)| is_left(known)) {
                    Some((_, range)) => (self.sample(&range.min, 0, round)?, self.sample(&range.extent, 0, round)?),
                    None => (1, LARGEST_SIZE as i64),
                };
                // The ends of a range are where guards differ.
                let offset = match random(pair as u64) {
                    drawn if drawn % 4 == 0 => 0,
                    drawn if drawn % 4 == 1 || round == 0 => extent.max(1) - 1,
                    drawn => (drawn >> 2) as i64 % extent.max(1),
                };
                Some(min.wrapping_add(offset))
            }
            (_, Some(PrimKind::Binary(op, left, right))) => Some(op.on_ints(value(left)?, value(right)?).unwrap_or(0)),
            (_, Some(PrimKind::Not(inner))) => Some((value(inner)? == 0).into()),
            (_, Some(PrimKind::Cast(inner))) => value(inner),
            (_, Some(PrimKind::Load(buffer, indices))) => {
                let pair = *self.pairs[side].get(&Symbol::Buffer(buffer.clone()))? as u64;
                let key = indices.iter().try_fold(pair, |key, index| Some(random(key) ^ value(index)? as u64))?;
                Some((random(key) % LARGEST_SIZE) as i64)
            }
            (_, Some(PrimKind::Intrinsic(name, args))) => match (name.as_str(), &args[..]) {
                ("Select" | "if_then_else", [condition, then, otherwise]) => {
                    value(if value(condition)? != 0 { then } else { otherwise })
                }
                ("likely", [inner]) => value(inner),
                _ => None,
            },
            _ => None,
        }
    }
}

/// Whether two float constants differ by no more than their last few bits.
pub(super) fn are_close(left: &Constant, right: &Constant) -> bool {
    const LAST_BITS: u64 = 16;
    let elements = |of: &'_ Constant| -> Vec<u64> {
        let bits = |bytes: &[u8]| bytes.iter().rev().fold(0, |bits, byte| bits << 8 | u64::from(*byte));
        of.bytes.chunks(of.dtype.bytes().max(1)).map(bits).collect()
    };
    (left.dtype, &left.shape) == (right.dtype, &right.shape)
        && left.dtype.class == Class::Float
        && elements(left).into_iter().zip(elements(right)).all(|(left, right)| left.abs_diff(right) <= LAST_BITS)
}
