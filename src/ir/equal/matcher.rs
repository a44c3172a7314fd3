//! The state of one comparison: which variables are paired, and where it is.

use std::fmt::{self, Display};
use std::hash::{Hash, Hasher};

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Address, Doubt, Mismatch, Options, ROOT, Same, Side, Trail};
use crate::ir::tir::Range;
use crate::ir::{Origin, Symbol, Var};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Task<'a> {
    Compare,
    /// Also say where they differ.
    Explain,
    /// Also look out for what is unknown.
    Decide {
        forgives: bool,
    },
    Hash,
    /// Visit only what is on this path.
    Follow(&'a str),
}

/// One step of an access path.
#[derive(Clone, Copy)]
pub(super) enum Step<'a> {
    /// The side has nothing that corresponds to the other's step.
    Stay,
    Field(&'a str),
    Item(usize),
    /// An entry of a map, by the name of a variable or function.
    Named(&'a str),
    Key(&'a str),
    /// The step that the other side could take.
    Missing(&'a Step<'a>),
    /// A field, and an item of it.
    FieldItem(&'a str, usize),
}

impl Display for Step<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Step::Stay => Ok(()),
            Step::Field(name) => write!(out, ".{name}"),
            Step::Item(index) => write!(out, "[{index}]"),
            Step::Named(name) => write!(out, "[{name}]"),
            Step::Key(key) => write!(out, "[{key:?}]"),
            Step::Missing(step) => out.write_str(&step.to_string().replacen('[', "[<missing:", 1).replace(']', ">]")),
            Step::FieldItem(name, index) => write!(out, ".{name}[{index}]"),
        }
    }
}

pub struct Matcher<'a> {
    pub(super) options: Options,
    task: Task<'a>,
    /// For each side, the number of the pair that a symbol is in.
    pub(super) pairs: [FxHashMap<Symbol, usize>; 2],
    count: usize,
    /// The ranges of the left side's loop variables and axes, where they are needed.
    pub(super) ranges: FxHashMap<Var, Range>,
    /// Inside a parameter's type or a `match_cast`, where the first use of a size defines it.
    pub(super) in_pattern: bool,
    /// The steps out from a mismatch, innermost first.
    steps: Vec<[String; 2]>,
    origins: [Origin; 2],
    /// The first difference that was passed over.
    pub(super) doubt: Option<Doubt>,
    /// The mismatch is at code that is not known, so the sides cannot be lined up past it.
    pub(super) is_lost: bool,
    pub(super) hash: u64,
    pub(super) trail: Trail,
}

/// Unlike the standard hashers, it does not change between releases of Rust.
struct Stable<'a>(&'a mut u64);

impl Hasher for Stable<'_> {
    fn write(&mut self, bytes: &[u8]) {
        *self.0 = xxh3_64_with_seed(bytes, *self.0);
    }

    fn finish(&self) -> u64 {
        *self.0
    }
}

impl<'a> Matcher<'a> {
    pub(super) fn new(options: Options, task: Task<'a>) -> Matcher<'a> {
        Matcher {
            options,
            task,
            pairs: Default::default(),
            count: 0,
            ranges: FxHashMap::default(),
            in_pattern: false,
            steps: Vec::new(),
            origins: Default::default(),
            doubt: None,
            is_lost: false,
            hash: 0,
            trail: Trail::default(),
        }
    }

    pub(super) fn verdict<T: Same + ?Sized>(&mut self, left: &T, right: &T) -> Result<(), Mismatch> {
        if left.same(right, self) {
            return Ok(());
        }
        let [left, right] = [0, 1].map(|side| Side {
            path: [ROOT].into_iter().chain(self.steps.iter().rev().map(|step| step[side].as_str())).collect(),
            origin: self.origins[side],
        });
        Err(Mismatch { left, right })
    }

    /// Whether both sides are one program, all of which must be visited.
    pub(super) fn is_reflexive(&self) -> bool {
        matches!(self.task, Task::Hash | Task::Follow(_))
    }

    pub(super) fn is_deciding(&self) -> bool {
        matches!(self.task, Task::Decide { .. })
    }

    pub(super) fn leaf<T: PartialEq + Hash>(&mut self, left: T, right: T) -> bool {
        if self.task == Task::Hash {
            left.hash(&mut Stable(&mut self.hash));
        }
        left == right
    }

    /// Whether two nodes are the same variant of their enum.
    pub(super) fn same_kind<T>(&mut self, left: &T, right: &T) -> bool {
        self.leaf(std::mem::discriminant(left), std::mem::discriminant(right))
    }

    /// Compares what each side reaches by its step.
    pub(super) fn apart(&mut self, steps: [Step; 2], compare: impl FnOnce(&mut Self) -> bool) -> bool {
        if matches!(self.task, Task::Follow(_)) && !self.take(steps[0]) {
            return true;
        }
        let verdict = compare(self);
        match self.task {
            // The path has been followed as far as it goes, so the walk may end.
            Task::Follow(_) => return verdict && matches!(steps[0], Step::Stay),
            Task::Explain | Task::Decide { .. } if !verdict => self.steps.push(steps.map(|step| step.to_string())),
            _ => {}
        }
        verdict
    }

    /// Moves along the path, if this is its next step.
    fn take(&mut self, step: Step) -> bool {
        let Task::Follow(path) = self.task else { return false };
        let text = step.to_string();
        let rest = path[self.trail.followed..].strip_prefix(&text);
        let is_next = rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']));
        self.trail.followed += if is_next { text.len() } else { 0 };
        is_next
    }

    pub(super) fn step(&mut self, step: Step, compare: impl FnOnce(&mut Self) -> bool) -> bool {
        self.apart([step; 2], compare)
    }

    /// Says that the present path leads to this node.
    pub(super) fn reach<T: ?Sized + 'static>(&mut self, node: &T) {
        if matches!(self.task, Task::Follow(_)) {
            self.trail.nodes.push((Address::of(node), self.trail.followed));
        }
    }

