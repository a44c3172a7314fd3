//! A statement of a kernel, with the statements around it.

use std::fmt::Display;
use std::sync::Arc;

use super::Outcome;
use crate::arith::Analyzer;
use crate::ir::invocation::Datum;
use crate::ir::tir::{Axis, Block, Loop, Region, Stmt, StmtKind};
use crate::ir::walk::any_prim;
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{Buffer, Origin, PrimExpr, PrimKind};
use crate::kernel::bindings::Bindings;
use crate::kernel::context::{self, Frame};
use crate::kernel::footprint::{Sweep, is_in_bounds, points};
use crate::kernel::{Model, effects};
use crate::text::counted;
use crate::validate::{Code, Refusal};

#[derive(Clone)]
pub struct Path {
    pub model: Arc<Model>,
    /// That of the function in its module.
    pub position: usize,
    /// Outermost first. A statement's *depth* is its position here.
    pub around: Vec<Stmt>,
    pub stmt: Stmt,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Read,
    Write,
}

impl Role {
    pub fn name(self) -> &'static str {
        if self == Role::Read { "read" } else { "write" }
    }

    pub fn named(name: &str) -> Option<Role> {
        [Role::Read, Role::Write].into_iter().find(|role| role.name() == name)
    }

    /// How a script picks a block's region.
    pub fn argument(self, index: usize) -> Datum {
        Datum::List(vec![self.name().into(), (index as i64).into()])
    }
}

/// A loop's variable, or a block's name.
pub fn name(stmt: &Stmt) -> &str {
    stmt.as_loop().map(|inner| &inner.var.name).or(stmt.as_block().map(|block| &block.name)).map_or("", |name| name)
}

pub fn describe(stmt: &Stmt) -> String {
    match stmt.kind {
        StmtKind::For(_) => format!("loop `{}`", name(stmt)),
        StmtKind::Block(_) => format!("block `{}`", name(stmt)),
        _ => "this statement".into(),
    }
}

pub fn is_block(stmt: &Stmt) -> bool {
    stmt.as_block().is_some()
}

impl Path {
    /// The first statement that passes the test.
    pub fn find(model: &Arc<Model>, position: usize, test: impl Fn(&Stmt) -> bool) -> Option<Path> {
        Path::all(model, position, test).into_iter().next()
    }

    /// Every statement that passes the test, outer ones first.
    pub fn all(model: &Arc<Model>, position: usize, test: impl Fn(&Stmt) -> bool) -> Vec<Path> {
        let mut found = Vec::new();
        for stmt in &model.function.body {
            let mut path = Path { model: model.clone(), position, around: Vec::new(), stmt: stmt.clone() };
            found.extend(test(stmt).then(|| path.clone()));
            path.search(&test, true, &mut found);
        }
        found
    }

    /// The parts of a block's `T.where` that are about the kernel's sizes alone.
    pub fn fixed_guards(&self) -> Vec<PrimExpr> {
        let Some(predicate) = self.stmt.as_block().and_then(context::predicate) else { return Vec::new() };
        let sizes = used_vars(&self.model.function.params);
        let is_fixed = |guard: &&PrimExpr| effects::is_pure(*guard) && !uses_var(*guard, |var| !sizes.contains(var));
        predicate.conjuncts().into_iter().filter(is_fixed).cloned().collect()
    }

    /// The statements of the suite that holds the one at this depth.
    pub fn suite(&self, depth: usize) -> &[Stmt] {
        let suites = depth.checked_sub(1).into_iter().flat_map(|parent| context::suites(self.at(parent)));
        let holds = |suite: &&[Stmt]| suite.iter().any(|stmt| stmt.is(self.at(depth)));
        suites.map(|(_, suite)| suite).find(holds).unwrap_or_default()
    }

    fn search(&mut self, test: &impl Fn(&Stmt) -> bool, enters_found: bool, found: &mut Vec<Path>) {
        let parent = self.stmt.clone();
        self.around.push(parent.clone());
        for child in parent.children() {
            self.stmt = child.clone();
            let passes = test(child);
            found.extend(passes.then(|| self.clone()));
            if enters_found || !passes {
                self.search(test, enters_found, found);
            }
        }
        self.around.pop();
        self.stmt = parent;
    }

    /// The outermost blocks under the statement, leaving out those of its own `T.init`.
    pub fn child_blocks(&self) -> Vec<Path> {
        let mut found = Vec::new();
        self.clone().search(&is_block, false, &mut found);
        let init = self.stmt.as_block().and_then(|block| block.init.as_ref()).map_or(&[][..], |init| &init.value);
        found.retain(|block| !init.iter().any(|stmt| block.is_in(stmt)));
        found
    }

