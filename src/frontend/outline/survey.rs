//! Reaches the definitions that running the top level does not: those in functions that nothing calls, and in code
//! that today's values pass over.

use std::path::PathBuf;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use super::factories::Factories;
use super::rows::MOST_ROWS;
use super::{Input, Instance, Site};
use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::args::Place;
use crate::frontend::closure::{Closure, parameters};
use crate::frontend::decorator::Decoration;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::python::Time;
use crate::frontend::python::{Flow, ObjectId, UNKNOWN, bound_names};
use crate::frontend::value::Value;
use crate::syntax::ast::{Header, StatementKind};
use crate::syntax::{Holds, Line, Placed, Stmt, Suite};
use crate::text::{TextRange, TextSize};

pub(super) type Arguments = Vec<(SmolStr, Value)>;

/// The label of an instance, and the scope that its factory has closed over.
type InstanceKey = (Option<SmolStr>, Option<ObjectId>);

/// A function that is worth running, with its decorators.
struct Pending {
    function: Arc<Closure>,
    stmts: Vec<Stmt>,
    offset: TextSize,
}

#[derive(Default)]
pub struct Survey {
    pub(super) sites: Vec<Site>,
    /// For each definition, what tells its instances so far apart.
    pub(super) instances: FxHashMap<(PathBuf, TextSize), Vec<InstanceKey>>,
    pub(super) unresolved: Vec<TextRange>,
    pub(super) diagnostics: Vec<Diagnostic>,
    /// The values that the running function has been given by an example, a test's row or the command line.
    pub(super) given: Option<Instance>,
    /// How many `pytest.raises` are open.
    pub(super) expecting: u32,
    /// Nothing says where `T` comes from.
    pub(super) has_no_imports: bool,
    pub(super) impure: Vec<TextSize>,
    pub(super) bound: Vec<SmolStr>,
    /// Each run of an `assert` of the analysed file: where its condition starts, and when.
    pub(super) asserts: Vec<(TextSize, Time)>,
    bindings: Vec<(SmolStr, String)>,
    factories: Factories,
    pending: Vec<Pending>,
    /// Where the decorators start that have turned out to be no TVMScript.
    plain_decorators: FxHashSet<TextSize>,
}

impl Survey {
    pub(super) fn new(factories: Factories, input: &Input) -> Survey {
        Survey {
            factories,
            bindings: input.choices.bindings.clone(),
            impure: input.impure.to_vec(),
            ..Survey::default()
        }
    }
}

