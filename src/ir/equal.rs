//! Structural equality: the same program, up to the names of the variables that it binds.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use super::relax::{self, Binding, Call, Callee, Constant, Expr, Form, Function, Seq};
use super::tir::{self, Axis, Branch, Clause, Loop, Match, Param, PrimFunc, Range, Region, ScopeKind, Stmt, StmtKind};
use super::{
    Attr, Attrs, Buffer, DType, Definition, Lambda, Module, Opaque, Origin, PrimExpr, PrimKind, Shape, Symbol, Type,
    Var,
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Pair up variables that neither side binds, instead of requiring them to be the same.
    pub map_free_vars: bool,
    /// Compare only the types that are written, since inference gives the rest.
    pub written_types_only: bool,
}

/// The innermost written nodes at the first difference.
#[derive(Clone, Copy, Debug)]
pub struct Mismatch {
    pub left: Origin,
    pub right: Origin,
}

pub fn compare<T: Same + ?Sized>(left: &T, right: &T, options: Options) -> Result<(), Mismatch> {
    let mut matcher = Matcher { options, ..Matcher::default() };
    if left.same(right, &mut matcher) {
        return Ok(());
    }
    Err(matcher.mismatch.unwrap_or(Mismatch { left: Origin::none(), right: Origin::none() }))
}

/// Equal, with free variables required to be the same ones.
pub fn same<T: Same + ?Sized>(left: &T, right: &T) -> bool {
    left.same(right, &mut Matcher::default())
}

#[derive(Default)]
pub struct Matcher {
    options: Options,
    forward: FxHashMap<Symbol, Symbol>,
    backward: FxHashMap<Symbol, Symbol>,
    /// Inside a parameter's type or a `match_cast`, where the first use of a size defines it.
    in_pattern: bool,
    mismatch: Option<Mismatch>,
}

impl Matcher {
    fn pair(&mut self, left: Symbol, right: Symbol) -> bool {
        self.forward.insert(left.clone(), right.clone());
        self.backward.insert(right, left);
        true
    }

    /// The verdict on two uses, if either is paired already.
    fn paired(&self, left: &Symbol, right: &Symbol) -> Option<bool> {
        match (self.forward.get(left), self.backward.get(right)) {
            (None, None) => None,
            (there, back) => Some(there == Some(right) && back == Some(left)),
        }
    }

    fn define(&mut self, left: &Var, right: &Var) -> bool {
        left.ty.same(&right.ty, self) && self.pair(Symbol::Var(left.clone()), Symbol::Var(right.clone()))
    }

    fn define_buffer(&mut self, left: &Buffer, right: &Buffer) -> bool {
        left.dtype.may_equal(right.dtype)
            && (&left.scope, left.align, left.offset_factor) == (&right.scope, right.align, right.offset_factor)
            && self.pattern(|matcher| fields!(left, right, matcher; shape, strides, elem_offset, data, extras))
            && self.pair(Symbol::Buffer(left.clone()), Symbol::Buffer(right.clone()))
    }

    fn pattern(&mut self, compare: impl FnOnce(&mut Matcher) -> bool) -> bool {
        let outer = std::mem::replace(&mut self.in_pattern, true);
        let verdict = compare(self);
        self.in_pattern = outer;
        verdict
    }

    fn inferred(&mut self, left: &Type, right: &Type) -> bool {
        self.options.written_types_only || left.same(right, self)
    }

    fn at(&mut self, left: Origin, right: Origin, compare: impl FnOnce(&mut Matcher) -> bool) -> bool {
        let verdict = compare(self);
        if !verdict && (left.is_written() || right.is_written()) {
            self.mismatch.get_or_insert(Mismatch { left, right });
        }
        verdict
    }

    fn all<T>(&mut self, left: &[T], right: &[T], mut compare: impl FnMut(&mut Matcher, &T, &T) -> bool) -> bool {
        left.iter().zip(right).all(|(left, right)| compare(self, left, right)) && left.len() == right.len()
    }
}

pub trait Same {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool;
}

macro_rules! fields {
    ($left:expr, $right:expr, $matcher:expr; $($field:ident),+) => { $($left.$field.same(&$right.$field, $matcher))&&+ };
}
use fields;

macro_rules! same {
    ($($ty:ty: |$left:ident, $right:ident, $matcher:pat_param| $body:expr;)*) => {$(
        impl Same for $ty {
            fn same(&self, $right: &Self, $matcher: &mut Matcher) -> bool {
                let $left = self;
                $body
            }
        }
    )*};
}

impl<T: Same> Same for [T] {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.all(self, other, |matcher, left, right| left.same(right, matcher))
    }
}

impl<T: Same> Same for Vec<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        self[..].same(other, matcher)
    }
}

