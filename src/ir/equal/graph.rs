//! The structure of Relax, and of modules.

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use super::{Doubt, Matcher, Same, Step, arithmetic, describe, fields};
use crate::ir::relax::{Binding, Block, Call, Callee, Constant, Expr, Form, Function, If, Seq};
use crate::ir::tir::Clause;
use crate::ir::walk::for_each_use;
use crate::ir::{Attr, Attrs, Definition, GLOBAL_SYMBOL, Module, Origin, Symbol, Type, Var};

/// A binding, and whether it is local to a dataflow block.
type Placed<'a> = (&'a Binding, bool);

/// The bindings by block, with the first block of each run. Where one ends and the next of its kind begins is no
/// part of the structure.
fn runs(seq: &Seq) -> Vec<(&Block, Vec<Placed<'_>>)> {
    let mut runs: Vec<(&Block, Vec<Placed>)> = Vec::new();
    for block in seq.blocks.iter().filter(|block| !block.bindings.is_empty()) {
        let outputs: FxHashSet<&Var> = block.outputs.iter().flat_map(|outputs| &outputs.value).collect();
        let placed = block.bindings.iter().map(|bound| (bound, block.is_dataflow() && !outputs.contains(&bound.var)));
        match runs.last_mut() {
            Some((first, bindings)) if first.is_dataflow() == block.is_dataflow() => bindings.extend(placed),
            _ => runs.push((block, placed.collect())),
        }
    }
    runs
}

/// Whether it may stand for other bindings than it seems to.
fn is_unknown(value: &Expr) -> bool {
    match value {
        Expr::Tuple(fields) => fields.iter().any(is_unknown),
        Expr::Call(call) => call.args.iter().any(is_unknown),
        _ => matches!(value, Expr::Opaque(..)),
    }
}

fn is_overruled(function: &Function) -> bool {
    function.annotated_ret.is_some() && !super::same(&function.ret, &function.body.result.value.ty())
}

impl Matcher<'_> {
    fn returns(&mut self, left: &Function, right: &Function) -> bool {
        let is_unknown = |function: &Function| function.body.result.value.ty().unknown().is_some();
        self.step(Step::Field("ret_ty"), |matcher| {
            left.annotated_ret.iter().for_each(|written| matcher.reach(written));
            matcher.computed(true, |matcher| matcher.inside(&left.ret, &right.ret))
        }) || self.forgive_unknown(|| is_unknown(left) || is_unknown(right))
    }

    fn inferred(&mut self, name: &str, left: &Type, right: &Type) -> bool {
        self.options.written_types_only || self.computed(true, |matcher| matcher.field(name, left, right))
    }

    /// Each side is a function's name, whether it is private, and its attributes.
    pub(super) fn function_attrs(&mut self, sides: [(&SmolStr, bool, &Clause<Attrs>); 2]) -> bool {
        let symbols = sides.map(|(name, is_private, attrs)| {
            let implied = (!is_private).then(|| Attr::Str(name.clone()));
            let symbol = attrs.value.get(GLOBAL_SYMBOL).cloned().or(implied).filter(|_| !self.options.ignores_symbols);
            symbol.map(|symbol| (SmolStr::new_static(GLOBAL_SYMBOL), symbol))
        });
        let [left, right] = [0, 1]
            .map(|side| sides[side].2.value.0.iter().filter(|(key, _)| key != GLOBAL_SYMBOL).chain(&symbols[side]));
        self.at(sides[0].2.origin, sides[1].2.origin, |matcher| {
            matcher.step(Step::Field("attrs"), |matcher| {
                matcher.reach(sides[0].2);
                matcher.entries(left, right)
            })
        })
    }

    fn binding(&mut self, (left, is_local): Placed, (right, other_is_local): Placed) -> bool {
        let (var, other) = (&left.var, &right.var);
        let is_cast = |binding: &Binding| binding.form == Form::MatchCast;
        self.reach(left);
        // Paired first, since a function may call itself.
        self.pair(Symbol::Var(var.clone()), Symbol::Var(other.clone()))
            && self.leaf(is_cast(left), is_cast(right))
            && fields!(left, right, self; value)
            && self.step(Step::Field("var"), |matcher| {
                matcher.reach(var);
                matcher.leaf(is_local, other_is_local)
                    && match is_cast(left) {
                        true => matcher.pattern(|matcher| fields!(var, other, matcher; ty)),
                        false => matcher.inferred("ty", &var.ty, &other.ty),
                    }
            })
    }

    fn bindings(&mut self, left: &[Placed], right: &[Placed]) -> bool {
        (0..left.len().max(right.len())).all(|index| {
            let (step, sides) = (Step::FieldItem("bindings", index), [left.get(index), right.get(index)]);
            let [one, other] = sides.map(|side| side.map_or(Origin::none(), |(binding, _)| binding.origin));
            self.at(one, other, |matcher| match sides {
                [Some(left), Some(right)] => matcher.step(step, |matcher| matcher.binding(*left, *right)),
                [left, _] => matcher.only_one(step, left.is_some()),
            }) || self.lose(|| sides.into_iter().flatten().any(|(binding, _)| is_unknown(&binding.value)))
        })
    }

    fn functions(&mut self, left: &Module, right: &Module) -> bool {
        fn by_name(module: &Module) -> Vec<&Definition> {
            let mut functions: Vec<_> = module.functions.iter().collect();
            functions.sort_by_key(|function| function.name());
            functions
        }

        let (left, right) = (by_name(left), by_name(right));
        let names = |index: usize| [left.get(index), right.get(index)].map(|side| side.map(|known| known.name()));
        // A function that one side lacks explains the differences in its callers, so it is reported first.
        let has_both = |matcher: &mut Self, index| match names(index) {
            [one, other] if matcher.leaf(one, other) => true,
            [Some(one), other] if other.is_none_or(|other| one < other) => {
                matcher.at(left[index].origin(), Origin::none(), |matcher| matcher.only_one(Step::Named(one), true))
            }
            _ => matcher.at(Origin::none(), right[index].origin(), |matcher| {
                matcher.only_one(Step::Named(right[index].name()), false)
            }),
        };
        // Unknown code, such as `R.emit_te`, may add functions.
        let is_opaque = |function: &&Definition| match function {
            Definition::Relax(graph) => graph.body.bindings().any(|binding| is_unknown(&binding.value)),
            other => matches!(other, Definition::Opaque(..)),
        };
        ((0..left.len().max(right.len())).all(|index| has_both(self, index))
            || self.lose(|| left.iter().chain(&right).any(is_opaque)))
            && (if self.is_deciding() { callees_first(&right) } else { (0..right.len()).collect() }).into_iter().all(
                |at| {
                    self.step(Step::Named(left[at].name()), |matcher| matcher.inside(left[at], right[at]))
                        || self.forgive(|matcher| matcher.is_lost.then_some(Doubt::Unknown))
                },
            )
    }
}

