//! Prints scalar expressions and attributes.

use smol_str::SmolStr;

use super::{Doc, Form, Printer};
use crate::ir::PYTHON_CALL;
use crate::ir::{
    Attr, Attrs, BinOp, Buffer, Class, DType, Lambda, Opaque, Origin, PrimExpr, PrimKind, Type, Var, equal,
};
use crate::ops::intrinsics::{self, BIT_OPERATORS, Yields};
use crate::ops::tile_layout::{LAYOUT, TileLayout};
use crate::syntax::ast::{BinaryOp, UnaryOp};

/// The intrinsics that take the dtype of their result as a keyword, which TVM does not print.
const DTYPE_LEFT_OUT: [&str; 6] = [
    "cuda.mma_fill",
    "cuda.mma_fill_legacy",
    "cuda.mma_store",
    "cuda.mma_store_legacy",
    "ptx_legacy.ldmatrix",
    "ptx_legacy.mma",
];

/// The operator that builds a node, and the constructor that builds it without folding.
fn spellings(op: BinOp) -> (Option<BinaryOp>, &'static str) {
    match op {
        BinOp::Add => (Some(BinaryOp::Add), "Add"),
        BinOp::Sub => (Some(BinaryOp::Sub), "Sub"),
        BinOp::Mul => (Some(BinaryOp::Mul), "Mul"),
        BinOp::Div => (Some(BinaryOp::Div), "Div"),
        BinOp::Mod => (None, "truncmod"),
        BinOp::FloorDiv => (Some(BinaryOp::FloorDiv), "FloorDiv"),
        BinOp::FloorMod => (Some(BinaryOp::Mod), "FloorMod"),
        BinOp::Min => (None, "min"),
        BinOp::Max => (None, "max"),
        BinOp::Eq => (Some(BinaryOp::Eq), "EQ"),
        BinOp::Ne => (Some(BinaryOp::Ne), "NE"),
        BinOp::Lt => (Some(BinaryOp::Lt), "LT"),
        BinOp::Le => (Some(BinaryOp::Le), "LE"),
        BinOp::Gt => (Some(BinaryOp::Gt), "GT"),
        BinOp::Ge => (Some(BinaryOp::Ge), "GE"),
        BinOp::And => (Some(BinaryOp::And), "And"),
        BinOp::Or => (Some(BinaryOp::Or), "Or"),
    }
}

/// A finite float with 17 significant digits, as TVM prints one.
fn long_float(value: f64) -> String {
    if value == value.trunc() {
        return format!("{value:.1}");
    }
    let scientific = format!("{value:.16e}");
    let (digits, exponent) = scientific.split_once('e').unwrap_or((&scientific, "0"));
    match exponent.parse::<i32>().unwrap_or(0) {
        exponent @ ..-4 => format!("{}e-{:02}", digits.trim_end_matches('0').trim_end_matches('.'), -exponent),
        exponent => format!("{value:.*}", (16 - exponent) as usize).trim_end_matches('0').to_string(),
    }
}

pub fn opaque(code: &Opaque) -> Doc {
    let is_path = code.text.chars().all(|letter| letter.is_alphanumeric() || matches!(letter, '_' | '.'));
    Doc::new(if is_path { Form::Atom(code.text.clone()) } else { Form::Raw(code.text.clone()) }, [])
}

pub fn dtype(dtype: DType) -> Doc {
    Doc::string(&dtype.to_string())
}

