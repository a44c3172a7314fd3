//! Edits of a definition that reads Python constants. They keep the constants' names, and assert what they rely on.
//!
//! ```text
//! M = 128                            M = 128
//!                                    assert M % 8 == 0
//! for i in range(M):           =>    for i_0, i_1 in T.grid(M // 8, 8):
//! sch.split(i, [None, 8])
//! ```
//!
//! No pass or primitive says what it relies on. The transformation runs on symbolic constants under several sets of
//! assumptions, each of which gives an edit that is right wherever they hold. The weakest set is taken whose edit, at
//! the present values, is still the wanted program.

mod asserts;
mod probes;

use std::cell::Cell;

use rustc_hash::FxHashSet;
use smol_str::SmolStr;

use self::asserts::Asserts;
use super::{Change, Declined, Verified, layout, write};
use crate::diagnostic::Rule;
use crate::frontend::{Assumption, Assumptions, Constant, Symbolic, Value};
use crate::ir::equal::{self, Doubt, Verdict};
use crate::ir::walk::{Node, Walker, any_prim, uses_var};
use crate::ir::{Module, PrimExpr, PrimKind};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::validate::Code;
use crate::workspace::{Analysis, Lowered};

/// How often a transformation is run to weaken its assumptions. Those that are left then stay as they are.
const MOST_TRIALS: usize = 100;

/// Whether a transformation is also tried by running the program.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Run,
    Skip,
}

pub type Run<'a> = &'a dyn Fn(&Lowered, Gate) -> Result<Module, Declined>;

/// Which program is wanted, where symbolic sizes give another than their present values do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// The one that TVM gives, since later steps and the exported schedule build on it.
    AsTvm,
    /// The one for any sizes, unless that is the old program. Two kernels whose sizes happen to be equal stay two.
    General,
}

/// What the `assert`s before a definition allow an edit to assume.
pub fn assumptions(analysis: &Analysis, site: usize, symbolic: Symbolic) -> Assumptions {
    Assumptions { symbolic, of: Asserts::before(analysis, site).multiples(), ..Assumptions::default() }
}

/// The outcome of the transformation under some assumptions.
struct Trial {
    assumptions: Assumptions,
    old: Lowered,
    new: Module,
    verified: Verified,
}

struct Search<'a> {
    analysis: &'a Analysis,
    site: usize,
    run: Run<'a>,
    asserts: Asserts<'a>,
    constants: Vec<Constant>,
    /// What needs no new `assert`.
    given: Assumptions,
    trials: Cell<usize>,
}

/// The edits for a transformation that gives `present` at the constants' present values.
pub fn edits(
    analysis: &Analysis,
    site: usize,
    goal: Goal,
    run: Run,
    present: Module,
) -> Result<Vec<TextEdit>, Declined> {
    let mut varying = FxHashSet::default();
    loop {
        let search = Search::new(analysis, site, run, varying.clone());
        let (edits, conditions) = search.edits(goal, &present)?;
        let Some(broken) = search.broken_condition(&conditions) else { return Ok(edits) };
        // Another call of the factory sees another value, so the edit must do without it.
        let named = search.constants.iter().filter(|constant| broken.contains(constant.text.as_str()));
        let known = varying.len();
        varying.extend(named.map(|constant| constant.text.clone()));
        if varying.len() == known {
            let message = format!("it relies on `{broken}`, which does not hold each time that the definition is made");
            return Err(Declined::new(Code::LosesText, message, None));
        }
    }
}

