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

use std::cell::OnceCell;

use rustc_hash::{FxHashMap, FxHashSet};

use super::blocks::expand;
use super::legalize::is_legalized_by_tvm;
use super::rebind::{Rebinder, infer};
use super::{Local, Pass, Selection, each_function, prune};
use crate::graph::bindings;
use crate::graph::overwrites::Overwrites;
use crate::interp::{self, Budget};
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Block, Call, Expr, Form, Function, Seq};
use crate::ir::walk::{Node, Walker, each};
use crate::ir::{Definition, Module, PrimExpr, Type, Var};
use crate::ops::{self, Compute};
use crate::tensor::{Scalar, Tensor};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "FoldConstant",
    doc: "Computes calls whose operands are all constants.",
    transform: |module, call| fold(module, call, Policy::Relax),
    results: Results::Kept,
    offer,
};

pub const RELAY: Pass = Pass { transform: |module, call| fold(module, call, Policy::Relay), ..PASS };

/// Which of the calls that could be computed are.
#[derive(Clone, Copy, PartialEq)]
enum Policy {
    All,
    /// Those that TVM's pass for Relax folds.
    Relax,
    /// All but those that make a tensor out of nothing. Static shapes and fields of literal tuples count as known.
    Relay,
}

fn fold(module: &Module, call: &Invocation, policy: Policy) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    let overwrites = Overwrites::new(module);
    each_function(module, |function| {
        let folded = function.walk(&mut Folder { policy, ..Folder::new(module, &overwrites, function, BUDGET) });
        Ok(prune::unused_bindings(module, folded.as_ref().unwrap_or(function)).map(|(pruned, _)| pruned).or(folded))
    })
}

pub const ONE: Local = Local {
    name: PASS.name,
    offer: |module, selection| {
        let binding = selection.only().filter(|binding| !binding.value.is_leaf())?;
        folded_alone(module, selection, GLANCE).map(|_| format!("write out the value of {}", name_of(&binding.var)))
    },
    transform: |module, selection| {
        let (only, value) = selection
            .only()
            .zip(folded_alone(module, selection, BUDGET))
            .ok_or_else(|| Refusal::misuse("this is no constant"))?;
        // What was nested in it goes with it.
        let replaced = |binding: &Binding| {
            selection.holds(binding).then(|| {
                (binding.var == only.var)
                    .then(|| Binding { value: value.clone(), ..binding.clone() })
                    .into_iter()
                    .collect()
            })
        };
        Ok(selection.with(module, expand(selection.function, replaced)))
    },
};

/// The most elements that are written out as a literal.
const MAX_ELEMENTS: usize = 4096;
/// The most that TVM makes out of no tensor at all, as with `R.zeros`.
const MAX_CREATED: usize = 1024;

/// For each call.
const BUDGET: Budget = Budget { steps: 1 << 26, elements: 1 << 24, ..Budget::DEFAULT };
/// Only enough to answer at once.
const GLANCE: Budget = Budget { steps: 1 << 14, elements: 1 << 16, ..Budget::DEFAULT };

fn name_of(var: &Var) -> &str {
    if var.naming == crate::ir::Naming::Temporary { "a nested call" } else { &var.name }
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };
    let overwrites = Overwrites::new(module);
    let mut folder = Folder { stops_early: true, ..Folder::new(module, &overwrites, function, GLANCE) };
    function.walk(&mut folder);
    folder.first.map(|var| format!("compute {}, and any other constant", name_of(&var)))
}

/// The calls that stay although their operands are constants, because their results are too long to write.
pub fn left_unfolded(module: &Module) -> Vec<Refusal> {
    let overwrites = Overwrites::new(module);
    let notes = |function: &Function| {
        let mut folder = Folder::new(module, &overwrites, function, BUDGET);
        function.walk(&mut folder);
        folder.notes
    };
    super::calls::relax_functions(module).flat_map(notes).collect()
}

