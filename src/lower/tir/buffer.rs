//! Declaring, indexing and storing into buffers.

use std::sync::Arc;

use super::OpenKind;
use crate::arith;
use crate::diagnostic::Rule;
use crate::ir::tir::{Match, Param, Range, Region, StmtKind};
use crate::ir::{Attrs, Buffer, BufferData, DType, Dims, Naming, PrimExpr, PrimKind, Type, Var, Why};
use crate::lower::args::{Arg, Args, Place, given};
use crate::lower::lowerer::Lowerer;
use crate::lower::value::{Builtin, Eval, Value};
use crate::text::counted;

/// TVM's alignment for a buffer that asks for none.
const DEFAULT_ALIGN: i64 = 64;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("Buffer", |lowerer, args| Ok(Value::Buffer(lowerer.declare_buffer(args, "global")?.0))),
    Builtin::new("match_buffer", match_buffer),
    Builtin::new("sblock_alloc_buffer", block_alloc),
    Builtin::new("alloc_buffer", |lowerer, args| {
        if lowerer.cx.dialect.alloc_statement { lowerer.allocate(args, "global") } else { block_alloc(lowerer, args) }
    }),
    Builtin::new("alloc_local", |lowerer, args| lowerer.allocate(args, "local")),
    Builtin::new("alloc_shared", |lowerer, args| lowerer.allocate(args, "shared")),
    Builtin::new("decl_buffer", |lowerer, args| {
        let (buffer, annotations) = lowerer.declare_buffer(args, "global")?;
        let kind = if buffer.data.is_some() {
            StmtKind::Decl(buffer.clone())
        } else {
            StmtKind::Alloc { buffer: buffer.clone(), annotations }
        };
        lowerer.add_stmt(kind, args.call);
        Ok(Value::Buffer(buffer))
    }),
];

fn block_alloc(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (buffer, _) = lowerer.declare_buffer(args, "global")?;
    let owner = lowerer.tir.open.iter_mut().rev().find_map(|open| match &mut open.kind {
        OpenKind::Block(block) => Some(Some(block)),
        OpenKind::Unknown => Some(None),
        _ => None,
    });
    owner.flatten().ok_or(Why::Unmodelled)?.allocs.push(buffer.clone());
    Ok(Value::Buffer(buffer))
}

fn match_buffer(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let Some((source, rest)) = args.list.split_first().filter(|(source, _)| source.keyword.is_none()) else {
        return Err(Why::Unmodelled);
    };
    let rest = Args { list: rest.into(), ..*args };
    if let Value::Prim(PrimExpr::Var(handle)) = &source.value {
        let position = lowerer
            .tir
            .params
            .iter()
            .position(|param| matches!(param, Param::Scalar(var) if var == handle))
            .ok_or(Why::Unmodelled)?;
        let declared = lowerer.declare_buffer(&rest, "global");
        let buffer = declared
            .clone()
            .map_or_else(|_| BufferData::new(handle.name.clone(), None, DType::UNKNOWN).into(), |(buffer, _)| buffer);
        lowerer.tir.params[position] = Param::Buffer { buffer, handle: Some(handle.clone()) };
        return declared.map(|(buffer, _)| Value::Buffer(buffer));
    }
    if matches!(source.value, Value::Buffer(_))
        || !rest.list.iter().any(|arg| matches!(arg.keyword(), None | Some("shape")))
    {
        return Err(Why::Unmodelled);
    }
    let (source, declared) = (lowerer.region(source), lowerer.declare_buffer(&rest, "global"));
    let (source, (buffer, _)) = (source?, declared?);
    lowerer.current_block(args.callee)?.matches.push(Match { buffer: buffer.clone(), source });
    Ok(Value::Buffer(buffer))
}

pub fn buffer_attribute(buffer: &Buffer, name: &str) -> Eval<Value> {
    let scalars = |values: &[PrimExpr]| Value::tuple(values.iter().cloned().map(Value::Prim));
    match name {
        "data" => Ok(Value::Prim(PrimExpr::new(PrimKind::Data(buffer.clone()), DType::HANDLE))),
        "shape" => buffer.shape.as_deref().map(scalars).ok_or(Why::Host),
        "strides" => Ok(scalars(&buffer.strides)),
        "dtype" if !buffer.dtype.is_unknown() => Ok(Value::Str(buffer.dtype.to_string().into())),
        "elem_offset" => buffer.elem_offset.clone().map(Value::Prim).ok_or(Why::Unmodelled),
        _ => Err(Why::Unmodelled),
    }
}

/// The index that takes `range` as one vector.
fn ramp(start: PrimExpr, extent: &PrimExpr, step: i64) -> Option<PrimExpr> {
    let lanes = i16::try_from(extent.clone().ceil_div(step).as_int()?).ok().filter(|lanes| *lanes > 0)?;
    let dtype = start.dtype().settled();
    let parts = [start.clone(), PrimExpr::constant(step, dtype), PrimExpr::literal(lanes.into())];
    Some(if lanes == 1 { start } else { PrimExpr::intrinsic("Ramp", parts, dtype.with_lanes(lanes)) })
}