impl<T: Same + ?Sized> Same for Arc<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        (**self).same(other, matcher)
    }
}

impl<T: Same> Same for Option<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        self.as_slice().same(other.as_slice(), matcher)
    }
}

impl<T: Same> Same for Clause<T> {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.at(self.origin, other.origin, |matcher| self.value.same(&other.value, matcher))
    }
}

same! {
    Var: |left, right, matcher| match matcher.paired(&Symbol::Var(left.clone()), &Symbol::Var(right.clone())) {
        Some(verdict) => verdict,
        None if matcher.in_pattern || matcher.options.map_free_vars => matcher.define(left, right),
        None => left == right,
    };
    Buffer: |left, right, matcher| match matcher.paired(&Symbol::Buffer(left.clone()), &Symbol::Buffer(right.clone())) {
        Some(verdict) => verdict,
        None => left == right || matcher.options.map_free_vars && matcher.define_buffer(left, right),
    };
    Opaque: |left, right, _| {
        // Its indentation changes when it moves.
        left.text.split_whitespace().eq(right.text.split_whitespace())
    };
    (SmolStr, Attr): |left, right, matcher| left.0 == right.0 && left.1.same(&right.1, matcher);
    Attrs: |left, right, matcher| matcher.all(&left.sorted(), &right.sorted(), |matcher, a, b| a.same(b, matcher));
    Constant: |left, right, _| (left.dtype, &left.shape, &left.bytes) == (right.dtype, &right.shape, &right.bytes);
    Lambda: |left, right, matcher| matcher.all(&left.params, &right.params, Matcher::define)
        && fields!(left, right, matcher; results, inverse, identity);
    Range: |left, right, matcher| fields!(left, right, matcher; min, extent);
    Region: |left, right, matcher| fields!(left, right, matcher; buffer, ranges);
    Match: |left, right, matcher| left.source.same(&right.source, matcher) && matcher.define_buffer(&left.buffer, &right.buffer);
    Branch: |left, right, matcher| fields!(left, right, matcher; condition, then, otherwise);
    Axis: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        left.kind == right.kind && fields!(left, right, matcher; domain, value) && matcher.define(&left.var, &right.var)
    });
    Loop: |left, right, matcher| left.kind == right.kind
        && matcher.define(&left.var, &right.var)
        && fields!(left, right, matcher; range, step, annotations, body);
    tir::Block: |left, right, matcher| fields!(left, right, matcher; axes, predicate)
        && matcher.all(&left.allocs, &right.allocs, Matcher::define_buffer)
        && fields!(left, right, matcher; matches, reads, writes, annotations, init, body);
    PrimFunc: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        (left.private, left.schedulable) == (right.private, right.schedulable)
            && (left.private || left.name == right.name)
            && fields!(left, right, matcher; params, ret, attrs, body)
    });
    Function: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        (left.private, left.pure) == (right.private, right.pure)
            && (left.private || left.name == right.name)
            && matcher.pattern(|matcher| matcher.all(&left.params, &right.params, Matcher::define))
            && fields!(left, right, matcher; attrs, body)
            && matcher.inferred(&left.ret, &right.ret)
    });
    Call: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        fields!(left, right, matcher; callee, args, attrs, ty_args)
    });
}

impl Same for Attr {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (Attr::None, Attr::None) => true,
            (Attr::Bool(left), Attr::Bool(right)) => left == right,
            (Attr::Int(left), Attr::Int(right)) => left == right,
            (Attr::Float(left), Attr::Float(right)) => same_float(*left, *right),
            (Attr::Str(left), Attr::Str(right)) => left == right,
            (Attr::DType(left), Attr::DType(right)) => left == right,
            (Attr::Prim(left), Attr::Prim(right)) => left.same(right, matcher),
            (Attr::List(left), Attr::List(right)) => left.same(right, matcher),
            (Attr::Map(left), Attr::Map(right)) => left.same(right, matcher),
            (Attr::Call(a, left), Attr::Call(b, right)) => a == b && left.same(right, matcher),
            (Attr::Buffer(left), Attr::Buffer(right)) => left.same(right, matcher),
            (Attr::Region(left), Attr::Region(right)) => left.same(right, matcher),
            (Attr::Type(left), Attr::Type(right)) => left.same(right, matcher),
            (Attr::Lambda(left), Attr::Lambda(right)) => left.same(right, matcher),
            (Attr::Opaque(left), Attr::Opaque(right)) => left.same(right, matcher),
            _ => false,
        }
    }
}

fn same_float(left: f64, right: f64) -> bool {
    left.to_bits() == right.to_bits() || left.is_nan() && right.is_nan()
}

/// A Python integer has no width of its own.
fn same_width(left: DType, right: DType) -> bool {
    left == right || [left, right].contains(&DType::HOST_INT) && left.is_integer() && right.is_integer()
}

