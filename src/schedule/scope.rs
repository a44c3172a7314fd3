//! The blocks directly under one block, and how data flows between them.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use rustc_hash::FxHashMap;

use super::path::{Role, describe, is_block};
use super::stage::{
    check_elementwise, check_elementwise_or_reducing, check_reducing, of_kind, stores_each_instance_apart, values,
};
use super::{Outcome, Path, Schedule, cover};
use crate::ir::tir::{AxisKind, Block, Clause, Region, Stmt, StmtKind};
use crate::ir::walk::{Walker, uses_var};
use crate::ir::{Buffer, Opaque, PrimExpr, PrimKind, Symbol};
use crate::kernel::accesses;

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

    pub fn check_not_output(&self, stage: &Path) -> Outcome<()> {
        self.output(stage).map_or(Ok(()), |buffer| {
            Err(stage
                .refuse(format!("writes `{}`, which is an output, so all of it must still be stored", buffer.name)))
        })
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

    fn check_dominant(&self, stage: &Path) -> Outcome<()> {
        stage.regions(Role::Write).iter().try_for_each(|region| self.only_writer(&region.buffer).map(drop))
    }

    /// A complete block is the only writer of its outputs, and computes each element without reading them.
    pub fn check_complete(&self, stage: &Path) -> Outcome<()> {
        check_elementwise(stage).and_then(|()| self.check_dominant(stage))
    }

    pub fn check_reduction(&self, stage: &Path) -> Outcome<()> {
        check_reducing(stage).and_then(|()| self.check_dominant(stage))
    }

    pub fn check_complete_or_reduction(&self, stage: &Path) -> Outcome<()> {
        check_elementwise_or_reducing(stage).and_then(|()| self.check_dominant(stage))
    }

    /// In a pipeline, data only flows forwards, and whatever a block reads its producers have written.
    pub fn check_pipeline(&self, schedule: &Schedule) -> Outcome<()> {
        for stage in &self.stages {
            for region in stage.regions(Role::Write) {
                if let Some(reader) = self.earlier(Role::Read, &region.buffer, stage).next() {
                    let (buffer, reader) = (&region.buffer.name, describe(&reader.stmt));
                    return Err(stage.refuse(format!(
                        "overwrites `{buffer}` after {reader} reads it, so the blocks here form no pipeline"
                    )));
                }
            }
        }
        self.stages.iter().try_for_each(|stage| cover::check_as_at_first(schedule, self, stage))
    }

    /// Refuses if a statement that the blocks' regions do not account for writes one of these buffers, or, with
    /// `Role::Read`, touches one at all.
    pub fn check_declared<'a>(&self, role: Role, buffers: impl IntoIterator<Item = &'a Buffer>) -> Outcome<()> {
        let mut search =
            Undeclared { buffers: buffers.into_iter().collect(), role, stage: None, stmt: None, found: None };
        search.body(self.body());
        search.found.map_or(Ok(()), |(stmt, buffer)| {
            Err(self
                .root
                .child(&stmt)
                .refuse(format!("uses `{}` outside any block's `T.reads` and `T.writes`", buffer.name)))
        })
    }

    /// Refuses if moving the block could pass a statement that it depends on, or that depends on it, unseen.
    /// `of_outputs` is the role for [`check_declared`](Self::check_declared) on what the block writes.
    pub fn check_movable(&self, stage: &Path, of_outputs: Role) -> Outcome<()> {
        let buffers = |role| stage.regions(role).iter().map(|region| &region.buffer);
        self.check_declared(Role::Write, buffers(Role::Read))?;
        self.check_declared(of_outputs, buffers(Role::Write))?;
        let is_hidden = |buffer: &Buffer| !stage.uses(Role::Read, buffer) && !stage.uses(Role::Write, buffer);
        for hidden in accesses::to(std::slice::from_ref(&stage.stmt), &is_hidden).list {
            if accesses::stores(self.body(), &hidden.buffer) {
                return Err(stage.refuse(format!("uses `{}` outside its `T.reads` and `T.writes`", hidden.buffer.name)));
            }
        }
        let is_unknown = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Opaque { .. } | StmtKind::Return(_));
        let unknown = Path::all(&stage.function, stage.position, is_unknown);
        if let Some(unknown) = unknown.iter().find(|unknown| unknown.is_in(&self.root.stmt)) {
            return Err(unknown.refuse(format!("may depend on when {} runs", describe(&stage.stmt))));
        }
        let pairs = self.producers(stage).into_iter().map(|producer| (producer, stage));
        for (writer, reader) in pairs.chain(self.consumers(stage).into_iter().map(|consumer| (stage, consumer))) {
            let shared = writer.up_to(writer.shared_depth(reader)).sweep(self.depth());
            let shows_partial = || uses_var(&values(&of_kind(writer, AxisKind::Reduce)), |var| shared.varies(var));
            if writer.shared_depth(reader) > self.depth() && (!stores_each_instance_apart(writer) || shows_partial()) {
                let reader = describe(&reader.stmt);
                return Err(
                    writer.refuse(format!("reuses the elements that it writes, so {reader} must stay in step with it"))
                );
            }
        }
        Ok(())
    }
}

struct Undeclared<'a> {
    buffers: Vec<&'a Buffer>,
    role: Role,
    stage: Option<Stmt>,
    stmt: Option<Stmt>,
    found: Option<(Stmt, Buffer)>,
}

impl Undeclared<'_> {
    /// Notes an access of unknown kind if `role` is absent.
    fn note(&mut self, buffer: &Buffer, role: Option<Role>) {
        let lists = |regions: &Option<Clause<Vec<Region>>>| {
            regions.iter().flat_map(|regions| &regions.value).any(|region| region.buffer == *buffer)
        };
        let declares = |block: &Block| lists(&block.writes) || role != Some(Role::Write) && lists(&block.reads);
        let matters = self.buffers.contains(&buffer) && (self.role == Role::Read || role != Some(Role::Read));
        if matters && self.found.is_none() && !self.stage.as_ref().and_then(Stmt::as_block).is_some_and(declares) {
            self.found = self.stmt.clone().map(|stmt| (stmt, buffer.clone()));
        }
    }
}

impl Walker for Undeclared<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match expr.kind() {
            Some(PrimKind::Load(buffer, _)) => self.note(buffer, Some(Role::Read)),
            Some(PrimKind::Data(buffer)) => self.note(buffer, None),
            _ => {}
        }
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        self.stmt = Some(stmt.clone());
        if let StmtKind::Store { buffer, .. } = &stmt.kind {
            self.note(buffer, Some(Role::Write));
        }
        let outer = self.stage.clone();
        self.stage = outer.clone().or(Some(stmt.clone()).filter(is_block));
        stmt.descend(self);
        self.stage = outer;
        None
    }

    fn opaque(&mut self, code: &Opaque) {
        for symbol in &code.uses {
            if let Symbol::Buffer(buffer) = symbol {
                self.note(buffer, Some(Role::Write));
            }
        }
    }
}
