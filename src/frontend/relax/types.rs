//! Relax type annotations.

use std::sync::Arc;

use super::Signature;
use crate::diagnostic::Rule;
use crate::dialect::Evidence;
use crate::frontend::args::{Arg, Args, given};
use crate::frontend::lowerer::{Lowerer, Mode};
use crate::frontend::value::{Builtin, Eval, Value};
use crate::ir::relax::Expr;
use crate::ir::{DType, Dims, FuncType, Naming, PrimExpr, Shape, TensorType, Type, Why};
use crate::ops;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("Tensor", tensor),
    Builtin::new("Shape", |lowerer, args| {
        let (_, [values, ndim]) = lowerer.bind_args(args, [], ["values", "ndim"])?;
        let values = given(values).filter(|values| values.value.as_items().is_none_or(|items| !items.is_empty()));
        Ok(Value::Type(Type::Shape(Arc::new(lowerer.shape(values, ndim)?))))
    }),
    Builtin::new("Tuple", |lowerer, args| {
        let fields = match lowerer.variadic(args, "*fields")? {
            [only] => only.spread(),
            several => several.into(),
        };
        Ok(Value::Type(Type::Tuple(fields.iter().map(|field| lowerer.ty(field)).collect::<Eval<_>>()?)))
    }),
    Builtin::new("Callable", |lowerer, args| {
        let (_, [params, ret, purity, _]) = lowerer.bind_args(args, [], ["params", "ret", "purity", "derive_func"])?;
        let params = given(params)
            .map(|params| params.spread().iter().map(|param| lowerer.ty(param)).collect::<Eval<Vec<_>>>())
            .transpose()?;
        let ret = given(ret).map_or(Ok(Type::Any), |ret| lowerer.ty(ret))?;
        let pure = given(purity).map_or(Some(params.is_some()), |purity| purity.value.truth());
        Ok(Value::Type(FuncType { params, ret, pure }.into()))
    }),
    Builtin::new("Prim", |lowerer, args| match lowerer.bind_args(args, [], ["dtype", "value"])? {
        (_, [Some(dtype @ Arg { value: Value::Str(_), .. }), None]) => {
            Ok(Value::Type(Type::Prim(lowerer.dtype(dtype)?)))
        }
        (_, [_, value]) => {
            // Up to 0.25, its value may name a new size.
            if let Some(value) = value {
                lowerer.evidence |= Evidence::SINFO;
                if lowerer.cx.dialect.ty {
                    let message = "TVM 0.26 removed `value`; annotate the parameter `T.int64` and use it in shapes";
                    lowerer.report(Rule::OutdatedSpelling, value.at, message);
                }
                lowerer.maybe(true, |lowerer| drop(lowerer.dim(value)));
            }
            Err(Why::Unmodelled)
        }
    }),
    Builtin::new("Object", |lowerer, args| lowerer.bind_args(args, [], []).map(|_| Value::Type(Type::Any))),
    Builtin::new("Any", |lowerer, args| {
        lowerer.evidence |= Evidence::TY;
        if !lowerer.cx.dialect.ty {
            lowerer.report(Rule::UnknownMember, args.callee, "`Any` is spelt `Object` in the TVM version of this file");
        }
        lowerer.bind_args(args, [], []).map(|_| Value::Type(Type::Any))
    }),
];

fn tensor(lowerer: &mut Lowerer, args: &Args) -> Eval<Value> {
    let (_, [shape, dtype, vdevice, ndim]) = lowerer.bind_args(args, [], ["shape", "dtype", "vdevice", "ndim"])?;
    let (shape, dtype) = match (given(shape), given(dtype)) {
        (Some(dtype @ Arg { value: Value::Str(_), .. }), None) => (None, Some(dtype)),
        other => other,
    };
    let (shape, dtype) = (lowerer.shape(shape, ndim), dtype.map(|dtype| lowerer.relax_dtype(dtype)).transpose());
    let vdevice =
        given(vdevice).map(|device| lowerer.string(device)).transpose()?.map(|device| ops::device_name(&device));
    Ok(Value::Type(TensorType { shape: shape?, dtype: dtype?.flatten(), vdevice }.into()))
}

