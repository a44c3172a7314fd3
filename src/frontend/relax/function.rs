//! The signature and the outermost structure of a Relax function.

use std::sync::Arc;

use smol_str::SmolStr;

use super::{Open, Signature};
use crate::diagnostic::{Diagnostic, Rule};
use crate::frontend::lowerer::Lowerer;
use crate::frontend::scope::ScopeKind;
use crate::frontend::statement::{Current, as_def};
use crate::frontend::tir::Frame;
use crate::frontend::value::{Builtin, Decorator, DefinitionKind, Value};
use crate::graph::well_formed;
use crate::ir::relax::{Expr, Function, Seq};
use crate::ir::tir::Clause;
use crate::ir::{FuncType, Naming, Opaque, Origin, PrimExpr, Type, Var, Why};
use crate::ops::relation;
use crate::syntax::Placed;
use crate::syntax::ast::Def;

pub const BUILTINS: &[Builtin] = &[
    Builtin::new("function", |lowerer, args| lowerer.decorator(DefinitionKind::Relax, args)),
    Builtin::new("func_attr", |lowerer, args| {
        let given = lowerer.one(args, "attrs")?;
        let (attrs, origin) = (lowerer.attrs(given)?, lowerer.origin(args.call));
        for (key, value) in attrs.0 {
            if lowerer.relax.attrs.value.get(&key).is_some() {
                lowerer.report(Rule::Duplicate, given.at, format!("this function already has the attribute `{key}`"));
            }
            lowerer.relax.attrs.value.set(key, value);
        }
        lowerer.relax.attrs.origin = origin;
        Ok(Value::None)
    }),
    Builtin::new("dataflow", |lowerer, args| {
        lowerer.bind_args(args, [], []).map(|_| Value::Frame(Arc::new(Frame::Dataflow)))
    }),
    Builtin::new("output", |lowerer, args| lowerer.output(args)),
];

#[derive(Default)]
pub struct Declared {
    params: Vec<Var>,
    ret: Option<Type>,
}

impl Declared {
    fn ty(&self, unannotated: Type, pure: bool) -> Type {
        let params = Some(self.params.iter().map(|param| param.ty.clone()).collect());
        FuncType { params, ret: self.ret.clone().unwrap_or(unannotated), pure: Some(pure) }.into()
    }

    pub fn declared_type(&self, pure: bool) -> Type {
        self.ty(Type::Any, pure)
    }

    fn from_values(values: &[Value]) -> Declared {
        let mut declared = Declared::default();
        for value in values {
            match value {
                Value::Relax(Expr::Var(var)) | Value::Prim(PrimExpr::Var(var)) => declared.params.push(var.clone()),
                Value::Type(ty) => declared.ret = Some(ty.clone()),
                _ => {}
            }
        }
        declared
    }
}

/// A value that stands in for one that is missing or broken.
pub fn placeholder(why: Why) -> Expr {
    Expr::Opaque(Arc::new(Opaque { text: "?".into(), uses: Vec::new() }), why)
}

