//! Slots, and the arithmetic that is done ahead in them. Integers are kept as sums, and as digits of sums, which is
//! what [`independence`](super::independence) reads.

use smallvec::{SmallVec, smallvec};

use super::{Compiled, Compiler};
use crate::interp::kernel::code::{Expr, Kind, Slot, Stmt, Sum};
use crate::interp::kernel::operation::{self, Operation};
use crate::ir::{BinOp, Class, DType, Origin, PrimExpr, Var};

/// A value that takes no work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Atom {
    Word(u64),
    Slot(Slot),
}

impl Atom {
    pub fn of(expr: &Expr) -> Option<Atom> {
        match expr {
            Expr::Word(word) => Some(Atom::Word(*word)),
            Expr::Slot(slot) => Some(Atom::Slot(*slot)),
            _ => None,
        }
    }
}

impl From<Atom> for Expr {
    fn from(atom: Atom) -> Expr {
        match atom {
            Atom::Word(word) => Expr::Word(word),
            Atom::Slot(slot) => Expr::Slot(slot),
        }
    }
}

/// The lowest value and the highest.
pub type Bounds = (i64, i64);

#[derive(Clone, Default)]
pub struct SlotInfo {
    /// The innermost level whose iterations may change it.
    pub depth: usize,
    /// A statement sets it, so it has no value at the top of its level.
    pub is_pinned: bool,
    /// Absent for a sum that may wrap.
    pub bounds: Option<Bounds>,
    pub definition: Definition,
    /// Which of `threadIdx.x`, `.y` and `.z` it is computed from.
    pub threads: [bool; 3],
}

#[derive(Clone, Default)]
pub enum Definition {
    #[default]
    Other,
    Sum(Linear),
    Digit(Digit),
}

/// A constant plus multiples of slots, each once and in order.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Linear {
    pub constant: i64,
    pub terms: SmallVec<[(Slot, i64); 4]>,
}

impl Linear {
    pub fn factor(&self, slot: Slot) -> Option<i64> {
        self.terms.iter().find(|(own, _)| *own == slot).map(|(_, factor)| *factor)
    }

    fn add(&mut self, other: &Linear, scale: i64) {
        self.constant = self.constant.wrapping_add(other.constant.wrapping_mul(scale));
        for &(slot, factor) in &other.terms {
            let factor = factor.wrapping_mul(scale);
            match self.terms.binary_search_by_key(&slot, |term| term.0) {
                Ok(known) => self.terms[known].1 = self.terms[known].1.wrapping_add(factor),
                Err(place) => self.terms.insert(place, (slot, factor)),
            }
        }
        self.terms.retain(|(_, factor)| *factor != 0);
    }
}

/// `of // place % base`, of a number that is not negative.
#[derive(Clone, Copy)]
pub struct Digit {
    pub of: Slot,
    pub place: i64,
    pub base: Option<i64>,
}

/// Tells equal computations.
#[derive(PartialEq, Eq, Hash)]
pub enum Key {
    Sum(Linear, DType),
    Apply(operation::Kind, DType, SmallVec<[Atom; 2]>),
}

/// A sum that is being put together.
#[derive(Default)]
struct Partial {
    linear: Linear,
    /// The terms that must be evaluated in place.
    others: Vec<(i64, Expr)>,
}

impl Partial {
    fn as_constant(&self) -> Option<i64> {
        (self.linear.terms.is_empty() && self.others.is_empty()).then_some(self.linear.constant)
    }

    fn plus(mut self, other: Partial, scale: i64) -> Partial {
        self.linear.add(&other.linear, scale);
        self.others.extend(other.others.into_iter().map(|(factor, term)| (factor.wrapping_mul(scale), term)));
        self
    }
}

/// The types that indices have.
pub fn is_index(dtype: DType) -> bool {
    matches!(dtype.class, Class::Int | Class::HostInt) && dtype.bits >= 32
}

pub fn fits((low, high): Bounds, dtype: DType) -> bool {
    dtype.wrap(low) == low && dtype.wrap(high) == high
}

