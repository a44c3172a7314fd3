//! Declaring, allocating and matching buffers.

use crate::arith;
use crate::diagnostic::Rule;
use crate::dialect::Evidence;
use crate::frontend::args::{Arg, Args, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::{Match, Param, Region, StmtKind};
use crate::ir::{Attr, Attrs, Buffer, BufferData, DType, Dims, PrimExpr, Type, Var, Why};
use crate::print;

/// TVM's alignment for a buffer that asks for none.
const DEFAULT_ALIGN: i64 = 64;

const UNKNOWN_SCOPE: &str = "?";

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("Buffer", describe),
    Builtin::new("buffer", describe),
    Builtin::new("buffer_decl", describe),
    Builtin::new("match_buffer", match_buffer),
    Builtin::new("sblock_alloc_buffer", |lowerer, args| {
        lowerer.needs_flag(args.callee);
        block_alloc(lowerer, args)
    }),
    Builtin::new("smem", |lowerer, args| lowerer.allocate(args, "shared")),
    Builtin::new("alloc_buffer", |lowerer, args| {
        if lowerer.cx.dialect.alloc_statement { lowerer.allocate(args, "global") } else { block_alloc(lowerer, args) }
    }),
    Builtin::new("alloc_local", |lowerer, args| lowerer.allocate(args, "local")),
    Builtin::new("alloc_shared", |lowerer, args| lowerer.allocate(args, "shared")),
    Builtin::new("decl_buffer", |lowerer, args| {
        let (buffer, annotations) = lowerer.declare_buffer(args, "global")?;
        let kind = if buffer.data.is_some() || buffer.scope == "tmem" {
            StmtKind::Decl(buffer.clone())
        } else {
            StmtKind::Alloc { buffer: buffer.clone(), annotations }
        };
        lowerer.add_stmt(kind, args.call);
        Ok(Value::Buffer(buffer))
    }),
];

/// A buffer that no statement gives memory to.
fn describe(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    Ok(Value::Buffer(lowerer.declare_buffer(args, "global")?.0))
}

fn block_alloc(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (buffer, _) = lowerer.declare_buffer(args, "global")?;
    lowerer.nearest_block()?.allocs.push(buffer.clone());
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
        if lowerer.tir.open.len() > 1 && lowerer.not_at_top(args.callee, "the function") == Why::Reported {
            return Err(Why::Reported);
        }
        let declared = lowerer.declare_buffer(&rest, "global");
        let buffer = declared
            .clone()
            .map_or_else(|_| BufferData::new(handle.name.clone(), None, DType::UNKNOWN).into(), |(buffer, _)| buffer);
        lowerer.tir.params[position] = Param::Buffer { buffer, handle: Some(handle.clone()) };
        return declared.map(|(buffer, _)| Value::Buffer(buffer));
    }
    if matches!(source.value, Value::Buffer(_)) {
        return Err(Why::Unmodelled);
    }
    let source = lowerer.region(source)?;
    let buffer = if rest.list.iter().any(|arg| matches!(arg.keyword(), None | Some("shape"))) {
        lowerer.declare_buffer(&rest, "global")?.0
    } else {
        let shape = Value::tuple(source.ranges.iter().map(|range| Value::Prim(range.extent.clone())));
        let mut list = rest.list.clone();
        list.insert(0, Arg::new(shape, args.call));
        let (shaped, _) = lowerer.declare_buffer(&Args { list, ..rest }, "global")?;
        BufferData { dtype: source.buffer.dtype, ..(*shaped).clone() }.into()
    };
    if let Some((rule, message)) = mismatch(&buffer, &source) {
        lowerer.report(rule, args.call, message);
    }
    lowerer.current_block(args.callee)?.matches.push(Match { buffer: buffer.clone(), source });
    Ok(Value::Buffer(buffer))
}