/// The value of a variable, if it follows from constants alone and is quick to compute.
pub fn constant_value(module: &Module, function: &Function, var: &Var) -> Option<Vec<Tensor>> {
    interp::evaluate(module, &value_of(module, function, var, GLANCE)?, &BUDGET).ok()
}

fn folded_alone(module: &Module, selection: &Selection, budget: Budget) -> Option<Expr> {
    value_of(module, selection.function, &selection.only()?.var, budget).filter(is_readable)
}

/// Computes only the bindings that one depends on, wherever they stand.
fn value_of(module: &Module, function: &Function, var: &Var, budget: Budget) -> Option<Expr> {
    let mut earlier = Vec::new();
    bindings::any(&function.body, |binding| {
        earlier.push(binding);
        binding.var == *var
    });
    let (mut needed, mut chain) = (FxHashSet::from_iter([var.clone()]), Vec::new());
    for binding in earlier.into_iter().rev() {
        if needed.remove(&binding.var) {
            let mut reads_parameter = false;
            read_operands(&binding.value).iter().for_each(|operand| {
                bindings::each_operand(*operand, |var| {
                    reads_parameter |= function.params.contains(var);
                    needed.insert(var.clone());
                });
            });
            if reads_parameter {
                return None;
            }
            chain.push(binding);
        }
    }
    let overwrites = Overwrites::new(module);
    let mut folder =
        Folder { policy: Policy::All, in_dataflow: true, ..Folder::new(module, &overwrites, function, budget) };
    for binding in chain.into_iter().rev() {
        folder.binding(binding);
        folder.known.get(&binding.var)?;
    }
    folder.known.remove(var)
}

/// The operands whose values matter, and not only their shapes.
fn read_operands(value: &Expr) -> smallvec::SmallVec<[&Expr; 4]> {
    let Expr::Call(call) = value else { return [value].into_iter().collect() };
    let unread = match call.op_name() {
        Some("zeros_like" | "ones_like" | "full_like" | "eye_like") => Some(0),
        Some("collapse_sum_like") => Some(1),
        _ => None,
    };
    call.args.iter().enumerate().filter(|(index, _)| Some(*index) != unread).map(|(_, arg)| arg).collect()
}

/// The sign of a computed NaN depends on the hardware, and text cannot spell it.
fn with_plain_nans(tensor: Tensor) -> Tensor {
    let plain = |element: Scalar| if element.as_float().is_nan() { Scalar::Float(f64::NAN) } else { element };
    Tensor::new(tensor.dtype, tensor.shape.clone(), tensor.elements().map(plain))
}

/// Whether nested lists can spell it, in a length that can be read.
fn is_readable(value: &Expr) -> bool {
    match value {
        Expr::Const(constant) => (1..=MAX_ELEMENTS).contains(&constant.shape.iter().product()),
        Expr::Tuple(fields) => fields.iter().all(is_readable),
        _ => true,
    }
}

struct Folder<'a> {
    module: &'a Module,
    overwrites: &'a Overwrites<'a>,
    function: &'a Function,
    budget: Budget,
    overwritten: OnceCell<FxHashSet<Var>>,
    /// The variables whose values are known.
    known: FxHashMap<Var, Expr>,
    /// The variables that are bound to a shape which is spelt out.
    shapes: FxHashMap<Var, Expr>,
    /// Puts constants in the place of their variables.
    rebinder: Rebinder,
    /// The first variable whose call was computed.
    first: Option<Var>,
    notes: Vec<Refusal>,
    in_dataflow: bool,
    policy: Policy,
    stops_early: bool,
}

