//! What the tables say of a name under `T.cuda`, `T.ptx` or `Tx`, for hover, completion and signature help.

use super::signature::{Parameter, Signature};
use crate::dialect::{Dialect, Tables};
use crate::ops::parameters::{self, ParameterKind};
use crate::ops::{cuda, ptx, tile};

/// The line on a member, or on the family of an instruction. Empty if there is none.
pub fn doc(name: &str) -> &'static str {
    match name.strip_prefix("ptx.").and_then(|path| path.split('.').next()) {
        Some(family) => ptx::explanation(&ptx::unescaped(family)),
        None if let Some(primitive) = tile::lookup(name) => primitive.doc,
        None => cuda::lookup(name).map_or("", |member| member.doc),
    }
}

/// The parameters of a member, or those of the first form of an instruction that has all its modifiers.
pub fn signature(callee: &str, name: &str, dialect: Dialect) -> Option<Signature> {
    if dialect.tables == Tables::Absent {
        return None;
    }
    let parameters = match name.strip_prefix("ptx.") {
        Some(path) => instruction_parameters(path)?,
        None if let Some(primitive) = tile::lookup(name) => {
            primitive.parameters().iter().map(member_parameter).collect()
        }
        None => cuda::lookup(name)?.parameters().iter().map(member_parameter).collect(),
    };
    Some(Signature { callee: callee.into(), parameters, doc: doc(name) })
}

fn instruction_parameters(path: &str) -> Option<Vec<Parameter>> {
    let instruction = ptx::candidates(path).into_iter().find(|form| form.check_modifiers().is_ok())?;
    let operands = instruction.parameters().into_iter().map(|label| Parameter { keyword: None, label });
    Some(operands.chain([Parameter { keyword: Some("pred".into()), label: "pred=None".into() }]).collect())
}

fn member_parameter(parameter: &parameters::Parameter) -> Parameter {
    let name = parameter.name;
    if parameter.kind == ParameterKind::Rest {
        return Parameter { keyword: None, label: format!("*{name}") };
    }
    let label = parameter.default.map_or(name.into(), |default| format!("{name}={default}"));
    Parameter { keyword: Some(name.into()), label }
}

/// The code and the note of a hover over `text`, which stands for `name`.
pub fn hover(text: &str, name: &str, dialect: Dialect) -> Option<(String, String)> {
    if dialect.tables == Tables::Absent || doc(name).is_empty() {
        return None;
    }
    let code = signature(text, name, dialect).map_or(text.into(), |signature| signature.label());
    let mut note = doc(name).to_string();
    let instruction = name.strip_prefix("ptx.").and_then(|path| ptx::candidates(path).into_iter().next());
    for (slot, modifier) in instruction.iter().flat_map(ptx::Instruction::chosen) {
        note += &format!(" Its `{slot}` is `{modifier}`.");
    }
    Some((code, note))
}
