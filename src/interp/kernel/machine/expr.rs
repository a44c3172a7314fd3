//! Evaluates expressions: to a word where there is one lane, and to lanes where there are many.

use smallvec::SmallVec;

use super::{FIRST_LANE, Machine, Ran};
use crate::interp::kernel::code::{Expr, Slot, Sum};
use crate::interp::kernel::operation::Operation;
use crate::interp::lanes::{Grid, Lanes, Table};
use crate::ir::DType;

impl<'a> Machine<'a> {
    /// The value of an expression in which every slot has one word.
    #[inline(always)]
    pub(super) fn word(&mut self, expr: &'a Expr) -> Ran<u64> {
        match (self.ready_word(expr), expr) {
            (Some(word), _) => Ok(word),
            (None, Expr::Load(access)) => self.load_word(access),
            (None, _) => self.computed_word(expr),
        }
    }

    #[inline(always)]
    pub(super) fn ready_word(&self, expr: &Expr) -> Option<u64> {
        match expr {
            Expr::Word(word) => Some(*word),
            Expr::Slot(slot) if let Lanes::Same(word) = self.slots[*slot] => Some(word),
            _ => None,
        }
    }

    fn computed_word(&mut self, expr: &'a Expr) -> Ran<u64> {
        match expr {
            Expr::Sum(sum) => {
                let mut total = sum.constant;
                for (factor, term) in &sum.terms {
                    total = total.wrapping_add(factor.wrapping_mul(self.word(term)? as i64));
                }
                Ok(sum.dtype.wrap(total) as u64)
            }
            Expr::Apply(operation, operands) if let [left, right] = &operands[..] => {
                let left = self.word(left)?;
                (operation.on_words)(left, self.word(right)?, 0)
            }
            Expr::Apply(operation, operands) => {
                let mut words = [0; 3];
                for (word, operand) in words.iter_mut().zip(operands) {
                    *word = self.word(operand)?;
                }
                (operation.on_words)(words[0], words[1], words[2])
            }
            Expr::Select(parts, _) => {
                let [condition, then, otherwise] = &**parts;
                let picked = if self.word(condition)? != 0 { then } else { otherwise };
                self.word(picked)
            }
            _ => Ok(self.lanes(expr)?.at(&FIRST_LANE)),
        }
    }

    /// A lane that is not active may hold anything.
    pub(super) fn lanes(&mut self, expr: &'a Expr) -> Ran<Lanes> {
        match expr {
            Expr::Word(word) => Ok(Lanes::Same(*word)),
            Expr::Slot(slot) => {
                self.unset.read_slot(*slot, &self.active);
                Ok(self.slots[*slot].clone())
            }
            Expr::Sum(sum) => self.sum(sum),
            Expr::Apply(operation, operands) => {
                let mut values = SmallVec::<[Lanes; 3]>::new();
                for operand in operands {
                    values.push(self.lanes(operand)?);
                }
                self.apply(operation, &values)
            }
            Expr::Select(parts, dtype) => self.select(parts, *dtype),
            Expr::Load(access) => self.load(access),
            Expr::AddressOf(access) => self.address_of(access),
            Expr::Data(view) => Ok(self.views[*view].pointer(&self.views[*view].start)),
            Expr::ElemOffset(view) => Ok(self.views[*view].offset.clone()),
            Expr::After(steps, value) => {
                self.body(steps)?;
                self.lanes(value)
            }
            Expr::Shuffle(shuffle) => self.shuffle(shuffle),
            Expr::ActiveMask => Ok(self.active_mask()),
            Expr::Atomic(atomic) => self.atomic(atomic),
        }
    }

    /// The value for a slot, if it is an operation on slots and constants. The very same operands give the very same
    /// table, so that a guard in a serial loop costs nothing, nor what is worked out from its mask.
    pub(super) fn recomputed(&mut self, slot: Slot, value: &Expr) -> Ran<Option<Lanes>> {
        let Expr::Apply(operation, operands) = value else { return Ok(None) };
        let ready = |operand: &Expr| match operand {
            Expr::Word(word) => Some(Lanes::Same(*word)),
            Expr::Slot(slot) if !self.unset.has_slot(*slot) => Some(self.slots[*slot].clone()),
            _ => None,
        };
        let [left, right] = &operands[..] else { return Ok(None) };
        let Some((left, right)) = ready(left).zip(ready(right)).filter(|_| !operation.may_fault) else {
            return Ok(None);
        };
        if let Some([known_left, known_right, result]) = self.results[slot].as_deref()
            && known_left.is(&left)
            && known_right.is(&right)
        {
            return Ok(Some(result.clone()));
        }
        let result = self.apply(operation, &[left.clone(), right.clone()])?;
        self.results[slot] = Some(Box::new([left, right, result.clone()]));
        Ok(Some(result))
    }

