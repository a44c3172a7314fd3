//! Computes the calls whose operands are all constants, and puts constants where they are used.
//!
//! ```text
//! c = R.const([1, 2], "int32")
//! d = R.add(c, c)                =>     y = R.multiply(x, R.const([2, 4], "int32"))
//! y = R.multiply(x, d)
//! ```
//!
//! As in TVM, an operator folds only in a dataflow block, and `R.call_tir` anywhere. A call stays if its result is
//! undefined or too long to read, or if something may later overwrite that result in place.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Pass, listed, prune};
use crate::analysis::{Refusal, effects};
use crate::interp::{self, Budget};
use crate::ir::relax::{Binding, Block, Call, Callee, Expr, Form, Function, Seq};
use crate::ir::tir::PrimFunc;
use crate::ir::walk::{Node, Walker, each, used_vars};
use crate::ir::{Definition, Module, Naming, Type, Var};
use crate::lower::script::Invocation;
use crate::ops;
use crate::tensor::Tensor;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "FoldConstant",
    doc: "Computes calls whose operands are all constants.",
    transform,
    offer,
};

/// The most elements that are written out as a literal.
const MAX_ELEMENTS: usize = 4096;

const BUDGET: Budget = Budget { steps: 1 << 26, elements: 1 << 22, cancelled: None };

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    Ok(module.map_relax(|function| {
        let folded = function.walk(&mut Folder::new(module, function, BUDGET));
        prune::unused_bindings(folded.as_ref().unwrap_or(function)).map(|(pruned, _)| pruned).or(folded)
    }))
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };
    // Only enough to find that something folds; the edit itself has the whole budget.
    let mut folder = Folder::new(module, function, Budget { steps: 1 << 16, ..BUDGET });
    function.walk(&mut folder);
    let names: Vec<_> =
        folder.folded.iter().filter(|var| var.naming != Naming::Temporary).map(|var| &var.name).collect();
    (!folder.folded.is_empty()).then(|| {
        if names.is_empty() { "compute the nested constants".into() } else { format!("compute {}", listed(&names)) }
    })
}

struct Folder<'a> {
    module: &'a Module,
    function: &'a Function,
    budget: Budget,
    /// The variables whose tensors may be overwritten, worked out when first needed.
    overwritten: Option<FxHashSet<Var>>,
    constants: FxHashMap<Var, Expr>,
    /// The variables whose calls were computed.
    folded: Vec<Var>,
    in_dataflow: bool,
}

impl<'a> Folder<'a> {
    fn new(module: &'a Module, function: &'a Function, budget: Budget) -> Folder<'a> {
        Folder {
            module,
            function,
            budget,
            overwritten: None,
            constants: FxHashMap::default(),
            folded: Vec::new(),
            in_dataflow: false,
        }
    }

    fn is_overwritten(&mut self, var: &Var) -> bool {
        self.overwritten.get_or_insert_with(|| overwritten(self.module, self.function)).contains(var)
    }

    fn evaluate(&self, call: &Call) -> Option<Expr> {
        let (kernel, operands): (Arc<PrimFunc>, &[Expr]) = match (call.op_name()?, &call.args[..]) {
            ("call_tir", [Expr::Global(global), Expr::Tuple(operands)]) if operands.iter().all(is_constant) => {
                match self.module.get(&global.name)? {
                    Definition::Prim(kernel) => (kernel.clone(), operands),
                    _ => return None,
                }
            }
            (_, operands) if self.in_dataflow && operands.iter().all(is_constant) => {
                (ops::loop_program(call)?.into(), operands)
            }
            _ => return None,
        };
        let mut inputs = Vec::new();
        operands.iter().try_for_each(|operand| add_tensors(operand, &mut inputs))?;
        let result = (ops::lookup(call.op_name()?)?.infer)(ops::Site(call)).ok()?;
        let types = if let Type::Tuple(fields) = &result { &fields[..] } else { std::slice::from_ref(&result) };
        let outputs = types.iter().map(writable_shape).collect::<Option<Vec<_>>>()?;
        let tensors = interp::fill(&kernel, inputs.clone(), &outputs, &self.budget).ok()?;
        let (after, results) = tensors.split_at(inputs.len());
        let mut results = results.iter().map(|tensor| Expr::Const(tensor.to_constant().into()));
        // A kernel that writes to its inputs is more than its result.
        (after == inputs)
            .then(|| if matches!(result, Type::Tuple(_)) { Some(Expr::tuple(results)) } else { results.next() })?
    }
}

