//! Scalar and vector expressions, used in loops, indices and shapes.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::walk::{Node, Walker};
use super::{Attr, BinOp, Buffer, DType, Opaque, Origin, Type, Var};

/// Literals and variables are held inline, since they are most of any program.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrimExpr {
    Int(i64, DType),
    Float(#[serde(with = "super::json::float")] f64, DType),
    Var(Var),
    Node(Arc<PrimNode>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct PrimNode {
    pub kind: PrimKind,
    pub dtype: DType,
    #[serde(skip)]
    pub origin: Origin,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PrimKind {
    Binary(BinOp, PrimExpr, PrimExpr),
    Not(PrimExpr),
    Cast(PrimExpr),
    Load(Buffer, Box<[PrimExpr]>),
    /// `T.name(arguments)`
    Intrinsic(SmolStr, Box<[PrimExpr]>),
    /// A call to a function of the module.
    Call(SmolStr, Box<[PrimExpr]>),
    Str(SmolStr),
    /// An argument of an intrinsic that is no scalar, or that is passed by keyword. The keyword may be empty.
    Object(Arc<(SmolStr, Attr)>),
    /// `buffer.data`
    Data(Buffer),
    /// A Python value from outside the function: equal to itself, with its present value if that is known.
    Host(SmolStr, Option<i64>, #[serde(skip)] Asserted),
    Opaque(Arc<Opaque>),
}

/// What an `assert` says of a Python integer. Only the IR of an edit has this, and that is never saved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Asserted {
    #[default]
    Nothing,
    MultipleOf(i64),
    PresentValue,
}

/// The intrinsic that stands for a call of a pure Python function, which is its first argument.
pub const PYTHON_CALL: &str = "<python>";

impl PrimExpr {
    pub fn new(kind: PrimKind, dtype: DType) -> PrimExpr {
        PrimExpr::Node(Arc::new(PrimNode { kind, dtype, origin: Origin::none() }))
    }

    /// A Python integer as TVM reads it: `int32` where it fits.
    pub fn literal(value: i64) -> PrimExpr {
        PrimExpr::Int(value, if i32::try_from(value).is_ok() { DType::INT32 } else { DType::INT64 })
    }

    /// A Relax dimension.
    pub fn dim(value: i64) -> PrimExpr {
        PrimExpr::Int(value, DType::INT64)
    }

    pub fn bool(value: bool) -> PrimExpr {
        PrimExpr::Int(value.into(), DType::BOOL)
    }

    /// A small whole number in any numeric type.
    pub fn constant(value: i64, dtype: DType) -> PrimExpr {
        PrimExpr::literal(value).cast(if dtype.is_unknown() { DType::INT32 } else { dtype })
    }

    pub fn intrinsic(name: &str, arguments: impl Into<Box<[PrimExpr]>>, dtype: DType) -> PrimExpr {
        PrimExpr::new(PrimKind::Intrinsic(name.into(), arguments.into()), dtype)
    }

    pub fn load(buffer: &Buffer, indices: impl Into<Box<[PrimExpr]>>) -> PrimExpr {
        let indices = indices.into();
        let lanes = indices.last().map_or(1, |last| last.dtype().lanes);
        let dtype = buffer.dtype.with_lanes(buffer.dtype.lanes.saturating_mul(lanes));
        PrimExpr::new(PrimKind::Load(buffer.clone(), indices), dtype)
    }

    pub fn object(keyword: &str, value: Attr) -> PrimExpr {
        PrimExpr::new(PrimKind::Object(Arc::new((keyword.into(), value))), DType::VOID)
    }

    pub fn as_object(&self) -> Option<&Attr> {
        if let PrimKind::Object(object) = self.kind()? { Some(&object.1) } else { None }
    }

    /// The items of an argument that is a list of scalars.
    pub fn as_list(&self) -> Option<Vec<PrimExpr>> {
        let Attr::List(items) = self.as_object()? else { return None };
        let scalar = |item: &Attr| match item {
            Attr::Prim(item) => Some(item.clone()),
            _ => item.as_int().map(PrimExpr::literal),
        };
        items.iter().map(scalar).collect()
    }

    pub fn as_str(&self) -> Option<&str> {
        if let PrimKind::Str(text) = self.kind()? { Some(text) } else { None }
    }

    /// The type of a variable that holds it.
    pub fn ty(&self) -> Type {
        let pointer = |dtype, scope: &str| Type::Pointer((dtype, scope.into()).into());
        let into = |buffer: &Buffer| pointer(buffer.dtype, &buffer.scope);
        let (name, args) = match (self, self.kind()) {
            (PrimExpr::Var(var), _) => return var.ty.clone(),
            _ if self.dtype() != DType::HANDLE => return Type::Prim(self.dtype().settled()),
            (_, Some(PrimKind::Data(buffer))) => return into(buffer),
            (_, Some(PrimKind::Intrinsic(name, args))) => (name.as_str(), &args[..]),
            _ => ("", &[][..]),
        };
        let scope =
            |data: &PrimExpr| if let Type::Pointer(data) = data.ty() { data.1.clone() } else { "global".into() };
        match (name, args) {
            ("address_of", [element]) if let Some(PrimKind::Load(buffer, _)) = element.kind() => into(buffer),
            ("tvm_access_ptr", [element, data, ..]) | ("ptr_byte_offset", [data, _, element]) => {
                pointer(element.dtype(), &scope(data))
            }
            ("handle_add_byte_offset", [data, _]) => pointer(DType::VOID, &scope(data)),
            ("tvm_stack_make_shape", _) => pointer(DType::INT64, "global"),
            ("tvm_stack_alloca", [kind, _]) if let Some(PrimKind::Str(kind)) = kind.kind() => match kind.as_str() {
                "shape" => pointer(DType::INT64, "global"),
                "arg_tcode" => pointer(DType::INT32, "global"),
                super::tir::TENSOR_MAP => pointer(DType::VOID, kind),
                _ => pointer(DType::VOID, "global"),
            },
            _ => match args.iter().find_map(PrimExpr::as_object) {
                Some(Attr::Type(named)) => named.clone(),
                _ => pointer(DType::VOID, "global"),
            },
        }
    }

    /// Evaluates both sides and picks one.
    pub fn select(condition: PrimExpr, then: PrimExpr, otherwise: PrimExpr) -> PrimExpr {
        let dtype = then.dtype();
        PrimExpr::intrinsic("Select", [condition, then, otherwise], dtype)
    }

    /// Evaluates only the side that is picked.
    pub fn if_then_else(condition: PrimExpr, then: PrimExpr, otherwise: PrimExpr) -> PrimExpr {
        let dtype = then.dtype().settled();
        match condition.as_int() {
            Some(0) => otherwise,
            Some(_) => then,
            None => PrimExpr::intrinsic("if_then_else", [condition, then, otherwise], dtype),
        }
    }

    /// Gives a new node its origin. A shared one keeps the origin it has.
    pub fn at(mut self, origin: Origin) -> PrimExpr {
        if let PrimExpr::Node(node) = &mut self
            && !node.origin.is_written()
            && let Some(node) = Arc::get_mut(node)
        {
            node.origin = origin;
        }
        self
    }

    pub fn dtype(&self) -> DType {
        match self {
            PrimExpr::Int(_, dtype) | PrimExpr::Float(_, dtype) => *dtype,
            PrimExpr::Var(var) => var.dtype(),
            PrimExpr::Node(node) => node.dtype,
        }
    }

    pub fn origin(&self) -> Origin {
        if let PrimExpr::Node(node) = self { node.origin } else { Origin::none() }
    }

    pub fn kind(&self) -> Option<&PrimKind> {
        if let PrimExpr::Node(node) = self { Some(&node.kind) } else { None }
    }

    pub fn as_int(&self) -> Option<i64> {
        if let PrimExpr::Int(value, _) = self { Some(*value) } else { None }
    }

    pub fn as_var(&self) -> Option<&Var> {
        if let PrimExpr::Var(var) = self { Some(var) } else { None }
    }

    pub fn as_binary(&self) -> Option<(BinOp, &PrimExpr, &PrimExpr)> {
        if let PrimKind::Binary(op, left, right) = self.kind()? { Some((*op, left, right)) } else { None }
    }

    /// The base, stride and lane count of a vector of indices.
    pub fn as_ramp(&self) -> Option<&[PrimExpr; 3]> {
        match self.kind()? {
            PrimKind::Intrinsic(name, parts) if name == "Ramp" => (&parts[..]).try_into().ok(),
            _ => None,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.as_int() == Some(0)
    }

    pub fn is_one(&self) -> bool {
        self.as_int() == Some(1)
    }

    /// Whether it depends on a Python value or on code that the analyzer cannot follow.
    pub fn has_unknown_part(&self) -> bool {
        super::walk::any_prim(self, |part| matches!(part.kind(), Some(PrimKind::Host(..) | PrimKind::Opaque(_))))
    }

    /// The expression with each Python constant at its present value.
    pub fn at_present_values(&self) -> PrimExpr {
        struct Values;
        impl Walker for Values {
            fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
                match expr.kind()? {
                    PrimKind::Host(_, Some(value), _) => Some(PrimExpr::literal(*value)),
                    _ => expr.descend(self),
                }
            }
        }
        self.rewritten(&mut Values)
    }

    /// The conditions that this one joins with `and`.
    pub fn conjuncts(&self) -> Vec<&PrimExpr> {
        match (self.as_binary(), self.kind()) {
            (Some((BinOp::And, left, right)), _) => [left.conjuncts(), right.conjuncts()].concat(),
            (_, Some(PrimKind::Intrinsic(name, inner))) if name == "likely" && inner.len() == 1 => inner[0].conjuncts(),
            _ => vec![self],
        }
    }
}

impl From<&Var> for PrimExpr {
    fn from(var: &Var) -> PrimExpr {
        PrimExpr::Var(var.clone())
    }
}

impl From<&PrimExpr> for PrimExpr {
    fn from(expr: &PrimExpr) -> PrimExpr {
        expr.clone()
    }
}

impl From<i64> for PrimExpr {
    fn from(value: i64) -> PrimExpr {
        PrimExpr::literal(value)
    }
}
