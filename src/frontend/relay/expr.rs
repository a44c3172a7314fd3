//! Relay's expressions.

use std::sync::Arc;

use super::{Reader, Role, Term};
use crate::diagnostic::Rule;
use crate::ir::relax::{Call, Callee, Expr, If};
use crate::ir::tir::Clause;
use crate::ir::walk::for_each_use;
use crate::ir::{Opaque, Type, Why};
use crate::ops::{TypeError, relation};
use crate::syntax::relay::{Kind, Node};
use crate::text::{TextRange, counted, nearest, size};

/// The name of a value that the text gives none.
const UNNAMED: &str = "lv";

impl Reader<'_> {
    /// Adds the bindings that an expression needs, and gives a leaf or a tuple of them.
    pub(super) fn expr(&mut self, node: &Node) -> Expr {
        self.named_expr(node, UNNAMED)
    }

    pub(super) fn named_expr(&mut self, node: &Node, name: &str) -> Expr {
        let value = match (node.kind, &node.children[..]) {
            (Kind::Local | Kind::Global, _) => return self.name(node, name),
            (Kind::Group, [body]) => return self.statements(body),
            (Kind::Number | Kind::Name, _) if let Some(scalar) = self.scalar(node) => scalar,
            (Kind::Meta, [key, index]) if self.text(key) == "relay.Constant" => self.constant(node, index),
            (Kind::Tuple, fields) => Expr::tuple(fields.iter().map(|field| self.expr(field)).collect::<Vec<_>>()),
            (Kind::Field, [tuple, index]) => {
                let tuple = self.expr(tuple);
                self.field(tuple, self.text(index), node)
            }
            (Kind::Call, [callee, arguments @ ..]) if callee.kind == Kind::Name => {
                self.operator(node, self.text(callee), &arguments.iter().collect::<Vec<_>>())
            }
            (Kind::Infix, [left, symbol, right]) => self.operator(node, self.text(symbol), &[left, right]),
            (Kind::Call, [callee, arguments @ ..]) => self.call(node, callee, arguments),
            (Kind::Function, _) => {
                Expr::Func(crate::ir::relax::Function { private: true, ..self.function(node, UNNAMED.into()) }.into())
            }
            (Kind::If, [condition, then, otherwise]) => self.branch(condition, then, otherwise),
            _ => self.unmodelled(node),
        };
        let value = self.flattened(value, node, name);
        self.file.terms.push(Term { range: node.range, value: value.clone(), statement: self.statement });
        value
    }

    /// Binds a value that is no leaf, after those inside it.
    pub(super) fn flattened(&mut self, value: Expr, node: &Node, name: &str) -> Expr {
        let mut inner = |part: &Expr| self.flattened(part.clone(), node, UNNAMED);
        let (value, ty) = match value {
            Expr::Tuple(fields) => {
                // A name stands for its whole tuple, so a deep one needs a variable, or it could double on each line.
                let is_nested = |field: &Expr| matches!(field, Expr::Tuple(own) if own.iter().any(|part| matches!(part, Expr::Tuple(_))));
                let tuple = Expr::Tuple(fields.iter().map(inner).collect());
                if !fields.iter().any(is_nested) {
                    return tuple;
                }
                (tuple, None)
            }
            Expr::Field(tuple, index) => (Expr::Field(inner(&tuple).into(), index), None),
            Expr::Call(call) => {
                let args = call.args.iter().map(inner).collect();
                (Call { args, origin: self.origin(node), ..Arc::unwrap_or_clone(call) }.into(), None)
            }
            Expr::Opaque(..) => (value, (node.kind == Kind::Meta).then(|| self.commented_type(node)).flatten()),
            Expr::If(_) | Expr::Func(_) => (value, None),
            leaf => return leaf,
        };
        let var = self.variable(name, ty.unwrap_or_else(|| value.ty()));
        self.emit(var, value, node)
    }

    /// A name may hold dots, so `%x.0` is a field only if nothing is called that.
    fn name(&mut self, node: &Node, hint: &str) -> Expr {
        let whole = self.text(node);
        let is_index = |last: &str| last.bytes().all(|digit| digit.is_ascii_digit());
        let mut stems = std::iter::successors(Some(whole), |text| {
            text.rsplit_once('.').filter(|(_, last)| is_index(last)).map(|(stem, _)| stem)
        });
        let Some((stem, index)) = stems.find_map(|stem| Some((stem, *self.visible.get(stem)?.last()?))) else {
            if node.kind == Kind::Global {
                // The prelude's functions need no definition.
                self.file.gaps.push((node.range, format!("`{whole}`, which this file does not define")));
                return self.flattened(self.opaque(node, Why::Unmodelled), node, hint);
            }
            let near = (self.file.diagnostics.len() < 20).then(|| nearest(whole, self.bound.iter().copied())).flatten();
            let message = format!(
                "`{whole}` is not defined{}",
                near.map_or(String::new(), |near| format!("; did you mean `{near}`?"))
            );
            let why = self.report(Rule::UndefinedName, node, message);
            return self.flattened(self.opaque(node, why), node, hint);
        };
        self.file.names[index].uses.push(TextRange::at(node.range.start(), size(stem.len())));
        let mut value = self.file.names[index].value.clone();
        for index in whole[stem.len()..].split('.').skip(1) {
            let field = self.field(value, index, node);
            value = self.flattened(field, node, hint);
        }
        if stem != whole {
            self.file.terms.push(Term { range: node.range, value: value.clone(), statement: self.statement });
        }
        value
    }

    fn constant(&mut self, node: &Node, index: &Node) -> Expr {
        let found = self.text(index).parse().ok().and_then(|index: usize| self.constants.get(index));
        found.cloned().map(Expr::Const).unwrap_or_else(|| {
            self.file.lacks_constants = true;
            self.file.gaps.push((node.range, "a constant whose data is not in the file".into()));
            self.opaque(node, Why::Host)
        })
    }

    fn field(&mut self, tuple: Expr, index: &str, node: &Node) -> Expr {
        let why = match (tuple.ty(), index.parse::<usize>().unwrap_or(usize::MAX)) {
            (Type::Tuple(fields), index) if index >= fields.len() => {
                let message = format!("this tuple has only {}", counted(fields.len(), "field", "fields"));
                self.report(Rule::IndexOutOfRange, node, message)
            }
            (Type::Tensor(_), _) => {
                self.report(Rule::TypeMismatch, node, "only a tuple has fields, but this is a tensor".into())
            }
            (_, index) => return Expr::Field(tuple.into(), index),
        };
        self.opaque_of(node, &[tuple], why)
    }

    fn call(&mut self, node: &Node, callee: &Node, arguments: &[Node]) -> Expr {
        let function = self.expr(callee);
        let args: Vec<Expr> =
            arguments.iter().filter(|own| own.kind != Kind::Attribute).map(|own| self.expr(own)).collect();
        let ty = match function.ty() {
            Type::Func(signature) => relation::call_result(&signature, &args),
            other => Err(TypeError::Unknown(other.unknown().unwrap_or(Why::Unmodelled))),
        };
        let ty = ty.unwrap_or_else(|error| match error {
            TypeError::Unknown(why) => Type::Unknown(why),
            TypeError::Invalid { rule, message, .. } => {
                Type::Unknown(self.report(rule, node, crate::print::relay::message(&message)))
            }
        });
        Call { callee: Callee::Value(function), ..Call::op("", args, ty) }.into()
    }

    fn branch(&mut self, condition: &Node, then: &Node, otherwise: &Node) -> Expr {
        let condition = self.expr(condition);
        let first = self.body(then);
        let second = match otherwise.kind {
            Kind::If => {
                let outer = std::mem::take(&mut self.bindings);
                let result = Clause { value: self.expr(otherwise), origin: self.origin(otherwise) };
                let bindings = std::mem::replace(&mut self.bindings, outer);
                crate::ir::relax::Seq {
                    blocks: vec![crate::ir::relax::Block { bindings, ..Default::default() }],
                    result,
                }
            }
            _ => self.body(otherwise),
        };
        let ty = relation::join(&first.result.value.ty(), &second.result.value.ty());
        Expr::If(Arc::new(If {
            condition,
            then: first,
            otherwise: Clause { value: second, origin: self.origin(otherwise) },
            ty,
        }))
    }

    /// Only the names in it are read, for navigation and so that what it uses is kept.
    fn unmodelled(&mut self, node: &Node) -> Expr {
        let what = match node.kind {
            Kind::Match => "`match`".into(),
            Kind::Name => format!("`{}`", self.text(node)),
            _ => "this expression".into(),
        };
        self.file.gaps.push((node.range, what));
        let mut used = Vec::new();
        self.scoped(|reader| {
            let mut defined = None;
            node.for_each(&mut |inner| match (inner.kind, inner.children.first()) {
                (Kind::Variable | Kind::Node, Some(name)) => {
                    defined = Some(name.range);
                    reader.define(Role::Parameter, name, inner, reader.opaque(name, Why::Unmodelled));
                }
                (Kind::Local | Kind::Global, _) if defined != Some(inner.range) => {
                    used.push(reader.name(inner, UNNAMED))
                }
                _ => {}
            });
        });
        // A name that one arm binds goes on hiding an outer one in the next, so all of its meanings count as used.
        node.for_each(&mut |inner| {
            let outer =
                self.visible.get(self.text(inner)).and_then(|all| all.last()).filter(|_| inner.kind == Kind::Local);
            used.extend(outer.map(|index| self.file.names[*index].value.clone()));
        });
        self.opaque_of(node, &used, Why::Unmodelled)
    }

    pub(super) fn opaque(&self, node: &Node, why: Why) -> Expr {
        self.opaque_of(node, &[], why)
    }

    pub(super) fn opaque_of(&self, node: &Node, operands: &[Expr], why: Why) -> Expr {
        let mut uses = Vec::new();
        operands.iter().for_each(|operand| for_each_use(operand, |symbol| uses.push(symbol)));
        Expr::Opaque(Opaque { text: self.text(node).into(), uses }.into(), why)
    }
}
