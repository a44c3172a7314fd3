//! Which storage a buffer stands for, where in it an element lies, and which threads share it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::effects::{self, Effect};
use crate::arith::present_value;
use crate::ir::gpu::{StorageScope, ThreadAxis};
use crate::ir::tir::{Match, Param, PrimFunc, Range, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, any_prim, for_each_use, uses_var};
use crate::ir::{Attr, Buffer, DType, Opaque, PrimExpr, PrimKind, Symbol, Var};

/// Memory that overlaps no other.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Storage {
    /// That of a parameter or an allocation.
    Buffer(Buffer),
    /// What a pointer among the parameters points to.
    Pointer(Var),
    /// All that a pointer of unknown origin may point to. If a kernel uses one, that includes its parameters.
    Anywhere,
    /// The state that unseen code has besides the buffers, such as what it prints.
    World,
}

/// Whether the threads along an axis all see one copy of a buffer.
pub fn is_shared_along(buffer: &Buffer, axis: ThreadAxis) -> bool {
    match buffer.storage_scope() {
        Some(StorageScope::Global) | None => true,
        Some(StorageScope::Shared) => axis != ThreadAxis::Block,
        Some(StorageScope::Warp) => axis == ThreadAxis::ThreadX,
        Some(StorageScope::Local) => false,
    }
}

/// Whether the threads along an axis share a buffer that is not global. TVM has those wait for each other's writes.
pub fn is_cooperative(buffer: &Buffer, axis: ThreadAxis) -> bool {
    matches!(buffer.storage_scope(), Some(StorageScope::Shared | StorageScope::Warp)) && is_shared_along(buffer, axis)
}

/// A region of a matched buffer, as a region of its source.
pub fn through(matched: &Match, region: &Region) -> Region {
    let mut source = matched.source.clone();
    for (outer, inner) in source.ranges.iter_mut().rev().zip(region.ranges.iter().rev()) {
        *outer = Range { min: outer.min.clone() + &inner.min, extent: inner.extent.clone() };
    }
    source
}

/// How a kernel uses one storage.
#[derive(Default)]
struct Usage {
    /// Those through which it is loaded or stored, with matches resolved.
    buffers: Vec<Buffer>,
    stores: usize,
    /// Its address is taken, if only to declare a view.
    is_exposed: bool,
    /// It is handed to code whose effects cannot be seen.
    escapes: bool,
}

#[derive(Default)]
pub struct Memory {
    matches: FxHashMap<Buffer, Match>,
    /// The storage of each view, and of each pointer that is bound to a variable.
    aliases: FxHashMap<Symbol, Storage>,
    /// What outlives the kernel.
    parameters: FxHashSet<Storage>,
    usage: FxHashMap<Storage, Usage>,
    allocated_by_blocks: FxHashSet<Buffer>,
    /// The pointers whose values may differ from one iteration to the next.
    moving: FxHashSet<Var>,
    /// The storages that count as part of [`Storage::Anywhere`].
    reachable: FxHashSet<Storage>,
}

impl Memory {
    pub fn of(function: &PrimFunc) -> Memory {
        let mut memory = Memory::default();
        for param in &function.params {
            let storage = match param {
                Param::Scalar(var) => Storage::Pointer(var.clone()),
                Param::Buffer { buffer, .. } => match &buffer.data {
                    Some(PrimExpr::Var(pointer)) => Storage::Pointer(pointer.clone()),
                    _ => Storage::Buffer(buffer.clone()),
                },
            };
            if let Storage::Pointer(pointer) = &storage {
                memory.aliases.insert(Symbol::Var(pointer.clone()), storage.clone());
            }
            memory.parameters.insert(storage);
        }
        Survey(&mut memory).body(&function.body);
        if memory.usage.get(&Storage::Anywhere).is_some_and(|usage| !usage.buffers.is_empty()) {
            let exposed = memory.usage.iter().filter(|(_, usage)| usage.is_exposed).map(|(storage, _)| storage);
            memory.reachable = exposed.chain(&memory.parameters).cloned().collect();
        }
        memory
    }

    pub fn storage(&self, buffer: &Buffer) -> Storage {
        let storage = self.own_storage(buffer);
        if self.reachable.contains(&storage) { Storage::Anywhere } else { storage }
    }

    fn own_storage(&self, buffer: &Buffer) -> Storage {
        if let Some(known) = self.aliases.get(&Symbol::Buffer(buffer.clone())) {
            return known.clone();
        }
        buffer.data.as_ref().map_or_else(|| Storage::Buffer(buffer.clone()), |pointer| self.target(pointer))
    }

