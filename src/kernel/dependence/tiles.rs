//! Shows without the solver that iterations keep to elements of their own. It also follows symbolic strides, which the
//! solver does not.

use super::Nest;
use crate::arith::IterReader;
use crate::ir::tir::Range;
use crate::ir::walk::uses_var;
use crate::ir::{PrimExpr, Var, equal};
use crate::kernel::accesses::Access;
use crate::kernel::footprint::{Sweep, points, union};

impl Nest<'_> {
    /// The loops in which two iterations may differ although their accesses meet. Each iteration's accesses are
    /// widened to one tile.
    pub(super) fn loops_sharing_tiles(&self, accesses: &[&Access]) -> Vec<Var> {
        let Some(first) = accesses.first() else { return Vec::new() };
        let body = first.context.up_to(self.inner);
        let mut analyzer = body.analyzer();
        let mut tile: Vec<Option<Range>> = Vec::new();
        for (position, access) in accesses.iter().enumerate() {
            let spans = access.context.sweep(self.inner).span(&analyzer, &points(&access.element));
            let unknowns: Vec<&Var> = access.context.unknowns(self.outer).collect();
            let is_known = |range: &Range| !uses_var(range, |var| unknowns.contains(&var));
            let spans = spans.into_iter().map(|span| span.filter(is_known));
            let joined = |(one, other): (Option<Range>, Option<Range>)| Some(union(&mut analyzer, &one?, &other?));
            tile = if position == 0 { spans.collect() } else { tile.into_iter().zip(spans).map(joined).collect() };
        }
        let sweep = body.sweep(self.outer).without_conditions();
        let has_one_size = |range: &Range| !uses_var(&range.extent, |var| sweep.varies(var));
        let tile: Vec<Range> = tile.into_iter().flatten().filter(has_one_size).collect();
        let (indices, loops) = sweep.elements(&tile);
        self.undetermined(first, &Sweep { loops, conditions: Vec::new() }, &indices)
    }

    /// The same for two accesses that are written alike. Here the guards count, such as that of an uneven split.
    pub(super) fn loops_sharing_element(&self, first: &Access, second: &Access) -> Vec<Var> {
        let mut sweep = first.context.sweep(self.outer);
        let other = second.context.sweep(self.outer);
        let unknowns: Vec<&Var> = first.context.unknowns(self.outer).collect();
        let is_unknown = |var: &Var| unknowns.contains(&var);
        let shares_loops = |var: &Var| sweep.varies(var) == other.varies(var);
        if !equal::same(&first.element, &second.element)
            || uses_var(&first.element, |var| is_unknown(var) || !shares_loops(var))
            || sweep.loops.iter().any(|(_, range)| uses_var(range, is_unknown))
        {
            return self.loops.clone();
        }
        let is_shared = |guard: &PrimExpr| other.conditions.iter().any(|own| equal::same(own, guard));
        sweep.conditions.retain(|guard| is_shared(guard) && !uses_var(guard, is_unknown));
        let mut may_differ = self.undetermined(first, &sweep, &first.element);
        if self.loops.iter().any(|var| may_differ.contains(var)) {
            // A split of a fusion with symbolic sizes can only be read together with its outer part.
            let outer = first.context.up_to(self.outer).sweep(0);
            sweep.loops.splice(0..0, outer.loops);
            let whole = self.undetermined(first, &sweep, &first.element);
            may_differ.retain(|var| whole.contains(var));
        }
        may_differ
    }

    fn undetermined(&self, access: &Access, sweep: &Sweep, indices: &[PrimExpr]) -> Vec<Var> {
        let known = access.context.up_to(self.outer).analyzer();
        let reader = IterReader::new(&known, &sweep.loops, &sweep.conditions);
        reader.map_or_else(|| self.loops.clone(), |mut reader| reader.undetermined(indices))
    }
}
