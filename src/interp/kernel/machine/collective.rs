//! What threads compute together: shuffles, atomics and reductions.

use std::rc::Rc;

use super::log::Intent;
use super::{Machine, Ran};
use crate::interp::FaultKind;
use crate::interp::kernel::code::{AllReduce, Atomic, Group, Shuffle, THREAD_AXES, WARP_SIZE};
use crate::interp::lanes::{Grid, Lanes, Table};
use crate::ir::{DType, Origin};
use crate::kernel::collective::Source;

impl<'a> Machine<'a> {
    pub(super) fn active_mask(&self) -> Lanes {
        let mut masks = Vec::new();
        for warp in self.per_thread(&self.active).chunks(WARP_SIZE) {
            let bits = warp.iter().rev().fold(0, |bits, is_active| bits << 1 | i64::from(*is_active));
            masks.resize(masks.len() + warp.len(), bits);
        }
        Lanes::of_ints(Table::new(self.thread_grid(), masks))
    }

    pub(super) fn shuffle(&mut self, shuffle: &'a Shuffle) -> Ran<Lanes> {
        let (values, causes) = self.tracked(&shuffle.value)?;
        let operands = self.used(&shuffle.operand)?;
        let width = self.uniform(&shuffle.width, "a width")?;
        if !(1..=WARP_SIZE as i64).contains(&width) || width.count_ones() != 1 {
            return Err(FaultKind::Undefined(format!("a shuffle has the width {width}")).into());
        }
        let [values, causes, operands, active] =
            [&values, &causes, &operands, &self.active].map(|own| self.in_every_lane(own));
        let threads = self.thread_grid().count();
        let mut absent = None;
        let mut taken = vec![0; self.grid.count()];
        let mut taken_causes = vec![0; self.grid.count()];
        for position in (0..taken.len()).filter(|position| active.values[*position] != 0) {
            let thread = position % threads;
            let source = source_thread(shuffle.source, thread as i64, operands.values[position], width) as usize;
            let from = position - thread + source;
            if source < threads && active.values[from] != 0 {
                taken[position] = values.values[from];
                taken_causes[position] = causes.values[from];
            } else {
                let description = "a shuffle from a thread that takes no part in it";
                taken_causes[position] =
                    *absent.get_or_insert_with(|| self.unset.cause(description.into(), shuffle.origin));
            }
        }
        self.unset.lanes = self.unset.lanes.or(&Lanes::of_ints(Table::new(self.grid, taken_causes)));
        Ok(Lanes::of_words(Table::new(self.grid, taken), shuffle.dtype))
    }

    pub(super) fn atomic(&mut self, Atomic { access, update, operands }: &'a Atomic) -> Ran<Lanes> {
        let located = self.locate(access)?;
        let [first, second] = [self.used(&operands[0])?, self.used(&operands[1])?].map(|own| self.in_every_lane(&own));
        let touched = self.touched(&located, self.grid);
        let places = touched.places();
        let window = self.storage(located.storage)?.window.clone();
        if self.log.watches(located.storage) {
            self.log_each(&located, places, |_, _| Intent::Atomic)?;
        }
        if !window.are_written(access.dtype.bytes(), places) {
            let ((), causes) = self.tracking(|machine| machine.read_unset(&located, places))?;
            self.require_set(&causes)?;
        }
        let mut olds = vec![0; places.grid.count()];
        for (lane, position) in places.each() {
            let old = window.get(access.dtype, position);
            let new = (update.on_words)(old, first.values[lane] as u64, second.values[lane] as u64)?;
            window.set(access.dtype, position, new);
            olds[lane] = old as i64;
        }
        Ok(Lanes::of_words(Table::new(places.grid, olds), access.dtype))
    }

