//! Gives every buffer one dimension. A parameter keeps its shape, and is used through a flat view.
//!
//! ```text
//! def f(A: T.Buffer((4, 8))):           def f(A: T.Buffer((4, 8))):
//!     for i, j in T.grid(4, 8):    =>       A_1 = T.decl_buffer((32,), data=A.data)
//!         A[i, j] = 0                       for i, j in T.grid(4, 8):
//!                                               A_1[i * 8 + j] = 0
//! ```

use rustc_hash::{FxHashMap, FxHashSet};

use super::edit::{reshaped, unfollowed, walked};
use super::facts::{Facts, Informed};
use super::lanes::combined;
use super::{Rewritten, except, has, has_block, offer, plain, reduces_across_threads, require_no_matches};
use crate::arith::{self, Analyzer};
use crate::ir::tir::{PrimFunc, Range, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Attr, BinOp, Buffer, BufferData, DType, Naming, Opaque, Origin, PrimExpr, PrimKind, Symbol, equal};
use crate::kernel::Model;
use crate::kernel::effects::is_pure;
use crate::passes::Pass;
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "tirx",
    name: "FlattenBuffer",
    doc: "Gives every buffer one dimension.",
    transform: |module, call| except(module, reduces_across_threads, |module| plain(module, call, flattened)),
    results: Results::Kept,
    offer: |_, function| {
        let is_nested = |stmt: &Stmt| matches!(&stmt.kind, StmtKind::Store { indices, .. } if indices.len() != 1);
        offer(function, "give every buffer one dimension", |kernel| {
            !has_block(&kernel.function.body, |_| true) && has(&kernel.function.body, is_nested)
        })
    },
};

fn flattened(model: &Model) -> Rewritten {
    let kernel = &*model.function;
    require_no_matches(model)?;
    let mut flattener = Flattener {
        kernel,
        facts: Facts::of(kernel),
        flat: FxHashMap::default(),
        used: FxHashSet::default(),
        refusal: None,
    };
    for param in kernel.buffers() {
        let data = Some(PrimExpr::new(PrimKind::Data(param.clone()), DType::HANDLE));
        let view = BufferData {
            data,
            naming: Naming::Generated,
            origin: Origin::none(),
            ..flattener.one_dimensional(param, false)
        };
        flattener.flat.insert(param.clone(), view.into());
    }
    let body = walked(&mut flattener, &kernel.body);
    let Flattener { flat, used, refusal, .. } = flattener;
    let views = kernel.buffers().filter(|param| used.contains(*param)).filter_map(|param| flat.get(param));
    let body: Vec<Stmt> =
        views.map(|view| Stmt::new(StmtKind::Decl(view.clone()), Origin::none())).chain(body).collect();
    refusal.map_or(Ok(Some(body).filter(|body| !equal::same(body, &kernel.body))), Err)
}

struct Flattener<'a> {
    kernel: &'a PrimFunc,
    facts: Facts,
    flat: FxHashMap<Buffer, Buffer>,
    used: FxHashSet<Buffer>,
    refusal: Option<Refusal>,
}

/// Where an element lies, counted from the buffer's data pointer.
fn position(buffer: &Buffer, indices: &[PrimExpr]) -> PrimExpr {
    let add = |left, right| combined(BinOp::Add, left, right);
    let times = |left, right: &PrimExpr| combined(BinOp::Mul, left, right.clone());
    let dtype = indices.first().map_or(DType::INT32, |index| index.dtype().element().settled());
    let start = PrimExpr::constant(0, dtype);
    let within = match buffer.strides.is_empty() {
        true => {
            indices.iter().zip(buffer.dims()).fold(start, |outer, (index, size)| add(times(outer, size), index.clone()))
        }
        false => indices
            .iter()
            .zip(&buffer.strides)
            .fold(start, |sum, (index, stride)| add(sum, times(index.clone(), stride))),
    };
    offset(buffer).into_iter().fold(within, add)
}

fn offset(buffer: &Buffer) -> Option<PrimExpr> {
    let dtype = buffer.dims().first().map_or(DType::INT32, |first| first.dtype().settled());
    let bound = |_| PrimExpr::intrinsic("elem_offset", [PrimExpr::object("", Attr::Buffer(buffer.clone()))], dtype);
    buffer.elem_offset.clone().or(buffer.offset_factor.map(bound))
}

