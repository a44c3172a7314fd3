//! Makes one loop of directly nested ones.
//!
//! ```text
//! for i, j in T.grid(4, 8):     =>     for i_j_fused in range(32):
//!     A[i, j] = 0                          A[i_j_fused // 8, i_j_fused % 8] = 0
//! sch.fuse(i, j)
//! ```

use super::bindings;
use crate::arith::{Analyzer, present_value};
use crate::ir::substitute::Substitution;
use crate::ir::tir::Loop;
use crate::ir::walk::uses_var;
use crate::ir::{BinOp, PrimExpr, Var};
use crate::kernel::effects;
use crate::schedule::args::Args;
use crate::schedule::build::substituted;
use crate::schedule::legality::Obligation::{HasFixedRange, HasNoBreak};
use crate::schedule::menu::{Cursor, Offer, place};
use crate::schedule::path::describe;
use crate::schedule::tvm_rules::replaceable;
use crate::schedule::{Outcome, Path, Primitive, Schedule};
use crate::validate::Code;

pub const PRIMITIVE: Primitive = Primitive {
    name: "fuse",
    doc: "Makes one loop of directly nested ones.",
    params: &["*loops", "preserve_unit_iters"],
    apply,
    offers,
};

fn apply(schedule: &mut Schedule, args: &Args) -> Outcome {
    let paths = schedule.loops_at(args, "*loops")?;
    let loops = paths.iter().map(replaceable).collect::<Outcome<Vec<&Loop>>>()?;
    let (Some(top), Some(innermost)) = (paths.first(), loops.last()) else {
        return Err(args.needs("loops", "at least one loop"));
    };
    for (depth, pair) in paths.windows(2).enumerate() {
        if !pair[0].inner_loop().is_some_and(|inner| inner.stmt.is(&pair[1].stmt)) {
            return Err(pair[1].refuse(format!("is not the whole body of {}", describe(&pair[0].stmt))));
        }
        if let Some(outer) =
            loops[..=depth].iter().find(|outer| uses_var(&loops[depth + 1].range, |var| *var == outer.var))
        {
            return Err(pair[1].refuse(format!("has a range that depends on loop `{}`", outer.var.name)));
        }
    }
    let whole = std::slice::from_ref(&top.stmt);
    for path in &paths {
        schedule.require(&[HasNoBreak(path), HasFixedRange(path, whole)])?;
    }
    let extents = extents(&paths, &mut top.analyzer())?;
    let dtype = loops.iter().map(|old| old.var.dtype()).max_by_key(|dtype| dtype.bits).unwrap_or(innermost.var.dtype());
    let mut sizes = loops.iter().filter_map(|old| old.range.extent.as_int());
    let product = sizes.try_fold(1i64, |product, size| product.checked_mul(size).filter(|_| size > 0));
    if product.is_none_or(|product| dtype.wrap(product) != product) {
        return Err(top.refuse(format!("and the loops in it have no iterations, or more than {dtype} can count")));
    }

    let names: Vec<&str> = paths.iter().map(Path::name).collect();
    let var = Var::generated(format!("{}_fused", names.join("_")), dtype);
    let (mut values, mut analyzer) = (Substitution::default(), top.analyzer());
    let mut stride = PrimExpr::constant(1, dtype);
    for (depth, (old, extent)) in loops.iter().zip(extents).enumerate().rev() {
        let span = analyzer.shorten(&(extent * &stride));
        values.set(
            &old.var,
            match depth {
                _ if old.range.extent.is_one() => PrimExpr::constant(0, dtype),
                0 => PrimExpr::from(&var).floor_div(stride),
                _ => PrimExpr::from(&var).floor_mod(&span).floor_div(stride),
            },
        );
        stride = span;
    }
    let fused = Loop::serial(var.clone(), stride, substituted(top, &innermost.body, &mut values)?).at(top.stmt.origin);
    let fused = bindings::tidied(top, &fused, std::slice::from_ref(&var), args.flag("preserve_unit_iters", true)?);
    schedule.commit(top, top.replaced(fused))?;
    Ok(schedule.loop_handle(top, &var))
}

/// The number of iterations of each loop, as far as the product needs it to be exact.
fn extents(paths: &[Path], known: &mut Analyzer) -> Outcome<Vec<PrimExpr>> {
    let mut reaches = |extent: &PrimExpr, least: i64| match present_value(extent) {
        Some(present) => present >= least,
        None => known.entails(&PrimExpr::binary(BinOp::Le, least, extent)),
    };
    let mut extents: Vec<PrimExpr> = Vec::new();
    let mut may_be_negative = false;
    for path in paths {
        let extent = path.the_loop()?.range.extent.clone();
        if !effects::is_speculatable(&extent) && !extents.iter().all(|outer| reaches(outer, 1)) {
            return Err(path
                .refuse_as(Code::Unproved, "has an extent that is only safe to evaluate inside the loops around it"));
        }
        // One negative extent leaves the product empty, but two would not.
        let is_doubtful = !reaches(&extent, 0);
        extents.push(if is_doubtful && may_be_negative { extent.max(0) } else { extent });
        may_be_negative |= is_doubtful;
    }
    Ok(extents)
}

fn offers(cursor: &Cursor) -> Vec<Offer> {
    let offer = |inner: Path| {
        Offer::new(format!("fuse {} and {}", cursor.path.name(), inner.name()), [place(&cursor.path), place(&inner)])
    };
    cursor.path.inner_loop().map(offer).into_iter().collect()
}
