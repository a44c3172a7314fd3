//! What `cache_read` and `cache_write` share: the cache, where its copy goes, and the blocks that turn to it.

use crate::arith::{self, Analyzer};
use crate::ir::gpu::StorageScope;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{Block, Loop, Range, Region, Stmt, StmtKind};
use crate::ir::{BinOp, Buffer, BufferData, Origin, PrimExpr, equal};
use crate::kernel::footprint::Sweep;
use crate::kernel::{effects, memory};
use crate::schedule::args::Args;
use crate::schedule::legality::Obligation::{HasNoNewRace, IsWrittenBeforeRead, KeepsThreadsInStep, ReadsNothingUnset};
use crate::schedule::menu::{Cursor, Offer, asked, place, value};
use crate::schedule::patch::Patch;
use crate::schedule::path::{Role, describe};
use crate::schedule::scope::Scope;
use crate::schedule::{Outcome, Path, Schedule, build};

/// The `storage_scope` argument, if TVM knows it. It may carry a tag, as in `shared.dyn`.
pub fn storage_scope<'a>(path: &Path, args: &'a Args) -> Outcome<&'a str> {
    let scope = args.text("storage_scope")?;
    if StorageScope::named(scope).is_some() {
        return Ok(scope);
    }
    Err(path.refuse(format!("cannot use `{scope}`, which is no storage scope such as `shared` or `local`")))
}

/// A buffer of the same kind in another scope, named as TVM names it.
pub fn in_scope(old: &Buffer, scope: &str, shape: Vec<PrimExpr>) -> Buffer {
    BufferData { scope: scope.into(), ..build::buffer_like(old, format!("{}_{scope}", old.name), shape) }.into()
}

/// The `consumer_blocks` argument.
pub fn consumers(schedule: &Schedule, args: &Args, scope: &Scope, writer: Option<&Path>) -> Outcome<Vec<Path>> {
    let named = schedule.blocks_at(args, "consumer_blocks")?;
    for consumer in &named {
        let is_earlier =
            |stage: &Path| writer.is_some_and(|writer| scope.after(writer).all(|later| !later.stmt.is(&stage.stmt)));
        if !scope.stages.iter().any(|stage| consumer.is_in(&stage.stmt) && !is_earlier(stage)) {
            return Err(consumer.refuse("is not a block of the same scope that comes after the buffer is written"));
        }
    }
    Ok(named)
}

/// The place of a copy: before the statement at `index` among those at `depth`.
pub struct Place {
    pub depth: usize,
    context: Analyzer,
    siblings: Vec<Stmt>,
    index: usize,
}

impl Place {
    pub fn first(scope: &Scope) -> Place {
        Place {
            depth: scope.depth(),
            context: scope.root.context(scope.depth()),
            siblings: scope.body().to_vec(),
            index: 0,
        }
    }

    /// As deep as it can be while it lies between a writer and the block that must see the copy, or else last.
    pub fn between(scope: &Scope, writer: &Path, reader: Option<&Path>) -> Outcome<Place> {
        let Some(reader) = reader else { return Ok(Place { index: scope.body().len(), ..Place::first(scope) }) };
        let depth = writer.shared_depth(reader);
        if matches!(&reader.at(depth - 1).kind, StmtKind::If(branch) if branch.otherwise.is_some()) {
            return Err(reader.refuse(format!("and {} stand under an `if` with two branches", describe(&writer.stmt))));
        }
        Ok(Place { depth, context: reader.context(depth), siblings: vec![reader.at(depth).clone()], index: 0 })
    }
}

/// The predicate, in terms of the loops, of the one block that makes up a block's body.
pub fn inner_conditions(outer: &Path) -> Vec<PrimExpr> {
    let only = outer
        .stmt
        .as_block()
        .filter(|block| block.init.is_none() && block.body.len() == 1)
        .and_then(|block| block.body[0].as_block());
    let mut axes = Substitution::of(outer.axes().iter().map(|axis| (axis.var.clone(), axis.value.clone())));
    only.and_then(|inner| inner.predicate.as_ref()).map(|predicate| axes.apply(&predicate.value)).into_iter().collect()
}

/// The sweep from this depth down to a block, and around it the threads that fill the buffer together.
pub fn sweep_for(buffer: &Buffer, stage: &Path, depth: usize) -> Sweep {
    let cooperates = |outer: &&Loop| outer.kind.thread_axis().is_some_and(|axis| memory::is_cooperative(buffer, axis));
    let threads = Sweep::of(stage.around.iter().take(depth).filter_map(Stmt::as_loop).filter(cooperates));
    let mut sweep = stage.sweep(depth);
    sweep.loops.splice(0..0, threads.loops);
    sweep
}

/// What a block's region comes to in one iteration of the loops around this depth.
pub fn swept(block: &Path, region: &Region, depth: usize) -> Region {
    let mut context = block.context(depth);
    let mut sweep = sweep_for(&region.buffer, block, depth);
    sweep.conditions.extend(inner_conditions(block));
    let mut hull = sweep.region(&context, &block.bound(region));
    for (range, whole) in hull.ranges.iter_mut().zip(Region::whole(&region.buffer).ranges) {
        range.extent = context.shorten(&range.extent);
        // The extent may become the size of a buffer, which is allocated before anything is loaded.
        let is_size = arith::present_value(&range.extent).is_some_and(|present| present >= 0)
            || context.entails(&PrimExpr::binary(BinOp::Le, 0, &range.extent));
        if !is_size || !effects::is_pure(range) {
            *range = whole;
        }
    }
    hull
}

