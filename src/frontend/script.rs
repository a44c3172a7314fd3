//! Evaluates the small pieces of Python that drive transformations: pass calls and schedule scripts.

use super::args::{Arg, Args, plain_attr};
use super::env::Host;
use super::lowerer::{Context, Lowerer, Mode};
use super::value::{Eval, Value};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::Dialect;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::{Attr, DType, Why};
use crate::syntax::ast::{ArgumentKind, ExprKind, Header, Statement, StatementKind};
use crate::syntax::{Line, Source, Suite, Tree};
use crate::text::{TextRange, TextSize};

impl Datum {
    fn of(value: &Value) -> Option<Datum> {
        match value {
            Value::Handle(handle) => Some(Datum::Handle(*handle)),
            Value::Tuple(items) | Value::List(items) => {
                items.iter().map(Datum::of).collect::<Option<_>>().map(Datum::List)
            }
            other => plain_attr(other).map(Datum::Attr),
        }
    }

    pub fn value(&self) -> Value {
        match self {
            Datum::Handle(handle) => Value::Handle(*handle),
            Datum::List(items) => Value::List(items.iter().map(Datum::value).collect()),
            Datum::Attr(Attr::Int(value)) => Value::Int(*value),
            Datum::Attr(_) => Value::None,
        }
    }
}

/// Carries out the methods that a script calls on `sch`.
pub trait Driver {
    /// `None` stops the script; the driver keeps the reason.
    fn call(&mut self, call: &Invocation, at: TextRange) -> Option<Datum>;
}

/// The handle that `sch` is.
const SCHEDULE: usize = usize::MAX;

/// Runs a schedule script, or a trace with its `def apply_trace` line. An error is a fault of the script itself.
pub fn run(text: &str, driver: &mut dyn Driver) -> Result<(), Diagnostic> {
    let (tree, host) = (Tree::parse(text), Host::default());
    let mut lowerer = Lowerer::new(Context::new(host.at(host.now(0)), Dialect::default()), Mode::Host);
    lowerer.driver = Some(driver);
    lowerer.scopes.capture("sch".into(), Value::Handle(SCHEDULE));
    // As a name of the script itself, so that a `lambda` sees it.
    lowerer.scopes.bind("T".into(), Value::Namespace(super::Namespace::TIR), TextRange::up_to(TextSize::of(text)));
    // Without a report, it was the driver that stopped.
    let _ = lowerer.script_suite(tree.top());
    lowerer.diagnostics.into_iter().next().map_or(Ok(()), Err)
}

/// Reads `Name` or `prefix.Name(arguments)`.
pub fn read_call(text: &str) -> Result<Invocation, String> {
    let (line, host) = (Line::new(text.trim()), Host::default());
    let invalid = || {
        format!(
            "`{}` is not a call such as `LambdaLift` or `relax.DeadCodeElimination([\"main\"])`",
            text.escape_debug()
        )
    };
    let Ok([Statement { kind: StatementKind::Expr(expr), .. }]) = line.syntax().map(|syntax| &syntax.statements[..])
    else {
        return Err(invalid());
    };
    let (callee, arguments) =
        if let ExprKind::Call(callee, arguments) = &expr.kind { (&**callee, &arguments[..]) } else { (expr, &[][..]) };
    let source = line.source(TextSize::new(0));
    let mut lowerer = Lowerer::new(Context::new(host.at(host.now(0)), Dialect::default()), Mode::Host);
    let args: Vec<Arg> = arguments
        .iter()
        .map(|argument| {
            let keyword = if let ArgumentKind::Keyword(name) = argument.kind { Some(name) } else { None };
            Arg { keyword, ..lowerer.eval(&source, &argument.value) }
        })
        .collect();
    match callee.kind {
        ExprKind::Name | ExprKind::Attribute(_) => {
            invocation(source.text(callee.span), &args).map_err(|arg| format!("`{}` is not a literal", arg.at.text()))
        }
        _ => Err(invalid()),
    }
}

