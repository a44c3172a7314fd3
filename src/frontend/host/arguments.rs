//! Finds one set of values with which a function around definitions is really called: the first row of a
//! `parametrize`, or the literals of a call in the same file.

use smol_str::SmolStr;

use super::statements::expects_error;
use super::{Scope, UNKNOWN, Walk};
use crate::dialect::Dialect;
use crate::frontend::args::{Arg, Args};
use crate::frontend::closure::{Callable, Closure};
use crate::frontend::env::Host;
use crate::frontend::lowerer::{Context, Lowerer, Mode};
use crate::frontend::value::{Eval, Value};
use crate::syntax::ast::{Expr, ExprKind, Header, Span, StatementKind};
use crate::syntax::{Line, Placed, Suite};
use crate::text::TextSize;

type Named = Vec<(SmolStr, Value)>;

impl<'t> Walk<'t> {
    /// Values for some parameters of a function that is given with its decorators.
    pub(super) fn arguments(&self, group: Suite<'t>, outer: &Scope) -> Named {
        let (Some(function), Some(name)) = (group.clone().last(), outer.path.last()) else { return Named::new() };
        let names = parameter_names(function);
        if names.is_empty() {
            return Named::new();
        }
        if !name.starts_with("test") {
            let is_plain = group.parts().0.len() == 1 && outer.id == outer.for_functions;
            return is_plain.then(|| self.literal_arguments(function, name, outer)).flatten().unwrap_or_default();
        }
        let mut named: Named = group.filter_map(|decorator| self.first_row(decorator, outer)).flatten().collect();
        let env = self.outline.host.at(self.outline.host.now(outer.id));
        named.extend(names.into_iter().filter_map(|name| match env.get(&name)? {
            Value::Fixture(first) => Some((name, (*first).clone())),
            _ => None,
        }));
        named
    }

    /// What `@pytest.mark.parametrize` gives to the first run of a test.
    fn first_row(&self, decorator: Placed, scope: &Scope) -> Option<Named> {
        let Some(Header::Decorator(Expr { kind: ExprKind::Call(callee, arguments), .. })) =
            &decorator.line().syntax().ok()?.header
        else {
            return None;
        };
        let (source, mut lowerer) = (decorator.source(), self.lowerer(scope));
        if source.token(callee.span.last) != "parametrize" || source.words().any(|word| word == "indirect") {
            return None;
        }
        let (names, rows) =
            (lowerer.eval(&source, &arguments.first()?.value), lowerer.eval(&source, &arguments.get(1)?.value));
        lowerer.parameter_row(&names, rows.value.as_items()?.first()?)
    }

    fn literal_arguments(&self, function: Placed, name: &str, outer: &Scope) -> Option<Named> {
        let is_namesake =
            |placed: &&Placed| placed.line().starts_with("def") && placed.source().words().nth(1) == Some(name);
        if self.callers().iter().filter(|placed| placed.line().text().contains(name)).filter(is_namesake).count() != 1 {
            return None;
        }
        let Value::Closure(closure) = Closure::of_host(function, Callable::Helper, outer.id) else { return None };
        self.first_call(&[name], TextSize::new(0), |lowerer, args| lowerer.match_parameters(&closure, args))
    }

    /// Binds the parameters of a `@T.jit` function as its first `specialize` does. Returns the scope that holds them.
    pub(super) fn specialize(&mut self, function: Placed, name: &str, scope: &Scope) -> usize {
        let keyword = |arg: &Arg| Some((arg.keyword()?.into(), arg.value.clone()));
        let given: Option<Named> = self.first_call(&[name, ".", "specialize"], function.end(), |_, args| {
            Ok(args.list.iter().filter_map(keyword).collect())
        });
        let inner = self.nested(scope);
        for name in parameter_names(function) {
            let value = given.iter().flatten().find(|(known, _)| *known == name);
            self.bind(&inner, &name, value.map_or(UNKNOWN, |(_, value)| value.clone()), true);
        }
        inner.id
    }

    /// Reads the first call, from an offset on, whose callee is these tokens. Only its literals are known.
    fn first_call(
        &self,
        callee: &[&str],
        from: TextSize,
        read: impl Fn(&mut Lowerer, &Args) -> Eval<Named>,
    ) -> Option<Named> {
        let host = Host::default();
        let lines = self.callers().iter().filter(|placed| placed.start() >= from);
        lines.filter(|placed| placed.line().text().contains(callee[0])).find_map(|placed| {
            let line = Line::new(call_text(*placed, callee)?);
            let StatementKind::Expr(call) = &line.syntax().ok()?.statements.first()?.kind else { return None };
            let source = line.source(TextSize::new(0));
            let mut lowerer = Lowerer::new(Context::new(host.at(host.now(0)), Dialect::default()), Mode::Host);
            let (_, args) = lowerer.eval_arguments(&source, call).ok()?;
            read(&mut lowerer, &args).ok()
        })
    }

    fn callers(&self) -> &[Placed<'t>] {
        fn gather<'t>(suite: Suite<'t>, lines: &mut Vec<Placed<'t>>) {
            let mut is_ir = false;
            for placed in suite {
                // A call that is expected to fail says nothing about the usual values.
                if !is_ir && !expects_error(placed) && !placed.line().starts_with("try") {
                    lines.push(placed);
                    gather(placed.body(), lines);
                }
                let applies = |name| placed.line().text().contains(name);
                is_ir =
                    placed.line().is_decorator() && [".ir_module", ".prim_func", ".function"].into_iter().any(applies);
            }
        }
        self.callers.get_or_init(|| {
            let mut lines = Vec::new();
            self.top.iter().for_each(|top| gather(top.clone(), &mut lines));
            lines
        })
    }
}

impl Lowerer<'_> {
    /// One row of a `parametrize`, by the names that it is given.
    pub fn parameter_row(&mut self, names: &Arg, row: &Value) -> Option<Named> {
        let (names, values): (Vec<SmolStr>, _) = match &names.value {
            Value::Str(only) if !only.contains(',') => (vec![only.trim().into()], std::slice::from_ref(row)),
            Value::Str(list) => (list.split(',').map(|name| name.trim().into()).collect(), row.as_items()?),
            _ => (names.items()?.map(|name| self.string(&name).ok()).collect::<Option<_>>()?, row.as_items()?),
        };
        Some(names.into_iter().zip(values.iter().cloned()).collect())
    }
}

pub fn parameter_names(function: Placed) -> Vec<SmolStr> {
    let Ok(Some(Header::Def(def))) = function.line().syntax().map(|syntax| &syntax.header) else { return Vec::new() };
    let source = function.source();
    def.parameters.iter().filter_map(|piece| Some(source.names(piece.span).next()?.1.into())).collect()
}

/// The text of the first call in a line whose callee is these tokens.
fn call_text<'t>(placed: Placed<'t>, callee: &[&str]) -> Option<&'t str> {
    let source = placed.source();
    let words: Vec<&str> = source.words().collect();
    let first = (0..words.len()).find(|&at| {
        words[at..].strip_prefix(callee).is_some_and(|rest| rest.first() == Some(&"("))
            && (at == 0 || !matches!(words[at - 1], "." | "def"))
    })?;
    let mut depth = 0;
    let last = (first + callee.len()..words.len()).find(|&at| {
        depth += i32::from(words[at] == "(") - i32::from(words[at] == ")");
        depth == 0
    })?;
    Some(source.text(Span { first: first as u32, last: last as u32 }))
}
