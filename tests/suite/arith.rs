//! Integer reasoning, against plain evaluation.

use proptest::prelude::*;
use proptest::sample::select;
use tvmscript_analyzer::internals::arith::{self, Analyzer, Solution};
use tvmscript_analyzer::internals::ir::tir::Range;
use tvmscript_analyzer::internals::ir::{BinOp, DType, PrimExpr, Var};
use tvmscript_analyzer::internals::print;

use crate::support::for_all;

const EXTENTS: [i64; 3] = [4, 6, 3];

fn vars() -> [Var; 3] {
    ["a", "b", "c"].map(|name| Var::generated(name, DType::INT32))
}

fn expressions(vars: &[Var; 3], by_constant: &'static [BinOp]) -> impl Strategy<Value = PrimExpr> + use<> {
    let leaf = prop_oneof![select(vars.to_vec()).prop_map(PrimExpr::Var), (-8..9i64).prop_map(PrimExpr::literal)];
    leaf.prop_recursive(4, 12, 2, move |inner| {
        let any = (
            select(vec![BinOp::Add, BinOp::Add, BinOp::Sub, BinOp::Mul, BinOp::Min, BinOp::Max]),
            inner.clone(),
            inner.clone(),
        );
        let divided = (select(by_constant), inner, select(vec![-3, 2, 3, 4, 8]).prop_map(PrimExpr::literal));
        prop_oneof![any, divided].prop_map(|(op, left, right)| PrimExpr::raw(op, left, right))
    })
}

fn evaluate(expr: &PrimExpr, value_of: &impl Fn(&Var) -> i64) -> i64 {
    match (expr, expr.as_binary()) {
        (PrimExpr::Int(value, _), _) => *value,
        (PrimExpr::Var(var), _) => value_of(var),
        (_, Some((op, left, right))) => op.on_ints(evaluate(left, value_of), evaluate(right, value_of)).unwrap(),
        _ => panic!("cannot evaluate {expr:?}"),
    }
}

/// The expression's value at every point of the box.
fn values(expr: &PrimExpr, vars: &[Var; 3]) -> Vec<i64> {
    let point = |index: i64| [index % EXTENTS[0], index / EXTENTS[0] % EXTENTS[1], index / EXTENTS[0] / EXTENTS[1]];
    (0..EXTENTS.iter().product())
        .map(|index| evaluate(expr, &|var| point(index)[vars.iter().position(|known| known == var).unwrap()]))
        .collect()
}

fn ranges(vars: &[Var; 3]) -> Vec<(Var, Range)> {
    vars.iter().cloned().zip(EXTENTS.map(|extent| Range::up_to(extent.into()))).collect()
}

#[test]
fn simplifying_and_bounding_keep_to_the_values() {
    let vars = vars();
    for_all(
        1500,
        expressions(&vars, &[BinOp::FloorDiv, BinOp::FloorMod, BinOp::Div, BinOp::Mod, BinOp::Mul]),
        |expr| {
            let mut analyzer = Analyzer::default();
            ranges(&vars).iter().for_each(|(var, range)| analyzer.bind(var, range));
            let (expected, text) = (values(&expr, &vars), print::prim(&expr));
            prop_assert_eq!(&values(&analyzer.simplify(&expr), &vars), &expected, "{}", text);
            prop_assert_eq!(&values(&arith::simplify(&expr), &vars), &expected, "{}", text);
            let bounds = analyzer.bounds(&expr);
            prop_assert!(expected.iter().all(|value| (bounds.min..=bounds.max).contains(value)), "{text}: {bounds:?}");
            if let Some(span) = analyzer.span(&expr, &|_| true) {
                let (min, end) = (evaluate(&span.min, &|_| 0), evaluate(&span.end(), &|_| 0));
                prop_assert!(expected.iter().all(|value| (min..end).contains(value)), "{text}: {min}..{end}");
            }
            Ok(())
        },
    );
}

#[test]
fn the_solver_is_right_whenever_it_answers() {
    let vars = vars();
    let side = || expressions(&vars, &[BinOp::FloorDiv, BinOp::FloorMod, BinOp::Mul]);
    let comparisons = (select(vec![BinOp::Eq, BinOp::Lt, BinOp::Ge]), side(), side());
    let answers = std::cell::Cell::new([0; 2]);
    for_all(
        500,
        prop::collection::vec(comparisons.prop_map(|(op, left, right)| PrimExpr::raw(op, left, right)), 1..3),
        |conditions| {
            let all = conditions.iter().cloned().reduce(|one, other| PrimExpr::raw(BinOp::And, one, other)).unwrap();
            let bounds = ranges(&vars).into_iter().flat_map(|(var, range)| range.contains(&(&var).into()));
            let [impossible, witnessed] = answers.get();
            match arith::solve(&conditions.into_iter().chain(bounds).collect::<Vec<_>>()) {
                Solution::Impossible => {
                    prop_assert!(!values(&all, &vars).contains(&1), "{}", print::prim(&all));
                    answers.set([impossible + 1, witnessed]);
                }
                Solution::Witness(point) => {
                    prop_assert_eq!(evaluate(&all, &|var| point[var]), 1, "{}", print::prim(&all));
                    answers.set([impossible, witnessed + 1]);
                }
                Solution::Unknown => {}
            }
            Ok(())
        },
    );
    assert!(answers.get().iter().all(|count| *count > 100), "it answers too rarely: {answers:?}");
}

#[test]
fn splits_and_fusions_are_affine_and_strides_are_not() {
    let vars = vars();
    let [a, b, c] = vars.each_ref().map(PrimExpr::from);
    let is_affine = |values: &[PrimExpr], predicate: Option<PrimExpr>| {
        arith::IterMap::new(&Analyzer::default(), values, &ranges(&vars), predicate.as_slice()).is_ok()
    };
    let fused = a.clone() * 6 + &b;
    assert!(is_affine(&[fused.clone(), c.clone()], None));
    assert!(is_affine(&[fused.clone().floor_div(8), fused.clone().floor_mod(8)], None));
    assert!(is_affine(&[fused.clone() * 3 + &c], Some(fused.clone().less(20))));
    assert!(!is_affine(&[a.clone() * 2], None));
    assert!(!is_affine(&[a.clone() * 7 + &b], None));
    assert!(!is_affine(&[a.clone(), a.clone()], None));
    assert!(!is_affine(&[a, b], Some(fused.less(20))));
}

#[test]
fn ranges_that_depend_on_each_other_have_no_bounds() {
    let ([a, b, _], mut analyzer) = (vars(), Analyzer::default());
    analyzer.bind(&a, &Range::up_to(PrimExpr::from(&b)));
    analyzer.bind(&b, &Range::up_to(PrimExpr::from(&a)));
    assert!(analyzer.span(&PrimExpr::from(&a), &|_| true).is_none());
}
