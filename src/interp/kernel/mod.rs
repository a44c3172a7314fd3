//! Runs TensorIR. [`compile`] turns a function and the sizes of its arguments into [`code`], which a [`machine`] runs.

mod code;
mod compile;
mod hashes;
mod machine;
mod operation;

use std::rc::Rc;

use self::code::{Expr, Site, Slot, Stmt};
pub use self::hashes::{COMMUTATIVE_HASH, ORDERED_HASH};
use self::machine::Machine;
use super::array::Array;
use super::mode::{Engine, Mode, Threads};
use super::{Budget, Fault};
use crate::ir::tir::{self, Clause, Param, PrimFunc, StmtKind};
use crate::ir::walk::used_vars;
use crate::ir::{Buffer, DType, Module, Origin, PrimExpr, Var};
use crate::kernel::as_launched;
use crate::tensor::Scalar;

pub enum Argument {
    Scalar(Scalar),
    Array(Array),
}

/// All that a program depends on of an argument.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Given {
    Int(i64),
    /// Its bits.
    Float(u64),
    Array {
        dtype: DType,
        shape: Rc<[usize]>,
        /// The position among the arrays of the first that shares memory with it, directly or through others.
        group: usize,
    },
}

pub fn signature(arguments: &[Argument]) -> Vec<Given> {
    let windows: Vec<_> = arrays(arguments).map(|array| array.window().ok()).collect();
    let mut groups: Vec<usize> = (0..windows.len()).collect();
    for (later, own) in windows.iter().enumerate() {
        for (earlier, other) in windows[..later].iter().enumerate() {
            if own.zip(*other).is_some_and(|(own, other)| own.overlaps(other)) {
                let [kept, merged] = [groups[earlier].min(groups[later]), groups[earlier].max(groups[later])];
                groups.iter_mut().filter(|group| **group == merged).for_each(|group| *group = kept);
            }
        }
    }
    let mut groups = groups.into_iter();
    let given = |argument: &Argument| match argument {
        Argument::Scalar(Scalar::Int(value)) => Given::Int(*value),
        Argument::Scalar(Scalar::Float(value)) => Given::Float(value.to_bits()),
        Argument::Array(array) => {
            Given::Array { dtype: array.dtype, shape: array.shape.clone(), group: groups.next().unwrap_or(0) }
        }
    };
    arguments.iter().map(given).collect()
}

fn arrays(arguments: &[Argument]) -> impl Iterator<Item = &Array> {
    arguments.iter().filter_map(|argument| if let Argument::Array(array) = argument { Some(array) } else { None })
}

/// A function that is ready to run, any number of times, on arguments of one signature.
pub struct Program {
    origin: Origin,
    body: Vec<Stmt>,
    sites: Vec<Site>,
    counts: Counts,
    /// Holds what the function returns.
    result: Slot,
    /// The size of the smallest element, if some memory is viewed with elements of several sizes.
    mixed_grain: Option<usize>,
    pub least_steps: u64,
}

/// How many of each a machine needs.
struct Counts {
    slots: usize,
    adders: usize,
    views: usize,
    storages: usize,
}

impl Program {
    /// Fails if the arguments do not fit the parameters.
    pub fn compile(function: &PrimFunc, module: &Module, signature: &[Given], mode: Mode) -> Result<Program, Fault> {
        compile::program(as_launched(function).as_ref().unwrap_or(function), module, signature, mode)
    }

    /// Answers the word that the function returns, if it returns one.
    pub fn run(&self, arguments: &[Argument], engine: &Engine) -> Result<Option<u64>, Fault> {
        let run = || {
            if engine.mode.threads != Threads::FewBlocks {
                engine.meter.expect(self.least_steps)?;
            }
            Machine::new(self, engine).run(arrays(arguments))
        };
        run().map_err(|fault| fault.at(self.origin))
    }
}

/// The steps that a kernel takes for certain on buffers of these shapes, unless it cannot be run.
pub fn least_steps(kernel: &PrimFunc, shapes: &[Vec<usize>]) -> Option<u64> {
    let given = |(group, (buffer, shape)): (usize, (&Buffer, &Vec<usize>))| Given::Array {
        dtype: buffer.dtype.element(),
        shape: shape[..].into(),
        group,
    };
    let signature: Vec<Given> = kernel.buffers().zip(shapes).enumerate().map(given).collect();
    Some(Program::compile(kernel, &Module::default(), &signature, Mode::default()).ok()?.least_steps)
}

/// The value of an expression whose variables have the given values.
pub fn evaluate(expr: &PrimExpr, value_of: impl Fn(&Var) -> Option<Scalar>) -> Result<Scalar, Fault> {
    let value_of = |var: &Var| value_of(var).ok_or_else(|| Fault::no_value(var));
    match expr {
        PrimExpr::Int(value, _) => return Ok(Scalar::Int(*value)),
        PrimExpr::Var(var) => return value_of(var),
        _ => {}
    }
    let vars = used_vars(expr);
    let arguments = vars.iter().map(|var| value_of(var).map(Argument::Scalar)).collect::<Result<Vec<_>, _>>()?;
    let function = PrimFunc {
        name: Default::default(),
        params: vars.into_iter().map(Param::Scalar).collect(),
        ret: None,
        attrs: Clause::default(),
        private: true,
        schedulable: false,
        body: vec![tir::Stmt::new(StmtKind::Return(expr.clone()), Origin::none())],
        origin: Origin::none(),
        decorator: Origin::none(),
    };
    let engine = Engine::new(&Budget::DEFAULT, Mode::default());
    let program = Program::compile(&function, &Module::default(), &signature(&arguments), engine.mode)?;
    Ok(Scalar::from_word(program.run(&arguments, &engine)?.unwrap_or(0), expr.dtype()))
}

impl Expr {
    fn as_int(&self) -> Option<i64> {
        if let Expr::Word(word) = self { Some(*word as i64) } else { None }
    }
}