    /// The storage of what a pointer points to.
    pub fn pointee(&self, pointer: &PrimExpr) -> Storage {
        let storage = self.target(pointer);
        if self.reachable.contains(&storage) { Storage::Anywhere } else { storage }
    }

    /// What a pointer points into.
    fn target(&self, pointer: &PrimExpr) -> Storage {
        match pointer.kind() {
            None => {
                let known = pointer.as_var().and_then(|var| self.aliases.get(&Symbol::Var(var.clone())));
                known.cloned().unwrap_or(Storage::Anywhere)
            }
            Some(PrimKind::Data(buffer)) => self.own_storage(buffer),
            Some(PrimKind::Object(object)) => match &object.1 {
                Attr::Buffer(buffer) => self.own_storage(buffer),
                Attr::Region(region) => self.own_storage(&region.buffer),
                _ => Storage::Anywhere,
            },
            Some(PrimKind::Intrinsic(name, args)) => match (name.as_str(), &args[..]) {
                ("address_of", [element]) if let Some(PrimKind::Load(buffer, _)) = element.kind() => {
                    self.own_storage(buffer)
                }
                ("tvm_access_ptr" | "reinterpret", [_, base, ..]) => self.target(base),
                ("ptr_byte_offset" | "handle_add_byte_offset", [base, ..]) => self.target(base),
                _ => Storage::Anywhere,
            },
            _ => Storage::Anywhere,
        }
    }

    /// The storages that a call is given pointers into.
    pub fn passed_to(&self, call: &PrimExpr) -> Vec<Storage> {
        let mut found = self.own_passed_to(call);
        for storage in found.iter_mut().filter(|storage| self.reachable.contains(storage)) {
            *storage = Storage::Anywhere;
        }
        found
    }

    fn own_passed_to(&self, call: &PrimExpr) -> Vec<Storage> {
        let mut found = Vec::new();
        // Some intrinsics take an element for its address. An external function gets its value.
        let takes_elements = matches!(call.kind(), Some(PrimKind::Intrinsic(name, _)) if !name.starts_with("call_"));
        any_prim(call, |part| {
            match part.kind() {
                Some(PrimKind::Object(_)) => for_each_use(part, |symbol| found.extend(self.named(&symbol))),
                Some(PrimKind::Load(buffer, _)) if takes_elements => found.push(self.own_storage(buffer)),
                None => found.extend(part.as_var().and_then(|var| self.named(&Symbol::Var(var.clone())))),
                _ if effects::of(part) == Effect::Address => found.push(self.target(part)),
                _ => {}
            }
            false
        });
        found
    }

    /// The storage behind a buffer or a pointer.
    fn named(&self, symbol: &Symbol) -> Option<Storage> {
        match symbol {
            Symbol::Buffer(buffer) => Some(self.own_storage(buffer)),
            Symbol::Var(var) if var.dtype() == DType::HANDLE => Some(self.target(&var.into())),
            _ => None,
        }
    }

    /// A region in terms of the buffer that the matches lead to.
    pub fn unmatched(&self, mut region: Region) -> Region {
        // The bound keeps damaged saved IR, in which a match may lead back to itself, from looping.
        for _ in 0..self.matches.len() {
            let Some(matched) = self.matches.get(&region.buffer) else { break };
            region = through(matched, &region);
        }
        region
    }

    pub fn is_matched(&self, buffer: &Buffer) -> bool {
        self.matches.values().any(|matched| matched.source.buffer == *buffer)
    }

    /// Whether the buffer's address is taken, or it is a view itself, so that it is not the only way to its elements.
    pub fn is_aliased(&self, buffer: &Buffer) -> bool {
        let storage = self.storage(buffer);
        storage != Storage::Buffer(buffer.clone()) || self.usage.get(&storage).is_some_and(|usage| usage.is_exposed)
    }

    /// Whether a node takes the buffer's address.
    pub fn is_addressed_in(&self, node: &impl Node, buffer: &Buffer) -> bool {
        let storage = self.own_storage(buffer);
        self.is_aliased(buffer)
            && any_prim(node, |part| effects::of(part) == Effect::Address && self.target(part) == storage)
    }

    /// Whether a buffer is handed to unseen code.
    pub fn escapes(&self, buffer: &Buffer) -> bool {
        self.usage.get(&self.own_storage(buffer)).is_some_and(|usage| usage.escapes)
    }

    /// Whether its contents are seen after the kernel.
    pub fn outlives_kernel(&self, storage: &Storage) -> bool {
        !matches!(storage, Storage::Buffer(_)) || self.parameters.contains(storage)
    }

