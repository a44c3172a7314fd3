//! The structure of TensorIR.

use std::sync::LazyLock;

use smallvec::SmallVec;

use super::{Matcher, Same, Step, describe, fields};
use crate::ir::tir::{Axis, Block, Branch, Loop, Match, Param, PrimFunc, Range, Region, ScopeKind, Stmt, StmtKind};
use crate::ir::{Attr, Buffer, Origin, PrimExpr, Symbol, Var};

/// In bytes, for a buffer that states none.
const USUAL_ALIGNMENT: i64 = 64;

/// The statements that count: TVM drops `T.evaluate(0)` wherever something else is left, and has no empty body.
fn effective(body: &[Stmt]) -> SmallVec<[&Stmt; 4]> {
    static NOTHING: LazyLock<Stmt> = LazyLock::new(|| Stmt::new(StmtKind::Eval(0.into()), Origin::none()));
    let mut kept: SmallVec<_> =
        body.iter().filter(|stmt| !matches!(&stmt.kind, StmtKind::Eval(value) if value.is_zero())).collect();
    if kept.is_empty() {
        kept.push(body.first().unwrap_or(&NOTHING));
    }
    kept
}

/// Whether Python decides which statements it stands for.
fn is_unknown(stmt: &Stmt) -> bool {
    match &stmt.kind {
        StmtKind::If(branch) => branch.condition.has_unknown_part(),
        StmtKind::Eval(value) => value.has_unknown_part(),
        StmtKind::Scope(scope) => matches!(scope.kind, ScopeKind::Attr { node: Attr::Opaque(_), .. }),
        kind => matches!(kind, StmtKind::Opaque { .. }),
    }
}

impl Matcher<'_> {
    fn body(&mut self, name: &str, left: &[Stmt], right: &[Stmt]) -> bool {
        let sides = [effective(left), effective(right)];
        let step = |side: usize, index| match sides[side].len() {
            1 if index == 0 => Step::Stay,
            _ => Step::FieldItem("seq", index),
        };
        let statement = |matcher: &mut Self, index: usize| {
            let [left, right] = [sides[0].get(index), sides[1].get(index)];
            let origin = |stmt: Option<&&Stmt>| stmt.map_or(Origin::none(), |stmt| stmt.origin);
            matcher.at(origin(left), origin(right), |matcher| match left.zip(right) {
                Some((left, right)) => {
                    matcher.apart([step(0, index), step(1, index)], |matcher| matcher.inside(*left, *right))
                }
                None => matcher.only_one(Step::FieldItem("seq", index), left.is_some()),
            }) || matcher.lose(|| left.into_iter().chain(right).any(|stmt| is_unknown(stmt)))
        };
        self.step(Step::Field(name), |matcher| {
            (0..sides[0].len().max(sides[1].len())).all(|index| statement(matcher, index))
                && matcher.leaf(sides[0].len(), sides[1].len())
        })
    }

    fn define_buffer(&mut self, left: &Buffer, right: &Buffer) -> bool {
        self.reach(left);
        let is_unknown = || [left, right].iter().any(|buffer| buffer.shape.is_none() || buffer.scope == "?");
        let placement = |matcher: &mut Self| {
            let [one, other] =
                [left, right].map(|of| (of.align.unwrap_or(USUAL_ALIGNMENT), of.offset_factor.unwrap_or(1)));
            matcher.step(Step::Field("data_alignment"), |matcher| matcher.leaf(one.0, other.0))
                && matcher.step(Step::Field("offset_factor"), |matcher| matcher.leaf(one.1.max(1), other.1.max(1)))
        };
        let is_same = self.at(left.origin, right.origin, |matcher| {
            matcher.pattern(|matcher| {
                fields!(left, right, matcher; shape)
                    && matcher.dtype(&left.dtype, &right.dtype)
                    && fields!(left, right, matcher; strides)
                    && matcher.step(Step::Field("elem_offset"), |matcher| matcher.offsets(left, right))
                    && fields!(left, right, matcher; data, scope)
                    && placement(matcher)
                    // These are not read, so one may only spell out a default.
 && (matcher.entries(&left.extras, &right.extras) || matcher.forgive_unknown(|| true))
            })
        });
        (is_same || self.forgive_unknown(is_unknown))
            && self.pair(Symbol::Buffer(left.clone()), Symbol::Buffer(right.clone()))
    }

    /// An offset that is left out is zero, or, beside an `offset_factor`, a new variable.
    fn offsets(&mut self, left: &Buffer, right: &Buffer) -> bool {
        let is_zero = |of: &Buffer| of.elem_offset.as_ref().map_or(of.offset_factor.is_none(), PrimExpr::is_zero);
        let is_new = |side: usize, of: &Buffer| {
            let is_unpaired = |var: &Var| !self.pairs[side].contains_key(&Symbol::Var(var.clone()));
            of.elem_offset.as_ref().is_none_or(|offset| offset.as_var().is_some_and(is_unpaired))
        };
        let are_new = is_new(0, left) && is_new(1, right);
        match (&left.elem_offset, &right.elem_offset) {
            _ if is_zero(left) || is_zero(right) => self.leaf(is_zero(left), is_zero(right)),
            (Some(left), Some(right)) if !(are_new && self.is_reflexive()) => self.inside(left, right),
            _ if !are_new => false,
            _ => {
                let [left, right] = [left, right].map(|of| match &of.elem_offset {
                    Some(PrimExpr::Var(var)) => Symbol::Var(var.clone()),
                    _ => Symbol::Buffer(of.clone()),
                });
                self.pair(left, right)
            }
        }
    }

    fn define_ranged(&mut self, name: &str, left: &Var, right: &Var, range: &Range) -> bool {
        if self.is_deciding() {
            self.ranges.insert(left.clone(), range.clone());
        }
        self.step(Step::Field(name), |matcher| matcher.define(left, right))
    }

    fn parameters(&mut self, left: &[Param], right: &[Param]) -> bool {
        let handles = |matcher: &mut Self, left: &Param, right: &Param| match (left, right) {
            (Param::Scalar(left), Param::Scalar(right)) => matcher.define(left, right),
            (Param::Buffer { buffer: left, handle: a }, Param::Buffer { buffer: right, handle: b }) => {
                let [a, b] = [(a, left), (b, right)]
                    .map(|(handle, buffer)| handle.clone().map_or(Symbol::Buffer(buffer.clone()), Symbol::Var));
                matcher.reach(left);
                matcher.pair(a, b)
            }
            _ => false,
        };
        let buffer = |param: &'_ Param| match param {
            Param::Buffer { handle: Some(handle), .. } => Some(handle.name.clone()),
            Param::Buffer { buffer, .. } => Some(smol_str::format_smolstr!("{}_handle", buffer.name)),
            Param::Scalar(_) => None,
        };
        let buffers = |matcher: &mut Self| {
            left.iter().zip(right).all(|(left, right)| match (left, right, buffer(left).zip(buffer(right))) {
                (Param::Buffer { buffer: left, .. }, Param::Buffer { buffer: right, .. }, Some((a, b))) => {
                    matcher.apart([Step::Named(&a), Step::Named(&b)], |matcher| matcher.define_buffer(left, right))
                }
                _ => true,
            })
        };
        self.step(Step::Field("params"), |matcher| matcher.items(left, right, handles))
            && self.step(Step::Field("buffer_map"), buffers)
    }
}

