//! Prints the parameters of a kernel and the declarations of buffers.

use smol_str::format_smolstr;

use super::prim::dtype;
use super::{Doc, Form, Printer, Row, render};
use crate::ir::tir::{Param, PrimFunc, TENSOR_MAP};
use crate::ir::walk::{used_vars, uses_var};
use crate::ir::{Attr, Attrs, Buffer, DType, Naming, Origin, PrimExpr, PrimKind, Type, Var, equal};
use crate::ops::tile_layout::{MEMORY, TileLayout};

fn sizes(buffer: &Buffer) -> impl Iterator<Item = &PrimExpr> {
    buffer.dims().iter().chain(&buffer.strides).chain(&buffer.elem_offset)
}

fn extra<'b>(buffer: &'b Buffer, keyword: &str) -> Option<&'b Attr> {
    buffer.extras.iter().find(|(known, _)| known == keyword).map(|(_, value)| value)
}

/// Whether its offset is whatever the memory that it is bound to has.
fn has_free_offset(buffer: &Buffer) -> bool {
    buffer.elem_offset.is_none() && buffer.offset_factor.is_some()
}

impl Printer<'_> {
    /// The type of a kernel's variable.
    pub(super) fn kernel_type(&mut self, ty: &Type) -> Doc {
        match ty {
            Type::Pointer(pointer) if pointer.1 == TENSOR_MAP => self.t("TensorMap").call([]),
            Type::Pointer(pointer) if pointer.0 == DType::VOID && pointer.1 != "global" => {
                self.t("handle").call([Doc::string(&pointer.1).named("storage_scope")])
            }
            _ => self.ty(ty),
        }
    }

    /// A new variable of this type, such as `T.int32()`.
    pub(super) fn new_variable(&mut self, ty: &Type) -> Doc {
        let doc = if let Type::Prim(value) = ty { self.t(&value.to_string()) } else { self.kernel_type(ty) };
        if doc.form == Form::Call { doc } else { doc.call([]) }
    }

    /// The parameter list. Adds the declarations that it needs to `rows`, and the `T.match_buffer` lines to `matches`.
    pub(super) fn parameters(&mut self, function: &PrimFunc, rows: &mut Vec<Row>, matches: &mut Vec<Row>) -> Doc {
        let is_matched = |buffer: &Buffer| {
            self.style.faithful || !self.style.dialect.ty && sizes(buffer).any(|size| uses_var(size, |_| true))
        };
        let handles: Vec<Option<&Var>> = (function.params.iter())
            .map(|param| match param {
                Param::Scalar(var) => Some(var),
                Param::Buffer { buffer, handle } => handle.as_ref().filter(|_| is_matched(buffer)),
            })
            .collect();
        handles.iter().flatten().for_each(|var| drop(self.define(var)));
        // Python evaluates annotations before the body, so a size is either declared above the module or quoted.
        let annotated = function.params.iter().zip(&handles).filter(|(_, handle)| handle.is_none());
        let buffers = annotated
            .filter_map(|(param, _)| if let Param::Buffer { buffer, .. } = param { Some(buffer) } else { None });
        let mut quoted: Vec<Var> = buffers.flat_map(sizes).flat_map(used_vars).collect();
        for size in &quoted {
            if !self.style.faithful && self.style.dialect.ty && size.dtype() == DType::INT64 && !self.names.knows(size)
            {
                let name = render(&self.define(size));
                self.type_vars.push(name.into());
                self.generic.push(size.clone());
            }
        }
        let mut params = Vec::new();
        self.generic_offsets.clear();
        for (param, handle) in function.params.iter().zip(&handles) {
            params.push(match (param, handle) {
                (Param::Buffer { buffer, handle }, None) => {
                    let name = self.buffer(buffer);
                    let is_wide = buffer.dims().first().is_some_and(|first| first.dtype() == DType::INT64);
                    if is_wide && has_free_offset(buffer) && !self.style.faithful && self.style.dialect.ty {
                        let offset = self.define(&Var::generated("elem_offset", DType::INT64));
                        self.type_vars.push(render(&offset).into());
                        self.generic_offsets.push((buffer.clone(), offset));
                    }
                    if let Some(handle) = handle {
                        self.alias_handle(handle, buffer);
                    }
                    Doc::ABSENT.assigned(name, self.buffer_annotation(buffer, &mut quoted, rows))
                }
                (_, Some(var)) => {
                    quoted.retain(|size| self.style.faithful || size != *var);
                    Doc::ABSENT.assigned(self.define(var), self.kernel_type(&var.ty))
                }
                (Param::Scalar(_), None) => Doc::ABSENT,
            });
        }
        self.generic.clear();
        for (param, handle) in function.params.iter().zip(&handles) {
            if let (Param::Buffer { buffer, .. }, Some(handle)) = (param, handle) {
                let handle = self.define(handle);
                self.matched(buffer, handle, matches);
            }
        }
        Doc::new(Form::Parameters, params)
    }

    pub(super) fn generic_offset(&self, buffer: &Buffer) -> Option<Doc> {
        self.generic_offsets.iter().find(|(known, _)| known == buffer).map(|(_, name)| name.clone())
    }

    /// A handle that is not printed as a parameter lives on as its buffer's pointer.
    fn alias_handle(&mut self, handle: &Var, buffer: &Buffer) {
        let data = PrimExpr::new(PrimKind::Data(buffer.clone()), DType::HANDLE);
        let mut doc = self.prim(&data);
        if !equal::same(&handle.ty, &data.ty()) {
            doc = self.t("reinterpret").call([self.attr(&Attr::Type(handle.ty.clone())), doc]);
        }
        self.names.alias(handle, render(&doc).into());
    }

    /// `T.Buffer(...)`. A dimension that mentions one of `quoted` is a string.
    pub(super) fn buffer_annotation(&mut self, buffer: &Buffer, quoted: &mut Vec<Var>, rows: &mut Vec<Row>) -> Doc {
        match extra(buffer, "annotation") {
            Some(text) => self.attr(text),
            None => self.t("Buffer").call(self.buffer_arguments(buffer, Some(quoted), rows)),
        }
    }

    fn dimension(&mut self, dim: &PrimExpr, quoted: &mut Vec<Var>) -> Doc {
        let is_generic =
            |var: &Var| if self.style.faithful { var.naming == Naming::Generic } else { self.generic.contains(var) };
        let is_quoted = !dim.as_var().is_some_and(is_generic) && uses_var(dim, |var| quoted.contains(var));
        // TVM quotes only the first mention of a size that is no `TypeVar`.
        quoted.retain(|var| self.style.faithful || is_generic(var) || !uses_var(dim, |used| used == var));
        let doc = self.prim(dim);
        if is_quoted { doc.quoted() } else { doc }
    }

    /// Names the variables that a buffer is the first to mention. Returns those that need no declaration, since
    /// they are only its stride or its offset; the others are declared in `rows`.
    fn introduce(&mut self, buffer: &Buffer, rows: &mut Vec<Row>) -> Vec<Var> {
        let (mut inline, mut declared) = (Vec::new(), Vec::new());
        let rank = buffer.dims().len();
        for (index, size) in sizes(buffer).enumerate() {
            let Some(var) = size.as_var() else {
                if size.kind().is_some() {
                    self.prim(size);
                }
                continue;
            };
            let is_stride = (rank..rank + buffer.strides.len()).contains(&index);
            let is_new = !self.style.faithful && !self.names.knows(var);
            let is_single = || sizes(buffer).filter(|other| uses_var(*other, |used| used == var)).count() == 1;
            if (is_new && index >= rank || self.style.faithful && is_stride && var.naming == Naming::Generated)
                && is_single()
            {
                let name = render(&self.buffer(buffer));
                let text = if is_stride {
                    format_smolstr!("{name}.strides[{}]", index - rank)
                } else {
                    format_smolstr!("{name}.elem_offset")
                };
                self.names.alias(var, text);
                inline.push(var.clone());
            } else if is_new {
                declared.push((self.define(var), self.new_variable(&var.ty)));
            }
        }
        rows.append(&mut self.prelude);
        let (names, values): (Vec<Doc>, Vec<Doc>) = declared.into_iter().unzip();
        if !names.is_empty() {
            rows.push(
                Doc::new(Form::Targets, values)
                    .assigned(Doc::new(Form::Targets, names), Doc::ABSENT)
                    .row(Origin::none()),
            );
        }
        inline
    }

    /// The arguments that declare a buffer, from its shape on. `quoted` is given for an annotation.
    fn buffer_arguments(&mut self, buffer: &Buffer, quoted: Option<&mut Vec<Var>>, rows: &mut Vec<Row>) -> Vec<Doc> {
        let (inline, is_annotation, mut none) = (self.introduce(buffer, rows), quoted.is_some(), Vec::new());
        let quoted = quoted.unwrap_or(&mut none);
        let text = |printer: &mut Self, keyword| extra(buffer, keyword).map(|text| printer.attr(text));
        let mut args = vec![match &buffer.shape {
            Some(dims) => {
                self.marked(dims, Doc::new(Form::Tuple, [])).with(dims.iter().map(|dim| self.dimension(dim, quoted)))
            }
            None => text(self, "shape").unwrap_or(Doc::atom("...")),
        }];
        if is_annotation || buffer.dtype != DType::FLOAT32 || !self.style.dtype_names.is_empty() {
            args.push(text(self, "dtype").unwrap_or_else(|| self.marked(&buffer.dtype, self.data_dtype(buffer.dtype))));
        }
        args.extend(buffer.data.as_ref().map(|data| self.prim(data).named("data")));
        let inlined = |size: &PrimExpr| size.as_var().filter(|var| inline.contains(var)).cloned();
        if !buffer.strides.is_empty() {
            let stride = |stride| inlined(stride).map_or_else(|| self.prim(stride), |var| Doc::string(&var.name));
            args.push(Doc::new(Form::Tuple, buffer.strides.iter().map(stride)).named("strides"));
        }
        let is_free = buffer.elem_offset.as_ref().and_then(inlined).is_some();
        let is_usual = |offset: &PrimExpr| {
            !self.style.faithful
                && offset.is_zero()
                && buffer.dims().first().is_some_and(|first| first.dtype() == offset.dtype())
        };
        let offset = buffer.elem_offset.as_ref().filter(|offset| !is_free && !is_usual(offset));
        let generic = self.generic_offset(buffer);
        let factor = buffer.offset_factor.or(is_free.then_some(1)).filter(|factor| *factor > 1 || generic.is_none());
        args.extend(offset.map(|offset| self.prim(offset)).or(generic).map(|offset| offset.named("elem_offset")));
        let scope = (!matches!(buffer.scope.as_str(), "global" | "?"))
            .then(|| self.marked(&buffer.scope, Doc::string(&buffer.scope)));
        args.extend(text(self, "scope").or(scope).map(|scope| scope.named("scope")));
        args.extend(buffer.align.map(|align| Doc::int(align).named("align")));
        args.extend(factor.map(|factor| Doc::int(factor).named("offset_factor")));
        let carried =
            buffer.extras.iter().filter(|(keyword, _)| !matches!(keyword.as_str(), "shape" | "dtype" | "scope"));
        args.extend(carried.map(|(keyword, value)| self.attr(value).named(keyword)));
        args
    }

    /// `buffer = T.constructor(...)`, after whatever its sizes need.
    pub(super) fn declare(
        &mut self,
        buffer: &Buffer,
        constructor: &str,
        rows: &mut Vec<Row>,
        adjust: impl FnOnce(&mut Vec<Doc>),
    ) -> Row {
        let mut args = self.buffer_arguments(buffer, None, rows);
        adjust(&mut args);
        self.t(constructor).call(args).assigned(self.buffer(buffer), Doc::ABSENT).row(buffer.origin)
    }

    pub(super) fn matched(&mut self, buffer: &Buffer, source: Doc, rows: &mut Vec<Row>) {
        let row = self.declare(buffer, "match_buffer", rows, |args| args.insert(0, source));
        rows.push(row.floating());
    }

    /// Whether its one element is written `x`, and not `x[0]`.
    pub(super) fn is_scalar(&self, buffer: &Buffer) -> bool {
        buffer.is_scalar
            || self.in_tirx
                && matches!(buffer.dims(), [size] if size.is_one())
                && (buffer.strides.len(), buffer.extras.len(), buffer.align, buffer.offset_factor) == (0, 0, None, None)
    }

    /// Whether `x: T.int32` allocates it.
    pub(super) fn is_annotated_scalar(&self, buffer: &Buffer) -> bool {
        self.is_scalar(buffer) && buffer.elem_offset.is_none() && (!self.style.faithful || buffer.scope == "local")
    }

    pub(super) fn allocation(&mut self, buffer: &Buffer, annotations: &Attrs, rows: &mut Vec<Row>) -> Row {
        if self.is_annotated_scalar(buffer) {
            return Doc::ABSENT.assigned(self.buffer(buffer), self.ty(&Type::Prim(buffer.dtype))).row(buffer.origin);
        }
        if buffer.is_scalar {
            let call = self.t("alloc_scalar").call([dtype(buffer.dtype), Doc::string(&buffer.scope)]);
            return call.assigned(self.buffer(buffer), Doc::ABSENT).row(buffer.origin);
        }
        let has_own = self.style.dialect.flagged && matches!(buffer.scope.as_str(), "local" | "shared");
        let annotations = (!annotations.is_empty()).then(|| self.attrs(annotations).named("annotations"));
        let constructor = format!("alloc_{}", if has_own { &buffer.scope } else { "buffer" });
        self.declare(buffer, &constructor, rows, |args| {
            args.retain(|arg| !has_own || arg.form != Form::Keyword("scope".into()));
            args.extend(annotations);
        })
    }

    /// A buffer over existing memory.
    pub(super) fn view(&mut self, buffer: &Buffer, rows: &mut Vec<Row>) -> Row {
        let has_sugar = self.style.sugar && !self.style.faithful && self.style.dialect.flagged;
        match buffer.data.as_ref().and_then(PrimExpr::kind) {
            Some(PrimKind::Data(parent)) if has_sugar && let Some(args) = self.local_arguments(buffer, parent) => {
                let method = Doc::new(Form::Attribute("local".into()), [self.buffer(parent)]);
                method.call(args).assigned(self.buffer(buffer), Doc::ABSENT).row(buffer.origin)
            }
            Some(PrimKind::Data(parent)) if has_sugar && let Some(args) = self.view_arguments(buffer, parent) => {
                let method = Doc::new(Form::Attribute("view".into()), [self.buffer(parent)]);
                method.call(args).assigned(self.buffer(buffer), Doc::ABSENT).row(buffer.origin)
            }
            _ if let Some(data) = buffer.data.as_ref().filter(|_| self.is_scalar(buffer)) => {
                let offset = buffer.elem_offset.as_ref().map_or(Doc::int(0), |offset| self.prim(offset));
                let args = [
                    self.ty(&Type::Prim(buffer.dtype)),
                    self.prim(data).named("data"),
                    offset.named("elem_offset"),
                    Doc::string(if buffer.scope == "?" { "global" } else { &buffer.scope }).named("scope"),
                ];
                self.t("decl_scalar").call(args).assigned(self.buffer(buffer), Doc::ABSENT).row(buffer.origin)
            }
            _ => self.declare(buffer, "decl_buffer", rows, |_| {}),
        }
    }

    /// What `parent.local` takes to give this buffer, if it can.
    fn local_arguments(&mut self, buffer: &Buffer, parent: &Buffer) -> Option<Vec<Doc>> {
        let held = TileLayout::of(parent).filter(TileLayout::has_threads)?.span(MEMORY);
        let size = buffer.dims().iter().fold(PrimExpr::literal(1), |size, dim| size * dim);
        let is_same_memory = buffer.dtype == parent.dtype && equal::same(&buffer.elem_offset, &parent.elem_offset);
        if !is_same_memory || extra(buffer, "layout").is_some() || !equal::same(&size, &held) {
            return None;
        }
        Some(if buffer.dims().len() == 1 { Vec::new() } else { self.prims(buffer.dims()) })
    }

    /// What `parent.view` takes to give this buffer, if it can.
    fn view_arguments(&mut self, buffer: &Buffer, parent: &Buffer) -> Option<Vec<Doc>> {
        let placement = |of: &Buffer| (of.scope.clone(), of.align, of.offset_factor);
        let zero = PrimExpr::literal(0);
        let [offset, parents] = [buffer, parent].map(|of| of.elem_offset.as_ref().unwrap_or(&zero));
        let (dims, parent_dims) = (buffer.shape.as_ref()?, parent.shape.as_ref()?);
        let is_wide = |dims: &[PrimExpr]| dims.first().is_none_or(|first| first.dtype() == DType::INT64);
        if placement(buffer) != placement(parent)
            || has_free_offset(buffer)
            || !equal::same(offset, parents)
            || is_wide(dims) != is_wide(parent_dims)
        {
            return None;
        }
        if buffer.dtype != parent.dtype {
            let bits = |last: &PrimExpr, of: &Buffer| last.as_int()?.checked_mul(of.dtype.bits.into());
            let ((last, rows), (parent_last, parent_rows)) = (dims.split_last()?, parent_dims.split_last()?);
            return (equal::same(rows, parent_rows) && bits(last, buffer)? == bits(parent_last, parent)?)
                .then(|| vec![dtype(buffer.dtype)]);
        }
        if equal::same(dims, parent_dims) || !equal::same(&buffer.strides, &parent.strides) {
            return None;
        }
        let layout = match (extra(buffer, "layout"), extra(parent, "layout")) {
            (Some(own), Some(inherited)) if equal::same(own, inherited) => None,
            (None, Some(_)) => return None,
            (own, _) => own.map(|own| self.attr(own).named("layout")),
        };
        Some(self.prims(dims).into_iter().chain(layout).collect())
    }
}
