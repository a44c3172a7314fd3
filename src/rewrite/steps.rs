//! Runs passes and schedule steps on a definition, and gives the edits that follow.
//!
//! Each runs twice: with the present values of captured constants, where it must be legal, and with them held
//! symbolic, which gives the text.

use super::{Declined, edits};
use crate::analysis::Refusal;
use crate::ir::{Definition, Module};
use crate::lower::script::{self, Datum, Driver, Invocation};
use crate::passes;
use crate::schedule::{Path, Schedule};
use crate::text::{TextEdit, TextRange};
use crate::workspace::{Analysis, Lowered};

pub enum Step<'a> {
    Pass(Invocation),
    /// The text of a schedule script.
    Script(&'a str),
}

pub fn run_steps(analysis: &Analysis, site: usize, steps: &[Step]) -> Result<Vec<TextEdit>, Declined> {
    transform(analysis, site, |lowered| run_on_module(lowered.module(), steps, Some(lowered)))
}

/// `lowered` is the definition that the module is, if it is written anywhere.
pub fn run_on_module(module: Module, steps: &[Step], lowered: Option<&Lowered>) -> Result<Module, Declined> {
    steps.iter().try_fold(module, |module, step| match step {
        Step::Pass(call) => passes::lookup(&call.name)
            .and_then(|pass| pass.run(&module, call))
            .map_err(|refusal| Declined::of(refusal, lowered)),
        Step::Script(text) => run_script(text, module, lowered),
    })
}

/// Runs a schedule step whose handles are positions in `loops`. Lowerings differ in their nodes, but agree on
/// where a loop is written.
pub fn run_on_loops(
    analysis: &Analysis,
    site: usize,
    call: &Invocation,
    loops: &[TextRange],
) -> Result<Vec<TextEdit>, Declined> {
    transform(analysis, site, |lowered| {
        let module = lowered.module();
        let mut schedule = Schedule::new(module.clone());
        for range in loops {
            let found = find_loop(lowered, &module, *range);
            let (position, var) =
                found.ok_or_else(|| Declined::new("this loop is not written out in the function itself", None))?;
            schedule.loop_handle(position, &var);
        }
        schedule.call(call).map_err(|refusal| Declined::of(refusal, lowered))?;
        Ok(schedule.into_module())
    })
}

fn find_loop(lowered: &Lowered, module: &Module, range: TextRange) -> Option<(usize, crate::ir::Var)> {
    let member = &lowered.members[lowered.member_at(range.start())?];
    let definition @ Definition::Prim(kernel) = member.unit.definition()? else { return None };
    let position = module.functions.iter().position(|function| function.is(definition))?;
    match &Path::all(kernel, position, |stmt| stmt.as_loop().is_some() && member.locate(stmt.origin) == Some(range))[..]
    {
        [only] => Some((position, only.stmt.as_loop()?.var.clone())),
        _ => None,
    }
}

fn transform(
    analysis: &Analysis,
    site: usize,
    run: impl Fn(&Lowered) -> Result<Module, Declined>,
) -> Result<Vec<TextEdit>, Declined> {
    let actual = &analysis.definitions[site];
    if let Some(error) = actual.diagnostics().find(|found| found.is_error()) {
        return Err(Declined::new(format!("this error must be fixed first: {}", error.message), Some(error.range)));
    }
    let new = run(actual)?;
    if !actual.members.iter().any(|member| member.unit.captures_constants()) {
        return edits(analysis, site, actual, &new);
    }
    let held = analysis.held(site);
    edits(analysis, site, &held, &run(&held)?)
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

fn run_script(text: &str, module: Module, lowered: Option<&Lowered>) -> Result<Module, Declined> {
    let mut runner = Runner { schedule: Schedule::new(module), refused: None };
    let finished = script::run(text, &mut runner);
    match (runner.refused, finished) {
        (Some((refusal, at)), _) => Err(Declined { script_range: Some(at), ..Declined::of(refusal, lowered) }),
        (None, Err(fault)) => {
            Err(Declined { script_range: Some(fault.range), is_misuse: true, ..Declined::new(fault.message, None) })
        }
        (None, Ok(())) => Ok(runner.schedule.into_module()),
    }
}
