//! Stores a buffer's elements at other indices. For a parameter, this changes what callers must pass.
//!
//! ```text
//! B[i] = A[i], where B has 16     =>     B[i // 4, i % 4] = A[i], where B has 4 x 4
//! sch.transform_layout(B, "B", lambda i: (i // 4, i % 4))
//! ```

use super::inlining::transparent;
use super::padding::Padding;
use crate::arith::{self, Analyzer, IterMap, IterReader};
use crate::graph::uses::callees;
use crate::ir::invocation::Datum;
use crate::ir::tir::{Block, Loop, Param, Range, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Attr, Buffer, BufferData, DType, Lambda, Opaque, PrimExpr, PrimKind, Symbol, Var};
use crate::kernel::footprint::{Sweep, points};
use crate::kernel::regions;
use crate::schedule::args::Args;
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::schedule::{build, index_map};

pub const PRIMITIVE: Primitive = Primitive {
    name: "transform_layout",
    doc: "Stores a buffer's elements at other indices.",
    params: &["block", "buffer", "index_map", "pad_value", "assume_injective_transform"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let ((path, old, _), map) = (schedule.buffer_at(args)?, args.lambda("index_map")?);
    let is_param = path.model.function.buffers().any(|param| *param == old);
    let site = path.allocation_of(&old).or(is_param.then(|| path.up_to(0)));
    let site = site.ok_or_else(|| path.refuse(format!("uses `{}`, which is only a view of other memory", old.name)))?;
    transparent(&path, &old)?;
    let name = schedule.module.functions[path.position].name();
    if is_param && schedule.module.functions.iter().any(|other| callees(other).contains(name)) {
        return Err(path.refuse(format!(
            "uses the parameter `{}`, which this module's calls would still pass in its old layout",
            old.name
        )));
    }
    index_map::check_arity(&path, map, old.dims().len(), "indices")?;

    let dtype =
        old.dims().iter().map(|size| size.dtype().settled()).max_by_key(|dtype| dtype.bits).unwrap_or(DType::INT32);
    let element = |size: &PrimExpr| (Var::generated("index", dtype), Range::up_to(size.clone()));
    let (sweep, context) =
        (Sweep { loops: old.dims().iter().map(element).collect(), conditions: Vec::new() }, path.context(0));
    let results =
        index_map::apply(map, &sweep.loops.iter().map(|(var, _)| var.into()).collect::<Vec<_>>(), Some(dtype));
    let mapped = IterMap::new(&context, &results, &sweep.loops, &[]).ok().filter(IterMap::is_injective);
    let is_trusted = args.flag("assume_injective_transform", false)?;
    let ranges = match &mapped {
        Some(mapped) => Some(mapped.ranges()),
        None => sweep.span(&context, &points(&results)).into_iter().collect::<Option<Vec<_>>>().filter(|_| is_trusted),
    };
    let ranges = ranges.filter(|ranges| ranges.iter().all(|range| range.min.is_zero()) && old.strides.is_empty());
    let ranges = ranges.ok_or_else(|| {
        path.refuse(format!("needs a map that only splits, fuses and permutes the indices of a compact `{}`", old.name))
    })?;
    let shape = ranges.iter().map(|range| range.extent.clone()).collect();
    let new: Buffer = BufferData { shape: Some(shape), ..(*old).clone() }.into();

    let given = pad_value(args, &path, &new)?;
    let mut root = site.stmt.clone();
    if let Some(mapped) = mapped.filter(|mapped| !is_trusted && !mapped.fills_box()) {
        let loops: Vec<Loop> =
            ranges.into_iter().enumerate().map(|(index, range)| build::serial(format!("axis{index}"), range)).collect();
        let inverse = mapped.inverse(&loops.iter().map(|inner| (&inner.var).into()).collect::<Vec<_>>());
        let missing =
            || path.refuse(format!("would add padding to `{}`, so `pad_value` must say what it holds", old.name));
        let padding = Padding {
            old: &old,
            new: &new,
            loops,
            inverse: inverse.ok_or_else(missing)?,
            value: given.ok_or_else(missing)?,
        };
        if let Some(condition) = padding.condition(&context) {
            root = padding.added(&site, &condition)?;
        }
    }
    let mut relayout =
        Relayout { buffers: [&old, &new], map, dtype, context: site.analyzer(), loops: Vec::new(), is_stuck: false };
    let root = root.rewritten(&mut relayout);
    if relayout.is_stuck {
        return Err(path.refuse(format!(
            "shares `{}` with a vector access or with code that the analyzer cannot follow",
            old.name
        )));
    }
    let mut function = site.replaced(root);
    for param in &mut function.params {
        if let Param::Buffer { buffer, .. } = param
            && *buffer == old
        {
            *buffer = new.clone();
        }
    }
    schedule.commit(&path, function)?;
    Ok(Datum::NONE)
}

/// A function of the new indices, if a value is given.
fn pad_value(args: &Args, path: &Path, new: &Buffer) -> Outcome<Option<Lambda>> {
    let constant = |value: PrimExpr| {
        let params = new.dims().iter().map(|_| Var::generated("index", DType::HOST_INT)).collect();
        Lambda { params, results: vec![value], inverse: None, identity: Vec::new() }
    };
    let given = match args.get("pad_value") {
        None => return Ok(None),
        Some(Datum::Attr(Attr::Lambda(given))) => (**given).clone(),
        Some(Datum::Attr(Attr::Int(number))) => constant(PrimExpr::literal(*number)),
        Some(Datum::Attr(Attr::Float(number))) => constant(PrimExpr::Float(*number, DType::FLOAT32)),
        Some(Datum::Attr(Attr::Prim(given))) => constant(given.clone()),
        Some(_) => return Err(args.needs("pad_value", "a number, or a `lambda` of the new indices")),
    };
    index_map::check_arity(path, &given, new.dims().len(), "indices")?;
    match &given.results[..] {
        [only] if only.dtype().may_equal(new.dtype) => Ok(Some(given)),
        _ => Err(path.refuse(format!("needs one `pad_value` of the type of `{}`, which is {}", new.name, new.dtype))),
    }
}

/// Turns each access to the new buffer, and infers the regions of it anew.
struct Relayout<'a> {
    buffers: [&'a Buffer; 2],
    map: &'a Lambda,
    dtype: DType,
    context: Analyzer,
    /// The loops and axes around the current statement.
    loops: Vec<(Var, Range)>,
    is_stuck: bool,
}

impl Relayout<'_> {
    fn mapped(&mut self, indices: &[PrimExpr]) -> Vec<PrimExpr> {
        self.is_stuck |= indices.iter().any(|index| !index.dtype().is_scalar());
        let mut analyzer = Sweep { loops: self.loops.clone(), conditions: Vec::new() }.analyzer(&self.context);
        let mut reader = IterReader::new(&self.context, &self.loops, &[]);
        let tidy = |index: PrimExpr| {
            let candidates =
                [reader.as_mut().and_then(|reader| reader.respelled(&index)), Some(analyzer.simplify(&index))];
            candidates
                .into_iter()
                .flatten()
                .fold(index, |best, other| if arith::size(&other) < arith::size(&best) { other } else { best })
        };
        index_map::apply(
            self.map,
            indices,
            Some(self.dtype).filter(|dtype| indices.iter().all(|index| index.dtype() == *dtype)),
        )
        .into_iter()
        .map(tidy)
        .collect()
    }
}