impl<'a> Folder<'a> {
    fn new(module: &'a Module, overwrites: &'a Overwrites<'a>, function: &'a Function, budget: Budget) -> Folder<'a> {
        Folder {
            module,
            overwrites,
            function,
            budget,
            overwritten: OnceCell::new(),
            known: FxHashMap::default(),
            shapes: FxHashMap::default(),
            rebinder: Rebinder::default(),
            first: None,
            notes: Vec::new(),
            in_dataflow: false,
            policy: Policy::Relax,
            stops_early: false,
        }
    }

    /// An operand with no variables in it, if it is constant.
    fn closed(&self, operand: &Expr) -> Option<Expr> {
        let is_number = |value: &PrimExpr| matches!(value, PrimExpr::Int(..) | PrimExpr::Float(..));
        match operand {
            Expr::Var(var) => self.known.get(var).cloned(),
            Expr::Tuple(fields) => {
                fields.iter().map(|field| self.closed(field)).collect::<Option<_>>().map(Expr::Tuple)
            }
            Expr::Field(tuple, index)
                if self.policy != Policy::Relax
                    && let Expr::Tuple(fields) = self.closed(tuple)? =>
            {
                fields.get(*index).cloned()
            }
            Expr::Prim(value) => is_number(value).then(|| operand.clone()),
            Expr::Shape(dims) => dims.iter().all(is_number).then(|| operand.clone()),
            Expr::Const(_) | Expr::Global(_) => Some(operand.clone()),
            _ => None,
        }
    }

    /// Whether TVM folds it, given constant operands.
    fn is_folded_by_tvm(&self, call: &Call, name: &str) -> bool {
        let count = |ty: &Type| {
            ty.as_tensor()?.dims()?.iter().try_fold(1i64, |count, dim| Some(count.saturating_mul(dim.as_int()?)))
        };
        let has_tensor = |arg: &Expr| match arg.ty() {
            Type::Tuple(fields) => fields.iter().any(|field| field.as_tensor().is_some()),
            ty => ty.as_tensor().is_some(),
        };
        let is_covered = match (name, &call.args[..]) {
            ("call_tir", [_, Expr::Tuple(inputs), ..]) => inputs.iter().all(|input| input.ty().as_tensor().is_some()),
            ("tensor_to_shape", _) => self.in_dataflow,
            ("arange", _) => false,
            ("astype", [data]) if data.ty().as_tensor().is_some_and(|data| data.rank() == Some(0)) => false,
            _ => {
                self.in_dataflow
                    && is_legalized_by_tvm(call)
                    && ops::lookup(name).is_some_and(|op| matches!(op.compute, Compute::Loops(_)))
            }
        };
        is_covered
            && (call.args.iter().any(has_tensor) || count(&call.ty).is_none_or(|count| count <= MAX_CREATED as i64))
    }

    fn evaluate(&self, value: &Expr) -> Option<Expr> {
        let call = value.as_call()?;
        let (name, read) = (call.op_name()?, read_operands(value));
        if let (Policy::Relay, "shape_of", [operand]) = (self.policy, name, &call.args[..]) {
            return self.closed(&Expr::Shape(operand.ty().as_tensor()?.dims()?.clone()));
        }
        read.iter().try_for_each(|operand| self.closed(operand).map(drop))?;
        let is_allowed = match self.policy {
            Policy::Relax => self.is_folded_by_tvm(call, name),
            Policy::Relay if matches!(name, "full" | "zeros" | "ones" | "nn.dropout") => false,
            _ => crate::graph::effects::is_pure(value) && !self.overwrites.writes(value),
        };
        let args = call.args.iter().map(|arg| self.closed(arg).unwrap_or_else(|| arg.clone())).collect();
        let closed = is_allowed.then(|| Call { args, ..call.clone() })?;
        let ty = infer(&closed).ok()?;
        let mut tensors = interp::evaluate(self.module, &closed.into(), &self.budget).ok()?.into_iter();
        let mut constant = |ty: &Type| match (ty, tensors.next()?) {
            (Type::Tensor(_), tensor) => Some(Expr::Const(with_plain_nans(tensor).to_constant().into())),
            (Type::Shape(_), sizes) => {
                Some(Expr::Shape(sizes.elements().map(|size| PrimExpr::dim(size.as_int())).collect()))
            }
            _ => None,
        };
        if let Type::Tuple(fields) = &ty {
            fields.iter().map(constant).collect::<Option<_>>().map(Expr::Tuple)
        } else {
            constant(&ty)
        }
    }

    /// A call with the sizes of its shape operands spelt out.
    fn with_shapes(&self, value: &Expr) -> Option<Expr> {
        let call = value
            .as_call()
            .filter(|call| !self.shapes.is_empty() && call.op_name().is_some_and(|name| name != "call_tir"))?;
        let args = each(&call.args, |arg| self.shapes.get(arg.as_var()?).cloned())?;
        Some(Call { args, ..call.clone() }.into())
    }

    /// The field of a tuple that is spelt out.
    fn projected(&self, value: &Expr) -> Option<Expr> {
        let (Expr::Field(tuple, index), Policy::Relay) = (value, self.policy) else { return None };
        let Expr::Tuple(fields) = tuple.as_var().and_then(|var| self.known.get(var)).unwrap_or(tuple) else {
            return None;
        };
        fields.get(*index).cloned()
    }

    fn is_overwritten(&self, var: &Var) -> bool {
        self.overwritten.get_or_init(|| self.overwrites.of(self.function)).contains(var)
    }
}