describe! {
    Buffer: |left, right, matcher| match matcher.paired(&Symbol::Buffer(left.clone()), &Symbol::Buffer(right.clone())) {
        Some(verdict) => verdict,
        None if matcher.options.map_free_vars => matcher.define_buffer(left, right),
        None => left == right && matcher.leaf(&left.name, &right.name),
    };
    Range: |left, right, matcher| fields!(left, right, matcher; min, extent);
    Region: |left, right, matcher| fields!(left, right, matcher; buffer, ranges: "region");
    Match: |left, right, matcher| {
        matcher.at(left.buffer.origin, right.buffer.origin, |matcher| fields!(left, right, matcher; source))
            && matcher.step(Step::Field("buffer"), |matcher| matcher.define_buffer(&left.buffer, &right.buffer))
    };
    Branch: |left, right, matcher| fields!(left, right, matcher; condition)
        && matcher.body("then_case", &left.then, &right.then)
        && match (&left.otherwise, &right.otherwise) {
            (Some(left), Some(right)) => {
                matcher.at(left.origin, right.origin, |matcher| matcher.body("else_case", &left.value, &right.value))
            }
            (left, right) => matcher.step(Step::Field("else_case"), |matcher| matcher.leaf(left.is_some(), right.is_some())),
        };
    Axis: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        fields!(left, right, matcher; kind: "iter_type", domain: "dom")
            && matcher.define_ranged("var", &left.var, &right.var, &left.domain)
    });
    Loop: |left, right, matcher| fields!(left, right, matcher; kind)
        && left.range.same(&right.range, matcher)
        && matcher.define_ranged("loop_var", &left.var, &right.var, &left.range)
        && fields!(left, right, matcher; step, annotations)
        && matcher.body("body", &left.body, &right.body);
    PrimFunc: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        matcher.parameters(&left.params, &right.params)
            && fields!(left, right, matcher; ret: "ret_type")
            && matcher.function_attrs([(&left.name, left.private, &left.attrs), (&right.name, right.private, &right.attrs)])
            && matcher.at(left.decorator, right.decorator, |matcher| fields!(left, right, matcher; schedulable: "s_tir"))
            && matcher.body("body", &left.body, &right.body)
    });
}