/// Why a buffer provably cannot stand for a region.
fn mismatch(buffer: &Buffer, source: &Region) -> Option<(Rule, String)> {
    let name = &source.buffer.name;
    if !buffer.dtype.may_equal(source.buffer.dtype) {
        return Some((
            Rule::DtypeMismatch,
            format!("`{name}` holds {}, but is matched as {}", source.buffer.dtype, buffer.dtype),
        ));
    }
    let scopes = [&source.buffer.scope, &buffer.scope];
    if scopes[0] != scopes[1] && !scopes.contains(&&UNKNOWN_SCOPE.into()) {
        return Some((
            Rule::InvalidArgument,
            format!("`{name}` is in scope \"{}\", but is matched as \"{}\"", scopes[0], scopes[1]),
        ));
    }
    let shape = source.buffer.shape.as_ref().and(buffer.shape.as_ref())?;
    let Some(spare) = source.ranges.len().checked_sub(shape.len()) else {
        return Some((Rule::ShapeMismatch, format!("this buffer has more dimensions than `{name}`")));
    };
    // Leading dimensions are dropped, so they must hold one element.
    let one = PrimExpr::literal(1);
    let wanted = std::iter::repeat_n(&one, spare).chain(shape.iter());
    let (range, size) =
        source.ranges.iter().zip(wanted).find(|(range, size)| arith::equal(&range.extent, size) == Some(false))?;
    let (extent, size) = (print::prim(&range.extent), print::prim(size));
    Some((Rule::ShapeMismatch, format!("the region has extent {extent} where this buffer needs {size}")))
}

