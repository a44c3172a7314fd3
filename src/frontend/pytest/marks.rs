//! The values that pytest gives to the parameters of a test.

use smol_str::SmolStr;

use crate::frontend::args::Place;
use crate::frontend::closure::parameters;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::ast::{Expr, ExprKind, Header, Span, StatementKind};
use crate::syntax::{Placed, Source, Suite};

/// Values for some parameters.
pub type Row = Vec<(SmolStr, Value)>;

pub fn parameter_names(def: Placed) -> Vec<SmolStr> {
    let named = parameters(def).unwrap_or_default().into_iter().filter(|(_, parameter)| parameter.default.is_none());
    named.filter_map(|(source, parameter)| Some(source.token(parameter.name?).into())).collect()
}

/// The marks that a line puts on tests, as a decorator or by assigning to `pytestmark`.
fn marks<'t>(line: Placed<'t>) -> &'t [Expr] {
    let Ok(syntax) = line.line().syntax() else { return &[] };
    match (&syntax.header, syntax.statements.first().map(|first| &first.kind)) {
        (Some(Header::Decorator(mark)), _) => std::slice::from_ref(mark),
        (_, Some(StatementKind::Assign { value, .. })) => match &value.bare().kind {
            ExprKind::List(marks) | ExprKind::Tuple(marks) => marks,
            _ => std::slice::from_ref(value),
        },
        _ => &[],
    }
}

impl Lowerer<'_> {
    /// The parameters of each run of a test, up to `most` runs. `groups` has its class and itself, with their
    /// decorators.
    pub fn parameter_rows(&mut self, groups: &[Suite], def: Placed, most: usize) -> Eval<Vec<Row>> {
        let file = self.python.file.clone();
        let is_for_all = |line: &Placed| line.line().starts_with("pytestmark");
        let decorators = groups.iter().flat_map(Suite::clone).filter(|line| line.line().is_decorator());
        let for_all = self
            .python
            .heap
            .lookup(crate::frontend::ObjectId::MAIN, "pytestmark")
            .map(|_| file.tree.top().filter(is_for_all));
        let mut factors: Vec<Vec<Row>> = Vec::new();
        for line in for_all.into_iter().flatten().collect::<Vec<_>>().into_iter().chain(decorators) {
            let source = line.source();
            for mark in marks(line) {
                match self.mark(&source, mark) {
                    Ok(rows) => factors.extend(rows),
                    // Outside a run of the tests, any other mark only decides whether these values are used.
                    Err(_) if self.test.is_none() && !source.words().any(|word| matches!(word, "skip" | "xfail")) => {}
                    Err(_) => return Err(self.give_up(Place { source: &source, span: mark.span })),
                }
            }
        }
        let source = def.source();
        for name in parameter_names(def) {
            let is_given = factors.iter().flatten().flatten().any(|(known, _)| *known == name);
            if let (false, Some(Value::Fixture(choices))) = (is_given, self.read_local(&name)) {
                let choices = self.iterate(&choices, Place { source: &source, span: Span::of(1) })?;
                factors.push(choices.into_iter().map(|choice| vec![(name.clone(), choice)]).collect());
            }
        }
        Ok(factors.iter().fold(vec![Row::new()], |rows, factor| {
            factor
                .iter()
                .flat_map(|choice| rows.iter().map(move |row| [&row[..], choice].concat()))
                .take(most)
                .collect()
        }))
    }

    /// The rows that a mark gives, if it is a `parametrize`.
    fn mark<'s>(&mut self, source: &'s Source<'s>, mark: &'s Expr) -> Eval<Option<Vec<Row>>> {
        let (callee, arguments) = match &mark.kind {
            ExprKind::Call(callee, arguments) => (&**callee, &arguments[..]),
            _ => (mark, &[][..]),
        };
        let callee = self.eval(source, callee);
        let Value::Path(path) = &callee.value else { return Err(Why::Host) };
        match (path.strip_prefix("pytest.mark.").ok_or(Why::Host)?, arguments) {
            ("skipif", [condition, ..]) if self.is_surely_false(source, &condition.value) => Ok(None),
            (mark @ ("skip" | "skipif" | "xfail" | "usefixtures"), _) => {
                Err(self.stop_test(&format!("it is marked `{mark}`"), callee.at))
            }
            ("parametrize", [names, rows, ..]) if !source.words().any(|word| word == "indirect") => {
                let names = self.eval(source, &names.value).value;
                let rows = self.eval_live(source, &rows.value);
                let rows = self.iterate(&rows.value, rows.at)?;
                let rows: Vec<Option<Row>> = rows.iter().map(|row| self.row(&names, row)).collect();
                // A test counts as run only if all its rows are.
                let is_usable = self.test.is_none() || rows.iter().all(Option::is_some);
                if is_usable { Ok(Some(rows.into_iter().flatten().collect())) } else { Err(Why::Host) }
            }
            ("parametrize", _) => Err(Why::Host),
            _ => Ok(None),
        }
    }

    /// An unknown condition does not end the test, so that it is skipped for its mark.
    fn is_surely_false<'s>(&mut self, source: &'s Source<'s>, condition: &'s Expr) -> bool {
        let test = self.test.take();
        let holds = self.eval(source, condition).value.truth();
        self.python.interrupt = None;
        self.test = test;
        holds == Some(false)
    }

    /// One row of a `parametrize`, by the names that it is given.
    fn row(&mut self, names: &Value, row: &Value) -> Option<Row> {
        let is_single = matches!(names, Value::Str(only) if !only.contains(','));
        let names: Vec<SmolStr> = match names {
            Value::Str(list) => {
                list.split(',').map(str::trim).filter(|name| !name.is_empty()).map(Into::into).collect()
            }
            other => other.as_items()?.iter().map(Value::as_str).collect::<Option<_>>()?,
        };
        let values = match row {
            Value::Fixture(values) => values.as_items()?.to_vec(),
            // It may be a `pytest.param` with marks.
            Value::Unknown(_) => return None,
            _ if is_single => vec![row.clone()],
            _ => self.items(row)?.to_vec(),
        };
        (names.len() == values.len()).then(|| names.into_iter().zip(values).collect())
    }
}
