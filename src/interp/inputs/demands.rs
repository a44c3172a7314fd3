//! Finds what a function asks of its inputs: valid indices, positive variances, weights that keep sums near 1.
//!
//! A rehearsal lists the loop programs that the function runs, with their sizes. They are read backwards, and a demand
//! on an element passes to the elements that it is copied from. So an operator, its kernel and a fusion of that all
//! ask the same.

use rustc_hash::FxHashMap;

use super::Blank;
use crate::interp::kernel::{self, Argument};
use crate::interp::{Budget, Fault, rehearsal};
use crate::ir::tir::{AxisKind, Param, PrimFunc, Stmt, StmtKind};
use crate::ir::walk::{any_prim, uses_var};
use crate::ir::{BinOp, Buffer, DType, Definition, Module, PrimExpr, PrimKind, Var, equal};
use crate::kernel::accesses::is_load_of;
use crate::kernel::memory::{Memory, Storage};
use crate::tensor::{Scalar, Tensor};

/// Of two demands on one input, the earlier in this list is met.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    /// An index into a dimension of this size.
    Index(i64),
    /// It is part of an index, a loop's extent or a shift.
    Small,
    /// Between 0 and 1.
    Fraction,
    Positive,
    Divisor,
    /// One of the two factors in a sum of so many products. Only one of them is scaled, by preference the second.
    Factor {
        is_first: bool,
        terms: u64,
        sum: usize,
    },
    #[default]
    None,
}

pub fn of_inputs(
    module: &Module,
    function: &Definition,
    blanks: &[Blank],
    budget: &Budget,
) -> Result<Vec<Demand>, Fault> {
    let (inputs, calls) = rehearsal::calls(module, function, blanks, budget)?;
    let mut demands: FxHashMap<usize, Demand> = FxHashMap::default();
    let mut sums = 0;
    for (kernel, arguments) in calls.iter().rev() {
        let mut reader = Reader::new(kernel, arguments, sums);
        let arrays = kernel.params.iter().zip(arguments).filter_map(|pair| match pair {
            (Param::Buffer { buffer, .. }, Argument::Array(array)) => Some((buffer, array.identity())),
            _ => None,
        });
        for (buffer, array) in arrays.clone() {
            reader.arrays.insert(buffer.clone(), array);
            reader.demands.insert(reader.memory.storage(buffer), demands.get(&array).copied().unwrap_or_default());
        }
        reader.body(&kernel.body);
        for (buffer, array) in arrays {
            let known = demands.entry(array).or_default();
            *known = reader.demands.get(&reader.memory.storage(buffer)).map_or(*known, |own| *own.min(known));
        }
        sums = reader.sums;
    }

    let of_input = |input: &Option<usize>| input.and_then(|array| demands.get(&array).copied()).unwrap_or_default();
    let found: Vec<Demand> = inputs.iter().map(of_input).collect();
    let settled = |demand: &Demand| match *demand {
        Demand::Factor { is_first: true, terms, sum }
            if found.contains(&Demand::Factor { is_first: false, terms, sum }) =>
        {
            Demand::None
        }
        other => other,
    };
    Ok(found.iter().map(settled).collect())
}

/// What the rounding errors of a function's sums depend on.
#[derive(Clone, Copy, Default)]
pub struct Sums {
    /// Of the longest.
    pub terms: u64,
    /// The type of the least precise.
    pub coarsest: Option<DType>,
}

impl Sums {
    fn add(&mut self, terms: u64, dtype: DType) {
        self.terms = self.terms.max(terms);
        if self.coarsest.is_none_or(|known| known.epsilon() < dtype.epsilon()) {
            self.coarsest = Some(dtype);
        }
    }
}

/// The sums of floats that a function is sure to compute on these inputs.
pub fn sums(module: &Module, function: &Definition, inputs: &[Tensor], budget: &Budget) -> Result<Sums, Fault> {
    let (_, calls) = rehearsal::calls(module, function, &rehearsal::blanks(function, inputs)?, budget)?;
    Ok(calls.iter().fold(Sums::default(), |longest, (kernel, arguments)| {
        let mut reader = Reader { longest, ..Reader::new(kernel, arguments, 0) };
        reader.body(&kernel.body);
        reader.longest
    }))
}

