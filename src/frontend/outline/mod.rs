//! Runs the Python of a file, to find its definitions and the values with which each is made.
//!
//! The top level runs first, with every call that it makes. Then come the examples, and each function that holds a
//! definition or calls a factory, with what is known of its parameters.

mod factories;
mod notes;
mod rows;
mod sites;
mod survey;

use std::sync::Arc;

pub use sites::{Instance, MOST_INSTANCES, Made, Site};
use smol_str::SmolStr;
pub(super) use survey::Survey;

use super::env::{Env, Host};
use super::lowerer::{Context, Lowerer};
use super::namespace::{Namespace, resolve_path};
use super::python::{Binding, File, Frame, ObjectId, Resolver, Time, import_path};
use super::value::Value;
use crate::diagnostic::Diagnostic;
use crate::dialect::{Dialect, Evidence};
use crate::syntax::ast::Import;
use crate::syntax::{Holds, Placed, Suite};
use crate::text::{TextRange, TextSize};

pub struct Outline {
    host: Host,
    /// When the top level had run.
    end: Time,
    /// Each definition of the file once, with the values that are in use, in the order of the text.
    pub sites: Vec<Site>,
    /// The same with other values, and the definitions that its calls make in other files.
    pub others: Vec<Site>,
    /// The decorators that are spelt like TVMScript's, but whose meaning is not known.
    pub unresolved: Vec<TextRange>,
    /// It has a definition, or may get one from another file.
    pub may_define: bool,
    pub evidence: Evidence,
    /// Mistakes outside the definitions: in decorators, assertions and examples.
    pub diagnostics: Vec<Diagnostic>,
    /// The imports of `tvm.script.tir` that run whenever the file does.
    pub classic_imports: Vec<TextRange>,
    /// The given parameters that some factory has.
    pub bound: Vec<SmolStr>,
    asserts: Vec<(TextSize, Time)>,
}

/// What the user has said about the values of a file's factories.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Choices {
    /// Parameters, each with the text of its value.
    pub bindings: Vec<(SmolStr, String)>,
    /// Definitions by their paths, each with the label of the instance to use.
    pub picked: Vec<(Vec<SmolStr>, SmolStr)>,
    /// A global that a command names as its target.
    pub wanted: Option<SmolStr>,
}

pub struct Input<'a> {
    pub file: Arc<File>,
    pub resolver: Option<Arc<dyn Resolver>>,
    pub choices: &'a Choices,
    /// The code of each `example` comment, with where it starts. It is asked for only if there are factories.
    pub examples: &'a dyn Fn() -> Vec<(TextSize, String)>,
    /// Where the definitions start whose lowering changes objects of the host.
    pub impure: &'a [TextSize],
}

impl Outline {
    pub fn env<'a>(&'a self, site: &'a Site) -> Env<'a> {
        Env { file: &site.file, position: site.position, ..self.globals() }
    }

    pub fn file(&self) -> &Arc<File> {
        &self.host.file
    }

    /// The file's globals once it has run.
    pub fn globals(&self) -> Env<'_> {
        self.host.globals(self.end)
    }

    /// The definition that a global holds.
    pub fn made(&self, name: &str) -> Option<Arc<Made>> {
        if let Value::Definition(made) = self.globals().bound(name)? { Some(made) } else { None }
    }

    /// Whether a name keeps for good what it held when the `assert` on a line last ran before a definition.
    pub fn is_unchanged_since(&self, assert: TextRange, site: &Site, name: &str) -> bool {
        let run = self.asserts.iter().rfind(|(start, time)| assert.contains(*start) && *time <= site.position.time);
        run.is_some_and(|(_, time)| !self.env(site).changes_after(name, *time))
    }

    /// Every instance of a definition, the one in use first.
    pub fn instances(&self, site: usize) -> impl Iterator<Item = &Site> {
        let own = &self.sites[site];
        std::iter::once(own).chain(self.others.iter().filter(|other| other.is_at(own)))
    }
}

