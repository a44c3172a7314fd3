//! The host's constants as an edit sees them: symbolic, by the text that names them, so that the edit keeps that text.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::args::{Args, Place};
use super::closure::Callable;
use super::lowerer::{Context, Lowerer, Mode};
use super::namespace::Namespace;
use super::python::UNKNOWN;
use super::value::{Eval, Value};
use crate::ir::relax::Expr;
use crate::ir::walk::{Node, Walker, any_prim};
use crate::ir::{Asserted, DType, PYTHON_CALL, PrimExpr, PrimKind, Why, equal};
use crate::kernel::effects;
use crate::syntax::ast::{self, ExprKind};

/// A value that a definition takes from the Python around it.
#[derive(Clone)]
pub struct Constant {
    /// Such as `M`, `SHAPE[0]` or `config.dtype`.
    pub text: SmolStr,
    pub value: Value,
    /// It may be another the next time that the definition is made, as a factory's parameter may.
    pub varies: bool,
}

/// What an edit takes for granted about a constant, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assumption {
    Nothing,
    MultipleOf(i64),
    /// An integer has its present value, and still goes by its name.
    PresentValue,
    /// The present value stands in place of the name.
    Inlined,
}

/// The constants that stay symbolic unless something is assumed of them. The others are inlined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Symbolic {
    #[default]
    All,
    /// Numbers, and what varies.
    Numbers,
    /// Those whose values no `assert` can state.
    Unassertable,
}

#[derive(Clone, Default)]
pub struct Assumptions {
    pub symbolic: Symbolic,
    pub of: FxHashMap<SmolStr, Assumption>,
    /// Values to try in place of the present ones.
    pub replaced: FxHashMap<SmolStr, Value>,
    /// The globals that have turned out to differ between two calls of the factory.
    pub varying: FxHashSet<SmolStr>,
}

impl Assumptions {
    pub fn about(&self, constant: &Constant) -> Assumption {
        let is_symbolic = match self.symbolic {
            _ if constant.dtype().is_some() => constant.varies && self.symbolic != Symbolic::Unassertable,
            Symbolic::All => true,
            Symbolic::Numbers => constant.varies || is_numeric(&constant.value),
            Symbolic::Unassertable => !constant.may_be_inlined(),
        };
        let listed = self.of.get(&constant.text).copied().unwrap_or(Assumption::Nothing);
        if is_symbolic { listed } else { Assumption::Inlined }
    }
}

impl Constant {
    /// The dtype that it names, if it is a string such as `"float16"`.
    pub fn dtype(&self) -> Option<DType> {
        let Value::Str(name) = &self.value else { return None };
        DType::parse(name).filter(|dtype| dtype.is_float() || dtype.is_integer() || dtype.is_bool())
    }

    /// The member of `T` or `R` that it is another name for, as `ACT = T.exp` makes one.
    pub fn aliased_member(&self) -> Option<(Namespace, SmolStr)> {
        let name = match &self.value {
            Value::Member(_, name) => name.clone(),
            Value::Builtin(builtin) => builtin.name.into(),
            Value::Op(op) => op.name.into(),
            Value::DType(dtype) => format_smolstr!("{dtype}"),
            _ => return None,
        };
        // `from tvm.script.tirx import exp` makes no constant.
        if name.rsplit('.').next() == self.text.rsplit('.').next() {
            return None;
        }
        let has_it = |root: &Namespace| root.member_at_path(&name).is_some_and(|member| member.is(&self.value));
        [Namespace::TIR, Namespace::RELAX].into_iter().find(has_it).map(|root| (root, name))
    }

    pub fn is_helper(&self) -> bool {
        matches!(&self.value, Value::Closure(closure) if closure.kind == Callable::Helper)
    }

    /// Whether an edit may rely on its present value: an `assert` can state that, or it is a function to expand.
    fn may_be_inlined(&self) -> bool {
        !self.varies && (self.value.literal().is_some() || self.aliased_member().is_some() || self.is_helper())
    }

    /// Whether it could be seen in any other way than as its value.
    fn may_be_symbolic(&self) -> bool {
        let is_data = self.value.is_scalar() || is_numeric(&self.value);
        is_data || self.varies && !self.value.is_import() || self.aliased_member().is_some()
    }

    /// Whether it is a function that may be called with scalars in a kernel.
    fn is_scalar_function(&self) -> bool {
        let is_member = self.aliased_member().is_some_and(|(root, _)| root == Namespace::TIR);
        !self.varies && (self.is_helper() || is_member)
    }