impl Printer<'_> {
    fn dtype_name(&self, dtype: DType) -> Option<Doc> {
        let (_, name) = self.style.dtype_names.iter().find(|(named, _)| *named == dtype)?;
        Some(Doc::atom(name.clone()))
    }

    /// The dtype of some data, by its constant if it has one.
    pub(super) fn data_dtype(&self, value: DType) -> Doc {
        self.dtype_name(value).unwrap_or_else(|| dtype(value))
    }

    /// A float literal; one that is not finite, as a string.
    pub(super) fn float(&self, value: f64) -> Doc {
        match value {
            _ if value.is_nan() => Doc::string("nan"),
            _ if value.is_infinite() => Doc::string(&value.to_string()),
            _ if self.style.faithful => Doc::atom(format!("{value:?}")),
            _ => Doc::atom(long_float(value)),
        }
    }

    pub(super) fn prims(&mut self, exprs: &[PrimExpr]) -> Vec<Doc> {
        exprs.iter().map(|expr| self.prim(expr)).collect()
    }

    pub(super) fn prim(&mut self, expr: &PrimExpr) -> Doc {
        let doc = self.unmarked_prim(expr);
        self.marked(expr, doc)
    }

    fn unmarked_prim(&mut self, expr: &PrimExpr) -> Doc {
        let typed = |printer: &Self, value: Doc| printer.t(&expr.dtype().to_string()).call([value]);
        let node = match expr {
            PrimExpr::Int(value, DType::BOOL) if self.in_relax => return Doc::bool(*value != 0),
            PrimExpr::Int(value, DType::BOOL) => return typed(self, Doc::bool(*value != 0)),
            PrimExpr::Int(value, dtype) if self.in_relax || dtype.settled() == DType::INT32 => return Doc::int(*value),
            // Python's own literal for these two cannot be read back.
            PrimExpr::Int(i64::MIN, DType::INT64) if self.style.faithful => {
                return self.t("min_value").call([dtype(DType::INT64)]);
            }
            PrimExpr::Int(-1, unsigned) if self.style.faithful && unsigned.class == Class::UInt => {
                return self.t("max_value").call([dtype(*unsigned)]);
            }
            PrimExpr::Int(value, _) => return typed(self, Doc::int(*value)),
            PrimExpr::Float(value, dtype)
                if value.is_finite()
                    && let Some(name) = self.dtype_name(*dtype) =>
            {
                // A bare float would be rounded to `float32` on the way.
                let whole = *value as i32;
                let is_whole = f64::from(whole).to_bits() == value.to_bits();
                let exact =
                    if is_whole { Doc::int(whole.into()) } else { self.t("float64").call([self.float(*value)]) };
                return self.t("cast").call([exact, name]);
            }
            PrimExpr::Float(value, _) => return typed(self, self.float(*value)),
            PrimExpr::Var(var) => return self.var(var),
            PrimExpr::Node(node) => node,
        };
        match &node.kind {
            PrimKind::Binary(op, left, right) => {
                let operands = [self.prim(left), self.prim(right)];
                let divides_integers = *op == BinOp::Div && left.dtype().is_integer() && right.dtype().is_integer();
                match spellings(*op) {
                    (Some(operator), _) if !divides_integers && PrimExpr::folded(*op, left, right).is_none() => {
                        Doc::new(Form::Binary(operator), operands)
                    }
                    (_, constructor) => self.t(constructor).call(operands),
                }
            }
            PrimKind::Not(inner) => Doc::new(Form::Unary(UnaryOp::Not), [self.prim(inner)]),
            PrimKind::Cast(inner) if inner.dtype() == DType::HOST_INT || inner.dtype().is_unknown() => {
                let inner = self.prim(inner);
                typed(self, inner)
            }
            PrimKind::Cast(inner) => {
                self.t("Cast").call([self.marked(&node.dtype, self.data_dtype(node.dtype)), self.prim(inner)])
            }
            PrimKind::Load(buffer, indices) => self.element(buffer, indices, false),
            // An instruction that has been carried along unread has no dtype.
            PrimKind::Intrinsic(name, args)
                if node.dtype == DType::VOID
                    && let Some(doc) = name.strip_prefix("ptx.").and_then(|path| self.ptx(path, args)) =>
            {
                doc
            }
            PrimKind::Intrinsic(name, args)
                if self.style.faithful
                    && let Some(doc) = self.short_reduction(name, args) =>
            {
                doc
            }
            PrimKind::Intrinsic(name, args) => self.intrinsic(name, args),
            PrimKind::Object(object) if object.0.is_empty() => self.attr(&object.1),
            PrimKind::Object(object) => self.attr(&object.1).named(&object.0),
            PrimKind::Call(name, args) => self.global(name).call(self.prims(args)),
            // TVM moves a string of several lines to its table.
            PrimKind::Str(text) if text.contains('\n') && !self.style.faithful && self.style.dialect.strict => {
                self.tabled_strings.push(text.clone());
                let index = Doc::int(self.tabled_strings.len() as i64 - 1);
                Doc::atom("metadata").index([Doc::string(crate::table::STRINGS_KEY)]).index([index])
            }
            PrimKind::Str(text) => Doc::string(text),
            PrimKind::Data(buffer) => Doc::new(Form::Attribute("data".into()), [self.whole_buffer(buffer)]),
            PrimKind::Host(text, ..) => Doc::atom(text.clone()),
            PrimKind::Opaque(code) => opaque(code),
        }
    }

    fn intrinsic(&mut self, name: &SmolStr, args: &[PrimExpr]) -> Doc {
        if let ("Let", [_, PrimExpr::Var(var), _]) = (name.as_str(), args)
            && !self.style.faithful
            && !self.in_relax
            && !self.names.knows(var)
        {
            let declaration = self.declarations([var.clone()]);
            self.lets.extend(declaration);
        }
        let mut docs = self.prims(args);
        if !self.style.faithful && DTYPE_LEFT_OUT.contains(&name.as_str()) {
            let is_dtype =
                |arg: &PrimExpr| matches!(arg.kind(), Some(PrimKind::Object(keyword)) if keyword.0 == "dtype");
            docs = docs.into_iter().zip(args).filter(|(_, arg)| !is_dtype(arg)).map(|(doc, _)| doc).collect();
        }
        if self.style.faithful {
            super::backend::name_keywords(name, args, &mut docs);
            if let ("tvm_storage_sync", [_, rest @ ..]) = (name.as_str(), args)
                && equal::same(&rest.to_vec(), &intrinsics::storage_sync_defaults().to_vec())
            {
                docs.truncate(1);
            }
        }
        // On Python's own integers the operator would be Python's.
        let has_operator = self.style.dialect.strict
            && args.iter().any(|arg| !matches!(arg, PrimExpr::Int(_, DType::INT32)) && arg.dtype() != DType::HOST_INT);
        let named = match intrinsics::lookup(name).map(|known| known.result) {
            Some(Yields::Named) => Some(0),
            Some(Yields::NamedLast) => args.len().checked_sub(1),
            _ => None,
        };
        if let Some(index) =
            named.filter(|index| self.style.dialect.strict && docs.get(*index) == Some(&Doc::string("handle")))
        {
            docs[index] = self.attr(&Attr::Type(Type::Pointer((DType::VOID, "global".into()).into())));
        }
        match (name.as_str(), &docs[..]) {
            ("bitwise_not", [_]) if has_operator => Doc::new(Form::Unary(UnaryOp::Invert), docs),
            (_, [_, _])
                if has_operator && let Some((op, _)) = BIT_OPERATORS.iter().find(|(_, known)| *known == name) =>
            {
                Doc::new(Form::Binary(*op), docs)
            }
            ("elem_offset", [_]) if let Some(Attr::Buffer(buffer)) = args[0].as_object() => {
                self.generic_offset(buffer).unwrap_or_else(|| Doc::new(Form::Attribute(name.clone()), docs))
            }
            (PYTHON_CALL, [function, arguments @ ..]) => function.clone().call(arguments.to_vec()),
            ("Let", [body, binding @ ..]) => self
                .t(name)
                .call([body.clone(), Doc::new(Form::Dict, [Doc::new(Form::Entry, binding.to_vec())]).named("where")]),
            _ if let Some(path) = name.strip_prefix("ptx.") => self.marked(name, self.ptx_callee(path)).call(docs),
            _ => self.marked(name, self.t(name)).call(docs),
        }
    }

    /// A buffer itself, where its name alone may stand for its one element.
    pub(super) fn whole_buffer(&mut self, buffer: &Buffer) -> Doc {
        let name = self.buffer(buffer);
        if self.is_scalar(buffer) { Doc::new(Form::Attribute("source".into()), [name]) } else { name }
    }

    /// A use of a variable. TVM declares one that nothing has bound at the top of the function.
    pub(super) fn var(&mut self, var: &Var) -> Doc {
        let is_new = !self.style.faithful && !self.names.knows(var);
        let name = self.define(var);
        if is_new {
            let declaration = self.new_variable(&var.ty).assigned(name.clone(), Doc::ABSENT);
            self.prelude.push(declaration.row(Origin::none()));
        }
        name
    }

    pub(super) fn element(&mut self, buffer: &Buffer, indices: &[PrimExpr], is_store: bool) -> Doc {
        let name = self.buffer(buffer);
        if self.is_scalar(buffer) {
            return name;
        }
        // From 0.27 on, a slice that is read is a region and no vector.
        let has_slices = is_store || !self.style.dialect.strict;
        let index = |index: &PrimExpr| match index.as_ramp().filter(|_| has_slices) {
            Some([base, stride, lanes]) if stride.as_int().is_some_and(|stride| stride > 0) => {
                let end = base.clone() + lanes.clone() * stride;
                let step = if stride.is_one() { Doc::ABSENT } else { self.prim(stride) };
                Doc::new(Form::Slice, [self.prim(base), self.prim(&end), step])
            }
            _ => self.prim(index),
        };
        name.index(indices.iter().map(index).collect::<Vec<_>>())
    }

    pub(super) fn attr(&mut self, attr: &Attr) -> Doc {
        let doc = self.unmarked_attr(attr);
        self.marked(attr, doc)
    }

    fn unmarked_attr(&mut self, attr: &Attr) -> Doc {
        match attr {
            Attr::None => Doc::atom("None"),
            Attr::Bool(value) => Doc::bool(*value),
            Attr::Int(value) => Doc::int(*value),
            Attr::Float(value) => self.float(*value),
            Attr::Str(text) => Doc::string(text),
            Attr::DType(value) => self.data_dtype(*value),
            // A bare number would be read back as Python's.
            Attr::Prim(PrimExpr::Int(value, DType::INT32)) if self.style.faithful && !self.in_relax => {
                self.t("int32").call([Doc::int(*value)])
            }
            Attr::Prim(value) => self.prim(value),
            Attr::List(items) => Doc::new(Form::List, items.iter().map(|item| self.attr(item))),
            Attr::Map(entries) => self.attrs(entries),
            Attr::Call(..) if let Some(layout) = TileLayout::from_attr(attr, LAYOUT) => self.tile_layout(&layout),
            Attr::Call(name, args) => self.t(name).call(args.iter().map(|arg| self.attr(arg)).collect::<Vec<_>>()),
            Attr::Buffer(buffer) => self.whole_buffer(buffer),
            Attr::Region(region) if self.style.faithful => self.sliced_region(region),
            Attr::Region(region) => self.region(region),
            Attr::Type(ty) => Doc::new(Form::Attribute("ty".into()), [self.new_variable(ty)]),
            Attr::Lambda(lambda) => self.function_attr(lambda),
            Attr::Opaque(code) => opaque(code),
        }
    }

    fn function_attr(&mut self, lambda: &Lambda) -> Doc {
        let function = self.lambda(lambda);
        if !lambda.identity.is_empty() {
            return self.t("comm_reducer").call([function, Doc::new(Form::List, self.prims(&lambda.identity))]);
        }
        let inverse = match &lambda.inverse {
            Some(Attr::Lambda(inverse)) => Some(self.lambda(inverse).named("inverse_index_map")),
            _ => None,
        };
        let dtype = lambda.params.first().map(|first| first.dtype()).filter(|first| *first != DType::INT64);
        let dtype = dtype.filter(|_| self.style.faithful).map(|index| self::dtype(index).named("index_dtype"));
        self.t("index_map").call([function].into_iter().chain(inverse).chain(dtype))
    }

    fn lambda(&mut self, lambda: &Lambda) -> Doc {
        self.scoped(|printer| {
            let params = Doc::new(Form::Targets, lambda.params.iter().map(|param| printer.define(param)));
            let result = match &lambda.results[..] {
                [only] if !lambda.identity.is_empty() => printer.prim(only),
                results => Doc::new(Form::Tuple, printer.prims(results)),
            };
            Doc::new(Form::Lambda, [params, result])
        })
    }

    pub(super) fn attrs(&mut self, attrs: &Attrs) -> Doc {
        let entries = if self.style.faithful { attrs.0.iter().collect() } else { attrs.sorted() };
        let entries =
            entries.into_iter().map(|(key, value)| Doc::new(Form::Entry, [Doc::string(key), self.attr(value)]));
        let doc = Doc::new(Form::Dict, entries);
        self.marked(attrs, doc)
    }
}
