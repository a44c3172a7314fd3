//! The structure of variables, scalar expressions, types and attributes.

use smallvec::SmallVec;
use smol_str::SmolStr;

use super::{Doubt, Matcher, Same, Step, describe, fields};
use crate::ir::{
    Attr, Attrs, DType, FuncType, Lambda, Opaque, PrimExpr, PrimKind, Shape, Symbol, TensorType, Type, Var,
};

/// What TVM fills into a target from the machine that it runs on.
const FROM_MACHINE: &[&str] = &["arch", "mcpu", "mtriple"];

impl Matcher<'_> {
    pub(super) fn define(&mut self, left: &Var, right: &Var) -> bool {
        self.reach(left);
        self.field("ty", &left.ty, &right.ty) && self.pair(Symbol::Var(left.clone()), Symbol::Var(right.clone()))
    }

    pub(super) fn define_all(&mut self, name: &str, left: &[Var], right: &[Var]) -> bool {
        self.step(Step::Field(name), |matcher| matcher.items(left, right, Matcher::define))
    }

    /// An element type, which the analyzer may not know.
    pub(super) fn dtype(&mut self, left: &DType, right: &DType) -> bool {
        let is_unknown = left.is_unknown() || right.is_unknown();
        self.step(Step::Field("dtype"), |matcher| {
            matcher.reach(left);
            matcher.leaf(left.settled(), right.settled())
                || is_unknown && (!matcher.is_deciding() || matcher.forgive_unknown(|| true))
        })
    }

    /// Compares maps, whatever their order.
    pub(super) fn entries<'e>(
        &mut self,
        left: impl IntoIterator<Item = &'e (SmolStr, Attr)>,
        right: impl IntoIterator<Item = &'e (SmolStr, Attr)>,
    ) -> bool {
        type Entries<'e> = SmallVec<[&'e (SmolStr, Attr); 4]>;
        let mut sides: [Entries; 2] = [left.into_iter().collect(), right.into_iter().collect()];
        sides.iter_mut().for_each(|entries| entries.sort_by_key(|entry| &entry.0));
        (0..sides[0].len().max(sides[1].len())).all(|index| match [sides[0].get(index), sides[1].get(index)] {
            [Some(left), Some(right)] if self.leaf(&left.0, &right.0) => {
                self.step(Step::Key(&left.0), |matcher| matcher.inside(&left.1, &right.1))
            }
            [Some(left), right] if right.is_none_or(|right| left.0 < right.0) => {
                self.only_one(Step::Key(&left.0), true)
            }
            [_, right] => right.is_none_or(|right| self.only_one(Step::Key(&right.0), false)),
        })
    }

    fn float(&mut self, left: f64, right: f64) -> bool {
        let bits = |value: f64| if value.is_nan() { u64::MAX } else { value.to_bits() };
        self.leaf(bits(left), bits(right))
    }

    fn scalars(&mut self, left: &PrimExpr, right: &PrimExpr) -> bool {
        let value = |matcher: &mut Self, compare: &dyn Fn(&mut Self) -> bool| {
            matcher.step(Step::Field("value"), |matcher| {
                matcher.reach(left);
                compare(matcher)
            })
        };
        self.same_kind(left, right)
            && match (left, right) {
                (PrimExpr::Int(one, a), PrimExpr::Int(other, b)) => {
                    // A Python integer has no width of its own.
                    let adapts = [*a, *b].contains(&DType::HOST_INT) && a.is_integer() && b.is_integer();
                    value(self, &|matcher| matcher.leaf(one, other)) && (adapts || self.dtype(a, b))
                }
                (PrimExpr::Float(one, a), PrimExpr::Float(other, b)) => {
                    value(self, &|matcher| matcher.float(*one, *other)) && self.dtype(a, b)
                }
                (PrimExpr::Var(left), PrimExpr::Var(right)) => left.same(right, self),
                (PrimExpr::Node(left), PrimExpr::Node(right)) => {
                    left.kind.same(&right.kind, self)
                        && (!matches!(left.kind, PrimKind::Cast(_)) || self.dtype(&left.dtype, &right.dtype))
                }
                _ => false,
            }
    }

    fn arguments(&mut self, name: &str, left: &[PrimExpr], right: &[PrimExpr]) -> bool {
        let names: &[&str] = match name {
            "Select" => &["condition", "true_value", "false_value"],
            "Ramp" => &["base", "stride", "lanes"],
            "Broadcast" => &["value", "lanes"],
            "Let" if let ([body, var, value], [other_body, other_var, other_value]) = (left, right) => {
                return self.field("value", value, other_value)
                    && self.pattern(|matcher| matcher.field("var", var, other_var))
                    && self.field("body", body, other_body);
            }
            _ => &[],
        };
        if [left.len(), right.len()] != [names.len(); 2] {
            return self.field("args", left, right);
        }
        names.iter().zip(left.iter().zip(right)).all(|(name, (left, right))| self.field(name, left, right))
    }
}

