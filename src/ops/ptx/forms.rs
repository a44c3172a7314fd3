//! The forms in which TVM 0.27 accepts each PTX instruction, read from `forms.txt`.
//!
//! ```text
//! ldu space=-|global vec=v2|v4 type=b32|b64      a family, and its slots with their modifiers; `-` is none
//!   never vec=v4 type=b64                        a combination that is rejected
//!   d; 2 if vec=v2, 4; out uint32 int32          an operand: its name, how many arguments it takes, and their role
//! ```

use std::sync::{LazyLock, OnceLock};

use indexmap::IndexMap;

use crate::ir::DType;

/// What a slot holds while it has no modifier.
pub const EMPTY: &str = "-";

pub struct Form {
    pub slots: Vec<Slot>,
    pub never: Vec<Condition>,
    pub operands: Vec<Operand>,
}

pub struct Slot {
    pub name: &'static str,
    pub choices: Vec<&'static str>,
}

/// Some slots by their positions, each with the modifiers of which it must hold one.
pub struct Condition(pub Vec<(usize, Vec<&'static str>)>);

pub struct Operand {
    pub name: &'static str,
    pub count: Cases<usize>,
    pub role: Cases<Role>,
}

/// A value that depends on the modifiers.
pub struct Cases<T> {
    special: Vec<(T, Condition)>,
    otherwise: T,
}

pub enum Role {
    /// A register of one of these dtypes. A Python number takes the first.
    Input(Vec<DType>),
    /// The same, but written, and perhaps read too.
    Output(Vec<DType>),
    Predicate,
    /// An integer in the instruction's text, with the values that it may have if they are limited.
    Constant(Vec<i64>),
    Pointer,
    SharedAddress,
    TensorMemoryAddress,
    /// An address in any other state space, or in none.
    GenericAddress,
}

/// The text of a family's forms, which is parsed on first use.
#[derive(Default)]
struct Family {
    lines: Vec<&'static str>,
    forms: OnceLock<Vec<Form>>,
}

static FAMILIES: LazyLock<IndexMap<&str, Family>> = LazyLock::new(|| {
    let mut families: IndexMap<&str, Family> = IndexMap::new();
    let mut name = "";
    for line in include_str!("forms.txt").lines().filter(|line| !line.starts_with('#')) {
        if !is_indented(line) {
            name = line.split_once(' ').map_or(line, |(name, _)| name);
        }
        families.entry(name).or_default().lines.push(line);
    }
    families
});

pub fn families() -> impl Iterator<Item = &'static str> {
    FAMILIES.keys().copied()
}

/// The forms of a family, or none if there is no such family.
pub fn of(family: &str) -> &'static [Form] {
    let Some(family) = FAMILIES.get(family) else { return &[] };
    family.forms.get_or_init(|| family.lines.chunk_by(|_, next| is_indented(next)).filter_map(Form::parse).collect())
}

fn is_indented(line: &str) -> bool {
    line.starts_with(' ')
}

impl Form {
    fn parse(lines: &[&'static str]) -> Option<Form> {
        let (header, details) = lines.split_first()?;
        let slots = header.split(' ').skip(1).map(Slot::parse).collect::<Option<Vec<_>>>()?;
        let mut never = Vec::new();
        let mut operands = Vec::new();
        for line in details.iter().map(|line| line.trim()) {
            match line.strip_prefix("never ") {
                Some(condition) => never.push(Condition::parse(condition, &slots)?),
                None => operands.push(Operand::parse(line, &slots)?),
            }
        }
        Some(Form { slots, never, operands })
    }
}

impl Slot {
    fn parse(text: &'static str) -> Option<Slot> {
        let (name, choices) = text.split_once('=')?;
        Some(Slot { name, choices: choices.split('|').collect() })
    }
}

impl Condition {
    fn parse(text: &'static str, slots: &[Slot]) -> Option<Condition> {
        let part = |text| {
            let Slot { name, choices } = Slot::parse(text)?;
            Some((slots.iter().position(|slot| slot.name == name)?, choices))
        };
        text.split(' ').map(part).collect::<Option<_>>().map(Condition)
    }

    pub fn holds(&self, modifiers: &[&str]) -> bool {
        self.0.iter().all(|(slot, choices)| choices.contains(&modifiers[*slot]))
    }
}

impl Operand {
    fn parse(text: &'static str, slots: &[Slot]) -> Option<Operand> {
        let mut fields = text.split("; ");
        let name = fields.next()?;
        let count = Cases::parse(fields.next()?, slots, |count| count.parse().ok())?;
        let role = Cases::parse(fields.next()?, slots, Role::parse)?;
        Some(Operand { name, count, role })
    }
}

impl<T> Cases<T> {
    fn parse(text: &'static str, slots: &[Slot], value: fn(&str) -> Option<T>) -> Option<Cases<T>> {
        let mut cases: Vec<&str> = text.split(", ").collect();
        let otherwise = value(cases.pop()?)?;
        let case = |text: &'static str| {
            let (answer, condition) = text.split_once(" if ")?;
            Some((value(answer)?, Condition::parse(condition, slots)?))
        };
        Some(Cases { special: cases.into_iter().map(case).collect::<Option<_>>()?, otherwise })
    }

    pub fn under(&self, modifiers: &[&str]) -> &T {
        let special = self.special.iter().find(|(_, condition)| condition.holds(modifiers));
        special.map_or(&self.otherwise, |(value, _)| value)
    }
}

impl Role {
    fn parse(text: &str) -> Option<Role> {
        let mut words = text.split(' ');
        Some(match words.next()? {
            "in" => Role::Input(words.map(DType::parse).collect::<Option<_>>()?),
            "out" | "inout" => Role::Output(words.map(DType::parse).collect::<Option<_>>()?),
            "predicate" => Role::Predicate,
            "constant" => Role::Constant(words.map(|value| value.parse().ok()).collect::<Option<_>>()?),
            "pointer" => Role::Pointer,
            "shared" => Role::SharedAddress,
            "tmem" => Role::TensorMemoryAddress,
            "generic" => Role::GenericAddress,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read_and_explained() {
        for (name, family) in FAMILIES.iter() {
            let headers = family.lines.iter().filter(|line| !is_indented(line)).count();
            assert_eq!(of(name).len(), headers, "{name}");
            assert!(!crate::ops::ptx::explanation(name).is_empty(), "{name}");
        }
    }
}
