//! Strings the bodies of kernels together, each on the buffers that its call gives it.

use rustc_hash::{FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use crate::arith;
use crate::ir::tir::{Block, BlockId, Body, Param, PrimFunc, Region, Stmt, StmtKind};
use crate::ir::walk::{Node, Walker, used_vars, uses_var};
use crate::ir::{BinOp, Buffer, BufferData, Naming, Opaque, Origin, PrimExpr, Var, equal};

/// What a kernel's parameter is given.
#[derive(Clone)]
pub enum Argument {
    Buffer(Buffer),
    Scalar(PrimExpr),
}

#[derive(Default)]
pub struct Splice {
    pub allocs: Vec<Buffer>,
    pub body: Body,
    block_names: FxHashSet<SmolStr>,
}

impl Splice {
    /// An error completes the sentence "the kernel ...".
    pub fn append(&mut self, kernel: &PrimFunc, args: &[Argument], call: Origin) -> Result<(), String> {
        let root = match &kernel.body[..] {
            [only] => only.as_block().filter(|root| root.axes.is_empty() && root.matches.is_empty()),
            _ => None,
        };
        let root = root.filter(|root| root.predicate.is_none() && root.init.is_none()).ok_or("has no root block")?;
        if kernel.body[0].any(&mut |stmt| matches!(stmt.kind, StmtKind::Return(_))) {
            return Err("returns early".into());
        }
        let (vars, buffers, outer_names) = Default::default();
        let mut copy = Copy { vars, buffers, outer_names, block_names: &mut self.block_names, obstacle: None };
        copy.bind(&kernel.params, args)?;
        self.allocs.extend(root.allocs.iter().filter_map(|buffer| copy.define_buffer(buffer)));
        let mut body = root.body.rewritten(&mut copy);
        if let Some(first) = body.first_mut().filter(|first| !first.origin.is_written()) {
            *first = Stmt::new(first.kind.clone(), call);
        }
        self.body.append(&mut body);
        copy.obstacle.map_or(Ok(()), Err)
    }
}

/// Copies a body with new variables, buffers and blocks, since a kernel may be used twice.
struct Copy<'a> {
    vars: FxHashMap<Var, PrimExpr>,
    buffers: FxHashMap<Buffer, Buffer>,
    /// The names of the sizes and buffers that the copy is given.
    outer_names: FxHashSet<SmolStr>,
    block_names: &'a mut FxHashSet<SmolStr>,
    obstacle: Option<String>,
}

impl Copy<'_> {
    fn bind(&mut self, params: &[Param], args: &[Argument]) -> Result<(), String> {
        if params.len() != args.len() {
            return Err("takes another number of arguments than its call gives".into());
        }
        let mut sizes = Vec::new();
        for pair in params.iter().zip(args) {
            match pair {
                (Param::Scalar(var), Argument::Scalar(value)) => self.learn(&var.into(), value),
                (Param::Buffer { buffer, .. }, Argument::Buffer(given))
                    if buffer.dtype == given.dtype && buffer.dims().len() == given.dims().len() =>
                {
                    if !buffer.strides.is_empty()
                        || buffer.elem_offset.as_ref().is_some_and(|at| at.as_int().is_some_and(|at| at != 0))
                    {
                        return Err(format!("gives `{}` strides or an offset", buffer.name));
                    }
                    sizes.extend(buffer.dims().iter().zip(given.dims()).map(|(wanted, size)| (buffer, wanted, size)));
                    self.outer_names.insert(given.name.clone());
                    self.buffers.insert(buffer.clone(), given.clone());
                }
                _ => return Err("takes other types than its call gives".into()),
            }
        }
        sizes.iter().for_each(|(_, wanted, size)| self.learn(wanted, size));
        for (buffer, wanted, size) in sizes {
            let is_known = !uses_var(wanted, |var| !self.vars.contains_key(var));
            if is_known && arith::equal(&wanted.rewritten(self).cast(size.dtype()), size) == Some(false) {
                return Err(format!("needs another shape for `{}` than its call gives", buffer.name));
            }
        }
        Ok(())
    }

    /// Gives the sizes in `wanted` the values that stand in their places in `actual`.
    fn learn(&mut self, wanted: &PrimExpr, actual: &PrimExpr) {
        match (wanted, wanted.as_binary(), actual.as_binary()) {
            (PrimExpr::Var(size), ..) => {
                self.outer_names.extend(used_vars(actual).iter().map(|var| var.name.clone()));
                self.vars.entry(size.clone()).or_insert_with(|| actual.clone().cast(size.dtype()));
            }
            // With two unknowns, `a * b` would not say which is which.
            (_, Some((op, left, right)), Some((actual_op, actual_left, actual_right)))
                if op == actual_op
                    && matches!(op, BinOp::Add | BinOp::Sub | BinOp::Mul)
                    && right.as_int().is_some()
                    && right.as_int() == actual_right.as_int() =>
            {
                self.learn(left, actual_left);
            }
            _ => {}
        }
    }

    /// The name itself, or it with the next free number at its end.
    fn free_block_name(&mut self, name: &SmolStr) -> SmolStr {
        let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let (stem, number) = name[stem.len()..].parse::<u32>().map_or((name.as_str(), 0), |number| (stem, number));
        let numbered = (u64::from(number) + 1..).map(|number| format_smolstr!("{stem}{number}"));
        [name.clone()]
            .into_iter()
            .chain(numbered)
            .find(|name| self.block_names.insert(name.clone()))
            .unwrap_or_default()
    }
}

