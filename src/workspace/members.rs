//! Lowers the functions of one definition: in parallel, and only those whose text or inputs have changed.
//!
//! A function knows those before it by their inferred types and the others by their signatures, as in TVM. All are
//! first lowered with the best types at hand; then, in order, any that read a type which turned out different is
//! lowered again.

use std::sync::{Arc, Mutex, PoisonError};

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use smol_str::SmolStr;

use crate::diagnostic::{Diagnostic, Rule};
use crate::dialect::{Dialect, Evidence};
use crate::frontend::{self, Context, Globals, Item, Site, Unit, Value};
use crate::ir::{Module, Origin, Type, equal};
use crate::syntax::Suite;
use crate::text::{TextRange, TextSize};

/// In bytes. A shorter one is not worth waking a thread for.
const LONG_FUNCTION: TextSize = TextSize::new(1 << 15);

/// A function, or another statement of a module's class.
#[derive(Clone)]
pub struct Member {
    pub unit: Arc<Unit>,
    /// From its first token to the end of its last line.
    pub range: TextRange,
    hash: u64,
    /// Of its `def` line, which decides its declared type.
    header: u64,
}

impl Member {
    pub fn locate(&self, origin: Origin) -> Option<TextRange> {
        Some(self.unit.locate(origin)? + self.range.start())
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        self.unit.diagnostics.iter().map(|diagnostic| diagnostic.shifted(self.range.start()))
    }
}

#[derive(Default)]
struct Names {
    of_members: Vec<Option<SmolStr>>,
    first: FxHashMap<SmolStr, usize>,
    /// The members whose name an earlier one has.
    repeated: Vec<usize>,
}

/// A lowered module or lone function.
pub struct Lowered {
    pub name: SmolStr,
    pub is_module: bool,
    pub members: Vec<Member>,
    pub(super) hash: u64,
    names: Arc<Names>,
    /// What its members looked up in the host, so that one check covers them all.
    captured: FxHashMap<SmolStr, Option<Value>>,
    mode: (Dialect, bool),
    is_for_edit: bool,
    misindented: Vec<TextRange>,
}

impl Lowered {
    pub fn module(&self) -> Module {
        let mut module = Module { name: self.is_module.then(|| self.name.clone()), ..Module::default() };
        for member in &self.members {
            match &member.unit.item {
                Item::Definition(definition) => module.functions.push(definition.clone()),
                Item::Attrs(attrs) => module.attrs.0.extend(attrs.0.iter().cloned()),
                Item::GlobalInfos(infos) => module.global_infos.0.extend(infos.0.iter().cloned()),
                Item::Other => {}
            }
        }
        module
    }

    pub fn member_named(&self, name: &str) -> Option<&Member> {
        self.names.first.get(name).map(|index| &self.members[*index])
    }

    /// The index of the member that holds an offset.
    pub fn member_at(&self, offset: TextSize) -> Option<usize> {
        self.members
            .partition_point(|member| member.range.start() <= offset)
            .checked_sub(1)
            .filter(|index| offset <= self.members[*index].range.end())
    }

    pub fn locate(&self, origin: Origin) -> Option<TextRange> {
        self.members.iter().find_map(|member| member.locate(origin))
    }

    pub fn diagnostics(&self) -> impl Iterator<Item = Diagnostic> {
        let repeated = self.names.repeated.iter().filter_map(|index| {
            let member = &self.members[*index];
            let definition = member.unit.definition()?;
            Some(Diagnostic::new(
                Rule::Duplicate,
                member.locate(definition.origin())?,
                format!("`{}` already has a function `{}`", self.name, definition.name()),
            ))
        });
        let misindented = self.misindented.iter().map(|range| {
            Diagnostic::new(Rule::Syntax, *range, "this line's indentation matches none of the lines around it")
        });
        self.members.iter().flat_map(Member::diagnostics).chain(repeated).chain(misindented)
    }

    pub(super) fn evidence(&self) -> Evidence {
        self.members.iter().fold(Evidence::empty(), |seen, member| seen | member.unit.evidence)
    }
}

pub struct Job<'a> {
    pub site: &'a Site,
    pub cx: Context<'a>,
}

/// What the members of a module need of each other while they are lowered.
struct Siblings<'a> {
    job: &'a Job<'a>,
    groups: &'a [Suite<'a>],
    names: &'a Names,
    declared: Mutex<FxHashMap<usize, Type>>,
}

/// The module as one member sees it.
struct View<'a> {
    siblings: &'a Siblings<'a>,
    units: &'a [Option<Arc<Unit>>],
    viewer: usize,
}

