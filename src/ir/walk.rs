//! The one traversal of the IR. Every method answers `None` for "unchanged", so untouched nodes stay shared and a
//! walker that only looks allocates nothing.

use std::sync::Arc;

use smol_str::SmolStr;

use super::relax::{self, Binding, Call, Callee, Expr, Function, If, Seq};
pub use super::search::{any_prim, defined_vars, for_each_use, used_vars, uses_var};
use super::tir::{
    self, Axis, Body, Branch, Clause, Loop, Match, Param, PrimFunc, Range, Region, Scope, ScopeKind, Stmt, StmtKind,
};
use super::{
    Attr, Attrs, Buffer, BufferData, Definition, FuncType, Lambda, Opaque, PrimExpr, PrimKind, PrimNode, Shape, Symbol,
    TensorType, Type, Var,
};

/// Override the cases that matter, and call `descend` on a node to carry on inside it.
pub trait Walker: Erased {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        expr.descend(self.erased())
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        stmt.descend(self.erased())
    }

    /// A list of statements, which may grow or shrink.
    fn body(&mut self, body: &[Stmt]) -> Option<Body> {
        each(body, |stmt| self.stmt(stmt))
    }

    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        expr.descend(self.erased())
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        binding.descend(self.erased())
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        seq.descend(self.erased())
    }

    /// Types are large and rarely of interest, so they are skipped unless this calls `descend`.
    fn ty(&mut self, _ty: &Type) -> Option<Type> {
        None
    }

    /// A use of a variable.
    fn var(&mut self, _var: &Var) -> Option<Var> {
        None
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        self.ty(&var.ty).map(|ty| var.retyped(ty))
    }

    /// A use of a buffer.
    fn buffer(&mut self, _buffer: &Buffer) -> Option<Buffer> {
        None
    }

    /// An override that replaces the buffer must also answer for its uses.
    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        buffer.descend(self.erased());
        None
    }

    /// A reference to a function of the module.
    fn global(&mut self, _name: &SmolStr) {}

    /// Unknown code cannot be changed; this only shows what it mentions.
    fn opaque(&mut self, code: &Opaque) {
        for symbol in &code.uses {
            match symbol {
                Symbol::Var(var) => drop(self.var(var)),
                Symbol::Buffer(buffer) => drop(self.buffer(buffer)),
                Symbol::Global(name) => self.global(name),
            }
        }
    }
}

/// The traversal takes any walker by reference, since a copy of it for each would make the program half as large again.
pub trait Erased {
    fn erased(&mut self) -> &mut dyn Walker;
}

impl<W: Walker> Erased for W {
    fn erased(&mut self) -> &mut dyn Walker {
        self
    }
}

/// Anything that a [`Walker`] can be sent through.
pub trait Node: Clone {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self>;

    /// The result of the walk, changed or not.
    fn rewritten(&self, walker: &mut dyn Walker) -> Self {
        self.walk(walker).unwrap_or_else(|| self.clone())
    }
}

/// Maps a list, copying it only from the first change on.
pub fn each<T: Clone>(items: &[T], mut change: impl FnMut(&T) -> Option<T>) -> Option<Vec<T>> {
    let mut changed: Option<Vec<T>> = None;
    for (index, item) in items.iter().enumerate() {
        match (change(item), &mut changed) {
            (None, None) => {}
            (new, Some(list)) => list.push(new.unwrap_or_else(|| item.clone())),
            (Some(first), None) => {
                let list = changed.insert(Vec::with_capacity(items.len()));
                list.extend_from_slice(&items[..index]);
                list.push(first);
            }
        }
    }
    changed
}