/// Two buffers of a kernel may have become one.
fn drop_repeats(regions: &mut Vec<Region>) {
    let mut kept: Vec<Region> = Vec::new();
    for region in regions.drain(..) {
        if !kept.iter().any(|known| known.buffer == region.buffer && equal::same(known, &region)) {
            kept.push(region);
        }
    }
    *regions = kept;
}

impl Walker for Copy<'_> {
    fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
        if let Some(var) = expr.as_var() {
            let value = self.vars.get(var).cloned();
            if value.is_none() {
                self.obstacle.get_or_insert_with(|| format!("uses `{}`, which its call does not give", var.name));
            }
            return value;
        }
        let new = expr.descend(self)?;
        let constants = new.as_binary().filter(|(_, left, right)| left.as_int().and(right.as_int()).is_some());
        Some(constants.and_then(|(op, left, right)| PrimExpr::folded(op, left, right)).unwrap_or(new))
    }

    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let new = stmt.descend(self);
        let Some(block) = new.as_ref().unwrap_or(stmt).as_block() else { return new };
        let mut block = Block { id: BlockId::default(), name: self.free_block_name(&block.name), ..block.clone() };
        block.reads.iter_mut().chain(&mut block.writes).for_each(|regions| drop_repeats(&mut regions.value));
        Some(block.at(stmt.origin))
    }

    fn var(&mut self, var: &Var) -> Option<Var> {
        self.vars.get(var)?.as_var().cloned()
    }

    fn define(&mut self, var: &Var) -> Option<Var> {
        let hides_outer = self.outer_names.contains(&var.name);
        let new = Var::new(var.name.clone(), var.ty.clone(), if hides_outer { Naming::Generated } else { var.naming });
        self.vars.insert(var.clone(), PrimExpr::from(&new));
        Some(new)
    }

    fn buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        self.buffers.get(buffer).cloned()
    }

    fn define_buffer(&mut self, buffer: &Buffer) -> Option<Buffer> {
        // A matched buffer defines the sizes that nothing else has.
        let parts = buffer.dims().iter().chain(&buffer.strides).chain(&buffer.elem_offset);
        for size in parts.filter_map(PrimExpr::as_var) {
            if !self.vars.contains_key(size) {
                self.define(size);
            }
        }
        let data = buffer.descend(self).unwrap_or_else(|| buffer.clone());
        let new = Buffer::from(BufferData { naming: Naming::Generated, ..BufferData::clone(&data) });
        self.buffers.insert(buffer.clone(), new.clone());
        Some(new)
    }

    fn opaque(&mut self, _: &Opaque) {
        self.obstacle.get_or_insert_with(|| "holds code that the analyzer cannot follow".into());
    }
}