pub fn outline(input: Input) -> Outline {
    let host = Host::new(input.file.clone(), input.resolver.clone());
    let mut lowerer = Lowerer::running(
        Context::new(Env::empty(), Dialect::default()),
        host.store,
        &host.file,
        input.resolver.as_deref(),
    );
    lowerer.python.follows_doubt = true;
    let top = input.file.tree.top();
    let factories = lowerer.factories_in_sight();
    let imports_definitions = factories.imports_definitions;
    // Where TVMScript's names are in scope, any decorator may be one of them, misspelt.
    let has_script_names = || implies_names(&top) || top.clone().any(imports_script);
    let may_define = top.holds(Holds::SCRIPT) || top.holds(Holds::DECORATOR) && has_script_names();
    let is_of_interest =
        may_define || input.choices.wanted.is_some() || top.clone().any(|placed| factories.are_mentioned_in(placed));
    lowerer.survey = Some(Box::new(Survey::new(factories, &input)));
    let mut classic_imports = Vec::new();
    let mut end = 0;
    if is_of_interest {
        classic_imports = lowerer.imply_names();
        let frame = Frame::new(ObjectId::MAIN, Arc::default()).surveyed();
        lowerer.in_frame(frame, |lowerer| {
            lowerer.run_tolerantly(top.clone());
            lowerer.resolve_globals(input.choices);
            end = lowerer.python.heap.moment();
            // `--bind` overrules them.
            if input.choices.bindings.is_empty() {
                lowerer.run_examples(input.examples);
            }
            lowerer.survey_functions(ObjectId::MAIN, top);
        });
    }
    let Survey { sites, unresolved, mut diagnostics, bound, asserts, .. } =
        lowerer.survey.take().map(|survey| *survey).unwrap_or_default();
    diagnostics.sort_by_key(|found| (found.range.start(), found.rule));
    diagnostics.dedup_by_key(|found| (found.range, found.rule));
    let (sites, others) = sites::in_use(sites, input.choices);
    let may_define = !sites.is_empty() || !others.is_empty() || imports_definitions;
    let evidence = lowerer.evidence;
    let host = Host { store: lowerer.python.heap.own, ..host };
    Outline { host, end, sites, others, unresolved, may_define, evidence, diagnostics, classic_imports, bound, asserts }
}

fn is_import(placed: &Placed) -> bool {
    placed.line().starts_with("import") || placed.line().starts_with("from")
}

fn imports_script(placed: Placed) -> bool {
    is_import(&placed) && placed.line().text().contains("script")
}

fn has_imports(top: &Suite) -> bool {
    top.clone().filter(is_import).any(|placed| !placed.line().text().contains("__future__"))
}

/// Whether a file looks like a printed program, for which TVM's parser supplies `T`, `R` and `I`.
fn implies_names(top: &Suite) -> bool {
    let mut commented = top.clone().flat_map(|placed| placed.stmt.commented_imports());
    !has_imports(top) || commented.any(|line| line.text().contains("tvm.script"))
}

impl Lowerer<'_> {
    /// Follows the imports whose values are asked for from outside, so that a definition among them is in the store.
    fn resolve_globals(&mut self, choices: &Choices) {
        if let Some(name) = &choices.wanted
            && let Some(value) = self.read_local(name)
        {
            let cause = self.python.heap.binding(ObjectId::MAIN, name).and_then(|binding| binding.cause);
            self.python.heap.set_binding(ObjectId::MAIN, name, Some(Binding { cause, ..value.into() }));
        }
    }

    /// Binds the names that a printed program uses without importing them. Returns the classic imports.
    pub(super) fn imply_names(&mut self) -> Vec<TextRange> {
        let file = self.python.file.clone();
        let top = file.tree.top();
        let has_imports = has_imports(&top);
        let commented = || top.clone().flat_map(|placed| placed.stmt.commented_imports());
        let heap = &mut self.python.heap;
        if implies_names(&top) {
            for (name, namespace) in [("T", Namespace::TIR), ("R", Namespace::RELAX), ("I", Namespace::IR)] {
                heap.set(ObjectId::IMPLIED, name, Value::Namespace(namespace));
            }
            for (name, path) in [
                ("tvm", "tvm"),
                ("TypeVar", "typing.TypeVar"),
                ("Axis", "tvm.tirx.layout.Axis"),
                ("metadata", "metadata"),
            ] {
                heap.set(ObjectId::IMPLIED, name, Value::Path(path.into()));
            }
        }
        for line in commented() {
            for (name, import) in line.imports().filter_map(|import| import_path(&file, &line.source(0.into()), import))
            {
                let (value, evidence) = resolve_path(&import.path());
                self.evidence |= if has_imports { Evidence::empty() } else { evidence };
                heap.set(ObjectId::IMPLIED, name, value);
            }
        }
        if let Some(survey) = &mut self.survey {
            survey.has_no_imports = !has_imports && commented().next().is_none();
        }
        let mut classic = Vec::new();
        for placed in top.clone().filter(|placed| imports_script(*placed)) {
            let source = placed.source();
            let is_classic = |written: &&Import| {
                import_path(&file, &source, written)
                    .is_some_and(|(_, import)| resolve_path(&import.path()).1.contains(Evidence::TIR))
            };
            classic.extend(
                placed
                    .line()
                    .imports()
                    .filter(is_classic)
                    .filter_map(|import| import.name)
                    .map(|name| source.range(name)),
            );
        }
        classic
    }
}