/// The positions of functions that are sorted by name. A difference in a callee spreads to its callers.
fn callees_first(functions: &[&Definition]) -> Vec<usize> {
    let (mut order, mut is_seen) = (Vec::new(), vec![false; functions.len()]);
    let mut pending: Vec<(usize, bool)> = (0..functions.len()).rev().map(|at| (at, false)).collect();
    while let Some((at, is_ready)) = pending.pop() {
        if is_ready {
            order.push(at);
        } else if !std::mem::replace(&mut is_seen[at], true) {
            pending.push((at, true));
            let Definition::Relax(caller) = functions[at] else { continue };
            for_each_use(&**caller, |symbol| {
                if let Symbol::Global(name) = symbol {
                    pending.extend(functions.binary_search_by_key(&&name, |known| known.name()).map(|at| (at, false)));
                }
            });
        }
    }
    order
}

describe! {
    Constant: |left, right, matcher| {
        matcher.leaf((left.dtype, &left.shape, &left.bytes), (right.dtype, &right.shape, &right.bytes))
            || matcher.forgive(|matcher| {
                (matcher.options.is_computed && arithmetic::are_close(left, right)).then_some(Doubt::Spelling)
            })
    };
    Function: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        matcher.pattern(|matcher| matcher.define_all("params", &left.params, &right.params))
            && matcher.at(left.decorator, right.decorator, |matcher| fields!(left, right, matcher; pure: "is_pure"))
            && matcher.function_attrs([(&left.name, left.private, &left.attrs), (&right.name, right.private, &right.attrs)])
            // An annotation that overrules the body also gives the type of a recursive call in it.
            && (!(matcher.is_deciding() && (is_overruled(left) || is_overruled(right))) || matcher.returns(left, right))
            && fields!(left, right, matcher; body)
            && (matcher.options.written_types_only || matcher.returns(left, right))
    });
    Call: |left, right, matcher| matcher.at(left.origin, right.origin, |matcher| {
        fields!(left, right, matcher; callee: "op", args, attrs, ty_args)
    });
    Callee: |left, right, matcher| match (left, right) {
        (Callee::Op(left), Callee::Op(right)) => matcher.inside(left, right),
        (Callee::Value(left), Callee::Value(right)) => matcher.inside(left, right),
        _ => false,
    };
    If: |left, right, matcher| {
        fields!(left, right, matcher; condition: "cond", then: "true_branch", otherwise: "false_branch")
    };
}