pub(super) fn invocation<'a, 's>(name: &str, args: &'a [Arg<'s>]) -> Result<Invocation, &'a Arg<'s>> {
    let mut call = Invocation { name: name.into(), positional: Vec::new(), keywords: Vec::new() };
    for arg in args {
        let value = Datum::of(&arg.value).ok_or(arg)?;
        match arg.keyword() {
            Some(keyword) => call.keywords.push((keyword.into(), value)),
            None => call.positional.push(value),
        }
    }
    Ok(call)
}

impl Lowerer<'_> {
    pub fn method_call(&mut self, method: &str, args: &Args) -> Eval<Value> {
        let list: Vec<Arg> = args.list.iter().map(|arg| self.with_lambda_traced(arg)).collect();
        let call = invocation(method, &list).map_err(|arg| self.not_followed(arg))?;
        let result = self.driver.as_mut().ok_or(Why::Host)?.call(&call, args.call.range());
        result.map(|result| result.value()).ok_or(Why::Reported)
    }

    /// Turns a Python function into an index map. Its parameters take the type of whatever they meet.
    pub fn with_lambda_traced<'s>(&mut self, arg: &Arg<'s>) -> Arg<'s> {
        let Value::Closure(closure) = &arg.value else { return arg.clone() };
        let traced = self.index_map(closure, DType::HOST_INT, arg.at);
        Arg { value: traced.map_or_else(Value::Unknown, |map| Value::of_attr(Attr::Lambda(map.into()))), ..arg.clone() }
    }

    fn not_followed(&mut self, arg: &Arg) -> Why {
        match arg.value {
            Value::Unknown(Why::Reported) => Why::Reported,
            _ => self.report(
                Rule::InvalidArgument,
                arg.at,
                format!("the value of `{}` cannot be worked out", arg.at.text()),
            ),
        }
    }

    fn script_value<'s>(&mut self, source: &'s Source<'s>, expr: &'s crate::syntax::ast::Expr) -> Eval<Arg<'s>> {
        let value = self.eval(source, expr);
        if value.value.unknown().is_some() || !self.diagnostics.is_empty() {
            Err(self.not_followed(&value))
        } else {
            Ok(value)
        }
    }

    fn script_suite(&mut self, suite: Suite) -> Eval<()> {
        for placed in suite {
            let line = self.begin(placed).map_err(|_| Why::Reported)?;
            let run_body = |lowerer: &mut Self| {
                line.syntax
                    .statements
                    .iter()
                    .try_for_each(|statement| lowerer.script_statement(&line.source, statement))?;
                lowerer.script_suite(placed.body())
            };
            match &line.syntax.header {
                None => run_body(self)?,
                Some(Header::Def(def)) if line.source.token(def.name) == "apply_trace" => run_body(self)?,
                Some(Header::For { target, iterable }) => {
                    let iterable = self.script_value(&line.source, iterable)?;
                    for item in self.iterate(&iterable.value).map_err(|_| self.not_followed(&iterable))? {
                        self.unpack(&line.source, target, Arg::new(item, iterable.at), &mut |lowerer, name, item| {
                            lowerer.bind(name, item.value)
                        });
                        run_body(self)?;
                    }
                }
                Some(_) => return Err(self.unsupported(line.head(), "a schedule script")),
            }
        }
        Ok(())
    }

    fn script_statement(&mut self, source: &Source, statement: &Statement) -> Eval<()> {
        match &statement.kind {
            StatementKind::Expr(expr) => drop(self.script_value(source, expr)?),
            StatementKind::Assign { targets, value } => {
                let value = self.script_value(source, value)?;
                for target in targets {
                    self.unpack(source, target, value.clone(), &mut |lowerer, name, item| {
                        lowerer.bind(name, item.value)
                    });
                }
            }
            StatementKind::Import(_) | StatementKind::Pass => {}
            _ => return Err(self.unsupported(super::args::Place { source, span: statement.span }, "a schedule script")),
        }
        if self.diagnostics.is_empty() { Ok(()) } else { Err(Why::Reported) }
    }
}
