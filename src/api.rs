//! What other programs can do with the library: open, check, print, apply, compare and run.

use crate::assertions::{self, Program};
use crate::diagnostic::{Diagnostic, Severity};
use crate::frontend::script;
use crate::interp::{self, Budget};
use crate::ir::{self, equal};
use crate::rewrite::{self, Step};
use crate::schedule::Assume;
use crate::tensor::Tensor;
use crate::text::apply_edits;
use crate::workspace::{self, Analysis, Document, Encoding, Purpose, Settings};

/// Deeply nested code needs this much stack, on the calling thread and on those of rayon's global pool.
pub const STACK_BYTES: usize = workspace::STACK_BYTES;

/// Why a call has no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The text is too large, holds no such definition, or has an error in it.
    #[error("{0}")]
    Input(String),
    /// A transformation does not go ahead. `docs/transformations.md` lists the codes.
    #[error("{message} [{code}]")]
    Refused { code: &'static str, message: String },
    /// A run stops at a fault or at its budget, or meets what the interpreter cannot run.
    #[error("{0}")]
    Run(String),
}

/// An error, a warning or a hint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub severity: Severity,
    /// That of its rule, such as `out-of-bounds`.
    pub code: &'static str,
    pub message: String,
    /// Counted from one.
    pub line: u32,
    /// In characters, counted from one.
    pub column: u32,
}

/// Whether two definitions have the same structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    Different,
    /// They differ only in Python code that the analyzer cannot follow.
    CannotTell,
}

/// The text of a Python file, analysed with the default settings.
pub struct File(Analysis);

impl File {
    pub fn open(text: &str) -> Result<File, Error> {
        let document = Document::new(text).map_err(|error| Error::Input(error.to_string()))?;
        Ok(File(Analysis::new(document, Settings::default(), Purpose::Batch, None)))
    }

    /// What `tvmscript check` reports, in the order of the text.
    pub fn check(&self) -> Vec<Report> {
        let mut found = self.0.diagnostics();
        if assertions::has_tests(&self.0) {
            found.extend(assertions::diagnostics(&self.0, &assertions::run(&self.0, &|| true)));
        }
        found.sort_by_key(|diagnostic| diagnostic.range.start());
        found.into_iter().map(|diagnostic| self.report(diagnostic)).collect()
    }

    fn report(&self, diagnostic: Diagnostic) -> Report {
        let start = self.0.document.position(diagnostic.range.start(), Encoding::Utf32);
        Report {
            severity: diagnostic.rule.severity(),
            code: diagnostic.rule.code(),
            message: diagnostic.message,
            line: start.line + 1,
            column: start.column + 1,
        }
    }

    /// The names of its modules and lone functions. One inside a function or class is `outer::name`.
    pub fn names(&self) -> impl Iterator<Item = String> {
        self.0.outline.sites.iter().map(|site| site.path.join("::"))
    }

    /// The definition of a name, if there is just one and it has no error.
    pub fn definition(&self, name: &str) -> Result<Definition<'_>, Error> {
        let sites: Vec<usize> = self.names().enumerate().filter(|(_, own)| own == name).map(|(site, _)| site).collect();
        let [site] = sites[..] else {
            return Err(Error::Input(format!("`{name}` names {} definitions", sites.len())));
        };
        let lowered = &self.0.definitions[site];
        if let Some(error) = lowered.diagnostics().find(Diagnostic::is_error) {
            return Err(Error::Input(error.message));
        }
        Ok(Definition { analysis: &self.0, site, program: Program::of(&self.0, site, lowered) })
    }
}

/// A module, or a function that stands alone.
pub struct Definition<'a> {
    analysis: &'a Analysis,
    site: usize,
    program: Program,
}

impl Definition<'_> {
    /// The text that TVM prints for it.
    pub fn print(&self) -> String {
        self.program.text()
    }

    /// The whole file after a pass, which is given as a call such as `DeadCodeElimination(["main"])`.
    pub fn apply_pass(&self, call: &str) -> Result<String, Error> {
        self.apply(Step::Pass(script::read_call(call).map_err(Error::Input)?))
    }

    /// The whole file after a script in TVM's schedule API, in which `sch` is bound.
    pub fn apply_schedule(&self, script: &str) -> Result<String, Error> {
        self.apply(Step::Script(script, Assume::Nothing))
    }

    fn apply(&self, step: Step) -> Result<String, Error> {
        match rewrite::run_steps(self.analysis, self.site, &[step]) {
            Ok(edits) => Ok(apply_edits(&self.analysis.document.text(), &edits)),
            Err(declined) => Err(Error::Refused { code: declined.code.name(), message: declined.message }),
        }
    }

    /// Compares structure, as TVM's `structural_equal` does.
    pub fn compare(&self, other: &Definition) -> Comparison {
        match self.program.compare(&other.program, equal::Options::default()) {
            equal::Verdict::Equal => Comparison::Equal,
            equal::Verdict::Different(_) => Comparison::Different,
            equal::Verdict::Undecided(..) => Comparison::CannotTell,
        }
    }

    /// Inputs for [`run`](Self::run) that follow from the seed and the function alone.
    pub fn seeded_inputs(&self, seed: u64) -> Result<Vec<Tensor>, Error> {
        interp::seeded_inputs(&self.program.module, self.entry()?, seed).map_err(|fault| Error::Run(fault.to_string()))
    }

    /// Runs `main`, or the only public function. A kernel gives its buffers afterwards.
    pub fn run(&self, inputs: Vec<Tensor>) -> Result<Vec<Tensor>, Error> {
        let results = interp::run(&self.program.module, self.entry()?, inputs, &Budget::DEFAULT);
        results.map_err(|fault| Error::Run(fault.to_string()))
    }

    fn entry(&self) -> Result<&ir::Definition, Error> {
        interp::entry(&self.program.module, None).map_err(Error::Input)
    }
}