impl Same for Block {
    /// The regions come last: where they are inferred, they differ only because the body does.
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        let mut regions = [self, other].into_iter().flat_map(|block| [&block.reads, &block.writes]).flatten();
        let is_inferred = regions.any(|regions| !regions.origin.is_written());
        let values = |matcher: &mut Matcher| {
            matcher.items(&self.axes, &other.axes, |matcher, left, right| {
                matcher.at(left.origin, right.origin, |matcher| matcher.inside(&left.value, &right.value))
            })
        };
        let init = |matcher: &mut Matcher| match (&self.init, &other.init) {
            (Some(left), Some(right)) => {
                matcher.at(left.origin, right.origin, |matcher| matcher.body("init", &left.value, &right.value))
            }
            (left, right) => matcher.step(Step::Field("init"), |matcher| matcher.leaf(left.is_some(), right.is_some())),
        };
        matcher.step(Step::Field("iter_values"), values)
            && matcher.step(Step::Field("block"), |matcher| {
                matcher.reach(self);
                fields!(self, other, matcher; axes: "iter_vars")
                    && matcher.step(Step::Field("alloc_buffers"), |matcher| {
                        matcher.items(&self.allocs, &other.allocs, Matcher::define_buffer)
                    })
                    && fields!(self, other, matcher; matches: "match_buffers", annotations)
                    && init(matcher)
                    && matcher.body("body", &self.body, &other.body)
                    && (matcher.computed(is_inferred, |matcher| fields!(self, other, matcher; reads, writes))
                        || matcher.forgive_unknown(|| {
                            self.body.iter().chain(&other.body).any(|stmt| stmt.any(&mut is_unknown))
                        }))
            })
            && fields!(self, other, matcher; predicate)
    }
}

impl Same for ScopeKind {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self, other) {
            (ScopeKind::Attr { node, key, value }, ScopeKind::Attr { node: a, key: b, value: c }) => {
                matcher.field("attr_key", key, b) && matcher.field("node", node, a) && matcher.field("value", value, c)
            }
            (ScopeKind::Launch { var, tag, extent }, ScopeKind::Launch { var: a, tag: b, extent: c }) => {
                matcher.field("thread_tag", tag, b)
                    && matcher.field("value", extent, c)
                    && matcher.define_ranged("node", var, a, &Range::up_to(extent.clone()))
            }
            _ => false,
        }
    }
}

impl Same for Stmt {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        use StmtKind::*;
        let define_buffer = |matcher: &mut Matcher, left, right| {
            matcher.step(Step::Field("buffer"), |matcher| matcher.define_buffer(left, right))
        };
        matcher.at(self.origin, other.origin, |matcher| {
            matcher.same_kind(&self.kind, &other.kind)
                && match (&self.kind, &other.kind) {
                    (Store { buffer, indices, value }, Store { buffer: a, indices: b, value: c }) => {
                        matcher.field("buffer", buffer, a)
                            && matcher.field("indices", indices, b)
                            && matcher.field("value", value, c)
                    }
                    (Eval(left), Eval(right)) | (Return(left), Return(right)) => matcher.field("value", left, right),
                    (Bind { var, value }, Bind { var: a, value: b }) => {
                        matcher.field("value", value, b)
                            && matcher.step(Step::Field("var"), |matcher| matcher.define(var, a))
                    }
                    (Ids { vars, call }, Ids { vars: a, call: b }) => {
                        matcher.field("value", call, b) && matcher.define_all("vars", vars, a)
                    }
                    (For(left), For(right)) => left.same(right, matcher),
                    (While { condition, body }, While { condition: a, body: b }) => {
                        matcher.field("condition", condition, a) && matcher.body("body", body, b)
                    }
                    (If(left), If(right)) => left.same(right, matcher),
                    (Block(left), Block(right)) => left.same(right, matcher),
                    (Alloc { buffer, annotations }, Alloc { buffer: a, annotations: b }) => {
                        define_buffer(matcher, buffer, a) && matcher.field("annotations", annotations, b)
                    }
                    (Decl(left), Decl(right)) => define_buffer(matcher, left, right),
                    (Scope(left), Scope(right)) => {
                        left.kind.same(&right.kind, matcher) && matcher.body("body", &left.body, &right.body)
                    }
                    (Assert { condition, message }, Assert { condition: a, message: b }) => {
                        matcher.field("condition", condition, a) && matcher.field("message", message, b)
                    }
                    (Opaque { code, body }, Opaque { code: a, body: b }) => {
                        code.same(a, matcher) && matcher.body("body", body, b)
                    }
                    _ => true,
                }
        })
    }
}
