//! `with R.dataflow():` and its `R.output`.

use super::stmt::variable;
use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::args::{Args, Place};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::scope::ScopeKind;
use crate::frontend::statement::Current;
use crate::frontend::value::{Eval, Value};
use crate::ir::relax::Block;
use crate::ir::tir::Clause;
use crate::ir::{Origin, Var, Why};
use crate::syntax::Placed;

impl Lowerer<'_> {
    pub(super) fn dataflow(&mut self, line: &Current) {
        let origin = self.origin(line.head());
        let Some(open) = self.relax.open.last_mut() else { return };
        open.blocks.push(Block { bindings: Vec::new(), outputs: Some(Clause::default()), origin });
        open.in_dataflow = true;
        let was_uncertain = std::mem::take(&mut open.is_uncertain);
        let first_name = self.scopes.count();
        self.scoped(ScopeKind::Dataflow, |lowerer| lowerer.body(line));
        let Some(open) = self.relax.open.last_mut() else { return };
        let outputs = open.current().outputs.clone().unwrap_or_default();
        // A broken line may have been the `R.output`.
        let exports_all = open.is_uncertain && !outputs.origin.is_written();
        (open.in_dataflow, open.is_uncertain) = (false, open.is_uncertain || was_uncertain);
        let listed: rustc_hash::FxHashSet<&Var> = outputs.value.iter().collect();
        let is_output = |value: &Value| variable(value).is_some_and(|var| listed.contains(var));
        let exported = self
            .scopes
            .since(first_name)
            .filter(|entry| exports_all || is_output(&entry.value) || matches!(entry.value, Value::Unknown(_)));
        for (name, value, range) in
            exported.map(|entry| (entry.name.clone(), entry.value.clone(), entry.range)).collect::<Vec<_>>()
        {
            self.scopes.bind(name, value, range);
        }
    }

    pub(super) fn output(&mut self, args: &Args) -> Eval<Value> {
        let origin = self.origin(args.call);
        if !self.in_dataflow() {
            let is_certain = self.relax.open.last().is_some_and(|open| !open.is_uncertain);
            return Err(if is_certain {
                self.report(Rule::Misplaced, args.callee, "`R.output` can only stand in `with R.dataflow():`")
            } else {
                Why::Reported
            });
        }
        let mut vars = Vec::new();
        for arg in self.variadic(args, "*vars")? {
            match variable(&arg.value) {
                Some(var) => vars.push(var.clone()),
                None => drop(self.expected("a variable of this block", &arg.value, arg.at)),
            }
        }
        let is_complete = vars.len() == args.list.len();
        self.check_outputs(args);
        let open = self.relax.open.last_mut().ok_or(Why::Reported)?;
        open.is_uncertain |= !is_complete;
        match &mut open.current().outputs {
            Some(outputs) if outputs.origin.is_written() => {
                Err(self.report(Rule::Duplicate, args.callee, "this block already has an `R.output`"))
            }
            outputs => {
                *outputs = Some(Clause { value: vars, origin: if is_complete { origin } else { Origin::none() } });
                Ok(Value::None)
            }
        }
    }

    /// Reports the variables of an `R.output` that its block does not bind.
    fn check_outputs(&mut self, args: &Args) {
        let Some(open) = self.relax.open.last_mut().filter(|open| !open.is_uncertain) else { return };
        let mut foreign: rustc_hash::FxHashMap<&Var, Place> =
            args.list.iter().filter_map(|arg| Some((variable(&arg.value)?, arg.at))).collect();
        for binding in open.current().bindings.iter().rev() {
            if foreign.remove(&binding.var).is_some() && foreign.is_empty() {
                return;
            }
        }
        for (var, at) in foreign {
            self.report(Rule::Misplaced, at, format!("`{}` is not bound in this dataflow block", var.name));
        }
    }

    /// Reports a binding that follows its block's `R.output`.
    pub(super) fn check_block_is_open(&mut self, placed: Placed) {
        let block = self.relax.open.last().filter(|open| open.in_dataflow).and_then(|open| open.blocks.last());
        let last = block.and_then(|block| Some((block.bindings.last()?.origin, block.outputs.as_ref()?.origin)));
        if let Some((binding, output)) = last.filter(|(_, output)| output.is_written())
            && let Some(range) = self.locate(binding).filter(|range| placed.line_range().contains_range(*range))
            && self.locate(output).is_none_or(|output| output.start() < range.end())
        {
            self.emit(Diagnostic::new(Rule::Misplaced, range, "`R.output` must end its dataflow block"));
        }
    }
}
