//! Puts the faults of functions at their places in the text. They are worked out once for each lowered function.

use std::sync::Arc;

use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::instances::with_instance;
use super::{Analysis, Lowered, Member, member_statements};
use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::Site;
use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, Origin};
use crate::kernel::launch;
use crate::syntax::ast::{Header, Span};
use crate::syntax::{Placed, Suite};
use crate::text::{TextRange, find_word};
use crate::warnings::{self, Fault, Focus};

/// Which warnings and hints are wanted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Those that a keystroke can wait for.
    Quick,
    /// Also those of GPU kernels that take a simulation or a lowering.
    Full,
}

/// A function that has an error has no warnings.
fn sound_definition(member: &Member) -> Option<&Definition> {
    member.unit.definition().filter(|_| !member.unit.diagnostics.iter().any(Diagnostic::is_error))
}

fn gpu_kernel(member: &Member) -> Option<&Arc<PrimFunc>> {
    let Definition::Prim(kernel) = sound_definition(member)? else { return None };
    Some(kernel).filter(|kernel| !launch::launches(kernel).is_empty())
}

impl Analysis {
    /// The warnings and hints of one member of a definition.
    pub fn member_warnings(&self, member: &Member, statements: Suite, effort: Effort) -> Vec<Diagnostic> {
        let quick = member.unit.warnings.get_or_init(|| {
            let faults = sound_definition(member).map(|function| warnings::of(function, self.dialect));
            place(member, statements.clone(), faults.unwrap_or_default())
        });
        let find_slow = || {
            let mut faults = gpu_kernel(member).map(warnings::slow_to_find).unwrap_or_default();
            // The simulation is likely to meet the fault that the static model has shown.
            faults.retain(|fault| quick.iter().all(|known| !repeats(fault.rule, known.rule)));
            place(member, statements, faults)
        };
        let slow = if effort == Effort::Full { &member.unit.slow_warnings.get_or_init(find_slow)[..] } else { &[] };
        quick.iter().chain(slow).map(|found| found.shifted(member.range.start())).collect()
    }

    /// Those of them that are about bounds, which cost much less.
    pub fn member_bounds(&self, member: &Member, statements: Suite) -> Vec<Diagnostic> {
        let found = member.unit.bounds.get_or_init(|| {
            place(member, statements, sound_definition(member).map(warnings::out_of_bounds).unwrap_or_default())
        });
        found.iter().map(|found| found.shifted(member.range.start())).collect()
    }

    pub fn has_gpu_kernel(&self) -> bool {
        self.all_instances().any(|(_, lowered)| lowered.members.iter().any(|member| gpu_kernel(member).is_some()))
    }

    /// Works them out one function at a time, for as long as `goes_on` allows.
    pub fn warnings(
        &self,
        within: TextRange,
        effort: Effort,
        goes_on: &(dyn Fn() -> bool + Sync),
        is_parallel: bool,
    ) -> Vec<Diagnostic> {
        // A definition that is meant to be wrong needs no warning.
        let is_wanted =
            |site: &Site| !site.expects_error && site.check_well_formed && site.range.intersect(within).is_some();
        let definitions = || self.all_instances().filter(|(site, _)| site.file.is_main() && is_wanted(site));
        let members: Vec<_> = definitions()
            .flat_map(|(site, lowered)| {
                lowered.members.iter().zip(member_statements(site)).map(move |(member, lines)| (member, lines, site))
            })
            .filter(|(member, ..)| member.range.intersect(within).is_some())
            .collect();
        let check = |(member, statements, site): (&Member, Suite, &Site)| {
            goes_on().then(|| {
                self.member_warnings(member, statements, effort)
                    .into_iter()
                    .map(|found| with_instance(found, site))
                    .collect::<Vec<_>>()
            })
        };
        // An edit leaves one function to check, which is not worth waking a thread for.
        let is_much = members.iter().filter(|(member, ..)| member.unit.warnings.get().is_none()).nth(1).is_some();
        let mut found: Vec<_> = match is_parallel && is_much {
            true => members.into_par_iter().filter_map(check).flatten_iter().collect(),
            false => members.into_iter().map_while(check).flatten().collect(),
        };
        let whole = definitions().filter(|(site, _)| within.contains_range(site.range) && goes_on());
        found.extend(whole.flat_map(|(_, lowered)| self.uncalled(lowered)));
        found
    }

