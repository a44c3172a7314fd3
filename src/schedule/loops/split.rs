//! Splits a loop into several. If they cover more than it did, a guard skips the excess.
//!
//! ```text
//! for i in range(10):                         for i_0, i_1 in T.grid(3, 4):
//!     with T.sblock("B"):                         with T.sblock("B"):
//!         vi = T.axis.spatial(10, i)    =>            vi = T.axis.spatial(10, i_0 * 4 + i_1)
//! sch.split(i, [None, 4])                             T.where(i_0 * 4 + i_1 < 10)
//! ```

use super::bindings;
use crate::arith::{self, Analyzer, present_value};
use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Body, Branch, Clause, Loop, Range, Stmt, StmtKind};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{BinOp, Origin, PrimExpr, Var};
use crate::kernel::{context, effects};
use crate::print;
use crate::schedule::args::Args;
use crate::schedule::build::substituted;
use crate::schedule::legality::Obligation::{HasFixedRange, HasNoBreak};
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::tvm_rules::replaceable;
use crate::schedule::{Outcome, Primitive, Schedule};

pub const PRIMITIVE: Primitive = Primitive {
    name: "split",
    doc: "Splits a loop into several, by given factors.",
    params: &["loop", "factors", "preserve_unit_iters", "disable_predication"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let path = schedule.loop_at(args, "loop")?;
    let is_unguarded = args.flag("disable_predication", false)?;
    let (old, mut analyzer) = (replaceable(&path)?, path.analyzer());
    schedule.require(&[HasNoBreak(&path), HasFixedRange(&path, &old.body)])?;
    let extents = extents(old, &args.factors()?, &mut analyzer).map_err(|problem| path.refuse(problem))?;

    let dtype = old.var.dtype();
    let vars: Vec<Var> =
        (0..extents.len()).map(|index| Var::generated(format!("{}_{index}", old.var.name), dtype)).collect();
    let index =
        vars.iter().zip(&extents).fold(PrimExpr::constant(0, dtype), |index, (var, extent)| index * extent + var);
    let covered = extents.iter().fold(PrimExpr::constant(1, dtype), |product, extent| product * extent);
    let is_exact = analyzer.at_most(&covered, &old.range.extent);
    if is_unguarded && present_value(&(covered - &old.range.extent)).is_some_and(|excess| excess != 0) {
        let count = print::prim(&arith::simplify(&old.range.extent.at_present_values()));
        return Err(
            path.refuse(format!("has {count} iterations, which the factors do not divide, so it needs its guard"))
        );
    }

    let mut body = substituted(&path, &old.body, &mut Substitution::of([(old.var.clone(), index.clone())]))?;
    if !is_exact && !is_unguarded {
        body = guarded(&body, &PrimExpr::raw(BinOp::Lt, index, old.range.extent.clone()));
    }
    for (var, extent) in vars.iter().zip(extents).rev() {
        body = vec![Loop::serial(var.clone(), extent, body).at(path.stmt.origin)];
    }
    let nest = bindings::tidied(&path, &body[0], &vars, args.flag("preserve_unit_iters", true)?);
    schedule.commit(&path, path.replaced(nest))?;
    Ok(Datum::List(vars.iter().map(|var| schedule.loop_handle(&path, var)).collect()))
}

/// The extents of the new loops.
fn extents(old: &Loop, factors: &[Option<i64>], analyzer: &mut Analyzer) -> Result<Vec<PrimExpr>, String> {
    let (extent, dtype) = (&old.range.extent, old.var.dtype());
    if let Some(factor) = factors.iter().flatten().find(|factor| **factor <= 0) {
        return Err(format!("cannot be split by {factor}: a factor must be positive"));
    }
    let product = factors
        .iter()
        .flatten()
        .try_fold(1i64, |product, factor| product.checked_mul(*factor))
        .filter(|product| dtype.wrap(*product) == *product);
    let product = product.ok_or(format!("counts in {dtype}, which cannot hold the product of these factors"))?;
    let number = |value: i64| PrimExpr::constant(value, dtype);
    let missing = match factors.iter().filter(|factor| factor.is_none()).count() {
        0 if analyzer.at_most(extent, &number(product)) => {
            return Ok(factors.iter().flatten().map(|factor| number(*factor)).collect());
        }
        // The factors fit a Python constant's present value. The first is made to follow the constant.
        0 if let (Some(now), [Some(first), rest @ ..]) = (present_value(extent), factors)
            && now > 0
            && now <= product =>
        {
            return match (now - 1) / (product / first) + 1 == *first {
                true => extents(old, &[&[None], rest].concat(), analyzer),
                false => Err(format!(
                    "runs to `{}`, which these factors cover only at its present value; write `None` for one",
                    print::prim(extent)
                )),
            };
        }
        0 => {
            return Err(format!(
                "has {} iterations, but the factors cover only {product}; write `None` for one",
                print::prim(extent)
            ));
        }
        1 => extent.clone().ceil_div(product),
        _ => return Err("can have only one factor of `None`".into()),
    };
    let missing = analyzer.shorten(&missing);
    Ok(factors.iter().map(|factor| factor.map_or(missing.clone(), number)).collect())
}

/// Whether a block's predicate may be evaluated in an iteration that the old loop did not have. Some targets evaluate
/// both sides of an `and`, so the guard does not protect it.
fn has_harmless_predicate(block: &Block, guard: &PrimExpr) -> bool {
    let index = guard.as_binary().map(|(_, index, _)| index);
    let is_new_loop = |var: &Var| index.is_some_and(|index| uses_var(index, |own| own == var));
    let may_newly_fault = |part: &PrimExpr| match part.as_binary() {
        // A division by a size is made in the old iterations too.
        Some((_, _, divisor)) if !uses_var(divisor, is_new_loop) => false,
        _ => effects::may_fault(part),
    };
    !any_prim(&context::predicate(block), may_newly_fault)
}

/// Makes a body do nothing unless `guard` holds: through its blocks' predicates if all that it does is in blocks,
/// and otherwise with an `if`.
fn guarded(body: &[Stmt], guard: &PrimExpr) -> Body {
    let inside = |stmt: &Stmt| {
        let kind = match &stmt.kind {
            StmtKind::Block(block) if has_harmless_predicate(block, guard) => {
                let predicate = match &block.predicate {
                    Some(old) => Clause { value: old.value.clone().and(guard), origin: old.origin },
                    None => Clause::unwritten(guard.clone()),
                };
                StmtKind::Block(Box::new(Block { predicate: Some(predicate), ..(**block).clone() }))
            }
            StmtKind::For(inner) if effects::is_speculatable(&inner.range) => {
                StmtKind::For(Box::new(Loop { body: guarded(&inner.body, guard), ..(**inner).clone() }))
            }
            StmtKind::If(branch) if effects::is_speculatable(&branch.condition) => {
                let otherwise = branch
                    .otherwise
                    .as_ref()
                    .map(|other| Clause { value: guarded(&other.value, guard), origin: other.origin });
                StmtKind::If(Box::new(Branch {
                    condition: branch.condition.clone(),
                    then: guarded(&branch.then, guard),
                    otherwise,
                }))
            }
            StmtKind::Bind { value, .. } if effects::is_speculatable(value) => return Some(stmt.clone()),
            _ => return None,
        };
        stmt.any(&mut |inner| inner.as_block().is_some()).then(|| Stmt::new(kind, stmt.origin))
    };
    body.iter().map(inside).collect::<Option<Body>>().unwrap_or_else(|| {
        vec![Stmt::new(
            StmtKind::If(Box::new(Branch { condition: guard.clone(), then: body.to_vec(), otherwise: None })),
            Origin::none(),
        )]
    })
}

/// Up to `count` inner extents that divide a loop's, or else the usual ones.
pub fn presets(range: &Range, count: usize) -> Vec<i64> {
    let now = present_value(&range.extent);
    let fits = |factor: &i64| now.is_none_or(|now| *factor < now);
    let divides = |factor: &i64| now.is_some_and(|now| now % factor == 0);
    let divisors: Vec<i64> = [8, 32, 4, 16, 2, 3, 5, 7].into_iter().filter(fits).filter(divides).take(count).collect();
    let mut factors =
        if divisors.is_empty() { [8, 32, 4].into_iter().filter(fits).take(count).collect() } else { divisors };
    factors.sort_unstable();
    factors
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let Some(old) = cursor.as_loop() else { return Vec::new() };
    let name = &old.var.name;
    let mut offers = Vec::new();
    for factor in presets(&old.range, 4) {
        let arguments = [place(&cursor.path), value(Datum::List(vec![Datum::NONE, factor.into()]))];
        offers.push(Offer::new(format!("split {name} by {factor}"), arguments));
    }
    if !offers.is_empty() {
        offers.push(Offer::new(format!("split {name} by…"), [place(&cursor.path), asked("[None, <factor>]")]));
    }
    Offer::alike(offers)
}
