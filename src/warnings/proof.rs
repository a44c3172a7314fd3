//! Finds an iteration in which something goes wrong, however the kernel is called.
//!
//! A kernel may rely on its callers, for example for one size to be at least another. So where sizes or scalar
//! parameters take part, a fault counts only if no choice of them avoids it.

use std::cell::RefCell;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use crate::arith::{self, Analyzer, Solution};
use crate::ir::gpu::ThreadAxis;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{LoopKind, Param, Range};
use crate::ir::walk::{Node, Walker, any_prim, used_vars};
use crate::ir::{BinOp, PrimExpr, PrimKind, Var};
use crate::kernel::Model;
use crate::kernel::context::{Context, Frame, Resolver};
use crate::kernel::evaluate;
use crate::kernel::footprint::{Sweep, encloses};
use crate::print;

/// A size that is a multiple of every usual tile.
const DIVISIBLE: i64 = 720_720 * 256;

/// A deeper nest is not checked.
const MOST_LOOPS: usize = 48;

/// What the caller of a kernel, or of its factory, chooses.
pub struct Parameters<'a> {
    model: &'a Model,
    /// The kernel's scalars and sizes.
    pub declared: FxHashSet<Var>,
    /// A variable for each Python integer whose value is not known.
    of_python: RefCell<FxHashMap<SmolStr, Var>>,
}

impl<'a> Parameters<'a> {
    pub fn of(model: &'a Model) -> Parameters<'a> {
        let of_parameter = |param: &Param| match param {
            Param::Scalar(var) => vec![var.clone()],
            Param::Buffer { buffer, .. } => used_vars(&buffer.dims().to_vec()).into_iter().collect(),
        };
        Parameters {
            model,
            declared: model.function.params.iter().flat_map(of_parameter).collect(),
            of_python: RefCell::default(),
        }
    }

    fn contains(&self, var: &Var) -> bool {
        self.declared.contains(var) || self.of_python.borrow().get(&var.name) == Some(var)
    }

    /// A node with those variables in place of the Python integers.
    pub fn named<T: Node>(&self, node: &T) -> T {
        struct Namer<'a>(&'a mut FxHashMap<SmolStr, Var>);
        impl Walker for Namer<'_> {
            fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
                let PrimKind::Host(name, None, _) = expr.kind()? else { return expr.descend(self) };
                let var = self
                    .0
                    .entry(name.clone())
                    .or_insert_with(|| Var::generated(name.clone(), expr.dtype().as_counter()));
                Some(PrimExpr::from(&*var)).filter(|_| arith::is_index_type(expr.dtype()))
            }
        }
        node.rewritten(&mut Namer(&mut self.of_python.borrow_mut()))
    }
}

/// Values of loop variables and sizes, outermost first.
#[derive(Clone, Debug, Default)]
pub struct Witness(pub Vec<(Var, i64)>);

impl Witness {
    pub fn introduction(&self) -> String {
        if self.0.is_empty() { String::new() } else { format!("when {}, ", self.listed()) }
    }

    pub fn listed(&self) -> String {
        self.0.iter().map(|(var, value)| format!("{} = {value}", var.name)).collect::<Vec<_>>().join(", ")
    }

    pub fn substitution(&self) -> Substitution {
        Substitution::of(self.0.iter().map(|(var, value)| (var.clone(), PrimExpr::Int(*value, var.dtype()))))
    }

    /// The value of an expression, without wrapping at the width of its type.
    pub fn value(&self, expr: &PrimExpr) -> Option<i64> {
        let value_of = |var: &Var| self.0.iter().find(|(known, _)| known == var).map(|(_, value)| *value);
        evaluate::integer(expr, &value_of).or_else(|| arith::simplify(&self.substitution().apply(expr)).as_int())
    }

    /// Values between brackets or parentheses, such as `[3, 0]`.
    pub fn spelt(&self, values: &[PrimExpr]) -> String {
        let each =
            values.iter().map(|value| self.value(value).map_or_else(|| print::prim(value), |value| value.to_string()));
        each.collect::<Vec<_>>().join(", ")
    }
}

/// What is known at a statement, in terms of loop variables and parameters.
pub struct Facts<'a> {
    pub sweep: Sweep,
    /// Whether the statement runs exactly when the sweep's conditions hold.
    is_exact: bool,
    resolver: Resolver<'a>,
    parameters: &'a Parameters<'a>,
}

