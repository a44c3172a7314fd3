//! Splits a loop into several. If they cover more than it did, a guard skips the excess.
//!
//! ```text
//! for i in range(10):                         for i_0, i_1 in T.grid(3, 4):
//!     with T.sblock("B"):                         with T.sblock("B"):
//!         vi = T.axis.spatial(10, i)    =>            vi = T.axis.spatial(10, i_0 * 4 + i_1)
//! sch.split(i, [None, 4])                             T.where(i_0 * 4 + i_1 < 10)
//! ```

use super::{Offer, Path, Primitive, Schedule, flag};
use crate::analysis::Refusal;
use crate::arith::{self, Analyzer};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Body, Branch, Clause, Loop, LoopKind, Range, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, each, uses_var};
use crate::ir::{Attr, BinOp, Origin, PrimExpr, PrimKind, Var};
use crate::lower::script::{Datum, Invocation};
use crate::print;

pub const PRIMITIVE: Primitive =
    Primitive { name: "split", doc: "Splits a loop into several, by given factors.", apply, offers };

fn apply(schedule: &mut Schedule, call: &Invocation) -> Result<Datum, Refusal> {
    let [target, factors, _, unguarded, divisible] = call
        .bind(["loop", "factors", "preserve_unit_iters", "disable_predication", "assume_divisible"])
        .map_err(Refusal::misuse)?;
    let path = schedule.loop_path(target)?;
    let old = path.stmt.as_loop().ok_or(Refusal::misuse("`split` needs a loop"))?;
    let refuse = |problem: String| Refusal::illegal(path.stmt.origin, format!("loop `{}` {problem}", old.var.name));
    let mut analyzer = path.analyzer();
    check(old, &mut analyzer).map_err(|problem| refuse(problem.into()))?;
    let extents = extents(old, &read_factors(factors)?, flag(divisible), &mut analyzer).map_err(refuse)?;

    let dtype = old.var.dtype();
    let vars: Vec<Var> =
        (0..extents.len()).map(|index| Var::generated(format!("{}_{index}", old.var.name), dtype)).collect();
    let index =
        vars.iter().zip(&extents).fold(PrimExpr::constant(0, dtype), |index, (var, extent)| index * extent + var);
    let covered = extents.iter().fold(PrimExpr::constant(1, dtype), |product, extent| product * extent);
    let is_exact = analyzer.at_most(&covered, &old.range.extent);
    if (flag(unguarded) || flag(divisible))
        && arith::simplify(&today(&(covered - &old.range.extent))).as_int().is_some_and(|excess| excess != 0)
    {
        return Err(refuse(format!(
            "has {} iterations, which the factors do not divide, so it needs its guard",
            print::prim(&today(&old.range.extent))
        )));
    }

    let mut replacement = Substitution::of([(old.var.clone(), index.clone())]);
    let mut body = replacement.apply(&old.body);
    if let Some(code) = replacement.blocked_by {
        return Err(refuse(format!(
            "is used by `{}`, which the analyzer cannot follow",
            code.text.lines().next().unwrap_or("")
        )));
    }
    vars.iter().zip(&extents).for_each(|(var, extent)| analyzer.bind(var, &Range::up_to(extent.clone())));
    body = body.rewritten(&mut Bindings { analyzer, new_vars: &vars });
    if !is_exact && !flag(unguarded) && !flag(divisible) {
        body = guarded(&body, &PrimExpr::raw(BinOp::Lt, index, old.range.extent.clone()));
    }
    for (var, extent) in vars.iter().zip(extents).rev() {
        body = vec![Loop::serial(var.clone(), extent, body).at(path.stmt.origin)];
    }
    schedule.replace(&path, body.remove(0));
    Ok(Datum::List(vars.iter().map(|var| schedule.loop_handle(path.position, var)).collect()))
}

