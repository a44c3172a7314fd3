//! The instructions under `T.ptx`.
//!
//! In the IR a call is named by its family and its modifiers in TVM's order, as in `ptx.ld.shared::cta.u32`. Its
//! arguments are the operands as TVM converts them, then the keywords `pred` and `preserve_dst` if they are given.

mod explanations;
mod forms;
mod operands;

pub use explanations::explanation;
use forms::{Condition, EMPTY, Form};
pub use forms::{Role, families};
pub use operands::{ADDRESS, Given, PREDICATE, SINK, arguments_of};
use smol_str::SmolStr;

use crate::ir::{DType, PrimExpr};

/// The members of `T.ptx` that are no instructions, but mark an operand.
pub const MARKERS: [&str; 3] = ["SINK", "addr", "pred"];

/// A modifier as PTX spells it, given the Python attribute that stands for it.
pub fn unescaped(attribute: &str) -> String {
    attribute.strip_suffix('_').unwrap_or(attribute).replace("__colon__", ":").replace("__", "::")
}

/// The Python attribute that stands for a modifier. One that starts with a digit has none.
pub fn escaped(word: &str) -> Option<String> {
    if word.contains('.') || word.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    let suffix = if ["and", "async", "global", "not", "or"].contains(&word) { "_" } else { "" };
    Some(word.replace("::", "__").replace(':', "__colon__") + suffix)
}

/// A form, with the modifiers that have been given so far.
#[derive(Clone)]
pub struct Instruction {
    family: &'static str,
    form: &'static Form,
    /// One for each slot.
    modifiers: Vec<&'static str>,
}

/// Why a call is not of some form.
pub enum Misfit {
    /// A modifier is missing, or does not go with another.
    Modifiers(String),
    /// The operands that the form has.
    Count(Vec<String>),
    Operand {
        index: usize,
        message: String,
    },
}

impl Misfit {
    /// How much of the call fits. The form that gets furthest is most likely the one that was meant.
    fn progress(&self) -> usize {
        match self {
            Misfit::Modifiers(_) => 0,
            Misfit::Count(_) => 1,
            Misfit::Operand { index, .. } => 2 + index,
        }
    }
}

/// The forms that a path such as `ld.global_.b32` may still become.
pub fn candidates(path: &str) -> Vec<Instruction> {
    let mut words = path.split('.').map(unescaped);
    let first = words.next().unwrap_or_default();
    let Some(family) = families().find(|family| *family == first) else { return Vec::new() };
    let bare = |form: &'static Form| Instruction { family, form, modifiers: vec![EMPTY; form.slots.len()] };
    let mut found: Vec<Instruction> = forms::of(family).iter().map(bare).collect();
    for word in words {
        found.retain_mut(|instruction| instruction.take(&word));
    }
    found
}

/// The modifiers that may follow a path, in order and as PTX spells them.
pub fn next_modifiers(path: &str) -> Vec<&'static str> {
    let mut words = Vec::new();
    for instruction in candidates(path) {
        let open = instruction.form.slots.iter().zip(&instruction.modifiers).filter(|(_, held)| **held == EMPTY);
        words.extend(open.flat_map(|(slot, _)| &slot.choices).filter(|word| **word != EMPTY));
    }
    words.sort_unstable();
    words.dedup();
    words
}

/// The form of a call, and its operands as TVM converts them. `None` if the path names no instruction.
pub fn resolve(path: &str, given: &[Given]) -> Option<Result<(Instruction, Vec<PrimExpr>), Misfit>> {
    let mut candidates = candidates(path);
    // Of two forms that get as far, the one with fewer demands is the likelier.
    candidates.sort_by_key(|instruction| instruction.missing().count());
    let mut nearest: Option<Misfit> = None;
    for instruction in candidates {
        match instruction.check_modifiers().and_then(|()| instruction.convert(given)) {
            Ok(operands) => return Some(Ok((instruction, operands))),
            Err(misfit) if nearest.as_ref().is_none_or(|best| misfit.progress() > best.progress()) => {
                nearest = Some(misfit);
            }
            Err(_) => {}
        }
    }
    nearest.map(Err)
}

/// The families that compute on the registers of one thread, or load into them.
const PRIVATE: &str = "abs add and bfe bfi bfind bmsk brev clmad clz cnot copysign cos cvt cvt_pack cvta div dp2a dp4a \
    ex2 fma fns ld ldu lg2 lop3 mad mad24 max min mov mul mul24 neg not or popc prefetch prmt rcp rem rsqrt sad selp \
    set setp shf shl shr sin slct sqrt sub szext tanh testp xor";