impl<'a> Facts<'a> {
    pub fn of_frames(frames: &[Frame], parameters: &'a Parameters<'a>) -> Option<Facts<'a>> {
        let mut resolver = Resolver::new(parameters.model.memory());
        frames.iter().for_each(|frame| resolver.enter(frame.clone()));
        let facts = Facts::of_context(&resolver.context, parameters)?;
        Some(Facts { resolver, ..facts })
    }

    pub fn of_context(context: &Context, parameters: &'a Parameters<'a>) -> Option<Facts<'a>> {
        let mut sweep = Sweep::default();
        let mut threads: Vec<(&LoopKind, &Var)> = Vec::new();
        for frame in context.frames(0) {
            match frame {
                Frame::Loop(var, range, kind) => {
                    sweep.loops.push((var.clone(), parameters.named(range)));
                    // Two loops that are bound to one tag are one thread's position.
                    if let Some((_, twin)) = threads.iter().find(|(known, _)| *known == kind) {
                        sweep.conditions.push(PrimExpr::binary(BinOp::Eq, var, *twin));
                    }
                    if kind.thread_axis().is_some_and(|axis| axis != ThreadAxis::Virtual) {
                        threads.push((kind, var));
                    }
                }
                Frame::Guard(holds) | Frame::Selected(holds) | Frame::Fact(holds) => {
                    sweep.conditions.push(parameters.named(holds));
                }
                _ => {}
            }
        }
        let resolver = Resolver::new(parameters.model.memory());
        Some(Facts { sweep, is_exact: context.is_exact(0), resolver, parameters })
            .filter(|facts| facts.sweep.loops.len() <= MOST_LOOPS)
    }

    /// A node of the statement in the same terms.
    pub fn resolve<T: Node>(&mut self, node: &T) -> T {
        self.parameters.named(&self.resolver.resolve(node))
    }

    /// What holds whenever the statement runs.
    pub fn conditions(&self) -> Vec<PrimExpr> {
        let ranges = self.sweep.loops.iter().flat_map(|(var, range)| range.contains(&var.into()));
        ranges.chain(self.sweep.conditions.iter().cloned()).collect()
    }

    /// The conditions under which the statement runs and more hold, with some sizes fixed.
    fn along_with(&self, wanted: &[PrimExpr], fixed: &Witness) -> Vec<PrimExpr> {
        fixed.substitution().apply(&[&self.conditions()[..], wanted].concat())
    }

    /// Whether the statement certainly never runs with these sizes.
    pub fn is_unreachable(&self, sizes: &Witness) -> bool {
        arith::is_impossible(&self.along_with(&[], sizes))
    }

    /// An iteration in which all these hold, with some sizes fixed.
    pub fn find(&self, wanted: &[PrimExpr], fixed: &Witness) -> Option<Witness> {
        if !self.is_exact {
            return None;
        }
        let conditions = self.along_with(wanted, fixed);
        if conditions.iter().any(PrimExpr::has_unknown_part) {
            return None;
        }
        let Solution::Witness(values) = arith::solve(&conditions) else { return None };
        let loops = self.sweep.loops.iter().map(|(var, _)| var.clone());
        let all: indexmap::IndexSet<Var> = self.free(&conditions).into_iter().chain(loops).collect();
        let chosen = all.into_iter().map(|var| (var.clone(), values.get(&var).copied().unwrap_or(0)));
        Some(Witness(fixed.0.iter().cloned().chain(chosen).collect()))
    }

    /// Whether a value is outside a range each time that the statement runs, and nothing shows that it never does.
    /// That takes no knowledge of the data. Python's own branches are not judged, since they pick among programs.
    pub fn is_never_in(&self, value: &PrimExpr, range: &Range) -> bool {
        arith::is_impossible(&self.along_with(&range.contains(value), &Witness::default())) && self.is_in_program()
    }

    /// Whether no branch of Python's is around the statement, and nothing shows that it never runs.
    pub fn is_in_program(&self) -> bool {
        let of_python = self.parameters.of_python.borrow();
        let is_pythons = |condition: &PrimExpr| {
            condition.has_unknown_part() || used_vars(condition).iter().any(|var| of_python.get(&var.name) == Some(var))
        };
        !self.sweep.conditions.iter().any(is_pythons) && !self.is_unreachable(&Witness::default())
    }

    /// The variables in the frames and in `more` that no loop binds.
    pub fn free(&self, more: &[PrimExpr]) -> Vec<Var> {
        used_vars(&more.to_vec()).into_iter().filter(|var| !self.sweep.varies(var)).collect()
    }

    /// The parameters that take part, if everything else is bound.
    pub fn parameters(&self, more: &[PrimExpr]) -> Option<Vec<Var>> {
        let free = self.free(&[&self.conditions()[..], more].concat());
        free.iter().all(|var| self.parameters.contains(var)).then_some(free)
    }

    /// Choices of the parameters that a caller might have in mind: alike, and each far from the others.
    pub fn samples(parameters: &[Var]) -> Vec<Witness> {
        let with = |odd: Option<&Var>, own: i64, rest: i64| {
            Witness(parameters.iter().map(|var| (var.clone(), if Some(var) == odd { own } else { rest })).collect())
        };
        let apart = parameters
            .iter()
            .flat_map(|var| [with(Some(var), DIVISIBLE, 16), with(Some(var), 2, 4096), with(Some(var), 0, 16)]);
        [with(None, 0, 16)]
            .into_iter()
            .chain((!parameters.is_empty()).then(|| with(None, 0, DIVISIBLE)))
            .chain(apart)
            .collect()
    }

    /// An iteration in which all these hold, if there is one for every sample that reaches the statement.
    pub fn always(&self, wanted: &[PrimExpr]) -> Option<Witness> {
        let parameters = self.parameters(wanted)?;
        let found = self.find(wanted, &Witness::default())?;
        let holds = |sample: &Witness| self.find(wanted, sample).is_some() || self.is_unreachable(sample);
        (parameters.is_empty() || Facts::samples(&parameters).iter().all(holds)).then_some(found)
    }

    /// An iteration in which `value` is above `limit`.
    pub fn exceeds(&self, value: &PrimExpr, limit: &PrimExpr) -> Option<Witness> {
        let wanted = [PrimExpr::binary(BinOp::Gt, value, limit)];
        let parameters = self.parameters(&wanted)?;
        if parameters.is_empty() || self.rounds_up(&parameters, limit) {
            return self.find(&wanted, &Witness::default());
        }
        let [Some(excess)] = &self.sweep.span(&Analyzer::default(), &[Range::point(value.clone() - limit)])[..] else {
            return None;
        };
        // A loop of one iteration avoids many a real fault.
        let least =
            |extent: &PrimExpr| if extent.as_int().is_some() || limit.is_zero() && !value.is_zero() { 1 } else { 2 };
        let run = self
            .sweep
            .loops
            .iter()
            .map(|(_, range)| &range.extent)
            .filter(|extent| !any_prim(*extent, |part| part.as_var().is_some_and(|var| self.sweep.varies(var))));
        let safe = run.map(|extent| PrimExpr::binary(BinOp::Ge, extent, least(extent))).chain([PrimExpr::binary(
            BinOp::Le,
            excess.end(),
            1,
        )]);
        arith::is_impossible(&safe.collect::<Vec<_>>()).then(|| self.always(&wanted))?
    }

    /// Whether the one size here is the limit's, and a loop rounds it up. Its author does not count on a multiple.
    fn rounds_up(&self, parameters: &[Var], limit: &PrimExpr) -> bool {
        matches!(parameters, [size] if self.parameters.declared.contains(size) && arith::equal(limit, &(PrimExpr::from(size) - 1)) == Some(true)
            && self.sweep.loops.iter().any(|(_, range)| is_ceiling(&range.extent, size)))
    }

    /// An iteration in which a value is not in a range.
    pub fn leaves(&self, value: &PrimExpr, range: &Range) -> Option<Witness> {
        if encloses(&mut self.sweep.analyzer(&Analyzer::default()), range, &Range::point(value.clone())) {
            return None;
        }
        self.exceeds(value, &(range.end() - 1)).or_else(|| self.exceeds(&range.min, value))
    }
}

/// Only the variables that these expressions mention.
pub fn about(witness: &Witness, shown: &[PrimExpr]) -> Witness {
    let used = used_vars(&shown.to_vec());
    Witness(witness.0.iter().filter(|(var, _)| used.contains(var)).cloned().collect())
}

/// Whether an extent counts the tiles that cover a size, the last of which may be partial.
pub fn is_ceiling(extent: &PrimExpr, size: &Var) -> bool {
    let Some((BinOp::FloorDiv, dividend, divisor)) = extent.as_binary() else { return false };
    let Some(divisor) = divisor.as_int().filter(|divisor| *divisor > 1) else { return false };
    arith::equal(dividend, &(PrimExpr::from(size) + (divisor - 1))) == Some(true)
}
