//! Marks each pure function as vouched for, and turns the pure forms of calls into the plain ones.
//!
//! ```text
//! y = R.call_pure_packed("f", x, ty_args=...)   =>   R.func_attr({"relax.force_pure": True})
//!                                                    y = R.call_packed("f", x, ty_args=...)
//! ```

use super::blocks::expand;
use super::calls::relax_functions;
use super::{Pass, each_function};
use crate::graph::bindings;
use crate::graph::well_formed::FORCE_PURE;
use crate::ir::invocation::Invocation;
use crate::ir::relax::{Binding, Call, Callee, Expr, Function};
use crate::ir::{Attr, Attrs, Definition, Module};
use crate::validate::Refusal;
use crate::validate::gate::Results;

pub const PASS: Pass = Pass {
    namespace: "relax",
    name: "RemovePurityChecking",
    doc: "Marks pure functions with `relax.force_pure`, and turns pure packed calls into plain ones.",
    transform,
    results: Results::Kept,
    offer,
};

fn transform(module: &Module, call: &Invocation) -> Result<Module, Refusal> {
    call.bind([]).map_err(Refusal::misuse)?;
    each_function(module, |function| match first_in_dataflow(function) {
        Some(binding) => Err(Refusal::not_applicable(
            binding.origin,
            "this call would become impure in a dataflow block; run `ToNonDataflow` first",
        )),
        None => Ok(unchecked(function)),
    })
}

fn offer(module: &Module, function: &Definition) -> Option<String> {
    let Definition::Relax(function) = function else { return None };
    let changes = needs_mark(function) || bindings::any(&function.body, |binding| plain_form(binding).is_some());
    (changes && relax_functions(module).all(|any| first_in_dataflow(any).is_none()))
        .then(|| format!("stop checking that {} is pure", function.name))
}

fn needs_mark(function: &Function) -> bool {
    function.pure && !function.attrs.value.flag(FORCE_PURE)
}

fn first_in_dataflow(function: &Function) -> Option<&Binding> {
    bindings::find(&function.body, &mut |binding, in_dataflow| {
        plain_form(binding).filter(|_| in_dataflow).map(|_| binding)
    })
}

fn plain_form(binding: &Binding) -> Option<(&Call, &'static str)> {
    let call = binding.value.as_call()?;
    match call.op_name()? {
        "call_pure_packed" | "call_inplace_packed" => Some((call, "call_packed")),
        "invoke_pure_closure" => Some((call, "invoke_closure")),
        _ => None,
    }
}

fn unchecked(function: &Function) -> Option<Function> {
    let changed = expand(function, |binding| {
        let value = match (&binding.value, plain_form(binding)) {
            (Expr::Func(inner), _) => Expr::Func(marked(inner)?.into()),
            (_, plain) => plain
                .map(|(call, name)| Call { callee: Callee::Op(name.into()), attrs: Attrs::default(), ..call.clone() })?
                .into(),
        };
        Some(vec![Binding { value, ..binding.clone() }])
    });
    marked(changed.as_ref().unwrap_or(function)).or(changed)
}

fn marked(function: &Function) -> Option<Function> {
    let mut marked = needs_mark(function).then(|| function.clone())?;
    marked.attrs.value.set(FORCE_PURE, Attr::Bool(true));
    Some(marked)
}
