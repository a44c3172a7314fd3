//! Counts the edits and their failures, and keeps one example of a failure for each primitive or pass.

use std::collections::BTreeMap;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Panic,
    Difference,
    Fault,
    IllFormed,
    /// The edit engine declines a series that is accepted on the IR.
    Unwritable,
    LostAnnotation,
}

pub struct Problem {
    pub kind: Kind,
    pub detail: String,
}

pub struct Failure {
    pub seed: u64,
    /// As it was just before the step.
    pub program: String,
    pub step: String,
    pub problem: Problem,
}

impl Failure {
    /// The least is shown. Milder problems need only a tiny program, and must not hide wrong results.
    fn rank(&self) -> (bool, usize, u64) {
        let is_mild = matches!(self.problem.kind, Kind::IllFormed | Kind::LostAnnotation);
        (is_mild, self.program.len(), self.seed)
    }
}

#[derive(Default)]
struct Tally {
    accepted: usize,
    failures: BTreeMap<Kind, usize>,
    example: Option<Failure>,
}

#[derive(Default)]
pub struct Report {
    pub kernels: usize,
    pub usable_kernels: usize,
    tallies: BTreeMap<&'static str, Tally>,
}

impl Report {
    pub fn accept(&mut self, name: &'static str) {
        self.tallies.entry(name).or_default().accepted += 1;
    }

    pub fn fail(&mut self, name: &'static str, failure: Failure) {
        let tally = self.tallies.entry(name).or_default();
        *tally.failures.entry(failure.problem.kind).or_default() += 1;
        if tally.example.as_ref().is_none_or(|example| failure.rank() < example.rank()) {
            tally.example = Some(failure);
        }
    }

    pub fn edits(&self) -> usize {
        self.tallies.values().map(|tally| tally.accepted).sum()
    }

    pub fn has_accepted(&self, name: &str) -> bool {
        self.tallies.get(name).is_some_and(|tally| tally.accepted > 0)
    }

    pub fn failures(&self) -> usize {
        self.tallies.values().flat_map(|tally| tally.failures.values()).sum()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (name, tally) in &self.tallies {
            let Some(Failure { seed, program, step, problem }) = &tally.example else { continue };
            writeln!(out, "=== {name}, seed {seed}\n{}\n{}", program.trim(), step.trim())?;
            writeln!(out, "{:?}: {}\n", problem.kind, problem.detail)?;
        }
        writeln!(out, "{:38} accepted  failed", "")?;
        for (name, tally) in &self.tallies {
            let failed: usize = tally.failures.values().sum();
            let kinds = if failed > 0 { format!("  {:?}", tally.failures) } else { String::new() };
            writeln!(out, "{name:38} {:8} {failed:7}{kinds}", tally.accepted)?;
        }
        writeln!(out, "{:38} {:8} {:7}", "all", self.edits(), self.failures())?;
        write!(out, "{} of {} kernels were usable", self.usable_kernels, self.kernels)
    }
}
