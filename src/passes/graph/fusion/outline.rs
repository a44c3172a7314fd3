//! Makes a function of the bindings of one group.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use smol_str::{SmolStr, format_smolstr};

use super::{Kernels, PRIMITIVE};
use crate::graph::uses;
use crate::ir::relax::{Binding, Call, Constant, Expr, Function, Seq};
use crate::ir::tir::Clause;
use crate::ir::walk::uses_var;
use crate::ir::{Attr, Attrs, Naming, Origin, PrimExpr, Type, Var};
use crate::ops::relation;
use crate::passes::graph::blocks::{block, operand};

/// What tells one input of a group from another.
#[derive(PartialEq, Eq, Hash)]
enum Source {
    Var(Var),
    Constant(*const Constant),
    /// Any other value, by its number.
    Other(usize),
}

/// A group on its way to being a function.
#[derive(Default)]
pub struct Outline {
    /// The parameters and arguments that stand for each input. A tuple has one for each field that is read.
    inputs: IndexMap<Source, Vec<(Var, Expr)>, FxBuildHasher>,
    /// The bindings that read those fields, which stay in the caller.
    fields: Vec<Binding>,
    body: Vec<Binding>,
    /// The function's own variable for each of the caller's.
    own: FxHashMap<Var, Var>,
    names: FxHashSet<SmolStr>,
}

impl Outline {
    /// A variable keeps the name that the author gave it, unless another has taken that.
    fn declare(&mut self, name: &str, ty: Type, naming: Naming) -> Var {
        let is_kept = naming == Naming::Written && self.names.insert(name.into());
        Var::new(name, ty, if is_kept { naming } else { Naming::Generated })
    }

    fn parameter(&mut self, source: Source, name: &str, arg: &Expr) -> Var {
        let written = arg.as_var().filter(|var| var.name == name);
        let param = self.declare(name, arg.ty(), written.map_or(Naming::Generated, |var| var.naming));
        self.inputs.entry(source).or_default().push((param.clone(), arg.clone()));
        param
    }

    fn input(&mut self, arg: &Expr) -> Expr {
        let (source, name) = match arg {
            Expr::Var(var) if let Some(own) = self.own.get(var) => return operand(own),
            Expr::Var(var) | Expr::Prim(PrimExpr::Var(var)) => (Source::Var(var.clone()), var.name.as_str()),
            Expr::Const(constant) => (Source::Constant(Arc::as_ptr(constant)), ""),
            _ if uses_var(arg, |_| true) => (Source::Other(self.inputs.len()), ""),
            _ => return arg.clone(),
        };
        let known = self.inputs.get(&source).and_then(|params| params.first()).map(|(param, _)| param.clone());
        let numbered = format_smolstr!("param_{}", self.inputs.len());
        operand(&known.unwrap_or_else(|| self.parameter(source, if name.is_empty() { &numbered } else { name }, arg)))
    }

    pub fn add(&mut self, binding: &Binding, kernels: &Kernels) {
        let value = match &binding.value {
            Expr::Field(tuple, index) if let Some(tuple) = tuple.as_var().filter(|var| !self.own.contains_key(var)) => {
                let name = format_smolstr!("{}_{index}", tuple.name);
                let param = self.parameter(Source::Var(tuple.clone()), &name, &operand(&binding.var));
                self.own.insert(binding.var.clone(), param);
                return self.fields.push(binding.clone());
            }
            Expr::Field(tuple, index) => Expr::Field(self.input(tuple).into(), *index),
            Expr::Call(call) if let Some((_, inputs)) = kernels.called(call) => {
                let args = vec![call.args[0].clone(), Expr::tuple(inputs.iter().map(|arg| self.input(arg)))];
                Call { args, ..Call::clone(call) }.into()
            }
            other => other.clone(),
        };
        let var = self.declare(&binding.var.name, binding.var.ty.clone(), binding.var.naming);
        self.own.insert(binding.var.clone(), var.clone());
        self.body.push(Binding { var, value, ..*binding });
    }

    /// The function and the arguments of its call. What those need is added to `caller`.
    pub fn finish(mut self, name: SmolStr, caller: &mut Vec<Binding>) -> (Function, Vec<Expr>) {
        let (params, mut args): (Vec<Var>, Vec<Expr>) = self.inputs.into_values().flatten().unzip();
        self.fields.sort_by_key(|field| args.iter().position(|arg| arg.as_var() == Some(&field.var)));
        caller.append(&mut self.fields);
        let result = self.body.last_mut().map_or(Expr::tuple([]), |last| {
            // Its line, with the comments on it, goes to the call.
            last.origin = Origin::none();
            operand(&last.var)
        });
        let mut function = Function {
            name,
            params,
            body: Seq { blocks: vec![block(self.body, true)], result: Clause::unwritten(result) },
            ret: Type::Any,
            annotated_ret: None,
            pure: true,
            private: true,
            attrs: Clause::unwritten(Attrs(vec![(PRIMITIVE.into(), Attr::Bool(true))])),
            origin: Origin::none(),
            decorator: Origin::none(),
        };
        let sizes = uses::free_vars(&function);
        if !sizes.is_empty() {
            let shape = Expr::Shape(sizes.iter().map(PrimExpr::from).collect());
            function.params.push(Var::new("tir_vars", shape.ty(), Naming::Generated));
            args.push(shape);
        }
        function.ret = relation::return_type(&function);
        // A caller that stands above it would not know the type otherwise.
        function.annotated_ret = Some(function.ret.clone());
        (function, args)
    }
}
