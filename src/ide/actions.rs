//! The transformations on offer at the cursor. Listing them is cheap; the edit is made only for the one chosen.

use rayon::prelude::*;

use crate::ir::{Definition, Module};
use crate::lower::script::Invocation;
use crate::passes::{self, Pass};
use crate::rewrite::{self, Declined, Step};
use crate::schedule::{Offer, PRIMITIVES, Path, Schedule};
use crate::text::{TextEdit, TextRange, TextSize};
use crate::workspace::{Analysis, Member};

pub struct Action {
    /// TVM's name for the transformation, and what it will do here. Unique at its cursor.
    pub title: String,
    /// Why it cannot be done here, if that is known already.
    pub refusal: Option<String>,
    site: usize,
    work: Work,
}

enum Work {
    Pass(&'static Pass),
    /// A handle in the call is a position among these loops, which are given by where they are written.
    Primitive(Invocation, Vec<TextRange>),
}

/// The most local come first. A definition with errors has none.
pub fn actions(analysis: &Analysis, offset: TextSize) -> Vec<Action> {
    let Some(site) = analysis
        .site_at(offset)
        .filter(|site| !analysis.definitions[*site].diagnostics().any(|found| found.is_error()))
    else {
        return Vec::new();
    };
    let actual = &analysis.definitions[site];
    let Some((index, definition)) =
        actual.member_at(offset).and_then(|index| Some((index, actual.members[index].unit.definition()?)))
    else {
        return Vec::new();
    };
    let held = analysis.held_member(site, index);
    let paths = loops_at(analysis, &held, offset);
    let mut offers: Vec<(String, &Path, Offer)> = Vec::new();
    for (path, primitive) in paths.iter().flat_map(|path| PRIMITIVES.iter().map(move |primitive| (path, primitive))) {
        for offer in (primitive.offers)(path) {
            let title = format!("{}: {}", primitive.name, offer.summary);
            if offers.iter().all(|(known, ..)| *known != title) {
                offers.push((title, path, offer));
            }
        }
    }
    let tried = |(title, path, offer): (String, &Path, Offer)| {
        let refusal = refusal(path, &offer);
        let loops = offer.loops.iter().filter_map(|stmt| held.locate(stmt.origin)).collect();
        let work = Work::Primitive(offer.call, loops);
        (refusal.is_none() || offer.explains_refusal).then_some(Action { title, refusal, site, work })
    };
    let mut actions: Vec<Action> = offers.into_par_iter().with_max_len(1).filter_map(tried).collect();
    let module = actual.module();
    let offer = |pass: &'static Pass| {
        Some(Action {
            title: format!("{}: {}", pass.name, (pass.offer)(&module, definition)?),
            refusal: None,
            site,
            work: Work::Pass(pass),
        })
    };
    actions.extend(passes::ALL.iter().filter_map(offer));
    actions
}

/// The loop whose variable is under the cursor, or else all that its line starts.
fn loops_at(analysis: &Analysis, member: &Member, offset: TextSize) -> Vec<Path> {
    let Some(Definition::Prim(kernel)) = member.unit.definition() else { return Vec::new() };
    let line = analysis.document.line_at(offset);
    let is_here = |stmt: &crate::ir::tir::Stmt| {
        stmt.as_loop().is_some() && member.locate(stmt.origin).is_some_and(|name| line.contains_range(name))
    };
    let mut paths = Path::all(kernel, 0, is_here);
    match paths
        .iter()
        .position(|path| member.locate(path.stmt.origin).is_some_and(|name| name.contains_inclusive(offset)))
    {
        Some(named) => vec![paths.swap_remove(named)],
        None => paths,
    }
}

/// Tries a step on its kernel alone.
fn refusal(path: &Path, offer: &Offer) -> Option<String> {
    let mut schedule =
        Schedule::new(Module { functions: vec![Definition::Prim(path.function.clone())], ..Module::default() });
    offer.loops.iter().filter_map(|stmt| stmt.as_loop()).for_each(|inner| drop(schedule.loop_handle(0, &inner.var)));
    schedule.call(&offer.call).err().map(|refusal| refusal.message)
}

impl Action {
    pub fn edits(&self, analysis: &Analysis) -> Result<Vec<TextEdit>, Declined> {
        match &self.work {
            Work::Pass(pass) => rewrite::run_steps(
                analysis,
                self.site,
                &[Step::Pass(Invocation { name: pass.name.into(), positional: Vec::new(), keywords: Vec::new() })],
            ),
            Work::Primitive(call, loops) => rewrite::run_on_loops(analysis, self.site, call, loops),
        }
    }
}