/// Reads one kernel from its end.
#[derive(Default)]
struct Reader<'a> {
    memory: Memory,
    sizes: FxHashMap<&'a Var, Scalar>,
    demands: FxHashMap<Storage, Demand>,
    on_vars: FxHashMap<Var, Demand>,
    /// The identity of the tensor that each parameter is given.
    arrays: FxHashMap<Buffer, usize>,
    /// The loops around the statement at hand, or the reduction axes of its block, with their extents.
    counters: Vec<(&'a Var, &'a PrimExpr)>,
    /// How many sums of products have been met.
    sums: usize,
    longest: Sums,
}

impl<'a> Reader<'a> {
    fn new(kernel: &'a PrimFunc, arguments: &[Argument], sums: usize) -> Reader<'a> {
        let mut sizes = FxHashMap::default();
        for pair in kernel.params.iter().zip(arguments) {
            match pair {
                (Param::Scalar(var), Argument::Scalar(value)) => drop(sizes.insert(var, *value)),
                (Param::Buffer { buffer, .. }, Argument::Array(array)) => {
                    let dims = buffer.dims().iter().zip(array.shape.iter());
                    sizes.extend(dims.filter_map(|(dim, size)| Some((dim.as_var()?, Scalar::Int(*size as i64)))));
                }
                _ => {}
            }
        }

        Reader { memory: Memory::of(kernel), sizes, sums, ..Reader::default() }
    }

    fn size(&self, size: &PrimExpr) -> Option<i64> {
        kernel::evaluate(size, |var| self.sizes.get(var).copied()).ok().map(Scalar::as_int)
    }

    fn body(&mut self, body: &'a [Stmt]) {
        body.iter().rev().for_each(|stmt| self.stmt(stmt));
    }

    fn stmt(&mut self, stmt: &'a Stmt) {
        match &stmt.kind {
            StmtKind::Store { buffer, indices, value } => self.store(buffer, indices, value),
            StmtKind::Bind { var, value } => self.bind(var, value),
            StmtKind::Eval(value) => self.inspect(value),
            StmtKind::For(inner) => {
                self.counters.push((&inner.var, &inner.range.extent));
                self.body(&inner.body);
                self.counters.pop();
                self.demand(&inner.range.min, Demand::Small);
                self.demand(&inner.range.extent, Demand::Small);
            }
            StmtKind::Block(block) => {
                let reduced = block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce);
                let reduced = reduced.map(|axis| (&axis.var, &axis.domain.extent)).collect();
                let outer = std::mem::replace(&mut self.counters, reduced);
                self.body(&block.body);
                self.counters = outer;
                block.axes.iter().for_each(|axis| self.bind(&axis.var, &axis.value));
            }
            _ => stmt.children().collect::<Vec<_>>().into_iter().rev().for_each(|child| self.stmt(child)),
        }
    }

    fn bind(&mut self, var: &Var, value: &PrimExpr) {
        self.demand(value, self.on_vars.get(var).copied().unwrap_or_default());
        self.inspect(value);
    }

    fn store(&mut self, buffer: &Buffer, indices: &[PrimExpr], value: &PrimExpr) {
        let storage = self.memory.storage(buffer);
        self.demand(value, self.demands.get(&storage).copied().unwrap_or_default());
        self.inspect(value);
        self.index(buffer, indices);
        indices.iter().for_each(|index| self.inspect(index));
        let term = match value.as_binary() {
            Some((BinOp::Add | BinOp::Sub, old, term)) if is_load_of(old, buffer, indices) => term,
            Some((BinOp::Add, term, old)) if is_load_of(old, buffer, indices) => term,
            _ => return,
        };
        let summed = self.counters.iter().filter(|(var, _)| !uses_var(&indices.to_vec(), |used| used == *var));
        let terms = summed.filter_map(|(_, extent)| self.size(extent)).fold(1, i64::saturating_mul).max(1) as u64;
        if buffer.dtype.is_float() && terms > 1 {
            self.longest.add(terms, buffer.dtype.element());
        }
        if let Some((BinOp::Mul, first, second)) = without_casts(term).as_binary()
            && !self.are_equal(first, second)
        {
            self.sums += 1;
            self.demand(first, Demand::Factor { is_first: true, terms, sum: self.sums });
            self.demand(second, Demand::Factor { is_first: false, terms, sum: self.sums });
        }
    }