/// Walks the named parts in order and, if one changed, builds the node from the results. `part: change` names
/// another way to walk a part.
macro_rules! parts {
    ($walker:ident; $($part:ident $(: $change:expr)?),+ => $build:expr) => {{
        $(let $part = ($part, parts!(@change $walker $part $($change)?));)+
        ($($part.1.is_some())||+).then(|| {
            $(let $part = $part.1.unwrap_or_else(|| $part.0.clone());)+
            $build
        })
    }};
    (@change $walker:ident $part:ident) => { $part.walk($walker) };
    (@change $walker:ident $part:ident $change:expr) => { $change };
}

/// Implements [`Node`] for a struct by walking the named fields; `..` copies the others.
macro_rules! record {
    ($($name:ident)::+, $walker:ident; $($part:ident $(: $change:expr)?),+ $(; $($kept:ident),+)?) => {
        impl Node for $($name)::+ {
            fn walk(&self, $walker: &mut dyn Walker) -> Option<Self> {
                let Self { $($part,)+ $($($kept),+)? } = self;
                parts!($walker; $($part $(: $change)?),+ => Self { $($part,)+ $($($kept: Clone::clone($kept)),+)? })
            }
        }
    };
}

macro_rules! hooked {
    ($($node:ty => $hook:ident),*) => {$(
        impl Node for $node {
            fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
                walker.$hook(self)
            }
        }
    )*};
}

hooked!(PrimExpr => prim, Stmt => stmt, Expr => expr, Binding => binding, Seq => seq, Type => ty, Var => var, Buffer => buffer);

macro_rules! listed {
    ($($list:ty),*) => {$(
        impl<T: Node> Node for $list {
            fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
                each(self, |item| item.walk(walker)).map(Into::into)
            }
        }
    )*};
}

listed!(Vec<T>, Box<[T]>, Arc<[T]>);

impl<T: Node> Node for Option<T> {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        self.as_ref()?.walk(walker).map(Some)
    }
}

impl<T: Node> Node for Clause<T> {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        Some(Clause { value: self.value.walk(walker)?, origin: self.origin })
    }
}

impl Node for (SmolStr, Attr) {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        self.1.walk(walker).map(|value| (self.0.clone(), value))
    }
}

impl Node for Attrs {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        self.0.walk(walker).map(Attrs)
    }
}

impl Node for Attr {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        match self {
            Attr::Prim(value) => value.walk(walker).map(Attr::Prim),
            Attr::List(items) => items.walk(walker).map(Attr::List),
            Attr::Map(entries) => entries.walk(walker).map(Attr::Map),
            Attr::Call(name, args) => args.as_ref().walk(walker).map(|args| Attr::Call(name.clone(), args.into())),
            Attr::Buffer(buffer) => buffer.walk(walker).map(Attr::Buffer),
            Attr::Region(region) => region.walk(walker).map(|region| Attr::Region(region.into())),
            Attr::Lambda(lambda) => lambda.walk(walker).map(|lambda| Attr::Lambda(lambda.into())),
            Attr::Opaque(code) => {
                walker.opaque(code);
                None
            }
            _ => None,
        }
    }
}

impl PrimExpr {
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<PrimExpr> {
        let node = match self {
            PrimExpr::Int(..) | PrimExpr::Float(..) => return None,
            PrimExpr::Var(var) => return var.walk(walker).map(PrimExpr::Var),
            PrimExpr::Node(node) => node,
        };
        let kind = match &node.kind {
            PrimKind::Binary(op, left, right) => parts!(walker; left, right => PrimKind::Binary(*op, left, right)),
            PrimKind::Not(inner) => inner.walk(walker).map(PrimKind::Not),
            PrimKind::Cast(inner) => inner.walk(walker).map(PrimKind::Cast),
            PrimKind::Load(buffer, indices) => parts!(walker; buffer, indices => PrimKind::Load(buffer, indices)),
            PrimKind::Intrinsic(name, args) => args.walk(walker).map(|args| PrimKind::Intrinsic(name.clone(), args)),
            PrimKind::Call(name, args) => {
                walker.global(name);
                args.walk(walker).map(|args| PrimKind::Call(name.clone(), args))
            }
            PrimKind::Object(object) => object.walk(walker).map(|object| PrimKind::Object(object.into())),
            PrimKind::Data(buffer) => buffer.walk(walker).map(PrimKind::Data),
            PrimKind::Opaque(code) => {
                walker.opaque(code);
                None
            }
            PrimKind::Str(_) | PrimKind::Host(..) => None,
        }?;
        Some(PrimExpr::Node(Arc::new(PrimNode { kind, dtype: node.dtype, origin: node.origin })))
    }
}