impl Globals for View<'_> {
    fn class_name(&self) -> &str {
        self.siblings.job.site.name()
    }

    fn ty(&self, name: &str) -> Option<Type> {
        let Siblings { job, groups, names, declared } = self.siblings;
        let index = *names.first.get(name)?;
        Some(match &self.units[index] {
            Some(unit) if index < self.viewer => unit.ty.clone(),
            _ => {
                let mut declared = declared.lock().unwrap_or_else(PoisonError::into_inner);
                declared.entry(index).or_insert_with(|| frontend::declared_type(groups[index].clone(), job.cx)).clone()
            }
        })
    }
}

impl Siblings<'_> {
    fn lower(&self, index: usize, units: &[Option<Arc<Unit>>], previous: Option<&Unit>) -> Arc<Unit> {
        let view = View { siblings: self, units, viewer: index };
        let cx = Context { globals: self.job.site.is_module.then_some(&view as &dyn Globals), ..self.job.cx };
        Arc::new(frontend::lower(self.groups[index].clone(), cx, previous))
    }
}

fn header_hash(group: &Suite) -> u64 {
    group.parts().0.iter().fold(0, |hash, stmt| hash.rotate_left(1) ^ stmt.line.hash())
}

/// The statements of each member of a definition.
pub fn member_statements(site: &Site) -> Vec<Suite<'_>> {
    let Some(class) = site.suite().last().filter(|_| site.is_module) else {
        return vec![site.suite()];
    };
    let mut body = class.body();
    let mut groups = Vec::with_capacity(body.parts().0.len() / 2 + 1);
    while !body.is_empty() {
        groups.push(body.next_decorated());
    }
    groups
}

impl Job<'_> {
    /// Lowers one member of a finished result again.
    pub fn lower_again(&self, lowered: &Lowered, index: usize) -> Member {
        let groups = member_statements(self.site);
        let siblings = Siblings { job: self, groups: &groups, names: &lowered.names, declared: Mutex::default() };
        let units: Vec<_> = lowered.members.iter().map(|member| Some(member.unit.clone())).collect();
        Member { unit: siblings.lower(index, &units, units[index].as_deref()), ..lowered.members[index].clone() }
    }

    pub fn run(&self, previous: Option<&Lowered>) -> Lowered {
        let mode = (self.cx.dialect, self.cx.check_well_formed);
        let previous = previous.filter(|previous| {
            previous.mode == mode && previous.is_module == self.site.is_module && previous.name == self.site.name()
        });
        let groups = member_statements(self.site);
        let hashes: Vec<u64> = groups.iter().map(Suite::hash).collect();
        let same_text = match_members(&hashes, previous.map_or(&[], |previous| &previous.members));
        let names = name_members(&groups, &same_text, previous);
        let sees_same_constants = |previous: &Lowered| !previous.is_for_edit && self.cx.assumptions.is_none();
        let same_host = previous.is_some_and(|previous| {
            sees_same_constants(previous)
                && previous.captured.iter().all(|(name, seen)| self.cx.env.still_gives(name, seen.as_ref()))
                && previous.members.iter().all(|member| member.unit.agrees_with_heap(self.cx.env))
        });
        let is_valid = |unit: &Unit| {
            same_host
                || unit.agrees_with_host(self.cx.env)
                    && (!unit.captures_constants() || previous.is_some_and(sees_same_constants))
        };
        let mut units: Vec<Option<Arc<Unit>>> = same_text
            .iter()
            .map(|member| member.filter(|member| is_valid(&member.unit)).map(|member| member.unit.clone()))
            .collect();
        let mut fresh: Vec<usize> = (0..units.len()).filter(|index| units[*index].is_none()).collect();
        let earlier = |index: usize| previous?.member_named(names.of_members[index].as_ref()?);

        let siblings = Siblings { job: self, groups: &groups, names: &names, declared: Mutex::default() };
        // Kernels go first only because graphs are likely to call them.
        let (kernels, graphs): (Vec<usize>, Vec<usize>) =
            fresh.iter().partition(|index| groups[**index].parts().0[0].line.text().contains("prim_func"));
        for wave in [kernels, graphs] {
            let lower = |index: &usize| match earlier(*index) {
                None if groups[*index].range().len() > LONG_FUNCTION => {
                    rayon::join(|| siblings.lower(*index, &units, None), || parse_ahead(&groups[*index])).0
                }
                earlier => siblings.lower(*index, &units, earlier.map(|member| &*member.unit)),
            };
            let lowered: Vec<_> =
                if wave.len() > 1 { wave.par_iter().map(lower).collect() } else { wave.iter().map(lower).collect() };
            wave.into_iter().zip(lowered).for_each(|(index, unit)| units[index] = Some(unit));
        }
        let keeps_type = |index: &usize| {
            earlier(*index).zip(units[*index].as_ref()).is_some_and(|(old, new)| {
                old.header == header_hash(&groups[*index]) && equal::same(&old.unit.ty, &new.ty)
            })
        };
        let same_types = same_host
            && previous.is_some_and(|previous| Arc::ptr_eq(&previous.names, &names))
            && fresh.len() <= 1
            && fresh.iter().all(keeps_type);
        for index in (0..units.len()).filter(|_| !same_types) {
            let view = View { siblings: &siblings, units: &units, viewer: index };
            if let Some(stale) = units[index].as_ref().filter(|unit| !unit.agrees_with_module(&view)) {
                units[index] = Some(siblings.lower(index, &units, Some(stale)));
                fresh.push(index);
            }
        }

        let member = |(index, unit): (usize, Arc<Unit>)| {
            let header = same_text[index].map_or_else(|| header_hash(&groups[index]), |member| member.header);
            Member { unit, range: groups[index].range(), hash: hashes[index], header }
        };
        let members: Vec<Member> = units.into_iter().flatten().enumerate().map(member).collect();
        // Names that only old versions looked up pile up while typing, so the list is rebuilt when it gets long.
        let kept = previous.map(|previous| &previous.captured).filter(|captured| same_host && captured.len() < 256);
        let mut captured = kept.cloned().unwrap_or_default();
        for index in if kept.is_some() { fresh } else { (0..members.len()).collect() } {
            captured.extend(members[index].unit.captured.iter().cloned());
        }
        Lowered {
            name: self.site.name().into(),
            is_module: self.site.is_module,
            members,
            hash: self.site.suite().hash(),
            names: names.clone(),
            captured,
            mode,
            is_for_edit: self.cx.assumptions.is_some(),
            misindented: misindented(&groups),
        }
    }
}

