//! Assignments in a kernel: stores, bindings and mutable scalars.

use smol_str::{SmolStr, format_smolstr};

use super::expr::is_certain;
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::Evidence;
use crate::frontend::args::{Arg, Args, Keyword, Place, given};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::scope::Entry;
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::tir::StmtKind;
use crate::ir::{Attrs, Buffer, BufferData, DType, PrimExpr, PrimKind, Type, Var, Why};
use crate::syntax::ast::{Expr, ExprKind};

pub const BUILTINS: &[Builtin] = &[
    // `T.let[...]` marks the type that it wraps. The calls of the same name in old releases are not modelled.
    Builtin::new("let", |_, args| match args.positional() {
        [ty] if args.call.text().ends_with(']') => Ok(Value::Meta(ty.value.clone().into())),
        _ => Err(Why::Unmodelled),
    }),
    Builtin::new("bind", bind),
    Builtin::new("Bind", bind),
    Builtin::new("local_scalar", |lowerer, args| lowerer.scalar_call(args, "local")),
    Builtin::new("shared_scalar", |lowerer, args| lowerer.scalar_call(args, "shared")),
    Builtin::new("alloc_scalar", |lowerer, args| lowerer.scalar_call(args, "global")),
    Builtin::new("decl_scalar", decl_scalar),
];

fn bind(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([value], [ty, var]) = lowerer.bind_args(args, ["value"], ["type_annotation", "var"])?;
    let (value, ty) = (lowerer.scalar(value)?, given(ty).map(|ty| lowerer.scalar_type(ty)).transpose()?);
    let var = match given(var).map(|var| &var.value) {
        Some(Value::Prim(PrimExpr::Var(var))) => var.clone(),
        Some(_) => return Err(Why::Host),
        None => lowerer.declare(ty.unwrap_or_else(|| value.ty())),
    };
    lowerer.add_stmt(StmtKind::Bind { var: var.clone(), value }, args.call);
    Ok(Value::of_var(&var))
}

fn decl_scalar(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let ([dtype, data, scope], [offset, bytes]) =
        lowerer.bind_args(args, ["dtype", "data", "scope"], ["elem_offset", "byte_offset"])?;
    let mut list = smallvec::smallvec![Arg::new(Value::Int(1), args.call)];
    let named = [("dtype", dtype), ("data", data), ("scope", scope)].into_iter();
    for (keyword, arg) in
        named.chain(offset.map(|arg| ("elem_offset", arg))).chain(bytes.map(|arg| ("byte_offset", arg)))
    {
        list.push(Arg { keyword: Some(Keyword::Computed(SmolStr::from(keyword).into())), ..arg.clone() });
    }
    let (view, _) = lowerer.declare_buffer(&Args { list, ..*args }, "global")?;
    let buffer = Buffer::from(BufferData { is_scalar: true, ..(*view).clone() });
    lowerer.add_stmt(StmtKind::Decl(buffer.clone()), args.call);
    Ok(Value::Meta(Value::Prim(PrimExpr::load(&buffer, [PrimExpr::literal(0)])).into()))
}

/// The buffer of one element that a value is, or is read from.
fn one_element(value: &Value) -> Option<Buffer> {
    let buffer = match value {
        Value::Buffer(buffer) => buffer,
        Value::Prim(value) if let Some(PrimKind::Load(buffer, _)) = value.kind() => buffer,
        _ => return None,
    };
    matches!(buffer.dims(), [size] if size.is_one()).then(|| buffer.clone())
}

