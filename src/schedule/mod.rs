//! Schedule primitives, under TVM's names. To add one, write its file and list it in [`PRIMITIVES`].

mod path;
mod queries;
mod reorder;
mod split;

use std::sync::Arc;

pub use path::Path;
use smol_str::SmolStr;

use crate::analysis::Refusal;
use crate::ir::tir::{PrimFunc, Stmt};
use crate::ir::{Attr, Definition, Module, Origin, Var};
use crate::lower::script::{Datum, Invocation};
use crate::text::nearest;

pub struct Primitive {
    pub name: &'static str,
    pub doc: &'static str,
    pub apply: fn(&mut Schedule, &Invocation) -> Result<Datum, Refusal>,
    /// The steps worth suggesting for the loop at the end of the path. They may still be illegal.
    pub offers: fn(&Path) -> Vec<Offer>,
}

pub const PRIMITIVES: &[Primitive] = &[reorder::PRIMITIVE, split::PRIMITIVE];

/// A step with its arguments chosen.
pub struct Offer {
    /// What it does here.
    pub summary: String,
    /// A handle in it is a position in `loops`.
    pub call: Invocation,
    pub loops: Vec<Stmt>,
    /// Whether the user should hear why, if it is illegal.
    pub explains_refusal: bool,
}

#[derive(Clone)]
enum Handle {
    Loop(Var),
    Block(SmolStr),
}

/// A module, as a series of steps changes it.
#[derive(Clone)]
pub struct Schedule {
    module: Module,
    working_on: Option<usize>,
    /// Each with the position of its function in the module.
    handles: Vec<(usize, Handle)>,
}

impl Schedule {
    pub fn new(module: Module) -> Schedule {
        Schedule { module, working_on: None, handles: Vec::new() }
    }

    pub fn module(&self) -> &Module {
        &self.module
    }

    pub fn into_module(self) -> Module {
        self.module
    }

    /// Carries out a primitive or a query. After a refusal the module is as it was.
    pub fn call(&mut self, call: &Invocation) -> Result<Datum, Refusal> {
        let name = call.name.as_str();
        let steps =
            || PRIMITIVES.iter().map(|primitive| (primitive.name, primitive.apply)).chain(queries::ALL.iter().copied());
        match steps().find(|(known, _)| *known == name) {
            Some((_, apply)) => apply(self, call),
            None => {
                let hint = nearest(name, steps().map(|(known, _)| known))
                    .map_or("see `tvmscript list primitives`".into(), |guess| format!("did you mean `{guess}`?"));
                Err(Refusal::misuse(format!("the primitive `{name}` is unknown or not implemented; {hint}")))
            }
        }
    }

    /// A handle on a loop of the function at this position in the module.
    pub fn loop_handle(&mut self, function: usize, var: &Var) -> Datum {
        self.add_handle(function, Handle::Loop(var.clone()))
    }

    fn add_handle(&mut self, function: usize, handle: Handle) -> Datum {
        self.handles.push((function, handle));
        Datum::Handle(self.handles.len() - 1)
    }

    fn kernel(&self, function: usize) -> Option<&Arc<PrimFunc>> {
        if let Definition::Prim(kernel) = self.module.functions.get(function)? { Some(kernel) } else { None }
    }

    fn handle(&self, argument: Option<&Datum>) -> Option<&(usize, Handle)> {
        if let Datum::Handle(handle) = argument? { self.handles.get(*handle) } else { None }
    }

    fn find(&self, function: usize, what: &str, test: impl Fn(&Stmt) -> bool) -> Result<Path, Refusal> {
        let path = self.kernel(function).and_then(|kernel| Path::find(kernel, function, test));
        path.ok_or_else(|| {
            Refusal::illegal(Origin::none(), format!("{what} no longer exists: an earlier step replaced it"))
        })
    }

    /// The loop that an argument stands for.
    fn loop_path(&self, argument: Option<&Datum>) -> Result<Path, Refusal> {
        let Some((function, Handle::Loop(var))) = self.handle(argument) else {
            return Err(Refusal::misuse("a loop is needed here, as `get_loops` gives one"));
        };
        self.find(*function, &format!("loop `{}`", var.name), |stmt| {
            stmt.as_loop().is_some_and(|inner| inner.var == *var)
        })
    }

    fn block_path(&self, argument: Option<&Datum>) -> Result<Path, Refusal> {
        let Some((function, Handle::Block(name))) = self.handle(argument) else {
            return Err(Refusal::misuse("a block is needed here, as `get_sblock` gives one"));
        };
        self.find(*function, &format!("block `{name}`"), |stmt| {
            stmt.as_block().is_some_and(|block| block.name == *name)
        })
    }

    /// Puts `new` in place of the statement at the end of the path.
    fn replace(&mut self, path: &Path, new: Stmt) {
        self.module.functions[path.position] = Definition::Prim(path.replaced(new).into());
    }
}

fn flag(argument: Option<&Datum>) -> bool {
    matches!(argument, Some(Datum::Attr(value)) if value.as_int().is_some_and(|value| value != 0))
}

fn text(argument: Option<&Datum>) -> Option<&SmolStr> {
    if let Datum::Attr(Attr::Str(text)) = argument? { Some(text) } else { None }
}
