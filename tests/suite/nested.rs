//! `NestedMsg`: each way to build, read and merge one, and the errors where structures differ.

use std::sync::Arc;

use tvmscript_analyzer::internals::ir::nested::NestedMsg::{self, Leaf, Null};
use tvmscript_analyzer::internals::ir::nested::{Mismatch, Structure};
use tvmscript_analyzer::internals::ir::relax::Expr;
use tvmscript_analyzer::internals::ir::{DType, Naming, Type, Var};

type Numbers = NestedMsg<i32>;

/// A message with brackets for tuples and `_` for null.
macro_rules! message {
    (_) => { Null };
    ([$($field:tt),*]) => { NestedMsg::from([$(message!($field)),*]) };
    ($leaf:expr) => { Leaf($leaf) };
}

fn var(name: &str, ty: Type) -> Expr {
    Expr::Var(Var::new(name, ty, Naming::Written))
}

fn scalar(name: &str) -> Expr {
    var(name, Type::Prim(DType::INT32))
}

/// A variable of the type `(int32, (int32, int64))`.
fn packed(name: &str) -> Expr {
    let inner = Type::Tuple([Type::Prim(DType::INT32), Type::Prim(DType::INT64)].into());
    var(name, Type::Tuple([Type::Prim(DType::INT32), inner].into()))
}

fn field(tuple: &Expr, index: usize) -> Expr {
    Expr::Field(tuple.clone().into(), index)
}

fn text(expr: &Expr) -> String {
    match expr {
        Expr::Tuple(fields) => format!("({})", fields.iter().map(text).collect::<Vec<_>>().join(", ")),
        Expr::Field(tuple, index) => format!("{}[{index}]", text(tuple)),
        other => other.as_var().unwrap().name.to_string(),
    }
}

fn mismatch<T>(expected: Structure, found: Structure) -> Result<T, Mismatch> {
    Err(Mismatch { expected, found })
}

#[test]
fn a_message_is_null_a_leaf_or_nested() {
    let mixed: Numbers = message!([4, _, [5]]);
    assert_eq!(mixed.structure(), Structure::Tuple(3));
    assert_eq!(mixed.fields().unwrap().iter().map(Numbers::is_leaf).collect::<Vec<_>>(), [true, false, false]);
    assert_eq!(mixed.field(0).and_then(Numbers::leaf), Ok(&4));
    assert!(mixed.field(1).unwrap().is_null() && Numbers::default().field(7).unwrap().is_null());
    assert_eq!([Numbers::from(Some(4)), Numbers::from(None)], [Leaf(4), Null]);
    assert_eq!(mixed.leaf(), mismatch(Structure::Leaf, Structure::Tuple(3)));
    assert_eq!(mixed.field(3), mismatch(Structure::Tuple(4), Structure::Tuple(3)));
    assert_eq!(Numbers::Null.leaf().unwrap_err().to_string(), "expected a single value, but found nothing");
}

#[test]
fn a_message_survives_being_held_as_any_value() {
    let original: Numbers = message!([7, _, [8]]);
    let erased: Box<dyn std::any::Any> = Box::new(original.clone());
    assert_eq!(erased.downcast_ref(), Some(&original));
}

#[test]
fn leaves_come_from_left_to_right_without_nulls() {
    let numbers: Numbers = message!([[1, [2, _]], _, [], 3, [1]]);
    assert_eq!(numbers.leaves().copied().collect::<Vec<_>>(), [1, 2, 3, 1]);
    assert_eq!(Numbers::Null.leaves().count(), 0);
}

#[test]
fn equality_takes_a_predicate_and_needs_one_structure() {
    let same_parity = |left: &Numbers, right: &Numbers| left.eq_by(right, |a, b| a % 2 == b % 2);
    assert!(same_parity(&message!([1, [_, 2]]), &message!([3, [_, 8]])));
    let distinct: [Numbers; 7] = [Null, Leaf(1), Leaf(2), message!([]), message!([1]), message!([_]), message!([1, 1])];
    for (at, left) in distinct.iter().enumerate() {
        for (other, right) in distinct.iter().enumerate() {
            assert_eq!(same_parity(left, right), at == other, "{left:?} and {right:?}");
        }
    }
}

#[test]
fn mapping_may_drop_or_grow_a_leaf() {
    let numbers: Numbers = message!([0, [1, _], 2]);
    let mapped = numbers.map(|number| match number {
        0 => Null,
        1 => Leaf("one"),
        _ => message!(["two", "too"]),
    });
    assert_eq!(mapped, message!([_, ["one", _], ["two", "too"]]));
}

