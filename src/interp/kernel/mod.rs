//! Runs TensorIR. A function is first resolved to closures over numbered slots, so running it looks nothing up.

mod buffer;
mod expr;
mod intrinsic;
mod stmt;

use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::SmolStr;

use self::buffer::View;
use self::stmt::Flow;
use super::Fault;
use super::budget::Meter;
use super::fault::shape_text;
use super::memory::{Array, Memory};
use crate::ir::tir::{Param, PrimFunc};
use crate::ir::{Buffer, DType, Module, Origin, PrimExpr, Var};
use crate::tensor::Scalar;

/// The order in which the iterations of a parallel or vectorised loop run. A correct program cannot tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Forwards,
    Backwards,
}

pub enum Argument {
    Scalar(Scalar),
    Array(Array),
}

/// The state of a run. Values are words, as [`Scalar::to_word`] gives them.
struct Machine {
    /// Variables and literals.
    slots: Vec<u64>,
    views: Vec<View>,
    /// A handle is a position in this list.
    memories: Vec<(DType, Memory)>,
    returned: u64,
    meter: Rc<Meter>,
}

type Code<T> = Box<dyn Fn(&mut Machine) -> Result<T, Fault>>;

/// A compiled expression. Most are a variable or a literal, which need no call.
enum Word {
    Slot(usize),
    Code(Code<u64>),
}

impl Word {
    fn code(code: impl Fn(&mut Machine) -> Result<u64, Fault> + 'static) -> Word {
        Word::Code(Box::new(code))
    }

    #[inline(always)]
    fn get(&self, machine: &mut Machine) -> Result<u64, Fault> {
        match self {
            Word::Slot(slot) => Ok(machine.slots[*slot]),
            Word::Code(code) => code(machine),
        }
    }

    #[inline(always)]
    fn int(&self, machine: &mut Machine) -> Result<i64, Fault> {
        Ok(self.get(machine)? as i64)
    }
}

/// Gives each variable, buffer and allocation its slot.
struct Compiler<'a> {
    module: &'a Module,
    order: Order,
    /// What each slot holds at the start.
    slots: Vec<u64>,
    /// The slot of a variable's first lane.
    vars: FxHashMap<Var, usize>,
    views: FxHashMap<Buffer, usize>,
    view_count: usize,
    memory_count: usize,
    /// Parameters that are declared with a layout, but given as plain tensors. Their addresses would mislead.
    repacked: FxHashSet<Buffer>,
    /// The functions that are being compiled, outermost first.
    callers: Vec<SmolStr>,
}

impl Compiler<'_> {
    fn slot(&mut self, word: u64) -> usize {
        self.slots.push(word);
        self.slots.len() - 1
    }

    fn define(&mut self, var: &Var) -> usize {
        let first = self.slots.len();
        self.slots.resize(first + usize::from(var.dtype().lanes.unsigned_abs()).max(1), 0);
        self.vars.insert(var.clone(), first);
        first
    }

    /// Defines a size that is a variable seen for the first time.
    fn define_size(&mut self, size: &PrimExpr) -> Option<usize> {
        let var = size.as_var().filter(|var| !self.vars.contains_key(var))?;
        Some(self.define(var))
    }
}

enum Port {
    Scalar(usize, Var),
    Buffer(buffer::Parameter),
}

/// A function that is ready to run, any number of times.
pub struct Program {
    name: SmolStr,
    origin: Origin,
    ports: Vec<Port>,
    /// The shape that each buffer parameter must have.
    shapes: Vec<Vec<Word>>,
    body: Code<Flow>,
    slots: Vec<u64>,
    view_count: usize,
    memory_count: usize,
}

impl Program {
    pub fn compile(function: &PrimFunc, module: &Module, order: Order) -> Result<Program, Fault> {
        let mut compiler = Compiler {
            module,
            order,
            slots: Vec::new(),
            vars: FxHashMap::default(),
            views: FxHashMap::default(),
            view_count: 0,
            memory_count: function.buffers().count(),
            repacked: FxHashSet::default(),
            callers: vec![function.name.clone()],
        };
        let compile = || {
            for param in &function.params {
                if let Param::Scalar(var) = param {
                    expr::supported(var.dtype()).map_err(|_| {
                        Fault::unsupported(format!(
                            "with `{}`, a parameter that is neither a number nor a buffer",
                            var.name
                        ))
                    })?;
                    compiler.define(var);
                }
            }
            let port = |param: &Param| match param {
                Param::Scalar(var) => Ok(Port::Scalar(compiler.vars[var], var.clone())),
                Param::Buffer { buffer, .. } => compiler.parameter(buffer).map(Port::Buffer),
            };
            let ports = function.params.iter().map(port).collect::<Result<_, _>>()?;
            let shapes = function.buffers().map(|buffer| compiler.words(buffer.dims())).collect::<Result<_, _>>()?;
            let body = compiler.body(&function.body)?;
            let Compiler { slots, view_count, memory_count, .. } = compiler;
            let (name, origin) = (function.name.clone(), function.origin);
            Ok(Program { name, origin, ports, shapes, body, slots, view_count, memory_count })
        };
        compile().map_err(|fault: Fault| fault.at(function.origin))
    }