impl Lowerer<'_> {
    fn allocate(&mut self, args: &Args, scope: &str) -> Eval<Value> {
        let (buffer, annotations) = self.declare_buffer(args, scope)?;
        self.add_stmt(StmtKind::Alloc { buffer: buffer.clone(), annotations }, args.call);
        Ok(Value::Buffer(buffer))
    }

    /// Reads the arguments that every buffer constructor takes. Also returns the allocation's annotations.
    fn declare_buffer(&mut self, args: &Args, scope: &str) -> Eval<(Buffer, Attrs)> {
        let (name, naming) = self.next_target();
        let optional = [
            "dtype",
            "data",
            "strides",
            "elem_offset",
            "scope",
            "align",
            "offset_factor",
            "annotations",
            "buffer_type",
            "axis_separators",
            "byte_offset",
            "layout",
            "allocated_addr",
        ];
        let ([shape], [dtype, data, strides, offset, own_scope, align, factor, annotations, extras @ ..]) =
            self.bind_args(args, ["shape"], optional)?;
        let unless_unknown = |why| if why == Why::Reported { Err(why) } else { Ok(()) };
        let dtype = dtype
            .map_or(Ok(DType::FLOAT32), |dtype| self.dtype(dtype))
            .or_else(|why| unless_unknown(why).map(|()| DType::UNKNOWN))?;
        let shape = match shape.value.unknown() {
            Some(why) => unless_unknown(why).map(|()| None)?,
            None => Some(self.buffer_sizes(shape, false)?),
        };
        let mut buffer = BufferData {
            naming,
            scope: scope.into(),
            origin: self.origin(args.call),
            ..BufferData::new(name, shape, dtype)
        };
        match given(data) {
            // In 0.24 the third place is the scope.
            Some(Arg { value: Value::Str(scope), .. }) => buffer.scope = scope.clone(),
            data => buffer.data = data.map(|data| self.operand(data)).transpose()?,
        }
        buffer.strides = given(strides)
            .map(|strides| self.buffer_sizes(strides, true))
            .transpose()?
            .map_or(Vec::new(), |strides| strides.to_vec());
        buffer.elem_offset =
            given(offset).map(|offset| self.operand(offset)).transpose()?.filter(|offset| !offset.is_zero());
        if let Some(scope) = given(own_scope) {
            buffer.scope = self.string(scope).or_else(|why| unless_unknown(why).map(|()| "?".into()))?;
        }
        buffer.align = given(align)
            .map(|align| self.int(align))
            .transpose()?
            .filter(|align| *align > 0 && *align != DEFAULT_ALIGN);
        buffer.offset_factor = given(factor).map(|factor| self.int(factor)).transpose()?.filter(|factor| *factor > 0);
        for (keyword, extra) in optional[8..].iter().zip(extras).filter_map(|(keyword, extra)| Some((keyword, extra?)))
        {
            buffer.extras.push(((*keyword).into(), self.attr(extra)));
        }
        let annotations = given(annotations).map(|annotations| self.attrs(annotations)).transpose()?;
        Ok((buffer.into(), annotations.unwrap_or_default()))
    }

    /// A shape or strides. A string names a new size in a signature, and anywhere among strides.
    fn buffer_sizes(&mut self, sizes: &Arg, are_strides: bool) -> Eval<Dims> {
        let size = |size: &Arg| match &size.value {
            Value::Str(name) if are_strides => Ok(PrimExpr::Var(Var::generated(name.clone(), DType::INT32))),
            Value::Str(code) if self.tir.in_signature => {
                for name in code.split(|letter: char| !letter.is_alphanumeric() && letter != '_' && letter != '.') {
                    if name.starts_with(|first: char| first.is_alphabetic() || first == '_')
                        && !name.contains('.')
                        && self.lookup(name).is_none()
                    {
                        let var = Var::new(name, Type::Prim(DType::INT32), Naming::Written);
                        self.scopes.bind(name.into(), Value::of_var(&var), size.at.range());
                    }
                }
                let value = self.eval_text(code, size.at).into();
                self.scalar(&Arg::new(value, size.at))
            }
            _ => self.scalar(size),
        };
        sizes.spread().iter().map(size).collect()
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
            ranges.push(Range { extent: if min.is_zero() { stop } else { arith::simplify(&(stop - &min)) }, min });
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
            Value::Buffer(_) => Err(Why::Unmodelled),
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
        let value = if value.dtype().lanes == lanes { value.coerce(buffer.dtype.with_lanes(lanes)) } else { value };
        self.add_stmt(StmtKind::Store { buffer: buffer.clone(), indices, value }, statement);
        Ok(())
    }
}