    fn sum(&mut self, sum: &'a Sum) -> Ran<Lanes> {
        let mut terms = SmallVec::<[(i64, Lanes); 8]>::new();
        for (factor, term) in &sum.terms {
            terms.push((*factor, self.lanes(term)?));
        }
        let total = self.adders[sum.adder].sum(sum.constant, terms.iter().map(|(factor, term)| (*factor, term)));
        if sum.dtype.bits == 64 {
            return Ok(total);
        }
        let (low, high) = total.extremes();
        match sum.dtype.wrap(low) == low && sum.dtype.wrap(high) == high {
            true => Ok(total),
            false => Ok(Lanes::of_ints(total.words().map(|word| sum.dtype.wrap(word)))),
        }
    }

    pub(super) fn apply(&mut self, operation: &Operation, operands: &[Lanes]) -> Ran<Lanes> {
        let grid = operands.iter().fold(Grid::POINT, |grid, operand| grid.union(operand.grid()));
        let in_lane = |lane: &_| {
            let word = |position: usize| operands.get(position).map_or(0, |operand| operand.at(lane));
            (operation.on_words)(word(0), word(1), word(2))
        };
        if grid == Grid::POINT {
            if let Ok(word) = in_lane(&FIRST_LANE) {
                return Ok(Lanes::Same(word));
            }
        } else if let Some(result) = operation.on_lanes(operands) {
            return Ok(result);
        }

        let tables: SmallVec<[_; 3]> = operands.iter().map(|operand| operand.words().spread(grid)).collect();
        let [xs, ys, zs] = [0, 1, 2].map(|operand| &tables[operand.min(tables.len() - 1)].values);
        let mut failures = Vec::new();
        let results = xs.iter().zip(ys).zip(zs).enumerate().map(|(position, ((x, y), z))| {
            (operation.on_words)(*x as u64, *y as u64, *z as u64).unwrap_or_else(|_| {
                failures.resize(grid.count(), 0);
                failures[position] = 1;
                0
            }) as i64
        });
        let results = Table::new(grid, results.collect());
        if !failures.is_empty() {
            // What a value that was never written leads to is a fault only where it is used.
            let counted = self.active.and(&self.unset.lanes.not());
            if let Some(lane) = Lanes::of_ints(Table::new(grid, failures)).and(&counted).first() {
                in_lane(&lane).map_err(|fault| fault.in_lane(lane))?;
            }
        }
        Ok(Lanes::of_words(results, operation.result))
    }

    fn select(&mut self, [condition, then, otherwise]: &'a [Expr; 3], dtype: DType) -> Ran<Lanes> {
        let holds = self.lanes(condition)?.into_mask();
        if let Lanes::Same(holds) = holds {
            return self.lanes(if holds != 0 { then } else { otherwise });
        }
        let then = self.masked(&holds, then)?;
        let otherwise = self.masked(&holds.not(), otherwise)?;
        Ok(holds.pick(&then, &otherwise, dtype))
    }

    /// Evaluates an expression in those active lanes that are in a mask.
    pub(super) fn masked(&mut self, mask: &Lanes, expr: &'a Expr) -> Ran<Lanes> {
        if let Expr::Word(word) = expr {
            return Ok(Lanes::Same(*word));
        }
        let narrowed = self.active.and(mask);
        let Some(first) = narrowed.first() else { return Ok(Lanes::NONE) };
        let outer = std::mem::replace(&mut self.active, narrowed);
        let value = self.lanes(expr).map_err(|fault| fault.in_lane(first));
        self.active = outer;
        value
    }

    /// An integer that must be the same in all active lanes.
    pub(super) fn uniform(&mut self, expr: &'a Expr, what: &str) -> Ran<i64> {
        let value = self.used(expr)?;
        self.agreed(&value, what)
    }

    pub(super) fn agreed(&self, value: &Lanes, what: &str) -> Ran<i64> {
        if let Lanes::Same(word) = value {
            return Ok(*word as i64);
        }
        let first = value.at(&self.active.first().unwrap_or(FIRST_LANE)) as i64;
        match value.test(|own| own != first).and(&self.active).is_none() {
            true => Ok(first),
            false => Err(crate::interp::Fault::unsupported(format!("with {what} that differs between threads"))),
        }
    }
}