    pub(super) fn all_reduce(&mut self, reduction: &'a AllReduce) -> Ran {
        let gives = self.used(&reduction.condition)?.into_mask();
        let (values, causes) = self.tracking(|machine| {
            reduction.values.iter().map(|(value, _)| machine.masked(&gives, value)).collect::<Ran<Vec<_>>>()
        })?;
        let values: Vec<_> = values.iter().map(|value| self.in_every_lane(value)).collect();
        let [gives, causes, active] =
            [&gives.and(&self.active), &causes, &self.active].map(|own| self.in_every_lane(own));

        let blank = vec![0; self.grid.count()];
        let mut totals = vec![blank.clone(); values.len()];
        let [mut has_totals, mut total_causes] = [(); 2].map(|()| blank.clone());
        for members in self.groups(reduction.group) {
            let givers = || members.iter().filter(|member| gives.values[**member] != 0);
            let mut terms: Vec<u64> = givers().flat_map(|at| values.iter().map(|own| own.values[*at] as u64)).collect();
            if terms.is_empty() {
                continue;
            }
            self.combine(reduction, &mut terms)?;
            let cause = givers().map(|member| causes.values[*member]).find(|cause| *cause != 0);
            // A warp's reduction shuffles from all its lanes.
            let lacks_a_lane = matches!(reduction.group, Group::Consecutive(_)) && givers().count() < members.len();
            let absent = || self.unset.cause("a reduction in which some thread takes no part".into(), Origin::none());
            let cause = cause.or_else(|| lacks_a_lane.then(absent)).unwrap_or(0);
            for &member in &members {
                totals.iter_mut().zip(&terms).for_each(|(total, word)| total[member] = *word as i64);
                has_totals[member] = 1;
                total_causes[member] = cause;
            }
        }

        let mut targets = Grid::POINT;
        for index in &reduction.target {
            targets = targets.union(self.used(index)?.grid());
        }
        let mut is_leader = blank;
        for members in self.groups(Group::Along(THREAD_AXES.map(|axis| targets.0[axis] == 1))) {
            let leader = members.into_iter().find(|member| has_totals[*member] != 0 && active.values[*member] != 0);
            leader.into_iter().for_each(|leader| is_leader[leader] = 1);
        }

        let grid = self.grid;
        let lanes = |words: Vec<i64>, dtype: DType| Lanes::of_words(Table::new(grid, words), dtype);
        let causes = lanes(total_causes, DType::INT64);
        for ((slot, total), (_, dtype)) in reduction.totals.iter().zip(totals).zip(&reduction.values) {
            self.bind(*slot, lanes(total, *dtype), causes.clone());
        }
        self.slots[reduction.has_totals] = lanes(has_totals, DType::BOOL);
        self.slots[reduction.is_leader] = lanes(is_leader, DType::BOOL);
        Ok(())
    }

    /// The positions of each group's lanes in a table over all open lanes.
    fn groups(&self, group: Group) -> Vec<Vec<usize>> {
        let threads = self.thread_grid().count();
        let positions: Vec<usize> = (0..self.grid.count()).collect();
        let axes = match group {
            Group::Consecutive(width) => {
                return positions
                    .chunks(threads)
                    .flat_map(|block| block.chunks(width))
                    .map(<[usize]>::to_vec)
                    .collect();
            }
            Group::Along(axes) => THREAD_AXES.into_iter().zip(axes).filter(|(_, is_reduced)| *is_reduced),
        };
        let kept = axes.fold(self.grid, |grid, (axis, _)| grid.with(axis, 1));
        let mut groups = vec![Vec::new(); kept.count()];
        for (position, group) in Rc::new(Table::counting(kept)).spread(self.grid).values.iter().enumerate() {
            groups[*group as usize].push(position);
        }
        groups
    }

    /// Combines lists of values that lie end to end, pair by pair as a GPU does. The totals end up in the first list.
    fn combine(&mut self, reduction: &'a AllReduce, terms: &mut [u64]) -> Ran {
        let length = reduction.values.len();
        let mut distance = length;
        while distance < terms.len() {
            for left in (0..terms.len() - distance).step_by(2 * distance) {
                for (slots, start) in reduction.operands.iter().zip([left, left + distance]) {
                    slots.iter().zip(&terms[start..]).for_each(|(slot, word)| self.slots[*slot] = Lanes::Same(*word));
                }
                for (term, combined) in terms[left..].iter_mut().zip(&reduction.combined) {
                    *term = self.word(combined)?;
                }
            }
            distance *= 2;
        }
        Ok(())
    }
}

/// The thread whose value a shuffle takes. One that would reach outside its segment of `width` lanes takes its own.
fn source_thread(source: Source, thread: i64, operand: i64, width: i64) -> i64 {
    let segment = thread - thread % width;
    let distance = operand.rem_euclid(WARP_SIZE as i64);
    let wanted = match source {
        Source::Lane => segment + operand.rem_euclid(width),
        Source::Up => thread - distance,
        Source::Down => thread + distance,
        Source::Xor => thread ^ distance,
    };
    // A butterfly may reach into an earlier segment.
    let lowest = if matches!(source, Source::Xor) { 0 } else { segment };
    if (lowest..segment + width).contains(&wanted) { wanted } else { thread }
}