impl Same for PrimExpr {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        use PrimKind::*;
        let (left, right) = match (self, other) {
            (PrimExpr::Int(left, a), PrimExpr::Int(right, b)) => return left == right && same_width(*a, *b),
            (PrimExpr::Float(left, a), PrimExpr::Float(right, b)) => return same_float(*left, *right) && a == b,
            (PrimExpr::Var(left), PrimExpr::Var(right)) => return left.same(right, matcher),
            (PrimExpr::Node(left), PrimExpr::Node(right)) => (left, right),
            _ => return false,
        };
        matcher.at(left.origin, right.origin, |matcher| match (&left.kind, &right.kind) {
            (Binary(op, a, b), Binary(other, c, d)) => op == other && a.same(c, matcher) && b.same(d, matcher),
            (Not(a), Not(b)) => a.same(b, matcher),
            (Cast(a), Cast(b)) => left.dtype == right.dtype && a.same(b, matcher),
            (Load(a, at), Load(b, other)) => a.same(b, matcher) && at.same(other, matcher),
            (Intrinsic(a, args), Intrinsic(b, other)) | (Call(a, args), Call(b, other)) => {
                a == b && args.same(other, matcher)
            }
            (Str(a), Str(b)) | (Host(a, _), Host(b, _)) => a == b,
            (Object(a), Object(b)) => a.same(b, matcher),
            (Data(a), Data(b)) => a.same(b, matcher),
            (Opaque(a), Opaque(b)) => a.same(b, matcher),
            _ => false,
        })
    }
}

impl Same for Shape {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (Shape::Unranked, Shape::Unranked) => true,
            (Shape::Rank(left), Shape::Rank(right)) => left == right,
            (Shape::Dims(left), Shape::Dims(right)) => left.same(right, matcher),
            (Shape::Of(left), Shape::Of(right)) => left.same(right, matcher),
            _ => false,
        }
    }
}

impl Same for Type {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (Type::Any, Type::Any) => true,
            (Type::Unknown(left), Type::Unknown(right)) => left == right,
            (Type::Prim(left), Type::Prim(right)) => left == right,
            (Type::Pointer(left), Type::Pointer(right)) => left == right,
            (Type::Tensor(left), Type::Tensor(right)) => {
                (left.dtype, &left.vdevice) == (right.dtype, &right.vdevice) && left.shape.same(&right.shape, matcher)
            }
            (Type::Shape(left), Type::Shape(right)) => left.same(right, matcher),
            (Type::Tuple(left), Type::Tuple(right)) => left.same(right, matcher),
            (Type::Func(left), Type::Func(right)) => {
                left.pure == right.pure
                    && matcher.pattern(|matcher| left.params.same(&right.params, matcher))
                    && left.ret.same(&right.ret, matcher)
            }
            (Type::Opaque(left), Type::Opaque(right)) => left.same(right, matcher),
            _ => false,
        }
    }
}

impl Same for Param {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (Param::Scalar(left), Param::Scalar(right)) => matcher.define(left, right),
            (Param::Buffer { buffer: left, handle: a }, Param::Buffer { buffer: right, handle: b }) => {
                a.iter().zip(b).all(|(a, b)| matcher.define(a, b)) && matcher.define_buffer(left, right)
            }
            _ => false,
        }
    }
}

impl Same for ScopeKind {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (ScopeKind::Attr { node, key, value }, ScopeKind::Attr { node: a, key: b, value: c }) => {
                key == b && node.same(a, matcher) && value.same(c, matcher)
            }
            (ScopeKind::Launch { var, tag, extent }, ScopeKind::Launch { var: a, tag: b, extent: c }) => {
                tag == b && extent.same(c, matcher) && matcher.define(var, a)
            }
            _ => false,
        }
    }
}

impl Same for Stmt {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        use StmtKind::*;
        matcher.at(self.origin, other.origin, |matcher| match (&self.kind, &other.kind) {
            (Store { buffer, indices, value }, Store { buffer: a, indices: b, value: c }) => {
                buffer.same(a, matcher) && value.same(c, matcher) && indices.same(b, matcher)
            }
            (Eval(left), Eval(right)) | (Return(left), Return(right)) => left.same(right, matcher),
            (Bind { var, value }, Bind { var: a, value: b }) => value.same(b, matcher) && matcher.define(var, a),
            (Ids { vars, call }, Ids { vars: a, call: b }) => {
                call.same(b, matcher) && matcher.all(vars, a, Matcher::define)
            }
            (For(left), For(right)) => left.same(right, matcher),
            (While { condition, body }, While { condition: a, body: b }) => {
                condition.same(a, matcher) && body.same(b, matcher)
            }
            (If(left), If(right)) => left.same(right, matcher),
            (Block(left), Block(right)) => left.same(right, matcher),
            (Alloc { buffer, annotations }, Alloc { buffer: a, annotations: b }) => {
                matcher.define_buffer(buffer, a) && annotations.same(b, matcher)
            }
            (Decl(left), Decl(right)) => matcher.define_buffer(left, right),
            (Scope(left), Scope(right)) => fields!(left, right, matcher; kind, body),
            (Assert { condition, message }, Assert { condition: a, message: b }) => {
                condition.same(a, matcher) && message.same(b, matcher)
            }
            (Break, Break) | (Continue, Continue) => true,
            (Opaque { code, body }, Opaque { code: a, body: b }) => code.same(a, matcher) && body.same(b, matcher),
            _ => false,
        })
    }
}

