//! The objects of TVM that a test holds, and the changes to modules that need no pass.

use std::sync::Arc;

use smol_str::SmolStr;

use super::Program;
use crate::ir::invocation::Invocation;
use crate::ir::tir::{Clause, Stmt};
use crate::ir::{Attr, Attrs, Definition, GLOBAL_SYMBOL, Module};
use crate::passes::Pass;
use crate::schedule::Schedule;
use crate::text::TextRange;

#[derive(Clone)]
pub enum Object {
    Program(Program),
    Passes(Vec<(&'static Pass, Invocation)>),
    /// With the program that it started from, and whether a step has been taken since.
    Schedule(Box<Schedule>, Program, bool),
    /// What `sch.get` gave: a loop or a block as it was then.
    Statement(Stmt),
    /// The variable of such a loop, by its name.
    Variable(SmolStr),
    /// What `save_json` gave, with the program that it was given.
    Saved(String, Program),
    /// A `PassContext` that sets nothing which the passes here read.
    Context,
    /// A name that nothing binds.
    Undefined(SmolStr, TextRange),
}

pub fn alone(function: Definition) -> Module {
    Module { functions: vec![function], ..Module::default() }
}

/// The name by which a function is public.
pub fn symbol(function: &Definition) -> Option<SmolStr> {
    let attrs = match function {
        Definition::Prim(kernel) => &kernel.attrs,
        Definition::Relax(graph) => &graph.attrs,
        Definition::Opaque(..) => return None,
    };
    let stated = attrs.value.get(GLOBAL_SYMBOL).and_then(Attr::as_str).map(SmolStr::from);
    stated.or_else(|| function.is_public().then(|| function.name().clone()))
}

/// Changes a function's name and attributes. Its public name is among the attributes meanwhile, and so does not
/// follow the name.
pub fn relabelled(function: &Definition, change: impl FnOnce(&mut SmolStr, &mut Attrs)) -> Definition {
    let (mut changed, symbol) = (function.clone(), symbol(function));
    let apply = |name: &mut SmolStr, is_private: &mut bool, attrs: &mut Clause<Attrs>| {
        symbol.into_iter().for_each(|symbol| attrs.value.set(GLOBAL_SYMBOL, Attr::Str(symbol)));
        change(name, &mut attrs.value);
        *is_private = attrs.value.get(GLOBAL_SYMBOL).is_none();
        attrs.value.0.retain(|(key, value)| key != GLOBAL_SYMBOL || value.as_str() != Some(name));
    };
    match &mut changed {
        Definition::Prim(kernel) => {
            let kernel = Arc::make_mut(kernel);
            apply(&mut kernel.name, &mut kernel.private, &mut kernel.attrs);
        }
        Definition::Relax(graph) => {
            let graph = Arc::make_mut(graph);
            apply(&mut graph.name, &mut graph.private, &mut graph.attrs);
        }
        Definition::Opaque(..) => {}
    }
    changed
}

/// Changes the attributes of a module, or of the function that stands alone in it.
pub fn with_attrs(module: &Module, change: impl FnOnce(&mut Attrs)) -> Module {
    if let Some(function) = module.lone() {
        return alone(relabelled(function, |_, attrs| change(attrs)));
    }
    let mut changed = module.clone();
    change(&mut changed.attrs);
    changed
}

pub fn module_of<'f>(functions: impl IntoIterator<Item = (SmolStr, &'f Definition)>) -> Module {
    let named = |(name, function)| relabelled(function, |own, _| *own = name);
    Module { name: Some("Module".into()), functions: functions.into_iter().map(named).collect(), ..Module::default() }
}
