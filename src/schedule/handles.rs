//! What a script holds on to between steps, and how an argument finds its statement again.

use smol_str::SmolStr;

use super::args::Args;
use super::path::Role;
use super::{Outcome, Path, Schedule};
use crate::ir::invocation::Datum;
use crate::ir::tir::{BlockId, Stmt};
use crate::ir::{Buffer, Origin, Var};
use crate::validate::Refusal;

/// A loop or a block comes with the position of its function in the module.
#[derive(Clone)]
pub enum Handle {
    Loop(usize, Var),
    Block(usize, BlockId, SmolStr),
    Sample(i64),
    /// The place to compute a block that leaves it where it is.
    Root,
    /// The place to compute a block that inlines it.
    Inline,
}

/// The parameters that take blocks, and so their names too.
const BLOCKS: &[&str] = &["block", "block_or_loop", "target", "scope_block", "consumer_blocks"];

impl Schedule {
    pub(super) fn add_handle(&mut self, handle: Handle) -> Datum {
        self.handles.push(handle);
        Datum::Handle(self.handles.len() - 1)
    }

    /// A handle on a loop or block of the function that the path is in.
    pub(super) fn handle_on(&mut self, path: &Path, stmt: &Stmt) -> Datum {
        match (stmt.as_loop(), stmt.as_block()) {
            (Some(inner), _) => self.loop_handle(path, &inner.var),
            (_, Some(block)) => self.add_handle(Handle::Block(path.position, block.id.clone(), block.name.clone())),
            _ => Datum::NONE,
        }
    }

    pub(super) fn loop_handle(&mut self, path: &Path, var: &Var) -> Datum {
        self.add_handle(Handle::Loop(path.position, var.clone()))
    }

    pub(super) fn handles_on<'a>(&mut self, paths: impl IntoIterator<Item = &'a Path>) -> Datum {
        Datum::List(paths.into_iter().map(|path| self.handle_on(path, &path.stmt)).collect())
    }

    pub(super) fn handle(&self, argument: &Datum) -> Option<&Handle> {
        if let Datum::Handle(handle) = argument { self.handles.get(*handle) } else { None }
    }

    /// The loop or block that a handle stands for, as it is now.
    pub fn find(&self, argument: &Datum) -> Outcome<Path> {
        let search = |position: &usize, test: &dyn Fn(&Stmt) -> bool| {
            Path::find(&self.kernels.get(position)?.current, *position, test)
        };
        let (found, what) = match self.handle(argument) {
            Some(Handle::Loop(position, var)) => {
                (search(position, &|stmt| stmt.as_loop().is_some_and(|inner| inner.var == *var)), ("loop", &var.name))
            }
            Some(Handle::Block(position, id, name)) => {
                (search(position, &|stmt| stmt.as_block().is_some_and(|block| block.id == *id)), ("block", name))
            }
            _ => return Err(Refusal::misuse("a loop or a block is needed here")),
        };
        found.ok_or_else(|| {
            let message = format!("{} `{}` no longer exists: an earlier step replaced it", what.0, what.1);
            Refusal::not_applicable(Origin::none(), message)
        })
    }

    /// The same loop or block after a step.
    pub(super) fn refind(&mut self, path: &Path) -> Outcome<Path> {
        let handle = self.handle_on(path, &path.stmt);
        self.find(&handle)
    }

    fn find_loop(&self, args: &Args, name: &str, argument: Option<&Datum>) -> Outcome<Path> {
        let argument = argument.filter(|argument| matches!(self.handle(argument), Some(Handle::Loop(..))));
        self.find(argument.ok_or_else(|| args.needs(name, "a loop, as `get_loops` gives one"))?)
    }

    fn find_block(&self, args: &Args, name: &str, argument: Option<&Datum>) -> Outcome<Path> {
        let argument = argument.filter(|argument| matches!(self.handle(argument), Some(Handle::Block(..))));
        self.find(argument.ok_or_else(|| args.needs(name, "a block, as `get_sblock` gives one"))?)
    }

    pub(super) fn loop_at(&self, args: &Args, name: &str) -> Outcome<Path> {
        self.find_loop(args, name, args.get(name))
    }

    pub(super) fn loops_at(&self, args: &Args, name: &str) -> Outcome<Vec<Path>> {
        args.items(name).iter().map(|item| self.find_loop(args, name, Some(item))).collect()
    }

    pub(super) fn block_at(&self, args: &Args, name: &str) -> Outcome<Path> {
        self.find_block(args, name, args.get(name))
    }

    pub(super) fn blocks_at(&self, args: &Args, name: &str) -> Outcome<Vec<Path>> {
        args.items(name).iter().map(|item| self.find_block(args, name, Some(item))).collect()
    }

    pub(super) fn block_or_loop_at(&self, args: &Args) -> Outcome<Path> {
        self.find(args.get("block_or_loop").ok_or_else(|| args.needs("block_or_loop", "a block or a loop"))?)
    }

    /// The block that a step is about, with the buffer that its `buffer` argument picks.
    pub(super) fn buffer_at(&self, args: &Args) -> Outcome<(Path, Buffer, Role)> {
        let path = self.block_at(args, "block")?;
        let picked = match args.items("buffer") {
            [role, index] => role.as_text().and_then(|role| Role::named(role)).zip(index.as_int()),
            _ => None,
        };
        let (role, index) =
            picked.ok_or_else(|| args.needs("buffer", "a name, `(\"read\", index)` or `(\"write\", index)`"))?;
        let buffer = path.region(role, index)?.buffer.clone();
        Ok((path, buffer, role))
    }

    /// Looks up the blocks and buffers that are given by name.
    pub(super) fn with_names_resolved(&mut self, mut args: Args) -> Outcome<Args> {
        for (_, value) in args.values.iter_mut().filter(|(name, _)| BLOCKS.contains(name)) {
            let items = match value {
                Datum::List(items) => &mut items[..],
                other => std::slice::from_mut(other),
            };
            for item in items.iter_mut().filter(|item| item.as_text().is_some()) {
                *item = self.step("get_sblock", [item.clone()])?;
            }
        }
        let buffers: [(&str, &[Role]); 4] = [
            ("buffer", &[Role::Write, Role::Read]),
            ("read_buffer_index", &[Role::Read]),
            ("write_buffer_index", &[Role::Write]),
            ("buffer_index", &[Role::Write]),
        ];
        for (param, roles) in buffers {
            let Some(name) = args.get(param).and_then(Datum::as_text) else { continue };
            let path = self.block_at(&args, "block")?;
            let found = roles.iter().find_map(|role| {
                Some((*role, path.regions(*role).iter().position(|region| region.buffer.name == *name)?))
            });
            let verb = if let [only] = roles { only.name() } else { "use" };
            let (role, index) = found.ok_or_else(|| path.refuse(format!("does not {verb} a buffer `{name}`")))?;
            args = args.with(param, if param == "buffer" { role.argument(index) } else { Datum::from(index as i64) });
        }
        Ok(args)
    }

    /// Puts the number that was drawn in place of each sample.
    pub(super) fn with_samples_resolved(&self, args: &Args) -> Args {
        let resolve = |value: &Datum| {
            value.map_handles(&mut |handle| match self.handles.get(handle) {
                Some(Handle::Sample(value)) => Datum::from(*value),
                _ => Datum::Handle(handle),
            })
        };
        Args { step: args.step, values: args.values.iter().map(|(name, value)| (*name, resolve(value))).collect() }
    }
}