/// Lowering a function is sequential, but an idle thread can parse its lines meanwhile.
fn parse_ahead(function: &Suite) {
    function.clone().for_each_nested(&mut |placed| _ = placed.line().syntax());
}

/// For each hash, the earlier member of the same text. Most edits leave a long run alone at either end.
fn match_members<'m>(hashes: &[u64], old: &'m [Member]) -> Vec<Option<&'m Member>> {
    let is_same = |(hash, member): &(&u64, &Member)| **hash == member.hash;
    let front = hashes.iter().zip(old).take_while(is_same).count();
    let back = hashes[front..].iter().rev().zip(old[front..].iter().rev()).take_while(is_same).count();
    let moved: FxHashMap<u64, &Member> =
        old[front..old.len() - back].iter().map(|member| (member.hash, member)).collect();
    let middle = hashes[front..hashes.len() - back].iter().map(|hash| moved.get(hash).copied());
    old[..front].iter().map(Some).chain(middle).chain(old[old.len() - back..].iter().map(Some)).collect()
}

fn name_members(groups: &[Suite], same_text: &[Option<&Member>], previous: Option<&Lowered>) -> Arc<Names> {
    let keeps_name = |previous: &Lowered, index: usize| {
        same_text[index].is_some_and(|member| std::ptr::eq(member, &previous.members[index]))
            || frontend::member_name(&groups[index]) == previous.names.of_members[index]
    };
    if let Some(previous) = previous.filter(|previous| {
        previous.members.len() == groups.len() && (0..groups.len()).all(|index| keeps_name(previous, index))
    }) {
        return previous.names.clone();
    }
    let mut names = Names { of_members: groups.iter().map(frontend::member_name).collect(), ..Names::default() };
    for (index, name) in names.of_members.iter().enumerate() {
        if name.as_ref().is_some_and(|name| *names.first.entry(name.clone()).or_insert(index) != index) {
            names.repeated.push(index);
        }
    }
    Arc::new(names)
}

/// The lines of a class body whose indentation differs from that of the line before.
fn misindented(groups: &[Suite]) -> Vec<TextRange> {
    let mut column = None;
    let lines = groups.iter().flat_map(Suite::clone);
    let odd = lines.filter(|placed| {
        placed.stmt.is_stray() || column.replace(placed.stmt.column).is_some_and(|column| column != placed.stmt.column)
    });
    odd.map(|placed| placed.source().range(placed.source().span())).collect()
}
