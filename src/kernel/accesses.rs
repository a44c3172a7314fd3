//! Lists every access of a kernel with its context, in the order in which one iteration makes them.

use std::ops::Range as Span;

use rustc_hash::FxHashMap;

use super::context::{Context, Frame, Resolver, Values};
use super::memory::{self, Memory, Storage};
use super::visit::{Touch, Unseen, Visitor, visit};
use crate::ir::tir::{LoopKind, Range, Region, Stmt, StmtKind, StmtNode};
use crate::ir::walk::{Node, any_prim};
use crate::ir::{BinOp, Buffer, DType, Naming, Origin, PrimExpr, PrimKind, Symbol, Var, equal};

const LANE: &str = "lane";

/// How an access is known.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Evidence {
    /// It is a load or a store.
    Seen,
    /// Unseen code stands in a block, and the block's regions say what it touches.
    Declared,
    /// Unseen code may make it, at any element.
    Possible,
}

#[derive(Clone)]
pub struct Access {
    pub storage: Storage,
    /// The buffer that it goes through, with matches resolved. Absent for what unseen code does without one.
    pub buffer: Option<Buffer>,
    /// In terms of the context. Two accesses to one storage meet exactly if their elements are equal.
    pub element: Vec<PrimExpr>,
    pub is_write: bool,
    pub evidence: Evidence,
    /// It has a loop for the lanes of a vector, and for each dimension of a declared region.
    pub context: Context,
    /// The depth at which the storage is allocated. Each iteration of the loops above has its own.
    pub lifetime: usize,
    /// Its place in the list.
    pub position: usize,
    pub stmt: Stmt,
    pub origin: Origin,
}

impl Access {
    pub fn name(&self) -> &str {
        self.buffer.as_ref().map_or("", |buffer| &buffer.name)
    }

    pub fn is_to(&self, buffer: &Buffer) -> bool {
        self.buffer.as_ref() == Some(buffer)
    }

    /// Whether a loop of its context is none of the kernel's, but stands for the lanes of a vector.
    pub fn is_lane(&self, var: &Var) -> bool {
        var.naming == Naming::Generated && var.name == LANE
    }

    /// The innermost block around it.
    pub fn block(&self) -> Option<&Stmt> {
        self.context.blocks(0).next_back()
    }
}

/// Where a statement that holds others stands.
struct Place {
    /// Of all its accesses, those of its own line included.
    span: Span<usize>,
    /// Where those of its suites start.
    first_inner: usize,
    outside: Context,
    /// With the frames of its header.
    inside: Context,
}

#[derive(Default)]
pub struct Accesses {
    all: Vec<Access>,
    by_storage: FxHashMap<Storage, Vec<usize>>,
    /// By the addresses of the statements.
    places: FxHashMap<usize, Place>,
    pub values: Values,
}

fn address(stmt: &Stmt) -> usize {
    std::ptr::from_ref::<StmtNode>(stmt).addr()
}

impl Accesses {
    /// `body` is the kernel's, or other statements on its buffers that stand inside the frames `around`.
    pub fn of(memory: &Memory, around: Vec<Frame>, body: &[Stmt]) -> Accesses {
        let mut lister = Lister {
            memory,
            resolver: Resolver::new(memory),
            found: Accesses::default(),
            lifetimes: FxHashMap::default(),
            open: Vec::new(),
        };
        around.into_iter().for_each(|frame| lister.enter(frame));
        visit(body, &mut lister);
        Accesses { values: lister.resolver.values, ..lister.found }
    }

    pub fn all(&self) -> &[Access] {
        &self.all
    }

    pub fn to<'a>(&'a self, storage: &Storage) -> impl Iterator<Item = &'a Access> + use<'a> {
        self.by_storage.get(storage).into_iter().flatten().map(|position| &self.all[*position])
    }

    /// Those of a statement, which must be one of the listed ones.
    pub fn of_stmt(&self, stmt: &Stmt) -> &[Access] {
        &self.all[self.places[&address(stmt)].span.clone()]
    }

    /// Those of consecutive statements.
    pub fn of_suite(&self, suite: &[Stmt]) -> &[Access] {
        let span = |stmt: &Stmt| &self.places[&address(stmt)].span;
        suite.first().zip(suite.last()).map_or(&[], |(first, last)| &self.all[span(first).start..span(last).end])
    }

    /// Those of a statement, without those of its own line, such as the loads in a loop's extent or in a block's predicate.
    pub fn under(&self, stmt: &Stmt) -> &[Access] {
        let place = &self.places[&address(stmt)];
        &self.all[place.first_inner..place.span.end]
    }

    /// The context in which a statement starts.
    pub fn outside(&self, stmt: &Stmt) -> &Context {
        &self.places[&address(stmt)].outside
    }

    /// The context of everything inside a statement.
    pub fn inside(&self, stmt: &Stmt) -> &Context {
        &self.places[&address(stmt)].inside
    }
}

