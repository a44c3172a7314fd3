//! Relay's types and literals.

use std::sync::Arc;

use super::Reader;
use crate::frontend::value::Value;
use crate::ir::relax::Expr;
use crate::ir::{DType, FuncType, PrimExpr, Shape, Type, Why};
use crate::syntax::relay::{Kind, Node, parse};
use crate::tensor::{Scalar, Tensor, is_supported};

const UNKNOWN: Type = Type::Unknown(Why::Unmodelled);

fn dtype(name: &str) -> Option<DType> {
    // `int` and `float` are names of type parameters here.
    DType::parse(name).filter(|_| name == "bool" || name.ends_with(|last: char| last.is_ascii_digit()))
}

/// The value of a number, and the dtype that its suffix gives.
fn number(text: &str) -> Option<(Scalar, DType)> {
    let suffix = text.rfind(['f', 'i', 'u']).unwrap_or(text.len());
    let (digits, bits) = (&text[..suffix], text.get(suffix + 1..).filter(|bits| !bits.is_empty()).unwrap_or("32"));
    match (text[suffix..].chars().next(), digits.parse()) {
        (None | Some('i'), Ok(value)) => Some((Scalar::Int(value), dtype(&format!("int{bits}"))?)),
        (Some('u'), Ok(value)) => Some((Scalar::Int(value), dtype(&format!("uint{bits}"))?)),
        _ => Some((Scalar::Float(digits.parse().ok()?), dtype(&format!("float{bits}"))?)),
    }
}

impl Reader<'_> {
    /// The type that a variable or `->` states. In a parameter each `?` is a size of its own.
    pub(super) fn annotation(&mut self, holder: &Node, defines_sizes: bool) -> Option<Type> {
        let written = holder.children.last().filter(|last| !matches!(last.kind, Kind::Local | Kind::Record))?;
        Some(self.ty(self.text, written, defines_sizes))
    }

    fn ty(&mut self, text: &str, node: &Node, defines_sizes: bool) -> Type {
        let scalar = |name: &Node| dtype(&text[name.range]);
        match (node.kind, &node.children[..]) {
            (Kind::Name, _) => {
                scalar(node).map_or(UNKNOWN, |dtype| Type::tensor(Shape::Dims(Arc::default()), Some(dtype)))
            }
            (Kind::AppliedType, [name, shape, element])
                if &text[name.range] == "Tensor" && shape.kind == Kind::TupleType =>
            {
                let size = |size: &Node| match number(&text[size.range]) {
                    Some((Scalar::Int(size @ 0..), _)) => Some(PrimExpr::dim(size)),
                    _ => defines_sizes.then(|| (&self.variable("n", Type::Prim(DType::INT64))).into()),
                };
                let sizes: Option<Shape> = shape.children.iter().map(size).collect();
                scalar(element).map_or(UNKNOWN, |dtype| {
                    Type::tensor(sizes.unwrap_or(Shape::Rank(shape.children.len())), Some(dtype))
                })
            }
            (Kind::TupleType, [only]) if !text[node.range].trim_end_matches([')', ' ']).ends_with(',') => {
                self.ty(text, only, defines_sizes)
            }
            (Kind::TupleType, fields) => {
                Type::Tuple(fields.iter().map(|field| self.ty(text, field, defines_sizes)).collect())
            }
            (Kind::FunctionType, [params, ret]) => {
                let params = params.children.iter().map(|param| self.ty(text, param, false)).collect();
                FuncType { params: Some(params), ret: self.ty(text, ret, false), pure: Some(true) }.into()
            }
            _ => UNKNOWN,
        }
    }

    /// The type in a `/* ty=... */` after an expression. It may be stale, so it counts only where nothing else tells.
    pub(super) fn commented_type(&mut self, node: &Node) -> Option<Type> {
        let comment = self.text[node.range.end().into()..].trim_start_matches(' ').strip_prefix("/* ty=")?;
        let written = comment[..comment.find("*/")?].split(" span=").next()?;
        let text = format!("free_var %x: {written}; %x");
        let parsed = parse(&text);
        let variable = parsed.root.child(Kind::Body)?.child(Kind::Free)?.child(Kind::Variable)?;
        Some(self.ty(&text, variable.children.get(1)?, false)).filter(|ty| ty.unknown().is_none())
    }

    pub(super) fn scalar(&mut self, node: &Node) -> Option<Expr> {
        let (value, mut dtype) = match self.text(node) {
            truth @ ("True" | "False") => (Scalar::Int((truth == "True").into()), DType::BOOL),
            text => number(text)?,
        };
        // Version 0.0.4 has no suffix for the wide types.
        if self.is_version_4 && node.kind == Kind::Number {
            dtype = self.commented_type(node).and_then(|ty| ty.as_tensor()?.dtype).unwrap_or(dtype);
        }
        is_supported(dtype).then(|| Expr::Const(Tensor::new(dtype, Vec::new(), [value]).to_constant().into()))
    }

    /// The value of an attribute, as Python would hold it.
    pub(super) fn attribute(&self, node: &Node) -> Option<Value> {
        Some(match (node.kind, self.text(node)) {
            (Kind::Number, text) => match number(text)?.0 {
                Scalar::Int(value) => Value::Int(value),
                Scalar::Float(value) => Value::Float(value),
            },
            (Kind::Name, "None" | "nullptr") | (Kind::Str, "\"\"" | "\"void\"") => Value::None,
            (Kind::Name, truth @ ("True" | "False")) => Value::Bool(truth == "True"),
            (Kind::Str, text) => Value::Str(text[1..text.len() - 1].into()),
            (Kind::List | Kind::Tuple, _) => {
                Value::List(node.children.iter().map(|item| self.attribute(item)).collect::<Option<_>>()?)
            }
            _ => return None,
        })
    }
}
