//! The blocks directly under one block, and how data flows between them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::path::{Role, describe};
use super::{Outcome, Path};
use crate::ir::Buffer;
use crate::ir::tir::{Region, Stmt};

pub struct Scope {
    pub root: Path,
    /// In the order of the text.
    pub stages: Vec<Path>,
    /// For each buffer, the positions of the stages that use it.
    users: OnceLock<FxHashMap<Buffer, Vec<usize>>>,
}

impl Scope {
    /// The scope that a loop or block is in.
    pub fn around(path: &Path) -> Outcome<Scope> {
        let depth = path.scope_depth().checked_sub(1).ok_or_else(|| path.refuse("is not inside another block"))?;
        Ok(Scope::of(path.up_to(depth)))
    }

    /// The same for a block whose place in the flow of data matters.
    pub fn of_stage(block: &Path) -> Outcome<Scope> {
        let scope = Scope::around(block)?;
        match scope.stages.iter().any(|stage| stage.stmt.is(&block.stmt)) {
            true => Ok(scope),
            false => Err(block.refuse(format!("is part of the `T.init` of {}", describe(&scope.root.stmt)))),
        }
    }

    pub fn of(root: Path) -> Scope {
        Scope { stages: root.child_blocks(), root, users: OnceLock::new() }
    }

    /// That of the statements directly in it.
    pub fn depth(&self) -> usize {
        self.root.depth() + 1
    }

    pub fn body(&self) -> &[Stmt] {
        self.root.stmt.as_block().map_or(&[], |block| &block.body)
    }

    pub fn allocates(&self, buffer: &Buffer) -> bool {
        self.root.stmt.as_block().is_some_and(|block| block.allocs.contains(buffer))
    }

    pub fn users<'a>(&'a self, role: Role, buffer: &'a Buffer) -> impl Iterator<Item = &'a Path> {
        self.sharing(buffer).filter(move |stage| stage.uses(role, buffer))
    }

    /// The users of one of a stage's buffers that come before it.
    pub fn earlier<'a>(&'a self, role: Role, buffer: &'a Buffer, stage: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.sharing(buffer)
            .take_while(|other| !other.stmt.is(&stage.stmt))
            .filter(move |other| other.uses(role, buffer))
    }

    fn sharing(&self, buffer: &Buffer) -> impl Iterator<Item = &Path> + use<'_> {
        self.positions(buffer).iter().map(|position| &self.stages[*position])
    }

    fn positions(&self, buffer: &Buffer) -> &[usize] {
        let index = || {
            let mut users = FxHashMap::<Buffer, Vec<usize>>::default();
            for (position, stage) in self.stages.iter().enumerate() {
                for region in stage.regions(Role::Read).iter().chain(stage.regions(Role::Write)) {
                    let known = users.entry(region.buffer.clone()).or_default();
                    known.extend((known.last() != Some(&position)).then_some(position));
                }
            }
            users
        };
        self.users.get_or_init(index).get(buffer).map_or(&[], Vec::as_slice)
    }

    pub fn before<'a>(&'a self, stage: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.stages.iter().take_while(|other| !other.stmt.is(&stage.stmt))
    }

    pub fn after<'a>(&'a self, stage: &'a Path) -> impl Iterator<Item = &'a Path> {
        self.stages.iter().skip_while(|other| !other.stmt.is(&stage.stmt)).skip(1)
    }

    /// The earlier blocks that write what this one reads or writes, in the order of its regions.
    pub fn producers<'a>(&'a self, stage: &'a Path) -> Vec<&'a Path> {
        let mut found: Vec<&Path> = Vec::new();
        for region in stage.regions(Role::Read).iter().chain(stage.regions(Role::Write)) {
            for writer in self.earlier(Role::Write, &region.buffer, stage) {
                if !found.iter().any(|known| known.stmt.is(&writer.stmt)) {
                    found.push(writer);
                }
            }
        }
        found
    }

    /// The later blocks that read or write what this one writes.
    pub fn consumers<'a>(&'a self, stage: &'a Path) -> Vec<&'a Path> {
        let later = |region: &'a Region| {
            self.positions(&region.buffer).iter().skip_while(|own| !self.stages[**own].stmt.is(&stage.stmt)).skip(1)
        };
        let positions: BTreeSet<&usize> = stage.regions(Role::Write).iter().flat_map(later).collect();
        positions.into_iter().map(|position| &self.stages[*position]).collect()
    }

    /// A buffer that the block writes and that outlives the scope.
    pub fn output<'a>(&self, stage: &'a Path) -> Option<&'a Buffer> {
        stage.regions(Role::Write).iter().map(|region| &region.buffer).find(|buffer| !self.allocates(buffer))
    }

    /// The only block that writes a buffer, if any does.
    pub fn only_writer<'a>(&'a self, buffer: &'a Buffer) -> Outcome<Option<&'a Path>> {
        match self.users(Role::Write, buffer).collect::<Vec<_>>()[..] {
            [first, second, ..] => {
                Err(second.refuse(format!("writes `{}`, and so does {}", buffer.name, describe(&first.stmt))))
            }
            ref writers => Ok(writers.first().copied()),
        }
    }
}
