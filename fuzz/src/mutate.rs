//! Mutations that keep a text well formed. Nearly all changes of bytes would stop at its parser.

use fastrand::Rng;
use serde_json::{Value, json};

const NUMBERS: [i64; 13] =
    [0, 1, 2, 3, -1, -2, 255, 1 << 16, i32::MAX as i64, 1 << 32, 1 << 62, i64::MAX, i64::MIN + 1];

/// Makes `change` the target's mutation, with libFuzzer's own for every fourth input.
#[macro_export]
macro_rules! mutator {
    ($change:ident) => {
        libfuzzer_sys::fuzz_mutator!(|data: &mut [u8], size: usize, limit: usize, seed: u32| {
            $crate::mutate::in_place(data, size, limit, seed, $crate::mutate::$change)
        });
    };
}

type Change = fn(&str, &mut Rng) -> Option<String>;

/// Changes `data[..size]`, and gives the new size.
pub fn in_place(data: &mut [u8], size: usize, limit: usize, seed: u32, change: Change) -> usize {
    let mut random = Rng::with_seed(seed.into());
    let text = str::from_utf8(&data[..size]).ok().filter(|_| random.u8(..4) > 0);
    match text.and_then(|text| change(text, &mut random)).filter(|text| text.len() <= limit) {
        Some(text) => {
            data[..text.len()].copy_from_slice(text.as_bytes());
            text.len()
        }
        None => libfuzzer_sys::fuzzer_mutate(data, size, limit),
    }
}

/// Replaces a number, a name or the inside of some brackets, in one place or wherever the same text stands.
pub fn code(text: &str, random: &mut Rng) -> Option<String> {
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut words, mut groups, mut open, mut start) = (Vec::new(), Vec::new(), Vec::new(), 0);
    for (at, letter) in text.char_indices().filter(|(_, letter)| !is_word(*letter)) {
        words.extend((start < at).then_some(start..at));
        start = at + letter.len_utf8();
        match letter {
            '(' | '[' => open.push(start),
            ')' | ']' => groups.extend(open.pop().map(|start| start..at)),
            _ => {}
        }
    }
    let (numbers, names) = words.into_iter().partition(|word| text.as_bytes()[word.start].is_ascii_digit());
    let (kinds, kind): ([Vec<_>; 3], _) = ([numbers, names, groups], random.usize(..5).saturating_sub(2));
    let place = random.choice(&kinds[kind])?.clone();
    let new = match kind {
        0 => random.choice(NUMBERS)?.to_string(),
        _ if random.u8(..8) == 0 => String::new(),
        _ => text[random.choice(&kinds[kind])?.clone()].into(),
    };
    let is_everywhere = random.u8(..3) == 0 && kind < 2;
    let is_chosen = |other: &&std::ops::Range<usize>| {
        **other == place || is_everywhere && text[(*other).clone()] == text[place.clone()]
    };
    let mut changed = text.to_string();
    kinds[kind].iter().rev().filter(is_chosen).for_each(|other| changed.replace_range(other.clone(), &new));
    Some(changed)
}

/// Replaces a value, or changes the length of an array.
pub fn json(text: &str, random: &mut Rng) -> Option<String> {
    let mut tree: Value = serde_json::from_str(text).ok()?;
    let mut all = Vec::new();
    pointers(&tree, String::new(), &mut all);
    let place = random.choice(&all)?;
    // A value under the same key is likely to have the right type.
    let key = |pointer: &str| {
        pointer.trim_end_matches(|c: char| c == '/' || c.is_ascii_digit()).rsplit('/').next().map(String::from)
    };
    let alike: Vec<&String> = all.iter().filter(|other| key(other) == key(place)).collect();
    let other = tree.pointer(random.choice(alike)?)?.clone();
    match (tree.pointer_mut(place)?, random.u8(..4)) {
        (Value::Array(items), 0) if !items.is_empty() => drop(items.remove(random.usize(..items.len()))),
        (Value::Array(items), 1) => items.push(random.choice(&*items).cloned().unwrap_or(other)),
        (number @ Value::Number(_), 0 | 1) => *number = json!(random.choice(NUMBERS)),
        (value, _) => *value = other,
    }
    Some(tree.to_string())
}

fn pointers(value: &Value, here: String, all: &mut Vec<String>) {
    match value {
        Value::Array(items) => items.iter().zip(0..).for_each(|(item, at)| pointers(item, format!("{here}/{at}"), all)),
        Value::Object(entries) => entries.iter().for_each(|(key, item)| pointers(item, format!("{here}/{key}"), all)),
        _ => {}
    }
    all.push(here);
}
