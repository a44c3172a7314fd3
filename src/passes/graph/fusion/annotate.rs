//! Records in each kernel how it may be fused, as the attribute `op_pattern`.
//!
//! ```text
//! def exp(x, out):                def exp(x, out):
//!     for i in range(4):     =>       T.func_attr({"op_pattern": 0})
//!         ...                         for i in range(4): ...
//! ```

use super::pattern::{self, Pattern};
use crate::ir::invocation::Invocation;
use crate::ir::{Attr, Definition, Module};
use crate::passes::graph::{Pass, calls};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "AnnotateTIROpPattern",
    doc: "Records in each kernel how it may be fused.",
    transform,
    results: Results::Kept,
    offer: |module, function| {
        let Definition::Prim(kernel) = function else { return None };
        (kernel.attrs.value.get(pattern::KEY).is_none() && calls::relax_functions(module).next().is_some())
            .then(|| "record how each kernel may be fused".into())
    },
};

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    Ok(module
        .with_functions(module.functions.iter().map(|old| annotated(old).unwrap_or_else(|| old.clone())).collect()))
}

fn annotated(function: &Definition) -> Option<Definition> {
    let Definition::Prim(kernel) = function else { return None };
    // As in TVM, a zero is worked out again, and any other value is the author's word.
    let written = kernel.attrs.value.get(pattern::KEY);
    if written.is_some_and(|written| written.as_int() != Some(0)) {
        return None;
    }
    let found = Pattern::inferred(kernel);
    (written.is_none() || found != Pattern::Elementwise).then(|| {
        let mut kernel = (**kernel).clone();
        kernel.attrs.value.set(pattern::KEY, Attr::Int(found as i64));
        Definition::Prim(kernel.into())
    })
}
