//! What the gate finds by itself, with the static checks of legality switched off.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use rayon::prelude::*;
use tvmscript_analyzer::internals::ir::equal;
use tvmscript_analyzer::internals::schedule::{Checks, PRIMITIVES, Schedule};
use tvmscript_analyzer::internals::validate::gate;

use super::expand::pick;
use super::report::Kind;
use super::setting;
use super::steps::{self, Chooser};
use super::trial::{Trial, kernel_of, weight};

const SEEDS: u64 = 150;
const STEPS_PER_KERNEL: usize = 40;

struct Outcome {
    changes_results: bool,
    is_proved_legal: bool,
    refusal: Option<String>,
    is_proved_by_running: bool,
    case: String,
}

/// Takes random steps on one kernel. A step that keeps the results is sometimes built on.
fn outcomes(seed: u64) -> Vec<Outcome> {
    let Some(trial) = Trial::new(seed) else { return Vec::new() };
    let mut random = Rng::with_seed(seed);
    let primitives: Vec<&str> = PRIMITIVES.iter().flat_map(|known| vec![known.name; weight(known.name)]).collect();
    let mut schedule = Schedule::new(trial.original.clone());
    let mut found = Vec::new();
    for _ in 0..STEPS_PER_KERNEL {
        let old = schedule.kernel(0).unwrap().function.clone();
        let places = steps::places(&old);
        let primitive = pick(&mut random, &primitives);
        let Some(step) = (Chooser { random: &mut random, kernel: &old, places: &places }).step(primitive) else {
            continue;
        };
        // A primitive may rely on what it has not checked now.
        let unchecked = schedule.clone().checking(Checks::Nothing);
        let Ok(Some(mut next)) = catch_unwind(AssertUnwindSafe(|| steps::take(&unchecked, &places, &step))) else {
            continue;
        };
        let new = next.kernel(0).unwrap().function.clone();
        if equal::same(&*old, &*new) {
            continue;
        }
        let problem = trial.oracle.check(kernel_of(next.module())).err().filter(|own| own.kind != Kind::IllFormed);
        let legal = steps::take(&schedule, &places, &step);
        found.push(Outcome {
            changes_results: problem.is_some(),
            is_proved_legal: legal.is_some(),
            refusal: gate::step_keeps_results(schedule.module(), &old, &new).err().map(|refusal| refusal.message),
            is_proved_by_running: gate::computes_the_same(&old, &new),
            case: format!(
                "seed {seed}: {step}\n{}\n{}",
                problem.map(|own| own.detail).unwrap_or_default(),
                trial.printed(schedule.module())
            ),
        });
        if let Some(legal) = legal.filter(|_| random.u32(0..4) == 0) {
            schedule = legal;
        }
    }
    found
}

#[test]
fn the_gate_alone_refuses_the_steps_that_change_results() {
    let first = setting("GRAMMAR_SEED").unwrap_or(0);
    let seeds = setting("GRAMMAR_EDITS").map_or(SEEDS, |edits| SEEDS.max(edits / 20));
    let outcomes: Vec<Outcome> = (first..first + seeds).into_par_iter().flat_map(outcomes).collect();
    let shortest = |test: &dyn Fn(&Outcome) -> bool| {
        let mut cases: Vec<&Outcome> = outcomes.iter().filter(|own| test(own)).collect();
        cases.sort_by_key(|own| own.case.len());
        let shown = cases.iter().take(3).map(|own| format!("{}\n{}\n", own.case, own.refusal.as_deref().unwrap_or("")));
        (cases.len(), shown.collect::<String>())
    };
    let (wrong, _) = shortest(&|own| own.changes_results);
    let (missed, misses) = shortest(&|own| own.changes_results && own.refusal.is_none());
    let (contested, contests) = shortest(&|own| own.is_proved_legal && own.refusal.is_some());
    let (proved, _) = shortest(&|own| own.is_proved_by_running);
    let (misproved, misproofs) = shortest(&|own| own.is_proved_by_running && own.changes_results);
    eprintln!(
        "{} steps, {wrong} wrong, {missed} of those missed, {proved} proved by running\n{misses}",
        outcomes.len()
    );
    assert!(wrong >= 50 && proved >= 50, "the grammar gives too little to measure");
    assert!(missed * 20 <= wrong, "the gate misses {missed} of {wrong}");
    assert_eq!(misproved, 0, "a run proves a wrong step:\n{misproofs}");
    assert_eq!(contested, 0, "the gate refutes a step that the model proves:\n{contests}");
}
