//! Finds an iteration in which something goes wrong, however the kernel is called.
//!
//! A kernel may rely on its callers, for example for one size to be at least another. So where sizes or scalar
//! parameters take part, a fault counts only if no choice of them avoids it.

use rustc_hash::FxHashSet;

use crate::arith::{self, Analyzer, Solution};
use crate::ir::substitute::Substitution;
use crate::ir::tir::{LoopKind, Range};
use crate::ir::walk::{any_prim, used_vars};
use crate::ir::{BinOp, PrimExpr, PrimKind, Var};
use crate::kernel::accesses::iterates;
use crate::kernel::footprint::{Sweep, encloses};
use crate::print;

/// A size that is a multiple of every usual tile.
const DIVISIBLE: i64 = 720_720 * 256;

/// What stands around a statement.
#[derive(Clone)]
pub enum Frame {
    Loop(Var, Range, LoopKind),
    Value(Var, PrimExpr),
    Given(PrimExpr),
    /// It is not known when, or whether, the statement runs.
    Unknown,
}

/// Values of loop variables and sizes, outermost first.
#[derive(Clone, Debug, Default)]
pub struct Witness(pub Vec<(Var, i64)>);

impl Witness {
    pub fn introduction(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("when {}, ", self.listed()) }
    }

    pub fn listed(&self) -> String {
        self.0.iter().map(|(var, value)| format!("{} = {value}", var.name)).collect::<Vec<_>>().join(", ")
    }

    pub fn substitution(&self) -> Substitution {
        Substitution::of(self.0.iter().map(|(var, value)| (var.clone(), PrimExpr::Int(*value, var.dtype()))))
    }

    /// The value of an expression, without wrapping at the width of its type.
    pub fn value(&self, expr: &PrimExpr) -> Option<i64> {
        match (expr, expr.kind()) {
            (PrimExpr::Var(var), _) => self.0.iter().find(|(known, _)| known == var).map(|(_, value)| *value),
            (_, Some(PrimKind::Binary(op, left, right))) => op.on_ints(self.value(left)?, self.value(right)?),
            (_, Some(PrimKind::Cast(inner))) => self.value(inner),
            _ => arith::simplify(&self.substitution().apply(expr)).as_int(),
        }
    }

    /// Values between brackets or parentheses, such as `[3, 0]`.
    pub fn spelt(&self, values: &[PrimExpr]) -> String {
        let each =
            values.iter().map(|value| self.value(value).map_or_else(|| print::prim(value), |value| value.to_string()));
        each.collect::<Vec<_>>().join(", ")
    }
}

/// The frames in terms of loop variables and parameters alone.
pub struct Facts<'a> {
    pub sweep: Sweep,
    pub values: Substitution,
    parameters: &'a FxHashSet<Var>,
    /// The conditions, as those of which at least one set holds.
    cases: Vec<Vec<PrimExpr>>,
}

/// The ways in which a condition can hold, each a conjunction that the solver may be able to read.
fn alternatives(condition: &PrimExpr, holds: bool) -> Vec<Vec<PrimExpr>> {
    const MOST: usize = 16;
    let compare = |op, left: &PrimExpr, right: &PrimExpr| vec![PrimExpr::binary(op, left, right)];
    match condition.kind() {
        Some(PrimKind::Not(inner)) => alternatives(inner, !holds),
        Some(PrimKind::Intrinsic(name, inner)) if name == "likely" && inner.len() == 1 => {
            alternatives(&inner[0], holds)
        }
        Some(PrimKind::Binary(op @ (BinOp::And | BinOp::Or), left, right)) => {
            let (left, right) = (alternatives(left, holds), alternatives(right, holds));
            let all = if (*op == BinOp::And) == holds { both(&left, &right) } else { [left, right].concat() };
            all.into_iter().take(MOST).collect()
        }
        Some(PrimKind::Binary(op, left, right)) if op.is_comparison() && left.dtype().is_integer() => {
            match if holds {
                *op
            } else {
                op.negated().unwrap_or(match op {
                    BinOp::Gt => BinOp::Le,
                    _ => BinOp::Lt,
                })
            } {
                BinOp::Ne => vec![compare(BinOp::Lt, left, right), compare(BinOp::Gt, left, right)],
                op => vec![compare(op, left, right)],
            }
        }
        _ => vec![vec![if holds { condition.clone() } else { !condition.clone() }]],
    }
}

