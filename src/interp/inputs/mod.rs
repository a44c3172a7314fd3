//! Draws inputs for a function.
//!
//! Floats are multiples of a power of two, whose short sums and products are exact in any order. What the function does
//! with an input narrows its values: see [`demands`].

mod demands;
mod values;

use smol_str::{SmolStr, format_smolstr};

use self::demands::Demand;
pub use self::demands::sums;
use super::fault::joined;
use super::graph::Graph;
use super::mode::Engine;
use super::{Budget, Fault, FaultKind, Mode, kernel, rehearsal};
use crate::ir::tir::Param;
use crate::ir::walk::used_vars;
use crate::ir::{DType, Definition, Module, PrimExpr, Shape, Type, Var};
use crate::tensor::{self, Scalar, Tensor, element_count};

/// What decides the inputs, besides the function.
#[derive(Clone, Debug, Default)]
pub struct Draw {
    pub seed: u64,
    /// The values of symbolic sizes and integer parameters, by name. Any other is from 4 to 9.
    pub sizes: Vec<(SmolStr, i64)>,
    pub values: Values,
    /// Only so many elements of each input are drawn, for a run in which inputs repeat.
    pub most_elements: Option<usize>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Values {
    /// Floats are multiples of 1/8 from -2 to 2, and integers are 1, 2 or 3.
    #[default]
    Simple,
    /// Few are equal, no float is zero, and integers have either sign.
    Varied,
    /// Floats are varied, and integers are 1, 2 or 3.
    Positive,
    /// Floats are varied, and integers are from -1 to 2, so that tests for a particular value go both ways.
    NearZero,
    /// Floats of either sign and up to the hundreds, whatever their use. Integers are as the varied ones.
    WideFloats,
    /// Integers lie a little outside the range that their use asks for, or else anywhere in their type.
    WideIntegers,
    /// As the varied ones, but an index may be -1, which often stands for padding.
    PaddedIndices,
}

impl Values {
    /// Whether the function may not be meant for them.
    pub fn are_wide(self) -> bool {
        matches!(self, Values::WideFloats | Values::WideIntegers | Values::PaddedIndices)
    }
}

/// One tensor for each parameter, tuples flattened. A number is a tensor of no dimensions, and a shape one of one.
#[derive(Clone)]
pub struct Inputs {
    pub tensors: Vec<Tensor>,
    /// The value that each symbolic size has got.
    pub sizes: Vec<(SmolStr, i64)>,
}

/// An input whose elements may be still to draw.
#[derive(Clone)]
pub enum Blank {
    Elements(DType, Vec<usize>),
    Known(Tensor),
}

pub fn draw_inputs(module: &Module, function: &Definition, draw: &Draw, budget: &Budget) -> Result<Inputs, Fault> {
    let mut drawer = Drawer { random: fastrand::Rng::with_seed(draw.seed), draw, sizes: Vec::new() };
    let blanks = input_types(function)?.iter().map(|input| drawer.blank(input)).collect::<Result<Vec<_>, _>>()?;
    let sizes: Vec<(SmolStr, i64)> = drawer.sizes.iter().map(|(var, size)| (var.name.clone(), *size)).collect();
    if let Some((name, _)) = draw.sizes.iter().find(|(name, _)| sizes.iter().all(|(known, _)| known != name)) {
        let known = if sizes.is_empty() { "none".into() } else { joined(sizes.iter().map(|(known, _)| known)) };
        return Err(Fault::mismatch(format!("`{}` has no symbolic size `{name}`; it has {known}", function.name())));
    }
    let count = |blank: &Blank| if let Blank::Elements(_, shape) = blank { drawer.count(shape) } else { 0 };
    if blanks.iter().map(count).fold(0, usize::saturating_add) > budget.elements {
        return Err(FaultKind::OverMemory(budget.elements).into());
    }
    // Drawing takes long for a run that is too large.
    if draw.most_elements.is_none() {
        rehearsal::check_budget(&mut Graph::new(module, Engine::new(budget, Mode::default())), function, &blanks)?;
    }
    let demands = demands::of_inputs(module, function, &blanks, budget)?;
    let tensors = blanks.into_iter().zip(demands).map(|(blank, demand)| drawer.fill(blank, demand)).collect();
    Ok(Inputs { tensors, sizes })
}

/// The names that [`Draw::sizes`] may hold.
pub fn symbolic_sizes(function: &Definition) -> Result<Vec<SmolStr>, Fault> {
    let mut drawer = Drawer { random: fastrand::Rng::with_seed(0), draw: &Draw::default(), sizes: Vec::new() };
    input_types(function)?.iter().try_for_each(|input| drawer.blank(input).map(drop))?;
    Ok(drawer.sizes.iter().map(|(var, _)| var.name.clone()).collect())
}

/// The symbolic sizes that some of the inputs settle, where a dimension is linear in one of them.
pub fn settled_sizes(inputs: &[InputType], given: &[Option<Tensor>]) -> Vec<(SmolStr, i64)> {
    let solve = |(dim, size): (&PrimExpr, i64)| {
        let vars = used_vars(dim);
        let var = vars.first().filter(|_| vars.len() == 1)?;
        let at = |value: i64| kernel::evaluate(dim, |_| Some(Scalar::Int(value))).ok().map(Scalar::as_int);
        let value = size.checked_sub(at(0)?)?.checked_div(at(1)? - at(0)?)?;
        (at(value)? == size).then(|| (var.name.clone(), value))
    };
    let mut sizes = Vec::new();
    for (input, tensor) in inputs.iter().zip(given).filter_map(|(input, given)| Some((input, given.as_ref()?))) {
        let numbers = || tensor.elements().map(Scalar::as_int).collect::<Vec<_>>();
        let (dims, actual) = match (&input.ty, &input.integer) {
            (_, Some(var)) => (Some([var.into()].into()), numbers()),
            (Type::Shape(shape), _) => (shape.known_dims().cloned(), numbers()),
            (Type::Tensor(declared), _) => {
                (declared.shape.known_dims().cloned(), tensor.shape.iter().map(|size| *size as i64).collect())
            }
            _ => continue,
        };
        sizes.extend(dims.iter().flat_map(|dims| dims.iter()).zip(actual).filter_map(solve));
    }
    sizes
}

/// The inputs that `tvmscript run --seed` draws.
pub fn seeded_inputs(module: &Module, function: &Definition, seed: u64) -> Result<Vec<Tensor>, Fault> {
    draw_inputs(module, function, &Draw { seed, ..Draw::default() }, &Budget::DEFAULT).map(|inputs| inputs.tensors)
}

/// A parameter, or a field of one that is a tuple.
pub struct InputType {
    /// A field is called `name.0`.
    pub name: SmolStr,
    pub ty: Type,
    /// The parameter, if it is an integer. It may be a size too.
    integer: Option<Var>,
}

pub fn input_types(function: &Definition) -> Result<Vec<InputType>, Fault> {
    fn flatten(name: &SmolStr, ty: &Type) -> Vec<InputType> {
        let Type::Tuple(fields) = ty else {
            return vec![InputType { name: name.clone(), ty: ty.clone(), integer: None }];
        };
        fields
            .iter()
            .enumerate()
            .flat_map(|(index, field)| flatten(&format_smolstr!("{name}.{index}"), field))
            .collect()
    }

    let of_var = |var: &Var| match var.dtype().is_integer() {
        true => vec![InputType { name: var.name.clone(), ty: var.ty.clone(), integer: Some(var.clone()) }],
        false => flatten(&var.name, &var.ty),
    };
    let of_param = |param: &Param| match param {
        Param::Scalar(var) => of_var(var),
        Param::Buffer { buffer, .. } => {
            let lanes = (!buffer.dtype.is_scalar()).then(|| PrimExpr::dim(buffer.dtype.lanes.into()));
            let shape = buffer.dims().iter().cloned().chain(lanes).collect();
            flatten(&buffer.name, &Type::tensor(shape, Some(buffer.dtype.element())))
        }
    };
    match function {
        Definition::Prim(kernel) => Ok(kernel.params.iter().flat_map(of_param).collect()),
        Definition::Relax(function) => Ok(function.params.iter().flat_map(of_var).collect()),
        Definition::Opaque(name, _) => Err(Fault::unsupported(format!("`{name}`, which is not TVMScript"))),
    }
}

struct Drawer<'a> {
    random: fastrand::Rng,
    draw: &'a Draw,
    sizes: Vec<(Var, i64)>,
}

