//! What is known at each place of a kernel, and a walk that keeps it up to date.

use crate::arith::Analyzer;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Body, PrimFunc, Range, Stmt};
use crate::ir::walk::{Node, Walker, each};
use crate::ir::{BinOp, Buffer, DType, Opaque, PrimExpr, Var};
use crate::kernel::context::{self, Frame, Frames};
use crate::kernel::effects::is_pure;

/// Nothing is kept about loaded values, since a store may change them.
pub struct Facts {
    pub analyzer: Analyzer,
    /// Simplified conditions that hold.
    pub truths: Vec<PrimExpr>,
    /// The variables that have one value. A variable is defined once, so these need no scopes.
    pub values: Substitution,
}

impl Facts {
    pub fn of(kernel: &PrimFunc) -> Facts {
        let mut facts = Facts { analyzer: Analyzer::shallow(), truths: Vec::new(), values: Substitution::default() };
        facts.learn(context::of_function(kernel));
        facts
    }

    fn learn(&mut self, frames: impl IntoIterator<Item = Frame>) {
        for frame in frames {
            match frame {
                Frame::Loop(var, range, _) => self.bind(&var, &range),
                Frame::Guard(holds) | Frame::Fact(holds) => self.assume(&holds),
                Frame::Value(var, value)
                    if is_pure(&value) && value.dtype() == var.dtype() && var.dtype() != DType::HANDLE =>
                {
                    let value = self.simplified(&value);
                    self.values.set(&var, value);
                }
                _ => {}
            }
        }
    }

    /// The axes stay as they are written. Their domains are facts where the bindings keep to them.
    fn learn_axes(&mut self, block: &Block) {
        let mut running = self.analyzer.clone();
        context::predicate(block)
            .iter()
            .filter(|predicate| is_pure(*predicate))
            .for_each(|predicate| running.assume(predicate));
        for axis in &block.axes {
            if axis.domain.contains(&axis.value).iter().all(|bound| running.entails(bound)) {
                self.bind(&axis.var, &axis.domain);
            }
        }
    }

    pub fn assume(&mut self, condition: &PrimExpr) {
        let condition = self.simplified(condition);
        if is_pure(&condition) && condition.conjuncts().len() > 1 {
            self.truths.push(condition.clone());
        }
        for part in condition.conjuncts().into_iter().filter(|part| is_pure(*part)) {
            self.analyzer.assume(part);
            self.truths.push(part.clone());
        }
    }

    fn bind(&mut self, var: &Var, range: &Range) {
        let range = Range { min: self.simplified(&range.min), extent: self.simplified(&range.extent) };
        if is_pure(&range) {
            self.analyzer.bind(var, &range);
            if range.extent.is_one() {
                self.values.set(var, range.min.coerce(var.dtype()));
            }
        } else {
            self.assume(&PrimExpr::binary(BinOp::Le, range.min, var));
        }
    }
}

/// A walker that knows where it is. Its `stmt` calls [`enter`](Self::enter) in place of `descend`.
pub trait Informed: Walker + Sized {
    fn facts(&mut self) -> &mut Facts;

    /// Forgets afterwards what was learnt inside.
    fn scoped<T>(&mut self, inside: impl FnOnce(&mut Self) -> T) -> T {
        let analyzer = self.facts().analyzer.clone();
        let known = self.facts().truths.len();
        let result = inside(self);
        self.facts().analyzer = analyzer;
        self.facts().truths.truncate(known);
        result
    }

    fn given<T>(&mut self, condition: &PrimExpr, inside: impl FnOnce(&mut Self) -> T) -> T {
        self.scoped(|walker| {
            walker.facts().assume(condition);
            inside(walker)
        })
    }

    fn enter(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let new = self.scoped(|walker| match stmt.as_block() {
            Some(block) => Some(enter_block(walker, block)?.at(stmt.origin)),
            None => stmt.descend(&mut Inside { walker, header: context::header(stmt), suites: suite_frames(stmt) }),
        });
        self.facts().learn(context::after(stmt));
        new
    }
}

/// The frames that each suite of a statement adds, last first.
fn suite_frames(stmt: &Stmt) -> Vec<Frames> {
    context::suites(stmt).into_iter().map(|(frames, _)| frames).rev().collect()
}

/// Sends a walker through the parts of one statement, and tells it the frames around each suite.
struct Inside<'a, W> {
    walker: &'a mut W,
    header: Frames,
    suites: Vec<Frames>,
}

impl<W: Informed> Walker for Inside<'_, W> {
    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        let frames = self.header.iter().cloned().chain(self.suites.pop().unwrap_or_default());
        self.walker.scoped(|walker| {
            walker.facts().learn(frames);
            walker.body(body)
        })
    }

    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        self.walker.prim(expr)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.walker.buffer(buffer)
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.walker.define_buffer(buffer)
    }

    fn opaque(&mut self, code: &Opaque) {
        self.walker.opaque(code);
    }
}

/// The header of a block is simplified outside it, and its regions and bodies under its axes.
fn enter_block(walker: &mut impl Informed, block: &Block) -> Option<Block> {
    let axes = each(&block.axes, |axis| axis.walk(walker));
    let predicate = block.predicate.walk(walker);
    walker.facts().learn_axes(block);
    // What the `T.init` asserts holds only in the step that runs it.
    let init = walker.scoped(|walker| block.init.walk(walker));
    let inside = Block { axes: Vec::new(), predicate: None, init: None, ..block.clone() };
    let new = inside.walk(walker);
    if axes.is_none() && predicate.is_none() && init.is_none() && new.is_none() {
        return None;
    }
    Some(Block {
        axes: axes.unwrap_or_else(|| block.axes.clone()),
        predicate: predicate.unwrap_or_else(|| block.predicate.clone()).filter(|predicate| !predicate.value.is_one()),
        init: init.unwrap_or_else(|| block.init.clone()),
        ..new.unwrap_or(inside)
    })
}
