//! Puts the model's verdicts into refusals.

use crate::ir::tir::Stmt;
use crate::kernel::dependence::{Conflict, Iteration};
use crate::kernel::flow::Gap;
use crate::kernel::{Cause, Doubt, Verdict};
use crate::print;
use crate::schedule::{Outcome, Path};
use crate::validate::{Code, Refusal};

fn code(cause: Cause) -> Code {
    match cause {
        Cause::Data | Cause::Ties => Code::DependsOnData,
        Cause::UnseenCode => Code::UnknownCode,
        Cause::TooHard => Code::Unproved,
    }
}

/// A refusal that points at a statement near the path.
pub fn at(code: Code, path: &Path, stmt: &Stmt, message: impl Into<String>) -> Refusal {
    Refusal::new(code, path.child(stmt).origin(), message)
}

/// `consequence` says what the step would do to two accesses that depend on each other.
pub fn independent(path: &Path, verdict: Verdict<Conflict>, consequence: &str) -> Outcome<()> {
    match verdict {
        Verdict::Proved => Ok(()),
        Verdict::Refuted(conflict) => {
            Err(at(Code::ChangesResults, path, &conflict.stmt, format!("{}, and {consequence}", told(&conflict))))
        }
        Verdict::Unknown(doubt) => Err(doubted(path, &doubt)),
    }
}

fn told(conflict: &Conflict) -> String {
    let name = &conflict.buffer.name;
    let element = match &conflict.element {
        Some(indices) => format!("`{name}[{}]`", indices.iter().map(print::prim).collect::<Vec<_>>().join(", ")),
        None => format!("an element in the memory of `{name}`"),
    };
    let [first, second] = conflict.iterations.each_ref().map(|Iteration { values, is_write, .. }| {
        let verb = if *is_write { "written" } else { "read" };
        let values: Vec<String> = values.iter().map(|(var, value)| format!("{} = {value}", var.name)).collect();
        if values.is_empty() { verb.into() } else { format!("{verb} at {}", values.join(", ")) }
    });
    format!("{element} is {first} and then {second}")
}

fn doubted(path: &Path, doubt: &Doubt) -> Refusal {
    let Some(buffer) = &doubt.buffer else {
        let message = "the effects of this statement cannot be seen, and no block declares them";
        let assumption = Some("the order of those effects does not matter".into());
        return Refusal { assumption, ..at(Code::UnknownCode, path, &doubt.stmt, message) };
    };
    let reason = match doubt.cause {
        Cause::Ties => {
            let message =
                "this reduction keeps the first of equal values, so another order may report another position";
            let assumption = Some("it does not matter which of several equal values is reported".into());
            return Refusal { assumption, ..at(Code::DependsOnData, path, &doubt.stmt, message) };
        }
        Cause::Data => "depends on the data",
        Cause::UnseenCode => "depends on code whose effects cannot be seen",
        Cause::TooHard => "cannot be worked out",
    };
    let name = &buffer.name;
    let message = format!("whether two iterations touch one element of `{name}` {reason}");
    let assumption = Some(format!("no iteration writes an element of `{name}` that another one uses"));
    Refusal { assumption, ..at(code(doubt.cause), path, &doubt.stmt, message) }
}

/// `problem` follows the name of the block.
pub fn covered(block: &Path, verdict: Verdict<Gap>, problem: impl FnOnce() -> String) -> Outcome<()> {
    match verdict {
        Verdict::Proved => Ok(()),
        Verdict::Refuted(Gap(element)) => {
            let indices: Vec<String> = element.iter().map(print::prim).collect();
            Err(block.refuse_as(Code::ChangesResults, format!("{}, as at [{}]", problem(), indices.join(", "))))
        }
        Verdict::Unknown(doubt) => Err(block.refuse_as(code(doubt.cause), problem())),
    }
}