impl Lowerer<'_> {
    fn is_surveying(&self) -> bool {
        self.python.frame.as_ref().is_some_and(|frame| frame.is_surveyed)
    }

    /// Whether a function or class may hold a definition, or calls a factory.
    pub fn may_lead_to_definition(&self, code: Placed) -> bool {
        let calls_factory = |survey: &Survey| survey.factories.are_mentioned_in(code);
        code.stmt.holds.contains(Holds::DECORATOR) || self.survey.as_deref().is_some_and(calls_factory)
    }

    /// Whether some lines of the analysed file hold a decorator of which nothing has come yet.
    fn misses_definition(&self, mut lines: Suite) -> bool {
        let Some(survey) = &self.survey else { return false };
        while !lines.is_empty() {
            let group = lines.next_decorated();
            let innermost = group.clone().filter(|line| line.stmt.is_decorator()).last().map(Placed::start);
            let is_made =
                innermost.is_some_and(|start| survey.instances.contains_key(&(self.python.file.path.clone(), start)));
            let is_open = innermost.is_some_and(|start| !survey.plain_decorators.contains(&start));
            let holds_more =
                |code: Placed| code.stmt.holds.contains(Holds::DECORATOR) && self.misses_definition(code.body());
            if !is_made && (is_open || group.last().is_some_and(holds_more)) {
                return true;
            }
        }
        false
    }

    /// Evaluates a decorator of the host's code, and keeps what is wrong with it.
    pub fn decorate_in_host(&mut self, line: Placed, is_class: bool) -> Decoration {
        let reported = self.diagnostics.len();
        let doubt = std::mem::take(&mut self.speculative);
        let decoration = self.decoration(line);
        self.speculative = doubt;
        let Some(survey) = self.survey.as_mut().filter(|_| self.python.file.is_main()) else { return decoration };
        // A function reports on its own decorator when it is lowered.
        let is_ours = |found: &Diagnostic| match decoration {
            Decoration::Script(_) => is_class,
            _ => found.rule == Rule::UnknownMember,
        };
        let is_here = |found: &Diagnostic| line.line_range().contains_range(found.range);
        survey.diagnostics.extend(self.diagnostics.drain(reported..).filter(|found| is_ours(found) && is_here(found)));
        if !matches!(decoration, Decoration::Script(_)) && survey.plain_decorators.insert(line.start()) {
            let source = line.source();
            let is_spelt_so = source.words().any(|word| matches!(word, "prim_func" | "ir_module"))
                || source.words().skip(1).take(3).eq(["R", ".", "function"]);
            let is_unknown = match &decoration {
                Decoration::Other(Value::Path(path)) => !path.starts_with("tilelang"),
                Decoration::Other(other) => {
                    other.unknown().is_some() && !self.python.file.tree.top().any(is_tilelang_import)
                }
                _ => false,
            };
            if is_spelt_so && is_unknown {
                survey.unresolved.push(source.range(source.span()));
            }
        }
        decoration
    }

    /// Puts a function that has just been defined on the list of those to run.
    pub fn note_function(&mut self, group: Suite, function: &Value) {
        if self.has_given_values() && !self.python.is_surely_reached() {
            return;
        }
        let Some(code) = group.clone().last().filter(|code| self.is_surveying() && self.may_lead_to_definition(*code))
        else {
            return;
        };
        if let (Some(survey), Value::Closure(function)) = (&mut self.survey, function)
            && !survey.pending.iter().rev().take(1).any(|known| known.function.placed().start() == code.start())
        {
            let (stmts, offset) = group.parts();
            survey.pending.push(Pending { function: function.clone(), stmts: stmts.to_vec(), offset });
        }
    }

    /// Runs the functions that a scope has defined, each from the state that the scope has ended in.
    pub(super) fn survey_functions(&mut self, scope: ObjectId, code: Suite) {
        let pending = self.survey.as_mut().map(|survey| std::mem::take(&mut survey.pending)).unwrap_or_default();
        if pending.is_empty() {
            return;
        }
        self.sandboxed(|lowerer| {
            // A function may be called at any moment of the scope around it, and after any other.
            for (name, _) in lowerer.python.heap.members(scope) {
                if lowerer.python.heap.binding(scope, &name).is_some_and(|binding| binding.is_rebound) {
                    lowerer.rebind(scope, &name, UNKNOWN);
                }
            }
            lowerer.settle(scope, code);
            // Callers go first, since a definition that they reach needs no run without values.
            let mut uncalled = Vec::new();
            for function in &pending {
                let has_rows = lowerer.survey_given(function);
                let is_caller = lowerer
                    .survey
                    .as_ref()
                    .is_some_and(|survey| survey.factories.are_mentioned_in(function.function.placed()));
                if is_caller && !has_rows {
                    lowerer.survey_function(&function.function, None)
                } else {
                    uncalled.push(function)
                }
            }
            for Pending { function, .. } in uncalled {
                if lowerer.misses_definition(function.placed().body()) || lowerer.has_nested_factory_to_bind(function) {
                    lowerer.survey_function(function, None);
                }
            }
        });
    }

    fn has_nested_factory_to_bind(&self, function: &Closure) -> bool {
        let has_bindings = self.survey.as_ref().is_some_and(|survey| !survey.bindings.is_empty());
        has_bindings
            && function
                .placed()
                .body()
                .any(|inner| inner.stmt.holds.contains(Holds::SCRIPT) && !inner.stmt.is_decorator())
    }

    /// Runs a function with the values that the command line or pytest gives it. Says whether there are any.
    fn survey_given(&mut self, pending: &Pending) -> bool {
        let function = &pending.function;
        let bound = self.bound_arguments(function);
        let is_preferred = bound.is_some();
        let is_test = function.path.last().is_some_and(|name| name.starts_with("test"));
        let rows = match bound {
            Some(bound) => vec![bound],
            None if is_test => {
                let group = Suite::new(&pending.stmts, pending.offset);
                let rows = self.budgeted(|lowerer| lowerer.parameter_rows(&[group], function.placed(), MOST_ROWS));
                self.distinct_rows(function.placed(), rows.unwrap_or_default())
            }
            None => Vec::new(),
        };
        self.python.interrupt = None;
        let rows: Vec<Arguments> = rows.into_iter().filter(|row| !row.is_empty()).collect();
        rows.iter().for_each(|row| self.survey_function(function, Some((row, is_preferred))));
        !rows.is_empty()
    }

    /// What `--bind` gives to a factory, with the defaults of its other parameters.
    fn bound_arguments(&mut self, function: &Closure) -> Option<Arguments> {
        let bindings = self.survey.as_ref()?.bindings.clone();
        let formals = (!bindings.is_empty()).then(|| function.formals().ok()).flatten()?;
        formals.iter().find(|formal| bindings.iter().any(|(name, _)| *name == formal.name))?;
        let mut arguments = Arguments::new();
        for formal in formals {
            let value = match bindings.iter().rfind(|(name, _)| *name == formal.name) {
                Some((name, text)) => {
                    self.survey.as_mut()?.bound.push(name.clone());
                    // A word that names nothing, such as `float16`, is a string that the shell has stripped.
                    let is_word = text.starts_with(char::is_alphabetic) && !text.contains(['(', '[', '"', '\'']);
                    let value = self
                        .eval_code(text, TextSize::new(0))
                        .filter(|value| !is_word || !matches!(value, Value::Unknown(_)));
                    value.or(Some(Value::Str(text.into())))
                }
                None => formal.default,
            };
            arguments.extend(value.map(|value| (formal.name, value)));
        }
        Some(arguments)
    }

    /// The value of an expression that is in no statement.
    fn eval_code(&mut self, code: &str, offset: TextSize) -> Option<Value> {
        let line = Line::new(code);
        let [statement] = &line.syntax().ok()?.statements[..] else { return None };
        let StatementKind::Expr(expr) = &statement.kind else { return None };
        let value = self.budgeted(|lowerer| lowerer.eval_live(&line.source(offset), expr).value);
        self.python.interrupt.take().is_none().then_some(value)
    }

    fn survey_function(&mut self, function: &Arc<Closure>, given: Option<(&Arguments, bool)>) {
        let def = function.placed();
        let source = def.source();
        let outer = self.survey.as_ref().and_then(|survey| survey.given.clone());
        self.sandboxed(|lowerer| {
            let arguments = given.map_or(&[][..], |(arguments, _)| arguments);
            let frame = lowerer.frame_for(function, arguments).surveyed();
            let scope = frame.scope;
            lowerer.leave_unknown(def, scope);
            if let Some((_, is_preferred)) = given {
                let name = function.path.last().map_or("", |name| name);
                let label = lowerer.budgeted(|lowerer| {
                    lowerer.labelled(name, arguments, Place { source: &source, span: source.span() })
                });
                lowerer
                    .survey
                    .iter_mut()
                    .for_each(|survey| survey.given = Some(Instance { is_preferred, ..label.clone() }));
            }
            lowerer.in_frame(frame, |lowerer| {
                lowerer.run_tolerantly(def.body());
                lowerer.survey_functions(scope, def.body());
            });
        });
        self.survey.iter_mut().for_each(|survey| survey.given = outer.clone());
    }

    /// Binds the parameters that have no value.
    fn leave_unknown(&mut self, def: Placed, scope: ObjectId) {
        let source = def.source();
        let whole = Place { source: &source, span: source.span() };
        let mut names: Vec<Place> = Vec::new();
        match def.line().syntax().map(|syntax| &syntax.header) {
            Ok(Some(Header::Def(header))) if parameters(def).is_ok() => {
                names.extend(header.type_parameters.iter().map(|name| whole.token(*name)));
                names.extend(
                    header
                        .parameters
                        .iter()
                        .filter_map(|piece| source.names(piece.span).next())
                        .map(|(name, _)| whole.token(name)),
                );
            }
            _ => {
                let is_import = |lowerer: &mut Self, name| {
                    lowerer.python.heap.lookup(scope, name).is_some_and(|known| known.is_import())
                };
                names.extend(
                    source
                        .names(source.span())
                        .filter(|(_, name)| !is_import(self, name))
                        .map(|(name, _)| whole.token(name)),
                );
            }
        }
        for name in names {
            if self.python.heap.get(scope, name.text()).is_none() {
                self.python.cause = Some(self.excerpt(name).into());
                self.rebind(scope, name.text(), UNKNOWN);
            }
        }
    }

    /// Whether a failure ends the function that is being surveyed, since the rest is not run with these values.
    pub fn has_given_values(&self) -> bool {
        self.survey.as_ref().is_some_and(|survey| survey.given.is_some())
    }

    /// Runs a compound statement, and then each of its clauses that holds a definition which that has not reached.
    pub fn surveying(&mut self, statement: Suite, run: impl FnOnce(&mut Self) -> Flow) -> Flow {
        let raises =
            |first: Placed| first.line().starts_with("with") && first.source().words().any(|word| word == "raises");
        let expecting = u32::from(self.survey.is_some() && statement.peek().is_some_and(raises));
        self.survey.iter_mut().for_each(|survey| survey.expecting += expecting);
        let start = (self.is_surveying() && statement.holds(Holds::DECORATOR)).then(|| self.python.heap.mark());
        let flow = run(self);
        if let Some(start) = start.filter(|_| self.python.loops == 0 && self.misses_definition(statement.clone())) {
            let changes = self.python.heap.undo(start);
            self.survey_clauses(statement.clone());
            self.python.heap.redo(changes);
        }
        self.survey.iter_mut().for_each(|survey| survey.expecting -= expecting);
        if self.is_surveying() && statement.peek().is_some_and(|first| first.line().starts_with("if")) {
            self.bind_skipped_names(statement);
        }
        flow
    }

    fn survey_clauses(&mut self, statement: Suite) {
        let is_choice = statement.peek().is_some_and(|first| first.line().starts_with("if"));
        for clause in statement.clone() {
            if self.misses_definition(clause.body()) {
                self.survey_dead_code(clause.body(), |lowerer| {
                    if !is_choice {
                        lowerer.forget(statement.clone());
                    }
                });
            }
        }
    }

    /// With other values another branch would be taken, and a definition that needs its names is still checked.
    fn bind_skipped_names(&mut self, statement: Suite) {
        let Some(scope) = self.python.frame.as_ref().map(|frame| frame.scope) else { return };
        let mut skipped = Vec::new();
        bound_names(statement.clone(), &mut |name| skipped.push(name));
        skipped.retain(|name| self.python.heap.lookup(scope, name).is_none());
        if skipped.is_empty() {
            return;
        }
        // An import holds even if it is guarded, as by `TYPE_CHECKING`.
        statement.for_each_nested(&mut |line| {
            if super::is_import(&line) && line.source().words().any(|word| skipped.contains(&word)) {
                self.budgeted(|lowerer| lowerer.run_statement(line.alone()));
            }
        });
        for name in skipped {
            if self.python.heap.lookup(scope, name).is_none() {
                self.set_local(name, UNKNOWN);
            }
        }
    }

    /// Runs what follows a statement that has ended its suite, if that holds a definition.
    pub fn survey_unreached(&mut self, rest: Suite) {
        if self.is_surveying() && self.python.loops == 0 && self.misses_definition(rest.clone()) {
            self.survey_dead_code(rest, |_| {});
        }
    }

    fn survey_dead_code(&mut self, code: Suite, prepare: impl FnOnce(&mut Self)) {
        self.python.doubt += 1;
        self.sandboxed(|lowerer| {
            prepare(lowerer);
            lowerer.run_tolerantly(code);
        });
        self.python.doubt -= 1;
    }

    /// Runs the code of each `# tvmscript: example` comment.
    pub(super) fn run_examples(&mut self, examples: &dyn Fn() -> Vec<(TextSize, String)>) {
        if self
            .survey
            .as_ref()
            .is_none_or(|survey| survey.factories.is_empty() && survey.sites.iter().all(|site| !site.is_template))
        {
            return;
        }
        for (offset, code) in examples() {
            let range = TextRange::at(offset, TextSize::of(&code));
            let example = Instance { label: code.as_str().into(), call: Some(range), is_preferred: true, unknowns: 0 };
            let Some(survey) = &mut self.survey else { return };
            survey.given = Some(example);
            let made = survey.sites.len();
            self.diagnostics.clear();
            self.sandboxed(|lowerer| drop(lowerer.eval_code(&code, offset)));
            let own = self.diagnostics.iter().find(|found| range.contains_range(found.range));
            let Some(survey) = &mut self.survey else { return };
            survey.given = None;
            let problem = match own {
                Some(found) => found.message.clone(),
                None if survey.sites.len() > made => continue,
                None if Line::new(&code).syntax().is_err() => "it is not a Python expression".into(),
                None => "it leads to no definition that can be followed".into(),
            };
            survey.diagnostics.push(Diagnostic::new(
                Rule::UnusedExample,
                range,
                format!("this example is of no use: {problem}"),
            ));
        }
    }

    /// Keeps the moment of an `assert`, by which an edit tells whether it still holds at a definition.
    pub fn note_assertion(&mut self, condition: Place) {
        if let Some(survey) = self.survey.as_mut().filter(|_| self.python.file.is_main()) {
            survey.asserts.push((condition.range().start(), self.python.heap.moment()));
        }
    }

    /// Reports an `assert` that stands in the way of a definition, and certainly fails.
    pub fn note_failed_assertion(&mut self, condition: Place) {
        let has_variable = condition.source.names(condition.span).next().is_some();
        let is_certain = self.python.is_surely_reached() && self.python.catching == 0 && has_variable;
        let Some(frame) = self.python.frame.as_ref().filter(|_| is_certain) else { return };
        let code = match self.python.calls.last() {
            Some(call) => call.callee.placed().body(),
            None if frame.path.last().is_some_and(|name| name.starts_with("test")) => return,
            None => self.python.file.tree.top(),
        };
        let is_before_definition = code
            .filter(|later| later.end() > condition.range().end())
            .any(|later| later.stmt.holds.contains(Holds::SCRIPT));
        let instance = self.instance(condition);
        let message = match &instance {
            Some(instance) => format!("`{}` does not hold in `{}`", self.excerpt(condition).text, instance.label),
            None => {
                format!("`{}` does not hold, and the definitions after it rely on that", self.excerpt(condition).text)
            }
        };
        let call = instance.and_then(|instance| instance.call);
        let range = call.filter(|_| !self.python.file.is_main()).unwrap_or(condition.range());
        let related = call.filter(|call| *call != range).map(|call| (call, "the call".into())).into_iter().collect();
        if let Some(survey) = self.survey.as_mut().filter(|_| is_before_definition) {
            survey.diagnostics.push(Diagnostic { related, ..Diagnostic::new(Rule::BrokenAssumption, range, message) });
        }
    }
}

fn is_tilelang_import(placed: Placed) -> bool {
    super::is_import(&placed) && placed.line().text().contains("tilelang")
}
