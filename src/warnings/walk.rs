//! Puts each access, block and loop of a kernel to the checks, with all that stands around it.

use super::axes::guard;
use super::proof::{Facts, Parameters};
use super::{Fault, uninitialised};
use crate::arith::{Bounds, Intervals};
use crate::ir::tir::{Block, LoopKind, Range, Stmt};
use crate::ir::{Buffer, DType, Origin, PrimExpr, Var};
use crate::kernel::Model;
use crate::kernel::context::Frame;
use crate::kernel::visit::{Touch, Visitor, visit};

pub struct Checker<'a> {
    pub model: &'a Model,
    pub parameters: &'a Parameters<'a>,
    pub frames: Vec<Frame>,
    pub intervals: Intervals,
    /// The bounds that guards have narrowed, to be restored.
    narrowed: Vec<(Var, Option<Bounds>)>,
    /// The blocks around, outermost first, each with whether its axes keep to their domains.
    pub blocks: Vec<(Stmt, bool)>,
    scratch: uninitialised::Scratch,
    found: Vec<Fault>,
    stmt: Origin,
    checks: Checks,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Checks {
    All,
    /// Those of indices, and of the axes that they are made of.
    Bounds,
}

pub fn check(model: &Model, checks: Checks) -> Vec<Fault> {
    let parameters = Parameters::of(model);
    let mut checker = Checker {
        model,
        parameters: &parameters,
        frames: Vec::new(),
        intervals: Intervals::default(),
        narrowed: Vec::new(),
        blocks: Vec::new(),
        scratch: Default::default(),
        found: Vec::new(),
        stmt: model.function.origin,
        checks,
    };
    // What is in bounds for one choice of the sizes is not reported. No tile divides this one.
    const SIZE: i64 = 2039;
    parameters.declared.iter().for_each(|size| checker.intervals.set(size, Some((SIZE, SIZE))));
    visit(&model.function.body, &mut checker);
    checker.found.extend(checker.scratch.check(model, &parameters));
    checker.found
}

pub fn verb(access: &Touch) -> &'static str {
    if access.is_write { "written" } else { "read" }
}

impl<'a> Checker<'a> {
    pub fn facts(&self) -> Option<Facts<'a>> {
        Facts::of_frames(&self.frames, self.parameters)
    }

    /// One fault of a rule at a place is enough.
    pub fn report(&mut self, fault: Fault) {
        if !self.found.iter().rev().take(16).any(|known| (known.rule, known.origin) == (fault.rule, fault.origin)) {
            self.found.push(fault);
        }
    }

    fn enter_block(&mut self, stmt: &Stmt, block: &Block) {
        let is_sound = self.check_axes(block);
        for axis in block.axes.iter().filter(|_| is_sound) {
            if let Some(domain) = self.intervals.of_range(&axis.domain.min, &axis.domain.extent) {
                self.intervals.narrow(&axis.var, domain);
            }
            if let Some(last) = guard(block, axis, &self.intervals) {
                self.intervals.narrow(&axis.var, (i64::MIN / 4, last));
            }
        }
        self.blocks.push((stmt.clone(), is_sound));
    }
}

impl Visitor for Checker<'_> {
    /// The numbers of frames and of narrowed bounds.
    type Mark = (usize, usize);

    // An element that is handed to an intrinsic may stand for its address, or for a masked access.
    const ENTERS_CALLS: bool = false;

    fn mark(&self) -> Self::Mark {
        (self.frames.len(), self.narrowed.len())
    }

    fn enter(&mut self, frame: Frame) {
        match &frame {
            Frame::Loop(var, range, _) => self.intervals.set(var, self.intervals.of_range(&range.min, &range.extent)),
            Frame::Value(var, value) => self.intervals.set(var, self.intervals.of(value)),
            // TVM evaluates both sides of a `Select`, but its authors mean it as a guard.
            Frame::Guard(holds) | Frame::Selected(holds) => {
                for part in holds.conjuncts() {
                    if let Some((var, bounds)) = self.intervals.implied(part) {
                        self.narrowed.push((var.clone(), self.intervals.narrow(var, bounds)));
                    }
                }
            }
            _ => {}
        }
        self.frames.push(frame);
    }

    fn leave(&mut self, (frames, narrowed): Self::Mark) {
        self.frames.truncate(frames);
        for (var, bounds) in self.narrowed.drain(narrowed..).rev() {
            self.intervals.set(&var, bounds);
        }
    }

    fn start(&mut self, stmt: &Stmt) {
        self.stmt = stmt.origin;
        if self.checks == Checks::All {
            self.check_race(stmt);
        }
        self.check_tiles(stmt);
    }

    fn open(&mut self, stmt: &Stmt) {
        if let Some(block) = stmt.as_block() {
            self.enter_block(stmt, block);
        }
    }

    fn end(&mut self, stmt: &Stmt) {
        self.blocks.pop_if(|(block, _)| block.is(stmt));
    }

    fn allocate(&mut self, buffer: &Buffer) {
        self.scratch.allocate(buffer);
    }

    fn touch(&mut self, touch: Touch) {
        let origin = if touch.origin.is_written() { touch.origin } else { self.stmt };
        let Some(([base, stride, count], outer)) =
            touch.indices.split_last().and_then(|(last, outer)| Some((last.as_ramp()?, outer)))
        else {
            return self.check_access(&Touch { origin, ..touch });
        };
        let mark = self.mark();
        let lane = Var::generated("lane", DType::INT32);
        self.enter(Frame::Loop(lane.clone(), Range::up_to(count.clone()), LoopKind::Vectorized));
        // A vector may run on into the next row, so among several axes only its start is judged.
        let last = if outer.is_empty() { base.clone() + PrimExpr::from(&lane) * stride } else { base.clone() };
        self.check_access(&Touch { indices: &[outer, &[last]].concat(), origin, ..touch });
        self.leave(mark);
    }
}

impl Checker<'_> {
    fn check_access(&mut self, access: &Touch) {
        self.check_bounds(access);
        if self.checks == Checks::All {
            self.check_regions(access);
            self.scratch.note(access, &self.frames, &self.intervals);
        }
    }
}