fn check(old: &Loop, analyzer: &mut Analyzer) -> Result<(), &'static str> {
    fn leaves(stmt: &Stmt) -> bool {
        match stmt.kind {
            StmtKind::For(_) | StmtKind::While { .. } => false,
            _ => matches!(stmt.kind, StmtKind::Break) || stmt.children().any(leaves),
        }
    }

    let varies = |part: &PrimExpr| match part.kind() {
        Some(PrimKind::Load(buffer, _)) => old.body.iter().any(|stmt| {
            stmt.any(&mut |inner| matches!(&inner.kind, StmtKind::Store { buffer: target, .. } if target == buffer))
        }),
        _ => false,
    };
    match old.kind {
        LoopKind::Thread(_) => Err("is bound to threads"),
        _ if !old.annotations.is_empty() => Err("has annotations"),
        _ if analyzer.equal(&old.range.min, &PrimExpr::literal(0)) != Some(true) => Err("does not start at zero"),
        _ if old.step.is_some() => Err("has a step"),
        _ if old.body.iter().any(leaves) => Err("holds a `break`, which would leave only the innermost new loop"),
        _ if any_prim(&old.range.extent, varies) => Err("reads its extent from a buffer that it writes"),
        _ => Ok(()),
    }
}

fn read_factors(factors: Option<&Datum>) -> Result<Vec<Option<i64>>, Refusal> {
    let read = |factor: &Datum| match factor {
        Datum::Attr(Attr::None) => Some(None),
        Datum::Attr(factor) => factor.as_int().map(Some),
        _ => None,
    };
    let factors = if let Some(Datum::List(factors)) = factors {
        factors.iter().map(read).collect::<Option<Vec<_>>>()
    } else {
        None
    };
    factors
        .filter(|factors| !factors.is_empty())
        .ok_or(Refusal::misuse("`split` needs `factors`: a list of integers, with at most one `None`"))
}

/// An expression with each Python constant at its present value.
fn today(expr: &PrimExpr) -> PrimExpr {
    struct Values;

    impl Walker for Values {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            if let Some(PrimKind::Host(_, Some(value))) = expr.kind() {
                Some(PrimExpr::literal(*value))
            } else {
                expr.descend(self)
            }
        }
    }

    arith::simplify(&expr.rewritten(&mut Values))
}

/// The extents of the new loops.
fn extents(
    old: &Loop,
    factors: &[Option<i64>],
    is_divisible: bool,
    analyzer: &mut Analyzer,
) -> Result<Vec<PrimExpr>, String> {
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
        0 if let (Some(now), [Some(first), rest @ ..]) = (today(extent).as_int(), factors)
            && now > 0
            && now <= product =>
        {
            return match (now - 1) / (product / first) + 1 == *first {
                true => extents(old, &[&[None], rest].concat(), is_divisible, analyzer),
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
        1 if is_divisible => extent.clone().floor_div(product),
        1 => extent.clone().ceil_div(product),
        _ => return Err("can have only one factor of `None`".into()),
    };
    let missing = shortest(analyzer, &missing);
    Ok(factors.iter().map(|factor| factor.map_or(missing.clone(), number)).collect())
}

/// The simplified expression, unless that is the longer one.
fn shortest(analyzer: &mut Analyzer, expr: &PrimExpr) -> PrimExpr {
    let size = |expr: &PrimExpr| {
        let mut operations = 0;
        any_prim(expr, |part| {
            operations += usize::from(part.as_binary().is_some());
            false
        });
        operations
    };
    Some(analyzer.simplify(expr)).filter(|simplified| size(simplified) <= size(expr)).unwrap_or_else(|| expr.clone())
}

/// Tidies the axis bindings that mention the new loops.
struct Bindings<'a> {
    analyzer: Analyzer,
    new_vars: &'a [Var],
}

