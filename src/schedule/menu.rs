//! The steps on offer at a loop, a block or a buffer's name, each tried before it is listed.

use std::sync::Arc;

use rayon::prelude::*;

use super::Checks;
use super::path::Role;
use super::queries::Address;
use super::scope::Scope;
use super::trace::{Names, listed, python};
use super::{Assume, Outcome, PRIMITIVES, Path, Primitive, Schedule};
use crate::ir::invocation::{Datum, Invocation};
use crate::ir::tir::{Loop, PrimFunc, Stmt};
use crate::ir::{Buffer, Definition, Module};
use crate::kernel::Model;
use crate::validate::Refusal;

/// What the user points at.
pub struct Cursor {
    /// A loop or a block.
    pub(super) path: Path,
    /// One that the block uses.
    pub(super) buffer: Option<Buffer>,
    pub(super) scope: Option<Scope>,
}

impl Cursor {
    pub(super) fn as_loop(&self) -> Option<&Loop> {
        self.path.stmt.as_loop()
    }

    /// The block, if the cursor is on its header and it is not the outermost.
    pub(super) fn stage(&self) -> Option<(&Path, &Scope)> {
        self.scope
            .as_ref()
            .filter(|_| self.as_loop().is_none() && self.buffer.is_none())
            .map(|scope| (&self.path, scope))
    }

    /// The block's buffers in a role, with the indices of their regions: the one pointed at, or else all.
    pub(super) fn buffers(&self, role: Role) -> impl Iterator<Item = (usize, &Buffer)> {
        let all = self.path.regions(role).iter().map(|region| &region.buffer).enumerate();
        all.filter(move |(index, buffer)| {
            let is_first = self.path.regions(role)[..*index].iter().all(|earlier| earlier.buffer != **buffer);
            is_first && self.buffer.as_ref().is_none_or(|pointed| pointed == *buffer)
        })
    }

    /// The buffer pointed at, with its role in the block and the index of its region.
    pub(super) fn pointed(&self) -> Option<(Role, usize, &Buffer)> {
        let mut roles = [Role::Write, Role::Read].into_iter().filter(|_| self.buffer.is_some());
        roles.find_map(|role| self.buffers(role).next().map(|(index, buffer)| (role, index, buffer)))
    }
}

/// An argument of an offered step. `T` stands for a loop or block.
#[derive(Clone)]
pub enum Argument<T = Path> {
    Place(T),
    Value(Datum),
    Keyword(&'static str, Datum),
    /// Python with a `<placeholder>` for the user to fill in.
    Asked(String),
}

pub(super) fn place(path: &Path) -> Argument {
    Argument::Place(path.clone())
}

pub(super) fn value(value: impl Into<Datum>) -> Argument {
    Argument::Value(value.into())
}

pub(super) fn asked(python: impl Into<String>) -> Argument {
    Argument::Asked(python.into())
}

/// How the menu finds out whether a step is legal.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Trial {
    Own,
    /// The same, and the user hears why not.
    Explained,
    /// It differs from the offer before it only in a way that cannot matter.
    Shared,
}

/// A step with its arguments chosen.
pub struct Offer {
    /// What it does here.
    summary: String,
    arguments: Vec<Argument>,
    trial: Trial,
}

impl Offer {
    pub(super) fn new(summary: String, arguments: impl Into<Vec<Argument>>) -> Offer {
        Offer { summary, arguments: arguments.into(), trial: Trial::Own }
    }

    pub(super) fn explained(self) -> Offer {
        Offer { trial: Trial::Explained, ..self }
    }

    /// Marks all but the first as legal exactly if the first is.
    pub(super) fn alike(offers: impl IntoIterator<Item = Offer>) -> Vec<Offer> {
        let mut offers: Vec<Offer> = offers.into_iter().collect();
        offers.iter_mut().skip(1).for_each(|offer| offer.trial = Trial::Shared);
        offers
    }
}

/// A primitive with its arguments.
#[derive(Clone)]
pub struct Step<T = Path> {
    pub name: &'static str,
    pub arguments: Vec<Argument<T>>,
}

impl<T> Step<T> {
    /// The same step with its loops and blocks given another way.
    pub fn try_map<U>(&self, mut change: impl FnMut(&T) -> Option<U>) -> Option<Step<U>> {
        let argument = |argument: &Argument<T>| {
            Some(match argument {
                Argument::Place(place) => Argument::Place(change(place)?),
                Argument::Value(value) => Argument::Value(value.clone()),
                Argument::Keyword(name, value) => Argument::Keyword(name, value.clone()),
                Argument::Asked(python) => Argument::Asked(python.clone()),
            })
        };
        Some(Step { name: self.name, arguments: self.arguments.iter().map(argument).collect::<Option<_>>()? })
    }
}

impl Step {
    fn invocation(&self, mut handle: impl FnMut(&Path) -> Datum) -> Invocation {
        let mut call = Invocation { name: self.name.into(), positional: Vec::new(), keywords: Vec::new() };
        for argument in &self.arguments {
            match argument {
                Argument::Place(path) => call.positional.push(handle(path)),
                Argument::Value(value) => call.positional.push(value.clone()),
                Argument::Keyword(name, value) => call.keywords.push(((*name).into(), value.clone())),
                Argument::Asked(_) => call.positional.push(Datum::NONE),
            }
        }
        call
    }

    /// Takes the step on a schedule whose [`kernel`](Schedule::kernel) the paths were found in.
    pub fn take(&self, schedule: &mut Schedule) -> Outcome<()> {
        let call = self.invocation(|path| schedule.pick(path));
        schedule.call(&call).map(drop)
    }

