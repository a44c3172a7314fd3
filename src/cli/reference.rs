//! `tvmscript explain` and `tvmscript list`, from the tables that the code itself uses.

use super::{Failure, Outcome, output};
use crate::diagnostic::Rule;
use crate::text::nearest;
use crate::{ops, passes, schedule};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Topic {
    Passes,
    Primitives,
    Operators,
    Rules,
}

pub fn explain(code: &str) -> Outcome {
    let rule = Rule::from_code(code).ok_or_else(|| {
        let guess = nearest(code, Rule::ALL.iter().map(|rule| rule.code()));
        Failure::Unable(format!(
            "no rule has the code `{code}`; {}",
            guess.map_or("see `tvmscript list rules`".into(), |guess| format!("did you mean `{guess}`?"))
        ))
    })?;
    output(&format!("{} ({})\n\n{}\n", rule.code(), rule.severity().name(), rule.explanation()))
}

pub fn list(topic: Topic) -> Outcome {
    let mut rows: Vec<(&str, &str)> = match topic {
        Topic::Passes => passes::ALL.iter().map(|pass| (pass.name, pass.doc)).collect(),
        Topic::Primitives => schedule::PRIMITIVES
            .iter()
            .chain(schedule::queries())
            .map(|primitive| (primitive.name, primitive.doc))
            .collect(),
        Topic::Operators => ops::all().map(|op| (op.name, op.doc)).collect(),
        Topic::Rules => Rule::ALL
            .iter()
            .map(|rule| (rule.code(), rule.explanation().split_inclusive(". ").next().unwrap_or("").trim_end()))
            .collect(),
    };
    rows.sort_unstable();
    let width = rows.iter().map(|(name, _)| name.len()).max().unwrap_or(0);
    output(&rows.iter().map(|(name, doc)| format!("{name:width$}  {doc}\n")).collect::<String>())
}