impl Walker for Bindings<'_> {
    fn prim(&mut self, _: &PrimExpr) -> Option<PrimExpr> {
        None
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::For(inner) => {
                let outer = self.analyzer.clone();
                self.analyzer.bind(&inner.var, &inner.range);
                let changed = stmt.descend(self);
                self.analyzer = outer;
                changed
            }
            StmtKind::Block(block) if !block.axes.is_empty() => {
                let axes = each(&block.axes, |axis| {
                    let is_new = uses_var(&axis.value, |var| self.new_vars.contains(var));
                    is_new.then(|| crate::ir::tir::Axis {
                        value: shortest(&mut self.analyzer, &axis.value),
                        ..axis.clone()
                    })
                })?;
                Some(Block { axes, ..(**block).clone() }.at(stmt.origin))
            }
            _ => stmt.descend(self),
        }
    }
}

/// Whether it may be evaluated in an iteration that the old loop did not have.
fn is_harmless(node: &impl Node) -> bool {
    !any_prim(node, |part| match part.kind() {
        Some(PrimKind::Binary(op, _, divisor)) => op.divides() && divisor.as_int().is_none(),
        Some(PrimKind::Not(_) | PrimKind::Cast(_) | PrimKind::Host(..)) | None => false,
        Some(_) => true,
    })
}

/// Makes a body do nothing unless `guard` holds: through its blocks' predicates if all that it does is in blocks,
/// and otherwise with an `if`.
fn guarded(body: &[Stmt], guard: &PrimExpr) -> Body {
    let inside = |stmt: &Stmt| {
        let kind = match &stmt.kind {
            StmtKind::Block(block) => {
                let predicate = match &block.predicate {
                    Some(old) => Clause { value: old.value.clone().and(guard), origin: old.origin },
                    None => Clause::unwritten(guard.clone()),
                };
                StmtKind::Block(Box::new(Block { predicate: Some(predicate), ..(**block).clone() }))
            }
            StmtKind::For(inner) if is_harmless(&inner.range) => {
                StmtKind::For(Box::new(Loop { body: guarded(&inner.body, guard), ..(**inner).clone() }))
            }
            StmtKind::If(branch) if is_harmless(&branch.condition) => {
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
            StmtKind::Bind { value, .. } if is_harmless(value) => return Some(stmt.clone()),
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

/// Inner extents that divide the loop's, or else the usual ones.
fn offers(path: &Path) -> Vec<Offer> {
    let Some(old) = path.stmt.as_loop() else { return Vec::new() };
    let now = today(&old.range.extent).as_int();
    let fits = |factor: &i64| now.is_none_or(|now| *factor < now);
    let divides = |factor: &i64| now.is_some_and(|now| now % factor == 0);
    let mut factors: Vec<i64> =
        [4, 8, 16, 32, 2, 3, 5, 7].into_iter().filter(|factor| fits(factor) && divides(factor)).take(4).collect();
    if factors.is_empty() {
        factors = [4, 8, 32].into_iter().filter(fits).collect();
    }
    factors.sort_unstable();
    let offer = |factor: i64, assumes: bool| {
        let assumption = if assumes {
            format!(", assuming {} stays a multiple of {factor}", print::prim(&old.range.extent))
        } else {
            String::new()
        };
        let factors = Datum::List(vec![Datum::NONE, Datum::Attr(Attr::Int(factor))]);
        let keywords = vec![("assume_divisible".into(), Datum::Attr(Attr::Bool(assumes)))];
        Offer {
            summary: format!("split {} by {factor}{assumption}", old.var.name),
            call: Invocation { name: PRIMITIVE.name.into(), positional: vec![Datum::Handle(0), factors], keywords },
            loops: vec![path.stmt.clone()],
            explains_refusal: false,
        }
    };
    let is_symbolic = old.range.extent.as_int().is_none();
    factors
        .into_iter()
        .flat_map(|factor| [Some(offer(factor, false)), (is_symbolic && divides(&factor)).then(|| offer(factor, true))])
        .flatten()
        .collect()
}