impl Lowerer<'_> {
    pub(super) fn allocate(&mut self, args: &Args, scope: &str) -> Eval<Value> {
        let (buffer, annotations) = self.declare_buffer(args, scope)?;
        self.add_stmt(StmtKind::Alloc { buffer: buffer.clone(), annotations }, args.call);
        Ok(Value::Buffer(buffer))
    }

    /// Reads the arguments that every buffer constructor takes. Also returns the allocation's annotations.
    pub(super) fn declare_buffer(&mut self, args: &Args, scope: &str) -> Eval<(Buffer, Attrs)> {
        let (name, naming) = self.next_target("buffer");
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
        let mut buffer = BufferData {
            naming,
            scope: scope.into(),
            origin: self.origin(args.call),
            ..BufferData::new(name, None, DType::FLOAT32)
        };
        if let Some(dtype) = dtype {
            let read = self.dtype(dtype);
            buffer.dtype = self.or_text(read, "dtype", dtype, &mut buffer)?.unwrap_or(DType::UNKNOWN);
        }
        let read = shape.value.unknown().map_or_else(|| self.buffer_sizes(shape, None), Err);
        buffer.shape = self.or_text(read, "shape", shape, &mut buffer)?;
        // The first dimension gives its dtype to the offset.
        if let Some(first) = buffer.dims().first().filter(|first| first.dtype().is_float() && given(offset).is_none())
            && self.is_recent()
        {
            let message = format!("a dimension must be an integer, but this is {}", first.dtype());
            return Err(self.report(Rule::DtypeMismatch, shape.spread()[0].at, message));
        }
        let index_dtype = buffer.dims().first().map_or(DType::INT64, |first| first.dtype().settled());
        if let Some(scope) = given(own_scope) {
            let read = self.string(scope).map(|scope| if scope.is_empty() { "global".into() } else { scope });
            buffer.scope = self.or_text(read, "scope", scope, &mut buffer)?.unwrap_or(UNKNOWN_SCOPE.into());
        }
        match given(data) {
            // In 0.24 the third place is the scope.
            Some(Arg { value: Value::Str(scope), .. }) => buffer.scope = scope.clone(),
            data => buffer.data = data.map(|data| self.operand(data)).transpose()?,
        }
        // Memory that exists is where it is, whatever the call says.
        match buffer.data.as_ref().map(PrimExpr::ty) {
            Some(Type::Pointer(pointer)) if self.is_recent() => buffer.scope = pointer.1.clone(),
            Some(Type::Prim(dtype)) if dtype.is_unknown() && own_scope.is_none() => buffer.scope = UNKNOWN_SCOPE.into(),
            _ => {}
        }
        if let Some(strides) = given(strides) {
            let is_matched = args.callee.text().ends_with("match_buffer") && !index_dtype.is_unknown();
            buffer.strides =
                self.buffer_sizes(strides, Some(if is_matched { index_dtype } else { DType::INT32 }))?.to_vec();
        }
        let [buffer_type, separators, byte_offset, ..] = extras;
        let in_elements = |bytes: PrimExpr| (bytes * 8).floor_div(i64::from(buffer.dtype.bits.max(1)));
        let offset = match (given(offset), given(byte_offset)) {
            (None, Some(bytes)) => Some(in_elements(self.scalar(bytes)?)),
            (offset, _) => offset.map(|offset| self.operand(offset)).transpose()?,
        };
        buffer.align = given(align)
            .map(|align| self.int(align))
            .transpose()?
            .filter(|align| *align > 0 && *align != DEFAULT_ALIGN);
        // A factor of 1 only matters in that it frees the offset.
        let least = if offset.is_some() { 2 } else { 1 };
        buffer.offset_factor =
            given(factor).map(|factor| self.int(factor)).transpose()?.filter(|factor| *factor >= least);
        let is_usual = |offset: &PrimExpr| offset.is_zero() && offset.dtype().may_equal(index_dtype);
        buffer.elem_offset = offset.filter(|offset| !is_usual(offset) || buffer.offset_factor.is_some());
        buffer_type.into_iter().chain(separators).for_each(|removed| self.removed_keyword(removed));
        let carried = optional[8..].iter().zip(extras).filter(|(keyword, _)| **keyword != "byte_offset");
        for (keyword, extra) in carried.filter_map(|(keyword, extra)| Some((keyword, extra?))) {
            if *keyword != "layout" || !self.is_default_layout(extra, buffer.dims()) {
                buffer.extras.push(((*keyword).into(), self.attr(extra)));
            }
        }
        let annotations = given(annotations).map(|annotations| self.attrs(annotations)).transpose()?;
        Ok((buffer.into(), annotations.unwrap_or_default()))
    }

    /// What was read of an argument. If it is unknown, the buffer keeps its text.
    fn or_text<T>(&mut self, read: Eval<T>, keyword: &str, arg: &Arg, buffer: &mut BufferData) -> Eval<Option<T>> {
        if read.as_ref().is_err_and(|why| *why != Why::Reported) {
            buffer.extras.push((keyword.into(), Attr::Opaque(self.opaque(arg.at))));
            self.tir.is_uncertain |= keyword == "shape";
            return Ok(None);
        }
        read.map(Some)
    }

    /// Notes an argument that TVM took until 0.25, and reports it in a later dialect.
    pub(super) fn removed_keyword(&mut self, arg: &Arg) {
        self.evidence |= Evidence::SINFO;
        if arg.keyword.is_some() && self.is_recent() && self.cx.dialect.ty {
            let at = arg.keyword_place();
            self.report(Rule::OutdatedSpelling, at, format!("`{}` was removed in TVM 0.26", at.text()));
        }
    }

    /// A shape, or strides. Among strides a string names a new variable of the given dtype.
    fn buffer_sizes(&mut self, sizes: &Arg, strides: Option<DType>) -> Eval<Dims> {
        let size = |size: &Arg| match (&size.value, strides) {
            (Value::Str(name), Some(dtype)) => Ok(PrimExpr::Var(Var::generated(name.clone(), dtype))),
            (Value::Str(code), None) if self.tir.in_signature => {
                // A string that is not written in the annotation has defined no size.
                let is_written = size.expr.is_some() && size.at.text().contains(code.as_str());
                let value = if is_written { self.eval_text(code, size.at).into() } else { Value::Unknown(Why::Host) };
                self.scalar(&Arg::new(value, size.at))
            }
            _ => self.scalar(size),
        };
        sizes.spread().iter().map(size).collect()
    }
}