    /// Compares parts that take no step of their own.
    pub(super) fn inside<T: Same + ?Sized>(&mut self, left: &T, right: &T) -> bool {
        self.reach(left);
        left.same(right, self)
    }

    pub(super) fn field<T: Same + ?Sized>(&mut self, name: &str, left: &T, right: &T) -> bool {
        self.step(Step::Field(name), |matcher| matcher.inside(left, right))
    }

    pub(super) fn items<T: 'static>(
        &mut self,
        left: &[T],
        right: &[T],
        mut compare: impl FnMut(&mut Self, &T, &T) -> bool,
    ) -> bool {
        let mut pairs = left.iter().zip(right).enumerate();
        pairs.all(|(index, (left, right))| {
            self.step(Step::Item(index), |matcher| {
                matcher.reach(left);
                compare(matcher, left, right)
            })
        }) && (self.leaf(left.len(), right.len())
            || self.only_one(Step::Item(left.len().min(right.len())), left.len() > right.len()))
    }

    /// A mismatch at a step that only one side can take.
    pub(super) fn only_one(&mut self, step: Step, is_left: bool) -> bool {
        let missing = Step::Missing(&step);
        self.apart(if is_left { [step, missing] } else { [missing, step] }, |_| false)
    }

    pub(super) fn at(&mut self, left: Origin, right: Origin, compare: impl FnOnce(&mut Self) -> bool) -> bool {
        let verdict = compare(self);
        for (known, origin) in self.origins.iter_mut().zip([left, right]).filter(|_| !verdict) {
            if !known.is_written() {
                *known = origin;
            }
        }
        verdict
    }

    /// Passes over the mismatch just found, if there is a doubt about it and the task allows.
    pub(super) fn forgive(&mut self, doubt: impl FnOnce(&mut Self) -> Option<Doubt>) -> bool {
        let doubt = if self.task == (Task::Decide { forgives: true }) { doubt(self) } else { None };
        if let Some(doubt) = doubt {
            self.doubt.get_or_insert(doubt);
            (self.steps, self.origins, self.is_lost) = Default::default();
        }
        doubt.is_some()
    }

    pub(super) fn forgive_unknown(&mut self, is_unknown: impl FnOnce() -> bool) -> bool {
        self.forgive(|_| is_unknown().then_some(Doubt::Unknown))
    }

    /// Notes of the mismatch just found that unknown code may account for it.
    pub(super) fn lose(&mut self, is_unknown: impl FnOnce() -> bool) -> bool {
        self.is_lost |= self.is_deciding() && is_unknown();
        false
    }

    /// The verdict on unknown code that has the same text on both sides.
    pub(super) fn trust_text(&mut self) -> bool {
        !(self.is_deciding() && self.options.has_two_hosts) || self.forgive_unknown(|| true)
    }

    pub(super) fn pair(&mut self, left: Symbol, right: Symbol) -> bool {
        self.count += 1;
        self.pairs[0].insert(left, self.count);
        self.pairs[1].insert(right, self.count);
        true
    }

    /// The verdict on two uses, if either is paired already.
    pub(super) fn paired(&mut self, left: &Symbol, right: &Symbol) -> Option<bool> {
        let (left, right) = (self.pairs[0].get(left).copied(), self.pairs[1].get(right).copied());
        left.or(right).map(|_| self.leaf(left, right))
    }

    /// Compares parts that may have been worked out here, and not written.
    pub(super) fn computed(&mut self, is_computed: bool, compare: impl FnOnce(&mut Self) -> bool) -> bool {
        let outer = self.options.is_computed;
        self.options.is_computed |= is_computed;
        let verdict = compare(self);
        self.options.is_computed = outer;
        verdict
    }

    /// Whether the mismatch just found is that one side lacks one of these keys.
    pub(super) fn lacks_key(&self, keys: &[&str]) -> bool {
        let mut innermost = self.steps.first().into_iter().flatten();
        innermost.any(|step| keys.iter().any(|key| *step == Step::Missing(&Step::Key(key)).to_string()))
    }

    pub(super) fn pattern(&mut self, compare: impl FnOnce(&mut Self) -> bool) -> bool {
        let outer = std::mem::replace(&mut self.in_pattern, true);
        let verdict = compare(self);
        self.in_pattern = outer;
        verdict
    }
}