impl Buffer {
    /// Walks its shape, strides, offset and data.
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<Buffer> {
        let BufferData { shape, strides, elem_offset, data, extras, .. } = &**self;
        parts!(walker; shape, strides, elem_offset, data, extras =>
            BufferData { shape, strides, elem_offset, data, extras, ..(**self).clone() }.into())
    }
}

fn suite(clause: &Option<Clause<Body>>, walker: &mut dyn Walker) -> Option<Option<Clause<Body>>> {
    let clause = clause.as_ref()?;
    Some(Some(Clause { value: walker.body(&clause.value)?, origin: clause.origin }))
}

record!(Lambda, walker; params: each(params, |param| walker.define(param)), results, inverse, identity);
record!(Range, walker; min, extent);
record!(Region, walker; buffer, ranges);
record!(Match, walker; source, buffer: walker.define_buffer(buffer));
record!(Axis, walker; domain, value, var: walker.define(var); kind, remapped, origin);
record!(Loop, walker; range, step, annotations, var: walker.define(var), body: walker.body(body); kind);
record!(Branch, walker; condition, then: walker.body(then), otherwise: suite(otherwise, walker));
record!(Scope, walker; kind, body: walker.body(body); is_open);
record!(tir::Block, walker; axes, predicate, allocs: each(allocs, |buffer| walker.define_buffer(buffer)), matches,
    reads, writes, annotations, init: suite(init, walker), body: walker.body(body); id, name);
record!(PrimFunc, walker; params, attrs, body: walker.body(body); name, ret, private, schedulable, origin, decorator);

impl Node for ScopeKind {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        match self {
            ScopeKind::Attr { node, key, value } => {
                parts!(walker; node, value => ScopeKind::Attr { node, key: key.clone(), value })
            }
            ScopeKind::Launch { var, tag, extent } => {
                parts!(walker; extent, var: walker.define(var) => ScopeKind::Launch { var, tag: tag.clone(), extent })
            }
        }
    }
}

impl Node for Param {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        match self {
            Param::Scalar(var) => walker.define(var).map(Param::Scalar),
            Param::Buffer { buffer, handle } => parts!(walker;
                handle: handle.as_ref().and_then(|var| walker.define(var)).map(Some),
                buffer: walker.define_buffer(buffer) => Param::Buffer { buffer, handle }),
        }
    }
}

impl Stmt {
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<Stmt> {
        use StmtKind::*;
        let kind = match &self.kind {
            Store { buffer, indices, value } => {
                parts!(walker; value, buffer, indices => Store { buffer, indices, value })
            }
            Eval(value) => value.walk(walker).map(Eval),
            Bind { var, value } => parts!(walker; value, var: walker.define(var) => Bind { var, value }),
            Ids { vars, call } => {
                parts!(walker; call, vars: each(vars, |var| walker.define(var)) => Ids { vars, call })
            }
            For(inner) => inner.walk(walker).map(|inner| For(inner.into())),
            While { condition, body } => {
                parts!(walker; condition, body: walker.body(body) => While { condition, body })
            }
            If(branch) => branch.walk(walker).map(|branch| If(branch.into())),
            Block(block) => block.walk(walker).map(|block| Block(block.into())),
            Alloc { buffer, annotations } => {
                parts!(walker; buffer: walker.define_buffer(buffer), annotations => Alloc { buffer, annotations })
            }
            Decl(buffer) => walker.define_buffer(buffer).map(Decl),
            Scope(scope) => scope.walk(walker).map(|scope| Scope(scope.into())),
            Assert { condition, message } => parts!(walker; condition, message => Assert { condition, message }),
            Return(value) => value.walk(walker).map(Return),
            Break | Continue => None,
            Opaque { code, body } => {
                walker.opaque(code);
                walker.body(body).map(|body| Opaque { code: code.clone(), body })
            }
        }?;
        Some(Stmt::new(kind, self.origin))
    }
}

