//! Expands the rules of `rules.txt` at random.
//!
//! A rule is a name, and then its alternatives: tame ones after `|`, wild ones after `!`. In an alternative, `$name`
//! stands for a variable or for another rule.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use fastrand::Rng;

#[derive(Default)]
struct Rule {
    tame: Vec<String>,
    wild: Vec<String>,
}

static RULES: LazyLock<BTreeMap<&str, Rule>> = LazyLock::new(|| {
    let mut rules: BTreeMap<&str, Rule> = BTreeMap::new();
    let mut name = "";
    let mut lines = include_str!("rules.txt").lines().peekable();
    while let Some(line) = lines.next() {
        if line.starts_with(char::is_alphabetic) {
            name = line;
        }
        let Some((mark @ ("  |" | "  !"), first)) = line.split_at_checked(3) else { continue };
        let mut alternative = first.trim().to_string();
        while let Some(next) = lines.next_if(|next| next.starts_with("    ")) {
            alternative += &format!("\n{}", &next[4..]);
        }
        let rule = rules.entry(name).or_default();
        if mark == "  |" { rule.tame.push(alternative) } else { rule.wild.push(alternative) }
    }
    rules
});

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

pub fn chance(random: &mut Rng, percent: u32) -> bool {
    random.u32(..100) < percent
}

pub struct Expander {
    pub random: Rng,
    /// The rules that often take a wild alternative. With a few for each kernel, its oddities meet each other, and
    /// the rest of it stays tame enough for steps to be accepted.
    wild: BTreeSet<&'static str>,
    /// Each use of a variable draws one of its values.
    variables: BTreeMap<&'static str, Vec<String>>,
    last_id: usize,
}

impl Expander {
    pub fn new(mut random: Rng) -> Expander {
        let share = pick(&mut random, &[0, 10, 15, 20, 30]);
        let wild = RULES.keys().copied().filter(|_| chance(&mut random, share)).collect();
        Expander { random, wild, variables: BTreeMap::new(), last_id: 0 }
    }

    pub fn set(&mut self, name: &'static str, value: &str) {
        self.set_any(name, vec![value.into()]);
    }

    pub fn set_any(&mut self, name: &'static str, values: Vec<String>) {
        self.variables.insert(name, values);
    }

    pub fn expand(&mut self, template: &str) -> String {
        let mut pieces = template.split('$');
        let mut text = pieces.next().unwrap().to_string();
        for piece in pieces {
            let end = piece.find(|letter: char| !letter.is_ascii_lowercase() && letter != '-');
            let (name, rest) = piece.split_at(end.unwrap_or(piece.len()));
            let line = text.rsplit('\n').next().unwrap();
            let line_break = format!("\n{}", &line[..line.len() - line.trim_start().len()]);
            let alternative = self.alternative(name);
            text += &self.expand(&alternative).replace('\n', &line_break);
            text += rest;
        }
        text
    }

    fn alternative(&mut self, name: &str) -> String {
        if name == "id" {
            self.last_id += 1;
            return self.last_id.to_string();
        }
        if let Some(values) = self.variables.get(name) {
            return pick(&mut self.random, values);
        }
        let rule = RULES.get(name).unwrap_or_else(|| panic!("no rule or variable `{name}`"));
        let percent = if self.wild.contains(name) { 45 } else { 1 };
        let is_wild = !rule.wild.is_empty() && chance(&mut self.random, percent);
        pick(&mut self.random, if is_wild { &rule.wild } else { &rule.tame })
    }
}