/// Whether an access is among those of a part of the same list.
pub fn is_among(access: &Access, part: &[Access]) -> bool {
    part.first()
        .zip(part.last())
        .is_some_and(|(first, last)| (first.position..=last.position).contains(&access.position))
}

pub fn same_element(one: &[PrimExpr], other: &[PrimExpr]) -> Vec<PrimExpr> {
    one.iter().zip(other).map(|(one, other)| PrimExpr::binary(BinOp::Eq, one, other)).collect()
}

/// Whether a node reads an element through this very buffer.
pub fn loads(node: &impl Node, buffer: &Buffer) -> bool {
    any_prim(node, |part| matches!(part.kind(), Some(PrimKind::Load(source, _)) if source == buffer))
}

pub fn is_load_of(expr: &PrimExpr, buffer: &Buffer, indices: &[PrimExpr]) -> bool {
    matches!(expr.kind(), Some(PrimKind::Load(source, at)) if source == buffer && equal::same(&at[..], indices))
}

struct Lister<'a> {
    memory: &'a Memory,
    resolver: Resolver<'a>,
    found: Accesses,
    lifetimes: FxHashMap<Storage, usize>,
    /// The statements that have started and not ended, outermost first.
    open: Vec<(Stmt, Place)>,
}

impl Lister<'_> {
    fn push(&mut self, storage: Storage, target: Option<(Buffer, Vec<PrimExpr>)>, how: (bool, Evidence), at: Origin) {
        let Some((stmt, _)) = self.open.last() else { return };
        let (buffer, element) = target.unzip();
        let position = self.found.all.len();
        self.found.by_storage.entry(storage.clone()).or_default().push(position);
        self.found.all.push(Access {
            lifetime: self.lifetimes.get(&storage).copied().unwrap_or(0),
            storage,
            buffer,
            element: element.unwrap_or_default(),
            is_write: how.0,
            evidence: how.1,
            context: self.resolver.context.clone(),
            position,
            stmt: stmt.clone(),
            origin: if at.is_written() { at } else { stmt.origin },
        });
    }

    /// Lists an access at scalar indices.
    fn add(&mut self, buffer: &Buffer, indices: Vec<PrimExpr>, how: (bool, Evidence), at: Origin) {
        let storage = self.memory.storage(buffer);
        let ranges = indices.into_iter().map(Range::point).collect();
        let Region { buffer, ranges } = self.memory.unmatched(Region { buffer: buffer.clone(), ranges });
        let indices: Vec<PrimExpr> = ranges.into_iter().map(|range| range.min).collect();
        let element = if self.memory.is_told_by_indices(&storage) {
            self.resolver.resolve(&indices)
        } else {
            vec![self.flat_position(&storage, &buffer, &indices)]
        };
        self.push(storage, Some((buffer, element)), how, at);
    }

    /// Where an element lies, in a unit that all the views of its storage share.
    fn flat_position(&mut self, storage: &Storage, buffer: &Buffer, indices: &[PrimExpr]) -> PrimExpr {
        let Some(offset) = self.memory.offset(buffer, indices) else {
            return self.resolver.unknown("offset", DType::INT64);
        };
        let units = PrimExpr::literal(memory::element_bits(buffer) / self.memory.unit(storage));
        let first = self.resolver.resolve(&offset) * &units;
        self.each_of(&Range { min: first, extent: units })
    }

    /// An index that runs over a range, by a new loop of the context.
    fn each_of(&mut self, range: &Range) -> PrimExpr {
        if range.extent.is_one() {
            return range.min.clone();
        }
        let lane = Var::generated(LANE, range.extent.dtype().as_counter());
        self.resolver.enter(Frame::Loop(lane.clone(), Range::up_to(range.extent.clone()), LoopKind::Vectorized));
        range.min.clone() + &lane
    }

    fn scalar_index(&mut self, index: &PrimExpr) -> PrimExpr {
        match index.as_ramp() {
            Some([base, stride, lanes]) => base.clone() + self.each_of(&Range::up_to(lanes.clone())) * stride,
            None if index.dtype().is_scalar() => index.clone(),
            None => self.resolver.unknown("lane", index.dtype().element()),
        }
    }

    /// The innermost block that says what it reads and writes.
    fn declaring_block(&self) -> Option<Stmt> {
        let declares = |stmt: &&Stmt| {
            let Some(block) = stmt.as_block() else { return false };
            let has_region = [&block.reads, &block.writes].into_iter().flatten().any(|own| !own.value.is_empty());
            has_region || !block.axes.is_empty()
        };
        self.resolver.context.blocks(0).rfind(declares).cloned()
    }

    /// Lists the regions of the storages that unseen code is given. Returns those storages.
    fn add_declared(&mut self, block: &Stmt) -> Vec<Storage> {
        let mut declared = Vec::new();
        let Some(block) = block.as_block() else { return declared };
        for (regions, is_write) in [(&block.reads, false), (&block.writes, true)] {
            for region in regions.iter().flat_map(|regions| &regions.value) {
                if self.memory.escapes(&region.buffer) {
                    let outer = self.mark();
                    let indices = region.ranges.iter().map(|range| self.each_of(range)).collect();
                    self.add(&region.buffer, indices, (is_write, Evidence::Declared), Origin::none());
                    self.leave(outer);
                    declared.push(self.memory.storage(&region.buffer));
                }
            }
        }
        declared
    }

    fn add_possible(&mut self, storage: Storage, is_write: bool) {
        let buffer = if let Storage::Buffer(buffer) = &storage { Some(buffer.clone()) } else { None };
        // An element without indices meets every other.
        let target = buffer.map(|buffer| (buffer, Vec::new()));
        self.push(storage, target, (is_write, Evidence::Possible), Origin::none());
    }
}