    pub fn only_block(&self) -> Outcome<Path> {
        let blocks = <[Path; 1]>::try_from(self.child_blocks());
        blocks.map(|[only]| only).map_err(|all| self.refuse(format!("must hold one block, but holds {}", all.len())))
    }

    pub fn child(&self, stmt: &Stmt) -> Path {
        let around = self.around.iter().chain([&self.stmt]).cloned().collect();
        Path { model: self.model.clone(), position: self.position, around, stmt: stmt.clone() }
    }

    /// The loop that is the whole body of this one.
    pub fn inner_loop(&self) -> Option<Path> {
        match &self.stmt.as_loop()?.body[..] {
            [only] if only.as_loop().is_some() => Some(self.child(only)),
            _ => None,
        }
    }

    pub fn depth(&self) -> usize {
        self.around.len()
    }

    /// The statement at this depth on the way down, which is the path's own from its depth on.
    pub fn at(&self, depth: usize) -> &Stmt {
        self.around.get(depth).unwrap_or(&self.stmt)
    }

    pub fn up_to(&self, depth: usize) -> Path {
        let around = self.around[..depth.min(self.depth())].to_vec();
        Path { model: self.model.clone(), position: self.position, around, stmt: self.at(depth).clone() }
    }

    /// Whether it is `outer`, or lies under it.
    pub fn is_in(&self, outer: &Stmt) -> bool {
        self.stmt.is(outer) || self.around.iter().any(|around| around.is(outer))
    }

    /// The number of statements that stand around both.
    pub fn shared_depth(&self, other: &Path) -> usize {
        self.around.iter().zip(&other.around).take_while(|(one, other)| one.is(other)).count()
    }

    /// The depth of the statements directly in the block around this one.
    pub fn scope_depth(&self) -> usize {
        self.around.iter().rposition(is_block).map_or(0, |block| block + 1)
    }

    /// The loops around the statement, as far out as the block that holds it, outermost first.
    pub fn scope_loops(&self) -> Vec<Path> {
        let depths = (self.scope_depth()..self.depth()).filter(|depth| self.around[*depth].as_loop().is_some());
        depths.map(|depth| self.up_to(depth)).collect()
    }

    /// The loops around the statement from this depth down.
    pub fn loops_from(&self, depth: usize) -> impl Iterator<Item = &Loop> {
        self.around.iter().skip(depth).filter_map(Stmt::as_loop)
    }

    pub fn the_loop(&self) -> Outcome<&Loop> {
        self.stmt.as_loop().ok_or_else(|| Refusal::misuse("a loop is needed here"))
    }

    pub fn the_block(&self) -> Outcome<&Block> {
        self.stmt.as_block().ok_or_else(|| Refusal::misuse("a block is needed here"))
    }

    pub fn name(&self) -> &str {
        name(&self.stmt)
    }

    /// Its place in the text, or that of the nearest statement that has one if an earlier step made it.
    pub fn origin(&self) -> Origin {
        let mut inside = None;
        self.stmt.any(&mut |stmt| {
            inside = Some(stmt.origin).filter(|origin| origin.is_written());
            inside.is_some()
        });
        let outside = || self.around.iter().rev().map(|outer| outer.origin).find(|origin| origin.is_written());
        inside.or_else(outside).unwrap_or(self.model.function.origin)
    }

    /// A refusal whose sentence starts with this loop or block.
    pub fn refuse(&self, problem: impl Display) -> Refusal {
        self.refuse_as(Code::NotApplicable, problem)
    }

    pub fn refuse_as(&self, code: Code, problem: impl Display) -> Refusal {
        Refusal::new(code, self.origin(), format!("{} {problem}", describe(&self.stmt)))
    }

    pub fn axes(&self) -> &[Axis] {
        self.stmt.as_block().map_or(&[], |block| &block.axes)
    }

    pub fn regions(&self, role: Role) -> &[Region] {
        let block = self.stmt.as_block();
        let regions = block.and_then(|block| (if role == Role::Read { &block.reads } else { &block.writes }).as_ref());
        regions.map_or(&[], |regions| &regions.value)
    }

    pub fn region(&self, role: Role, index: i64) -> Outcome<&Region> {
        let regions = self.regions(role);
        usize::try_from(index).ok().and_then(|index| regions.get(index)).ok_or_else(|| {
            let count = counted(regions.len(), "region", "regions");
            self.refuse(format!("{}s {count}, so there is none at index {index}", role.name()))
        })
    }

