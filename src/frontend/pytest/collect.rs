//! Finds a file's tests, and the values that pytest gives their parameters.

use smol_str::SmolStr;

use super::{Case, Cause, Frame, Stage, State, Stop};
use crate::dialect::Dialect;
use crate::frontend::args::Place;
use crate::frontend::env::Host;
use crate::frontend::host::parameter_names;
use crate::frontend::lowerer::{Context, Lowerer, Mode, Probed};
use crate::frontend::unit::member_name;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::{ExprKind, Header, Span};
use crate::syntax::{Placed, Suite, Tree};
use crate::text::TextSize;

/// Of one test function.
const MOST_CASES: usize = 4096;

/// Values for some parameters.
type Row = Vec<(SmolStr, Value)>;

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

pub fn has_tests(tree: &Tree) -> bool {
    tree.top().any(|placed| ["def test", "class Test"].iter().any(|start| placed.line().text().starts_with(start)))
}

/// Runs the file and then each of its tests. With a probe, it ends after the statement there, and gives the value
/// that was probed.
pub fn run(tree: &Tree, dialect: Dialect, stage: &mut dyn Stage, probe: Option<TextSize>) -> Option<Probed> {
    let host = Host::default();
    let mut lowerer = Lowerer::new(Context { probe, ..Context::new(host.at(host.now(0)), dialect) }, Mode::Host);
    let budget = lowerer.budget;
    let names = [("print", Value::Path("print".into())), ("__name__", Value::Str("tests".into()))];
    lowerer.test = Some(Box::new(State {
        stage,
        frames: vec![Frame {
            names: names.into_iter().map(|(name, value)| (name.into(), value)).collect(),
            parent: None,
        }],
        current: 0,
        functions: Vec::new(),
        is_open: false,
        depth: 0,
        catching: 0,
        assertions: 0,
        stop: None,
    }));
    lowerer.import_file(tree.top());
    let mut tests = Vec::new();
    collect(tree.top(), None, &mut tests);
    let is_probed = |test: &Test| probe.is_some_and(|probe| (test.def.start()..test.def.end()).contains(&probe));
    let has_probe = tests.iter().any(is_probed);
    for test in tests.iter().filter(|test| !has_probe || is_probed(test)) {
        let source = test.def.source();
        let rows = lowerer.rows(test).unwrap_or_else(|_| vec![Row::new()]);
        let count = rows.len();
        for (index, row) in rows.into_iter().enumerate() {
            if lowerer.probed.is_some() {
                return lowerer.probed;
            }
            lowerer.budget = budget;
            if lowerer.run_function(test.def, 0, row).is_err() {
                lowerer.give_up(Place { source: &source, span: Span::of(1) });
            }
            let state = lowerer.test.as_mut()?;
            let name = if count > 1 { format!("{}[{index}]", test.name) } else { test.name.clone() };
            let case =
                Case { name, range: source.range(Span::of(1)), assertions: std::mem::take(&mut state.assertions) };
            if !state.stage.finish(case, state.stop.take()) {
                return None;
            }
        }
    }
    lowerer.probed
}

impl<'a> Lowerer<'a> {
    /// Runs the statements outside any function. One that cannot be followed only makes its names unknown.
    fn import_file(&mut self, mut suite: Suite<'a>) {
        let (mut has_branched, budget) = (false, self.budget);
        while !suite.is_empty() && self.probed.is_none() {
            let group = suite.next_decorated();
            self.budget = budget;
            if self.test_group(group.clone(), &mut has_branched).is_ok() {
                continue;
            }
            let Some(test) = &mut self.test else { return };
            (test.stop, test.assertions) = (None, 0);
            if group
                .clone()
                .last()
                .is_some_and(|last| ["def", "class"].iter().any(|word| last.line().starts_with(word)))
            {
                continue;
            }
            group.for_each_nested(&mut |placed| {
                let source = placed.source();
                for (_, name) in source.names(source.span()) {
                    // It may have bound the name, or changed what the name holds.
                    let is_kept = matches!(
                        test.get(name),
                        Some(Value::Path(_) | Value::Namespace(_) | Value::Closure(_) | Value::Builtin(_))
                    );
                    if !is_kept {
                        test.frames[0].names.insert(name.into(), Value::Unknown(Why::Host));
                    }
                }
            });
        }
    }