/// A copy's loops start even where the block's have no iteration, so their extents must not divide by a size.
fn without_faults(mut region: Region) -> Region {
    let whole = Region::whole(&region.buffer);
    for (range, whole) in region.ranges.iter_mut().zip(whole.ranges) {
        if !effects::is_speculatable(&range.extent) {
            *range = whole;
        }
    }
    region
}

pub struct Cache<'a> {
    pub scope: &'a Scope,
    pub place: Place,
    /// The part of the buffer to copy.
    pub region: Region,
    /// The copy is made only if these hold.
    pub guards: Vec<PrimExpr>,
    pub storage: &'a str,
    /// `Read` copies into the cache, and `Write` out of it.
    pub role: Role,
    /// The block that the step is about.
    pub block: &'a Path,
}

impl Cache<'_> {
    /// Adds the cache and its copy, and turns these blocks to it. Returns the copying block.
    pub fn insert<'p>(self, schedule: &mut Schedule, users: impl IntoIterator<Item = &'p Path>) -> Outcome {
        let Cache { scope, place, region, guards, storage, role, block } = self;
        let Region { buffer, ranges } = without_faults(region);
        // A cache that is copied all at once needs no more room than the region.
        let is_compact = place.depth == scope.depth();
        let extents = || ranges.iter().map(|range| range.extent.clone());
        let cache = in_scope(&buffer, storage, if is_compact { extents().collect() } else { buffer.dims().to_vec() });
        // A view's offset is into the memory of another buffer.
        let elem_offset = cache.elem_offset.clone().filter(|_| buffer.data.is_none());
        let cache: Buffer = BufferData { elem_offset, ..(*cache).clone() }.into();
        let (loops, mut axes) = build::grid("ax", extents().map(Range::up_to));
        for ((axis, range), size) in axes.iter_mut().zip(&ranges).zip(buffer.dims()).filter(|_| !is_compact) {
            *axis = build::axis(
                axis.var.name.clone(),
                axis.kind,
                Range::up_to(size.clone()),
                range.min.clone() + &axis.value,
            );
        }
        let inner = build::vars_of(&axes);
        let shifted =
            |(index, range): (&PrimExpr, &Range)| if is_compact { range.min.clone() + index } else { index.clone() };
        let outer: Vec<PrimExpr> = inner.iter().zip(&ranges).map(shifted).collect();
        let copy = match role {
            Role::Read => build::store(&cache, &inner, PrimExpr::load(&buffer, outer)),
            Role::Write => build::store(&buffer, &outer, PrimExpr::load(&cache, inner)),
        };
        // A region is only an estimate, and may reach past the buffer.
        let mut analyzer = Sweep::of(&loops).analyzer(&place.context);
        let limits = ranges.iter().zip(&loops).zip(buffer.dims()).flat_map(|((range, inner), size)| {
            let index = range.min.clone() + &inner.var;
            [PrimExpr::binary(BinOp::Le, 0, &index), index.less(size)]
        });
        let predicate = build::predicate(None, analyzer.needed(&limits.chain(guards).collect::<Vec<_>>()));
        let copy = Block { predicate, ..build::block(cache.name.clone(), axes, vec![copy]) }.at(Origin::none());

        let rebased = |(index, range): (&PrimExpr, &Range)| match is_compact {
            true if range.min.is_zero() => build::shortened(&mut Analyzer::default(), index, |_| true),
            true => arith::simplify(&(index.clone() - &range.min)),
            false => index.clone(),
        };
        let mut patch = Patch::default();
        for user in users {
            if user.model.memory().is_addressed_in(&user.stmt, &buffer) && !equal::same(cache.dims(), buffer.dims()) {
                return Err(
                    user.refuse(format!("takes the address of `{}`, whose cache has another shape", buffer.name))
                );
            }
            let turned = build::redirected(user, &user.stmt, [&buffer, &cache], |indices| {
                indices.iter().zip(&ranges).map(rebased).collect()
            })?;
            patch.replace(&user.stmt, [turned]);
        }
        patch
            .insert(&place.siblings, place.index, build::nested(loops, copy.clone()))
            .allocate(&scope.root.stmt, &cache);
        schedule.commit(&scope.root, patch.apply(&scope.root.model.function))?;

        let handle = schedule.handle_on(&scope.root, &copy);
        let copy = schedule.find(&handle)?;
        match role {
            Role::Read => schedule.require(&[ReadsNothingUnset(&copy)])?,
            Role::Write => {
                let writer = schedule.refind(block)?;
                schedule.require(&[IsWrittenBeforeRead(&writer, [&cache, &buffer])])?;
            }
        }
        schedule.require(&[HasNoNewRace(&copy, &block.model), KeepsThreadsInStep(&copy, &block.model)])?;
        Ok(handle)
    }
}

/// On a block's header, the scopes that suit the role; on a buffer, the others too.
pub fn offers(cursor: &Cursor, role: Role, usual: &[&str]) -> Vec<Offer> {
    let offers = |(index, buffer): (usize, &Buffer)| {
        let offer = |what: String, scope| {
            Offer::new(
                format!("{} {} through {what}", role.name(), buffer.name),
                [place(&cursor.path), value(index as i64), scope],
            )
        };
        let scopes = usual.iter().filter(|scope| buffer.scope != **scope).take(if cursor.buffer.is_some() {
            usual.len()
        } else {
            1
        });
        let presets = scopes.map(|scope| offer(format!("{scope} memory"), value(*scope)));
        Offer::alike(presets.chain(cursor.buffer.iter().map(|_| offer("a cache in…".into(), asked("\"<scope>\"")))))
    };
    cursor
        .buffers(role)
        .filter(|(_, buffer)| role == Role::Write || !cursor.path.uses(Role::Write, buffer))
        .take(4)
        .flat_map(offers)
        .collect()
}
