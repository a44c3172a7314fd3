//! Turns a kernel into code, for arguments of known sizes.
//!
//! Arithmetic that reads no memory and cannot fault is done once, at the top of the innermost loop that it depends on.
//! Each loop gets a plan when its body is complete.

mod buffer;
mod collective;
mod expr;
mod independence;
mod index;
mod intrinsic;
mod launch;
mod loops;
mod parameters;
mod stmt;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use smol_str::SmolStr;

use self::buffer::{StorageInfo, ViewInfo};
use self::independence::Touch;
use self::index::{Atom, Key, SlotInfo};
use self::launch::Launch;
use super::code::{self, Site, Slot, Stmt, StorageId, ViewId};
use super::{Counts, Given, Program};
use crate::interp::{Fault, Mode};
use crate::ir::tir::PrimFunc;
use crate::ir::{Buffer, Module, Var};

type Compiled<T> = Result<T, Fault>;

struct Compiler<'a> {
    function: &'a PrimFunc,
    module: &'a Module,
    mode: Mode,
    /// One for each lane of a variable.
    vars: FxHashMap<Var, SmallVec<[Atom; 1]>>,
    slots: Vec<SlotInfo>,
    /// The slots that hold arithmetic which is done ahead.
    hoisted: FxHashMap<Key, Slot>,
    adders: usize,
    buffers: FxHashMap<Buffer, ViewId>,
    views: Vec<ViewInfo>,
    storages: Vec<StorageInfo>,
    /// What each pointer variable points into.
    pointers: FxHashMap<Var, StorageId>,
    has_mixed_views: bool,
    /// Views that the statement at hand uses, and that old dialects leave undeclared.
    implicit_views: Vec<(Buffer, Stmt)>,
    sites: Vec<Site>,
    /// Every access so far, in order.
    touches: Vec<Touch>,
    /// The function, and then each loop around the code at hand.
    levels: Vec<Level>,
    /// The functions that are being compiled, outermost first, each with the slot of its result.
    callers: Vec<(SmolStr, Slot)>,
    launch: Option<Launch>,
    /// How many of the enclosing loops must have an axis of lanes.
    reserved_axes: usize,
}

#[derive(Default)]
struct Level {
    /// The arithmetic that is done at its top.
    prelude: Vec<Stmt>,
    counter: Option<Slot>,
    contents: Contents,
}

/// What a loop's plan depends on of its body, besides the accesses.
#[derive(Clone, Copy, Default)]
struct Contents {
    /// Something in it, such as a barrier, cannot or should not be done for several iterations in lock step.
    is_ordered: bool,
    has_atomic: bool,
    breaks: bool,
    returns: bool,
    has_loop: bool,
    /// The most lanes that loops in it open, and the most axes.
    lanes: u64,
    axes: usize,
    /// Its largest allocation, in lanes that take as much room.
    scratch: u64,
    /// About how many steps it takes.
    work: u64,
}

impl Compiler<'_> {
    /// The position in `levels` of the innermost.
    fn depth(&self) -> usize {
        self.levels.len() - 1
    }

    fn contents(&mut self) -> &mut Contents {
        let depth = self.depth();
        &mut self.levels[depth].contents
    }

    /// Compiles the body of a loop, and puts the arithmetic that belongs at its top there.
    fn level(&mut self, body: impl FnOnce(&mut Self) -> Compiled<Vec<Stmt>>) -> Compiled<(Vec<Stmt>, Contents)> {
        self.levels.push(Level::default());
        let body = body(self)?;
        let Level { mut prelude, contents, .. } = self.levels.pop().unwrap_or_default();
        prelude.extend(body);
        Ok((prelude, contents))
    }
}

pub fn program(function: &PrimFunc, module: &Module, signature: &[Given], mode: Mode) -> Compiled<Program> {
    let mut compiler = Compiler {
        function,
        module,
        mode,
        vars: FxHashMap::default(),
        slots: Vec::new(),
        hoisted: FxHashMap::default(),
        adders: 0,
        buffers: FxHashMap::default(),
        views: Vec::new(),
        storages: Vec::new(),
        pointers: FxHashMap::default(),
        has_mixed_views: false,
        implicit_views: Vec::new(),
        sites: Vec::new(),
        touches: Vec::new(),
        levels: Vec::new(),
        callers: Vec::new(),
        launch: None,
        reserved_axes: 0,
    };
    let mut result = 0;
    let (body, _) = compiler.level(|compiler| {
        result = compiler.pinned_slot();
        compiler.callers.push((function.name.clone(), result));
        let mut body = compiler.parameters(signature)?;
        compiler.body(&function.body, &mut body).map_err(|fault| fault.at(function.origin))?;
        Ok(body)
    })?;
    let smallest = compiler.views.iter().map(|view| view.element_size).min();
    Ok(Program {
        origin: function.origin,
        least_steps: code::least_steps(&body),
        body,
        counts: Counts {
            slots: compiler.slots.len(),
            adders: compiler.adders,
            views: compiler.views.len(),
            storages: compiler.storages.len(),
        },
        sites: compiler.sites,
        result,
        mixed_grain: smallest.filter(|_| compiler.has_mixed_views),
    })
}
