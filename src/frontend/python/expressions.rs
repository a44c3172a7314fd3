//! The expressions that mean more in Python than in the text of a definition: those that choose what to evaluate,
//! and those that bind names.

use std::fmt::Write;

use super::iteration::Iteration;
use super::{Flow, UNKNOWN};
use crate::frontend::args::{Arg, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::scope::ScopeKind;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;
use crate::syntax::Source;
use crate::syntax::ast::{BinaryOp, Clause, Comprehension, ComprehensionKind, Expr};

/// What a comprehension has made so far: each key with its element.
type Gathered = Vec<(Value, Value)>;

impl Lowerer<'_> {
    /// Evaluates one of two sides by a condition. `side` is told whether it holds.
    pub fn choose(&mut self, condition: &Arg, mut side: impl FnMut(&mut Self, bool) -> Value) -> Value {
        match self.truth(&condition.value, condition.at) {
            Some(holds) => side(self, holds),
            None if self.python.interrupt.is_some() => UNKNOWN,
            None => self.either(condition.at, side),
        }
    }

    /// `left and right`, or `left or right`.
    pub fn short_circuit<'s>(&mut self, op: BinaryOp, left: Arg<'s>, right: &'s Expr) -> Value {
        self.choose(&left, |lowerer, holds| match holds == (op == BinaryOp::And) {
            true => lowerer.eval_live(left.at.source, right).value,
            false => left.value.clone(),
        })
    }

    /// The rest of a chain of comparisons, such as `0 < i < n`.
    pub fn compare_in_turn<'s>(&mut self, left: &Arg<'s>, links: &'s [(BinaryOp, Expr)], at: Place<'s>) -> Value {
        let Some(((op, right), rest)) = links.split_first() else { return Value::Bool(true) };
        let right = self.eval_live(at.source, right);
        let link = Arg::new(self.binary(*op, left, &right, at).into(), at);
        if rest.is_empty() {
            return link.value;
        }
        self.choose(
            &link,
            |lowerer, holds| if holds { lowerer.compare_in_turn(&right, rest, at) } else { link.value.clone() },
        )
    }

    pub fn comprehension<'s>(&mut self, parts: &'s Comprehension, at: Place<'s>) -> Eval<Value> {
        let source = at.source;
        // In the text of a definition nothing can come between making a generator and using it.
        if parts.kind == ComprehensionKind::Generator && self.in_python() {
            return self.generator_expression(parts, at);
        }
        let mut gathered = Gathered::new();
        let outer = self.python.frame.as_ref().map(|frame| (frame.comprehension, frame.scope, frame.enclosing));
        let result = match outer {
            None => {
                self.scoped(ScopeKind::Plain, |lowerer| lowerer.gather(source, parts, &parts.clauses, &mut gathered))
            }
            Some((around, own, enclosing)) => {
                let scope = self.new_scope(Some(around.unwrap_or(enclosing)));
                // In a class, only its first iterable sees the names of that class.
                if let (None, Some(Clause::For { iterable, .. })) =
                    (around, parts.clauses.first().filter(|_| own != enclosing))
                {
                    for (_, name) in source.names(iterable.span) {
                        let binding = self.python.heap.binding(own, name);
                        self.python.heap.set_binding(scope, name, binding);
                    }
                }
                self.python.frame.iter_mut().for_each(|frame| frame.comprehension = Some(scope));
                let result = self.gather(source, parts, &parts.clauses, &mut gathered);
                self.python.frame.iter_mut().for_each(|frame| frame.comprehension = around);
                result
            }
        };
        if let Err(why) = result {
            gathered.iter().for_each(|(_, element)| self.escape(element));
            return Err(why);
        }
        let elements = gathered.iter().map(|(_, element)| element.clone()).collect();
        Ok(match parts.kind {
            ComprehensionKind::Dict => self.dict(gathered),
            ComprehensionKind::Set => self.set(elements),
            ComprehensionKind::List | ComprehensionKind::Generator => self.list(elements),
        })
    }

    fn gather<'s>(
        &mut self,
        source: &'s Source<'s>,
        parts: &'s Comprehension,
        clauses: &'s [Clause],
        gathered: &mut Gathered,
    ) -> Eval<()> {
        let Some((clause, inner)) = clauses.split_first() else {
            let key = parts.key.as_ref().map_or(Value::None, |key| self.eval_live(source, key).value);
            return match self.eval_live(source, &parts.element).value {
                // No text could stand for the element alone.
                Value::Unknown(why) if !self.python.follows_doubt || self.python.interrupt.is_some() => Err(why),
                element => {
                    gathered.push((key, element));
                    Ok(())
                }
            };
        };
        let (Clause::If(subject) | Clause::For { iterable: subject, .. }) = clause;
        let subject = self.eval_live(source, subject);
        let bind = |lowerer: &mut Self, item: Value| {
            if let Clause::For { target, .. } = clause {
                lowerer.unpack(source, target, Arg::new(item, subject.at), &mut |lowerer, name, share| {
                    lowerer.bind_comprehended(name, share.value);
                });
            }
        };
        let known = match clause {
            Clause::If(_) => match self.truth(&subject.value, subject.at) {
                Some(true) => return self.gather(source, parts, inner, gathered),
                Some(false) => return Ok(()),
                None => Err(Why::Host),
            },
            Clause::For { .. } => self.iteration(&subject.value, subject.at).and_then(|mut items: Iteration| {
                while let Some(item) = self.advance(&mut items, subject.at)? {
                    bind(self, item);
                    self.gather(source, parts, inner, gathered)?;
                }
                Ok(())
            }),
        };
        // The result is lost, but what the rest of it changes must not be.
        if known.is_err() && self.python.follows_doubt && self.python.interrupt.is_none() {
            self.repeat(subject.at, |lowerer| {
                bind(lowerer, UNKNOWN);
                let _ = lowerer.gather(source, parts, inner, gathered);
                if lowerer.python.interrupt.is_some() { Flow::Unwind } else { Flow::Next }
            });
        }
        known
    }

    fn bind_comprehended(&mut self, name: Place, value: Value) {
        match self.python.frame.as_ref().and_then(|frame| frame.comprehension) {
            Some(scope) => self.rebind(scope, name.text(), value),
            None => self.bind(name, value),
        }
    }

    /// A generator expression, as a call to the generator function of the same meaning. As in Python, its first
    /// iterable is evaluated at once.
    fn generator_expression<'s>(&mut self, parts: &'s Comprehension, at: Place<'s>) -> Eval<Value> {
        let source = at.source;
        let Some(Clause::For { iterable: first, .. }) = parts.clauses.first() else { return Err(Why::Unmodelled) };
        if at.text().contains(":=") {
            return Err(self.abandon(Why::Unmodelled, at));
        }
        let first = self.eval_live(source, first).value;
        let mut text = String::from("def _(__items):\n");
        for (depth, clause) in parts.clauses.iter().enumerate() {
            let indent = " ".repeat(depth + 1);
            let _ = match clause {
                Clause::For { target, .. } if depth == 0 => {
                    writeln!(text, "{indent}for ({}) in __items:", source.text(target.span))
                }
                Clause::For { target, iterable } => {
                    writeln!(text, "{indent}for ({}) in ({}):", source.text(target.span), source.text(iterable.span))
                }
                Clause::If(condition) => writeln!(text, "{indent}if ({}):", source.text(condition.span)),
            };
        }
        let _ = writeln!(text, "{}yield ({})", " ".repeat(parts.clauses.len() + 1), source.text(parts.element.span));
        let function = self.close_copy(&text)?;
        self.call_with(&function, vec![first], at)
    }
}