    fn skip(&mut self, at: Place, message: String) -> Why {
        let stop = Stop { cause: Cause::Unfollowed, range: at.range(), message };
        self.running().map_or(Why::Host, |test| test.halt(stop))
    }

    /// The parameters of each run of a test.
    fn rows(&mut self, test: &Test) -> Eval<Vec<Row>> {
        let source = test.def.source();
        let at = Place { source: &source, span: Span::of(1) };
        if self.running()?.get("pytestmark").is_some() {
            return Err(self.skip(at, "the marks in `pytestmark` are not followed".into()));
        }
        let mut factors: Vec<Vec<Row>> = Vec::new();
        for decorator in test.groups.iter().flat_map(Suite::clone).filter(|line| line.line().is_decorator()) {
            let source = decorator.source();
            let whole = Place { source: &source, span: Span { first: 1, ..source.span() } };
            factors.extend(self.mark(decorator).map_err(|_| self.give_up(whole))?);
        }
        for (index, name) in parameter_names(test.def).into_iter().enumerate() {
            let is_given = factors.iter().flatten().flatten().any(|(known, _)| *known == name);
            let choices = match self.running()?.get(&name) {
                _ if is_given => continue,
                _ if index == 0 && test.groups.len() > 1 => vec![Value::Unknown(Why::Host)],
                Some(Value::Fixture(choices)) => self.iterate(&choices)?,
                _ => return Err(self.skip(at, format!("it needs the fixture `{name}`"))),
            };
            factors.push(choices.into_iter().map(|choice| vec![(name.clone(), choice)]).collect());
        }
        let count = factors.iter().try_fold(1usize, |count, factor| count.checked_mul(factor.len()));
        if count.is_none_or(|count| count == 0 || count > MOST_CASES) {
            return Err(self.skip(at, format!("it has no set of parameters, or more than {MOST_CASES}")));
        }
        Ok(factors.iter().fold(vec![Row::new()], |rows, factor| {
            factor.iter().flat_map(|choice| rows.iter().map(move |row| [&row[..], choice].concat())).collect()
        }))
    }

    /// The rows that a decorator gives, if it is a `parametrize`.
    fn mark(&mut self, decorator: Placed) -> Eval<Option<Vec<Row>>> {
        let source = decorator.source();
        let Ok(Some(Header::Decorator(expr))) = decorator.line().syntax().map(|syntax| &syntax.header) else {
            return Err(Why::Host);
        };
        let (callee, arguments) = if let ExprKind::Call(callee, arguments) = &expr.kind {
            (&**callee, &arguments[..])
        } else {
            (expr, &[][..])
        };
        let callee = self.known(&source, callee)?;
        let Value::Path(path) = &callee.value else { return Err(Why::Host) };
        match (path.strip_prefix("pytest.mark.").ok_or(Why::Host)?, arguments) {
            (mark @ ("skip" | "skipif" | "xfail" | "usefixtures"), _) => {
                Err(self.skip(callee.at, format!("it is marked `{mark}`")))
            }
            ("parametrize", [names, rows, ..]) if !source.words().any(|word| word == "indirect") => {
                let (names, rows) = (self.known(&source, &names.value)?, self.known(&source, &rows.value)?);
                let rows = self.iterate(&rows.value)?;
                rows.iter().map(|row| self.parameter_row(&names, row)).collect::<Option<_>>().map(Some).ok_or(Why::Host)
            }
            ("parametrize", _) => Err(Why::Host),
            _ => Ok(None),
        }
    }
}
