//! Finds a file's tests, and the values that pytest gives their parameters.

use std::sync::Arc;

use super::marks::{Row, parameter_names};
use super::{Case, Cause, Stage, State};
use crate::dialect::Dialect;
use crate::frontend::args::{Arg, Args, Keyword, Place};
use crate::frontend::closure::Callable;
use crate::frontend::env::Env;
use crate::frontend::lowerer::{Context, Lowerer, Probed};
use crate::frontend::python::{Flow, Frame, ObjectId, Store, UNKNOWN};
use crate::frontend::unit::member_name;
use crate::frontend::value::{Eval, Value};
use crate::syntax::ast::Span;
use crate::syntax::{Placed, Suite, Tree};
use crate::text::TextSize;

/// Of one test function.
const MOST_CASES: usize = 4096;

/// The name of the case that the assertions outside any function make.
const TOP_LEVEL: &str = "<module>";

struct Test<'t> {
    name: String,
    /// Its class with that one's decorators, if it is a method, and then itself with its own.
    groups: Vec<Suite<'t>>,
    def: Placed<'t>,
}

fn collect<'t>(mut suite: Suite<'t>, class: Option<(&str, &Suite<'t>)>, found: &mut Vec<Test<'t>>) {
    while !suite.is_empty() {
        let group = suite.next_decorated();
        let (Some(def), Some(name)) = (group.clone().last(), member_name(&group)) else { continue };
        let is_script = || group.clone().any(|line| line.line().is_decorator() && !line.line().text().contains("test"));
        if def.line().starts_with("def") && name.starts_with("test") && !is_script() {
            let name = class.map_or(name.to_string(), |(class, _)| format!("{class}::{name}"));
            // A later function of one name replaces the earlier.
            found.retain(|known| known.name != name);
            found.push(Test {
                name,
                groups: class.map(|(_, group)| group.clone()).into_iter().chain([group]).collect(),
                def,
            });
        } else if def.line().starts_with("class") && name.starts_with("Test") && class.is_none() && !is_script() {
            collect(def.body(), Some((&name, &group)), found);
        }
    }
}

fn asserts_equality(placed: Placed) -> bool {
    !placed.line().opens_suite()
        && !placed.line().starts_with("from")
        && placed.line().text().contains("assert_structural_equal")
}

pub fn has_tests(tree: &Tree) -> bool {
    let is_test =
        |placed: Placed| ["def test", "class Test"].iter().any(|start| placed.line().text().starts_with(start));
    tree.top().any(|placed| is_test(placed) || asserts_equality(placed))
}

/// Runs the file of an environment, and then each of its tests. With a probe, it ends after the statement there, and
/// gives the value that was probed.
pub fn run(env: Env, dialect: Dialect, stage: &mut dyn Stage, probe: Option<TextSize>) -> Option<Probed> {
    let cx = Context { probe, ..Context::new(env, dialect) };
    let mut lowerer = Lowerer::running(cx, Store::of(env.file.clone()), env.file, env.resolver);
    lowerer.test = Some(Box::new(State { stage, expecting: 0, assertions: 0, stop: None }));
    lowerer.imply_names();
    lowerer.in_frame(Frame::new(ObjectId::MAIN, Arc::default()), |lowerer| {
        lowerer.set_local("__name__", Value::Str("tests".into()));
        lowerer.import_file(env.file.tree.top())?;
        lowerer.run_tests(env.file.tree.top())
    });
    lowerer.probed
}

impl Lowerer<'_> {
    /// Hands the stage the outcome of what has just run. `None` if it wants no more.
    fn finish_case(&mut self, name: String, at: Place) -> Option<()> {
        if self.python.interrupt.is_some() {
            self.give_up(at);
        }
        self.python.interrupt = None;
        let test = self.test.as_mut().filter(|_| self.probed.is_none())?;
        let case = Case { name, range: at.range(), assertions: std::mem::take(&mut test.assertions) };
        if test.stage.finish(case, test.stop.take()) { Some(()) } else { None }
    }

    /// Runs the statements outside any function. One that cannot be followed only makes its names unknown.
    fn import_file(&mut self, mut suite: Suite) -> Option<()> {
        while !suite.is_empty() && self.probed.is_none() {
            let statement = suite.next_statement();
            let first = statement.peek()?;
            let is_followed = matches!(self.budgeted(|lowerer| lowerer.run_statement(statement.clone())), Flow::Next);
            let has_failed = self.test.as_ref()?.stop.as_ref().is_some_and(|stop| stop.cause == Cause::Mismatch);
            if asserts_equality(first) || has_failed {
                let source = first.source();
                self.finish_case(TOP_LEVEL.into(), Place { source: &source, span: source.span() })?;
            }
            self.python.interrupt = None;
            let test = self.test.as_mut()?;
            test.stop = None;
            test.assertions = 0;
            if !is_followed {
                self.forget(statement);
            }
        }
        Some(())
    }

    fn run_tests(&mut self, top: Suite) -> Option<()> {
        let mut tests = Vec::new();
        collect(top, None, &mut tests);
        let probe = self.cx.probe;
        let is_probed = |test: &Test| probe.is_some_and(|probe| (test.def.start()..test.def.end()).contains(&probe));
        let has_probe = tests.iter().any(is_probed);
        for test in tests.iter().filter(|test| !has_probe || is_probed(test)) {
            let source = test.def.source();
            let at = Place { source: &source, span: Span::of(1) };
            let Ok(rows) = self.afresh(|lowerer| lowerer.rows(test, at)) else {
                self.give_up(at);
                self.finish_case(test.name.clone(), at)?;
                continue;
            };
            let count = rows.len();
            for (index, row) in rows.into_iter().enumerate() {
                if self.afresh(|lowerer| lowerer.run_test(test, row, at)).is_err() {
                    self.give_up(at);
                }
                self.finish_case(if count > 1 { format!("{}[{index}]", test.name) } else { test.name.clone() }, at)?;
            }
        }
        Some(())
    }

    /// The parameters of each run of a test.
    fn rows(&mut self, test: &Test, at: Place) -> Eval<Vec<Row>> {
        let rows = self.parameter_rows(&test.groups, test.def, MOST_CASES + 1)?;
        let Some(first) = rows.first().filter(|_| rows.len() <= MOST_CASES) else {
            return Err(self.stop_test(&format!("it has no set of parameters, or more than {MOST_CASES}"), at));
        };
        let mut names = parameter_names(test.def).into_iter().skip(usize::from(test.groups.len() > 1));
        match names.find(|name| first.iter().all(|(given, _)| given != name)) {
            Some(name) => Err(self.stop_test(&format!("it needs the fixture `{name}`"), at)),
            None => Ok(rows),
        }
    }

    fn run_test(&mut self, test: &Test, row: Row, at: Place) -> Eval<Value> {
        let function = self.close(test.def, Callable::Helper, test.name.split("::").map(Into::into).collect())?;
        let instance = (test.groups.len() > 1).then(|| Arg::new(UNKNOWN, at));
        let named = row
            .into_iter()
            .map(|(name, value)| Arg { keyword: Some(Keyword::Computed(name.into())), ..Arg::new(value, at) });
        self.call(&function, &Args { call: at, callee: at, list: instance.into_iter().chain(named).collect() })
    }
}
