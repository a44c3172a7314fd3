//! Loads, stores and regions of buffers.

use std::sync::Arc;

use super::expr::is_certain;
use crate::arith;
use crate::diagnostic::Rule;
use crate::frontend::args::{Arg, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{Range, Region, StmtKind};
use crate::ir::{Buffer, DType, PrimExpr, PrimKind, Why};
use crate::text::counted;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("BufferLoad", |lowerer, args| match args.positional() {
        [Arg { value: Value::Buffer(buffer), .. }, indices] => lowerer.index_buffer(buffer, indices, args.call),
        _ => Err(Why::Unmodelled),
    }),
    Builtin::new("buffer_store", |lowerer, args| match &args.list[..] {
        [Arg { value: Value::Buffer(buffer), .. }, value, indices] if args.keywords().is_empty() => {
            lowerer.store(buffer, indices, indices.at, value, args.call).map(|()| Value::None)
        }
        _ => Err(Why::Unmodelled),
    }),
];

/// The index that takes `extent` elements from `start` as one vector.
fn ramp(start: PrimExpr, extent: &PrimExpr, step: i64) -> Option<PrimExpr> {
    let count = arith::simplify(&extent.clone().ceil_div(step));
    let (lanes, dtype) = (super::expr::lanes(&count)?, start.dtype().settled());
    let parts = [start.clone(), PrimExpr::constant(step, dtype), PrimExpr::lane_count(lanes)];
    Some(if lanes == 1 { start } else { PrimExpr::intrinsic("Ramp", parts, dtype.with_lanes(lanes)) })
}

