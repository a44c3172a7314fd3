//! Which functions of a module call which. Any use counts, since `R.call_tir` takes its kernel as an argument.

use indexmap::{IndexMap, IndexSet};

use super::references::{Symbol, declared_name, trace_name};
use crate::frontend::trace::Referent;
use crate::graph::uses::callees;
use crate::text::{TextRange, TextSize};
use crate::workspace::{Analysis, member_statements};

/// A function of a module.
pub struct Function {
    pub name: String,
    pub module: String,
    pub range: TextRange,
    /// Its name in its definition.
    pub selection: TextRange,
    site: usize,
    member: usize,
}

/// The function at the other end, and the places in the caller that name the callee.
pub type Calls = Vec<(Function, Vec<TextRange>)>;

impl Function {
    fn of_member(analysis: &Analysis, site: usize, member: usize) -> Option<Function> {
        let selection = declared_name(member_statements(analysis.outline.sites.get(site)?).get(member)?)?;
        let lowered = analysis.definitions.get(site)?;
        let (name, range) = (analysis.document.slice(selection).into(), lowered.members.get(member)?.range);
        Some(Function { name, module: lowered.name.to_string(), range, selection, site, member })
    }

    /// The function of this name in the module around an offset.
    pub fn named(analysis: &Analysis, offset: TextSize, name: &str) -> Option<Function> {
        let site = analysis.site_at(offset)?;
        let lowered = analysis.definitions.get(site).filter(|lowered| lowered.is_module)?;
        Function::of_member(analysis, site, lowered.member_at(lowered.member_named(name)?.range.start())?)
    }

    /// The function that is defined or used at an offset.
    pub fn at(analysis: &Analysis, offset: TextSize) -> Option<Function> {
        Function::named(analysis, offset, &Symbol::at(analysis, offset).filter(Symbol::is_function)?.name)
    }

    pub fn incoming(&self, analysis: &Analysis) -> Calls {
        let symbol = Symbol::at(analysis, self.selection.start());
        let occurrences = symbol.map(|symbol| symbol.occurrences(analysis)).unwrap_or_default();
        let mut by_caller: IndexMap<Option<usize>, Vec<TextRange>> = IndexMap::new();
        for used in occurrences.into_iter().filter(|occurrence| !occurrence.is_write) {
            let caller = analysis.definitions[self.site].member_at(used.range.start());
            by_caller.entry(caller).or_default().push(used.range);
        }
        let call =
            |(caller, ranges): (Option<usize>, _)| Some((Function::of_member(analysis, self.site, caller?)?, ranges));
        by_caller.into_iter().filter_map(call).collect()
    }

    pub fn outgoing(&self, analysis: &Analysis) -> Calls {
        let groups = member_statements(&analysis.outline.sites[self.site]);
        let definition = analysis.definitions[self.site].members[self.member].unit.definition();
        let names: IndexSet<_> = definition.into_iter().flat_map(callees).collect();
        let call = |name: &str| {
            let trace = trace_name(analysis, self.site, self.member, groups.get(self.member)?, name);
            let uses = trace.occurrences.iter().filter(|used| used.referent == Referent::Function && !used.is_write);
            let mut ranges: Vec<TextRange> = uses.map(|used| used.range).collect();
            ranges.sort_by_key(|range| range.start());
            ranges.dedup();
            Some((Function::named(analysis, self.selection.start(), name)?, ranges))
        };
        names.iter().filter_map(|name| call(name)).collect()
    }
}