#[test]
fn combining_has_null_as_its_identity() {
    let less = |left: Numbers, right: Numbers| left.combine(&right, |a, b| a - b);
    assert_eq!(
        less(message!([9, _, [5, 1], _]), message!([2, [3, 4], [_, 1], _])),
        Ok(message!([7, [3, 4], [5, 0], _]))
    );
    assert_eq!(less(message!([1, 2]), Null), Ok(message!([1, 2])));
    assert_eq!(less(message!([1, 2]), message!([1])), mismatch(Structure::Tuple(2), Structure::Tuple(1)));
    assert_eq!(less(message!([[1]]), message!([1])), mismatch(Structure::Tuple(1), Structure::Leaf));
    assert_eq!(less(Leaf(1), message!([1])), mismatch(Structure::Leaf, Structure::Tuple(1)));
}

#[test]
fn a_message_is_built_from_an_expression_or_a_type() {
    let value = Expr::tuple([scalar("a"), Expr::tuple([packed("tuple"), scalar("bc")])]);
    assert_eq!(NestedMsg::from_expr(&value, |leaf| Leaf(text(leaf).len())), message!([1, [5, 2]]));
    let is_narrow = |ty: &Type| matches!(ty, Type::Prim(DType::INT32)).then_some(32).into();
    assert_eq!(Numbers::from_type(&value.ty(), is_narrow), message!([32, [[32, [32, _]], 32]]));
}

#[test]
fn mapping_by_type_goes_through_projections() {
    let paths = NestedMsg::from_expr_by_type(&Expr::tuple([packed("t"), scalar("a")]), |leaf| Leaf(text(leaf)));
    let expected: NestedMsg<&str> = message!([["t[0]", ["t[1][0]", "t[1][1]"]], "a"]);
    assert!(paths.eq_by(&expected, |found, wanted| found == wanted), "{paths:?}");
}

#[test]
fn decomposing_follows_the_tuples_that_are_spelt_out() {
    let value = Expr::tuple([Expr::tuple([scalar("a"), scalar("b")]), packed("t")]);
    let parts = |numbers: Numbers| {
        let mut seen = Vec::new();
        numbers.decompose(&value, |leaf, part| seen.push((text(leaf), part.clone()))).map(|()| seen)
    };
    let expected = [("a".into(), Leaf(1)), ("b".into(), Leaf(2)), ("t".into(), message!([3, _]))];
    assert_eq!(parts(message!([[1, 2], [3, _]])).unwrap(), expected);
    assert_eq!(parts(Null).unwrap().len(), 3);
    assert_eq!(parts(message!([1, 2])), mismatch(Structure::Tuple(2), Structure::Leaf));
}

#[test]
fn a_message_turns_back_into_an_expression() {
    let names: NestedMsg<&str> = message!(["a", [_, "b"], []]);
    assert_eq!(text(&names.to_expr(|name| scalar(name.unwrap_or(&"none")))), "(a, (none, b), ())");
}

#[test]
fn only_all_the_projections_in_order_give_their_tuple() {
    let rebuilt = |message: NestedMsg<Expr>| text(&message.to_expr(|leaf| leaf.unwrap().clone()));
    let (tuple, namesake) = (packed("t"), packed("t"));
    assert_eq!(rebuilt(NestedMsg::from_expr_by_type(&tuple, |leaf| Leaf(leaf.clone()))), "t");
    let of = |fields: &[(&Expr, usize)]| rebuilt(fields.iter().map(|(tuple, at)| Leaf(field(tuple, *at))).collect());
    assert_eq!(of(&[(&tuple, 1), (&tuple, 0)]), "(t[1], t[0])");
    assert_eq!(of(&[(&tuple, 0)]), "(t[0])");
    assert_eq!(of(&[(&tuple, 0), (&namesake, 1)]), "(t[0], t[1])");
}

#[test]
fn transforming_leaves_shares_what_is_unchanged() {
    let value = Expr::tuple([Expr::tuple([scalar("a")]), packed("t")]);
    let changed = |from: &Numbers, to: &Numbers| {
        NestedMsg::transform_leaves(&value, [from, to], |_, [from, to]| (from != to).then(|| scalar("new")))
    };
    let fields = |expr: &Expr| if let Expr::Tuple(fields) = expr { fields.clone() } else { unreachable!() };
    let from: Numbers = message!([[1], [2, [3, 4]]]);
    let result = changed(&from, &message!([[1], [2, [3, 5]]])).unwrap();
    assert_eq!(text(&result), "((a), (t[0], (t[1][0], new)))");
    assert!(Arc::ptr_eq(&fields(&fields(&result)[0]), &fields(&fields(&value)[0])));
    assert!(Arc::ptr_eq(&fields(&changed(&from, &from).unwrap()), &fields(&value)));
    assert_eq!(text(&changed(&Null, &message!([_, [9, _]])).unwrap()), "((a), (new, t[1]))");
    let error = |to| changed(&from, &to).map(drop);
    assert_eq!(error(message!([[1]])), mismatch(Structure::Tuple(2), Structure::Tuple(1)));
    assert_eq!(error(message!([[[1]], _])), mismatch(Structure::Leaf, Structure::Tuple(1)));
}
