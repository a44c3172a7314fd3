//! Evaluates the small pieces of Python that drive transformations: pass calls and schedule scripts.

use std::sync::Arc;

use super::args::{Arg, Args, Keyword, Place, plain_attr};
use super::env::Env;
use super::lowerer::{Context, Lowerer, Mode};
use super::python::{File, Flow, Frame, Interrupt, ObjectId, Store};
use super::value::{Eval, Value};
use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::Dialect;
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::{Attr, DType, Why};
use crate::syntax::ast::{ArgumentKind, ExprKind, Statement, StatementKind};
use crate::syntax::{Line, Suite, Tree};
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

/// A name that no script can spell, and that is bound once the script has called a method of the schedule.
const HAS_STEPPED: &str = "has stepped";

/// Runs a schedule script, or a trace with its `def apply_trace` line. An error is a fault of the script itself.
pub fn run(text: &str, driver: &mut dyn Driver) -> Result<(), Diagnostic> {
    let file = Arc::new(File { tree: Tree::parse(text), ..File::default() });
    let mut lowerer =
        Lowerer::running(Context::new(Env::empty(), Dialect::default()), Store::of(file.clone()), &file, None);
    lowerer.driver = Some(driver);
    lowerer.in_frame(Frame::new(ObjectId::MAIN, Arc::default()), |lowerer| {
        lowerer.set_local("sch", Value::Handle(SCHEDULE));
        lowerer.set_local("T", Value::Namespace(super::Namespace::TIR));
        lowerer.run_script(file.tree.top());
    });
    // Without a report, it was the driver that stopped.
    lowerer.diagnostics.into_iter().next().map_or(Ok(()), Err)
}

/// Reads `Name` or `prefix.Name(arguments)`.
pub fn read_call(text: &str) -> Result<Invocation, String> {
    let line = Line::new(text.trim());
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
    let mut lowerer = Lowerer::new(Context::new(Env::empty(), Dialect::default()), Mode::Host);
    let args: Vec<Arg> = arguments
        .iter()
        .map(|argument| {
            let keyword =
                if let ArgumentKind::Keyword(name) = argument.kind { Some(Keyword::Written(name)) } else { None };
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
        let call = invocation(method, &list).map_err(|arg| self.stop_script(arg.at))?;
        let range = self.main_range(args.call);
        let Some(result) = self.driver.as_mut().ok_or(Why::Host)?.call(&call, range) else {
            self.python.interrupt = Some(Interrupt::Abandoned(Why::Reported));
            return Err(Why::Reported);
        };
        self.python.heap.set(ObjectId::IMPLIED, HAS_STEPPED, Value::Bool(true));
        Ok(self.adopted(result.value()))
    }

    /// Turns a Python function into an index map. Its parameters take the type of whatever they meet.
    pub fn with_lambda_traced<'s>(&mut self, arg: &Arg<'s>) -> Arg<'s> {
        let Value::Closure(closure) = &arg.value else { return arg.clone() };
        let traced = self.index_map(closure, DType::HOST_INT, arg.at);
        Arg { value: traced.map_or_else(Value::Unknown, |map| Value::of_attr(Attr::Lambda(map.into()))), ..arg.clone() }
    }

    /// Ends the script, if one is running, at code whose value is not known.
    pub fn stop_script(&mut self, at: Place) -> Why {
        if self.driver.is_some() && self.python.interrupt.is_none() {
            let message = format!("the value of `{}` cannot be worked out", at.text());
            self.emit(Diagnostic::new(Rule::InvalidArgument, self.main_range(at), message));
            self.python.interrupt = Some(Interrupt::Abandoned(Why::Reported));
        }
        Why::Reported
    }

    fn run_script(&mut self, top: Suite) {
        top.clone().for_each_nested(&mut |placed| drop(self.begin(placed)));
        if !self.diagnostics.is_empty()
            || !matches!(self.run_suite(top.clone()), Flow::Next)
            || self.read_local(HAS_STEPPED).is_some()
        {
            return;
        }
        // A trace only defines its function.
        if let (Some(trace), Some(first)) = (self.read_local("apply_trace"), top.peek()) {
            let source = first.source();
            let _ =
                self.call_with(&trace, vec![Value::Handle(SCHEDULE)], Place { source: &source, span: source.span() });
        }
    }
}