impl Node for Shape {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        match self {
            Shape::Dims(dims) => dims.walk(walker).map(Shape::Dims),
            Shape::Of(var) => var.walk(walker).map(Shape::Of),
            Shape::Unranked | Shape::Rank(_) => None,
        }
    }
}

record!(TensorType, walker; shape; dtype, vdevice);
record!(FuncType, walker; params, ret; pure);

impl Type {
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<Type> {
        match self {
            Type::Tensor(tensor) => tensor.walk(walker).map(Type::from),
            Type::Shape(shape) => shape.walk(walker).map(|shape| Type::Shape(shape.into())),
            Type::Tuple(fields) => fields.walk(walker).map(Type::Tuple),
            Type::Func(function) => function.walk(walker).map(Type::from),
            Type::Opaque(code) => {
                walker.opaque(code);
                None
            }
            Type::Any | Type::Prim(_) | Type::Pointer(_) | Type::Unknown(_) => None,
        }
    }
}

impl Node for Callee {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        if let Callee::Value(function) = self { function.walk(walker).map(Callee::Value) } else { None }
    }
}

record!(Call, walker; callee, args, attrs, ty_args, ty; origin);
record!(If, walker; condition, then, otherwise, ty);
record!(relax::Block, walker; bindings, outputs; origin);
record!(Function, walker; params: each(params, |param| walker.define(param)), attrs, body, ret, annotated_ret;
    name, pure, private, origin, decorator);

impl Expr {
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<Expr> {
        match self {
            Expr::Var(var) => var.walk(walker).map(Expr::Var),
            Expr::Global(global) => {
                walker.global(&global.name);
                None
            }
            Expr::Shape(dims) => dims.walk(walker).map(Expr::Shape),
            Expr::Prim(value) => value.walk(walker).map(Expr::Prim),
            Expr::Tuple(fields) => fields.walk(walker).map(Expr::Tuple),
            Expr::Field(tuple, index) => tuple.walk(walker).map(|tuple| Expr::Field(tuple.into(), *index)),
            Expr::Call(call) => call.walk(walker).map(Expr::from),
            Expr::If(branch) => branch.walk(walker).map(|branch| Expr::If(branch.into())),
            Expr::Func(function) => function.walk(walker).map(|function| Expr::Func(function.into())),
            Expr::Opaque(code, _) => {
                walker.opaque(code);
                None
            }
            Expr::Extern(_) | Expr::Const(_) | Expr::Str(_) | Expr::DType(_) => None,
        }
    }
}

impl Binding {
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<Binding> {
        let Binding { var, value, form, origin } = self;
        parts!(walker; value, var: walker.define(var) => Binding { var, value, form: *form, origin: *origin })
    }
}

impl Seq {
    pub fn descend(&self, walker: &mut dyn Walker) -> Option<Seq> {
        let Seq { blocks, result } = self;
        parts!(walker; blocks, result => Seq { blocks, result })
    }
}

impl Node for Definition {
    fn walk(&self, walker: &mut dyn Walker) -> Option<Self> {
        match self {
            Definition::Prim(function) => function.walk(walker).map(|function| Definition::Prim(function.into())),
            Definition::Relax(function) => function.walk(walker).map(|function| Definition::Relax(function.into())),
            Definition::Opaque(_, code) => {
                walker.opaque(code);
                None
            }
        }
    }
}