    pub fn is_allocated_by_block(&self, storage: &Storage) -> bool {
        matches!(storage, Storage::Buffer(buffer) if self.allocated_by_blocks.contains(buffer))
    }

    /// Whether equal indices give equal values throughout the kernel.
    pub fn is_constant(&self, buffer: &Buffer) -> bool {
        let storage = self.storage(buffer);
        let is_written = self.usage.get(&storage).is_some_and(|usage| usage.stores > 0 || usage.escapes);
        storage != Storage::Anywhere && !is_written && !self.matches.contains_key(buffer) && self.is_fixed(buffer)
    }

    /// Whether it is a mutable scalar that one statement assigns.
    pub fn is_assigned_once(&self, buffer: &Buffer) -> bool {
        let usage = self.usage.get(&self.storage(buffer));
        buffer.is_scalar && !self.is_aliased(buffer) && usage.is_some_and(|usage| usage.stores == 1)
    }

    /// Whether a node has one value for as long as these statements run.
    pub fn is_invariant(&self, node: &impl Node, body: &[Stmt]) -> bool {
        let may_change = |loaded: &Buffer| {
            let storage = self.storage(loaded);
            let mut stores = |stmt: &Stmt| match &stmt.kind {
                StmtKind::Store { buffer, .. } => self.storage(buffer) == storage,
                StmtKind::Block(block) => block.matches.iter().any(|own| self.storage(&own.source.buffer) == storage),
                kind => matches!(kind, StmtKind::Opaque { .. }),
            };
            let may_be_handed_over = storage == Storage::Anywhere || self.escapes(loaded);
            body.iter().any(|stmt| stmt.any(&mut stores) || may_be_handed_over && effects::has_effect(stmt))
        };
        let is_changing_load = |part: &PrimExpr| matches!(part.kind(), Some(PrimKind::Load(own, _)) if may_change(own));
        !effects::has_effect(node) && !any_prim(node, is_changing_load)
    }

    /// Whether two accesses to the storage meet exactly if their indices are equal. Otherwise their
    /// [`offset`](Self::offset)s must be compared.
    pub fn is_told_by_indices(&self, storage: &Storage) -> bool {
        let buffers = self.usage.get(storage).map_or(&[][..], |usage| &usage.buffers);
        match buffers {
            _ if *storage == Storage::Anywhere => false,
            [] => true,
            [only] => self.is_fixed(only) && has_distinct_elements(only),
            _ => false,
        }
    }

    /// The largest number of bits that divides the elements of all the storage's buffers.
    pub fn unit(&self, storage: &Storage) -> i64 {
        let buffers = self.usage.get(storage).map_or(&[][..], |usage| &usage.buffers);
        buffers.iter().map(element_bits).fold(0, crate::arith::gcd).max(1)
    }

    /// Where an element lies in its storage, counted in elements of its buffer.
    pub fn offset(&self, buffer: &Buffer, indices: &[PrimExpr]) -> Option<PrimExpr> {
        if self.storage(buffer) == Storage::Anywhere || !self.starts_at_storage(buffer) || has_layout(buffer) {
            return None;
        }
        let start = match &buffer.elem_offset {
            Some(offset) => offset.clone(),
            None if buffer.offset_factor.is_some() => return None,
            None => PrimExpr::literal(0),
        };
        let within = if buffer.strides.is_empty() {
            let rows = indices.iter().zip(buffer.shape.as_ref()?.iter());
            rows.fold(PrimExpr::literal(0), |row, (index, size)| row * size + index)
        } else {
            indices
                .iter()
                .zip(&buffer.strides)
                .fold(PrimExpr::literal(0), |sum, (index, step)| sum + index.clone() * step)
        };
        Some(start + within)
    }

    /// Whether it stands for the same memory each time that it is declared.
    fn is_fixed(&self, buffer: &Buffer) -> bool {
        let Some(pointer) = &buffer.data else { return true };
        let has_fixed_pointer = match pointer.kind() {
            Some(PrimKind::Data(source)) => source.data.is_none() || self.is_fixed(source),
            kind => kind.is_none() && !uses_var(pointer, |var| self.moving.contains(var)),
        };
        // The first size does not move any element.
        let placing =
            [buffer.elem_offset.as_slice(), &buffer.strides, buffer.dims().get(1..).unwrap_or_default()].concat();
        has_fixed_pointer && !uses_var(&placing, |_| true) && effects::is_pure(&placing)
    }

    /// Whether the buffer's data pointer is that of its storage.
    fn starts_at_storage(&self, buffer: &Buffer) -> bool {
        match &buffer.data {
            None => !self.matches.contains_key(buffer),
            Some(PrimExpr::Var(pointer)) => self.parameters.contains(&Storage::Pointer(pointer.clone())),
            Some(pointer) => matches!(pointer.kind(), Some(PrimKind::Data(source)) if self.starts_at_storage(source)),
        }
    }
}

