//! The calls that a schedule has made, to be replayed or written out as Python.

use rustc_hash::FxHashMap;

use super::args::Args;
use super::handles::Handle;
use super::path::is_block;
use super::{Outcome, Path, Schedule};
use crate::ir::Attr;
use crate::ir::invocation::{Datum, Invocation};
use crate::print;
use crate::validate::Refusal;

#[derive(Clone, Debug, Default)]
pub struct Trace(pub(super) Vec<Instruction>);

#[derive(Clone, Debug)]
pub(super) struct Instruction {
    pub args: Args,
    pub result: Datum,
    /// What the names of its results start with.
    pub letter: char,
}

/// The name of each handle.
pub(super) type Names = FxHashMap<usize, String>;

impl Schedule {
    pub(super) fn record(&mut self, args: Args, result: &Datum) {
        let letter = match result.items().last().and_then(|last| self.handle(last)) {
            Some(Handle::Block(..)) => 'b',
            Some(Handle::Loop(..) | Handle::Root | Handle::Inline) => 'l',
            Some(Handle::Sample(_)) | None => 'v',
        };
        self.trace.0.push(Instruction { args, result: result.clone(), letter });
    }

    /// Makes the calls of a trace, with the decisions that it recorded.
    pub fn replay(&mut self, trace: &Trace) -> Outcome<()> {
        self.replay_with(trace, Schedule::call)
    }

    /// Replays the trace of a schedule that started from `origin`, whose function at this position differs from
    /// this one's at most in its names.
    pub fn replay_from(&mut self, origin: &mut Schedule, position: usize, trace: &Trace) -> Outcome<()> {
        let blocks = |schedule: &mut Schedule| {
            schedule.kernel(position).map_or(Vec::new(), |kernel| Path::all(&kernel, position, is_block))
        };
        let pairs: Vec<(Path, Path)> = blocks(origin).into_iter().zip(blocks(self)).collect();
        self.replay_with(trace, |schedule, call| {
            let name = call.keywords.iter().find(|(keyword, _)| call.name == "get_sblock" && keyword == "name");
            let name = name.and_then(|(_, name)| name.as_text());
            let own = pairs.iter().find(|(theirs, _)| name.is_some_and(|name| name == theirs.name()));
            match own.and_then(|(_, own)| schedule.refind(own).ok()) {
                Some(now) => Ok(schedule.pick(&now)),
                None => schedule.call(call),
            }
        })
    }

    fn replay_with(
        &mut self,
        trace: &Trace,
        mut make: impl FnMut(&mut Schedule, &Invocation) -> Outcome,
    ) -> Outcome<()> {
        let mut handles: FxHashMap<usize, Datum> = FxHashMap::default();
        for Instruction { args, result, .. } in &trace.0 {
            let mut call = Invocation { name: args.step.into(), positional: Vec::new(), keywords: Vec::new() };
            let mut is_found = true;
            for (name, value) in &args.values {
                let value = value.map_handles(&mut |handle| {
                    is_found &= handles.contains_key(&handle);
                    handles.get(&handle).cloned().unwrap_or(Datum::NONE)
                });
                match name.starts_with('*') {
                    true => call.positional = value.items().to_vec(),
                    false => call.keywords.push(((*name).into(), value)),
                }
            }
            if !is_found {
                return Err(Refusal::misuse(format!(
                    "`{}` is applied to a loop that holds no block, which no query finds",
                    args.step
                )));
            }
            for (old, new) in result.items().iter().zip(make(self, &call)?.items()) {
                if let Datum::Handle(old) = old {
                    handles.insert(*old, new.clone());
                }
            }
        }
        Ok(())
    }
}

impl Trace {
    /// Each instruction with the names of its results, which are numbered in order as TVM does.
    pub(super) fn named(&self) -> (Vec<(&Instruction, Vec<String>)>, Names) {
        let mut names = Names::default();
        let mut name = |letter: char, output: &Datum| match output {
            Datum::Handle(handle) => {
                let name = format!("{letter}{}", names.len());
                names.insert(*handle, name.clone());
                name
            }
            _ => "_".into(),
        };
        let mut named = Vec::new();
        for instruction in &self.0 {
            let results = if let Datum::Attr(_) = instruction.result { &[] } else { instruction.result.items() };
            named.push((instruction, results.iter().map(|output| name(instruction.letter, output)).collect()));
        }
        (named, names)
    }

    /// A function `apply_trace(sch)` that makes the calls.
    pub fn python(&self) -> String {
        let (instructions, names) = self.named();
        let line = |(Instruction { args, result, .. }, outputs): (&Instruction, Vec<String>)| {
            let argument = |(name, value): &(&str, Datum)| {
                let items = || listed(value.items().iter().map(|item| python(item, &names)));
                match *name {
                    _ if name.starts_with('*') => items(),
                    "buffer" => format!("buffer=({})", items()),
                    _ => format!("{name}={}", python(value, &names)),
                }
            };
            let call = format!("sch.{}({})", args.step, listed(args.values.iter().map(argument)));
            format!("    {}\n", assigned(&outputs, matches!(result, Datum::List(_)), call))
        };
        let body: String = instructions.into_iter().map(line).collect();
        format!("def apply_trace(sch):\n{}", if body.is_empty() { "    pass\n" } else { &body })
    }
}

pub(super) fn listed(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(", ")
}

pub(super) fn assigned(outputs: &[String], is_list: bool, call: String) -> String {
    match outputs {
        [] => call,
        [only] if is_list => format!("{only}, = {call}"),
        _ => format!("{} = {call}", outputs.join(", ")),
    }
}

/// A JSON string is a Python one too.
pub(super) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

pub(super) fn python(value: &Datum, names: &Names) -> String {
    match value {
        Datum::Handle(handle) => names.get(handle).cloned().unwrap_or("None".into()),
        Datum::List(items) => format!("[{}]", listed(items.iter().map(|item| python(item, names)))),
        Datum::Attr(attr) => literal(attr),
    }
}

pub(super) fn literal(attr: &Attr) -> String {
    match attr {
        Attr::Bool(value) => if *value { "True" } else { "False" }.into(),
        Attr::Int(value) => value.to_string(),
        Attr::Float(value) if value.is_finite() => format!("{value:?}"),
        Attr::Float(value) => format!("float(\"{value}\")"),
        Attr::Str(text) => quoted(text),
        Attr::Prim(value) => print::prim(value),
        Attr::List(items) => format!("[{}]", listed(items.iter().map(literal))),
        Attr::Map(entries) => {
            format!(
                "{{{}}}",
                listed(entries.0.iter().map(|(key, value)| format!("{}: {}", quoted(key), literal(value))))
            )
        }
        Attr::Lambda(lambda) => {
            let params = listed(lambda.params.iter().map(|param| param.name.to_string()));
            format!("lambda {params}: ({},)", listed(lambda.results.iter().map(print::prim)))
        }
        _ => "None".into(),
    }
}