    pub fn is_asked(&self) -> bool {
        self.arguments.iter().any(|argument| matches!(argument, Argument::Asked(_)))
    }

    /// The step as one line of a script, if queries can find its loops and blocks in the named function.
    pub fn script(&self, function: Option<&str>) -> Option<String> {
        Some(format!("sch.{}", self.written(|path| Some(Address::of(path)?.python(function)))?))
    }

    /// The call, with its loops and blocks as `place` writes them.
    fn written(&self, place: impl Fn(&Path) -> Option<String>) -> Option<String> {
        let argument = |argument: &Argument| match argument {
            Argument::Place(path) => place(path),
            Argument::Value(value) => Some(python(value, &Names::default())),
            Argument::Keyword(name, value) => Some(format!("{name}={}", python(value, &Names::default()))),
            Argument::Asked(python) => Some(python.clone()),
        };
        let arguments: Vec<String> = self.arguments.iter().map(argument).collect::<Option<_>>()?;
        Some(format!("{}({})", self.name, listed(arguments.into_iter())))
    }
}

pub struct Entry {
    /// The call with its loops and blocks by name, such as `reorder(j, i)`. Unlike the title, it is not reworded.
    pub id: String,
    /// The primitive's name, and what it will do here.
    pub title: String,
    pub step: Step,
    pub assumed: Assume,
    /// Why it cannot be done here.
    pub refusal: Option<Refusal>,
}

impl Entry {
    fn of((primitive, offer): &(&Primitive, Offer)) -> Entry {
        let step = Step { name: primitive.name, arguments: offer.arguments.clone() };
        Entry {
            id: step.written(|path| Some(path.name().to_string())).unwrap_or_default(),
            title: format!("{}: {}", primitive.name, offer.summary),
            step,
            assumed: Assume::Nothing,
            refusal: None,
        }
    }

    fn anyway(self, assumption: &str) -> Entry {
        let title = format!("{} anyway, assuming that {}", self.title, assumption.replace('`', ""));
        Entry { id: self.id + " anyway", title, assumed: Assume::Independence, ..self }
    }

    fn trusting(self) -> Entry {
        Entry { title: self.title + ", trusting what the blocks declare", ..self }
    }
}

/// A function, ready to be asked what can be done in it.
pub struct Menu {
    schedule: Schedule,
    kernel: Arc<Model>,
}

impl Menu {
    pub fn new(function: &Arc<PrimFunc>) -> Menu {
        let mut schedule =
            Schedule::new(Module { functions: vec![Definition::Prim(function.clone())], ..Module::default() });
        Menu { kernel: schedule.kernel(0).unwrap_or_else(|| Model::new(function.clone()).into()), schedule }
    }

    /// The schedule, with no step taken, that the entries' paths belong to.
    pub fn schedule(&self) -> Schedule {
        self.schedule.clone()
    }

    /// The statements that pass the test, outer ones first.
    pub fn places(&self, test: impl Fn(&Stmt) -> bool) -> Vec<Path> {
        Path::all(&self.kernel, 0, test)
    }

    /// The entries for a loop, a block, or one of a block's buffers, of the primitives whose names pass the test.
    /// The most local come first.
    pub fn at(&self, path: Path, buffer: Option<Buffer>, is_wanted: impl Fn(&str) -> bool) -> Vec<Entry> {
        let cursor = Cursor { scope: Scope::around(&path).ok(), path, buffer };
        let offers = |primitive: &'static Primitive| {
            (primitive.offers)(&cursor).into_iter().map(move |offer| (primitive, offer))
        };
        let offers: Vec<(&Primitive, Offer)> =
            PRIMITIVES.iter().filter(|known| is_wanted(known.name)).flat_map(offers).collect();
        let groups: Vec<_> = offers.chunk_by(|_, (_, next)| next.trial == Trial::Shared).collect();
        let tried: Vec<Vec<Entry>> = groups.into_par_iter().with_max_len(1).map(|group| self.tried(group)).collect();
        let mut entries: Vec<Entry> = Vec::new();
        for entry in tried.into_iter().flatten() {
            if entries.iter().all(|known| known.title != entry.title && known.id != entry.id) {
                entries.push(entry);
            }
        }
        entries
    }

    /// The entries for offers that are legal alike.
    fn tried(&self, group: &[(&Primitive, Offer)]) -> Vec<Entry> {
        let first = Entry::of(&group[0]);
        let all = group.iter().map(Entry::of);
        if first.step.is_asked() {
            return all.collect();
        }
        let refusal = match self.trial(&first.step, Assume::Nothing) {
            Ok(schedule) if schedule.notes().is_empty() => return all.collect(),
            Ok(_) => return all.map(Entry::trusting).collect(),
            Err(refusal) => refusal,
        };
        let mut entries = Vec::new();
        if let Some(assumption) = &refusal.assumption
            && self.trial(&first.step, Assume::Independence).is_ok()
        {
            entries.extend(all.map(|entry| entry.anyway(assumption)));
        }
        if group[0].1.trial == Trial::Explained {
            entries.push(Entry { refusal: Some(refusal), ..first });
        }
        entries
    }

    fn trial(&self, step: &Step, assumed: Assume) -> Outcome<Schedule> {
        let mut schedule = self.schedule().assuming(assumed).checking(Checks::ForListing);
        let call = step.invocation(|path| schedule.handle_on(path, &path.stmt));
        let result = schedule.perform(&call);
        schedule.settle(result, &self.schedule.kernels)?;
        Ok(schedule)
    }
}
