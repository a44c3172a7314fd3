//! Finds what an edit relies on although its constants are symbolic, by running it again with other values.
//!
//! A dtype cannot be symbolic, since types must be inferred. And a primitive takes an extent as positive if it is now.

use smol_str::SmolStr;

use super::{Gate, Search, Trial};
use crate::arith::present_value;
use crate::frontend::{Assumption, Assumptions, Constant, Value};
use crate::ir::tir::Stmt;
use crate::ir::walk::{Node, Walker, any_prim};
use crate::ir::{Asserted, DType, Definition, Module, PrimExpr, PrimKind, equal};
use crate::print;
use crate::rewrite::{Change, Declined, Verified, reads_as, write};
use crate::text::TextEdit;
use crate::validate::Code;
use crate::workspace::Lowered;

/// The dtypes that are tried: of each kind, and of each width at which passes and operators differ.
const DTYPES: [&str; 8] = ["float16", "bfloat16", "float32", "float64", "int8", "uint8", "int32", "int64"];

/// What the transformation gives when some constants are another dtype.
struct Probe<'a> {
    constants: Vec<&'a Constant>,
    dtype: &'static str,
    assumptions: Assumptions,
    /// Absent if it is refused.
    result: Option<Module>,
}

fn has_error(lowered: &Lowered) -> bool {
    lowered.diagnostics().any(|found| found.is_error())
}

/// A trial's edits with dtypes written by their constants, and the conditions under which they stay right.
pub(super) fn with_dtype_names(search: &Search, trial: &Trial) -> Result<(Vec<TextEdit>, Vec<String>), Declined> {
    let is_seen =
        |constant: &&Constant| constant.dtype().is_some() && trial.assumptions.about(constant) == Assumption::Inlined;
    let constants: Vec<&Constant> = search.constants.iter().filter(is_seen).collect();
    if constants.is_empty() || trial.verified.edits.is_empty() {
        return Ok((trial.verified.edits.clone(), Vec::new()));
    }
    let probes = dtype_probes(search, trial, &constants);
    let outcome = |verified: &Verified| {
        let holds: Vec<bool> = probes.iter().map(|probe| holds_under(search, verified, probe)).collect();
        (verified.edits.clone(), holds)
    };
    let failures = |(_, holds): &(_, Vec<bool>)| holds.iter().filter(|holds| !**holds).count();
    let named = namings(&constants).into_iter().filter_map(|dtype_names| {
        let Trial { old, new, assumptions, .. } = trial;
        write(&Change {
            analysis: search.analysis,
            site: search.site,
            old,
            new,
            assumptions,
            dtype_names: &dtype_names,
        })
        .ok()
    });
    let best = named.map(|verified| outcome(&verified)).min_by_key(failures);
    let (edits, holds) = match best {
        Some(best) if failures(&best) == 0 => best,
        _ => best.into_iter().chain([outcome(&trial.verified)]).min_by_key(failures).unwrap_or_default(),
    };
    let mut conditions = Vec::new();
    for constant in constants {
        let is_about = |probe: &Probe| probe.constants.iter().any(|own| own.text == constant.text);
        let own: Vec<(&str, bool)> = probes
            .iter()
            .zip(&holds)
            .filter(|(probe, _)| is_about(probe))
            .map(|(probe, holds)| (probe.dtype, *holds))
            .collect();
        conditions.extend(dtype_condition(constant, &own)?);
    }
    Ok((edits, conditions))
}

/// The constants that have each dtype.
fn by_dtype<'a>(constants: &[&'a Constant]) -> Vec<(DType, Vec<&'a Constant>)> {
    let mut groups = indexmap::IndexMap::<DType, Vec<&Constant>>::new();
    for (dtype, constant) in constants.iter().filter_map(|constant| Some((constant.dtype()?, *constant))) {
        groups.entry(dtype).or_default().push(constant);
    }
    groups.into_iter().collect()
}

/// Ways to write dtypes by name. Where several constants have one dtype, each gets its turn.
fn namings(constants: &[&Constant]) -> Vec<Vec<(DType, SmolStr)>> {
    let groups = by_dtype(constants);
    let turns = groups.iter().map(|(_, group)| group.len()).max().unwrap_or(0);
    let naming =
        |turn: usize| groups.iter().map(|(dtype, group)| (*dtype, group[turn % group.len()].text.clone())).collect();
    (0..turns).map(naming).collect()
}

/// Changes each constant alone, and those that are equal together, as far as the old program is valid then.
fn dtype_probes<'a>(search: &Search, trial: &Trial, constants: &[&'a Constant]) -> Vec<Probe<'a>> {
    let free: Vec<&Constant> =
        constants.iter().copied().filter(|constant| !search.asserts.states_value(constant)).collect();
    let together = by_dtype(&free).into_iter().map(|(_, group)| group).filter(|group| group.len() > 1);
    let mut probes = Vec::new();
    for group in free.iter().map(|constant| vec![*constant]).chain(together) {
        for dtype in DTYPES.into_iter().filter(|dtype| DType::parse(dtype) != group[0].dtype()) {
            let mut assumptions = trial.assumptions.clone();
            assumptions.replaced.extend(group.iter().map(|constant| (constant.text.clone(), Value::Str(dtype.into()))));
            let old = search.analysis.symbolic(search.site, &assumptions);
            if !has_error(&old) {
                let result = (search.run)(&old, Gate::Skip).ok();
                probes.push(Probe { constants: group.clone(), dtype, assumptions, result });
            }
        }
    }
    probes
}

