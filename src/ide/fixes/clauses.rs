//! Declares what the code already does: an output of a dataflow block, or a function's side effects.

use super::Fix;
use super::place::{self, insertion};
use crate::diagnostic::Diagnostic;
use crate::syntax::ast::{Argument, ArgumentKind, Expr, ExprKind, Header, Span, StatementKind};
use crate::syntax::{Placed, Source};
use crate::text::TextEdit;
use crate::workspace::Analysis;

/// Lists an escaping variable in the `R.output` of the block that binds it.
pub fn output(analysis: &Analysis, diagnostic: &Diagnostic) -> Option<Fix> {
    let name = analysis.document.slice(diagnostic.range);
    let block = place::parent(analysis, place::line(analysis, diagnostic.related.first()?.0.start())?)?;
    let Some(Header::With(items)) = &block.line().syntax().ok()?.header else { return None };
    let (namespace, _) = member_call(&block.source(), &items.first()?.context, "dataflow")?;
    let output = format!("{}.output", block.source().text(namespace.span));
    let extended = |placed: Placed| {
        placed.line().syntax().ok()?.statements.iter().find_map(|statement| {
            let StatementKind::Expr(call) = &statement.kind else { return None };
            let (_, arguments) = member_call(&placed.source(), call, "output")?;
            Some(appended(&placed.source(), call, arguments, &name))
        })
    };
    let edit = block.body().find_map(extended).or_else(|| {
        let indentation = analysis.document.slice(place::indentation(analysis, block.body().peek()?));
        Some(insertion(block.end(), format!("{indentation}{output}({name}){}", place::terminator(block))))
    })?;
    Some(Fix::new(format!("Add `{name}` to `{output}`"), vec![edit]))
}

/// Gives `pure=False` to the decorator that the diagnostic points to.
pub fn impurity(analysis: &Analysis, diagnostic: &Diagnostic) -> Option<Fix> {
    let placed = place::line(analysis, diagnostic.related.first()?.0.start())?;
    let Some(Header::Decorator(decorator)) = &placed.line().syntax().ok()?.header else { return None };
    let source = placed.source();
    let is_purity =
        |argument: &&Argument| matches!(argument.kind, ArgumentKind::Keyword(key) if source.token(key) == "pure");
    let edit = match &decorator.kind {
        ExprKind::Call(_, arguments) => match arguments.iter().find(is_purity).map(|argument| &argument.value) {
            Some(Expr { kind: ExprKind::Bool(true), span }) => {
                TextEdit { range: source.range(*span), text: "False".into() }
            }
            // The author computes it, and the computation would be lost.
            Some(_) => return None,
            None => appended(&source, decorator, arguments, "pure=False"),
        },
        // Any other name may stand for a decorator that already has its arguments.
        _ if source.token(decorator.span.last) != "function" => return None,
        _ => insertion(source.range(decorator.span).end(), "(pure=False)".into()),
    };
    Some(Fix::new("Mark the function `pure=False`".into(), vec![edit]))
}

/// The owner and the arguments of `owner.member(...)`.
fn member_call<'a>(source: &Source, call: &'a Expr, member: &str) -> Option<(&'a Expr, &'a [Argument])> {
    let ExprKind::Call(callee, arguments) = &call.kind else { return None };
    let ExprKind::Attribute(owner) = &callee.kind else { return None };
    (source.token(callee.span.last) == member).then_some((owner, arguments))
}

fn appended(source: &Source, call: &Expr, arguments: &[Argument], argument: &str) -> TextEdit {
    match arguments.last() {
        Some(last) => insertion(source.range(last.value.span).end(), format!(", {argument}")),
        None => insertion(source.range(Span::of(call.span.last)).start(), argument.into()),
    }
}
