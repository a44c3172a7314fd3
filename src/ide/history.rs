//! The schedule steps that have been taken on functions, to be exported as one trace.
//!
//! A client never says which edits it applied. So each step that it is given is kept with the programs before and
//! after it, and a function's history is the chain of steps that ends in what the function is now. Undoing a step
//! drops it from the chain; changing the program by hand starts a new one.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::ir::tir::PrimFunc;
use crate::ir::{Definition, Module, equal};
use crate::schedule::Assume;
use crate::schedule::{Schedule, Trace};
use crate::text::{TextEdit, TextSize};
use crate::workspace::Analysis;

/// The oldest step is forgotten beyond this many.
const CAPACITY: usize = 1024;

struct Record {
    before: Arc<PrimFunc>,
    after: Arc<PrimFunc>,
    trace: Trace,
}

#[derive(Default)]
pub struct History {
    /// Oldest first.
    records: VecDeque<Record>,
}

impl History {
    /// Notes the edits that a trace leads to, if they change one function.
    pub fn remember(&mut self, analysis: &Analysis, site: usize, edits: &[TextEdit], trace: Trace) {
        let Ok(document) = analysis.document.edited(edits) else { return };
        let edited = analysis.followed_by(document);
        let (old, new) = (analysis.definitions[site].module(), edited.definitions[site].module());
        let mut changed = old.functions.iter().zip(&new.functions).filter_map(|pair| match pair {
            (Definition::Prim(before), Definition::Prim(after))
                if !pair.0.is(pair.1) && !equal::same(&**before, &**after) =>
            {
                Some((before.clone(), after.clone()))
            }
            _ => None,
        });
        if let (Some((before, after)), None) = (changed.next(), changed.next()) {
            self.records.drain(..(self.records.len() + 1).saturating_sub(CAPACITY));
            self.records.push_back(Record { before, after, trace });
        }
    }

    /// The steps that led to the function at an offset.
    pub fn trace(&self, analysis: &Analysis, site: usize, offset: TextSize) -> Result<Trace, String> {
        let lowered = &analysis.definitions[site];
        let Some(Definition::Prim(function)) =
            lowered.member_at(offset).and_then(|index| lowered.members[index].unit.definition())
        else {
            return Err("the cursor is not in a kernel".into());
        };
        let (mut chain, mut reached) = (Vec::new(), function);
        for record in self.records.iter().rev() {
            if record.after.name == reached.name && equal::same(&*record.after, &**reached) {
                chain.push(record);
                reached = &record.before;
            }
        }
        if chain.is_empty() {
            return Err(format!("no schedule step has led to `{}` as it is now", function.name));
        }
        let name = lowered.module().name;
        let alone = |function: &Arc<PrimFunc>| {
            Schedule::new(Module {
                name: name.clone(),
                functions: vec![Definition::Prim(function.clone())],
                ..Module::default()
            })
            // The user has vouched for whatever these steps assumed.
            .assuming(Assume::Independence)
        };
        let mut schedule = alone(reached);
        for record in chain.into_iter().rev() {
            let replayed = schedule.replay_from(&mut alone(&record.before), 0, &record.trace);
            replayed.map_err(|refusal| format!("the steps cannot be written as one schedule: {}", refusal.message))?;
        }
        Ok(schedule.trace().clone())
    }
}

/// A trace as a Python file for TVM.
pub fn python_file(trace: &Trace, analysis: &Analysis) -> String {
    let mut code = trace.python();
    if !analysis.dialect.flagged {
        code = code.replace("sch.get_sblock(", "sch.get_block(");
    }
    let import = if analysis.dialect.flagged { "tirx" } else { "tir" };
    if code.contains("T.") { format!("from tvm.script import {import} as T\n\n\n{code}") } else { code }
}