impl Lowerer<'_> {
    pub(super) fn assign<'s>(&mut self, target: &'s Expr, value: Arg<'s>, statement: Place<'s>) -> Eval<()> {
        let source = statement.source;
        match &target.bare().kind {
            ExprKind::Subscript(base, index) => {
                let (base, index) = (self.eval(source, base), self.eval(source, index));
                match &base.value {
                    Value::Buffer(buffer) => self.store(buffer, &index, statement.to(target.span), &value, statement),
                    _ => Err(self.not_a_buffer(&base)),
                }
            }
            // A mutable scalar that an object holds.
            ExprKind::Attribute(_) => {
                let field = self.eval(source, target).value;
                let buffer = one_element(&field).ok_or(field.unknown().unwrap_or(Why::Unmodelled))?;
                let value = self.scalar(&value)?;
                self.store_at(&buffer, [PrimExpr::literal(0)].into(), value, statement)
            }
            _ => {
                let value = if let Value::Meta(inner) = &value.value
                    && let Some(items) = inner.as_items()
                    && !matches!(target.kind, ExprKind::Name)
                {
                    Arg::new(Value::tuple(items.iter().map(|item| Value::Meta(item.clone().into()))), value.at)
                } else {
                    value
                };
                let mut result = Ok(());
                self.unpack(source, target, value, &mut |lowerer, name, share| {
                    let bound = lowerer.name_value(name, &share, statement);
                    result = result.and(bound.as_ref().map(drop).map_err(|why| *why));
                    match (bound, lowerer.mutable_scalar(name)) {
                        (Ok(None), _) | (Err(_), Some(_)) => lowerer.trace_use(name, true),
                        (bound, _) => lowerer.bind(name, bound.map(|value| value.unwrap_or(Value::None)).into()),
                    }
                });
                result
            }
        }
    }

    /// The one-element buffer that assigning to this name stores into.
    fn mutable_scalar(&self, name: Place) -> Option<Buffer> {
        one_element(&self.scopes.local(name.text()).filter(|_| self.cx.dialect.flagged)?.value)
    }

    /// Carries out `name = value`. Returns what the name now stands for, if that changes.
    fn name_value(&mut self, name: Place, value: &Arg, statement: Place) -> Eval<Option<Value>> {
        self.name_buffers(name.text(), &value.value);
        match &value.value {
            Value::Meta(inner) => Ok(Some((**inner).clone())),
            Value::Frame(frame) => self.open_scope(frame, statement).map(Some),
            Value::Prim(PrimExpr::Var(var)) if self.declared.contains(var) => Ok(Some(value.value.clone())),
            other if let Some(why) = other.unknown() => Err(why),
            Value::Prim(_) | Value::Int(_) | Value::Float(_) | Value::Bool(_) => {
                let scalar = self.scalar(value)?;
                let dtype = scalar.dtype().settled();
                if let Some(buffer) = self.mutable_scalar(name) {
                    self.note(name, &Value::Buffer(buffer.clone()));
                    return self.store_at(&buffer, [PrimExpr::literal(0)].into(), scalar, statement).map(|()| None);
                }
                self.forbid_rebinding(name, &scalar)?;
                Ok(Some(match self.cx.dialect.flagged && dtype != DType::HANDLE {
                    true => self.local_scalar(name, dtype, Some(scalar), statement)?,
                    false => self.let_binding(name, scalar.ty(), scalar, statement),
                }))
            }
            Value::Tuple(items) | Value::List(items) if self.cx.dialect.flagged => {
                self.copy_items(name.text(), items, statement)?;
                Ok(Some(value.value.clone()))
            }
            other => Ok(Some(other.clone())),
        }
    }

    /// TVM assigns each item of a sequence to a scalar of its own, although the name still stands for the sequence.
    fn copy_items(&mut self, name: &str, items: &[Value], statement: Place) -> Eval<()> {
        for (index, item) in items.iter().enumerate() {
            let name = format_smolstr!("{name}_{index}");
            match item {
                Value::Tuple(inner) | Value::List(inner) => self.copy_items(&name, inner, statement)?,
                Value::Prim(PrimExpr::Var(var)) if self.declared.contains(var) => {}
                Value::Prim(value) if value.dtype().is_unknown() || value.dtype() == DType::HANDLE => {}
                Value::Prim(_) | Value::Int(_) | Value::Float(_) | Value::Bool(_) => {
                    let value = self.scalar(&Arg::new(item.clone(), statement))?;
                    let plain = BufferData::new(name, Some([PrimExpr::literal(1)].into()), value.dtype().settled());
                    let origin = self.origin(statement);
                    let buffer = Buffer::from(BufferData { is_scalar: true, scope: "local".into(), origin, ..plain });
                    self.add_stmt(StmtKind::Alloc { buffer: buffer.clone(), annotations: Attrs::default() }, statement);
                    self.store_at(&buffer, [PrimExpr::literal(0)].into(), value, statement)?;
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// A variable is immutable, and a new one may only shadow it in an inner scope.
    fn forbid_rebinding(&mut self, name: Place, value: &PrimExpr) -> Eval<()> {
        let entry = self.scopes.local(name.text()).filter(|entry| self.is_recent() && self.scopes.is_innermost(entry));
        match entry {
            Some(Entry { value: Value::Prim(PrimExpr::Var(var)), range, .. }) if value.as_var() != Some(var) => {
                let message = format!("`{}` is immutable and already defined in this scope", name.text());
                let related = vec![(*range, "it is defined here".into())];
                Err(self.emit(Diagnostic { related, ..Diagnostic::new(Rule::Reassigned, name.range(), message) }))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn annotated<'s>(
        &mut self,
        name: Place<'s>,
        annotation: &'s Expr,
        value: Option<&'s Expr>,
        statement: Place<'s>,
    ) -> Eval<()> {
        let value = value.map(|value| self.eval(name.source, value));
        // `x: T.float32[4]` is an array in registers.
        if let (ExprKind::Subscript(element, shape), None) = (&annotation.kind, &value)
            && let Value::DType(dtype) = self.eval(name.source, element).value
        {
            let shape =
                self.eval(name.source, shape).spread().iter().map(|size| self.scalar(size)).collect::<Eval<_>>()?;
            let buffer = self.allocate_plain(BufferData::new(name.text(), Some(shape), dtype), "local", statement);
            self.bind(name, Value::Buffer(buffer));
            return Ok(());
        }
        let written = self.eval(name.source, annotation);
        let (is_let, ty) = match &written.value {
            Value::Builtin(builtin) if builtin.name == "let" => (true, None),
            Value::Meta(inner) => (true, Some(self.scalar_type(&Arg::new((**inner).clone(), written.at)))),
            _ => (false, Some(self.scalar_type(&written))),
        };
        if is_let {
            self.evidence |= Evidence::FLAG;
        }
        let ty = ty.transpose()?;
        let value = value
            .map(|value| if value.value.as_items().is_some() { Err(Why::Unmodelled) } else { self.scalar(&value) })
            .transpose()?;
        let bound = match (ty, value) {
            (Some(Type::Prim(dtype)), value) if !is_let && self.cx.dialect.flagged => {
                self.local_scalar(name, dtype, value, statement)?
            }
            (ty, Some(value)) => {
                let ty = ty.unwrap_or_else(|| value.ty());
                if let (Type::Prim(dtype), true) = (&ty, is_let && is_certain(&value))
                    && *dtype != value.dtype()
                {
                    let message = format!("the annotation says {dtype}, but the value is {}", value.dtype());
                    self.report(Rule::AnnotationMismatch, written.at, message);
                }
                self.let_binding(name, ty, value, statement)
            }
            (_, None) => return Err(Why::Unmodelled),
        };
        self.bind(name, bound);
        Ok(())
    }

    fn let_binding(&mut self, name: Place, ty: Type, value: PrimExpr, statement: Place) -> Value {
        let var = Var::new(name.text(), ty, self.naming());
        self.add_stmt(StmtKind::Bind { var: var.clone(), value }, statement);
        Value::of_var(&var)
    }

    pub(super) fn allocate_plain(&mut self, plain: BufferData, scope: &str, at: Place) -> Buffer {
        let buffer =
            Buffer::from(BufferData { naming: self.naming(), scope: scope.into(), origin: self.origin(at), ..plain });
        self.add_stmt(StmtKind::Alloc { buffer: buffer.clone(), annotations: Attrs::default() }, at);
        buffer
    }

    fn allocate_scalar(&mut self, name: &str, dtype: DType, scope: &str, at: Place) -> Buffer {
        let plain = BufferData::new(name, Some([PrimExpr::literal(1)].into()), dtype);
        self.allocate_plain(BufferData { is_scalar: true, ..plain }, scope, at)
    }

    /// `T.local_scalar(dtype)` and its like.
    fn scalar_call(&mut self, args: &Args, usual_scope: &str) -> Eval<Value> {
        let (_, [dtype, scope]) = self.bind_args(args, [], ["dtype", "scope"])?;
        let dtype = dtype.map_or(Ok(DType::FLOAT32), |dtype| self.dtype(dtype))?;
        let scope = scope.map_or(Ok(usual_scope.into()), |scope| self.string(scope))?;
        let (name, _) = self.next_target("buffer");
        let buffer = self.allocate_scalar(&name, dtype, &scope, args.call);
        Ok(Value::Meta(Value::Prim(PrimExpr::load(&buffer, [PrimExpr::literal(0)])).into()))
    }

    fn local_scalar(&mut self, name: Place, dtype: DType, value: Option<PrimExpr>, statement: Place) -> Eval<Value> {
        let buffer = self.allocate_scalar(name.text(), dtype, "local", statement);
        if let Some(value) = value {
            self.store_at(&buffer, [PrimExpr::literal(0)].into(), value, statement)?;
        }
        Ok(Value::Prim(PrimExpr::load(&buffer, [PrimExpr::literal(0)])))
    }
}