impl Same for Callee {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (Callee::Op(left), Callee::Op(right)) => left == right,
            (Callee::Value(left), Callee::Value(right)) => left.same(right, matcher),
            _ => false,
        }
    }
}

impl Same for Expr {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        use Expr::*;
        match (self, other) {
            (Var(left), Var(right)) => left.same(right, matcher),
            (Global(left), Global(right)) => left.name == right.name,
            (Extern(left), Extern(right)) | (Str(left), Str(right)) => left == right,
            (Const(left), Const(right)) => left.same(right, matcher),
            (Shape(left), Shape(right)) => left.same(right, matcher),
            (Prim(left), Prim(right)) => left.same(right, matcher),
            (DType(left), DType(right)) => left == right,
            (Tuple(left), Tuple(right)) => left.same(right, matcher),
            (Field(left, a), Field(right, b)) => a == b && left.same(right, matcher),
            (Call(left), Call(right)) => left.same(right, matcher),
            (If(left), If(right)) => fields!(left, right, matcher; condition, then, otherwise),
            (Func(left), Func(right)) => left.same(right, matcher),
            (Opaque(left, _), Opaque(right, _)) => left.same(right, matcher),
            _ => false,
        }
    }
}

impl Same for Binding {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        let (left, right) = (&self.var, &other.var);
        matcher.at(self.origin, other.origin, |matcher| {
            // Paired first, since a function may call itself.
            matcher.pair(Symbol::Var(left.clone()), Symbol::Var(right.clone()))
                && self.value.same(&other.value, matcher)
                && match (self.form, other.form) {
                    (Form::MatchCast, Form::MatchCast) => matcher.pattern(|matcher| left.ty.same(&right.ty, matcher)),
                    (Form::MatchCast, _) | (_, Form::MatchCast) => false,
                    _ => matcher.inferred(&left.ty, &right.ty),
                }
        })
    }
}

/// Each binding with whether it is in a dataflow block and whether it outlives that block. Where one block ends
/// and the next of its kind begins is no part of the structure.
fn placed_bindings(seq: &Seq) -> Vec<(&Binding, bool, bool)> {
    fn of_block(block: &relax::Block) -> impl Iterator<Item = (&Binding, bool, bool)> {
        let outputs: rustc_hash::FxHashSet<&Var> = block.outputs.iter().flat_map(|outputs| &outputs.value).collect();
        block.bindings.iter().map(move |binding| (binding, block.is_dataflow(), outputs.contains(&binding.var)))
    }
    seq.blocks.iter().flat_map(of_block).collect()
}

impl Same for Seq {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.all(&placed_bindings(self), &placed_bindings(other), |matcher, left, right| {
            left.0.same(right.0, matcher)
                && matcher.at(left.0.origin, right.0.origin, |_| (left.1, left.2) == (right.1, right.2))
        }) && self.result.same(&other.result, matcher)
    }
}

impl Same for Definition {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        // Functions share no variables, even where a transformation reused one.
        matcher.forward.clear();
        matcher.backward.clear();
        self.is(other)
            || match (self, other) {
                (Definition::Prim(left), Definition::Prim(right)) => left.same(right, matcher),
                (Definition::Relax(left), Definition::Relax(right)) => left.same(right, matcher),
                (Definition::Opaque(_, left), Definition::Opaque(_, right)) => left.same(right, matcher),
                _ => false,
            }
    }
}

impl Same for Module {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        fn by_name(module: &Module) -> Vec<&Definition> {
            let mut functions: Vec<_> = module.functions.iter().collect();
            functions.sort_by_key(|function| function.name());
            functions
        }
        let named = self.name.is_some();
        named == other.name.is_some()
            && matcher.all(&by_name(self), &by_name(other), |matcher, left, right| {
                (!named || left.name() == right.name()) && left.same(right, matcher)
            })
            && fields!(self, other, matcher; attrs, global_infos)
    }
}