describe! {
    Var: |left, right, matcher| match matcher.paired(&Symbol::Var(left.clone()), &Symbol::Var(right.clone())) {
        Some(verdict) => verdict,
        None if matcher.in_pattern || matcher.options.map_free_vars => matcher.define(left, right),
        None => left == right && matcher.leaf(&left.name, &right.name),
    };
    Symbol: |left, right, matcher| match (left, right) {
        (Symbol::Var(left), Symbol::Var(right)) => left.same(right, matcher),
        (Symbol::Buffer(left), Symbol::Buffer(right)) => left.same(right, matcher),
        _ => left == right,
    };
    Opaque: |left, right, matcher| {
        // Its indentation changes when it moves.
        let words = |code: &Opaque| code.text.split_whitespace().collect::<Vec<_>>().join(" ");
        // Where it has moved to, one of its names may mean a variable in place of a Python constant.
        let is_alike = matcher.leaf(words(left), words(right))
            && matcher.leaf(left.uses.is_empty(), right.uses.is_empty())
            && (!matcher.is_deciding() || left.uses.same(&right.uses, matcher));
        is_alike && matcher.trust_text()
    };
    Attrs: |left, right, matcher| matcher.entries(&left.0, &right.0);
    Lambda: |left, right, matcher| matcher.define_all("params", &left.params, &right.params)
        && fields!(left, right, matcher; results, inverse, identity);
    PrimExpr: |left, right, matcher| {
        matcher.at(left.origin(), right.origin(), |matcher| matcher.scalars(left, right))
            || matcher.forgive_unknown(|| left.has_unknown_part() || right.has_unknown_part())
            || matcher.forgive(|matcher| matcher.may_be_respelt(left, right).then_some(Doubt::Spelling))
    };
    TensorType: |left, right, matcher| fields!(left, right, matcher; shape)
        && match (&left.dtype, &right.dtype) {
            (Some(left), Some(right)) if left == right || matcher.is_deciding() => matcher.dtype(left, right),
            _ => fields!(left, right, matcher; dtype),
        }
        && fields!(left, right, matcher; vdevice);
    FuncType: |left, right, matcher| matcher.pattern(|matcher| fields!(left, right, matcher; params))
        && fields!(left, right, matcher; ret)
        && (fields!(left, right, matcher; pure: "purity")
            || matcher.forgive_unknown(|| left.pure.is_none() || right.pure.is_none()));
}

impl Same for PrimKind {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        use PrimKind::*;
        matcher.same_kind(self, other)
            && match (self, other) {
                (Binary(op, a, b), Binary(other, c, d)) => {
                    matcher.leaf(op, other) && matcher.field("a", a, c) && matcher.field("b", b, d)
                }
                (Not(a), Not(b)) => matcher.field("a", a, b),
                (Cast(a), Cast(b)) => matcher.field("value", a, b),
                (Load(a, at), Load(b, other)) => matcher.field("buffer", a, b) && matcher.field("indices", at, other),
                (Intrinsic(a, args), Intrinsic(b, other)) | (Call(a, args), Call(b, other)) => {
                    // The defaults of a backend's intrinsics are not known, nor what `call_intrin` stands for.
                    let is_unknown = || {
                        if a == b {
                            a.contains('.') && args.len() != other.len()
                        } else {
                            a == "call_intrin" || b == "call_intrin"
                        }
                    };
                    matcher.field("op", a, b) && matcher.arguments(a, args, other)
                        || matcher.forgive_unknown(is_unknown)
                }
                (Str(a), Str(b)) => matcher.leaf(a, b),
                (Host(a, ..), Host(b, ..)) => matcher.leaf(a, b) && matcher.trust_text(),
                (Object(a), Object(b)) => matcher.leaf(&a.0, &b.0) && matcher.inside(&a.1, &b.1),
                (Data(a), Data(b)) => matcher.field("buffer", a, b),
                (Opaque(a), Opaque(b)) => a.same(b, matcher),
                _ => false,
            }
    }
}