    /// The private functions of a module that nothing mentions. A module without a Relax function is a library.
    fn uncalled(&self, lowered: &Lowered) -> Vec<Diagnostic> {
        let functions = || lowered.members.iter().filter_map(|member| Some((member, member.unit.definition()?)));
        if !functions().any(|(_, function)| matches!(function, Definition::Relax(_)) && function.is_public()) {
            return Vec::new();
        }
        let called: FxHashSet<&str> = lowered.members.iter().flat_map(|member| member.unit.callees()).collect();
        let mut uncalled = functions()
            .filter(|(_, function)| !function.is_public() && !called.contains(function.name().as_str()))
            .peekable();
        let text = uncalled.peek().map(|_| self.document.text()).unwrap_or_default();
        let hint = |(member, function): (&Member, &Definition)| {
            let message = format!("the private function `{}` is never called", function.name());
            Some(Diagnostic::new(Rule::Unused, member.locate(function.origin())?, message))
        };
        // Each search reads the whole file.
        const MOST: usize = 32;
        uncalled
            .take(MOST)
            .filter(|(_, function)| find_word(&text, function.name()).nth(1).is_none())
            .filter_map(hint)
            .collect()
    }
}

fn repeats(simulated: Rule, known: Rule) -> bool {
    simulated == known
        || matches!((simulated, known), (Rule::OutOfBounds, Rule::AxisOutOfDomain) | (Rule::Race, Rule::MissingBarrier))
}

/// The ranges count from the start of the member.
fn place(member: &Member, statements: Suite, faults: Vec<Fault>) -> Vec<Diagnostic> {
    let (mut lines, mut mentions) = (Vec::<Placed>::new(), FxHashMap::<&str, usize>::default());
    if faults.is_empty() {
        return Vec::new();
    }
    mentions.extend(
        faults.iter().filter_map(|fault| {
            if let Focus::OnlyMention(name) = &fault.focus { Some((name.as_str(), 0)) } else { None }
        }),
    );
    statements.for_each_nested(&mut |placed| lines.push(placed));
    for word in
        lines.iter().filter(|_| !mentions.is_empty()).flat_map(|placed| placed.source().words()).collect::<Vec<_>>()
    {
        mentions.get_mut(word.trim_matches(['"', '\''])).into_iter().for_each(|count| *count += 1);
    }
    let locate = |fault: &Fault| {
        let own = member.locate(fault.origin)?;
        let placed = lines[lines.partition_point(|placed| placed.start() <= own.start()).checked_sub(1)?];
        let source = placed.source();
        let token = |test: &dyn Fn(&str) -> bool| Some(source.range(Span::of(source.words().position(test)? as u32)));
        let range = match (&fault.focus, placed.line().syntax().ok().and_then(|syntax| syntax.header.as_ref())) {
            (Focus::Token(text), _) => token(&|word| word.contains(text.as_str()))
                .or(Some(own).filter(|_| fault.rule != Rule::UnschedulableBuffer))?,
            (Focus::String(text), _) => {
                token(&|word| word != text && word.trim_matches(['"', '\'']) == text).unwrap_or(own)
            }
            (Focus::OnlyMention(name), _) => {
                token(&|word| word == name).filter(|_| mentions.get(name.as_str()) == Some(&1))?
            }
            (Focus::ReturnAnnotation, Some(Header::Def(def))) => source.range(def.returns.as_ref()?.span),
            _ => own,
        };
        let other =
            |(origin, note): &(Origin, String)| Some((member.locate(*origin)? - member.range.start(), note.clone()));
        let related = fault.related.iter().filter_map(other).collect();
        Some(Diagnostic { related, ..Diagnostic::new(fault.rule, range - member.range.start(), fault.message.clone()) })
    };
    faults.iter().filter_map(locate).collect()
}
