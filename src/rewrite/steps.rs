//! Runs passes and schedule steps on a definition, and gives the edits that follow.

use super::constants::{self, Gate, Goal, Run};
use super::{Declined, edits};
use crate::frontend::Assumptions;
use crate::frontend::script::{self, Driver};
use crate::ir::Module;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::tir::Stmt;
use crate::passes;
use crate::schedule::{Assume, Checks, Note, Path, Schedule, Trace, menu, script_of_json};
use crate::text::{TextEdit, TextRange, lines};
use crate::validate::{Code, Refusal};
use crate::workspace::{Analysis, Lowered};

pub enum Step<'a> {
    Pass(Invocation),
    /// The text of a schedule script, or of a trace in JSON.
    Script(&'a str, Assume),
}

pub fn run_steps(analysis: &Analysis, site: usize, steps: &[Step]) -> Result<Vec<TextEdit>, Declined> {
    let is_schedule = steps.iter().any(|step| matches!(step, Step::Script(..)));
    let goal = if is_schedule { Goal::AsTvm } else { Goal::General };
    transform(analysis, site, goal, &|lowered, gate| run_all(lowered.module(), steps, Some(lowered), gate))
}

pub fn run_on_module(module: Module, steps: &[Step]) -> Result<Module, Declined> {
    run_all(module, steps, None, Gate::Run)
}

/// `lowered` is the definition that the module is, if it is written anywhere.
fn run_all(module: Module, steps: &[Step], lowered: Option<&Lowered>, gate: Gate) -> Result<Module, Declined> {
    steps.iter().try_fold(module, |module, step| match step {
        Step::Pass(call) => passes::lookup(&call.name)
            .and_then(|pass| run_pass(pass, &module, call, gate))
            .map_err(|refusal| Declined::of(refusal, lowered)),
        Step::Script(text, assumed) => {
            follow_script(text, start(module, *assumed, gate), lowered).map(Schedule::into_module)
        }
    })
}

pub(super) fn run_pass(pass: &passes::Pass, module: &Module, call: &Invocation, gate: Gate) -> Result<Module, Refusal> {
    match gate {
        Gate::Run => pass.run_gated(module, call),
        Gate::Skip => pass.run(module, call),
    }
}

fn start(module: Module, assumed: Assume, gate: Gate) -> Schedule {
    let checks = if gate == Gate::Run { Checks::ForEditing } else { Checks::Model };
    Schedule::new(module).assuming(assumed).checking(checks)
}

/// What schedule steps have made of a definition.
pub struct Scheduled {
    pub edits: Vec<TextEdit>,
    /// Of the run with the constants' present values.
    pub trace: Trace,
    /// What the steps have assumed or trusted.
    pub notes: Vec<Note>,
}

pub fn run_schedule(analysis: &Analysis, site: usize, text: &str, assumed: Assume) -> Result<Scheduled, Declined> {
    traced(analysis, site, |lowered, gate| follow_script(text, start(lowered.module(), assumed, gate), Some(lowered)))
}

/// Runs a step of the menu. Lowerings differ in their nodes, but agree on where a loop or block is written.
pub fn run_in_place(
    analysis: &Analysis,
    site: usize,
    step: &menu::Step<TextRange>,
    assumed: Assume,
) -> Result<Scheduled, Declined> {
    traced(analysis, site, |lowered, gate| {
        let mut schedule = start(lowered.module(), assumed, gate);
        let step = step.try_map(|range| find(lowered, &mut schedule, *range));
        let step = step.ok_or_else(|| {
            Declined::new(Code::NotApplicable, "this loop or block is not written out in the function itself", None)
        })?;
        step.take(&mut schedule).and_then(|()| schedule.finish()).map_err(|refusal| Declined::of(refusal, lowered))?;
        Ok(schedule)
    })
}

fn find(lowered: &Lowered, schedule: &mut Schedule, range: TextRange) -> Option<Path> {
    let member = &lowered.members[lowered.member_at(range.start())?];
    let definition = member.unit.definition()?;
    let position = schedule.module().functions.iter().position(|function| function.is(definition))?;
    let is_there = |stmt: &Stmt| {
        (stmt.as_loop().is_some() || stmt.as_block().is_some()) && member.locate(stmt.origin) == Some(range)
    };
    <[Path; 1]>::try_from(Path::all(&schedule.kernel(position)?, position, is_there)).ok().map(|[only]| only)
}

fn traced(
    analysis: &Analysis,
    site: usize,
    run: impl Fn(&Lowered, Gate) -> Result<Schedule, Declined>,
) -> Result<Scheduled, Declined> {
    let first = std::cell::OnceCell::new();
    let edits = transform(analysis, site, Goal::AsTvm, &|lowered, gate| {
        let schedule = run(lowered, gate)?;
        first.get_or_init(|| (schedule.trace().clone(), schedule.notes().to_vec()));
        Ok(schedule.into_module())
    })?;
    let (trace, notes) = first.into_inner().unwrap_or_default();
    Ok(Scheduled { edits, trace, notes })
}

pub(super) fn transform(analysis: &Analysis, site: usize, goal: Goal, run: Run) -> Result<Vec<TextEdit>, Declined> {
    let actual = &analysis.definitions[site];
    if let Some(error) = actual.diagnostics().find(|found| found.is_error()) {
        return Err(Declined::new(
            Code::NotApplicable,
            format!("this error must be fixed first: {}", error.message),
            Some(error.range),
        ));
    }
    let new = run(actual, Gate::Run)?;
    if actual.members.iter().any(|member| member.unit.captures_constants()) {
        return constants::edits(analysis, site, goal, run, new);
    }
    edits(analysis, site, actual, &new, &Assumptions::default())
}

struct Runner {
    schedule: Schedule,
    refused: Option<(Refusal, TextRange)>,
}

impl Driver for Runner {
    fn call(&mut self, call: &Invocation, at: TextRange) -> Option<Datum> {
        self.schedule.call(call).map_err(|refusal| self.refused.get_or_insert((refusal, at))).ok()
    }
}

/// Runs a script on a module that is written nowhere.
pub fn run_script(text: &str, assumed: Assume, module: Module) -> Result<Schedule, Declined> {
    follow_script(text, start(module, assumed, Gate::Run), None)
}

fn follow_script(text: &str, schedule: Schedule, lowered: Option<&Lowered>) -> Result<Schedule, Declined> {
    let unmarked = text.trim_start_matches('\u{feff}');
    if unmarked.trim_start().starts_with('[') && !text.contains("sch.") {
        let script = script_of_json(unmarked).map_err(|problem| Declined::of(Refusal::misuse(problem), None))?;
        return follow_script(&script, schedule, lowered).map_err(|declined| {
            let number = declined.script_range.map_or(0, |at| lines(&script[..at.end().into()]).count());
            Declined {
                message: format!("{}, at instruction {number} of the trace", declined.message),
                script_range: None,
                ..declined
            }
        });
    }
    let mut runner = Runner { schedule, refused: None };
    let finished = script::run(text, &mut runner);
    match (runner.refused, finished) {
        (Some((refusal, at)), _) => Err(Declined { script_range: Some(at), ..Declined::of(refusal, lowered) }),
        (None, Err(fault)) => {
            Err(Declined { script_range: Some(fault.range), ..Declined::new(Code::Misuse, fault.message, None) })
        }
        (None, Ok(())) => {
            runner.schedule.finish().map_err(|refusal| Declined::of(refusal, lowered))?;
            Ok(runner.schedule)
        }
    }
}