    fn seen_under(&self, assumption: Assumption) -> Value {
        let asserted = match assumption {
            Assumption::Inlined => return self.value.clone(),
            Assumption::Nothing => Asserted::Nothing,
            Assumption::MultipleOf(factor) => Asserted::MultipleOf(factor),
            Assumption::PresentValue => Asserted::PresentValue,
        };
        let present = match self.value {
            Value::Int(number) if !self.varies => Some(number),
            Value::Int(_) => None,
            // Only an integer would pass such an assertion.
            Value::Unknown(_) if asserted != Asserted::Nothing => None,
            _ => return UNKNOWN,
        };
        Value::Prim(PrimExpr::new(PrimKind::Host(self.text.clone(), present, asserted), DType::HOST_INT))
    }
}

/// Whether a value is a number, or may hold some.
fn is_numeric(value: &Value) -> bool {
    match value {
        Value::Int(_) | Value::Bool(_) | Value::Float(_) | Value::Large(_) | Value::Range(_) => true,
        Value::Prim(_) | Value::Ref(_) => true,
        Value::Tuple(items) | Value::List(items) => items.iter().any(is_numeric),
        Value::Dict(entries) => entries.iter().any(|(_, item)| is_numeric(item)),
        Value::Relax(Expr::Const(constant)) => constant.reference.is_none(),
        _ => false,
    }
}

/// Whether a value is made of numbers alone, or has such a part.
fn is_plain_number(value: &Value) -> bool {
    match value {
        Value::Prim(scalar) => scalar.kind().is_none() && scalar.as_var().is_none(),
        Value::Tuple(items) | Value::List(items) => items.iter().any(is_plain_number),
        other => is_numeric(other),
    }
}

/// Whether a result depends on the program's variables and buffers only through some arguments, and has no effect.
fn is_function_of(result: &PrimExpr, arguments: &[PrimExpr]) -> bool {
    struct Blanks<'a>(&'a [PrimExpr]);

    impl Walker for Blanks<'_> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            match self.0.iter().any(|argument| equal::same(argument, expr)) {
                true => Some(PrimExpr::intrinsic(PYTHON_CALL, [], expr.dtype())),
                false => expr.descend(self),
            }
        }
    }

    let rest = result.rewritten(&mut Blanks(arguments));
    effects::is_pure(&rest) && !any_prim(&rest, |part| part.as_var().is_some())
}