fn is_constant(expr: &Expr) -> bool {
    match expr {
        Expr::Tuple(fields) => fields.iter().all(is_constant),
        _ => matches!(expr, Expr::Const(_)),
    }
}

fn add_tensors(operand: &Expr, tensors: &mut Vec<Tensor>) -> Option<()> {
    match operand {
        Expr::Const(constant) => tensors.push(Tensor::from_constant(constant)?),
        Expr::Tuple(fields) => fields.iter().try_for_each(|field| add_tensors(field, tensors))?,
        _ => return None,
    }
    Some(())
}

/// The shape of a tensor that nested lists can spell.
fn writable_shape(ty: &Type) -> Option<Vec<usize>> {
    let shape: Vec<usize> =
        ty.as_tensor()?.dims()?.iter().map(|dim| dim.as_int()?.try_into().ok()).collect::<Option<_>>()?;
    shape
        .iter()
        .try_fold(1usize, |count, size| count.checked_mul(*size))
        .filter(|count| (1..=MAX_ELEMENTS).contains(count))
        .map(|_| shape)
}

impl Walker for Folder<'_> {
    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        expr.as_var().and_then(|var| self.constants.get(var).cloned()).or_else(|| expr.descend(self))
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        let mut changed = binding.value.walk(self);
        if binding.form != Form::MatchCast {
            let value = changed.as_ref().unwrap_or(&binding.value);
            if let Some(result) =
                value.as_call().and_then(|call| self.evaluate(call)).filter(|_| !self.is_overwritten(&binding.var))
            {
                self.folded.push(binding.var.clone());
                changed = Some(result);
            }
            if let constant @ Expr::Const(_) = changed.as_ref().unwrap_or(&binding.value)
                && !self.is_overwritten(&binding.var)
            {
                self.constants.insert(binding.var.clone(), constant.clone());
            }
        }
        changed.map(|value| Binding { value, ..binding.clone() })
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        let outer = self.in_dataflow;
        let blocks = each(&seq.blocks, |block| {
            self.in_dataflow = block.is_dataflow();
            block.bindings.walk(self).map(|bindings| Block {
                bindings,
                outputs: block.outputs.clone(),
                origin: block.origin,
            })
        });
        self.in_dataflow = outer;
        let result = seq.result.walk(self);
        (blocks.is_some() || result.is_some()).then(|| Seq {
            blocks: blocks.unwrap_or_else(|| seq.blocks.clone()),
            result: result.unwrap_or_else(|| seq.result.clone()),
        })
    }
}

/// Every binding of a function, those of its branches and nested functions included.
fn all_bindings(function: &Function) -> Vec<Binding> {
    struct Bindings(Vec<Binding>);

    impl Walker for Bindings {
        fn binding(&mut self, binding: &Binding) -> Option<Binding> {
            binding.descend(self);
            self.0.push(binding.clone());
            None
        }
    }

    let mut found = Bindings(Vec::new());
    function.walk(&mut found);
    found.0
}

/// The variables that may share memory with an operand which some call overwrites.
fn overwritten(module: &Module, function: &Function) -> FxHashSet<Var> {
    let overwrites =
        |call: &Call| effects::may_overwrite_operand(call) && !matches!(call.op_name(), Some("print" | "assert_op"));
    let any_overwrites = |definition: &Definition| match definition {
        Definition::Relax(function) => {
            all_bindings(function).iter().filter_map(|binding| binding.value.as_call()).any(overwrites)
        }
        _ => false,
    };
    let functions_may = std::cell::LazyCell::new(|| module.functions.iter().any(any_overwrites));
    let mut found = FxHashSet::default();
    for binding in all_bindings(function).iter().rev() {
        let passes_on = match &binding.value {
            Expr::Call(call) if overwrites(call) || matches!(call.callee, Callee::Value(_)) && *functions_may => true,
            // Compiled code makes a reshaped tensor a view of its operand.
            Expr::Call(call) => {
                found.contains(&binding.var)
                    && call.op_name().is_none_or(|name| ops::lookup(name).is_none_or(|op| op.compute.is_none()))
            }
            other => found.contains(&binding.var) || effects::is_opaque(other),
        };
        if passes_on {
            found.extend(used_vars(&binding.value));
        }
    }
    found
}
