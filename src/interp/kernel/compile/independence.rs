//! Proves that no iteration of a loop touches an element which another writes.
//!
//! Two accesses to one element have equal indices. An index such as `i * 8 + j` with `j` below 8 then shows that they
//! have the same `i` and the same `j`, and equal digits show that the numbers they are cut from are equal. If that
//! leads to the loop's counter, the accesses are in one iteration.
//!
//! This asks nothing of [`crate::kernel`], since runs are there to check that model. It also needs much less, as all
//! sizes are numbers here.

use super::Compiler;
use super::index::{Definition, Digit, Linear};
use crate::arith::gcd;
use crate::interp::kernel::code::{Expr, Slot, StorageId, ViewId};

/// An access, as the proof sees it.
pub struct Touch {
    /// Absent if it may be any.
    pub storage: Option<StorageId>,
    pub view: ViewId,
    pub is_write: bool,
    pub indices: Vec<Option<Linear>>,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Plain,
    /// It is the load or the store of `A[i] = A[i] op term` on `float32`.
    Accumulator,
    /// It is in a `T.init` that runs in no iteration of the innermost loop but the first.
    Init,
}

impl Compiler<'_> {
    /// The storages that outlive one iteration at this depth, and that some of these accesses write.
    pub(super) fn written(&self, touches: &[Touch], depth: usize) -> Vec<StorageId> {
        let mut written: Vec<_> = touches.iter().filter(|own| own.is_write).filter_map(|own| own.storage).collect();
        written.retain(|storage| self.storages[*storage].depth < depth);
        written.sort_unstable();
        written.dedup();
        written
    }

    /// The touches are those of the loop's body.
    pub(super) fn is_independent(&self, counter: Slot, touches: &[Touch]) -> bool {
        let depth = self.slots[counter].depth;
        let tells_iteration = |storage: &StorageId| {
            let touches: Vec<&Touch> = touches.iter().filter(|own| own.storage == Some(*storage)).collect();
            self.tells(counter, &touches)
        };
        touches.iter().all(|own| own.storage.is_some()) && self.written(touches, depth).iter().all(tells_iteration)
    }

    /// Whether any two of these accesses that meet in an element have the same counter.
    fn tells(&self, counter: Slot, touches: &[&Touch]) -> bool {
        let depth = self.slots[counter].depth;
        let view = &self.views[touches[0].view];
        if touches.iter().any(|own| own.view != touches[0].view) || !view.is_injective || view.depth >= depth {
            return false;
        }
        let mut equal = Vec::new();
        for axis in 0..touches[0].indices.len() {
            if let Some(indices) = touches.iter().map(|own| own.indices[axis].as_ref()).collect::<Option<Vec<_>>>() {
                equal.extend(self.told_by(&indices, depth));
            }
        }
        while !equal.contains(&counter) {
            let digit = |slot: &Slot| match self.slots[*slot].definition {
                Definition::Digit(digit) => Some(digit),
                _ => None,
            };
            let digits: Vec<Digit> = equal.iter().filter_map(digit).collect();
            let mut wholes = digits.iter().map(|digit| digit.of);
            let Some(whole) = wholes.find(|whole| !equal.contains(whole) && self.is_spelt_by(*whole, &digits)) else {
                return false;
            };
            equal.push(whole);
            if let Some(linear) = self.linear(&Expr::Slot(whole)) {
                equal.extend(self.told_by(&[&linear], depth));
            }
        }
        true
    }

    /// Whether a number follows from those of the digits that are its own.
    fn is_spelt_by(&self, whole: Slot, digits: &[Digit]) -> bool {
        let Some((_, highest)) = self.slots[whole].bounds else { return false };
        // The number is known modulo this.
        let mut modulus = 1;
        while modulus <= highest {
            let next = digits.iter().filter(|digit| digit.of == whole && modulus % digit.place == 0);
            let reach = |digit: &Digit| digit.base.and_then(|base| base.checked_mul(digit.place)).unwrap_or(i64::MAX);
            match next.map(reach).max() {
                Some(i64::MAX) => return true,
                Some(reach) if reach > modulus => modulus = reach,
                _ => return false,
            }
        }
        true
    }

    /// The slots that have one value wherever any two of these sums have. Those outside the loop at `depth` are fixed.
    fn told_by(&self, sums: &[&Linear], depth: usize) -> Vec<Slot> {
        let is_fixed = |(slot, _): &&(Slot, i64)| self.slots[*slot].depth < depth;
        let first = sums[0];
        if sums.iter().any(|sum| !sum.terms.iter().filter(is_fixed).eq(first.terms.iter().filter(is_fixed))) {
            return Vec::new();
        }
        let varying = |sum: &Linear, keep: &dyn Fn(&(Slot, i64)) -> bool| {
            let terms = sum.terms.iter().filter(|term| !is_fixed(term) && keep(term));
            Linear { constant: sum.constant, terms: terms.copied().collect() }
        };
        // How far apart the sums may be, if only some terms count.
        let spread = |keep: &dyn Fn(&(Slot, i64)) -> bool| {
            let bounds = sums.iter().map(|sum| self.linear_bounds(&varying(sum, keep))).collect::<Option<Vec<_>>>()?;
            let low = bounds.iter().map(|bounds| bounds.0).min()?;
            Some(bounds.iter().map(|bounds| bounds.1).max()?.abs_diff(low))
        };
        // Sums that wrap could be equal although their terms are not.
        if spread(&|_| true).is_none_or(|spread| spread > u32::MAX.into()) {
            return Vec::new();
        }
        let is_told = |&&(slot, factor): &&(Slot, i64)| {
            let step = factor.unsigned_abs();
            let is_smaller = |term: &(Slot, i64)| term.1.unsigned_abs() < step;
            let is_larger = |term: &&(Slot, i64)| !is_fixed(term) && term.0 != slot && !is_smaller(term);
            let larger = sums.iter().flat_map(|sum| sum.terms.iter().filter(is_larger));
            let period = larger.fold(0, |period, term| gcd(period, term.1)).unsigned_abs();
            let own_spread = spread(&|term| is_smaller(term) || term.0 == slot);
            sums.iter().all(|sum| sum.factor(slot) == Some(factor))
                && spread(&is_smaller).is_some_and(|spread| spread < step)
                && (period == 0 || own_spread.is_some_and(|spread| spread < period))
        };
        first.terms.iter().filter(|term| !is_fixed(term)).filter(is_told).map(|(slot, _)| *slot).collect()
    }

    /// Whether a loop only adds terms to elements, which nothing else in it reads or writes. The terms of many
    /// iterations can then be computed at once, and added in order.
    pub(super) fn only_accumulates(touches: &[Touch]) -> bool {
        let Some(start) = touches.iter().position(|own| own.role == Role::Accumulator) else { return false };
        let total = touches[start].storage;
        let fits = |(position, own): (usize, &Touch)| match own.role {
            Role::Accumulator => own.storage == total,
            Role::Init => position < start && (own.storage == total || !own.is_write),
            Role::Plain => !own.is_write && own.storage.is_some() && own.storage != total,
        };
        let steps = touches.iter().filter(|own| own.role == Role::Accumulator && own.is_write).count();
        total.is_some() && steps == 1 && touches.iter().enumerate().all(fits)
    }
}
