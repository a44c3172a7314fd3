//! `if` in a Relax function, which is an expression: both arms end by binding one name.

use std::sync::Arc;

use super::Open;
use super::function::placeholder;
use super::stmt::variable;
use crate::diagnostic::Rule;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::statement::Current;
use crate::frontend::value::Value;
use crate::ir::relax::{Binding, Expr, Form, If, Seq};
use crate::ir::tir::Clause;
use crate::ir::{Naming, Origin, Var, Why};
use crate::ops::relation;
use crate::syntax::Suite;
use crate::syntax::ast::{self, Header};

impl Lowerer<'_> {
    pub(super) fn conditional(&mut self, line: &Current, condition: &ast::Expr, suite: &mut Suite) {
        let (keyword, origin) = (line.head().token(0), self.origin(line.head()));
        if self.in_dataflow() {
            self.report(Rule::Misplaced, keyword, "a dataflow block cannot hold an `if`");
        }
        let condition = self.eval(&line.source, condition);
        let condition = self.relax_value(&condition).unwrap_or_else(placeholder);
        let condition = self.leaf(condition, origin);
        let first_name = self.scopes.count();
        let then = self.open(|lowerer| lowerer.body(line));
        let next = self.continuation(suite);
        let else_origin =
            next.as_ref().and_then(|next| next.as_ref().ok()).map_or(Origin::none(), |next| self.origin(next.head()));
        let otherwise = next.map(|next| {
            self.open(|lowerer| match &next {
                Ok(next) if let Some(Header::Elif(condition)) = &next.syntax.header => {
                    lowerer.conditional(next, condition, suite)
                }
                Ok(next) => lowerer.body(next),
                Err(broken) => lowerer.unreadable(*broken),
            })
        });
        let is_uncertain = then.is_uncertain || otherwise.as_ref().is_some_and(|open| open.is_uncertain);
        let problem = match (self.arm(then, "then"), otherwise.map(|open| self.arm(open, "else"))) {
            (_, None) => "a Relax `if` needs an `else`".to_string(),
            (Some((name, then)), Some(Some((other, otherwise)))) if name == other => {
                let outer = |var: &Var| !self.scopes.since(first_name).any(|entry| variable(&entry.value) == Some(var));
                let ty = relation::join(
                    &relation::erase(&then.result.value.ty(), &outer),
                    &relation::erase(&otherwise.result.value.ty(), &outer),
                );
                let value = Expr::If(Arc::new(If {
                    condition,
                    then,
                    otherwise: Clause { value: otherwise, origin: else_origin },
                    ty,
                }));
                let var = self.emit_binding((name.clone(), self.naming()), value, None, Form::Plain, origin);
                let range = self.scopes.ended(&name).map_or(keyword.range(), |(_, entry)| entry.range);
                self.trace_branches(&name, first_name);
                return self.scopes.bind(name, Value::of_var(&var), range);
            }
            (Some((name, _)), Some(Some((other, _)))) => {
                format!("both branches must end by binding the same name, but they bind `{name}` and `{other}`")
            }
            _ => "each branch must end by binding a name".to_string(),
        };
        if !is_uncertain {
            self.report(Rule::BranchResult, keyword, problem);
        }
        self.mark_uncertain();
        for (name, range) in
            self.scopes.since(first_name).map(|entry| (entry.name.clone(), entry.range)).collect::<Vec<_>>()
        {
            self.trace_branches(&name, first_name);
            self.scopes.bind(name, Value::Unknown(Why::Reported), range);
        }
    }

    /// Turns the last binding of a branch into its result, and returns the name that it bound.
    fn arm(&mut self, mut open: Open, suffix: &str) -> Option<(smol_str::SmolStr, Seq)> {
        let block = open.blocks.last_mut()?;
        if let Some(outputs) = &block.outputs {
            let Binding { var, origin, .. } = block.bindings.last().filter(|last| outputs.value.contains(&last.var))?;
            let (name, result) = (var.name.clone(), Clause { value: Expr::Var(var.clone()), origin: *origin });
            return Some((name, Seq { blocks: open.blocks, result }));
        }
        let Binding { var, value, form, origin } = block.bindings.pop()?;
        let result = if value.is_leaf() && form != Form::MatchCast {
            value
        } else {
            let held = Var::new(format!("{}_{suffix}", var.name), var.ty.clone(), Naming::Temporary);
            block.bindings.push(Binding {
                var: held.clone(),
                value,
                form: if form == Form::MatchCast { form } else { Form::Plain },
                origin,
            });
            Expr::Var(held)
        };
        open.blocks.retain(|block| !block.bindings.is_empty());
        Some((var.name.clone(), Seq { blocks: open.blocks, result: Clause { value: result, origin } }))
    }
}