impl Flattener<'_> {
    fn refuse(&mut self, buffer: &Buffer, problem: &str) {
        self.refusal.get_or_insert(Refusal::not_applicable(
            buffer.origin,
            format!("`{}` cannot be flattened, since {problem}", buffer.name),
        ));
    }

    fn one_dimensional(&mut self, buffer: &Buffer, is_allocated: bool) -> BufferData {
        let dims = buffer.dims();
        let mut size = match buffer.strides.first().zip(dims.first()) {
            Some((stride, rows)) => stride.clone() * rows,
            None => dims.iter().fold(PrimExpr::literal(1), |size, dim| size * dim),
        };
        let last: Vec<PrimExpr> = dims.iter().map(|dim| dim.clone() - 1).collect();
        let end = position(buffer, &last) + 1;
        // The first stride need not be the largest.
        if is_allocated
            && (!buffer.strides.is_empty() || buffer.elem_offset.is_some())
            && !Analyzer::default().at_most(&end, &size)
        {
            size = size.max(end);
        }
        let mut flat = reshaped(buffer, vec![Analyzer::shallow().tidy(&size)], Vec::new());
        // The offset is now a part of each index.
        if let Some(offset) = offset(buffer) {
            let elem_offset = Some(PrimExpr::constant(0, offset.dtype().settled()));
            let offset_factor = buffer.offset_factor.filter(|factor| *factor > 1);
            flat =
                reshaped(&BufferData { elem_offset, offset_factor, ..flat.clone() }, flat.dims().to_vec(), Vec::new());
        }
        if !self.kernel.schedulable && !buffer.is_scalar && !flat.extras.iter().any(|(keyword, _)| keyword == "layout")
        {
            flat.extras.push(("layout".into(), Attr::None));
        }
        flat
    }

    fn check(&mut self, buffer: &Buffer) {
        let count = arith::product(buffer.dims()).as_int();
        if buffer.shape.is_none() {
            self.refuse(buffer, "its shape is not known");
        } else if buffer.extras.iter().any(|(keyword, value)| {
            !matches!(value, Attr::None) && matches!(keyword.as_str(), "layout" | "axis_separators")
        }) {
            self.refuse(buffer, "it has a layout of its own");
        } else if count > Some(i32::MAX.into()) && buffer.dims().iter().all(|dim| dim.dtype().bits <= 32) {
            self.refuse(buffer, "its elements cannot be counted in `int32`");
        } else if !is_pure(&[buffer.dims().get(1..).unwrap_or_default(), &buffer.strides].concat()) {
            self.refuse(buffer, "its strides are loaded from memory");
        }
    }

    fn index(&mut self, buffer: &Buffer, indices: &[PrimExpr]) -> PrimExpr {
        let position = position(buffer, indices).rewritten(self);
        self.facts.simplified(&position)
    }

    fn region(&mut self, region: &Region) -> Region {
        let Some(buffer) = self.buffer(&region.buffer) else { return region.clone() };
        let first: Vec<PrimExpr> = region.ranges.iter().map(|range| range.min.clone()).collect();
        let last: Vec<PrimExpr> = region.ranges.iter().map(|range| range.end() - 1).collect();
        let (min, last) = (self.index(&region.buffer, &first), self.index(&region.buffer, &last));
        Region { buffer, ranges: vec![Range { extent: self.facts.simplified(&(last + 1 - &min)), min }] }
    }
}

impl Informed for Flattener<'_> {
    fn facts(&mut self) -> &mut Facts {
        &mut self.facts
    }
}

impl Walker for Flattener<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind()? {
            PrimKind::Load(buffer, indices) if let Some(flat) = self.buffer(buffer) => {
                Some(PrimExpr::load(&flat, [self.index(buffer, indices)]))
            }
            PrimKind::Intrinsic(name, _) if name == "elem_offset" => None,
            PrimKind::Object(object) if let Attr::Region(region) = &object.1 => {
                self.refuse(&region.buffer, "a region of it is passed to a call");
                None
            }
            _ => expr.descend(self),
        }
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let kind = match &stmt.kind {
            StmtKind::Store { buffer, indices, value } if let Some(flat) = self.buffer(buffer) => {
                self.scoped(|this| StmtKind::Store {
                    value: value.rewritten(this),
                    buffer: flat,
                    indices: [this.index(buffer, indices)].into(),
                })
            }
            StmtKind::Block(block) => {
                let mut bare = block.clone();
                let regions = [bare.reads.take(), bare.writes.take()];
                let entered = self.enter(&Stmt::new(StmtKind::Block(bare.clone()), stmt.origin));
                let mut new = entered.as_ref().and_then(Stmt::as_block).unwrap_or(&bare).clone();
                [new.reads, new.writes] = regions;
                for region in
                    [&mut new.reads, &mut new.writes].into_iter().flatten().flat_map(|regions| &mut regions.value)
                {
                    *region = self.region(region);
                }
                StmtKind::Block(new.into())
            }
            // A name that the author gave to a part of an index stays.
            StmtKind::Bind { .. } => return stmt.descend(self),
            _ => return self.enter(stmt),
        };
        Some(Stmt::new(kind, stmt.origin))
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        let flat = self.flat.get(buffer)?.clone();
        if self.used.insert(buffer.clone()) {
            self.check(buffer);
        }
        Some(flat)
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        let views_param = |data: &PrimExpr| matches!(data.kind(), Some(PrimKind::Data(source)) if self.kernel.buffers().any(|param| param == source));
        let mut flat = self.one_dimensional(buffer, buffer.data.is_none());
        flat.shape = flat.shape.rewritten(self);
        if !buffer.data.as_ref().is_some_and(views_param) {
            flat.data = flat.data.rewritten(self);
        }
        let flat = Buffer::from(flat);
        self.flat.insert(buffer.clone(), flat.clone());
        Some(flat)
    }

    fn opaque(&mut self, code: &Opaque) {
        if code.uses.iter().any(|symbol| matches!(symbol, Symbol::Buffer(_))) {
            self.refusal.get_or_insert(unfollowed(code, self.kernel.origin));
        }
    }
}