    /// Answers the word that the function returns, if it returns one.
    pub fn run(&self, arguments: &[Argument], meter: &Rc<Meter>) -> Result<Option<u64>, Fault> {
        let mut machine = Machine {
            slots: self.slots.clone(),
            views: vec![View::default(); self.view_count],
            memories: (0..self.memory_count).map(|_| (DType::VOID, Memory::default())).collect(),
            returned: 0,
            meter: meter.clone(),
        };
        let arrays = self.bind(arguments, &mut machine)?;
        // The machine holds the arguments' elements for the length of the run.
        let exchange = |machine: &mut Machine| {
            for (array, (dtype, memory)) in arrays.iter().zip(&mut machine.memories) {
                *dtype = array.dtype;
                std::mem::swap(memory, &mut array.memory.borrow_mut());
            }
        };
        exchange(&mut machine);
        let flow = (self.body)(&mut machine).map_err(|fault| fault.at(self.origin));
        exchange(&mut machine);
        Ok((flow? == Flow::Return).then_some(machine.returned))
    }

    /// Answers the distinct arrays, in the order of their handles.
    fn bind<'a>(&self, arguments: &'a [Argument], machine: &mut Machine) -> Result<Vec<&'a Array>, Fault> {
        let name = &self.name;
        if arguments.len() != self.ports.len() {
            let (wanted, given) = (self.ports.len(), arguments.len());
            return Err(Fault::mismatch(format!("`{name}` has {wanted} parameters, but is given {given}")));
        }
        let (mut arrays, mut given): (Vec<&Array>, _) = (Vec::new(), Vec::new());
        for (port, argument) in self.ports.iter().zip(arguments) {
            match (port, argument) {
                (Port::Scalar(slot, var), Argument::Scalar(value)) => {
                    machine.slots[*slot] = value.to(var.dtype()).to_word();
                }
                (Port::Buffer(parameter), Argument::Array(array)) => {
                    let known = arrays.iter().position(|known| Rc::ptr_eq(&known.memory, &array.memory));
                    parameter.bind(array, known.unwrap_or(arrays.len()), machine, name)?;
                    arrays.extend(known.is_none().then_some(array));
                    given.push((parameter, array));
                }
                (Port::Scalar(_, var), _) => {
                    return Err(Fault::mismatch(format!(
                        "`{}` of `{name}` is a number, but is given a tensor",
                        var.name
                    )));
                }
                (Port::Buffer(parameter), _) => {
                    let buffer = &parameter.buffer.name;
                    return Err(Fault::mismatch(format!("`{buffer}` of `{name}` is a buffer, but is given a number")));
                }
            }
        }
        for ((parameter, array), dims) in given.into_iter().zip(&self.shapes) {
            let wanted = dims.iter().map(|dim| dim.int(machine)).collect::<Result<Vec<_>, _>>()?;
            if wanted.iter().zip(&*array.shape).any(|(wanted, size)| *wanted != *size as i64) {
                let (buffer, wanted, shape) = (&parameter.buffer.name, shape_text(&wanted), shape_text(&array.shape));
                return Err(Fault::mismatch(format!(
                    "`{buffer}` of `{name}` has shape {wanted}, but is given {shape}"
                )));
            }
        }
        Ok(arrays)
    }
}

/// The value of an expression whose variables have the given values.
pub fn evaluate(
    expr: &PrimExpr,
    value_of: impl Fn(&Var) -> Option<Scalar>,
    meter: &Rc<Meter>,
) -> Result<Scalar, Fault> {
    use crate::ir::tir::{Clause, Stmt, StmtKind};
    let value_of =
        |var: &Var| value_of(var).ok_or_else(|| Fault::unsupported(format!("with `{}`, which has no value", var.name)));
    match expr {
        PrimExpr::Int(value, _) => return Ok(Scalar::Int(*value)),
        PrimExpr::Var(var) => return value_of(var),
        _ => {}
    }
    let vars = crate::ir::walk::used_vars(expr);
    let arguments = vars.iter().map(|var| value_of(var).map(Argument::Scalar)).collect::<Result<Vec<_>, _>>()?;
    let function = PrimFunc {
        name: SmolStr::default(),
        params: vars.into_iter().map(Param::Scalar).collect(),
        ret: None,
        attrs: Clause::default(),
        private: true,
        schedulable: false,
        body: vec![Stmt::new(StmtKind::Return(expr.clone()), Origin::none())],
        origin: Origin::none(),
        decorator: Origin::none(),
    };
    let word = Program::compile(&function, &Module::default(), Order::Forwards)?.run(&arguments, meter)?;
    Ok(Scalar::from_word(word.unwrap_or(0), expr.dtype()))
}