    pub fn regions_of<'a>(&'a self, role: Role, buffer: &'a Buffer) -> impl Iterator<Item = &'a Region> {
        self.regions(role).iter().filter(move |region| region.buffer == *buffer)
    }

    pub fn uses(&self, role: Role, buffer: &Buffer) -> bool {
        self.regions_of(role, buffer).next().is_some()
    }

    /// Whether this block touches, in one role, a buffer that the other touches in another.
    pub fn meets(&self, role: Role, other: &Path, other_role: Role) -> bool {
        self.regions(role).iter().any(|region| other.uses(other_role, &region.buffer))
    }

    /// The block around this one that allocates a buffer.
    pub fn allocation_of(&self, buffer: &Buffer) -> Option<Path> {
        let allocates = |depth: &usize| self.at(*depth).as_block().is_some_and(|block| block.allocs.contains(buffer));
        (0..=self.depth()).rfind(allocates).map(|depth| self.up_to(depth))
    }

    /// A region of the block in terms of the loops, not its axes.
    pub fn bound(&self, region: &Region) -> Region {
        self.stmt.as_block().map_or_else(|| region.clone(), |block| block.bindings().apply(region))
    }

    /// The region with the whole dimension in place of each range that could not be evaluated elsewhere. A load can be
    /// if its buffer never changes, and if it is in bounds by what is `known` there.
    pub fn hoistable(&self, mut region: Region, mut known: Option<&mut Analyzer>) -> Region {
        let mut is_tied = |part: &PrimExpr| match part.kind() {
            Some(PrimKind::Load(buffer, indices)) => {
                let is_safe = known.as_mut().is_none_or(|known| is_in_bounds(known, buffer, &points(indices)));
                !self.model.memory().is_constant(buffer) || !is_safe
            }
            _ => effects::of(part) != effects::Effect::None,
        };
        for (range, whole) in region.ranges.iter_mut().zip(Region::whole(&region.buffer).ranges) {
            if any_prim(range, &mut is_tied) {
                *range = whole;
            }
        }
        region
    }

    /// The loops from this depth down to the statement, and the conditions under which it runs in them.
    pub fn sweep(&self, depth: usize) -> Sweep {
        let mut frames = context::along(&self.around[depth.min(self.depth())..], &self.stmt);
        frames.extend(self.stmt.as_block().and_then(context::predicate).map(Frame::Guard));
        Sweep::of_frames(&frames)
    }

    /// The block's axes, with the loops from this depth down.
    pub fn bindings(&self, depth: usize) -> Bindings {
        Bindings { sweep: self.sweep(depth), known: self.context(depth), axes: self.axes().to_vec() }
    }

    /// An analyzer that knows the ranges of the loops and axes above this depth, and that no size is negative.
    pub fn context(&self, depth: usize) -> Analyzer {
        let mut frames = context::of_function(&self.model.function);
        frames.extend(self.around.iter().chain([&self.stmt]).take(depth).flat_map(context::header));
        let mut analyzer = Analyzer::default();
        for frame in frames {
            match frame {
                Frame::Fact(holds) => analyzer.assume(&holds),
                // A range that is loaded may have another value by now.
                Frame::Loop(var, range, _) if effects::is_pure(&range) => analyzer.bind(&var, &range),
                Frame::Block(stmt) => {
                    let axes = stmt.as_block().into_iter().flat_map(|block| &block.axes);
                    axes.for_each(|axis| analyzer.bind(&axis.var, &axis.domain));
                }
                _ => {}
            }
        }
        analyzer
    }

    /// What is known where the statement starts.
    pub fn analyzer(&self) -> Analyzer {
        self.context(self.depth())
    }

    /// Refuses unless the statements from this depth down are loops that hold nothing but the way to this one.
    pub fn perfect_nest(&self, depth: usize) -> Outcome<()> {
        for (depth, outer) in self.around.iter().enumerate().skip(depth) {
            let own = describe(&self.stmt);
            let Some(inner) = outer.as_loop() else {
                return Err(self.up_to(depth).refuse(format!("stands between {own} and the loops around it")));
            };
            if let Some(stranger) = inner.body.iter().find(|child| !child.is(self.at(depth + 1))) {
                let problem = format!("shares {} with {own}, which must be alone in it", describe(outer));
                return Err(self.up_to(depth).child(stranger).refuse(problem));
            }
        }
        Ok(())
    }
}
