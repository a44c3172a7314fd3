//! The obligations that are about how data flows between the blocks of a scope.

use super::all_hold;
use super::explain::{self, covered, independent};
use super::loops::keyword;
use crate::ir::tir::{Range, Region, Stmt, StmtKind};
use crate::ir::{Buffer, equal};
use crate::kernel::accesses::{Access, Evidence, is_among};
use crate::kernel::dependence::Nest;
use crate::kernel::effects::{self, Jumps};
use crate::kernel::footprint::{encloses, points};
use crate::kernel::memory::Storage;
use crate::kernel::{Verdict, flow};
use crate::schedule::path::{Role, describe, is_block};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path};
use crate::validate::Code;

/// The accesses that a step counts on the regions for.
#[derive(Clone, Copy)]
pub enum Uses<'a> {
    /// The block's own, the writes to its inputs, and all those to its outputs.
    OfBlock,
    /// The same, but for the reads of its outputs.
    OfInputs,
    WritesTo(&'a Buffer),
    AllOf(&'a Buffer),
}

/// A block's accesses to what is allocated outside it.
fn outer_accesses(block: &Path) -> impl Iterator<Item = &Access> {
    let accesses = block.model.accesses();
    let depth = accesses.inside(&block.stmt).depth();
    accesses.of_stmt(&block.stmt).iter().filter(move |access| access.lifetime < depth)
}

/// The storages that a block reads, or writes, each once.
fn storages(block: &Path, is_write: bool) -> Vec<&Storage> {
    let mut found = Vec::new();
    for access in outer_accesses(block).filter(|access| access.is_write == is_write) {
        if !found.contains(&&access.storage) {
            found.push(&access.storage);
        }
    }
    found
}

fn in_scope<'a>(scope: &'a Scope, storage: &Storage) -> impl Iterator<Item = &'a Access> + use<'a> {
    let accesses = scope.root.model.accesses();
    let inside = accesses.under(&scope.root.stmt);
    accesses.to(storage).filter(move |access| is_among(access, inside))
}

/// The stage that makes an access, if only in its predicate or its bindings.
fn stage_of<'a>(scope: &'a Scope, access: &Access) -> Option<&'a Path> {
    scope.stages.iter().find(|stage| is_among(access, stage.model.accesses().of_stmt(&stage.stmt)))
}

pub fn regions_hold(scope: &Scope, block: &Path, uses: Uses) -> Outcome<()> {
    let model = &block.model;
    let outputs = storages(block, true);
    let named = match uses {
        Uses::WritesTo(buffer) | Uses::AllOf(buffer) => vec![model.memory().storage(buffer)],
        Uses::OfBlock | Uses::OfInputs => storages(block, false).into_iter().chain(outputs.clone()).cloned().collect(),
    };
    let own = model.accesses().of_stmt(&block.stmt);
    let counts = |access: &&Access| match uses {
        _ if access.is_write => true,
        Uses::WritesTo(_) => false,
        Uses::AllOf(_) => true,
        Uses::OfInputs => is_among(access, own),
        Uses::OfBlock => is_among(access, own) || outputs.contains(&&access.storage),
    };
    let mut counted: Vec<&Access> = Vec::new();
    for storage in named.iter().filter(|storage| in_scope(scope, storage).any(|access| access.is_write)) {
        let mut names: Vec<&Buffer> = Vec::new();
        for access in in_scope(scope, storage).filter(counts) {
            names.extend(declared_as(scope, access)?);
            counted.push(access);
        }
        if let Some(other) = names.iter().find(|name| **name != names[0]) {
            return Err(block.refuse_as(
                Code::Unproved,
                format!("uses memory that is both `{}` and `{}`", names[0].name, other.name),
            ));
        }
    }
    counted.extend(own);
    has_plain_control(scope, block, &counted)
}

/// The buffer by which a block's regions list an access. Unseen code has none for its own effects.
fn declared_as<'a>(scope: &'a Scope, access: &Access) -> Outcome<Option<&'a Buffer>> {
    let model = &scope.root.model;
    let refuse = |code, problem: &str| Err(explain::at(code, &scope.root, &access.stmt, problem));
    let name = access.name();
    match access.evidence {
        Evidence::Declared if access.storage == Storage::World => return Ok(None),
        Evidence::Possible => {
            return refuse(
                Code::UnknownCode,
                "the effects of this statement cannot be seen, and no block declares them",
            );
        }
        _ if !model.memory().is_told_by_indices(&access.storage) => {
            return refuse(Code::Unproved, &format!("`{name}` shares its memory with a view, which no region shows"));
        }
        _ => {}
    }
    let is_inside = |stage: &&Path| is_among(access, model.accesses().under(&stage.stmt));
    let Some(stage) = stage_of(scope, access).filter(is_inside) else {
        return refuse(Code::Unproved, &format!("`{name}` is used here outside any block's `T.reads` and `T.writes`"));
    };
    // A block may read back what it writes.
    let reads = if access.is_write { &[] } else { stage.regions(Role::Read) };
    let holds = |region: &&Region| is_within(stage, access, region);
    match reads.iter().chain(stage.regions(Role::Write)).find(holds) {
        Some(region) => Ok(Some(&region.buffer)),
        None => refuse(
            Code::Unproved,
            &format!("`{name}` may be used here outside the regions of {}", describe(&stage.stmt)),
        ),
    }
}

