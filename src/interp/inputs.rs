//! Draws inputs for a function.
//!
//! They depend on the seed and the parameters' types alone, so two versions of a function get the same ones. Floats
//! are multiples of 1/8 between -2 and 2, whose sums and products are exact in any order until they grow large.
//! Integers are 1, 2 or 3, which serve as divisors and as indices. A symbolic size is between 4 and 9.

use rustc_hash::FxHashMap;

use super::budget::Meter;
use super::{Budget, Fault, kernel};
use crate::ir::tir::Param;
use crate::ir::walk::used_vars;
use crate::ir::{DType, Definition, PrimExpr, Shape, Type, Var};
use crate::tensor::{self, Scalar, Tensor};

/// One tensor for each parameter, tuples flattened. A number is a tensor of no dimensions, and a shape one of one.
pub fn seeded_inputs(function: &Definition, seed: u64, budget: &Budget) -> Result<Vec<Tensor>, Fault> {
    let mut drawer = Drawer { random: fastrand::Rng::with_seed(seed), sizes: FxHashMap::default(), drawn: Vec::new() };
    match function {
        Definition::Prim(kernel) => kernel.params.iter().try_for_each(|param| match param {
            Param::Scalar(var) => drawer.param(var, budget),
            Param::Buffer { buffer, .. } => {
                let lanes = (!buffer.dtype.is_scalar()).then(|| PrimExpr::dim(buffer.dtype.lanes.into()));
                let shape = buffer.dims().iter().cloned().chain(lanes).collect();
                drawer.value(&Type::tensor(shape, Some(buffer.dtype.element())), &buffer.name, budget)
            }
        }),
        Definition::Relax(function) => function.params.iter().try_for_each(|param| drawer.param(param, budget)),
        Definition::Opaque(name, _) => Err(Fault::unsupported(format!("`{name}`, which is not TVMScript"))),
    }?;
    Ok(drawer.drawn)
}

/// The element type of each input, where it is declared.
pub fn input_dtypes(function: &Definition) -> Vec<Option<DType>> {
    fn of_type(ty: &Type) -> Vec<Option<DType>> {
        match ty {
            Type::Tuple(fields) => fields.iter().flat_map(of_type).collect(),
            _ => vec![ty.as_tensor().and_then(|tensor| tensor.dtype)],
        }
    }

    match function {
        Definition::Prim(kernel) => kernel.params.iter().flat_map(|param| of_type(&param.relax_type())).collect(),
        Definition::Relax(function) => function.params.iter().flat_map(|param| of_type(&param.ty)).collect(),
        Definition::Opaque(..) => Vec::new(),
    }
}

struct Drawer {
    random: fastrand::Rng,
    sizes: FxHashMap<Var, i64>,
    drawn: Vec<Tensor>,
}

impl Drawer {
    fn size(&mut self, size: &PrimExpr, budget: &Budget) -> Result<usize, Fault> {
        for var in used_vars(size) {
            self.sizes.entry(var).or_insert_with(|| self.random.i64(4..=9));
        }
        let value = kernel::evaluate(size, |var| self.sizes.get(var).copied().map(Scalar::Int), &Meter::new(budget))?;
        Ok(value.as_int().max(0) as usize)
    }

    fn shape(&mut self, shape: &Shape, budget: &Budget) -> Result<Vec<usize>, Fault> {
        match shape.known_dims() {
            Some(dims) => dims.iter().map(|dim| self.size(dim, budget)).collect(),
            None => Ok(vec![4; shape.rank().unwrap_or(1)]),
        }
    }

    fn param(&mut self, var: &Var, budget: &Budget) -> Result<(), Fault> {
        if !var.dtype().is_integer() {
            return self.value(&var.ty, &var.name, budget);
        }
        // It may be a size too.
        let size = self.size(&var.into(), budget)?;
        self.drawn.push(Tensor::new(var.dtype(), Vec::new(), [Scalar::Int(size as i64)]));
        Ok(())
    }

    fn value(&mut self, ty: &Type, name: &str, budget: &Budget) -> Result<(), Fault> {
        let (dtype, shape) = match ty {
            Type::Tensor(tensor) => (tensor.dtype.unwrap_or(DType::FLOAT32), self.shape(&tensor.shape, budget)?),
            Type::Prim(dtype) => (*dtype, Vec::new()),
            Type::Tuple(fields) => return fields.iter().try_for_each(|field| self.value(field, name, budget)),
            Type::Shape(shape) => {
                let sizes = self.shape(shape, budget)?;
                self.drawn.push(Tensor::of_sizes(&sizes));
                return Ok(());
            }
            _ => {
                return Err(Fault::unsupported(format!(
                    "with `{name}`, since no input can be drawn for {}",
                    ty.noun()
                )));
            }
        };
        if !tensor::is_supported(dtype) {
            return Err(Fault::unsupported(format!("with `{name}`, which holds {dtype}")));
        }
        let count = shape.iter().fold(1usize, |count, size| count.saturating_mul(*size));
        if count > budget.elements.saturating_sub(self.drawn.iter().map(|tensor| tensor.words.len()).sum()) {
            return Err(super::FaultKind::OverMemory(budget.elements).into());
        }
        let elements = (0..count).map(|_| match dtype {
            _ if dtype.is_float() => Scalar::Float(f64::from(self.random.i32(-16..=16)) / 8.0),
            DType::BOOL => Scalar::Int(self.random.i64(0..=1)),
            _ => Scalar::Int(self.random.i64(1..=3)),
        });
        let tensor = Tensor::new(dtype, shape, elements);
        self.drawn.push(tensor);
        Ok(())
    }
}