pub fn element_bits(buffer: &Buffer) -> i64 {
    i64::from(buffer.dtype.bits) * i64::from(buffer.dtype.lanes.unsigned_abs())
}

/// The bytes that a buffer takes, the padding of its rows included.
pub fn allocated_bytes(buffer: &Buffer) -> Option<i64> {
    let shape = buffer.shape.as_ref().filter(|_| !buffer.dtype.is_unknown() && buffer.dtype.lanes > 0)?;
    let factors: Vec<&PrimExpr> = match (shape.first(), buffer.strides.first()) {
        (Some(rows), Some(stride)) => vec![rows, stride],
        _ => shape.iter().collect(),
    };
    let bits =
        factors.into_iter().try_fold(element_bits(buffer), |bits, factor| bits.checked_mul(present_value(factor)?))?;
    Some((bits.checked_add(7)? / 8).max(0))
}

pub fn has_layout(buffer: &Buffer) -> bool {
    buffer.extras.iter().any(|(keyword, value)| keyword == "layout" && !matches!(value, Attr::None))
}

/// Whether different indices name different elements. A parameter's symbolic strides are taken to keep them apart.
fn has_distinct_elements(buffer: &Buffer) -> bool {
    let Some(strides) = buffer.strides.iter().map(PrimExpr::as_int).collect::<Option<Vec<i64>>>() else {
        return buffer.data.is_none();
    };
    let mut dimensions: Vec<(i64, &PrimExpr)> = strides.into_iter().zip(buffer.dims()).collect();
    dimensions.retain(|(_, size)| !size.is_one());
    dimensions.sort_by_key(|(stride, _)| *stride);
    let mut reach = 1i64;
    dimensions.into_iter().all(|(stride, size)| {
        let is_beyond = stride >= reach;
        reach = size.as_int().map_or(i64::MAX, |size| size.saturating_mul(stride));
        is_beyond
    })
}

/// Fills in a [`Memory`].
struct Survey<'a>(&'a mut Memory);

impl Survey<'_> {
    fn usage(&mut self, storage: Storage) -> &mut Usage {
        self.0.usage.entry(storage).or_default()
    }

    fn access(&mut self, buffer: &Buffer) -> &mut Usage {
        let source = self.0.unmatched(Region { buffer: buffer.clone(), ranges: Vec::new() }).buffer;
        let usage = self.usage(self.0.own_storage(buffer));
        if !usage.buffers.contains(&source) {
            usage.buffers.push(source);
        }
        usage
    }

    fn escape(&mut self, storage: Storage) {
        let usage = self.usage(storage);
        usage.is_exposed = true;
        usage.escapes = true;
    }
}

impl Walker for Survey<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        match (effects::of(expr), expr.kind()?) {
            (_, PrimKind::Load(buffer, _)) => _ = self.access(buffer),
            (Effect::Address, _) => self.usage(self.0.target(expr)).is_exposed = true,
            (Effect::Unseen, _) => self.0.own_passed_to(expr).into_iter().for_each(|storage| self.escape(storage)),
            _ => {}
        }
        expr.descend(self)
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        match &stmt.kind {
            StmtKind::Store { buffer, value, .. } => {
                self.access(buffer).stores += 1;
                if value.dtype() == DType::HANDLE {
                    self.escape(self.0.target(value));
                }
            }
            StmtKind::Bind { var, value } if var.dtype() == DType::HANDLE => {
                if !effects::is_pure(value)
                    || uses_var(value, |used| used.dtype() != DType::HANDLE || self.0.moving.contains(used))
                {
                    self.0.moving.insert(var.clone());
                }
                let target = self.0.target(value);
                self.0.aliases.insert(Symbol::Var(var.clone()), target);
            }
            StmtKind::Block(block) => {
                self.0.allocated_by_blocks.extend(block.allocs.iter().cloned());
                for matched in &block.matches {
                    let storage = self.0.own_storage(&matched.source.buffer);
                    self.0.aliases.insert(Symbol::Buffer(matched.buffer.clone()), storage);
                    self.0.matches.insert(matched.buffer.clone(), matched.clone());
                    self.access(&matched.buffer);
                }
            }
            _ => {}
        }
        stmt.descend(self)
    }

    fn opaque(&mut self, code: &Opaque) {
        let storages: Vec<Storage> = code.uses.iter().filter_map(|symbol| self.0.named(symbol)).collect();
        storages.into_iter().for_each(|storage| self.escape(storage));
    }
}