/// Whether editing and then changing the dtype gives what changing it and then editing does.
fn holds_under(search: &Search, verified: &Verified, probe: &Probe) -> bool {
    let Some((after, result)) = verified.after.as_ref().zip(probe.result.as_ref()) else { return false };
    let written = after.symbolic(search.site, &probe.assumptions);
    !has_error(&written) && reads_as(&written.module(), result).is_ok()
}

/// What must be asserted of a dtype, given whether the edit held in each probe of it.
fn dtype_condition(constant: &Constant, outcomes: &[(&str, bool)]) -> Result<Option<String>, Declined> {
    let text = &constant.text;
    let Some((failed, _)) = outcomes.iter().find(|(_, holds)| !holds) else { return Ok(None) };
    if constant.varies {
        let message =
            format!("the result would be another if `{text}` were \"{failed}\", as it may be in another call");
        return Err(Declined::new(Code::Unproved, message, None));
    }
    let is_allowed = |dtype: &&str| outcomes.contains(&(dtype, true)) && !outcomes.contains(&(dtype, false));
    let others = DTYPES.into_iter().filter(is_allowed).map(|dtype| Value::Str(dtype.into()));
    let allowed: Vec<Value> = std::iter::once(constant.value.clone()).chain(others).collect();
    Ok(match &allowed[..] {
        [only] => only.literal().map(|value| format!("{text} == {value}")),
        _ => Value::tuple(allowed).literal().map(|values| format!("{text} in {values}")),
    })
}

/// The conditions that keep extents such as `N - 4` positive, where the edit would be another if they were not.
pub(super) fn positive_extents(search: &Search, trial: &Trial) -> Vec<String> {
    let is_unaffected = |emptied: &[(PrimExpr, (SmolStr, i64))]| {
        let mut assumptions = trial.assumptions.clone();
        assumptions.replaced.extend(emptied.iter().map(|(_, (text, value))| (text.clone(), Value::Int(*value))));
        let result = (search.run)(&search.analysis.symbolic(search.site, &assumptions), Gate::Skip);
        result.is_ok_and(|result| equal::compare(&result, &trial.new, equal::Options::default()).is_ok())
    };
    let with_value = |extent: PrimExpr| emptying_value(&extent).map(|value| (extent, value));
    let doubtful = constant_extents(trial).into_iter().filter_map(with_value);
    let (others, mut relied_on): (Vec<_>, Vec<_>) = doubtful.partition(|own| is_unaffected(std::slice::from_ref(own)));
    // The product of two negative extents is positive.
    if others.len() > 1 && !is_unaffected(&others) {
        relied_on.extend(others);
    }
    relied_on.iter().map(|(extent, _)| format!("{} > 0", print::prim(extent))).collect()
}

/// The distinct extents of the changed kernels that are computed from constants, and are positive now.
fn constant_extents(trial: &Trial) -> Vec<PrimExpr> {
    let mut extents: Vec<PrimExpr> = Vec::new();
    let mut add = |stmt: &Stmt| {
        let of_loop = stmt.as_loop().map(|own| &own.range.extent);
        let of_axes = stmt.as_block().into_iter().flat_map(|block| &block.axes).map(|axis| &axis.domain.extent);
        for extent in of_loop.into_iter().chain(of_axes).filter(|extent| extent.as_binary().is_some()) {
            if present_value(extent).is_some_and(|value| value > 0)
                && !extents.iter().any(|known| equal::same(known, extent))
            {
                extents.push(extent.clone());
            }
        }
        false
    };
    for function in &trial.old.module().functions {
        if let Definition::Prim(kernel) = function
            && !trial.new.functions.iter().any(|new| new.is(function))
        {
            kernel.body.iter().for_each(|stmt| _ = stmt.any(&mut add));
        }
    }
    extents
}

/// A constant, and a positive value for it that its `assert`s allow, with which an extent is least and not positive.
fn emptying_value(extent: &PrimExpr) -> Option<(SmolStr, i64)> {
    struct Replace<'a>(&'a (SmolStr, i64));

    impl Walker for Replace<'_> {
        fn prim(&mut self, expr: &PrimExpr) -> Option<PrimExpr> {
            match expr.kind()? {
                PrimKind::Host(text, ..) if *text == self.0.0 => Some(PrimExpr::literal(self.0.1)),
                _ => expr.descend(self),
            }
        }
    }

    const FAR_LARGER: i64 = 1 << 16;
    let mut candidates = Vec::new();
    any_prim(extent, |part| {
        if let Some(PrimKind::Host(text, Some(present), asserted)) = part.kind()
            && *asserted != Asserted::PresentValue
        {
            let least = if let Asserted::MultipleOf(factor) = asserted { *factor } else { 1 };
            candidates.push((text.clone(), least));
            candidates.push((text.clone(), least.max(*present).saturating_mul(FAR_LARGER)));
        }
        false
    });
    let with_extent =
        |candidate: (SmolStr, i64)| Some((present_value(&extent.rewritten(&mut Replace(&candidate)))?, candidate));
    let (least, candidate) = candidates.into_iter().filter_map(with_extent).min()?;
    (least <= 0).then_some(candidate)
}