impl Compiler<'_> {
    pub(super) fn slot(&mut self, info: SlotInfo) -> Slot {
        self.slots.push(info);
        self.slots.len() - 1
    }

    pub(super) fn pinned_slot(&mut self) -> Slot {
        self.slot(SlotInfo { depth: self.depth(), is_pinned: true, ..SlotInfo::default() })
    }

    pub(super) fn define(&mut self, var: &Var, atom: Atom) {
        self.vars.insert(var.clone(), smallvec![atom]);
    }

    /// The variable that a size is, if it has no value yet.
    pub(super) fn new_var<'e>(&self, size: &'e PrimExpr) -> Option<&'e Var> {
        size.as_var().filter(|var| !self.vars.contains_key(var))
    }

    /// A variable with this value, from which to build IR.
    pub(super) fn named(&mut self, atom: Atom, dtype: DType) -> PrimExpr {
        let var = Var::generated("", dtype);
        self.define(&var, atom);
        PrimExpr::Var(var)
    }

    /// Keeps a value for later statements.
    pub(super) fn keep(&mut self, value: Expr, out: &mut Vec<Stmt>) -> Atom {
        if let Some(atom) = Atom::of(&value) {
            return atom;
        }
        let slot = self.pinned_slot();
        self.slots[slot].definition = self.linear(&value).map_or(Definition::Other, Definition::Sum);
        out.push(Kind::Bind(slot, value).into());
        Atom::Slot(slot)
    }

    pub(super) fn bounds(&self, value: &Expr) -> Option<Bounds> {
        match value {
            Expr::Word(word) => Some((*word as i64, *word as i64)),
            Expr::Slot(slot) => self.slots[*slot].bounds,
            _ => None,
        }
    }

    pub(super) fn linear_bounds(&self, linear: &Linear) -> Option<Bounds> {
        linear.terms.iter().try_fold((linear.constant, linear.constant), |(low, high), (slot, factor)| {
            let (from, to) = self.slots[*slot].bounds?;
            let ends = [from.checked_mul(*factor)?, to.checked_mul(*factor)?];
            Some((low.checked_add(ends[0].min(ends[1]))?, high.checked_add(ends[0].max(ends[1]))?))
        })
    }

    /// The sum that an integer equals, but for wrapping at 32 bits or more.
    pub(super) fn linear(&self, value: &Expr) -> Option<Linear> {
        match value {
            Expr::Word(word) => Some(Linear { constant: *word as i64, terms: SmallVec::new() }),
            Expr::Slot(slot) if let Definition::Sum(linear) = &self.slots[*slot].definition => Some(linear.clone()),
            Expr::Slot(slot) => Some(Linear { constant: 0, terms: smallvec![(*slot, 1)] }),
            Expr::Sum(sum) => {
                let term = |(factor, term): &(i64, Expr)| match term {
                    Expr::Slot(slot) => Some((*slot, *factor)),
                    _ => None,
                };
                Some(Linear { constant: sum.constant, terms: sum.terms.iter().map(term).collect::<Option<_>>()? })
            }
            _ => None,
        }
    }

    /// An addition, a subtraction or a product of indices.
    pub(super) fn sum(&mut self, expr: &PrimExpr, dtype: DType, lane: usize) -> Compiled<Expr> {
        let partial = self.partial(expr, dtype, lane)?;
        Ok(self.finish(partial, dtype))
    }

    fn partial(&mut self, expr: &PrimExpr, dtype: DType, lane: usize) -> Compiled<Partial> {
        let parts = expr.as_binary().filter(|_| expr.dtype().element() == dtype);
        let Some((op @ (BinOp::Add | BinOp::Sub | BinOp::Mul), left, right)) = parts else {
            let term = self.typed(expr, dtype, lane)?;
            return Ok(self.term(term));
        };
        let left = self.partial(left, dtype, lane)?;
        let right = self.partial(right, dtype, lane)?;
        Ok(match (op, left.as_constant(), right.as_constant()) {
            (BinOp::Add, ..) => left.plus(right, 1),
            (BinOp::Sub, ..) => left.plus(right, -1),
            (_, Some(scale), _) => Partial::default().plus(right, scale),
            (_, _, Some(scale)) => Partial::default().plus(left, scale),
            _ => {
                let factors = vec![self.finish(left, dtype), self.finish(right, dtype)];
                let product = self.apply(Operation::binary(op, dtype, Origin::none()), factors);
                self.term(product)
            }
        })
    }

    fn term(&self, term: Expr) -> Partial {
        let linear = match term {
            // A sum that may have wrapped stays whole.
            Expr::Slot(slot) if self.slots[slot].bounds.is_none() => {
                Some(Linear { constant: 0, terms: smallvec![(slot, 1)] })
            }
            Expr::Slot(_) | Expr::Word(_) => self.linear(&term),
            _ => None,
        };
        match linear {
            Some(linear) => Partial { linear, others: Vec::new() },
            None => Partial { linear: Linear::default(), others: vec![(1, term)] },
        }
    }

    fn finish(&mut self, Partial { linear, others }: Partial, dtype: DType) -> Expr {
        match linear.terms[..] {
            [] if others.is_empty() => return Expr::Word(dtype.wrap(linear.constant) as u64),
            [(only, 1)] if others.is_empty() && linear.constant == 0 => return Expr::Slot(only),
            _ => {}
        }
        let operands: Vec<Atom> = linear.terms.iter().map(|(slot, _)| Atom::Slot(*slot)).collect();
        let place = self.place_ahead(&operands).filter(|_| others.is_empty());
        let terms = linear.terms.iter().map(|(slot, factor)| (*factor, Expr::Slot(*slot))).chain(others).collect();
        let sum = Expr::Sum(Box::new(Sum { constant: linear.constant, terms, dtype, adder: self.adders }));
        self.adders += 1;
        let Some(place) = place else { return sum };
        let bounds = self.linear_bounds(&linear).filter(|bounds| fits(*bounds, dtype));
        let info = SlotInfo { bounds, definition: Definition::Sum(linear.clone()), ..place };
        self.hoist(Key::Sum(linear, dtype), info, sum)
    }

    /// A slot for a value that is computed from these, unless one of them is set by a statement.
    fn place_ahead(&self, operands: &[Atom]) -> Option<SlotInfo> {
        let mut place = SlotInfo::default();
        for operand in operands {
            let Atom::Slot(slot) = operand else { continue };
            let info = Some(&self.slots[*slot]).filter(|info| !info.is_pinned)?;
            place.depth = place.depth.max(info.depth);
            place.threads = std::array::from_fn(|axis| place.threads[axis] || info.threads[axis]);
        }
        Some(place)
    }

    fn hoist(&mut self, key: Key, info: SlotInfo, value: Expr) -> Expr {
        if let Some(known) = self.hoisted.get(&key) {
            return Expr::Slot(*known);
        }
        let depth = info.depth;
        let slot = self.slot(info);
        self.levels[depth].prelude.push(Kind::Bind(slot, value).into());
        self.hoisted.insert(key, slot);
        Expr::Slot(slot)
    }

    /// An operation on some operands: folded, done ahead, or else done in place.
    pub(super) fn apply(&mut self, mut operation: Operation, operands: Vec<Expr>) -> Expr {
        let word = |position: usize| operands.get(position).map_or(Some(0), Expr::as_int).map(|word| word as u64);
        if let (Some(x), Some(y), Some(z)) = (word(0), word(1), word(2))
            && let Ok(result) = (operation.on_words)(x, y, z)
        {
            return Expr::Word(result);
        }
        if matches!(operation.kind, operation::Kind::Binary(..)) && word(1).is_some_and(|divisor| divisor != 0) {
            operation.may_fault = false;
        }
        if let Some(part) = self.part_of_sum(&operation, &operands) {
            return self.finish(Partial { linear: part, others: Vec::new() }, operation.result);
        }
        let atoms: Option<SmallVec<_>> = operands.iter().map(Atom::of).collect();
        let atoms = atoms.filter(|_| !operation.may_fault && operation.kind != operation::Kind::Other);
        let Some((place, atoms)) = atoms.and_then(|atoms| Some((self.place_ahead(&atoms)?, atoms))) else {
            return Expr::Apply(Box::new(operation), operands);
        };
        let (bounds, definition) = self.describe(&operation, &operands).unwrap_or_default();
        let key = Key::Apply(operation.kind, operation.result, atoms);
        self.hoist(key, SlotInfo { bounds, definition, ..place }, Expr::Apply(Box::new(operation), operands))
    }

    /// If it divides an index that is not negative by a positive constant: the index, the constant, and whether it
    /// gives the remainder.
    fn division(&self, operation: &Operation, operands: &[Expr]) -> Option<(Slot, i64, bool)> {
        let (operation::Kind::Binary(op, dtype), [Expr::Slot(slot), divisor]) = (operation.kind, operands) else {
            return None;
        };
        let divisor = divisor.as_int().filter(|divisor| *divisor > 0 && op.divides() && is_index(dtype))?;
        let (low, _) = self.slots[*slot].bounds?;
        (low >= 0).then_some((*slot, divisor, matches!(op, BinOp::Mod | BinOp::FloorMod)))
    }

    /// `(i * 8 + j) // 8` is `i` where `j` is below 8, and the remainder is `j`.
    fn part_of_sum(&self, operation: &Operation, operands: &[Expr]) -> Option<Linear> {
        let (slot, divisor, is_remainder) = self.division(operation, operands)?;
        let whole = self.linear(&Expr::Slot(slot))?;
        let mut quotient = Linear { constant: whole.constant.div_euclid(divisor), terms: SmallVec::new() };
        let mut remainder = Linear { constant: whole.constant.rem_euclid(divisor), terms: SmallVec::new() };
        for (slot, factor) in whole.terms {
            match factor % divisor {
                0 => quotient.terms.push((slot, factor / divisor)),
                _ => remainder.terms.push((slot, factor)),
            }
        }
        let (low, high) = self.linear_bounds(&remainder)?;
        (low >= 0 && high < divisor).then_some(if is_remainder { remainder } else { quotient })
    }

    fn describe(&self, operation: &Operation, operands: &[Expr]) -> Option<(Option<Bounds>, Definition)> {
        let (slot, divisor, is_remainder) = self.division(operation, operands)?;
        let (low, high) = self.slots[slot].bounds?;
        let whole = match self.slots[slot].definition {
            Definition::Digit(digit) if digit.base.is_none_or(|base| base % divisor == 0) => digit,
            _ => Digit { of: slot, place: 1, base: None },
        };
        let (bounds, digit) = match is_remainder {
            true => ((0, high.min(divisor - 1)), Digit { base: Some(divisor), ..whole }),
            false => {
                let place = whole.place.checked_mul(divisor)?;
                ((low / divisor, high / divisor), Digit { place, base: whole.base.map(|base| base / divisor), ..whole })
            }
        };
        Some((Some(bounds), Definition::Digit(digit)))
    }
}
