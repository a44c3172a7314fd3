//! Where the name under the cursor is defined and used. `globals` answers for the names of the host.

use rustc_hash::{FxHashMap, FxHashSet};

use super::mentions::{Kind, in_line, line_at, mentions};
use crate::frontend::trace::{Occurrence, Referent, Trace, Watch};
use crate::frontend::{Site, Value, member_name};
use crate::syntax::Suite;
use crate::syntax::ast::Span;
use crate::text::{TextRange, TextSize, is_word, size};
use crate::workspace::{Analysis, Document, member_statements};

/// A variable of one function, or a function of one module.
pub struct Symbol {
    pub name: String,
    /// The occurrence under the cursor.
    pub range: TextRange,
    pub(super) site: usize,
    pub(super) member: usize,
    /// What the name means throughout the function under the cursor.
    pub(super) trace: Trace,
    /// Everything in the trace that is this symbol.
    pub(super) referents: FxHashSet<Referent>,
}

pub(super) fn word_at(document: &Document, offset: TextSize) -> Option<TextRange> {
    let line = document.line_at(offset);
    let text = document.slice(line);
    let (before, after) = text.split_at_checked(offset.checked_sub(line.start())?.into())?;
    let start = line.start() + size(before.trim_end_matches(is_word).len());
    let end = line.end() - size(after.trim_start_matches(is_word).len());
    (start < end).then(|| TextRange::new(start, end))
}

/// Where a member of a module, or a lone function, is given its name.
pub(super) fn declared_name(group: &Suite) -> Option<TextRange> {
    let (name, source) = (member_name(group)?, group.clone().last()?.source());
    let (_, token) = source.words().zip(0..).find(|(word, _)| *word == name)?;
    Some(source.range(Span::of(token)))
}

/// What a name means throughout one member of a definition.
pub(super) fn trace_name(analysis: &Analysis, site: usize, member: usize, group: &Suite, name: &str) -> Trace {
    let mut trace = analysis.trace(site, member, Watch::Name(name));
    if let Some(range) = declared_name(group).filter(|range| analysis.document.slice(*range) == name) {
        let referent = if analysis.definitions[site].is_module { Referent::Function } else { Referent::Host };
        trace.occurrences.retain(|occurrence| occurrence.range != range);
        trace.occurrences.push(Occurrence { range, referent, is_write: true });
    }
    trace
}

/// All that the occurrence at a range is tied to, through any number of bindings.
fn connected(trace: &Trace, start: TextRange) -> FxHashSet<Referent> {
    let mut neighbours: FxHashMap<Referent, Vec<Referent>> = FxHashMap::default();
    let uses = trace.occurrences.iter().map(|occurrence| (Referent::Local(occurrence.range), occurrence.referent));
    for (one, other) in uses.chain(trace.links.iter().copied()) {
        neighbours.entry(one).or_default().push(other);
        neighbours.entry(other).or_default().push(one);
    }
    let (mut found, mut pending) = (FxHashSet::default(), vec![Referent::Local(start)]);
    while let Some(next) = pending.pop() {
        pending.extend(neighbours.remove(&next).into_iter().flatten());
        found.insert(next);
    }
    found
}

/// Rules out words such as `R`, `Tensor` and `dtype`. They stand on every line, so tracing them would reuse none.
fn may_be_symbol(analysis: &Analysis, site: &Site, name: &str, range: TextRange) -> bool {
    let mut found = Vec::new();
    line_at(site.suite(), range.start()).into_iter().for_each(|placed| in_line(placed, name, &mut found));
    let is_namespace = |name| matches!(analysis.outline.env(site).get(name), Some(Value::Namespace(_)));
    found.iter().find(|mention| mention.range == range).is_some_and(|mention| match mention.kind {
        Kind::Keyword | Kind::Quoted => false,
        Kind::Attribute => !is_namespace(mention.owner),
        Kind::Bare if is_namespace(name) => {
            analysis.probe(range.start()).is_some_and(|(probed, _)| !matches!(probed.value, Value::Namespace(_)))
        }
        Kind::Bare | Kind::InCode => true,
    })
}

impl Symbol {
    pub fn at(analysis: &Analysis, offset: TextSize) -> Option<Symbol> {
        let site = analysis.site_at(offset)?;
        let member = analysis.definitions[site].member_at(offset)?;
        let range = word_at(&analysis.document, offset)?;
        let name = analysis.document.slice(range).into_owned();
        may_be_symbol(analysis, &analysis.outline.sites[site], &name, range).then_some(())?;
        let groups = member_statements(&analysis.outline.sites[site]);
        let trace = trace_name(analysis, site, member, groups.get(member)?, &name);
        let referents = connected(&trace, range);
        let is_ours = trace.occurrences.iter().any(|occurrence| occurrence.range == range)
            && !referents.contains(&Referent::Host)
            && !referents.contains(&Referent::Attribute);
        is_ours.then_some(Symbol { name, range, site, member, trace, referents })
    }

    pub(super) fn is_function(&self) -> bool {
        self.referents.contains(&Referent::Function)
    }

    /// Where it is first bound.
    pub fn definition(&self, analysis: &Analysis) -> Option<TextRange> {
        if self.is_function() {
            let lowered = &analysis.definitions[self.site];
            let index = lowered.member_at(lowered.member_named(&self.name)?.range.start())?;
            return declared_name(member_statements(&analysis.outline.sites[self.site]).get(index)?);
        }
        let binds = |occurrence: &Occurrence| matches!(occurrence.referent, Referent::Local(binding) if binding.contains_range(occurrence.range));
        self.occurrences(analysis).into_iter().find(binds).map(|occurrence| occurrence.range)
    }

    /// Its bindings and uses, in the order of the text.
    pub fn occurrences(&self, analysis: &Analysis) -> Vec<Occurrence> {
        let is_own = |occurrence: &Occurrence| self.referents.contains(&occurrence.referent);
        let mut found: Vec<_> = self.trace.occurrences.iter().copied().filter(is_own).collect();
        if self.is_function() {
            let others = self.other_traces(analysis).into_iter().flat_map(|trace| trace.occurrences);
            found.extend(others.filter(|occurrence| occurrence.referent == Referent::Function));
        }
        // `x += 1` both reads and writes.
        found.sort_by_key(|occurrence| (occurrence.range.start(), !occurrence.is_write));
        found.dedup_by_key(|occurrence| occurrence.range);
        found
    }

    /// What the name means in the module's other members that mention it.
    pub(super) fn other_traces(&self, analysis: &Analysis) -> Vec<Trace> {
        let groups = member_statements(&analysis.outline.sites[self.site]);
        let is_mentioned = |group: &Suite| {
            mentions(group.clone(), &self.name).iter().any(|found| matches!(found.kind, Kind::Bare | Kind::Attribute))
        };
        let others = groups.iter().enumerate().filter(|(index, group)| *index != self.member && is_mentioned(group));
        others.map(|(index, group)| trace_name(analysis, self.site, index, group, &self.name)).collect()
    }
}