/// Whether an access certainly stays in a region, which is in the terms of a block around it.
fn is_within(block: &Path, access: &Access, region: &Region) -> bool {
    let memory = block.model.memory();
    let region = memory.unmatched(block.hoistable(region.clone(), None));
    if !access.is_to(&region.buffer) || access.element.len() != region.ranges.len() {
        return false;
    }
    let wanted = points(&access.element);
    let mut analyzer = None;
    let ranges = region.ranges.iter().zip(Region::whole(&region.buffer).ranges).zip(&wanted);
    ranges.into_iter().all(|((range, whole), index)| {
        let resolved: Range = block.model.accesses().values.apply(range);
        if equal::same(&resolved, index) || equal::same(range, &whole) {
            return true;
        }
        let analyzer = analyzer.get_or_insert_with(|| access.context.analyzer());
        encloses(analyzer, &resolved, &whole) || flow::stays_in(analyzer, access, index, &resolved)
    })
}

/// No jump or `while` decides which of these accesses happen, unless it is inside a block. Nor does a value that the
/// kernel computes decide which instances of the block run.
fn has_plain_control(scope: &Scope, block: &Path, accesses: &[&Access]) -> Outcome<()> {
    fn outside_blocks(stmt: &Stmt) -> Option<Stmt> {
        match stmt.kind {
            StmtKind::For(_) | StmtKind::If(_) | StmtKind::Scope(_) => stmt.children().find_map(outside_blocks),
            StmtKind::While { .. } if stmt.any(&mut |inner| is_block(inner)) => Some(stmt.clone()),
            _ => Jumps::out_of(std::slice::from_ref(stmt)).any(),
        }
    }
    let listed = block.model.accesses();
    for nest in scope.body() {
        let is_involved = block.is_in(nest) || accesses.iter().any(|access| is_among(access, listed.of_stmt(nest)));
        let found = if is_involved { outside_blocks(nest) } else { Jumps::out_of(std::slice::from_ref(nest)).any() };
        if let Some(stmt) = found {
            let what = if matches!(stmt.kind, StmtKind::While { .. }) { "while" } else { keyword(&stmt) };
            let message = format!("this `{what}` decides what runs around {}", describe(&block.stmt));
            return Err(explain::at(Code::DependsOnData, &scope.root, &stmt, message));
        }
    }
    let nest = listed.outside(block.at(scope.depth())).depth();
    if listed.inside(&block.stmt).unknowns(nest).next().is_some() {
        return Err(
            block.refuse_as(Code::DependsOnData, "runs under loops or conditions that read what the kernel writes")
        );
    }
    Ok(())
}

pub fn passes_no_unknown_code(scope: &Scope, block: &Path) -> Outcome<()> {
    let is_unknown = |stmt: &Stmt| matches!(stmt.kind, StmtKind::Opaque { .. });
    match Path::all(&block.model, block.position, is_unknown).iter().find(|unknown| unknown.is_in(&scope.root.stmt)) {
        Some(unknown) => {
            Err(unknown.refuse_as(Code::UnknownCode, format!("may depend on when {} runs", describe(&block.stmt))))
        }
        None => Ok(()),
    }
}