fn both(left: &[Vec<PrimExpr>], right: &[Vec<PrimExpr>]) -> Vec<Vec<PrimExpr>> {
    left.iter().flat_map(|one| right.iter().map(move |other| [&one[..], other].concat())).collect()
}

impl<'a> Facts<'a> {
    /// Nothing if it is not known when the statement runs.
    pub fn of(frames: &[Frame], parameters: &'a FxHashSet<Var>) -> Option<Facts<'a>> {
        const MOST_CASES: usize = 32;
        const DEEPEST: usize = 48;
        frames.iter().filter(|frame| matches!(frame, Frame::Loop(..))).nth(DEEPEST).is_none().then_some(())?;
        let mut facts =
            Facts { sweep: Sweep::default(), values: Substitution::default(), parameters, cases: vec![Vec::new()] };
        let mut threads: Vec<(&LoopKind, &Var)> = Vec::new();
        for frame in frames {
            let condition = match frame {
                Frame::Loop(var, range, kind) => {
                    facts.sweep.loops.push((var.clone(), facts.values.apply(range)));
                    // Two loops that are bound to one tag are one thread's position.
                    let twin = threads
                        .iter()
                        .find(|(known, _)| *known == kind)
                        .map(|(_, twin)| PrimExpr::binary(BinOp::Eq, var, *twin));
                    threads.extend(
                        matches!(kind, LoopKind::Thread(tag) if !tag.starts_with("vthread")).then_some((kind, var)),
                    );
                    let Some(twin) = twin else { continue };
                    twin
                }
                Frame::Value(var, value) => {
                    let value = facts.values.apply(value);
                    facts.values.set(var, value);
                    continue;
                }
                Frame::Given(condition) => facts.values.apply(condition),
                Frame::Unknown => return None,
            };
            facts.cases = both(&facts.cases, &alternatives(&condition, true));
            facts.cases.truncate(MOST_CASES);
            facts.sweep.conditions.push(condition);
        }
        Some(facts)
    }

    pub fn ranges(&self) -> Vec<PrimExpr> {
        self.sweep.loops.iter().flat_map(|(var, range)| iterates(var, range)).collect()
    }

    /// An iteration in which all these hold, with some sizes fixed. `Err` says whether there certainly is none.
    pub fn find(&self, wanted: &[PrimExpr], fixed: &Witness) -> Result<Witness, bool> {
        let (mut sizes, mut is_impossible) = (fixed.substitution(), true);
        for case in &self.cases {
            let conditions = sizes.apply(&[&self.ranges()[..], case, wanted].concat());
            match arith::solve(&conditions) {
                Solution::Witness(values) if !conditions.iter().any(PrimExpr::has_unknown_part) => {
                    let loops = self.sweep.loops.iter().map(|(var, _)| var.clone());
                    let all: indexmap::IndexSet<Var> = self.free(&conditions).into_iter().chain(loops).collect();
                    let chosen = all.into_iter().map(|var| (values.get(&var).copied().unwrap_or(0), var));
                    return Ok(Witness(
                        fixed.0.iter().cloned().chain(chosen.map(|(value, var)| (var, value))).collect(),
                    ));
                }
                Solution::Impossible => {}
                _ => is_impossible = false,
            }
        }
        Err(is_impossible)
    }

    /// The variables in the frames and in `more` that no loop binds.
    pub fn free(&self, more: &[PrimExpr]) -> Vec<Var> {
        used_vars(&more.to_vec()).into_iter().filter(|var| !self.sweep.varies(var)).collect()
    }

    /// The parameters that take part, if everything else is bound.
    pub fn parameters(&self, more: &[PrimExpr]) -> Option<Vec<Var>> {
        let free = self.free(&[&self.ranges()[..], &self.sweep.conditions, more].concat());
        free.iter().all(|var| self.parameters.contains(var)).then_some(free)
    }

    /// Choices of the parameters that a caller might have in mind: alike, and each far from the others.
    pub fn samples(parameters: &[Var]) -> Vec<Witness> {
        let with = |odd: Option<&Var>, own: i64, rest: i64| {
            Witness(parameters.iter().map(|var| (var.clone(), if Some(var) == odd { own } else { rest })).collect())
        };
        let apart = parameters
            .iter()
            .flat_map(|var| [with(Some(var), DIVISIBLE, 16), with(Some(var), 2, 4096), with(Some(var), 0, 16)]);
        [with(None, 0, 16)]
            .into_iter()
            .chain((!parameters.is_empty()).then(|| with(None, 0, DIVISIBLE)))
            .chain(apart)
            .collect()
    }

    /// An iteration in which all these hold, if there is one for every sample that reaches the statement.
    pub fn always(&self, wanted: &[PrimExpr]) -> Option<Witness> {
        let (found, parameters) = (self.find(wanted, &Witness::default()).ok()?, self.parameters(wanted)?);
        let holds = |sample: &Witness| {
            self.find(wanted, sample).is_ok() || self.find(&[], sample).is_err_and(|is_impossible| is_impossible)
        };
        (parameters.is_empty() || Facts::samples(&parameters).iter().all(holds)).then_some(found)
    }

    /// An iteration in which `value` is above `limit`.
    pub fn exceeds(&self, value: &PrimExpr, limit: &PrimExpr) -> Option<Witness> {
        let wanted = [PrimExpr::binary(BinOp::Gt, value, limit)];
        let (found, parameters) = (self.find(&wanted, &Witness::default()).ok()?, self.parameters(&wanted)?);
        if parameters.is_empty() || self.rounds_up(&parameters, limit) {
            return Some(found);
        }
        let [Some(excess)] = &self.sweep.span(&Analyzer::default(), &[Range::point(value.clone() - limit)])[..] else {
            return None;
        };
        // A loop of one iteration avoids many a real fault.
        let least =
            |extent: &PrimExpr| if extent.as_int().is_some() || limit.is_zero() && !value.is_zero() { 1 } else { 2 };
        let run = self
            .sweep
            .loops
            .iter()
            .map(|(_, range)| &range.extent)
            .filter(|extent| !any_prim(*extent, |part| part.as_var().is_some_and(|var| self.sweep.varies(var))));
        let safe = run.map(|extent| PrimExpr::binary(BinOp::Ge, extent, least(extent))).chain([PrimExpr::binary(
            BinOp::Le,
            excess.end(),
            1,
        )]);
        matches!(arith::solve(&safe.collect::<Vec<_>>()), Solution::Impossible).then(|| self.always(&wanted))?
    }

    /// Whether the one size here is the limit's, and a loop rounds it up. Its author does not count on a multiple.
    fn rounds_up(&self, parameters: &[Var], limit: &PrimExpr) -> bool {
        let is_ceiling = |extent: &PrimExpr, size: &Var| match extent.as_binary() {
            Some((BinOp::FloorDiv, dividend, divisor)) => divisor.as_int().is_some_and(|divisor| {
                divisor > 1 && arith::equal(dividend, &(PrimExpr::from(size) + (divisor - 1))) == Some(true)
            }),
            _ => false,
        };
        matches!(parameters, [size] if arith::equal(limit, &(PrimExpr::from(size) - 1)) == Some(true)
            && self.sweep.loops.iter().any(|(_, range)| is_ceiling(&range.extent, size)))
    }

    /// An iteration in which a value is not in a range.
    pub fn leaves(&self, value: &PrimExpr, range: &Range) -> Option<Witness> {
        if encloses(&mut self.sweep.analyzer(&Analyzer::default()), range, &Range::point(value.clone())) {
            return None;
        }
        self.exceeds(value, &(range.end() - 1)).or_else(|| self.exceeds(&range.min, value))
    }
}

/// Only the variables that these expressions mention.
pub fn about(witness: &Witness, shown: &[PrimExpr]) -> Witness {
    let used = used_vars(&shown.to_vec());
    Witness(witness.0.iter().filter(|(var, _)| used.contains(var)).cloned().collect())
}