impl Drawer<'_> {
    fn count(&self, shape: &[usize]) -> usize {
        element_count(shape).min(self.draw.most_elements.unwrap_or(usize::MAX))
    }

    fn integer(&mut self, size: &PrimExpr) -> Result<i64, Fault> {
        for var in used_vars(size) {
            if self.sizes.iter().all(|(known, _)| *known != var) {
                let drawn = self.random.i64(4..=9);
                let fixed = self.draw.sizes.iter().rfind(|(name, _)| *name == var.name);
                self.sizes.push((var, fixed.map_or(drawn, |(_, size)| *size)));
            }
        }
        let value_of =
            |var: &Var| self.sizes.iter().find(|(known, _)| known == var).map(|(_, size)| Scalar::Int(*size));
        Ok(kernel::evaluate(size, value_of)?.as_int())
    }

    fn dimension(&mut self, dim: &PrimExpr) -> Result<usize, Fault> {
        let size = self.integer(dim)?;
        match self.sizes.iter().find(|(var, value)| *value < 0 && used_vars(dim).contains(var)) {
            Some((var, value)) => Err(Fault::mismatch(format!("`{}` is a size, and cannot be {value}", var.name))),
            None => Ok(size.max(0) as usize),
        }
    }

    fn shape(&mut self, shape: &Shape) -> Result<Vec<usize>, Fault> {
        match shape.known_dims() {
            Some(dims) => dims.iter().map(|dim| self.dimension(dim)).collect(),
            None => Ok(vec![4; shape.rank().unwrap_or(1)]),
        }
    }

    fn blank(&mut self, InputType { name, ty, integer }: &InputType) -> Result<Blank, Fault> {
        let (dtype, shape) = match (ty, integer) {
            (_, Some(var)) if tensor::is_supported(var.dtype()) => {
                let value = self.integer(&var.into())?;
                if var.dtype().wrap(value) != value {
                    return Err(Fault::mismatch(format!("`{name}` is {}, which cannot hold {value}", var.dtype())));
                }
                let value = Scalar::Int(value);
                return Ok(Blank::Known(Tensor::new(var.dtype(), Vec::new(), [value])));
            }
            (Type::Tensor(tensor), _) => (tensor.dtype.unwrap_or(DType::FLOAT32), self.shape(&tensor.shape)?),
            (Type::Prim(dtype), _) if tensor::is_supported(*dtype) => {
                return Ok(Blank::Known(self.fill(Blank::Elements(*dtype, Vec::new()), Demand::None)));
            }
            (Type::Prim(dtype), _) => (*dtype, Vec::new()),
            (Type::Shape(shape), _) => return Ok(Blank::Known(Tensor::of_sizes(&self.shape(shape)?))),
            _ => {
                let what = format!("with `{name}`, since no input can be drawn for {}", ty.noun());
                return Err(Fault::unsupported(what));
            }
        };
        match tensor::is_supported(dtype) {
            true => Ok(Blank::Elements(dtype, shape)),
            false => Err(Fault::unsupported(format!("with `{name}`, which holds {dtype}"))),
        }
    }

    fn fill(&mut self, blank: Blank, demand: Demand) -> Tensor {
        let (dtype, shape) = match blank {
            Blank::Known(tensor) => return tensor,
            Blank::Elements(dtype, shape) => (dtype, shape),
        };
        let count = self.count(&shape);
        let elements = values::Source::new(dtype, demand, self.draw.values);
        Tensor::new(dtype, shape, (0..count).map(|_| elements.next(&mut self.random)))
    }
}