/// The registers that an instruction writes, if it changes nothing else and orders no threads.
pub fn private_results<'a>(name: &str, args: &'a [PrimExpr]) -> Option<Vec<&'a PrimExpr>> {
    let path = name.strip_prefix("ptx.")?;
    let is_private = path.split('.').next().is_some_and(|family| PRIVATE.split(' ').any(|own| own == family));
    if !is_private || path.split('.').any(|word| ["acquire", "relaxed", "volatile", "mmio"].contains(&word)) {
        return None;
    }
    let (_, operands) = of_call(path, args)?;
    Some(operands.into_iter().filter(|(_, role)| matches!(role, Role::Output(_))).map(|(value, _)| value).collect())
}

/// The form of a call in the IR, and each of its operands with its role. Its keywords follow those.
pub fn of_call<'a>(path: &str, args: &'a [PrimExpr]) -> Option<(Instruction, Vec<(&'a PrimExpr, &'static Role)>)> {
    let operands = args.iter().take_while(|arg| arg.as_object().is_none());
    let given = |value: &PrimExpr| Given { value: value.clone(), is_literal: value.dtype() == DType::HOST_INT };
    let (instruction, _) = resolve(path, &operands.clone().map(given).collect::<Vec<_>>())?.ok()?;
    let roles = instruction.operands().flat_map(|(_, role, count)| std::iter::repeat_n(role, count));
    let operands = operands.zip(roles).collect();
    Some((instruction, operands))
}

impl Instruction {
    /// Puts a modifier into the first empty slot that has it, and says whether there is one.
    fn take(&mut self, word: &str) -> bool {
        for (slot, held) in self.form.slots.iter().zip(&mut self.modifiers) {
            if let Some(choice) = slot.choices.iter().find(|choice| **choice == word && word != EMPTY)
                && *held == EMPTY
            {
                *held = choice;
                return true;
            }
        }
        false
    }

    /// The slots that need a modifier and have none.
    fn missing(&self) -> impl Iterator<Item = &forms::Slot> {
        let slots = self.form.slots.iter().zip(&self.modifiers);
        slots.filter(|(slot, held)| !slot.choices.contains(held)).map(|(slot, _)| slot)
    }

    pub fn check_modifiers(&self) -> Result<(), Misfit> {
        if let Some(slot) = self.missing().next() {
            let choices = slot.choices.join(", ");
            return Err(Misfit::Modifiers(format!("needs a modifier for its `{}`: {choices}", slot.name)));
        }
        match self.form.never.iter().find(|condition| condition.holds(&self.modifiers)) {
            Some(condition) => Err(Misfit::Modifiers(format!("cannot have {}", self.describe(condition)))),
            None => Ok(()),
        }
    }

    fn describe(&self, condition: &Condition) -> String {
        let part = |(slot, _): &(usize, _)| match self.modifiers[*slot] {
            EMPTY => format!("no `{}`", self.form.slots[*slot].name),
            word => format!("`.{word}`"),
        };
        condition.0.iter().map(part).collect::<Vec<_>>().join(" together with ")
    }

    pub fn family(&self) -> &'static str {
        self.family
    }

    /// What each slot holds, as TVM prints it.
    pub fn slot_texts(&self) -> impl Iterator<Item = &'static str> {
        self.modifiers.iter().map(|word| if *word == EMPTY { "" } else { word })
    }

    /// The slots that have a choice of modifiers, with those that they hold.
    pub fn chosen(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        let slots = self.form.slots.iter().zip(&self.modifiers);
        slots
            .filter(|(slot, held)| slot.choices.iter().any(|other| ![EMPTY, **held].contains(other)) && **held != EMPTY)
            .map(|(slot, held)| (slot.name, *held))
    }

    /// Its name in the IR.
    pub fn name(&self) -> SmolStr {
        let words = ["ptx", self.family].into_iter().chain(self.slot_texts().filter(|word| !word.is_empty()));
        words.collect::<Vec<_>>().join(".").into()
    }

    /// Each operand's name, its role, and how many arguments it takes.
    pub fn operands(&self) -> impl Iterator<Item = (&'static str, &'static Role, usize)> {
        let operands = self.form.operands.iter();
        operands
            .map(|operand| (operand.name, operand.role.under(&self.modifiers), *operand.count.under(&self.modifiers)))
    }

    /// A name for each argument, such as `d0` and `d1` for an operand of two registers.
    pub fn parameters(&self) -> Vec<String> {
        let names = |(name, _, count): (&'static str, _, usize)| {
            (0..count).map(move |lane| if count == 1 { name.into() } else { format!("{name}{lane}") })
        };
        self.operands().flat_map(names).collect()
    }
}
