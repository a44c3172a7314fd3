//! `match`. A pattern is read as the expression that is spelt the same.

use super::control::header;
use super::iteration::Resume;
use super::{Flow, UNKNOWN};
use crate::frontend::args::Place;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::Value;
use crate::syntax::ast::{ArgumentKind, BinaryOp, Expr, ExprKind, Header};
use crate::syntax::{Placed, Source, Suite};

impl Lowerer<'_> {
    pub(super) fn run_match(&mut self, head: Placed, subject: &Expr) -> Flow {
        if let Some(Resume::Position(taken)) = self.resumed() {
            return self.run_clause(head.body(), taken);
        }
        if !head.body().all(|case| matches!(header(case), Some(Header::Case { .. }))) {
            return self.unfollowed(head.alone());
        }
        let subject = self.eval_live(&head.source(), subject).value;
        self.run_cases(head.body(), 0, &subject)
    }

    fn run_cases(&mut self, cases: Suite, first: usize, subject: &Value) -> Flow {
        for (index, case) in cases.clone().enumerate().skip(first) {
            let Some(Header::Case { pattern, guard }) = header(case) else { continue };
            let source = case.source();
            let at = Place { source: &source, span: pattern.span };
            let mut captures = Vec::new();
            let mut matches = self.matches(&source, pattern, subject, &mut captures);
            if matches.is_none() {
                self.escape(subject);
                captures.clear();
                captured_names(&source, pattern, &mut |name| captures.push((name, UNKNOWN)));
            }
            if matches != Some(false) {
                captures.into_iter().for_each(|(name, value)| self.set_local(name, value));
                if let Some(guard) = guard {
                    let guard = self.eval_live(&source, guard).value;
                    matches = both(matches, self.truth(&guard, at));
                }
            }
            match matches {
                _ if self.python.interrupt.is_some() => return Flow::Unwind,
                Some(true) => return self.run_clause(cases, index),
                Some(false) => {}
                None => {
                    return self.alternatives(2, at, |lowerer, way| match way {
                        0 => lowerer.run_block(case),
                        _ => lowerer.run_cases(cases.clone(), index + 1, subject),
                    });
                }
            }
        }
        Flow::Next
    }

    fn matches<'s>(
        &mut self,
        source: &'s Source<'s>,
        pattern: &'s Expr,
        subject: &Value,
        captures: &mut Vec<(&'s str, Value)>,
    ) -> Option<bool> {
        let pattern = pattern.bare();
        let at = Place { source, span: pattern.span };
        match &pattern.kind {
            ExprKind::Name if at.text() == "_" => Some(true),
            ExprKind::Name => {
                captures.push((at.text(), subject.clone()));
                Some(true)
            }
            ExprKind::Starred(inner) => self.matches(source, inner, subject, captures),
            ExprKind::Binary(BinaryOp::BitOr, choices) => Some(
                self.matches(source, &choices[0], subject, captures)?
                    || self.matches(source, &choices[1], subject, captures)?,
            ),
            ExprKind::Tuple(patterns) | ExprKind::List(patterns) => {
                let Some(items) = self.items(subject) else { return subject.is_scalar().then_some(false) };
                let Some(shares) = self.split_for(patterns, items.to_vec()) else { return Some(false) };
                for (pattern, share) in patterns.iter().zip(&shares) {
                    if !self.matches(source, pattern, share, captures)? {
                        return Some(false);
                    }
                }
                Some(true)
            }
            ExprKind::Call(class, arguments) => {
                let class = self.eval_live(source, class).value;
                if !self.is_instance(subject, &class)? {
                    return Some(false);
                }
                for argument in arguments {
                    let ArgumentKind::Keyword(name) = argument.kind else { return None };
                    let attribute = self.attribute(subject, at.token(name)).ok()?;
                    if !self.matches(source, &argument.value, &attribute, captures)? {
                        return Some(false);
                    }
                }
                Some(true)
            }
            ExprKind::Dict(_) => None,
            ExprKind::None | ExprKind::Bool(_) => {
                let singleton = self.eval_live(source, pattern).value;
                self.identical(subject, &singleton)
            }
            _ => {
                let literal = self.eval_live(source, pattern).value;
                self.equal(subject, &literal, at)
            }
        }
    }
}

/// `left and right`, where either may be unknown.
pub(super) fn both(left: Option<bool>, right: Option<bool>) -> Option<bool> {
    if left == Some(false) || right == Some(false) { Some(false) } else { left.and(right) }
}

fn captured_names<'s>(source: &Source<'s>, pattern: &Expr, found: &mut impl FnMut(&'s str)) {
    match &pattern.kind {
        ExprKind::Name => found(source.text(pattern.span)),
        ExprKind::Attribute(_) => {}
        ExprKind::Call(_, arguments) => {
            arguments.iter().for_each(|argument| captured_names(source, &argument.value, found))
        }
        _ => pattern.for_each_child(&mut |inner| captured_names(source, inner, found)),
    }
}
