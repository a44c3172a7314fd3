//! Whole-module transformations, under TVM's names. To add one, write its file and list it in [`ALL`].

mod dead_code;
mod fold_constant;
mod lambda_lift;
mod prune;

use crate::analysis::Refusal;
use crate::ir::relax::Function;
use crate::ir::{Definition, Module};
use crate::lower::script::Invocation;
use crate::ops::relation::{self, Fit, fit};
use crate::text::nearest;

pub struct Pass {
    /// The TVM namespace that it is in.
    pub namespace: &'static str,
    pub name: &'static str,
    pub doc: &'static str,
    transform: fn(&Module, &Invocation) -> Result<Module, Refusal>,
    /// What it would do to this function of the module, if anything. Much cheaper than running it.
    pub offer: fn(&Module, &Definition) -> Option<String>,
}

pub const ALL: &[Pass] = &[fold_constant::PASS, lambda_lift::PASS, dead_code::PASS];

impl Pass {
    /// Functions that it leaves alone are returned as the same nodes.
    pub fn run(&self, module: &Module, call: &Invocation) -> Result<Module, Refusal> {
        Ok((self.transform)(module, call)?.map_relax(corrected_return))
    }
}

/// Like TVM's passes, ours replace a return annotation that does not describe the value.
fn corrected_return(function: &Function) -> Option<Function> {
    let (annotated, actual) = (function.annotated_ret.as_ref()?, function.body.result.value.ty());
    if function.body.blocks.is_empty() || fit(annotated, &actual).max(fit(&actual, annotated)) >= Fit::Unknown {
        return None;
    }
    let ret = relation::return_type(&Function { annotated_ret: None, ..function.clone() });
    Some(Function { annotated_ret: Some(ret.clone()), ret, ..function.clone() })
}

/// The pass that a call such as `relax.transform.LambdaLift()` names.
pub fn lookup(path: &str) -> Result<&'static Pass, Refusal> {
    let mut parts = path.rsplit('.').filter(|part| !matches!(*part, "tvm" | "transform"));
    let (name, namespace) = (parts.next().unwrap_or(""), parts.next());
    ALL.iter()
        .find(|pass| pass.name == name && namespace.is_none_or(|namespace| namespace == pass.namespace))
        .ok_or_else(|| {
            let hint = nearest(name, ALL.iter().map(|pass| pass.name))
                .map_or("see `tvmscript list passes`".into(), |guess| format!("did you mean `{guess}`?"));
            Refusal::misuse(format!("the pass `{path}` is unknown or not implemented; {hint}"))
        })
}

/// `a`, `a and b`, or `a, b and 3 more`.
fn listed(names: &[impl AsRef<str>]) -> String {
    match names {
        [] => String::new(),
        [only] => only.as_ref().into(),
        [first, second] => format!("{} and {}", first.as_ref(), second.as_ref()),
        [first, second, rest @ ..] => format!("{}, {} and {} more", first.as_ref(), second.as_ref(), rest.len()),
    }
}
