//! The methods of strings.

use crate::frontend::args::Args;
use crate::frontend::lowerer::Lowerer;
use crate::frontend::value::{Eval, Value};
use crate::ir::Why;

fn string(text: impl AsRef<str>) -> Value {
    Value::Str(text.as_ref().into())
}

/// Python counts the ASCII separators too.
fn is_space(letter: char) -> bool {
    letter.is_whitespace() || ('\x1c'..='\x1f').contains(&letter)
}

impl Lowerer<'_> {
    pub(super) fn string_method(&mut self, text: &str, name: &str, args: &Args) -> Eval<Value> {
        self.spend(text.len())?;
        if name == "format" {
            return self.format_with_braces(text, args);
        }
        if !args.keywords().is_empty() {
            return Err(Why::Unmodelled);
        }
        let values: Vec<Value> = args.list.iter().map(|arg| self.plain(&arg.value)).collect();
        let parts: Vec<&str> = match (name, &values[..]) {
            ("join", [items]) => {
                let items = self.iterate(items, args.call)?;
                let items: Vec<_> =
                    items.iter().map(|item| self.plain(item).as_str()).collect::<Option<_>>().ok_or(Why::Host)?;
                self.spend(items.iter().map(|item| item.len() + text.len()).sum())?;
                return Ok(string(items.join(text)));
            }
            ("replace", [Value::Str(old), Value::Str(new)]) => {
                self.spend(text.matches(old.as_str()).count().saturating_mul(new.len()))?;
                return Ok(string(text.replace(old.as_str(), new)));
            }
            ("split" | "rsplit", []) => text.split(is_space).filter(|part| !part.is_empty()).collect(),
            ("split", [Value::Str(mark)]) if !mark.is_empty() => text.split(mark.as_str()).collect(),
            ("rsplit", [Value::Str(mark)]) if !mark.is_empty() => {
                text.rsplit(mark.as_str()).collect::<Vec<_>>().into_iter().rev().collect()
            }
            ("split", [Value::Str(mark), Value::Int(most @ 0..)]) if !mark.is_empty() => {
                text.splitn(*most as usize + 1, mark.as_str()).collect()
            }
            ("rsplit", [Value::Str(mark), Value::Int(most @ 0..)]) if !mark.is_empty() => {
                text.rsplitn(*most as usize + 1, mark.as_str()).collect::<Vec<_>>().into_iter().rev().collect()
            }
            _ => {
                return pure_method(text, name, &values)
                    .ok_or_else(|| super::operators::no_answer(&values.iter().collect::<Vec<_>>()));
            }
        };
        Ok(self.list(parts.into_iter().map(string).collect()))
    }
}

fn pure_method(text: &str, name: &str, values: &[Value]) -> Option<Value> {
    let position = |offset: usize| Value::Int(text[..offset].chars().count() as i64);
    let any_of = |choices: &Value, test: &dyn Fn(&str) -> bool| {
        let choices = choices.as_items().unwrap_or(std::slice::from_ref(choices));
        choices.iter().try_fold(false, |any, choice| Some(any || test(&choice.as_str()?))).map(Value::Bool)
    };
    let all_are = |test: fn(&u8) -> bool| {
        text.is_ascii().then(|| Value::Bool(!text.is_empty() && text.as_bytes().iter().all(test)))
    };
    let is_stripped = |letter: char| match values {
        [Value::Str(letters)] => letters.contains(letter),
        _ => is_space(letter),
    };
    Some(match (name, values) {
        ("startswith", [choices]) => any_of(choices, &|choice| text.starts_with(choice))?,
        ("endswith", [choices]) => any_of(choices, &|choice| text.ends_with(choice))?,
        ("lower", []) => string(text.to_lowercase()),
        ("upper", []) => string(text.to_uppercase()),
        ("capitalize", []) if text.is_ascii() && !text.is_empty() => {
            string(text[..1].to_uppercase() + &text[1..].to_lowercase())
        }
        ("strip", [] | [Value::Str(_)]) => string(text.trim_matches(is_stripped)),
        ("lstrip", [] | [Value::Str(_)]) => string(text.trim_start_matches(is_stripped)),
        ("rstrip", [] | [Value::Str(_)]) => string(text.trim_end_matches(is_stripped)),
        ("removeprefix", [Value::Str(part)]) => string(text.strip_prefix(part.as_str()).unwrap_or(text)),
        ("removesuffix", [Value::Str(part)]) => string(text.strip_suffix(part.as_str()).unwrap_or(text)),
        ("find", [Value::Str(part)]) => text.find(part.as_str()).map_or(Value::Int(-1), position),
        ("rfind", [Value::Str(part)]) => text.rfind(part.as_str()).map_or(Value::Int(-1), position),
        ("index", [Value::Str(part)]) => position(text.find(part.as_str())?),
        ("count", [Value::Str(part)]) => Value::Int(text.matches(part.as_str()).count() as i64),
        ("partition", [Value::Str(mark)]) if !mark.is_empty() => {
            let parts = text.split_once(mark.as_str()).map_or([text, "", ""], |(before, after)| [before, mark, after]);
            Value::tuple(parts.map(string))
        }
        ("rpartition", [Value::Str(mark)]) if !mark.is_empty() => {
            let parts = text.rsplit_once(mark.as_str()).map_or(["", "", text], |(before, after)| [before, mark, after]);
            Value::tuple(parts.map(string))
        }
        ("isdigit" | "isdecimal" | "isnumeric", []) => all_are(u8::is_ascii_digit)?,
        ("isalpha", []) => all_are(u8::is_ascii_alphabetic)?,
        ("isalnum", []) => all_are(u8::is_ascii_alphanumeric)?,
        _ => return None,
    })
}