impl Visitor for Lister<'_> {
    type Mark = Context;

    const ENTERS_CALLS: bool = true;

    fn mark(&self) -> Context {
        self.resolver.context.clone()
    }

    fn enter(&mut self, frame: Frame) {
        self.resolver.enter(frame);
    }

    fn leave(&mut self, mark: Context) {
        self.resolver.context = mark;
    }

    fn start(&mut self, stmt: &Stmt) {
        let first = self.found.all.len();
        let place = Place { span: first..first, first_inner: first, outside: self.mark(), inside: self.mark() };
        self.open.push((stmt.clone(), place));
    }

    fn open(&mut self, _: &Stmt) {
        if let Some((_, place)) = self.open.last_mut() {
            place.first_inner = self.found.all.len();
            place.inside = self.resolver.context.clone();
        }
    }

    fn end(&mut self, stmt: &Stmt) {
        let Some((_, mut place)) = self.open.pop() else { return };
        place.span.end = self.found.all.len();
        self.found.places.insert(address(stmt), place);
        // An assignment beside the scalar's allocation comes before all its reads.
        if let StmtKind::Store { buffer, value, .. } = &stmt.kind
            && self.memory.is_assigned_once(buffer)
            && value.dtype() == buffer.dtype
            && let Some(allocated) = self.lifetimes.get(&self.memory.storage(buffer))
            && self.resolver.context.frames(*allocated).iter().all(|frame| matches!(frame, Frame::Unknown(_)))
        {
            self.resolver.assign(buffer, value);
        }
    }

    fn allocate(&mut self, buffer: &Buffer) {
        if buffer.data.is_none() {
            self.lifetimes.insert(Storage::Buffer(buffer.clone()), self.resolver.context.depth());
        }
    }

    fn touch(&mut self, touch: Touch) {
        let outer = self.mark();
        let indices = touch.indices.iter().map(|index| self.scalar_index(index)).collect();
        self.add(touch.buffer, indices, (touch.is_write, Evidence::Seen), touch.origin);
        self.leave(outer);
    }

    fn unseen(&mut self, code: Unseen) {
        let given: Vec<Storage> = match code {
            Unseen::Call(call) => self.memory.passed_to(call),
            Unseen::Expression(code) | Unseen::Statement(code) => {
                let buffers =
                    code.uses.iter().filter_map(|own| if let Symbol::Buffer(own) = own { Some(own) } else { None });
                buffers.map(|buffer| self.memory.storage(buffer)).collect()
            }
        };
        let block = self.declaring_block();
        let declared = block.as_ref().map_or(Vec::new(), |block| self.add_declared(block));
        // Regions that are inferred do not show the loads which Python would build.
        let is_declared = |storage: &Storage| declared.contains(storage) && !matches!(code, Unseen::Expression(_));
        for storage in given.into_iter().filter(|storage| !is_declared(storage)) {
            self.add_possible(storage.clone(), false);
            // Python that builds an expression makes no store.
            if !matches!(code, Unseen::Expression(_)) {
                self.add_possible(storage, true);
            }
        }
        let evidence = if block.is_some() { Evidence::Declared } else { Evidence::Possible };
        self.push(Storage::World, None, (true, evidence), Origin::none());
    }
}