impl Lowerer<'_> {
    /// Why something that is indexed has no elements. A variable that is a number certainly has none.
    pub fn not_a_buffer(&mut self, base: &Arg) -> Why {
        match &base.value {
            Value::Prim(PrimExpr::Var(var)) if var.dtype().is_scalar() && var.dtype() != DType::HANDLE => {
                self.expected("a buffer", &base.value, base.at)
            }
            other => other.unknown().unwrap_or(Why::Unmodelled),
        }
    }

    fn wrong_index_count(&mut self, buffer: &Buffer, count: usize, at: Place) -> Why {
        let (rank, given) =
            (counted(buffer.dims().len(), "dimension", "dimensions"), counted(count, "index", "indices"));
        self.report(Rule::IndexCount, at, format!("`{}` has {rank}, but is given {given}", buffer.name))
    }

    /// `buffer[index]`: an element, or a region if it has slices or too few indices.
    pub fn index_buffer(&mut self, buffer: &Buffer, index: &Arg, at: Place) -> Eval<Value> {
        let items = index.spread();
        let rank = buffer.shape.as_ref().map_or(items.len(), |shape| shape.len());
        if let Some(why) = index.value.unknown().filter(|_| rank != 1) {
            // It may be a tuple of any length.
            return Err(why);
        }
        if items.len() > rank {
            return Err(self.wrong_index_count(buffer, items.len(), at));
        }
        if items.iter().any(|item| matches!(item.value, Value::Unknown(_))) && at.text().contains("...") {
            return Err(Why::Unmodelled);
        }
        if items.len() == rank && !items.iter().any(|item| matches!(item.value, Value::Slice(_))) {
            let indices: Vec<Eval<PrimExpr>> = items.iter().map(|item| self.scalar(item)).collect();
            return Ok(Value::Prim(
                PrimExpr::load(buffer, indices.into_iter().collect::<Eval<Vec<_>>>()?).at(self.origin(at)),
            ));
        }
        let (mut ranges, mut steps) = (Vec::new(), Vec::new());
        for (position, item) in items.iter().enumerate() {
            let Value::Slice(bounds) = &item.value else {
                ranges.push(Range::point(self.scalar(item)?));
                steps.push(None);
                continue;
            };
            let mut bound = |value: &Value| {
                (!matches!(value, Value::None)).then(|| self.scalar(&Arg::new(value.clone(), item.at))).transpose()
            };
            let (start, stop, step) = (bound(&bounds[0])?, bound(&bounds[1])?, bound(&bounds[2])?);
            let stop = stop.or_else(|| buffer.dims().get(position).cloned()).ok_or(Why::Host)?;
            let (min, stop, _) =
                PrimExpr::matched(start.unwrap_or(PrimExpr::literal(0)), stop).map_err(|_| Why::Unmodelled)?;
            ranges.push(Range {
                extent: if min.is_zero() { super::expr::shortened(stop) } else { arith::simplify(&(stop - &min)) },
                min,
            });
            steps.push(step.map(|step| step.as_int().filter(|step| *step > 0).ok_or(Why::Unmodelled)).transpose()?);
        }
        if steps.iter().any(Option::is_some) {
            let indices =
                ranges.into_iter().zip(steps).map(|(range, step)| ramp(range.min, &range.extent, step.unwrap_or(1)));
            return Ok(Value::Prim(
                PrimExpr::load(buffer, indices.collect::<Option<Vec<_>>>().ok_or(Why::Unmodelled)?).at(self.origin(at)),
            ));
        }
        ranges.extend(Region::whole(buffer).ranges.into_iter().skip(items.len()));
        Ok(Value::Region(Arc::new(Region { buffer: buffer.clone(), ranges }), items.len()))
    }

    /// A region used as a value: a vector along its last dimension.
    pub(super) fn load_region(&mut self, region: &Region, written: usize, at: Place) -> Eval<PrimExpr> {
        if written < region.ranges.len() {
            return Err(self.wrong_index_count(&region.buffer, written, at));
        }
        let indices = region.ranges.iter().map(|range| ramp(range.min.clone(), &range.extent, 1));
        Ok(PrimExpr::load(&region.buffer, indices.collect::<Option<Vec<_>>>().ok_or(Why::Unmodelled)?)
            .at(self.origin(at)))
    }

    pub(super) fn region(&mut self, arg: &Arg) -> Eval<Region> {
        match &arg.value {
            Value::Region(region, _) => Ok((**region).clone()),
            Value::Prim(value) if let Some(PrimKind::Load(buffer, indices)) = value.kind() => {
                Ok(Region::of_element(buffer, indices))
            }
            Value::Buffer(_) if !self.is_recent() => Err(Why::Unmodelled),
            other => Err(self.expected("a region such as `A[i, 0:8]`", other, arg.at)),
        }
    }

    pub(super) fn store(
        &mut self,
        buffer: &Buffer,
        index: &Arg,
        target: Place,
        value: &Arg,
        statement: Place,
    ) -> Eval<()> {
        let element =
            self.index_buffer(buffer, index, target).and_then(|element| self.scalar(&Arg::new(element, target)));
        let (element, value) = (element?, self.scalar(value));
        self.note(target, &Value::Prim(element.clone()));
        let Some(PrimKind::Load(_, indices)) = element.kind() else { return Err(Why::Unmodelled) };
        self.store_at(buffer, indices.clone(), value?, statement)
    }

    pub(super) fn store_at(
        &mut self,
        buffer: &Buffer,
        indices: Box<[PrimExpr]>,
        value: PrimExpr,
        statement: Place,
    ) -> Eval<()> {
        let lanes = indices.last().map_or(1, |last| last.dtype().lanes).saturating_mul(buffer.dtype.lanes);
        if value.dtype().lanes != lanes && !buffer.dtype.is_unknown() && indices.iter().chain([&value]).all(is_certain)
        {
            let message = format!("this stores {} where {} belongs", value.dtype(), buffer.dtype.with_lanes(lanes));
            return Err(self.report(Rule::LaneMismatch, statement, message));
        }
        let value = if value.dtype().lanes == lanes { value.coerce(buffer.dtype.with_lanes(lanes)) } else { value };
        self.add_stmt(StmtKind::Store { buffer: buffer.clone(), indices, value }, statement);
        Ok(())
    }
}