impl Lowerer<'_> {
    /// A value that the definition's own text takes from the host.
    pub fn captured_value(&mut self, name: &str, value: Value) -> Value {
        let varies = self.cx.env.varies(name);
        if self.cx.assumptions.is_some() {
            let frozen = self.frozen(value);
            return self.symbolic(Constant { text: name.into(), value: frozen, varies });
        }
        if !self.reads_constants && !value.is_import() && !matches!(value, Value::Unknown(_)) {
            let constant = Constant { text: name.into(), value: value.clone(), varies };
            self.reads_constants = constant.may_be_symbolic() || constant.is_helper() || self.has_parts(&value);
        }
        value
    }

    /// A constant as the assumptions show it. Each item of a tuple or list is a constant of its own.
    fn symbolic(&mut self, mut constant: Constant) -> Value {
        let Some(assumptions) = self.cx.assumptions else { return constant.value };
        constant.varies |= assumptions.varying.contains(&constant.text);
        if let Some(items) = constant.value.as_items().filter(|_| !constant.varies) {
            let item = |(index, item): (usize, &Value)| {
                let text = format_smolstr!("{}[{index}]", constant.text);
                self.symbolic(Constant { text, value: item.clone(), varies: false })
            };
            let items = items.iter().enumerate().map(item).collect();
            return if matches!(constant.value, Value::List(_)) { Value::List(items) } else { Value::Tuple(items) };
        }
        let is_function = self.mode == Mode::Tir && constant.is_scalar_function();
        if !constant.may_be_symbolic() && !is_function {
            return constant.value;
        }
        self.reads_constants = true;
        self.constants.entry(constant.text.clone()).or_insert_with(|| constant.clone());
        let assumption = assumptions.about(&constant);
        if let Some(other) = assumptions.replaced.get(&constant.text) {
            constant.value = other.clone();
        }
        // It is the call that stays symbolic.
        if is_function { constant.value } else { constant.seen_under(assumption) }
    }

    /// What a call gives to the text of a kernel. That of a symbolic function keeps the function's name.
    pub fn symbolic_call(&mut self, args: &Args, result: Value) -> Eval<Value> {
        let constant = self.constants.get(args.callee.text()).filter(|constant| constant.is_scalar_function());
        let Some((assumptions, constant)) = self.cx.assumptions.zip(constant) else { return Ok(result) };
        if assumptions.about(constant) == Assumption::Inlined || self.scopes.local(&constant.text).is_some() {
            return Ok(result);
        }
        let name = PrimExpr::new(PrimKind::Host(constant.text.clone(), None, Asserted::Nothing), DType::UNKNOWN);
        let scalar = |value: &Value| match value {
            Value::Prim(scalar) => Some(scalar.clone()),
            Value::Int(number) => Some(PrimExpr::literal(*number)),
            _ => None,
        };
        let arguments: Option<Vec<PrimExpr>> =
            args.values().ok().and_then(|values| values.into_iter().map(scalar).collect());
        match (&result, arguments) {
            (Value::Prim(own), Some(arguments))
                if is_function_of(own, &arguments) && own.dtype() != DType::HOST_INT =>
            {
                Ok(Value::Prim(PrimExpr::intrinsic(PYTHON_CALL, [vec![name], arguments].concat(), own.dtype())))
            }
            _ if constant.is_helper() => Ok(result),
            _ => Err(Why::Host),
        }
    }

    /// A value that a helper or a macro takes from the host.
    pub fn inherited(&mut self, name: &str, value: Value) -> Value {
        if !self.is_lowering() {
            return value;
        }
        if value.unknown().is_some() && !value.is_import() {
            self.unknown_elsewhere.push(name.into());
        }
        if self.cx.env.still_gives(name, Some(&value)) {
            return self.captured_value(name, value);
        }
        // Its name means something else where the definition stands.
        let is_lost = is_numeric(&value);
        self.reads_constants |= is_lost;
        if is_lost && self.cx.assumptions.is_some() { UNKNOWN } else { value }
    }

    /// What a helper gives to the text that has called it.
    pub fn returned(&mut self, value: Value) -> Eval<Value> {
        if self.in_python() || !self.is_lowering() {
            return Ok(value);
        }
        self.weigh(&value)?;
        // An edit must not write the number in place of the call.
        let is_lost = self.expansion.is_none() && is_plain_number(&self.frozen(value.clone()));
        self.reads_constants |= is_lost;
        if is_lost && self.cx.assumptions.is_some() { Err(Why::Host) } else { Ok(value) }
    }

    /// Whether numbers can be taken out of a host's value.
    fn has_parts(&self, value: &Value) -> bool {
        matches!(value, Value::Ref(_) | Value::Dict(_))
            || value.as_items().is_some()
            || self.target_kind(value).is_some()
    }

    /// What the host computes by itself, such as `config.heads` or `len(SHAPE)`. It goes by its whole text.
    pub fn symbolic_path<'s>(&mut self, expr: &'s ast::Expr, at: Place<'s>) -> Option<Value> {
        let is_path = matches!(expr.kind, ExprKind::Attribute(_) | ExprKind::Subscript(..) | ExprKind::Call(..));
        let root = at.source.token(expr.root().filter(|_| is_path && self.expansion.is_none() && !self.in_python())?);
        let names = || at.source.names(at.span).map(|(_, name)| name);
        let root = self.cx.env.get(root);
        if matches!(root, Some(Value::Namespace(_))) || names().any(|name| self.scopes.local(name).is_some()) {
            return None;
        }
        let varies = names().any(|name| self.cx.env.varies(name));
        let value = match expr.kind {
            // A call with a factory's parameters is expanded, so that what is asserted of them holds in it.
            ExprKind::Call(..) if varies => return None,
            ExprKind::Call(..) => self.host_result(expr, at)?,
            // The items of a tuple are constants already.
            _ if root.is_some_and(|root| self.has_parts(&root) && root.as_items().is_none()) => self.part(expr, at),
            _ => return None,
        };
        // A method such as `SIZES.get` would give a number that has no name.
        if matches!(value, Value::Bound(_)) {
            return Some(UNKNOWN);
        }
        Some(self.symbolic(Constant { text: at.text().into(), value, varies }))
    }

    /// The present value of an attribute or item.
    fn part<'s>(&mut self, expr: &'s ast::Expr, at: Place<'s>) -> Value {
        let symbolic_names = std::mem::take(&mut self.scopes);
        let assumptions = self.cx.assumptions.take();
        let value = self.eval(at.source, expr).value;
        self.cx.assumptions = assumptions;
        self.scopes = symbolic_names;
        value
    }

    /// The present value of a call that gives plain data and changes nothing, so that an `assert` may repeat it.
    fn host_result<'s>(&self, call: &'s ast::Expr, at: Place<'s>) -> Option<Value> {
        let mut host = Lowerer::new(Context::new(self.cx.env, self.cx.dialect), Mode::Host);
        let value = host.eval(at.source, call).value;
        let is_data = value.as_items().unwrap_or(std::slice::from_ref(&value)).iter().all(Value::is_scalar);
        (is_data && !host.python.heap.changes_base).then_some(value)
    }
}