impl Walker for Relayout<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let ([old, new], inner) = (self.buffers, expr.descend(self));
        match inner.as_ref().unwrap_or(expr).kind() {
            Some(PrimKind::Load(buffer, indices)) if buffer == old => Some(PrimExpr::load(new, self.mapped(indices))),
            _ => inner,
        }
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let ([old, new], outer) = (self.buffers, self.loops.len());
        self.loops.extend(stmt.as_loop().map(|inner| (inner.var.clone(), inner.range.clone())));
        self.loops.extend(
            stmt.as_block().iter().flat_map(|block| &block.axes).map(|axis| (axis.var.clone(), axis.domain.clone())),
        );
        let inner = stmt.descend(self);
        let kind = match &inner.as_ref().unwrap_or(stmt).kind {
            StmtKind::Store { buffer, indices, value } if buffer == old => Some(StmtKind::Store {
                buffer: new.clone(),
                indices: self.mapped(indices).into(),
                value: value.clone(),
            }),
            StmtKind::Block(block) => {
                let mut block = block.clone();
                block.allocs.iter_mut().filter(|own| *own == old).for_each(|own| *own = new.clone());
                let (reads, writes) = regions::infer(&Block {
                    reads: None,
                    writes: None,
                    init: None,
                    body: block.init.iter().flat_map(|init| &init.value).chain(&block.body).cloned().collect(),
                    ..(*block).clone()
                });
                for (declared, inferred) in [(&mut block.reads, reads), (&mut block.writes, writes)] {
                    for region in declared
                        .iter_mut()
                        .flat_map(|declared| &mut declared.value)
                        .filter(|region| region.buffer == *old)
                    {
                        *region = inferred
                            .iter()
                            .find(|found| found.buffer == *new)
                            .cloned()
                            .unwrap_or_else(|| Region::whole(new));
                    }
                }
                Some(StmtKind::Block(block))
            }
            _ => None,
        };
        self.loops.truncate(outer);
        kind.map(|kind| Stmt::new(kind, stmt.origin)).or(inner)
    }

    fn opaque(&mut self, code: &Opaque) {
        self.is_stuck |= code.uses.contains(&Symbol::Buffer(self.buffers[0].clone()));
    }
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some((role, index, buffer)) = cursor.pointed().filter(|(.., buffer)| !buffer.dims().is_empty()) else {
        return Vec::new();
    };
    let offer = |how: String, map| Offer::new(how, [place(&cursor.path), value(role.argument(index)), map]);
    let params: Vec<Var> =
        (0..buffer.dims().len()).map(|index| Var::generated(format!("i{index}"), DType::HOST_INT)).collect();
    let other = offer(
        format!("store {} by the map…", buffer.name),
        asked(index_map::template(params.iter().map(|param| param.name.as_str()))),
    );
    let mut results: Vec<PrimExpr> = params.iter().map(PrimExpr::from).collect();
    let Some(row) = results.len().checked_sub(2).filter(|_| cursor.path.allocation_of(buffer).is_some()) else {
        return vec![other];
    };
    results.swap(row, row + 1);
    let transposed = Datum::Attr(Attr::Lambda(Lambda { params, results, inverse: None, identity: Vec::new() }.into()));
    Offer::alike([offer(format!("store {} transposed", buffer.name), value(transposed)), other])
}
