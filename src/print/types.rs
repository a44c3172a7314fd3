//! Prints types and the sizes in signatures.

use super::prim::{dtype, opaque};
use super::{Doc, Form, Printer, Row};
use crate::ir::walk::uses_var;
use crate::ir::{DType, FuncType, Naming, Origin, PrimExpr, Shape, TensorType, Type, Var};

impl Printer<'_> {
    /// Prints a signature that introduces `sizes`. Python evaluates annotations before the body, so a size is
    /// either declared above the module or quoted.
    pub(super) fn signature<T>(
        &mut self,
        sizes: impl IntoIterator<Item = Var>,
        print: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let mut quoted = Vec::new();
        for size in sizes {
            if !self.style.faithful && !self.names.knows(&size) {
                let name = if self.is_type_var(&size) { self.define(&size) } else { self.var(&size) };
                if let (Form::Atom(name), true) = (name.form, self.is_type_var(&size)) {
                    self.type_vars.push(name);
                }
            }
            quoted.push(size);
        }
        let outer = self.quoted.replace(quoted);
        let result = print(self);
        self.quoted = outer;
        result
    }

    /// `n = T.int64()` for each of some sizes.
    pub(super) fn declarations(&mut self, sizes: impl IntoIterator<Item = Var>) -> Vec<Row> {
        let declare =
            |size: Var| self.new_variable(&size.ty).assigned(self.define(&size), Doc::ABSENT).row(Origin::none());
        sizes.into_iter().map(declare).collect()
    }

    fn is_type_var(&self, var: &Var) -> bool {
        if self.style.faithful {
            var.naming == Naming::Generic && !self.quotes_type_vars
        } else {
            self.style.dialect.ty && var.dtype() == DType::INT64
        }
    }

    pub(super) fn sizes(&mut self, dims: &[PrimExpr]) -> Vec<Doc> {
        let size = |dim: &PrimExpr| {
            let is_quoted = self.quoted.as_ref().is_some_and(|quoted| uses_var(dim, |var| quoted.contains(var)));
            let doc = self.prim(dim);
            match dim.as_var() {
                Some(var) if self.is_type_var(var) => doc,
                _ if is_quoted => doc.quoted(),
                _ => doc,
            }
        };
        dims.iter().map(size).collect()
    }

    pub(super) fn ty(&mut self, ty: &Type) -> Doc {
        let doc = self.unmarked_ty(ty);
        self.marked(ty, doc)
    }

    fn unmarked_ty(&mut self, ty: &Type) -> Doc {
        match ty {
            // The older name is the one that every version accepts.
            Type::Any if self.style.faithful && !self.style.dialect.ty => self.r("Object"),
            Type::Any => self.r("Any"),
            Type::Prim(value) if self.in_relax && !self.style.dialect.ty => self.r("Prim").call([dtype(*value)]),
            Type::Prim(value) => self.t(&value.to_string()),
            Type::Pointer(pointer) if pointer.0 == DType::VOID && pointer.1 == "global" => self.t("handle"),
            Type::Pointer(pointer) => self.t("handle").call([dtype(pointer.0), Doc::string(&pointer.1)]),
            Type::Tensor(tensor) => self.tensor(tensor),
            Type::Shape(shape) => {
                let described = match shape.dims() {
                    Some(dims) => Doc::new(Form::List, self.sizes(dims)),
                    None => Doc::int(shape.rank().map_or(-1, |rank| rank as i64)).named("ndim"),
                };
                self.r("Shape").call([described])
            }
            Type::Tuple(fields) => self.r("Tuple").call_or_bare(self.types(fields)),
            Type::Func(function) => self.callable(function),
            Type::Opaque(code) => opaque(code),
            Type::Unknown(_) => Doc::atom("?"),
        }
    }

    pub(super) fn types(&mut self, types: &[Type]) -> Vec<Doc> {
        types.iter().map(|ty| self.ty(ty)).collect()
    }

    fn tensor(&mut self, tensor: &TensorType) -> Doc {
        let mut args = Vec::new();
        match &tensor.shape {
            Shape::Dims(dims) => args.push(self.marked(dims, Doc::new(Form::Tuple, [])).with(self.sizes(dims))),
            Shape::Of(var) => args.push(self.define(var)),
            Shape::Unranked | Shape::Rank(_) => {}
        }
        args.extend(tensor.dtype.as_ref().map(|value| self.marked(value, self.data_dtype(*value)).named("dtype")));
        if let Shape::Rank(rank) = tensor.shape {
            args.push(Doc::int(rank as i64).named("ndim"));
        }
        args.extend(tensor.vdevice.as_ref().map(|device| Doc::string(device).named("vdevice")));
        self.r("Tensor").call_or_bare(args)
    }

    fn callable(&mut self, function: &FuncType) -> Doc {
        let (ret, pure) = (self.ty(&function.ret), function.pure.unwrap_or(false));
        let args = match &function.params {
            Some(params) => vec![Doc::new(Form::Tuple, self.types(params)), ret, Doc::bool(pure)],
            None => {
                let ret = (!matches!(function.ret, Type::Any)).then(|| ret.named("ret"));
                ret.into_iter().chain(pure.then(|| Doc::bool(true).named("purity"))).collect()
            }
        };
        self.r("Callable").call_or_bare(args)
    }
}