    /// Two parameters may be given one tensor.
    fn are_equal(&self, left: &PrimExpr, right: &PrimExpr) -> bool {
        match (left.kind(), right.kind()) {
            (Some(PrimKind::Load(one, at)), Some(PrimKind::Load(other, its))) if one != other => {
                self.arrays.get(one).is_some_and(|array| self.arrays.get(other) == Some(array)) && equal::same(at, its)
            }
            _ => equal::same(left, right),
        }
    }

    fn index(&mut self, buffer: &Buffer, indices: &[PrimExpr]) {
        for (index, dim) in indices.iter().zip(buffer.dims()) {
            self.demand(index, self.size(dim).map_or(Demand::Small, Demand::Index));
        }
    }

    /// Notes what each part of an expression asks of its operands.
    fn inspect(&mut self, expr: &PrimExpr) {
        any_prim(expr, |part| {
            match part.kind() {
                Some(PrimKind::Load(buffer, indices)) => self.index(buffer, indices),
                Some(PrimKind::Binary(op, _, divisor)) if op.divides() => self.demand(divisor, Demand::Divisor),
                Some(PrimKind::Intrinsic(name, args)) => match (name.as_str(), &args[..]) {
                    ("sqrt" | "rsqrt" | "log" | "log2" | "log10" | "log1p", [x]) => self.demand(x, Demand::Positive),
                    ("pow", [_, PrimExpr::Float(exponent, _)]) if exponent.fract() == 0.0 => {}
                    ("pow", [base, _]) => self.demand(base, Demand::Positive),
                    ("asin" | "acos" | "atanh", [x]) => self.demand(x, Demand::Fraction),
                    ("shift_left" | "shift_right", [_, bits]) => self.demand(bits, Demand::Small),
                    _ => {}
                },
                _ => {}
            }
            false
        });
    }

    /// Passes a demand on a value to the elements and variables that meet it if they meet it themselves.
    fn demand(&mut self, value: &PrimExpr, demand: Demand) {
        let (operands, demand): (Vec<&PrimExpr>, _) = match (value.kind(), demand) {
            (_, Demand::None) => return,
            (None, _) => {
                if let Some(var) = value.as_var() {
                    let known = self.on_vars.entry(var.clone()).or_default();
                    *known = demand.min(*known);
                }
                return;
            }
            (Some(PrimKind::Load(buffer, _)), _) => {
                let known = self.demands.entry(self.memory.storage(buffer)).or_default();
                *known = demand.min(*known);
                return;
            }
            (Some(PrimKind::Cast(inner)), _) => (vec![inner], demand),
            (Some(PrimKind::Intrinsic(name, args)), _) if name == "if_then_else" || name == "Select" => {
                (args.iter().skip(1).collect(), demand)
            }
            (Some(PrimKind::Binary(BinOp::Min | BinOp::Max, left, right)), Demand::Index(_)) => {
                (vec![left, right], demand)
            }
            (Some(PrimKind::Binary(BinOp::FloorMod | BinOp::Mod, left, _)), Demand::Index(_)) => (vec![left], demand),
            (Some(PrimKind::Binary(_, left, right)), Demand::Index(_) | Demand::Small) => {
                (vec![left, right], Demand::Small)
            }
            (Some(PrimKind::Binary(BinOp::Add | BinOp::Mul | BinOp::Div, left, right)), Demand::Positive)
                if !self.are_equal(left, right) =>
            {
                (vec![left, right], demand)
            }
            _ => return,
        };
        operands.into_iter().for_each(|operand| self.demand(operand, demand));
    }
}

fn without_casts(value: &PrimExpr) -> &PrimExpr {
    if let Some(PrimKind::Cast(inner)) = value.kind() { without_casts(inner) } else { value }
}