impl Lowerer<'_> {
    /// A dtype; up to 0.25, `"void"` stands for none.
    pub(super) fn relax_dtype(&mut self, arg: &Arg) -> Eval<Option<DType>> {
        let dtype = self.dtype(arg)?;
        if dtype == DType::VOID {
            self.evidence |= Evidence::SINFO;
        }
        Ok(Some(dtype).filter(|dtype| {
            *dtype != DType::VOID || self.cx.dialect.ty && !matches!(&arg.value, Value::Str(name) if name.is_empty())
        }))
    }

    /// The type that an annotation names, or its text if that cannot be read.
    pub(super) fn annotation(&mut self, arg: &Arg) -> Type {
        match self.ty(arg) {
            Ok(ty) => ty,
            Err(Why::Reported) => Type::Unknown(Why::Reported),
            Err(_) => {
                // Strings in it may name sizes.
                let in_signature = self.relax.signature != Signature::Outside;
                for token in (arg.at.span.first..=arg.at.span.last).filter(|_| in_signature) {
                    let name = arg.at.source.token(token).trim_matches(['"', '\'']);
                    if name.len() + 2 == arg.at.source.token(token).len() && self.lookup(name).is_none() {
                        self.scopes.bind(name.into(), Value::Unknown(Why::Host), arg.at.range());
                    }
                }
                Type::Opaque(self.opaque(arg.at))
            }
        }
    }

    pub(super) fn ty(&mut self, arg: &Arg) -> Eval<Type> {
        match &arg.value {
            Value::Type(ty) => Ok(ty.clone()),
            Value::None => Ok(Type::void()),
            Value::DType(dtype) => {
                if self.mode == Mode::Relax {
                    self.evidence |= Evidence::TY;
                }
                Ok(Type::Prim(*dtype))
            }
            Value::Builtin(builtin) if BUILTINS.iter().any(|known| known.name == builtin.name) => {
                let bare = Args { call: arg.at, callee: arg.at, list: Default::default() };
                (builtin.call)(self, &bare).and_then(|value| self.ty(&Arg::new(value, arg.at)))
            }
            Value::Builtin(_) | Value::Prim(_) | Value::Str(_) => Err(Why::Unmodelled),
            other => Err(self.expected("a type such as `R.Tensor(...)`", other, arg.at)),
        }
    }

    fn shape(&mut self, values: Option<&Arg>, ndim: Option<&Arg>) -> Eval<Shape> {
        let rank = given(ndim).map(|ndim| self.int(ndim)).transpose()?.and_then(|ndim| usize::try_from(ndim).ok());
        if let (Some(values), Some(ndim)) = (values, ndim.filter(|_| rank.is_some()))
            && values.value.as_items().is_some()
        {
            self.report(Rule::InvalidArgument, ndim.at, "a type takes either sizes or `ndim`, not both");
        }
        match values.map(|values| (&values.value, values)) {
            None if rank.is_some_and(|rank| rank > ops::MAX_RANK) => Err(Why::Budget),
            None => Ok(Shape::ranked(rank)),
            Some((Value::Relax(Expr::Var(var)), _)) if matches!(var.ty, Type::Shape(_)) => Ok(Shape::Of(var.clone())),
            Some((Value::Relax(other), _)) if let Some(why) = other.ty().unknown() => Err(why),
            Some((_, values)) => self.dims(values).map(Shape::Dims),
        }
    }

    pub(super) fn dims(&mut self, sizes: &Arg) -> Eval<Dims> {
        if let Value::Relax(Expr::Shape(dims)) = &sizes.value {
            return Ok(dims.clone());
        }
        let items = sizes.items().ok_or_else(|| self.expected("a tuple of sizes", &sizes.value, sizes.at))?;
        let mut failure = Ok(());
        let dims = items
            .map(|size| {
                self.dim(&size).unwrap_or_else(|why| {
                    failure = Err(why);
                    PrimExpr::dim(0)
                })
            })
            .collect();
        failure.map(|()| dims)
    }

    pub(super) fn dim(&mut self, size: &Arg) -> Eval<PrimExpr> {
        let value = match &size.value {
            Value::Int(value) => return Ok(PrimExpr::dim(*value)),
            Value::Str(code) => self.named_size(code, size)?,
            other => other.clone(),
        };
        let value = self.scalar(&Arg::new(value, size.at))?;
        let dtype = value.dtype();
        if value.as_int().is_none() && !matches!(dtype, DType::INT64 | DType::HOST_INT) && !value.has_unknown_part() {
            return Err(self.report(Rule::DtypeMismatch, size.at, format!("a size is an int64, but this is {dtype}")));
        }
        Ok(if value.as_int().is_some() { value.cast(DType::INT64) } else { value })
    }

    /// A size written as a string. Among the parameters, a bare name defines one.
    fn named_size(&mut self, code: &str, size: &Arg) -> Eval<Value> {
        let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
        match self.relax.signature {
            Signature::Outside if self.mode == Mode::Host => return Err(Why::Unmodelled),
            Signature::Outside => {
                let message = "a size can be a string only in a signature; write it without quotes";
                return Err(self.report(Rule::InvalidArgument, size.at, message));
            }
            Signature::Parameters(first) => {
                let names = code.split(|letter| !is_word(letter) && letter != '.');
                for name in names.filter(|name| {
                    name.starts_with(|first: char| is_word(first) && !first.is_ascii_digit()) && !name.contains('.')
                }) {
                    let is_own = self
                        .scopes
                        .get(name)
                        .is_some_and(|(position, entry)| position >= first && !entry.range.is_empty());
                    let outer = if is_own { None } else { self.lookup(name) };
                    let is_generic =
                        matches!(&outer, Some(Value::Prim(PrimExpr::Var(var))) if var.naming == Naming::Generic);
                    if !is_own && !is_generic && (name == code || outer.is_none()) {
                        let var = self.new_var(name.into(), Type::Prim(DType::INT64), Naming::Written);
                        self.scopes.bind(name.into(), Value::of_var(&var), size.at.range());
                    }
                }
            }
            Signature::Result => {}
        }
        self.eval_text(code, size.at)
    }
}
