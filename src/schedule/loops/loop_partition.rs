//! Cuts a loop into consecutive ones of given lengths, each in a block of its own.
//!
//! ```text
//! for i in range(10): ...           =>     with T.sblock("B_i_common"):
//! sch.loop_partition(i, [4, None])             with T.sblock("B_i0_partition"):
//!                                                  for i0 in range(4): ...
//!                                              with T.sblock("B_i1_partition"):
//!                                                  for i1 in range(4, 10): ...
//! ```

use crate::ir::invocation::Datum;
use crate::ir::substitute::Substitution;
use crate::ir::tir::{AxisKind, Block, Loop, Range, Stmt};
use crate::ir::walk::{Node, Walker};
use crate::ir::{Origin, PrimExpr, names};
use crate::kernel::regions;
use crate::schedule::args::Args;
use crate::schedule::build;
use crate::schedule::legality::Obligation::HasNoBreak;
use crate::schedule::menu::{Cursor, Offer, asked, place};
use crate::schedule::path::describe;
use crate::schedule::tvm_rules::replaceable;
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "loop_partition",
    doc: "Cuts a loop into consecutive ones.",
    params: &["loop", "factors", "preserve_unit_iters"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let (path, factors) = (schedule.loop_at(args, "loop")?, args.factors()?);
    let old = replaceable(&path)?;
    let extent = old.range.extent.as_int().ok_or_else(|| path.refuse("has an extent that is not a literal number"))?;
    let given = factors.iter().flatten().try_fold(0i64, |sum, length| sum.checked_add(*length).filter(|_| *length > 0));
    let rest = given.map(|given| extent - given).filter(|rest| *rest > 0);
    let rest = rest.ok_or_else(|| {
        path.refuse(format!("has {extent} iterations, so the lengths must be positive and add up to less"))
    })?;
    let mut lengths: Vec<i64> = factors.iter().map(|length| length.unwrap_or(rest)).collect();
    match factors.iter().filter(|length| length.is_none()).count() {
        0 => lengths.push(rest),
        1 => {}
        _ => return Err(path.refuse("can have only one length of `None`")),
    }
    schedule.require(&[HasNoBreak(&path)])?;
    // An axis that is bound to the loop gets the part for its domain, and a `T.init` runs at the start of that.
    let restarts = |stmt: &Stmt| {
        let mut axes = stmt.as_block().filter(|block| block.init.is_some()).into_iter().flat_map(|block| &block.axes);
        axes.any(|axis| axis.kind == AxisKind::Reduce && axis.value.as_var() == Some(&old.var))
    };
    if let Some(block) = Path::find(&path.model, path.position, restarts) {
        let problem =
            format!("runs the reduction of {}, whose `T.init` would run again in each part", describe(&block.stmt));
        return Err(path.refuse_as(Code::ChangesResults, problem));
    }
    let blocks = path.child_blocks();
    let name = format!("{}_{}", blocks.first().ok_or_else(|| path.refuse("holds no block"))?.name(), old.var.name);

    let wrap = |name: String, body| {
        build::with_regions(Block { name: name.into(), body, ..Block::default() }, Vec::new(), Vec::new())
    };
    let (mut parts, mut handles, mut start) = (Vec::new(), Vec::new(), 0);
    for (index, length) in lengths.into_iter().enumerate() {
        let [min, extent] = [start, length].map(|number| PrimExpr::constant(number, old.var.dtype()));
        let part = build::serial(format!("{}{index}", old.var.name), Range { min, extent });
        let mut values = Substitution::of([(old.var.clone(), (&part.var).into())]);
        let body = build::substituted(&path, &old.body, &mut values)?;
        let body = names::copied(&body, Substitution::default())
            .map_err(|_| path.refuse_as(Code::UnknownCode, "holds Python that the analyzer cannot follow"))?;
        let body = body.rewritten(&mut Narrower { part: &part });
        handles.push(schedule.loop_handle(&path, &part.var));
        let origin = if index == 0 { path.stmt.origin } else { Origin::none() };
        parts.push(wrap(format!("{name}{index}_partition"), vec![Loop { body, ..part }.at(origin)]).at(Origin::none()));
        start += length;
    }
    schedule.commit(&path, path.replaced(wrap(format!("{name}_common"), parts).at(Origin::none())))?;
    Ok(Datum::List(handles))
}

/// Names the blocks of one part after it, and gives the axis that is bound to its loop the part's range.
struct Narrower<'a> {
    part: &'a Loop,
}

impl Walker for Narrower<'_> {
    fn stmt(&mut self, stmt: &Stmt) -> Option<Stmt> {
        let new = stmt.descend(self).unwrap_or_else(|| stmt.clone());
        let Some(block) = new.as_block() else { return Some(new) };
        let mut block = Block { name: format!("{}_{}", block.name, self.part.var.name).into(), ..block.clone() };
        let Some(axis) = block.axes.iter_mut().find(|axis| axis.value.as_var() == Some(&self.part.var)) else {
            return Some(block.at(stmt.origin));
        };
        axis.domain = self.part.range.clone();
        let (reads, writes) = regions::infer(&block);
        // TVM widens a region that is indexed by axes alone to their domains.
        for region in [&mut block.reads, &mut block.writes].into_iter().flatten().flat_map(|regions| &mut regions.value)
        {
            let domain = |range: &Range| {
                block.axes.iter().find(|axis| range.min.as_var() == Some(&axis.var) && range.extent.is_one())
            };
            let used = writes.iter().chain(&reads).find(|used| used.buffer == region.buffer);
            if let Some(domains) =
                used.and_then(|used| used.ranges.iter().map(|range| Some(domain(range)?.domain.clone())).collect())
            {
                region.ranges = domains;
            }
        }
        Some(block.at(stmt.origin))
    }
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let is_wanted =
        replaceable(&cursor.path).is_ok_and(|old| old.range.extent.as_int().is_some_and(|extent| extent > 1));
    let offer =
        || Offer::new(format!("cut {} after…", cursor.path.name()), [place(&cursor.path), asked("[<length>, None]")]);
    is_wanted.then(offer).into_iter().collect()
}