impl Lowerer<'_> {
    pub fn top_function(&mut self, placed: Placed, name: SmolStr, decorator: Decorator, origin: Origin) -> Function {
        let (function, _) = self.function(placed, name, decorator, origin, false);
        let mut violations = Vec::new();
        if self.cx.check_well_formed {
            let rules = well_formed::Rules {
                declared_sizes: &self.relax.declared_sizes,
                in_module: self.cx.globals.is_some(),
                types_exclude_dataflow: self.cx.dialect.ty,
            };
            violations = rules.check(&function);
        }
        for violation in violations {
            let related = violation.related.and_then(|(origin, note)| Some((self.locate(origin)?, note.to_string())));
            if let Some(range) = self.locate(violation.origin) {
                self.emit(Diagnostic {
                    rule: violation.rule,
                    range,
                    message: violation.message,
                    related: related.into_iter().collect(),
                });
            }
        }
        function
    }

    /// Reads a signature, and binds its parameters and sizes in the current scope.
    pub fn relax_signature(&mut self, line: &Current, def: &Def) -> Declared {
        let values = self.record(line.placed, |lowerer| {
            let mut values = Vec::new();
            lowerer.relax.signature = Signature::Parameters(lowerer.scopes.count());
            lowerer.parameters(line, def, |lowerer, name, annotation| {
                let annotation = annotation.map(|annotation| lowerer.eval(name.source, annotation));
                let ty = annotation.map_or(Type::Unknown(Why::Reported), |annotation| lowerer.annotation(&annotation));
                let value = Value::of_var(&lowerer.new_var(name.text().into(), ty, Naming::Written));
                lowerer.bind(name, value.clone());
                values.push(value);
            });
            lowerer.relax.signature = Signature::Result;
            if let Some(piece) = &def.returns {
                let source = line.source.piece(piece);
                let annotation = lowerer.valid(line, piece).map(|annotation| lowerer.eval(&source, annotation));
                values.push(Value::Type(
                    annotation.map_or(Type::Unknown(Why::Reported), |annotation| lowerer.annotation(&annotation)),
                ));
            }
            lowerer.relax.signature = Signature::Outside;
            values
        });
        Declared::from_values(&values)
    }

    /// Lowers a `def`. If it is nested and calls itself, also returns the variable by which it does.
    pub(super) fn function(
        &mut self,
        placed: Placed,
        name: SmolStr,
        decorator: Decorator,
        decorator_origin: Origin,
        is_nested: bool,
    ) -> (Function, Option<Var>) {
        let outer_attrs = std::mem::take(&mut self.relax.attrs);
        let (mut declared, mut origin, mut itself) = (Declared::default(), Origin::none(), None);
        let open = self.open(|lowerer| {
            let replayed = lowerer.replay(placed).map(Declared::from_values);
            let source = placed.source();
            let line = match (&replayed, placed.line().syntax()) {
                (Some(_), Ok(syntax)) => Ok(Current { placed, source, syntax }),
                _ => lowerer.begin(placed),
            };
            let Some((line, def)) = line.ok().and_then(|line| as_def(&line).map(|def| (line, def))) else {
                lowerer.mark_uncertain();
                return lowerer.suite(placed.body());
            };
            declared = replayed.unwrap_or_else(|| lowerer.relax_signature(&line, def));
            let at = line.head().token(def.name);
            origin = lowerer.origin(at);
            if (is_nested || lowerer.cx.globals.is_none())
                && lowerer.scopes.local(&name).is_none()
                && calls(placed, &name)
            {
                let var = lowerer.new_var(name.clone(), declared.ty(Type::void(), true), Naming::Written);
                lowerer.scopes.bind(name.clone(), Value::of_var(&var), at.range());
                itself = Some(var);
            }
            lowerer.body(&line);
            if lowerer.relax.open.last().is_some_and(|open| open.result.is_none() && !open.is_uncertain)
                && !placed.body().is_empty()
            {
                lowerer.report(Rule::MissingReturn, at, format!("`{name}` must end with a `return`"));
            }
        });
        let body =
            Seq { blocks: open.blocks, result: open.result.unwrap_or(Clause::unwritten(placeholder(Why::Reported))) };
        let attrs = std::mem::replace(&mut self.relax.attrs, outer_attrs);
        let (pure, private) = (decorator.pure, decorator.private || is_nested);
        if private
            && attrs.value.get("global_symbol").is_some()
            && let Some(range) = self.locate(attrs.origin)
        {
            self.emit(Diagnostic::new(Rule::InvalidSymbol, range, "a private function cannot have a `global_symbol`"));
        }
        let Declared { params, ret: annotated_ret } = declared;
        let mut function = Function {
            name,
            params,
            body,
            ret: Type::Any,
            annotated_ret,
            pure,
            private,
            attrs,
            origin,
            decorator: decorator_origin,
        };
        function.ret = relation::return_type(&function);
        (function, itself)
    }

    /// Collects the bindings that `fill` adds, in a scope of their own.
    pub(super) fn open(&mut self, fill: impl FnOnce(&mut Self)) -> Open {
        self.relax.open.push(Open::default());
        self.scoped(ScopeKind::Plain, fill);
        self.relax.open.pop().unwrap_or_default()
    }

    pub(super) fn mark_uncertain(&mut self) {
        self.relax.open.last_mut().into_iter().for_each(|open| open.is_uncertain = true);
    }
}

/// Whether the body of a `def` calls this name.
fn calls(def: Placed, name: &str) -> bool {
    let call = format!("{name}(");
    let mut found = false;
    def.body().for_each_nested(&mut |placed| {
        let text = placed.line().text();
        found |= text.match_indices(&call).any(|(at, _)| {
            !text[..at].ends_with(|before: char| before.is_alphanumeric() || matches!(before, '_' | '.'))
        });
    });
    found
}