impl Same for Expr {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        use Expr::*;
        // TVM puts the empty tuple in place of a variable that holds it.
        let is_void = |value: &Expr| matches!(value, Var(_) | Tuple(_)) && value.ty().is_void();
        if is_void(self) && is_void(other) {
            return true;
        }
        matcher.same_kind(self, other)
            && match (self, other) {
                (Var(left), Var(right)) => left.same(right, matcher),
                (Global(left), Global(right)) => matcher.leaf(&left.name, &right.name),
                (Extern(left), Extern(right)) | (Str(left), Str(right)) => matcher.leaf(left, right),
                (Const(left), Const(right)) => left.same(right, matcher),
                (Shape(left), Shape(right)) => matcher.field("values", left, right),
                (Prim(left), Prim(right)) => matcher.inside(left, right),
                (DType(left), DType(right)) => matcher.leaf(left, right),
                (Tuple(left), Tuple(right)) => matcher.field("fields", left, right),
                (Field(left, a), Field(right, b)) => {
                    matcher.field("tuple_value", left, right) && matcher.field("index", a, b)
                }
                (Call(left), Call(right)) => left.same(right, matcher),
                (If(left), If(right)) => left.same(right, matcher),
                (Func(left), Func(right)) => left.same(right, matcher),
                (Opaque(left, _), Opaque(right, _)) => left.same(right, matcher),
                _ => false,
            }
    }
}

impl Same for Binding {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        matcher.at(self.origin, other.origin, |matcher| matcher.binding((self, false), (other, false)))
    }
}

impl Same for Seq {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        let (left, right) = (runs(self), runs(other));
        let run = |matcher: &mut Matcher, index: usize| {
            let (step, sides) = (Step::FieldItem("blocks", index), [left.get(index), right.get(index)]);
            let first = |(block, bindings): &(&Block, Vec<Placed>)| match block.is_dataflow() {
                true => block.origin,
                false => bindings[0].0.origin,
            };
            let [one, other] = sides.map(|side| side.map_or(Origin::none(), first));
            matcher.at(one, other, |matcher| match sides {
                [Some(left), Some(right)] => matcher.step(step, |matcher| {
                    matcher.reach(left.0);
                    matcher.leaf(left.0.is_dataflow(), right.0.is_dataflow()) && matcher.bindings(&left.1, &right.1)
                }),
                [left, _] => matcher.only_one(step, left.is_some()),
            })
        };
        let is_same = (0..left.len().max(right.len())).all(|index| run(matcher, index))
            && fields!(self, other, matcher; result: "body");
        is_same
            || matcher.lose(|| {
                [self, other].iter().any(|seq| {
                    let is_statement =
                        |binding: &Binding| binding.form == Form::Statement && is_unknown(&binding.value);
                    is_unknown(&seq.result.value) || seq.bindings().any(is_statement)
                })
            })
    }
}

impl Same for Definition {
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        // Functions share no variables, even where a transformation reused one.
        matcher.pairs = Default::default();
        self.is(other) && !matcher.is_reflexive()
            || match (self, other) {
                (Definition::Prim(left), Definition::Prim(right)) => left.same(right, matcher),
                (Definition::Relax(left), Definition::Relax(right)) => left.same(right, matcher),
                // Only its first line is kept.
                (Definition::Opaque(_, left), Definition::Opaque(_, right)) if !matcher.is_deciding() => {
                    left.same(right, matcher)
                }
                (Definition::Opaque(..), _) | (_, Definition::Opaque(..)) => matcher.forgive_unknown(|| true),
                _ => matcher.at(self.origin(), other.origin(), |_| false),
            }
    }
}

impl Same for Module {
    /// A function that stands alone is the root of its paths.
    fn same(&self, other: &Self, matcher: &mut Matcher) -> bool {
        match (self.lone(), other.lone()) {
            (Some(left), Some(right)) => matcher.inside(left, right),
            (None, None) => {
                matcher.step(Step::Field("functions"), |matcher| matcher.functions(self, other))
                    && fields!(self, other, matcher; attrs, global_infos)
            }
            _ => false,
        }
    }
}
