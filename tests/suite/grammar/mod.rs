//! Properties on a seeded grammar of kernels, tame and wild.
//!
//! `GRAMMAR_EDITS=100000` goes on until that many edits have been accepted, and `GRAMMAR_SEED=n` starts from another
//! seed. `GRAMMAR_SEED=n GRAMMAR_EDITS=1` repeats what happened to that seed's kernel.

mod expand;
mod gate;
mod kernels;
mod oracle;
mod report;
mod steps;
mod trial;

use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use report::Report;
use trial::{EDIT_ENGINE, Trial, kernel_of, kernel_passes};
use tvmscript_analyzer::STACK_BYTES;
use tvmscript_analyzer::internals::diagnostic::Rule;
use tvmscript_analyzer::internals::ir::tir::{PrimFunc, Stmt, StmtKind};
use tvmscript_analyzer::internals::ir::walk::any_prim;
use tvmscript_analyzer::internals::ir::{PrimExpr, PrimKind};
use tvmscript_analyzer::internals::schedule::PRIMITIVES;
use tvmscript_analyzer::internals::warnings;

const SEEDS_FOR_EDITS: u64 = 200;
const SEEDS_FOR_WARNINGS: u64 = 600;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|value| value.parse().unwrap())
}

/// Tries one seed after another on all cores, until `is_done` says so of the next.
fn explore(first: u64, is_done: impl Fn(u64, &Report) -> bool + Sync) -> Report {
    let report = Mutex::new(Report::default());
    let next = AtomicU64::new(first);
    let work = || {
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed > first && is_done(seed, &report.lock().unwrap()) {
                return;
            }
            report.lock().unwrap().kernels += 1;
            if let Some(mut trial) = Trial::new(seed) {
                report.lock().unwrap().usable_kernels += 1;
                trial.run(&report);
            }
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().unwrap().get() {
            thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).unwrap();
        }
    });
    report.into_inner().unwrap()
}

#[test]
fn accepted_steps_and_passes_keep_the_results() {
    let first = setting("GRAMMAR_SEED").unwrap_or(0);
    let edits = setting("GRAMMAR_EDITS");
    let report = explore(first, |seed, report| match edits {
        Some(edits) => report.edits() as u64 >= edits,
        None => seed >= first + SEEDS_FOR_EDITS,
    });
    eprintln!("{report}");
    assert_eq!(report.failures(), 0, "some edits are wrong");

    // A run that was asked to be short cannot reach everything.
    if report.kernels as u64 >= SEEDS_FOR_EDITS {
        let primitives = PRIMITIVES.iter().map(|primitive| primitive.name);
        let names = primitives.chain(kernel_passes().map(|pass| pass.name)).chain([EDIT_ENGINE]);
        let unused: Vec<&str> = names.filter(|name| !report.has_accepted(name)).collect();
        assert!(unused.is_empty(), "never accepted: {unused:?}");
        assert!(report.usable_kernels * 2 >= report.kernels, "most kernels are unusable");
    }
}

/// Whether the inputs can decide which accesses run.
fn has_data_dependent_control(kernel: &PrimFunc) -> bool {
    let is_load = |part: &PrimExpr| matches!(part.kind(), Some(PrimKind::Load(..)));
    let mut branches_on_data = |stmt: &Stmt| match &stmt.kind {
        StmtKind::For(inner) => any_prim(&inner.range, is_load),
        // A condition on a variable depends on data if the variable does.
        StmtKind::Bind { value, .. } => any_prim(value, is_load),
        StmtKind::Block(block) => block.axes.iter().any(|axis| any_prim(&axis.value, is_load)),
        _ => false,
    };
    let compares_data = any_prim(&kernel.body, |part| part.dtype().is_bool() && any_prim(part, is_load));
    compares_data || kernel.body.iter().any(|stmt| stmt.any(&mut branches_on_data))
}

#[test]
fn a_kernel_that_runs_cleanly_has_no_warning_of_a_bad_access() {
    let first = setting("GRAMMAR_SEED").unwrap_or(0);
    let seeds = setting("GRAMMAR_EDITS").map_or(SEEDS_FOR_WARNINGS, |edits| SEEDS_FOR_WARNINGS.max(edits / 20));
    let mut checked = 0;
    let mut false_warnings = Vec::new();
    for seed in first..first + seeds {
        let Some(trial) = Trial::new(seed) else { continue };
        let is_static = trial.kernel.size.is_some() && !has_data_dependent_control(kernel_of(&trial.original));
        if !is_static || trial.oracle.has_dropped_a_case {
            continue;
        }
        checked += 1;
        for warning in warnings::of(&trial.original.functions[0], trial.analysis.dialect) {
            if matches!(warning.rule, Rule::OutOfBounds | Rule::Uninitialised) {
                false_warnings.push(format!("seed {seed}: {}\n{}", warning.message, trial.kernel.text));
            }
        }
    }
    if let Some(shortest) = false_warnings.iter().min_by_key(|warning| warning.len()) {
        panic!("{} false warnings on {checked} kernels, such as\n{shortest}", false_warnings.len());
    }
    assert!(checked * 5 >= seeds, "only {checked} kernels were checked");
}