impl Walker for Folder<'_> {
    fn expr(&mut self, expr: &Expr) -> Option<Expr> {
        match expr {
            Expr::Func(inner) if self.policy == Policy::Relay && inner.attrs.value.get("Primitive").is_some() => None,
            Expr::If(_) | Expr::Func(_) => expr.descend(self),
            _ if self.rebinder.is_idle() => None,
            _ => self.rebinder.expr(expr),
        }
    }

    fn binding(&mut self, binding: &Binding) -> Option<Binding> {
        if self.stops_early && self.first.is_some() {
            return None;
        }
        let mut changed = self.expr(&binding.value);
        changed = self.with_shapes(changed.as_ref().unwrap_or(&binding.value)).or(changed);
        changed = self.projected(changed.as_ref().unwrap_or(&binding.value)).or(changed);
        let value = changed.as_ref().unwrap_or(&binding.value);
        let is_call = value.as_call().is_some();
        let known =
            (binding.form != Form::MatchCast).then(|| if is_call { self.evaluate(value) } else { self.closed(value) });
        if let Some(known) = known.flatten().filter(|_| !self.is_overwritten(&binding.var)) {
            let is_written =
                matches!(value, Expr::Const(_)) || is_call && (self.policy == Policy::Relay || is_readable(&known));
            if is_written && matches!(known, Expr::Const(_)) {
                self.rebinder.replace(&binding.var, known.clone());
            }
            if is_call && is_written {
                self.first.get_or_insert_with(|| binding.var.clone());
                changed = Some(known.clone());
            } else if is_call {
                let message =
                    format!("this constant is left as a call, since only 1 to {MAX_ELEMENTS} elements are written out");
                self.notes.push(Refusal::not_applicable(binding.origin, message));
            }
            self.known.insert(binding.var.clone(), known);
        }
        if let shape @ Expr::Shape(_) = changed.as_ref().unwrap_or(&binding.value) {
            self.shapes.insert(binding.var.clone(), shape.clone());
        }
        self.rebinder.with_value(binding, None, changed)
    }

    fn seq(&mut self, seq: &Seq) -> Option<Seq> {
        let outer = self.in_dataflow;
        let blocks = each(&seq.blocks, |block| {
            self.in_dataflow = block.is_dataflow();
            let bindings = block.bindings.walk(self)?;
            Some(Block { bindings, outputs: block.outputs.rewritten(&mut self.rebinder), origin: block.origin })
        });
        self.in_dataflow = outer;
        let result = seq.result.walk(self);
        (blocks.is_some() || result.is_some()).then(|| Seq {
            blocks: blocks.unwrap_or_else(|| seq.blocks.clone()),
            result: result.unwrap_or_else(|| seq.result.clone()),
        })
    }
}