/// Whether a block sees only the last values that other blocks give a storage.
fn sees_final_values(scope: &Scope, reader: &Path, storage: &Storage) -> Outcome<()> {
    let accesses = reader.model.accesses();
    let own = accesses.of_stmt(&reader.stmt);
    let mut deepest = scope.depth();
    let mut name = "";
    for write in in_scope(scope, storage).filter(|access| access.is_write && !is_among(access, own)) {
        name = write.name();
        if own.first().is_some_and(|first| first.position < write.position) {
            let message = format!("`{name}` is overwritten here after {} reads it", describe(&reader.stmt));
            return Err(explain::at(Code::Unproved, &scope.root, &write.stmt, message));
        }
        deepest = deepest.max(stage_of(scope, write).map_or(0, |writer| writer.shared_depth(reader)));
    }
    let shared: Vec<&Stmt> = reader.around[scope.depth()..deepest].iter().collect();
    let mut outcomes = Vec::new();
    for outer in shared
        .into_iter()
        .filter(|outer| accesses.inside(outer).sweep(accesses.outside(outer).depth()).loops.len() == 1)
    {
        let consequence = format!("{} reads it in between", describe(&reader.stmt));
        outcomes.push(independent(reader, Nest::new(&reader.model, &[outer]).keeps_values(storage), &consequence));
    }
    // An element of new memory that is read has been written. One of older memory may be read first and written later.
    let is_new = matches!(storage, Storage::Buffer(buffer) if scope.allocates(buffer));
    if outcomes.is_empty() || is_new {
        return all_hold(outcomes);
    }
    let reads = own.iter().filter(|access| !access.is_write && access.storage == *storage);
    let depth = accesses.inside(&scope.root.stmt).depth();
    let verdict = Verdict::all(reads.map(|read| flow::coverage(accesses, read, depth)));
    outcomes.push(covered(reader, verdict, || format!("may read elements of `{name}` before they are written")));
    all_hold(outcomes)
}

pub fn reads_final_values(scope: &Scope, block: &Path) -> Outcome<()> {
    all_hold(storages(block, false).into_iter().map(|storage| sees_final_values(scope, block, storage)))
}

pub fn writes_final_values(scope: &Scope, block: &Path) -> Outcome<()> {
    let own = block.model.accesses().of_stmt(&block.stmt);
    let mut outcomes = Vec::new();
    for storage in storages(block, true).into_iter().filter(|storage| **storage != Storage::World) {
        let mut readers: Vec<&Path> = Vec::new();
        for other in in_scope(scope, storage).filter(|access| !is_among(access, own)) {
            if other.is_write {
                let message = format!("`{}` is written both here and by {}", other.name(), describe(&block.stmt));
                return Err(explain::at(Code::Unproved, &scope.root, &other.stmt, message));
            }
            readers.extend(stage_of(scope, other));
        }
        readers.dedup_by(|one, other| one.stmt.is(&other.stmt));
        outcomes.extend(readers.into_iter().map(|reader| sees_final_values(scope, reader, storage)));
    }
    all_hold(outcomes)
}

fn reads_are_covered(block: &Path, depth: usize, matters: impl Fn(&Access) -> bool) -> Outcome<()> {
    for read in outer_accesses(block).filter(|access| !access.is_write && matters(access)) {
        let verdict = flow::coverage(block.model.accesses(), read, depth);
        covered(block, verdict, || {
            format!("may read elements of `{}` that have not been written by then", read.name())
        })?;
    }
    Ok(())
}

pub fn reads_nothing_unset(block: &Path) -> Outcome<()> {
    reads_are_covered(block, 0, |read| !block.model.memory().outlives_kernel(&read.storage))
}

pub fn follows_producers(scope: &Scope, block: &Path) -> Outcome<()> {
    let own = block.model.accesses().of_stmt(&block.stmt);
    let depth = block.model.accesses().inside(&scope.root.stmt).depth();
    let is_produced =
        |read: &Access| in_scope(scope, &read.storage).any(|other| other.is_write && !is_among(other, own));
    reads_are_covered(block, depth, is_produced)
}

pub fn is_written_before_read(block: &Path, [new, old]: [&Buffer; 2]) -> Outcome<()> {
    let accesses = block.model.accesses();
    let own = accesses.of_stmt(&block.stmt);
    for read in accesses.to(&block.model.memory().storage(new)).filter(|access| !access.is_write) {
        covered(block, flow::coverage(accesses, read, read.lifetime), || match is_among(read, own) {
            true => format!("may read what `{}` held before, which a new buffer would not hold", old.name),
            false => format!("may leave elements of `{}` as they are, which a new buffer would not hold", old.name),
        })?;
    }
    Ok(())
}

pub fn reads_within(block: &Path, region: &Region) -> Outcome<()> {
    let storage = block.model.memory().storage(&region.buffer);
    let mut reads =
        block.model.accesses().of_stmt(&block.stmt).iter().filter(|own| !own.is_write && own.storage == storage);
    let is_whole = equal::same(&region.ranges, &Region::whole(&region.buffer).ranges);
    if is_whole || effects::is_pure(region) && reads.all(|read| is_within(block, read, region)) {
        return Ok(());
    }
    Err(block.refuse_as(
        Code::Unproved,
        format!("may read elements of `{}` outside the part that is copied", region.buffer.name),
    ))
}
