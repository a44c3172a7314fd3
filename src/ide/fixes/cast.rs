//! Converts operands whose dtypes differ, in each direction.

use super::Fix;
use super::place::{self, insertion};
use crate::frontend::{Namespace, Value};
use crate::ide::cursor::Cursor;
use crate::ir::DType;
use crate::syntax::Source;
use crate::syntax::ast::{Expr, ExprKind, Span, StatementKind};
use crate::text::TextRange;
use crate::workspace::Analysis;

/// Finding an operand's dtype lowers the function again.
const MOST_OPERANDS: usize = 16;

pub fn casts(analysis: &Analysis, call: TextRange) -> Option<Vec<Fix>> {
    let placed = place::line(analysis, call.start())?;
    let source = placed.source();
    let operation = placed.line().syntax().ok()?.statements.iter().find_map(|statement| match &statement.kind {
        StatementKind::Assign { value, .. }
        | StatementKind::Annotated { value: Some(value), .. }
        | StatementKind::Return(Some(value))
        | StatementKind::Expr(value) => expression_at(&source, value, call),
        _ => None,
    })?;
    let operands = parts(operation).into_iter().map(Expr::bare).flat_map(|operand| match operand.kind {
        ExprKind::Tuple(_) | ExprKind::List(_) => parts(operand),
        _ => vec![operand],
    });
    let tensors: Vec<(Span, DType)> = operands
        .take(MOST_OPERANDS)
        .filter_map(|operand| Some((operand.bare().span, dtype(analysis, &source, operand.bare())?)))
        .collect();
    let mut dtypes = Vec::new();
    for (_, dtype) in &tensors {
        if !dtypes.contains(dtype) {
            dtypes.push(*dtype);
        }
    }
    // Beside two other dtypes, a boolean operand is a condition. Converting to it would pass, and lose the values.
    if dtypes.len() > 2 {
        dtypes.retain(|dtype| !dtype.is_bool());
    }
    let relax = place::alias(&Cursor::at(analysis, placed.start())?, Namespace::RELAX)?;
    let cast = |(from, to): (DType, DType)| {
        let spans: Vec<Span> = tensors.iter().filter(|(_, dtype)| *dtype == from).map(|(span, _)| *span).collect();
        let subject = match spans[..] {
            [only] if !source.text(only).contains(['\r', '\n']) => format!("`{}`", source.text(only)),
            [_] => "the operand".into(),
            _ => "the operands".into(),
        };
        let edits = spans.iter().map(|span| source.range(*span)).flat_map(|range| {
            [insertion(range.start(), format!("{relax}.astype(")), insertion(range.end(), format!(", \"{to}\")"))]
        });
        Fix::new(format!("Convert {subject} from {from} to {to}"), edits.collect())
    };
    let directions = dtypes.iter().flat_map(|from| dtypes.iter().map(move |to| (*from, *to)));
    Some(directions.filter(|(from, to)| from != to).map(cast).collect())
}

fn parts(expr: &Expr) -> Vec<&Expr> {
    match &expr.kind {
        ExprKind::Call(_, arguments) => arguments.iter().map(|argument| &argument.value).collect(),
        ExprKind::Binary(_, operands) => operands.iter().collect(),
        ExprKind::Tuple(items) | ExprKind::List(items) => items.iter().collect(),
        ExprKind::Parenthesized(inner) | ExprKind::Unary(_, inner) | ExprKind::Subscript(inner, _) => vec![inner],
        _ => Vec::new(),
    }
}

fn expression_at<'a>(source: &Source, mut expr: &'a Expr, range: TextRange) -> Option<&'a Expr> {
    while source.range(expr.span) != range {
        expr = parts(expr).into_iter().find(|part| source.range(part.span).contains_range(range))?;
    }
    Some(expr)
}

fn dtype(analysis: &Analysis, source: &Source, operand: &Expr) -> Option<DType> {
    // A probe finds the innermost expression, so it needs a token that is in none of the operand's parts.
    let own = match &operand.kind {
        ExprKind::Binary(_, operands) => operands[0].span.last + 1,
        ExprKind::Unary(..) => operand.span.first,
        ExprKind::Name | ExprKind::Call(..) | ExprKind::Subscript(..) => operand.span.last,
        _ => return None,
    };
    let (probed, _) = analysis.probe(source.range(Span::of(own)).start())?;
    match probed.value {
        Value::Relax(value) if probed.range == source.range(operand.span) => value.ty().as_tensor()?.dtype,
        _ => None,
    }
}