impl<'a> Search<'a> {
    fn new(analysis: &'a Analysis, site: usize, run: Run<'a>, varying: FxHashSet<SmolStr>) -> Search<'a> {
        let asserts = Asserts::before(analysis, site);
        let mut given = Assumptions { of: asserts.multiples(), varying, ..Assumptions::default() };
        let mut constants: Vec<Constant> = Vec::new();
        for member in analysis.symbolic(site, &given).members {
            for constant in &member.unit.constants {
                if !constants.iter().any(|known| known.text == constant.text) {
                    constants.push(constant.clone());
                }
            }
        }
        for constant in constants.iter().filter(|constant| asserts.states_value(constant)) {
            let is_integer = matches!(constant.value, Value::Int(_));
            given
                .of
                .insert(constant.text.clone(), if is_integer { Assumption::PresentValue } else { Assumption::Inlined });
        }
        Search { analysis, site, run, asserts, constants, given, trials: Cell::new(0) }
    }

    /// The edits, and the conditions that they assert.
    fn edits(&self, goal: Goal, present: &Module) -> Result<(Vec<TextEdit>, Vec<String>), Declined> {
        let trial = match self.matching(self.given.clone(), present) {
            Some(trial) => trial,
            None => self.weakest(self.strongest(goal, present)?),
        };
        let (edits, mut conditions) = probes::with_dtype_names(self, &trial)?;
        if edits.is_empty() {
            return Ok(Default::default());
        }
        let assumed = |constant: &Constant| self.asserts.condition(constant, trial.assumptions.about(constant));
        conditions.extend(self.open_constants(&trial).into_iter().filter_map(assumed));
        conditions.extend(probes::positive_extents(self, &trial));
        let mut edits: Vec<TextEdit> = self.asserts.insertion(&conditions).into_iter().chain(edits).collect();
        edits.sort_by_key(|edit| edit.range.start());
        Ok((layout::joined(edits), conditions))
    }

    /// One of some new conditions that would fail in another call of the function around the definition.
    fn broken_condition(&self, conditions: &[String]) -> Option<String> {
        let is_in_function = self.analysis.outline.sites[self.site].path.len() > 1;
        let insertion = self.asserts.insertion(conditions).filter(|_| is_in_function)?;
        let inserted = TextRange::at(insertion.range.start(), TextSize::of(&insertion.text));
        let after = self.analysis.followed_by(self.analysis.document.edited(&[insertion]).ok()?);
        let mut reports = after.outline.diagnostics.iter();
        let broken =
            reports.find(|found| found.rule == Rule::BrokenAssumption && inserted.contains_range(found.range))?;
        Some(after.document.slice(broken.range).into())
    }

    fn attempt(&self, assumptions: Assumptions, gate: Gate) -> Result<Trial, Declined> {
        let Search { analysis, site, .. } = *self;
        let old = analysis.symbolic(site, &assumptions);
        let new = (self.run)(&old, gate)?;
        let verified =
            write(&Change { analysis, site, old: &old, new: &new, assumptions: &assumptions, dtype_names: &[] })?;
        Ok(Trial { assumptions, old, new, verified })
    }

    /// What a trial's edited text gives at the present values.
    fn present(&self, trial: &Trial) -> Module {
        trial.verified.after.as_ref().unwrap_or(self.analysis).definitions[self.site].module()
    }

    fn gives(&self, trial: &Trial, wanted: &Module) -> bool {
        let options = equal::Options { written_types_only: true, is_computed: true, ..equal::Options::default() };
        let are_alike = |left: &Module, right: &Module| {
            matches!(equal::decide(left, right, options), Verdict::Equal | Verdict::Undecided(_, Doubt::Spelling))
        };
        let folded = |module: &Module| module.with_functions(module.functions.rewritten(&mut Fold));
        let present = self.present(trial);
        // A guard that always holds is only another spelling, but it would stand in the way of later steps.
        comparisons(wanted) == comparisons(&present)
            && (are_alike(wanted, &present) || are_alike(&folded(wanted), &folded(&present)))
    }

    /// The trial under some assumptions, if it gives a program that has passed the gate.
    fn matching(&self, assumptions: Assumptions, wanted: &Module) -> Option<Trial> {
        if self.trials.replace(self.trials.get() + 1) >= MOST_TRIALS {
            return None;
        }
        self.attempt(assumptions, Gate::Skip).ok().filter(|trial| self.gives(trial, wanted))
    }

    /// The trial that decides which program is wanted.
    fn strongest(&self, goal: Goal, present: &Module) -> Result<Trial, Declined> {
        let inlining = |is_chosen: &dyn Fn(&Constant) -> bool| {
            let mut assumptions = self.given.clone();
            // The value of a dtype that varies cannot be asserted, but the probes may show that it does not matter.
            let may_be_inlined = |constant: &&Constant| {
                let is_assertable = self.asserts.condition(constant, Assumption::Inlined).is_some();
                is_assertable || constant.dtype().is_some() || constant.is_helper() && !constant.varies
            };
            for constant in self.constants.iter().filter(may_be_inlined).filter(|constant| is_chosen(constant)) {
                assumptions.of.insert(constant.text.clone(), Assumption::Inlined);
            }
            assumptions
        };
        let gated = |assumptions: Assumptions| match self.attempt(assumptions.clone(), Gate::Skip)? {
            trial if self.gives(&trial, present) => Ok(trial),
            _ => self.attempt(assumptions, Gate::Run),
        };
        if goal == Goal::General
            && let Ok(trial) = gated(inlining(&|constant| !matches!(constant.value, Value::Int(_))))
            && !trial.verified.edits.is_empty()
        {
            return Ok(trial);
        }
        gated(inlining(&|_| true))
    }

    /// The constants of which a trial assumes more than is given.
    fn open_constants(&self, trial: &Trial) -> Vec<&Constant> {
        let is_open = |constant: &&Constant| trial.assumptions.about(constant) > self.given.about(constant);
        self.constants.iter().filter(is_open).collect()
    }

    /// Assumes as little as still gives the same program.
    fn weakest(&self, strongest: Trial) -> Trial {
        let wanted = self.present(&strongest);
        let mut best = strongest;
        // Divisibility is tried first, lest one constant be freed at the price of another's exact value.
        self.weaken(&mut best, &wanted, |constant| match constant.value {
            Value::Int(value @ 2..) => Assumption::MultipleOf(value),
            _ => Assumption::Inlined,
        });
        self.weaken(&mut best, &wanted, |constant| self.given.about(constant));
        for constant in self.open_constants(&best) {
            let mut weaker = self.between(constant, best.assumptions.about(constant)).into_iter();
            let found = weaker.find_map(|assumption| {
                let mut assumptions = best.assumptions.clone();
                assumptions.of.insert(constant.text.clone(), assumption);
                self.matching(assumptions, &wanted)
            });
            best = found.unwrap_or(best);
        }
        best
    }

    /// Lowers the assumptions of as many constants as it can to a level, trying whole groups before their halves.
    fn weaken(&self, best: &mut Trial, wanted: &Module, level: impl Fn(&Constant) -> Assumption) {
        let level = |constant: &Constant| level(constant).max(self.given.about(constant));
        let mut open = self.open_constants(best);
        open.retain(|constant| level(constant) < best.assumptions.about(constant));
        let mut groups = vec![&open[..]];
        while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
            let mut assumptions = best.assumptions.clone();
            assumptions.of.extend(group.iter().map(|constant| (constant.text.clone(), level(constant))));
            match self.matching(assumptions, wanted) {
                Some(trial) => *best = trial,
                None if group.len() > 1 => groups.extend(group.chunks(group.len().div_ceil(2))),
                None => {}
            }
        }
    }

    /// The assumptions about a constant that are stronger than the given one and weaker than another, weakest first.
    fn between(&self, constant: &Constant, known_to_work: Assumption) -> Vec<Assumption> {
        const LARGEST_FACTOR: i64 = 1 << 16;
        let given = self.given.about(constant);
        let unit = if let Assumption::MultipleOf(unit) = given { unit } else { 1 };
        match (known_to_work, &constant.value) {
            (Assumption::MultipleOf(value), _) => {
                let factors =
                    (unit + 1..value.min(LARGEST_FACTOR)).filter(|factor| value % factor == 0 && factor % unit == 0);
                factors.map(Assumption::MultipleOf).collect()
            }
            (Assumption::Inlined, Value::Int(_)) if given < Assumption::PresentValue => vec![Assumption::PresentValue],
            _ => Vec::new(),
        }
    }
}

/// How many comparisons of variables a module has.
fn comparisons(module: &Module) -> usize {
    let mut count = 0;
    any_prim(&module.functions, |part| {
        count += usize::from(part.as_binary().is_some_and(|(op, ..)| op.is_comparison()) && uses_var(part, |_| true));
        false
    });
    count
}

/// Folds arithmetic on literals, as reading the text does where a constant has been moved next to another.
struct Fold;

impl Walker for Fold {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        let changed = expr.descend(self);
        let own = changed.as_ref().unwrap_or(expr);
        let folded = match own.kind() {
            Some(PrimKind::Binary(op, left, right)) => PrimExpr::folded(*op, left, right),
            Some(PrimKind::Cast(inner)) if inner.kind().is_none() => Some(inner.clone().cast(own.dtype())),
            _ => None,
        };
        folded.or(changed)
    }
}