impl Same for Attr {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        let is_same = matcher.same_kind(self, other)
            && match (self, other) {
                (Attr::None, Attr::None) => true,
                (Attr::Bool(left), Attr::Bool(right)) => matcher.leaf(left, right),
                (Attr::Int(left), Attr::Int(right)) => matcher.leaf(left, right),
                (Attr::Float(left), Attr::Float(right)) => matcher.float(*left, *right),
                (Attr::Str(left), Attr::Str(right)) => matcher.leaf(left, right),
                (Attr::DType(left), Attr::DType(right)) => matcher.leaf(left, right),
                (Attr::Prim(left), Attr::Prim(right)) => matcher.inside(left, right),
                (Attr::List(left), Attr::List(right)) => left.same(right, matcher),
                (Attr::Map(left), Attr::Map(right)) => left.same(right, matcher),
                (Attr::Call(a, left), Attr::Call(b, right)) => {
                    // A target's tag may stand for the settings that the other side spells out.
                    let is_tag = |parts: &[Attr]| matches!(parts, [Attr::Str(_)]);
                    let has_one_tag = a == "target" && is_tag(left) != is_tag(right);
                    matcher.leaf(a, b) && left.same(right, matcher)
                        || matcher.forgive(|matcher| {
                            (has_one_tag || matcher.lacks_key(FROM_MACHINE)).then_some(Doubt::Unknown)
                        })
                }
                (Attr::Buffer(left), Attr::Buffer(right)) => left.same(right, matcher),
                (Attr::Region(left), Attr::Region(right)) => left.same(right, matcher),
                (Attr::Type(left), Attr::Type(right)) => left.same(right, matcher),
                (Attr::Lambda(left), Attr::Lambda(right)) => left.same(right, matcher),
                (Attr::Opaque(left), Attr::Opaque(right)) => left.same(right, matcher),
                _ => false,
            };
        let is_unknown = |attr: &Attr| match attr {
            Attr::Prim(value) => value.has_unknown_part(),
            _ => matches!(attr, Attr::Opaque(_)),
        };
        is_same || matcher.forgive_unknown(|| is_unknown(self) || is_unknown(other))
    }
}

impl Same for Shape {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.same_kind(self, other)
            && match (self, other) {
                (Shape::Rank(left), Shape::Rank(right)) => matcher.field("ndim", left, right),
                (Shape::Dims(left), Shape::Dims(right)) => matcher.field("values", left, right),
                (Shape::Of(left), Shape::Of(right)) => left.same(right, matcher),
                _ => true,
            }
    }
}

impl Same for Type {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        let is_same = matcher.same_kind(self, other)
            && match (self, other) {
                (Type::Unknown(left), Type::Unknown(right)) => left == right || matcher.is_deciding(),
                (Type::Prim(left), Type::Prim(right)) => {
                    matcher.step(Step::Field("dtype"), |matcher| matcher.leaf(left, right))
                }
                (Type::Pointer(left), Type::Pointer(right)) => matcher.leaf(left, right),
                (Type::Tensor(left), Type::Tensor(right)) => left.same(right, matcher),
                (Type::Shape(left), Type::Shape(right)) => left.same(right, matcher),
                (Type::Tuple(left), Type::Tuple(right)) => matcher.field("fields", left, right),
                (Type::Func(left), Type::Func(right)) => left.same(right, matcher),
                (Type::Opaque(left), Type::Opaque(right)) => left.same(right, matcher),
                _ => true,
            };
        is_same || matcher.forgive_unknown(|| self.unknown().or(other.unknown()).is_some())
    }
}
